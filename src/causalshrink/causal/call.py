"""What every estimator's call has in common: its warnings are recorded and it can be repeated."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from causalshrink.checks import check_seed
from causalshrink.results.estimate import Result
from causalshrink.results.regression import RegressionResult
from causalshrink.results.replay import Replay
from causalshrink.runtime import fitting
from causalshrink.sample.sample import preserving_raw


def estimator[**Arguments, Returned: Result](
    function: Callable[Arguments, Returned],
) -> Callable[Arguments, Returned]:
    """Put the fit's warnings on its result, and swap the result's workings for a way to redo them."""

    @functools.wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        if "random_state" in kwargs:
            # Drawn once, so that the result can repeat this very fit.
            kwargs["random_state"] = check_seed(kwargs["random_state"])  # type: ignore[arg-type]
        with fitting() as messages:
            result = function(*args, **kwargs)
        changes: dict[str, Any] = {"warnings": tuple(messages)}
        if isinstance(result, RegressionResult):
            changes |= {"_workings": None, "_replay": Replay(preserving_raw()(function), args, kwargs)}
        return replace(result, **changes)

    return call
