"""Compiled coordinate descent for the penalised logit, in single precision and with no line search.

The caller must check what comes back. The log-odds are a constant plus Xb / root, and column j of X
is row j of a dense array plus column j of a sparse matrix, one of which is empty. Each sweep starts
from the true residuals and moves the intercept with every column.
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
L1, L2, MEAN, CURVATURE, LAST, SPARE, COLS_ROWS = range(7)

# Correlated columns settle sooner if a plain step goes a little too far, and one with momentum stops short.
_PLAIN_STEP, _PUSHED_STEP = 1.15, 0.62
_MAX_MOMENTUM, _IDLE = 0.95, 10
# Most sweeps skip a column that is out, if its gradient fell short of its bound by this share.
_FAR = 0.03
# The rounding error of a slope, for a column of unit length.
_NOISE = 3e-6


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
def _linearise(obs: Any) -> tuple[float, float]:
    """Find each row's residual and variance. Returns the intercept's score and curvature."""
    root, signs, odds, residual, variance = obs[ROOT], obs[SIGN], obs[ODDS], obs[RESIDUAL], obs[VARIANCE]
    for i in range(len(root)):
        variance[i] = 1 / (1 + _exp(signs[i] * odds[i]))
    for i in range(len(root)):
        residual[i] = signs[i] * root[i] * variance[i]
        variance[i] = max(variance[i] - variance[i] * variance[i], np.float32(1e-6))
    score, mass, before = 0.0, 0.0, obs[BEFORE]
    for i in range(len(root)):
        before[i] = residual[i]
        score += root[i] * residual[i]
        mass += root[i] * root[i] * variance[i]
    return score, mass


@_inner
def _measure(storage: Storage, obs: Any, cols: Floats, mass: float) -> None:
    """Find the columns' variance-weighted means and sums of squares."""
    (dense, pointers, rows, values), root, variance = storage, obs[ROOT], obs[VARIANCE]
    for j in range(len(dense)):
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


@kernel(**_OPTIONS)
def settle(
    storage: Storage,
    obs: Any,
    cols: Floats,
    strides: Ints,
    level: float,
    tolerance: float,
    patience: int,
    measure: bool,
    point: Floats,
) -> int:
    """Sweep until no violation met exceeds `tolerance` times its penalty; returns how many sweeps it took.

    `point` holds the coefficients and then the constant. Unless told to `measure` the columns' curvature,
    the first sweeps use that of the last call. A result above `patience` means failure.
    """
    dense, pointers, rows, values = storage
    root, odds, residual, before, variance = obs[ROOT], obs[ODDS], obs[RESIDUAL], obs[BEFORE], obs[VARIANCE]
    _start(storage, obs, point)
    floor, streak, least, last = 0.0, 0, 0.0, cols[LAST]
    last_constant, everything, idle = 0.0, True, 0
    for j in range(len(dense)):
        floor = max(floor, level * (cols[L1, j] + cols[L2, j] * abs(point[j])) / 20)
    for sweeps in range(1, patience + 1):
        score, mass = _linearise(obs)
        if (sweeps == 1 and measure) or sweeps % 12 == 0:
            _measure(storage, obs, cols, mass)
        settled, constant, onward, moved = True, score / mass, 0.0, 0.0
        j, stride = len(dense) - 1, strides[sweeps % len(strides)] % max(len(dense), 1)
        for _ in range(len(dense)):
            j += stride - len(dense) * (j + stride >= len(dense))
            beta, l1, l2 = point[j], level * cols[L1, j], level * cols[L2, j]
            if not (everything or beta or cols[SPARE, j] < _FAR * l1):
                continue
            product = np.float32(0)
            for i in range(dense.shape[1]):
                product += dense[j, i] * residual[i]
            slope = product + _sparse_dot(storage, j, residual) - constant * mass * cols[MEAN, j]
            violation = abs(slope - l2 * beta - copysign(l1, beta)) if beta else abs(slope) - l1
            slack = tolerance * (l1 + l2 * abs(beta) if l1 else floor) + _NOISE
            settled, cols[SPARE, j] = settled & (violation <= slack), -violation
            if violation <= 0.6 * slack:
                continue
            curvature = cols[CURVATURE, j] / (_PUSHED_STEP if sweeps > 2 else _PLAIN_STEP)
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
        point[-1] += constant
        # Only the constant can have taken a long step, and the quadratic model is no guide to one.
        if settled and abs(constant) < 0.01:
            return sweeps
        everything = sweeps % 8 == 2
        for i in range(len(odds)):
            odds[i] += np.float32(constant) + (before[i] - residual[i]) / (variance[i] * root[i])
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
