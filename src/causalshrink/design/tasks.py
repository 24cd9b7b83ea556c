"""The few calls through which work is handed to Dask's scheduler."""

import itertools
import pickle
import threading
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from causalshrink.errors import import_extra

dask = import_extra("dask", "dask")
# Its defaults must be loaded before one is overridden, or restoring that one discards them all.
distributed = import_extra("distributed", "dask")
cloudpickle = import_extra("cloudpickle", "dask")
spec = import_extra("dask.task_spec", "dask")

_FAN_IN = 8
_GATHERED_TOGETHER = 32
# Dask's settings are global, so two threads that override one could leave it overridden.
_overriding = threading.Lock()


@dataclass(frozen=True, eq=False)
class Call:
    """The task `function(*inputs)`, whose inputs are other calls or Dask delayed objects.

    Arrays bound into the function travel in the graph, so a lost worker cannot lose them.
    """

    function: Callable[..., Any]
    inputs: Sequence[Any]


def pickled(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, serialised once. The scheduler would otherwise do that again for every block."""
    return partial(_call_pickled, cloudpickle.dumps(function))


def _call_pickled(function: bytes, *arguments: Any) -> Any:
    return pickle.loads(function)(*arguments)


def tree(combine: Callable[[Sequence[Any]], Any], parts: list[Call]) -> Call:
    """Combine the parts on the workers, a few at a time and in a fixed order."""
    while len(parts) > 1:
        groups = (parts[start : start + _FAN_IN] for start in range(0, len(parts), _FAN_IN))
        parts = [Call(partial(_combined, combine), group) for group in groups]
    return parts[0]


def _combined(combine: Callable[[Sequence[Any]], Any], *values: Any) -> Any:
    return combine(values)


def compute(calls: Sequence[Call]) -> list[Any]:
    """Run calls on the current scheduler, reading each input once."""
    graph, keys = _graph(calls)
    if (client := _client()) is None:
        return list((dask.base.get_scheduler() or dask.threaded.get)(graph, keys))
    # Dask would hash every array in a plain dict of tasks, only to name the graph.
    layered = dask.highlevelgraph.HighLevelGraph.from_collections("causalshrink", graph)
    with _overriding, dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        futures = client.get(layered, keys, sync=False)
    try:
        # Results pass through the scheduler, which would otherwise hold a copy of them all.
        starts = range(0, len(futures), _GATHERED_TOGETHER)
        return [each for k in starts for each in client.gather(futures[k : k + _GATHERED_TOGETHER])]
    finally:
        for future in futures:
            future.release()


def _client() -> Any:
    """The cluster's client, if that is the scheduler in use."""
    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if isinstance(owner, distributed.Client) else None


def _graph(calls: Sequence[Call]) -> tuple[dict[Any, Any], list[Any]]:
    """The Dask graph of the calls, and their keys."""
    keys: dict[Call, tuple[str, int]] = {}
    readers: dict[Any, int] = {}
    token, level = uuid.uuid4().hex, list(calls)
    # Dask holds back tasks that read data only if they share a name, so each level of a tree gets one.
    for depth in itertools.count():
        if not (level := [call for call in dict.fromkeys(level) if call not in keys]):
            break
        keys |= {call: (f"causalshrink-{depth}-{token}", k) for k, call in enumerate(level)}
        inputs = [each for call in level for each in call.inputs]
        for each in inputs:
            if not isinstance(each, Call):
                readers[each.key] = readers.get(each.key, 0) + 1
        level = [each for each in inputs if isinstance(each, Call)]
    sources: dict[int, Any] = {}

    def argument(each: Any) -> Any:
        if isinstance(each, Call):
            return spec.TaskRef(keys[each])
        node = each.dask[each.key]
        # A partition that is read inside its only user costs no task, and is never stored or moved.
        if isinstance(node, spec.Task) and not node.dependencies and readers[each.key] == 1:
            return node
        sources[id(each.dask)] = each.dask
        return spec.TaskRef(each.key)

    graph = {key: spec.Task(key, call.function, *map(argument, call.inputs)) for call, key in keys.items()}
    for source in sources.values():
        graph.update(source)
    return graph, [keys[call] for call in calls]


def partitions(frame: Any) -> list[Any]:
    """A Dask frame's partitions, the same ones whichever columns are selected."""
    # Left on, the optimiser merges Parquet partitions when few columns are read.
    with _overriding, dask.config.set({"optimization.tune.active": False}):
        return list(frame.to_delayed())


def keep_on_workers(function: Callable[[Any], Any], blocks: Sequence[Any]) -> list[Any]:
    """The function of each block. A cluster computes these once, and again only if they are lost."""
    parts = [dask.delayed(function, name="causalshrink", pure=False)(block) for block in blocks]
    return parts if (client := _client()) is None else list(client.persist(parts))
