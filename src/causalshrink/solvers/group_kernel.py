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
from causalshrink.runtime import kernel, lapack_routine

_OPTIONS = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
_kernel = kernel(**_OPTIONS)
# These allocate nothing, and counting references to their arrays would cost as much as a small group.
_inner = register_jitable(_nrt=False, forceinline=True, **_OPTIONS)

# Every group is checked once a sweep's violations are within this factor of what is allowed.
_CLOSE = 8.0
# A group within this share of its allowance is left where it is.
_SETTLED = 0.6
# A group that is out is swept only if its gradient was within this share of letting it in.
_MARGIN = 0.045
_ROUNDING = 1e-12
# After more sweeps, momentum has magnified a single-precision state's error, so it is rebuilt to confirm.
_TRUSTED_SWEEPS = 25
_MOVE, _CHECK_NEAR, _CHECK_FAR = range(3)
# Eigenvalues are raised to this share of a group's largest, since single precision loses smaller ones.
_LEAST_EIGENVALUE = 1e-6

# A spectrum's status. A TURNED group's columns were replaced by their combinations along its eigenvectors.
_UNKNOWN, _UNUSABLE, KNOWN, TURNED = range(4)

_dsyevd = lapack_routine("dsyevd", 11)
_VECTORS, _UPPER = int.from_bytes(b"VVVV"), int.from_bytes(b"UUUU")

Storage = tuple[Floats, Floats, Ints, Any, Floats]
"""`read`, `write`, and the pointers, rows and values of the sparse matrix."""

Groups = tuple[Ints, Floats, Floats, Floats, Floats, Mask, Ints, Floats, Floats]
"""Each group's edges, Gram matrix, bound on its eigenvalues, w, l, and whether it is in or nearly so.

Then come each group's offset into a vector of spectra, or −1, and that vector. A spectrum is a status,
the group's increasing eigenvalues, and its eigenvectors.

Last is how far residual / level must have travelled before each group could enter, and then how far it has.
"""


# Reassociation would turn these sums into vector gathers, which are slower than plain loads.
@register_jitable(_nrt=False, fastmath={"contract"})
def _sparse_gradients(storage: Storage, state: Floats, first: int, size: int, out: Floats) -> None:
    read, _, pointers, rows, values = storage
    for k in range(np.uint64(size)):
        j, total = np.uint64(first) + k, 0.0
        for i in range(np.uint64(read.shape[1])):
            total += read[j, i] * state[i]
        for entry in range(np.uint64(pointers[j]), np.uint64(pointers[j + np.uint64(1)])):
            total += values[entry] * state[rows[entry]]
        out[k] = total


@register_jitable(_nrt=False, fastmath={"contract"})
def _sparse_move(storage: Storage, state: Floats, first: int, size: int, steps: Floats) -> None:
    _, write, pointers, rows, values = storage
    for i in range(np.uint64(write.shape[1])):
        total = 0.0
        for k in range(np.uint64(size)):
            total += steps[k] * write[np.uint64(first) + k, i]
        state[i] -= total
    for k in range(np.uint64(size)):
        j, step = np.uint64(first) + k, steps[k]
        for entry in range(np.uint64(pointers[j]), np.uint64(pointers[j + np.uint64(1)] if step else 0)):
            state[rows[entry]] -= step * values[entry]


@_inner
def _is_dense(storage: Storage) -> bool:
    """Whether the state is simply the residual."""
    return storage[0].shape[1] > 0 and len(storage[4]) == 0


@_inner
def _gradients(storage: Storage, state: Floats, first: int, size: int, out: Floats) -> None:
    """Read the gradients of some adjacent columns. Four at a time share each load of the state."""
    if len(storage[4]):
        _sparse_gradients(storage, state, first, size, out)
        return
    read = storage[0]
    zero, fours = read.dtype.type(0), size - size % 4 if read.shape[1] else 0
    for k in range(0, fours, 4):
        j, a, b, c, d = first + k, zero, zero, zero, zero
        row_a, row_b, row_c, row_d = read[j], read[j + 1], read[j + 2], read[j + 3]
        for i in range(len(row_a)):
            a, b = a + row_a[i] * state[i], b + row_b[i] * state[i]
            c, d = c + row_c[i] * state[i], d + row_d[i] * state[i]
        out[k], out[k + 1], out[k + 2], out[k + 3] = a, b, c, d
    for k in range(fours, size):
        a, row_a = zero, read[first + k]
        for i in range(len(row_a)):
            a += row_a[i] * state[i]
        out[k] = a if read.shape[1] else state[first + k]


@_inner
def _move(storage: Storage, state: Floats, first: int, size: int, steps: Floats) -> None:
    """Take steps in some adjacent columns. Four at a time share each store of the state."""
    if len(storage[4]):
        _sparse_move(storage, state, first, size, steps)
        return
    write = storage[1]
    number, waiting, a, b, c = write.dtype.type, 0, 0, 0, 0
    for d in range(size):
        if steps[d] == 0:
            continue
        if waiting == 3:
            row_a, row_b, row_c, row_d = (
                write[first + a],
                write[first + b],
                write[first + c],
                write[first + d],
            )
            by_a, by_b, by_c, by_d = number(steps[a]), number(steps[b]), number(steps[c]), number(steps[d])
            for i in range(len(row_a)):
                state[i] -= by_a * row_a[i] + by_b * row_b[i] + by_c * row_c[i] + by_d * row_d[i]
        waiting, a, b, c = (waiting + 1) & 3, b, c, d
    for _ in range(waiting):
        row_c, by_c = write[first + c], number(steps[c])
        for i in range(len(row_c)):
            state[i] -= by_c * row_c[i]
        b, c = a, b


@_kernel
def diagonal_blocks(storage: Storage, state: Floats, edges: Ints, blocks: Floats, bounds: Floats) -> None:
    """Fill each group's Gram matrix, and a bound on its largest eigenvalue. `state` must be zero."""
    steps = np.array([-1.0, 1.0])
    for g in range(len(edges) - 1):
        first, stop, bounds[g] = edges[g], edges[g + 1], 0.0
        for j in range(first, stop):
            _move(storage, state, j, 1, steps)
            _gradients(storage, state, j, stop - j, blocks[j, j - first :])
            _move(storage, state, j, 1, steps[1:])
            total = 0.0
            for k in range(first, stop):
                blocks[k, j - first] = blocks[j, k - first]
                total += abs(blocks[j, k - first])
            bounds[g] = max(bounds[g], total)


@_inner
def _violation(gradient: Floats, u: Floats, size: int, weight: float, l1: float) -> float:
    """The distance from a group's gradient to the subdifferential of its penalty."""
    norm = squares = 0.0
    for k in range(size):
        norm += u[k] * u[k]
    if norm == 0:
        for k in range(size):
            squares += max(abs(gradient[k]) - l1, 0.0) ** 2
        return np.sqrt(squares) - weight
    ridge = weight / np.sqrt(norm)
    for k in range(size):
        gap = gradient[k] - copysign(l1, u[k]) - ridge * u[k] if u[k] else max(abs(gradient[k]) - l1, 0.0)
        squares += gap * gap
    return np.sqrt(squares)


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
def _minimise(values: Floats, pull: Floats, u: Floats, size: int, weight: float) -> None:
    """The best u for a group with no l1 penalty, along eigenvectors. Only its length is unknown.

    `pull` arrives as the gradient.
    """
    length = total = 0.0
    for k in range(size):
        pull[k] += values[k] * u[k]
        length, total, u[k] = length + u[k] * u[k], total + pull[k] * pull[k], 0.0
    if total <= weight * weight:
        return
    # Newton's method on Σ (pull / (value · length + weight))² = 1, whose inverse root is concave.
    length, least = np.sqrt(length), (np.sqrt(total) - weight) / values[size - 1]
    for _ in range(50):
        length, total, slope = max(length, least), 0.0, 0.0
        for k in range(size):
            inverse = 1 / (values[k] * length + weight)
            total += (pull[k] * inverse) ** 2
            slope += (pull[k] * inverse) ** 2 * inverse * values[k]
        step = total * (np.sqrt(total) - 1) / slope
        length += step
        if abs(step) < 0.05 * length:
            break
    for k in range(size):
        u[k] = pull[k] * length / (values[k] * length + weight)


@_inner
def _turn(axes: Floats, vector: Floats, spare: Floats, size: int, back: bool) -> None:
    """Express a vector along some axes, or the other way round."""
    for k in range(size):
        spare[k], vector[k] = vector[k], 0.0
    for k in range(size):
        axis, along = axes[k * size :], 0.0
        if back:
            for i in range(size):
                vector[i] += spare[k] * axis[i]
        else:
            for i in range(size):
                along += spare[i] * axis[i]
            vector[k] = along


@register_jitable(**_OPTIONS)
def _diagonalise(block: Floats, size: int, spectrum: Floats) -> None:
    values, axes, least, most = spectrum[1:], spectrum[1 + size :], np.inf, 0.0
    for k in range(size):
        least, most = min(least, block[k, k]), max(most, block[k, k])
        for i in range(size):
            axes[k * size + i] = block[k, i]
    # numba's own eigh is slow to compile. One buffer holds LAPACK's six integers and both its work areas,
    # since numba would free an array that is not read again before the call.
    doubles, integers = 1 + 6 * size + 2 * size * size, 3 + 5 * size
    ints = np.empty(6 + 2 * doubles + integers, np.int32)
    ints[0], ints[1], ints[2], ints[3], ints[4] = _VECTORS, _UPPER, size, doubles, integers
    at, a, w = ints.ctypes.data, axes.ctypes.data, values.ctypes.data
    _dsyevd(at, at + 4, at + 8, a, at + 8, w, at + 24, at + 12, at + 24 + 8 * doubles, at + 16, at + 20)
    # Raising eigenvalues would freeze a column that is far shorter than its neighbours.
    spectrum[0] = KNOWN if ints[5] == 0 and least > 100 * _LEAST_EIGENVALUE * most else _UNUSABLE
    for k in range(size):
        values[k] = max(values[k], _LEAST_EIGENVALUE * values[size - 1])


@register_jitable(**_OPTIONS)
def _turn_columns(storage: Storage, first: int, size: int, axes: Floats) -> None:
    rows = storage[1]
    turned = np.zeros((size, rows.shape[1]), rows.dtype)
    for k in range(size):
        _move(storage, turned[k], first, size, axes[k * size :])
    for k in range(size):
        for i in range(rows.shape[1]):
            rows[first + k, i] = -turned[k, i]


@register_jitable(**_OPTIONS)
def _along_axes(storage: Storage, groups: Groups, u: Floats, spare: Floats, back: bool) -> None:
    """Give the groups that are in a spectrum, and express u along the columns as they are now stored.

    Most groups never enter, and one that has just entered is shrunk so hard that it needs no spectrum.
    """
    edges, blocks, _, _, _, near, offsets, spectra, _ = groups
    for g in range(len(offsets)):
        first, size, is_in = edges[g], edges[g + 1] - edges[g], False
        own = u[first:]
        for k in range(size if near[g] or not back else 0):
            is_in |= own[k] != 0
        near[g] |= is_in
        if offsets[g] < 0 or not is_in:
            continue
        spectrum = spectra[offsets[g] :]
        if spectrum[0] == _UNKNOWN and not back:
            _diagonalise(blocks[first:], size, spectrum)
        if spectrum[0] == KNOWN and _is_dense(storage) and not back:
            _turn_columns(storage, first, size, spectrum[1 + size :])
            spectrum[0] = TURNED
        if spectrum[0] == TURNED:
            _turn(spectrum[1 + size :], own, spare, size, back)


@_inner
def _sweep(
    storage: Storage,
    groups: Groups,
    slack: Floats,
    level: float,
    u: Floats,
    state: Floats,
    scratch: Floats,
    stage: int,
    stride: int,
) -> float:
    """Nearly minimise over each group that is in or nearly so, or at a later stage only check groups.

    Returns the worst violation met, in units of `slack`.
    """
    edges, blocks, bounds, weights, l1, near, offsets, spectra, due = groups
    gradient, own, spare, worst = scratch[0], scratch[1], scratch[2], 0.0
    g = len(weights) - 1
    for _ in range(len(weights)):
        g += stride - len(weights) * (g + stride >= len(weights))
        if near[g] == (stage == _CHECK_FAR) or (stage == _CHECK_FAR and due[g] > due[-1]):
            continue
        first, size = edges[g], edges[g + 1] - edges[g]
        _gradients(storage, state, first, size, gradient)
        weight, threshold, block, now = level * weights[g], level * l1[g], blocks[first:], u[first:]
        violation = _violation(gradient, now, size, weight, threshold)
        worst = max(worst, violation / slack[g])
        if stage == _CHECK_NEAR:
            if worst > 1:
                break
            continue
        near[g] = violation >= -_MARGIN * weight
        if stage == _CHECK_FAR and _is_dense(storage):
            due[g] = due[-1] - (violation + _MARGIN * weight) / (level * np.sqrt(bounds[g]))
        if stage == _CHECK_FAR or violation <= _SETTLED * slack[g]:
            continue
        for k in range(size):
            own[k] = now[k]
        status = spectra[offsets[g]] if offsets[g] >= 0 else _UNUSABLE
        if status >= KNOWN:
            values, axes = spectra[offsets[g] + 1 :], spectra[offsets[g] + 1 + size :]
            for row in range(2 if status == KNOWN else 0):
                _turn(axes, scratch[row], spare, size, False)
            _minimise(values, gradient, own, size, weight)
            if status == KNOWN:
                _turn(axes, own, spare, size, True)
        for _ in range(10 if status < KNOWN else 0):
            _improve(block, gradient, own, spare, size, weight, threshold, bounds[g])
            if _violation(gradient, own, size, weight, threshold) <= violation / 4:
                break
        for k in range(size):
            spare[k], now[k] = own[k] - now[k], own[k]
        _move(storage, state, first, size, spare)
    return worst


@_kernel
def penalty(groups: Groups, u: Floats) -> float:
    """The penalty at a level of one. Only groups that are marked as near can be in."""
    (edges, _, _, weights, l1, near), total = groups[:6], 0.0
    for g in range(len(weights)):
        squares = 0.0
        for j in range(np.uint64(edges[g]), np.uint64(edges[g + 1] if near[g] else 0)):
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
def _travel(anchor: Floats, state: Floats, level: float) -> float:
    """Move the anchor to state / level, which changes little along a path. Returns the distance."""
    squares = 0.0
    for k in range(len(anchor)):
        squares += (state[k] / level - anchor[k]) ** 2
        anchor[k] = state[k] / level
    return np.sqrt(squares)


@_inner
def _restart(storage: Storage, groups: Groups, origin: Floats, u: Floats, state: Floats) -> None:
    for k in range(len(origin)):
        state[k] = origin[k]
    edges, near = groups[0], groups[5]
    for g in range(len(near)):
        if near[g]:
            _move(storage, state, edges[g], edges[g + 1] - edges[g], u[edges[g] :])


@_kernel
def descend(
    storage: Storage,
    origin: Floats,
    implicit: Floats,
    groups: Groups,
    y_norm: float,
    states: Floats,
    strides: Ints,
    sweeps: int,
    level: float,
    tolerance: float,
    u: Floats,
) -> bool:
    """Improve `u` by some sweeps, with Nesterov's momentum, which starts afresh whenever the objective rises.

    Returns whether every group's violation is within `tolerance` times its penalty. That is judged, once
    the sweeps come close, by a pass that moves nothing. `origin` is the state at zero, and `states` has
    room for three states.
    """
    edges, blocks, bounds, weights, l1, near = groups[:6]
    scratch, terms = np.empty((5, len(u))), y_norm
    slack, last, state, last_state = scratch[3], scratch[4], states[0], states[1]
    # Literals would make numba compile each function that is given them twice.
    streak, stage, trusted, solved = 0, _MOVE * sweeps, _TRUSTED_SWEEPS, sweeps < 0
    for j in range(len(u)):
        last[j] = 0.0
    _along_axes(storage, groups, u, scratch[0], solved)
    for g in range(len(weights)):
        for j in range(edges[g], edges[g + 1] if near[g] else 0):
            terms += abs(u[j]) * np.sqrt(abs(blocks[j, j - edges[g]]))
    for g in range(len(weights)):
        share = weights[g] + l1[g] if weights[g] + l1[g] > 0 else 0.1
        slack[g] = tolerance * level * share + _ROUNDING * terms * np.sqrt(bounds[g])
    _restart(storage, groups, origin, u, state)
    objective = worst = earlier = np.inf
    for done in range(sweeps):
        stride = strides[done % len(strides) if stage == _MOVE else 0] % max(len(weights), 1)
        found = _sweep(storage, groups, slack, level, u, state, scratch, stage, stride)
        if stage == _MOVE:
            earlier, worst = worst, found
        if found > (_CLOSE if stage == _MOVE else 1):
            value = _loss(storage, origin, implicit, u, state) + level * penalty(groups, u)
            # Momentum would only disturb sweeps that converge quickly by themselves.
            streak, objective = streak + 1 if value < objective and worst > earlier / 6 else 0, value
            _push(u, last, streak / (streak + 2))
            _push(state, last_state, streak / (streak + 2))
            stage = _MOVE
        elif stage != _CHECK_FAR:
            stage += 1
            if stage == _CHECK_FAR and _is_dense(storage):
                groups[8][-1] += _travel(states[2], state, level)
        elif done < trusted or origin.itemsize == 8:
            solved = True
            break
        else:
            _restart(storage, groups, origin, u, state)
            stage, trusted, objective = _CHECK_NEAR, done + _TRUSTED_SWEEPS, -np.inf
    # The last push may have moved a coefficient off zero.
    for j in range(len(u) if stage == _MOVE else 0):
        u[j] = last[j]
    _along_axes(storage, groups, u, scratch[0], sweeps > 0)
    return solved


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
