"""Ridge regression, with its sampling distribution and its posterior."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from causalshrink.arrays import Floats, Variable
from causalshrink.errors import InputError
from causalshrink.predict.base import Regressor
from causalshrink.predict.problem import Problem
from causalshrink.predict.ridge_analysis import RidgeAnalysis, analyze
from causalshrink.results.summary import number
from causalshrink.solvers.family import Family
from causalshrink.solvers.regression import Columns
from causalshrink.solvers.ridge import Spectrum
from causalshrink.solvers.ridge_family import RidgeFamily
from causalshrink.tuning.crossval import CrossValidation
from causalshrink.tuning.leave_one_out import LeaveOneOut, default_ridge_rule
from causalshrink.tuning.names import Penalty
from causalshrink.tuning.rule import Context, Fit, Rule


@dataclass(frozen=True, kw_only=True, eq=False)
class _RecordingFamily(RidgeFamily):
    """Keeps the factorisation of the whole sample, from which the degrees of freedom come free."""

    n: int
    spectra: list[Spectrum] = field(default_factory=list)

    def spectrum(self, columns: Columns, scale: Floats, smallest: float) -> Spectrum:
        spectrum = super().spectrum(columns, scale, smallest)
        if columns.n == self.n:
            self.spectra[:] = [spectrum]
        return spectrum


@dataclass(repr=False, eq=False)
class Ridge(Regressor):
    """Ridge regression: minimise RSS + λ Σ fⱼ (sⱼbⱼ)², with an unpenalised intercept.

    It is exact with more columns than rows and under perfect collinearity. At λ = 0 it is least
    squares, and of minimum norm if that is not unique.

    Parameters
    ----------
    penalty : λ, or a rule as in `Lasso`, or "loo" or "gcv". "auto" is exact leave-one-out where that
        is cheap and rows are unweighted, unclustered and not repeated; otherwise cross-validation.
    standardize, penalty_factor, formula, random_state : As in `Lasso`.

    Attributes
    ----------
    df_ : The effective degrees of freedom, the trace of the hat matrix without the intercept. It is
        None for a design so large that it was solved without a factorisation. The other attributes
        are those of `Lasso`.
    """

    _title = "Ridge"

    penalty: Penalty = "auto"

    def _family(self, problem: Problem, **options: Any) -> _RecordingFamily:
        return _RecordingFamily(n=len(problem.y), **options)

    def _automatic(self, problem: Problem, context: Context) -> Rule:
        columns = problem.regression.columns
        rule = default_ridge_rule(columns.n, columns.p, context)
        # Integer weights must give what repeated rows give, and those cannot be left out one at a time.
        return CrossValidation() if np.ptp(columns.root) > 0 and isinstance(rule, LeaveOneOut) else rule

    def _finish(self, problem: Problem, family: Family, fit: Fit) -> tuple[Floats, float]:
        assert isinstance(family, _RecordingFamily)
        levels = np.array([fit.level])
        self.df_ = float(family.trace(family.spectra[0], levels)[0]) if family.spectra else None
        return super()._finish(problem, family, fit)

    def _facts(self) -> list[tuple[str, str]]:
        return [] if self.df_ is None else [("Effective df", number(self.df_))]

    def analyze(
        self, X: Any, y: Variable = None, sample_weight: Variable = None, *, sigma2: float | None = None
    ) -> RidgeAnalysis:
        """The sampling covariance, bias and posterior on these data, at the fitted penalty.

        They assume independent errors with variance `sigma2`, which is estimated if not given, and
        take the penalty as fixed. A row's variance is `sigma2` over its weight.
        """
        check_is_fitted(self)
        if self.sample_.clusters:
            raise InputError(
                "analyze takes the errors to be independent, but the model was fitted with cluster=."
            )
        problem = Problem.of(self._read(X, y, sample_weight, None)[0])
        return analyze(problem, RidgeFamily(**self._options(problem)), self.penalty_, sigma2)
