"""Poverty maps."""

import warnings
from functools import partial

import numpy as np
import pandas as pd

import causalshrink as cs
from benchmarks.coverage.case import LEAST_COVERAGE, MISSED

census = cs.simulate.census


def sampled_from(frame, log_welfare, rows, **arguments):
    """A country whose true headcounts are known, with the line at the first quartile."""
    welfare = np.exp(log_welfare)
    line = np.quantile(welfare, 0.25)
    truth = pd.Series(welfare < line).groupby(frame["area"].to_numpy()).mean().to_frame("headcount")
    survey = frame.assign(consumption=welfare).iloc[rows]
    roles = {"outcome": "consumption", "area": "area", "poverty_line": line}
    return cs.simulate.Country({"survey": survey, "census": frame, **roles, **arguments}, truth)


def molina_rao(random_state, area_sd=0.15):
    """Two weak dummies, and a survey of a fifth of every area."""
    rng, area = np.random.default_rng(random_state), np.repeat(np.arange(80), 250)
    x1, x2 = rng.random(20_000) < 0.3 + 0.5 * (area + 1) / 80, rng.random(20_000) < 0.2
    y = 3 + 0.03 * x1 - 0.04 * x2 + rng.normal(0, area_sd, 80)[area] + rng.normal(0, 0.5, 20_000)
    frame = pd.DataFrame({"area": area, "x1": x1, "x2": x2})
    return sampled_from(frame, y, np.flatnonzero(np.arange(20_000) % 5 == 0), controls=["x1", "x2"])


def heavy_tails(random_state):
    """Student errors with four degrees of freedom, in areas of unequal size with unequal weights."""
    rng = np.random.default_rng(random_state)
    area = np.repeat(np.arange(60), rng.integers(100, 1000, 60))
    frame = pd.DataFrame(rng.normal(size=(len(area), 10))).add_prefix("x").assign(area=area)
    y = 0.3 * frame.x0 + 0.2 * frame.x1 + rng.normal(0, 0.15, 60)[area] + 0.35 * rng.standard_t(4, len(area))
    chances = 0.04 * np.exp(0.5 * frame.x0 + 0.5 * frame.x2)
    rows = np.flatnonzero(rng.random(len(area)) < chances)
    return sampled_from(frame, y.to_numpy(), rows, controls=".", weights=1 / chances.to_numpy()[rows])


def area_covariates(random_state):
    """A hundred covariates that are constant within each of 60 areas, as satellite data are."""
    rng, area = np.random.default_rng(random_state), np.repeat(np.arange(60), 400)
    frame = pd.DataFrame(rng.normal(size=(60, 100))[area]).add_prefix("z")
    frame = frame.assign(area=area, x=rng.normal(size=24_000))
    y = 0.3 * frame.x + 0.2 * frame.z0 + 0.1 * frame.z1 + rng.normal(0, 0.12, 60)[area]
    y += rng.normal(0, 0.5, 24_000)
    return sampled_from(
        frame, y.to_numpy(), np.flatnonzero((area < 45) & (frame.index % 20 == 0)), controls="."
    )


def real_covariates(random_state):
    """The RAND health insurance sample's covariates, cut into areas in file order."""
    from statsmodels.datasets import randhie

    rng, frame = np.random.default_rng(random_state), randhie.load_pandas().data
    index = frame.apply(lambda x: (x - x.mean()) / x.std()) @ (0.3 / np.arange(1, 11))
    frame = frame.assign(area=np.arange(len(frame)) * 50 // len(frame))
    y = index + rng.normal(0, 0.15, 50)[frame.area] + rng.normal(0, 0.5, len(frame))
    return sampled_from(frame, y.to_numpy(), rng.choice(len(frame), 1500, replace=False), controls=".")


def villages_unknown(random_state):
    """The census does not say which village a household is in."""
    country = census("villages", random_state=random_state)
    return cs.simulate.Country(
        country.arguments | {"census": country.census.drop(columns="village")}, country.truth
    )


DESIGNS = {name: partial(census, name) for name in cs.simulate.CENSUS_DESIGNS} | {
    "areas, 200 candidates": partial(census, p=200),
    "weak-areas, large": partial(census, "weak-areas", areas=40, households=2000),
    "15 areas": partial(census, areas=15, surveyed=60),
    "villages not in the census": villages_unknown,
    "Molina-Rao (new)": molina_rao,
    "Molina-Rao, no area effects (new)": partial(molina_rao, area_sd=0.0),
    "heavy tails, unequal weights (new)": heavy_tails,
    "area-level candidates": area_covariates,
    "real covariates (new)": real_covariates,
}
COMPARISONS = [
    ("areas", {"method": "ell"}),
    ("villages", {"method": "ell"}),
    ("villages", {"cluster": None}),
    ("skewed", {"errors": "normal"}),
    ("heteroskedastic", {"heteroskedastic": False}),
]


def direct(arguments):
    """Each surveyed area's weighted share of poor people."""
    survey, weights = arguments["survey"], arguments.get("weights", 1.0)
    people = pd.Series(survey[weights] if isinstance(weights, str) else weights, survey.index)
    people = people * survey.get(arguments.get("household_size"), 1)
    poor = people * (survey["consumption"] < arguments["poverty_line"])
    return poor.groupby(survey["area"]).sum() / people.groupby(survey["area"]).sum()


def one_map(design, options, seed):
    country = DESIGNS[design](random_state=seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cs.CausalShrinkWarning)
        fit = cs.poverty_map(**country.arguments | options, random_state=seed)
    areas, truth = fit.tidy(), country.truth.drop(columns="area", errors="ignore")
    covered = {name: truth[name].between(*fit.conf_int(indicator=name).T.to_numpy()) for name in truth}
    return pd.DataFrame(covered).assign(
        error=areas["headcount"] - truth["headcount"],
        direct=direct(country.arguments) - truth["headcount"],
        warned=bool(fit.warnings),
    )


def measure(design, options, seeds):
    """Draw maps until there is an area's interval for each replication, and a map for each hundred."""
    maps = []
    while sum(map(len, maps)) < len(seeds) or len(maps) < len(seeds) // 100:
        maps.append(one_map(design, options, seeds[len(maps)]))
    areas = pd.concat(maps)
    surveyed, coverage = areas.dropna(subset="direct"), 100 * areas["headcount"].mean()
    rmse, rival = np.sqrt((surveyed[["error", "direct"]] ** 2).mean())
    others = {"Gap": "poverty_gap", "Severity": "severity", "Mean": "mean_welfare", "Gini": "gini"}
    verdict = "covers" if round(coverage, 1) >= LEAST_COVERAGE and rmse < rival else MISSED
    return {
        "Design": design,
        "Estimator": ", ".join(["poverty_map", *(f"{name}={value!r}" for name, value in options.items())]),
        "Maps": len(maps),
        "Intervals": len(areas),
        "Headcount": f"{coverage:.1f}",
        **{label: f"{100 * areas[name].mean():.1f}" for label, name in others.items() if name in areas},
        "Bias": f"{areas['error'].mean():+.4f}",
        "RMSE, surveyed areas": f"{rmse:.4f}",
        "Direct RMSE": f"{rival:.4f}",
        "Warned": f"{100 * areas['warned'].mean():.0f}",
        "Assumptions": "" if options else "hold",
        "Verdict": "" if options else verdict,
    }


def rows(seeds):
    cases = [(design, {}) for design in DESIGNS] + COMPARISONS
    return {f"{design} {options}": partial(measure, design, options, seeds) for design, options in cases}
