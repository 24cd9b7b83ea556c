"""Least angle regression (Efron, Hastie, Johnstone and Tibshirani 2004), indexed by the lasso's λ.

Scikit-learn's `lars_path(method="lar")` flips the sign of a column's correlation when its
coefficient crosses zero, after which the active correlations are no longer equal. So the path is
followed here.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

from causalshrink.arrays import Floats, Ints
from causalshrink.runtime import check_size, checkpoint, kernel
from causalshrink.solvers import lasso
from causalshrink.solvers.family import ElasticNetFamily
from causalshrink.solvers.regression import Columns, Regression

_NEGLIGIBLE = 1e-11


class _ActiveSet:
    """The columns in the model, and the packed Cholesky factor of their Gram matrix.

    Each has two targets t. For each, `coefs` is the b with X'Xb = t on these columns, and `products` is
    X'Xb on all columns. A column that enters or leaves changes both along one direction.
    """

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.index: Ints = np.arange(0)
        self.coefs, self.products = np.zeros((2, 2, columns.p))
        self._targets, self._factor = np.empty((columns.p, 2)), np.empty(0)
        # An active column is held as itself or as its row of X'X, whichever is shorter.
        self._wide = columns.gram is None and columns.n < columns.p
        self._held = np.empty((16, columns.n if self._wide else columns.p))

    def add(self, j: int, targets: tuple[float, float]) -> bool:
        """Let a column in, unless the others span it."""
        columns, k = self.columns, len(self.index)
        if columns.gram is None:
            column = columns.design.take(np.array([j])).to_dense()[:, 0]
            held = column if self._wide else columns.design.rmatmul(column)
        else:
            held = columns.gram[j]
        cross, square = (self._held[:k] @ held, held @ held) if self._wide else (held[self.index], held[j])
        row = blas.dtpsv(k, self._factor, cross, trans=1) if k else cross
        left = square - row @ row
        if left <= _NEGLIGIBLE * square:
            return False
        if k == len(self._held):
            check_size(2 * self._held.size, f"LARS with {k:,} active columns", "Use the lasso.")
            self._held = np.vstack([self._held, np.empty_like(self._held)])
        self.index, self._held[k], self._targets[j] = np.concatenate([self.index, [j]]), held, targets
        self._factor = np.concatenate([self._factor, row, [np.sqrt(left)]])
        unit = np.zeros(k + 1)
        unit[k] = 1
        self._move(blas.dtpsv(k + 1, self._factor, unit), 1.0)
        return True

    def drop(self, j: int) -> None:
        """Take a column out."""
        place, k = int(np.argmax(self.index == j)), len(self.index) - 1
        direction = lapack.dpptrs(k + 1, self._factor, np.eye(k + 1, 1, -place))[0][:, 0]
        self._move(direction, -1 / direction[place])
        self._held[place:k], self.index = self._held[place + 1 : k + 1], np.delete(self.index, place)
        upper = np.delete(lapack.dtpttr(k + 1, self._factor)[0], place, axis=1)
        if place < k:
            below, row = upper[place + 1 :, place:], upper[place : place + 1, place:]
            upper[place:k, place:] = lapack.dtpqrt(0, min(8, k - place), below, row)[0]
        self._factor = lapack.dtrttp(upper[:k])[0] if k else np.empty(0)
        # Subtracting leaves the rounding error of the larger set, which may have been nearly collinear.
        self.coefs[:] = 0
        if k:
            self.coefs[:, self.index] = lapack.dpptrs(k, self._factor, self._targets[self.index])[0].T

    def _move(self, direction: Floats, factor: float) -> None:
        """X times `direction` is the part of one column that the other active ones do not span."""
        moved = direction @ self._held[: len(direction)]
        change = self.columns.design.rmatmul(moved) if self._wide else moved
        _update(self.index, self._targets, direction, factor, change, self.coefs, self.products)


@kernel()
def _update(
    index: Ints,
    targets: Floats,
    direction: Floats,
    factor: float,
    change: Floats,
    coefs: Floats,
    products: Floats,
) -> None:
    for row in range(2):
        size = 0.0
        for i, j in enumerate(index):
            size += factor * direction[i] * targets[j, row]
        for i, j in enumerate(index):
            coefs[row, j] += size * direction[i]
        for j in range(len(change)):
            products[row, j] += size * change[j]


@kernel()
def _next_event(
    xty: Floats, bounds: Floats, floor: Floats, signs: Floats, coefs: Floats, products: Floats, drops: bool
) -> tuple[float, int]:
    """The largest level at which a column enters or leaves, and that column.

    Until then, b = coefs[0] − λ·coefs[1] and X'e = X'y − products[0] + λ·products[1].
    """
    level, column = 0.0, 0
    for j in range(len(xty)):
        residual = xty[j] - products[0, j]
        closing = bounds[j] - np.sign(residual) * products[1, j]
        if abs(residual) > max(level * closing, floor[j]) and closing > 0:
            level, column = abs(residual) / closing, j
        if drops and coefs[0, j] * signs[j] < level * coefs[1, j] * signs[j] and coefs[1, j] * signs[j] < 0:
            level, column = coefs[0, j] / coefs[1, j], j
    return level, column


def knots(regression: Regression, weights: Floats, smallest: float, *, drops: bool) -> tuple[Floats, Floats]:
    """The decreasing levels at which the path bends, down to `smallest`, and the coefficients there.

    Every active column has 2 |xⱼ'e| = λ wⱼ. With `drops`, a column leaves when its coefficient reaches
    zero, which gives the lasso's path.
    """
    columns, xty = regression.columns, regression.xty
    usable = (columns.sq_norms > 0) & np.isfinite(weights)
    bounds, active = np.where(usable, weights / 2, 0.0), _ActiveSet(columns)
    for j in np.flatnonzero(usable & (bounds == 0)).tolist():
        active.add(j, (xty[j], 0.0))
    # A column may enter if its correlation at λ = 0 would pass this.
    noise = np.where(bounds > 0, _NEGLIGIBLE * np.sqrt(columns.sq_norms * regression.yty), np.inf)
    floor, signs = noise.copy(), np.zeros(columns.p)
    level = max(lasso.largest_level(regression, lasso.Weights.lasso(weights)), smallest)
    levels: list[float] = []
    coefs = []
    for _ in range(20 * columns.p + 20):
        checkpoint()
        event, j = _next_event(xty, bounds, floor, signs, active.coefs, active.products, drops)
        level = max(min(event, level), smallest)
        beta = active.coefs[0] - level * active.coefs[1]
        if level > smallest and signs[j]:
            active.drop(j)
            beta[j] = signs[j] = 0
            floor = np.where(signs, np.inf, noise)
        elif level > smallest:
            sign, floor[j] = np.sign(xty[j] - active.products[0, j]), np.inf
            signs[j] = sign * active.add(j, (xty[j], sign * bounds[j]))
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
