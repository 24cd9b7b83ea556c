"""Compiled coordinate descent on sparse columns, for supports too large for a Gram matrix.

The design is S − left @ right. A point is one vector: b, right @ b, left'(y − Xb), and y − Sb. So
only the sparse part of the residual is stored, and an update costs the non-zeros of one column.

A gradient moves by at most its column's norm times the distance that the residual travels, so one
that was far below its bound need not be looked at for a while. CEILING holds a gradient's size when
it was last checked, less the norm times the distance travelled by then.
"""

import numpy as np
from numba.extending import register_jitable

from causalshrink.arrays import Floats, Ints
from causalshrink.runtime import kernel

Storage = tuple[Ints, Ints, Floats, Floats, Floats, Floats]
"""S in CSC form, with empty data for all ones; then right, left'S and left'X, each transposed."""

# The rows of `cols`. NOISE is a gradient's rounding error, and SLOPE its latest value.
L1, L2, NOISE, NORM, SLOPE, CEILING = range(6)
SWEEPS = 16
# Moving a column well before it violates its condition spares most levels a second full check.
_EARLY = 0.25


@register_jitable
def _dot(index: Ints, values: Floats, vector: Floats) -> float:
    """Σ values · vector[index], in two sums so that each addition need not wait for the last."""
    even, odd = 0.0, 0.0
    if len(values):
        for k in range(0, len(index) - 1, 2):
            even += values[k] * vector[index[k]]
            odd += values[k + 1] * vector[index[k + 1]]
    else:
        for k in range(len(index) // 4):
            even += vector[index[4 * k]] + vector[index[4 * k + 1]]
            odd += vector[index[4 * k + 2]] + vector[index[4 * k + 3]]
    for k in range(len(index) - len(index) % (2 if len(values) else 4), len(index)):
        even += (values[k] if len(values) else 1.0) * vector[index[k]]
    return even + odd


@register_jitable(error_model="numpy")
def _sweep(
    storage: Storage,
    cols: Floats,
    point: Floats,
    level: float,
    tolerance: float,
    near: float,
    travelled: float,
) -> tuple[float, float]:
    """Update the columns that matter at the level `near` or, if that is negative, check them all.

    Returns the largest violation met, in units of what is allowed, and the new distance travelled.
    """
    pointers, rows, data, right, cross, effect = storage
    p, q = right.shape
    beta, shift, along, residual = point[:p], point[p : p + q], point[p + q : p + 2 * q], point[p + 2 * q :]
    checking, worst = near < 0, 0.0
    for j in range(p):
        if cols[L1, j] == np.inf:
            continue
        l1, l2, norm = level * cols[L1, j], level * cols[L2, j], cols[NORM, j]
        if beta[j] == 0 and (
            cols[CEILING, j] + travelled * norm <= l1
            if checking
            else abs(cols[SLOPE, j]) < near * cols[L1, j]
        ):
            continue
        index, values = rows[pointers[j] : pointers[j + 1]], data[pointers[j] : pointers[j + 1]]
        slope = _dot(index, values, residual)
        for k in range(q):
            slope += cross[j, k] * shift[k] - right[j, k] * along[k]
        cols[SLOPE, j] = slope
        if checking:
            cols[CEILING, j] = abs(slope) - travelled * norm
        violation = abs(slope - l2 * beta[j] - np.sign(beta[j]) * l1) if beta[j] else abs(slope) - l1
        violation /= tolerance * l1 + cols[NOISE, j]
        worst = max(worst, violation)
        if violation <= (1.0 if checking else _EARLY):
            continue
        pull = slope + norm * norm * beta[j]
        step = np.sign(pull) * max(abs(pull) - l1, 0.0) / (norm * norm + l2) - beta[j]
        beta[j] += step
        travelled += abs(step) * norm
        if len(data):
            for k in range(len(index)):
                residual[index[k]] -= step * values[k]
        else:
            for k in range(len(index)):
                residual[index[k]] -= step
        for k in range(q):
            shift[k] += step * right[j, k]
            along[k] -= step * effect[j, k]
    return worst, travelled


@register_jitable(fastmath={"reassoc"})
def _move_anchor(anchor: Floats, point: Floats, p: int, left_gram: Floats) -> float:
    """Move the anchor to the point. Returns the distance between their residuals."""
    q, square = len(left_gram), 0.0
    for i in range(p + 2 * q, len(point)):
        square += (point[i] - anchor[i]) ** 2
        anchor[i] = point[i]
    square *= 1 + 1e-8
    for k in range(q):
        pull = 2 * (point[p + q + k] - anchor[p + q + k])
        for m in range(q):
            pull -= left_gram[k, m] * (point[p + m] - anchor[p + m])
        square += (point[p + k] - anchor[p + k]) * pull
    for i in range(p, p + 2 * q):
        anchor[i] = point[i]
    return max(square, 0.0) ** 0.5


# No reassociation: it would turn the sums into vector gathers, which are slower than plain loads.
@kernel(error_model="numpy")
def settle(
    storage: Storage,
    cols: Floats,
    left_gram: Floats,
    anchor: Floats,
    travelled: float,
    point: Floats,
    level: float,
    tolerance: float,
    near: float,
) -> tuple[bool, float]:
    """Sweep until no column has to move, or SWEEPS times. Returns which, and the distance travelled."""
    worst, previous = np.inf, 0.0
    for _ in range(SWEEPS):
        # At the present rate, would another sweep of the likely columns find anything?
        if worst * worst > max(previous, 1.0):
            found = _sweep(storage, cols, point, level, tolerance, near, travelled)[0]
            previous, worst = found if worst == np.inf else worst, found
            continue
        travelled += _move_anchor(anchor, point, cols.shape[1], left_gram)
        worst, travelled = _sweep(storage, cols, point, level, tolerance, -1.0, travelled)
        if worst <= 1:
            return True, travelled
        _move_anchor(anchor, point, cols.shape[1], left_gram)
    return False, travelled


@kernel()
def extend(before: Floats, point: Floats, reach: float) -> None:
    """Move the point on by `reach` times its step from `before`, and leave in `before` where it was."""
    for i in range(len(point)):
        before[i], point[i] = point[i], point[i] + reach * (point[i] - before[i])
