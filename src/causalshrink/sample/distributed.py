"""Dask frames and arrays as sources.

The controls and instruments stay where they are. Every other role is a few columns, which are
brought to the client and read like any in-memory data.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd

from causalshrink.arrays import Floats, Ints, Mask
from causalshrink.design import tasks
from causalshrink.design.distributed import DaskDesign, block_slices, check_collected
from causalshrink.design.recipes import Recipe, method, packed_rows
from causalshrink.errors import InputError
from causalshrink.sample import partitions
from causalshrink.sample.arguments import default_names, frame_source, is_dask, named_terms
from causalshrink.sample.encoder import Encoder
from causalshrink.sample.formula import Part, Term
from causalshrink.sample.sources import Block, Source

DISTRIBUTED_ROLES = ("controls", "instruments")
_WATCHED_VARIABLES = 4


class _Surveyed(Source):
    """A distributed source, once every block has been looked at."""

    def accept(self, surveys: Sequence[partitions.Survey]) -> None:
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
        self.role, self.names = role, default_names(role, array.shape[1])
        blocks, store = array.to_delayed().ravel(), partial(partitions.stored_block, role)
        if isinstance(array._meta, np.ndarray):
            # Dask takes blocks to be dense unless it is told otherwise, so they may still be sparse.
            self.recipes = [Recipe((block,), store).then(partitions.array_design) for block in blocks]
        else:
            kept = tasks.keep_on_workers(store, blocks)
            self.recipes = [Recipe((block,), partitions.array_design) for block in kept]
        surveys = (recipe.then(partitions.survey_design, self.names, role) for recipe in self.recipes)
        self.accept(tasks.compute([survey.call() for survey in surveys]))

    def block(self, rows: Ints | None, *, all_levels: bool) -> Block:
        def recipes(columns: Ints) -> list[Recipe]:
            if np.array_equal(columns, np.arange(len(self.names))):
                return self.recipes
            return [each.then(method("take"), columns) for each in self.recipes]

        design = DaskDesign(recipes, self.sizes, len(self.names), moments=self._moments())
        return Block(self.names, design if rows is None else design.rows(rows))


class FrameSource(_Surveyed):
    """Terms on the columns of a Dask frame. It is usable once `survey_frames` has run."""

    def __init__(self, role: str, frame: Any, terms: list[Term]) -> None:
        self.role, self.frame, self.terms = role, frame, terms
        self.variables = list(dict.fromkeys(v for term in terms for part in term for v in part.variables))
        # Dask plans each selection of columns afresh, while a fit keeps returning to a few.
        self._partitions = lru_cache(maxsize=4)(partial(_partitions, frame))
        dtypes = frame.dtypes.to_dict()
        self.plain = all(len(term) == 1 and term[0].kind == "column" for term in terms) and all(
            name in dtypes and dtypes[name].kind in "fiub" for name in self.variables
        )

    def _recipes(self, variables: Sequence[Hashable], chosen: Sequence[Any]) -> list[Recipe]:
        """Recipes for partitions that hold the variables, on the rows `chosen` in each, or on all."""
        watched = list(variables[:: max(len(variables) // _WATCHED_VARIABLES, 1)])
        positions, recipes = [self.variables.index(name) for name in watched], []
        for partition, survey, rows in zip(
            self._partitions(tuple(variables)), self.surveys, chosen, strict=True
        ):
            checksums = [survey.checksums[j] for j in positions]
            recipe = Recipe((partition,), partial(partitions.unchanged, survey.size, watched, checksums))
            recipes.append(recipe if rows is None else recipe.then(method("take"), rows))
        return recipes

    def _chosen(self, rows: Ints | None) -> tuple[list[Any], Ints]:
        """The rows in each partition, or None where that is all of them, and how many they are."""
        if rows is None:
            return [None] * len(self.sizes), self.sizes
        chosen, sizes = zip(*(packed_rows(rows, own) for own in block_slices(self.sizes)), strict=True)
        whole = self.sizes == sizes
        return [None if whole[k] else each for k, each in enumerate(chosen)], np.array(sizes)

    def block(self, rows: Ints | None, *, all_levels: bool) -> Block:
        chosen, sizes = self._chosen(rows)

        def numeric(columns: Ints) -> list[Recipe]:
            names = [self.variables[j] for j in columns]
            recipes = self._recipes(list(dict.fromkeys(names)), chosen)
            return [recipe.then(partitions.numeric_design, names) for recipe in recipes]

        def encoded(columns: Ints) -> list[Recipe]:
            part, positions = encoder.restricted(columns)
            return [
                recipe.then(partitions.encoded_design, part).then(method("take"), positions)
                for recipe in self._recipes(part.variables, chosen)
            ]

        if self.plain:
            moments = self._moments() if rows is None else None
            design = DaskDesign(numeric, sizes, len(self.variables), moments=moments)
            return Block(tuple(map(str, self.variables)), design)
        encoder = self._fitted_encoder(chosen, int(sizes.sum()), all_levels)
        design = DaskDesign(encoded, sizes, len(encoder.names))
        return Block(tuple(encoder.names), design, tuple(encoder.terms), encoder)

    def _fitted_encoder(self, chosen: Sequence[Any], n: int, all_levels: bool) -> Encoder:
        """Learn the levels from a few rows of every partition, so that all encode alike."""
        encoder = Encoder(self.terms, self.role, all_levels=all_levels)
        recipes = (
            each.then(partitions.representatives, encoder) for each in self._recipes(self.variables, chosen)
        )
        sample = concatenate(tasks.compute([recipe.call() for recipe in recipes]))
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


def _partitions(frame: Any, variables: Sequence[Hashable]) -> list[Any]:
    """The frame's partitions, with only the columns that the variables need."""
    # In the frame's own order, which spares Dask a copy of each partition.
    wanted = set(variables)
    return tasks.partitions(frame[[name for name in frame.columns if name in wanted]])


def concatenate(parts: Sequence[pd.DataFrame], *, indexed: bool = True) -> pd.DataFrame:
    """Stack partitions. Categories that differ between them are sorted, so the partitioning cannot matter."""
    parts = [part for part in parts if len(part)] or parts[:1]
    frame = pd.concat(parts, ignore_index=not indexed)
    for name, dtype in parts[0].dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype) and not isinstance(frame[name].dtype, pd.CategoricalDtype):
            frame[name] = frame[name].astype("category")
    return frame


def survey_frames(sources: dict[str, Source]) -> dict[str, Source]:
    """Make one pass over each Dask frame, to survey the large roles and collect the small ones."""
    pending = [source for source in sources.values() if isinstance(source, FrameSource)]
    frames = {id(source.frame): source.frame for source in pending}
    # An index is only needed to check that rows from elsewhere match the frame's.
    indexed = len(frames) > 1 or any(source.index is not None for source in sources.values())
    for frame in frames.values():
        sources |= _surveyed(frame, [source for source in pending if source.frame is frame], indexed)
    return sources


def _surveyed(frame: Any, own: list[FrameSource], indexed: bool) -> dict[str, Source]:
    """Survey one frame's large roles, and return in-memory sources for its small ones."""
    large = [source for source in own if source.role in DISTRIBUTED_ROLES]
    small = [source for source in own if source not in large]
    collected = list(dict.fromkeys(name for source in small for name in source.variables))
    roles = [(source.role, list(source.variables), source.plain) for source in large]
    survey = partial(partitions.survey_partition, collected, roles, indexed)
    parts = _partitions(frame, [name for source in own for name in source.variables])
    pieces, surveys = zip(*tasks.compute([tasks.Call(survey, [each]) for each in parts]), strict=True)
    local = concatenate(pieces, indexed=indexed)
    index = local.index if indexed else None
    for source, found in zip(large, zip(*surveys, strict=True), strict=True):
        source.accept(found)
        source.index = index
    local = local.reset_index(drop=True)
    return {source.role: frame_source(source.role, local, source.terms, index) for source in small}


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
        if terms is None:
            return read(role, value, frame, free)
        source = FrameSource(role, data, terms)
        if role not in DISTRIBUTED_ROLES:
            check_collected(len(source.variables), role)
        return source
    if role not in DISTRIBUTED_ROLES or value.ndim == 1:
        check_collected(value.shape[1] if value.ndim > 1 else 1, role)
        return read(role, value.compute(), None, free)
    if hasattr(value, "columns"):
        return FrameSource(role, value, [(Part.lookup(name),) for name in value.columns])
    return ArraySource(role, value)
