"""What each estimator reads from Dask data, and what it brings to the client, as the guide states it."""

import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from reference import assert_close
from scipy import sparse

import causalshrink as cs
from causalshrink.tuning import leave_one_out

X, Z = [f"x{j}" for j in range(110)], [f"z{j}" for j in range(30)]
ROLES = {"outcome": "y", "treatment": "d", "controls": X[:40]}
PANEL = {"weights": "w", "absorb": "sector", "cluster": "region"}


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def frame():
    rng, n = np.random.default_rng(0), 1500
    frame = pd.DataFrame(rng.normal(size=(n, len(X + Z))), columns=X + Z)
    index = frame[X[:7]].sum(axis=1)
    d = index + frame.z0 + frame.z1 + rng.normal(size=n)
    groups = {"region": rng.integers(0, 30, n), "sector": rng.integers(0, 4, n)}
    y = d + index + rng.normal(size=n)
    return frame.assign(d=d, y=y, card=rng.random(n) < 0.1, w=rng.uniform(1, 2, n), **groups)


def passes(frame, fit):
    """How often the fit reads a partition: all of a role's columns, and only a few."""
    widths = []

    def read(_, columns=None):
        widths.append(len(columns or frame.columns))
        return frame[columns or frame.columns]

    fit(dd.from_map(read, [0], meta=frame[:0]))
    return sum(width >= len(Z) for width in widths), sum(width < len(Z) for width in widths)


@pytest.mark.filterwarnings("ignore::causalshrink.CausalShrinkWarning")
@pytest.mark.parametrize(
    ("name", "arguments", "most"),
    [
        ("ols", ROLES, (4, 0)),
        ("tsls", ROLES | {"instruments": Z[:2]}, (6, 4)),
        ("post_lasso", {"outcome": "y", "controls": X[:40]}, (3, 1)),
        ("double_selection", ROLES, (3, 2)),
        ("double_selection", ROLES | PANEL, (7, 5)),
        ("partialling_out", ROLES, (3, 4)),
        ("lasso_iv", ROLES | {"instruments": Z}, (14, 19)),
        ("ridge_iv", {"outcome": "y", "treatment": "d", "instruments": Z}, (14, 0)),
        ("ridge_att", ROLES | {"treatment": "card"}, (5, 0)),
        ("ridge_att", ROLES | {"treatment": "card"} | PANEL, (7, 0)),
    ],
)
def test_passes_of_the_estimators(frame, name, arguments, most):
    full, narrow = passes(frame, lambda lazy: getattr(cs, name)(lazy, **arguments))
    assert 1 < full <= most[0] and narrow <= most[1]


@pytest.mark.filterwarnings("ignore::causalshrink.CausalShrinkWarning")
@pytest.mark.parametrize(
    ("model", "most"), [(cs.Ridge(), 5), (cs.Lasso(), 3), (cs.ElasticNet(), 3)], ids=repr
)
def test_passes_of_the_predictors(frame, model, most):
    assert 1 < passes(frame, lambda lazy: model.fit(lazy[X[:40]], lazy.y))[0] <= most


def test_passes_of_the_att_on_data_too_large_for_leave_one_out(frame, monkeypatch):
    monkeypatch.setattr(leave_one_out, "leverages_are_cheap", lambda n, p: False)
    assert passes(frame, lambda lazy: cs.ridge_att(lazy, **ROLES | {"treatment": "card"})) == (5, 0)


def test_many_collected_columns_are_announced_and_too_many_refused(frame):
    lazy, roles = dd.from_pandas(frame, npartitions=2), {"outcome": "y", "treatment": "d"}
    assert not cs.ridge_iv(lazy, **roles, instruments=Z[:3], controls=X[:20]).warnings
    with pytest.warns(cs.CausalShrinkWarning, match="21 columns of the Dask data come to the client"):
        cs.ridge_iv(lazy, **roles, instruments=Z[:3], controls=X[:21])
    with pytest.raises(cs.InputError, match=r"110 columns to the client.*ridge_iv"):
        cs.ridge_iv(lazy, **roles, instruments=Z[:3], controls=X)
    for keep in (X, lazy[X], lazy[X].to_dask_array()):
        with pytest.warns(cs.CausalShrinkWarning, match=r"110 columns .* client.*keep= is always held"):
            cs.ols(lazy, **roles, keep=keep)


def test_a_fit_without_a_cluster_leaves_the_settings_that_one_needs():
    code = (
        "import dask, dask.array as da, numpy as np, causalshrink as cs; x = np.random.normal(size=(50, 5));"
        "cs.ols(outcome=x[:, 0], treatment=x[:, 1], controls=da.from_array(x[:, 2:], chunks=25));"
        "import distributed; dask.config.get('distributed.comm');"
        "assert dask.config.get('distributed.admin.large-graph-warning-threshold') != '1 TB'"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("spread", [0, 1], ids=["forecast holds", "forecast fails"])
def test_forecast_loadings_leave_every_step_of_the_lassos_unchanged(frame, spread):
    noise = np.random.default_rng(1).normal(size=len(frame)) * np.exp(spread * frame.x9)
    frame = frame.assign(y=frame[X[:20]] @ np.geomspace(1, 0.02, 20) + noise)
    arguments = {"outcome": "y", "treatment": "d", "controls": X, "penalty": cs.Plugin()}
    ours, expected = (cs.double_selection(each, **arguments) for each in (dd.from_pandas(frame, 2), frame))
    for name, step in expected.steps.items():
        assert (ours.steps[name].selected, ours.steps[name].passes) == (step.selected, step.passes)
        assert_close(ours.steps[name].loadings, step.loadings)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_ridge_on_more_columns_than_rows(convert):
    rng = np.random.default_rng(0)
    x, y = 1.0 * (rng.random((90, 300)) < 0.1), rng.normal(size=90)
    roles = {"outcome": y + x[:, :9].sum(axis=1), "treatment": np.arange(90) % 4 == 0, "weights": 1 + y**2}
    lazy = da.from_array(x, chunks=((40, 0, 50), -1)).map_blocks(convert)
    ours, expected = (cs.ridge_att(**roles, controls=each) for each in (lazy, x))
    assert_close(ours.comparison, expected.comparison, 1e-6)


def test_sparse_blocks_that_dask_takes_to_be_dense(frame):
    counts, roles = (frame[X[:6]] > 1).to_numpy() * 2, {"outcome": frame.y, "treatment": frame.d}
    lazy = da.from_delayed(dask.delayed(sparse.coo_matrix)(counts), counts.shape, dtype=int)
    assert_close(cs.ols(**roles, controls=lazy).bse, cs.ols(**roles, controls=counts).bse)
