"""The nested-error model and the indicators, against statsmodels and the textbook formulas."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import causalshrink as cs
from causalshrink.poverty import indicators, simulation
from causalshrink.poverty.households import NORMAL, draw_errors

KEEP = ["members", "x0", "x1", "x2"]
PLAIN = {"controls": None, "keep": KEEP, "heteroskedastic": False, "errors": "normal", "replications": 2}


def unbalanced(design):
    country = cs.simulate.census(design, areas=30, households=120, p=3, random_state=1)
    survey = country.survey.sample(frac=0.7, random_state=0)
    return country.arguments | PLAIN | {"survey": survey, "weights": None}


def people_mean(census, values):
    return (values * census.members).groupby(census.area).sum() / census.groupby("area").members.sum()


@pytest.mark.parametrize("design", ["areas", "villages"])
def test_components_and_coefficients_match_mixedlm(design):
    arguments = unbalanced(design)
    fit = cs.poverty_map(**arguments)
    villages = {"vc_formula": {"v": "0 + C(village)"}, "re_formula": "1"} if design == "villages" else {}
    formula = "np.log(consumption) ~ " + " + ".join(KEEP)
    model = smf.mixedlm(formula, arguments["survey"], groups="area", **villages)
    # Its gradient methods stall on the two-level model.
    peer = model.fit(method="powell") if villages else model.fit(gtol=1e-8)
    expected = [peer.cov_re.iloc[0, 0], *peer.vcomp, peer.scale]
    np.testing.assert_allclose(fit.variance_components, expected, rtol=1e-4)
    pd.testing.assert_series_equal(fit.coefficients, peer.fe_params, atol=1e-6, check_names=False)


def test_empirical_best_is_the_normal_conditional_expectation():
    arguments = unbalanced("villages")
    fit, survey, census = cs.poverty_map(**arguments), arguments["survey"], arguments["census"]
    area, village, household = fit.variance_components

    def covariance(a, b):
        same = [np.equal.outer(a[name].to_numpy(), b[name].to_numpy()) for name in ("area", "village")]
        return area * same[0] + village * same[1]

    def mean(frame):
        return fit.coefficients["Intercept"] + frame[KEEP] @ fit.coefficients[KEEP]

    cross = covariance(census, survey)
    gain = cross @ np.linalg.inv(covariance(survey, survey) + household * np.eye(len(survey)))
    center = mean(census) + gain @ (np.log(survey.consumption) - mean(survey))
    variance = area + village + household - np.sum(gain * cross, axis=1)
    poor = stats.norm.cdf(np.log(100), center, np.sqrt(variance))
    np.testing.assert_allclose(fit.tidy().headcount, people_mean(census, poor), rtol=1e-9)
    np.testing.assert_allclose(fit.tidy().mean_welfare, people_mean(census, np.exp(center + variance / 2)))


def test_weighted_fit_solves_you_and_rao_equations():
    arguments = unbalanced("areas")
    survey, census = arguments["survey"], arguments["census"]
    w = pd.Series(np.random.default_rng(0).lognormal(size=len(survey)), survey.index) * (1 + survey.area)
    fit = cs.poverty_map(**arguments | {"weights": w})
    area, household = fit.variance_components
    x, totals = survey[KEEP].assign(Intercept=1.0), w.groupby(survey.area).sum()
    residuals = np.log(survey.consumption) - x @ fit.coefficients
    gamma = area / (area + household * (w**2).groupby(survey.area).sum() / totals**2)
    effects = gamma * (w * residuals).groupby(survey.area).sum() / totals
    np.testing.assert_allclose(x.T @ (w * (residuals - survey.area.map(effects))) / w.sum(), 0, atol=1e-10)
    center = census[KEEP].assign(Intercept=1.0) @ fit.coefficients + census.area.map(effects).fillna(0)
    sd = np.sqrt(household + area * (1 - census.area.map(gamma).fillna(0)))
    np.testing.assert_allclose(
        fit.tidy().headcount, people_mean(census, stats.norm.cdf(np.log(100), center, sd))
    )


def test_ell_is_the_unconditional_expectation():
    arguments = unbalanced("areas")
    fit, census = cs.poverty_map(**arguments, method="ell"), arguments["census"]
    center = census[KEEP].assign(Intercept=1.0) @ fit.coefficients
    poor = stats.norm.cdf(np.log(100), center, np.sqrt(fit.variance_components.sum()))
    np.testing.assert_allclose(fit.tidy().headcount, people_mean(census, poor))


@pytest.mark.parametrize("shape", [NORMAL, np.array([[0.5, 0.3, 0.2], [-0.4, 0.2, 0.7], [0.5, 1.0, 1.3]])])
def test_simulated_indicators_agree_with_the_closed_forms(shape):
    rng, draws = np.random.default_rng(0), 20_000
    center, household = rng.normal(0.3, 0.4, (1, 40)), rng.uniform(0.1, 0.3, (1, 40))
    shares = rng.dirichlet(np.ones(40))
    errors = np.sqrt(household) * draw_errors(shape[None], (draws, 40), rng)
    simulated = indicators.realised(center + rng.normal(0, 0.2, (draws, 1)) + errors, shares)[:, :4]
    exact = indicators.expected(center, np.array([[0.04]]), household, shape[None], shares)[0]
    assert np.all(np.abs(simulated.mean(axis=0) - exact) < 3.5 * simulated.std(axis=0) / np.sqrt(draws))


@pytest.mark.parametrize("equal", [True, False])
def test_gini_is_half_the_relative_mean_difference(equal):
    rng = np.random.default_rng(0)
    logs, shares = rng.normal(size=(3, 30)), np.full(30, 1 / 30) if equal else rng.dirichlet(np.ones(30))
    expected = [shares @ np.abs(y[:, None] - y) @ shares / (2 * shares @ y) for y in np.exp(logs)]
    np.testing.assert_allclose(indicators.realised(logs, shares)[:, 4], expected)


def test_sampling_the_households_hardly_changes_the_standard_errors(monkeypatch):
    arguments = cs.simulate.census(areas=15, households=1500, surveyed=60, p=4).arguments
    quick = cs.poverty_map(**arguments, replications=40).tidy()
    monkeypatch.setattr(simulation, "_SKETCH", 1500)
    pd.testing.assert_frame_equal(quick, cs.poverty_map(**arguments, replications=40).tidy(), rtol=0.05)


def repeated(design, maps, **options):
    frames = []
    for seed in range(maps):
        country = cs.simulate.census(design, households=144, p=8, random_state=seed)
        areas = cs.poverty_map(**country.arguments, replications=60, random_state=seed, **options).tidy()
        survey, truth = country.survey, country.truth
        covered = {
            f"{name}_covered": (areas[name] - truth[name]).abs() < 1.96 * areas[f"{name}_se"]
            for name in truth.columns[1:]
        }
        direct = people_mean(survey, survey.consumption < 100) - truth.headcount
        frames.append(pd.DataFrame(covered).assign(error=areas.headcount - truth.headcount, direct=direct))
    return pd.concat(frames)


@pytest.mark.parametrize("design", ["areas", "villages"])
def test_default_covers_and_beats_the_direct_estimate(design):
    areas = repeated(design, 8)
    assert 0.92 <= areas.headcount_covered.mean() <= 0.98
    assert areas.filter(like="covered").mean().between(0.9, 0.99).all()
    surveyed = areas.dropna()
    assert (surveyed.error**2).mean() < 0.5 * (surveyed.direct**2).mean()


def test_ell_with_village_effects_alone_undercovers_and_says_so():
    with pytest.warns(cs.InferenceWarning, match="standard errors are too small"):
        assert repeated("villages", 3, method="ell").headcount_covered.mean() < 0.9


def test_weights_undo_informative_sampling():
    country = cs.simulate.census("informative", surveyed=60, households=1000, areas=60, p=4)
    fits = (cs.poverty_map(**country.arguments | {"weights": w}, replications=2) for w in ("weight", None))
    weighted, unweighted = ((fit.tidy().headcount - country.truth.headcount).mean() for fit in fits)
    assert abs(weighted) < 0.015
    assert unweighted > 0.05


def test_mixture_removes_the_bias_from_skewed_errors():
    country = cs.simulate.census("skewed", surveyed=250, households=1000, areas=40, p=1)
    sampled = country.truth.area.isin(country.survey.area)
    fit, normal = (
        cs.poverty_map(**country.arguments, errors=e, replications=2) for e in ("mixture", "normal")
    )
    biases = [(each.tidy().severity - country.truth.severity)[sampled].mean() for each in (fit, normal)]
    assert abs(biases[0]) < 0.5 * biases[1]
    share, mean, sd = fit.error_mixture.to_numpy().T
    np.testing.assert_allclose([share.sum(), share @ mean, share @ (mean**2 + sd**2)], [1, 0, 1], atol=1e-9)


def test_variance_model_finds_its_covariate_and_improves_the_gini():
    country = cs.simulate.census("heteroskedastic", households=600, p=6)
    fits = [cs.poverty_map(**country.arguments, heteroskedastic=on, replications=10) for on in (True, False)]
    assert [fit.variance_selected for fit in fits] == [["x0"], []]
    modelled, ignored = (np.mean((fit.tidy().gini - country.truth.gini) ** 2) for fit in fits)
    assert modelled < 0.5 * ignored
