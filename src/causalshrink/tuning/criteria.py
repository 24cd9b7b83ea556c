"""Information criteria."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from causalshrink.arrays import Floats
from causalshrink.checks import check_number
from causalshrink.errors import InputError, TuningWarning, warn
from causalshrink.solvers.family import Family
from causalshrink.solvers.regression import Regression
from causalshrink.tuning.crossval import search
from causalshrink.tuning.rule import Context, Curve, Fit, Rule


@dataclass(frozen=True, eq=False)
class _Criterion(Rule):
    """The deviance plus a price for the degrees of freedom, which count the intercept.

    Where the columns could fit the outcome exactly, n log(RSS/n) has no lower bound. Fits with more
    than n/2 degrees of freedom are then left out, with an infinite value.
    """

    grid: Any = None

    @abstractmethod
    def _price(self, df: Floats, n: int, p: int) -> Floats: ...

    def fit(self, family: Family, regression: Regression, context: Context) -> Fit:
        columns, name = regression.columns, type(self).__name__
        p = int(np.count_nonzero(columns.sq_norms))
        most = columns.room / 2 if p >= columns.room else np.inf

        def score(levels: Floats) -> Curve:
            deviance, df = family.deviance_and_df(regression, levels)
            values = deviance + self._price(df + columns.n - columns.room, columns.n, p)
            return Curve(criterion=name, penalties=levels, values=np.where(df <= most, values, np.inf))

        curve = search(family, regression, self.grid, score)
        allowed, best = np.flatnonzero(np.isfinite(curve.values)), int(np.argmin(curve.values))
        if not len(allowed):
            raise InputError(
                f"penalty={name}() finds that every fit on the grid uses up too many of the {columns.n:,} "
                "rows. Give larger penalties, or use penalty='cv'."
            )
        if p >= columns.room and best >= allowed[-1] - 2 and allowed[-1] < len(curve.values) - 1:
            warn(
                f"{name} is still falling at n/2 degrees of freedom, where the search stops: with as many "
                "columns as rows it favours fits that interpolate. Use penalty='ebic' or 'cv'.",
                TuningWarning,
            )
        return Fit(level=curve.penalty_min, coefs=family.solve(regression, curve.penalty_min), curve=curve)

    def describe(self, context: Context) -> str:
        return type(self).__name__ + (", taking rows as independent" if context.clusters else "")


class AIC(_Criterion):
    """Choose the penalty, from `grid` if given, that minimises n log(RSS/n) + 2 df."""

    def _price(self, df: Floats, n: int, p: int) -> Floats:
        return 2 * df


class AICc(_Criterion):
    """Choose the penalty, from `grid` if given, that minimises n log(RSS/n) + 2 df · n/(n − df − 1)."""

    def _price(self, df: Floats, n: int, p: int) -> Floats:
        return np.divide(2 * df * n, n - df - 1, out=np.full(len(df), np.inf), where=df < n - 1)


class BIC(_Criterion):
    """Choose the penalty, from `grid` if given, that minimises n log(RSS/n) + df log n."""

    def _price(self, df: Floats, n: int, p: int) -> Floats:
        return df * np.log(n)


@dataclass(frozen=True, eq=False)
class EBIC(_Criterion):
    """Choose the penalty that minimises n log(RSS/n) + df (log n + 2γ log p), after Chen and Chen (2008).

    Parameters
    ----------
    grid : The penalties to try.
    gamma : γ, from 0, which gives BIC, to 1.
    """

    gamma: float = 1.0

    def __post_init__(self) -> None:
        check_number("gamma", self.gamma, 0, 1)

    def _price(self, df: Floats, n: int, p: int) -> Floats:
        return df * (np.log(n) + 2 * self.gamma * np.log(max(p, 1)))
