"""Columns taken out of a design and kept, because one working set is followed by another much like it."""

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.design.base import Design
from causalshrink.design.dense import DenseDesign, read_only
from causalshrink.design.local import LocalDesign, check_gram_size
from causalshrink.runtime import kernel

# Holding on to a larger copy would cost more memory than it saves time.
_MAX_HELD_CELLS = 2e7
# Room for a set to grow, or for two regressions that advance in step.
_ROOM = 2.0


@kernel()
def _copy_block(matrix: Floats, index: Ints, out: Floats) -> None:
    for i in range(len(index)):
        row, target = matrix[index[i]], out[i]
        for j in range(len(index)):
            target[j] = row[index[j]]


def block(gram: Floats, index: Ints, room: Floats | None = None) -> Floats:
    """Some rows and the same columns of a matrix, which the caller must not write to.

    A copy goes into the vector `room`, if given. Fresh memory takes longer to map than to fill.
    """
    if len(index) == len(gram) and (index == np.arange(len(index))).all():
        return gram
    m = len(index)
    out = np.empty((m, m)) if room is None else room[: m * m].reshape(m, m)
    _copy_block(read_only(np.ascontiguousarray(gram)), index.astype(np.uint64), out)
    return out


class Pool:
    """The columns lately asked for, and their Gram matrix. Dense ones are added to, not replaced."""

    def __init__(self, design: Design) -> None:
        self._design, self._held = design, design.take(np.arange(0))
        self._positions = np.full(design.shape[1], -1)
        self._store = np.empty((0, design.shape[0]))
        # The Gram matrix covers the first `_known` of the held columns.
        self._gram, self._known = np.empty((0, 0)), 0

    def holding(self, index: Ints) -> tuple[Design, Ints]:
        """A design that includes these columns, and where in it they are."""
        design = self._design
        if self._too_many(index):
            return design.take(index), np.arange(len(index))
        complete = np.all(self._positions[index] >= 0)
        if not complete and isinstance(design, LocalDesign) and design.fairly_dense:
            self._add(design, index)
        elif not complete:
            self._held, self._known = design.take(index), 0
            self._number(index)
        return self._held, self._positions[index]

    def gram(self, index: Ints, room: Floats | None = None) -> Floats:
        """The Gram matrix of these columns, as `block` gives it."""
        held, positions = self.holding(index)
        if self._too_many(index):
            return held.gram()
        known, count = self._known, held.shape[1]
        if positions.max(initial=-1) >= known:
            if known:
                self._extend_gram(known, count)
            else:
                self._gram = held.gram()
            self._known = count
        return block(self._gram, positions, room)

    def _extend_gram(self, known: int, count: int) -> None:
        check_gram_size(count)
        if len(self._gram) < count:
            earlier, self._gram = self._gram, np.empty((len(self._store),) * 2)
            self._gram[:known, :known] = earlier[:known, :known]
        gram, new = self._gram, self._store[known:count]
        np.matmul(new, self._store[:count].T, out=gram[known:count, :count])
        gram[:known, known:count] = gram[known:count, :known].T

    def _too_many(self, index: Ints) -> bool:
        return len(index) * self._design.shape[0] > _MAX_HELD_CELLS

    def _number(self, columns: Ints) -> None:
        self._positions[:] = -1
        self._positions[columns] = np.arange(len(columns))

    def _add(self, design: LocalDesign, index: Ints) -> None:
        (n, p), count, present = design.shape, self._held.shape[1], self._positions[index] >= 0
        missing = index[~present]
        if count + len(missing) > len(self._store):
            # Start afresh from what is still wanted.
            kept = index[present][np.argsort(self._positions[index[present]])]
            rows, count = self._positions[kept], len(kept)
            capacity = min(max(_ROOM * len(index), len(self._store)), _MAX_HELD_CELLS // n, p)
            earlier, self._store = self._store, np.empty((int(capacity), n))
            earlier.take(rows, axis=0, out=self._store[:count], mode="wrap")
            self._gram = block(self._gram, rows[rows < self._known])
            self._known = len(self._gram)
            self._number(kept)
        design.copy_columns(missing, self._store[count : count + len(missing)])
        self._positions[missing] = count + np.arange(len(missing))
        held = np.flatnonzero(self._positions >= 0)
        sq_norms = design.sq_norms[held[np.argsort(self._positions[held])]]
        self._held = DenseDesign(self._store[: len(held)].T, sq_norms=sq_norms)
