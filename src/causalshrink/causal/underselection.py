"""Guarding the plug-in rule against confounders that fall just under its threshold."""

import math

import numpy as np
from scipy import special

from causalshrink.arrays import Mask
from causalshrink.causal.selection import Selection, union
from causalshrink.errors import InferenceWarning, warn
from causalshrink.sample.sample import Sample
from causalshrink.solvers.family import least_squares, least_squares_many

_TAIL = 1.5
_SUSPICIOUS, _CLEAR, _OVERWHELMING = 2.0, 3.0, 4.0
# The share of the degrees of freedom that the wider model may use grows with the evidence.
_MIN_SHARE, _SHARE_PER_UNIT, _MAX_SHARE = 0.05, 0.065, 0.3
# One confounder with t statistics of 4, just under both thresholds, biases the estimate by 16/√n standard
# errors. Below this many rows that is over a half, and the test has little power against a single column.
_SMALL_SAMPLE = 1000


def guard(of_outcome: Selection, of_treatment: Selection, error: float, sample: Sample) -> Selection:
    """The treatment's lasso, at a lower penalty if signal was left out and adjusting for it matters."""
    wider = widened(of_treatment, max(signal_left(of_outcome), signal_left(of_treatment)), sample)
    if wider is of_treatment:
        return of_treatment
    shift = _estimate(of_outcome, wider) - _estimate(of_outcome, of_treatment)
    return wider if abs(shift) > material_shift(of_treatment) * error else of_treatment


def material_shift(selection: Selection) -> float:
    """How many standard errors the wider model must move the estimate by to be adopted."""
    return 0.5 if _effective_rows(selection) > _SMALL_SAMPLE else 0.25


def _estimate(of_outcome: Selection, of_treatment: Selection) -> float:
    """The double-selection estimate from the Gram matrix, which is accurate enough to judge a change."""
    y, d = of_outcome.regression, of_treatment.regression
    fitted_y, fitted_d = least_squares_many([y, d], union([of_outcome, of_treatment])) @ d.xty
    return float((d.y @ y.y - fitted_y) / max(d.yty - fitted_d, 1e-14 * d.yty))


def signal_left(selection: Selection) -> float:
    """A z statistic for the columns left out predicting a plug-in lasso's residuals better than noise.

    Their scores over their loadings are about standard normal under a correct selection. The test
    sums what their squares exceed a threshold by, which suits a few moderate coefficients among many.
    """
    regression, loadings, left_out = selection.regression, selection.loadings, _left_out(selection)
    scores = regression.gradients(least_squares(regression, selection.support)[None])[0]
    squares = np.square(scores[left_out] / loadings[left_out]) / regression.columns.n
    mean, variance = _null_moments()
    excess = np.maximum(squares - _TAIL**2, 0).sum() - len(squares) * mean
    return float(excess / math.sqrt(max(len(squares), 1) * variance))


def _null_moments() -> tuple[float, float]:
    """The mean and variance of max(Z² − τ², 0) for a standard normal Z."""
    tail, density = 2 * special.ndtr(-_TAIL), 2 * math.exp(-(_TAIL**2) / 2) / math.sqrt(2 * math.pi)
    second = tail + _TAIL * density
    fourth = 3 * second + _TAIL**3 * density
    mean = second - _TAIL**2 * tail
    return mean, fourth - 2 * _TAIL**2 * second + _TAIL**4 * tail - mean**2


def widened(of_treatment: Selection, evidence: float, sample: Sample) -> Selection:
    """A treatment's lasso at the lowest penalty that the evidence of signal left out justifies.

    Its choices never see the outcome's errors, so what it selects by chance costs precision but no
    bias. The same step for the outcome's lasso would bias the estimate.
    """
    if evidence <= 0 or (evidence < _SUSPICIOUS and _effective_rows(of_treatment) > _SMALL_SAMPLE):
        return of_treatment
    rows, p = sample.n - sample.projection.rank, of_treatment.regression.columns.p
    if evidence > _CLEAR and p > rows:
        warn(
            "Many controls seem each to matter a little, and with more controls than rows no selection can "
            "be sure to catch them, so the estimate may be biased. See sensitivity().",
            InferenceWarning,
        )
    allowed = rows * min(max(_SHARE_PER_UNIT * evidence, _MIN_SHARE), _MAX_SHARE)
    justified = {
        1 / 10: evidence > _OVERWHELMING and p <= allowed,
        1 / 3: evidence > _SUSPICIOUS,
        1 / 2: True,
    }
    lowered = (of_treatment.rescaled(factor) for factor, tried in justified.items() if tried)
    return next((each for each in lowered if len(each.support) <= allowed), of_treatment)


def _effective_rows(selection: Selection) -> float:
    """The rows over the design effect of weights, clusters and unequal variances on a typical score."""
    regression, live = selection.regression, _left_out(selection)
    rss = regression.yty - least_squares(regression, selection.support) @ regression.xty
    ratios = regression.columns.sq_norms[live] / selection.loadings[live] ** 2
    return float(np.median(ratios) * rss / regression.columns.n) if live.any() else math.inf


def _left_out(selection: Selection) -> Mask:
    """The penalised columns that a lasso could have selected and did not."""
    loadings = selection.loadings
    left_out = (selection.regression.columns.sq_norms > 0) & np.isfinite(loadings) & (loadings > 0)
    left_out[selection.support] = False
    return left_out
