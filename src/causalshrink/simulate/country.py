"""A census whose welfare is known, and a household survey drawn from it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalshrink.checks import check_choice, check_count
from causalshrink.errors import InputError
from causalshrink.runtime import check_size
from causalshrink.simulate.draw import Seed, correlated_normals, seeded

CENSUS_DESIGNS = {
    "areas": (0.15, 0.0),
    "villages": (0.12, 0.15),
    "weak-areas": (0.03, 0.0),
    "heteroskedastic": (0.15, 0.0),
    "skewed": (0.15, 0.0),
    "informative": (0.15, 0.0),
}
"""Each design's standard deviations of the area effect and of the village effect."""

_VILLAGES, _SURVEYED_VILLAGES, _ERROR_SD = 12, 3, 0.45
_SLOPES = np.array([0.3, -0.2, 0.15, 0.12, -0.1, 0.08, 0.05, -0.03])


@dataclass(frozen=True, eq=False)
class Country:
    """Call `poverty_map(**country.arguments)` and compare its `tidy()` with `country.truth`."""

    arguments: dict[str, Any]
    truth: pd.DataFrame

    @property
    def survey(self) -> pd.DataFrame:
        """The surveyed households, with their consumption and weights."""
        return self.arguments["survey"]

    @property
    def census(self) -> pd.DataFrame:
        """Every household, without its consumption."""
        return self.arguments["census"]


def census(
    design: str = "areas",
    *,
    areas: int = 80,
    households: int = 300,
    surveyed: int = 24,
    p: int = 20,
    random_state: Seed = 0,
) -> Country:
    """A country of `areas` × `households`, in which about a quarter of the people are poor.

    Log consumption depends on household size and the first eight of `p` correlated covariates, whose
    means differ by area. The survey takes `surveyed` households from each of four fifths of the areas.

    "areas" has normal area effects and errors, and "weak-areas" smaller area effects. "villages" adds
    effects for an area's twelve villages, of which the survey visits three. "heteroskedastic" ties the
    error's variance to x0, "skewed" draws it from a gamma, and "informative" oversamples the poor.
    """
    check_choice("design", design, CENSUS_DESIGNS)
    for name, count, low in (("areas", areas, 3), ("households", households, _VILLAGES), ("p", p, 1)):
        check_count(name, count, low)
    most = households // _VILLAGES * _SURVEYED_VILLAGES if design == "villages" else households
    if check_count("surveyed", surveyed, 2) > most:
        raise InputError(f"surveyed={surveyed} is more than the {most} households within reach in an area.")
    generator, n = seeded(random_state), areas * households
    check_size(n * p, f"A census of {n:,} households and {p:,} covariates", "Use fewer.")
    area, within = np.divmod(np.arange(n), households)
    village, size = area * _VILLAGES + within % _VILLAGES, 1 + generator.poisson(3, n)
    x = correlated_normals(n, p, 0.4, generator)
    x.reshape(areas, households, p)[:] += 0.5 * correlated_normals(areas, p, 0.4, generator)[:, None]

    errors = (generator.gamma(4, size=n) - 4) / 2 if design == "skewed" else generator.standard_normal(n)
    if design == "heteroskedastic":
        errors *= np.exp(0.3 * x[:, 0] - 0.1)
    area_sd, village_sd = CENSUS_DESIGNS[design]
    effects = generator.normal(0, area_sd, areas)[area]
    effects += generator.normal(0, village_sd, areas * _VILLAGES)[village]
    consumption = 150 * np.exp(x[:, :8] @ _SLOPES[:p] - 0.05 * (size - 4) + effects + _ERROR_SD * errors)

    frame = pd.DataFrame(x, columns=[f"x{j}" for j in range(p)], copy=False)
    controls = ["members", *frame.columns]
    frame = frame.assign(members=size, area=area, village=village)
    chances = np.where((design == "informative") & (errors < 0), 2.0, 1.0)
    reach = within % _VILLAGES < (_SURVEYED_VILLAGES if design == "villages" else _VILLAGES)
    # Pareto sampling: the smallest keys of each area make a sample with nearly these relative chances.
    uniforms = generator.random(n)
    keys = np.where(reach, uniforms / (1 - uniforms) / chances, np.inf).reshape(areas, households)
    visited = np.sort(generator.permutation(areas)[: areas - areas // 5])
    rows = (visited[:, None] * households + np.argsort(keys[visited], axis=1)[:, :surveyed]).ravel()
    weight = chances.mean() / chances[rows] * households / surveyed
    arguments = {
        "survey": frame.iloc[rows]
        .assign(consumption=consumption[rows], weight=weight)
        .reset_index(drop=True),
        "census": frame,
        "outcome": "consumption",
        "controls": controls,
        "area": "area",
        "poverty_line": 100.0,
        "weights": "weight",
        "household_size": "members",
        **({"cluster": "village"} if design == "villages" else {}),
    }
    return Country(arguments, _truth(consumption.reshape(areas, -1), size.reshape(areas, -1), 100.0))


def _truth(consumption: np.ndarray, size: np.ndarray, line: float) -> pd.DataFrame:
    order = np.argsort(consumption, axis=1)
    consumption, size = np.take_along_axis(consumption, order, 1), np.take_along_axis(size, order, 1)
    shares, shortfall = size / size.sum(axis=1, keepdims=True), np.maximum(1 - consumption / line, 0)
    mean = np.vecdot(shares, consumption)
    held = shares * consumption / mean[:, None]
    return pd.DataFrame(
        {
            "area": np.arange(len(mean)),
            "headcount": np.vecdot(shares, shortfall > 0),
            "poverty_gap": np.vecdot(shares, shortfall),
            "severity": np.vecdot(shares, shortfall**2),
            "mean_welfare": mean,
            "gini": 1 - np.vecdot(shares, 2 * np.cumsum(held, axis=1) - held),
        }
    )
