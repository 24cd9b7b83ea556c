"""What a tuning rule is, and how `penalty=` becomes one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.checks import check_count, check_number
from causalshrink.design.factor import Factor, coarsest
from causalshrink.errors import InputError
from causalshrink.solvers.family import Family
from causalshrink.solvers.regression import Regression


@dataclass(frozen=True, kw_only=True, eq=False)
class Context:
    """What a rule may need to know about the rows.

    Attributes
    ----------
    clusters : None, one or two cluster variables.
    random_state : The seed for folds and simulated penalties.
    n_input, rows, index : How many rows the user gave, the positions of those in the sample (None
        for all) and the user's index (if any), so that fold ids can be matched to the sample.
    sort_key : Random folds are dealt along this vector's order, so that row order does not matter.
    copies : Groups of rows that repeat one observation, which random folds keep together.
    outcome : The outcome in the user's units, for splitters that stratify.
    """

    clusters: tuple[Factor, ...] = ()
    random_state: int = 0
    n_input: int | None = None
    rows: Ints | None = None
    index: Any = None
    sort_key: Floats | None = None
    copies: Factor | None = None
    outcome: Floats | None = None

    def __post_init__(self) -> None:
        check_count("random_state", self.random_state, 0)

    @property
    def coarsest(self) -> Factor | None:
        """The cluster variable with the fewest clusters, which random splits keep whole."""
        return coarsest(self.clusters) if self.clusters else None

    def generator(self) -> np.random.Generator:
        """A fresh generator with the user's seed."""
        return np.random.default_rng(self.random_state)

    def subset(self, rows: Ints) -> Context:
        """The context of some of the sample's rows."""
        return Context(
            clusters=tuple(factor.rows(rows) for factor in self.clusters),
            random_state=self.random_state,
            n_input=self.n_input,
            rows=rows if self.rows is None else self.rows[rows],
            index=self.index,
            sort_key=None if self.sort_key is None else self.sort_key[rows],
            copies=None if self.copies is None else self.copies.rows(rows),
            outcome=None if self.outcome is None else self.outcome[rows],
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Curve:
    """A tuning criterion over a grid of penalties.

    Attributes
    ----------
    criterion : What `values` measures.
    penalties : The grid, decreasing.
    values, errors : The criterion at each penalty, and its standard error where it has one.
    penalty_min : The penalty with the lowest value.
    penalty_1se : The largest penalty within one standard error of that value.
    """

    criterion: str
    penalties: Floats
    values: Floats
    errors: Floats | None = None

    @property
    def penalty_min(self) -> float:
        return float(self.penalties[np.argmin(self.values)])

    @property
    def penalty_1se(self) -> float:
        best = np.argmin(self.values)
        margin = 0.0 if self.errors is None else self.errors[best]
        return float(self.penalties[np.argmax(self.values <= self.values[best] + margin)])


@dataclass(frozen=True, kw_only=True, eq=False)
class Fit:
    """A family's fit at the level that a rule chose.

    Attributes
    ----------
    level, coefs : The level and the penalised coefficients there.
    support : The columns selected. After a cycle it may exceed the non-zero coefficients.
    curve : The criterion, if a grid was searched.
    loadings, passes, cycled : For the plug-in rule: the last loadings and how the iteration ended.
    """

    level: float
    coefs: Floats
    support: Ints = None  # type: ignore[assignment]
    curve: Curve | None = None
    loadings: Floats | None = None
    passes: int = 1
    cycled: bool = False

    def __post_init__(self) -> None:
        if self.support is None:
            object.__setattr__(self, "support", np.flatnonzero(self.coefs))


class Rule(ABC):
    """A way to choose the penalty level."""

    @abstractmethod
    def fit(self, family: Family, regression: Regression, context: Context) -> Fit:
        """Choose the level and fit the family there."""

    def fit_many(self, problems: list[tuple[Family, Regression]], context: Context) -> list[Fit]:
        """Fit several regressions on the same columns."""
        return [self.fit(family, regression, context) for family, regression in problems]

    def test_rows(self, n: int, context: Context) -> Ints | None:
        """The rows that a predictor must set aside before `fit`, to score the final model on."""
        return None

    @abstractmethod
    def describe(self, context: Context) -> str:
        """The rule in words, for a summary."""


@dataclass(frozen=True)
class Fixed(Rule):
    """The level that the user gave."""

    level: float

    def fit(self, family: Family, regression: Regression, context: Context) -> Fit:
        return Fit(level=self.level, coefs=family.solve(regression, self.level))

    def describe(self, context: Context) -> str:
        return f"fixed at {self.level:g}"


def checked_grid(argument: str, grid: Any) -> Floats:
    """The user's penalties as a decreasing vector without repeats."""
    try:
        levels = np.atleast_1d(np.asarray(grid, dtype=float))
    except TypeError, ValueError:
        levels = np.empty(0)
    if levels.ndim != 1 or not len(levels):
        raise InputError(f"{argument}={grid!r} is not a list of penalties; give one or more numbers.")
    for level in (levels.min(), levels.max()):
        check_number(argument, float(level))
    return np.unique(levels)[::-1].copy()
