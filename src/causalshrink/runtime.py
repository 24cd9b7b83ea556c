"""How a fit shares the machine: memory, compiled code, threads and the progress bar."""

import contextvars
import functools
import math
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from causalshrink.errors import InputError, recording

# Asking the system takes longer than filling a matrix that is much smaller than this.
_UNCHECKED_GB = 0.05
_worker = threading.local()
_pool_in_use = threading.Lock()


def within_limit(cells: float) -> bool:
    """Whether so many float64 cells are within the limit on one matrix."""
    return cells * 8 / 1e9 <= _limit()


def check_size(cells: float, what: str, remedy: str) -> None:
    """Refuse to allocate more float64 cells than the limit on one matrix, or the system, allows."""
    needed, limit = cells * 8 / 1e9, _limit()
    if needed > limit:
        raise InputError(
            f"{what} would need {needed:,.1f} GB, past the limit of {limit:g} GB for one "
            f"matrix. {remedy} The environment variable CAUSALSHRINK_MAX_GB sets the limit."
        )
    if needed > _UNCHECKED_GB and needed > (room := max(_room() / 1e9, 0)):
        raise InputError(
            f"{what} would need {needed:,.2f} GB, but this process's memory limit (from ulimit, a container "
            f"or a job scheduler) leaves {room:,.2f} GB. {remedy}"
        )


def _limit() -> float:
    setting = os.environ.get("CAUSALSHRINK_MAX_GB", "4")
    with suppress(ValueError):
        if float(setting) > 0:
            return float(setting)
    raise InputError(f"CAUSALSHRINK_MAX_GB={setting!r} is not valid; set it to a number of gigabytes.")


def _room(root: Path = Path("/")) -> float:
    """The bytes left under Linux's limits on this process. Past a control group's, it would be killed."""
    if not (root / "proc/self/statm").exists():
        return math.inf
    import resource

    pages = map(int, (root / "proc/self/statm").read_text().split())
    mapped, resident, shared, _, _, data, _ = (count * resource.getpagesize() for count in pages)
    caps = [(cap, resident - shared) for cap in _group_limits(root)]
    for kind, used in ((resource.RLIMIT_AS, mapped), (resource.RLIMIT_DATA, data)):
        if (cap := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            caps.append((cap, used))
    return min((cap - used for cap, used in caps), default=math.inf)


def _group_limits(root: Path) -> Iterator[int]:
    """The memory limits of this process's control group and its ancestors, in either version's layout."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):
                own = Path(group.lstrip("/"))
                for file in (root / "sys/fs/cgroup" / controller / at / name for at in (own, *own.parents)):
                    if file.exists() and (text := file.read_text().strip()).isdigit():
                        yield int(text)


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """numba's `njit` for an inner loop: it releases the interpreter lock, and is cached on disk.

    The cache is renewed only when the kernel's own file changes, so all that it calls belongs there.
    """
    from numba import njit

    # No kernel is passed to another as a value, so that entry point need not be compiled.
    options |= {"nogil": True, "no_cfunc_wrapper": True}

    def compiled(function: Callable[..., Any]) -> Any:
        try:
            dispatcher = njit(cache=True, **options)(function)
        except RuntimeError:  # numba found no folder to write to, as in a read-only container.
            return njit(**options)(function)
        with suppress(AttributeError):  # These names are numba's own, and absent if compiling is off.
            dispatcher._cache._cache_file = _LabelledCache(dispatcher._cache._cache_file)
        return dispatcher

    return compiled


def lapack_routine(name: str, arguments: int) -> Any:
    """A routine of SciPy's LAPACK for a kernel to call, with the address of each argument."""
    from llvmlite import binding
    from numba import types
    from numba.extending import get_cython_function_address

    # numba can cache a call to a named symbol, but not one to an address.
    symbol = f"causalshrink_{name}"
    binding.add_symbol(symbol, get_cython_function_address("scipy.linalg.cython_lapack", name))
    return types.ExternalFunction(symbol, types.void(*[types.uintp] * arguments))


class _LabelledCache:
    """numba's cache files, each holding what it was compiled for, so that a wrong one is compiled again.

    Two processes that compile different signatures at once can pick the same file name. numba would
    then run one's machine code on the other's arguments, in every later process too.
    """

    def __init__(self, files: Any) -> None:
        self._files, self.flush = files, files.flush

    def save(self, key: Any, code: Any) -> None:
        self._files.save(("labelled", key), (key, code))

    def load(self, key: Any) -> Any:
        stored = self._files.load(("labelled", key))
        return stored[1] if stored and stored[0] == key else None


@functools.cache
def _blas() -> tuple[Any, Any]:
    """Controllers of NumPy's BLAS, and of the second copy that SciPy's wheels bring, if there is one."""
    import scipy.linalg  # noqa: F401
    from threadpoolctl import ThreadpoolController

    libraries = ThreadpoolController().select(user_api="blas")
    files = [each.filepath for each in libraries.lib_controllers]
    second = [file for file in files if os.path.dirname(file).endswith(("scipy.libs", "scipy/.dylibs"))]
    first = [file for file in files if file not in second]
    return libraries.select(filepath=first), libraries.select(filepath=second)


class _Serial:
    """Holds one of the two BLAS copies to a single thread, unless it is held there already.

    A limit may be process-wide (OpenBLAS) or apply to one thread (MKL, OpenMP), and threadpoolctl lets
    only one thread at a time change the first kind. So only the thread that lowered a limit restores it.
    """

    def __init__(self, copy: int) -> None:
        self._copy, self._lock = copy, threading.Lock()
        self._local = threading.local()
        self._lowered_from: list[int] = []

    def _current(self) -> int:
        return min((each.num_threads for each in _blas()[self._copy].lib_controllers), default=1)

    def threads(self) -> int:
        """The limit as it would be without us."""
        with self._lock:
            return min(self._lowered_from or [self._current()])

    def __enter__(self) -> None:
        with self._lock, ExitStack() as undo:
            if (before := self._current()) > 1:
                undo.enter_context(_blas()[self._copy].limit(limits=1))
                self._lowered_from.append(before)
                undo.callback(self._lowered_from.remove, before)
            held = undo.pop_all() if self._current() == 1 else ExitStack()
            vars(self._local).setdefault("held", []).append(held)

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._local.held.pop().close()


serial_blas = _Serial(0)
"""For work made of many small products, which threads only slow down."""
serial_lapack = _Serial(1)
"""Held during a fit: SciPy's idle threads spin, and would slow NumPy's next product severalfold."""


class _OutOfMemoryError(InputError, MemoryError):
    """Each matrix was within the limit, but the system had no room for all of them."""


@contextmanager
def within_memory() -> Iterator[None]:
    """Turn a failed allocation into our own error."""
    try:
        yield
    except MemoryError as error:
        raise _OutOfMemoryError(
            f"The fit ran out of memory ({error}). Use fewer rows or columns, or allow the process more."
        ) from error


@contextmanager
def fitting() -> Iterator[list[str]]:
    """The setting of an estimator's or predictor's fit. It gives the list of the fit's warnings."""
    with within_memory(), recording() as messages, serial_lapack:
        yield messages


def thread_count() -> int:
    """As many threads as BLAS may use, which is what threadpoolctl and joblib limit."""
    return 1 if hasattr(_worker, "stop") else serial_blas.threads()


def checkpoint() -> None:
    """End a worker thread's long loop once its caller has failed or been interrupted."""
    if hasattr(_worker, "stop") and _worker.stop.is_set():
        raise KeyboardInterrupt


def in_threads[Item, Output](function: Callable[[Item], Output], items: Sequence[Item]) -> list[Output]:
    """Map a function that releases the interpreter lock over items, each with single-threaded BLAS."""
    threads = min(thread_count(), len(items)) if len(items) > 1 else 1
    # Fits that the user runs in threads of their own already fill the cores.
    if threads == 1 or not _pool_in_use.acquire(blocking=False):
        return [function(item) for item in items]
    try:
        return _in_pool(function, items, threads)
    finally:
        _pool_in_use.release()


def _in_pool[Item, Output](
    function: Callable[[Item], Output], items: Sequence[Item], threads: int
) -> list[Output]:
    stop = threading.Event()
    pool = ThreadPoolExecutor(threads, initializer=lambda: setattr(_worker, "stop", stop))

    def job(item: Item) -> Output:
        # Where limits apply to one thread only, the caller's does not reach its workers.
        with serial_blas, serial_lapack:
            return function(item)

    with serial_blas, serial_lapack:
        try:
            futures = [pool.submit(contextvars.copy_context().run, job, item) for item in items]
            return [future.result() for future in futures]
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def interruptible[Output](work: Callable[[], Output]) -> Output:
    """Wait for one long library call where Ctrl-C can reach us. An abandoned call runs on to its end."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(work)
    pool.shutdown(wait=False)
    while not wait([future], timeout=0.1).done:
        checkpoint()
    return future.result()


def progress(description: str, total: int | None = None) -> Any:
    """A tqdm bar that appears after two seconds, on a terminal or in a notebook only."""
    from tqdm.auto import tqdm

    visible = "ipykernel" in sys.modules or sys.stderr.isatty()
    return tqdm(desc=description, total=total, delay=2, leave=False, disable=not visible)
