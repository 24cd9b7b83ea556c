"""The lasso and the elastic net."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from causalshrink.arrays import Floats
from causalshrink.checks import check_choice
from causalshrink.design.span import Span
from causalshrink.predict.base import Regressor
from causalshrink.predict.mixing import Mixing
from causalshrink.predict.paths import elastic_net_family
from causalshrink.predict.problem import Problem
from causalshrink.solvers.family import ElasticNetFamily, Family
from causalshrink.solvers.hierarchy import HierarchicalLasso
from causalshrink.solvers.regression import Regression
from causalshrink.solvers.ridge_family import RidgeFamily
from causalshrink.tuning.plugin import Plugin
from causalshrink.tuning.rule import Context, Fit, Rule


@dataclass(repr=False, eq=False, kw_only=True)
class Selector(Regressor):
    """A lasso-like predictor, which has a plug-in rule and can refit the columns that it selects."""

    _shape: ClassVar[type[ElasticNetFamily]] = ElasticNetFamily

    post: bool = False

    def _family(self, problem: Problem, **options: Any) -> Family:
        check_choice("post", self.post, [True, False])
        return self._shape(post=self.post, **options)

    def _tune(self, problem: Problem, rule: Rule, context: Context) -> tuple[Family, Fit]:
        if not isinstance(rule, Plugin):
            return super()._tune(problem, rule, context)
        family = self._family(problem, **self._options(problem))
        return family, plugin_fit(rule, family, problem.regression, context)

    def _finish(self, problem: Problem, family: Family, fit: Fit) -> tuple[Floats, float]:
        coefs = refit(problem, fit) if self.post else fit.coefs
        return coefs, float(problem.intercepts(coefs))

    def _facts(self) -> list[tuple[str, str]]:
        return [("Refit", "least squares on the selected columns")] if self.post else []


@dataclass(repr=False, eq=False, kw_only=True)
class Lasso(Selector):
    """The lasso: minimise RSS + λ Σ fⱼ |sⱼbⱼ|, with an unpenalised intercept.

    Parameters
    ----------
    penalty : λ, or a rule that chooses it: "cv", "cv1se", "plugin", "holdout", "rotation", "aic",
        "bic", "ebic", or an object such as `CrossValidation(folds=5)`.
    post : Refit the selected columns by least squares. Tuning then scores the refit.
    hierarchy : With True, a power or product in the formula is selected only with its parents, which
        then go unpenalised. A mapping such as {"age2": ["age"]} names the parents instead.
    standardize : Whether sⱼ is the column's standard deviation (divisor n), or 1.
    penalty_factor : fⱼ for each column, or a dict from names of columns or terms to fⱼ, with 1 for the
        rest. Zero leaves a column unpenalised, infinity keeps it out, and factors are not rescaled.
    formula : Terms on the columns of a frame, such as "(age + region)**2" or "wage ~ .".
    random_state : The seed for random folds, or a NumPy generator to draw one from; None is the global one.

    Attributes
    ----------
    coef_, intercept_ : The fit, in the data's own units.
    names_, params_, selected_ : The columns' names, the coefficients by name, and the non-zero ones.
    penalty_ : The λ used.
    curve_ : The tuning criterion over the grid, if a grid was searched.
    loadings_ : What stands for fⱼsⱼ under the plug-in rule.
    test_ : The forecast error on the test rows, under `Holdout` or `Rotation`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> Lasso(penalty=15_000).fit(X, y).selected_
    ['bmi', 'bp', 's5']
    """

    _title = "Lasso"

    hierarchy: Any = False

    def _family(self, problem: Problem, **options: Any) -> Family:
        plain = super()._family(problem, **options)
        parents = problem.hierarchy(self.hierarchy, self.formula, options["factors"])
        return HierarchicalLasso(hierarchy=parents, post=self.post, **options) if parents else plain

    def _finish(self, problem: Problem, family: Family, fit: Fit) -> tuple[Floats, float]:
        if isinstance(family, HierarchicalLasso) and fit.loadings is not None:
            # The plug-in rule runs its own lassos, which know nothing of the hierarchy.
            loaded = replace(family, factors=fit.loadings, standardize=False)
            support = family.hierarchy.closure(fit.support, problem.regression.columns)
            fit = replace(fit, coefs=loaded.solve(problem.regression, fit.level), support=support)
        return super()._finish(problem, family, fit)


def plugin_fit(rule: Plugin, family: Family, regression: Regression, context: Context) -> Fit:
    """The plug-in fit with unpenalised columns partialled out first, so that the loadings are the scores'."""
    parts = RidgeFamily(factors=family.factors)
    if family.factors is None or not len(parts.free):
        return rule.fit(family, regression, context)
    free = family.factors == 0
    others = replace(family, factors=np.where(free, np.inf, family.factors))
    fit = rule.fit(others, parts.penalised_part(regression), context)
    assert fit.loadings is not None
    return replace(
        fit,
        coefs=parts.with_free(regression, fit.coefs[None])[0],
        support=np.union1d(fit.support, parts.free),
        loadings=np.where(free, 0.0, fit.loadings),
    )


def refit(problem: Problem, fit: Fit) -> Floats:
    """Least squares on the selected columns, with zero for the others."""
    regression, coefs = problem.regression, np.zeros(len(fit.coefs))
    if len(fit.support):
        span = Span(regression.columns.design, regression.y[:, None], fit.support)
        coefs[span.columns] = span.coefs[:, 0]
    return coefs


class ElasticNet(Regressor, Mixing):
    """The elastic net: minimise RSS + λ Σ fⱼ (α |sⱼbⱼ| + (1 − α) (sⱼbⱼ)²).

    Parameters
    ----------
    l1_ratio : α, from 0 (ridge) to 1 (lasso). Given a list of values, or "cv" for seven from 0.01 to
        1, the rule chooses α and λ together, on the same folds.
    penalty, standardize, penalty_factor, formula, random_state : As in `Lasso`.

    Attributes
    ----------
    l1_ratio_ : The α used.
    curves_ : The tuning curve of each α tried. The other attributes are those of `Lasso`.
    """

    _title = "Elastic net"

    def _mixed(self, ratio: float, problem: Problem, options: dict[str, Any]) -> Family:
        return elastic_net_family(ratio, options)
