"""The lasso on sparse columns, whose Gram matrix would cost more than sweeping them."""

import numpy as np

from causalshrink.arrays import Floats, Matrix
from causalshrink.runtime import checkpoint
from causalshrink.solvers.gram_kernel import ROUNDING
from causalshrink.solvers.orders import STRIDES, by_length
from causalshrink.solvers.regression import Regression
from causalshrink.solvers.sparse_kernel import extend, settle

MAX_GRAM_SUPPORT = 6000
"""Past this many columns a Gram block is no way out of slow convergence, so sweeping goes on."""

COLUMN_COST = 15
"""What visiting a sparse column costs beyond its entries, counted in entries."""

_PATIENCE, _MAX_SWEEPS = 80, 100_000
# The entries swept in a call that Ctrl-C can wait for.
_WORK_PER_CALL = 3e8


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
        (values, order), left = by_length(stored[0]), stored[1]
        self._values, self._order, self._left = values, order, left
        self._right = right = stored[2][:, order]
        self._regression, self._tolerance, self._left_gram = regression, float(tolerance), left.T @ left
        columns, inner = regression.columns, right.T @ self._left_gram
        # Centred columns are orthogonal to the intercept, which is most often all that `left` holds.
        cross = inner if np.array_equal(left, columns.root[:, None]) else values.T @ left
        data = values.data[:0] if np.all(values.data == 1) else values.data
        # Reading the row numbers takes much of a sweep's time.
        rows = values.indices.astype(np.uint16 if columns.n <= 2**16 else np.uint32)
        arrays = values.indptr.astype(np.int64), rows, data, right.T, cross, cross - inner
        self._storage = tuple(np.require(array, requirements=["C", "W"]) for array in arrays)
        norms, xty = np.sqrt(columns.sq_norms), regression.xty
        noise = 50 * ROUNDING * regression.yty**0.5 * norms
        # One column's figures lie together, since a sweep takes few of the columns.
        self._cols = np.asfortranarray(np.array([l1 / 2, l2, noise, norms, xty, np.abs(xty)])[:, order])
        self._anchor, self._travelled = self._point(np.zeros(columns.p)), 0.0
        self._scratch = np.zeros(len(self._anchor)), np.empty(columns.p, np.uint64)
        self._column_cost = values.nnz / columns.p + COLUMN_COST

    def _point(self, beta: Floats) -> Floats:
        residual, shift = self._regression.y - (self._values @ beta if beta.any() else 0), self._right @ beta
        return np.concatenate([beta, shift, self._left.T @ (residual + self._left @ shift), residual])

    def path(self, levels: Floats, start: Floats, out: Floats) -> int:
        """Write each level's solution to `out`. Returns how many were solved before sweeping got too slow."""
        point = self._point(start[self._order])
        before, steps = point.copy(), [0.0, *(-np.diff(levels)).tolist()]
        for k, (level, step, last) in enumerate(zip(levels.tolist(), steps, [0.0, *steps], strict=False)):
            # The path is piecewise linear, so start from the extension of its last piece.
            extend(before, point, step / last if 0 < step < 2 * last else 0.0)
            if not self._descend(point, level, max(level - 1.5 * step if k else 0.0, 0.7 * level)):
                return k
            out[k, self._order] = point[: len(start)]
        return len(levels)

    def _descend(self, point: Floats, level: float, near: float) -> bool:
        """Solve one level, mostly on the columns that matter at the level `near`, unless that is too slow."""
        fixed = self._storage, self._cols, self._left_gram, self._anchor, *self._scratch, STRIDES
        task, p = (point, level, self._tolerance, near), self._cols.shape[1]
        sweeps = int(min(max(_WORK_PER_CALL / (self._column_cost * p), 16), 4 * _PATIENCE))
        for swept in range(sweeps, _MAX_SWEEPS, sweeps):
            checkpoint()
            done, self._travelled = settle(*fixed, self._travelled, *task, sweeps)
            if done:
                return True
            # A level costs the Gram solver about ten entries for each pair of columns.
            active = int(np.count_nonzero(point[:p]))
            if active <= MAX_GRAM_SUPPORT and swept >= max(_PATIENCE, 10 * active / self._column_cost):
                return False
        return False
