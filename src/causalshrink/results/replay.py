"""Repeating a call, so that a result can offer more without holding the user's large data."""

import copy
import math
import weakref
from collections.abc import Callable
from typing import Any

import pandas as pd
from scipy import sparse

from causalshrink.errors import InputError, recording

SMALL_BYTES = 4_000_000
"""Arguments up to this size are copied. Larger ones are reached for only while the user keeps them."""


class Replay:
    """A call that can be made again. It pickles as nothing, so that no data is saved with a result."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._function = function
        self._args = [_hold(value) for value in args]
        self._kwargs = {name: _hold(value) for name, value in kwargs.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()

    def __deepcopy__(self, memo: dict[int, Any]) -> Replay:
        return self

    def __call__(self) -> Any:
        args = [_release(value) for value in self._args]
        with recording(mute=True):
            return self._function(*args, **{name: _release(value) for name, value in self._kwargs.items()})


def _hold(value: Any) -> Any:
    if type(value) is dict:
        return {name: _hold(column) for name, column in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_hold, value)) if value and hasattr(value[0], "shape") else copy.copy(value)
    if hasattr(type(value), "__dask_graph__") or not hasattr(value, "shape"):
        return value
    cells = 2 * value.nnz if sparse.issparse(value) else math.prod(value.shape)
    if 8 * cells > SMALL_BYTES:
        return weakref.ref(value)
    deep = isinstance(value, pd.DataFrame | pd.Series) or sparse.issparse(value)
    return value.copy() if deep else copy.copy(value)


def _release(value: Any) -> Any:
    if type(value) is dict:
        return {name: _release(column) for name, column in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_release, value))
    if not isinstance(value, weakref.ref):
        return value
    if value() is None:
        raise InputError(
            "This needs the data again, and a result does not keep large data alive. Hold the data in a "
            "variable, fit again, and call this while the variable exists."
        )
    return value()
