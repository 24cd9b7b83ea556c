"""What every predictor shares: scikit-learn's protocol round a family, a tuning rule and a sample."""

import copy
import warnings
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from causalshrink.arrays import Floats, Ints, Variable
from causalshrink.checks import RandomState, check_count
from causalshrink.errors import recording
from causalshrink.predict.arguments import as_table, split_formula
from causalshrink.predict.forecast import ForecastError
from causalshrink.predict.inputs import read_scored, read_training
from causalshrink.predict.paths import Path, shape_options, trace
from causalshrink.predict.problem import Problem
from causalshrink.predict.recipe import Recipe
from causalshrink.results.summary import Summary, layout, number, sample_facts
from causalshrink.runtime import fitting, within_memory
from causalshrink.sample.sample import Sample
from causalshrink.solvers.family import Family
from causalshrink.tuning.crossval import CrossValidation
from causalshrink.tuning.names import Penalty, as_rule
from causalshrink.tuning.rule import Context, Fit, Fixed, Rule

_SHOWN = 30


@dataclass(repr=False, eq=False)
class Predictor(BaseEstimator, ABC):
    """A penalised linear index. A subclass gives its `_family`, and may replace the other hooks.

    Parameters are dataclass fields, which give each subclass the explicit signature that scikit-learn reads.
    """

    _title: ClassVar[str]
    _loss_name: ClassVar[str] = "mean squared error"

    penalty: Penalty = "cv"
    _: KW_ONLY
    standardize: bool = True
    penalty_factor: Any = None
    formula: str | None = None
    random_state: RandomState = 0

    @abstractmethod
    def _family(self, problem: Problem, **options: Any) -> Family:
        """The penalty's shape; `options` holds the fields that every family has."""

    def _read(self, X: Any, y: Variable, weights: Variable, cluster: Variable) -> tuple[Sample, Recipe]:
        """The sample, with a numeric outcome."""
        return read_training(X, y, self.formula, weights, cluster)

    def _automatic(self, problem: Problem, context: Context) -> Rule:
        """The rule that `penalty="auto"` stands for. It sees copies of a row as a cluster."""
        return CrossValidation()

    def _tune(self, problem: Problem, rule: Rule, context: Context) -> tuple[Family, Fit]:
        """The family, and its fit at the penalty that the rule chooses."""
        family = self._family(problem, **self._options(problem))
        return family, rule.fit(family, problem.regression, context)

    def _finish(self, problem: Problem, family: Family, fit: Fit) -> tuple[Floats, float]:
        """The coefficients and the intercept. This is also the place to set further attributes."""
        return fit.coefs, float(problem.intercepts(fit.coefs))

    def _losses(self, y: Floats, index: Floats) -> Floats:
        """Each row's loss, given its outcome and its linear index."""
        return (y - index) ** 2

    def _facts(self) -> list[tuple[str, str]]:
        """Further lines for the summary."""
        return []

    def _options(self, problem: Problem) -> dict[str, Any]:
        return shape_options(self.standardize, self.penalty_factor, problem.sample.controls)

    def fit(
        self, X: Any, y: Variable = None, sample_weight: Variable = None, cluster: Variable = None
    ) -> Self:
        """Choose the penalty and fit. Rows with missing values are dropped, with a warning.

        Parameters
        ----------
        X : An array, a sparse matrix or a data frame. Text and categorical columns become one dummy
            for each level. Columns that `y`, `sample_weight` or `cluster` name are not predictors.
        y : The outcome, or the name of its column. Leave it out if the formula has a left-hand side.
        sample_weight : Weights, or the name of their column. They are rescaled to mean 1.
        cluster : Labels, or the name of their column. Folds keep clusters whole, and the plug-in
            rule uses cluster loadings.
        """
        # A fit that fails or is interrupted must not leave its attributes mixed with an earlier fit's.
        fresh = copy.copy(self)
        with fitting() as messages:
            fresh._fit_rows(*fresh._read(X, _flattened(y), sample_weight, cluster))
        self.__dict__.update(vars(fresh))
        self.warnings_ = tuple(messages)
        return self

    def _fit_rows(self, sample: Sample, recipe: Recipe, rows: Ints | None = None) -> None:
        """Fit on some of a sample's rows, or on all, less any that the rule sets aside for testing."""
        automatic = isinstance(self.penalty, str) and self.penalty == "auto"
        rule = None if automatic else as_rule(self.penalty)
        whole = sample.context(self.random_state)
        context = whole if rows is None else whole.subset(rows)
        offered = np.arange(sample.n) if rows is None else rows
        test = None if rule is None else rule.test_rows(len(offered), context)
        if test is not None:
            rows, test = np.delete(offered, test), offered[test]
            context = whole.subset(rows)
        problem = Problem.of(sample, rows)
        if test is None and not isinstance(rule, Fixed):
            context = problem.ordered(context)
        if rule is None and context.copies is not None and not context.clusters:
            context = replace(context, clusters=(context.copies,))
        rule = rule or self._automatic(problem, context)
        family, fit = self._tune(problem, rule, context)
        self.coef_, self.intercept_ = self._finish(problem, family, fit)
        self.penalty_, self.curve_, self.loadings_ = fit.level, fit.curve, fit.loadings
        self._rule_text = rule.describe(context)
        self._remember(problem, recipe)
        self.test_ = None if test is None else ForecastError.of(self._losses_on(sample, test), sample, test)

    def _remember(self, problem: Problem, recipe: Recipe) -> None:
        sample = problem.sample
        self._recipe, self.names_, self.scales_ = recipe, sample.controls.names, problem.regression.columns.sd
        self.n_features_in_ = recipe.width
        self.sample_ = replace(sample.info, nobs=len(problem.y))

    def _losses_on(self, sample: Sample, rows: Ints) -> Floats:
        index = sample.controls.design.rows(rows).matmul(self.coef_) + self.intercept_
        return self._losses(sample.outcome.values[rows, 0], index)

    def _index(self, X: Any) -> Floats:
        """The linear index of new rows."""
        check_is_fitted(self)
        return self._recipe.product(X, self.coef_, type(self).__name__) + self.intercept_

    def _scored(self, X: Any, y: Variable, weights: Variable, fewest: int) -> tuple[Floats, Floats, Any]:
        """The outcome, the linear index and the weights, on the new rows that have all three."""
        X = as_table(X)
        with recording(mute=True):
            index = self._index(X)
        return read_scored(X, index, y, weights, fewest)

    @within_memory()
    def path(self, X: Any, y: Variable = None, penalties: Any = None, sample_weight: Variable = None) -> Path:
        """This model's coefficients at each of several penalties, by default on its own grid."""
        sample, recipe = copy.copy(self)._read(X, y, sample_weight, None)
        problem = Problem.of(sample)
        return trace(self._family(problem, **self._options(problem)), problem, recipe, penalties)

    @property
    def feature_names_in_(self) -> Any:
        """The columns of the training frame, if they were all named by strings."""
        labels = self._recipe.labels
        if labels is None or not all(isinstance(label, str) for label in labels):
            raise AttributeError("feature_names_in_ is set only by fitting on a frame with named columns.")
        return np.array(labels, dtype=object)

    @property
    def params_(self) -> pd.Series:
        """The coefficients by name."""
        check_is_fitted(self)
        return pd.Series(self.coef_, index=self.names_, copy=True)

    @property
    def selected_(self) -> list[str]:
        """The names of the columns whose coefficients are not zero."""
        check_is_fitted(self)
        return [self.names_[j] for j in np.flatnonzero(self.coef_)]

    def summary(self, most: int = _SHOWN) -> Summary:
        """The sample, the penalty and the `most` non-zero coefficients that move predictions most."""
        check_is_fitted(self)
        check_count("most", most, 0)
        effects, used = self.coef_ * self.scales_, np.flatnonzero(self.coef_)
        shown = np.sort(used[np.argsort(-np.abs(effects[used]), kind="stable")[:most]])
        rows = [["", "coef", "coef × sd"], ["Intercept", number(self.intercept_), ""]]
        rows += [[self.names_[j], number(self.coef_[j]), number(effects[j])] for j in shown]
        cut = f"; the {len(shown)} largest are shown" if len(shown) < len(used) else ""
        facts = [
            *sample_facts(self.sample_),
            ("Columns", f"{len(used):,} of {len(self.names_):,} non-zero{cut}"),
            ("Penalty", f"{number(self.penalty_)} ({self._rule_text})"),
            *self._facts(),
        ]
        if self.curve_ is not None:
            value = self.curve_.values[np.argmin(np.abs(self.curve_.penalties - self.penalty_))]
            facts.append(("Tuning", f"{self.curve_.criterion} {number(value)}"))
        if self.test_ is not None:
            facts.append(("Test", f"{self._loss_name} {self.test_}"))
        return layout(self._title, rows, facts, warnings=self.warnings_)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_recipe")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


class Regressor(RegressorMixin, Predictor):
    """A predictor of a numeric outcome by penalised least squares."""

    def predict(self, X: Any) -> Floats:
        """Predictions for new rows. A frame's columns are found by name; an unseen level is an error."""
        return self._index(X)

    def score(self, X: Any, y: Variable = None, sample_weight: Any = None) -> float:
        """The R² of the predictions. The arguments, and missing values, are treated as in `fit`."""
        y, index, weights = self._scored(X, split_formula(self.formula, y)[1], sample_weight, fewest=2)
        return float(r2_score(y, index, sample_weight=weights))


def _flattened(y: Variable) -> Variable:
    """Scikit-learn's protocol asks for this warning."""
    if isinstance(y, np.ndarray) and y.shape[1:] == (1,):
        message = "A column-vector y was passed when a 1d array was expected; pass y.ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=3)
        return y[:, 0]
    return y
