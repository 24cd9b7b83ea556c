"""The lasso and elastic net: minimise RSS + λ Σ (l1ⱼ |bⱼ| + l2ⱼ bⱼ²) for a sequence of λ."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from causalshrink.arrays import Floats, Ints, Mask
from causalshrink.errors import ConvergenceError
from causalshrink.runtime import checkpoint
from causalshrink.solvers.gram_kernel import ROUNDING, solve_levels
from causalshrink.solvers.regression import Regression

PATH_TOLERANCE = 5e-4
"""On a path, the largest optimality violation allowed, as a share of the column's own penalty."""

_MAX_ROUNDS = 20_000
_BATCH = 12
_MIN_ENTRANTS = 60
_MAX_WHOLE_GRAM = 1500
_SWEEP_ABOVE = 300


@dataclass(frozen=True, eq=False)
class Weights:
    """Each column's share of the penalty. Zero leaves it free, and an infinite l1 keeps it out."""

    l1: Floats
    l2: Floats

    @classmethod
    def lasso(cls, loadings: Floats) -> Weights:
        """A pure lasso."""
        return cls(loadings, np.zeros(len(loadings)))


class WorkingSet:
    """The solver on one Gram block at a time, carrying its Cholesky factor between blocks."""

    def __init__(self, regression: Regression, weights: Weights, tolerance: float) -> None:
        self.regression, self.weights, self.tolerance = regression, weights, tolerance
        self.xty = regression.xty
        self.support: Ints = np.arange(0)
        self._factor = np.empty((0, 0))

    def solve(self, index: Ints, levels: Floats, start: Floats) -> Floats:
        """The solutions on the increasing columns `index`, which must include `self.support`."""
        columns, m, size = self.regression.columns, len(index), len(self.support)
        if not m:
            return np.empty((len(levels), 0))
        whole = columns.gram is not None and m == columns.p
        gram = np.ascontiguousarray(columns.gram if whole else columns.gram_block(index))
        if len(self._factor) <= m:
            previous, self._factor = self._factor, np.empty((m + m // 4 + 1,) * 2)
            self._factor[:size, :size] = previous[:size, :size]
        order = np.empty(m + 1, dtype=np.int64)
        order[:size] = np.searchsorted(index, self.support)
        problem = (
            gram,
            self.xty[index],
            self.regression.yty**0.5,
            self.weights.l1[index] / 2,
            self.weights.l2[index],
        )
        beta, out, progress, done = start[index], np.empty((len(levels), m)), np.array([size, 0]), 0
        while done < len(levels):
            checkpoint()
            rest = levels[done:].copy()
            done += solve_levels(
                *problem, rest, self.tolerance, beta, out[done:], self._factor, order, progress
            )
            if progress[1] > _MAX_ROUNDS:
                raise not_converged(levels[done])
        self.support = index[order[: progress[0]]]
        return out


def not_converged(level: float) -> ConvergenceError:
    """The error for a fit whose optimality conditions could not be met."""
    return ConvergenceError(
        f"The lasso did not reach its optimum at penalty {level:.4g}: the columns are too nearly "
        "collinear for so small a penalty. Raise the penalty or drop near-duplicate columns."
    )


def solve_path(
    regression: Regression,
    weights: Weights,
    levels: Floats,
    *,
    tolerance: float = PATH_TOLERANCE,
    start: Floats | None = None,
) -> Floats:
    """The coefficients at each of the decreasing `levels`, one row a level.

    The optimality conditions are checked on every column. With `tolerance=0` they hold to rounding.
    """
    columns = regression.columns
    usable = (columns.sq_norms > 0) & np.isfinite(weights.l1)
    coefs = np.zeros((len(levels), columns.p))
    beta = np.zeros(columns.p) if start is None else np.where(usable, start, 0.0)
    if not usable.any() or regression.yty == 0:
        return coefs
    solver = WorkingSet(regression, weights, tolerance)
    if columns.gram is not None and columns.p <= (_MAX_WHOLE_GRAM if len(levels) > 1 else 2 * _MIN_ENTRANTS):
        coefs[:, usable] = solver.solve(np.flatnonzero(usable), levels, beta)
        return coefs
    bounds = np.where(usable, weights.l1 / 2, np.inf)
    expected = regression.gradients(beta[None])[0] if beta.any() else solver.xty
    forced, done, sweepable = np.zeros(columns.p, dtype=bool), 0, columns.gram is None
    while done < len(levels):
        if sweepable and np.count_nonzero(beta) > _SWEEP_ABOVE:
            from causalshrink.solvers.sweeps import sweep_path

            swept = sweep_path(regression, weights, usable, levels[done:], tolerance, beta, coefs[done:])
            sweepable, done = False, done + swept
            continue
        batch = levels[done : done + _BATCH]
        forced[solver.support] = True
        index = _working_set(expected, batch[-1], bounds, forced | (beta != 0))
        trial = np.zeros((len(batch), columns.p))
        trial[:, index] = solver.solve(index, batch, beta)
        gradients = regression.gradients(trial)
        violated = _violations(regression, trial, gradients, batch, bounds, tolerance)
        violated[:, index] = False
        accepted = int(np.argmax(np.append(violated.any(axis=1), True)))
        coefs[done : done + accepted] = trial[:accepted]
        done += accepted
        beta = trial[min(accepted, len(batch) - 1)]
        expected = _extrapolate(gradients, batch, levels[min(done + _BATCH, len(levels)) - 1])
        if accepted:
            forced[:] = False
        if accepted < len(batch):
            # While no level is accepted the set only grows, so the search must end.
            forced[index] |= not accepted
            forced[_largest(np.abs(gradients[accepted]), bounds, violated[accepted], len(index))] = True
    return coefs


def solve(regression: Regression, weights: Weights, level: float, start: Floats | None = None) -> Floats:
    """The exact solution at one level, fit for reading a selection from."""
    return solve_path(regression, weights, np.array([level]), tolerance=0.0, start=start)[0]


def largest_level(regression: Regression, weights: Weights) -> float:
    """The smallest λ at which every penalised coefficient is zero."""
    free = weights.l1 == 0
    gradient = regression.xty
    if free.any():
        alone = Weights.lasso(np.where(free, 0.0, np.inf))
        gradient = regression.gradients(solve(regression, alone, 1.0)[None])[0]
    penalised = ~free & (regression.columns.sq_norms > 0)
    return float(np.max(2 * np.abs(gradient[penalised]) / weights.l1[penalised], initial=0.0))


def _working_set(expected: Floats, level: float, bounds: Floats, required: Mask) -> Ints:
    """The required columns, and those whose gradient is expected to come near its bound."""
    near = ~required & np.isfinite(bounds)
    near[near] = np.abs(expected[near]) >= 0.8 * level * bounds[near]
    required[_largest(np.abs(expected), bounds, near, int(required.sum()))] = True
    return np.flatnonzero(required)


def _largest(gradient: Floats, bounds: Floats, among: Mask, most: int) -> Ints:
    index, most = np.flatnonzero(among), max(most, _MIN_ENTRANTS)
    if len(index) <= most:
        return index
    return index[np.argpartition(bounds[index] / np.maximum(gradient[index], 1e-150), most)[:most]]


def _extrapolate(gradients: Floats, levels: Floats, level: float) -> Floats:
    """Gradients are piecewise linear in the level, so the last piece predicts the next."""
    if len(levels) < 4 or levels[-4] == levels[-1]:
        return gradients[-1]
    reach = (level - levels[-1]) / (levels[-1] - levels[-4])
    return gradients[-1] + reach * (gradients[-1] - gradients[-4])


def _violations(
    regression: Regression, coefs: Floats, gradients: Floats, levels: Floats, bounds: Floats, tolerance: float
) -> Mask:
    """Where a coefficient could not be zero, one row a level."""
    norms = np.sqrt(regression.columns.sq_norms)
    rounding = ROUNDING * (regression.yty**0.5 + np.max(np.abs(coefs) @ norms)) * norms
    with np.errstate(invalid="ignore"):  # A level of zero times an infinite bound is never violated.
        return np.abs(gradients) - rounding > np.outer((1 + tolerance) * levels, bounds)
