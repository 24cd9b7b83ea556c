"""Ridge on the controls, with its balancing correction and out-of-sample residuals."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.causal.att.arms import Arms, Target
from causalshrink.inference.cluster_leverage import SATURATED
from causalshrink.solvers.krylov import Krylov
from causalshrink.solvers.regression import Columns, Regression
from causalshrink.solvers.ridge import Spectrum
from causalshrink.solvers.ridge_family import RidgeFamily, matrix_free
from causalshrink.solvers.ridge_folds import FoldFit
from causalshrink.tuning.crossval import CrossValidation
from causalshrink.tuning.folds import make_splits
from causalshrink.tuning.leave_one_out import default_ridge_rule
from causalshrink.tuning.rule import Context, Rule

BALANCE_PENALTY = 0.1
"""The correction's penalty κ is at most this many times the number of controls."""


@dataclass(frozen=True, kw_only=True, eq=False)
class ControlRidge(RidgeFamily):
    """A ridge family that keeps the work done while tuning, most of which the estimate needs again.

    `gap` is the δ of all the treated, which is solved for in the same passes as the coefficients.
    """

    gap: Floats
    whole: Columns
    _kept: dict[Any, Any] = field(default_factory=dict)

    def spectrum(self, columns: Columns, scale: Floats, smallest: float) -> Spectrum:
        if columns is not self.whole:
            return super().spectrum(columns, scale, smallest)
        if "spectrum" not in self._kept or not self._kept["spectrum"].serves(smallest):
            self._kept["spectrum"] = super().spectrum(columns, scale, smallest)
        return self._kept["spectrum"]

    def solve_twice(self, targets: Floats, level: float) -> tuple[Floats, Floats]:
        """u = (S + λ)⁻¹t and Δu = (S + κ)⁻¹λu for each row t."""
        columns, scale = self.whole, self.penalty_scale(self.whole)
        raw = self.factors is None
        second = min(level, BALANCE_PENALTY * (self.typical_level(columns) if raw else columns.mass))
        solver = Krylov(columns, scale) if matrix_free(columns) else self.spectrum(columns, scale, second)
        return solver.solve_twice(targets, level, second)

    def solutions(self, regression: Regression, level: float) -> tuple[Floats, Floats]:
        """The rows b and u, and the rows Δb and Δu."""
        if level not in self._kept:
            self._kept[level] = self.solve_twice(np.array([regression.xty, self.gap]), level)
        return self._kept[level]

    def solve(self, regression: Regression, level: float) -> Floats:
        if regression.columns is self.whole and matrix_free(self.whole):
            return self.solutions(regression, level)[0][0]
        return super().solve(regression, level)

    def fold_fits(
        self, regression: Regression, splits: list[tuple[Ints, Ints]], levels: Floats
    ) -> list[FoldFit]:
        fits = super().fold_fits(regression, splits, levels)
        if regression.columns is self.whole:
            self._kept.setdefault("folds", []).append((levels, fits))
        return fits

    def tuning_fits(self, level: float) -> list[FoldFit]:
        """The folds' fits at a level, if tuning made them in lockstep. They are given up."""
        for levels, fits in self._kept.pop("folds", []):
            for k in np.flatnonzero(levels == level):
                return [fit.at(slice(k, k + 1)) for fit in fits]
        return []


class RidgeModel:
    """A tuned ridge of a response among the controls.

    Attributes
    ----------
    fit : The level chosen and the coefficients b.
    correction : Δb, which undoes most of the shrinkage.
    index, index_correction : x'b and x'Δb for the treated, net of what is not penalised.
    errors : The controls' out-of-sample residuals, times √weight.
    error_kind : How those were obtained, in words.
    """

    def __init__(
        self, arms: Arms, regression: Regression, rule: Rule, context: Context, *, standardize: bool = True
    ) -> None:
        self.arms, self.regression = arms, regression
        self.family = ControlRidge(
            factors=arms.sd**2 if standardize else None,
            standardize=False,
            gap=arms.everyone.gap,
            whole=regression.columns,
        )
        self.fit = rule.fit(self.family, regression, context)
        self.errors, self.error_kind = self._out_of_sample(rule, context)
        self.correction = self.family.solutions(regression, self.fit.level)[1][0]
        self.index, self.index_correction = arms.indices(np.array([self.fit.coefs, self.correction]))

    def _out_of_sample(self, tuning: Rule, context: Context) -> tuple[Floats, str]:
        """Leave-one-out or out-of-fold residuals, by the default rule's folds whatever chose the level."""
        regression, columns, level = self.regression, self.regression.columns, self.fit.level
        rule = default_ridge_rule(columns.n, columns.p, context)
        if not isinstance(rule, CrossValidation):
            spectrum = self.family.spectrum(columns, self.family.penalty_scale(columns), level)
            rotated = spectrum.rotate(regression.y, regression.xty)
            return spectrum.leave_one_out(regression.y, rotated, np.array([level]))[:, 0], "leave-one-out"
        fits, errors = self.family.tuning_fits(level), np.empty(columns.n)
        if not (fits and type(tuning) is CrossValidation and np.array_equal(tuning.folds, rule.folds)):
            fits = self.family.fold_fits(
                regression, make_splits(rule.folds, columns.n, context), np.array([level])
            )
        for fit in fits:
            errors[fit.test] = fit.residuals(regression)[:, 0]
        return leave_out(errors, columns.base_leverage), f"{len(fits)}-fold out-of-fold"

    def weights(self, targets: list[Target]) -> tuple[Floats, Floats]:
        """The plain and the balanced control weights, one row a target."""
        if targets == [self.arms.everyone]:
            once, twice = (rows[1:] for rows in self.family.solutions(self.regression, self.fit.level))
        else:
            once, twice = self.family.solve_twice(np.array([each.gap for each in targets]), self.fit.level)
        columns = self.regression.columns
        tilts = columns.design.matmul(np.vstack([once, once + twice]).T).T * columns.root
        bases = np.array([each.base for each in targets])
        return bases + tilts[: len(targets)], bases + tilts[len(targets) :]


def leave_out(residuals: Floats, leverage: Floats) -> Floats:
    """e/(1 − h), and zero for a row that is fitted exactly."""
    return np.divide(residuals, 1 - leverage, out=np.zeros(len(residuals)), where=1 - leverage > SATURATED)
