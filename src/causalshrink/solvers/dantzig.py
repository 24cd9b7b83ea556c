"""The Dantzig selector of Candès and Tao (2007): minimise Σ wⱼ |bⱼ| subject to 2 |xⱼ'e| ≤ λ wⱼ."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import linprog

from causalshrink.arrays import Floats, Ints
from causalshrink.errors import ConvergenceError, InputError
from causalshrink.runtime import checkpoint, interruptible
from causalshrink.solvers.family import ElasticNetFamily, refit_path
from causalshrink.solvers.regression import Regression

MAX_WORKING_COLUMNS = 1000
# Past this many columns, one call to HiGHS is too long for Ctrl-C to wait.
_QUICK_COLUMNS = 200
_TOLERANCE = 1e-9


def solve(regression: Regression, weights: Floats, level: float, start: Floats) -> Floats:
    """The solution, from linear programmes on a growing set of columns that begins with `start`'s.

    A column joins the set if its constraint is broken, or if the multipliers say that using it would
    lower the objective. When none does, the solution is that of the whole programme.
    """
    columns, xty = regression.columns, regression.xty
    usable = (columns.sq_norms > 0) & np.isfinite(weights)
    weights = np.where(usable, weights, 0.0)
    slack = _TOLERANCE * np.sqrt(columns.sq_norms * regression.yty)
    index = np.flatnonzero(start)
    while True:
        checkpoint()
        coefs, multipliers = _restricted(regression, weights, level, index)
        gradient, shifted = regression.gradients(np.array([coefs, multipliers]))
        excess = np.maximum(np.abs(gradient), np.abs(xty - shifted) * (level > 0)) - level * weights / 2
        wanted = usable & (excess > slack)
        wanted[index] = False
        if not wanted.any():
            return coefs
        entrants = np.flatnonzero(wanted)
        worst = np.argsort(-excess[entrants] / slack[entrants])[: max(len(index), 20)]
        index = np.union1d(index, entrants[worst])


def _restricted(regression: Regression, weights: Floats, level: float, index: Ints) -> tuple[Floats, Floats]:
    """The programme on some columns, and its multipliers z, scaled so that they obey 2 |xⱼ'Xz| ≤ λ wⱼ."""
    columns, m = regression.columns, len(index)
    coefs, multipliers = np.zeros((2, columns.p))
    if not m:
        return coefs, multipliers
    if m > MAX_WORKING_COLUMNS:
        raise InputError(
            f"The Dantzig selector at penalty {level:.4g} needs a linear programme on {m:,} columns, past "
            f"the limit of {MAX_WORKING_COLUMNS:,}. Raise the penalty, or use the lasso."
        )
    # HiGHS has absolute tolerances, so the columns and the outcome get unit length.
    norms, length = np.sqrt(columns.sq_norms[index]), regression.yty**0.5
    gram = columns.gram_block(index) / np.outer(norms, norms)
    target, costs = regression.xty[index] / (norms * length), weights[index] / norms
    unit, bounds = costs.max() or 1.0, level * costs / (2 * length)
    programme = partial(
        linprog,
        np.concatenate([costs / unit, costs / unit, np.zeros(m)]),
        A_eq=np.hstack([gram, -gram, np.eye(m)]),
        b_eq=target,
        bounds=np.vstack([np.tile([0, np.inf], (2 * m, 1)), np.column_stack([-bounds, bounds])]),
        method="highs-ds",
        options={
            "presolve": False,
            "primal_feasibility_tolerance": _TOLERANCE,
            "dual_feasibility_tolerance": _TOLERANCE,
        },
    )
    solution = programme() if m <= _QUICK_COLUMNS else interruptible(programme)
    if not solution.success:
        raise ConvergenceError(
            f"HiGHS did not solve the Dantzig selector at penalty {level:.4g} ({solution.message}). Raise "
            "the penalty or drop near-duplicate columns."
        )
    scaled = solution.x[:m] - solution.x[m : 2 * m]
    coefs[index] = np.where(np.abs(scaled) > _TOLERANCE, scaled, 0.0) * length / norms
    multipliers[index] = solution.eqlin.marginals * unit * level / (2 * norms)
    return coefs, multipliers


@dataclass(frozen=True, kw_only=True, eq=False)
class DantzigFamily(ElasticNetFamily):
    """The Dantzig selector with wⱼ = fⱼsⱼ, whose constraints the lasso at the same λ satisfies."""

    has_plugin_rule = False

    def grid(self, regression: Regression) -> Floats:
        # Each level costs a linear programme, so the grid is coarser than the lasso's.
        return super().grid(regression)[::3].copy()

    def widen(self, regression: Regression, levels: Floats, *, upward: bool) -> Floats:
        return super().widen(regression, levels, upward=upward)[3::3].copy()

    def path(self, regression: Regression, levels: Floats) -> Floats:
        starts, weights = super().path(regression, levels), self.weights(regression.columns).l1
        fits = zip(levels, starts, strict=True)
        coefs = np.array([solve(regression, weights, level, start) for level, start in fits])
        return refit_path(regression, coefs) if self.post else coefs

    def solve(self, regression: Regression, level: float) -> Floats:
        return solve(regression, self.weights(regression.columns).l1, level, super().solve(regression, level))
