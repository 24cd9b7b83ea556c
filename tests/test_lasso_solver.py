"""The lasso solver against its optimality conditions and closed forms."""

import numpy as np
import pytest
from reference import assert_close
from scipy import sparse

import causalshrink as cs
from causalshrink.design.projection import Projection
from causalshrink.errors import ConvergenceError
from causalshrink.sample.sources import local_design
from causalshrink.simulate import correlated_normals
from causalshrink.solvers import lasso, row_kernel
from causalshrink.solvers.regression import Columns, Regression
from causalshrink.solvers.rows import Rows


def duplicated(rng):
    x = rng.normal(size=(30, 40))
    return np.hstack([x, -x, x[:, :20] + x[:, 20:], np.ones((30, 1))])


def interactions(rng):
    dummies = np.hstack([np.eye(k)[rng.integers(0, k, 400)] for k in (2, 3, 5, 12)])
    return sparse.csr_array((dummies[:, :, None] * dummies[:, None, :]).reshape(400, -1))


DESIGNS = {
    "tall": lambda rng: correlated_normals(300, 60, 0.5, rng),
    "wide": lambda rng: correlated_normals(60, 1800, 0.95, rng),
    "duplicated": duplicated,
    "tiny dummies": lambda rng: (rng.random((10, 200)) < 0.3) * 1.0,
    "polynomials": lambda rng: np.vander(rng.random(100), 20),
    "scales": lambda rng: rng.normal(size=(80, 50)) * np.logspace(-12, 12, 50),
    "sparse": lambda rng: sparse.random_array((1500, 900), density=0.01, format="csr", rng=rng),
    "sparse interactions": interactions,
}


def problem(name, seed, gram):
    rng = np.random.default_rng(seed)
    x = DESIGNS[name](rng)
    n = x.shape[0]
    projection = (
        Projection(n, rng.uniform(0.5, 2, n), keep=rng.normal(size=(n, 1))) if seed % 2 else Projection(n)
    )
    columns = Columns(local_design(x).partial_out(projection), projection.root)
    if gram:
        columns.full_gram()
    signal = columns.design.matmul(
        rng.normal(size=columns.p) * (rng.random(columns.p) < 0.1) / np.where(columns.sd, columns.sd, np.inf)
    )
    return Regression(columns, projection.residualize((signal + rng.normal(size=n))[:, None])[:, 0])


def violation(regression, weights, levels, coefs, unit=None):
    x, live = (
        regression.columns.design.to_dense(),
        (regression.columns.sq_norms > 0) & np.isfinite(weights.l1),
    )
    assert not coefs[:, ~live].any()
    gradients = 2 * (regression.y - coefs @ x.T) @ x - 2 * levels[:, None] * weights.l2 * coefs
    bounds, gradients, coefs = np.outer(levels, weights.l1[live]), gradients[:, live], coefs[:, live]
    gaps = np.where(coefs != 0, np.abs(gradients - np.sign(coefs) * bounds), np.abs(gradients) - bounds)
    return np.max(gaps / np.outer(levels, (regression.columns.sd if unit is None else unit)[live]))


@pytest.mark.parametrize("ratio", [1.0, 0.4])
@pytest.mark.parametrize("gram", [False, True])
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("name", DESIGNS)
def test_optimality(name, seed, gram, ratio):
    regression = problem(name, seed, gram)
    sd = regression.columns.sd
    weights = lasso.Weights(ratio * sd, (1 - ratio) * sd**2)
    weights.l1[[0, 3]], weights.l2[0] = (0, np.inf), 0
    levels = lasso.largest_level(regression, weights) * np.geomspace(1, 1e-3, 30)
    path = lasso.solve_path(regression, weights, levels)
    assert violation(regression, weights, levels, path) <= 1e-3
    assert np.count_nonzero(path[0, 1:]) == 0 < np.count_nonzero(path[1, 1:])
    exact = lasso.solve(regression, weights, levels[20])
    assert violation(regression, weights, levels[20:21], exact[None]) <= 1e-8
    if ratio == 1:
        chosen = regression.columns.design.to_dense()[:, exact != 0] / sd[exact != 0]
        assert np.linalg.matrix_rank(chosen) == chosen.shape[1]


def test_orthogonal_columns_are_soft_thresholded():
    rng = np.random.default_rng(0)
    x, y = np.linalg.qr(rng.normal(size=(50, 20)))[0], rng.normal(size=50)
    coefs = lasso.solve(
        Regression(Columns(local_design(x), np.ones(50)), y), lasso.Weights.lasso(np.ones(20)), 1.0
    )
    assert_close(coefs, np.sign(x.T @ y) * np.maximum(np.abs(x.T @ y) - 0.5, 0), 1e-12)


@pytest.mark.parametrize("name", ["tall", "duplicated"])
def test_no_penalty_is_least_squares(name):
    regression = problem(name, 0, gram=False)
    x = regression.columns.design.to_dense()
    coefs = lasso.solve(regression, lasso.Weights.lasso(regression.columns.sd), 0.0)
    assert_close(x @ coefs, x @ np.linalg.lstsq(x, regression.y)[0])


def test_failure_is_loud(monkeypatch):
    def stuck(*arguments):
        arguments[-2][1] += 1000
        return 0

    monkeypatch.setattr(lasso, "solve_levels", stuck)
    regression = problem("tall", 0, gram=True)
    with pytest.raises(ConvergenceError, match="did not reach its optimum"):
        lasso.solve(regression, lasso.Weights.lasso(regression.columns.sd), 1.0)


@pytest.mark.parametrize("seed", range(8))
def test_a_single_precision_copy_of_each_column_leaves_the_fit_as_it_was(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(200, 40)) + 3
    both, y = np.hstack([x, x.astype(np.float32)]), x[:, :10].sum(axis=1) + 5 * rng.normal(size=200)
    alone = cs.lasso_path(x, y)
    assert_close(cs.lasso_path(both, y, alone.penalties).predict(both), alone.predict(x), 1e-6)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.3])
def test_exact_paths_factorise_supports_of_hundreds_among_duplicates(l1_ratio):
    rng = np.random.default_rng(0)
    x = np.tile(rng.normal(size=(400, 300)), 2)
    y = x[:, :200].sum(axis=1) + rng.normal(size=400)
    path = cs.elastic_net_path(x, y, l1_ratio=l1_ratio, exact=True)
    scaled, residuals = path.coefs * x.std(axis=0), y[:, None] - x @ path.coefs.T - path.intercepts
    pull = 2 * (residuals.T @ x) / x.std(axis=0) / path.penalties[:, None] - 2 * (1 - l1_ratio) * scaled
    assert np.count_nonzero(scaled[-1]) > 150 and np.abs(pull).max() < l1_ratio + 1e-8
    assert np.abs(pull - l1_ratio * np.sign(scaled))[scaled != 0].max() < 1e-8


WIDE = {
    "correlated": lambda rng: correlated_normals(70, 900, 0.95, rng),
    "dummies": lambda rng: np.hstack([np.eye(3)[rng.integers(0, 3, 90)] for _ in range(250)]),
    "copies": lambda rng: np.tile(rng.normal(size=(45, 150)), 4),
    "units": lambda rng: np.asfortranarray(rng.normal(5, 1, (33, 700)) * np.logspace(-30, 30, 700)),
}


@pytest.fixture
def swept_levels(monkeypatch):
    """The levels that the single-precision kernel was asked to solve, which may be on small working sets."""
    monkeypatch.setattr("causalshrink.solvers.rows._FEWEST_COLUMNS", 0)
    levels, settle = [], row_kernel.settle
    monkeypatch.setattr(row_kernel, "settle", lambda *task: levels.append(task[6]) or settle(*task))
    return levels


def wide_path_violation(name, seed, ratio, depth=0.01):
    rng = np.random.default_rng(seed)
    x = WIDE[name](rng)
    y = 1e40**seed * ((x / x.std(axis=0))[:, :30].sum(axis=1) + 3 * rng.normal(size=len(x)))
    projection = Projection(len(x), rng.uniform(0.5, 2, len(x)) if seed else None)
    columns = Columns(local_design(x).partial_out(projection), projection.root)
    regression, factors = (
        Regression(columns, projection.partial(y[:, None])[:, 0]),
        rng.uniform(1, 2, columns.p),
    )
    weights = lasso.Weights(ratio * factors * columns.sd * y.std(), (1 - ratio) * factors * columns.sd**2)
    levels = lasso.largest_level(regression, weights) * np.geomspace(1, depth, 100)
    coefs = lasso.solve_path(regression, weights, levels)
    return violation(regression, weights, levels, coefs, unit=weights.l1)


@pytest.mark.parametrize("ratio", [0.02, 0.2])
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("name", WIDE)
def test_wide_elastic_nets_swept_in_single_precision(name, seed, ratio, swept_levels):
    assert wide_path_violation(name, seed, ratio) < 1e-3
    assert len(set(swept_levels)) > 20


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("name", WIDE)
def test_large_lassos_swept_in_single_precision(name, seed, swept_levels, monkeypatch):
    monkeypatch.setattr("causalshrink.solvers.rows._FEWEST_LASSO_COLUMNS", 0)
    monkeypatch.setattr("causalshrink.solvers.rows._LASSO_COLUMNS_PER_SWEEP", 1)
    assert wide_path_violation(name, seed, 1.0) < 1e-3
    assert len(set(swept_levels)) > 20


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_held_rows_take_no_more_memory_than_was_checked(dtype):
    held = Rows(Columns(local_design(np.ones((32, 100))), np.ones(32)))
    held.hold(np.arange(10), np.ones(10), dtype)
    assert held._store.nbytes <= 32 * 10 * 8


def test_held_rows_follow_a_working_set_that_grows_and_shrinks():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(9, 60))
    held, scale, earlier = Rows(Columns(local_design(x), np.ones(9))), rng.uniform(1, 2, 60), []
    for size in [5, 9, 10, 30, 28, 55, 3, 60, 41, 44]:
        index = np.sort(rng.choice(60, size, replace=False))
        assert np.array_equal(held.hold(index, scale[index], np.float64), ~np.isin(index, earlier))
        assert_close(held.values[:, :9], (x / scale).T[index])
        assert not held.values[:, 9:].any()
        earlier = index


@pytest.mark.parametrize("name", WIDE)
def test_levels_too_low_for_single_precision_go_to_the_gram_solver(name, swept_levels):
    assert wide_path_violation(name, 0, 0.05, depth=1e-6) < 1e-3
    assert 1 > min(swept_levels) / max(swept_levels) > 1e-4


@pytest.mark.parametrize("patience", [1, 2, 4])
def test_slow_sweeps_hand_over_to_the_gram_solver(patience, swept_levels, monkeypatch):
    monkeypatch.setattr("causalshrink.solvers.rows._PATIENCE", patience)
    assert wide_path_violation("correlated", 0, 0.05) < 1e-3
    assert 0 < len(swept_levels) < 60


@pytest.mark.parametrize("seed", range(3))
def test_thousands_of_tiny_steps_on_near_copies_keep_to_the_tolerance(seed, swept_levels):
    rng = np.random.default_rng(seed)
    x = correlated_normals(40, 4000, 0.999, rng)
    y = x[:, :2000].sum(axis=1) + rng.normal(size=40)
    regression, sd = (
        Regression(Columns(local_design(x - x.mean(axis=0)), np.ones(40)), y - y.mean()),
        x.std(axis=0),
    )
    weights = lasso.Weights(0.01 * sd, 0.99 * sd**2)
    levels = lasso.largest_level(regression, weights) * np.geomspace(1, 2e-3, 120)
    coefs = lasso.solve_path(regression, weights, levels)
    assert violation(regression, weights, levels, coefs, unit=weights.l1) < 1e-3
    assert len(swept_levels) >= 120
