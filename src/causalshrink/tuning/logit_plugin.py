"""The plug-in rule for the logit lasso."""

from dataclasses import dataclass, replace

import numpy as np

from causalshrink.errors import InputError
from causalshrink.solvers.family import Family
from causalshrink.solvers.logit_family import LogitFamily
from causalshrink.solvers.regression import Regression
from causalshrink.tuning.plugin import Plugin
from causalshrink.tuning.rule import Context, Fit, Rule


@dataclass(frozen=True)
class LogitPlugin(Rule):
    """Minimise deviance + λ Σ ψⱼ |bⱼ|, with the linear rule's λ, in one fit.

    The score is 2 Σ xᵢⱼ (yᵢ − pᵢ), as in least squares. Its loadings come from y − ȳ. They are not
    updated from a fit, whose residuals vanish under separation and would take the penalty with them.
    """

    linear: Plugin

    def fit(self, family: Family, regression: Regression, context: Context) -> Fit:
        rule, columns = self.linear, regression.columns
        if not isinstance(family, LogitFamily) or family.l1_ratio != 1 or not family.standardize:
            raise InputError(
                "penalty=Plugin() is a rule for the lasso with standardize=True; use 'cv' or a number here."
            )
        if rule.bound == "simulated":
            raise InputError("Plugin(bound='simulated') is not available for a logit; use bound='quantile'.")
        factors = np.ones(columns.p) if family.factors is None else family.factors
        if rule.logit_spread is None:
            psi = rule.loadings(columns, regression.y[:, None], context)[:, 0]
        else:
            psi = rule.logit_spread * columns.sd
        loadings = np.where(np.isfinite(factors), psi, 1.0) * factors
        level = rule.formula_level(columns.n, int(np.sum((factors > 0) & np.isfinite(factors))), context)
        coefs = replace(family, factors=loadings, standardize=False).solve(regression, level)
        return Fit(level=level, coefs=coefs, loadings=loadings)

    def describe(self, context: Context) -> str:
        if self.linear.logit_spread is None:
            return self.linear.describe(context)
        return f"plug-in, c = {self.linear.c:g}, residual spread {self.linear.logit_spread:g}"


def for_logit(rule: Rule) -> Rule:
    """The rule as it applies to a logit."""
    return LogitPlugin(rule) if isinstance(rule, Plugin) else rule
