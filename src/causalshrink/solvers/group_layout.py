"""The cheapest form in which the group kernel can sweep a working set of columns."""

from dataclasses import dataclass

import numpy as np

from causalshrink.arrays import Floats, Ints, Mask, Matrix, padded_zeros
from causalshrink.solvers.group_kernel import KNOWN, Storage
from causalshrink.solvers.regression import Regression
from causalshrink.solvers.rows import Rows
from causalshrink.solvers.sweeps import COLUMN_COST

_ALWAYS_GRAM, _NARROW = 320, 64
_CACHED_CELLS = 1e6
_MAX_DIAGONALISED = 1000


@dataclass(frozen=True, eq=False)
class Swept:
    """Some scaled columns as the kernel reads them.

    Attributes
    ----------
    origin : The state at zero.
    implicit : left'left for a sparse design's implicit factor; otherwise empty.
    fresh : The columns just read from the design. The others may have been turned to eigenvectors.
    """

    storage: Storage
    origin: Floats
    implicit: Floats
    fresh: Mask


class Layout:
    """A Gram matrix for few columns; else sparse columns, or dense ones if they are many for their length."""

    def __init__(self, regression: Regression, widest: int) -> None:
        self.regression, self.columns, self._widest = regression, regression.columns, widest
        self._rows = Rows(self.columns)

    def better_with_all(self, count: int) -> bool:
        """Whether the kernel checks every column quicker than working sets of this size are built."""
        n, p = self.columns.n, self.columns.p
        # The kernel keeps a row as long as the widest group for every column.
        stored = (
            self.columns.gram is None and self._widest <= _NARROW and self.columns.design.sparse_columns()
        )
        if stored and stored[0].nnz + COLUMN_COST * p <= 1000 * count:
            return True
        return p <= _ALWAYS_GRAM or (n < p and n * p <= _CACHED_CELLS * (1 if p <= 16 * count else 0.5))

    def of(self, index: Ints, scale: Floats, *, rough: bool) -> Swept:
        """With `rough`, dense columns are held in single precision, which halves the memory a sweep reads."""
        columns, m = self.columns, len(index)
        nothing = np.zeros(m + 1, dtype=np.int64), np.empty(0, dtype=np.uint32), np.empty(0)
        # Once a Gram matrix leaves the cache, single-precision columns cost little more to read than it does.
        large = rough and m > max(1000, columns.n / 3)
        swept = columns.gram is None and m > min(_ALWAYS_GRAM, columns.n)
        stored = swept and columns.design.sparse_columns() and columns.design.take(index).sparse_columns()
        if swept and not stored and (columns.n < m or large):
            fresh, rows = (
                self._rows.hold(index, scale, np.float32 if rough else np.float64),
                self._rows.values,
            )
            origin = np.zeros(rows.shape[1], rows.dtype)
            origin[: columns.n] = self.regression.y
            return Swept((rows, rows, *nothing), origin, np.empty((0, 0)), fresh)
        # Held columns may have been turned, which the spectra are about to forget.
        self._rows.forget()
        if stored:
            return Swept(*self._sparse(*stored, scale), np.ones(m, dtype=bool))
        block, gram = columns.gram_block(index), padded_zeros(m, m)
        np.multiply(block, 1 / scale, out=gram[:, :m])
        gram *= 1 / scale[:, None]
        origin = np.zeros(gram.shape[1])
        origin[:m] = self.regression.xty[index] / scale
        return Swept((np.empty((m, 0)), gram, *nothing), origin, np.empty((0, 0)), np.ones(m, dtype=bool))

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
    """Room in one vector for the spectra of the groups that working sets have held. The kernel fills it.

    `sizes` holds the number of columns in each group, or zero for one that is not to be diagonalised.
    """

    def __init__(self, sizes: Ints) -> None:
        self._lengths = np.where((sizes > 0) & (sizes <= _MAX_DIAGONALISED), 1 + sizes * (sizes + 1), 0)
        self._offsets, self._vector = np.full(len(sizes), -1), np.empty(0)

    def of(self, groups: Ints, fresh: Mask) -> tuple[Ints, Floats]:
        """Some groups' offsets, or −1, and the vector. The `fresh` ones have their original columns."""
        new = groups[(self._offsets[groups] < 0) & (self._lengths[groups] > 0)]
        if len(new):
            earlier, ends = self._vector, len(self._vector) + np.cumsum(self._lengths[new])
            self._offsets[new], self._vector = ends - self._lengths[new], np.zeros(ends[-1])
            self._vector[: len(earlier)] = earlier
        offsets = self._offsets[groups]
        statuses = offsets[fresh & (offsets >= 0)]
        self._vector[statuses] = np.minimum(self._vector[statuses], KNOWN)
        return offsets, self._vector
