"""Data as people hold them give the clean data's result, or an error that names the cause."""

import datetime
import decimal
import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from reference import assert_close
from scipy import sparse

import causalshrink as cs

pytestmark = pytest.mark.filterwarnings("ignore::causalshrink.DroppedRowsWarning")
X = [f"x{j}" for j in range(12)]
ROLES = {"outcome": "y", "treatment": "d"}


@pytest.fixture
def survey(panel):
    frame = panel[["y", "d", "x0", "x2", "unit", "year", "w"]].astype({"x0": "float32"}).astype({"x0": float})
    frame["age"] = (40 + 12 * panel.x1).clip(18, 100).astype(int)
    frame["union"] = panel.x4 > 0
    frame["kind"] = np.array(["north", "south", "west"])[panel.sector % 3]
    frame["date"] = pd.to_datetime(frame.year.astype(str))
    frame["y"] += 0.002 * frame.age**2 + 2.0 * (frame.kind == "west")
    frame.loc[[5, 9], "x2"], frame.loc[20, "kind"] = np.nan, None
    return frame


def through(writer, reader, suffix):
    def convert(frame, folder):
        writer(frame, folder / f"data.{suffix}")
        return reader(folder / f"data.{suffix}")

    return convert


def stata(frame, path):
    small = frame.astype({"age": "int8", "x0": "float32", "union": "int8", "kind": "category"})
    small.to_stata(path, write_index=False, convert_dates={"date": "td"})


FORMS = {
    "stata": through(stata, pd.read_stata, "dta"),
    "stata text": through(
        lambda f, p: f.fillna({"kind": ""}).to_stata(p, write_index=False), pd.read_stata, "dta"
    ),
    "csv": through(lambda f, p: f.to_csv(p, index=False), pd.read_csv, "csv"),
    "excel": through(lambda f, p: f.to_excel(p, index=False), pd.read_excel, "xlsx"),
    "nullable": lambda f, _: f.convert_dtypes(),
    "arrow dtypes": lambda f, _: f.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda f, _: f.astype(object),
    "decimals and dates": lambda f, _: f.assign(w=f.w.map(decimal.Decimal), date=f.date.dt.date),
    "periods": lambda f, _: f.assign(date=f.date.dt.to_period("Y")),
    "unused categories": lambda f, _: f.assign(
        kind=pd.Categorical(f.kind, ["east", "north", "south", "west"])
    ),
    "multiindex": lambda f, _: f.set_index(["unit", "date"]),
    "duplicated index": lambda f, _: f.set_axis(np.zeros(len(f), dtype=int)),
    "polars": lambda f, _: pl.from_pandas(f),
    "polars NaN and null": lambda f, _: pl.from_pandas(f).with_columns(
        pl.Series("x2", [None if i == 5 else v for i, v in enumerate(f.x2)])
    ),
    "polars lazy categorical": lambda f, _: pl.from_pandas(f).lazy().cast({"kind": pl.Categorical}),
    "arrow": lambda f, _: pa.Table.from_pandas(f),
    "arrow dictionary": lambda f, _: pa.Table.from_pandas(f.astype({"kind": "category"})),
    "arrow views": lambda f, _: pa.table(pl.from_pandas(f).cast({"kind": pl.Categorical})),
    "polars enum": lambda f, _: pl.from_pandas(f).cast({"kind": pl.Enum(["north", "south", "west", "east"])}),
    "dict": lambda f, _: dict(f.items()),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "controls",
    ["x0 + x2 + union + kind + age + I(age**2) + age:union", ["x0", "x2", "union", "kind", "age"]],
    ids=["formula", "list"],
)
def test_every_form_of_a_frame_gives_the_same_fit(survey, form, controls, tmp_path):
    arguments = {**ROLES, "controls": controls, "absorb": ["unit", "date"], "cluster": "unit", "weights": "w"}
    clean, fit = (cs.double_selection(data, **arguments) for data in (survey, FORMS[form](survey, tmp_path)))
    assert fit.nobs == len(survey) - 3 and fit.selected == clean.selected and "kind[west]" in fit.selected
    assert_close(fit.tidy(), clean.tidy())


def test_formulas_agree_with_formulaic(survey):
    from formulaic import model_matrix

    survey = survey.dropna()
    terms = "poly(x0, 2) + bs(age, df=4) + kind * np.log(w) + scale(x2):C(age > 40)"
    terms += " + C(year, contr.treatment(2004))"
    theirs = model_matrix(terms, survey).iloc[:, 1:]
    assert_close(
        cs.ols(survey, **ROLES, controls=terms).tidy(), cs.ols(survey, **ROLES, controls=theirs).tidy()
    )


def test_odd_names(panel):
    names = {"y": "log wage", "d": "años.de.educación", "x0": "C", "x1": "exp", "x2": "a+b", "x3": 7}
    frame, clean = (
        panel.rename(columns=names),
        cs.ols(panel, **ROLES, controls="x0 + I(x1**2) + x2 + x3 + C(sector)"),
    )
    roles = {"outcome": "log wage", "treatment": "años.de.educación"}
    assert_close(
        cs.ols(frame, **roles, controls="C + I(exp**2) + `a+b` + `7` + C(sector)").tidy(), clean.tidy()
    )
    assert cs.double_selection(frame, **roles, controls=["C", "a+b", 7]).selected[:2] == ["C", "a+b"]
    with pytest.raises(cs.InputError, match="not a column"):
        cs.ols(panel, **ROLES, controls=["x0 + x1"])


def test_dot_leaves_out_every_other_role(panel):
    fit = cs.double_selection(
        panel,
        outcome="np.log(y)",
        treatment=panel.d,
        controls=". - z2",
        keep="z0",
        cluster="unit",
        absorb="year",
        weights="w",
    )
    assert set(fit.steps["d"].loadings.index) == {*X, "z1", "d2", "treated", "region", "sector"}


def test_a_factor_s_base_level_does_not_matter(survey):
    fits = [
        cs.double_selection(
            survey.assign(kind=pd.Categorical(survey.kind, order)), **ROLES, controls="x0 + kind"
        )
        for order in (["north", "south", "west"], ["west", "north", "south"])
    ]
    assert set(fits[0].selected) == set(fits[1].selected) >= {"x0", "kind[west]"}


def test_a_factor_as_treatment_drops_its_first_level(survey):
    assert list(cs.ols(survey, outcome="y", treatment="kind").params.index) == ["kind[south]", "kind[west]"]


def test_one_mask_for_all_roles(panel):
    panel = panel.astype({"region": float})
    panel.loc[0, "x7"], panel.loc[[0, 1], "region"], panel.loc[2, "w"], panel.loc[3, "unit"] = (
        np.nan,
        np.nan,
        0,
        99,
    )
    arguments = {**ROLES, "controls": X, "cluster": "region", "weights": "w", "absorb": "unit"}
    with pytest.warns(cs.DroppedRowsWarning) as caught:
        fit = cs.double_selection(panel, **arguments)
    assert caught[0].filename == __file__ and list(fit.warnings[:3]) == [
        str(each.message) for each in caught[:3]
    ]
    assert fit.sample.dropped_rows == {
        "missing values in x7 (1), region (2)": 2,
        "zero weight": 1,
        "singletons of the absorbed effects": 1,
    }
    assert_close(fit.tidy(), cs.double_selection(panel[4:], **arguments).tidy())


@pytest.mark.parametrize(
    "convert", [np.asarray, sparse.csr_array, sparse.coo_matrix, np.ma.masked_invalid, np.ndarray.tolist]
)
def test_missing_values_in_matrices(panel, convert):
    panel.loc[4, "x3"] = np.nan
    fit = cs.double_selection(
        outcome=panel.y.to_numpy(), treatment=list(panel.d), controls=convert(panel[X].to_numpy())
    )
    assert_close(fit.tidy(), cs.double_selection(panel.dropna(), **ROLES, controls=X).tidy())


def test_redundant_columns_are_named_and_cost_no_degrees_of_freedom(panel):
    panel = panel.assign(one=0.1, twice=2 * panel.x0, three=panel.unit + 0.3 * panel.year - panel.sector)
    effects = {"absorb": ["unit", "year", "sector"], "vcov": "HC1"}
    with pytest.warns(cs.DroppedColumnsWarning) as caught:
        fit = cs.ols(panel, **ROLES, keep=["x0", "twice"], controls=["one", "three", "x1"], **effects)
    assert [str(each.message).split(": ")[-1] for each in caught] == ["twice.", "one, three."]
    assert_close(fit.tidy(), cs.ols(panel, **ROLES, controls=["x0", "x1"], **effects).tidy())


def test_an_empty_selection_is_the_simple_regression(panel):
    roles = {"outcome": "z2", "treatment": "z1"}
    for estimator in (cs.double_selection, cs.partialling_out):
        fit = estimator(panel, **roles, controls=X[4:])
        assert fit.selected == []
        assert_close(fit.tidy(), cs.ols(panel, **roles).tidy())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"controls": ["x0", "yaer"]}, "controls=.*'yaer'.*Did you mean 'year'"),
        ({"controls": "x0 + np.log(yaer)"}, "Did you mean 'year'"),
        ({"outcome": "Y"}, "Did you mean 'y'"),
        ({"controls": "x0 + np.log(sector)"}, r"np.log\(sector\).*infinite"),
        ({"controls": ["x0", "wild"]}, "infinite.*'wild'"),
        ({"controls": "x0 + commas"}, "'commas' is mostly numbers.*'1,234'.*'n/a'"),
        ({"controls": "x0 + digits"}, "'digits' holds numbers stored as text"),
        ({"controls": "x0 + name"}, "'name'.*identifier"),
        ({"controls": "y ~ x0"}, "neither a column nor a formula"),
        ({"controls": "x0 - 1"}, "intercept"),
        ({"controls": "(.)**9"}, "multiplies out"),
        ({"controls": np.zeros((5, 2))}, "controls= has 5 rows but outcome= has"),
        ({"controls": np.zeros((2, 2, 2))}, "3 dimensions"),
        ({"controls": ["x0", "y"]}, "'y' is in both outcome= and controls="),
        ({"outcome": ["y", "d2"]}, "one numeric variable"),
        ({"outcome": "constant"}, "does not vary"),
        ({"weights": "x0"}, "weights='x0' is negative"),
        ({"cluster": "constant"}, "1 level"),
        ({"cluster": ["unit", "year", "region"]}, "one or two"),
        ({"vcov": "hc3"}, "Did you mean 'HC3'"),
        ({"vcov": "CR1"}, "needs cluster="),
        ({"vcov": "HC1", "cluster": "unit"}, "would ignore cluster="),
        ({"penalty": -1}, "penalty=-1"),
        ({"penalty": "pluggin"}, "Did you mean 'plugin'"),
        ({"treatment": "shuffled"}, "index of treatment= differs"),
    ],
)
def test_bad_input_is_explained(panel, change, message):
    digits = (panel.x0 * 100).round().astype(int).astype(str)
    frame = panel.assign(
        wild=np.where(panel.index == 3, np.inf, 1.0),
        constant=3,
        digits=digits,
        name="id" + panel.index.astype(str),
    )
    frame["commas"] = digits.mask(panel.index == 0, "1,234").mask(panel.index == 1, "n/a")
    if change.get("treatment") == "shuffled":
        change = {"treatment": panel.d.sample(frac=1, random_state=0)}
    with pytest.raises(cs.InputError, match=message):
        cs.double_selection(frame, **{**ROLES, "controls": X} | change)


@pytest.mark.parametrize("estimator", [cs.ols, cs.double_selection, cs.partialling_out])
def test_an_unidentified_treatment_is_refused(panel, estimator):
    panel = panel.assign(
        sum=(panel.x1 + panel.x2).astype("float32"),
        faint=panel[X] @ np.geomspace(1, 1e-5, 12),
        policy=panel.region % 2,
        all=1,
    )
    for change, message in [
        ({"treatment": "sum"}, r"'sum' is spanned by the controls \(x1, x2\)"),
        ({"treatment": "faint"}, "'faint' is spanned by the controls"),
        ({"treatment": "policy", "absorb": "unit"}, "does not vary beyond the unit effects"),
        ({"treatment": "all"}, "is the same in every row"),
        ({"treatment": "d + I(2 * d)"}, "combination of the other treatments"),
        ({"treatment": "x3"}, "both treatment= and controls="),
    ]:
        with pytest.raises(cs.IdentificationError, match=message):
            estimator(panel, outcome="y", controls=X, **change)


def test_a_spanned_treatment_is_found_without_the_whole_gram_matrix():
    x = np.random.default_rng(0).normal(size=(1600, 650))
    with pytest.raises(cs.IdentificationError, match="spanned"):
        cs.double_selection(outcome=x[:, 0] ** 2, treatment=x.sum(axis=1), controls=x)


def test_a_large_expansion_is_refused_before_it_is_built(monkeypatch):
    monkeypatch.setenv("CAUSALSHRINK_MAX_GB", "0.01")
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(5000, 32))).add_prefix("v")
    with pytest.raises(cs.InputError, match=r"465 columns.*limit"):
        cs.double_selection(frame, outcome="v0", treatment="v1", controls="(.)**2")


def test_thirty_thousand_units_are_absorbed_and_large_factors_stay_sparse():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "unit": np.repeat(np.arange(30_000), 3),
            "year": np.tile([1, 2, 3], 30_000),
            "job": rng.integers(0, 200, 90_000),
        }
    )
    frame["d"] = rng.normal(size=90_000) + (frame.job == 7)
    frame["y"] = (
        frame.d + 5 * (frame.job == 7) + rng.normal(size=30_000)[frame.unit] + rng.normal(size=90_000)
    )
    fit = cs.double_selection(
        frame, **ROLES, controls="C(job)", absorb=["unit", "year"], cluster="unit", penalty=cs.Plugin()
    )
    assert fit.selected == ["C(job)[7]"]
    assert_close(
        fit.tidy(),
        cs.ols(frame, **ROLES, controls=frame.job == 7, absorb=["unit", "year"], cluster="unit").tidy(),
    )


def test_dates_count_days(panel):
    panel["day"] = [datetime.date(2020, 1, 1) + datetime.timedelta(int(k) ** 2) for k in panel.unit]
    assert_close(
        cs.ols(panel, outcome="y", treatment="day").params,
        cs.ols(panel, outcome="y", treatment="I(unit**2)").params,
    )


def test_results_pickle_and_let_go_of_large_data():
    arguments = cs.simulate.many_controls("underselect", n=3000).arguments
    fit, held = cs.double_selection(**arguments), weakref.ref(arguments["controls"])
    table, stored = fit.sensitivity(), pickle.dumps(fit)
    assert_close(table.query("penalty == '1'").estimate, fit.params)
    assert len(stored) < 50_000 and pickle.loads(stored).summary() == fit.summary()
    with pytest.raises(cs.InputError, match="saved result"):
        pickle.loads(stored).sensitivity()
    arguments["controls"][:, 0] = 0.5 * arguments["outcome"]
    with pytest.raises(cs.InputError, match="changed since the fit"):
        fit.sensitivity()
    arguments.clear()
    gc.collect()
    assert held() is None
    with pytest.raises(cs.InputError, match="does not keep large data"):
        fit.sensitivity()


def wide_frame():
    """Long runs of each numeric type, with gaps, between columns of other kinds."""
    rng = np.random.default_rng(0)
    draws = {
        "float64": rng.normal(size=(300, 11)),
        "int64": rng.integers(0, 9, (300, 9)),
        "bool": rng.random((300, 8)) < 0.5,
        "float32": rng.integers(0, 99, (300, 10)) / 4,
        "uint8": rng.integers(0, 255, (300, 8)),
    }
    runs = [pd.DataFrame(x.astype(dtype)).add_prefix(f"{dtype}_") for dtype, x in draws.items()]
    frame = pd.concat(runs, axis=1).astype({"int64_3": "Int64", "bool_2": "boolean"})
    frame.loc[3, "float64_4"], frame.loc[5, "int64_3"], frame.loc[8, "bool_2"] = np.nan, pd.NA, pd.NA
    frame.insert(0, "y", rng.normal(size=300))
    frame.insert(12, "kind", rng.choice(list("abc"), 300))
    return frame.assign(d=rng.normal(size=300))


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame.copy,
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        pl.from_pandas,
        lambda frame: pa.concat_tables(pa.Table.from_pandas(frame).slice(start, 150) for start in (0, 150)),
    ],
)
def test_runs_of_columns_are_read_as_single_columns_are(convert, text):
    frame = wide_frame() if text else wide_frame().drop(columns="kind")
    clean = pd.get_dummies(frame.dropna(), drop_first=True).astype(float)
    regressors = np.column_stack([clean.pop("d"), np.ones(len(clean)), clean.drop(columns="y")])
    with pytest.warns(cs.CausalShrinkWarning, match="Dropped 3 rows"):
        fit = cs.ols(convert(frame), outcome="y", treatment="d", controls=list(frame.columns[1:-1]))
    assert fit.params["d"] == pytest.approx(np.linalg.lstsq(regressors, clean["y"])[0][0], rel=1e-10)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["a", "b", "c"])])
def test_polars_text_needs_no_pyarrow(dtype, monkeypatch):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"y": rng.normal(size=61), "d": rng.normal(size=61), "kind": [*"bca" * 20, None]})
    clean = cs.ols(frame.to_pandas(), **ROLES, controls="kind")
    monkeypatch.setattr("causalshrink.sample.columnar.find_spec", lambda name: None)
    monkeypatch.delattr(pl.Series, "to_arrow")
    fit = cs.ols(frame.cast({"kind": dtype}), **ROLES, controls="kind")
    assert fit.nobs == 60
    assert_close(fit.tidy(), clean.tidy())


def test_numbers_beside_text_are_still_terms_of_their_own():
    frame = wide_frame().dropna()
    frame.insert(4, "kind", frame.pop("kind"))
    y, clean = frame.pop("y"), pd.get_dummies(frame, dtype=float)
    first, last = frame.columns[[0, -1]]
    model = cs.GroupLasso(30.0, groups={"ends": [first, last]}).fit(frame, y)
    groups = {"ends": [first, last], "kind": [name for name in clean if name.startswith("kind")]}
    assert_close(model.predict(frame), cs.GroupLasso(30.0, groups=groups).fit(clean, y).predict(clean))
    by_term = cs.GroupLasso(30.0, groups=[0, *range(1, frame.shape[1] - 1), 0]).fit(frame, y)
    assert_close(by_term.coef_, model.coef_)
    with pytest.raises(cs.InputError, match=f"{last!r} was numeric when fitted but is text now"):
        model.predict(frame.assign(**{last: "none"}))


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table])
def test_long_identifiers_stay_distinct_in_a_run_of_integers_with_nulls(make):
    rng, ids = np.random.default_rng(0), [2**60 + k % 20 for k in range(99)]
    columns = {f"id{j}": [None, *ids] for j in range(9)} | {name: rng.normal(size=100) for name in "yd"}
    with pytest.warns(cs.CausalShrinkWarning, match="Dropped 1 row"):
        fit = cs.ols(make(columns), outcome="y", treatment="d", cluster="id4")
    assert fit.sample.clusters == {"id4": 20}


def test_the_top_level_of_two_level_column_labels_is_refused_by_name():
    values = np.random.default_rng(0).normal(size=(20, 4))
    frame = pd.DataFrame(
        values, columns=pd.MultiIndex.from_tuples([("a", 0), ("a", 1), ("y", ""), ("d", "")])
    )
    assert cs.ols(frame, outcome="y", treatment="d", controls=[("a", 0)]).nobs == 20
    with pytest.raises(cs.InputError, match="controls= names 'a', which heads several columns"):
        cs.ols(frame, outcome="y", treatment="d", controls="a")
