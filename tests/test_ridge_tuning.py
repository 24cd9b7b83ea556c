import numpy as np
import pytest
from reference import assert_close, cases, load
from scipy import sparse

import causalshrink as cs
from causalshrink.design.dense import DenseDesign
from causalshrink.design.factor import Factor
from causalshrink.design.projection import Projection
from causalshrink.design.sparse import SparseDesign
from causalshrink.solvers import krylov
from causalshrink.solvers.family import ElasticNetFamily
from causalshrink.solvers.regression import Columns, Regression
from causalshrink.solvers.ridge_family import RidgeFamily, matrix_free
from causalshrink.tuning.rule import Context


def regression(x, y, weights=None):
    projection = Projection(len(y), weights)
    design = SparseDesign(x) if sparse.issparse(x) else DenseDesign(x.copy())
    return Regression(
        Columns(design.partial_out(projection), projection.root), projection.partial(y[:, None])[:, 0]
    )


def refitted_errors(x, y, weights, penalties):
    """Each row's error from a weighted ridge on the other rows, with a free intercept."""
    full, errors = np.column_stack([np.ones(len(y)), x]), []
    for i in range(len(y)):
        w = np.where(np.arange(len(y)) == i, 0, weights)
        coefs = np.linalg.solve(full.T * w @ full + np.diag([0, *penalties]), full.T @ (w * y))
        errors.append(y[i] - full[i] @ coefs)
    return np.array(errors)


def nested_dummies(n=1500, seed=0):
    """Three nested factors of very unequal sizes and one crossed: rank-deficient and ill-conditioned."""
    rng = np.random.default_rng(seed)
    fine = np.minimum(rng.zipf(1.3, n), 150) - 1
    factors = [fine, fine // 5, fine // 25, (fine + (rng.random(n) < 0.03)) % 40]
    x = sparse.hstack([Factor.from_codes("f", codes).dummies() for codes in factors], format="csr")
    return x, x @ rng.normal(size=x.shape[1]) + rng.normal(size=n)


@pytest.mark.parametrize("p", [6, 70])
@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_leave_one_out_equals_refitting_without_each_row(p, free, store):
    rng = np.random.default_rng(p)
    x, weights = rng.normal(2, 1, (30, p)) * rng.uniform(0.1, 9, p), rng.uniform(0.3, 3, 30)
    y, weights = x[:, 0] + rng.normal(size=30), weights / weights.mean()
    factors = np.append(0.0 if free else 2.0, np.ones(p - 1))
    grid, problem = [300, 10, 0.01], regression(store(x), y, weights)
    fit = cs.LeaveOneOut(grid).fit(RidgeFamily(factors=factors), problem, Context())
    variances = np.diag(np.cov(x.T, aweights=weights, ddof=0))
    expected = [
        weights @ refitted_errors(x, y, weights, level * factors * variances) ** 2 / 30 for level in grid
    ]
    assert_close(fit.curve.values, expected)
    assert fit.level == grid[np.argmin(expected)]
    assert_close(fit.coefs, RidgeFamily(factors=factors).solve(problem, fit.level))


@pytest.mark.parametrize("rule", [cs.LeaveOneOut, cs.GCV])
def test_zero_penalty_on_a_wide_design_is_scored_as_the_limit(rule):
    rng = np.random.default_rng(1)
    problem = regression(rng.normal(size=(20, 50)), rng.normal(size=20))
    values = rule([1e-7, 0]).fit(RidgeFamily(), problem, Context()).curve.values
    assert values[1] == pytest.approx(values[0], rel=1e-6)
    assert values[1] > 0.1


@cases("lm_ridge")
def test_gcv_agrees_with_lm_ridge_once_the_intercept_is_counted(case):
    data, levels = load(case["data"]), np.array(case["options"]["lambdas"][::-1], dtype=float)
    x, n = data[case["x"]].to_numpy(float), len(data)
    problem = regression(x, data[case["y"]].to_numpy())
    assert_close(RidgeFamily().path(problem, levels)[::-1], case["expected"]["coef"])
    values = np.linalg.svd((x - x.mean(0)) / x.std(0), compute_uv=False)[:, None] ** 2
    trace = (values / (values + levels)).sum(axis=0)
    fit = cs.GCV(levels).fit(RidgeFamily(), problem, Context())
    assert_close((fit.curve.values / n * ((n - trace - 1) / (n - trace)) ** 2)[::-1], case["expected"]["gcv"])
    assert fit.level == 5


@pytest.mark.parametrize("rule", [cs.LeaveOneOut(), cs.GCV(), cs.CrossValidation(5)])
def test_grid_widens_past_its_edge(rule):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(200, 40))
    problem = regression(x, x.sum(axis=1) + 1e-3 * rng.normal(size=200))
    assert rule.fit(RidgeFamily(), problem, Context()).level < RidgeFamily().grid(problem).min() / 10


def test_leave_one_out_holds_out_whole_clusters_and_serves_the_lasso():
    rng = np.random.default_rng(3)
    x, codes = rng.normal(size=(24, 5)), np.arange(24) // 4
    problem, grid = regression(x, x[:, 0] + rng.normal(size=24)), [20, 3, 0.5]
    clustered = Context(clusters=(Factor.from_codes("g", codes),))
    for family, context, folds in [
        (RidgeFamily(), clustered, codes),
        (ElasticNetFamily(), Context(), np.arange(24)),
    ]:
        expected = cs.CrossValidation(folds, grid).fit(family, problem, context).curve.values
        assert_close(cs.LeaveOneOut(grid).fit(family, problem, context).curve.values, expected)
    with pytest.raises(cs.InputError, match="ignore cluster"):
        cs.GCV().fit(RidgeFamily(), problem, clustered)
    with pytest.raises(cs.InputError, match="ridge only"):
        cs.GCV().fit(ElasticNetFamily(), problem, Context())


def test_leave_one_out_refuses_a_design_too_large_to_factorise():
    problem = regression(sparse.eye_array(9000, format="csr"), np.arange(9000.0))
    with pytest.raises(cs.InputError, match="penalty='cv'"):
        cs.LeaveOneOut().fit(RidgeFamily(), problem, Context())


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("free", [False, True])
def test_matrix_free_agrees_with_the_factorisation_on_nested_dummies(monkeypatch, standardize, free):
    x, y = nested_dummies()
    weights, factors = np.random.default_rng(4).uniform(0.2, 5, len(y)), np.ones(x.shape[1])
    factors[:3] = 0 if free else 3, np.inf, 0.5
    family, levels = RidgeFamily(standardize=standardize, factors=factors), np.array([1e4, 30, 0.1])
    monkeypatch.setattr(SparseDesign, "factorised_width", 10)
    direct, iterative = regression(x.toarray(), y, weights), regression(x, y, weights)
    assert_close(family.path(iterative, levels), family.path(direct, levels), 1e-7)
    expected, fit = (
        cs.CrossValidation(10, levels).fit(family, each, Context()) for each in (direct, iterative)
    )
    assert matrix_free(iterative.columns) and not matrix_free(direct.columns)
    assert_close(fit.curve.values, expected.curve.values, 1e-5)
    assert_close(fit.coefs, expected.coefs, 1e-7)


def test_matrix_free_failure_is_loud(monkeypatch):
    monkeypatch.setattr(SparseDesign, "factorised_width", 10)
    monkeypatch.setattr(krylov, "MAX_ITERATIONS", 3)
    with pytest.raises(cs.ConvergenceError, match="larger penalty"):
        RidgeFamily().solve(regression(*nested_dummies()), 0.1)


@pytest.mark.parametrize("gap", [0, 1e-8])
def test_a_zero_penalty_drops_exact_dependence_and_keeps_a_near_one(gap):
    rng = np.random.default_rng(0)
    X = np.hstack([rng.normal(size=(200, 3)), np.eye(4)[rng.integers(0, 4, 200)]])
    X[:, -1] += gap * rng.normal(size=200)
    y, scaled = rng.normal(size=200), (X - X.mean(axis=0)) / X.std(axis=0)
    shortest = np.linalg.lstsq(scaled, y - y.mean(), rcond=1e-12)[0]
    assert_close(cs.Ridge(0).fit(X, y).coef_, shortest / X.std(axis=0), 1e-5 if gap else 1e-10)
