"""Type names shared by every layer."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
Matrix: TypeAlias = Any
"""A two-dimensional NumPy array or a SciPy sparse array."""
Variable: TypeAlias = Any
"""A column name, a list of names, a formula, or an array, Series, frame or sparse matrix."""
