"""Turning terms into columns, the same way for the first data and for any later data."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from causalshrink.arrays import Floats, Ints, Matrix
from causalshrink.errors import InputError, counted, listing
from causalshrink.runtime import check_size
from causalshrink.sample.formula import Part, Term, variables_of
from causalshrink.sample.frames import (
    as_labels,
    as_numbers,
    check_is_factor,
    finite_numbers,
    is_text,
    label_text,
)

# Dummies are stored sparse once the dense matrix would be this large and mostly zeros.
_SPARSE_CELLS, _SPARSE_DENSITY = 5e6, 0.15
_ONE_CELL = np.zeros(1, dtype=int)
_Entries = tuple[Floats, Ints, Ints, int]


class TermColumns(NamedTuple):
    """A term and the positions of its columns. `categorical` says whether a part of it is a factor."""

    parts: Term
    columns: range
    categorical: bool

    @property
    def name(self) -> str:
        """The term as a formula writes it."""
        return ":".join(part.name for part in self.parts)

    def singly(self) -> list[TermColumns]:
        """The term itself, or a term for each column of a run."""
        if self.parts[0].kind != "run":
            return [self]
        members = zip(self.parts[0].variables, self.columns, strict=True)
        return [TermColumns((Part.lookup(name),), range(j, j + 1), False) for name, j in members]


class Encoder:
    """Learns levels and transform states from one frame, then encodes any frame with those columns.

    Parameters
    ----------
    all_levels : Keep every level of a factor, as a penalty needs. Otherwise a factor drops its first
        level wherever the term without it, or the intercept, is there to stand for that level.
    """

    def __init__(self, terms: list[Term], role: str, *, all_levels: bool) -> None:
        self._terms, self.role, self._all_levels = terms, role, all_levels
        self._parts = list(dict.fromkeys(itertools.chain.from_iterable(terms)))
        self.state: dict[str, Any] = {}
        self.levels: dict[Part, pd.Index] = {}
        self.names: list[str] = []
        self.terms: list[TermColumns] = []
        self._labels: dict[Part, list[str]] = {}
        self._cells: list[Ints] = []
        self._tied_to_rows: set[Part] = set()

    @cached_property
    def variables(self) -> list[Hashable]:
        """The columns that the terms read."""
        return variables_of(self._terms)

    def fit_transform(
        self, frame: pd.DataFrame, n: int | None = None, numbers: Mapping[Hashable, Any] | None = None
    ) -> Matrix:
        """Learn from a frame without missing values and encode it. It may stand for `n` rows.

        If its `finite_numbers` are given, the frame need hold only those of them that expressions read.
        """
        numbers = finite_numbers(frame, self.variables) if numbers is None else numbers
        values = self._values(frame, numbers, partial(self._learn, n=n or len(frame)))
        start = 0
        for term in self._terms:
            factors = [part for part in term if part in self.levels]
            cells = self._kept_cells(term, factors, values) if factors else _ONE_CELL
            width = len(cells) * math.prod([len(values[part]) for part in term if part not in factors])
            self._cells.append(cells)
            self.terms.append(TermColumns(term, range(start, start + width), bool(factors)))
            start += width
        matrix = self._assemble(values, len(frame))
        for (term, _, categorical), cells in zip(self.terms, self._cells, strict=True):
            self.names += self._names(term, cells) if categorical or term[1:] else self._labels_of(term[0])
        return matrix

    def _kept_cells(self, term: Term, factors: list[Part], values: dict[Part, Any]) -> Ints:
        """The combinations of a term's levels that get a column."""
        alone = len(factors) == 1  # Only levels that occur are learned.
        cells = (
            np.arange(len(self.levels[factors[0]]))
            if alone
            else np.sort(pd.unique(self._cell(factors, values)))
        )
        for part in [] if self._all_levels else factors:
            rest = frozenset(term) - {part}
            if (not rest or rest in self._term_sets) and len(self.levels[part]) > 1:
                cells = cells[self._codes(factors, cells)[part] > 0]
        return cells

    @cached_property
    def _term_sets(self) -> set[frozenset[Part]]:
        return set(map(frozenset, self._terms))

    def transform(self, frame: pd.DataFrame) -> Matrix:
        """Encode another frame without missing values. A level not seen before is an error."""
        values = self._values(frame, finite_numbers(frame, self.variables), self._read)
        return self._assemble(values, len(frame))

    def restricted(self, columns: Ints) -> tuple[Encoder, Ints]:
        """The encoder of only the terms behind some columns, and those columns' positions in its output."""
        owners = np.searchsorted([term.columns.stop for term in self.terms], columns, side="right")
        kept, ranks = np.unique(owners, return_inverse=True)
        part = Encoder([self._terms[k] for k in kept], self.role, all_levels=self._all_levels)
        part.state, part.levels, part._labels = self.state, self.levels, self._labels
        part._tied_to_rows = self._tied_to_rows
        part._cells, start = [self._cells[k] for k in kept], 0
        for term in (self.terms[k] for k in kept):
            part.terms.append(term._replace(columns=range(start, start + len(term.columns))))
            start += len(term.columns)
        moves = [
            new.columns.start - self.terms[k].columns.start for k, new in zip(kept, part.terms, strict=True)
        ]
        return part, columns + np.array(moves, dtype=int)[ranks]

    def representatives(self, frame: pd.DataFrame) -> Ints:
        """Few rows, among which every combination of levels in the frame occurs."""
        evaluated = {part: part.evaluate(frame, {}, self.role) for part in self._parts}
        codes = {part: as_labels(each)[0] for part, each in evaluated.items() if _is_factor(part, each)}
        groups = {tuple(part for part in term if part in codes) for term in self._terms} - {()}
        firsts = [~pd.DataFrame({part.name: codes[part] for part in group}).duplicated() for group in groups]
        return np.flatnonzero(np.any([np.arange(len(frame)) < 4, *firsts], axis=0))

    def _label(self, part: Part) -> str:
        return f"{self.role}= {'term' if part.kind == 'python' else 'column'} {part.name!r}"

    def _values(
        self, frame: pd.DataFrame, numbers: Mapping[Hashable, Any], read: Callable[[Part, pd.DataFrame], Any]
    ) -> dict[Part, Any]:
        """Each part's values. Most of a wide frame is simply numeric columns, which need no reading."""
        values: dict[Part, Any] = {}
        for part in self._parts:
            if part.kind == "run":
                values[part] = [
                    numbers[name] if name in numbers else self._read(Part.lookup(name), frame)[0]
                    for name in part.variables
                ]
            elif part.kind == "column" and part.variables[0] in numbers and part not in self.levels:
                values[part] = (numbers[part.variables[0]],)
            else:
                values[part] = read(part, frame)
        return values

    def _labels_of(self, part: Part) -> list[str]:
        return list(map(str, part.variables)) if part.kind == "run" else self._labels.get(part, [part.name])

    def _learn(self, part: Part, frame: pd.DataFrame, n: int) -> Any:
        values = part.evaluate(frame, self.state, self.role)
        learned = (
            self._learn_levels(part, values, n)
            if _is_factor(part, values)
            else self._learn_numbers(part, values)
        )
        if part.reads_other_rows(frame, self.state, values):
            self._tied_to_rows.add(part)
        return learned

    def _learn_numbers(self, part: Part, values: pd.Series | pd.DataFrame) -> list[Floats]:
        self._labels[part] = [f"{part.name}[{key}]" for key in values] if values.ndim == 2 else [part.name]
        return self._numbers(part, values)

    def _learn_levels(self, part: Part, values: pd.Series, n: int) -> Ints:
        codes, levels = as_labels(values)
        if part.kind == "python" and (base := values.attrs.get("base")) is not None and base not in levels:
            raise InputError(
                f"{self._label(part)} has the base level {base!r}, which no row of the sample has. "
                f"Choose one of {listing(map(repr, levels))}."
            )
        if part.kind != "categories":
            check_is_factor(values, levels, self._label(part), n)
        self.levels[part] = levels
        self._labels[part] = [f"{part.name}[{label_text(level)}]" for level in levels]
        self._check_defined(part, codes < 0)
        return codes

    def _read(self, part: Part, frame: pd.DataFrame) -> Any:
        if part in self._tied_to_rows:
            raise InputError(
                f"{self._label(part)} depends on other rows, so it would mean something else in new data. "
                "Use center(x) or scale(x), which remember the fitted data, or make it a column first."
            )
        values = part.evaluate(frame, self.state, self.role)
        if part not in self.levels:
            if _is_factor(part, values):
                raise InputError(f"{self._label(part)} was numeric when fitted but is text now; convert it.")
            return self._numbers(part, values)
        codes, levels = as_labels(values)
        self._check_defined(part, codes < 0)
        positions = self.levels[part].get_indexer(levels)
        if np.any(positions < 0):
            raise InputError(
                f"{self._label(part)} has levels that the fitted data lack: "
                f"{listing(map(repr, levels[positions < 0]))}. Drop those rows or use a known level."
            )
        return positions[codes]

    def _numbers(self, part: Part, values: pd.Series | pd.DataFrame) -> list[Floats]:
        series = [values] if values.ndim == 1 else [each for _, each in values.items()]
        numbers = [as_numbers(each, self._label(part)) for each in series]
        for vector in numbers:
            self._check_defined(part, ~np.isfinite(vector))
        return numbers

    def _check_defined(self, part: Part, undefined: Any) -> None:
        if undefined.any():
            raise InputError(
                f"{self._label(part)} is infinite or undefined in {counted(int(undefined.sum()), 'row')}, as "
                "log(0) would be. Drop those rows, or make the column first and set them to NaN."
            )

    def _shape(self, factors: list[Part]) -> list[int]:
        return [len(self.levels[part]) for part in factors]

    def _cell(self, factors: list[Part], values: dict[Part, Any]) -> Ints:
        if math.prod(self._shape(factors)) > 2**62:
            raise InputError(
                f"{self.role}= interacts too many levels in {listing(p.name for p in factors)}; use fewer."
            )
        return np.ravel_multi_index([values[part] for part in factors], self._shape(factors))

    def _codes(self, factors: list[Part], cells: Ints) -> dict[Part, Ints]:
        return dict(zip(factors, np.unravel_index(cells, self._shape(factors)), strict=True))

    def _names(self, term: Term, cells: Ints) -> Iterator[str]:
        factors = [part for part in term if part in self.levels]
        numeric = [part for part in term if part not in self.levels]
        codes = self._codes(factors, cells) if factors else {}
        for labels in itertools.product(*map(self._labels_of, numeric)):
            fixed = dict(zip(numeric, labels, strict=True))
            for k in range(len(cells)):
                yield ":".join(fixed.get(part) or self._labels[part][codes[part][k]] for part in term)

    def _assemble(self, values: dict[Part, Any], n: int) -> Matrix:
        p = self.terms[-1].columns.stop if self.terms else 0
        per_row = sum(
            len(term.columns) // len(cells)
            for term, cells in zip(self.terms, self._cells, strict=True)
            if len(cells)
        )
        thin = n * p > _SPARSE_CELLS and per_row < _SPARSE_DENSITY * p
        what = f"{self.role}=, with {p:,} columns and {n:,} rows,"
        check_size(
            max(3 * n * per_row if thin else n * p, 20 * p),
            what,
            "Use fewer terms, or absorb= large factors.",
        )
        entries = self._entries(values, n)
        return _sparse_matrix(entries, n) if thin else _dense_matrix(entries, n, p)

    def _entries(self, values: dict[Part, Any], n: int) -> Iterator[_Entries]:
        """Blocks of at most one entry a row: the values, the rows with one, their columns, the width."""
        every_row, first_column, ones = np.arange(n), np.zeros(n, dtype=int), np.ones(n)
        for (term, _, categorical), cells in zip(self.terms, self._cells, strict=True):
            if len(term) == 1 and not categorical:
                for vector in values[term[0]]:
                    yield vector, every_row, first_column, 1
                continue
            if not len(cells):
                continue
            rows, offsets = every_row, first_column
            if factors := [part for part in term if part in self.levels]:
                offsets = self._cell(factors, values)
                if len(cells) < math.prod(self._shape(factors)):
                    offsets = pd.Index(cells).get_indexer(offsets)
                    rows = np.flatnonzero(offsets >= 0)
                    offsets = offsets[rows]
            for vectors in itertools.product(*(values[part] for part in term if part not in self.levels)):
                product = reduce(partial(np.multiply, dtype=float), vectors) if vectors else ones
                yield product, rows, offsets, len(cells)


def _dense_matrix(entries: Iterator[_Entries], n: int, p: int) -> Floats:
    matrix, start = np.empty((n, p), order="F"), 0
    for product, rows, offsets, width in entries:
        if width == 1 and len(rows) == n:
            matrix[:, start] = product
        else:
            dummies = matrix.T[start : start + width].reshape(-1)
            dummies[:] = 0
            dummies[offsets * n + rows] = product if len(rows) == n else product[rows]
        start += width
    return matrix


def _sparse_matrix(entries: Iterator[_Entries], n: int) -> Matrix:
    blocks = [
        sparse.csc_array((product[rows], (rows, offsets)), shape=(n, width), dtype=float)
        for product, rows, offsets, width in entries
    ]
    return sparse.hstack(blocks, format="csc")


def _is_factor(part: Part, values: pd.Series | pd.DataFrame) -> bool:
    return values.ndim == 1 and (part.kind == "categories" or is_text(values))
