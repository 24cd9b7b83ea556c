"""What every simulated design returns, and the covariates that most of them share."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from causalshrink.arrays import Floats

Seed = int | np.random.Generator


@dataclass(frozen=True, eq=False)
class Draw:
    """One simulated data set: call `estimator(**draw.arguments)` and compare with `draw.effect`."""

    arguments: dict[str, Any]
    effect: float


def correlated_normals(n: int, p: int, correlation: float = 0.5, random_state: Seed = 0) -> Floats:
    """n rows of standard normals, with columns j and k correlated `correlation`^|j − k|."""
    columns = np.random.default_rng(random_state).standard_normal((p, n))
    columns[1:] *= np.sqrt(1 - correlation**2)
    for j in range(1, p):
        columns[j] += correlation * columns[j - 1]
    return np.ascontiguousarray(columns.T)
