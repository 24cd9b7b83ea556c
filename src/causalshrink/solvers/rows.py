"""Working sets of dense columns that are too many to be worth a Gram matrix."""

from typing import Any

import numpy as np

from causalshrink.arrays import Floats, Ints, Mask, padded_zeros
from causalshrink.design.local import LocalDesign
from causalshrink.runtime import check_size, checkpoint, kernel
from causalshrink.solvers import row_kernel
from causalshrink.solvers.orders import STRIDES
from causalshrink.solvers.regression import Columns, Regression
from causalshrink.solvers.screening import carried

_CHUNK_CELLS = 60_000
# Single precision reads the gradient of a unit column to well within this share of ‖y‖.
_NOISE = 1e-6
# The sweeps that a level may take on average before the Gram solver does better.
_PATIENCE = 100
_FEWEST_COLUMNS = 200
# A pure lasso keeps its Cholesky factor from level to level, so sweeps win only once that leaves the cache.
_FEWEST_LASSO_COLUMNS, _LASSO_COLUMNS_PER_SWEEP = 1000, 40


@kernel()
def _rearrange(source: Any, places: Ints, out: Any) -> None:
    """Copy row places[k], unless it is −1, to row k. The places increase, so the two may share memory."""
    for step in range(2 * len(places)):
        # Rows that move up go first, from the top; then the others, from the bottom.
        rising = step < len(places)
        k = step if rising else 2 * len(places) - 1 - step
        if places[k] >= 0 and rising == (places[k] > k):
            row, target = source[places[k]], out[k]
            for i in range(len(row)):
                target[i] = row[i]


class Rows:
    """Scaled columns, one a row of `values`. Those of the last working set are not read again."""

    def __init__(self, columns: Columns) -> None:
        self._columns, self._places = columns, np.full(columns.p, -1)
        self._store: Any = np.empty((0, 0))
        self.values = self._store

    def forget(self) -> None:
        """Read every column afresh next time."""
        self._places[:] = -1

    def hold(self, index: Ints, scale: Floats, dtype: type) -> Mask:
        """Make `values` these columns, which every call must order alike. Returns which were read afresh."""
        n, places = self._columns.n, self._places[index]
        what = f"A dense copy of {n:,} rows and {len(index):,} columns"
        check_size(n * len(index), what, "Use fewer columns.")
        earlier, m = self._store, len(index)
        fresh = (places < 0) | (earlier.dtype != dtype)
        # Fresh memory takes longer to map than to fill, so what single precision saves is room to grow.
        if len(earlier) < m or earlier.dtype != dtype:
            self._store = padded_zeros(min(m * 8 // np.dtype(dtype).itemsize, self._columns.p), n, dtype)
        self.values = self._store[:m]
        if not fresh.all():
            _rearrange(earlier, places, self.values)
        # A few columns at a time stay in the cache, and need no fresh memory.
        new, step = np.flatnonzero(fresh), max(_CHUNK_CELLS // n, 64)
        for some in (new[start : start + step] for start in range(0, len(new), step)):
            block = self._columns.design.take(index[some]).to_dense()
            self.values[some, :n] = block.T * (1 / scale[some, None])
        self.forget()
        self._places[index] = np.arange(len(index))
        return fresh


class RowSweeps:
    """Coordinate descent on the residual, for as long as that is quicker than the Gram solver."""

    def __init__(self, regression: Regression, l1: Floats, l2: Floats) -> None:
        self._regression, self._l1, self._l2 = regression, l1, l2
        self._rows, self._credit = Rows(regression.columns), 4 * _PATIENCE

    @staticmethod
    def suit(columns: Columns) -> bool:
        """Whether some working set of these columns may be worth sweeping."""
        return (
            columns.gram is None and isinstance(columns.design, LocalDesign) and columns.design.fairly_dense
        )

    def _patience(self, m: int) -> int:
        """The sweeps that a level on m columns is worth."""
        n = self._regression.columns.n
        if self._credit < 0:
            return 0
        if m >= max(0.7 * n, _FEWEST_COLUMNS) and self._l2.any():
            return _PATIENCE
        return min(m // _LASSO_COLUMNS_PER_SWEEP, _PATIENCE) if m >= max(n / 5, _FEWEST_LASSO_COLUMNS) else 0

    def welcomes_spares(self, m: int) -> bool:
        """Whether a lasso on this many columns will be swept. A missed one then costs more than spares."""
        return bool(self._l1.all()) and not self._l2.any() and self._patience(m) > 0

    def solve(self, index: Ints, levels: Floats, starts: Floats, tolerance: float) -> Floats:
        """The solutions at the first few levels; at none if the Gram solver is the better one."""
        columns, m = self._regression.columns, len(index)
        if not (patience := self._patience(m)):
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
            self._credit = min(self._credit, 4 * patience) + patience
            task = level, tolerance, self._credit, carried(guesses, solved, k, 1)
            self._credit -= row_kernel.settle(self._rows.values, obs, cols, *scratch, STRIDES, *task)
            if self._credit < 0:
                return solved[:k] * (y_norm / norms)
        return solved * (y_norm / norms)
