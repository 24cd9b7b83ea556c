"""Statistics that are robust to weak instruments. Each imposes its hypothesis on the variance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from causalshrink.arrays import Floats
from causalshrink.design.base import Design
from causalshrink.design.factor import Factor, coarsest
from causalshrink.design.local import dense
from causalshrink.design.repeats import Repeats
from causalshrink.inference.cluster_leverage import SATURATED
from causalshrink.inference.equation import Hat
from causalshrink.inference.inversion import Statistic
from causalshrink.runtime import check_size

_TINY = 1e-300


def _tail(values: Floats, count: int, units: float, free: int = 0) -> Floats:
    """The tail of a self-normalised sum of `units` vectors of length `count`: Hotelling's, or χ²."""
    if np.isinf(units):
        return special.chdtrc(count - free, np.maximum(values, 0))
    return special.betaincc((count - free) / 2, (units - count) / 2, np.clip(values / units, 0, 1))


def _quantile(alpha: float, count: int, units: float, free: int = 0) -> float:
    if np.isinf(units):
        return float(special.chdtri(count - free, alpha))
    return float(units * special.betainccinv((count - free) / 2, (units - count) / 2, alpha))


def _pairs(directions: Floats) -> Floats:
    return (directions[:, :, None] * directions[:, None]).reshape(len(directions), -1)


@dataclass(frozen=True, eq=False)
class Moments(Statistic):
    """g'Ω⁻¹g, with g = sums @ a and Ω = Σ aₛaₜ variances[s, t] in direction a.

    `count` is the number of moments that `sums` stands for, and `units` the number of independent terms.
    """

    name: str
    sums: Floats
    variances: Floats
    count: int
    units: float

    @cached_property
    def signal(self) -> Floats:
        return self.sums.T @ np.linalg.pinv(np.trace(self.variances), hermitian=True) @ self.sums

    @property
    def cells(self) -> int:
        return len(self.sums) ** 2

    def evaluate(self, directions: Floats) -> Floats:
        size = len(self.sums)
        sums = directions @ self.sums.T
        variances = _pairs(directions) @ self.variances.reshape(-1, size * size)
        # A moment that is zero in every row has no variance, and must add nothing.
        variances[:, :: size + 1] += 1e-13 * np.abs(variances).max(axis=1, keepdims=True) + _TINY
        return np.sum(
            sums * np.linalg.solve(variances.reshape(-1, size, size), sums[..., None])[..., 0], axis=1
        )

    def critical(self, alpha: float, free: int) -> float:
        return _quantile(alpha, self.count, self.units, free)

    def pvalues(self, values: Floats, free: int) -> Floats:
        return _tail(values, self.count, self.units, free)


@dataclass(frozen=True, eq=False)
class SupScore(Statistic):
    """The largest squared self-normalised score of any one instrument, with Bonferroni's critical value."""

    sums: Floats
    variances: Floats
    units: float
    name: str = "sup-score"

    @cached_property
    def signal(self) -> Floats:
        return self.sums.T @ (self.sums / (np.einsum("jss->j", self.variances)[:, None] + _TINY))

    @property
    def cells(self) -> int:
        return len(self.sums)

    def evaluate(self, directions: Floats) -> Floats:
        variances = _pairs(directions) @ self.variances.reshape(len(self.sums), -1).T
        floors = 1e-13 * np.einsum("jss->j", self.variances) + _TINY
        return np.max((directions @ self.sums.T) ** 2 / np.maximum(variances, floors), axis=1)

    def critical(self, alpha: float, free: int) -> float:
        return _quantile(alpha / len(self.sums), 1, self.units)

    def pvalues(self, values: Floats, free: int) -> Floats:
        return np.minimum(len(self.sums) * _tail(values, 1, self.units), 1)


@dataclass(frozen=True, eq=False)
class JackknifeAR(Statistic):
    """e'Ae / √Υ(e), compared with a standardised χ² of `shape` degrees of freedom."""

    form: Floats
    squares: Floats
    shape: float
    name: str = "Anderson-Rubin"

    @property
    def signal(self) -> Floats:
        return self.form

    @property
    def cells(self) -> int:
        return self.form.size

    def evaluate(self, directions: Floats) -> Floats:
        pairs = _pairs(directions)
        spread = 2 * np.sum(pairs @ self.squares.reshape(self.form.size, -1) * pairs, axis=1)
        return pairs @ self.form.ravel() / np.sqrt(np.maximum(spread, 1e-13 * np.abs(self.squares).max()))

    def critical(self, alpha: float, free: int) -> float:
        return float((special.chdtri(self.shape, alpha) - self.shape) / np.sqrt(2 * self.shape))

    def pvalues(self, values: Floats, free: int) -> Floats:
        return special.chdtrc(self.shape, np.maximum(self.shape + values * np.sqrt(2 * self.shape), 0))


def restored(residuals: Floats, leverage: Floats) -> Floats:
    """Residuals scaled up to the errors' variance; zero in rows that are fitted exactly."""
    room = 1 - leverage
    return residuals * np.where(room < SATURATED, 0.0, np.maximum(room, SATURATED) ** -0.5)[:, None]


def independent_units(controls: Hat, clusters: Sequence[Factor]) -> int:
    """The number of clusters, or of rows less the parameters fitted."""
    return min((factor.levels for factor in clusters), default=len(controls.basis) - controls.rank)


def _unbiased(residuals: Floats, controls: Hat, clusters: Sequence[Factor]) -> Floats:
    if not clusters:
        return restored(residuals, controls.leverage)
    n, effects = len(residuals), controls.projection.effects
    return residuals * np.sqrt((n - (effects.nested_rank(clusters) if effects else 0)) / (n - controls.rank))


def _over_clusters(one_way: Callable[[Factor], Floats], sums: Floats, clusters: Sequence[Factor]) -> Floats:
    """Two-way variances add what each way has beyond the intersection, so that they exceed both.

    The scores' mean, from their `sums`, is set aside meanwhile, or each way would count it.
    """
    if len(clusters) == 1:
        return one_way(clusters[0])
    outer, cells = sums[..., None] * sums[..., None, :], clusters[0].interact(clusters[1])
    total = both = one_way(cells) - outer / cells.levels
    for factor in clusters:
        values, vectors = np.linalg.eigh(one_way(factor) - outer / factor.levels - both)
        total = total + (vectors * np.maximum(values, 0)[..., None, :]) @ vectors.mT
    return total + outer / coarsest(clusters).levels


def polarised(square: Callable[[Floats], Floats], columns: Floats) -> Floats:
    """A symmetric bilinear form on every pair of columns of like size, from its values on single vectors."""
    own = [square(column) for column in columns.T]
    out = np.empty((len(own), len(own), *own[0].shape))
    for s in range(len(own)):
        out[s, s] = own[s]
        for t in range(s):
            out[s, t] = out[t, s] = (square(columns[:, s] + columns[:, t]) - own[s] - own[t]) / 2
    return out


def score_variances(
    design: Design, transform: Floats, residuals: Floats, clusters: Sequence[Factor]
) -> Floats:
    """[s, t] is the uncentred covariance of the scores of design @ transform with residuals s and t."""
    count, size = residuals.shape[1], transform.shape[1]
    if not clusters:
        rows = Repeats(design)
        return polarised(lambda each: transform.T @ rows.gram(each) @ transform, residuals)

    def one_way(groups: Factor) -> Floats:
        what = f"The scores of {design.shape[1]:,} columns in {groups.levels:,} clusters"
        check_size(
            count * design.shape[1] * groups.levels, what, "Use fewer instruments or coarser clusters."
        )
        sums = np.vstack([transform.T @ dense(design.rmatmul(groups.dummies(each))) for each in residuals.T])
        return sums @ sums.T

    totals = (design.rmatmul(residuals).T @ transform).ravel()
    return (
        _over_clusters(one_way, totals, clusters)
        .reshape(count, size, count, size)
        .transpose(0, 2, 1, 3)
        .copy()
    )


def anderson_rubin(
    design: Design, transform: Floats, basis: Floats, controls: Hat, clusters: Sequence[Factor], *, iid: bool
) -> Moments:
    """The Anderson–Rubin statistic for the orthonormal instruments design @ transform."""
    sums, units = transform.T @ design.rmatmul(basis), independent_units(controls, clusters)
    if iid:
        sums = np.linalg.qr(sums, mode="r")
        variances = np.multiply.outer(np.eye(basis.shape[1]), np.eye(len(sums))) / units
    else:
        variances = score_variances(design, transform, _unbiased(basis, controls, clusters), clusters)
    return Moments("Anderson-Rubin", sums, variances, transform.shape[1], units)


def sup_score(
    instruments: Design, basis: Floats, controls: Hat, clusters: Sequence[Factor], *, iid: bool
) -> SupScore:
    """The statistic of Belloni, Chen, Chernozhukov and Hansen (2012), for instruments net of controls."""
    units, count = independent_units(controls, clusters), basis.shape[1]
    residuals = basis if iid else _unbiased(basis, controls, clusters)

    def one_way(groups: Factor) -> Floats:
        return polarised(lambda each: instruments.group_squares(each[:, None], groups)[:, 0], residuals).T

    if iid:
        variances = np.multiply.outer(instruments.sq_norms, np.eye(count)) / units
    elif clusters:
        variances = _over_clusters(one_way, instruments.rmatmul(residuals), clusters)
    else:
        variances = polarised(
            lambda each: instruments.weighted_squares(each[:, None] ** 2)[:, 0], residuals
        ).T
    norms = np.sqrt(instruments.sq_norms)[:, None]
    return SupScore(instruments.rmatmul(basis) / norms, variances / norms[:, None] ** 2, units)
