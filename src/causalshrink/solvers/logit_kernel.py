"""Compiled loops for the penalised logit, in single precision and with no line search.

The log-odds are a constant plus Xb / root, and column j of X is row j of a dense array plus column j
of a sparse matrix, one of which is empty. Each sweep starts from the true residuals and moves the
intercept with every column. The caller must check what sweeps return.
"""

from math import copysign
from typing import Any

import numpy as np
from numba.extending import register_jitable

from causalshrink.arrays import Floats, Ints
from causalshrink.runtime import kernel

_OPTIONS = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "_nrt": False}
_inner = register_jitable(**_OPTIONS)
# Reassociation would turn sparse sums into vector gathers, which are slower than plain loads.
_in_order = register_jitable(fastmath=False, forceinline=True, _nrt=False)

Storage = tuple[Any, Ints, Any, Any]
"""The dense array, and the pointers, rows and values of the sparse matrix."""

# The rows of `obs`, which has a column an observation, and of `cols`. The caller fills the first two.
# LAST is where the last sweep left a coefficient, and SPARE how far its gradient was from its bound.
ROOT, SIGN, ODDS, RESIDUAL, BEFORE, VARIANCE, LAST_ODDS, OBS_ROWS = range(8)
L1, L2, MEAN, CURVATURE, LAST, SPARE, FLOOR, COLS_ROWS = range(8)

# Correlated columns settle sooner if a plain step goes a little too far, and one with momentum stops short.
_PLAIN_STEP, _PUSHED_STEP = 1.15, 0.62
_MAX_MOMENTUM, _IDLE = 0.95, 10
# What is left after the first sweeps settles slowly, and calls for ever more over-relaxation.
_RELAXING, _MAX_RELAXATION = 0.1, 1.75
# Most sweeps skip a column that is out, if its gradient fell short of its bound by this share.
_FAR = 0.03
# The rounding error of a slope, for a column of unit length.
NOISE = 3e-6
_CACHED_CELLS = 150_000


@_inner
def _exp(x: float) -> float:
    """eˣ to seven digits, from a series and repeated squaring. Unlike the library's, it vectorises."""
    x = min(max(x, -30.0), 30.0) / 64
    power = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720 + x / 5040))))))
    for _ in range(6):
        power *= power
    return power


@_in_order
def _sparse_dot(storage: Storage, j: int, vector: Any) -> float:
    _, pointers, rows, values = storage
    even = odd = np.float32(0)
    k, stop, one = np.uint64(pointers[j]), np.uint64(pointers[j + 1]), np.uint64(1)
    while k + one < stop:
        even += values[k] * vector[rows[k]]
        odd += values[k + one] * vector[rows[k + one]]
        k += one + one
    return float(even + odd + (values[k] * vector[rows[k]] if k < stop else 0))


@_inner
def _linearise(obs: Any, start: int, stop: int) -> tuple[float, float]:
    """Find some rows' residuals and variances. Returns their part of the intercept's score and curvature."""
    root, signs, odds = obs[ROOT][start:stop], obs[SIGN][start:stop], obs[ODDS][start:stop]
    residual, variance, before = obs[RESIDUAL][start:stop], obs[VARIANCE][start:stop], obs[BEFORE][start:stop]
    for i in range(len(root)):
        variance[i] = 1 / (1 + _exp(signs[i] * odds[i]))
    for i in range(len(root)):
        residual[i] = signs[i] * root[i] * variance[i]
        variance[i] = max(variance[i] - variance[i] * variance[i], np.float32(1e-6))
    score = mass = 0.0
    for i in range(len(root)):
        before[i] = residual[i]
        score += root[i] * residual[i]
        mass += root[i] * root[i] * variance[i]
    return score, mass


@_inner
def _measure(storage: Storage, obs: Any, cols: Floats, some: Ints, mass: float) -> None:
    """Find some columns' variance-weighted means and sums of squares."""
    (dense, pointers, rows, values), root, variance = storage, obs[ROOT], obs[VARIANCE]
    for j in some:
        total = squares = np.float32(0)
        for i in range(dense.shape[1]):
            total += dense[j, i] * variance[i] * root[i]
            squares += dense[j, i] * variance[i] * dense[j, i]
        for k in range(np.uint64(pointers[j]), np.uint64(pointers[j + 1])):
            total += values[k] * variance[rows[k]] * root[rows[k]]
            squares += values[k] * variance[rows[k]] * values[k]
        cols[MEAN, j], cols[CURVATURE, j] = total / mass, max(squares - total * total / mass, 1e-5 * squares)


@_inner
def _start(storage: Storage, obs: Any, point: Floats) -> None:
    (dense, pointers, rows, values), odds, root = storage, obs[ODDS], obs[ROOT]
    for i in range(len(odds)):
        odds[i] = 0
    for j in range(len(dense)):
        beta = np.float32(point[j])
        if beta:
            for i in range(dense.shape[1]):
                odds[i] += beta * dense[j, i]
            for k in range(np.uint64(pointers[j]), np.uint64(pointers[j + 1])):
                odds[rows[k]] += beta * values[k]
    constant = np.float32(point[-1])
    for i in range(len(odds)):
        odds[i] = constant + odds[i] / root[i]


@_inner
def _set_floors(cols: Floats, level: float, point: Floats) -> None:
    """A twentieth of the strongest penalty stands for that of a column without a threshold.

    Under a ridge it is also measured in the ridge's own units, where short columns cannot inflate it.
    """
    strongest = ridge = 0.0
    for j in range(cols.shape[1]):
        strongest = max(strongest, cols[L1, j] + cols[L2, j] * abs(point[j]))
        ridge = max(ridge, cols[L2, j] * point[j] * point[j])
    for j in range(cols.shape[1]):
        own = (ridge * cols[L2, j]) ** 0.5 if cols[L2, j] else strongest
        cols[FLOOR, j] = level * min(strongest, own) / 20


@_in_order
def _violation(
    slope: float, beta: float, l1: float, l2: float, floor: float, tolerance: float
) -> tuple[float, float]:
    """How far a column is from its optimality condition, and how far it may be."""
    violation = abs(slope - l2 * beta - copysign(l1, beta)) if beta else abs(slope) - l1
    return violation, tolerance * (l1 + l2 * abs(beta) if l1 else floor) + NOISE


@_inner
def _odds(dense: Any, obs: Any, point: Floats, start: int, stop: int) -> None:
    """Find some rows' log-odds. Four columns that are in share each store, and the last four are padded."""
    odds, root, last = obs[ODDS][start:stop], obs[ROOT][start:stop], len(dense) - 1
    for i in range(len(odds)):
        odds[i] = 0
    a = b = c = waiting = 0
    for d in range(last + 4):
        if d <= last and point[d] == 0:
            continue
        if waiting == 3:
            row_a, row_b = dense[a][start:stop], dense[min(b, last)][start:stop]
            row_c, row_d = dense[min(c, last)][start:stop], dense[min(d, last)][start:stop]
            by_a, by_b = np.float32(point[a]), np.float32(point[b] if b <= last else 0)
            by_c, by_d = np.float32(point[c] if c <= last else 0), np.float32(point[d] if d <= last else 0)
            for i in range(len(odds)):
                odds[i] += by_a * row_a[i] + by_b * row_b[i] + by_c * row_c[i] + by_d * row_d[i]
        waiting, a, b, c = (waiting + 1) & 3, b, c, d
    for i in range(len(odds)):
        odds[i] = point[-1] + odds[i] / root[i]


@_inner
def _add_slopes(dense: Any, obs: Any, slopes: Floats, start: int, stop: int) -> None:
    """Four columns share each load of the residual. Past the end, the last is repeated."""
    residual, last = obs[RESIDUAL][start:stop], len(dense) - 1
    for a in range(0, len(dense), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        row_a, row_b = dense[a][start:stop], dense[b][start:stop]
        row_c, row_d = dense[c][start:stop], dense[d][start:stop]
        of_a = of_b = of_c = of_d = np.float32(0)
        for i in range(len(residual)):
            of_a, of_b = of_a + row_a[i] * residual[i], of_b + row_b[i] * residual[i]
            of_c, of_d = of_c + row_c[i] * residual[i], of_d + row_d[i] * residual[i]
        sums = slopes[a] + of_a, slopes[b] + of_b, slopes[c] + of_c, slopes[d] + of_d
        slopes[a], slopes[b], slopes[c], slopes[d] = sums


@kernel(**_OPTIONS)
def survey(
    dense: Any, obs: Any, cols: Floats, level: float, tolerance: float, state: Floats
) -> tuple[float, float]:
    """`state` starts with a point. Fill the rest with its slopes and the intercept's curvature.

    Returns the worst violation as a multiple of what is allowed, and the least that is allowed.
    """
    m, n = dense.shape
    point, slopes = state[: m + 1], state[m + 1 :]
    for j in range(m + 2):
        slopes[j] = 0.0
    # A run of rows is still in the cache when its residuals are known, and its sums lose few digits.
    length = min(max(_CACHED_CELLS // m // 64, 8), 32) * 64
    for start in range(0, n, length):
        _odds(dense, obs, point, start, start + length)
        score, mass = _linearise(obs, start, start + length)
        slopes[m], slopes[m + 1] = slopes[m] + score, slopes[m + 1] + mass
        _add_slopes(dense, obs, slopes, start, start + length)
    _set_floors(cols, level, point)
    worst, least = 0.0, np.inf
    for j in range(m):
        violation, slack = _violation(
            slopes[j], point[j], level * cols[L1, j], level * cols[L2, j], cols[FLOOR, j], tolerance
        )
        worst, least = max(worst, violation / slack), min(least, slack)
    return max(worst, abs(slopes[m]) / slopes[m + 1] ** 0.5 / least), least


@kernel(**_OPTIONS)
def settle(
    storage: Storage,
    obs: Any,
    cols: Floats,
    some: Ints,
    strides: Ints,
    level: float,
    tolerance: float,
    patience: int,
    measure: bool,
    point: Floats,
) -> int:
    """Sweep until no violation met exceeds `tolerance` times its penalty; returns how many sweeps it took.

    `point` holds the coefficients and then the constant. Unless told to `measure` the columns' curvature,
    the first sweeps use that of the last call. A result above `patience` means failure. `some` is scratch.

    With no `strides`, over-relaxation replaces momentum, and columns that moved are soon visited again.
    """
    dense, pointers, rows, values = storage
    root, odds, residual, before, variance = obs[ROOT], obs[ODDS], obs[RESIDUAL], obs[BEFORE], obs[VARIANCE]
    _start(storage, obs, point)
    _set_floors(cols, level, point)
    streak, least, last = 0, 0.0, cols[LAST]
    last_constant, idle, rounds, relaxed = 0.0, 0, 0, len(strides) == 0
    for sweeps in range(1, patience + 1):
        score, mass = _linearise(obs, np.int64(0), len(root))
        constant, onward, moved, count, everything = score / mass, 0.0, 0.0, 0, sweeps == 1 or sweeps % 8 == 3
        for j in range(len(dense)):
            some[count] = j
            count += everything | (point[j] != 0) | (cols[SPARE, j] < _FAR * level * cols[L1, j])
        # Over-relaxation leaves no margin for a curvature that has since grown.
        if (sweeps == 1 and measure) or sweeps % 12 == 0 or (relaxed and sweeps > 1):
            _measure(storage, obs, cols, some[:count], mass)
        budget, turn = 2 * count * relaxed, 0
        while True:
            stride = 1 if relaxed else strides[sweeps % len(strides)] % max(count, 1)
            reach = min(_PLAIN_STEP + _RELAXING * rounds * relaxed, _MAX_RELAXATION)
            reach = reach if relaxed or sweeps <= 2 else _PUSHED_STEP
            settled, kept, place = True, 0, count - 1
            for _ in range(count):
                place += stride - count * (place + stride >= count)
                j = some[np.uint64(place)]
                beta, l1, l2, product = point[j], level * cols[L1, j], level * cols[L2, j], np.float32(0)
                for i in range(dense.shape[1]):
                    product += dense[j, i] * residual[i]
                slope = product + _sparse_dot(storage, j, residual) - constant * mass * cols[MEAN, j]
                violation, slack = _violation(slope, beta, l1, l2, cols[FLOOR, j], tolerance)
                settled, cols[SPARE, j] = settled & (violation <= slack), -violation
                if relaxed:
                    some[kept] = j
                    kept += violation > 0.2 * slack
                if violation <= 0.6 * slack:
                    continue
                # Over-relaxing a violation that is nearly allowed would only turn it round.
                curvature = cols[CURVATURE, j] * (1 / reach if violation > 1.5 * slack * relaxed else 1.0)
                pull = slope + curvature * beta
                point[j] = copysign(max(abs(pull) - l1, 0.0), pull) / (curvature + l2)
                step = np.float32(point[j] - beta)
                moved += step * curvature * step
                onward += step * curvature * (point[j] - last[j])
                constant -= step * cols[MEAN, j]
                for i in range(dense.shape[1]):
                    residual[i] -= step * dense[j, i] * variance[i]
                for k in range(np.uint64(pointers[j]), np.uint64(pointers[j + 1])):
                    residual[rows[k]] -= step * values[k] * variance[rows[k]]
            budget, count, rounds, turn = budget - count, kept, rounds + 1, turn + 1
            if settled or budget < 0:
                break
        point[-1] += constant
        # Only the constant can have taken a long step, and the quadratic model is no guide to one.
        if settled and turn == 1 and abs(constant) < 0.01:
            return sweeps
        for i in range(len(odds)):
            odds[i] += np.float32(constant) + (before[i] - residual[i]) / (variance[i] * root[i])
        if relaxed:
            continue
        # Nesterov's momentum lasts while the sweeps agree with it. If they stop shrinking, it is feeding an
        # oscillation.
        idle = 0 if moved < 0.95 * least else idle + 1
        streak = streak + 1 if onward > 0 and sweeps > 1 and idle < _IDLE else 0
        least, idle = (moved, 0) if idle == 0 or streak == 0 else (least, idle)
        momentum, last_odds = np.float32(min(streak / (streak + 2), _MAX_MOMENTUM)), obs[LAST_ODDS]
        for j in range(len(last)):
            point[j], last[j] = point[j] + momentum * (point[j] - last[j]), point[j]
        point[-1], last_constant = point[-1] + momentum * (point[-1] - last_constant), point[-1]
        for i in range(len(odds)):
            odds[i], last_odds[i] = odds[i] + momentum * (odds[i] - last_odds[i]), odds[i]
    return patience + 1
