"""Choosing the model of log welfare: its effects, and by lasso its regressors."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from causalshrink.arrays import Floats, Ints
from causalshrink.causal.selection import select
from causalshrink.design.base import Design
from causalshrink.design.dense import DenseDesign
from causalshrink.design.factor import Factor
from causalshrink.design.projection import Projection
from causalshrink.design.span import Span
from causalshrink.errors import IdentificationError, counted
from causalshrink.poverty.households import variance_response
from causalshrink.poverty.model import Survey, fit, household_residuals
from causalshrink.sample.sample import Sample
from causalshrink.solvers.regression import Columns
from causalshrink.tuning.plugin import Plugin
from causalshrink.tuning.rule import Context, Rule

_SPARE_ROWS = 5


@dataclass(frozen=True, eq=False)
class Basis:
    """An intercept and some covariates, turned so that they are orthonormal in the weighted survey."""

    columns: Ints
    center: Floats
    whitener: Floats

    @classmethod
    def of(cls, values: Floats, columns: Ints, weights: Floats) -> Basis:
        """The basis of those `columns` that earlier ones do not span."""
        n = len(values)
        if not len(columns):
            return cls(columns, np.empty(0), np.empty((0, 0)))
        span = Span(DenseDesign(Projection(n, weights).partial(values[:, columns])), np.empty((n, 0)))
        columns = columns[span.columns]
        return cls(columns, weights @ values[:, columns] / n, np.sqrt(n) * span.whitener)

    def apply(self, values: Floats) -> Floats:
        """The basis at some rows of all the covariates."""
        turned = (values[:, self.columns] - self.center) @ self.whitener
        return np.column_stack([np.ones(len(values)), turned])

    def coefficients(self, beta: Floats, names: list[str]) -> pd.Series:
        """Coefficients on the basis, as coefficients on the covariates."""
        slopes = self.whitener @ beta[1:]
        index = ["Intercept", *(names[j] for j in self.columns)]
        return pd.Series([beta[0] - self.center @ slopes, *slopes], index=index, name="coefficient")


def choose_mean(sample: Sample, y: Floats, rule: Rule, context: Context) -> Ints:
    """The controls that the lasso of log welfare selects."""
    if not len(sample.controls):
        return np.arange(0)
    columns = Columns(sample.partial("controls", consume=False), sample.projection.root)
    return select(rule, columns, [sample.projection.partial(y[:, None])[:, 0]], context)[0].support


def choose_variance(survey: Survey, y: Floats, covariates: Design, context: Context) -> Ints:
    """The covariates that the plug-in lasso selects for ELL's variance model."""
    projection = Projection(len(y), survey.weights)
    response = variance_response(household_residuals(survey, y, fit(survey, y)))
    columns = Columns(covariates.partial_out(projection), projection.root)
    # Household errors are independent given the effects, so the loadings need no clusters.
    unclustered = replace(context, clusters=())
    return select(Plugin(), columns, [projection.partial(response[:, None])[:, 0]], unclustered)[0].support


def nest(x: Floats, weights: Floats, areas: Factor, clusters: Factor, levels: tuple[bool, bool]) -> Survey:
    """The survey, with a constant household variance."""
    parents = np.empty(clusters.levels, dtype=int)
    parents[clusters.codes] = areas.codes
    return Survey(x, x[:, :1], weights, clusters, Factor(areas.name, parents, areas.levels), np.array(levels))


def check_variation(survey: Survey, y: Floats, outcome: str) -> None:
    """Refuse a survey that leaves no household variation once the effects and regressors are out."""
    n, clusters = len(y), survey.clusters
    values = np.column_stack([survey.x[:, 1:], y - y.mean()])
    within = values - (clusters.sums(values) / clusters.sizes[:, None])[clusters.codes]
    coefs, _, rank, _ = np.linalg.lstsq(within[:, :-1], within[:, -1], rcond=1e-9)
    if n - max(clusters.levels + rank, survey.x.shape[1]) < _SPARE_ROWS:
        raise IdentificationError(
            f"The survey's {counted(n, 'household')} are too few to tell household errors from the effects "
            f"of its {clusters.levels:,} levels of {clusters.name} and {counted(values.shape[1] - 1, 'regressor')}. "
            "Use larger areas or fewer regressors."
        )
    if np.linalg.norm(within[:, -1] - within[:, :-1] @ coefs) <= 1e-5 * np.linalg.norm(values[:, -1]):
        raise IdentificationError(
            f"The regressors and the effects of {clusters.name} fit the log of outcome={outcome!r} exactly, "
            "so there is no error to simulate. Check that no covariate was built from the outcome."
        )
