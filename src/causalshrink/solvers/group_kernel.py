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

from causalshrink.arrays import Floats, Ints, Mask
from causalshrink.runtime import kernel

_OPTIONS = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
_kernel = kernel(**_OPTIONS)
# These allocate nothing, and counting references to their arrays would cost as much as a small group.
_inner = register_jitable(_nrt=False, forceinline=True, **_OPTIONS)

# Every group is checked once a sweep's violations are within this factor of what is allowed.
_CLOSE = 8.0
# A group that is out is swept only if its gradient was within this share of letting it in.
_MARGIN = 0.06
_ROUNDING = 1e-12
# After more sweeps, momentum has magnified a single-precision state's error, so it is rebuilt to confirm.
_TRUSTED_SWEEPS = 25

Storage = tuple[Floats, Floats, Ints, Any, Floats]
"""`read`, `write`, and the pointers, rows and values of the sparse matrix."""

Groups = tuple[Ints, Floats, Floats, Floats, Floats, Mask, Ints, Floats]
"""Each group's edges, Gram matrix, bound on its eigenvalues, w, l, and whether it is in or nearly so.

Last come each group's offset into a vector of `Spectra`, or −1, and that vector.
"""


# Reassociation would turn this sum into vector gathers, which are slower than plain loads.
@register_jitable(_nrt=False, forceinline=True, fastmath=False)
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
    dense, column = read.dtype.type(0), read[j]
    for k in range(len(column)):
        dense += column[k] * state[k]
    return dense + _sparse_dot(rows, values, pointers[j], pointers[j + 1], state)


@_inner
def _move(storage: Storage, state: Floats, j: int, step: float) -> None:
    _, write, pointers, rows, values = storage
    factor = write.dtype.type(step)
    for k in range(write.shape[1]):
        state[k] -= factor * write[j, k]
    for entry in range(np.uint64(pointers[j]), np.uint64(pointers[j + 1])):
        state[rows[entry]] -= step * values[entry]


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
def _minimise(spectrum: Floats, gradient: Floats, u: Floats, pull: Floats, size: int, weight: float) -> None:
    """The best u for a group with no l1 penalty. Along its eigenvectors, only the length is unknown."""
    length = total = 0.0
    for k in range(size):
        axis, along, slope = spectrum[(k + 1) * size :], 0.0, 0.0
        for i in range(size):
            along += axis[i] * u[i]
            slope += axis[i] * gradient[i]
        pull[k] = slope + spectrum[k] * along
        length, total = length + along * along, total + pull[k] * pull[k]
    for k in range(size):
        u[k] = 0.0
    if total <= weight * weight:
        return
    # Newton's method on Σ (pull / (value · length + weight))² = 1, whose inverse root is concave.
    length, least = np.sqrt(length), (np.sqrt(total) - weight) / spectrum[size - 1]
    for _ in range(50):
        length, total, slope = max(length, least), 0.0, 0.0
        for k in range(size):
            inverse = 1 / (spectrum[k] * length + weight)
            total += (pull[k] * inverse) ** 2
            slope += (pull[k] * inverse) ** 2 * inverse * spectrum[k]
        step = total * (np.sqrt(total) - 1) / slope
        length += step
        if abs(step) < 0.05 * length:
            break
    for k in range(size):
        axis, along = spectrum[(k + 1) * size :], pull[k] * length / (spectrum[k] * length + weight)
        for i in range(size):
            u[i] += along * axis[i]


@_inner
def _sweep(
    storage: Storage,
    groups: Groups,
    slack: Floats,
    level: float,
    u: Floats,
    state: Floats,
    scratch: Floats,
    checking: bool,
) -> float:
    """Nearly minimise over each group that is in or nearly so; if `checking`, see all and move none.

    Returns the worst violation met, in units of `slack`.
    """
    edges, blocks, bounds, weights, l1, near, offsets, spectra = groups
    gradient, own, worst = scratch[0], scratch[1], 0.0
    for g in range(len(weights)):
        if not (near[g] or checking):
            continue
        first, size = edges[g], edges[g + 1] - edges[g]
        for k in range(size):
            own[k], gradient[k] = u[first + k], _gradient(storage, state, first + k)
        weight, threshold, block = level * weights[g], level * l1[g], blocks[first:]
        violation = _violation(gradient, own, size, weight, threshold)
        worst = max(worst, violation / slack[g])
        if checking and near[g] and worst > 1:
            break
        near[g] = violation >= -_MARGIN * weight or (checking and near[g])
        if checking or violation <= 0.4 * slack[g]:
            continue
        if offsets[g] >= 0:
            _minimise(spectra[offsets[g] :], gradient, own, scratch[2], size, weight)
        for _ in range(10 if offsets[g] < 0 else 0):
            _improve(block, gradient, own, scratch[2], size, weight, threshold, bounds[g])
            if _violation(gradient, own, size, weight, threshold) <= violation / 4:
                break
        for k in range(size):
            if own[k] != u[first + k]:
                _move(storage, state, first + k, own[k] - u[first + k])
                u[first + k] = own[k]
    return worst


@_kernel
def penalty(groups: Groups, u: Floats) -> float:
    """The penalty at a level of one."""
    (edges, _, _, weights, l1), total = groups[:5], 0.0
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
def _push(now: Floats, last: Floats, momentum: float) -> None:
    for k in range(len(now)):
        now[k], last[k] = now[k] + momentum * (now[k] - last[k]), now[k]


@_inner
def _restart(storage: Storage, origin: Floats, u: Floats, state: Floats) -> None:
    for k in range(len(origin)):
        state[k] = origin[k]
    for j in range(len(u)):
        if u[j] != 0:
            _move(storage, state, j, u[j])


@_kernel
def descend(
    storage: Storage,
    origin: Floats,
    implicit: Floats,
    groups: Groups,
    y_norm: float,
    sweeps: int,
    level: float,
    tolerance: float,
    u: Floats,
) -> bool:
    """Improve `u` by some sweeps, with Nesterov's momentum, which starts afresh whenever the objective rises.

    Returns whether every group's violation is within `tolerance` times its penalty. That is judged, once
    the sweeps come close, by a pass that moves nothing. `origin` is the state at zero.
    """
    edges, blocks, bounds, weights, l1 = groups[:5]
    scratch, terms = np.zeros((5, len(u))), y_norm
    slack, last, states = scratch[3], scratch[4], np.zeros((2, len(origin)), origin.dtype)
    state, last_state = states[0], states[1]
    for g in range(len(weights)):
        for j in range(edges[g], edges[g + 1]):
            terms += abs(u[j]) * np.sqrt(abs(blocks[j, j - edges[g]]))
    for g in range(len(weights)):
        share = weights[g] + l1[g] if weights[g] + l1[g] > 0 else 0.1
        slack[g] = tolerance * level * share + _ROUNDING * terms * np.sqrt(bounds[g])
    _restart(storage, origin, u, state)
    # A literal False would make numba compile the sweep twice.
    streak, checking, trusted = 0, sweeps < 0, _TRUSTED_SWEEPS
    objective = worst = earlier = np.inf
    for done in range(sweeps):
        found = _sweep(storage, groups, slack, level, u, state, scratch, checking)
        if checking and found <= 1:
            if done < trusted or origin.itemsize == 8:
                return True
            _restart(storage, origin, u, state)
            trusted, objective = done + _TRUSTED_SWEEPS, -np.inf
            continue
        if not checking:
            earlier, worst = worst, found
        checking = not checking and found <= _CLOSE
        if not checking:
            value = _loss(storage, origin, implicit, u, state) + level * penalty(groups, u)
            # Momentum would only disturb sweeps that converge quickly by themselves.
            streak, objective = streak + 1 if value < objective and worst > earlier / 3 else 0, value
            _push(u, last, streak / (streak + 2))
            _push(state, last_state, streak / (streak + 2))
    # The last push may have moved a coefficient off zero.
    for j in range(0 if checking else len(u)):
        u[j] = last[j]
    return False


@_inner
def _entry_level(sizes: Floats, length: int, weight: float, l1: float) -> float:
    """The level t with ‖(sizes − t·l1)₊‖ = t·weight, for a group's absolute gradients."""
    level = 0.0
    # The gap between the two sides is convex in t, so Newton's method rises to its root.
    while True:
        total = squares = 0.0
        for k in range(length):
            excess = max(sizes[k] - level * l1, 0.0)
            total, squares = total + excess, squares + excess * excess
        norm = np.sqrt(squares)
        step = (norm - level * weight) / (l1 * total / norm + weight) if norm > 0 else 0.0
        level += step
        if l1 == 0 or not step > 1e-7 * level:
            return level


@_kernel
def entry_levels(
    order: Ints, edges: Ints, weights: Floats, l1: Floats, scale: Floats, values: Floats
) -> None:
    """Overwrite each row of gradients with the levels at which the columns' groups enter.

    Group g is the columns `order[edges[g] : edges[g + 1]]`.
    """
    sizes = np.empty(len(order))
    for row in values:
        for g in range(len(edges) - 1):
            first, length = edges[g], edges[g + 1] - edges[g]
            for k in range(length):
                sizes[k] = abs(row[order[first + k]]) / scale[order[first + k]]
            level = _entry_level(sizes, length, weights[g], l1[g])
            for k in range(length):
                row[order[first + k]] = level
