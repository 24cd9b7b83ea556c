"""Compiled block coordinate descent for ½‖y − Xu‖² + level · (Σ_g w_g ‖u_g‖ + Σ lⱼ |uⱼ|).

The columns of a group are adjacent. All that is known of the residual is a vector, `state`, which a
step in column j lowers by that step times row j of `write` and column j of a sparse matrix. The
gradient is read back through row j of `read` and the same sparse column. If `read` is empty, the
state is the gradient itself and `write` the Gram matrix.
"""

from math import copysign
from typing import Any

import numpy as np
from numba import njit

from causalshrink.arrays import Floats, Ints
from causalshrink.runtime import kernel

_kernel = kernel(fastmath={"reassoc", "contract"}, error_model="numpy")
_inline = njit(inline="always")

_CLOSE = 4.0

Storage = tuple[Floats, Floats, Ints, Any, Floats]
"""`read`, `write`, and the pointers, rows and values of the sparse matrix."""


@_inline
def _gradient(storage: Storage, state: Floats, j: int) -> float:
    read, _, pointers, rows, values = storage
    if not read.shape[1]:
        return state[j]
    dense = read.dtype.type(0)
    for k in range(read.shape[1]):
        dense += read[j, k] * state[k]
    total = float(dense)
    for entry in range(pointers[j], pointers[j + 1]):
        total += values[np.uint64(entry)] * state[rows[np.uint64(entry)]]
    return total


@_inline
def _move(storage: Storage, state: Floats, j: int, step: float) -> None:
    _, write, pointers, rows, values = storage
    factor = write.dtype.type(step)
    for k in range(write.shape[1]):
        state[k] -= factor * write[j, k]
    for entry in range(pointers[j], pointers[j + 1]):
        state[rows[np.uint64(entry)]] -= step * values[np.uint64(entry)]


@_kernel
def shift(storage: Storage, state: Floats, steps: Floats) -> None:
    """Take a step in every column."""
    for j in range(len(steps)):
        if steps[j] != 0:
            _move(storage, state, j, steps[j])


@_kernel
def diagonal_blocks(storage: Storage, state: Floats, edges: Ints, blocks: Floats, bounds: Floats) -> None:
    """Fill each group's Gram matrix, and a bound on its largest eigenvalue. `state` must be zero."""
    for g in range(len(edges) - 1):
        bounds[g] = 0.0
        for j in range(edges[g], edges[g + 1]):
            _move(storage, state, j, -1.0)
            for k in range(j, edges[g + 1]):
                blocks[j, k - edges[g]] = blocks[k, j - edges[g]] = _gradient(storage, state, k)
            _move(storage, state, j, 1.0)
            total = 0.0
            for k in range(edges[g + 1] - edges[g]):
                total += abs(blocks[j, k])
            bounds[g] = max(bounds[g], total)


@_inline
def _violation(gradient: Floats, u: Floats, size: int, weight: float, l1: float) -> float:
    """The distance from a group's gradient to the subdifferential of its penalty."""
    norm = squares = 0.0
    for k in range(size):
        norm += u[k] * u[k]
    norm = np.sqrt(norm)
    for k in range(size):
        if u[k] == 0:
            squares += max(abs(gradient[k]) - l1, 0.0) ** 2
        else:
            squares += (gradient[k] - copysign(l1, u[k]) - weight * u[k] / norm) ** 2
    return np.sqrt(squares) - (weight if norm == 0 else 0.0)


@_inline
def _improve(
    block: Floats, gradient: Floats, u: Floats, new: Floats, size: int, weight: float, l1: float, bound: float
) -> None:
    """Two descent steps in one group. The first copes with correlated columns, the second with its length."""
    norm = 0.0
    for k in range(size):
        norm += u[k] * u[k]
    if norm > 0:
        # A quadratic that touches the group's norm from above turns the penalty into a ridge term.
        ridge = weight / np.sqrt(norm)
        for k in range(size):
            pull = gradient[k] + block[k, k] * u[k]
            value = copysign(max(abs(pull) - l1, 0.0), pull) / (block[k, k] + ridge)
            step, u[k] = value - u[k], value
            for i in range(size):
                gradient[i] -= step * block[k, i]
    norm = 0.0
    for k in range(size):
        pull = bound * u[k] + gradient[k]
        new[k] = copysign(max(abs(pull) - l1, 0.0), pull)
        norm += new[k] * new[k]
    shrink = (1 - weight / np.sqrt(norm)) / bound if norm > weight * weight else 0.0
    for k in range(size):
        step, u[k] = shrink * new[k] - u[k], shrink * new[k]
        for i in range(size):
            gradient[i] -= step * block[k, i]


@_kernel
def sweeps(
    storage: Storage,
    edges: Ints,
    blocks: Floats,
    bounds: Floats,
    weights: Floats,
    l1: Floats,
    slack: Floats,
    level: float,
    u: Floats,
    state: Floats,
    history: Floats,
) -> bool:
    """Nearly minimise over each group in turn, keeping `u` before and after each sweep in `history`.

    Returns whether every group's violation is within `slack`. That is judged, once the sweeps come close,
    by a pass that moves nothing.
    """
    width, done, checking, everyone = blocks.shape[1], 0, False, True
    gradient, own, scratch = np.empty(width), np.empty(width), np.empty(width)
    while True:
        for j in range(len(u)):
            history[done, j] = u[j]
        if done + 1 == len(history) and not checking:
            return False
        worst = 0.0
        for g in range(len(weights)):
            first, size, zero = edges[g], edges[g + 1] - edges[g], True
            for k in range(size):
                own[k] = u[first + k]
                zero &= own[k] == 0
            if zero and not everyone:
                continue
            for k in range(size):
                gradient[k] = _gradient(storage, state, first + k)
            weight, threshold, block = level * weights[g], level * l1[g], blocks[first:]
            violation = _violation(gradient, own, size, weight, threshold)
            worst = max(worst, violation / slack[g])
            if checking and worst > 1:
                break
            if checking or violation <= slack[g] / 12:
                continue
            for _ in range(10):
                _improve(block, gradient, own, scratch, size, weight, threshold, bounds[g])
                if _violation(gradient, own, size, weight, threshold) <= violation / 4:
                    break
            for k in range(size):
                if own[k] != u[first + k]:
                    _move(storage, state, first + k, own[k] - u[first + k])
                    u[first + k] = own[k]
        if checking and worst <= 1:
            return True
        done += not checking
        everyone = checking or worst <= _CLOSE
        checking = not checking and worst <= _CLOSE


@_kernel
def entry_levels(sizes: Floats, edges: Ints, weights: Floats, l1: Floats, out: Floats) -> None:
    """For each row of absolute gradients and each group, the level t with ‖(sizes − t·l1)₊‖ = t·w."""
    for row in range(len(sizes)):
        for g in range(len(weights)):
            level, passing = 0.0, -1
            # Solve as if the entries now above the threshold stayed so. The level can only rise.
            while True:
                count, total, squares = 0, 0.0, 0.0
                for j in range(edges[g], edges[g + 1]):
                    if sizes[row, j] > level * l1[g]:
                        count, total, squares = count + 1, total + sizes[row, j], squares + sizes[row, j] ** 2
                if count == 0 or 0 <= passing <= count:
                    break
                room = (l1[g] * total) ** 2 - (count * l1[g] ** 2 - weights[g] ** 2) * squares
                if room < 0:
                    level, passing = total / (count * l1[g]), count
                else:
                    level, passing = squares / (l1[g] * total + np.sqrt(room)), count
                if l1[g] == 0:
                    break
            out[row, g] = level
