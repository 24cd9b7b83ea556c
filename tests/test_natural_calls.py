"""Calls that a new user would make either do what they appear to say or are refused."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from reference import assert_close

import causalshrink as cs

ROLES = {"outcome": "y", "treatment": "d"}


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 4)), columns=["a", "b", "c", "d"])
    frame["t"] = (frame.a + rng.logistic(size=200) > 0).astype(int)
    frame["y"] = frame.a + frame.d + frame.t * (1 + frame.a) + rng.normal(size=200)
    frame["region"] = rng.choice(["north", "south", "west"], 200)
    return frame.assign(unit=np.arange(200) // 10, size=np.exp(frame.c))


@pytest.mark.parametrize(
    ("role", "formula", "message"),
    [
        ("controls", "a + a**2", r"write I\(a\*\*2\)"),
        ("controls", "a + a^3", r"write I\(a\*\*3\)"),
        ("controls", "b + a:a", "means a alone"),
        ("controls", "a*a", "means a alone"),
        ("controls", "I(a^2)", r"power with \*\*"),
        ("outcome", "y - a", "removes the term 'a'"),
        ("treatment", "-d", "removes the term 'd'"),
        ("controls", ". - unitt", "Did you mean 'unit'"),
        ("controls", "a - 1", "removes the intercept"),
        ("treatment", "C(region, Treatment('South'))", "base level 'South'"),
        ("treatment", "C(unit, contr.treatment(base=-1))", "base level -1"),
        ("treatment", "C(region, levels=['south', 'north'])", "lacks west"),
    ],
)
def test_formulas_that_would_not_do_what_they_say(data, role, formula, message):
    with pytest.raises(cs.InputError, match=message):
        cs.ols(data, **ROLES | {role: formula})


def test_removing_terms(data):
    def fit(controls):
        return cs.ols(data, **ROLES, controls=controls, cluster="unit").tidy()

    assert_close(fit("(a + b + c)**2 - b:a - c"), fit("a + b + a:c + b:c"))
    assert_close(fit(". - unit - region - size - t"), fit(["a", "b", "c"]))


def test_a_sum_deeper_than_the_recursion_limit(data):
    long = cs.ols(data, **ROLES, controls=" + ".join(["a", "b"] * 600))
    assert_close(long.tidy(), cs.ols(data, **ROLES, controls=["a", "b"]).tidy())


def test_dotted_names_inside_calls(data):
    dotted = data.rename(columns={"a": "x.1", "size": "gdp.pc", "region": "région.2"})
    formula = "x.1 + I(x.1**2) + np.log(gdp.pc) + C(région.2) + I(b.abs() * 0.5)"
    plain = "a + I(a**2) + c + region + np.abs(b)"
    assert_close(
        cs.ols(dotted, **ROLES, controls=formula).tidy(), cs.ols(data, **ROLES, controls=plain).tidy()
    )


@pytest.mark.parametrize(
    "term", ["I(a - a.mean())", "I(a / np.std(a))", "C(a > a.median())", "I(a / a.max())", "a.rank()"]
)
def test_terms_that_depend_on_other_rows_do_not_predict(data, term):
    model = cs.Ridge(1, formula=f"y ~ b + {term}").fit(data)
    with pytest.raises(cs.InputError, match="depends on other rows"):
        model.predict(data.head(3))


def test_terms_that_stand_alone_predict_a_single_row(data):
    terms = "center(a) + poly(b, 2) + bs(c, df=4) + np.where(d > 0, d, 0) + C(region, Treatment('west'))"
    model = cs.Ridge(1, formula=f"y ~ {terms} + cr(size, df=3) + C(t == 1) + d.clip(-1, 1)").fit(data)
    row = int(np.argmax(data.region == "north"))
    assert_close(model.predict(data.iloc[[row]]), model.predict(data)[[row]])


@pytest.mark.parametrize("estimator", [cs.ridge_att, cs.lasso_ate])
def test_labelled_treatments(data, estimator):
    def fit(labels, treatment="t"):
        return estimator(data.assign(t=labels), outcome="y", treatment=treatment, controls=["a", "b"]).tidy()

    arms = np.where(data.t, "Treated", "Untreated")
    assert_close(fit(np.where(data.t, "Yes", "No")), fit(data.t))
    assert_close(fit(arms, "I(t == 'Treated')"), fit(data.t))
    for labels in (arms, pd.Categorical(np.where(data.t, "Yes", "No"), ["Yes", "No"])):
        with pytest.raises(cs.InputError, match="do not say whether"):
            fit(labels)
    with pytest.raises(cs.InputError, match="values 1, 2"):
        fit(data.t + 1)


@pytest.mark.parametrize("controls", [None, "a + d + np.log(size)"])
def test_ols_without_a_treatment_reports_every_coefficient(data, controls):
    ours = cs.ols(data, outcome="y", controls=controls, weights="size")
    theirs = smf.wls(f"y ~ {controls or 1}", data, weights=data["size"]).fit(cov_type="HC3")
    assert list(ours.params.index) == list(theirs.params.index)
    assert_close([ours.params, ours.bse], [theirs.params, theirs.bse])
    assert_close(ours.to_statsmodels().params, theirs.params)


def test_ols_without_a_treatment_names_what_it_drops(data):
    with pytest.warns(cs.DroppedColumnsWarning, match="unit"):
        ours = cs.ols(data, outcome="y", controls="a + unit + d", absorb="unit", cluster="unit")
    assert_close(
        ours.tidy(), cs.ols(data, outcome="y", treatment="a + d", absorb="unit", cluster="unit").tidy()
    )


def test_restrictions_are_matched_by_label(data):
    fit = cs.ols(data, outcome="y", treatment=["d", "t"], controls="a")
    both = fit.wald_test("d = 1, t = 2").statistic
    assert_close(fit.wald_test(["d = 1", "t = 2"]).statistic, both)
    assert_close(fit.wald_test(fit.params.index, pd.Series({"t": 2, "d": 1})).statistic, both)
    assert_close(fit.wald_test(pd.DataFrame(np.eye(2), columns=["t", "d"]), [2, 1]).statistic, both)
    assert_close(fit.wald_test({"t": 1}).statistic, fit.tvalues["t"] ** 2)


def test_numpy_booleans_are_options(data):
    fits = [cs.partialling_out(data, **ROLES, controls="a + b", post=flag) for flag in (np.False_, False)]
    assert str(cs.table(fits[0], stars=np.True_)) == str(cs.table(fits[1], stars=True))


def test_names_mixed_with_values(data):
    with pytest.raises(cs.InputError, match="mixes names with values"):
        cs.ols(data, **ROLES, cluster=["unit", data.region])


def test_subgroups_do_not_take_a_control_away_from_the_dot(data):
    data, roles = data[["y", "t", "a", "b"]], {"outcome": "y", "treatment": "t", "controls": "."}
    assert_close(cs.ridge_att(data, **roles, subgroups=data.a > 0).params, cs.ridge_att(data, **roles).params)


@pytest.mark.parametrize("role", ["cluster", "absorb"])
def test_ids_stored_both_as_numbers_and_as_text(data, role):
    data["unit"] = [unit if row < 95 else str(unit) for row, unit in enumerate(data.unit)]
    with pytest.raises(cs.InputError, match="holds 9 both as a number and as text"):
        cs.ols(data, **ROLES, **{role: "unit"})


def test_effects_by_year_against_a_base_year(data):
    data = data.assign(year=2000 + data.index % 10, treated=data.unit < 8)
    years = [year for year in range(2000, 2010) if year != 2004]
    dummies = np.column_stack([data.treated & (data.year == year) for year in years])
    formula = "C(np.where(treated, year.astype(int), 2004), Treatment(2004))"
    fits = [cs.ols(data, outcome="y", treatment=each, absorb="unit + year") for each in (formula, dummies)]
    assert_close(fits[0].tidy(), fits[1].tidy())


def test_a_score_does_not_pair_rows_whose_indexes_differ(data):
    model = cs.Ridge(1).fit(data[["a", "d"]], data.y)
    with pytest.raises(cs.InputError, match="index"):
        model.score(data[["a", "d"]], data.y[::-1])
