"""Each shortcut that saves passes over the data against the plain computation that it replaces."""

import numpy as np
import pytest
from reference import assert_close
from scipy import sparse

import causalshrink as cs
from causalshrink.design.pool import Pool
from causalshrink.design.projection import Projection
from causalshrink.design.qr import benign_triangle, orthonormal_basis
from causalshrink.sample.sources import local_design
from causalshrink.simulate import correlated_normals
from causalshrink.solvers.family import ElasticNetFamily
from causalshrink.solvers.regression import Columns, Regression
from causalshrink.tuning.rule import Context

FORMS = {"C": np.ascontiguousarray, "F": np.asfortranarray, "sparse": sparse.csr_array}


@pytest.fixture(params=[0, np.inf], ids=["kernel", "numpy"])
def with_and_without_kernels(request, monkeypatch):
    monkeypatch.setattr("causalshrink.design.dense._SMALL", request.param)


def centred(x, form):
    projection = Projection(len(x))
    return Columns(local_design(FORMS[form](x)).partial_out(projection), projection.root)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("density", [0.04, 1])
@pytest.mark.usefixtures("with_and_without_kernels")
def test_pool_returns_the_columns_asked_for(form, density):
    rng = np.random.default_rng(0)
    x = rng.normal(1, 1, (300, 80)) * (rng.random((300, 80)) < density)
    pool, x, chosen = Pool(centred(x, form).design), x - x.mean(axis=0), rng.random((2, 80)) < 0.4
    for step in range(40):
        chosen[step % 2] ^= rng.random(80) < 0.05
        index = np.flatnonzero(chosen[step % 2] & (rng.random(80) < 0.95))
        index = rng.permutation(index) if step % 7 == 0 else index
        design, positions = pool.holding(index[: 1 + 5 * (step % 3)])
        assert_close(design.to_dense()[:, positions], x[:, index[: 1 + 5 * (step % 3)]])
        assert_close(pool.gram(index), x[:, index].T @ x[:, index])


def test_a_growing_gram_matrix_obeys_the_size_limit(monkeypatch):
    pool = Pool(centred(np.random.default_rng(0).normal(size=(5, 400)), "C").design)
    monkeypatch.setenv("CAUSALSHRINK_MAX_GB", "0.0001")
    assert pool.gram(np.arange(100)).shape == (100, 100)
    with pytest.raises(cs.InputError, match="Gram matrix of 150 columns"):
        pool.gram(np.arange(150))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("count", [1, 2, 3, 7])
@pytest.mark.parametrize(("n", "p"), [(1, 9), (6, 2), (11, 9), (8, 13), (20_000, 6)])
@pytest.mark.usefixtures("with_and_without_kernels")
def test_fused_sums(form, count, n, p):
    rng = np.random.default_rng(n)
    x, vectors, weights = rng.normal(1, 1, (n + 1, p)), *rng.random((2, n + 1, count))
    sums, squares = centred(x, form).design.weighted_sums(vectors, weights)
    x = x - x.mean(axis=0)
    assert_close(sums, x.T @ vectors)
    assert_close(squares, x.T**2 @ weights)


@pytest.mark.parametrize("rule", [cs.Plugin(), cs.Plugin.hdm(post=False)], ids=["post", "lasso"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("correlation", [0.0, 0.9])
def test_looking_ahead_changes_no_plug_in_fit(rule, form, correlation):
    rng = np.random.default_rng(3)
    x = correlated_normals(150, 1300, correlation, rng)
    y = x[:, :40:5] @ rng.choice([-1, 1], 8) + rng.normal(size=150) * np.abs(x[:, 0])
    with_gram = centred(x, "C")
    with_gram.full_gram()
    ahead, plain = (
        rule.fit(ElasticNetFamily(), Regression(columns, y - y.mean()), Context())
        for columns in (centred(x, form), with_gram)
    )
    assert (ahead.passes, list(ahead.support)) == (plain.passes, list(plain.support))
    assert_close(ahead.coefs, plain.coefs)
    assert_close(ahead.loadings, plain.loadings)


@pytest.mark.parametrize("p", [40, 3800])
def test_several_treatments_equal_one_at_a_time(p):
    rng = np.random.default_rng(0)
    x = correlated_normals(200, p, 0.5, rng)
    d = x[:, :6] + rng.normal(size=(200, 6))
    y = d[:, :2] @ [2, 0.4] + x[:, 3] + rng.normal(size=200)
    together = cs.double_selection(outcome=y, treatment=d, controls=x, penalty=cs.Plugin())
    for j in range(6):
        others = np.hstack([x, np.delete(d, j, axis=1)])
        alone = cs.double_selection(outcome=y, treatment=d[:, j], controls=others, penalty=cs.Plugin())
        assert_close([together.params.iloc[j], together.bse.iloc[j]], [*alone.params, *alone.bse])


def test_a_gram_matrix_gives_the_r_factor_only_when_that_is_safe():
    x = np.random.default_rng(0).normal(size=(50, 4)) * [1e-9, 1, 1, 1e9]
    assert_close(np.abs(benign_triangle(x.T @ x) / x[0]), np.abs(np.linalg.qr(x, "r") / x[0]), 1e-12)
    x[:, 2] = x[:, 1] + 0.01 * x[:, 2]
    assert benign_triangle(x.T @ x) is None


@pytest.mark.parametrize("rows", [30, 500])
@pytest.mark.parametrize("kind", ["benign", "powers", "dummies", "zeros"])
def test_an_orthonormal_basis_spans_its_columns_to_rounding(kind, rows):
    rng = np.random.default_rng(0)
    x = {
        "benign": rng.normal(size=(rows, 12)) * np.logspace(-20, 20, 12),
        "powers": np.vander(rng.uniform(1, 2, rows), 9, increasing=True),
        "dummies": np.hstack([np.eye(4)[rng.permutation(rows) % 4] for _ in range(3)]),
        "zeros": np.zeros((rows, 3)),
    }[kind]
    basis, kept = orthonormal_basis(x)
    assert len(kept) == {"benign": 12, "powers": 9, "dummies": 10, "zeros": 0}[kind]
    assert np.all(np.abs(basis.T @ basis - np.eye(len(kept))) < 1e-13)
    assert np.all(np.abs(x - basis @ (basis.T @ x)) <= 1e-13 * np.abs(x).max(axis=0))
