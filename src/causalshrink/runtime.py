"""How a fit shares the machine: memory, threads and the progress bar."""

import contextvars
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from causalshrink.errors import InputError

Item = TypeVar("Item")
Output = TypeVar("Output")

_worker = threading.local()


def check_size(cells: float, what: str, remedy: str) -> None:
    """Refuse to allocate more float64 cells than the limit on one matrix allows."""
    limit = float(os.environ.get("CAUSALSHRINK_MAX_GB", 4))
    if cells * 8 > limit * 1e9:
        raise InputError(
            f"{what} would need {cells * 8 / 1e9:,.1f} GB, past the limit of {limit:g} GB for one "
            f"matrix. {remedy} The environment variable CAUSALSHRINK_MAX_GB sets the limit."
        )


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def thread_count() -> int:
    """As many threads as BLAS may use now, which is what threadpoolctl and joblib limit."""
    if hasattr(_worker, "stop"):
        return 1
    return min((library.num_threads for library in _blas().lib_controllers), default=1)


@contextmanager
def serial_blas() -> Iterator[int]:
    """Hold BLAS to one thread, for work made of many small products. Gives the threads that it had."""
    threads = thread_count()
    with _blas().limit(limits=1):
        yield threads


def checkpoint() -> None:
    """End a worker thread's long loop once its caller has failed or been interrupted."""
    if hasattr(_worker, "stop") and _worker.stop.is_set():
        raise KeyboardInterrupt


def in_threads(
    function: Callable[[Item], Output], items: Sequence[Item], threads: int | None = None
) -> list[Output]:
    """Map a function that releases the interpreter lock over items, keeping their order."""
    threads = min(threads or thread_count(), len(items)) if len(items) > 1 else 1
    if threads == 1:
        return [function(item) for item in items]
    stop = threading.Event()
    pool = ThreadPoolExecutor(threads, initializer=lambda: setattr(_worker, "stop", stop))
    try:
        futures = [pool.submit(contextvars.copy_context().run, function, item) for item in items]
        return [future.result() for future in futures]
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def progress(description: str, total: int | None = None) -> Any:
    """A tqdm bar that appears after two seconds, on a terminal or in a notebook only."""
    from tqdm.auto import tqdm

    visible = "ipykernel" in sys.modules or sys.stderr.isatty()
    return tqdm(desc=description, total=total, delay=2, leave=False, disable=not visible)
