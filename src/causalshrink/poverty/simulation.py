"""The parametric bootstrap of the survey, and the simulation of each area of the census."""

from dataclasses import dataclass, replace

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.poverty import indicators
from causalshrink.poverty.households import draw_errors
from causalshrink.poverty.model import Model, Survey, cautious, fit
from causalshrink.runtime import checkpoint, progress

# Households × replications simulated at once: few enough to stay in the processor's cache.
_CELLS = 30_000
_SKETCH = 128
# Near a half, but irrational, so that rounding never decides between two households.
_OFFSET = np.pi / 6
_UNSURVEYED = np.array([-1])


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """Surveys redrawn from the model `truth`: the effects drawn for each, and the refits."""

    truth: Model
    area_effects: Floats
    cluster_effects: Floats
    refits: Model


def bootstrap(survey: Survey, model: Model, replications: int, generator: np.random.Generator) -> Bootstrap:
    """Redraw the survey's welfare and refit, with the selected columns held fixed."""
    model = cautious(survey, model)
    area_sd, cluster_sd, _ = np.sqrt(model.components[0])
    areas = area_sd * generator.standard_normal((replications, survey.areas.levels))
    clusters = cluster_sd * generator.standard_normal((replications, survey.clusters.levels))
    center, sd = survey.x @ model.beta[0], np.sqrt(model.household_variance(survey.z)[0])
    refits = []
    with progress("Refitting the survey", replications) as bar:
        for effects in areas[:, survey.areas.codes] + clusters:
            errors = sd * draw_errors(model.shape, (1, len(center)), generator)[0]
            refits.append(fit(survey, center + effects[survey.clusters.codes] + errors, model))
            bar.update()
    return Bootstrap(model, areas, clusters, Model(*map(np.concatenate, zip(*refits, strict=True))))


@dataclass(frozen=True, eq=False)
class Area:
    """One area's census households.

    Attributes
    ----------
    x, z : Their regressors, on the survey's basis.
    shares : Their shares of the area's people.
    clusters : Each one's cluster, numbered within the area.
    surveyed : Each cluster's number in the survey, or −1.
    number : The area's number in the survey, or −1.
    """

    x: Floats
    z: Floats
    shares: Floats
    clusters: Ints
    surveyed: Ints
    number: int

    def chunks(self, replications: int) -> list[slice]:
        """The replications, in runs that are simulated at once."""
        step = max(_CELLS // len(self.x), 1)
        return [slice(start, min(start + step, replications)) for start in range(0, replications, step)]

    def sketch(self) -> Area:
        """A systematic sample of a large area, whose households are in order of predicted welfare."""
        if len(self.x) <= _SKETCH:
            return self
        rows = np.searchsorted(np.cumsum(self.shares), (np.arange(_SKETCH) + _OFFSET) / _SKETCH)
        shares = np.full(_SKETCH, 1 / _SKETCH)
        return replace(self, x=self.x[rows], z=self.z[rows], shares=shares, clusters=self.clusters[rows])

    def predict(self, models: Model, columns: Ints) -> Floats:
        """Each fit's expected indicators, given the clusters' columns in its table of effects.

        The Gini has no closed form. Its place is taken by a lognormal stand-in, which tracks how it
        moves from fit to fit.
        """
        center, household = models.beta @ self.x.T, models.household_variance(self.z)
        gini = indicators.lognormal_gini(center, household + models.components[:, 1:2], self.shares)
        columns = columns[self.clusters] if np.ptp(columns) else columns[:1]
        center += models.effect_mean[:, columns]
        effect = models.effect_variance[:, columns]
        poverty = indicators.expected(center, effect, household, models.shape, self.shares)
        return np.column_stack([poverty, gini])

    def draw_effects(self, models: Model, count: int, generator: np.random.Generator) -> list[Floats]:
        """New area and cluster effects for `count` censuses."""
        return [
            np.sqrt(models.components[:, [level]]) * generator.standard_normal((count, width))
            for level, width in enumerate([1, len(self.surveyed)])
        ]

    def simulate(self, models: Model, effects: Floats, generator: np.random.Generator) -> Floats:
        """The indicators of one simulated census for each row of the clusters' total effects."""
        checkpoint()
        welfare = draw_errors(models.shape, (len(effects), len(self.x)), generator)
        welfare *= np.sqrt(models.household_variance(self.z))
        welfare += models.beta @ self.x.T
        welfare += effects if effects.shape[1] == 1 else effects[:, self.clusters]
        return indicators.realised(welfare, self.shares)


def empirical_best(area: Area, model: Model, draws: Bootstrap, generator: np.random.Generator) -> Floats:
    """Census empirical-best estimates, above their root mean squared errors in the bootstrap."""
    matched = area.surveyed >= 0
    elsewhere = -1 if area.number < 0 else draws.cluster_effects.shape[1] + area.number
    columns = np.where(matched, area.surveyed, elsewhere)
    count, simulated = len(draws.area_effects), []
    for chunk in area.chunks(count):
        own, clusters = area.draw_effects(draws.truth, chunk.stop - chunk.start, generator)
        if area.number >= 0:
            own = draws.area_effects[chunk, [area.number]]
            clusters[:, matched] = draws.cluster_effects[chunk, area.surveyed[matched]]
        simulated.append(area.simulate(draws.truth, own + clusters, generator))
    truths, estimates = np.vstack(simulated), area.predict(model, columns)[0]
    # The area effect does not move the Gini, so the bootstrap's censuses estimate it as they are.
    estimates[-1] = truths[:, -1].mean()
    # A sample of the households is enough to follow the refits. It is scaled to agree with the whole
    # area where the bootstrap's effects are centred.
    sketch = area.sketch()
    whole, part = (each.predict(model, _UNSURVEYED)[0] for each in (area, sketch))
    whole[-1] = estimates[-1]
    predictions = np.vstack(
        [sketch.predict(draws.refits.rows(each), columns) for each in sketch.chunks(count)]
    )
    predictions *= np.divide(whole, part, out=np.ones(len(part)), where=part > 1e-9)
    return np.array([estimates, np.sqrt(np.mean((predictions - truths) ** 2, axis=0))])


def ell(area: Area, model: Model, draws: Bootstrap, generator: np.random.Generator) -> Floats:
    """ELL's estimates, above their standard deviations over censuses with redrawn parameters."""
    simulated = []
    for chunk in area.chunks(len(draws.area_effects)):
        refits = draws.refits.rows(chunk)
        own, clusters = area.draw_effects(refits, len(refits.beta), generator)
        simulated.append(area.simulate(refits, own + clusters, generator))
    censuses, estimates = np.vstack(simulated), area.predict(model, _UNSURVEYED)[0]
    estimates[-1] = censuses[:, -1].mean()
    return np.array([estimates, censuses.std(axis=0, ddof=1)])
