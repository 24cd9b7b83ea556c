"""The lasso on a working set of sparse columns, whose Gram matrix would cost more than sweeping them."""

from __future__ import annotations

import numpy as np

from causalshrink.arrays import Floats, Ints, Matrix
from causalshrink.runtime import checkpoint
from causalshrink.solvers.gram_kernel import ROUNDING
from causalshrink.solvers.regression import Regression
from causalshrink.solvers.sparse_kernel import sweep_columns

# Past this many columns a Gram block is no way out of slow convergence, so sweeping goes on.
MAX_GRAM_SUPPORT = 6000
_PATIENCE, _MAX_SWEEPS = 60, 100_000


class Sweeps:
    """Coordinate descent on the residual of X = S − left @ right, for S in CSC form."""

    def __init__(
        self,
        regression: Regression,
        l1: Floats,
        l2: Floats,
        tolerance: float,
        stored: tuple[Matrix, Floats, Floats],
    ) -> None:
        values, self._left, right = stored
        self._y, self._values, self._l1, self._l2, self._tolerance = (
            regression.y,
            values,
            l1 / 2,
            l2,
            tolerance,
        )
        # The columns are centred, so they are orthogonal to `left` if that is only the intercept.
        inner = right.T @ (self._left.T @ self._left)
        cross = (
            inner
            if self._left.shape[1] == 1 and np.array_equal(self._left[:, 0], regression.columns.root)
            else values.T @ self._left
        )
        data = values.data[:0] if np.all(values.data == 1) else values.data
        rows = (
            values.indices.view(np.uint32)
            if values.indices.itemsize == 4
            else values.indices.astype(np.uint32)
        )
        arrays = (
            values.indptr.astype(np.int64),
            rows,
            data,
            right.T,
            cross,
            cross - inner,
            regression.columns.sq_norms,
        )
        self._storage = [np.require(array, requirements=["C", "W"]) for array in arrays]
        self._rounding = 50 * ROUNDING * np.sqrt(regression.yty * regression.columns.sq_norms)
        self._right, self._beta = right, np.zeros(len(l1))
        self._residual = self._y.copy()

    def solve(self, index: Ints, levels: Floats, start: Floats) -> Floats | None:
        """The solutions on the columns `index`, or None if they are too ill-conditioned to sweep."""
        beta, residual = start.copy(), self._residual
        if not np.array_equal(beta, self._beta):
            residual = self._y - self._values @ beta
        out, before = np.empty((len(levels), len(index))), (beta, residual)
        unit_l1 = np.zeros(len(beta))
        unit_l1[index] = self._l1[index]
        for k, level in enumerate(levels):
            # The path is piecewise linear, so start from the extension of its last piece.
            step = levels[k - 2] - levels[k - 1] if k > 1 else 0.0
            reach = (levels[k - 1] - level) / step if step > 0 and levels[k - 1] - level < 2 * step else 0.0
            extended = (
                now + reach * (now - then) for now, then in zip((beta, residual), before, strict=True)
            )
            before, (beta, residual) = (beta, residual), extended
            if not self._descend(index, level * unit_l1, level * self._l2, beta, residual):
                return None
            out[k] = beta[index]
        self._beta, self._residual = beta, residual
        return out

    def _descend(self, index: Ints, l1: Floats, l2: Floats, beta: Floats, residual: Floats) -> bool:
        """Sweep until a whole sweep finds nothing to move."""
        shift = self._right @ beta
        state = np.array([shift, self._left.T @ residual + (self._left.T @ self._left) @ shift])
        slack, visit, threshold = self._tolerance * l1 + self._rounding, index, 0.5
        for _ in range(_PATIENCE if len(index) <= MAX_GRAM_SUPPORT else _MAX_SWEEPS):
            checkpoint()
            worst = sweep_columns(*self._storage, l1, l2, slack, threshold, visit, beta, residual, state)
            if worst <= threshold and visit is index:
                return True
            visit, threshold = (index, 1.0) if worst <= 10 else (index[beta[index] != 0], 0.5)
        return False
