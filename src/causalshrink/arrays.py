"""Type names shared by every layer, and arrays laid out for compiled loops."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.integer[Any]]
type Mask = NDArray[np.bool_]
type Matrix = Any
"""A two-dimensional NumPy array or a SciPy sparse array."""
type Variable = Any
"""A column name, a list of names, a formula, or an array, Series, frame or sparse matrix."""


def aligned_zeros(rows: int, width: int, dtype: Any = np.float64) -> Any:
    """A matrix that starts on a cache line. A vector load or store that straddles two costs double."""
    size = rows * width * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 64, np.uint8)
    return np.ndarray((rows, width), dtype, buffer, -buffer.ctypes.data % 64)


def padded_zeros(rows: int, width: int, dtype: Any = np.float64) -> Any:
    """`aligned_zeros` with rows lengthened to whole steps of a vectorised loop, which is slow on the rest."""
    return aligned_zeros(rows, width + -width % 32, dtype)
