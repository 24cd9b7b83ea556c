"""Working sets of dense columns that are too many, for their length, to be worth a Gram matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from causalshrink.arrays import Floats, Ints, Mask, padded_zeros
from causalshrink.design.local import LocalDesign
from causalshrink.runtime import check_size, checkpoint
from causalshrink.solvers import row_kernel
from causalshrink.solvers.regression import Columns, Regression
from causalshrink.solvers.screening import carried

_CHUNK_CELLS = 60_000
# Single precision reads the gradient of a unit column to well within this share of ‖y‖.
_NOISE = 1e-6
# The sweeps that a level may take on average before the Gram solver does better.
_PATIENCE = 100
_FEWEST_COLUMNS = 200


class Rows:
    """Scaled columns, one a row of `values`. Those of the last working set are not read again."""

    def __init__(self, columns: Columns) -> None:
        self._columns, self._places = columns, np.full(columns.p, -1)
        self.values: Any = np.empty((0, 0))

    def forget(self) -> None:
        """Read every column afresh next time."""
        self._places[:] = -1

    def hold(self, index: Ints, scale: Floats, dtype: type) -> Mask:
        """Make `values` these columns. Returns which had to be read from the design."""
        n, places = self._columns.n, self._places[index]
        what = f"A dense copy of {n:,} rows and {len(index):,} columns"
        check_size(n * len(index), what, "Use fewer columns.")
        earlier, self.values = self.values, padded_zeros(len(index), n, dtype)
        fresh = (places < 0) | (earlier.dtype != dtype)
        if not fresh.all():
            # A fresh column first takes a copy of the last row, and with it the zeros of the padding.
            earlier.take(places, axis=0, out=self.values, mode="wrap")
        # A few columns at a time stay in the cache, and need no fresh memory.
        new, step = np.flatnonzero(fresh), max(_CHUNK_CELLS // n, 64)
        for some in (new[start : start + step] for start in range(0, len(new), step)):
            block = self._columns.design.take(index[some]).to_dense()
            self.values[some, :n] = block.T * (1 / scale[some, None])
        self.forget()
        self._places[index] = np.arange(len(index))
        return fresh


class RowSweeps:
    """The elastic net by coordinate descent on the residual, for as long as that is quick.

    A lasso is better left to the Gram solver: it selects fewer columns than there are rows, and keeps
    its Cholesky factor from level to level.
    """

    def __init__(self, regression: Regression, l1: Floats, l2: Floats) -> None:
        self._regression, self._l1, self._l2 = regression, l1, l2
        self._rows, self._credit = Rows(regression.columns), 5 * _PATIENCE

    @staticmethod
    def suit(columns: Columns, l2: Floats) -> bool:
        """Whether some working set of this problem may be worth sweeping."""
        if not l2.any() or columns.gram is not None:
            return False
        return isinstance(columns.design, LocalDesign) and columns.design.fairly_dense

    def solve(self, index: Ints, levels: Floats, starts: Floats, tolerance: float) -> Floats:
        """The solutions at the first few levels; at none if the Gram solver is the better one."""
        columns, m = self._regression.columns, len(index)
        if m < max(0.7 * columns.n, _FEWEST_COLUMNS) or self._credit < 0:
            return starts[:0]
        norms, y_norm = np.sqrt(columns.sq_norms[index]), self._regression.yty**0.5
        cols = np.zeros((row_kernel.COLS_ROWS, m))
        obs = padded_zeros(row_kernel.OBS_ROWS, columns.n, np.float32)
        # A response of unit length keeps single precision in range.
        obs[row_kernel.Y, : columns.n] = self._regression.y / y_norm
        cols[row_kernel.UNIT_L1] = self._l1[index] / (2 * y_norm * norms)
        cols[row_kernel.UNIT_L2], cols[row_kernel.SLOPE] = self._l2[index] / norms**2, np.inf
        levels = levels[tolerance * levels * cols[row_kernel.UNIT_L1].min() > _NOISE]
        if len(levels):
            self._rows.hold(index, norms, np.float32)
        guesses, solved = starts * (norms / y_norm), np.empty((len(levels), m))
        scratch = np.empty(m, np.uint64), padded_zeros(1, columns.n)[0]
        for k, level in enumerate(levels.tolist()):
            checkpoint()
            task = level, tolerance, self._credit, carried(guesses, solved, k, 1)
            self._credit -= row_kernel.settle(self._rows.values, obs, cols, *scratch, *task)
            if self._credit < 0:
                return solved[:k] * (y_norm / norms)
            self._credit = min(self._credit, 4 * _PATIENCE) + _PATIENCE
        return solved * (y_norm / norms)
