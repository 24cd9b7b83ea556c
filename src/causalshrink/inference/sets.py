"""Confidence sets that need not be one bounded interval."""

import math
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class ConfidenceSet:
    """The values that a test does not reject; `b in the_set` asks about one.

    Attributes
    ----------
    intervals : Disjoint (lower, upper) pairs in order. Ends may be infinite and the list empty.
    alpha : The level of the test.
    test : The name of the test.
    """

    intervals: list[tuple[float, float]]
    alpha: float
    test: str

    def __contains__(self, value: float) -> bool:
        return any(lower <= value <= upper for lower, upper in self.intervals)

    @property
    def bounded(self) -> bool:
        """Whether every end is finite."""
        return all(math.isfinite(end) for interval in self.intervals for end in interval)

    def describe(self, number: Callable[[float], str] = "{:.4g}".format) -> str:
        """The set in interval notation, with finite ends written by `number`."""
        pieces = [
            ("(-inf" if math.isinf(lower) else f"[{number(lower)}")
            + (", inf)" if math.isinf(upper) else f", {number(upper)}]")
            for lower, upper in self.intervals
        ]
        return " U ".join(pieces) or "empty"

    def __str__(self) -> str:
        return self.describe()
