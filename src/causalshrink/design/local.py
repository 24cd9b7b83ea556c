"""The algebra that dense and sparse in-memory designs share."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from causalshrink.arrays import Floats, Ints, Mask, Matrix
from causalshrink.design.base import Design, total
from causalshrink.design.factor import Factor
from causalshrink.design.qr import compress_groups, triangle
from causalshrink.runtime import check_size

CHUNK_CELLS = 1 << 20


def dense(matrix: Matrix) -> Floats:
    """An array with the entries of an array or a sparse matrix."""
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def column_dots(first: Matrix, second: Matrix) -> Floats:
    """The inner product of each column of one matrix with the same column of another."""
    if sparse.issparse(first) or sparse.issparse(second):
        return np.asarray((first * second).sum(axis=0)).ravel()
    return np.einsum("ij,ij->j", first, second)


def check_gram_size(columns: int) -> None:
    """Refuse a Gram matrix that is past the limit on one matrix."""
    check_size(columns**2, f"The Gram matrix of {columns:,} columns", "Use fewer columns.")


def _less(target: Matrix, first: Matrix, second: Matrix) -> Matrix:
    """target − first @ second, in the target's own storage if all three are dense."""
    if not all(isinstance(each, np.ndarray) for each in (target, first, second)):
        return target - first @ second
    # Unlike the operator, np.dot hands an outer product to BLAS.
    target -= np.dot(first, second) if target.flags.c_contiguous else np.dot(second.T, first.T).T
    return target


def _multiple(first: Floats, second: Floats) -> float:
    """The number that turns the second matrix into the first, to rounding, or zero if there is none."""
    if np.array_equal(first, second):
        return 1.0
    if first.shape != second.shape or not second[0, 0]:
        return 0.0
    ratio = float(first[0, 0] / second[0, 0])
    return ratio * np.allclose(first, ratio * second, rtol=2e-15, atol=0)


class LocalDesign(Design):
    """X = values − left @ right, where the second term holds what has been partialled out."""

    def __init__(
        self,
        values: Matrix,
        left: Matrix | None = None,
        right: Matrix | None = None,
        sq_norms: Floats | None = None,
    ) -> None:
        n, p = self.shape = values.shape
        self.values = values
        self.left: Matrix = np.empty((n, 0)) if left is None else left
        self.right: Matrix = np.empty((0, p)) if right is None else right
        self._sq_norms = sq_norms

    @abstractmethod
    def _values_gram(self) -> Floats: ...

    @abstractmethod
    def made_explicit(self, columns: Ints) -> LocalDesign:
        """The same matrix, with the subtraction carried out for columns where it cancels most digits."""

    @property
    def fairly_dense(self) -> bool:
        """Whether products of columns are quicker on a dense copy of them."""
        return True

    def copy_columns(self, columns: Ints, out: Floats) -> None:
        """Write some columns to the rows of a C-ordered array."""
        out[:] = self.take(columns).to_dense().T

    @cached_property
    def _by_row(self) -> Matrix:
        """The values in a form that is quick to slice by row."""
        return self.values

    @property
    def implicit(self) -> bool:
        """Whether there is a second term."""
        return bool(self.left.shape[1])

    @property
    def sq_norms(self) -> Floats:
        if self._sq_norms is None:
            self._sq_norms = self.weighted_squares(np.ones((self.shape[0], 1)))[:, 0]
        return self._sq_norms

    def map_rows(
        self, function: Callable[..., Any], *aligned: Any, combine: Callable[[Sequence[Any]], Any] = total
    ) -> Any:
        return function(self, *aligned)

    def _values_times(self, coefs: Floats) -> Floats:
        return self.values @ coefs

    def _values_transposed_times(self, vectors: Matrix) -> Matrix:
        return (vectors.T @ self.values).T

    def matmul(self, coefs: Floats) -> Floats:
        product = self._values_times(coefs)
        if self.implicit:
            product = _less(product.T, (self.right @ coefs).T, self.left.T).T
        return product

    def rmatmul(self, vectors: Matrix) -> Matrix:
        product = self._values_transposed_times(vectors)
        if self.implicit:
            product = _less(product.T, vectors.T @ self.left, self.right).T
        return product

    def gram_product(self, coefs: Floats, used: Mask | None = None) -> Floats:
        fitted = self.matmul(coefs)
        return self.rmatmul(fitted if used is None else fitted * used)

    def _left_times_values(self) -> Matrix:
        return self.left.T @ self.values

    def gram(self) -> Floats:
        check_gram_size(self.shape[1])
        gram = self._values_gram()
        if self.implicit:
            half = self._left_times_values() - (self.left.T @ self.left) @ self.right / 2
            if sparse.issparse(half) or sparse.issparse(self.right):
                correction = dense(self.right.T @ half)
                gram -= correction + correction.T
            else:
                gram = _less(gram, np.vstack([self.right, half]).T, np.vstack([half, self.right]))
        return gram

    def chunks(self, min_rows: int = 1) -> Iterator[tuple[slice, Floats]]:
        """Dense row blocks of bounded size, each with the rows that it holds."""
        n, p = self.shape
        step = max(CHUNK_CELLS // max(p, 1), min_rows)
        for start in range(0, max(n, 1), step):
            rows = slice(start, start + step)
            block = dense(self._by_row[rows] if step < n else self.values)
            yield rows, (self._subtracted(block, rows) if self.implicit else block)

    def _subtracted(self, block: Floats, rows: slice) -> Floats:
        return block - self.left[rows] @ self.right

    def to_dense(self) -> Floats:
        n, p = self.shape
        if self.implicit or sparse.issparse(self.values):
            check_size(n * p, f"A dense copy of {n:,} rows and {p:,} columns", "Use fewer columns.")
        return next(self.chunks(min_rows=n))[1]

    def row_squares(self, coefs: Floats) -> Floats:
        products = (coefs.T @ block.T for _, block in self.chunks())
        return np.concatenate([column_dots(product, product) for product in products])

    def row_forms(self, matrix: Floats) -> Floats:
        return np.concatenate([np.einsum("ij,ij->i", block @ matrix, block) for _, block in self.chunks()])

    def compress(self, extra: Floats) -> Floats:
        width = self.shape[1] + extra.shape[1]
        what = f"Least squares on {width:,} columns"
        check_size(min(self.shape[0], 5 * width) * width, what, "Use fewer columns, or absorb factors.")
        factor = np.empty((0, width))
        for rows, block in self.chunks(min_rows=4 * width):
            factor = triangle([[factor], [block, extra[rows]]])
        return factor

    def compress_within(self, extra: Floats, groups: Factor) -> tuple[Floats, Ints]:
        return compress_groups(np.hstack([self.to_dense(), extra]), groups.codes)

    def map_groups(self, function: Callable[[Floats, Ints], Any], extra: Floats, groups: Factor) -> list[Any]:
        order, ends = np.argsort(groups.codes, kind="stable"), np.cumsum(groups.sizes)
        step = max(2 * CHUNK_CELLS // (self.shape[1] + extra.shape[1]), 1)
        cuts = np.unique(ends[np.searchsorted(ends, np.arange(step, ends[-1], step))])
        chunks = (np.sort(rows) for rows in np.split(order, cuts) if len(rows))
        return [
            function(
                *compress_groups(np.hstack([self.rows(rows).to_dense(), extra[rows]]), groups.codes[rows])
            )
            for rows in chunks
        ]

    def _is_everything(self, columns: Ints) -> bool:
        return len(columns) == self.shape[1] and np.array_equal(columns, np.arange(len(columns)))

    def rows(self, index: Ints) -> Self:
        return type(self)(self.values[index], self.left[index], self.right)

    def minus(self, left: Matrix, right: Matrix) -> Self:
        if not self.implicit:
            return type(self)(self.values, left, right)
        parts = (self.left, left, self.right, right)
        if any(map(sparse.issparse, parts)):
            lefts = sparse.hstack([sparse.csr_array(part) for part in parts[:2]], format="csr")
            rights = sparse.vstack([sparse.csr_array(part) for part in parts[2:]], format="csr")
            return type(self)(self.values, lefts, rights)
        # Centring again, as in a training set, then adds no second direction for solvers to carry.
        if ratio := _multiple(self.left, left):
            return type(self)(self.values, left, ratio * self.right + right)
        return type(self)(self.values, np.hstack(parts[:2]), np.vstack(parts[2:]))
