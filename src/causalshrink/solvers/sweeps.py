"""Lasso paths by sweeping sparse columns, where the support is too large for Gram blocks to pay."""

import numpy as np

from causalshrink.arrays import Floats, Mask
from causalshrink.runtime import checkpoint
from causalshrink.solvers.gram_kernel import ROUNDING
from causalshrink.solvers.lasso import Weights, not_converged
from causalshrink.solvers.regression import Regression
from causalshrink.solvers.sparse_kernel import sweep_columns

# Past this many columns a Gram block is no way out of slow convergence.
_MAX_GRAM_SUPPORT = 6000
_PATIENCE = 150
_MAX_SWEEPS = 100_000


def sweep_path(
    regression: Regression,
    weights: Weights,
    usable: Mask,
    levels: Floats,
    tolerance: float,
    beta: Floats,
    out: Floats,
) -> int:
    """Solve levels in turn, updating `beta` and filling the rows of `out`. Returns how many.

    It stops early if the design has no sparse columns, or is so ill-conditioned that Gram blocks
    will do better.
    """
    stored = regression.columns.design.sparse_columns()
    if stored is None:
        return 0
    values, left, right = stored
    cross = values.T @ left
    low_rank = [np.ascontiguousarray(part) for part in (right.T, cross, cross - right.T @ (left.T @ left))]
    data = values.data[:0] if np.all(values.data == 1) else values.data
    storage = values.indptr.astype(np.int64), values.indices.astype(np.uint32), data.copy()
    sq_norms = regression.columns.sq_norms.copy()
    residual = regression.y - values @ beta
    state = np.array([right @ beta, left.T @ (residual + left @ (right @ beta))])
    gradient, everything = np.zeros(len(beta)), np.flatnonzero(usable)
    unit_l1, rounding = (
        np.where(usable, weights.l1 / 2, 0),
        50 * ROUNDING * np.sqrt(regression.yty * sq_norms),
    )
    for done, level in enumerate(levels):
        l1, l2 = level * unit_l1, level * weights.l2
        # A violation met in a sweep is corrected there; later updates bring back only part of it.
        slack = tolerance * l1 + rounding
        visit = everything
        for sweeps in range(_MAX_SWEEPS + 1):
            checkpoint()
            worst = sweep_columns(
                *storage, *low_rank, sq_norms, l1, l2, slack, visit, beta, residual, state, gradient
            )
            if worst <= 1 and visit is everything:
                break
            visit = everything if worst <= 8 else np.flatnonzero(beta)
            if sweeps == _PATIENCE and np.count_nonzero(beta) <= _MAX_GRAM_SUPPORT:
                return done
        else:
            raise not_converged(level)
        out[done] = beta
    return len(levels)
