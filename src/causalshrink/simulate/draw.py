"""What every simulated design returns, and the covariates that most of them share."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from causalshrink.arrays import Floats
from causalshrink.checks import check_count, check_number, check_seed
from causalshrink.runtime import check_size

Seed = int | np.random.Generator


def seeded(random_state: Seed) -> np.random.Generator:
    """The generator given, or a new one with the seed given."""
    given = isinstance(random_state, np.random.Generator)
    return np.random.default_rng(random_state if given else check_seed(random_state))


@dataclass(frozen=True, eq=False)
class Draw:
    """One simulated data set: call `estimator(**draw.arguments)` and compare with `draw.effect`."""

    arguments: dict[str, Any]
    effect: float


def correlated_normals(n: int, p: int, correlation: float = 0.5, random_state: Seed = 0) -> Floats:
    """n rows of standard normals, with columns j and k correlated `correlation`^|j − k|."""
    check_number("correlation", correlation, -1, 1)
    check_size(2 * check_count("n", n) * check_count("p", p), f"Drawing {n:,} × {p:,} numbers", "Use fewer.")
    columns = seeded(random_state).standard_normal((p, n))
    columns[1:] *= np.sqrt(1 - correlation**2)
    for j in range(1, p):
        columns[j] += correlation * columns[j - 1]
    return np.ascontiguousarray(columns.T)
