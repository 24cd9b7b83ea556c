"""Checks for the three ways in which an imputed counterfactual fails that the data can reveal."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from causalshrink.arrays import Floats, Ints
from causalshrink.causal.att.arms import Arms
from causalshrink.causal.att.ridge_model import RidgeModel
from causalshrink.causal.att.variance import Effect, Errors
from causalshrink.design.projection import Projection
from causalshrink.errors import InferenceWarning, warn
from causalshrink.results.summary import number
from causalshrink.solvers.regression import fill_xty
from causalshrink.solvers.ridge import Spectrum
from causalshrink.solvers.ridge_family import matrix_free

_SIGNIFICANT = 2.0
_TOLERATED_BIAS = 0.5
"""A bias of half a standard error takes a 95% interval's coverage to 92%."""
_OUTSIDE = 1e-3


@dataclass(frozen=True, eq=False)
class Unsupported:
    """Treated rows outside the span of the controls, and the columns that put them there."""

    rows: Ints
    columns: Ints


def unsupported(arms: Arms) -> Unsupported:
    """Find the treated rows that move in a direction in which no control does.

    With more columns than controls every row does, and a large design has no factorisation to ask,
    so there only the columns that are constant among the controls are examined.
    """
    columns = arms.regression.columns
    dead = (columns.sq_norms == 0) & (arms.pooled.sq_norms > 0)
    factorised = columns.p < columns.room and not matrix_free(columns)
    fill_xty([arms.regression], gram=factorised)
    spectrum = Spectrum(columns, arms.sd) if factorised else None
    rank = np.count_nonzero(columns.sq_norms) if spectrum is None else len(spectrum.values)
    if not dead.any() and rank == np.count_nonzero(columns.sq_norms):
        return Unsupported(np.arange(0), np.arange(0))

    def unseen(vectors: Floats) -> Floats:
        return vectors * dead if spectrum is None else spectrum.unseen(vectors) * (arms.pooled.sq_norms > 0)

    # A row outside the span has a component along almost any direction that the controls never take.
    probes = unseen(np.random.default_rng(0).standard_normal((2, columns.p)))
    moves = arms.defer_indices(probes / arms.sd)()
    outside = np.abs(moves).max(axis=0) > _OUTSIDE
    signs = np.sign(moves[0]) * outside
    blame = np.abs(unseen((arms.gap(signs, arms.base_weights(signs)) / arms.sd)[None])[0])
    ranked = np.argsort(-blame, kind="stable")
    return Unsupported(np.flatnonzero(outside), ranked[blame[ranked] > 1e-3 * blame.max()])


def _control_index(arms: Arms, y: Floats, errors: Floats) -> Floats:
    """The controls' out-of-sample x'b, net of what is not penalised."""
    columns = arms.regression.columns
    return (y - errors * (1 - columns.base_leverage)) / columns.root


def unbalanced_share(arms: Arms, imbalance: Floats) -> float:
    """φ, the share of the standardised gap between the arms that an imbalance amounts to."""
    gap, left = arms.everyone.gap / arms.sd, imbalance / arms.sd
    return float(gap @ left / (gap @ gap)) if gap @ gap > 1e-24 else 0.0


def shrinkage_bias(model: RidgeModel) -> float:
    """The bias that the balanced weights leave, if the unbalanced share matters as much as the rest."""
    share = unbalanced_share(model.arms, model.imbalances[1])
    adjustment = model.arms.everyone.gap @ (model.fit.coefs + model.correction)
    return float(adjustment * share / max(1 - share, 1e-12))


def check_bias(model: RidgeModel, effect: Effect, bias: float, remedy: str) -> None:
    """Warn if the arms differ in the model's index and the bias left is large beside the standard error."""
    arms, shares = model.arms, model.arms.everyone.shares
    treated, controls = model.index, _control_index(arms, model.regression.y, model.errors)
    difference = shares @ treated
    base = model.regression.columns.root**2 / model.regression.columns.mass
    spread = np.sqrt(np.square(shares * (treated - difference)).sum() + np.square(base * controls).sum())
    if abs(difference) > _SIGNIFICANT * spread and abs(bias) > _TOLERATED_BIAS * effect.error:
        warn(
            "The treated differ from the controls in ways that predict the outcome, and the weights remove "
            f"only part of that difference. The estimate may be too {'high' if bias > 0 else 'low'} by about "
            f"{number(abs(bias))}, against a standard error of {number(effect.error)}, and the interval does "
            f"not allow for it. {remedy}",
            InferenceWarning,
        )


def check_curvature(errors: Errors, effect: Effect) -> None:
    """Warn if the outcome bends along the fitted index and the weights do not balance the bend."""
    arms, root = errors.arms, errors.arms.regression.columns.root
    index = _control_index(arms, arms.regression.y, errors.controls)
    size = np.linalg.norm(root * index) / np.sqrt(len(root))
    if size <= 1e-9 * np.abs(arms.regression.y).max():
        return
    index /= size
    intercept, slope = _line(root, index, root * index**2)
    # These vectors are as long as the data, so each is made once and then updated in place.
    bend, treated_bend = ((m - slope) * m - intercept for m in (index, errors.index / size))
    imbalance = arms.everyone.shares @ treated_bend - effect.weights @ bend
    bend *= root
    if (squares := bend @ bend) < 1e-12 * len(root):
        return
    curvature = bend @ errors.controls / squares
    intercept, slope = _line(root, index, errors.controls)
    left = errors.controls - root * (intercept + slope * index)
    left -= curvature * bend
    left *= bend
    uncertainty, bias = np.linalg.norm(left) / squares, curvature * imbalance
    if abs(curvature) > _SIGNIFICANT * uncertainty and abs(bias) > _TOLERATED_BIAS * effect.error:
        warn(
            "Among the controls the outcome is not linear in the covariates, and the treated lie where that "
            f"matters. The estimate may be too {'high' if bias > 0 else 'low'} by about {number(abs(bias))}, "
            f"against a standard error of {number(effect.error)}. Add squares and interactions to controls=.",
            InferenceWarning,
        )


def _line(root: Floats, index: Floats, values: Floats) -> Floats:
    """The intercept and slope of weighted values on the index."""
    columns = root, root * index
    gram = [[first @ second for second in columns] for first in columns]
    return np.linalg.lstsq(np.array(gram), np.array([each @ values for each in columns]))[0]


def balance_table(arms: Arms, weights: Floats, imbalance: Floats) -> pd.DataFrame:
    """Each column's means by arm, and their standardised difference before and after weighting."""
    sample, (treated, control) = arms.sample, arms.means.T
    blocks = [block for block in (sample.keep, sample.controls) if len(block)]
    kept = sample.keep.design.rmatmul(arms.contrast(arms.everyone.shares, weights))
    means = np.column_stack([treated, control, treated - np.append(kept, imbalance)])
    if arms.only_intercept and not len(sample.keep):
        squares = arms.pooled.sq_norms
    else:
        centring = Projection(sample.n, sample.weights)
        squares = np.concatenate([block.design.partial_out(centring).sq_norms for block in blocks])
    sd = np.sqrt(np.where(squares > 0, squares / sample.n, np.inf))
    return pd.DataFrame(
        np.hstack([means, (means[:, :1] - means[:, 1:]) / sd[:, None]]),
        index=pd.Index([name for block in blocks for name in block.names], name="covariate"),
        columns=["treated", "control", "weighted_control", "before", "after"],
    )
