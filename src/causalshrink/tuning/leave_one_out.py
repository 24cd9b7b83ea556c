"""Leave-one-out and generalised cross-validation, which ridge gets from one factorisation."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from causalshrink.arrays import Floats
from causalshrink.errors import InputError
from causalshrink.solvers.family import Family
from causalshrink.solvers.krylov import is_huge
from causalshrink.solvers.regression import Regression
from causalshrink.solvers.ridge import Spectrum
from causalshrink.solvers.ridge_family import RidgeFamily
from causalshrink.tuning.crossval import CrossValidation, search
from causalshrink.tuning.rule import Context, Curve, Fit, Rule, checked_grid

MAX_FACTORISED = 8000
MAX_REFITS = 1000


def leverages_are_cheap(n: int, p: int) -> bool:
    """Whether exact leave-one-out ridge costs about as little as cross-validation, on any storage."""
    return min(n, p) <= 2000 and n * p * min(n, p) <= 1e11


def default_ridge_rule(n: int, p: int, context: Context) -> Rule:
    """Leave-one-out where it is cheap and rows are independent, and otherwise cross-validation."""
    if not leverages_are_cheap(n, p):
        # Four interleaved folds fill half a cache line, and five cost as much as eight.
        return CrossValidation(4 if is_huge(n, p) else 5)
    return CrossValidation(10) if context.clusters else LeaveOneOut()


@dataclass(frozen=True, eq=False)
class _SpectralRule(Rule):
    grid: Any = None

    @abstractmethod
    def _curve(self, spectrum: Spectrum, y: Floats, rotated: Floats, levels: Floats) -> Curve: ...

    def _fit_ridge(self, family: RidgeFamily, regression: Regression, context: Context) -> Fit:
        columns = regression.columns
        if min(columns.n, columns.p) > MAX_FACTORISED:
            raise InputError(
                f"penalty={type(self).__name__}() needs a factorisation, which is out of reach once rows "
                f"and columns both exceed {MAX_FACTORISED:,} (got {columns.n:,} and {columns.p:,}). "
                "Use penalty='cv', which needs none."
            )
        levels = family.grid(regression) if self.grid is None else checked_grid("grid", self.grid)
        rest = family.penalised_part(regression)
        spectrum = family.spectrum(rest.columns, family.penalty_scale(columns), levels[-1])
        rotated = spectrum.rotate(rest.y, None if spectrum.wide else rest.xty)
        curve = search(
            family, regression, self.grid, lambda grid: self._curve(spectrum, rest.y, rotated, grid)
        )
        level = curve.penalty_min
        if not spectrum.serves(level):
            return Fit(level=level, coefs=family.solve(regression, level), curve=curve)
        coefs = family.with_free(regression, spectrum.coefs(rotated, np.array([level])))
        return Fit(level=level, coefs=coefs[0], curve=curve)


@dataclass(frozen=True, eq=False)
class LeaveOneOut(_SpectralRule):
    """Choose the penalty that best predicts each row from all the others.

    For ridge the errors are exact and come from one factorisation, with the intercept refitted and
    the columns' scales held fixed. Other models are refitted for each row, and with clusters every
    model is refitted for each cluster; at most 1,000 refits are allowed.

    Parameters
    ----------
    grid : The penalties to try. The default grid widens while its best value lies at an edge.
    """

    def fit(self, family: Family, regression: Regression, context: Context) -> Fit:
        if isinstance(family, RidgeFamily) and not context.clusters:
            return self._fit_ridge(family, regression, context)
        units = min((factor.levels for factor in context.clusters), default=regression.columns.n)
        if units > MAX_REFITS:
            raise InputError(
                f"penalty=LeaveOneOut() would refit the model {units:,} times, past the limit of "
                f"{MAX_REFITS:,}: only ridge without clusters has a shortcut. Use penalty='cv'."
            )
        return CrossValidation(units, self.grid).fit(family, regression, context)

    def _curve(self, spectrum: Spectrum, y: Floats, rotated: Floats, levels: Floats) -> Curve:
        n, mass, unit = len(y), spectrum.columns.mass, float(np.abs(y).max()) or 1.0
        squares, fourths = spectrum.leave_one_out_moments(y / unit, rotated / unit, levels)
        spread = np.sqrt(np.maximum(fourths - squares**2 / n, 0) * n / max(n - 1, 1))
        values, errors = np.array([squares, spread]) * unit**2 / mass
        return Curve(criterion="leave-one-out error", penalties=levels, values=values, errors=errors)

    def describe(self, context: Context) -> str:
        return f"leave-one{'-cluster' if context.clusters else ''}-out cross-validation"


@dataclass(frozen=True, eq=False)
class GCV(_SpectralRule):
    """Choose ridge's penalty by generalised cross-validation, (RSS/n) / (1 − df/n)².

    df is the trace of the hat matrix and counts the intercept. R's `lm.ridge` leaves it out, which
    sends the criterion to zero wherever the fit can interpolate.

    Parameters
    ----------
    grid : The penalties to try. The default grid widens while its best value lies at an edge.
    """

    def fit(self, family: Family, regression: Regression, context: Context) -> Fit:
        if not isinstance(family, RidgeFamily):
            raise InputError("penalty='gcv' is for ridge only. Use penalty='cv'.")
        if context.clusters:
            raise InputError(
                "penalty='gcv' takes rows to be independent, so it would ignore cluster=. Use 'cv'."
            )
        return self._fit_ridge(family, regression, context)

    def _curve(self, spectrum: Spectrum, y: Floats, rotated: Floats, levels: Floats) -> Curve:
        columns, shares = spectrum.columns, spectrum.shrunk_shares(levels)
        spare = columns.room - len(rotated)
        rss = rotated**2 @ shares**2 + (max(float(y @ y - rotated @ rotated), 0) if spare else 0)
        room = (spare + shares.sum(axis=0)) / columns.n
        values = np.divide(rss / columns.mass, room**2, out=np.zeros(len(levels)), where=room > 0)
        return Curve(criterion="generalised cross-validation", penalties=levels, values=values)

    def describe(self, context: Context) -> str:
        return "generalised cross-validation"
