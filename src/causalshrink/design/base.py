"""What solvers and estimators may ask of a matrix, wherever and however it is stored."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from causalshrink.arrays import Floats, Ints, Mask, Matrix
from causalshrink.design.factor import Factor

if TYPE_CHECKING:
    from causalshrink.design.projection import Projection


def total(parts: Sequence[Any]) -> Any:
    """Combine the results of row blocks by adding them; tuples are added entry by entry."""
    if isinstance(parts[0], tuple):
        return tuple(total(entries) for entries in zip(*parts, strict=True))
    return sum(parts[1:], parts[0])


def stacked(parts: Sequence[Floats]) -> Floats:
    """Combine the results of row blocks by putting them one below another."""
    return np.concatenate(parts)


class Design(ABC):
    """An n × p matrix X. Vectors of length n or p are always NumPy arrays in the caller's memory.

    A design is never changed: every transformation returns a new one, which may share storage and
    apply centring or partialling out implicitly.
    """

    shape: tuple[int, int]

    gather_cost: float = 3.0
    """The cost of taking a column out, relative to its share of a product with the whole matrix."""

    cheap_gram_width: int = 300
    """Up to this many columns, X'X costs no more than the few passes over X that it would save."""

    factorised_width: int = 4000
    """While n or p is at most this, one factorisation serves ridge better than iterating does."""

    remote: bool = False
    """Whether even a pass over a few columns is dear, and so is each vector of length n that it returns."""

    @abstractmethod
    def map_rows(
        self, function: Callable[..., Any], *aligned: Any, combine: Callable[[Sequence[Any]], Any] = total
    ) -> Any:
        """In one pass, call `function(block, *rows of each aligned array)` on in-memory row blocks."""

    def defer_rows(
        self, function: Callable[..., Any], *aligned: Any, combine: Callable[[Sequence[Any]], Any] = total
    ) -> Callable[[], Any]:
        """A function that gives what `map_rows` would. Where passes are dear, the next one does the work."""
        value = self.map_rows(function, *aligned, combine=combine)
        return lambda: value

    @property
    @abstractmethod
    def sq_norms(self) -> Floats:
        """Each column's sum of squares; exactly zero for a column that partialling out emptied."""

    @abstractmethod
    def matmul(self, coefs: Floats) -> Floats:
        """X @ coefs, for a vector or a matrix."""

    @abstractmethod
    def rmatmul(self, vectors: Matrix) -> Matrix:
        """X' @ vectors, for a vector or a matrix. The result is sparse only if both are."""

    @abstractmethod
    def gram(self) -> Floats:
        """X'X."""

    @abstractmethod
    def weighted_squares(self, weights: Floats) -> Floats:
        """Σᵢ xᵢⱼ² wᵢₖ for an n × k matrix of weights, as a p × k matrix."""

    @abstractmethod
    def group_squares(self, vectors: Floats, groups: Factor) -> Floats:
        """Σ_g (Σ_{i∈g} xᵢⱼ vᵢₖ)² for an n × k matrix, as a p × k matrix."""

    @abstractmethod
    def compress(self, extra: Floats) -> Floats:
        """The R factor of [X, extra]: fewer rows with the same cross-products, found without squaring."""

    @abstractmethod
    def compress_within(self, extra: Floats, groups: Factor) -> tuple[Floats, Ints]:
        """[X, extra] sorted by group, with each tall group as its R factor, and each row's group."""

    @abstractmethod
    def map_groups(self, function: Callable[[Floats, Ints], Any], extra: Floats, groups: Factor) -> list[Any]:
        """Call `function(rows, codes)` on batches of whole groups of [X, extra], sorted by group.

        A group taller than wide arrives as its R factor, which has the same cross-products.
        """

    @abstractmethod
    def to_dense(self) -> Floats:
        """The matrix as an array that the caller must not write to."""

    @abstractmethod
    def take(self, columns: Ints) -> Design:
        """Some of the columns, in the order given."""

    @abstractmethod
    def rows(self, index: Ints) -> Design:
        """Some of the rows; `index` is increasing."""

    @abstractmethod
    def scale_rows(self, factors: Floats) -> Design:
        """diag(factors) @ X."""

    @abstractmethod
    def minus(self, left: Matrix, right: Matrix) -> Design:
        """X − left @ right."""

    @abstractmethod
    def beside(self, other: Design) -> Design:
        """[X, other]."""

    @abstractmethod
    def partial_out(self, projection: Projection, *, consume: bool = False) -> Design:
        """Weight the rows and remove the projection's span from every column.

        With `consume` the caller gives this design up, so storage that we own may be reused.
        """

    @abstractmethod
    def row_gram(self, factors: Floats) -> Floats:
        """X diag(factors)² X', the n × n Gram matrix of the rows."""

    def row_sets(self, sets: Sequence[Ints]) -> Iterator[Design]:
        """`rows` of each of some disjoint sets in turn."""
        return map(self.rows, sets)

    def weighted_sums(self, vectors: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """`rmatmul(vectors)` and `weighted_squares(weights)` in one pass, for two n × k matrices."""
        return self.map_rows(
            lambda block, first, second: (block.rmatmul(first), block.weighted_squares(second)),
            vectors,
            weights,
        )

    def row_squares(self, coefs: Floats) -> Floats:
        """Each row's sum of squares in X @ coefs; leverages, if those columns are orthonormal."""
        return self.map_rows(lambda block: block.row_squares(coefs), combine=stacked)

    def gram_product(self, coefs: Floats, used: Mask | None = None) -> Floats:
        """X'X @ coefs in one pass. Column k of the n × k mask `used` picks the rows for column k."""
        aligned = () if used is None else (used,)
        return self.map_rows(lambda block, *rows: block.gram_product(coefs, *rows), *aligned)

    def row_forms(self, matrix: Floats) -> Floats:
        """xᵢ'Cxᵢ for each row and a symmetric C. Sparse rows cost only the square of their entries."""
        return self.map_rows(lambda block: block.row_forms(matrix), combine=stacked)

    def sparse_columns(self) -> tuple[Matrix, Floats, Floats] | None:
        """(S, left, right) with X = S − left @ right and S in CSC form, if sweeping S is cheap."""
        return None
