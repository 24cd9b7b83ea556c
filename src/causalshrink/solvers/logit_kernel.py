"""Compiled coordinate descent for the penalised logit on sparse columns, where a Hessian costs too much.

The log-odds are a constant plus Sb / root. Each sweep starts from the true residuals and moves the
intercept with every column. There is no line search, so the caller must check what comes back.
"""

from math import copysign, exp

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.runtime import kernel

_kernel = kernel(fastmath={"reassoc", "contract"}, error_model="numpy")


@_kernel
def linearise(
    odds: Floats, signs: Floats, root: Floats, state: Floats, before: Floats
) -> tuple[float, float]:
    """Put each row's weighted residual and variance in `state`, and a copy of the residual in `before`.

    Returns the intercept's score and curvature.
    """
    score = mass = 0.0
    for i in range(len(odds)):
        misfit = 1 / (1 + exp(signs[i] * odds[i]))
        state[i, 0] = before[i] = signs[i] * root[i] * misfit
        state[i, 1] = max(misfit * (1 - misfit), 1e-6)
        score, mass = score + root[i] * state[i, 0], mass + root[i] ** 2 * state[i, 1]
    return score, mass


@_kernel
def sweep(
    pointers: Ints,
    rows: Ints,
    data: Floats,
    root: Floats,
    means: Floats,
    curvature: Floats,
    l1: Floats,
    l2: Floats,
    slack: Floats,
    score: float,
    mass: float,
    state: Floats,
    before: Floats,
    beta: Floats,
    odds: Floats,
) -> tuple[float, float]:
    """Update each column once. Returns the worst violation met, in units of `slack`, and the constant's step.

    `means` and `curvature` are the columns' variance-weighted means and sums of squares, and may be stale.
    """
    worst, constant = 0.0, score / mass
    for j in range(len(beta)):
        first, stop, slope = pointers[j], pointers[j + 1], -constant * mass * means[j]
        for k in range(np.uint64(first), np.uint64(stop)):
            slope += data[k] * state[rows[k], 0]
        violation = abs(slope - l2[j] * beta[j] - copysign(l1[j], beta[j])) if beta[j] else abs(slope) - l1[j]
        worst = max(worst, violation / slack[j])
        if violation <= slack[j] / 8:
            continue
        pull = slope + curvature[j] * beta[j]
        new = copysign(max(abs(pull) - l1[j], 0.0), pull) / (curvature[j] + l2[j])
        step, beta[j] = new - beta[j], new
        constant -= step * means[j]
        for k in range(np.uint64(first), np.uint64(stop)):
            state[rows[k], 0] -= step * data[k] * state[rows[k], 1]
    for i in range(len(odds)):
        odds[i] += constant + (before[i] - state[i, 0]) / (state[i, 1] * root[i])
    return worst, constant
