"""A design whose row blocks live in a Dask collection and are only ever built on the workers."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter, itemgetter, methodcaller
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
from causalshrink.design.recipes import Recipe, method, packed, packed_rows
from causalshrink.errors import CausalShrinkWarning, InputError, listing, warn
from causalshrink.runtime import check_size

QUIETLY_COLLECTED_COLUMNS = 20
"""So many columns take about as much of the client's memory as a fit's own vectors."""
MAX_COLLECTED_COLUMNS = 100

_COLLECTING_STEPS = (
    "These steps do that: post_lasso, and ols without treatment=, for the columns that get a coefficient; "
    "ridge_iv, and lasso_iv with select='instruments', for controls=; lasso_iv with select='controls' or "
    "folds=, for instruments=; the jackknife of ridge_iv with cluster=; and to_statsmodels()."
)
_CANCELLATION = 1e-3
_GROUP_SUM_CELLS = 2e7


def check_collected(columns: int, role: str | None = None) -> None:
    """Announce that many columns come to the client, and refuse too many. A `role` is always collected."""
    cause = (
        f"{role}= is always held there; put the columns in controls= instead." if role else _COLLECTING_STEPS
    )
    if columns > MAX_COLLECTED_COLUMNS and not role:
        raise InputError(
            f"This call is not supported with Dask data: it would bring {columns:,} columns to the client, "
            f"past the limit of {MAX_COLLECTED_COLUMNS}. {cause} If the data fit in memory, call .compute() "
            "on them."
        )
    if columns > QUIETLY_COLLECTED_COLUMNS:
        warn(
            f"{columns} columns of the Dask data come to the client, at {8 * columns} bytes a row. {cause}",
            CausalShrinkWarning,
        )


def block_slices(sizes: Ints) -> list[slice]:
    """The rows of each block."""
    return [slice(*ends) for ends in itertools.pairwise([0, *np.cumsum(sizes).tolist()])]


@dataclass(eq=False)
class _Request:
    """A function of the blocks: its tasks, and its value once they have run."""

    calls: list[tasks.Call]
    finish: Callable[[Sequence[Any]], Any]
    value: list[Any] = field(default_factory=list)


class DaskDesign(Design):
    """Row blocks of known sizes. Transformations extend the blocks' recipes; each product is one pass.

    Attributes
    ----------
    recipes : For some columns, each block's recipe. It reads only those, which is cheap on Parquet.
    moments : The columns' means and centred sums of squares, if a survey has already found them.
    deferred : Requests for the next pass over this design, or over any other made from the same data.
    """

    cheap_gram_width = 2000
    gather_cost = 0.0
    remote = True

    def __init__(
        self,
        recipes: Callable[[Ints], list[Recipe]],
        sizes: Ints,
        p: int,
        sq_norms: Floats | None = None,
        moments: tuple[Floats, Floats] | None = None,
        deferred: list[_Request] | None = None,
    ) -> None:
        self.recipes, self.sizes, self.shape = recipes, sizes, (int(sizes.sum()), p)
        self.slices, self._sq_norms, self.moments = block_slices(sizes), sq_norms, moments
        self.deferred = [] if deferred is None else deferred

    def block_calls(self, function: Callable[..., Any], aligned: Sequence[Any]) -> list[tasks.Call]:
        """For each block that has rows, the task `function(block, *rows of each aligned array)`."""
        function = tasks.pickled(function)
        return [
            recipe.then(function, *(packed(each[rows]) for each in aligned)).call()
            for recipe, rows in zip(self.recipes(np.arange(self.shape[1])), self.slices, strict=True)
            if rows.stop > rows.start
        ]

    def map_rows(
        self, function: Callable[..., Any], *aligned: Any, combine: Callable[[Sequence[Any]], Any] = total
    ) -> Any:
        return self._value(self._request(function, aligned, combine))

    def defer_rows(
        self, function: Callable[..., Any], *aligned: Any, combine: Callable[[Sequence[Any]], Any] = total
    ) -> Callable[[], Any]:
        self.deferred.append(request := self._request(function, aligned, combine))
        return partial(self._value, request)

    def _request(
        self, function: Callable[..., Any], aligned: Sequence[Any], combine: Callable[[Sequence[Any]], Any]
    ) -> _Request:
        calls = self.block_calls(function, aligned)
        # Stacking on the workers would put a whole vector on one of them.
        if combine is stacked:
            return _Request(calls, stacked)
        return _Request([tasks.tree(combine, calls)], itemgetter(0))

    def _value(self, request: _Request) -> Any:
        """A request's value. If that takes a pass, the deferred requests share it."""
        if not request.value:
            requests, self.deferred[:] = dict.fromkeys([request, *self.deferred]), []
            parts = iter(tasks.compute([call for each in requests for call in each.calls]))
            for each in requests:
                each.value, each.calls = [each.finish([next(parts) for _ in each.calls])], []
        return request.value[0]

    @property
    def sq_norms(self) -> Floats:
        if self._sq_norms is None:
            self._sq_norms = self.map_rows(attrgetter("sq_norms"))
        return self._sq_norms

    def matmul(self, coefs: Floats) -> Floats:
        if not self.shape[1]:
            return np.zeros((self.shape[0], *coefs.shape[1:]))
        return self.map_rows(methodcaller("matmul", coefs), combine=stacked)

    def rmatmul(self, vectors: Matrix) -> Matrix:
        vectors = vectors.tocsr() if sparse.issparse(vectors) else vectors
        return self.map_rows(method("rmatmul"), vectors)

    def gram(self) -> Floats:
        return self.map_rows(method("gram"))

    def weighted_squares(self, weights: Floats) -> Floats:
        return self.map_rows(method("weighted_squares"), weights)

    def group_squares(self, vectors: Floats, groups: Factor) -> Floats:
        p, k = self.shape[1], vectors.shape[1]
        step = max(int(_GROUP_SUM_CELLS / k / min(groups.levels, self.sizes.max())), 1)
        chunks = (self.take(np.arange(start, min(start + step, p))) for start in range(0, p, step))
        parts = [shuffle.group_squares(chunk, vectors, groups) for chunk in chunks]
        return np.concatenate([part.reshape(k, -1).T for part in parts])

    def map_groups(self, function: Callable[[Floats, Ints], Any], extra: Floats, groups: Factor) -> list[Any]:
        return shuffle.map_groups(self, function, extra, groups)

    def compress(self, extra: Floats) -> Floats:
        return self.map_rows(method("compress"), extra, combine=_merge_triangles)

    def compress_within(self, extra: Floats, groups: Factor) -> tuple[Floats, Ints]:
        width = self.shape[1] + extra.shape[1]
        self._check_collectable(int(np.minimum(groups.sizes, width).sum() * self.shape[1] // self.shape[0]))
        return compress_groups(
            *map(np.concatenate, zip(*self.map_groups(lambda *pair: pair, extra, groups), strict=True))
        )

    def to_dense(self) -> Floats:
        self._check_collectable(self.shape[1])
        if not self.shape[1]:
            return np.empty(self.shape)
        return self.map_rows(method("to_dense"), combine=stacked)

    def _check_collectable(self, columns: int) -> None:
        check_collected(columns)
        what = f"Bringing {columns:,} columns of the Dask data to the client"
        check_size(self.shape[0] * columns, what, "Use fewer columns.")

    def row_gram(self, factors: Floats) -> Floats:
        n = self.shape[0]
        check_size(n * n, f"The Gram matrix of {n:,} rows", "Use fewer rows.")
        blocks = self.block_calls(_same, ())
        pairs = [tasks.Call(partial(_row_products, factors), [a, b]) for a in blocks for b in blocks]
        parts = tasks.compute(pairs)
        return np.block([parts[start : start + len(blocks)] for start in range(0, len(parts), len(blocks))])

    def take(self, columns: Ints) -> DaskDesign:
        norms = None if self._sq_norms is None else self._sq_norms[columns]
        moments = self.moments and (self.moments[0][columns], self.moments[1][columns])
        return DaskDesign(
            lambda chosen: self.recipes(columns[chosen]),
            self.sizes,
            len(columns),
            norms,
            moments,
            self.deferred,
        )

    def _each(
        self, name: str, arguments: Callable[[Ints], Iterable[Sequence[Any]]], sizes: Ints | None = None
    ) -> DaskDesign:
        """Apply a method to every block. `arguments` gives each block's, for the columns that are read."""

        def recipes(columns: Ints) -> list[Recipe]:
            blocks = zip(self.recipes(columns), arguments(columns), strict=True)
            return [recipe.then(method(name), *own) for recipe, own in blocks]

        sizes = self.sizes if sizes is None else sizes
        return DaskDesign(recipes, sizes, self.shape[1], deferred=self.deferred)

    def rows(self, index: Ints) -> DaskDesign:
        chosen, sizes = zip(*(packed_rows(index, rows) for rows in self.slices), strict=True)
        return self._each("rows", lambda _: zip(chosen), np.array(sizes))

    def scale_rows(self, factors: Floats) -> DaskDesign:
        parts = [packed(factors[rows]) for rows in self.slices]
        return self._each("scale_rows", lambda _: zip(parts))

    def minus(self, left: Matrix, right: Matrix) -> DaskDesign:
        if not sparse.issparse(left):
            lefts = [packed(left[rows]) for rows in self.slices]
            return self._each(
                "minus", lambda columns: zip(lefts, [right[:, columns]] * len(lefts), strict=True)
            )

        def arguments(columns: Ints) -> Iterator[tuple[Matrix, Matrix]]:
            for rows in self.slices:
                # A block needs only the effects of the levels that it holds.
                used = np.unique((own := left[rows]).indices)
                yield own[:, used], right[used][:, columns]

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
                blocks = (taken.rows(np.arange(rows.start, rows.stop)) for rows in self.slices)
                seconds = [Recipe((), partial(_same, block)) for block in blocks]
            order = np.argsort(np.argsort(columns >= p, kind="stable"))
            pairs = zip(self.recipes(ours), seconds, strict=True)
            return [first.beside(second).then(method("take"), order) for first, second in pairs]

        norms = np.concatenate([self.sq_norms, other.sq_norms])
        return DaskDesign(recipes, self.sizes, len(norms), norms, deferred=self.deferred)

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
            sums, raw = weighted.map_rows(_sums_and_squares, left)
            right = projection.coefficients(sums)
            squares = raw - column_dots(right, sums)
        result = weighted.minus(left, right)
        fragile = np.flatnonzero(squares < _CANCELLATION * raw)
        if len(fragile):
            squares = squares.copy()
            squares[fragile] = self._exact_squares(fragile, result, projection, raw[fragile])
            live = fragile[squares[fragile] > 0]
            result = result._each(
                "made_explicit", lambda columns: [[np.flatnonzero(np.isin(columns, live))]] * len(self.sizes)
            )
        return DaskDesign(result.recipes, self.sizes, self.shape[1], squares, deferred=self.deferred)

    def _exact_squares(
        self, columns: Ints, residuals: DaskDesign, projection: Projection, raw: Floats
    ) -> Floats:
        """Sums of squares from the residuals themselves, for columns where subtraction loses the digits."""
        root, mass = projection.root, float(projection.root @ projection.root)
        weighted = self.take(columns).scale_rows(root)
        centred = weighted.minus(root[:, None], weighted.rmatmul(root)[None] / mass)
        spread, squares = (each.map_rows(_explicit_squares) for each in (centred, residuals.take(columns)))
        squares[projection.emptied(squares, spread)] = 0
        return np.where(squares > 1e-27 * raw, squares, 0.0)


def _same(block: Any) -> LocalDesign:
    return block


def _row_products(factors: Floats, first: LocalDesign, second: LocalDesign) -> Floats:
    return np.hstack([first.matmul((chunk * factors**2).T) for _, chunk in second.chunks()])


def _sums_and_squares(block: LocalDesign, vectors: Matrix) -> tuple[Matrix, Floats]:
    return block.rmatmul(vectors).T, block.sq_norms


def _merge_triangles(factors: Sequence[Floats]) -> Floats:
    return triangle([[factor] for factor in factors])


def _explicit_squares(block: LocalDesign) -> Floats:
    return total([column_dots(chunk, chunk) for _, chunk in block.chunks()])
