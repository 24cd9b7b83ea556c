"""Relatives of the lasso that change its loss, its weights or its algorithm."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalshrink.checks import check_choice, check_number
from causalshrink.errors import InputError
from causalshrink.predict.base import Regressor
from causalshrink.predict.lasso import Selector, plugin_fit
from causalshrink.predict.problem import Problem
from causalshrink.solvers import dantzig
from causalshrink.solvers.adaptive import AdaptiveFamily
from causalshrink.solvers.family import ElasticNetFamily, Family
from causalshrink.solvers.lars import LarsFamily
from causalshrink.solvers.ridge_family import RidgeFamily
from causalshrink.solvers.scad import ScadFamily
from causalshrink.solvers.sqrt_lasso import SqrtLassoFamily
from causalshrink.tuning.crossval import CrossValidation
from causalshrink.tuning.names import Penalty
from causalshrink.tuning.plugin import Plugin
from causalshrink.tuning.rule import Context, Fit, Rule


@dataclass(repr=False, eq=False)
class _PluginLasso(Selector):
    """A lasso-like predictor whose automatic rule is the plug-in rule."""

    penalty: Penalty = "auto"

    def _automatic(self, problem: Problem, context: Context) -> Rule:
        return Plugin()


class SqrtLasso(_PluginLasso):
    """The square-root lasso: minimise √(RSS/n) + (λ/n) Σ fⱼ |sⱼbⱼ|.

    Its plug-in penalty, λ = c √n Φ⁻¹(1 − γ/(2p)), needs no estimate of the noise (Belloni,
    Chernozhukov and Wang 2011). Robust and cluster loadings are the lasso's divided by √(RSS/n), and
    never less than sⱼ. The parameters and attributes are those of `Lasso`, without `hierarchy`; the
    default penalty, "auto", is the plug-in rule.
    """

    _title = "Square-root lasso"
    _shape = SqrtLassoFamily


class Dantzig(_PluginLasso):
    """The Dantzig selector: minimise Σ fⱼ |sⱼbⱼ| subject to 2 |xⱼ'(y − Xb)| ≤ λ fⱼsⱼ for every j.

    The lasso at the same λ meets the same constraints, so the default, the plug-in rule, borrows its
    level and loadings. `post=True` gives the Gauss–Dantzig selector of Candès and Tao (2007). The parameters
    and attributes are those of `SqrtLasso`.
    """

    _title = "Dantzig selector"
    _shape = dantzig.DantzigFamily

    def _tune(self, problem: Problem, rule: Rule, context: Context) -> tuple[Family, Fit]:
        if not isinstance(rule, Plugin):
            return super()._tune(problem, rule, context)
        options = self._options(problem)
        fit = plugin_fit(rule, ElasticNetFamily(**options), problem.regression, context)
        assert fit.loadings is not None
        coefs = dantzig.solve(problem.regression, fit.loadings, fit.level, fit.coefs)
        return self._family(problem, **options), replace(fit, coefs=coefs, support=np.flatnonzero(coefs))


class Lars(Regressor):
    """Least angle regression, stopped where every active column has 2 |xⱼ'(y − Xb)| = λ fⱼsⱼ.

    It equals the lasso at the same λ until a coefficient first crosses zero; the lasso then drops that
    column and LARS does not. The parameters and attributes are those of `Lasso`, without `post`
    and `hierarchy`.
    """

    _title = "Least angle regression"

    def _family(self, problem: Problem, **options: Any) -> Family:
        return LarsFamily(**options)


@dataclass(repr=False, eq=False, kw_only=True)
class SCAD(Regressor):
    """Least squares with Fan and Li's (2001) smoothly clipped absolute deviation penalty.

    It minimises RSS + Σ P(|sⱼbⱼ|). With t = λfⱼ/(2n), P rises as the lasso's penalty does up to t, and
    its slope then falls linearly to zero at a·t, so large coefficients are not shrunk. The objective
    is not convex: the fit is the stationary point reached by lowering the penalty in small steps.

    Parameters
    ----------
    a : Where the penalty becomes flat, in multiples of t; above 2.
    penalty, standardize, penalty_factor, formula, random_state : As in `Lasso`.
    """

    _title = "SCAD"

    a: float = 3.7

    def _family(self, problem: Problem, **options: Any) -> Family:
        return ScadFamily(a=check_number("a", self.a, 2, strict=True), **options)


@dataclass(repr=False, eq=False, kw_only=True)
class AdaptiveLasso(Regressor):
    """The adaptive lasso of Zou (2006): minimise RSS + λ Σ fⱼ |sⱼbⱼ| / |sⱼcⱼ|^γ for a pilot estimate c.

    A column whose pilot coefficient is zero stays out. The pilot is refitted in each training set.

    Parameters
    ----------
    pilot : "ols", or a cross-validated "ridge" or "lasso". "auto" is least squares with more than
        five rows a column, and otherwise the lasso.
    gamma : γ, above 0 and at most 5.
    penalty, standardize, penalty_factor, formula, random_state : As in `Lasso`.

    Attributes
    ----------
    pilot_coef_ : c. The other attributes are those of `Lasso`.
    """

    _title = "Adaptive lasso"

    pilot: str = "auto"
    gamma: float = 1.0

    def _family(self, problem: Problem, **options: Any) -> Family:
        context = problem.ordered(problem.sample.context(self.random_state))
        return self._adapted(problem, CrossValidation(), context, options)

    def _tune(self, problem: Problem, rule: Rule, context: Context) -> tuple[Family, Fit]:
        folds = CrossValidation(rule.folds) if isinstance(rule, CrossValidation) else CrossValidation()
        family = self._adapted(problem, folds, context, self._options(problem))
        self.pilot_coef_ = family.pilot_coefs(problem.regression)
        return family, rule.fit(family, problem.regression, context)

    def _adapted(
        self, problem: Problem, rule: Rule, context: Context, options: dict[str, Any]
    ) -> AdaptiveFamily:
        check_choice("pilot", self.pilot, ["auto", "ols", "ridge", "lasso"])
        gamma = check_number("gamma", check_number("gamma", self.gamma, strict=True), 0, 5)
        columns, kind = problem.regression.columns, self.pilot
        if kind == "auto":
            kind = "ols" if columns.n > 5 * columns.p else "lasso"
        if kind == "ols" and columns.p >= columns.n:
            raise InputError(
                f"pilot='ols' needs more rows than columns (got {columns.n:,} and {columns.p:,}); use "
                "'ridge' or 'lasso'."
            )
        pilot = ElasticNetFamily(**options) if kind == "lasso" else RidgeFamily(**options)
        level = 0.0 if kind == "ols" else rule.fit(pilot, problem.regression, context).level
        return AdaptiveFamily(pilot=pilot, pilot_rate=level / columns.mass, gamma=gamma, **options)
