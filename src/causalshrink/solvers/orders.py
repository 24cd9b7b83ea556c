"""The orders in which sweeps visit their columns.

Columns that share a common factor are the worst case for any one order, and changing it cures that.
Sweep t steps through m columns by `STRIDES[t % len(STRIDES)] % m`, which meets each of them once,
since a stride is one or a prime above any m. Kernels take the array as their argument `strides`.
"""

import numpy as np

from causalshrink.arrays import Ints, Matrix

_SHORT = 32
_PRIMES = [2654435761, 2246822519, 3266489917, 4294967291, 2147483647, 3367900313, 2971215073, 4093082899]

# Memory is quickest in order, and momentum needs a few sweeps that are alike.
STRIDES = np.array([1] * 6 + [prime for prime in _PRIMES for _ in range(4)])


def by_length(values: Matrix) -> tuple[Matrix, Ints | slice]:
    """A CSC matrix with its columns from short to long, if they are short on average, and their order.

    On a short column, a wrong guess at where its loop ends costs the processor more than the loop.
    """
    if values.nnz > _SHORT * values.shape[1]:
        return values, slice(None)
    order = np.argsort(np.minimum(np.diff(values.indptr), _SHORT).astype(np.uint8), kind="stable")
    return values[:, order], order
