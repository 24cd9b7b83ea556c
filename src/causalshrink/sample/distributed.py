"""Dask frames and arrays as sources.

The controls and instruments stay where they are. Every other role is a few columns, which are
brought to the client and read like any in-memory data.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from causalshrink.arrays import Floats, Ints, Mask
from causalshrink.design import tasks
from causalshrink.design.dense import DenseDesign, read_only
from causalshrink.design.distributed import DaskDesign, Recipe
from causalshrink.design.local import LocalDesign
from causalshrink.errors import InputError
from causalshrink.sample.arguments import default_names, frame_source, is_dask, named_terms, sparse_matrix
from causalshrink.sample.encoder import Encoder
from causalshrink.sample.formula import Part, Term
from causalshrink.sample.frames import column, is_missing
from causalshrink.sample.sources import Block, Source, local_design, missing_in

DISTRIBUTED_ROLES = ("controls", "instruments")
_PROBES = 16


@dataclass(frozen=True)
class _Survey:
    """What one look at a block finds: rows lacking each column, and moments if it is dense and numeric."""

    size: int
    missing: dict[str, Ints]
    moments: tuple[Floats, Floats] | None


def _survey_matrix(design: Any, names: Sequence[str], role: str) -> _Survey:
    missing: dict[str, Ints] = {
        name: np.flatnonzero(mask) for name, mask in missing_in(design, names, role).items()
    }
    return _Survey(design.shape[0], missing, design.moments if isinstance(design, DenseDesign) else None)


class _Surveyed(Source):
    """A distributed source, once every block has been looked at."""

    def accept(self, surveys: Sequence[_Survey]) -> None:
        self.surveys, self.sizes = surveys, np.array([survey.size for survey in surveys])
        self.n = int(self.sizes.sum())

    def missing(self) -> dict[str, Mask]:
        masks: dict[str, Mask] = {}
        for start, survey in zip(np.cumsum(self.sizes) - self.sizes, self.surveys, strict=True):
            for name, rows in survey.missing.items():
                masks.setdefault(name, np.zeros(self.n, dtype=bool))[start + rows] = True
        return masks

    def _moments(self) -> tuple[Floats, Floats] | None:
        filled = [survey for survey in self.surveys if survey.size]
        if any(survey.moments is None for survey in filled):
            return None
        means, squares = np.array([survey.moments for survey in filled]).transpose(1, 0, 2)
        sizes, offsets = self.sizes[self.sizes > 0], means - means[0]
        offset = sizes @ offsets / self.n
        return means[0] + offset, squares.sum(axis=0) + sizes @ (offsets - offset) ** 2


class ArraySource(_Surveyed):
    """A Dask array of dense or sparse row blocks. On a cluster, sparse blocks are kept on the workers."""

    def __init__(self, role: str, array: Any) -> None:
        if array.ndim not in (1, 2) or array.dtype.kind not in "fiub":
            raise InputError(
                f"{role}= is a Dask array of shape {array.shape} and type {array.dtype}; give a real matrix."
            )
        array = array[:, None] if array.ndim == 1 else array
        array = array.rechunk({1: -1}) if array.numblocks[1] > 1 else array
        self.role, self.names = role, tuple(default_names(role, array.shape[1]))
        self.blocks = list(array.to_delayed().ravel())
        if not isinstance(array._meta, np.ndarray):
            self.blocks = tasks.keep_on_workers(
                [tasks.call(partial(_sparse_block, role), each) for each in self.blocks]
            )
        survey = partial(_survey_block, self.names, role)
        self.accept(tasks.compute([tasks.call(survey, block) for block in self.blocks]))

    def block(self, rows: Ints | None, *, all_levels: bool) -> Block:
        def recipes(columns: Ints) -> list[Recipe]:
            return [
                Recipe((block,), partial(_array_design, self.role)).then("take", columns)
                for block in self.blocks
            ]

        design = DaskDesign(recipes, self.sizes, len(self.names), moments=self._moments())
        return Block(self.names, design if rows is None else design.rows(rows))


def _sparse_block(role: str, block: Any) -> Any:
    return sparse_matrix(block if sparse.issparse(block) else block.tocsr(), role)


def _array_design(role: str, block: Any) -> LocalDesign:
    if isinstance(block, np.ndarray):
        return DenseDesign(read_only(np.ma.filled(block.astype(float, copy=False), np.nan)))
    return local_design(_sparse_block(role, block))


def _survey_block(names: Sequence[str], role: str, block: Any) -> _Survey:
    return _survey_matrix(_array_design(role, block), names, role)


class FrameSource(_Surveyed):
    """Terms on the columns of a Dask frame. It is usable once `survey_frames` has run."""

    def __init__(self, role: str, frame: Any, terms: list[Term]) -> None:
        self.role, self.frame, self.terms = role, frame, terms
        self.variables = list(dict.fromkeys(v for term in terms for part in term for v in part.variables))
        self.probes: list[pd.DataFrame] = []
        dtypes = frame.dtypes
        self.plain = all(len(term) == 1 and term[0].kind == "column" for term in terms) and all(
            name in dtypes.index and dtypes[name].kind in "fiub" for name in self.variables
        )

    def _partitions(self, variables: Sequence[Hashable]) -> list[Any]:
        return tasks.partitions(self.frame[[name for name in variables if name in self.frame.columns]])

    def _recipes(self, variables: Sequence[Hashable], rows: Ints | None, encode: Any) -> list[Recipe]:
        recipes, starts = [], np.cumsum(self.sizes) - self.sizes
        watched = list(variables[:: max(len(variables) // 4, 1)])
        for partition, probes, start, size in zip(
            self._partitions(variables), self.probes, starts, self.sizes, strict=True
        ):
            own = None if rows is None else rows[slice(*np.searchsorted(rows, [start, start + size]))] - start
            recipes.append(Recipe((partition,), partial(_read_partition, encode, probes[watched], size, own)))
        return recipes

    def block(self, rows: Ints | None, *, all_levels: bool) -> Block:
        sizes = (
            self.sizes
            if rows is None
            else np.diff(np.searchsorted(rows, np.append(0, np.cumsum(self.sizes))))
        )
        if self.plain:

            def numeric(columns: Ints) -> list[Recipe]:
                names = [self.variables[j] for j in columns]
                return self._recipes(list(dict.fromkeys(names)), rows, partial(_numeric_design, names))

            design = DaskDesign(
                numeric, sizes, len(self.variables), moments=self._moments() if rows is None else None
            )
            return Block(tuple(map(str, self.variables)), design)
        encoder = self._fitted_encoder(rows, int(sizes.sum()), all_levels)

        def encoded(columns: Ints) -> list[Recipe]:
            part, positions = encoder.restricted(columns)
            return [
                each.then("take", positions)
                for each in self._recipes(part.variables, rows, partial(_encoded_design, part))
            ]

        return Block(
            tuple(encoder.names),
            DaskDesign(encoded, sizes, len(encoder.names)),
            tuple(encoder.terms),
            encoder,
        )

    def _fitted_encoder(self, rows: Ints | None, n: int, all_levels: bool) -> Encoder:
        """Learn the levels from a few rows of every partition, so that all encode alike."""
        encoder = Encoder(self.terms, self.role, all_levels=all_levels)
        recipes = self._recipes(self.variables, rows, partial(_representatives, encoder))
        sample = concatenate(tasks.compute([tasks.call(recipe.build, *recipe.inputs) for recipe in recipes]))
        encoder.fit_transform(sample, n)
        for part in {part for term in self.terms for part in term if part.kind == "python"}:
            state: dict[str, Any] = {}
            values = part.evaluate(sample, state, self.role)
            if state or part.reads_other_rows(sample, state, values):
                raise InputError(
                    f"{self.role}= term {part.name!r} depends on other rows, which is not "
                    "supported with Dask data. "
                    "Add it to the frame as a column first."
                )
        return encoder


def _probes(partition: pd.DataFrame, variables: Sequence[Hashable]) -> pd.DataFrame:
    rows = np.linspace(0, len(partition) - 1, min(_PROBES, len(partition))).astype(int)
    return _columns(partition.iloc[rows], variables).reset_index(drop=True)


def _columns(partition: pd.DataFrame, variables: Sequence[Hashable]) -> pd.DataFrame:
    if all(name in partition.columns for name in variables):
        return partition[list(variables)]
    return pd.DataFrame(
        {name: column(partition, name).array for name in variables}, index=partition.index.rename(None)
    )


def _read_partition(
    encode: Any, probes: pd.DataFrame, size: int, rows: Ints | None, partition: pd.DataFrame
) -> Any:
    # Rows are matched to the client's vectors by position, so a partition must always come back the same.
    if len(partition) != size or (
        probes.size and not _probes(partition, probes.columns).astype(str).equals(probes.astype(str))
    ):
        raise InputError(
            "The Dask frame's rows changed between two passes, as they may after a shuffle, merge or sample. "
            "Call .persist() on it, or write it to Parquet and read that."
        )
    return encode(partition if rows is None or len(rows) == size else partition.iloc[rows])


def _numeric_design(names: list[Hashable], partition: pd.DataFrame) -> DenseDesign:
    return DenseDesign(read_only(partition[names].to_numpy(dtype=float, na_value=np.nan)))


def _encoded_design(encoder: Encoder, partition: pd.DataFrame) -> LocalDesign:
    return local_design(encoder.transform(partition))


def _representatives(encoder: Encoder, partition: pd.DataFrame) -> pd.DataFrame:
    return _columns(
        partition.iloc[encoder.representatives(partition) if len(partition) else []], encoder.variables
    )


def concatenate(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Stack partitions. Categories that differ between them are sorted, so the partitioning cannot matter."""
    parts = [part for part in parts if len(part)] or parts[:1]
    frame = pd.concat(parts)
    for name, dtype in parts[0].dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype) and not isinstance(frame[name].dtype, pd.CategoricalDtype):
            frame[name] = frame[name].astype("category")
    return frame


def _survey_partition(
    collected: list[Hashable],
    roles: list[tuple[str, list[Hashable], bool]],
    indexed: bool,
    partition: pd.DataFrame,
) -> tuple[pd.DataFrame, list[tuple[_Survey, pd.DataFrame]]]:
    found = []
    for role, variables, plain in roles:
        if plain:
            survey = _survey_matrix(
                _numeric_design(variables, partition), [str(name) for name in variables], role
            )
        else:
            masks = {str(name): is_missing(column(partition, name)) for name in variables}
            survey = _Survey(
                len(partition),
                {name: np.flatnonzero(mask) for name, mask in masks.items() if mask.any()},
                None,
            )
        found.append((survey, _probes(partition, variables)))
    small = _columns(partition, collected).copy()
    return small if indexed else small.reset_index(drop=True), found


def survey_frames(sources: dict[str, Source]) -> dict[str, Source]:
    """Make one pass over each Dask frame, to survey the large roles and collect the small ones."""
    pending = [source for source in sources.values() if isinstance(source, FrameSource)]
    frames = {id(source.frame): source.frame for source in pending}
    # An index is only needed to check that rows from elsewhere match the frame's.
    indexed = len(frames) > 1 or any(source.index is not None for source in sources.values())
    for frame in frames.values():
        own = [source for source in pending if source.frame is frame]
        large = [source for source in own if source.role in DISTRIBUTED_ROLES]
        collected = list(
            dict.fromkeys(name for source in own if source not in large for name in source.variables)
        )
        survey = partial(
            _survey_partition, collected, [(s.role, list(s.variables), s.plain) for s in large], indexed
        )
        partitions = own[0]._partitions(
            list(dict.fromkeys(name for source in own for name in source.variables))
        )
        smalls, found = zip(*tasks.compute([tasks.call(survey, each) for each in partitions]), strict=True)
        small = concatenate(smalls)
        index = small.index if indexed else None
        for k, source in enumerate(large):
            source.accept([each[k][0] for each in found])
            source.probes, source.index = [each[k][1] for each in found], index
        small = small.reset_index(drop=True)
        sources |= {s.role: frame_source(s.role, small, s.terms, index) for s in own if s not in large}
    return sources


def read_lazily(
    data: Any,
    read: Callable[..., Source],
    role: str,
    value: Any,
    frame: pd.DataFrame | None,
    free: Sequence[Hashable],
) -> Source:
    """The source for one argument of a call that has Dask data; `read` handles what is in memory."""
    if not is_dask(value):
        terms = named_terms(role, value, frame, free) if is_dask(data) else None
        return read(role, value, frame, free) if terms is None else FrameSource(role, data, terms)
    if role not in DISTRIBUTED_ROLES or value.ndim == 1:
        return read(role, value.compute(), None, free)
    if hasattr(value, "columns"):
        return FrameSource(role, value, [(Part.lookup(name),) for name in value.columns])
    return ArraySource(role, value)
