"""The square-root lasso of Belloni, Chernozhukov and Wang (2011): minimise √(n RSS) + λ Σ wⱼ |bⱼ|."""

import math
from dataclasses import dataclass

import numpy as np

from causalshrink.arrays import Floats
from causalshrink.solvers import lasso
from causalshrink.solvers.family import ElasticNetFamily, least_squares, refit_path
from causalshrink.solvers.regression import Regression

# Below this share of the outcome's spread, the residuals' spread is that of an exact fit.
_EXACT_FIT = 1e-9
_MAX_STEPS = 200


def solve(
    regression: Regression, weights: lasso.Weights, level: float, start: Floats | None = None
) -> Floats:
    """The solution, which is the lasso's at the penalty 2λσ, where σ² = RSS/n at that same solution.

    While the selected set stays the same, RSS/n is linear in σ², so Newton's method in σ² lands on the
    root once it has found the right set. A bracket guards it.
    """
    total = regression.yty / regression.columns.mass
    coefs = np.zeros(regression.columns.p) if start is None else start
    if total == 0:
        return np.zeros_like(coefs)
    floor = _EXACT_FIT**2 * total
    low, high, variance = 0.0, 2 * total, max(min(_variance(regression, coefs), total), floor)
    for _ in range(_MAX_STEPS):
        coefs = lasso.solve(regression, weights, 2 * level * math.sqrt(variance), coefs)
        found = _variance(regression, coefs)
        low, high = (low, variance) if found < variance else (variance, high)
        if abs(found - variance) <= 1e-9 * variance or high <= floor or high - low <= 1e-9 * high:
            return coefs
        unshrunk = _variance(regression, least_squares(regression, np.flatnonzero(coefs)))
        slope = (found - unshrunk) / variance
        proposal = max(unshrunk / (1 - slope) if slope < 1 else high, variance / 100, floor)
        variance = proposal if low < proposal < high else (low + high) / 2
    raise lasso.not_converged(level)


def _variance(regression: Regression, coefs: Floats) -> float:
    """RSS/n, from the Gram matrix unless the fit is so close that this would cancel."""
    used = np.flatnonzero(coefs)
    if regression.columns.gram is not None:
        b, size = coefs[used], np.abs(coefs) @ np.sqrt(regression.columns.sq_norms)
        rss = regression.yty - b @ (2 * regression.xty[used] - regression.columns.gram_block(used) @ b)
        if rss > 1e-5 * (regression.yty + size**2):
            return float(rss) / regression.columns.mass
    return float(regression.rss(coefs[None])[0]) / regression.columns.mass


@dataclass(frozen=True, kw_only=True, eq=False)
class SqrtLassoFamily(ElasticNetFamily):
    """√(n RSS) + λ Σ fⱼ |sⱼbⱼ|."""

    def grid(self, regression: Regression) -> Floats:
        weights = self.weights(regression.columns)
        top = lasso.largest_level(regression, weights)
        spread = math.sqrt(_variance(regression, lasso.solve(regression, weights, 2 * top)))
        return (top / (2 * spread) if top * spread else 1.0) * np.geomspace(1, 0.01, 50)

    def widen(self, regression: Regression, levels: Floats, *, upward: bool) -> Floats:
        # The penalty falls with the residuals by itself, so the grid's end is already near least squares.
        return levels[:0]

    def path(self, regression: Regression, levels: Floats) -> Floats:
        if self.wants_gram(regression.columns):
            regression.columns.full_gram()
        weights, coefs = self.weights(regression.columns), np.zeros((len(levels), regression.columns.p))
        for k, level in enumerate(levels):
            coefs[k] = solve(regression, weights, level, coefs[k - 1] if k else None)
        return refit_path(regression, coefs) if self.post else coefs

    def solve(self, regression: Regression, level: float) -> Floats:
        return solve(regression, self.weights(regression.columns), level)
