"""Columns taken out of a design and kept, because one working set is followed by another much like it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from causalshrink.arrays import Floats, Ints, Mask
from causalshrink.design.base import Design
from causalshrink.design.dense import DenseDesign

# Regressions that advance in step each have a working set of their own.
_MAX_SETS = 4
# Holding on to large copies would cost more memory than it saves time.
_MAX_HELD_CELLS = 2e7


def block(gram: Floats, index: Ints) -> Floats:
    """Some rows and the same columns of a matrix, which the caller must not write to."""
    if len(index) == len(gram) and np.array_equal(index, np.arange(len(index))):
        return gram
    return gram.take(index, axis=0).take(index, axis=1)


@dataclass(eq=False)
class _Taken:
    index: Ints
    design: Design
    gram: Floats | None = None

    def find(self, index: Ints) -> tuple[Ints, Mask]:
        """Where these columns are, and which of them are here at all."""
        positions = self.index[:-1].searchsorted(index)
        return positions, self.index[positions] == index


class Pool:
    """The latest sets of columns that were asked for. Dense sets are built from what earlier ones hold."""

    def __init__(self, design: Design) -> None:
        self._design = design
        self._recent: list[_Taken] = []

    def holding(self, index: Ints) -> tuple[Design, Ints]:
        """A design that includes these columns, and where in it they are."""
        taken, positions = self._holding(index, self._recent)
        return taken.design, positions

    def gram(self, index: Ints) -> Floats:
        """The Gram matrix of these columns, which the caller must not write to."""
        known = [each for each in self._recent if each.gram is not None]
        taken, positions = self._holding(index, known)
        if taken.gram is None:
            taken.gram = _gram(taken, known)
        return block(taken.gram, positions)

    def _holding(self, index: Ints, among: list[_Taken]) -> tuple[_Taken, Ints]:
        for taken in among:
            positions, found = taken.find(index)
            if found.all():
                break
        else:
            taken, positions = _Taken(index, self._take(index)), np.arange(len(index))
        if len(taken.index):
            recent = [taken, *(each for each in self._recent if each is not taken)][:_MAX_SETS]
            cells = np.cumsum([each.design.shape[0] * len(each.index) for each in recent])
            self._recent = recent[: np.searchsorted(cells, _MAX_HELD_CELLS)]
        return taken, positions

    def _take(self, index: Ints) -> Design:
        design = self._design
        if not isinstance(design, DenseDesign) or design.gather_cost < 4 or not self._recent:
            return design.take(index)
        # Columns of a row-major array are many times dearer to collect than to copy.
        nearest, positions, found = _nearest(self._recent, index)
        out, missing = nearest.design.to_dense().T.take(positions, axis=0), np.flatnonzero(~found)
        for taken in self._recent:
            positions, found = taken.find(index[missing])
            out[missing[found]], missing = taken.design.to_dense().T[positions[found]], missing[~found]
        out[missing] = design.take(index[missing]).to_dense().T
        return DenseDesign(out.T, sq_norms=design.sq_norms[index])


def _nearest(among: list[_Taken], index: Ints) -> tuple[_Taken, Ints, Mask]:
    return max(((each, *each.find(index)) for each in among), key=lambda entry: np.count_nonzero(entry[2]))


def _gram(taken: _Taken, known: list[_Taken]) -> Floats:
    """Start from the known Gram matrix that has the most of these columns, if it has most of them."""
    if known and isinstance(taken.design, DenseDesign):
        nearest, positions, found = _nearest(known, taken.index)
        if nearest.gram is not None and 3 * found.sum() > 2 * len(found):
            gram, new = nearest.gram.take(positions, axis=0).take(positions, axis=1), np.flatnonzero(~found)
            gram[:, new] = products = taken.design.rmatmul(taken.design.take(new).to_dense())
            gram[new] = products.T
            return gram
    return taken.design.gram()
