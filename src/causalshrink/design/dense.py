"""A design held in one NumPy array."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numba.extending import register_jitable

from causalshrink.arrays import Floats, Ints, Matrix
from causalshrink.design.base import Design
from causalshrink.design.factor import Factor
from causalshrink.design.local import CHUNK_CELLS, LocalDesign, column_dots, dense
from causalshrink.design.projection import Projection
from causalshrink.runtime import check_size, kernel

# Implicit centring loses about this factor of precision in a Gram matrix when mean² / variance is as large.
_MAX_CANCELLATION = 1e3
# With more vectors than this, BLAS is faster than one fused loop.
_MAX_FUSED = 6
_RUN = 8192
# Up to this many cells NumPy is about as quick as a kernel, which a first fit would have to compile.
_SMALL = 25_000
_MAX_DEALT_CELLS = 2e7
_VECTORISE = {"reassoc", "contract"}


@register_jitable
def _four(weights: Floats, a: int, step: int) -> tuple[float, float, float, float]:
    b, c, d, n = a + step, a + 2 * step, a + 3 * step, len(weights)
    return (
        weights[a],
        weights[b] if b < n else 0.0,
        weights[c] if c < n else 0.0,
        weights[d] if d < n else 0.0,
    )


@kernel(fastmath=_VECTORISE)
def _sum_by_row(values: Floats, left: Floats, shift: Floats, weights: Floats, out: Floats) -> None:
    # Memory is the limit, and delivers four distant runs of rows faster than one. Two sets of weights
    # share each row. Past the end, the last row is repeated with no weight.
    last, step, sums = len(values) - 1, (len(values) + 3) // 4, np.zeros((len(weights), 4, len(shift)))
    for a in range(step):
        b, c, d = min(a + step, last), min(a + 2 * step, last), min(a + 3 * step, last)
        row_a, row_b, row_c, row_d = values[a], values[b], values[c], values[d]
        left_a, left_b, left_c, left_d = left[a], left[b], left[c], left[d]
        for k in range(len(weights)):
            s, t = _four(weights[k, 0], a, step), _four(weights[k, 1], a, step)
            u, v = _four(weights[k, 2], a, step), _four(weights[k, 3], a, step)
            s_sums, t_sums, u_sums, v_sums = sums[k, 0], sums[k, 1], sums[k, 2], sums[k, 3]
            for j in range(len(shift)):
                xa, xb = row_a[j] - left_a * shift[j], row_b[j] - left_b * shift[j]
                xc, xd = row_c[j] - left_c * shift[j], row_d[j] - left_d * shift[j]
                s_sums[j] += s[0] * xa + s[1] * xb + s[2] * xc + s[3] * xd
                u_sums[j] += u[0] * xa + u[1] * xb + u[2] * xc + u[3] * xd
                xa, xb, xc, xd = xa * xa, xb * xb, xc * xc, xd * xd
                t_sums[j] += t[0] * xa + t[1] * xb + t[2] * xc + t[3] * xd
                v_sums[j] += v[0] * xa + v[1] * xb + v[2] * xc + v[3] * xd
    for cell in range(sums.size):
        out.flat[cell] = sums.flat[cell]


@kernel(fastmath=_VECTORISE)
def _sum_by_column(columns: Floats, left: Floats, shift: Floats, weights: Floats, out: Floats) -> None:
    # Four distant columns share each load of the weights, a run of which stays in the cache. Past the
    # end, the last column is repeated into the spare places of `out`.
    last, step = len(columns) - 1, (len(columns) + 3) // 4
    for start in range(0, len(left), _RUN):
        run = slice(start, start + _RUN)
        for a in range(step):
            b, c, d = min(a + step, last), min(a + 2 * step, last), min(a + 3 * step, last)
            run_a, run_b, run_c, run_d = columns[a][run], columns[b][run], columns[c][run], columns[d][run]
            scales, shift_a, shift_b, shift_c, shift_d = left[run], shift[a], shift[b], shift[c], shift[d]
            b, c, d = a + step, a + 2 * step, a + 3 * step
            for k in range(len(weights)):
                linear, quadratic, s, q = weights[k, 0][run], weights[k, 1][run], out[k, 0], out[k, 1]
                sa, sb, sc, sd, qa, qb, qc, qd = s[a], s[b], s[c], s[d], q[a], q[b], q[c], q[d]
                for i in range(len(scales)):
                    xa, xb = run_a[i] - scales[i] * shift_a, run_b[i] - scales[i] * shift_b
                    xc, xd = run_c[i] - scales[i] * shift_c, run_d[i] - scales[i] * shift_d
                    u, w = linear[i], quadratic[i]
                    sa, sb, sc, sd = sa + u * xa, sb + u * xb, sc + u * xc, sd + u * xd
                    qa, qb, qc, qd = qa + w * xa * xa, qb + w * xb * xb, qc + w * xc * xc, qd + w * xd * xd
                s[a], s[b], s[c], s[d], q[a], q[b], q[c], q[d] = sa, sb, sc, sd, qa, qb, qc, qd


@kernel()
def _gather(values: Floats, columns: Ints, left: Floats, shift: Floats, out: Floats) -> None:
    # A few rows at a time, so that both the rows read and the columns written stay in the cache.
    for start in range(0, len(values), 64):
        rows, scales = values[start : start + 64], left[start : start + 64]
        for k in range(len(columns)):
            target, j, centre = out[k, start : start + 64], columns[k], shift[k]
            for i in range(len(rows)):
                target[i] = rows[i, j] - scales[i] * centre


@kernel()
def _deal(columns: Floats, rows: Ints, edges: Ints, out: Floats) -> None:
    """Write each run of `rows` as a column-major matrix, one after another."""
    for j in range(len(columns)):
        for k in range(len(edges) - 1):
            column, run = columns[j], rows[edges[k] : edges[k + 1]]
            target = out[edges[k] * len(columns) + j * len(run) :]
            for i in range(len(run)):
                target[i] = column[run[i]]


def read_only(values: Floats) -> Floats:
    """A view that cannot be written to. A design treats a writeable array as its own."""
    view = values.view()
    view.flags.writeable = False
    return view


class DenseDesign(LocalDesign):
    """A contiguous float64 array, in either order, with at most one direction removed implicitly."""

    def __init__(
        self,
        values: Floats,
        left: Matrix | None = None,
        right: Matrix | None = None,
        sq_norms: Floats | None = None,
    ) -> None:
        if left is not None and (left.shape[1] > 1 or not isinstance(left, np.ndarray)):
            values, left, right = values - dense(left @ right), None, None
        if not values.flags.forc:
            values = np.ascontiguousarray(values)
        super().__init__(values, left, None if right is None else dense(right), sq_norms)
        self.gather_cost = 16.0 if values.flags.c_contiguous else 3.0
        self._centred = False  # Whether the columns are known to be orthogonal to `left`.

    def _shifted_sums(
        self, left: Floats, shift: Floats, vectors: Floats, weights: Floats
    ) -> tuple[Floats, Floats]:
        """`weighted_sums` of values − left shift'."""
        if self.values.size <= _SMALL:
            with np.errstate(invalid="ignore", over="ignore"):
                shifted = self.values - left[:, None] * shift
                return shifted.T @ vectors, np.square(shifted, out=shifted).T @ weights
        (n, p), k, by_row = self.shape, weights.shape[1], self.values.flags.c_contiguous
        paired = np.zeros((k + k % 2 * by_row, 2, n))
        paired[:k, 0], paired[:k, 1] = vectors.T, weights.T
        out = np.zeros((len(paired), 2, p if by_row else p + 3))
        shared = [read_only(np.ascontiguousarray(vector)) for vector in (left, shift)]
        if by_row:
            _sum_by_row(read_only(self.values), *shared, paired.reshape(len(paired) // 2, 4, n), out)
        else:
            _sum_by_column(read_only(self.values.T), *shared, paired, out)
        return out[:k, 0, :p].T, out[:k, 1, :p].T

    @cached_property
    def moments(self) -> tuple[Floats, Floats]:
        """Means and centred sums of squares of the stored columns; not finite if an entry is not."""
        ones = np.ones((self.shape[0], 1))
        # Shifting by a row of the data keeps a large mean from swamping the spread.
        first = self.values[0] if self.shape[0] else np.zeros(self.shape[1])
        sums, squares = (each[:, 0] for each in self._shifted_sums(ones[:, 0], first, ones, ones))
        with np.errstate(invalid="ignore", over="ignore"):
            offset = sums / max(self.shape[0], 1)
            return first + offset, np.maximum(squares - sums * offset, 0)

    def weighted_squares(self, weights: Floats) -> Floats:
        if weights.shape[1] > _MAX_FUSED:
            return sum(np.square(block).T @ weights[rows] for rows, block in self.chunks())  # type: ignore[return-value]
        return self.weighted_sums(weights, weights)[1]

    def weighted_sums(self, vectors: Floats, weights: Floats) -> tuple[Floats, Floats]:
        if weights.shape[1] > _MAX_FUSED:
            return super().weighted_sums(vectors, weights)
        return self._shifted_sums(*self._direction(), vectors, weights)

    def group_squares(self, vectors: Floats, groups: Factor) -> Floats:
        n, p = self.shape
        out = np.empty((p, vectors.shape[1]))
        # SciPy copies a column-major operand, so hand it a few columns at a time.
        step = p if self.values.flags.c_contiguous else CHUNK_CELLS // n
        for k, vector in enumerate(vectors.T):
            summing = groups.dummies(vector).T
            removed = summing @ self.left
            for start in range(0, p, max(step, 1)):
                part = slice(start, start + max(step, 1))
                sums = summing @ self.values[:, part] - removed @ self.right[:, part]
                out[part, k] = column_dots(sums, sums)
        return out

    def gram(self) -> Floats:
        n, p = self.shape
        # With few rows, subtracting from them costs less than correcting their Gram matrix.
        if self.implicit and n <= 2 * p and n * p <= CHUNK_CELLS:
            return DenseDesign(self.to_dense()).gram()
        return super().gram()

    def _values_times(self, coefs: Floats) -> Floats:
        # Each product is then contiguous, and BLAS is faster this way round.
        return (coefs.T @ self.values.T).T

    def _values_gram(self) -> Floats:
        return self.values.T @ self.values

    def row_gram(self, factors: Floats) -> Floats:
        n, p = self.shape
        check_size(n * n, f"The Gram matrix of {n:,} rows", "Use fewer rows.")
        gram, step = np.zeros((n, n)), max(CHUNK_CELLS // (2 * n), n, 1)
        # Scaling a few columns at a time keeps them in the cache and spares a copy of the matrix.
        for part in (slice(start, start + step) for start in range(0, p, step)):
            block = np.einsum("ik,kj->ij", self.left, -self.right[:, part])
            block += self.values[:, part]
            block *= factors[part]
            gram += block @ block.T
        return gram

    def _left_times_values(self) -> Floats:
        if self._centred:
            return (self.left.T @ self.left) @ self.right
        return self.left.T @ self.values

    def take(self, columns: Ints) -> DenseDesign:
        if self._is_everything(columns):
            return self
        out = np.empty((len(columns), self.shape[0]))
        self.copy_columns(columns, out)
        return DenseDesign(out.T, sq_norms=None if self._sq_norms is None else self._sq_norms[columns])

    def copy_columns(self, columns: Ints, out: Floats) -> None:
        left, shift = self._direction()
        if self.values.flags.c_contiguous and self.values.size > _SMALL:
            arrays = self.values, np.arange(self.shape[1], dtype=np.uint64)[columns], left, shift[columns]
            _gather(*(read_only(np.ascontiguousarray(array)) for array in arrays), out)
        else:
            # With the default mode, NumPy would fill a buffer first.
            self.values.T.take(columns, axis=0, out=out, mode="wrap")
            if self.implicit:
                out -= shift[columns, None] * left

    def _direction(self) -> tuple[Floats, Floats]:
        """The two vectors whose outer product is subtracted; zeros if nothing is."""
        if self.implicit:
            return self.left[:, 0], self.right[0]
        return np.zeros(self.shape[0]), np.zeros(self.shape[1])

    def _subtracted(self, block: Floats, rows: slice) -> Floats:
        out = np.multiply(self.left[rows], self.right, out=np.empty_like(block))
        return np.subtract(block, out, out=out)

    def rows(self, index: Ints) -> DenseDesign:
        values = self.values[index] if self.values.flags.c_contiguous else self.values.T.take(index, 1).T
        return DenseDesign(values, self.left[index], self.right)

    def row_sets(self, sets: Sequence[Ints]) -> Iterator[Design]:
        (n, p), done = self.shape, 0
        # Scattered rows of a column-major matrix cost a pass over all of it, so several sets share one.
        while not self.values.flags.c_contiguous and done < len(sets):
            batch = sets[done : done + max(int(len(sets) * _MAX_DEALT_CELLS / (n * p)), len(sets) // 3, 1)]
            edges, done = np.cumsum([0, *map(len, batch)]), done + len(batch)
            dealt = np.empty(edges[-1] * p)
            _deal(read_only(self.values.T), np.concatenate(batch).astype(np.uint64), edges, dealt)
            for rows, part in zip(batch, np.split(dealt, edges[1:-1] * p), strict=True):
                yield DenseDesign(part.reshape(p, len(rows)).T, self.left[rows], self.right)
        yield from super().row_sets(sets[done:])

    def made_explicit(self, columns: Ints) -> DenseDesign:
        return DenseDesign(self.to_dense()) if len(columns) and self.implicit else self

    def scale_rows(self, factors: Floats) -> DenseDesign:
        return DenseDesign(self.values * factors[:, None], self.left * factors[:, None], self.right)

    def beside(self, other: Design) -> Design:
        if not isinstance(other, DenseDesign):
            p, q = self.shape[1], other.shape[1]
            return other.beside(self).take(np.roll(np.arange(p + q), p))
        (n, p), q = self.shape, other.shape[1]
        check_size(n * (p + q), f"A dense copy of {n:,} rows and {p + q:,} columns", "Use fewer columns.")
        out = np.empty((p + q, n))
        self.copy_columns(np.arange(p), out[:p])
        other.copy_columns(np.arange(q), out[p:])
        return DenseDesign(out.T, sq_norms=np.concatenate([self.sq_norms, other.sq_norms]))

    def partial_out(self, projection: Projection, *, consume: bool = False) -> DenseDesign:
        n, p = self.shape
        if projection.only_centres and not self.implicit:
            means, squares = self.moments
            if np.all((n * means**2 <= _MAX_CANCELLATION * squares) | (squares == 0)):
                centred = DenseDesign(self.values, projection.root[:, None], means[None], squares)
                centred._centred = True
                return centred
        source = self.to_dense()
        if consume and source.flags.writeable:
            out = source
            del self.values
        else:
            out = np.empty((n, p), order="F")
        step = max(4 * CHUNK_CELLS // max(n, 1), 8)
        for start in range(0, p, step):
            out[:, start : start + step] = projection.partial(source[:, start : start + step])
        return DenseDesign(out, sq_norms=column_dots(out, out))
