"""Reading the census exactly as the survey was read, and matching the places of the two."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from causalshrink.arrays import Floats, Ints
from causalshrink.design.factor import Factor
from causalshrink.errors import DroppedRowsWarning, InputError, counted, listing, suggestion, warn
from causalshrink.sample.encoder import Encoder
from causalshrink.sample.formula import Part
from causalshrink.sample.frames import (
    as_labels,
    as_numbers,
    check_columns,
    column,
    has_column,
    is_text,
    missing_rows,
)
from causalshrink.sample.sample import Sample
from causalshrink.sample.sources import FrameSource

_CELLS_AT_ONCE = 4_000_000


def require_columns(frame: pd.DataFrame, which: str, role: str, names: Sequence[Hashable]) -> None:
    """Refuse names that the survey or the census lacks."""
    if lacking := [name for name in names if not has_column(frame, name)]:
        raise InputError(
            f"{role}= uses {listing(map(repr, lacking))}, which the {which} lacks. Add it to the {which} "
            f"under that name, or leave it out.{suggestion(lacking[0], frame.columns)}"
        )
    check_columns(frame, names, role)


def _source(frame: pd.DataFrame, names: Sequence[Hashable]) -> FrameSource:
    return FrameSource("area", frame, [tuple(map(Part.lookup, names))], None)


@dataclass(frozen=True, eq=False)
class Places:
    """The rows' areas or clusters, numbered in sorted order, and one row of labels for each."""

    factor: Factor
    labels: pd.DataFrame

    @classmethod
    def read(cls, frame: pd.DataFrame, names: Sequence[Hashable], rows: Ints | None) -> Places:
        source = _source(frame, names)
        (factor,) = source.factors(rows)
        examples = np.empty(factor.levels, dtype=int)
        examples[factor.codes] = np.arange(len(frame)) if rows is None else rows
        return cls(factor, source.subframe(examples))

    def positions_in(self, other: Places) -> Ints:
        """Each place's number among the other places, or −1."""
        numbers = {label: number for number, label in enumerate(other.keys())}
        return np.array([numbers.get(label, -1) for label in self.keys()])

    def keys(self) -> list[Hashable]:
        """The labels as plain values, or as tuples if they come from several columns."""
        columns = [values.tolist() for _, values in self.labels.items()]
        return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))


class Covariates:
    """The survey's kept and candidate columns, side by side, and the same columns in the census."""

    def __init__(self, survey: pd.DataFrame, sample: Sample) -> None:
        self.names = [*sample.keep.names, *sample.controls.names]
        self._encoders: list[tuple[Encoder, Ints]] = []
        labels = {str(name): name for name in [*survey.index.names, *survey.columns]}
        for role, block in (("keep", sample.keep), ("controls", sample.controls)):
            encoder = block.encoder
            if encoder is None and len(block):
                terms = [term.parts for term in block.terms] or [
                    (Part.lookup(labels[n]),) for n in block.names
                ]
                encoder = FrameSource(role, survey, terms, None).block(sample.rows, all_levels=True).encoder
            if encoder is not None:
                self._encoders.append((encoder, pd.Index(encoder.names).get_indexer(block.names)))
        self.variables = {encoder.role: encoder.variables for encoder, _ in self._encoders}

    def check_levels(self, census: pd.DataFrame) -> None:
        """Refuse a factor whose levels are not the same in both, and numbers that have become text."""
        for encoder, _ in self._encoders:
            plain = [part for term in encoder.terms for part in term.parts if part.kind in ("column", "run")]
            for name in (name for part in plain for name in part.variables):
                if is_text(column(census, name)) and Part.lookup(name) not in encoder.levels:
                    raise InputError(
                        f"{encoder.role}= column {name!r} holds numbers in the survey but labels in the "
                        "census. Convert one of them."
                    )
            for part, surveyed in encoder.levels.items():
                counted_levels = as_labels(part.evaluate(census, encoder.state, encoder.role))[1]
                for has, lacks, extra in (
                    ("census", "survey", counted_levels.difference(surveyed, sort=False)),
                    ("survey", "census", surveyed.difference(counted_levels, sort=False)),
                ):
                    if len(extra):
                        raise InputError(
                            f"{encoder.role}= factor {part.name!r} has levels in the {has} that the {lacks} "
                            f"lacks: {listing(map(repr, extra))}. Recode it alike in both, merging rare "
                            "levels, or leave it out."
                        )

    def encode(self, census: pd.DataFrame) -> Iterator[tuple[slice, Floats]]:
        """Runs of the census's rows with their columns, so that the candidates are never all in memory."""
        step = max(_CELLS_AT_ONCE // len(self.names), 1)
        for start in range(0, len(census), step):
            rows, blocks = slice(start, start + step), []
            for encoder, positions in self._encoders:
                try:
                    block = encoder.transform(census.iloc[rows])[:, positions]
                except InputError as error:
                    raise InputError(f"In the census, {error}") from error
                blocks.append(block.toarray() if sparse.issparse(block) else block)
            yield rows, np.hstack(blocks)


@dataclass(frozen=True, eq=False)
class Census:
    """The census's usable rows: the variables needed, each household's people, and its area."""

    frame: pd.DataFrame
    sizes: Floats
    areas: Places

    @classmethod
    def read(cls, frame: pd.DataFrame, roles: dict[str, list[Hashable]]) -> Census:
        """Keep the rows that have every variable in `roles` and at least one person."""
        for role, names in roles.items():
            require_columns(frame, "census", role, names)
        source = _source(frame, [name for names in roles.values() for name in names])
        missing = source.missing()
        reasons = [f"missing values in {name} ({mask.sum():,})" for name, mask in missing.items()]
        sizes = _sizes(frame, *roles["household_size"]) if roles["household_size"] else np.ones(len(frame))
        if empty := np.count_nonzero(sizes == 0):
            reasons.append(f"household_size= is zero ({empty:,})")
        rows = np.flatnonzero(~np.any([sizes == 0, *missing.values()], axis=0))
        if not len(rows):
            raise InputError(f"The census has no usable rows: {listing(reasons) or 'it is empty'}.")
        areas = Places.read(frame, roles["area"], rows)
        if len(rows) == len(frame):
            return cls(frame, sizes, areas)
        unplaced = [np.zeros(len(frame), dtype=bool), *missing_rows(frame, roles["area"]).values()]
        named = Places.read(frame, roles["area"], np.flatnonzero(~np.any(unplaced, axis=0)))
        if lost := [key for key, at in zip(named.keys(), named.positions_in(areas), strict=True) if at < 0]:
            raise InputError(
                f"No census row is usable in the areas {listing(map(repr, lost))}: {listing(reasons)}. "
                "Fill in the values, leave those variables out, or drop those areas."
            )
        dropped = counted(len(frame) - len(rows), "census row")
        warn(f"Dropped {dropped} of {len(frame):,}: {listing(reasons)}.", DroppedRowsWarning)
        return cls(source.subframe(rows), sizes[rows], areas)


def _sizes(frame: pd.DataFrame, name: Hashable) -> Floats:
    values, label = column(frame, name), f"household_size={name!r}"
    if is_text(values):
        raise InputError(f"{label} holds labels; give the number of people in each census household.")
    sizes = as_numbers(values, label)
    if wrong := np.count_nonzero((sizes < 0) | np.isinf(sizes)):
        raise InputError(
            f"{label} is negative or infinite in {counted(int(wrong), 'census row')}; correct it."
        )
    return sizes
