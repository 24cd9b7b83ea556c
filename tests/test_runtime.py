"""Sharing the machine: memory limits, numba's cache, threads and Ctrl-C."""

import ast
import json
import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import causalshrink as cs
from causalshrink import runtime

PACKAGE = Path(cs.__file__).parent
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="memory limits are read on Linux only")


def python(*arguments, **environment):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"} | environment
    return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)


@on_linux
def test_oversized_jobs_are_refused_under_a_memory_cap():
    refusals = json.loads(python(Path(__file__).with_name("oversized.py")))
    assert refusals and {words: message for words, message in refusals.items() if words not in message} == {}


@on_linux
@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": "3000000000"}),
        ("0::/jobs/7/step", {"jobs/7/step/memory.max": "max", "jobs/7/memory.max": "3000000000"}),
        ("5:cpu:/a\n4:memory:/a\n0::/", {"memory/a/memory.limit_in_bytes": "3000000000"}),
    ],
)
def test_a_control_groups_limit_is_seen(tmp_path, membership, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership, "proc/self/statm": "9 7 2 0 0 0 0"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert runtime._room(tmp_path) == 3e9 - 5 * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize("setting", ["8GB", "nan", "-1"])
def test_a_bad_size_limit_is_named(monkeypatch, setting):
    monkeypatch.setenv("CAUSALSHRINK_MAX_GB", setting)
    with pytest.raises(cs.InputError, match="CAUSALSHRINK_MAX_GB"):
        cs.lasso_path([[0], [1]], [1, 2])


def test_kernels_run_where_no_cache_can_be_written():
    code = """
import tempfile, causalshrink as cs
def read_only(*args, **kwargs):
    raise PermissionError
tempfile.TemporaryFile = read_only  # This is how numba tries each folder.
[getattr(cs, name) for name in cs.__all__]
from causalshrink.solvers.gram_kernel import solve_levels
print(solve_levels.stats.cache_path, cs.ridge_path([[0.0], [1.0]], [1, 3], [0]).coefs.round(9).item())
"""
    assert python("-c", code).split() == ["None", "2.0"]


def test_a_cache_file_that_another_process_overwrote_is_not_run(tmp_path, monkeypatch):
    script = tmp_path / "first.py"
    script.write_text("""
import numpy as np
from causalshrink.runtime import kernel
@kernel()
def first(values):
    return values[0]
print(first(np.ones(1)), first(np.ones(1, np.int64)), sum(first.stats.cache_hits.values()))
""")
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    assert python(script).split() == ["1.0", "1", "0"]
    for_floats, for_integers = sorted(tmp_path.rglob("*.nbc"))
    for_floats.write_bytes(for_integers.read_bytes())
    assert python(script).split() == ["1.0", "1", "1"]


def test_no_kernel_uses_a_name_from_another_of_our_files():
    """numba would keep running the old code after an edit there, or after an upgrade."""
    kernels = 0
    for file in PACKAGE.rglob("*.py"):
        tree = ast.parse(file.read_text())
        imports = [n for n in ast.walk(tree) if isinstance(n, ast.ImportFrom) and "causalshrink" in n.module]
        foreign = {alias.asname or alias.name for node in imports for alias in node.names}
        for node in tree.body:
            if re.search(
                "kernel|jit|_inner|_inline", " ".join(map(ast.unparse, getattr(node, "decorator_list", [])))
            ):
                used = {n.id for line in node.body for n in ast.walk(line) if isinstance(n, ast.Name)}
                assert not used & foreign, f"{file.name}: {node.name}"
                kernels += 1
    assert kernels


def test_each_threads_fit_records_its_own_warnings():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 5)), rng.normal(size=60)
    together = threading.Barrier(4)

    class Waiting(cs.CrossValidation):
        def fit(self, *arguments):
            together.wait(60)
            return super().fit(*arguments)

    def fit(gaps):
        return cs.Lasso(Waiting(3)).fit(X, np.where(np.arange(60) < gaps, np.nan, y))

    with threadpool_limits(2), pytest.warns(cs.DroppedRowsWarning), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        models = list(pool.map(fit, range(2, 6)))
        assert threadpool_info()[: len(before)] == before
    for gaps, model in enumerate(models, 2):
        assert [message.split()[1] for message in model.warnings_] == [str(gaps)]
        np.testing.assert_allclose(model.coef_, cs.Lasso(cs.CrossValidation(3)).fit(X[gaps:], y[gaps:]).coef_)


@pytest.mark.skipif(os.cpu_count() < 2, reason="BLAS needs two cores to start with two threads")
@pytest.mark.parametrize(("n", "most"), [(200, 1), (300_000, 2)])
def test_only_a_small_cross_validation_leaves_the_threads_of_blas_asleep(n, most):
    rng, seen = np.random.default_rng(0), []

    class Watching(cs.CrossValidation):
        def choose(self, validation):
            seen.append((max(each["num_threads"] for each in threadpool_info()), runtime.thread_count()))
            return super().choose(validation)

    with threadpool_limits({"blas": 2, "openmp": 1}):
        cs.Lasso(Watching(3)).fit(rng.normal(size=(n, 10)), rng.normal(size=n))
    assert seen == [(most, 2)]


@pytest.mark.skipif(os.cpu_count() < 2, reason="BLAS needs two cores to start with two threads")
def test_overlapping_fits_give_back_the_thread_limits():
    code = """
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info, threadpool_limits
from causalshrink import runtime
def limits():
    return {each["num_threads"] for each in threadpool_info()}
first, second = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
for step in ("__enter__", "__exit__"):
    for thread in (first, second):
        for serial in (runtime.serial_blas, runtime.serial_lapack):
            thread.submit(getattr(serial, step)).result()
    print(*limits())
with threadpool_limits(1):
    print(*limits())
"""
    assert python("-c", code, OPENBLAS_NUM_THREADS="2").split() == ["1", "2", "1"]


def test_workers_start_no_threads_of_their_own():
    def inside(_):
        return runtime.thread_count(), max(
            each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"
        )

    with threadpool_limits(2):
        assert set(runtime.in_threads(inside, range(4))) == {(1, 1)}


def test_fits_in_threads_do_not_each_start_a_pool(monkeypatch):
    monkeypatch.setattr(runtime, "thread_count", lambda: 2)
    all_running = threading.Barrier(3, timeout=60)

    def first_waits(item):
        if item == 0:
            all_running.wait()
        return threading.get_ident()

    def ran_in_own_thread(_):
        return set(runtime.in_threads(first_waits, range(2))) == {threading.get_ident()}

    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(ran_in_own_thread, range(3))) == [False, True, True]


def test_workers_are_limited_where_each_thread_has_its_own_limit(monkeypatch):
    class LikeMKL(threading.local):
        num_threads = 2

        @contextmanager
        def limit(self, limits):
            before, self.num_threads = self.num_threads, limits
            yield
            self.num_threads = before

    blas = LikeMKL()
    controller = SimpleNamespace(lib_controllers=[blas], limit=blas.limit)
    monkeypatch.setattr(runtime, "_blas", lambda: (controller, controller))
    assert runtime.in_threads(lambda _: blas.num_threads, range(4)) == [1] * 4 and blas.num_threads == 2


@pytest.fixture
def ctrl_c():
    """What sends the signal. A shell starts its background jobs with it ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    signal.signal(signal.SIGINT, previous)


def poverty(X, y):
    return cs.poverty_map(**cs.simulate.census(areas=4, households=60, p=2).arguments, replications=20)


def predictor(model):
    return lambda X, y: model("cv").fit(X, y > 0 if "Logistic" in model.__name__ else y)


LONG = {
    model.__name__: predictor(model)
    for model in (cs.Lasso, cs.SqrtLasso, cs.SCAD, cs.Lars, cs.Dantzig, cs.GroupLasso, cs.LogisticLasso)
}


@pytest.mark.filterwarnings("ignore::causalshrink.InferenceWarning")
@pytest.mark.parametrize("fit", [*LONG.values(), poverty], ids=[*LONG, "poverty_map"])
def test_ctrl_c_stops_the_worker_threads(fit, monkeypatch, ctrl_c):
    """Each worker's job starts after the signal, and must end at a checkpoint rather than run its course."""
    outcomes, submit, first, ended = [], ThreadPoolExecutor.submit, threading.Lock(), threading.Event()

    def interrupted(job, *arguments):
        if first.acquire(blocking=False):
            ctrl_c()
        assert runtime._worker.stop.wait(60)
        try:
            job(*arguments)
            outcomes.append("finished")
        except KeyboardInterrupt:
            outcomes.append("stopped")
        ended.set()

    monkeypatch.setattr(ThreadPoolExecutor, "submit", lambda pool, *job: submit(pool, interrupted, *job))
    monkeypatch.setattr(runtime, "thread_count", lambda: 1 if hasattr(runtime._worker, "stop") else 2)
    monkeypatch.setattr("causalshrink.solvers.logit_family.TINY_CELLS", 0)
    x, before = cs.simulate.correlated_normals(60, 8), threadpool_info()
    with pytest.raises(KeyboardInterrupt):
        fit(x[:, 1:], x[:, 0])
    # The signal may come before the pool has noted its first thread, and so would wait for it.
    assert ended.wait(60)
    assert set(outcomes) == {"stopped"} and threadpool_info()[: len(before)] == before


def test_ctrl_c_does_not_wait_for_a_long_library_call(ctrl_c):
    released, ended = threading.Event(), []

    def work():
        ctrl_c()
        ended.append(released.wait(60))

    with pytest.raises(KeyboardInterrupt):
        runtime.interruptible(work)
    assert not ended
    released.set()
    assert runtime.interruptible(lambda: 7) == 7
