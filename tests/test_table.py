"""What goes where in a table, and with which digits."""

import math
import pickle
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from table_cases import Weak, made

import causalshrink as cs

A = made({"d": (0.5, 0.1), "x": (-1.0, 0.55), "C(g)[T.2]": (2.0, 4.0)})
B = made({"w": (3.0, 1.0), "d": (0.25, 0.125)}, method="2SLS", outcome="z", nobs=12345)
CLUSTERED = {"clusters": {"state": 50}, "absorbed": {"year": 12}, "n_controls": 312}


def lines(table):
    return [[label, *cells] for label, *cells in table.to_frame().itertuples()]


def stubs(table):
    return [label for label in table.to_frame().index if label]


def notes(table):
    return " ".join(str(table).rpartition("==\n")[2].split())


def test_coefficients_are_matched_by_name():
    table = cs.table([A, B], keep=["d", "w"])
    assert list(table.to_frame().columns) == ["y / OLS (1)", "z / 2SLS (2)"]
    assert lines(table) == [
        ["d", "0.500", "0.250"],
        ["", "(0.100)", "(0.125)"],
        ["w", "", "3.000"],
        ["", "", "(1.000)"],
        ["Observations", "600", "12,345"],
    ]


def test_any_collection_gives_the_same_table():
    expected = str(cs.table([A, B]))
    for results in ((A, B), iter([A, B]), {"a": A, "b": B}.values(), {"OLS": A, "2SLS": B}):
        assert str(cs.table(results)) == expected
    assert str(cs.table(A)) == str(cs.table([A]))


def test_nested_names_become_spanning_headers():
    nested = cs.table({"Men": {"a": A, "b": A}, "All": A})
    assert str(nested) == str(cs.table({("Men", "a"): A, "All": A, ("Men", "b"): A}))
    assert list(nested.to_frame().columns) == ["y / Men / a (1)", "y / Men / b (2)", "y / All (3)"]
    assert r"\multicolumn{2}{c}{Men}" in nested.to_latex()
    assert r"\cmidrule(lr){2-3}" in nested.to_latex()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"keep": ["w", "d"]}, ["w", "d"]),
        ({"keep": "C(g)[T.2]"}, ["C(g)[T.2]"]),
        ({"drop": "C(g)[*"}, ["d", "x", "w"]),
        ({"drop": re.compile("^[dx]$")}, ["C(g)[T.2]", "w"]),
        ({"order": ["w", "x"], "drop": "x"}, ["w", "d", "C(g)[T.2]"]),
        ({"keep": ["x", "w"], "labels": {"x": "Control", "w": "Control"}}, ["Control"]),
    ],
)
def test_keep_drop_order_and_labels(options, expected):
    assert stubs(cs.table([A, B], statistics=[], **options)) == expected


def test_intervals_p_values_and_stars_are_the_results_own():
    fit = made({"d": (2.1, 1.0)}, df=4)
    table = cs.table(fit, show=["se", "ci", "p"], alpha=0.1, stars=True)
    lower, upper = fit.conf_int(0.1).loc["d"]
    # The normal distribution would give two stars.
    assert [line[1] for line in lines(table)[:4]] == [
        "2.100",
        "(1.000)",
        f"[{lower:.3f}, {upper:.3f}]",
        "{0.104}",
    ]
    assert "90% confidence intervals in brackets, p-values in braces" in notes(table)


def test_stars_follow_the_levels():
    assert lines(cs.table([A, B], keep="d", stars=True))[0] == ["d", "0.500***", "0.250**"]
    table = cs.table([A, B], keep="d", stars=[0.001, 0.05])
    assert lines(table)[0] == ["d", "0.500**", "0.250*"]
    assert notes(table).endswith("* p < 0.05, ** p < 0.001.")


@pytest.mark.parametrize(
    ("estimate", "error", "expected"),
    [
        (-0.156741, 0.033932, ["-0.157", "(0.034)"]),
        (0.004612, 0.00123, ["0.0046", "(0.0012)"]),
        (1234567.8, 45678.9, ["1,234,568", "(45,679)"]),
        (123.456, 21.0, ["123.5", "(21.0)"]),
        (1e-6, 4e-7, ["1.00e-06", "(4.00e-07)"]),
        (-0.0003, 0.5, ["-0.0003", "(0.500)"]),
        (1.0, 1e-15, ["1.000", "(1.00e-15)"]),
        (0.0, 0.0, ["0.000", "(0.000)"]),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_digits_suit_the_size(estimate, error, expected):
    assert [line[1] for line in lines(cs.table(made({"d": (estimate, error)})))[:2]] == expected


@given(st.floats(-12, 12), st.floats(-4, 2), st.sampled_from([-1, 1]))
def test_rounding_is_small_beside_the_standard_error(size, ratio, sign):
    estimate, error = sign * 10**size, 10 ** (size + ratio)
    texts = [line[1] for line in lines(cs.table(made({"d": (estimate, error)})))[:2]]
    shown, shown_error = (float(re.sub("[(),]", "", text)) for text in texts)
    assert shown * sign > 0
    assert abs(shown - estimate) <= max(0.051 * error, 0.0051 * abs(estimate))
    assert shown_error == pytest.approx(error, rel=0.051, abs=0)


def test_fixed_digits_and_published_figures():
    ours = made({"d": (-0.00001, 0.033932)})
    table = cs.table([cs.published("-.157", ".034"), cs.published(0.771, nobs=64), ours], digits=4)
    assert lines(table) == [
        ["d", "-0.157", "0.7710", "0.0000"],
        ["", "(0.034)", "", "(0.0339)"],
        ["Observations", "", "64", "600"],
    ]


@pytest.mark.parametrize("estimate", [3.75, math.nan])
@pytest.mark.parametrize("show", ["se", "ci", "p", []])
def test_an_unbounded_coefficient_shows_its_set_alone(estimate, show):
    table = cs.table(made({"d": (estimate, 0.625)}, kind=Weak), stars=[0.5], show=show, auto_notes=False)
    assert "(-inf, -1.250] U [2.500, inf)" in str(table)
    assert "(−∞, −1.250] ∪ [2.500, ∞)" in table.to_html()
    for text in (str(table), table.to_latex(), table.to_markdown(), table.to_csv()):
        assert not re.search(r"3\.75|0\.625|\*|nan", text)


def test_statistics_and_custom_rows():
    chosen = made(
        {"d": (1, 1)}, sample=CLUSTERED, selection={"controls": (7, 312)}, statistics={"F": 12.3456}
    )
    every = made({"d": (1, 1)}, sample={"n_controls": 312, "clusters": {"a": 1200, "b": 9}})
    rows = {"Mean": np.array([0.25, np.nan]), "Trend": {"b": np.True_}, "Sample": "Men"}
    table = cs.table({"a": chosen, "b": every}, rows=rows, labels={"year": "Year", "Observations": "N"})
    assert lines(table)[2:] == [
        ["Mean", "0.250", ""],
        ["Trend", "", "Yes"],
        ["Sample", "Men", "Men"],
        ["Year fixed effects", "Yes", "No"],
        ["Controls selected", "7 of 312", "all 312"],
        ["F", "12.35", ""],
        ["Clusters", "50", "1,200 and 9"],
        ["N", "600", "600"],
    ]
    picked = cs.table(chosen, statistics=["Observations", "* fixed effects"])
    assert stubs(picked) == ["d", "Observations", "year fixed effects"]


def test_estimators_in_rows_with_published_figures_beside():
    def row(estimate, **fields):
        fits = {y: made({f"d_{y}": (estimate, 0.1)}, outcome=y, **fields) for y in ("violent", "murder")}
        return {y: {"Published": cs.published(".9", ".2"), "Ours": fit} for y, fit in fits.items()}

    table = cs.table({"OLS": row(1), "Lasso": row(2, selection={"controls": (3, 9)})}, layout="rows")
    assert table.to_frame().columns[3] == "murder / Ours (4)"
    assert lines(table) == [
        ["OLS", *["0.9", "1.000"] * 2],
        ["", *["(0.2)", "(0.100)"] * 2],
        ["Lasso", *["0.9", "2.000"] * 2],
        ["", *["(0.2)", "(0.100)"] * 2],
        ["Controls selected", *["", "3 of 9"] * 2],
        ["Observations", *["", "600"] * 2],
    ]


def test_a_flat_list_is_sorted_into_methods_and_outcomes():
    fits = [
        made({"d": (10 * i + j, 1)}, method=method, outcome=outcome)
        for j, outcome in enumerate("yz")
        for i, method in enumerate(["OLS", "IV"])
    ]
    table = cs.table(fits, layout="rows", show=[], digits=0, numbers=False)
    assert table.to_frame().loc[["OLS", "IV"], ["y", "z"]].to_numpy().tolist() == [["0", "1"], ["10", "11"]]
    assert notes(table) == "Entries are coefficients on d."


def test_rows_with_several_coefficients_name_each():
    table = cs.table({"first": A, "second": B}, layout="rows", keep=["d", "w"], statistics=[])
    assert stubs(table) == ["first", "d", "second", "d", "w"]


def test_panels_share_columns_and_keep_their_own_statistics():
    table = cs.table(panels={"Top": {"b": B}, "Bottom": {"a": A, "b": A}}, keep="d", show=[])
    assert lines(table) == [
        ["Top", "", ""],
        ["d", "", "0.250"],
        ["Dependent variable", "", "z"],
        ["Observations", "", "12,345"],
        ["Bottom", "", ""],
        ["d", "0.500", "0.500"],
        ["Dependent variable", "y", "y"],
        ["Observations", "600", "600"],
    ]


def test_notes_say_which_covariance_went_where():
    other = made({"d": (1, 1)}, vcov_description="clustered", sample={"weights": "pop"})
    assert notes(cs.table([A, B])) == "Standard errors in parentheses. Covariance: robust (HC3)."
    assert notes(cs.table([A, other, B], notes="Mine.")).endswith(
        "Covariance: robust (HC3) for (1), (3); clustered for (2). Weights: pop for (2). Mine."
    )
    assert "robust (HC3) for A; clustered for B." in notes(
        cs.table(panels={"A": [A, A], "B": [other, other]})
    )
    mixed = cs.table(panels={"A": [A, other], "B": [A, A]})
    assert "robust (HC3) for A (1), B (1), B (2); clustered for A (2)." in notes(mixed)


def test_tables_pickle_with_their_raw_labels():
    table = cs.table(A, labels={"d": cs.Raw("β", latex=r"$\beta_1$")})
    assert pickle.loads(pickle.dumps(table)).to_latex() == table.to_latex()


@pytest.mark.parametrize(
    ("results", "options", "message"),
    [
        ([], {}, "results is empty"),
        (None, {}, "either results or panels"),
        (A, {"panels": {"a": A}}, "either results or panels"),
        ([A, "B"], {}, "holds a str"),
        (A.tidy(), {}, "holds a DataFrame"),
        (A, {"keep": "D"}, "Did you mean 'd'"),
        (A, {"drop": "*"}, "leave no coefficient"),
        (A, {"statistics": "Observation"}, "Did you mean 'Observations'"),
        (A, {"labels": {"d": "x"}}, "the same label"),
        (A, {"labels": ["d"]}, "give a dict"),
        (A, {"show": "t"}, "show='t'"),
        (A, {"stars": [5]}, "stars=5"),
        (A, {"digits": -1}, "digits=-1"),
        (A, {"digits": 10**9}, "digits="),
        (A, {"alpha": 95}, "alpha=95"),
        (A, {"layout": "row"}, "Did you mean 'rows'"),
        (A, {"label": "a}b"}, "LaTeX key"),
        (A, {"rows": {"r": [1, 2]}}, "2 values for 1 column"),
        ({"a": A}, {"rows": {"r": {"b": 1}}}, "names the column 'b'"),
        (A, {"first_stage": True}, "no result has a first stage"),
        ([A, A], {"layout": "rows"}, "Two results claim"),
        ([A, cs.published(1, 1)], {}, "has no name"),
    ],
)
def test_bad_input_is_refused(results, options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.table(results, **options)


@pytest.mark.parametrize("figures", [("abc", 1), (1, -1), (math.nan, 1), ("inf", 1), (1, "(.03)")])
def test_a_published_figure_must_be_a_number(figures):
    with pytest.raises(cs.InputError):
        cs.published(*figures)


def test_rows_and_notes_of_real_fits(panel):
    roles = {"outcome": "y", "treatment": "d", "controls": [f"x{j}" for j in range(12)], "absorb": "year"}
    full = cs.ols(panel, **roles, vcov="HC1")
    lasso = cs.double_selection(panel, **roles, cluster="unit", weights="w")
    table = cs.table([full, lasso])
    assert lines(table) == [
        ["d", *(f"{fit.params['d']:.3f}" for fit in (full, lasso))],
        ["", *(f"({fit.bse['d']:.3f})" for fit in (full, lasso))],
        ["year fixed effects", "Yes", "Yes"],
        ["Controls selected", "all 12", f"{len(lasso.selected)} of 12"],
        ["Clusters", "", "40"],
        ["Observations", str(len(panel)), str(len(panel))],
    ]
    covariances = f"{full.vcov_description} for (1); {lasso.vcov_description} for (2)."
    assert f"{covariances} Weights: w for (2)." in table.to_markdown()


def test_first_stages_stand_above_second_stages(panel):
    roles = {"outcome": "y", "treatment": "d", "controls": ["x0", "x1"]}
    strong = cs.tsls(panel, **roles, instruments="z0")
    with pytest.warns(cs.WeakInstrumentWarning):
        weak = cs.tsls(panel, **roles, instruments="x7")
    stage = cs.ols(panel, outcome="d", treatment="z0", controls=["x0", "x1"])
    table = cs.table([cs.ols(panel, **roles), strong, weak], first_stage=True)
    frame = table.to_frame(formatted=False)
    assert frame.loc[("First stage", "z0", "estimate"), "2SLS (2)"] == pytest.approx(stage.params["z0"])
    assert frame.loc[("", "First-stage F", "value"), "2SLS (2)"] == pytest.approx(stage.tvalues["z0"] ** 2)
    assert table.to_frame().loc["d"].tolist()[1:] == [f"{strong.params['d']:.3f}", "not identified"]


def test_notes_say_when_inference_does_not_rest_on_the_standard_error(panel):
    roles = {"outcome": "y", "treatment": "d"}
    ridge = cs.ridge_iv(panel, **roles, instruments=["z0", "z1", "z2"])
    with pytest.warns(cs.WeakInstrumentWarning):
        none = cs.lasso_iv(panel, **roles, instruments=["x7", "x8", "x9"])
    table = cs.table([ridge, none], show="ci")
    assert lines(table)[1][1] == "[{:.3f}, {:.3f}]".format(*ridge.confidence_set().intervals[0])
    assert "with intervals and p-values from the score test. Where the data" in table.to_markdown()
    assert table.to_frame().loc["Instruments selected"].iloc[1] == "0 of 3"


def test_a_statistic_that_is_a_p_value_is_written_as_one():
    fits = [made({"d": (1, 1)}, statistics={"Rank test p-value": p}) for p in (1e-15, 0.25)]
    assert cs.table(fits).to_frame().loc["Rank test p-value"].tolist() == ["<0.001", "0.250"]


def test_post_lasso_carries_its_caveat_and_may_select_nothing(panel):
    noise = cs.post_lasso(panel, outcome="x0", controls=["x7", "x8"], absorb="year")
    table = cs.table([noise, cs.post_lasso(panel, outcome="d", controls=["x0", "x8"])])
    assert table.to_frame().loc["Controls selected"].tolist() == ["0 of 2", "1 of 2"]
    assert "conditional on the selected model" in table.to_markdown()
