"""A design held in a SciPy sparse array, which centring and partialling out leave sparse."""

from functools import cached_property

import numpy as np
from scipy import sparse

from causalshrink.arrays import Floats, Ints, Mask, Matrix
from causalshrink.design.base import Design
from causalshrink.design.factor import Factor
from causalshrink.design.local import CHUNK_CELLS, LocalDesign, column_dots, dense
from causalshrink.design.projection import Projection
from causalshrink.design.sparse_products import Rows, gram_product
from causalshrink.runtime import check_size, kernel

# A column that keeps less of its sum of squares than this is residualised explicitly.
_CANCELLATION = 1e-4
_MAX_SWEPT_RANK = 16
_THREADED_ENTRIES = 2_000_000
_MAX_FORM_WIDTH = 6000


@kernel()
def _forms(starts: Ints, columns: Ints, values: Floats, matrix: Floats) -> Floats:
    out = np.zeros(len(starts) - 1)
    for i in range(len(out)):
        for a in range(starts[i], starts[i + 1]):
            for b in range(starts[i], starts[i + 1]):
                out[i] += values[a] * values[b] * matrix[columns[a], columns[b]]
    return out


def _scaled(matrix: Matrix, factors: Floats) -> Matrix:
    """diag(factors) @ matrix, sharing a sparse matrix's indices."""
    if not sparse.issparse(matrix):
        return matrix * factors[:, None]
    by_row = matrix.format == "csr"
    data = np.repeat(factors, np.diff(matrix.indptr)) if by_row else factors[matrix.indices]
    data *= matrix.data
    return type(matrix)((data, matrix.indices, matrix.indptr), shape=matrix.shape)


class SparseDesign(LocalDesign):
    """A float64 CSR or CSC array without duplicate entries."""

    factorised_width = 1000
    cheap_gram_width = 100

    @property
    def fairly_dense(self) -> bool:
        return bool(self.values.nnz > 0.05 * self.shape[0] * self.shape[1])

    @cached_property
    def _by_row(self) -> Matrix:
        return self.values.tocsr()

    @cached_property
    def _by_column(self) -> Matrix:
        return self.values.tocsc()

    @cached_property
    def _all_ones(self) -> bool:
        data = self.values.data
        return all(
            np.all(data[start : start + CHUNK_CELLS] == 1) for start in range(0, len(data), CHUNK_CELLS)
        )

    @cached_property
    def _left_rows(self) -> Rows:
        return Rows(sparse.csr_array(self.left))

    def _threaded(self, operand: Matrix) -> bool:
        """Whether a product is large enough to repay threads and a compiled kernel."""
        return self.values.nnz >= _THREADED_ENTRIES and isinstance(operand, np.ndarray) and operand.size > 0

    def _values_times(self, coefs: Floats) -> Floats:
        if self._threaded(coefs) and self.values.format == "csr":
            return Rows(self.values, ones=self._all_ones).times(coefs)
        return self.values @ coefs

    def _values_transposed_times(self, vectors: Matrix) -> Matrix:
        if self._threaded(vectors) and self.values.format == "csr":
            return Rows(self.values, ones=self._all_ones).transposed_times(vectors)
        return (vectors.T @ self.values).T

    def gram_product(self, coefs: Floats, used: Mask | None = None) -> Floats:
        if not self._threaded(coefs):
            return super().gram_product(coefs, used)
        return gram_product(Rows(self._by_row, ones=self._all_ones), self._left_rows, self.right, coefs, used)

    def rows(self, index: Ints) -> SparseDesign:
        if self.values.nnz < _THREADED_ENTRIES or 50 * len(index) < self.shape[0] or not self._all_ones:
            return super().rows(index)
        # The rows of a 0/1 matrix can share its stored ones, which are two thirds of its size.
        values = self.values
        flags = np.ones(values.nnz, dtype=bool)
        chosen = type(values)((flags, values.indices, values.indptr), shape=self.shape)[index].tocsr()
        chosen.data = values.data[: chosen.nnz]
        subset = SparseDesign(chosen, self.left[index], self.right)
        subset._all_ones = True
        return subset

    def minus(self, left: Matrix, right: Matrix) -> SparseDesign:
        result = super().minus(left, right)
        result._all_ones = self._all_ones
        return result

    def weighted_squares(self, weights: Floats) -> Floats:
        values = self.values
        if not self._all_ones:
            values = type(values)((np.square(values.data), values.indices, values.indptr), shape=self.shape)
        squares = (self if self._all_ones else SparseDesign(values))._values_transposed_times(weights)
        if self.left.shape[1] == 1 and isinstance(self.left, np.ndarray):
            weighted, shift = weights * self.left, dense(self.right).T
            squares += shift * (
                shift * (self.left.T @ weighted) - 2 * self._values_transposed_times(weighted)
            )
        elif self.implicit:
            for k, weight in enumerate(weights.T):
                left = _scaled(self.left, weight).T
                cross = (left @ self.left) @ self.right - 2 * (left @ self.values)
                squares[:, k] += column_dots(self.right, cross)
        return np.maximum(squares, 0)

    def group_squares(self, vectors: Floats, groups: Factor) -> Floats:
        summing = [groups.dummies(vector).T.tocsr() for vector in vectors.T]
        sums = (SparseDesign(rows @ self._by_row, rows @ self.left, self.right) for rows in summing)
        return np.column_stack([design.sq_norms for design in sums])

    def _values_gram(self) -> Floats:
        n, p = self.shape
        if self.fairly_dense:
            whole = n * p <= 8 * CHUNK_CELLS
            chunks = SparseDesign(self.values if whole else self._by_row).chunks(n if whole else p)
            return sum(block.T @ block for _, block in chunks)  # type: ignore[return-value]
        return np.ascontiguousarray((self.values.T @ self.values).toarray().T)

    def row_gram(self, factors: Floats) -> Floats:
        right = _scaled(self.right.T.tocsr() if sparse.issparse(self.right) else self.right.T, factors)
        return SparseDesign(_scaled(self.values.T, factors), right, self.left.T).gram()

    def row_forms(self, matrix: Floats) -> Floats:
        (n, p), width = self.shape, self.shape[1] + self.left.shape[1]
        if width > _MAX_FORM_WIDTH:
            return super().row_forms(matrix)
        rows = sparse.hstack([self._by_row, sparse.csr_array(self.left)], format="csr")
        if 5 * rows.nnz > n * p:
            return super().row_forms(matrix)
        mixed = -(self.right @ matrix)
        extended = np.block([[matrix, mixed.T], [mixed, -(self.right @ mixed.T)]])
        return _forms(rows.indptr.astype(np.int64), rows.indices.astype(np.int64), rows.data, extended)

    def take(self, columns: Ints) -> SparseDesign:
        if self._is_everything(columns):
            return self
        norms = None if self._sq_norms is None else self._sq_norms[columns]
        return SparseDesign(self._by_column[:, columns], self.left, self.right[:, columns], norms)

    def sparse_columns(self) -> tuple[Matrix, Floats, Floats] | None:
        if self.left.shape[1] > _MAX_SWEPT_RANK:
            return None
        return self._by_column, dense(self.left), dense(self.right)

    def scale_rows(self, factors: Floats) -> SparseDesign:
        return SparseDesign(_scaled(self.values, factors), _scaled(self.left, factors), self.right)

    def beside(self, other: Design) -> Design:
        if not isinstance(other, LocalDesign):
            p, q = self.shape[1], other.shape[1]
            return other.beside(self).take(np.roll(np.arange(p + q), p))
        values = sparse.hstack([self.values, sparse.csc_array(other.values)], format="csc")
        lefts, rights = [self.left, other.left], [self.right, other.right]
        left = sparse.hstack([sparse.csr_array(part) for part in lefts], format="csr")
        right = sparse.block_diag([sparse.csr_array(part) for part in rights], format="csr")
        if not any(map(sparse.issparse, lefts + rights)):
            left, right = left.toarray(), right.toarray()
        return SparseDesign(values, left, right, np.concatenate([self.sq_norms, other.sq_norms]))

    def partial_out(self, projection: Projection, *, consume: bool = False) -> Design:
        if not projection.direct:
            from causalshrink.design.dense import DenseDesign

            return DenseDesign(self.to_dense()).partial_out(projection, consume=True)
        weighted = self.scale_rows(projection.root) if projection.weighted else self
        sums = weighted.rmatmul(projection.columns).T
        result = weighted.minus(projection.columns, right := projection.coefficients(sums))
        result._sq_norms = np.maximum(weighted.sq_norms - column_dots(right, sums), 0)
        fragile = np.flatnonzero(result.sq_norms < _CANCELLATION * weighted.sq_norms)
        if not len(fragile):
            return result
        residuals = self._residuals(fragile, projection)
        if residuals.nnz:
            return result._with_columns(fragile, residuals)
        result.sq_norms[fragile] = 0
        return result

    def _residuals(self, columns: Ints, projection: Projection) -> Matrix:
        parts, stored = [], 0
        step, chosen = max(CHUNK_CELLS // self.shape[0], 1), self.values[:, columns].tocsc()
        for start in range(0, len(columns), step):
            part = slice(start, start + step)
            block = SparseDesign(chosen[:, part], self.left, self.right[:, columns[part]]).to_dense()
            parts.append(sparse.csc_array(projection.partial(block)))
            stored += parts[-1].nnz
            what = "Storing the sparse columns that keep= and absorb= almost explain"
            check_size(1.5 * stored, what, "Leave those columns out.")
        return sparse.hstack(parts, format="csc")

    def made_explicit(self, columns: Ints) -> SparseDesign:
        return (
            self._with_columns(columns, sparse.csc_array(self.take(columns).to_dense()))
            if len(columns)
            else self
        )

    def _with_columns(self, columns: Ints, replacement: Matrix) -> SparseDesign:
        """Store the given columns explicitly, with nothing left to subtract from them."""
        p = self.shape[1]
        source, untouched = np.arange(p), np.ones(p)
        source[columns], untouched[columns] = p + np.arange(len(columns)), 0
        values = sparse.hstack([self._by_column, replacement], format="csc")[:, source]
        right = self.right @ sparse.diags_array(untouched)
        return SparseDesign(values, self.left, right)
