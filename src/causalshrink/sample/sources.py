"""One argument's data, before rows are dropped: columns of a frame, or a matrix."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from causalshrink.arrays import Floats, Ints, Mask, Matrix
from causalshrink.design.base import Design
from causalshrink.design.dense import DenseDesign, read_only
from causalshrink.design.factor import Factor
from causalshrink.design.sparse import SparseDesign
from causalshrink.errors import InputError, listing
from causalshrink.sample.encoder import Encoder, TermColumns
from causalshrink.sample.formula import Part, Term
from causalshrink.sample.frames import as_codes, column, is_missing


@dataclass(frozen=True, eq=False)
class Block:
    """One role's columns on the rows of the sample, in the user's units.

    Attributes
    ----------
    terms : The term behind each run of columns; empty if every column is simply itself.
    encoder : What encodes new frames alike; None if the columns were numeric already.
    """

    names: tuple[str, ...]
    design: Design
    terms: tuple[TermColumns, ...] = ()
    encoder: Encoder | None = None

    @classmethod
    def empty(cls, n: int) -> Block:
        """A role that was not given."""
        return cls((), DenseDesign(np.empty((n, 0))))

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def values(self) -> Floats:
        """The columns as a dense array; for roles with few columns."""
        return self.design.to_dense()

    def named(self, positions: Ints) -> list[str]:
        """The names at some positions."""
        return [self.names[j] for j in positions]

    def without(self, names: Sequence[str]) -> Block:
        """The block less some columns. It can no longer encode new frames."""
        staying = ~np.isin(self.names, names)
        kept, moved = np.flatnonzero(staying), np.append(0, np.cumsum(staying))
        terms = (replace(t, columns=range(moved[t.columns.start], moved[t.columns.stop])) for t in self.terms)
        return Block(tuple(self.named(kept)), self.design.take(kept), tuple(t for t in terms if t.columns))


def local_design(matrix: Matrix) -> DenseDesign | SparseDesign:
    """The design for a float64 array, or a CSR or CSC array."""
    return SparseDesign(matrix) if sparse.issparse(matrix) else DenseDesign(matrix)


class Source(ABC):
    """What the sample needs from any kind of input.

    Attributes
    ----------
    n : The number of rows.
    index : The pandas index that the rows came with, if any.
    variables : Names of the columns read, which `.` leaves out elsewhere.
    """

    role: str
    n: int
    index: pd.Index | None = None
    variables: Sequence[Hashable] = ()

    @abstractmethod
    def missing(self) -> dict[str, Mask]:
        """For each column with missing values, the rows that lack it."""

    @abstractmethod
    def block(self, rows: Ints | None, *, all_levels: bool) -> Block:
        """The numeric columns on the given rows, or on all."""


class MatrixSource(Source):
    """Numbers in an array or a sparse matrix. A writeable array is ours to overwrite."""

    def __init__(
        self,
        role: str,
        matrix: Matrix,
        names: Sequence[str],
        index: pd.Index | None = None,
        variables: Sequence[Hashable] = (),
    ) -> None:
        self.role, self.n, self.index, self.variables = role, matrix.shape[0], index, variables
        self.names = tuple(names)
        self._design = local_design(matrix)

    def missing(self) -> dict[str, Mask]:
        return missing_in(self._design, self.names, self.role)

    def block(self, rows: Ints | None, *, all_levels: bool) -> Block:
        design, values = self._design, self._design.values
        if (
            rows is not None
            and isinstance(design, DenseDesign)
            and values.flags.writeable
            and values.flags.f_contiguous
        ):
            # Closing the gaps in place avoids a second copy of a large frame.
            packed = values.T.reshape(-1)[: len(rows) * len(self.names)].reshape(len(self.names), len(rows))
            for j in range(len(self.names)):
                packed[j] = values[rows, j]
            design = DenseDesign(packed.T)
        elif rows is not None:
            design = design.rows(rows)
        return Block(self.names, design)


def missing_in(design: DenseDesign | SparseDesign, names: Sequence[str], role: str) -> dict[str, Mask]:
    """The rows where each column is NaN. Infinities, and numbers whose squares overflow, are refused."""
    if isinstance(design, DenseDesign):
        suspects = np.flatnonzero(~(design.moments[1] < 1e200))
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            sound = design.values.data @ design.values.data < 1e200
            suspects = np.arange(0) if sound else np.flatnonzero(~(design.sq_norms < 1e200))
    missing, infinite = {}, []
    for j in suspects.tolist():
        values = design.take(np.array([j])).to_dense()[:, 0]
        if np.any(np.abs(values) > 1e90):
            infinite.append(repr(names[j]))
        missing[names[j]] = np.isnan(values)
    if infinite:
        raise InputError(
            f"{role}= has infinite values (inf, or beyond 1e90) in {listing(infinite)}. Drop those rows, "
            "or set the values to NaN to have them dropped."
        )
    return missing


class FrameSource(Source):
    """Terms on the columns of a frame."""

    def __init__(self, role: str, frame: pd.DataFrame, terms: list[Term], index: pd.Index | None) -> None:
        self.role, self.n, self.index, self.frame, self.terms = role, len(frame), index, frame, terms
        self.variables = list(dict.fromkeys(v for term in terms for part in term for v in part.variables))

    def missing(self) -> dict[str, Mask]:
        masks = ((str(name), is_missing(column(self.frame, name))) for name in self.variables)
        return {name: mask for name, mask in masks if mask.any()}

    def subframe(self, rows: Ints | None) -> pd.DataFrame:
        """The variables that the terms read, on the given rows."""
        if rows is None:
            return self.frame
        return pd.DataFrame(
            {name: column(self.frame, name).array.take(rows) for name in self.variables},
            index=range(len(rows)),
            copy=False,
        )

    def block(self, rows: Ints | None, *, all_levels: bool) -> Block:
        encoder = Encoder(self.terms, self.role, all_levels=all_levels)
        design = local_design(encoder.fit_transform(self.subframe(rows)))
        missing_in(design, encoder.names, self.role)
        return Block(tuple(encoder.names), design, tuple(encoder.terms), encoder)

    def factors(self, rows: Ints | None) -> list[Factor]:
        """Each term as a grouping of the given rows, whatever the type of its columns."""
        frame, factors = self.subframe(rows), []
        for term in self.terms:
            factor, *others = (self._factor(part, frame) for part in term)
            for other in others:
                factor = factor.interact(other)
            factors.append(factor)
        return factors

    def labels(self, rows: Ints | None) -> pd.DataFrame:
        """The values of each part on the given rows, as they are."""
        frame = self.subframe(rows)
        parts = (part for term in self.terms for part in term)
        return pd.DataFrame({part.name: part.evaluate(frame, {}, self.role).array for part in parts})

    def _factor(self, part: Part, frame: pd.DataFrame) -> Factor:
        values = part.evaluate(frame, {}, self.role)
        codes = as_codes(values) if values.ndim == 1 else np.array([-1])
        if codes.min(initial=0) < 0:
            raise InputError(f"{self.role}= term {part.name!r} must give one label for each row.")
        return Factor.from_codes(part.name if part.kind == "python" else str(part.variables[0]), codes)


def numeric_source(
    role: str, frame: pd.DataFrame, names: list[Hashable], index: pd.Index | None
) -> Source | None:
    """Plain numeric columns as one matrix, without a copy where pandas allows; None for other columns."""
    if not frame.columns.is_unique:
        return None
    positions = frame.columns.get_indexer(pd.Index(names, tupleize_cols=False))
    if np.any(positions < 0):
        return None
    together = len(names) > 1 and np.all(np.diff(positions) == 1)
    chosen: Any = frame.iloc[:, positions[0] : positions[-1] + 1] if together else None
    dtypes = frame.dtypes.to_numpy()[positions] if len(names) > 1 else [frame[name].dtype for name in names]
    if not all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in set(dtypes)):
        return None
    if chosen is not None:
        values = chosen.to_numpy(dtype=float)
        if np.may_share_memory(values, frame[names[0]].to_numpy()):
            values = read_only(values)
    else:
        values = np.empty((len(frame), len(names)), order="F")
        for j, name in enumerate(names):
            values[:, j] = frame[name].to_numpy()
    return MatrixSource(role, values, [str(name) for name in names], index, names)
