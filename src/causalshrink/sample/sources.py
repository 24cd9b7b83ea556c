"""One argument's data, before rows are dropped: columns of a frame, or a matrix."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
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
from causalshrink.runtime import check_size
from causalshrink.sample.encoder import Encoder, TermColumns
from causalshrink.sample.formula import Part, Term, variables_of
from causalshrink.sample.frames import (
    as_codes,
    as_numbers,
    column,
    column_places,
    finite_numbers,
    is_plain_number,
    missing_rows,
)

# In a shorter frame, copying a column twice costs less than making a Series of it.
_SHORT_FRAME = 2000


@dataclass(frozen=True, eq=False)
class Block:
    """One role's columns on the rows of the sample, in the user's units.

    Attributes
    ----------
    encoded : The terms, of which one may be a run of numeric columns; empty if every column is itself.
    encoder : What encodes new frames alike; None if the columns were numeric already.
    """

    names: tuple[str, ...]
    design: Design
    encoded: tuple[TermColumns, ...] = ()
    encoder: Encoder | None = None

    @classmethod
    def empty(cls, n: int) -> Block:
        """A role that was not given."""
        return cls((), DenseDesign(np.empty((n, 0))))

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def terms(self) -> list[TermColumns]:
        """The term behind each run of columns, as the user would name it."""
        return [single for term in self.encoded for single in term.singly()]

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
        terms = (t._replace(columns=range(moved[t.columns.start], moved[t.columns.stop])) for t in self.terms)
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
        self.variables = variables_of(terms)

    @cached_property
    def _numbers(self) -> dict[Hashable, Any]:
        return finite_numbers(self.frame, self.variables)

    def missing(self) -> dict[str, Mask]:
        return missing_rows(self.frame, (name for name in self.variables if name not in self._numbers))

    def subframe(self, rows: Ints | None, names: Sequence[Hashable] | None = None) -> pd.DataFrame:
        """The variables that the terms read, or some of them, on the given rows."""
        if rows is None:
            return self.frame
        names = self.variables if names is None else names
        columns = {name: column(self.frame, name).array.take(rows) for name in names}
        return pd.DataFrame(columns, index=range(len(rows)), copy=False)

    def block(self, rows: Ints | None, *, all_levels: bool) -> Block:
        encoder = Encoder(self.terms, self.role, all_levels=all_levels)
        numbers, frame = self._numbers, self.frame
        if rows is not None:
            numbers = {name: each[rows] for name, each in numbers.items()}
            computed = {
                v for term in self.terms for p in term if p.kind not in ("column", "run") for v in p.variables
            }
            frame = self.subframe(rows, [v for v in self.variables if v in computed or v not in numbers])
        design = local_design(encoder.fit_transform(frame, numbers=numbers))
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


def real_columns(frame: pd.DataFrame, names: Sequence[Hashable]) -> Ints:
    """The position of each named column that holds real numbers, and −1 for any other name."""
    labels = frame.columns
    if (
        len(names) == 1
        and labels.is_unique
        and isinstance(names[0], str)
        and labels.inferred_type == "string"
    ):
        is_real = names[0] in labels and frame[names[0]].dtype.kind in "fiub"
        return np.array([labels.get_loc(names[0]) if is_real else -1])
    places, real = column_places(frame), [dtype.kind in "fiub" for dtype in frame.dtypes.tolist()]
    positions = np.array([places.get(name, -1) for name in names], dtype=int)
    return np.where(np.append(real, False)[positions], positions, -1)


def numeric_matrix(frame: pd.DataFrame, names: Sequence[Hashable], positions: Ints, role: str) -> Floats:
    """Columns of real numbers as one matrix, which is read-only if it is the frame's own."""
    if len(names) == 1:
        return read_only(as_numbers(frame[names[0]], role)[:, None])
    # pandas' own types are slow to hash, so they are not gathered into a set.
    dtypes = frame.dtypes.to_numpy()
    compact = sum(getattr(dtype, "itemsize", 0) < 4 for dtype in dtypes[positions].tolist())
    what = f"{role}=, with {compact:,} columns of booleans, small integers or sparse values,"
    check_size(len(frame) * compact, what, "Pass a SciPy sparse matrix, or the factors behind the dummies.")
    consecutive = bool(np.all(np.diff(positions) == 1))
    if names and (consecutive or len(frame) < _SHORT_FRAME):
        part = slice(positions[0], positions[-1] + 1) if consecutive else positions
        # Cutting a frame costs more for each column kept than converting a few more columns does.
        whole = (
            consecutive
            and len(names) > 0.9 * len(dtypes)
            and all(each.kind in "fiub" for each in np.delete(dtypes, positions))
        )
        matrix = _floats(frame)[:, part] if whole else _floats(frame.iloc[:, part])
        first = frame[names[0]].values
        return (
            read_only(matrix)
            if is_plain_number(first.dtype) and np.may_share_memory(matrix, first)
            else matrix
        )
    matrix = np.empty((len(frame), len(names)), order="F")
    for j, values in enumerate(frame[name] for name in names):
        matrix[:, j] = values.values if is_plain_number(values.dtype) else as_numbers(values, role)
    return matrix


def _floats(frame: pd.DataFrame) -> Floats:
    if all(map(is_plain_number, frame.dtypes.to_numpy())):
        return frame.to_numpy(dtype=float)
    return frame.to_numpy(dtype=float, na_value=np.nan, copy=True)
