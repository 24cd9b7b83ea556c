"""What must not change an answer, for every estimator."""

import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from reference import assert_close
from scipy import sparse
from threadpoolctl import threadpool_info, threadpool_limits

import causalshrink as cs
from causalshrink.runtime import thread_count

pytestmark = pytest.mark.filterwarnings("ignore::causalshrink.CausalShrinkWarning")
X, Z = [f"x{j}" for j in range(12)], ["z0", "z1", "z2"]
CALLS = {
    "ols": (cs.ols, {"treatment": "d"}),
    "post_lasso": (cs.post_lasso, {}),
    "double_selection": (cs.double_selection, {"treatment": ["d", "d2"]}),
    "double_selection, cv": (cs.double_selection, {"treatment": "d", "penalty": "cv"}),
    "partialling_out": (cs.partialling_out, {"treatment": "d"}),
    "partialling_out, folds": (cs.partialling_out, {"treatment": "d", "folds": 3}),
    "tsls": (cs.tsls, {"treatment": "d", "instruments": Z}),
    "lasso_iv": (cs.lasso_iv, {"treatment": "d", "instruments": Z}),
    "ridge_iv": (cs.ridge_iv, {"treatment": "d", "instruments": Z}),
    "ridge_att": (cs.ridge_att, {"treatment": "treated"}),
    "lasso_ate": (cs.lasso_ate, {"treatment": "treated"}),
}


@pytest.fixture(params=CALLS)
def estimator(request):
    return CALLS[request.param]


@pytest.fixture(
    params=[{}, {"weights": "w", "cluster": "unit", "keep": "x11"}], ids=["plain", "weighted clusters"]
)
def run(request, estimator):
    def run(frame, **changes):
        return estimator[0](
            frame, **{"outcome": "y", "controls": X[:11], **estimator[1], **request.param} | changes
        )

    return run


def assert_same(first, second, tolerance=1e-8):
    shared = [name for name in first.params.index if name != "Intercept"]
    assert set(first.selected) == set(second.selected)
    assert_close(second.params[shared], first.params[shared], tolerance)
    assert_close(second.bse[shared], first.bse[shared], tolerance)


def test_shifts_scales_and_orders(panel, run):
    rng, untouched = np.random.default_rng(0), panel.copy()
    fit = run(panel)
    pd.testing.assert_frame_equal(panel, untouched)
    scales = pd.Series(10.0 ** rng.integers(-12, 13, 12), X)
    moved = panel.assign(
        w=panel.w * 2e11, y=panel.y + 50, **((panel[X] + 1000 * rng.normal(size=12)) * scales)
    )
    other = run(moved.sample(frac=1, random_state=1), controls=list(rng.permutation(X[:11])))
    names = [name for name in fit.params.index if name != "Intercept"]
    units = scales.reindex(names, fill_value=1.0)
    assert set(other.selected) == set(fit.selected)
    assert_close(other.params[names] * units, fit.params[names])
    assert_close(other.bse[names] * units, fit.bse[names])
    assert pickle.loads(pickle.dumps(fit)).summary() == fit.summary()


@pytest.mark.parametrize("convert", [sparse.csr_matrix, sparse.csc_array, np.asfortranarray])
def test_storage(panel, run, convert):
    x = np.where(np.abs(panel[X[:11]]) > 0.6, panel[X[:11]], 0).copy(order="C")
    stored, before = convert(x), x.copy()
    assert_same(run(panel, controls=x), run(panel, controls=stored))
    assert np.array_equal(x, before) and np.array_equal(sparse.coo_array(stored).toarray(), before)


@pytest.mark.parametrize("cluster", [None, "unit"])
def test_absorbed_effects_equal_dummies(panel, estimator, cluster):
    arguments = {"outcome": "y", "controls": X, "weights": "w", "cluster": cluster, **estimator[1]}
    if estimator[0] is cs.lasso_ate:
        with pytest.raises(cs.InputError, match="absorb"):
            cs.lasso_ate(panel, **arguments, absorb="year")
        return
    assert_same(
        estimator[0](panel, **arguments, absorb=["year", "sector"]),
        estimator[0](panel, **arguments, keep="C(year) + C(sector)"),
    )


def test_fits_in_parallel_threads_do_not_disturb_each_other(panel):
    frames = [panel.assign(x5=panel.x5.mask(panel.index < k)) for k in range(4)]
    jobs = [
        (frame, *CALLS[name])
        for frame in frames
        for name in ("double_selection, cv", "ridge_att", "lasso_iv")
    ]

    def fit(job):
        return job[1](job[0], outcome="y", controls="x0 * x1 + x2 + x5", **job[2]).summary()

    before = [library["num_threads"] for library in threadpool_info()]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fit, jobs)) == [fit(job) for job in jobs]
    assert [library["num_threads"] for library in threadpool_info()][: len(before)] == before


def test_thread_limits_are_honoured():
    from joblib import Parallel, cpu_count, delayed

    def inside():
        import numpy  # noqa: F401

        return thread_count()

    with threadpool_limits(1):
        assert thread_count() == 1
    assert Parallel(cpu_count())(delayed(inside)() for _ in range(2)) == [1, 1]


def test_ctrl_c_stops_a_long_fit():
    x = cs.simulate.correlated_normals(600, 1500, 0.9)
    cs.ElasticNet().fit(x[:50, 1:20], x[:50, 0])
    interrupt = threading.Timer(0.3, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT])
    # A shell starts its background jobs with this signal ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            interrupt.start()
            cs.ElasticNet(cs.CrossValidation(30)).fit(x[:, 1:], np.sin(x[:, 0] * 50))
    finally:
        interrupt.cancel()
        signal.signal(signal.SIGINT, previous)
