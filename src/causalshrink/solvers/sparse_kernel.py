"""Compiled coordinate descent on sparse columns, for supports too large for a Gram matrix.

The design is S − left @ right. A point is one vector: b, right @ b, left'(y − Xb), and y − Sb. So
only the sparse part of the residual is stored, and an update costs the non-zeros of one column.

A gradient moves by at most its column's norm times the distance that the residual travels, so one
that was far below its bound need not be looked at for a while. CEILING holds a gradient's size when
it was last checked, less the norm times the distance travelled by then.
"""

from math import copysign

import numpy as np
from numba.extending import register_jitable

from causalshrink.arrays import Floats, Ints
from causalshrink.runtime import kernel

# No reassociation: it would turn the sums into vector gathers, which are slower than plain loads.
_OPTIONS = {"fastmath": {"contract"}, "error_model": "numpy", "_nrt": False}
_inner = register_jitable(forceinline=True, **_OPTIONS)

Storage = tuple[Ints, Ints, Floats, Floats, Floats, Floats]
"""S in CSC form, with empty data for all ones; then right, left'S and left'X, each transposed."""

# The rows of `cols`. NOISE is a gradient's rounding error, and SLOPE its latest value.
L1, L2, NOISE, NORM, SLOPE, CEILING = range(6)
# Moving a column well before it violates its condition spares most levels a second full check. A short
# one that is in costs less to move every time than to decide about.
_EARLY, _SHORT = 0.35, 32
# After the plain sweeps, a column that is out is swept only within this share of what lets it in.
_PLAIN_SWEEPS, _NEAR = 2, 0.98
# Momentum starts afresh after this many sweeps without progress.
_IDLE = 20


@_inner
def _dot(storage: Storage, j: int, vector: Floats) -> float:
    """Column j of S times a vector, in several sums so that each addition need not wait for the last."""
    pointers, rows, data = storage[:3]
    k, stop, one, two = np.uint64(pointers[j]), np.uint64(pointers[j + 1]), np.uint64(1), np.uint64(2)
    even = odd = 0.0
    if len(data):
        while k + one < stop:
            even, odd = even + data[k] * vector[rows[k]], odd + data[k + one] * vector[rows[k + one]]
            k += two
        return even + odd + (data[k] * vector[rows[k]] if k < stop else 0.0)
    while k + two + one < stop:
        even += vector[rows[k]] + vector[rows[k + one]]
        odd += vector[rows[k + two]] + vector[rows[k + two + one]]
        k += two + two
    while k < stop:
        even, k = even + vector[rows[k]], k + one
    return even + odd


@_inner
def _sweep(
    storage: Storage,
    cols: Floats,
    some: Ints,
    stride: int,
    point: Floats,
    last: Floats,
    level: float,
    tolerance: float,
    travelled: float,
) -> tuple[float, float, float]:
    """Update some columns. If `travelled` is not negative this is a check, which moves only violators.

    Returns the largest violation met, in units of what is allowed; the steps' agreement with the move
    from `last`; and the new distance travelled.
    """
    pointers, rows, data, right, cross, effect = storage
    (p, q), count = right.shape, len(some)
    beta, shift, along, residual = point[:p], point[p : p + q], point[p + q : p + 2 * q], point[p + 2 * q :]
    checking, worst, onward, place, stride = travelled >= 0, 0.0, 0.0, count - 1, stride % max(count, 1)
    for _ in range(count):
        place += stride - count * (place + stride >= count)
        j = some[np.uint64(place)]
        l1, l2, norm = level * cols[L1, j], level * cols[L2, j], cols[NORM, j]
        slope = _dot(storage, j, residual)
        for k in range(q):
            slope += cross[j, k] * shift[k] - right[j, k] * along[k]
        cols[SLOPE, j] = slope
        if checking:
            cols[CEILING, j] = abs(slope) - travelled * norm
        violation = abs(slope - l2 * beta[j] - copysign(l1, beta[j])) if beta[j] else abs(slope) - l1
        violation *= 1 / (tolerance * l1 + cols[NOISE, j])
        worst = max(worst, violation)
        eager = (beta[j] != 0) & (pointers[j + 1] - pointers[j] <= _SHORT)
        if violation <= (1.0 if checking else 0.0 if eager else _EARLY):
            continue
        curvature = norm * norm
        pull = slope + curvature * beta[j]
        step = copysign(max(abs(pull) - l1, 0.0), pull) * (1 / (curvature + l2)) - beta[j]
        beta[j] += step
        onward, travelled = onward + step * curvature * (beta[j] - last[j]), travelled + abs(step) * norm
        for k in range(np.uint64(pointers[j]), np.uint64(pointers[j + 1])):
            residual[rows[k]] -= step * data[k] if len(data) else step
        for k in range(q):
            shift[k] += step * right[j, k]
            along[k] -= step * effect[j, k]
    return worst, onward, travelled


@_inner
def _likely(cols: Floats, beta: Floats, level: float, order: Ints) -> int:
    """List in `order` the columns that are in, or whose last gradient would let them in at this level."""
    count = 0
    for j in range(cols.shape[1]):
        order[count] = j
        count += (beta[j] != 0) | (abs(cols[SLOPE, j]) >= level * cols[L1, j])
    return count


@_inner
def _due(cols: Floats, beta: Floats, level: float, travelled: float, order: Ints) -> int:
    """List in `order` the columns that are in, or whose gradient could have reached its bound."""
    count = 0
    for j in range(cols.shape[1]):
        order[count] = j
        count += (beta[j] != 0) | (cols[CEILING, j] + travelled * cols[NORM, j] > level * cols[L1, j])
    return count


@_inner
def _push(point: Floats, last: Floats, some: Ints, p: int, momentum: float) -> None:
    for j in some:
        point[j], last[j] = point[j] + momentum * (point[j] - last[j]), point[j]
    now, before = point[p:], last[p:]
    for i in range(len(now)):
        now[i], before[i] = now[i] + momentum * (now[i] - before[i]), now[i]


@register_jitable(fastmath={"reassoc"}, _nrt=False)
def _move_anchor(anchor: Floats, point: Floats, p: int, left_gram: Floats) -> float:
    """Move the anchor to the point. Returns the distance between their residuals."""
    q, square = len(left_gram), 0.0
    now, before = point[p + 2 * q :], anchor[p + 2 * q :]
    for i in range(len(now)):
        square, before[i] = square + (now[i] - before[i]) ** 2, now[i]
    square *= 1 + 1e-8
    for k in range(q):
        pull = 2 * (point[p + q + k] - anchor[p + q + k])
        for m in range(q):
            pull -= left_gram[k, m] * (point[p + m] - anchor[p + m])
        square += (point[p + k] - anchor[p + k]) * pull
    for i in range(p, p + 2 * q):
        anchor[i] = point[i]
    return max(square, 0.0) ** 0.5


@kernel(**_OPTIONS)
def settle(
    storage: Storage,
    cols: Floats,
    left_gram: Floats,
    anchor: Floats,
    last: Floats,
    order: Ints,
    strides: Ints,
    travelled: float,
    point: Floats,
    level: float,
    tolerance: float,
    near: float,
    sweeps: int,
) -> tuple[bool, float]:
    """Sweep until no column has to move, or `sweeps` times. Returns which, and the distance travelled.

    The first sweeps take the columns that matter at the level `near`. `last` and `order` are scratch, as
    long as a point and as b.
    """
    p, worst, streak, checking = cols.shape[1], np.inf, 0, False
    count, least, idle = _likely(cols, point, near, order), np.inf, 0
    for done in range(sweeps):
        if checking:
            travelled += _move_anchor(anchor, point, p, left_gram)
            count = _due(cols, point, level, travelled, order)
        stride = strides[0 if checking else done % len(strides)]
        task = point, last, level, tolerance, travelled if checking else -np.inf
        earlier, (worst, onward, distance) = worst, _sweep(storage, cols, order[:count], stride, *task)
        if checking and worst <= 1:
            return True, travelled
        if checking:
            travelled = distance
            _move_anchor(anchor, point, p, left_gram)
        if checking or done == _PLAIN_SWEEPS:
            count, streak = _likely(cols, point, _NEAR * level, order), 0
        # At the present rate, would another sweep of the likely columns find anything?
        checking = worst * worst <= max(earlier if done else 0.0, 1.0)
        if done >= _PLAIN_SWEEPS and not checking and done + 1 < sweeps:
            # Nesterov's momentum lasts while the sweeps agree with it, and violations keep shrinking.
            least, idle = (worst, 0) if worst < 0.95 * least or streak == 0 else (least, idle + 1)
            streak = streak if onward > 0 and idle < _IDLE else 0
            _push(point, last, order[:count], p, streak / (streak + 1))
            streak += 1
    return False, travelled


@kernel()
def extend(before: Floats, point: Floats, reach: float) -> None:
    """Move the point on by `reach` times its step from `before`, and leave in `before` where it was."""
    for i in range(len(point)):
        before[i], point[i] = point[i], point[i] + reach * (point[i] - before[i])
