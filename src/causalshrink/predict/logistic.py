"""The binomial lasso, ridge and elastic net, as classifiers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from causalshrink.arrays import Floats, Variable
from causalshrink.checks import check_choice, check_number
from causalshrink.errors import TuningWarning, warn
from causalshrink.predict.arguments import as_table
from causalshrink.predict.base import Predictor
from causalshrink.predict.labels import code_labels, read_classes, read_labels
from causalshrink.predict.mixing import Mixing
from causalshrink.predict.problem import Problem
from causalshrink.predict.recipe import Recipe
from causalshrink.sample.sample import Sample
from causalshrink.solvers.family import Family
from causalshrink.solvers.logit_family import LogitFamily, best_intercept, maximum_likelihood
from causalshrink.tuning.logit_plugin import for_logit
from causalshrink.tuning.rule import Context, Fit, Rule

# Log-odds this large mean a probability within 1e-8 of certainty.
_CERTAIN = 18.0


class Classifier(ClassifierMixin, Predictor):
    """A penalised logit for two classes. The coefficients are on the log-odds of `classes_[1]`."""

    _loss_name = "mean deviance"

    def _read(self, X: Any, y: Variable, weights: Variable, cluster: Variable) -> tuple[Sample, Recipe]:
        sample, recipe, self.classes_ = read_classes(X, y, self.formula, weights, cluster)
        return sample, recipe

    def _tune(self, problem: Problem, rule: Rule, context: Context) -> tuple[Family, Fit]:
        family, fit = super()._tune(problem, for_logit(rule), context)
        curve = fit.curve and replace(fit.curve, criterion=fit.curve.criterion.replace("error", "deviance"))
        return family, replace(fit, curve=curve)

    def _finish(self, problem: Problem, family: Family, fit: Fit) -> tuple[Floats, float]:
        regression, refitted = problem.regression, isinstance(family, LogitFamily) and family.post
        coefs = maximum_likelihood(regression, fit.support)[1] if refitted else fit.coefs
        constant = best_intercept(regression, coefs)
        if refitted or fit.level == 0 or (family.factors is not None and not family.factors.all()):
            odds = constant + regression.columns.design.matmul(coefs) / regression.columns.root
            if np.abs(odds).max() > _CERTAIN:
                warn(
                    "Some fitted probabilities are 0 or 1. If unpenalised columns separate the classes, "
                    "the sizes of their coefficients are arbitrary; penalise every column.",
                    TuningWarning,
                )
        return coefs, constant - float(coefs @ problem.means)

    def _losses(self, y: Floats, index: Floats) -> Floats:
        return -2 * special.log_expit((2 * y - 1) * index)

    def _facts(self) -> list[tuple[str, str]]:
        return [("Log-odds", f"{self.classes_[1]} against {self.classes_[0]}"), *super()._facts()]

    def decision_function(self, X: Any) -> Floats:
        """The log-odds of `classes_[1]` for new rows."""
        return self._index(X)

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class, one column a member of `classes_`."""
        return special.expit(np.outer(self._index(X), [-1, 1]))

    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`, accurate in the tails."""
        return special.log_expit(np.outer(self._index(X), [-1, 1]))

    def predict(self, X: Any) -> Any:
        """The likelier class of each row; None for a row with a missing value."""
        odds = self._index(X)
        classes, missing = self.classes_[(odds > 0).astype(int)], np.isnan(odds)
        if missing.any():
            return np.where(missing, np.nan if classes.dtype.kind in "fiu" else np.array(None), classes)
        return classes

    def score(self, X: Any, y: Variable = None, sample_weight: Any = None) -> float:
        """The share classified correctly. The arguments, and missing values, are treated as in `fit`."""
        check_is_fitted(self)
        coded = code_labels(read_labels(as_table(X), y, self.formula), self.classes_)
        coded, odds, weights = self._scored(X, coded, sample_weight, fewest=1)
        return float(np.average(coded == (odds > 0), weights=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


@dataclass(repr=False, eq=False, kw_only=True)
class LogisticLasso(Classifier):
    """The logit lasso: minimise deviance + λ Σ fⱼ |sⱼbⱼ|, where the deviance is −2 log-likelihood.

    Parameters
    ----------
    penalty : λ, or a rule that chooses it. Rules that hold rows out score their deviance.
    post : Refit the selected columns by maximum likelihood. Tuning then scores the refit.
    standardize, penalty_factor, formula, random_state : As in `Lasso`.

    Attributes
    ----------
    classes_ : The two labels, sorted. The other attributes are those of `Lasso`.
    """

    _title = "Logit lasso"

    post: bool = False

    def _family(self, problem: Problem, **options: Any) -> Family:
        check_choice("post", self.post, [True, False])
        return LogitFamily(post=self.post, **options)


class LogisticRidge(Classifier):
    """The ridge logit: minimise deviance + λ Σ fⱼ (sⱼbⱼ)². The parameters are those of `Ridge`."""

    _title = "Ridge logit"

    def _family(self, problem: Problem, **options: Any) -> Family:
        return LogitFamily(l1_ratio=0.0, **options)


class LogisticElasticNet(Classifier, Mixing):
    """Minimise deviance + λ Σ fⱼ (α |sⱼbⱼ| + (1 − α) (sⱼbⱼ)²). The parameters are those of `ElasticNet`."""

    _title = "Elastic net logit"

    def _mixed(self, ratio: float, problem: Problem, options: dict[str, Any]) -> Family:
        return LogitFamily(l1_ratio=check_number("l1_ratio", ratio, 0, 1), **options)
