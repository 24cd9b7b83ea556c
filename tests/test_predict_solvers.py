"""Each predictor's solution against its optimality conditions and an independent convex solver."""

import cvxpy as cp
import numpy as np
import pytest
from reference import assert_close
from scipy import sparse
from sklearn import linear_model
from sklearn.datasets import load_diabetes

import causalshrink as cs

SHAPES = pytest.mark.parametrize("shape", [(60, 12), (25, 40)], ids=["tall", "wide"])
LOW_LEVELS = {cs.Lasso: 8.0, cs.ElasticNet: 8.0, cs.Ridge: 8.0, cs.SqrtLasso: 6.0, cs.Dantzig: 8.0}
LOW_LEVELS |= {cs.Lars: 8.0, cs.SCAD: 12.0, cs.AdaptiveLasso: 4.0}


def draw(n, p, seed=0, correlation=0.6):
    """Correlated columns of unequal scale and origin, four of which matter; weights; penalty factors."""
    rng = np.random.default_rng(seed)
    X = cs.simulate.correlated_normals(n, p, correlation, rng)
    y = 3 + X[:, :4] @ [2, -1.5, 1, 0.5] + rng.normal(size=n)
    factors = np.append([1, 0], rng.uniform(0.5, 2, p - 2))
    return X * rng.uniform(0.2, 5, p) + rng.normal(size=p), y, rng.uniform(0.5, 2, n), factors


def centred(X, y, weights):
    """The weighted, centred data and the columns' standard deviations."""
    root = np.sqrt(weights / weights.mean())
    Z = (X - np.average(X, axis=0, weights=weights)) * root[:, None]
    return Z, (y - np.average(y, weights=weights)) * root, np.sqrt(np.mean(Z**2, axis=0))


def minimiser(objective, b, constraints=()):
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    problem.solve(solver="CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
    return b.value


def assert_stationary(gradient, coefs, slopes, scale):
    """The negative gradient of the loss equals the penalty's slope, or lies within it at zero."""
    used = coefs != 0
    assert np.all(np.abs(gradient[used] - (slopes * np.sign(coefs))[used]) <= 1e-7 * scale[used])
    assert np.all(np.abs(gradient[~used]) <= slopes[~used] + 1e-7 * scale[~used])


@SHAPES
@pytest.mark.parametrize("ratio", [0, 0.3, 1])
@pytest.mark.parametrize("standardize", [True, False])
def test_elastic_net_minimises_its_objective(shape, ratio, standardize):
    X, y, weights, factors = draw(*shape)
    Z, r, sd = centred(X, y, weights)
    s, b = sd if standardize else np.ones(len(sd)), cp.Variable(len(sd))
    penalty = ratio * (factors * s) @ cp.abs(b) + (1 - ratio) * (factors * s**2) @ cp.square(b)
    model = cs.ElasticNet(15, l1_ratio=ratio, standardize=standardize, penalty_factor=factors)
    model.fit(X, y, weights)
    assert_close(model.coef_, minimiser(cp.sum_squares(r - Z @ b) + 15 * penalty, b), 1e-6)
    assert np.average(y - model.predict(X), weights=weights) == pytest.approx(0, abs=1e-10)


@SHAPES
@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("level", [0.3, 5, 15, 200])
def test_square_root_lasso_minimises_its_objective(shape, level):
    X, y, weights, factors = draw(*shape)
    (Z, r, sd), b, n = centred(X, y, weights), cp.Variable(shape[1]), shape[0]
    coefs = cs.SqrtLasso(level, penalty_factor=factors).fit(X, y, weights).coef_
    objective = cp.norm(r - Z @ b) / np.sqrt(n) + level / n * (factors * sd) @ cp.abs(b)
    assert_close(coefs, minimiser(objective, b), 1e-4)
    residual = r - Z @ coefs
    if shape[0] > shape[1] or level > 1:
        assert_stationary(
            Z.T @ residual / np.sqrt(np.mean(residual**2)), coefs, level * factors * sd, level * sd
        )
    else:
        assert np.abs(residual).max() < 1e-7


def test_square_root_penalty_does_not_depend_on_the_noise():
    X, y, *_ = draw(200, 30)
    fit, scaled = cs.SqrtLasso().fit(X, y), cs.SqrtLasso().fit(X, 1e6 * y)
    assert fit.selected_
    assert scaled.penalty_ == fit.penalty_
    assert_close(scaled.coef_, 1e6 * fit.coef_)


@SHAPES
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("level", [3, 30])
def test_dantzig_solves_the_whole_linear_programme(shape, level, seed):
    X, y, weights, factors = draw(*shape, seed, 0.85)
    (Z, r, sd), b = centred(X, y, weights), cp.Variable(shape[1])
    coefs = cs.Dantzig(level, penalty_factor=factors).fit(X, y, weights).coef_
    bound = level * factors * sd / 2
    expected = minimiser((factors * sd) @ cp.abs(b), b, [cp.abs(Z.T @ (r - Z @ b)) <= bound])
    assert np.all(np.abs(Z.T @ (r - Z @ coefs)) <= bound + 1e-7)
    assert_close(coefs, expected, 1e-6)


def test_dantzig_plugin_meets_the_lassos_constraints_with_a_smaller_norm():
    X, y, *_ = draw(200, 30)
    lasso, dantzig = cs.Lasso("plugin").fit(X, y), cs.Dantzig().fit(X, y)
    scores = 2 * np.abs((X - X.mean(axis=0)).T @ (y - dantzig.predict(X)))
    assert np.max(scores / lasso.loadings_) == pytest.approx(lasso.penalty_)
    assert lasso.loadings_ @ np.abs(dantzig.coef_) <= lasso.loadings_ @ np.abs(lasso.coef_) + 1e-9


@SHAPES
@pytest.mark.parametrize("correlation", [0.3, 0.97])
@pytest.mark.parametrize("standardize", [True, False])
def test_scad_is_stationary_along_its_path(shape, correlation, standardize):
    X, y, weights, factors = draw(*shape, correlation=correlation)
    Z, r, sd = centred(X, y, weights)
    s, n = sd if standardize else np.ones(len(sd)), shape[0]
    path = cs.SCAD(standardize=standardize, penalty_factor=factors).path(X, y, sample_weight=weights)
    for level, coefs in zip(path.penalties, path.coefs, strict=True):
        t, size = level * factors / (2 * n), np.abs(s * coefs)
        slopes = 2 * n * s * np.where(size <= t, t, np.maximum(3.7 * t - size, 0) / 2.7)
        assert_stationary(2 * Z.T @ (r - Z @ coefs), coefs, slopes, level * s)
    alone = cs.SCAD(path.penalties[25], standardize=standardize, penalty_factor=factors).fit(X, y, weights)
    assert_close(alone.coef_, path.coefs[25], 1e-6)


def test_scad_on_orthogonal_columns_is_fan_and_lis_thresholding_rule():
    X = np.linalg.qr(np.column_stack([np.ones(50), np.random.default_rng(0).normal(size=(50, 4))]))[0][:, 1:]
    X *= np.sqrt(50)
    coefs = cs.SCAD(2 * 50).fit(X, X @ [0.5, -1.5, 3.0, 5.0]).coef_
    assert_close(coefs, [0, -0.5, (2.7 * 3 - 3.7) / 1.7, 5])


@pytest.mark.parametrize("gamma", [1, 2])
def test_adaptive_lasso_weights_by_least_squares(gamma):
    X, y, weights, factors = draw(80, 12)
    (Z, r, sd), b = centred(X, y, weights), cp.Variable(12)
    model = cs.AdaptiveLasso(3, gamma=gamma, penalty_factor=factors).fit(X, y, weights)
    pilot = np.linalg.lstsq(Z, r)[0]
    penalty = (factors * sd / np.abs(sd * pilot) ** gamma) @ cp.abs(b)
    assert_close(model.pilot_coef_, pilot)
    assert_close(model.coef_, minimiser(cp.sum_squares(r - Z @ b) + 3 * penalty, b), 1e-6)


@pytest.mark.parametrize("model", [cs.SCAD, cs.AdaptiveLasso])
@pytest.mark.parametrize("p", [20, 150])
def test_oracle_penalties_find_the_true_model_and_barely_shrink_it(model, p):
    rng = np.random.default_rng(1)
    X = cs.simulate.correlated_normals(400, p, 0.5, rng)
    y = X[:, [0, 1, 4]] @ [3, 1.5, 2] + rng.normal(size=400)
    fit, oracle = model("ebic").fit(X, y), cs.Ridge(0).fit(X[:, [0, 1, 4]], y)
    assert fit.selected_ == ["x0", "x1", "x4"]
    assert_close(fit.coef_[[0, 1, 4]], oracle.coef_, 0.01)


@pytest.mark.parametrize("method", ["lar", "lasso"])
def test_lars_knots_on_the_diabetes_data_are_scikit_learns(method):
    X, y = load_diabetes(return_X_y=True)
    alphas, _, coefs = linear_model.lars_path(X, y - y.mean(), method=method)
    path = cs.lars_path(X, y, method=method, standardize=False)
    assert_close(path.penalties, 2 * len(y) * alphas)
    assert_close(path.coefs, coefs.T)


@SHAPES
@pytest.mark.parametrize("seed", range(4))
def test_lars_keeps_active_correlations_equal_and_with_drops_is_the_lasso(shape, seed):
    X, y, weights, factors = draw(*shape, seed, 0.9)
    X[:, 5] = 2 * X[:, 0]
    Z, r, sd = centred(X, y, weights)
    options = {"sample_weight": weights, "penalty_factor": factors}
    path = cs.lars_path(X, y, **options)
    scores, bounds = 2 * np.abs((r - path.coefs @ Z.T) @ Z), np.outer(path.penalties, factors * sd)
    assert np.all(scores <= bounds + 1e-6)
    assert_close(scores[path.coefs != 0], bounds[path.coefs != 0])
    assert np.all(np.diff((path.coefs != 0).astype(int), axis=0) >= 0)
    between = cs.Lars(path.penalties[4:6].mean(), penalty_factor=factors).fit(X, y, weights)
    assert_close(between.coef_, path.coefs[4:6].mean(axis=0))
    knots = cs.lars_path(X, y, method="lasso", **options)
    assert_close(knots.predict(X)[:, :-1], cs.lasso_path(X, y, knots.penalties[:-1], **options).predict(X))


@pytest.mark.parametrize("model", LOW_LEVELS)
def test_units_origin_storage_and_order_do_not_matter(model):
    X, y, weights, _ = draw(90, 12)
    X[np.abs(X) < 1] = 0
    expected = model(LOW_LEVELS[model]).fit(X, y, weights).predict(X)
    rows, scales = np.random.default_rng(0).permutation(90), np.logspace(-12, 12, 12)
    for Z in (((X + 10) * scales)[:, ::-1], sparse.csr_array(X), sparse.csc_matrix(X)):
        assert_close(model(LOW_LEVELS[model]).fit(Z[rows], y[rows], 1e9 * weights[rows]).predict(Z), expected)


@pytest.mark.parametrize("model", LOW_LEVELS)
def test_zero_penalty_is_least_squares_and_constant_columns_get_zero(model):
    X, y, *_ = draw(70, 9)
    expected = np.linalg.lstsq(np.column_stack([X, np.ones(70)]), y)[0]
    fit = model(0).fit(np.column_stack([X, np.full(70, 0.1)]), y)
    assert_close([*fit.coef_, fit.intercept_], np.insert(expected, 9, 0), 1e-7)


@pytest.mark.parametrize("model", LOW_LEVELS)
def test_constant_outcome_or_columns_give_the_mean(model):
    X, y, *_ = draw(30, 4)
    assert_close(model().fit(X, np.full(30, 0.3)).predict(X), np.full(30, 0.3))
    assert_close(model().fit(np.ones((30, 2)), y).predict(X[:, :2]), np.full(30, y.mean()))


@pytest.mark.parametrize("model", [cs.Lasso, cs.SqrtLasso, cs.Dantzig])
def test_post_refits_the_selected_columns(model):
    X, y, *_ = draw(60, 12)
    used = model(20).fit(X, y).coef_ != 0
    assert 0 < used.sum() < 12
    assert_close(
        model(20, post=True).fit(X, y).predict(X), cs.Ridge(0).fit(X[:, used], y).predict(X[:, used])
    )


def test_default_path_runs_from_the_empty_model_to_one_percent():
    X, y, *_ = draw(60, 12)
    (Z, r, sd), path = centred(X, y, np.ones(60)), cs.lasso_path(X, y)
    assert_close(path.penalties, np.max(2 * np.abs(Z.T @ r) / sd) * np.geomspace(1, 0.01, 100))
    assert not path.coefs[0].any() and path.coefs[1].any()
    assert np.all(2 * np.abs((r - path.coefs @ Z.T) @ Z) <= 1.001 * np.outer(path.penalties, sd))


def test_path_keeps_the_order_of_the_penalties_given():
    X, y, *_ = draw(60, 12)
    path = cs.lasso_path(X, y, [5, 50, 5, 20])
    assert path.to_frame().index.tolist() == [5, 50, 5, 20]
    assert_close(path.predict(X).T, [cs.Lasso(level).fit(X, y).predict(X) for level in path.penalties])


def test_plugin_predictor_with_a_free_column_is_post_lasso_with_it_kept():
    X, y, weights, _ = draw(150, 20)
    fit = cs.Lasso("plugin", post=True, penalty_factor={"x0": 0}).fit(X, y, weights)
    expected = cs.post_lasso(outcome=y, keep=X[:, 0], controls=X[:, 1:], weights=weights)
    assert_close(fit.loadings_[1:], expected.steps["y"].loadings)
    assert_close([fit.intercept_, *fit.coef_[fit.coef_ != 0]], expected.params)
