"""Augmented inverse-propensity scores, in the form that the covariance routine takes."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from causalshrink.arrays import Floats, Ints
from causalshrink.causal.ate.nuisance import Models, Nuisance
from causalshrink.design.projection import Projection
from causalshrink.design.qr import orthonormal_basis, orthonormalised
from causalshrink.errors import OverlapWarning, warn
from causalshrink.inference.covariance import Covariance
from causalshrink.inference.equation import Equation, Hat
from causalshrink.inference.inversion import Responses, RobustTest
from causalshrink.inference.iv_statistics import Moments
from causalshrink.sample.sample import Sample


def bounded(propensity: Floats) -> Floats:
    """Keep a propensity 1/n from 0 and 1, so that no row stands for more than the whole sample."""
    return np.clip(propensity, 1 / len(propensity), 1 - 1 / len(propensity))


def arm_effects(models: Models, nuisance: Nuisance, *, on_treated: bool) -> tuple[Equation, Equation]:
    """The effects of the arm on take-up and on the outcome.

    A row's error is its signed propensity weight times a residual. Writing it so lets the covariance
    routine correct for the leverage of the outcome models, and see when a few weights dominate.
    """
    sample, z, pi = models.sample, models.assigned, bounded(nuisance.propensity)
    root, hat = sample.projection.root, _hat(models, nuisance)
    target = z * 1.0 if on_treated else np.ones(sample.n)
    signed = np.where(z, 1.0, -pi / (1 - pi)) if on_treated else np.where(z, 1 / pi, -1 / (1 - pi))
    mass = root**2 @ target

    def effect(values: Floats, means: Floats) -> Equation:
        if on_treated:
            scores = signed * (values - means[0])
        else:
            scores = signed * (values - np.where(z, means[1], means[0])) + means[1] - means[0]
        estimate = root**2 @ scores / mass
        residuals = root * (scores - estimate * target) / signed
        return Equation(np.array([estimate]), (root * signed / mass)[:, None], residuals, hat, rank=1)

    d, y = sample.treatment.values[:, 0], sample.outcome.values[:, 0]
    of_outcome = effect(y, nuisance.outcome)
    _check_dominance(of_outcome)
    return effect(d, nuisance.take_up), of_outcome


def _check_dominance(equation: Equation) -> None:
    """Warn if one heavily weighted row decides the estimate, which good overlap on average can hide."""
    weights = np.abs(equation.influence[:, 0])
    squares = np.square(weights * equation.residuals)
    row = int(squares.argmax())
    if squares[row] > squares.sum() / 2 and weights[row] > 10 * np.median(weights):
        warn(
            "One row with an extreme propensity and an unusual outcome makes up most of the variance, so the "
            "estimate is unreliable. Look at the result's propensity, and trim its extremes.",
            OverlapWarning,
        )


def _hat(models: Models, nuisance: Nuisance) -> Hat:
    """The outcome models of both arms as one regression. Cross-fitted ones have no leverage."""
    sample, z = models.sample, models.assigned
    projection = Projection(sample.n, sample.weights)
    parts: list[tuple[Ints | slice, Floats]] = [
        (slice(None), orthonormalised(projection.partial(z[:, None].astype(float))))
    ]
    # The arms share no row, so their columns, centred within each, are orthogonal already.
    for arm, used in nuisance.regressors.items():
        rows = np.flatnonzero(z == arm)
        values = models.columns.design.take(used).rows(rows).to_dense()
        unit = orthonormalised(projection.root[rows, None])
        parts.append((rows, orthonormal_basis(values - unit * (unit.T @ values))[0]))
    basis, start = np.zeros((sample.n, sum(part.shape[1] for _, part in parts))), 0
    for where, part in parts:
        basis[where, start : start + part.shape[1]] = part
        start += part.shape[1]
    return Hat(projection, None, basis)


def ratio(first: Equation, reduced: Equation) -> Equation:
    """The effect on the outcome over the effect on take-up, by the delta method."""
    estimate = reduced.estimates / first.estimates
    residuals = reduced.residuals - estimate * first.residuals
    return replace(
        reduced, estimates=estimate, influence=first.influence / first.estimates, residuals=residuals
    )


@dataclass(frozen=True, eq=False)
class _Studentised(Moments):
    """One moment whose variance comes from residuals, so its root is t on `units` degrees of freedom."""

    def critical(self, alpha: float, free: int) -> float:
        return float(special.stdtrit(self.units, alpha / 2) ** 2)

    def pvalues(self, values: Floats, free: int) -> Floats:
        return 2 * special.stdtr(self.units, -np.sqrt(values))


def anderson_rubin(sample: Sample, effects: Floats, variance: Covariance) -> RobustTest:
    """The test that the arm has no effect on y − bd, from its effects on d and y and their covariance."""
    triangle = Responses.of(sample.y, sample.d).triangle
    inverse = np.linalg.inv(triangle)
    variances = (inverse.T @ variance.matrix @ inverse)[:, :, None, None]
    statistic = _Studentised("Anderson-Rubin", (effects @ inverse)[None], variances, 1, variance.df.min())
    return RobustTest(statistic, triangle)
