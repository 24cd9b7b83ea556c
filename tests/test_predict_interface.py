"""Predictors as scikit-learn estimators, and on frames, formulas and bad input."""

import pickle
import subprocess
import sys

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from reference import assert_close
from scipy import sparse
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import causalshrink as cs

MODELS = [cs.Ridge, cs.Lasso, cs.ElasticNet, cs.SqrtLasso, cs.AdaptiveLasso, cs.SCAD, cs.Lars, cs.Dantzig]


@pytest.fixture
def frame(panel):
    return panel[["y", "x0", "x1", "x2", "w", "unit"]].assign(sector=np.array(list("abcde"))[panel.sector])


@pytest.mark.filterwarnings("ignore::causalshrink.DroppedRowsWarning", "ignore:Skipping check")
@pytest.mark.parametrize("model", MODELS)
def test_scikit_learns_checks(model):
    check_estimator(model())


@pytest.mark.parametrize("model", MODELS)
def test_pipeline_and_grid_search(model, frame):
    X = frame[["x0", "x1", "x2"]]
    pipeline = make_pipeline(StandardScaler(), model())
    key = f"{model.__name__.lower()}__penalty"
    search = GridSearchCV(pipeline, {key: [1e5, 1.0]}, cv=3).fit(X, frame.y)
    assert search.best_params_ == {key: 1.0}
    assert_close(search.predict(X), model(1.0).fit(X, frame.y).predict(X))


@pytest.mark.parametrize("model", MODELS)
def test_formula_equals_its_columns_built_by_hand(model, frame):
    fit = model(5.0, formula="y ~ x0 + I(x1**2) + sector").fit(frame, sample_weight="w")
    X = np.column_stack([frame.x0, frame.x1**2, pd.get_dummies(frame.sector)])
    assert fit.names_ == ("x0", "I(x1 ** 2)", *(f"sector[{level}]" for level in "abcde"))
    new = frame[frame.sector == "c"][["sector", "x1", "x0"]]
    expected = model(5.0).fit(X, frame.y, frame.w).predict(X)[new.index]
    assert_close(pickle.loads(pickle.dumps(fit)).predict(new), expected)
    assert "x0" in fit.summary() and "fixed at 5" in fit.summary()


def test_named_columns_are_not_predictors(frame):
    for formula in (None, "."):
        fit = cs.Lasso(formula=formula).fit(frame, "y", sample_weight="w", cluster="unit")
        assert fit.names_[:4] == ("x0", "x1", "x2", "sector[a]")
        assert fit.score(frame, "y") == pytest.approx(
            1 - np.mean((frame.y - fit.predict(frame)) ** 2) / np.var(frame.y)
        )


def test_frames_are_matched_by_name_and_arrays_by_position(frame):
    X = frame[["x0", "x1", "x2"]]
    fit = cs.Ridge(1.0).fit(X, frame.y)
    expected = X.to_numpy() @ fit.coef_ + fit.intercept_
    others = [
        frame.iloc[:, ::-1],
        X.to_numpy(),
        sparse.coo_array(X),
        pl.DataFrame(X.to_dict("list")),
        X.astype("Float64"),
    ]
    for new in [*others, da.from_array(X.to_numpy(), chunks=(100, 2))]:
        assert_close(fit.predict(new), expected)
    assert fit.feature_names_in_.tolist() == ["x0", "x1", "x2"]
    assert fit.predict(X[:0]).shape == (0,)


@pytest.mark.parametrize("model", [cs.Lasso, cs.Ridge, cs.SqrtLasso, cs.Lars])
def test_dask_arrays_give_the_same_fit(model, frame):
    X = frame[["x0", "x1", "x2"]].to_numpy()
    fit = model().fit(da.from_array(X, chunks=(150, 3)), frame.y.to_numpy())
    assert_close(fit.predict(X), model().fit(X, frame.y).predict(X))


@pytest.mark.parametrize("columns", [["x0", "x1"], ["x0", "x1", "sector"]])
def test_missing_values_are_dropped_in_fitting_and_flagged_in_predicting(frame, columns):
    holed = frame[columns].assign(x1=frame.x1.mask(frame.index < 3))
    with pytest.warns(cs.DroppedRowsWarning, match="3 rows.*x1"):
        fit = cs.Lasso(5.0).fit(holed, frame.y)
    with pytest.warns(cs.DroppedRowsWarning, match="NaN in 3 rows.*x1"):
        predictions = fit.predict(holed)
    assert np.isnan(predictions[:3]).all()
    assert_close(predictions[3:], cs.Lasso(5.0).fit(holed[3:], frame.y[3:]).predict(holed[3:]))
    assert "3 dropped" in fit.summary()


def test_penalty_factors_by_column_or_term(frame):
    X = frame[["x0", "x1", "sector"]]
    fit = cs.Lasso(1e6, penalty_factor={"x1": 0}).fit(X, frame.y)
    assert fit.selected_ == ["x1"]
    assert fit.params_["x1"] == pytest.approx(np.polyfit(frame.x1, frame.y, 1)[0])
    for model in MODELS:
        assert set(model(1.0, penalty_factor={"sector": np.inf}).fit(X, frame.y).selected_) <= {"x0", "x1"}


@pytest.mark.parametrize("order", "CF")
def test_the_users_arrays_are_left_alone_and_not_kept(order):
    rng = np.random.default_rng(0)
    X, y, weights = np.array(rng.normal(1e4, size=(3000, 8)), order=order), *rng.uniform(size=(2, 3000))
    before = X.copy(), y.copy(), weights.copy()
    for model in (cs.Lasso(), cs.Ridge()):
        assert len(pickle.dumps(model.fit(X, y, weights))) < 10_000
    assert all(map(np.array_equal, (X, y, weights), before, strict=True))


def test_paths_do_not_import_scikit_learn():
    code = (
        "import sys, causalshrink as cs; cs.lasso_path([[0], [1]], [1, 2]); print('sklearn' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.assign(sector="z"), "levels that the fitted data lack: 'z'"),
        (lambda f: f.rename(columns={"x1": "X1"}), "X= names 'x1'.*Did you mean 'X1'"),
        (lambda f: f.assign(x0="high"), "numeric when fitted"),
        (lambda f: f.assign(x0=np.inf), "infinite"),
        (lambda f: np.ones((3, 2)), "X has 2 features, but Lasso is expecting 6"),
    ],
)
def test_bad_new_data(frame, change, message):
    with pytest.raises(cs.InputError, match=message):
        cs.Lasso(5.0).fit(frame, "y").predict(change(frame))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (cs.Lasso(-1), "penalty=-1"),
        (cs.Lasso("bci"), "Did you mean 'bic'"),
        (cs.Lasso(cs.RollingOrigin()), "CrossValidation"),
        (cs.Lasso(post="yes"), "post='yes'"),
        (cs.Lasso(standardize=None), "standardize=None"),
        (cs.Lasso(penalty_factor=[1, 2]), "model has 10 columns"),
        (cs.Lasso(penalty_factor={"x0": -1}), "at least 0"),
        (cs.Lasso(penalty_factor={"sectr": 0}), "Did you mean 'sector'"),
        (cs.Lasso(formula="y ~ x0"), "so does y="),
        (cs.Lasso(formula="x0 + x7"), "formula= names 'x7'"),
        (cs.Ridge("plugin"), "lasso only"),
        (cs.SCAD("plugin"), "lasso only"),
        (cs.Lars("plugin"), "lasso only"),
        (cs.SCAD(a=2), "a=2"),
        (cs.AdaptiveLasso(gamma=0), "gamma=0"),
        (cs.ElasticNet(l1_ratio=1.5), "l1_ratio=1.5"),
        (cs.ElasticNet(3.0, l1_ratio="cv"), "compares no fits"),
    ],
    ids=str,
)
def test_bad_options(frame, model, message):
    with pytest.raises(cs.InputError, match=message):
        model.fit(frame, "y")


@pytest.mark.filterwarnings("ignore::causalshrink.DroppedRowsWarning", "ignore:Skipping check")
def test_scikit_learns_checks_at_a_fixed_penalty():
    reason = "weights are rescaled to mean 1, so they equal repeated rows only if λ is rescaled with them"
    checks = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    results = check_estimator(cs.Lasso(1.0), expected_failed_checks=dict.fromkeys(checks, reason))
    assert [each["check_name"] for each in results if each["status"] == "xfail"] == checks


@pytest.mark.parametrize("model", [cs.Lasso, cs.LogisticLasso])
def test_score_drops_incomplete_rows(frame, model):
    logit = model is cs.LogisticLasso
    frame = frame.assign(y=np.where(frame.y > frame.y.median(), "up", "down")) if logit else frame
    fit = model(5.0, formula="y ~ x0 + x1").fit(frame)
    holed = frame.assign(y=frame.y.mask(frame.index < 2), x1=frame.x1.mask(frame.index == 2))
    with pytest.warns(cs.DroppedRowsWarning, match="3 rows"):
        score = fit.score(holed, sample_weight="w")
    metric = accuracy_score if logit else r2_score
    assert score == pytest.approx(metric(frame.y[3:], fit.predict(frame[3:]), sample_weight=frame.w[3:]))
    with pytest.raises(cs.InputError, match="y= "):
        fit.score(frame.assign(y="sideways"))


def test_a_failed_refit_leaves_the_last_fit_whole(frame):
    X, high = frame[["x0", "x2"]], frame.y > frame.y.median()
    model = cs.LogisticLasso(1.0).fit(X, high)
    expected = model.predict(X)
    with pytest.raises(cs.InputError):
        model.set_params(penalty="?").fit(X, np.where(high, "a", "b"))
    assert np.array_equal(model.predict(X), expected)


def test_random_state_follows_scikit_learn(frame):
    def curve(seed):
        return cs.Lasso(random_state=seed).fit(frame, "y").curve_.values[50]

    assert curve(None) != curve(None)
    assert curve(np.random.RandomState(1)) == curve(np.random.RandomState(1)) != curve(0)
    roles = {"outcome": "y", "treatment": "x0", "controls": "x1 + x2 + sector"}
    fit = cs.partialling_out(frame, **roles, folds=3, random_state=None)
    assert fit.to_statsmodels().params["x0"] == pytest.approx(fit.params["x0"])


def test_formulas_with_many_parentheses_or_a_negation(frame):
    powers = " + ".join(f"I(x0 > {k / 50})" for k in range(60))
    assert len(cs.Ridge(1.0, formula=powers).fit(frame, "y").coef_) == 60
    assert len(cs.Ridge(1.0, formula="I((x0 > 0) & ~(x1 > 0))").fit(frame, "y").coef_) == 1


def test_the_test_rows_outcomes_and_levels_do_not_reach_the_fit(frame):
    model = cs.Lasso("holdout", formula="y ~ bs(x0, df=4) + sector")
    expected, test = model.fit(frame).params_, frame.index.isin(model.test_.rows)
    model.fit(frame.assign(y=frame.y.mask(test, 1e6), sector=frame.sector.mask(test, "new")))
    assert model.params_["sector[new]"] == 0
    assert_close(model.params_.drop("sector[new]"), expected)


def test_compare_ignores_row_order_and_keeps_copies_of_a_row_together(frame):
    X, tied, order = frame[["x0", "x2"]], frame.y.round(), np.random.default_rng(0).permutation(len(frame))
    assert_close(cs.compare(X.iloc[order], tied.iloc[order], "ols").table, cs.compare(X, tied, "ols").table)
    # A nearest neighbour would forecast a row exactly from its copy.
    copies = frame.iloc[np.arange(180) % 60]
    assert (cs.compare(copies[["x0", "x2"]], copies.y, KNeighborsRegressor(1)).losses > 0).all(axis=None)
