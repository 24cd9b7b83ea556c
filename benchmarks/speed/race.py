"""One row of the speed table: the same work done by us and by peers."""

import contextlib
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Timed:
    """What an entrant returns if it timed itself, as one in another process must."""

    seconds: float
    output: Any = None


@dataclass(frozen=True)
class Field:
    """The entrants of a race on one data set; "ours" is this library.

    An entrant is the whole public call. If it raises ModuleNotFoundError it is reported as missing.
    `remark` turns an entrant's output into a few words, such as its optimality violation.
    """

    entrants: dict[str, Callable[[], Any]]
    remark: Callable[[Any], str] | None = None


@dataclass(frozen=True)
class Race:
    """`prepare` builds the data when the race is run.

    `target` is how many times as fast as the fastest peer we aim to be. `targets` sets ratios against
    particular peers, and `limit` an aim in seconds. `patience` is the most a peer may take.
    """

    name: str
    prepare: Callable[[], Field]
    target: float | None = None
    targets: dict[str, float] = field(default_factory=dict)
    limit: float | None = None
    patience: float = 45


@contextlib.contextmanager
def stopped_after(seconds: float):
    """Interrupt the block the next time that it runs Python code, once the time is up."""

    def stop(*_):
        raise subprocess.TimeoutExpired("peer", seconds)

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    except SystemError as error:
        # numba reports an interruption in this way when it comes as a compiled function returns.
        if signal.getitimer(signal.ITIMER_REAL)[0]:
            raise
        raise subprocess.TimeoutExpired("peer", seconds) from error
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def best_time(entrant: Callable[[], Any], budget: float = 1.5, pause: float = 0.3) -> Timed:
    """The fastest of up to 30 runs within the budget. A first run under 10 s is followed by another."""
    # Let another library's spinning BLAS threads go to sleep first.
    time.sleep(pause)
    times: list[float] = []
    while len(times) < 2 or (sum(times[1:]) < budget and len(times) <= 30):
        start = time.perf_counter()
        output = entrant()
        times.append(time.perf_counter() - start)
        if isinstance(output, Timed):
            return output
        if times[0] > 10:
            break
    return Timed(min(times), output)


def peak_gigabytes() -> float:
    """The most memory that this process has held. macOS counts it in bytes, and Linux in KiB."""
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )
