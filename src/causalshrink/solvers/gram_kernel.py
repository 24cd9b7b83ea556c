"""The compiled solver for ½ b'Gb − c'b + level · Σ (l1ⱼ |bⱼ| + ½ l2ⱼ bⱼ²) on a Gram matrix G.

Coordinate descent is cheap while columns are nearly orthogonal. When it slows, an active-set method
takes over: it solves the optimality conditions on the support exactly, with a Cholesky factor that
is updated as columns enter and leave, and carried from one penalty level to the next.

`gradient` is c − Gb throughout. The factor is lower triangular, and its row k is column `order[k]`.
"""

import numpy as np
from numba import njit

from causalshrink.arrays import Floats, Ints

_kernel = njit(cache=True, nogil=True, fastmath={"reassoc", "contract"}, error_model="numpy")

ROUNDING = 2e-14
"""A gradient is trusted to this share of the terms that it is a difference of."""

_SINGULAR = 1e-13
_ENTRIES_PER_ROUND = 8
_WORK_PER_CALL = 1e9


@_kernel
def _refresh(gram: Floats, xty: Floats, beta: Floats, gradient: Floats) -> None:
    for k in range(len(beta)):
        gradient[k] = xty[k]
    for j in range(len(beta)):
        if beta[j] != 0:
            row, value = gram[j], beta[j]
            for k in range(len(beta)):
                gradient[k] -= value * row[k]


@_kernel
def _sweep(gram: Floats, l1: Floats, l2: Floats, slack: Floats, beta: Floats, gradient: Floats) -> int:
    """Update each coordinate that is not nearly optimal. Returns how many moved."""
    moved = 0
    for j in range(len(beta)):
        if _violation(gradient[j], beta[j], l1[j], l2[j]) > slack[j] / 2:
            row = gram[j]
            pull = gradient[j] + row[j] * beta[j]
            new = np.sign(pull) * max(abs(pull) - l1[j], 0.0) / (row[j] + l2[j])
            step, beta[j] = new - beta[j], new
            for k in range(len(beta)):
                gradient[k] -= step * row[k]
            moved += 1
    return moved


@_kernel
def _violation(gradient: float, beta: float, l1: float, l2: float) -> float:
    if beta == 0:
        return abs(gradient) - l1
    return abs(gradient - l2 * beta - np.sign(beta) * l1)


@_kernel
def _forward(factor: Floats, size: int, x: Floats) -> None:
    for i in range(size):
        row, value = factor[i], 0.0
        for k in range(i):
            value += row[k] * x[k]
        x[i] = (x[i] - value) / row[i]


@_kernel
def _backward(factor: Floats, size: int, x: Floats) -> None:
    for i in range(size - 1, -1, -1):
        row = factor[i]
        value = x[i] = x[i] / row[i]
        for k in range(i):
            x[k] -= value * row[k]


@_kernel
def _remove(factor: Floats, order: Ints, size: int, position: int, member: Floats) -> None:
    """Delete a row of the factor and restore its shape with Givens rotations."""
    member[order[position]] = 0
    cosines, sines = np.empty(size), np.empty(size)
    for i in range(position, size - 1):
        order[i] = order[i + 1]
        row, below = factor[i], factor[i + 1]
        for k in range(position):
            row[k] = below[k]
        carried = below[position]
        for k in range(position, i):
            row[k] = cosines[k] * carried + sines[k] * below[k + 1]
            carried = cosines[k] * below[k + 1] - sines[k] * carried
        row[i] = np.sqrt(carried * carried + below[i + 1] * below[i + 1])
        cosines[i], sines[i] = carried / row[i], below[i + 1] / row[i]


@_kernel
def _advance(
    order: Ints, size: int, direction: Floats, step: float, l1: Floats, signs: Floats, beta: Floats
) -> tuple[float, int]:
    """Move along a direction by `step`, or until a coefficient reaches zero. Returns which, or −1."""
    blocked = -1
    for i in range(size):
        j = order[i]
        if l1[j] > 0 and direction[i] * signs[j] < 0 and -beta[j] / direction[i] < step:
            step, blocked = -beta[j] / direction[i], i
    if step == np.inf:
        return 0.0, -1
    for i in range(size):
        beta[order[i]] += step * direction[i]
    if blocked >= 0:
        beta[order[blocked]] = 0.0
    return step, blocked


@_kernel
def _insert(
    gram: Floats,
    l1: Floats,
    l2: Floats,
    beta: Floats,
    signs: Floats,
    member: Floats,
    factor: Floats,
    order: Ints,
    size: int,
    j: int,
) -> int:
    """Add column j to the factor, or trade it against the columns that span it. Returns the size."""
    while True:
        row, pivot = factor[size], gram[j, j] + l2[j]
        for i in range(size):
            row[i] = gram[j, order[i]]
        _forward(factor, size, row)
        for i in range(size):
            pivot -= row[i] * row[i]
        order[size] = j
        if pivot > _SINGULAR * (gram[j, j] + l2[j]):
            row[size], member[j] = np.sqrt(pivot), 1
            return size + 1
        # The fit is constant along (row, −1), so go the way that lowers the penalty.
        _backward(factor, size, row)
        row[size], slope = -1.0, 0.0
        for i in range(size + 1):
            slope += l1[order[i]] * signs[order[i]] * row[i]
        tied = abs(slope) <= 1e-9 * l1[j]
        if (signs[j] < 0) if tied else (slope > 0):
            for i in range(size + 1):
                row[i] = -row[i]
        limit = abs(beta[j]) if row[size] * signs[j] < 0 else np.inf
        blocked = _advance(order, size + 1, row, limit, l1, signs, beta)[1]
        if blocked < 0 or blocked == size:
            return size
        _remove(factor, order, size, blocked, member)
        size -= 1


@_kernel
def _finish(
    gram: Floats,
    xty: Floats,
    l1: Floats,
    l2: Floats,
    slack: Floats,
    beta: Floats,
    gradient: Floats,
    factor: Floats,
    order: Ints,
    size: int,
) -> int:
    """One round of the active-set method: let violators in, then minimise over the support."""
    m = len(beta)
    signs, member, direction = np.empty(m), np.zeros(m), np.empty(m)
    for i in range(size):
        member[order[i]] = 1
    for j in range(m):
        signs[j] = np.sign(beta[j]) if beta[j] != 0 else np.sign(gradient[j])
    for i in range(size - 1, -1, -1):
        if beta[order[i]] == 0:
            _remove(factor, order, size, i, member)
            size -= 1
    traded, settled = False, True
    for j in range(m):
        if beta[j] != 0 and not member[j]:
            expected = size + 1
            size = _insert(gram, l1, l2, beta, signs, member, factor, order, size, j)
            traded |= size != expected
        settled &= beta[j] == 0 or _violation(gradient[j], beta[j], l1[j], l2[j]) <= slack[j]
    for j in range(m):
        excess = abs(gradient[j]) - l1[j]
        direction[j] = excess / np.sqrt(gram[j, j]) if settled and not member[j] and excess > slack[j] else 0
    for _ in range(_ENTRIES_PER_ROUND):
        best = 0
        for j in range(m):
            best = j if direction[j] > direction[best] else best
        if traded or direction[best] == 0:
            break
        direction[best], expected = 0, size + 1
        size = _insert(gram, l1, l2, beta, signs, member, factor, order, size, best)
        traded |= size != expected
    if traded:
        _refresh(gram, xty, beta, gradient)
    for j in range(m):
        gradient[j] -= l2[j] * beta[j] + l1[j] * signs[j]
    remaining = 1.0
    while size:
        for i in range(size):
            direction[i] = remaining * gradient[order[i]]
        _forward(factor, size, direction)
        _backward(factor, size, direction)
        step, blocked = _advance(order, size, direction, 1.0, l1, signs, beta)
        if blocked < 0:
            break
        _remove(factor, order, size, blocked, member)
        size, remaining = size - 1, remaining * (1 - step)
    _refresh(gram, xty, beta, gradient)
    return size


@_kernel
def solve_levels(
    gram: Floats,
    xty: Floats,
    y_norm: float,
    unit_l1: Floats,
    unit_l2: Floats,
    levels: Floats,
    tolerance: float,
    beta: Floats,
    out: Floats,
    factor: Floats,
    order: Ints,
    progress: Ints,
) -> int:
    """Solve each level in turn, starting from `beta`, and write the solutions to the rows of `out`.

    A level is solved when no coordinate's optimality condition fails by more than `tolerance` times
    its own penalty. `progress` holds the size of the factor and the rounds spent on the current
    level. Returns the number of levels solved, early if need be so that Ctrl-C is heard.
    """
    m, size, work = len(beta), progress[0], 0.0
    gradient, l1, l2, slack, norms = np.empty(m), np.empty(m), np.empty(m), np.empty(m), np.empty(m)
    ridge = False
    for j in range(m):
        norms[j] = np.sqrt(gram[j, j])
        ridge |= unit_l2[j] > 0
    _refresh(gram, xty, beta, gradient)
    for index in range(len(levels)):
        swept, finished = 0.0, False
        if ridge:
            size = 0  # The factor includes the ridge term, which changes with the level.
        for j in range(m):
            l1[j], l2[j] = levels[index] * unit_l1[j], levels[index] * unit_l2[j]
        while True:
            terms, active, optimal = y_norm, 0, True
            for j in range(m):
                terms += abs(beta[j]) * norms[j]
                active += beta[j] != 0
            for j in range(m):
                slack[j] = tolerance * (l1[j] + l2[j] * abs(beta[j])) + ROUNDING * terms * norms[j]
                optimal &= _violation(gradient[j], beta[j], l1[j], l2[j]) <= slack[j]
            # An exact answer also needs independent columns, which only the factor can vouch for.
            factoring = (float(active) ** 3 - float(min(size, active)) ** 3) / 6
            if optimal and (finished or tolerance > 0 or factoring > _WORK_PER_CALL):
                break
            if work > _WORK_PER_CALL and (finished or swept == 0):
                progress[0] = size
                return index
            progress[1] += 1
            if (
                optimal
                or finished
                or (size > 0 and factoring < 20 * active**2)
                or swept > factoring + 3 * active * m > 0
            ):
                size = _finish(gram, xty, l1, l2, slack, beta, gradient, factor, order, size)
                finished, work = True, work + factoring + 10 * m * (active + 10)
            else:
                cost = m * (1.0 + _sweep(gram, l1, l2, slack, beta, gradient))
                swept, work = swept + cost, work + cost
        for j in range(m):
            out[index, j] = beta[j]
        progress[1] = 0
    progress[0] = size
    return len(levels)
