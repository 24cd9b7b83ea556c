"""The lasso and elastic net: minimise RSS + λ Σ (l1ⱼ |bⱼ| + l2ⱼ bⱼ²) for a sequence of λ."""

from dataclasses import dataclass

import numpy as np

from causalshrink.arrays import Floats, Ints, Mask
from causalshrink.design.local import check_gram_size
from causalshrink.errors import ConvergenceError
from causalshrink.runtime import checkpoint
from causalshrink.solvers import screening
from causalshrink.solvers.gram_kernel import (
    BETA,
    ROUNDING,
    ROUNDS,
    SCRATCH_ROWS,
    SIZE,
    UNIT_L1,
    UNIT_L2,
    XTY,
    new_state,
    solve_levels,
)
from causalshrink.solvers.orders import STRIDES
from causalshrink.solvers.regression import Regression
from causalshrink.solvers.rows import RowSweeps
from causalshrink.solvers.sweeps import MAX_GRAM_SUPPORT, Sweeps

PATH_TOLERANCE = 9e-4
"""On a path, the largest optimality violation allowed, as a share of the column's own penalty."""

_MAX_ROUNDS = 20_000
_MAX_WHOLE_GRAM = 1500
MAX_FACTORED_SUPPORT = 500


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
        self._factor, self._room = np.empty((0, 0)), np.empty(0)

    def solve(self, index: Ints, levels: Floats, start: Floats) -> Floats:
        """The solutions on the increasing columns `index`, which hold `self.support`, from `start`."""
        m, size = len(index), len(self.support)
        if not m:
            return np.empty((len(levels), 0))
        if len(self._factor) <= m:
            check_gram_size(m)
            previous, self._factor = self._factor, np.empty((m + m // 4 + 1,) * 2)
            self._factor[:size, :size], self._room = previous[:size, :size], np.empty(self._factor.size)
        gram = np.ascontiguousarray(self.regression.columns.gram_block(index, self._room))
        order = np.empty(m + 1, dtype=np.int64)
        order[:size] = index.searchsorted(self.support)
        scratch = np.empty((SCRATCH_ROWS, m))
        scratch[XTY], scratch[BETA] = self.xty[index], start
        scratch[UNIT_L1], scratch[UNIT_L2] = self.weights.l1[index] / 2, self.weights.l2[index]
        out, state, done = np.empty((len(levels), m)), new_state(size), 0
        while done < len(levels):
            checkpoint()
            problem = gram, self.regression.yty**0.5, levels[done:].copy(), self.tolerance
            done += solve_levels(*problem, scratch, out[done:], self._factor, order, state, STRIDES)
            if state[ROUNDS] > _MAX_ROUNDS:
                raise not_converged(levels[done])
        self.support = index[order[: state[SIZE]]]
        return out


class _Screened(screening.Problem):
    """The lasso from some starting coefficients, on working sets."""

    batch = 12

    def __init__(self, solver: WorkingSet, start: Floats) -> None:
        self._solver, self._regression = solver, solver.regression
        l1, l2 = solver.weights.l1, solver.weights.l2
        swept = solver.tolerance > 0 and RowSweeps.suit(self._regression.columns)
        self._sweeps = RowSweeps(self._regression, l1, l2) if swept else None
        self._norms = np.sqrt(self._regression.columns.sq_norms)
        self.usable = (self._norms > 0) & np.isfinite(l1)
        # A free column comes before all others, but only if the fit so far leaves it something to explain.
        self._rates = 2 * self.usable / np.maximum(l1, 1e-150)
        self.first_entry = np.abs(self._regression.gradients(start[None])[0]) * self._rates

    def together(self, levels: Floats) -> int:
        return min(self.batch, len(levels))

    def working_set(self, expected: Floats, levels: Floats, required: Mask) -> Mask:
        # A spare column costs a Gram block much, and a missed one a second pass, which may be dearer still.
        if self._regression.columns.design.remote:
            chosen = screening.likely(
                expected, (0.8 - 0.015 * len(levels)) * levels[-1], required, 35 * len(levels)
            )
        else:
            chosen = screening.likely(expected, 0.9 * levels[-1], required)
        if self._sweeps and self._sweeps.welcomes_spares(int(np.count_nonzero(chosen))):
            chosen = screening.likely(expected, 0.4 * levels[-1], required)
        chosen[self._solver.support] = True
        return chosen

    def solve(self, index: Ints, levels: Floats, starts: Floats, tolerances: Floats) -> Floats:
        solved = (
            self._sweeps.solve(index, levels, starts, self._solver.tolerance) if self._sweeps else starts[:0]
        )
        if len(solved):
            self._solver.support = index[:0]
        else:
            solved = self._solver.solve(index, levels, starts[0])
        self._last = solved, index
        return solved

    def entry_levels(self) -> Floats:
        solved, index = self._last
        terms = self._regression.yty**0.5 + np.max(np.abs(solved) @ self._norms[index])
        entry = np.abs(self._regression.gradients(solved, index), order="C")
        entry -= ROUNDING * terms * self._norms
        entry *= self._rates
        return entry


class SharedGram:
    """Problems with one Gram matrix and different X'y, which carry one Cholesky factor between them."""

    def __init__(self, gram: Floats, weights: Weights, y_norm: float) -> None:
        m = len(gram)
        self._gram, self._y_norm, self._scratch = (
            np.ascontiguousarray(gram),
            y_norm,
            np.empty((SCRATCH_ROWS, m)),
        )
        self._scratch[UNIT_L1], self._scratch[UNIT_L2] = weights.l1 / 2, weights.l2
        self._carried = np.empty((m + 1, m + 1)), np.empty(m + 1, dtype=np.int64), new_state(0)

    def step(
        self, start: Floats, gradient: Floats, level: float, tolerance: float, slack: float = 0.0
    ) -> Floats:
        """The solution of the problem whose X'(y − Xb) is `gradient` at b = `start`.

        Beyond the tolerance, a column of unit length may miss its condition by `slack`, as if by rounding.
        """
        out, scratch = np.empty((1, len(start))), self._scratch
        scratch[XTY], scratch[BETA] = self._gram @ start + gradient, start
        problem = self._gram, self._y_norm + slack / ROUNDING, np.array([level]), tolerance, scratch, out
        while not solve_levels(*problem, *self._carried, STRIDES):
            checkpoint()
            if self._carried[2][ROUNDS] > _MAX_ROUNDS:
                raise not_converged(level)
        return out[0]


def not_converged(level: float, model: str = "lasso") -> ConvergenceError:
    """The error for a fit whose optimality conditions could not be met."""
    return ConvergenceError(
        f"The {model} did not reach its optimum at penalty {level:.4g}: the columns are too nearly "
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
    weights = Weights(np.where(usable, weights.l1, np.inf), weights.l2)
    solver, done = WorkingSet(regression, weights, tolerance), 0
    if columns.gram is not None and columns.p <= _MAX_WHOLE_GRAM:
        return solver.solve(np.arange(columns.p), levels, beta)
    if sweeps := _sweeps(regression, weights, tolerance, beta):
        done = sweeps.path(levels, beta, coefs)
        if done == len(levels):
            return coefs
        beta = coefs[done - 1] if done else beta
        if np.count_nonzero(beta) > MAX_GRAM_SUPPORT:
            raise not_converged(levels[done])
    rest = screening.follow_from(
        _Screened(solver, beta), beta, levels[done:], np.full(len(levels) - done, tolerance)
    )
    return np.vstack([coefs[:done], rest]) if done else rest


def _sweeps(regression: Regression, weights: Weights, tolerance: float, start: Floats) -> Sweeps | None:
    """The sparse solver, if the design has one. An exact fit on a small support needs the Gram solver."""
    columns = regression.columns
    if columns.gram is not None or (tolerance == 0 and np.count_nonzero(start) < MAX_FACTORED_SUPPORT):
        return None
    stored = columns.design.sparse_columns()
    return stored and Sweeps(regression, weights.l1, weights.l2, tolerance, stored)


def solve(regression: Regression, weights: Weights, level: float, start: Floats | None = None) -> Floats:
    """The exact solution at one level, fit for reading a selection from."""
    return solve_path(regression, weights, np.array([level]), tolerance=0.0, start=start)[0]


def guess(regression: Regression, weights: Weights, level: float, start: Floats) -> Floats:
    """`solve` on the columns likely to matter, without the pass that would check the others."""
    solver, coefs = WorkingSet(regression, weights, 0.0), np.zeros(len(start))
    problem = _Screened(solver, start)
    index = np.flatnonzero(screening.likely(problem.first_entry, 0.7 * level, problem.usable & (start != 0)))
    coefs[index] = solver.solve(index, np.array([level]), start[index])[0]
    return coefs


def is_optimal(regression: Regression, weights: Weights, level: float, coefs: Floats) -> bool:
    """Whether coefficients solve a pure lasso, to rounding."""
    gradient, bounds = 2 * regression.gradients(coefs[None])[0], level * weights.l1
    used, excess = np.flatnonzero(coefs), np.abs(gradient) - bounds
    excess[used] = np.abs(gradient[used] - np.copysign(bounds[used], coefs[used]))
    holds = (excess <= 1e-10 * bounds) | (regression.columns.sq_norms == 0)
    return bool(holds.all() and np.isfinite(bounds[used]).all())


def first_gradient(regression: Regression, free: Mask) -> Floats:
    """X'e for the fit on the free columns alone, which is where a path starts."""
    if not free.any():
        return regression.xty
    return regression.gradients(solve(regression, Weights.lasso(np.where(free, 0.0, np.inf)), 1.0)[None])[0]


def largest_level(regression: Regression, weights: Weights) -> float:
    """The smallest λ at which every penalised coefficient is zero."""
    free = weights.l1 == 0
    gradient, penalised = first_gradient(regression, free), ~free & (regression.columns.sq_norms > 0)
    return float(np.max(2 * np.abs(gradient[penalised]) / weights.l1[penalised], initial=0.0))
