"""The few calls through which work is handed to Dask's scheduler."""

from collections.abc import Callable, Sequence
from typing import Any

from causalshrink.errors import import_extra

dask = import_extra("dask", "dask")
# Its defaults must be loaded before `compute` overrides one, or restoring that one discards them all.
distributed = import_extra("distributed", "dask")

_FAN_IN = 8


def call(function: Callable[..., Any], *inputs: Any) -> Any:
    """A task. Arrays bound into the function travel in the graph, so a lost worker cannot lose them."""
    return dask.delayed(function, name="causalshrink", pure=False, traverse=False)(*inputs)


def tree(combine: Callable[[Sequence[Any]], Any], parts: list[Any]) -> Any:
    """Combine the parts on the workers, a few at a time and in a fixed order."""
    while len(parts) > 1:
        groups = (parts[start : start + _FAN_IN] for start in range(0, len(parts), _FAN_IN))
        parts = [call(lambda *values: combine(values), *group) for group in groups]
    return parts[0]


def compute(parts: Sequence[Any]) -> Sequence[Any]:
    """Run tasks on the current scheduler."""
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        return dask.compute(*parts)


def partitions(frame: Any) -> list[Any]:
    """A Dask frame's partitions, the same ones whichever columns are selected."""
    # Left on, the optimiser merges Parquet partitions when few columns are read.
    with dask.config.set({"optimization.tune.active": False}):
        return list(frame.to_delayed())


def keep_on_workers(parts: list[Any]) -> list[Any]:
    """On a cluster, compute the parts once and leave them there; the scheduler redoes any that are lost."""
    try:
        client = distributed.get_client()
    except ValueError:
        return parts
    return list(client.persist(parts))
