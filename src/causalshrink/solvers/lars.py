"""Least angle regression (Efron, Hastie, Johnstone and Tibshirani 2004), indexed by the lasso's λ.

Scikit-learn's `lars_path(method="lar")` flips the sign of a column's correlation when its
coefficient crosses zero, after which the active correlations are no longer equal. So the path is
followed here.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular

from causalshrink.arrays import Floats, Ints
from causalshrink.runtime import checkpoint
from causalshrink.solvers import lasso
from causalshrink.solvers.family import ElasticNetFamily
from causalshrink.solvers.regression import Columns, Regression

_NEGLIGIBLE = 1e-11


class _ActiveSet:
    """The columns in the model, with the Cholesky factor of their Gram matrix."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.index: Ints = np.arange(0)
        self.factor = np.empty((0, 0))

    def add(self, j: int) -> bool:
        """Let a column in, unless the others span it."""
        index = np.append(self.index, j)
        products = self.columns.gram_block(index)[-1]
        row = solve_triangular(self.factor, products[:-1], lower=True, check_finite=False)
        left = products[-1] - row @ row
        if left <= _NEGLIGIBLE * products[-1]:
            return False
        self.index, self.factor = index, np.pad(self.factor, (0, 1))
        self.factor[-1] = np.append(row, np.sqrt(left))
        return True

    def drop(self, j: int) -> None:
        """Take a column out."""
        self.index = self.index[self.index != j]
        self.factor = cholesky(self.columns.gram_block(self.index), lower=True)

    def solve(self, targets: Floats) -> Floats:
        """The Gram matrix's inverse times the active part of each row, with zeros elsewhere."""
        solved = np.zeros_like(targets)
        solved[:, self.index] = cho_solve((self.factor, True), targets[:, self.index].T, check_finite=False).T
        return solved


def knots(regression: Regression, weights: Floats, smallest: float, *, drops: bool) -> tuple[Floats, Floats]:
    """The decreasing levels at which the path bends, down to `smallest`, and the coefficients there.

    Every active column has 2 |xⱼ'e| = λ wⱼ. With `drops`, a column leaves when its coefficient reaches
    zero, which gives the lasso's path.
    """
    columns, xty = regression.columns, regression.xty
    usable = (columns.sq_norms > 0) & np.isfinite(weights)
    bounds, signs = np.where(usable, weights / 2, 0.0), np.zeros(columns.p)
    noise = _NEGLIGIBLE * np.sqrt(columns.sq_norms * regression.yty)
    active, spanned = _ActiveSet(columns), np.zeros(columns.p, dtype=bool)
    for j in np.flatnonzero(usable & (bounds == 0)).tolist():
        active.add(j)
    top = level = max(lasso.largest_level(regression, lasso.Weights.lasso(weights)), smallest)
    levels: list[float] = []
    coefs = []
    for _ in range(20 * columns.p + 20):
        checkpoint()
        # Until the next knot, b = end − λ·direction and X'e = residual + λ·drift.
        end, direction = active.solve(np.array([xty, signs * bounds]))
        residual, at_top = regression.gradients(np.array([end, end - top * direction]))
        closing = bounds - np.sign(residual) * (at_top - residual) / (top or 1.0)
        waiting = (bounds > 0) & (signs == 0) & ~spanned & (np.abs(residual) > noise) & (closing > 0)
        events = np.divide(np.abs(residual), closing, out=np.zeros(columns.p), where=waiting)
        if drops:
            np.divide(end, direction, out=events, where=(end * signs < 0) & (direction != 0))
        j = int(np.argmax(events))
        level = max(min(float(events[j]), level), smallest)
        beta = end - level * direction
        if level > smallest and signs[j]:
            active.drop(j)
            beta[j], signs[j], spanned[:] = 0, 0, False
        elif level > smallest:
            spanned[j] = not active.add(j)
            signs[j] = 0 if spanned[j] else np.sign(residual[j])
        if not levels or level < levels[-1]:
            levels.append(level)
            coefs.append(beta)
        if level == smallest:
            return np.array(levels), np.array(coefs)
    raise lasso.not_converged(level)


@dataclass(frozen=True, kw_only=True, eq=False)
class LarsFamily(ElasticNetFamily):
    """The least angle path, on which a column that has entered never leaves."""

    has_plugin_rule = False

    def knots(
        self, regression: Regression, smallest: float = 0.0, *, drops: bool = False
    ) -> tuple[Floats, Floats]:
        """The levels at which the path bends, and the coefficients there."""
        if self.wants_gram(regression.columns):
            regression.columns.full_gram()
        return knots(regression, self.weights(regression.columns).l1, smallest, drops=drops)

    def path(self, regression: Regression, levels: Floats) -> Floats:
        bends, coefs = self.knots(regression, float(levels.min()))
        position = np.interp(-levels, -bends, np.arange(len(bends)))
        before = position.astype(int)
        share = (position - before)[:, None]
        return (1 - share) * coefs[before] + share * coefs[np.minimum(before + 1, len(bends) - 1)]

    def solve(self, regression: Regression, level: float) -> Floats:
        return self.path(regression, np.array([level]))[0]
