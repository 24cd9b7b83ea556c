import numpy as np
import pytest
from reference import assert_close
from scipy import sparse

from causalshrink.design import sparse as sparse_design
from causalshrink.design import sparse_products
from causalshrink.design.factor import Factor
from causalshrink.design.projection import Projection


@pytest.fixture(autouse=True)
def small_matrices_use_the_kernels(monkeypatch):
    monkeypatch.setattr(sparse_design, "_THREADED_ENTRIES", 1)
    monkeypatch.setattr(sparse_products, "_BLOCK_ROWS", 17)
    monkeypatch.setattr(sparse_products, "thread_count", lambda: 3)


@pytest.mark.parametrize("count", [1, 2, 3, 13])
@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("removed", ["nothing", "mean", "effects"])
@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_array])
def test_kernels_equal_dense_algebra(count, binary, removed, layout):
    rng = np.random.default_rng(count)
    x = (rng.random((120, 30)) < 0.2) * (1.0 if binary else rng.normal(size=(120, 30)))
    x[:4] = x[-3:] = x[:, 5] = 0
    design = sparse_design.SparseDesign(layout(x))
    if removed != "nothing":
        effects = [Factor.from_codes("g", np.arange(120) % 7)] if removed == "effects" else []
        projection = Projection(120, effects=effects)
        design, x = design.partial_out(projection), projection.partial(x)
    rows = np.flatnonzero(rng.random(120) < 0.9)
    design, x = design.rows(rows), x[rows]
    coefs, vectors = rng.normal(size=(30, count)), rng.random((len(x), count))
    assert_close(design.to_dense(), x, 1e-13)
    assert_close(design.matmul(coefs), x @ coefs, 1e-13)
    assert_close(design.matmul(coefs[:, 0]), x @ coefs[:, 0], 1e-13)
    assert_close(design.rmatmul(vectors), x.T @ vectors, 1e-13)
    assert_close(design.weighted_squares(vectors), np.square(x).T @ vectors, 1e-13)
    assert_close(design.gram_product(coefs), x.T @ x @ coefs, 1e-13)
    assert_close(design.gram_product(coefs, vectors < 0.7), x.T @ (x @ coefs * (vectors < 0.7)), 1e-13)
