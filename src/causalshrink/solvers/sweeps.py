"""The lasso on a working set of sparse columns, whose Gram matrix would cost more than sweeping them."""

from __future__ import annotations

import numpy as np

from causalshrink.arrays import Floats, Ints, Matrix
from causalshrink.runtime import checkpoint
from causalshrink.solvers.gram_kernel import ROUNDING
from causalshrink.solvers.regression import Regression
from causalshrink.solvers.sparse_kernel import sweep_columns

MAX_GRAM_SUPPORT = 6000
"""Past this many columns a Gram block is no way out of slow convergence, so sweeping goes on."""

_PATIENCE, _MAX_SWEEPS = 60, 100_000


class Sweeps:
    """Coordinate descent on the residual of X = S − left @ right, for S in CSC form.

    A point on the path is one vector: the coefficients, the kernel's state, and y − Sb.
    """

    def __init__(
        self,
        regression: Regression,
        l1: Floats,
        l2: Floats,
        tolerance: float,
        stored: tuple[Matrix, Floats, Floats],
    ) -> None:
        self._values, self._left, self._right = values, left, right = stored
        self._regression, self._l1, self._l2, self._tolerance = regression, l1 / 2, l2, tolerance
        columns, inner = regression.columns, right.T @ (left.T @ left)
        # Centred columns are orthogonal to the intercept, which is most often all that `left` holds.
        self._centred = np.array_equal(left, columns.root[:, None])
        cross = inner if self._centred else values.T @ left
        data = values.data[:0] if np.all(values.data == 1) else values.data
        rows = (
            values.indices.view(np.uint32)
            if values.indices.itemsize == 4
            else values.indices.astype(np.uint32)
        )
        arrays = values.indptr.astype(np.int64), rows, data, right.T, cross, cross - inner, columns.sq_norms
        self._storage = [np.require(array, requirements=["C", "W"]) for array in arrays]
        self._rounding = 50 * ROUNDING * np.sqrt(regression.yty * columns.sq_norms)
        self._points = np.empty((0, columns.p + 2 * len(right) + columns.n))

    def _parts(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        p, q = self._right.shape[::-1]
        return point[:p], point[p + 2 * q :], point[p : p + 2 * q].reshape(2, q)

    def _point(self, beta: Floats) -> Floats:
        for point in self._points[::-1]:
            if np.array_equal(point[: len(beta)], beta):
                return point
        residual, shift = self._regression.y - (self._values @ beta if beta.any() else 0), self._right @ beta
        return np.concatenate([beta, shift, self._left.T @ (residual + self._left @ shift), residual])

    def solve(self, index: Ints, levels: Floats, start: Floats) -> Floats | None:
        """The solutions on the columns `index`, or None if they are too ill-conditioned to sweep."""
        points = np.empty((len(levels), self._points.shape[1]))
        points[0], l1 = self._point(start), np.zeros(len(start))
        l1[index] = self._l1[index]
        for k, level in enumerate(levels):
            step = levels[k - 2] - levels[k - 1] if k > 1 else 0.0
            if 0 < levels[k - 1] - level < 2 * step:
                # The path is piecewise linear, so start from the extension of its last piece.
                reach = (levels[k - 1] - level) / step
                np.matmul([-reach, 1 + reach], points[k - 2 : k], out=points[k])
            elif k:
                points[k] = points[k - 1]
            if not self._descend(index, level * l1, level * self._l2, points[k]):
                return None
        self._points = points
        return points[:, index]

    def gradients(self) -> Floats:
        """X'(y − Xb) at each of the last solutions."""
        p, q = self._right.shape[::-1]
        residuals = self._points[:, p + 2 * q :]
        if not self._centred:
            residuals = residuals + self._points[:, p : p + q] @ self._left.T
        return self._regression.columns.design.rmatmul(residuals.T).T

    def _descend(self, index: Ints, l1: Floats, l2: Floats, point: Floats) -> bool:
        """Sweep until a whole sweep finds nothing to move."""
        beta, residual, state = self._parts(point)
        slack, visit, threshold = self._tolerance * l1 + self._rounding, index, 0.5
        for _ in range(_PATIENCE if len(index) <= MAX_GRAM_SUPPORT else _MAX_SWEEPS):
            checkpoint()
            worst = sweep_columns(*self._storage, l1, l2, slack, threshold, visit, beta, residual, state)
            if worst <= threshold and visit is index:
                return True
            visit, threshold = (index, 1.0) if worst <= 10 else (index[beta[index] != 0], 0.5)
        return False
