"""Compiled coordinate descent for the lasso and elastic net on dense columns, in single precision.

Column j has unit length and is row j of `rows`. An update reads the column and the residual, where
the Gram solver would read a row as long as the working set. Every loop takes four distant columns
at once, since memory delivers four streams faster than one.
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
_DAMPING = 1.35


@_inner
def _four(rows: Any, some: Ints, k: int, gap: int) -> tuple[Any, Any, Any, Any]:
    """The column at place k, and three more at equal gaps. Past the end, the last is repeated."""
    last = len(some) - 1
    b, c, d = min(k + gap, last), min(k + 2 * gap, last), min(k + 3 * gap, last)
    return rows[some[k]], rows[some[b]], rows[some[c]], rows[some[d]]


@_inner
def _violation(cols: Floats, level: float, u: Floats, j: int) -> float:
    """As a share of the column's penalty."""
    l1, slope = level * cols[UNIT_L1, j], cols[SLOPE, j] - level * cols[UNIT_L2, j] * u[j]
    return (abs(slope - copysign(l1, u[j])) if u[j] else abs(slope) - l1) * (1 / l1)


@_inner
def _update(
    cols: Floats, near: Ints, level: float, least: float, u: Floats, k: int, slope: Any, worst: float
) -> tuple[Any, float]:
    """Move the column at place k if its violation exceeds `least`. Returns the step and the new `worst`."""
    if k >= len(near):
        return np.float32(0), worst
    j = near[k]
    cols[SLOPE, j], pull = slope, slope + _DAMPING * u[j]
    violation = _violation(cols, level, u, j)
    new = copysign(max(abs(pull) - level * cols[UNIT_L1, j], 0.0), pull)
    new = new * (1 / (_DAMPING + level * cols[UNIT_L2, j])) if violation > least else u[j]
    step, u[j] = np.float32(new - u[j]), new
    return step, max(worst, violation)


@_inner
def _sweep(
    rows: Any, residual: Any, cols: Floats, near: Ints, level: float, least: float, u: Floats, stride: int
) -> float:
    """Update the columns whose violation exceeds `least`. Returns the worst met."""
    task, worst, gap = (cols, near, level, least, u), 0.0, (len(near) + 3) // 4
    k, stride = gap - 1, stride % max(gap, 1)
    for _ in range(gap):
        k += stride - gap * (k + stride >= gap)
        # The columns' overlaps correct each gradient for the steps taken since it was read.
        a, b, c, d = _four(rows, near, k, gap)
        on_a = on_b = on_c = on_d = ab = ac = ad = bc = bd = cd = np.float32(0)
        for i in range(len(a)):
            xa, xb, xc, xd, e = a[i], b[i], c[i], d[i], residual[i]
            on_a, on_b, on_c, on_d = on_a + xa * e, on_b + xb * e, on_c + xc * e, on_d + xd * e
            ab, ac, ad = ab + xa * xb, ac + xa * xc, ad + xa * xd
            bc, bd, cd = bc + xb * xc, bd + xb * xd, cd + xc * xd
        by_a, worst = _update(*task, k, on_a, worst)
        by_b, worst = _update(*task, k + gap, on_b - by_a * ab, worst)
        by_c, worst = _update(*task, k + 2 * gap, on_c - by_a * ac - by_b * bc, worst)
        by_d, worst = _update(*task, k + 3 * gap, on_d - by_a * ad - by_b * bd - by_c * cd, worst)
        for i in range(len(a)):
            residual[i] -= by_a * a[i] + by_b * b[i] + by_c * c[i] + by_d * d[i]
    return worst


@_inner
def _check(rows: Any, residual: Any, cols: Floats, some: Ints, level: float, most: float, u: Floats) -> float:
    """Read some columns' gradients until a violation exceeds `most`. Returns the worst met."""
    worst, gap = 0.0, (len(some) + 3) // 4
    for k in range(gap):
        a, b, c, d = _four(rows, some, k, gap)
        on_a = on_b = on_c = on_d = np.float32(0)
        for i in range(len(a)):
            e = residual[i]
            on_a, on_b, on_c, on_d = on_a + a[i] * e, on_b + b[i] * e, on_c + c[i] * e, on_d + d[i] * e
        for place in range(k, len(some), gap):
            cols[SLOPE, some[place]], on_a, on_b, on_c = on_a, on_b, on_c, on_d
            worst = max(worst, _violation(cols, level, u, some[place]))
        if worst > most:
            break
    return worst


@_inner
def _restart(rows: Any, obs: Any, exact: Floats, near: Ints, u: Floats) -> None:
    for i in range(len(exact)):
        exact[i] = obs[Y, i]
    gap = (len(near) + 3) // 4
    for k in range(gap):
        a, b, c, d = _four(rows, near, k, gap)
        by_a = by_b = by_c = by_d = 0.0
        for place in range(k, k + 4 * gap, gap):
            by_a, by_b, by_c, by_d = by_b, by_c, by_d, u[near[place]] if place < len(near) else 0.0
        for i in range(len(a)):
            exact[i] -= by_a * a[i] + by_b * b[i] + by_c * c[i] + by_d * d[i]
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
    momentum = streak / (streak + 4)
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
    strides: Ints,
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
        worst = _sweep(
            rows, residual, cols, near, level, _SETTLED * tolerance, u, strides[sweeps % len(strides)]
        )
        if tolerance < worst <= _CLOSE * tolerance:
            worst = _check(rows, residual, cols, near, level, tolerance, u)
        if worst <= tolerance:
            # Thousands of tiny steps round the residual the same way, so the verdict needs it afresh.
            _restart(rows, obs, exact, near, u)
            worst, objective = _check(rows, residual, cols, near, level, tolerance, u), -np.inf
        if worst <= tolerance or sweeps == 1:
            if max(worst, _check(rows, residual, cols, far, level, np.inf, u)) <= tolerance:
                return sweeps
            count, objective = _sort(cols, level, u, order), -np.inf
        streak, objective = _push(obs, cols, level, u, streak, objective)
    return patience + 1
