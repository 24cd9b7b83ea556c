"""The compiled solver for ½ b'Gb − c'b + level · Σ (l1ⱼ |bⱼ| + ½ l2ⱼ bⱼ²) on a Gram matrix G.

Coordinate descent, with momentum, is cheap while columns are nearly orthogonal. When it slows, an
active-set method takes over: it solves the optimality conditions on the support exactly, with a
Cholesky factor that is updated as columns enter and leave, and carried from one level to the next.

The factor is lower triangular, and its row k is column `order[k]`. All scratch vectors are rows of
one array `v` that the caller allocates: every NumPy function used here would lengthen the first
compilation.
"""

from math import copysign, inf, sqrt
from typing import Any

import numpy as np
from numba.extending import register_jitable

from causalshrink.arrays import Floats, Ints
from causalshrink.runtime import kernel, lapack_routine

# Nothing here allocates, and counting references would slow both compiling and running.
_OPTIONS = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "_nrt": False}
_inner = register_jitable(**_OPTIONS)

ROUNDING = 2e-14
"""A gradient is trusted to this share of the terms that it is a difference of."""

# The caller fills the first four rows of `v`. GRADIENT is c − Gb, and SLACK the violation allowed.
SCRATCH_ROWS = 18
XTY, UNIT_L1, UNIT_L2, BETA, GRADIENT, L1, L2, SLACK, NORM = range(9)
SIGN, MEMBER, DIRECTION, COSINE, SINE, OLD_BETA, OLD_GRADIENT, LAST_BETA, LAST_GRADIENT = range(
    9, SCRATCH_ROWS
)

# The entries of `state`: the factor's size, the rounds spent on this level, and LAPACK's arguments.
SIZE, ROUNDS, _ORDER, _STRIDE, _FAILED, _UPPER = range(6)

_SINGULAR = 1e-13
_ENTRIES_PER_ROUND = 12
_WORK_PER_CALL = 2e9
# Momentum would only disturb sweeps that converge quickly by themselves.
_PLAIN_SWEEPS, _MAX_MOMENTUM = 2, 0.85
# LAPACK factorises about this many times as fast as adding one row after another does.
_LAPACK_SPEED = 4

_dpotrf = lapack_routine("dpotrf", 5)


def new_state(size: int) -> Any:
    """The integers that `solve_levels` carries from call to call, given the size of the factor so far."""
    return np.array([size, 0, 0, 0, 0, int.from_bytes(b"UUUU")], dtype=np.int32)


@_inner
def _subtract(target: Floats, factor: float, row: Floats, length: int) -> None:
    for k in range(length):
        target[k] -= factor * row[k]


@_inner
def _refresh(gram: Floats, v: Floats) -> None:
    for k in range(len(gram)):
        v[GRADIENT, k] = v[XTY, k]
    for j in range(len(gram)):
        if v[BETA, j] != 0:
            _subtract(v[GRADIENT], v[BETA, j], gram[j], len(gram))


@_inner
def _violation(v: Floats, j: int) -> float:
    if v[BETA, j] == 0:
        return abs(v[GRADIENT, j]) - v[L1, j]
    return abs(v[GRADIENT, j] - v[L2, j] * v[BETA, j] - copysign(v[L1, j], v[BETA, j]))


@_inner
def _sweep(gram: Floats, v: Floats, stride: int) -> int:
    """Update each coordinate that is not nearly optimal. Returns how many moved."""
    moved, j, stride = 0, len(gram) - 1, stride % len(gram)
    for _ in range(len(gram)):
        j += stride - len(gram) * (j + stride >= len(gram))
        if _violation(v, j) > 0.7 * v[SLACK, j]:
            pull = v[GRADIENT, j] + gram[j, j] * v[BETA, j]
            new = (pull - copysign(v[L1, j], pull)) / (gram[j, j] + v[L2, j]) if abs(pull) > v[L1, j] else 0.0
            _subtract(v[GRADIENT], new - v[BETA, j], gram[j], len(gram))
            v[BETA, j] = new
            moved += 1
    return moved


@_inner
def _push(v: Floats, streak: int, before: float) -> tuple[int, float]:
    """Add Nesterov's momentum. Returns how many sweeps in a row have lowered the objective, and its value."""
    beta, gradient, value = v[BETA], v[GRADIENT], 0.0
    for j in range(len(beta)):
        value += v[L1, j] * abs(beta[j]) + beta[j] * (v[L2, j] * beta[j] - v[XTY, j] - gradient[j]) / 2
    streak = streak + 1 if value < before else 0
    momentum = min(streak / (streak + 2), _MAX_MOMENTUM)
    for row in range(2):  # Each gradient's row follows its coefficients'.
        now, last = v[BETA + row], v[LAST_BETA + row]
        for j in range(len(now)):
            now[j], last[j] = now[j] + momentum * (now[j] - last[j]) if streak else now[j], now[j]
    return streak, value


@_inner
def _forward(factor: Floats, size: int, x: Floats) -> None:
    for i in range(size):
        row, value = factor[i], 0.0
        for k in range(i):
            value += row[k] * x[k]
        x[i] = (x[i] - value) / row[i]


@_inner
def _backward(factor: Floats, size: int, x: Floats) -> None:
    for i in range(size - 1, -1, -1):
        x[i] /= factor[i, i]
        _subtract(x, x[i], factor[i], i)


@_inner
def _remove(factor: Floats, order: Ints, size: int, position: int, v: Floats) -> None:
    """Delete a row of the factor and restore its shape with Givens rotations."""
    v[MEMBER, order[position]] = 0
    cosines, sines = v[COSINE, position:], v[SINE, position:]
    for i in range(position, size - 1):
        order[i] = order[i + 1]
        for k in range(position):
            factor[i, k] = factor[i + 1, k]
        row, below = factor[i, position:], factor[i + 1, position + 1 :]
        carried, last = factor[i + 1, position], i - position
        for k in range(last):
            row[k] = cosines[k] * carried + sines[k] * below[k]
            carried = cosines[k] * below[k] - sines[k] * carried
        row[last] = sqrt(carried * carried + below[last] * below[last])
        cosines[last], sines[last] = carried / row[last], below[last] / row[last]


@_inner
def _advance(order: Ints, size: int, direction: Floats, step: float, v: Floats) -> tuple[float, int]:
    """Move along a direction by `step`, or until a coefficient reaches zero. Returns which, or −1."""
    blocked = -1
    for i in range(size):
        j = order[i]
        if v[L1, j] > 0 and direction[i] * v[SIGN, j] < 0 and -v[BETA, j] / direction[i] < step:
            step, blocked = -v[BETA, j] / direction[i], i
    for i in range(size if step < inf else 0):
        v[BETA, order[i]] = 0.0 if i == blocked else v[BETA, order[i]] + step * direction[i]
    return step, blocked


@_inner
def _insert(gram: Floats, factor: Floats, order: Ints, size: int, j: int, v: Floats) -> int:
    """Add column j to the factor, or trade it against the columns that span it. Returns the size."""
    while True:
        row, pivot = factor[size], gram[j, j] + v[L2, j]
        for i in range(size):
            row[i] = gram[j, order[i]]
        _forward(factor, size, row)
        for i in range(size):
            pivot -= row[i] * row[i]
        order[size] = j
        if pivot > _SINGULAR * (gram[j, j] + v[L2, j]):
            row[size], v[MEMBER, j] = sqrt(pivot), 1
            return size + 1
        # The objective is linear along (row, −1), so go the way that lowers it. The fit has a slope there
        # if the column is only nearly spanned, as a single-precision copy is.
        _backward(factor, size, row)
        row[size], slope = -1.0, 0.0
        for i in range(size + 1):
            pull = v[GRADIENT, order[i]] if v[L1, j] > 0 else 0.0
            slope += (v[L1, order[i]] * v[SIGN, order[i]] - pull) * row[i]
        if v[SIGN, j] < 0 if abs(slope) <= 1e-9 * v[L1, j] else slope > 0:
            for i in range(size + 1):
                row[i] = -row[i]
        blocked = _advance(order, size + 1, row, abs(v[BETA, j]) if row[size] * v[SIGN, j] < 0 else inf, v)[1]
        if blocked < 0 or blocked == size:
            return size
        _remove(factor, order, size, blocked, v)
        size -= 1


@_inner
def _factoring_costs(active: float, size: int) -> tuple[float, float]:
    """The work of extending the factor to the support row by row, and of factorising that afresh."""
    cube = active * active * active
    return max(cube - size * size * size, 0.0) / 6, cube / (6 * _LAPACK_SPEED) + 3 * active * active


@_inner
def _factorise(gram: Floats, factor: Floats, order: Ints, count: int, v: Floats, state: Any) -> int:
    """Factorise the first `count` columns of `order`, up to any that earlier ones span. Returns the size."""
    state[_ORDER], state[_STRIDE], state[_FAILED], at = count, len(factor), 1, state.ctypes.data
    # LAPACK promises nothing of a failed factorisation but where it failed.
    while state[_FAILED]:
        for i in range(state[_ORDER]):
            row, source = factor[i], gram[order[i]]
            for k in range(i):
                row[k] = source[order[k]]
            row[i] = source[order[i]] + v[L2, order[i]]
        _dpotrf(at + 4 * _UPPER, at + 4 * _ORDER, factor.ctypes.data, at + 4 * _STRIDE, at + 4 * _FAILED)
        state[_ORDER] = state[_FAILED] - 1 if state[_FAILED] else state[_ORDER]
    size = 0
    for i in range(count):
        j = order[i]
        independent = factor[i, i] * factor[i, i] > _SINGULAR * (gram[j, j] + v[L2, j])
        size += (size == i) & (i < state[_ORDER]) & independent
        v[MEMBER, j] = i < size
    return size


@_inner
def _finish(gram: Floats, factor: Floats, order: Ints, size: int, eager: bool, v: Floats, state: Any) -> int:
    """One round of the active-set method: let violators in, then minimise over the support.

    Violators wait for the support to be optimal, which guarantees progress, unless `eager`.
    """
    m, direction, settled = len(gram), v[DIRECTION], True
    for j in range(m):
        v[SIGN, j], v[MEMBER, j] = copysign(1.0, v[BETA, j] if v[BETA, j] != 0 else v[GRADIENT, j]), 0
        settled &= eager or v[BETA, j] == 0 or _violation(v, j) <= v[SLACK, j]
    for i in range(size - 1, -1, -1):
        v[MEMBER, order[i]] = 1
        if v[BETA, order[i]] == 0:
            _remove(factor, order, size, i, v)
            size -= 1
    count = size
    for j in range(m):
        order[count] = j
        count += v[BETA, j] != 0 and not v[MEMBER, j]
    by_row, afresh = _factoring_costs(float(count), size)
    if afresh < by_row:
        size = _factorise(gram, factor, order, count, v, state)
    for j in range(m):
        excess = _violation(v, j)
        waiting = excess / v[NORM, j] if settled and excess > v[SLACK, j] else 0.0
        direction[j] = 0.0 if v[MEMBER, j] else inf if v[BETA, j] != 0 else waiting
    entered, traded = 0, False
    while True:
        best = 0
        for j in range(m):
            best = j if direction[j] > direction[best] else best
        if direction[best] < inf and (direction[best] == 0 or traded or entered == _ENTRIES_PER_ROUND):
            break
        entered += direction[best] < inf
        direction[best], before = 0, size
        size = _insert(gram, factor, order, size, best, v)
        traded |= size <= before
    if traded:
        _refresh(gram, v)
    for j in range(m):
        v[GRADIENT, j] -= v[L2, j] * v[BETA, j] + v[L1, j] * v[SIGN, j]
    remaining = 1.0
    while size:
        for i in range(size):
            direction[i] = remaining * v[GRADIENT, order[i]]
        _forward(factor, size, direction)
        _backward(factor, size, direction)
        step, blocked = _advance(order, size, direction, 1.0, v)
        if blocked < 0:
            break
        _remove(factor, order, size, blocked, v)
        size, remaining = size - 1, remaining * (1 - step)
    _refresh(gram, v)
    return size


@kernel(**_OPTIONS)
def solve_levels(
    gram: Floats,
    y_norm: float,
    levels: Floats,
    tolerance: float,
    v: Floats,
    out: Floats,
    factor: Floats,
    order: Ints,
    state: Any,
    strides: Ints,
) -> int:
    """Solve each level in turn, starting from v[BETA], and write the solutions to the rows of `out`.

    A level is solved when no coordinate's optimality condition fails by more than `tolerance` times
    its own penalty. An infinite l1 keeps a column at zero. `state` comes from `new_state`.
    Returns the number of levels solved, early if need be so that Ctrl-C is heard.
    """
    m, size, work, ridge = len(gram), state[SIZE], 0.0, False
    for j in range(m):
        v[NORM, j] = sqrt(abs(gram[j, j]))
        ridge |= v[UNIT_L2, j] > 0
    _refresh(gram, v)
    for index in range(len(levels)):
        level, swept, rounds = levels[index], 0.0, 0
        sweeps, streak, objective = 0, 0, -inf
        if ridge:
            size = 0  # The factor includes the ridge term, which changes with the level.
        # The path is piecewise linear, so descent starts from the extension of its last piece.
        extend = (
            index > 1
            and size == 0
            and levels[index - 1] - level < 2 * (levels[index - 2] - levels[index - 1])
        )
        reach = (levels[index - 1] - level) / (levels[index - 2] - levels[index - 1]) if extend else 0.0
        for j in range(m):
            v[L1, j], v[L2, j] = level * v[UNIT_L1, j] if v[UNIT_L1, j] < inf else 0.0, level * v[UNIT_L2, j]
            beta, gradient = v[BETA, j], v[GRADIENT, j]
            if extend:
                v[BETA, j] += reach * (beta - v[OLD_BETA, j])
                v[GRADIENT, j] += reach * (gradient - v[OLD_GRADIENT, j])
            v[OLD_BETA, j], v[OLD_GRADIENT, j] = beta, gradient
        while True:
            terms, active, optimal = y_norm, 0.0, True
            for j in range(m):
                terms += abs(v[BETA, j]) * v[NORM, j]
                active += v[BETA, j] != 0
            # A Gram matrix that is itself a difference is noisier, and can hold tied columns in a loop.
            terms *= 1 if rounds < 8 else 100 if rounds < 200 else 1e5
            for j in range(m):
                slack = tolerance * v[L1, j] + ROUNDING * terms * v[NORM, j]
                v[SLACK, j] = slack if v[UNIT_L1, j] < inf else inf
                optimal &= _violation(v, j) <= v[SLACK, j]
            by_row, afresh = _factoring_costs(active, size)
            factoring = min(by_row, afresh)
            # An exact answer also needs independent columns, which only the factor can vouch for.
            if optimal and (rounds > 0 or tolerance > 0 or factoring > _WORK_PER_CALL):
                break
            if work > _WORK_PER_CALL and (rounds > 0 or swept == 0 or factoring > 10 * _WORK_PER_CALL):
                state[SIZE] = size
                return index
            state[ROUNDS] += 1
            at_hand = size > 0 and by_row < 20 * active * active
            if optimal or rounds > 0 or at_hand or (active > 0 and swept > factoring + 4 * active * m):
                size = _finish(gram, factor, order, size, rounds == 1 or rounds == 2, v, state)
                rounds, work = rounds + 1, work + factoring + 10 * m * (active + 10)
            else:
                if sweeps >= _PLAIN_SWEEPS:
                    streak, objective = _push(v, streak, objective)
                cost = m * (1.0 + _sweep(gram, v, strides[sweeps % len(strides)]))
                swept, work, sweeps = swept + cost, work + cost, sweeps + 1
        for j in range(m):
            out[index, j] = v[BETA, j]
        state[ROUNDS] = 0
    state[SIZE] = size
    return len(levels)
