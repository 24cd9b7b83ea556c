"""The lasso on sparse columns, whose Gram matrix would cost more than sweeping them."""

from __future__ import annotations

import math

import numpy as np

from causalshrink.arrays import Floats, Mask, Matrix
from causalshrink.runtime import checkpoint, serial_blas
from causalshrink.solvers.gram_kernel import ROUNDING
from causalshrink.solvers.regression import Regression
from causalshrink.solvers.sparse_kernel import sweep_columns

MAX_GRAM_SUPPORT = 6000
"""Past this many columns a Gram block is no way out of slow convergence, so sweeping goes on."""

_PATIENCE, _MAX_SWEEPS = 80, 100_000
# Moving a column well before it violates its condition spares most levels a second full check.
_THRESHOLD = 0.25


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
        self._left_gram = left.T @ left
        columns, inner = regression.columns, right.T @ self._left_gram
        # Centred columns are orthogonal to the intercept, which is most often all that `left` holds.
        cross = inner if np.array_equal(left, columns.root[:, None]) else values.T @ left
        data = values.data[:0] if np.all(values.data == 1) else values.data
        # Reading the row numbers takes much of a sweep's time.
        rows = values.indices.astype(np.uint16 if columns.n <= 2**16 else np.uint32)
        arrays = values.indptr.astype(np.int64), rows, data, right.T, cross, cross - inner, columns.sq_norms
        self._storage = [np.require(array, requirements=["C", "W"]) for array in arrays]
        self._rounding = 50 * ROUNDING * np.sqrt(regression.yty * columns.sq_norms)
        self._usable, self._norms = np.isfinite(l1), np.sqrt(columns.sq_norms)
        # A gradient moves by at most its column's norm times the distance that the residual travels, so
        # one that was far below its bound need not be looked at for a while.
        self._slopes = regression.xty.copy()
        self._ceilings, self._travelled = np.abs(self._slopes), 0.0
        self._anchor = self._point(np.zeros(columns.p))

    def _parts(self, point: Floats) -> tuple[Floats, Floats, Floats]:
        p, q = self._right.shape[::-1]
        return point[:p], point[p + 2 * q :], point[p : p + 2 * q].reshape(2, q)

    def _point(self, beta: Floats) -> Floats:
        residual, shift = self._regression.y - (self._values @ beta if beta.any() else 0), self._right @ beta
        return np.concatenate([beta, shift, self._left.T @ (residual + self._left @ shift), residual])

    def path(self, levels: Floats, start: Floats, out: Floats) -> int:
        """Write each level's solution to `out`. Returns how many were solved before sweeping got too slow."""
        with serial_blas:
            point = self._point(start)
            before = point.copy()
            for k, level in enumerate(levels):
                step = levels[k - 1] - level if k else 0.0
                last = levels[k - 2] - levels[k - 1] if k > 1 else 0.0
                # The path is piecewise linear, so start from the extension of its last piece.
                before -= point
                before *= -step / last if 0 < step < 2 * last else 0.0
                before += point
                before, point = point, before
                near = max(level - 1.5 * step if k else 0.0, 0.7 * level)
                if not self._descend(level, near, point):
                    return k
                out[k] = point[: len(start)]
        return len(levels)

    def _descend(self, level: float, near: float, point: Floats) -> bool:
        """Sweep the columns that matter at the level `near`, until no column at all has to move."""
        beta, residual, state = self._parts(point)
        l1 = level * np.where(self._usable, self._l1, 0.0)
        penalty = l1, level * self._l2, self._tolerance * l1 + self._rounding
        likely = np.abs(self._slopes) / max(near, 1e-150) >= self._l1

        def sweep(chosen: Mask, threshold: float) -> float:
            checkpoint()
            visit = np.flatnonzero((chosen | (beta != 0)) & self._usable)
            return sweep_columns(
                *self._storage, *penalty, threshold, visit, beta, residual, state, self._slopes
            )

        worst = previous = sweep(likely, _THRESHOLD)
        for count in range(_MAX_SWEEPS):
            if count > _PATIENCE and np.count_nonzero(beta) <= MAX_GRAM_SUPPORT:
                break
            # At the present rate, would another sweep find anything?
            if worst * worst > max(previous, 1):
                previous, worst = worst, sweep(likely, _THRESHOLD)
                continue
            self._travel_to(point)
            doubtful, earlier = self._ceilings + self._travelled * self._norms > l1, beta.copy()
            worst = sweep(doubtful, 1.0)
            seen = (doubtful | (earlier != 0)) & self._usable
            np.copyto(self._ceilings, np.abs(self._slopes) - self._travelled * self._norms, where=seen)
            if worst <= 1:
                return True
            self._anchor[:] = point
            self._travelled += float(np.abs(beta - earlier) @ self._norms)
        return False

    def _travel_to(self, point: Floats) -> None:
        """Add the distance between this point's residual and the anchor's, and move the anchor there."""
        self._anchor -= point
        _, stored, (shift, along) = self._parts(self._anchor)
        square = (1 + 1e-8) * (stored @ stored) + shift @ (2 * along - self._left_gram @ shift)
        self._anchor[:] = point
        self._travelled += math.sqrt(max(square, 0))
