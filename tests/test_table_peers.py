"""Other libraries' results in our tables, and ours in theirs."""

import warnings

import linearmodels
import maketables
import numpy as np
import pandas as pd
import pyfixest
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.iolib.summary2 import summary_col
from table_cases import made

import causalshrink as cs


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 4)), columns=["y", "x", "z", "w"])
    frame["x"] += frame["z"] + frame["w"]
    return frame.assign(firm=np.arange(200) // 10, year=np.arange(200) % 10, high=(frame["y"] > 0) * 1)


def column(fit, **options):
    return cs.table(fit, **options).to_frame(formatted=False).iloc[:, 0]


def test_each_library_keeps_its_own_inference(data):
    first = smf.ols("y ~ x", data).fit(cov_type="HC1", use_t=True)
    second = linearmodels.IV2SLS.from_formula("y ~ 1 + [x ~ z]", data).fit()
    third = pyfixest.feols("y ~ x | firm", data, vcov={"CRV1": "year"})
    expected = [
        (first, [first.params, first.bse, first.pvalues, first.conf_int(0.1)]),
        (second, [second.params, second.std_errors, second.pvalues, second.conf_int(0.9)]),
        (third, [third.coef(), third.se(), third.pvalue(), third.confint(0.1)]),
    ]
    for fit, figures in expected:
        shown = column(fit, show=["se", "p", "ci"], alpha=0.1)["x"]
        assert shown.tolist() == pd.concat(figures, axis=1).loc["x"].tolist()


def test_effects_and_clusters_line_up_across_libraries(data):
    panel = linearmodels.PanelOLS.from_formula(
        "y ~ x + EntityEffects + TimeEffects", data.set_index(["firm", "year"])
    )
    absorbing = linearmodels.AbsorbingLS(data["y"], data[["x"]], absorb=data[["year"]].astype("category"))
    table = cs.table(
        [
            smf.ols("y ~ x", data).fit(cov_type="cluster", cov_kwds={"groups": data["firm"]}),
            panel.fit(cov_type="clustered", cluster_time=True),
            absorbing.fit(cov_type="clustered", clusters=data["firm"]),
            pyfixest.feols("y ~ x | firm", data, vcov={"CRV1": "firm + year"}),
        ]
    )
    frame = table.to_frame()
    assert frame.loc["firm fixed effects"].tolist() == ["No", "Yes", "No", "Yes"]
    assert frame.loc["year fixed effects"].tolist() == ["No", "Yes", "Yes", "No"]
    assert frame.loc["Clusters"].tolist() == ["20", "10", "20", "20 and 10"]
    assert all(name.startswith("y / ") for name in frame.columns)
    assert (
        "clustered by firm for (1); cluster-robust for (2), (3); clustered by firm and year (CRV1) for (4)"
    ) in table.to_markdown()


def test_first_stages_and_their_strength_agree_across_libraries(data):
    fits = [
        linearmodels.IV2SLS.from_formula("y ~ 1 + [x ~ z + w]", data).fit(debiased=True),
        pyfixest.feols("y ~ 1 + [x ~ z + w]", data, vcov="hetero"),
    ]
    stage = smf.ols("x ~ z + w", data).fit(cov_type="HC1")
    frame = cs.table(fits, first_stage=True).to_frame(formatted=False)
    assert frame.loc[("First stage", "z", "estimate")].tolist() == pytest.approx([stage.params["z"]] * 2)
    assert frame.loc[("", "First-stage F", "value")].tolist() == pytest.approx([stage.fvalue] * 2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("by", "options", "clusters"),
    [
        ("firm + year", {}, "19 and 10"),
        ("firm + year", {"lean": True, "ssc": pyfixest.ssc(G_df="conventional")}, "19 and 10"),
        ("firm + year", {"lean": True}, None),
        ("firm", {"lean": True}, "19"),
    ],
)
def test_pyfixest_cluster_counts_are_those_of_its_sample_or_left_out(data, by, options, clusters):
    holed = data.assign(y=data["y"].where(data["firm"] > 0))
    with warnings.catch_warnings(action="ignore"):
        fit = pyfixest.feols("y ~ [x ~ z]", holed, vcov={"CRV1": by}, **options)
    shown = cs.table(fit, first_stage=True).to_frame().iloc[:, 0]
    assert (shown["Observations"], shown.get("Clusters")) == ("190", clusters)


def test_a_fit_of_an_old_pyfixest_is_refused_with_the_remedy():
    old = type("Feols", (), {"__module__": "pyfixest.estimation", "confint": None})()
    for first_stage in (False, True):
        with pytest.raises(cs.InputError, match="Upgrade pyfixest"):
            cs.table(old, first_stage=first_stage)


def test_other_kinds_of_model(data):
    arrays = sm.OLS(data["y"].to_numpy(), sm.add_constant(data["x"].to_numpy())).fit()
    logit = smf.logit("high ~ x", data).fit(disp=0)
    quantile = smf.quantreg("y ~ x", data).fit()
    frame = cs.table([arrays, logit, quantile], show=[], statistics=[]).to_frame(formatted=False)
    assert frame.loc[("Intercept", "estimate")].tolist() == [
        arrays.params[0],
        logit.params["Intercept"],
        quantile.params["Intercept"],
    ]
    assert "QuantReg's own" in str(cs.table(quantile))
    several = cs.table(pyfixest.feols("sw(y, w) ~ x", data)).to_frame()
    assert list(several.columns) == ["y / OLS (1)", "w / OLS (2)"]


def test_what_is_not_one_fitted_equation_is_refused(data):
    with pytest.raises(cs.InputError, match="holds a OLS"):
        cs.table(smf.ols("y ~ x", data))
    with pytest.raises(cs.InputError, match="holds a DiscreteMargins"):
        cs.table(smf.logit("high ~ x", data).fit(disp=0).get_margeff())
    with pytest.raises(cs.InputError, match="several equations"):
        cs.table(smf.mnlogit("year ~ x", data).fit(disp=0))
    with pytest.raises(cs.InputError, match="single-equation"):
        cs.table(linearmodels.SUR.from_formula({"a": "y ~ x", "b": "w ~ z"}, data).fit())


def test_our_results_work_in_summary_col_and_maketables(data):
    ours = made({"x": (0.5, 0.125)}, outcome="wage")
    theirs = smf.ols("y ~ x", data).fit()
    frame = summary_col([ours, theirs], stars=True, info_dict={"N": lambda fit: fit.nobs}).tables[0]
    assert frame["wage"].tolist()[:2] == ["0.5000***", "(0.1250)"]
    assert frame.loc["N", "wage"] == 600
    latex = maketables.ETable([ours, theirs], model_stats=["N", "se_type"]).make(type="tex")
    assert all(text in latex for text in ("wage", "0.5", "0.125", "600", "HC3"))


@pytest.mark.parametrize("spelling", ["C(year)[1]", "C(year)[T.1]"])
def test_a_level_has_one_row_whichever_library_spells_it(data, spelling):
    fits = [smf.ols("y ~ C(year)", data).fit(), cs.ols(data, outcome="y", treatment="C(year)")]
    shown = cs.table(fits, keep=spelling, labels={spelling: "Year 1"}).to_frame(formatted=False)
    assert shown.loc[("Year 1", "estimate")].tolist() == pytest.approx([fits[1].params["C(year)[1]"]] * 2)
    assert "[T." not in str(cs.table(fits))
    # Without an intercept, statsmodels' C(year)[1] is a mean and not a contrast.
    assert "C(year)[T.1]" in str(cs.table([fits[0], smf.ols("y ~ 0 + C(year)", data).fit()]))


def test_labels_that_match_nothing_are_named(data):
    fit = cs.ols(data, outcome="y", treatment="x + high", absorb="firm")
    known = dict.fromkeys(["y", "high", "firm", "firm fixed effects", "Observations", "A"], "Label")
    with pytest.warns(cs.CausalShrinkWarning, match="results: 'hihg'. Did you mean 'high'"):
        cs.table({"A": fit}, keep="x", labels=known | {"hihg": "High"})
