"""Least angle regression (Efron, Hastie, Johnstone and Tibshirani 2004), indexed by the lasso's λ.

Scikit-learn's `lars_path(method="lar")` flips the sign of a column's correlation when its
coefficient crosses zero, after which the active correlations are no longer equal. So the path is
followed here.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack, qr_delete

from causalshrink.arrays import Floats, Ints
from causalshrink.runtime import check_size, checkpoint
from causalshrink.solvers import lasso
from causalshrink.solvers.family import ElasticNetFamily
from causalshrink.solvers.regression import Columns, Regression

_NEGLIGIBLE = 1e-11


class _ActiveSet:
    """The columns in the model, their rows of X'X, and the packed Cholesky factor of their own block."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.index: Ints = np.arange(0)
        self.products, self.factor = np.empty((16, columns.p)), np.empty(0)

    def add(self, j: int) -> bool:
        """Let a column in, unless the others span it."""
        gram, k = self.columns.gram, len(self.index)
        if gram is None:
            products = self.columns.design.rmatmul(self.columns.design.take(np.array([j])).to_dense()[:, 0])
        else:
            products = gram[j]
        row = blas.dtpsv(k, self.factor, products[self.index], trans=1) if k else np.empty(0)
        left = products[j] - row @ row
        if left <= _NEGLIGIBLE * products[j]:
            return False
        if k == len(self.products):
            check_size(2 * k * self.columns.p, f"LARS with {k:,} active columns", "Use the lasso.")
            self.products = np.vstack([self.products, np.empty_like(self.products)])
        self.index, self.products[k] = np.append(self.index, j), products
        self.factor = np.concatenate([self.factor, row, [np.sqrt(left)]])
        return True

    def drop(self, j: int) -> None:
        """Take a column out."""
        place, k = int(np.argmax(self.index == j)), len(self.index) - 1
        self.products[place:k], self.index = self.products[place + 1 : k + 1], np.delete(self.index, place)
        upper = lapack.dtpttr(k + 1, self.factor)[0]
        upper = qr_delete(np.eye(k + 1), upper, place, which="col", check_finite=False)[1]
        self.factor = lapack.dtrttp(upper[:k])[0] if k else np.empty(0)

    def solve(self, targets: Floats) -> tuple[Floats, Floats]:
        """For each row t, the b with X'Xb = t on the active columns and zeros elsewhere; and all of X'Xb."""
        k, solved = len(self.index), np.zeros_like(targets)
        if not k:
            return solved, solved.copy()
        solved[:, self.index] = part = lapack.dpptrs(k, self.factor, targets[:, self.index].T)[0].T
        return solved, np.array([row @ self.products[:k] for row in part])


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
    level = max(lasso.largest_level(regression, lasso.Weights.lasso(weights)), smallest)
    levels: list[float] = []
    coefs = []
    for _ in range(20 * columns.p + 20):
        checkpoint()
        # Until the next knot, b = end − λ·direction and X'e = residual + λ·drift.
        (end, direction), (explained, drift) = active.solve(np.array([xty, signs * bounds]))
        residual = xty - explained
        closing = bounds - np.sign(residual) * drift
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
