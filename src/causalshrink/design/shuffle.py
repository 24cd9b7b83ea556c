"""Reductions over groups of rows that may be spread across a Dask design's blocks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.design import tasks
from causalshrink.design.base import total
from causalshrink.design.factor import Factor
from causalshrink.design.local import LocalDesign, column_dots, dense
from causalshrink.design.qr import compress_groups

if TYPE_CHECKING:
    from causalshrink.design.distributed import DaskDesign

REDUCER_CELLS = 5e6
"""About how many numbers one task gathers when groups span blocks."""


def map_groups(
    design: DaskDesign, function: Callable[[Floats, Ints], Any], extra: Floats, groups: Factor
) -> list[Any]:
    """`Design.map_groups`, with each group compressed before it travels."""
    width = design.shape[1] + extra.shape[1]
    return _by_group(design, _compressed, partial(_finish_compressed, function), extra, groups, width * width)


def group_squares(design: DaskDesign, vectors: Floats, groups: Factor) -> Floats:
    """`Design.group_squares`, flat: the first vector's p entries, then the second's, and so on."""
    cells = design.shape[1] * vectors.shape[1]
    return total(_by_group(design, _group_sums, _squared_sums, vectors, groups, cells))


def _by_group(
    design: DaskDesign,
    shrink: Callable[..., Any],
    finish: Callable[..., Any],
    extra: Floats,
    groups: Factor,
    cells: int,
) -> list[Any]:
    """Shrink each block's groups to at most `cells` numbers each, unite the pieces, and finish them."""
    blocks = np.zeros(groups.levels, dtype=int)
    for rows in design.slices:
        blocks[groups.codes[rows]] += 1
    shrunk = np.minimum(groups.sizes * (design.shape[1] + extra.shape[1]), blocks * cells)
    reducers = int(shrunk[blocks > 1].sum() // REDUCER_CELLS) + 1
    # A group within one block is finished where it is; the others meet at a reducer.
    route = np.where(blocks > 1, 1 + np.arange(groups.levels) % reducers, 0).astype(np.int32)
    split = partial(_split_groups, shrink, finish, reducers)
    parts = design.block_calls(split, [extra, groups.codes, route[groups.codes]])
    unite = tasks.pickled(partial(_unite_groups, finish))
    local, *travelling = ([tasks.Call(itemgetter(k), [part]) for part in parts] for k in range(reducers + 1))
    met = [tasks.Call(unite, pieces) for pieces in travelling]
    return [each for each in tasks.compute(local + met) if each is not None]


def _split_groups(
    shrink: Callable[..., Any],
    finish: Callable[..., Any],
    reducers: int,
    block: LocalDesign,
    extra: Floats,
    codes: Ints,
    route: Ints,
) -> list[Any]:
    rows, kept = shrink(block, extra, codes)
    distinct, first = np.unique(codes, return_index=True)
    route = route[first][np.searchsorted(distinct, kept)]
    pieces = [(rows[route == k], kept[route == k]) for k in range(reducers + 1)]
    return [_unite_groups(finish, pieces[0]), *pieces[1:]]


def _unite_groups(finish: Callable[..., Any], *pieces: tuple[Floats, Ints]) -> Any:
    rows, codes = map(np.concatenate, zip(*pieces, strict=True))
    return finish(rows, codes) if len(codes) else None


def _compressed(block: LocalDesign, extra: Floats, codes: Ints) -> tuple[Floats, Ints]:
    return compress_groups(np.hstack([block.to_dense(), extra]), codes)


def _finish_compressed(function: Callable[[Floats, Ints], Any], rows: Floats, codes: Ints) -> Any:
    return function(*compress_groups(rows, codes))


def _group_sums(block: LocalDesign, vectors: Floats, codes: Ints) -> tuple[Floats, Ints]:
    groups = Factor.from_codes("", codes)
    sums = [dense(block.rmatmul(groups.dummies(vector))).T for vector in vectors.T]
    return np.hstack(sums), np.unique(codes)


def _squared_sums(rows: Floats, codes: Ints) -> Floats:
    sums = Factor.from_codes("", codes).sums(rows)
    return column_dots(sums, sums)
