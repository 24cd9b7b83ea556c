"""Ridge on the controls, with its balancing correction and out-of-sample residuals."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.causal.att.arms import Arms, Target
from causalshrink.design.base import stacked
from causalshrink.inference.cluster_leverage import SATURATED
from causalshrink.solvers.krylov import Krylov
from causalshrink.solvers.regression import Columns, Regression
from causalshrink.solvers.ridge import Spectrum
from causalshrink.solvers.ridge_family import RidgeFamily, matrix_free
from causalshrink.solvers.ridge_folds import FoldFit, out_of_fold_residuals
from causalshrink.tuning.crossval import CrossValidation, Validation
from causalshrink.tuning.folds import make_splits
from causalshrink.tuning.leave_one_out import default_ridge_rule
from causalshrink.tuning.rule import Context, Fit, Rule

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
    weights : The plain and the balanced control weights for all the treated, in two rows.
    imbalances : What each of those leaves of the gap δ.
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
        self.fit, folds = self._tuned(rule, context)
        once, twice = self.family.solutions(regression, self.fit.level)
        self.correction = twice[0]
        # Asking for these first lets them share the pass that finds the residuals.
        indices = arms.defer_indices(np.array([self.fit.coefs, self.correction]))
        weights = self._defer_weights([arms.everyone], once[1:], twice[1:])
        self.errors = self._out_of_sample(folds)
        self.error_kind = f"{len(folds)}-fold out-of-fold" if folds else "leave-one-out"
        self.index, self.index_correction = indices()
        self.weights = weights()[:, 0]
        self.imbalances = arms.everyone.gap - self._gram_times(np.array([once[1], once[1] + twice[1]]))

    def _tuned(self, rule: Rule, context: Context) -> tuple[Fit, list[FoldFit]]:
        """The fit, and those at its level on the default rule's folds, if that rule has folds."""
        family, regression, columns = self.family, self.regression, self.regression.columns
        default = default_ridge_rule(columns.n, columns.p, context)
        if not isinstance(default, CrossValidation):
            return rule.fit(family, regression, context), []
        splits = make_splits(default.folds, columns.n, context)
        validation = Validation(family, regression, splits)
        if type(rule) is CrossValidation and np.array_equal(rule.folds, default.folds):
            fit = rule.choose(validation)
            if made := family.tuning_fits(fit.level):
                return fit, made
        else:
            fit = rule.fit(family, regression, context)
        level = np.array([fit.level])
        if matrix_free(columns):
            return fit, family.fold_fits(regression, splits, level)
        return fit, [FoldFit(test, *validation.training_path(k, level)) for k, (_, test) in enumerate(splits)]

    def _out_of_sample(self, folds: list[FoldFit]) -> Floats:
        """Out-of-fold residuals, or leave-one-out ones if there are no folds."""
        regression, columns, level = self.regression, self.regression.columns, self.fit.level
        if folds:
            return leave_out(out_of_fold_residuals(regression, folds), columns.base_leverage)
        spectrum = self.family.spectrum(columns, self.family.penalty_scale(columns), level)
        rotated = spectrum.rotate(regression.y, regression.xty)
        return spectrum.leave_one_out(regression.y, rotated, np.array([level]))[:, 0]

    def _gram_times(self, vectors: Floats) -> Floats:
        columns = self.regression.columns
        return columns.design.gram_product(vectors.T).T if columns.gram is None else vectors @ columns.gram

    def weights_for(self, targets: list[Target]) -> Floats:
        """The plain and the balanced control weights of further targets: 2 × targets × controls."""
        solutions = self.family.solve_twice(np.array([each.gap for each in targets]), self.fit.level)
        return self._defer_weights(targets, *solutions)()

    def _defer_weights(self, targets: list[Target], once: Floats, twice: Floats) -> Callable[[], Floats]:
        columns, coefs = self.regression.columns, np.vstack([once, once + twice]).T
        tilts = columns.design.defer_rows(lambda block: block.matmul(coefs), combine=stacked)

        def weights() -> Floats:
            values = np.multiply(tilts().T, columns.root, order="C").reshape(2, len(targets), -1)
            for k, target in enumerate(targets):
                values[:, k] += target.base
            return values

        return weights


def leave_out(residuals: Floats, leverage: Floats) -> Floats:
    """e/(1 − h), and zero for a row that is fitted exactly."""
    return np.divide(residuals, 1 - leverage, out=np.zeros(len(residuals)), where=1 - leverage > SATURATED)
