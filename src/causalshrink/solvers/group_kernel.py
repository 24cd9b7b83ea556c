"""Compiled block coordinate descent for ½‖y − Xu‖² + level · (Σ_g w_g ‖u_g‖ + Σ lⱼ |uⱼ|).

The columns of a group are adjacent. All that is known of the residual is a vector, `state`, which a
step in column j lowers by that step times row j of `write` and column j of a sparse matrix. The
gradient is read back through row j of `read` and the same sparse column. If `read` is empty, the
state is the gradient itself and `write` the Gram matrix.
"""

from math import copysign
from typing import Any

import numpy as np
from numba.extending import register_jitable

from causalshrink.arrays import Floats, Ints
from causalshrink.runtime import kernel

_OPTIONS = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
_kernel = kernel(**_OPTIONS)
# These allocate nothing, and counting references to their arrays would cost as much as a small group.
_inner = register_jitable(_nrt=False, **_OPTIONS)

MEMORY = 5
"""The number of sweeps between extrapolations."""

_CLOSE = 4.0
# Correlated groups settle sooner if each step goes too far by this share.
_OVERSHOOT = 0.25
_ROUNDING = 1e-12

Storage = tuple[Floats, Floats, Ints, Any, Floats]
"""`read`, `write`, and the pointers, rows and values of the sparse matrix."""

Groups = tuple[Ints, Floats, Floats, Floats, Floats]
"""The groups' edges, their own Gram matrices, bounds on the eigenvalues of those, and w and l."""


# Reassociation would turn this sum into vector gathers, which are slower than plain loads.
@register_jitable(_nrt=False, fastmath=False)
def _sparse_dot(rows: Any, values: Floats, first: int, stop: int, state: Floats) -> float:
    total = 0.0
    for entry in range(np.uint64(first), np.uint64(stop)):
        total += values[entry] * state[rows[entry]]
    return total


@_inner
def _gradient(storage: Storage, state: Floats, j: int) -> float:
    read, _, pointers, rows, values = storage
    if not read.shape[1]:
        return state[j]
    dense = read.dtype.type(0)
    for k in range(read.shape[1]):
        dense += read[j, k] * state[k]
    return dense + _sparse_dot(rows, values, pointers[j], pointers[j + 1], state)


@_inner
def _move(storage: Storage, state: Floats, j: int, step: float) -> None:
    _, write, pointers, rows, values = storage
    factor = write.dtype.type(step)
    for k in range(write.shape[1]):
        state[k] -= factor * write[j, k]
    for entry in range(np.uint64(pointers[j]), np.uint64(pointers[j + 1])):
        state[rows[entry]] -= step * values[entry]


@_inner
def _find_state(storage: Storage, origin: Floats, u: Floats, state: Floats) -> None:
    for k in range(len(state)):
        state[k] = origin[k]
    for j in range(len(u)):
        if u[j] != 0:
            _move(storage, state, j, u[j])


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


@_inner
def _violation(gradient: Floats, u: Floats, size: int, weight: float, l1: float) -> float:
    """The distance from a group's gradient to the subdifferential of its penalty."""
    norm = squares = 0.0
    for k in range(size):
        norm += u[k] * u[k]
    ridge = weight / np.sqrt(norm)
    for k in range(size):
        if u[k] == 0:
            squares += max(abs(gradient[k]) - l1, 0.0) ** 2
        else:
            squares += (gradient[k] - copysign(l1, u[k]) - ridge * u[k]) ** 2
    return np.sqrt(squares) - (weight if norm == 0 else 0.0)


@_inner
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


@_inner
def _sweep(
    storage: Storage,
    groups: Groups,
    slack: Floats,
    level: float,
    u: Floats,
    state: Floats,
    scratch: Floats,
    everyone: bool,
    checking: bool,
) -> float:
    """Nearly minimise over each non-zero group, or over `everyone`; if `checking`, move nothing.

    Returns the worst violation met, in units of `slack`.
    """
    edges, blocks, bounds, weights, l1 = groups
    gradient, own, worst = scratch[0], scratch[1], 0.0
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
        if checking or violation <= slack[g] / 4:
            continue
        for _ in range(10):
            _improve(block, gradient, own, scratch[2], size, weight, threshold, bounds[g])
            if _violation(gradient, own, size, weight, threshold) <= violation / 4:
                break
        for k in range(size):
            step = own[k] - u[first + k]
            if own[k] != 0 and (threshold == 0 or abs(step) < abs(own[k])):
                own[k] += _OVERSHOOT * step
            if own[k] != u[first + k]:
                _move(storage, state, first + k, own[k] - u[first + k])
                u[first + k] = own[k]
    return worst


@_inner
def _penalty(groups: Groups, u: Floats) -> float:
    (edges, _, _, weights, l1), total = groups, 0.0
    for g in range(len(weights)):
        squares = 0.0
        for j in range(edges[g], edges[g + 1]):
            squares, total = squares + u[j] * u[j], total + l1[g] * abs(u[j])
        total += weights[g] * np.sqrt(squares)
    return total


@_inner
def _loss(storage: Storage, origin: Floats, implicit: Floats, u: Floats, state: Floats) -> float:
    """½‖y − Xu‖², up to a constant. `implicit` is left'left for a sparse layout, and otherwise empty."""
    total, rank = 0.0, len(implicit)
    if not storage[0].shape[1]:
        for j in range(len(u)):
            total -= u[j] * (origin[j] + state[j])
        return total / 2
    for i in range(2 * rank, len(state)):
        total += np.float64(state[i]) ** 2
    for i in range(rank):
        total += 2 * state[i] * state[rank + i]
        for k in range(rank):
            total -= state[i] * implicit[i, k] * state[k]
    return total / 2


@_inner
def _anderson(history: Floats, products: Floats, trial: Floats) -> None:
    """The affine combination of the iterates whose steps most nearly cancel. It may not be finite."""
    for a in range(MEMORY):
        for b in range(a, MEMORY):
            total = 0.0
            for j in range(len(trial)):
                total += (history[a + 1, j] - history[a, j]) * (history[b + 1, j] - history[b, j])
            products[a, b] = products[b, a] = total
        products[a, a], products[a, MEMORY] = (1 + 1e-10) * products[a, a], 1.0
    # Gauss-Jordan elimination. Calling LAPACK from here would double the time to compile.
    for a in range(MEMORY):
        for b in range(MEMORY):
            factor = products[b, a] / products[a, a] if a != b else 0.0
            for k in range(MEMORY + 1):
                products[b, k] -= factor * products[a, k]
    total = 0.0
    for a in range(MEMORY):
        products[a, MEMORY] /= products[a, a]
        total += products[a, MEMORY]
    for j in range(len(trial)):
        trial[j] = 0.0
        for a in range(MEMORY if history[MEMORY, j] != 0 else 0):
            trial[j] += products[a, MEMORY] * history[a + 1, j]
        trial[j] /= total


@_kernel
def descend(
    storage: Storage,
    origin: Floats,
    implicit: Floats,
    groups: Groups,
    y_norm: float,
    rounds: int,
    level: float,
    tolerance: float,
    u: Floats,
) -> bool:
    """Improve `u` by some rounds of sweeps, each followed by an extrapolation if that lowers the objective.

    Returns whether every group's violation is within `tolerance` times its penalty. That is judged, once
    the sweeps come close, by a pass that moves nothing. `origin` is the state at zero.
    """
    edges, blocks, bounds, weights, l1 = groups
    history, products = np.empty((MEMORY + 2, len(u))), np.empty((MEMORY, MEMORY + 1))
    scratch, slack, trial = np.empty((3, blocks.shape[1])), np.empty(len(weights)), history[-1]
    state, other, terms = np.empty_like(origin), np.empty_like(origin), y_norm
    for g in range(len(weights)):
        for j in range(edges[g], edges[g + 1]):
            terms += abs(u[j]) * np.sqrt(abs(blocks[j, j - edges[g]]))
    for g in range(len(weights)):
        share = weights[g] + l1[g] if weights[g] + l1[g] > 0 else 0.1
        slack[g] = tolerance * level * share + _ROUNDING * terms * np.sqrt(bounds[g])
    _find_state(storage, origin, u, state)
    for _ in range(rounds):
        done, checking, everyone = 0, False, True
        while True:
            for j in range(len(u)):
                history[done, j] = u[j]
            if done == MEMORY and not checking:
                break
            worst = _sweep(storage, groups, slack, level, u, state, scratch, everyone, checking)
            if checking and worst <= 1:
                return True
            done += not checking
            everyone, checking = checking or worst <= _CLOSE, not checking and worst <= _CLOSE
        _anderson(history, products, trial)
        _find_state(storage, origin, trial, other)
        gain = _loss(storage, origin, implicit, u, state) - _loss(storage, origin, implicit, trial, other)
        if gain > level * (_penalty(groups, trial) - _penalty(groups, u)):
            state, other = other, state
            for j in range(len(u)):
                u[j] = trial[j]
    return False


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
