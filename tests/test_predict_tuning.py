"""Tuning rules, folds, and the comparison of models."""

import numpy as np
import pandas as pd
import pytest
from reference import assert_close
from scipy import sparse
from sklearn import model_selection
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import causalshrink as cs
from causalshrink.tuning.folds import make_splits
from causalshrink.tuning.rule import Context

GRID = np.array([300.0, 100, 30, 10, 3])


def draw(n=100, p=8, seed=0):
    rng = np.random.default_rng(seed)
    X = cs.simulate.correlated_normals(n, p, 0.5, rng) * rng.uniform(0.5, 3, p)
    return X, X[:, :3] @ [1, -1, 0.5] + rng.normal(size=n)


def refitted_errors(model, X, y, splits):
    """The pooled test error at each penalty of the grid, from a separate fit on each training set."""
    errors = [
        [
            y[test] - model(level * len(train) / len(y)).fit(X[train], y[train]).predict(X[test])
            for level in GRID
        ]
        for train, test in splits
    ]
    return np.mean(np.hstack(errors) ** 2, axis=1)


@pytest.mark.parametrize("model", [cs.Ridge, cs.Lasso, cs.SqrtLasso, cs.AdaptiveLasso, cs.SCAD, cs.Lars])
@pytest.mark.parametrize("rule", [cs.Holdout(), cs.Rotation()], ids=["holdout", "rotation"])
def test_no_test_row_reaches_training_scaling_or_tuning(model, rule):
    X, y = draw()
    weights = np.ones(100)
    fit = model(rule).fit(X, y, weights)
    test = fit.test_.rows
    assert len(test) == 20
    assert fit.test_.value == pytest.approx(np.mean((y - fit.predict(X))[test] ** 2))
    assert_close(fit.coef_, model(fit.penalty_).fit(np.delete(X, test, 0), np.delete(y, test)).coef_, 1e-6)
    X[test], y[test] = 1e12 * X[test], -1e9
    spoiled = model(rule).fit(X, y, weights)
    assert np.array_equal(spoiled.curve_.values, fit.curve_.values)
    assert np.array_equal(spoiled.coef_, fit.coef_) and spoiled.intercept_ == fit.intercept_
    assert spoiled.test_.value > 1e12


def test_holdout_and_rotation_use_the_textbook_blocks():
    X, y = draw()
    blocks = np.arange(80).reshape(4, 20)
    splits = [(np.setdiff1d(blocks, block), block) for block in blocks]
    for rule, expected in ((cs.Holdout, splits[3:]), (cs.Rotation, splits)):
        fit = cs.Lasso(rule(grid=GRID, shuffle=False)).fit(X, y)
        assert fit.test_.rows.tolist() == list(range(80, 100))
        assert_close(fit.curve_.values, refitted_errors(cs.Lasso, X[:80], y[:80], expected))
        assert "mean squared error" in fit.summary()


def test_the_test_set_takes_whole_clusters_and_clusters_its_standard_error():
    (X, y), cluster = draw(), np.arange(100) // 5
    fit = cs.Ridge("rotation").fit(X, y, cluster=cluster)
    losses = pd.Series((y - fit.predict(X)) ** 2)[fit.test_.rows].groupby(cluster[fit.test_.rows])
    assert losses.size().tolist() == [5] * 4
    assert fit.test_.se == pytest.approx(losses.mean().sem())


@pytest.mark.parametrize("model", [cs.Lasso, cs.SqrtLasso, cs.AdaptiveLasso, cs.SCAD, cs.Lars, cs.Dantzig])
def test_each_training_set_is_fitted_as_if_it_were_all_the_data(model):
    (X, y), splitter = draw(), model_selection.KFold(3)
    curve = model(cs.CrossValidation(splitter, GRID)).fit(X, y).curve_
    assert_close(curve.values, refitted_errors(model, X, y, splitter.split(X)), 1e-7)


def test_rolling_origin_trains_on_earlier_periods_only():
    time = np.random.default_rng(0).permutation(np.repeat(np.arange(2001, 2011), 3))
    splits = make_splits(cs.RollingOrigin(2, time, initial=0.6, window=3, gap=1), 30, Context())
    periods = [[sorted(set(time[rows])) for rows in split] for split in splits]
    assert periods == [[[2003, 2004, 2005], [2007, 2008]], [[2005, 2006, 2007], [2009, 2010]]]
    X, y = draw()
    ours = cs.Lasso(cs.CrossValidation(cs.RollingOrigin(), GRID)).fit(X, y).curve_
    theirs = model_selection.TimeSeriesSplit(5, test_size=10).split(X)
    assert_close(ours.values, refitted_errors(cs.Lasso, X, y, theirs))


def test_grouped_folds_are_the_folds_of_clusters():
    (X, y), groups = draw(), np.arange(100) % 20
    grouped = cs.Lasso(cs.CrossValidation(cs.GroupedFolds(groups, 4))).fit(X, y)
    assert_close(
        grouped.curve_.values, cs.Lasso(cs.CrossValidation(4)).fit(X, y, cluster=groups).curve_.values
    )
    for train, test in make_splits(cs.GroupedFolds(groups, 4), 100, Context()):
        assert not set(groups[train]) & set(groups[test])


def test_scikit_learn_splitters_get_outcomes_groups_and_a_seed():
    (X, y), groups = draw(), np.arange(100) % 20
    binary = (y > 0).astype(float)
    for splitter, cluster in (
        (model_selection.StratifiedKFold(3), None),
        (model_selection.GroupKFold(3), groups),
    ):
        curve = cs.Ridge(cs.CrossValidation(splitter, GRID)).fit(X, binary, cluster=cluster).curve_
        assert_close(curve.values, refitted_errors(cs.Ridge, X, binary, splitter.split(X, binary, cluster)))
    model = cs.Lasso(cs.CrossValidation(model_selection.ShuffleSplit(3)))
    assert np.array_equal(model.fit(X, y).curve_.values, model.fit(X, y).curve_.values)


@pytest.mark.filterwarnings("ignore::causalshrink.DroppedRowsWarning")
def test_given_splits_follow_their_rows_when_others_are_dropped():
    (X, y), ids = draw(), np.arange(100) // 25
    y[:7] = np.nan
    expected = cs.Lasso(cs.CrossValidation(ids[7:])).fit(X[7:], y[7:]).curve_.values
    predefined = model_selection.PredefinedSplit(ids)
    for folds in (ids, predefined, list(predefined.split())):
        assert_close(cs.Lasso(cs.CrossValidation(folds)).fit(X, y).curve_.values, expected)


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        (model_selection.KFold(3), "splits clusters"),
        (cs.GroupedFolds(np.arange(100) // 5), "splits clusters"),
        (cs.GroupedFolds("unit"), "one label for each of the 100 rows"),
        (cs.RollingOrigin(gap=60), "0 rows to train on"),
        ([(range(60), range(50, 100))], "both the training and the test set"),
        ([(range(60), [100])], "positions among the 100 rows"),
    ],
)
def test_bad_folds(folds, message):
    with pytest.raises(cs.InputError, match=message):
        cs.Lasso(cs.CrossValidation(folds)).fit(*draw(), cluster=np.arange(100) % 20)


def test_folds_ignore_row_order_even_when_outcomes_tie():
    X, y = draw()
    rows = np.random.default_rng(0).permutation(100)
    assert_close(cs.Lasso().fit(X[rows], y[rows].round()).coef_, cs.Lasso().fit(X, y.round()).coef_)


@pytest.mark.parametrize("model", [cs.Lasso, cs.Ridge])
def test_copied_rows_do_not_pass_for_evidence_but_chance_ties_do(model):
    rng = np.random.default_rng(3)
    X, noise = rng.normal(size=(30, 40)), rng.normal(size=30)
    assert model().fit(np.repeat(X, 4, axis=0), np.repeat(noise, 4)).score(X, noise) < 0.5
    dummies = np.repeat(np.eye(30), 8, axis=0)
    assert model().fit(dummies, dummies @ noise).score(np.eye(30), noise) > 0.99


def test_l1_ratio_and_penalty_are_chosen_together_on_the_same_folds():
    X, y = draw(60, 30)
    fit = cs.ElasticNet(l1_ratio=[0, 0.5, 1]).fit(X, y)
    alone = {0: cs.Ridge("cv").fit(X, y), 0.5: cs.ElasticNet().fit(X, y), 1: cs.Lasso().fit(X, y)}
    for ratio, other in alone.items():
        assert_close(fit.curves_[ratio].values, other.curve_.values)
    assert fit.l1_ratio_ == min(alone, key=lambda ratio: alone[ratio].curve_.values.min()) != 0
    assert_close(fit.coef_, alone[fit.l1_ratio_].coef_)


@pytest.mark.parametrize("ratio", [0, 0.5, 1])
def test_information_criteria_match_their_formulas(ratio):
    X, y = draw()
    Z, path = (X - X.mean(axis=0)) / X.std(axis=0), cs.elastic_net_path(X, y, GRID, l1_ratio=ratio)
    squares = [np.linalg.svd(Z[:, coefs != 0])[1] ** 2 for coefs in path.coefs]
    df = 1 + np.array([np.sum(s / (s + level * (1 - ratio))) for s, level in zip(squares, GRID, strict=True)])
    deviance = 100 * np.log(np.mean((y[:, None] - path.predict(X)) ** 2, axis=0))
    prices = {cs.AIC: 2, cs.AICc: 200 / (99 - df), cs.BIC: np.log(100), cs.EBIC: np.log(100) + 2 * np.log(8)}
    for rule, price in prices.items():
        fit = cs.ElasticNet(rule(GRID), l1_ratio=ratio).fit(X, y)
        assert_close(fit.curve_.values, deviance + price * df)
        assert fit.penalty_ == GRID[np.argmin(deviance + price * df)]


def test_information_criteria_do_not_choose_interpolation():
    X, y = draw(60, 200)
    assert {"x0", "x1"} <= set(cs.Lasso("bic").fit(X, y).selected_)
    assert len(cs.Lasso("bic").fit(X, y).selected_) < 15
    with pytest.warns(cs.TuningWarning, match="still falling"):
        assert len(cs.Lasso("aic", post=True).fit(X, y).selected_) < 30


@pytest.mark.parametrize("penalty", ["holdout", "rotation", "rolling", "bic"])
def test_rules_serve_causal_estimators(penalty):
    X, y = draw(300)
    fit = cs.double_selection(outcome=y, treatment=X[:, 0], controls=X[:, 1:], penalty=penalty)
    assert {"x0", "x1"} <= set(fit.selected)
    assert fit.params.iloc[0] == pytest.approx(1, abs=3 * fit.bse.iloc[0])


def test_compare_equals_scikit_learns_cross_validated_predictions():
    (X, y), splitter = draw(), model_selection.KFold(4)
    models = {
        "ols": LinearRegression(),
        "ridge": cs.Ridge(),
        "lasso": cs.Lasso(),
        "near": KNeighborsRegressor(),
    }
    result = cs.compare(X, y, {**models, "ols": "ols"}, folds=splitter)
    losses = pd.DataFrame(
        {k: (y - model_selection.cross_val_predict(m, X, y, cv=splitter)) ** 2 for k, m in models.items()}
    )
    excess = losses.sub(losses[losses.mean().idxmin()], axis=0)
    assert_close(result.losses, losses)
    assert_close(result.table.T[:4], [losses.mean(), losses.sem(), excess.mean(), excess.sem()])
    assert result.best == losses.mean().idxmin()
    assert "100 rows in 4 splits" in repr(result)
    assert_close(cs.compare(sparse.csr_array(X), y, models, folds=splitter).table, result.table)


def test_compare_on_a_frame_with_factors_weights_and_pipelines(panel):
    frame = panel[["y", "x0", "w", "unit"]].assign(sector=np.array(list("abcde"))[panel.sector])
    encode = make_column_transformer((OneHotEncoder(), ["sector"]), remainder="passthrough")
    models = [
        "ols",
        LinearRegression(),
        make_pipeline(encode, LinearRegression()),
        cs.Ridge(0, formula="sector"),
    ]
    result = cs.compare(frame, "y", models, sample_weight="w", cluster="unit", folds=cs.Holdout())
    assert_close(
        result.table.msfe[:3], [np.average(result.losses.ols, weights=frame.w[result.losses.index])] * 3
    )
    assert result.table.r2["Ridge"] < 0.05 < result.table.r2["ols"]
    assert frame.unit[result.losses.index].nunique() == 8
    with pytest.raises(cs.InputError, match="takes no sample_weight"):
        cs.compare(frame, "y", KNeighborsRegressor(), sample_weight="w")
