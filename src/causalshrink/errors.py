"""Our exceptions and warnings, and the words that they are made of."""

import difflib
import functools
import importlib
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType


class InputError(ValueError):
    """An argument cannot be used as given."""


class IdentificationError(ValueError):
    """The data cannot tell the effect apart from something else in the model."""


class ConvergenceError(RuntimeError):
    """A solver stopped before its optimality conditions held."""


class CausalShrinkWarning(UserWarning):
    """The base class of every warning."""


class DroppedRowsWarning(CausalShrinkWarning):
    """Rows were left out of the sample."""


class DroppedColumnsWarning(CausalShrinkWarning):
    """Columns carry no information beyond the others and were left out."""


class TuningWarning(CausalShrinkWarning):
    """The choice of penalty is unreliable."""


class InferenceWarning(CausalShrinkWarning):
    """The interval may not hold its coverage on these data."""


class OverlapWarning(InferenceWarning):
    """Treated and untreated units are too different to compare."""


class WeakInstrumentWarning(InferenceWarning):
    """The instruments say little about the treatment."""


_recorded: ContextVar[list[str] | None] = ContextVar("recorded", default=None)
_muted: ContextVar[bool] = ContextVar("muted", default=False)
# A cached property puts a frame of functools between two of ours.
_INSIDE = (os.path.dirname(__file__) + os.sep, functools.__file__)


def warn(message: str, category: type[CausalShrinkWarning]) -> None:
    """Warn at the user's own line, once for each fit, and record the message for the result."""
    recorded = _recorded.get()
    if recorded is not None:
        if message in recorded:
            return
        recorded.append(message)
    if _muted.get():
        return
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_INSIDE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def recording(*, mute: bool = False) -> Iterator[list[str]]:
    """Collect this thread's warnings. `mute` is for inner refits that would only repeat them."""
    messages: list[str] = []
    recorded, muted = _recorded.set(messages), _muted.set(mute or _muted.get())
    try:
        yield messages
    finally:
        _recorded.reset(recorded)
        _muted.reset(muted)


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join names for a message, cutting a long list short."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def counted(count: int, noun: str) -> str:
    """A count with its noun: '1 row', '2,000 rows'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence offering the nearest known name, or nothing."""
    spellings = {str(option).lower(): option for option in known}
    nearest = difflib.get_close_matches(str(name).lower(), spellings, n=1)
    return f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs {module}, which comes with causalshrink's '{extra}' extra. "
            f'In your copy of causalshrink, run: pip install ".[{extra}]"'
        ) from error
