"""Choosing the model of log welfare: its effects, and by lasso its regressors."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from causalshrink.arrays import Floats, Ints
from causalshrink.causal.selection import select
from causalshrink.design.dense import DenseDesign
from causalshrink.design.projection import Projection
from causalshrink.design.span import Span
from causalshrink.errors import IdentificationError, InferenceWarning, counted, warn
from causalshrink.poverty.households import variance_response
from causalshrink.poverty.inputs import Inputs
from causalshrink.poverty.model import Survey, decorrelate, fit, household_residuals
from causalshrink.solvers.regression import Columns
from causalshrink.tuning.plugin import Plugin
from causalshrink.tuning.rule import Context, Rule

_PASSES, _SPARE_ROWS = 3, 5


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


@dataclass(frozen=True, eq=False)
class Specification:
    """The chosen model, with the survey and its log welfare in the order that the bootstrap draws them."""

    survey: Survey
    y: Floats
    selected: Ints
    mean: Basis
    variance: Basis
    penalty: str | None


def specify(
    inputs: Inputs, rule: Rule, levels: tuple[bool, bool], heteroskedastic: bool, seed: int
) -> Specification:
    """Choose the regressors of a model whose `levels` say if it has area effects and cluster effects."""
    sample, values, y = inputs.sample, inputs.values, inputs.y
    # The decorrelated errors need no cluster loadings, unless the user's clusters span several areas.
    modelled = isinstance(rule, Plugin) and inputs.independent.levels >= inputs.areas.levels
    context = replace(sample.context(seed, y), clusters=() if modelled else (inputs.independent,))
    selected = _choose_mean(inputs, rule, context)
    mean, survey = _nest(inputs, selected, levels)
    residuals = household_residuals(survey, y, fit(survey, y))
    _check_outliers(residuals, inputs.weights, sample.outcome.names[0])
    if inputs.sizes is not None:
        _check_sizes(inputs.sizes, residuals, inputs.weights)
    columns = _choose_variance(inputs, residuals) if heteroskedastic else np.arange(0)
    variance = Basis.of(values, columns, inputs.weights)
    order = content_order(survey.clusters.codes, y, survey.weights, np.sum(survey.x**2, axis=1))
    survey = replace(
        survey,
        x=survey.x[order],
        z=variance.apply(values)[order],
        weights=survey.weights[order],
        clusters=survey.clusters.rows(order),
    )
    penalty = f"{rule.describe(context)}, on decorrelated rows" if len(sample.controls) else None
    return Specification(survey, y[order], selected, mean, variance, penalty)


def content_order(*keys: Floats | Ints) -> Ints:
    """Rows get their random draws in this order, so that the order they came in does not matter."""
    return np.lexsort([np.round(key, 7) for key in reversed(keys)])


def _choose_mean(inputs: Inputs, rule: Rule, context: Context) -> Ints:
    """Alternate between the variance components and the lasso on the rows that they decorrelate.

    The first components come from the kept columns alone. They overstate the effects, which keeps a
    covariate of the area from entering by chance and hiding the effects that the intervals rest on.
    """
    n, kept = inputs.sample.n, len(inputs.sample.keep)
    selected: Ints = np.arange(0)
    raw = np.column_stack([np.ones(n), inputs.y, inputs.values - inputs.values[0]])
    for _ in range(_PASSES if len(inputs.sample.controls) else 0):
        survey = _nest(inputs, selected, (True, inputs.nested))[1]
        rows = decorrelate(survey, fit(survey, inputs.y), raw)
        # A projection weights the rows by its intercept, which is the decorrelated one.
        root = rows[:, 0] / np.sqrt(np.mean(rows[:, 0] ** 2))
        y, keep, controls = np.split(rows[:, 1:] / root[:, None], [1, 1 + kept], axis=1)
        projection = Projection(n, root**2, keep=keep)
        columns = Columns(DenseDesign(projection.partial(controls)), projection.root)
        # The plug-in penalty shrinks hard enough to mask a covariate behind one that it is correlated
        # with, so earlier choices go unpenalised.
        factors = np.ones(columns.p)
        factors[selected] = not isinstance(rule, Plugin)
        (lasso,) = select(rule, columns, [projection.partial(y)[:, 0]], context, [factors], inputs.hierarchy)
        before, selected = selected, lasso.support
        if np.array_equal(before, selected):
            break
    return selected


def _choose_variance(inputs: Inputs, residuals: Floats) -> Ints:
    """The covariates that the plug-in lasso selects for ELL's variance model."""
    projection = Projection(len(residuals), inputs.weights)
    response = variance_response(residuals)
    columns = Columns(DenseDesign(projection.partial(inputs.values)), projection.root)
    return select(Plugin(), columns, [projection.partial(response[:, None])[:, 0]], Context())[0].support


def _nest(inputs: Inputs, selected: Ints, levels: tuple[bool, bool]) -> tuple[Basis, Survey]:
    """The survey with the kept and selected regressors and a constant household variance."""
    kept, areas = len(inputs.sample.keep), inputs.areas
    basis = Basis.of(inputs.values, np.r_[:kept, kept + selected], inputs.weights)
    x, clusters = basis.apply(inputs.values), inputs.clusters if levels[1] else areas
    parents = np.empty(clusters.levels, dtype=int)
    parents[clusters.codes] = areas.codes
    survey = Survey(x, x[:, :1], inputs.weights, clusters, replace(areas, codes=parents), np.array(levels))
    _check_variation(survey, inputs.y, inputs.sample.outcome.names[0])
    return basis, survey


def _check_variation(survey: Survey, y: Floats, outcome: str) -> None:
    """Refuse a survey that leaves no household variation once the effects and regressors are out."""
    n, clusters = len(y), survey.clusters
    values = np.column_stack([survey.x[:, 1:], y - y.mean()])
    within = values - (clusters.sums(values) / clusters.sizes[:, None])[clusters.codes]
    coefs, _, rank, _ = np.linalg.lstsq(within[:, :-1], within[:, -1], rcond=1e-9)
    if n - max(clusters.levels + rank, survey.x.shape[1]) < _SPARE_ROWS:
        raise IdentificationError(
            f"The survey's {counted(n, 'household')} are too few to tell household errors from the effects "
            f"of its {clusters.levels:,} levels of {clusters.name} and "
            f"{counted(values.shape[1] - 1, 'regressor')}. Use larger areas or fewer regressors."
        )
    if np.linalg.norm(within[:, -1] - within[:, :-1] @ coefs) <= 1e-5 * np.linalg.norm(values[:, -1]):
        raise IdentificationError(
            f"The regressors and the effects of {clusters.name} fit the log of outcome={outcome!r} exactly, "
            "so there is no error to simulate. Check that no covariate was built from the outcome."
        )


def _check_outliers(residuals: Floats, weights: Floats, outcome: str) -> None:
    """Flag the few errors, past ten robust standard deviations, that would set everyone's variance."""
    wild, squares = np.abs(residuals) > 15 * np.median(np.abs(residuals)), weights * residuals**2
    if (share := squares[wild].sum() / squares.sum()) > 0.2:
        households = counted(int(wild.sum()), "survey household")
        warn(
            f"{share:.0%} of the household variance comes from {households} with extreme values of "
            f"{outcome!r}, which distorts every area. Check those values.",
            InferenceWarning,
        )


def _check_sizes(sizes: Floats, residuals: Floats, weights: Floats) -> None:
    """Counting people gives large households more weight, so the model must be right about them."""
    scores = weights * (sizes / np.average(sizes, weights=weights) - 1) * residuals
    if np.ptp(sizes) and abs(scores.sum()) > 4 * np.linalg.norm(scores):
        warn(
            "Household size predicts welfare beyond the model's regressors, which biases indicators that "
            "count people. Add the household_size= column, or its log, to keep=.",
            InferenceWarning,
        )
