"""Least squares and its covariances, against statsmodels, pyfixest and their definitions."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from reference import assert_close

import causalshrink as cs
from causalshrink.design import effects

ROLES = {"outcome": "y", "treatment": ["d", "d2"], "controls": "x0 + x1 + x2"}


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("vcov", ["iid", "HC0", "HC1", "HC2", "HC3", "CR1"])
def test_matches_statsmodels(panel, vcov, weights):
    cluster = "region" if vcov == "CR1" else None
    fit = cs.ols(panel, **ROLES, keep="C(sector)", weights=weights, vcov=vcov, cluster=cluster)
    root = np.sqrt(panel[weights]) if weights else 1.0
    model = smf.ols("y ~ d + d2 + x0 + x1 + x2 + C(sector)", panel)
    model = type(model)(model.data.orig_endog.mul(root, axis=0), model.data.orig_exog.mul(root, axis=0))
    options = (
        {"cov_type": "cluster", "cov_kwds": {"groups": panel.region}}
        if cluster
        else {"cov_type": vcov.replace("iid", "nonrobust")}
    )
    other, names = model.fit(use_t=True, **options), ["d", "d2"]
    assert_close(fit.params, other.params[names])
    assert_close(fit.cov_params(), other.cov_params().loc[names, names])
    assert_close(fit.conf_int(0.1), other.conf_int(0.1).loc[names])
    assert_close(fit.pvalues, other.pvalues[names])
    assert_close(fit.wald_test("d = 0.5, d2 = 0").pvalue, other.f_test("d = 0.5, d2 = 0").pvalue)


@pytest.mark.parametrize("direct", [True, False], ids=["direct", "iterative"])
@pytest.mark.parametrize("cluster", [None, "unit", "region", "region + year"])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("absorb", ["unit", "unit + year", "unit + year + sector", "region^sector"])
@pytest.mark.filterwarnings("ignore:.*singleton")
def test_matches_pyfixest(panel, absorb, weights, cluster, direct, monkeypatch):
    import pyfixest

    if not direct:
        monkeypatch.setattr(effects, "MAX_DIRECT_LEVELS", 0)
    demeaner = pyfixest.MapDemeaner(fixef_tol=1e-13)
    for ours, theirs in [("CR1", {"CRV1": cluster})] if cluster else [("iid", "iid"), ("HC1", "hetero")]:
        fit = cs.ols(panel, **ROLES, absorb=absorb, weights=weights, cluster=cluster, vcov=ours)
        formula = f"y ~ d + d2 + x0 + x1 + x2 | {absorb.replace('^', ':')}"
        other = pyfixest.feols(formula, panel, vcov=theirs, weights=weights, demeaner=demeaner)
        assert fit.nobs == other.sample_info.n_obs
        assert_close(fit.params, other.coef()[:2])
        assert_close(fit.bse, other.se()[:2])
        assert_close(fit.conf_int(), other.confint()[:2])


@pytest.mark.parametrize("absorb", [None, "unit", "year", ["unit", "year"]])
def test_cr3_is_the_jackknife(panel, absorb):
    options = {**ROLES, "absorb": absorb, "weights": "w"}
    fit = cs.ols(panel, **options, cluster="region")
    shifts = np.array([cs.ols(panel[panel.region != g], **options).params - fit.params for g in range(10)])
    assert fit.vcov_type == "CR3"
    assert_close(fit.cov_params(), shifts.T @ shifts)


@pytest.mark.parametrize("cluster", ["region", "pair"])
@pytest.mark.parametrize(("vcov", "power"), [("CR2", 0.5), ("CR3", 1.0)])
def test_corrections_and_degrees_of_freedom_match_their_definition(panel, vcov, power, cluster):
    panel["pair"] = np.arange(len(panel)) // 2
    fit = cs.ols(panel, outcome="y", treatment="treated", controls="x0 + x1", cluster=cluster, vcov=vcov)
    x = np.column_stack([panel.treated, np.ones(len(panel)), panel.x0, panel.x1])
    annihilator = np.eye(len(x)) - x @ np.linalg.pinv(x)
    vectors = []
    for rows in panel.groupby(cluster).indices.values():
        values, basis = np.linalg.eigh(annihilator[np.ix_(rows, rows)])
        vectors.append(annihilator[:, rows] @ (basis * values**-power) @ basis.T @ np.linalg.pinv(x)[0, rows])
    vectors = np.array(vectors)
    eigenvalues = np.linalg.eigvalsh(vectors @ vectors.T)
    assert_close(fit.bse, np.linalg.norm(vectors @ panel.y.to_numpy()))
    assert_close(fit.df, eigenvalues.sum() ** 2 / (eigenvalues**2).sum())


@pytest.mark.parametrize("vcov", ["iid", "HC1", "HC2", "HC3", "CR0", "CR2", "CR3"])
def test_absorbed_effects_equal_dummies(panel, vcov):
    options = {**ROLES, "weights": "w", "vcov": vcov, "cluster": "region" if vcov[0] == "C" else None}
    absorbed = cs.ols(panel, **options, absorb=["unit", "year", "region:year"])
    dummies = cs.ols(panel, **options, keep="C(unit) + C(region):C(year)")
    assert_close(absorbed.tidy(), dummies.tidy())
    assert_close(absorbed.df, dummies.df)


@pytest.mark.parametrize("direct", [True, False])
def test_disconnected_effects_lose_one_more_dummy(direct, monkeypatch):
    if not direct:
        monkeypatch.setattr(effects, "MAX_DIRECT_LEVELS", 0)
    rng = np.random.default_rng(0)
    island = np.repeat([0, 1], 100)
    a, b = rng.integers(0, 6, 200) + 6 * island, rng.integers(0, 4, 200) + 4 * island
    fit = cs.ols(outcome=rng.normal(size=200), treatment=rng.normal(size=200), absorb=[a, b], vcov="iid")
    assert fit.df.iloc[0] == 200 - 1 - (12 + 8 - 2)


def test_a_row_of_leverage_one_is_like_a_row_left_out(panel):
    panel["only"] = (panel.index == 3) * 1.0
    fit = cs.ols(panel, **ROLES, keep="only")
    assert_close(fit.tidy(), cs.ols(panel.drop(3), **ROLES).tidy())


@pytest.mark.parametrize(("column", "cluster"), [("index", None), ("region", "region")])
def test_a_single_treated_unit_gets_the_pooled_variance_and_a_warning(panel, column, cluster):
    panel["only"] = panel.reset_index()[column] == 3
    with pytest.warns(cs.InferenceWarning, match="single"):
        fit = cs.ols(panel, outcome="y", treatment="only", cluster=cluster)
    assert fit.bse.iloc[0] >= cs.ols(panel, outcome="y", treatment="only", vcov="iid").bse.iloc[0] * 0.99


def test_few_treated_rows_widen_the_default_interval(panel):
    panel["rare"] = panel.index < 4
    fit, conventional = (cs.ols(panel, outcome="y", treatment="rare", vcov=vcov) for vcov in (None, "HC3"))
    assert_close(fit.bse, conventional.bse)
    assert fit.df.iloc[0] == pytest.approx(3, abs=0.2)


def test_approximations_are_printed(panel, monkeypatch):
    exact = cs.ols(panel, **ROLES, absorb=["unit", "year"], cluster="unit")
    monkeypatch.setattr(effects, "MAX_DIRECT_LEVELS", 0)
    averaged = cs.ols(panel, **ROLES, absorb=["unit", "year"], cluster="unit")
    assert "averaged" in averaged.vcov_description and "averaged" not in exact.vcov_description
    assert_close(averaged.bse, exact.bse, 0.01)


def test_two_way_default_is_at_least_each_one_way(panel):
    both = cs.ols(panel, **ROLES, cluster=["region", "year"]).bse
    assert all(
        (both >= cs.ols(panel, **ROLES, cluster=name).bse * (1 - 1e-12)).all() for name in ["region", "year"]
    )


@pytest.mark.parametrize("absorb", [None, ["unit", "year"]])
def test_wild_bootstrap_equals_refitting(panel, absorb):
    options = {
        "treatment": "d",
        "controls": "x0 + x2",
        "absorb": absorb,
        "weights": "w",
        "cluster": "unit",
        "vcov": "CR0",
    }
    fit = cs.ols(panel, outcome="y", **options)
    test = fit.wild_bootstrap(null=0.56, draws=99, random_state=3)
    others = "x0 + x2" + (" + C(unit) + C(year)" if absorb else "")
    restricted = smf.wls(f"I(y - 0.56 * d) ~ {others}", panel, weights=panel.w).fit()
    multipliers = np.random.default_rng(3).choice([-1.0, 1.0], (40, 99))
    t = [
        cs.ols(panel, outcome=restricted.resid * g[panel.unit], **options).tvalues.iloc[0]
        for g in multipliers.T
    ]
    observed = (fit.params.iloc[0] - 0.56) / fit.bse.iloc[0]
    assert 0.01 < test.pvalue == (1 + np.sum(np.abs(t) >= abs(observed))) / 100
    for end, step in zip(test.interval, (-1e-4, 1e-4), strict=True):
        inside, outside = (
            fit.wild_bootstrap(null=end + s, draws=99, random_state=3).pvalue for s in (-step, step)
        )
        assert inside > 0.05 >= outside


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"vcov": "iid", "absorb": "unit"},
        {"cluster": "region", "weights": "w", "absorb": ["unit", "year"]},
    ],
)
@pytest.mark.parametrize("estimator", [cs.ols, cs.double_selection, cs.partialling_out])
def test_handover_reproduces_the_fit(panel, estimator, options):
    from statsmodels.regression.linear_model import RegressionResultsWrapper

    fit = estimator(
        panel, outcome="y", treatment="d", controls=[f"x{j}" for j in range(12)], keep="z2", **options
    )
    other = fit.to_statsmodels()
    assert isinstance(other, RegressionResultsWrapper)
    assert_close(other.conf_int().loc[["d"]], fit.conf_int())
    assert isinstance(other.resid, pd.Series) and "d" in str(other.summary())


def test_post_lasso_is_least_squares_on_the_selection(panel):
    fit = cs.post_lasso(
        panel, outcome="y", controls=[f"x{j}" for j in range(12)], keep="year", weights="w", vcov="HC1"
    )
    other = smf.wls("y ~ year + " + " + ".join(fit.selected), panel, weights=panel.w).fit(cov_type="HC1")
    assert {"x0", "x2"} <= set(fit.selected)
    assert_close(fit.params, other.params)
    assert_close(fit.bse, other.bse)
    assert "conditional on the selected model" in " ".join(fit.summary().split())
