import numpy as np
import pandas as pd
import pytest
from reference import assert_close
from scipy import sparse
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import causalshrink as cs
from causalshrink.simulate import correlated_normals

SHAPES = {
    "tall": (150, 24, 0.5),
    "close": (150, 48, 0.999),
    "wide": (80, 900, 0.5),
    "wider": (120, 9000, 0.5),
    "large groups": (50, 400, 0.9),
}


def draw(kind="tall"):
    rng = np.random.default_rng(0)
    if kind == "sparse":
        X = sparse.random_array((900, 600), density=0.02, rng=rng, format="csr")
    elif kind == "powers":
        X = np.hstack([rng.uniform(1, 3, (150, 4)) ** power for power in range(1, 7)])
    else:
        X = correlated_normals(*SHAPES[kind])
    y = X[:, :8] @ rng.normal(size=8) + rng.normal(size=X.shape[0])
    return X, y, rng.integers(0, X.shape[1] // (80 if kind == "large groups" else 6), X.shape[1])


def violation(X, y, groups, path, l1_ratio):
    X = X.toarray() if sparse.issparse(X) else X
    residuals = y[:, None] - X @ path.coefs.T - path.intercepts
    gradients, worst = 2 * (X.T @ residuals).T / X.std(axis=0) / path.penalties[:, None], 0.0
    for group in np.unique(groups):
        g, u = gradients[:, groups == group], (path.coefs * X.std(axis=0))[:, groups == group]
        weight, norms = (1 - l1_ratio) * np.sqrt(g.shape[1]), np.linalg.norm(u, axis=1, keepdims=True)
        active = g - l1_ratio * np.sign(u) - weight * u / np.maximum(norms, 1e-300)
        gaps = np.linalg.norm(np.where(u != 0, active, np.maximum(np.abs(g) - l1_ratio, 0)), axis=1)
        worst = max(worst, np.max(gaps - weight * (norms[:, 0] == 0)) / (weight + l1_ratio))
    return worst


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 0.95])
@pytest.mark.parametrize("kind", [*SHAPES, "powers", "sparse"])
def test_paths_meet_the_optimality_conditions(kind, l1_ratio):
    X, y, groups = draw(kind)
    path = cs.sparse_group_lasso_path(X, y, groups=groups, l1_ratio=l1_ratio)
    assert violation(X, y, groups, path, l1_ratio) < 1e-3
    levels = path.penalties[[0, 0, 50, 99]] * [1.000001, 0.9999, 1, 0.1]
    exact = cs.sparse_group_lasso_path(X, y, levels, groups=groups, l1_ratio=l1_ratio)
    assert violation(X, y, groups, exact, l1_ratio) < 1e-6
    assert not exact.coefs[0].any() and exact.coefs[1].any()


@pytest.mark.parametrize("size", [3, 8, 70])
@pytest.mark.parametrize("cached", [0, 1e9], ids=["working sets", "whole"])
def test_groups_turned_to_their_eigenvectors_survive_changes_of_layout(size, cached, monkeypatch):
    monkeypatch.setattr("causalshrink.solvers.group_layout._CACHED_CELLS", cached)
    rng = np.random.default_rng(size)
    X = correlated_normals(130, 2100, 0.8, rng)
    y, groups = X[:, ::70].sum(axis=1) + 3 * rng.normal(size=130), np.arange(2100) // size
    # The lowest levels need double precision, so the held columns are read again on the way.
    levels = cs.group_lasso_path(X, y, groups=groups).penalties[0] * np.geomspace(1, 1e-3, 120)
    assert violation(X, y, groups, cs.group_lasso_path(X, y, levels, groups=groups), 0.0) < 1e-3
    assert violation(X, y, groups, cs.group_lasso_path(X, y, levels[::50], groups=groups), 0.0) < 1e-6


def test_exact_solves_a_long_path_to_rounding():
    X, y, groups = draw()
    assert violation(X, y, groups, cs.group_lasso_path(X, y, groups=groups, exact=True), 0.0) < 1e-7
    with pytest.raises(cs.InputError, match="exact='yes' is not an option"):
        cs.group_lasso_path(X, y, groups=groups, exact="yes")


@pytest.mark.parametrize("seed", range(3))
def test_single_precision_sweeps_over_many_dummies_keep_to_the_tolerance(seed):
    rng = np.random.default_rng(seed)
    X = np.hstack([np.eye(2)[rng.integers(0, 2, 400)] for _ in range(350)])
    y, groups = X[:, :35].sum(axis=1) + 5 * rng.normal(size=400), rng.integers(0, 7, 700)
    assert violation(X, y, groups, cs.sparse_group_lasso_path(X, y, groups=groups, l1_ratio=0.9), 0.9) < 1e-3


@pytest.mark.parametrize("l1_ratio", [0.0, 0.6])
def test_agreement_with_a_convex_solver(l1_ratio):
    import cvxpy as cp

    X, y, groups = draw()
    w, factors = np.linspace(0.5, 1.5, 150), np.r_[0, 2.0, np.ones(22)]
    b, a = cp.Variable(24), cp.Variable()
    u = cp.multiply(factors, b)
    norms = sum(np.sqrt(np.sum(groups == g)) * cp.norm(u[groups == g]) for g in np.unique(groups))
    rss = cp.sum_squares(cp.multiply(np.sqrt(w), y - X @ b - a))
    cp.Problem(cp.Minimize(rss + 60 * (l1_ratio * cp.norm1(u) + (1 - l1_ratio) * norms))).solve()
    model = cs.SparseGroupLasso(
        60, l1_ratio=l1_ratio, groups=groups, standardize=False, penalty_factor=factors
    )
    # The interior-point solver is accurate to about this much.
    assert_close(model.fit(X, y, 7 * w).coef_, b.value, 1e-4)


def test_limits_are_the_lasso_and_least_squares():
    X, y, groups = draw()
    lasso = cs.Lasso(30).fit(X, y).coef_
    assert_close(cs.GroupLasso(30).fit(X, y).coef_, lasso)
    assert_close(cs.SparseGroupLasso(30, l1_ratio=1, groups=groups).fit(X, y).coef_, lasso)
    assert_close(cs.GroupLasso(0, groups=groups).fit(X, y).coef_, cs.Ridge(0).fit(X, y).coef_)


def test_sparse_equals_dense_and_units_do_not_matter():
    X, y, groups = draw("sparse")
    model, units = cs.SparseGroupLasso(10, groups=groups), np.geomspace(1e-12, 1e12, 600)
    assert_close(model.fit(X, y).coef_, model.fit((X.toarray() + 5) * units, y).coef_ * units)


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 3)), columns=["a", "b", "c"])
    frame["g"], frame["h"] = rng.choice(list("uvwx"), 300), rng.choice(list("pqr"), 300)
    return frame.assign(y=3 * (frame.g == "u") + frame.a**2 + rng.normal(size=300))


def test_terms_enter_whole(frame):
    fit = cs.GroupLasso(100, formula="y ~ poly(a, 3) + b + g + h").fit(frame)
    assert fit.selected_groups_ == ["poly(a, 3)", "g"]
    assert len(fit.selected_) == 7
    assert "2 of 4 selected" in fit.summary()


@pytest.mark.parametrize(
    "groups", [{"slopes": ["a", "b"]}, [[0, 1]], [0, 0, 1], list("ssgggg"), pd.Series({"b": 1, "a": 1})]
)
def test_ways_to_give_groups(frame, groups):
    fit = cs.GroupLasso(5, groups=groups, formula="y ~ a + b + g").fit(frame)
    assert pd.factorize(np.array(fit.groups_))[0].tolist() == [0, 0, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("groups", "message"),
    [([0, 1], "2 entries"), ([[0, 1], [1]], "overlap"), ({"k": ["z"]}, "'z'"), (3, "not valid")],
)
def test_bad_groups_are_refused(frame, groups, message):
    with pytest.raises(cs.InputError, match=message):
        cs.GroupLasso(5, groups=groups, formula="y ~ a + b + g").fit(frame)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [cs.GroupLasso(), cs.SparseGroupLasso()], ids=repr)
def test_scikit_learn_protocol(model):
    check_estimator(model.set_params(penalty=cs.CrossValidation(folds=2)))
    grid = {f"{type(model).__name__.lower()}__penalty": [5, 1e6]}
    assert GridSearchCV(make_pipeline(StandardScaler(), model), grid, cv=3).fit(*draw()[:2]).best_index_ == 0


def test_columns_of_very_different_length_share_a_group_without_standardising():
    X, y, groups = draw()
    X = X * 10.0 ** np.resize([-4, 0, 3, 1], X.shape[1])
    model = cs.GroupLasso(0.001, groups=groups, standardize=False).fit(X, y)
    gradient, lengths = 2 * X.T @ (y - model.predict(X)), np.sqrt(np.bincount(groups, model.coef_**2))
    expected = 0.001 * np.sqrt(np.bincount(groups))[groups] * model.coef_ / lengths[groups]
    assert np.abs(gradient - expected).max() < 1e-5


@pytest.mark.parametrize(("kind", "l1_ratio", "free"), [("tall", 0.5, 0), ("wide", 0, 0), ("wide", 0.5, 3)])
def test_aic_prices_the_divergence_of_the_fit(kind, l1_ratio, free):
    X, y, groups = draw(kind)
    factors = 1.0 * (np.arange(X.shape[1]) >= free)
    X, y, model = (
        X[:40],
        y[:40],
        cs.SparseGroupLasso(15, groups=groups, l1_ratio=l1_ratio, penalty_factor=factors),
    )
    base = model.fit(X, y).predict(X)
    df = sum((model.fit(X, y + 1e-4 * row).predict(X) - base) @ row for row in np.eye(40)) / 1e-4
    curve = model.set_params(penalty=cs.AIC([15])).fit(X, y).curve_
    assert curve.values[0] == pytest.approx(40 * np.log(np.mean((y - base) ** 2)) + 2 * df, abs=0.02)
