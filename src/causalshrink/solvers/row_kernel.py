"""Compiled coordinate descent for the elastic net on short dense columns, in single precision.

Column j has unit length and is row j of `rows`. An update reads the column and the residual, where
the Gram solver would read a row as long as the working set.
"""

from math import copysign
from typing import Any

import numpy as np
from numba.extending import register_jitable

from causalshrink.arrays import Floats, Ints
from causalshrink.runtime import kernel

_OPTIONS = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "_nrt": False}
_inner = register_jitable(forceinline=True, **_OPTIONS)

# The rows of `cols`. The caller fills the first two, and SLOPE keeps each column's latest gradient.
UNIT_L1, UNIT_L2, SLOPE, LAST, COLS_ROWS = range(5)
# The rows of `obs`. The caller fills the first.
Y, RESIDUAL, LAST_RESIDUAL, OBS_ROWS = range(4)

# In units of the tolerance: a column is left alone within the first, and checks begin within the second.
_SETTLED, _CLOSE = 0.6, 2.5
# A column that is out is swept only if its gradient was at least this share of what lets it in.
_NEAR = 0.975
# A full step lets the first columns take up a change that belongs to many, which later sweeps must undo.
_DAMPING = 1.6


@_inner
def _dot(row: Any, residual: Any) -> Any:
    total = np.float32(0)
    for i in range(len(row)):
        total += row[i] * residual[i]
    return total


@_inner
def _violation(cols: Floats, level: float, u: Floats, j: int) -> float:
    """As a share of the column's penalty."""
    l1, slope = level * cols[UNIT_L1, j], cols[SLOPE, j] - level * cols[UNIT_L2, j] * u[j]
    return (abs(slope - copysign(l1, u[j])) if u[j] else abs(slope) - l1) * (1 / l1)


@_inner
def _sweep(
    rows: Any, residual: Any, cols: Floats, near: Ints, level: float, least: float, u: Floats
) -> float:
    """Update the columns whose violation exceeds `least`. Returns the worst met."""
    worst, last, zero = 0.0, len(near) - 1, np.float32(0)
    first, second = rows[near[0]], rows[near[min(1, last)]]
    slope, ahead, overlap = _dot(first, residual), _dot(second, residual), _dot(first, second)
    for k in range(len(near)):
        j, first, second = near[k], rows[near[min(k + 1, last)]], rows[near[min(k + 2, last)]]
        cols[SLOPE, j], pull = slope, slope + _DAMPING * u[j]
        violation = _violation(cols, level, u, j)
        new = copysign(max(abs(pull) - level * cols[UNIT_L1, j], 0.0), pull)
        new = new * (1 / (_DAMPING + level * cols[UNIT_L2, j])) if violation > least else u[j]
        step, row, u[j], worst = np.float32(new - u[j]), rows[j], new, max(worst, violation)
        # Each gradient is read a step early and corrected, so the processor need not wait for its sum.
        slope, ahead, overlap = ahead - step * overlap, zero, zero
        for i in range(len(row)):
            moved = residual[i] - step * row[i]
            residual[i], ahead, overlap = moved, ahead + second[i] * moved, overlap + first[i] * second[i]
    return worst


@_inner
def _holds(rows: Any, residual: Any, cols: Floats, some: Ints, level: float, most: float, u: Floats) -> bool:
    for j in some:
        cols[SLOPE, j] = _dot(rows[j], residual)
        if _violation(cols, level, u, j) > most:
            return False
    return True


@_inner
def _restart(rows: Any, obs: Any, exact: Floats, near: Ints, u: Floats) -> None:
    for i in range(len(exact)):
        exact[i] = obs[Y, i]
    for j in near:
        row, step = rows[j], u[j]
        for i in range(len(row) if step else 0):
            exact[i] -= step * row[i]
    for i in range(len(exact)):
        obs[RESIDUAL, i] = exact[i]


@_inner
def _sort(cols: Floats, level: float, u: Floats, order: Ints) -> int:
    """Put the columns worth sweeping first in `order`, and return their number."""
    count, stop = 0, len(u) - 1
    for j in range(len(u)):
        near = (u[j] != 0) | (abs(cols[SLOPE, j]) >= _NEAR * level * cols[UNIT_L1, j])
        order[count] = order[stop] = j
        count, stop = count + near, stop - 1 + near
    return count


@_inner
def _push(obs: Any, cols: Floats, level: float, u: Floats, streak: int, before: float) -> tuple[int, float]:
    """Add Nesterov's momentum. Returns how many sweeps in a row have lowered the objective, and its value."""
    value, residual, last_residual, last = 0.0, obs[RESIDUAL], obs[LAST_RESIDUAL], cols[LAST]
    for i in range(len(residual)):
        value += np.float64(residual[i]) ** 2 / 2
    for j in range(len(u)):
        value += level * (cols[UNIT_L1, j] * abs(u[j]) + cols[UNIT_L2, j] * u[j] * u[j] / 2)
    streak = streak + 1 if value < before else 0
    momentum = streak / (streak + 5)
    for j in range(len(u)):
        u[j], last[j] = u[j] + momentum * (u[j] - last[j]), u[j]
    for i in range(len(residual)):
        residual[i], last_residual[i] = residual[i] + momentum * (residual[i] - last_residual[i]), residual[i]
    return streak, value


@kernel(**_OPTIONS)
def settle(
    rows: Any,
    obs: Any,
    cols: Floats,
    order: Ints,
    exact: Floats,
    level: float,
    tolerance: float,
    patience: int,
    u: Floats,
) -> int:
    """Sweep until no column's violation exceeds `tolerance`; returns how many sweeps it took.

    A result above `patience` means failure. `order` and `exact` are scratch, as long as `u` and a row.
    """
    residual, count = obs[RESIDUAL], _sort(cols, level, u, order)
    _restart(rows, obs, exact, order[:count], u)
    streak, objective = 0, -np.inf
    for sweeps in range(1, patience + 1):
        near, far = order[:count], order[count:]
        worst = _sweep(rows, residual, cols, near, level, _SETTLED * tolerance, u) if count else 0.0
        close = worst <= tolerance or (
            worst <= _CLOSE * tolerance and _holds(rows, residual, cols, near, level, tolerance, u)
        )
        if close:
            # Thousands of tiny steps round the residual the same way, so the verdict needs it afresh.
            _restart(rows, obs, exact, near, u)
            close, objective = _holds(rows, residual, cols, near, level, tolerance, u), -np.inf
        if close or sweeps == 1:
            for j in far:
                cols[SLOPE, j] = _dot(rows[j], residual)
                close &= _violation(cols, level, u, j) <= tolerance
            if close:
                return sweeps
            count, objective = _sort(cols, level, u, order), -np.inf
        streak, objective = _push(obs, cols, level, u, streak, objective)
    return patience + 1
