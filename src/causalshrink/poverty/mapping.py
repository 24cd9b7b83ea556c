"""Poverty mapping: a lasso chooses the model, and the model is carried over to the census."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalshrink.arrays import Floats, Variable
from causalshrink.checks import RandomState, check_choice, check_count, check_number, check_seed
from causalshrink.errors import InferenceWarning, InputError, counted, listing, recording, warn
from causalshrink.poverty.comparison import Comparison
from causalshrink.poverty.inputs import Inputs, read_inputs
from causalshrink.poverty.model import Model, Survey, fit
from causalshrink.poverty.simulation import Area, bootstrap, ell, empirical_best
from causalshrink.poverty.specification import Specification, content_order, specify
from causalshrink.results.poverty import COLUMNS, PovertyMap
from causalshrink.runtime import check_size, in_threads, progress, serial_blas, within_memory
from causalshrink.tuning.names import Penalty, as_rule

_METHODS = {"eb": ("census empirical best", empirical_best), "ell": ("ELL", ell)}
# In logs. Not far past this, the squares of simulated welfare would overflow.
_ABSURD = 100

_ELL_NOTE = (
    "ELL does not use an area's own survey households to predict its effect, so it is less precise than "
    "method='eb'."
)
_ELL_WARNING = (
    "method='ell' draws an independent effect for each cluster and none for the area, so its standard errors "
    "are too small if the clusters of an area share anything that the model omits. Use method='eb'."
)
_UNCLUSTERED_NOTE = "The census lacks the clusters, so their effects are taken to average out in each area."


@within_memory()
def poverty_map(
    survey: Any,
    census: Any,
    *,
    outcome: Variable,
    controls: Variable = None,
    area: Hashable | Sequence[Hashable],
    poverty_line: float,
    keep: Variable = None,
    weights: Variable = None,
    household_size: Hashable | None = None,
    cluster: Variable = None,
    method: str = "eb",
    heteroskedastic: bool = True,
    errors: str = "mixture",
    replications: int = 200,
    penalty: Penalty = "plugin",
    random_state: RandomState = 0,
) -> PovertyMap:
    """Estimate poverty and inequality in each area of a census, from a survey that measures welfare.

    A lasso chooses the regressors of log welfare = x'β + area effect + cluster effect + household
    error. That model is fitted to the survey without shrinkage and applied to every census household.

    Parameters
    ----------
    survey, census : Data frames with one row a household. Both hold the covariates and the area.
    outcome : Welfare in the survey, such as consumption a head. It is positive and in levels, not logs.
    controls : The candidate covariates, as names or a formula. A selected interaction brings in its parents.
    area : The column, or list of columns, that identifies an area.
    poverty_line : The line, in the outcome's units.
    keep : Covariates that are always in the model.
    weights : The survey's household weights.
    household_size : A census column. With it the indicators count people, and without it households.
    cluster : The survey's sampling units within areas, which get an effect of their own. If the census
        has the same column, its labels are taken to mean the same places.
    method : "eb" is the census empirical-best predictor with parametric-bootstrap errors (Molina and Rao
        2010; Corral, Molina and Nguyen 2020). "ell" is that of Elbers, Lanjouw and Lanjouw (2003).
    heteroskedastic : Whether a second lasso may choose covariates for the household variance.
    errors : "mixture" lets household errors follow up to three normals if BIC prefers that to "normal".
    replications : The number of bootstrap surveys and simulated censuses.
    penalty : A number or a tuning rule for the lasso of log welfare.
    random_state : The seed. The same call gives the same map.

    Examples
    --------
    >>> import causalshrink as cs
    >>> country = cs.simulate.census()
    >>> fit = cs.poverty_map(**country.arguments)
    >>> list(fit.tidy().columns[:3])
    ['area', 'headcount', 'headcount_se']
    """
    check_choice("method", method, _METHODS)
    check_choice("heteroskedastic", heteroskedastic, [True, False])
    check_choice("errors", errors, ["mixture", "normal"])
    replications = check_count("replications", replications, 2)
    line = check_number("poverty_line", poverty_line, strict=True)
    rule, random_state = as_rule(penalty), check_seed(random_state)
    roles = {"outcome": outcome, "controls": controls, "keep": keep, "weights": weights, "cluster": cluster}
    with recording() as messages:
        inputs = read_inputs(survey, census, area, household_size, line, roles)
        cells = replications * (6 * inputs.clusters.levels + 3 * inputs.areas.levels + 100)
        check_size(cells, f"replications={replications:,}", "Use fewer.")
        chosen = specify(inputs, rule, _levels(inputs, method), heteroskedastic, random_state)
        x, z, comparison = _encode_census(inputs, chosen)
        model = fit(chosen.survey, chosen.y, mixture=errors == "mixture")
        _check_reach(inputs, x @ model.beta[0])
        estimates = _simulate(inputs, chosen.survey, model, x, z, method, replications, random_state)
    names, levels = inputs.covariates.names, [*chosen.survey.levels, True]
    notes = [_ELL_NOTE] if method == "ell" else []
    if chosen.survey.levels[1] and inputs.census_clusters is None:
        notes.append(_UNCLUSTERED_NOTE)
    return PovertyMap(
        method=_METHODS[method][0],
        outcome=inputs.sample.outcome.names[0],
        area=tuple(inputs.census.areas.labels.columns),
        poverty_line=line,
        replications=replications,
        sample=inputs.sample.info,
        penalty=chosen.penalty,
        selected=inputs.sample.controls.named(chosen.selected),
        variance_selected=[names[j] for j in chosen.variance.columns],
        coefficients=chosen.mean.coefficients(
            np.r_[model.beta[0, 0] + np.log(line), model.beta[0, 1:]], names
        ),
        variance_components=pd.Series(model.components[0], index=["area", "cluster", "household"])[levels],
        error_mixture=pd.DataFrame(model.shape[0].T, columns=["share", "mean", "sd"]),
        comparison=comparison,
        _areas=_table(inputs, estimates, line),
        notes=tuple(notes),
        warnings=tuple(messages),
    )


def _levels(inputs: Inputs, method: str) -> tuple[bool, bool]:
    """Whether there are area effects and cluster effects. ELL has the latter alone, if the census can."""
    if method == "eb":
        return True, inputs.nested
    if inputs.nested and inputs.census_clusters is not None:
        warn(_ELL_WARNING, InferenceWarning)
        return False, True
    return True, False


def _encode_census(inputs: Inputs, chosen: Specification) -> tuple[Floats, Floats, pd.DataFrame]:
    """In one pass, the census's regressors for the mean and the variance, and its likeness to the survey."""
    frame, areas = inputs.census.frame, inputs.census.areas.factor
    widths = [len(basis.columns) + 1 for basis in (chosen.mean, chosen.variance)]
    what = f"The census, with {len(frame):,} rows and {sum(widths) - 2:,} regressors,"
    check_size(len(frame) * sum(widths), what, "Use a larger penalty=, or map one region at a time.")
    x, z = (np.empty((len(frame), width)) for width in widths)
    in_census = inputs.area_numbers[inputs.areas.codes]
    comparison = Comparison(inputs.values, inputs.weights, in_census, inputs.independent, areas.sizes)
    for rows, values in inputs.covariates.encode(frame):
        x[rows], z[rows] = chosen.mean.apply(values), chosen.variance.apply(values)
        comparison.add(values, areas.codes[rows])
    table = comparison.table(inputs.covariates.names)
    table["used"] = np.isin(np.arange(len(table)), np.r_[chosen.mean.columns, chosen.variance.columns])
    if table["differs"].any():
        differing = table[table["differs"]]
        used = listing(differing.index[differing["used"]]) or "none"
        warn(
            f"The survey and the census differ in the distribution of {listing(differing.index)}; of these "
            f"the model uses {used}. A covariate that is measured differently biases the map: see the "
            "result's `comparison`, then recode it or leave it out.",
            InferenceWarning,
        )
    return x, z, table


def _check_reach(inputs: Inputs, predicted: Floats) -> None:
    """Flag census households predicted far outside the survey's range of welfare."""
    low, high = inputs.y.min(), inputs.y.max()
    beyond = np.maximum(predicted - high, low - predicted)
    if count := np.count_nonzero(beyond > (high - low) / 2):
        keys, worst = inputs.census.areas.keys(), inputs.census.areas.factor.codes[np.argmax(beyond)]
        message = (
            f"The model puts {counted(int(count), 'census household')} far outside the survey's range of "
            f"welfare, the furthest in area {keys[worst]!r}, which distorts mean welfare and the Gini. Look "
            "for extreme covariates in the census, such as missing values coded 9999."
        )
        if beyond.max() > _ABSURD:
            raise InputError(message)
        warn(message, InferenceWarning)


def _simulate(
    inputs: Inputs, survey: Survey, model: Model, x: Floats, z: Floats, method: str, count: int, seed: int
) -> Floats:
    """Each area's estimates and standard errors. Areas have their own seeds, so threads change nothing."""
    areas, sizes = inputs.census.areas.factor, inputs.census.sizes
    members = np.split(np.argsort(areas.codes, kind="stable"), np.cumsum(areas.sizes)[:-1])
    numbers = np.full(areas.levels, -1)
    numbers[inputs.area_numbers] = np.arange(inputs.areas.levels)
    known = inputs.census_clusters if survey.levels[1] else None
    codes, surveyed = known or (areas.codes, np.full(areas.levels, -1))
    center, spread = x @ model.beta[0], z @ model.alpha[0]

    def estimate(number: int) -> Floats:
        rows = members[number]
        rows = rows[content_order(codes[rows], center[rows], spread[rows], sizes[rows] / sizes[rows].max())]
        present, clusters = np.unique(codes[rows], return_inverse=True)
        matches = surveyed[present]
        if survey.levels[1] and known is None:
            clusters, matches = np.arange(len(rows)), np.full(len(rows), -1)
        area = Area(x[rows], z[rows], sizes[rows] / sizes[rows].sum(), clusters, matches, numbers[number])
        result = _METHODS[method][1](area, model, draws, np.random.default_rng([seed, number + 1]))
        bar.update(len(rows))
        return result

    with serial_blas:
        draws = bootstrap(survey, model, count, np.random.default_rng([seed, 0]))
        with progress("Simulating the census", len(x)) as bar, np.errstate(over="ignore", invalid="ignore"):
            estimates = np.array(in_threads(estimate, range(areas.levels)))
    if not np.isfinite(estimates).all():
        raise InputError(
            "The model gives some census households so large a variance that their welfare overflows. Look "
            "for extreme covariates, and check that outcome= is in levels; or use heteroskedastic=False."
        )
    return estimates


def _table(inputs: Inputs, estimates: Floats, line: float) -> pd.DataFrame:
    census = inputs.census
    areas = census.areas.factor
    surveyed = np.bincount(inputs.area_numbers[inputs.areas.codes], minlength=areas.levels)
    figures = (estimates * [1, 1, 1, line, 1]).T.reshape(-1, areas.levels)
    columns = [*figures, areas.sizes, areas.sums(census.sizes), surveyed, surveyed > 0]
    return census.areas.labels.assign(**dict(zip(COLUMNS, columns, strict=True)))
