"""The orders in which sweeps visit their columns.

Columns that share a common factor are the worst case for any one order, and changing it cures that.
Sweep t steps through m columns by `STRIDES[t % len(STRIDES)] % m`, which meets each of them once,
since a stride is one or a prime above any m. Kernels take the array as their argument `strides`.
"""

import numpy as np

from causalshrink.arrays import Ints

_PRIMES = [2654435761, 2246822519, 3266489917, 4294967291, 2147483647, 3367900313, 2971215073, 4093082899]

# Memory is quickest in order, and momentum needs a few sweeps that are alike.
STRIDES = np.array([1] * 6 + [prime for prime in _PRIMES for _ in range(4)])


def by_length(pointers: Ints) -> Ints:
    """The columns of a CSC matrix from short to long, and below them room for a selection.

    On a short column, a wrong guess at where its loop ends costs the processor more than the loop.
    """
    lengths = np.minimum(np.diff(pointers), 32).astype(np.uint8)
    return np.tile(np.argsort(lengths, kind="stable").astype(np.uint64), (2, 1))
