"""A design whose row blocks live in a Dask collection and are only ever built on the workers."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from causalshrink.arrays import Floats, Ints, Matrix
from causalshrink.design import shuffle, tasks
from causalshrink.design.base import Design, stacked, total
from causalshrink.design.factor import Factor
from causalshrink.design.local import LocalDesign, column_dots
from causalshrink.design.projection import Projection
from causalshrink.design.qr import compress_groups, triangle
from causalshrink.errors import InputError, listing
from causalshrink.runtime import check_size

MAX_COLLECTED_COLUMNS = 100
"""The most columns that `to_dense` brings to the client."""

_CANCELLATION = 1e-3
_GROUP_SUM_CELLS = 2e7


@dataclass(frozen=True)
class Recipe:
    """How a worker makes one block: `build(*inputs)`, where the inputs are Dask delayed objects."""

    inputs: tuple[Any, ...]
    build: Callable[..., LocalDesign]

    def then(self, method: str, *arguments: Any) -> Recipe:
        """The recipe for the block after one of its methods."""
        return Recipe(self.inputs, partial(_then, self.build, method, arguments))


def _then(
    build: Callable[..., LocalDesign], method: str, arguments: tuple[Any, ...], *inputs: Any
) -> LocalDesign:
    return getattr(build(*inputs), method)(*arguments)


class DaskDesign(Design):
    """Row blocks of known sizes. Transformations extend the blocks' recipes; each product is one pass.

    `recipes(columns)` reads only those columns, so a pass over a few of them is cheap on Parquet.
    `moments` holds the columns' means and centred sums of squares, if a survey has already found them.
    """

    cheap_gram_width = 2000
    gather_cost = 0.0

    def __init__(
        self,
        recipes: Callable[[Ints], list[Recipe]],
        sizes: Ints,
        p: int,
        sq_norms: Floats | None = None,
        moments: tuple[Floats, Floats] | None = None,
    ) -> None:
        self.recipes, self.sizes, self.shape = recipes, sizes, (int(sizes.sum()), p)
        self.slices = [slice(*ends) for ends in itertools.pairwise(np.append(0, np.cumsum(sizes)))]
        self._sq_norms, self.moments = sq_norms, moments

    def block_tasks(self, function: Callable[..., Any], aligned: Sequence[Any]) -> list[Any]:
        """For each block, the task `function(block, *rows of each aligned array)`."""
        recipes = zip(self.recipes(np.arange(self.shape[1])), self.slices, strict=True)
        return [
            tasks.call(
                partial(_apply, function, recipe.build, [each[rows] for each in aligned]), *recipe.inputs
            )
            for recipe, rows in recipes
            if rows.stop > rows.start
        ]

    def map_rows(
        self, function: Callable[..., Any], *aligned: Any, combine: Callable[[Sequence[Any]], Any] = total
    ) -> Any:
        parts = self.block_tasks(function, aligned)
        return (
            stacked(tasks.compute(parts))
            if combine is stacked
            else tasks.compute([tasks.tree(combine, parts)])[0]
        )

    @property
    def sq_norms(self) -> Floats:
        if self._sq_norms is None:
            self._sq_norms = self.map_rows(lambda block: block.sq_norms)
        return self._sq_norms

    def matmul(self, coefs: Floats) -> Floats:
        if not self.shape[1]:
            return np.zeros((self.shape[0], *coefs.shape[1:]))
        return self.map_rows(lambda block: block.matmul(coefs), combine=stacked)

    def rmatmul(self, vectors: Matrix) -> Matrix:
        vectors = vectors.tocsr() if sparse.issparse(vectors) else vectors
        return self.map_rows(lambda block, rows: block.rmatmul(rows), vectors)

    def gram(self) -> Floats:
        return self.map_rows(lambda block: block.gram())

    def weighted_squares(self, weights: Floats) -> Floats:
        return self.map_rows(lambda block, rows: block.weighted_squares(rows), weights)

    def group_squares(self, vectors: Floats, groups: Factor) -> Floats:
        p, k = self.shape[1], vectors.shape[1]
        step = max(int(_GROUP_SUM_CELLS / k / min(groups.levels, self.sizes.max())), 1)
        chunks = (self.take(np.arange(start, min(start + step, p))) for start in range(0, p, step))
        parts = [shuffle.group_squares(chunk, vectors, groups) for chunk in chunks]
        return np.concatenate([part.reshape(k, -1).T for part in parts])

    def map_groups(self, function: Callable[[Floats, Ints], Any], extra: Floats, groups: Factor) -> list[Any]:
        return shuffle.map_groups(self, function, extra, groups)

    def compress(self, extra: Floats) -> Floats:
        return self.map_rows(lambda block, rows: block.compress(rows), extra, combine=_merge_triangles)

    def compress_within(self, extra: Floats, groups: Factor) -> tuple[Floats, Ints]:
        width = self.shape[1] + extra.shape[1]
        self._check_collectable(np.minimum(groups.sizes, width).sum() * self.shape[1] / self.shape[0])
        return compress_groups(
            *map(np.concatenate, zip(*self.map_groups(lambda *pair: pair, extra, groups), strict=True))
        )

    def to_dense(self) -> Floats:
        self._check_collectable(self.shape[1])
        if not self.shape[1]:
            return np.empty(self.shape)
        return self.map_rows(lambda block: block.to_dense(), combine=stacked)

    def _check_collectable(self, columns: float) -> None:
        what = f"Bringing {columns:,.0f} columns of the Dask data to the client"
        if columns > MAX_COLLECTED_COLUMNS:
            raise InputError(
                f"This combination of options is not supported with Dask data. {what} is past the limit of "
                f"{MAX_COLLECTED_COLUMNS}. Use the defaults, or call .compute() on the data "
                "if they fit in memory."
            )
        check_size(self.shape[0] * columns, what, "Use fewer columns.")

    def row_gram(self, factors: Floats) -> Floats:
        raise InputError(
            "Dask data with more columns than rows are not supported here; call .compute() on them."
        )

    def take(self, columns: Ints) -> DaskDesign:
        norms = None if self._sq_norms is None else self._sq_norms[columns]
        moments = self.moments and (self.moments[0][columns], self.moments[1][columns])
        return DaskDesign(
            lambda chosen: self.recipes(columns[chosen]), self.sizes, len(columns), norms, moments
        )

    def _each(
        self, method: str, arguments: Callable[[slice, Ints], tuple[Any, ...]], sizes: Ints | None = None
    ) -> DaskDesign:
        """Apply a method to every block, with arguments that depend on its rows and on the columns read."""

        def recipes(columns: Ints) -> list[Recipe]:
            blocks = zip(self.recipes(columns), self.slices, strict=True)
            return [recipe.then(method, *arguments(rows, columns)) for recipe, rows in blocks]

        return DaskDesign(recipes, self.sizes if sizes is None else sizes, self.shape[1])

    def rows(self, index: Ints) -> DaskDesign:
        def within(rows: slice) -> Ints:
            return index[slice(*np.searchsorted(index, [rows.start, rows.stop]))] - rows.start

        sizes = np.array([len(within(rows)) for rows in self.slices])
        return self._each("rows", lambda rows, _: (within(rows),), sizes)

    def scale_rows(self, factors: Floats) -> DaskDesign:
        return self._each("scale_rows", lambda rows, _: (factors[rows],))

    def minus(self, left: Matrix, right: Matrix) -> DaskDesign:
        def arguments(rows: slice, columns: Ints) -> tuple[Matrix, Matrix]:
            if not sparse.issparse(left):
                return left[rows], right[:, columns]
            # A block needs only the effects of the levels that it holds.
            used = np.unique(left[rows].indices)
            return left[rows][:, used], right[used][:, columns]

        return self._each("minus", arguments)

    def beside(self, other: Design) -> DaskDesign:
        p = self.shape[1]
        if isinstance(other, DaskDesign) and not np.array_equal(self.sizes, other.sizes):
            raise InputError(
                "controls= and instruments= are partitioned differently; give them the same row chunks."
            )

        def recipes(columns: Ints) -> list[Recipe]:
            ours, theirs = columns[columns < p], columns[columns >= p] - p
            if isinstance(other, DaskDesign):
                seconds = other.recipes(theirs)
            else:
                taken = other.take(theirs)
                seconds = [
                    Recipe((), partial(_same, taken.rows(np.arange(r.start, r.stop)))) for r in self.slices
                ]
            order = np.argsort(np.argsort(columns >= p, kind="stable"))
            return [
                Recipe(a.inputs + b.inputs, partial(_joined, a.build, b.build, len(a.inputs))).then(
                    "take", order
                )
                for a, b in zip(self.recipes(ours), seconds, strict=True)
            ]

        return DaskDesign(
            recipes, self.sizes, p + other.shape[1], np.concatenate([self.sq_norms, other.sq_norms])
        )

    def partial_out(self, projection: Projection, *, consume: bool = False) -> DaskDesign:
        if projection.effects and not projection.direct:
            raise InputError(
                "absorb= with several large effects "
                f"({listing(f.name for f in projection.effects.factors)}) is not "
                "supported with Dask data: all but the largest may have 1,000 levels in total."
            )
        weighted = self.scale_rows(projection.root) if projection.weighted else self
        if projection.only_centres and self.moments:
            means, squares = self.moments
            left, right, raw = projection.root[:, None], means[None], squares + self.shape[0] * means**2
        else:
            left = projection.columns
            sums, raw = weighted.map_rows(lambda block, rows: (block.rmatmul(rows).T, block.sq_norms), left)
            right = projection.coefficients(sums)
            squares = raw - column_dots(right, sums)
        result = weighted.minus(left, right)
        fragile = np.flatnonzero(squares < _CANCELLATION * raw)
        if len(fragile):
            squares = squares.copy()
            squares[fragile] = self._exact_squares(fragile, result, projection, raw[fragile])
            live = fragile[squares[fragile] > 0]
            result = result._each(
                "made_explicit", lambda _, columns: (np.flatnonzero(np.isin(columns, live)),)
            )
        return DaskDesign(result.recipes, self.sizes, self.shape[1], squares)

    def _exact_squares(
        self, columns: Ints, residuals: DaskDesign, projection: Projection, raw: Floats
    ) -> Floats:
        """Sums of squares from the residuals themselves, for columns where subtraction loses the digits."""
        root, mass = projection.root, float(projection.root @ projection.root)
        weighted = self.take(columns).scale_rows(root)
        centred = weighted.minus(root[:, None], weighted.rmatmul(root)[None] / mass)
        spread, squares = (
            design.map_rows(_explicit_squares) for design in (centred, residuals.take(columns))
        )
        squares[projection.emptied(squares, spread)] = 0
        return np.where(squares > 1e-27 * raw, squares, 0.0)


def _apply(
    function: Callable[..., Any], build: Callable[..., LocalDesign], aligned: list[Any], *inputs: Any
) -> Any:
    return function(build(*inputs), *aligned)


def _same(block: Any) -> LocalDesign:
    return block


def _joined(first: Callable[..., Design], second: Callable[..., Design], count: int, *inputs: Any) -> Any:
    return first(*inputs[:count]).beside(second(*inputs[count:]))


def _merge_triangles(factors: Sequence[Floats]) -> Floats:
    return triangle([[factor] for factor in factors])


def _explicit_squares(block: LocalDesign) -> Floats:
    return total([column_dots(chunk, chunk) for _, chunk in block.chunks()])
