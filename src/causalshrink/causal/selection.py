"""The lasso steps inside an estimator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.design.qr import benign_triangle, triangle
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
        return post_lasso_spans([[self]])[0]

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
    distinct = {id(response): response for response in responses}
    shared = {key: Regression(columns, np.ascontiguousarray(response)) for key, response in distinct.items()}
    regressions = [shared[id(response)] for response in responses]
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
    return np.bincount(np.concatenate([selection.support for selection in selections])).nonzero()[0]


def post_lasso_spans(groups: Sequence[Sequence[Selection]]) -> list[Span]:
    """For each group of lassos on the same columns, the regression of their responses on their union."""
    unions = [union(group) for group in groups]
    responses = [np.array([each.regression.y for each in group]).T for group in groups]
    factors = list(map(_factor_from_gram, groups, unions, responses, strict=True))
    used = union([each for group in groups for each in group])
    design, positions = groups[0][0].regression.columns.holding(used)
    places = [positions[np.searchsorted(used, chosen)] for chosen in unions]
    if hard := [k for k, factor in enumerate(factors) if factor is None]:
        # One QR factorisation of every column in use serves all the groups.
        whole, start = design.take(positions).compress(np.hstack([responses[k] for k in hard])), len(used)
        for k in hard:
            own = np.append(np.searchsorted(used, unions[k]), start + np.arange(len(groups[k])))
            factors[k], start = triangle([[whole[:, own]]]), start + len(groups[k])
    shared = len(groups) > 1 and not design.remote
    return [
        Span(design, *each, shared=shared) for each in zip(responses, unions, factors, places, strict=True)
    ]


def _factor_from_gram(group: Sequence[Selection], chosen: Ints, responses: Floats) -> Floats | None:
    """The R factor of [chosen columns, responses] from the products that the lassos left, if that is safe."""
    k = len(chosen)
    gram = np.empty((k + len(group),) * 2)
    gram[:k, :k], gram[k:, k:] = group[0].regression.columns.gram_block(chosen), responses.T @ responses
    gram[k:, :k] = [each.regression.xty[chosen] for each in group]
    gram[:k, k:] = gram[k:, :k].T
    return benign_triangle(gram)
