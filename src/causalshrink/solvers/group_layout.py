"""The cheapest form in which the group kernel can sweep a working set of columns."""

from __future__ import annotations

import numpy as np

from causalshrink.arrays import Floats, Ints, Matrix
from causalshrink.solvers.group_kernel import Storage
from causalshrink.solvers.regression import Regression
from causalshrink.solvers.screening import padded

_ALWAYS_GRAM = 320
_CACHED_CELLS = 1e6
_MAX_DIAGONALISED = 1000
# Eigenvalues are raised to this share of a group's largest, since single precision loses smaller ones.
_LEAST_EIGENVALUE = 1e-6


class Layout:
    """A Gram matrix for few columns; else sparse columns, or dense ones if they outnumber the rows."""

    def __init__(self, regression: Regression) -> None:
        self.regression, self.columns = regression, regression.columns
        self._places = np.full(self.columns.p, -1)
        self._rows: Floats = np.zeros((1, padded(self.columns.n)))

    def better_with_all(self, count: int) -> bool:
        """Whether the kernel checks every column quicker than working sets of this size are built."""
        n, p = self.columns.n, self.columns.p
        return p <= _ALWAYS_GRAM or (n < p <= 8 * count and n * p <= _CACHED_CELLS)

    def of(self, index: Ints, scale: Floats, *, rough: bool) -> tuple[Storage, Floats, Floats]:
        """The scaled columns, the state at zero, and left'left for a sparse design's implicit factor.

        With `rough`, dense columns are held in single precision, which halves the memory a sweep reads.
        """
        columns, m = self.columns, len(index)
        nothing = np.zeros(m + 1, dtype=np.int64), np.empty(0, dtype=np.uint32), np.empty(0)
        if columns.gram is None and m > min(_ALWAYS_GRAM, columns.n):
            if columns.design.sparse_columns() and (stored := columns.design.take(index).sparse_columns()):
                return self._sparse(*stored, scale)
            if columns.n < m:
                rows = self._dense(index, scale, np.float32 if rough else np.float64)
                return (
                    (rows, rows, *nothing),
                    np.pad(self.regression.y, (0, rows.shape[1] - columns.n)).astype(rows.dtype),
                    np.empty((0, 0)),
                )
        gram = np.divide(columns.gram_block(index), np.outer(scale, scale), order="C")
        return (np.empty((m, 0)), gram, *nothing), self.regression.xty[index] / scale, np.empty((0, 0))

    def _dense(self, index: Ints, scale: Floats, dtype: type) -> Floats:
        """One row a column. Those of the last working set are not read from the design again."""
        n, places = self.columns.n, self._places[index]
        if self._rows.dtype != dtype:
            self._rows, places[:] = np.zeros((1, padded(n)), dtype), -1
        # A new column first takes a copy of the last row, and with it the zeros of the padding.
        self._rows, new = self._rows.take(places, axis=0), places < 0
        self._rows[new, :n] = self.columns.design.take(index[new]).to_dense().T / scale[new, None]
        self._places[:], self._places[index] = -1, np.arange(len(index))
        return self._rows

    def _sparse(
        self, values: Matrix, left: Floats, right: Floats, scale: Floats
    ) -> tuple[Storage, Floats, Floats]:
        """For X = S − left @ right, the state is [right @ b, left'(y − Xb), y − Sb]."""
        cross, inner, y = values.T @ left, left.T @ left, self.regression.y
        read, write = np.hstack([cross, -right.T]), np.hstack([-right.T, cross - right.T @ inner])
        read, write = (np.divide(part, scale[:, None], order="C") for part in (read, write))
        entries = (
            values.indptr.astype(np.int64),
            (values.indices + 2 * left.shape[1]).astype(np.uint32),
            values.data / np.repeat(scale, np.diff(values.indptr)),
        )
        return (read, write, *entries), np.concatenate([np.zeros(left.shape[1]), left.T @ y, y]), inner


class Spectra:
    """Groups' increasing eigenvalues, each followed by their eigenvectors, in one vector.

    `sizes` holds the number of columns in each group, or zero for one that is not to be diagonalised.
    """

    def __init__(self, sizes: Ints) -> None:
        self._waiting = sizes * (sizes <= _MAX_DIAGONALISED)
        self._offsets, self._vector = np.full(len(sizes), -1), np.empty(0)

    def of(self, groups: Ints, first: Ints, blocks: Floats) -> tuple[Ints, Floats]:
        """Some groups' offsets, or −1, and the vector. Their Gram matrices start at rows `first`."""
        waiting, self._waiting[groups] = self._waiting[groups], 0
        for size in set(waiting.tolist()) - {0}:
            grams = blocks[first[waiting == size, None] + np.arange(size), :size]
            # Raising eigenvalues would freeze a column that is far shorter than its neighbours.
            squares = grams.diagonal(axis1=1, axis2=2)
            even = squares.min(axis=1) > 100 * _LEAST_EIGENVALUE * squares.max(axis=1)
            values, vectors = np.linalg.eigh(grams[even])
            values = np.maximum(values, _LEAST_EIGENVALUE * values[:, -1:])
            spectra = np.concatenate([values[:, None], vectors.mT], axis=1)
            offsets = len(self._vector) + size * (size + 1) * np.arange(len(spectra))
            self._offsets[groups[waiting == size][even]] = offsets
            self._vector = np.append(self._vector, spectra)
        return self._offsets[groups], self._vector
