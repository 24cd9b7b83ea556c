"""The lasso steps inside an estimator."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.design.span import Span
from causalshrink.results.records import Step
from causalshrink.solvers import lasso
from causalshrink.solvers.family import ElasticNetFamily, Family, least_squares
from causalshrink.solvers.hierarchy import Hierarchy
from causalshrink.solvers.regression import Columns, Regression, fitted
from causalshrink.tuning.rule import Context, Fit, Rule


@dataclass(frozen=True, eq=False)
class Selection:
    """One lasso: its regression, its fit, and the loadings on the scale of the raw columns."""

    regression: Regression
    fit: Fit
    loadings: Floats
    hierarchy: Hierarchy | None = None

    @cached_property
    def support(self) -> Ints:
        """The selected columns, with their parents under a hierarchy."""
        chosen = self.fit.support
        return self.hierarchy.closure(chosen, self.regression.columns) if self.hierarchy else chosen

    def residuals(self, *, post: bool = True) -> Floats:
        """The response less its post-lasso fit, or less its lasso fit."""
        design, y = self.regression.columns.design, self.regression.y
        return self.span.residuals[:, 0] if post else y - fitted(design, self.fit.coefs[None])[:, 0]

    @cached_property
    def span(self) -> Span:
        """The post-lasso regression."""
        return Span(self.regression.columns.design, self.regression.y[:, None], self.support)

    def rescaled(self, factor: float) -> Selection:
        """The lasso at `factor` times the penalty, with the loadings held fixed."""
        if factor == 1 or self.fit.passes == 0:
            return self
        level = factor * self.fit.level
        coefs = lasso.solve(self.regression, lasso.Weights.lasso(self.loadings), level, self.fit.coefs)
        return replace(self, fit=replace(self.fit, level=level, coefs=coefs, support=np.flatnonzero(coefs)))

    def step(self, names: Sequence[str]) -> Step:
        """The record kept on a result."""
        fit = self.fit
        return Step(
            penalty=fit.level,
            passes=fit.passes,
            cycled=fit.cycled,
            _names=tuple(names),
            _support=self.support,
            _loadings=self.loadings,
            _lasso=fit.coefs[self.support],
            _post=least_squares(self.regression, self.support)[self.support],
        )


def select(
    rule: Rule,
    columns: Columns,
    responses: Sequence[Floats],
    context: Context,
    factors: Sequence[Floats | None] | None = None,
    hierarchy: Hierarchy | None = None,
) -> list[Selection]:
    """Run the lasso of each response on the same columns, each with its own penalty factors if given."""
    families = [ElasticNetFamily(factors=each) for each in factors or [None] * len(responses)]
    regressions = [Regression(columns, np.ascontiguousarray(response)) for response in responses]
    problems: list[tuple[Family, Regression]] = list(zip(families, regressions, strict=True))
    return [
        Selection(
            regression, fit, family.weights(columns).l1 if fit.loadings is None else fit.loadings, hierarchy
        )
        for family, regression, fit in zip(
            families, regressions, rule.fit_many(problems, context), strict=True
        )
    ]


def union(selections: Sequence[Selection]) -> Ints:
    """The columns that any of the lassos selected."""
    return np.unique(np.concatenate([selection.support for selection in selections]))
