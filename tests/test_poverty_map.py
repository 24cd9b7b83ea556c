"""poverty_map as a user meets it: the table, invariances, the checks on input, the plot."""

import pickle
import runpy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from threadpoolctl import threadpool_limits

import causalshrink as cs
from causalshrink.cli import studies
from causalshrink.poverty import census as census_module

COUNTRY = cs.simulate.census("villages", areas=25, households=156, p=5)
SURVEY, CENSUS = (
    frame.assign(roof=np.array(["tin", "tile", "straw"])[np.digitize(frame.x0, [-0.5, 0.5])])
    for frame in (COUNTRY.survey, COUNTRY.census)
)


def run(survey=SURVEY, census=CENSUS, **options):
    return cs.poverty_map(
        **COUNTRY.arguments | {"survey": survey, "census": census, "replications": 5} | options
    )


def both(change, **options):
    return run(change(SURVEY), change(CENSUS), **options)


@pytest.fixture(scope="module")
def fit():
    return run()


def same_map(first, second):
    pd.testing.assert_frame_equal(first.tidy(), second.tidy(), rtol=1e-5, check_dtype=False)


def test_table_has_one_sorted_row_an_area(fit):
    areas = fit.tidy()
    assert list(areas.columns[:3]) == ["area", "headcount", "headcount_se"]
    assert areas.area.tolist() == list(range(25))
    assert areas.sampled.tolist() == areas.area.isin(SURVEY.area).tolist()
    assert areas.population.tolist() == CENSUS.groupby("area").members.sum().tolist()
    assert ((areas.headcount > areas.poverty_gap) & (areas.poverty_gap > areas.severity)).all()
    assert (areas.filter(like="_se") > 0).all(axis=None)
    assert fit.warnings == ()
    assert "25, of which 5 unsampled" in fit.summary()


def test_result_pickles_small_and_leaves_the_data_alone(fit):
    survey, census = SURVEY.copy(), CENSUS.copy()
    stored = pickle.dumps(run(survey, census))
    assert len(stored) < 20_000
    pd.testing.assert_frame_equal(pickle.loads(stored).tidy(), fit.tidy(), check_exact=True)
    assert survey.equals(SURVEY) and census.equals(CENSUS)


def test_seed_moves_the_errors_and_threads_move_nothing(fit):
    other = run(random_state=1).tidy()
    assert other.headcount.equals(fit.tidy().headcount)
    assert not other.headcount_se.equals(fit.tidy().headcount_se)
    with threadpool_limits(2):
        same_map(run(), fit)


def test_order_of_rows_and_columns_is_irrelevant(fit):
    controls = COUNTRY.arguments["controls"][::-1]
    same_map(both(lambda frame: frame.sample(frac=1, random_state=0), controls=controls), fit)


def test_units_are_irrelevant(fit):
    def rescale(frame):
        return frame.assign(x0=frame.x0 * 1e12, x1=frame.x1 * 1e-12, x2=frame.x2 + 1e5)

    survey = rescale(SURVEY).assign(weight=SURVEY.weight * 1e9, consumption=SURVEY.consumption * 1e6)
    scaled = run(survey, rescale(CENSUS), poverty_line=1e8)
    areas = scaled.tidy()
    areas[["mean_welfare", "mean_welfare_se"]] /= 1e6
    pd.testing.assert_frame_equal(areas, fit.tidy(), rtol=1e-5)
    assert scaled.warnings == ()


def test_polars_and_dot_give_the_same_map(fit):
    same_map(both(lambda frame: pl.DataFrame(frame.drop(columns="roof").to_dict("list")), controls="."), fit)


def test_areas_may_be_text_in_several_columns(fit):
    def name(frame):
        return frame.assign(
            state=np.where(frame.area < 10, "north", "south"),
            district=frame.area % 10 + frame.area // 20 * 10,
        )

    areas = both(name, area=["state", "district"]).tidy()
    assert list(areas.columns[:2]) == ["state", "district"]
    np.testing.assert_allclose(areas.headcount, fit.tidy().headcount)


def test_census_is_encoded_with_the_surveys_transforms(monkeypatch):
    monkeypatch.setattr(census_module, "_CELLS_AT_ONCE", 2000)
    options = {"controls": None, "household_size": None}
    by_hand = both(lambda frame: frame.assign(square=frame.x1**2), keep=["x1", "square", "roof"], **options)
    same_map(run(keep="poly(x1, 2) + roof", **options), by_hand)


def test_keep_may_repeat_a_control():
    fit = run(controls="members + x0 + x1 + x4 + roof", keep="x4")
    assert "x4" in fit.coefficients and "x4" not in fit.selected and "x0" in fit.selected


def test_an_interaction_brings_its_parents():
    rng = np.random.default_rng(0)
    survey, census = (
        f.assign(a=rng.normal(size=len(f)), b=rng.normal(size=len(f))) for f in (SURVEY, CENSUS)
    )
    survey["consumption"] *= np.exp(0.4 * survey.a * survey.b)
    assert {"a", "b", "a:b"} <= set(run(survey, census, controls="members + x0 + a*b").selected)


@pytest.mark.parametrize("penalty", ["cv", 30.0, cs.Plugin(c=1.2)])
def test_any_penalty_finds_the_strong_covariates(penalty):
    assert {"x0", "x1"} <= set(run(penalty=penalty).selected)


def test_empty_selection_still_maps():
    fit = run(penalty=1e9, household_size=None, heteroskedastic=False)
    assert fit.selected == []
    assert fit.tidy().query("not sampled").headcount.nunique() == 1


def test_census_without_clusters_is_noted(fit):
    unplaced = run(census=CENSUS.drop(columns="village"))
    assert "lacks the clusters" in unplaced.notes[0]
    pd.testing.assert_series_equal(unplaced.variance_components, fit.variance_components)


@pytest.mark.parametrize("changed", [CENSUS.x1 + 0.5, CENSUS.x1 * 2])
def test_a_covariate_unlike_the_census_is_named(changed):
    with pytest.warns(cs.InferenceWarning, match="distribution of x1; of these the model uses x1"):
        fit = run(census=CENSUS.assign(x1=changed))
    assert fit.comparison.query("differs").index.tolist() == ["x1"]
    assert len(fit.warnings) == 1


def test_incomplete_census_rows_are_dropped_aloud():
    census = CENSUS.assign(x0=CENSUS.x0.where(CENSUS.index % 100 > 0))
    with pytest.warns(cs.DroppedRowsWarning, match=r"39 census rows of 3,900: missing values in x0"):
        fit = run(census=census)
    same_map(fit, run(census=census.dropna()))


def test_incomplete_survey_rows_are_dropped_aloud():
    survey = SURVEY.assign(area=SURVEY.area.where(SURVEY.index % 50 > 0))
    with pytest.warns(cs.DroppedRowsWarning, match="missing values in area"):
        fit = run(survey)
    same_map(fit, run(survey.dropna()))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"poverty_line": np.log(100)}, "outside the survey's range"),
        (
            {"census": CENSUS.assign(x0=CENSUS.x0.where(CENSUS.index > 0, 99))},
            "1 census household far outside",
        ),
        (
            {"survey": SURVEY.assign(consumption=np.r_[0.001, SURVEY.consumption[1:]])},
            "from 1 survey household",
        ),
        ({"survey": SURVEY.query("area < 7")}, "covers only"),
        ({"survey": SURVEY.query("village % 12 == 0")}, "has one cluster"),
        (
            {"survey": SURVEY.eval("consumption = consumption / members"), "controls": ["x0"]},
            "Household size",
        ),
    ],
)
def test_warnings(options, message):
    with pytest.warns(cs.InferenceWarning, match=message):
        run(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"census": CENSUS.drop(columns="x3")}, "controls= uses 'x3', which the census lacks"),
        ({"survey": SURVEY.drop(columns="x3")}, "controls= names 'x3'"),
        ({"census": CENSUS.drop(columns="area")}, "area= uses 'area', which the census lacks"),
        ({"survey": SURVEY.query("roof != 'tin'"), "keep": "roof"}, "census that the survey lacks: 'tin'"),
        ({"census": CENSUS.query("roof != 'tin'"), "keep": "roof"}, "survey that the census lacks: 'tin'"),
        ({"census": CENSUS.astype({"area": str})}, "area= has values in the survey that the census lacks"),
        ({"census": CENSUS.assign(village=CENSUS.village + 0.5)}, "Code the clusters alike"),
        ({"census": CENSUS.assign(x0=CENSUS.roof)}, "numbers in the survey but labels in the census"),
        ({"census": CENSUS.assign(x0=np.inf)}, "In the census.*'x0' is infinite"),
        ({"census": CENSUS.assign(x0=CENSUS.x0.where(CENSUS.area != 3))}, "usable in the areas 3"),
        ({"census": CENSUS.assign(members=-1)}, "household_size='members' is negative"),
        ({"census": CENSUS.assign(x0=CENSUS.x0.where(CENSUS.index > 0, 9999))}, "furthest in area 0"),
        ({"census": CENSUS.iloc[:0]}, "no usable rows"),
        ({"census": CENSUS.to_numpy()}, "census must be a pandas"),
        ({"survey": SURVEY.eval("consumption = consumption - 50")}, "zero or negative"),
        ({"controls": SURVEY[["x0"]]}, "must be column names or a formula"),
        ({"controls": None}, "controls= is required"),
        ({"cluster": ["village", "roof"]}, "one variable"),
        ({"area": SURVEY.area}, "area= must name a column"),
        ({"household_size": CENSUS.members}, "must name a column of the census"),
        ({"poverty_line": 0}, "poverty_line=0 is not valid"),
        ({"method": "elll"}, "Did you mean 'ell'"),
        ({"replications": 1}, "replications=1 is not valid"),
        ({"replications": 10**9}, "past the limit"),
        ({"random_state": -1}, "random_state=-1 is not valid"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(cs.InputError, match=message):
        run(**options)


@pytest.mark.parametrize(
    ("survey", "message"),
    [
        (SURVEY[SURVEY.area == SURVEY.area[0]], "one level of area"),
        (SURVEY.drop_duplicates("area"), "too few to tell household errors"),
        (SURVEY.assign(consumption=100 * np.exp(SURVEY.x0)), "exactly"),
    ],
)
def test_unidentified_models(survey, message):
    with pytest.raises(cs.IdentificationError, match=message):
        run(survey, cluster=None)


def test_plot_draws_each_area_with_its_interval(fit):
    from matplotlib.figure import Figure

    ax = cs.plot.areas(fit, Figure().subplots(), indicator="poverty_gap", alpha=0.1)
    names = [int(label.get_text()) for label in ax.get_yticklabels()]
    assert names == fit.tidy().sort_values("poverty_gap", ascending=False).area.tolist()
    drawn = {names[int(s[0, 1])]: s[:, 0] for lines in ax.collections for s in lines.get_segments()}
    np.testing.assert_allclose(
        [drawn[area] for area in range(25)], fit.conf_int(0.1, indicator="poverty_gap")
    )
    assert [len(line.get_xdata()) for line in ax.lines] == [20, 5]
    with pytest.raises(cs.InputError, match="the result of poverty_map"):
        cs.plot.areas(fit.tidy())


def test_replication_ranks_the_methods():
    study = runpy.run_path(str(studies()["poverty-mapping"]))
    areas = study["compare"](cs.simulate.census("villages"), 10, 0)
    rmse = areas.groupby("method").apply(study["score"], include_groups=False).rmse
    assert rmse.idxmin() == "Lasso, empirical best"
    assert rmse["Straight from the lasso"] > rmse["Lasso, ELL"]
