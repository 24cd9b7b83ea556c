"""The plug-in lasso's iteration between loadings and fits, for several regressions in step."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.solvers import lasso, sqrt_lasso
from causalshrink.solvers.family import least_squares
from causalshrink.solvers.regression import Regression
from causalshrink.tuning.loadings import robust_loadings
from causalshrink.tuning.rule import Context, Fit

if TYPE_CHECKING:
    from causalshrink.tuning.plugin import Plugin

# Residuals whose sum of squares is this share of the response's are rounding error.
_EXACT_FIT = 1e-13
_FORECAST_STEPS = 3


class _Noise(NamedTuple):
    """A model's loadings and residual sum of squares, and its residuals if they were formed."""

    loadings: Floats
    rss: float
    residuals: Floats | None = None

    @classmethod
    def of(cls, residuals: Floats, loadings: Floats) -> _Noise:
        return cls(loadings, float(residuals @ residuals), residuals)


_Point = tuple[Regression, bytes]
"""A regression and a model. Iterations that differ only in columns that none has used share one."""


def iterate(iterations: list[Iteration], context: Context) -> list[Fit]:
    """Run iterations of one rule on the same columns to their ends, sharing each pass over the design."""
    rule, columns = iterations[0].rule, iterations[0].regression.columns
    generator = context.generator() if rule.bound == "simulated" and rule.level is None else None
    looks_ahead = columns.gram is None and rule.robust and not rule.uses_clusters(context)
    noise: dict[_Point, _Noise] = {}
    while running := [each for each in iterations if each.fit is None]:
        if unknown := {each.point: each for each in running if each.point not in noise}:
            noise |= _noise(list(unknown.values()), context)
        for each in running:
            psi, rss, residual = noise[each.point]
            if generator is None or residual is None:
                level = rule.formula_level(columns.n, int(each.penalised.sum()), context)
            else:
                level = rule.simulated_level(columns, residual, psi, each.penalised, context, generator)
            each.set_penalty(level, psi, rss)
        running = [each for each in running if each.fit is None]
        # Forecast loadings are still to be used, but spent residuals would only hold memory.
        forecasts = {point: each for point, each in noise.items() if each.residuals is None}
        guesses, noise = _look_ahead(running, context) if looks_ahead else ({}, forecasts)
        for each in running:
            point = each.point
            each.step(guesses.get(point))
            guesses[point] = each.coefs
    return [each.fit for each in iterations if each.fit is not None]


def _noise(iterations: list[Iteration], context: Context) -> dict[_Point, _Noise]:
    """The noise of each iteration's model and, where passes are dear, of the models likely to follow."""
    rule, columns = iterations[0].rule, iterations[0].regression.columns
    plain = rule.robust and not (
        rule.uses_clusters(context) or rule.center_scores or rule.bound == "simulated"
    )
    if plain and columns.design.remote:
        models = dict(step for each in iterations for step in each.forecast(context))
        responses = [regression.y for regression, _ in models]
        loadings, rss = robust_loadings(columns, responses, np.array(list(models.values())))
        return dict(zip(models, map(_Noise, loadings.T, rss.tolist(), strict=True), strict=True))
    residuals = _residuals([(each.regression, each.model) for each in iterations])
    found = map(_Noise.of, residuals.T, rule.loadings(columns, residuals, context).T, strict=True)
    return dict(zip([each.point for each in iterations], found, strict=True))


def _residuals(models: list[tuple[Regression, Floats]]) -> Floats:
    coefs = np.array([model for _, model in models])
    used = np.flatnonzero(coefs.any(axis=0))
    residuals = models[0][0].columns.times(used, -coefs[:, used].T)
    for residual, (regression, _) in zip(residuals.T, models, strict=True):
        residual += regression.y
    return residuals


def _look_ahead(
    running: list[Iteration], context: Context
) -> tuple[dict[_Point, Floats], dict[_Point, _Noise]]:
    """Guess each lasso. One pass then checks the guesses and finds the loadings that would follow them."""
    leaders = {each.point: each for each in reversed(running) if each.can_guess}
    if not leaders:
        return {}, {}
    guesses = {point: each.guess() for point, each in leaders.items()}
    lassos = [(regression, coefs) for (regression, _), coefs in guesses.items()]
    models = [(each.regression, each.model_of(guesses[point])) for point, each in leaders.items()]
    of_lassos, of_models = np.hsplit(_residuals(lassos + models), 2)
    rule, columns = running[0].rule, running[0].regression.columns
    gradients, squares = columns.design.weighted_sums(of_lassos, of_models**2)
    for (regression, coefs), gradient in zip(lassos, gradients.T, strict=True):
        regression.remember_gradient(coefs, gradient)
    points = [(regression, model.tobytes()) for regression, model in models]
    noise = map(_Noise.of, of_models.T, rule.loadings(columns, of_models, context, squares).T, strict=True)
    return guesses, dict(zip(points, noise, strict=True))


@dataclass(eq=False)
class Iteration:
    """One regression's progress. `model` holds the coefficients whose residuals give the next loadings."""

    rule: Plugin
    regression: Regression
    factors: Floats
    square_root: bool = False
    fit: Fit | None = None
    history: list[tuple[int, ...]] = field(default_factory=list)

    def __post_init__(self) -> None:
        columns = self.regression.columns
        self.penalised = (self.factors > 0) & np.isfinite(self.factors)
        self.coefs, self.spread = np.zeros(columns.p), np.inf
        self.unit_loadings = np.sqrt(columns.sq_norms) / columns.n  # ψ/√RSS, if errors are homoskedastic.
        live = columns.sq_norms > 0
        candidates = np.flatnonzero(self.penalised & live)
        correlations = np.abs(self.regression.xty[candidates]) / np.sqrt(columns.sq_norms[candidates])
        best = candidates[np.argsort(-correlations, kind="stable")[: min(self.rule.start, columns.n // 3)]]
        first = (self.factors == 0) & live
        first[best] = True
        self.model = least_squares(self.regression, np.flatnonzero(first))

    @property
    def point(self) -> _Point:
        """What the next loadings depend on."""
        return self.regression, self.model.tobytes()

    @property
    def can_guess(self) -> bool:
        """Whether the next lasso is a plain one on few enough columns for their Gram matrix."""
        return not self.square_root and int(np.count_nonzero(self.coefs)) < lasso.MAX_FACTORED_SUPPORT

    def set_penalty(self, level: float, psi: Floats, rss: float) -> None:
        """Take the next lasso's penalty, or set `fit` if the model leaves no noise to base it on."""
        regression = self.regression
        self.unit_loadings = psi / math.sqrt(rss or 1.0)
        if self.square_root:
            # Its objective divides by the noise level itself, so the loadings leave that out.
            noise = math.sqrt(rss / regression.columns.n) or 1.0
            level, psi = level / 2, np.maximum(regression.columns.sd, psi / noise)
        loadings = np.where(np.isfinite(self.factors), psi, 1.0) * self.factors
        if rss <= _EXACT_FIT * regression.yty:
            needed = self.model**2 * regression.columns.sq_norms > _EXACT_FIT * regression.yty
            self.fit = Fit(
                level=level, coefs=self.model * needed, loadings=loadings, passes=len(self.history)
            )
        self.weights = lasso.Weights.lasso(loadings)
        self.level = level * (1.0 if self.history else self.rule.first_pass)

    def forecast(self, context: Context) -> Iterator[tuple[_Point, Floats]]:
        """The model, and those that follow if the loadings only scale with the noise. It takes no pass."""
        yield self.point, self.model
        regression, columns, ahead = self.regression, self.regression.columns, copy.copy(self)
        if columns.gram is None or self.square_root or self.rule.residuals != "post":
            return
        ahead.history = self.history.copy()
        level = self.rule.formula_level(columns.n, int(self.penalised.sum()), context)
        for _ in range(_FORECAST_STEPS):
            rss = regression.yty - float(ahead.model @ regression.xty)
            # A nearly exact fit leaves the difference too few digits.
            if rss <= 1e-9 * regression.yty:
                return
            ahead.set_penalty(level, self.unit_loadings * math.sqrt(rss), rss)
            ahead.step(None)
            if ahead.fit is not None:
                return
            yield ahead.point, ahead.model

    def guess(self) -> Floats:
        """The next lasso's likely solution."""
        return lasso.guess(self.regression, self.weights, self.level, self.coefs)

    def model_of(self, coefs: Floats) -> Floats:
        """The model that follows from a lasso's solution."""
        return (
            least_squares(self.regression, self._support(coefs)) if self.rule.residuals == "post" else coefs
        )

    def step(self, guess: Floats | None) -> None:
        """Fit the lasso, trying `guess` first, and set `fit` if the iteration is over."""
        problem = self.regression, self.weights, self.level
        if self.square_root:
            self.coefs = sqrt_lasso.solve(*problem, self.coefs)
        elif guess is None:
            self.coefs = lasso.solve(*problem, self.coefs)
        else:
            self.coefs = guess if lasso.is_optimal(*problem, guess) else lasso.solve(*problem, guess)
        final, cycled = self._ending(self._support(self.coefs))
        if final is None:
            self.model = self.model_of(self.coefs)
            return
        self.fit = Fit(
            level=self.level,
            coefs=self.coefs,
            support=final,
            loadings=self.weights.l1,
            passes=len(self.history),
            cycled=cycled,
        )

    def _support(self, coefs: Floats) -> Ints:
        return (np.abs(coefs) > self.rule.cutoff).nonzero()[0]

    def _ending(self, support: Ints) -> tuple[Ints | None, bool]:
        """The final set if this pass is the last, and whether the sets have cycled."""
        rule, earlier, chosen = self.rule, self.history[:], tuple(support.tolist())
        self.history.append(chosen)
        if rule.residuals == "post":
            settled = bool(earlier) and chosen == earlier[-1]
            cycled = not settled and chosen in earlier
        else:
            regression, rows = self.regression, self.regression.columns.n - 1
            before, self.spread = self.spread, math.sqrt(regression.rss(self.coefs[None])[0] / rows)
            tolerance = rule.tolerance or 1e-8 * math.sqrt(regression.yty / rows)
            settled, cycled = abs(self.spread - before) < tolerance, False
        if cycled and rule.on_cycle == "union":
            return np.array(sorted(set().union(*earlier[earlier.index(chosen) :]))), True
        empty = rule.stop_when_empty and not self.penalised[support].any()
        return (support if settled or empty or len(self.history) == rule.max_passes else None), cycled
