"""Compiled coordinate descent on sparse columns, for supports too large for a Gram matrix.

The design is S − left @ right. Only the sparse part of the residual, y − Sb, is stored; the rest
enters through two short vectors, so an update costs the non-zeros of one column.
"""

import numpy as np
from numba.extending import register_jitable

from causalshrink.arrays import Floats, Ints
from causalshrink.runtime import kernel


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


# No reassociation: it would turn the sums into vector gathers, which are slower than plain loads.
@kernel(error_model="numpy")
def sweep_columns(
    pointers: Ints,
    rows: Ints,
    data: Floats,
    right: Floats,
    cross: Floats,
    effect: Floats,
    sq_norms: Floats,
    l1: Floats,
    l2: Floats,
    slack: Floats,
    threshold: float,
    visit: Ints,
    beta: Floats,
    residual: Floats,
    state: Floats,
    slopes: Floats,
) -> float:
    """Update each column in `visit` whose violation, in units of `slack`, exceeds `threshold`.

    Returns the largest violation met, and leaves in `slopes` the gradient that each visit found.

    Row j of `right`, `cross` and `effect` holds column j of right, left'S and left'X. The rows of
    `state` are right @ b and left'(y − Xb). Empty `data` stands for all ones.
    """
    worst = 0.0
    for j in visit:
        index = rows[pointers[j] : pointers[j + 1]]
        values = data[pointers[j] : pointers[j + 1]]
        slope = _dot(index, values, residual)
        for k in range(state.shape[1]):
            slope += cross[j, k] * state[0, k] - right[j, k] * state[1, k]
        slopes[j] = slope
        pull = slope + sq_norms[j] * beta[j]
        step = np.sign(pull) * max(abs(pull) - l1[j], 0.0) / (sq_norms[j] + l2[j]) - beta[j]
        violation = abs(slope - l2[j] * beta[j] - np.sign(beta[j]) * l1[j]) if beta[j] else abs(slope) - l1[j]
        worst = max(worst, violation / slack[j])
        if violation <= threshold * slack[j]:
            continue
        beta[j] += step
        if len(data):
            for k in range(len(index)):
                residual[index[k]] -= step * values[k]
        else:
            for k in range(len(index)):
                residual[index[k]] -= step
        for k in range(state.shape[1]):
            state[0, k] += step * right[j, k]
            state[1, k] -= step * effect[j, k]
    return worst
