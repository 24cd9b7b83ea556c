"""The nested-error model: log welfare = x'β + area effect + cluster effect + household error."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from causalshrink.arrays import Floats, Mask
from causalshrink.design.factor import Factor
from causalshrink.poverty.households import (
    NORMAL,
    choose_shape,
    refine_shape,
    variance_curve,
    variance_response,
)

_LARGEST_RATIO = 1e6
_WARM_STEPS = 10


@dataclass(frozen=True, eq=False)
class Survey:
    """What stays fixed when the model is refitted to new welfare.

    Attributes
    ----------
    x, z : The regressors of the mean and of the variance, with x'Wx = z'Wz = nI and an intercept first.
    weights : The survey weights, with mean 1.
    clusters : Each household's cluster; its area, if there are no clusters.
    areas : Each cluster's area.
    levels : Whether the model has an area effect, and whether it has a cluster effect.
    """

    x: Floats
    z: Floats
    weights: Floats
    clusters: Factor
    areas: Factor
    levels: Mask


class Model(NamedTuple):
    """Fits of the model. Every field has one row a fit, so that many fits are applied at once.

    Attributes
    ----------
    beta : The coefficients of the mean.
    components : The variances of the area effect, the cluster effect and the average household's error.
    alpha, noise, scale : A household's variance is scale × `variance_curve`(z'alpha, noise).
    shape : The mixture that the standardised household errors follow.
    effect_mean, effect_variance : The area effect plus the cluster effect, given the survey. There is
        a column for each surveyed cluster, then one for the other clusters of each surveyed area,
        then one for everywhere else.
    """

    beta: Floats
    components: Floats
    alpha: Floats
    noise: Floats
    scale: Floats
    shape: Floats
    effect_mean: Floats
    effect_variance: Floats

    def rows(self, chosen: slice) -> Model:
        """Some of the fits."""
        return Model(*(field[chosen] for field in self))

    def household_variance(self, z: Floats) -> Floats:
        """One row a fit and one column a household, or a single column if all are alike."""
        return self.scale * variance_curve(self.alpha @ (z if z.shape[1] > 1 else z[:1]).T, self.noise)


class _Level(NamedTuple):
    """Rows [x, y] with their weights, and the variance of each row's error over a household's."""

    values: Floats
    weights: Floats
    variances: Floats

    def products(self) -> Floats:
        scaled = self.values * np.sqrt(self.weights / self.variances)[:, None]
        return scaled.T @ scaled

    def within(self, groups: Factor, means: _Level) -> Floats:
        return self._replace(values=self.values - means.values[groups.codes]).products()

    def pooled(self, groups: Factor) -> _Level:
        """The groups' weighted means."""
        precisions = self.weights / self.variances
        totals = groups.sums(precisions)
        means = groups.dummies(precisions).T @ self.values / totals[:, None]
        weights = groups.sums(precisions * self.weights) / totals
        return _Level(means, weights, weights / totals)

    def plus(self, ratio: float) -> _Level:
        return self._replace(variances=self.variances + ratio)


def _reml(survey: Survey, means: _Level, within: Floats, start: Floats) -> tuple[Floats, float]:
    """The area and cluster variances over the household variance, and that variance.

    The clusters' weighted means are normal with known relative variances, whatever the weights, so
    they enter by their exact likelihood. Without weights this is ordinary REML.
    """
    (n, k), areas, free = survey.x.shape, survey.areas, survey.levels
    within = within * (n - len(means.weights)) / (n - means.weights.sum())
    powers, by_area = np.append(np.ones(k), n - k), areas.dummies().T.tocsr()
    # log(ratio + offset) reaches a ratio of zero, yet is well scaled for a large one.
    offset = means.variances.mean()

    def ratios_at(point: Floats) -> Floats:
        ratios = np.zeros(2)
        ratios[free] = offset * np.expm1(point)
        return ratios

    def criterion(point: Floats) -> tuple[float, Floats, float]:
        area, cluster = ratios = ratios_at(point)
        precisions = 1 / (means.variances + cluster)
        totals = areas.sums(precisions)
        damping = 1 / (1 + area * totals)
        solved = means.values * precisions[:, None]
        summed = by_area @ solved * damping[:, None]
        solved -= area * precisions[:, None] * summed[areas.codes]
        root = np.linalg.cholesky(within + means.values.T @ solved)
        whitener = linalg.lapack.dtrtri(root, lower=True)[0].T
        value = 2 * powers @ np.log(np.diagonal(root)) - np.log(precisions).sum() - np.log(damping).sum()
        traces = totals @ damping, totals.sum() - area * damping @ areas.sums(precisions**2)
        slopes = np.array(traces) - [np.sum((each @ whitener) ** 2 @ powers) for each in (summed, solved)]
        return value, (slopes * (ratios + offset))[free], root[k, k] ** 2 / (n - k)

    point = optimize.minimize(
        lambda point: criterion(point)[:2],
        np.log1p(start[free] / offset),
        jac=True,
        method="L-BFGS-B",
        bounds=[(0, np.log1p(_LARGEST_RATIO / offset))] * int(free.sum()),
        options={"ftol": 1e-15, "gtol": 1e-6},
    ).x
    return ratios_at(point), criterion(point)[2]


def _fit_mean(survey: Survey, y: Floats, relative: Floats, start: Floats) -> tuple[Floats, ...]:
    """β, the components, the effects' means and variances, and the household residuals.

    β and the effects are You and Rao's (2002) survey-weighted ones, taken level by level.
    """
    # Taking least squares out first keeps the cross-products well conditioned.
    ols = survey.x.T @ (survey.weights * y) / len(y)
    households = _Level(np.column_stack([survey.x, y - survey.x @ ols]), survey.weights, relative)
    clusters = households.pooled(survey.clusters)
    within = households.within(survey.clusters, clusters)
    (area, cluster), variance = _reml(survey, clusters, within, start[:2] / start[2])
    areas = clusters.plus(cluster).pooled(survey.areas)
    products = within + clusters.plus(cluster).within(survey.areas, areas) + areas.plus(area).products()
    step = np.linalg.solve(products[:-1, :-1], products[:-1, -1])
    residual = np.append(-step, 1)

    gamma, delta = area / (area + areas.variances), cluster / (cluster + clusters.variances)
    area_mean, area_variance = gamma * (areas.values @ residual), area * (1 - gamma)
    parent = survey.areas.codes
    cluster_mean = (1 - delta) * area_mean[parent] + delta * (clusters.values @ residual)
    cluster_variance = (1 - delta) ** 2 * area_variance[parent] + cluster * (1 - delta)
    return (
        ols + step,
        variance * np.array([area, cluster, 1]),
        np.concatenate([cluster_mean, area_mean, [0]]),
        variance * np.concatenate([cluster_variance, area_variance + cluster, [area + cluster]]),
        households.values @ residual - cluster_mean[survey.clusters.codes],
    )


def fit(survey: Survey, y: Floats, like: Model | None = None, *, mixture: bool = False) -> Model:
    """Fit the model to log welfare. A refit starts from `like` and keeps its number of components."""
    n, weights, relative = len(y), survey.weights, np.ones(len(y))
    start = np.array([0.1, 0.1, 1]) if like is None else like.components[0]
    beta, components, mean, variance, residuals = _fit_mean(survey, y, relative, start)

    response = variance_response(residuals)
    alpha = survey.z.T @ (weights * response) / n
    noise = weights @ (response - survey.z @ alpha) ** 2 / (n - len(alpha))
    curve = variance_curve(survey.z @ alpha, noise)
    average = weights @ curve / n
    if len(alpha) > 1:
        relative = curve / average
        beta, components, mean, variance, residuals = _fit_mean(survey, y, relative, components)

    errors = residuals / np.sqrt(relative)
    errors /= np.sqrt(weights @ errors**2 / n)
    shape = choose_shape(errors, weights) if mixture else NORMAL
    if like is not None and like.shape.shape[2] > 1:
        shape = refine_shape(like.shape[0], errors, weights, _WARM_STEPS)[0]
    fields = beta, components, alpha, [noise], [components[2] / average], shape, mean, variance
    return Model(*(np.array([field]) for field in fields))


def household_residuals(survey: Survey, y: Floats, model: Model) -> Floats:
    """Log welfare less its fitted mean and the predicted effects."""
    return y - survey.x @ model.beta[0] - model.effect_mean[0, survey.clusters.codes]


def decorrelate(survey: Survey, model: Model, values: Floats) -> Floats:
    """Weight the rows and take out part of their cluster's and area's means.

    Least squares on the result is the model's own estimate of β, and its errors are uncorrelated.
    """
    area, cluster = model.components[0, :2] / model.components[0, 2]
    clusters = _Level(values, survey.weights, np.ones(len(values))).pooled(survey.clusters)
    areas = clusters.plus(cluster).pooled(survey.areas)
    taken = (1 - np.sqrt(areas.variances / (areas.variances + area)))[:, None] * areas.values
    left = np.sqrt(clusters.variances / (clusters.variances + cluster))[:, None]
    taken = clusters.values - left * (clusters.values - taken[survey.areas.codes])
    return np.sqrt(survey.weights)[:, None] * (values - taken[survey.clusters.codes])


def cautious(survey: Survey, model: Model) -> Model:
    """The model that the bootstrap draws from: the area variance is raised by up to its standard error.

    An estimate at or near zero would otherwise give intervals that allow for no area effects at all.
    The new value is the mode of the variance times its likelihood, taken as normal.
    """
    area, cluster, household = model.components[0]
    households = _Level(survey.x[:, :1], survey.weights, model.household_variance(survey.z)[0])
    noise = households.pooled(survey.clusters).plus(cluster).pooled(survey.areas).variances
    squared_error = 2 / np.sum((area + noise) ** -2.0)
    raised = (area + np.sqrt(area**2 + 4 * squared_error)) / 2 if survey.levels[0] else 0
    return model._replace(components=np.array([[raised, cluster, household]]))
