"""The estimators on a real cluster of worker processes, against the same data in memory."""

import os
import signal
import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from reference import assert_close
from scipy import sparse

import causalshrink as cs
from causalshrink.design.distributed import DaskDesign

pytestmark = [
    pytest.mark.filterwarnings("ignore::causalshrink.CausalShrinkWarning"),
    pytest.mark.xdist_group("dask"),
]
X = [f"x{j}" for j in range(12)]
PANEL = {"weights": "w", "cluster": "region", "absorb": "sector"}


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def messy(panel):
    """Clusters span partitions, values are missing, and one level occurs only in the last rows."""
    frame = panel.sample(frac=1, random_state=0).reset_index(drop=True)
    frame["kind"] = np.where(frame.index > 330, "late", np.where(frame.x5 > 0, "high", "low"))
    frame.loc[[3, 200], "x4"], frame.loc[77, "y"], frame.loc[150, "kind"] = np.nan, np.nan, None
    return frame


def parquet(frame, folder, cuts):
    for k, rows in enumerate(np.split(np.arange(len(frame)), cuts)):
        frame.iloc[rows].to_parquet(folder / f"part.{k}.parquet", index=False)
    return dd.read_parquet(folder)


def assert_same(ours, expected):
    assert ours.nobs == expected.nobs and ours.selected == expected.selected
    assert_close(ours.params, expected.params, 1e-6)
    assert_close(ours.bse, expected.bse, 1e-6)
    assert_close(ours.df.clip(upper=1e9), expected.df.clip(upper=1e9), 1e-6)


CALLS = {
    "ols": {"treatment": ["d", "d2"], "controls": X},
    "post_lasso": {"controls": X, "keep": "d"},
    "double_selection": {"treatment": "d", "controls": "x0 * x1 + x2 + x4 + kind + I(x3**2) + C(year):x6"},
    "partialling_out": {"treatment": "d", "controls": X, "folds": 2},
    "tsls": {"treatment": "d", "controls": X, "instruments": "z0 + z1"},
    "lasso_iv": {"treatment": "d", "controls": X, "instruments": ["z0", "z1", "z2"]},
    "ridge_iv": {"treatment": "d", "keep": "x0", "instruments": ["z0", "z1", "z2"]},
    "ridge_att": {"treatment": "treated", "controls": X},
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(
    ("cuts", "options"), [([120, 250], {}), ([0, 1, 200, 200], PANEL)], ids=["plain", "panel"]
)
def test_frames_equal_memory(messy, tmp_path, name, cuts, options):
    estimator, arguments = getattr(cs, name), {"outcome": "y", **CALLS[name], **options}
    assert_same(estimator(parquet(messy, tmp_path, cuts), **arguments), estimator(messy, **arguments))


def test_several_treatments_two_effects_and_two_way_clusters(messy, tmp_path):
    arguments = {"outcome": "y", "treatment": ["d", "d2"], "controls": ". - kind - sector", "keep": "z0"}
    arguments |= {"absorb": ["unit", "year"], "cluster": ["region", "year"]}
    assert_same(
        cs.double_selection(parquet(messy, tmp_path, [90]), **arguments),
        cs.double_selection(messy, **arguments),
    )


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_arrays_equal_memory(panel, convert):
    x = np.where(np.abs(panel[X]) > 0.7, panel[X], 0)
    roles = {
        "treatment": panel.d.to_numpy(),
        "cluster": panel.region.to_numpy(),
        "penalty": cs.CrossValidation(3),
    }
    lazy = da.from_array(x, chunks=(130, -1)).map_blocks(convert)
    fit = cs.double_selection(outcome=da.from_array(panel.y.to_numpy(), chunks=77), controls=lazy, **roles)
    assert_same(fit, cs.double_selection(outcome=panel.y.to_numpy(), controls=x, **roles))


@pytest.mark.parametrize(
    "model", [cs.Ridge(), cs.Lasso(), cs.Lasso(penalty="plugin", post=True), cs.ElasticNet()], ids=repr
)
def test_predictors_equal_memory(panel, model):
    expected = model.fit(panel[X], panel.y, sample_weight=panel.w)
    coefs, penalty, predictions = expected.coef_, expected.penalty_, expected.predict(panel[X])
    lazy = dd.from_pandas(panel, npartitions=3)
    model.fit(lazy[X], lazy.y, sample_weight=lazy.w)
    assert_close(model.penalty_, penalty, 1e-6)
    assert_close(model.coef_, coefs, 1e-6)
    assert_close(np.asarray(model.predict(lazy[X])), predictions, 1e-6)


def test_wide_sparse_blocks_are_solved_matrix_free(monkeypatch):
    monkeypatch.setattr(DaskDesign, "gram", lambda self: pytest.fail("a Gram matrix was formed"))
    rng = np.random.default_rng(0)
    x = sparse.csr_matrix(sparse.random_array((9000, 9000), density=3e-4, rng=rng))
    y = x @ rng.normal(size=9000) + rng.normal(size=9000)
    lazy = da.from_array(x, chunks=(5000, -1), asarray=False)
    roles = {"outcome": y, "treatment": np.arange(9000) % 90 == 0, "penalty": 1e6}
    assert_same(cs.ridge_att(**roles, controls=lazy), cs.ridge_att(**roles, controls=x))


def test_a_worker_killed_in_the_middle_of_a_fit(panel, client, tmp_path):
    def count_reads_and_die_once(partition):
        with (tmp_path / "reads").open("a") as log:
            log.write(".")
        if (tmp_path / "reads").stat().st_size >= 10 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return partition

    lazy = dd.from_pandas(panel, npartitions=4).map_partitions(count_reads_and_die_once, meta=panel[:0])
    arguments = {"outcome": "y", "treatment": "d", "controls": X, **PANEL}
    assert_same(cs.double_selection(lazy, **arguments), cs.double_selection(panel, **arguments))
    assert (tmp_path / "killed").exists()
    client.wait_for_workers(2, timeout=60)


def test_what_is_not_supported_is_refused_by_name(panel):
    lazy, roles = dd.from_pandas(panel, npartitions=2), {"outcome": "y", "treatment": "d"}
    with pytest.raises(cs.InputError, match=r"learner=.*Dask"):
        cs.partialling_out(lazy, **roles, controls=X, learner=cs.Ridge())
    for term in ("poly(x0, 2)", "I(x0 - x0.mean())"):
        with pytest.raises(cs.InputError, match="depends on other rows"):
            cs.ols(lazy, **roles, controls=f"x1 + {term}")
    shuffling = lazy.map_partitions(lambda part: part.sample(frac=1), meta=panel[:0])
    with pytest.raises(cs.InputError, match="rows changed between two passes"):
        cs.ols(shuffling, **roles, controls=X)
    with pytest.raises(cs.InputError, match="index"):
        cs.ols(
            lazy, outcome=pd.Series(panel.y.to_numpy(), index=panel.index[::-1]), treatment="d", controls=X
        )


def test_dask_is_not_imported_for_other_data():
    code = (
        "import sys, numpy as np, causalshrink as cs; x = np.random.default_rng(0).normal(size=(50, 5));"
        "cs.double_selection(outcome=x[:, 0], treatment=x[:, 1], controls=x[:, 2:]);"
        "assert not {'dask', 'sklearn', 'matplotlib', 'statsmodels', 'formulaic'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
