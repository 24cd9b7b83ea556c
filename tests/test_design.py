"""One contract for every kind of design, checked against explicit dense algebra."""

import numpy as np
import pytest
from reference import assert_close
from scipy import sparse

from causalshrink.design.dense import DenseDesign
from causalshrink.design.factor import Factor
from causalshrink.design.projection import Projection
from causalshrink.design.span import Span
from causalshrink.sample.sample import read_sample

N, P = 90, 9
RNG = np.random.default_rng(0)
RAW = RNG.normal(size=(N, P)) * (RNG.random((N, P)) < 0.4) * np.logspace(-3, 3, P)
FIRST, SECOND = (Factor.from_codes(name, RNG.integers(0, levels, N)) for name, levels in [("a", 7), ("b", 3)])
WEIGHTS, KEEP = RNG.uniform(0.2, 3, N), RNG.normal(size=(N, 2))
RAW[:, 2] = 0.1
RAW[:, 4] += 1e4
RAW[:, 6] = 3 * FIRST.codes + KEEP[:, 0]


def dask_array(convert):
    import dask.array as da

    return (
        da.from_array(RAW, chunks=((31, 0, 1, 58), (4, 5)))
        .rechunk({1: -1} if convert is not np.asarray else {})
        .map_blocks(convert)
    )


def dask_frame():
    import dask.dataframe as dd
    import pandas as pd

    return dd.from_pandas(pd.DataFrame(RAW).add_prefix("x"), npartitions=4)


STORAGES = {
    "C": lambda: RAW,
    "F": lambda: np.asfortranarray(RAW),
    "strided": lambda: np.repeat(RAW, 2, axis=1)[:, ::2],
    "csr": lambda: sparse.csr_array(RAW),
    "csc": lambda: sparse.csc_matrix(RAW),
    "dask-dense": lambda: dask_array(np.asarray),
    "dask-sparse": lambda: dask_array(sparse.csr_matrix),
    "dask-frame": dask_frame,
}
PROJECTIONS = {
    "centred": {},
    "weights": {"weights": WEIGHTS},
    "keep": {"keep": KEEP},
    "effect": {"effects": [FIRST]},
    "everything": {"weights": WEIGHTS, "keep": KEEP, "effects": [FIRST, SECOND]},
}


@pytest.fixture(params=[(s, p) for s in STORAGES for p in PROJECTIONS], ids="-".join)
def pair(request):
    """A partialled-out design and the same matrix from least squares, both with unit-norm columns."""
    storage, options = STORAGES[request.param[0]], PROJECTIONS[request.param[1]]
    design = read_sample(None, outcome=WEIGHTS, controls=storage()).controls.design
    design = design.partial_out(Projection(N, **options))
    root = np.sqrt(options.get("weights", np.ones(N)) / np.mean(options.get("weights", 1)))[:, None]
    dummies = [factor.dummies().toarray() for factor in options.get("effects", [])]
    fixed = root * np.column_stack([np.ones(N), options.get("keep", np.empty((N, 0))), *dummies])
    centred = root * (RAW - RAW.mean(axis=0))
    expected = centred - fixed @ np.linalg.lstsq(fixed, centred)[0]
    live = np.flatnonzero(np.linalg.norm(expected, axis=0) > 1e-9)
    assert list(np.flatnonzero(design.sq_norms)) == list(live) and 2 not in live
    return design.take(live), expected[:, live], np.linalg.norm(expected[:, live], axis=0)


def test_products(pair):
    design, x, norms = pair
    rng = np.random.default_rng(1)
    coefs, vectors = rng.normal(size=(x.shape[1], 3)) / norms[:, None], rng.normal(size=(N, 6))
    unit, scale = x / norms, norms[:, None]
    assert_close(design.to_dense() / norms, unit)
    assert_close(design.sq_norms / norms**2, np.ones(len(norms)))
    assert_close(design.matmul(coefs), x @ coefs)
    assert_close(design.matmul(coefs[:, 0]), x @ coefs[:, 0])
    assert_close(design.rmatmul(vectors) / scale, unit.T @ vectors)
    assert_close(design.gram() / np.outer(norms, norms), unit.T @ unit)
    assert_close(design.row_squares(coefs), ((x @ coefs) ** 2).sum(axis=1))
    for k in (2, 6):
        assert_close(design.weighted_squares(vectors[:, :k] ** 2) / scale**2, unit.T**2 @ vectors[:, :k] ** 2)
    for groups in (FIRST, Factor.from_codes("pairs", np.arange(N) // 2)):
        sums = [groups.sums(unit * vector[:, None]) for vector in vectors.T[:2]]
        assert_close(design.group_squares(vectors[:, :2], groups) / scale**2, np.square(sums).sum(axis=1).T)


def test_transformations_and_factorisations(pair):
    design, x, norms = pair
    rows, columns, extra = np.arange(5, N, 2), np.array([5, 0, 3]), KEEP**2
    assert_close(
        design.rows(rows).take(columns).to_dense() / norms[columns], (x / norms)[np.ix_(rows, columns)]
    )
    assert_close(design.scale_rows(WEIGHTS).to_dense() / norms, WEIGHTS[:, None] * x / norms)
    joined = design.take(columns).beside(read_sample(None, outcome=WEIGHTS, controls=extra).controls.design)
    assert_close(joined.take(np.array([4, 1])).to_dense(), np.column_stack([extra[:, 1], x[:, 0]]))
    span = Span(design.beside(design.take(columns)), extra)
    assert list(span.redundant) == [len(norms) + k for k in range(3)]
    assert_close(span.coefs * norms[:, None], np.linalg.lstsq(x / norms, extra)[0])
    assert_close(span.leverage, np.diag((x / norms) @ np.linalg.pinv(x / norms)))
    whole, scale = np.hstack([x, extra]), np.append(norms, [1, 1])
    seen = []
    for batch, codes in design.map_groups(lambda *both: both, extra, FIRST):
        for code in np.unique(codes):
            ours, theirs = batch[codes == code] / scale, whole[FIRST.codes == code] / scale
            assert_close(ours.T @ ours, theirs.T @ theirs)
            seen.append(code)
    assert sorted(seen) == list(range(FIRST.levels))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("room", [1, 1e7])
def test_row_sets_are_the_rows_of_each_set(order, room, monkeypatch):
    monkeypatch.setattr("causalshrink.design.dense._MAX_DEALT_CELLS", room)
    rng = np.random.default_rng(1)
    x, fold = rng.normal(size=(N, P)), rng.integers(0, 7, N)
    centred = DenseDesign(np.asarray(x, order=order)).partial_out(Projection(N))
    sets = [np.flatnonzero(fold == k) for k in range(7)]
    for rows, part in zip(sets, centred.row_sets(sets), strict=True):
        assert_close(part.to_dense(), (x - x.mean(axis=0))[rows], 1e-12)
