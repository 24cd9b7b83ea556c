"""Threaded products of a large CSR matrix with a few vectors.

These are bound by memory, not arithmetic. So the vectors are interleaved, which puts everything that
a stored entry touches in one cache line, and the values of a 0/1 matrix are never read.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from causalshrink.arrays import Floats, Ints, Mask, Matrix, aligned_zeros
from causalshrink.design.base import total
from causalshrink.runtime import in_threads, kernel, thread_count

LANES = 8
"""The float64 numbers in a cache line."""
_BLOCK_ROWS = 1 << 14


@intrinsic
def _add_row(context: Any, out: Any, i: Any, factor: Any, source: Any, j: Any, lanes: Any) -> Any:
    """out[i] += factor * source[j] as one vector operation, which numba does not find for so short a loop."""
    vector = ir.VectorType(ir.DoubleType(), len(lanes))

    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def row(position: int) -> Any:
            array = target.make_array(signature.args[position])(target, builder, arguments[position])
            offset = builder.mul(arguments[position + 1], ir.IntType(64)(len(lanes)))
            return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())

        into, taken, factors = row(0), row(3), vector(None)
        for lane in range(len(lanes)):
            factors = builder.insert_element(factors, arguments[2], ir.IntType(32)(lane))
        added = builder.fmul(factors, builder.load(taken, align=8))
        builder.store(builder.fadd(builder.load(into, align=8), added), into, align=8)

    return types.void(out, types.int64, types.float64, source, types.int64, lanes), generate


@kernel()
def _accumulate(
    starts: Ints, indices: Ints, data: Floats, source: Floats, out: Floats, transposed: bool, lanes: Any
) -> None:
    # The length of the tuple `lanes` is known when compiling. Empty `data` stands for all ones.
    row = np.empty(len(lanes))
    for i in range(len(starts) - 1):
        entries = range(np.uint64(starts[i]), np.uint64(starts[i + 1]))
        # A row of our own cannot overlap the arguments, so it stays in a register.
        row[:] = 0
        if transposed:
            _add_row(row, 0, 1.0, source, i, lanes)
            for entry in entries:
                _add_row(out, indices[entry], data[entry] if len(data) else 1.0, row, 0, lanes)
        else:
            for entry in entries:
                _add_row(row, 0, data[entry] if len(data) else 1.0, source, indices[entry], lanes)
            _add_row(out, i, 1.0, row, 0, lanes)


def _interleaved(rows: int, count: int) -> Floats:
    """Zeros for `count` vectors, padded to a power of two and aligned with the cache lines."""
    return aligned_zeros(rows, 1 << (count - 1).bit_length())


def _padded(vectors: Floats) -> Floats:
    out = _interleaved(*vectors.shape)
    out[:, : vectors.shape[1]] = vectors
    return out


def _by_lanes(product: Callable[..., Floats], vectors: Floats, *alike: Any) -> Floats:
    """Apply a product to at most LANES columns at a time."""
    matrix = vectors.reshape(len(vectors), -1)
    batches = (slice(start, start + LANES) for start in range(0, matrix.shape[1], LANES))
    parts = [product(matrix[:, batch], *(each[:, batch] for each in alike)) for batch in batches]
    result = np.ascontiguousarray(parts[0]) if len(parts) == 1 else np.hstack(parts)
    return result if vectors.ndim == 2 else result[:, 0]


class Rows:
    """A CSR matrix A; `ones` says that every stored value is 1."""

    def __init__(self, matrix: Matrix, *, ones: bool = False) -> None:
        self.n, self.p = matrix.shape
        arrays = matrix.indptr, matrix.indices, matrix.data[: 0 if ones else None]
        self._starts, self._indices, self._data = map(np.ascontiguousarray, arrays)

    def add(self, rows: slice, source: Floats, out: Floats, *, transposed: bool = False) -> None:
        """out += A[rows] @ source, or A[rows]' @ source, for interleaved vectors."""
        starts = self._starts[rows.start : rows.stop + 1]
        _accumulate(starts, self._indices, self._data, source, out, transposed, (0,) * out.shape[1])

    def shares(self) -> list[slice]:
        """A run of rows for each thread, with about as many entries in each."""
        entries = np.linspace(0, self._starts[-1], thread_count() + 1)[:-1].astype(self._starts.dtype)
        ends = [*np.searchsorted(self._starts, entries).tolist(), self.n]
        return [slice(*pair) for pair in itertools.pairwise(ends)]

    def times(self, vectors: Floats) -> Floats:
        """A @ vectors."""

        def product(batch: Floats) -> Floats:
            source, out = _padded(batch), _interleaved(self.n, batch.shape[1])
            in_threads(lambda rows: self.add(rows, source, out[rows]), self.shares())
            return out[:, : batch.shape[1]]

        return _by_lanes(product, vectors)

    def transposed_times(self, vectors: Floats) -> Floats:
        """A' @ vectors."""

        def product(batch: Floats) -> Floats:
            def part(share: slice) -> Floats:
                out = _interleaved(self.p, batch.shape[1])
                for rows in _blocks(share):
                    self.add(rows, _padded(batch[rows]), out, transposed=True)
                return out[:, : batch.shape[1]]

            return total(in_threads(part, self.shares()))

        return _by_lanes(product, vectors)


def _blocks(share: slice) -> list[slice]:
    starts = range(share.start, share.stop, _BLOCK_ROWS)
    return [slice(start, min(start + _BLOCK_ROWS, share.stop)) for start in starts]


def gram_product(values: Rows, left: Rows, right: Matrix, coefs: Floats, used: Mask | None) -> Floats:
    """X'(used ∘ X coefs) for X = values − left @ right, never holding more than a block of X coefs."""

    def product(batch: Floats, mask: Mask | None = None) -> Floats:
        count, terms = batch.shape[1], [(values, _padded(batch)), (left, _padded(-(right @ batch)))]

        def part(share: slice) -> tuple[Floats, ...]:
            outs = [_interleaved(matrix.p, count) for matrix, _ in terms]
            for rows in _blocks(share):
                fitted = _interleaved(rows.stop - rows.start, count)
                for matrix, source in terms:
                    matrix.add(rows, source, fitted)
                if mask is not None:
                    fitted[:, :count] *= mask[rows]
                for (matrix, _), out in zip(terms, outs, strict=True):
                    matrix.add(rows, fitted, out, transposed=True)
            return tuple(out[:, :count] for out in outs)

        stored, removed = total(in_threads(part, values.shares()))
        return stored - right.T @ removed

    return _by_lanes(product, coefs, *(() if used is None else (used,)))
