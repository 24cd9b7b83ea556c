"""The survey and the census, read and checked against each other."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from causalshrink.arrays import Floats, Ints, Variable
from causalshrink.design.factor import Factor
from causalshrink.errors import IdentificationError, InferenceWarning, InputError, counted, listing, warn
from causalshrink.poverty.census import Census, Covariates, Places, require_columns
from causalshrink.results.poverty import COLUMNS
from causalshrink.results.summary import number
from causalshrink.sample.arguments import is_absent, named_terms
from causalshrink.sample.columnar import as_frame
from causalshrink.sample.frames import as_numbers, column, has_column, is_text
from causalshrink.sample.parents import read_hierarchy
from causalshrink.sample.sample import Sample, read_sample
from causalshrink.solvers.hierarchy import Hierarchy

_FEW_AREAS, _ENOUGH_TO_CLUSTER = 10, 20


@dataclass(frozen=True, eq=False)
class Inputs:
    """What a poverty map is made from.

    Attributes
    ----------
    y : The log of each survey household's welfare over the poverty line.
    areas, clusters : Its area, and its cluster within the area.
    area_numbers : Each surveyed area's number in the census.
    census_clusters : If the census has the clusters, each census household's, and each of those
        clusters' number in the survey, or −1.
    sizes : The survey's household sizes, if it has the census's column for them.
    """

    sample: Sample
    y: Floats
    areas: Factor
    clusters: Factor
    covariates: Covariates
    hierarchy: Hierarchy | None
    census: Census
    area_numbers: Ints
    census_clusters: tuple[Ints, Ints] | None
    sizes: Floats | None

    @cached_property
    def values(self) -> Floats:
        """The survey's covariates."""
        return np.hstack([self.sample.keep.values, self.sample.controls.values])

    @property
    def weights(self) -> Floats:
        """The survey's weights, with mean 1."""
        return self.sample.projection.root**2

    @property
    def nested(self) -> bool:
        """Whether the survey can tell a cluster's effect from its area's and from its households' errors."""
        return self.areas.levels < self.clusters.levels < self.sample.n

    @property
    def independent(self) -> Factor:
        """The groups for clustered scores: the areas, unless the clusters are larger or the areas few."""
        if self.sample.clusters and self.areas.nested_in(self.sample.clusters[0]):
            return self.sample.clusters[0]
        return self.areas if self.areas.levels >= _ENOUGH_TO_CLUSTER else self.clusters


def read_inputs(
    survey: Any, census: Any, area: Any, size: Any, line: float, roles: dict[str, Variable]
) -> Inputs:
    """Read both frames. `roles` holds the survey's outcome, controls, keep, weights and cluster."""
    survey, census = _frame("survey", survey), _frame("census", census)
    names = _area_names(survey, area)
    if not isinstance(size, Hashable):
        raise InputError(f"household_size= must name a column of the census, not be a {type(size).__name__}.")
    sample = _read_survey(survey, names, roles)
    y = _log_welfare(sample, line)
    cluster = roles["cluster"]
    shared = [cluster] if has_column(survey, cluster) and has_column(census, cluster) else []
    covariates = Covariates(survey, sample)
    hierarchy = (
        read_hierarchy(True, sample.controls, formula=True) if isinstance(roles["controls"], str) else None
    )
    needed = {"area": names, "household_size": [] if size is None else [size], "cluster": shared}
    counted_rows = Census.read(census, needed | covariates.variables)
    covariates.check_levels(counted_rows.frame)

    places = Places.read(survey, names, sample.rows)
    areas, numbers = places.factor, _match_areas(places, counted_rows.areas)
    clusters = areas.interact(sample.clusters[0]) if sample.clusters else areas
    census_clusters = None
    if shared:
        surveyed = Places.read(survey, list(dict.fromkeys(names + shared)), sample.rows)
        listed = Places.read(counted_rows.frame, list(surveyed.labels.columns), None)
        clusters, census_clusters = surveyed.factor, (listed.factor.codes, listed.positions_in(surveyed))
        if unmatched := surveyed.factor.levels - np.count_nonzero(census_clusters[1] >= 0):
            raise InputError(
                f"cluster={cluster!r} has {counted(int(unmatched), 'cluster')} in the survey that the census "
                "lacks in the same area. Code the clusters alike in both, or drop the column from the census."
            )
    sizes = _survey_sizes(survey, size, sample.rows)
    inputs = Inputs(
        sample, y, areas, clusters, covariates, hierarchy, counted_rows, numbers, census_clusters, sizes
    )
    _check_design(inputs, cluster_is_area=isinstance(cluster, Hashable) and cluster in names)
    return inputs


def _frame(argument: str, data: Any) -> pd.DataFrame:
    frame = as_frame(argument, data)
    if not isinstance(frame, pd.DataFrame):
        kind = "a Dask collection" if hasattr(data, "__dask_graph__") else type(data).__name__
        raise InputError(f"The {argument} must be a pandas, polars or Arrow data frame, not {kind}.")
    return frame


def _area_names(survey: pd.DataFrame, area: Any) -> list[Hashable]:
    names = list(area) if isinstance(area, list | tuple) else [area]
    if not names or not all(isinstance(name, Hashable) for name in names):
        raise InputError("area= must name a column, or a list of columns, that the survey and census share.")
    require_columns(survey, "survey", "area", names)
    if taken := [name for name in names if name in COLUMNS]:
        raise InputError(f"area={taken[0]!r} is also the name of a column of the results; rename it.")
    return list(dict.fromkeys(names))


def _read_survey(survey: pd.DataFrame, area: list[Hashable], roles: dict[str, Variable]) -> Sample:
    for role in ("controls", "keep"):
        value = roles[role]
        if not (is_absent(value) or isinstance(value, str)) and named_terms(role, value, survey, ()) is None:
            raise InputError(
                f"{role}= must be column names or a formula, so that the census can be read the same way."
            )
    sample = read_sample(survey, groups=area, penalised=("controls",), required=("outcome",), **roles)
    if not len(sample.controls) + len(sample.keep):
        raise InputError("controls= is required: name the covariates that the survey and the census share.")
    if len(sample.clusters) > 1:
        raise InputError("cluster= takes one variable here: the survey's sampling units within areas.")
    return sample


def _log_welfare(sample: Sample, line: float) -> Floats:
    welfare, name = sample.outcome.values[:, 0], sample.outcome.names[0]
    if wrong := np.count_nonzero(welfare <= 0):
        raise InputError(
            f"outcome={name!r} is zero or negative in {counted(int(wrong), 'row')}, but its log is modelled. "
            "Give welfare in levels, not logs, and drop or bottom-code such rows."
        )
    if not np.ptp(welfare):
        raise InputError(f"outcome={name!r} does not vary. Check that the right column was given.")
    if not welfare.min() < line <= welfare.max():
        warn(
            f"poverty_line={line:g} is outside the survey's range of {name!r}, {number(welfare.min())} to "
            f"{number(welfare.max())}. Give both in levels and in the same units.",
            InferenceWarning,
        )
    return np.log(welfare / line)


def _survey_sizes(survey: pd.DataFrame, name: Hashable, rows: Ints | None) -> Floats | None:
    if not has_column(survey, name) or is_text(column(survey, name)):
        return None
    sizes = as_numbers(column(survey, name), "household_size=")[slice(None) if rows is None else rows]
    return sizes if np.isfinite(sizes).all() and sizes.min() > 0 else None


def _match_areas(surveyed: Places, listed: Places) -> Ints:
    numbers = surveyed.positions_in(listed)
    if lacking := [key for key, at in zip(surveyed.keys(), numbers, strict=True) if at < 0]:
        raise InputError(
            f"area= has values in the survey that the census lacks: {listing(map(repr, lacking))}. The "
            f"census has {listing(map(repr, listed.keys()), 3)}. Code the areas alike in both, or drop "
            "those survey rows."
        )
    return numbers


def _check_design(inputs: Inputs, *, cluster_is_area: bool) -> None:
    """Say what the survey's layout cannot identify."""
    areas, given = inputs.areas, inputs.sample.clusters
    if areas.levels < 2:
        raise IdentificationError(
            f"The survey covers one level of area={areas.name!r}, so it cannot show how areas differ. "
            "Use smaller areas."
        )
    if areas.levels < _FEW_AREAS:
        warn(
            f"The survey covers only {areas.levels} areas, so the variance of the area effects is poorly "
            "known and the intervals may be too narrow.",
            InferenceWarning,
        )
    if not given or cluster_is_area or not areas.levels == inputs.clusters.levels == given[0].levels:
        return
    if inputs.census_clusters is None or len(inputs.census_clusters[1]) > inputs.census.areas.factor.levels:
        warn(
            f"Each surveyed area has one cluster of {given[0].name!r}, so a cluster's effect cannot be told "
            "from its area's. All of it is put down to the area, which makes the intervals too narrow if "
            "clusters differ within areas. Use larger areas.",
            InferenceWarning,
        )
