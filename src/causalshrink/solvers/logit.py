"""The penalised logit: minimise deviance + λ Σ (l1ⱼ |bⱼ| + l2ⱼ bⱼ²), with a free intercept.

The method is proximal Newton. Each step is a weighted lasso, and a line search makes it a descent.
Neighbouring levels take their steps together and share one Hessian, which is renewed when progress
slows. A level is solved only when the logit's own optimality conditions hold.

The response is a `Regression` on a 0/1 variable, which centring leaves positive where it was 1.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from causalshrink.arrays import Floats, Ints, Mask
from causalshrink.design.base import Design
from causalshrink.errors import ConvergenceError
from causalshrink.runtime import checkpoint
from causalshrink.solvers import lasso, screening
from causalshrink.solvers.logit_sweeps import LogitSweeps
from causalshrink.solvers.regression import Columns, Regression

_MAX_STEPS = 500
_ROUNDING = 1e-11
_MAX_GRAM_WIDTH = 700
_MAX_UNSWEPT_CELLS = 2e5


@dataclass(frozen=True, eq=False)
class _Points:
    """Trial solutions, one row a level. `misfit` is each observation's probability of the other class."""

    intercepts: Floats
    coefs: Floats
    misfit: Floats
    objective: Floats

    def __getitem__(self, rows: Mask) -> _Points:
        return self if rows.all() else _Points(*(values[rows] for values in vars(self).values()))


class _Curvature:
    """The deviance's quadratic model on some columns, with the intercept profiled out."""

    def __init__(self, design: Design, root: Floats, misfit: Floats, weights: lasso.Weights) -> None:
        variance = misfit * (1 - misfit)
        # Separated rows have no curvature left, and would make the Hessian singular.
        self.spread = np.sqrt(np.maximum(variance, 1e-11 * variance.max() + 1e-30))
        self.weights, scaled_root = weights, self.spread * root
        self.mass = float(scaled_root @ scaled_root)
        scaled = design.scale_rows(self.spread)
        self.means = scaled.rmatmul(scaled_root) / self.mass
        centred = scaled.minus(scaled_root[:, None], self.means[None])
        self.solver: lasso.SharedGram | None = None
        if design.shape[1] > _MAX_GRAM_WIDTH and centred.sparse_columns() is not None:
            self.columns = Columns(centred, scaled_root)
            return
        gram = centred.gram()
        np.fill_diagonal(gram, np.maximum(np.diagonal(gram), 1e-14 * self.mass * self.means**2 + 1e-300))
        self.columns = Columns(centred, scaled_root, np.diagonal(gram), gram)
        self.solver = lasso.SharedGram(gram, weights, self.mass**0.5)

    def minimise(
        self, coefs: Floats, residuals: Floats, gradients: Floats, levels: Floats, tolerances: Floats
    ) -> Floats:
        """The model's minimisers, given the residuals and the profiled gradients at `coefs`."""
        if self.solver is None:
            out, root = np.empty_like(coefs), self.columns.root
            responses = self.columns.design.matmul(coefs.T).T + residuals / self.spread
            for k, response in enumerate(responses):
                regression = Regression(self.columns, response - root * (root @ response) / self.mass)
                out[k] = lasso.solve_path(
                    regression, self.weights, levels[k : k + 1], tolerance=tolerances[k], start=coefs[k]
                )[0]
            return out
        gram = self.columns.full_gram()
        try:
            return self.solver.solve_each(coefs @ gram + gradients, levels, tolerances, coefs)
        except ConvergenceError:
            # A Hessian that is singular to rounding may leave the model no minimum. Damping gives it one.
            gram.flat[:: len(gram) + 1] *= 1 + 1e-9
            self.solver = lasso.SharedGram(gram, self.weights, self.mass**0.5)
            return self.solver.solve_each(coefs @ gram + gradients, levels, tolerances, coefs)


class Logit:
    """One penalised logit, as a `screening.Problem`."""

    batch = 10

    def __init__(self, regression: Regression, weights: lasso.Weights) -> None:
        self.columns, self.weights = regression.columns, weights
        self.usable = (self.columns.sq_norms > 0) & np.isfinite(weights.l1)
        root = self.columns.root
        self._signs, self._mass = np.where(regression.y > 0, 1.0, -1.0), root**2
        self._null = float(special.logit(self._mass @ (regression.y > 0) / self.columns.mass))
        self._y_norm = regression.yty**0.5
        self._intercepts: dict[float, float] = {}
        self._index: Ints = np.array([-1])
        self._model: _Curvature | None = None
        self._sweeps: LogitSweeps | None = None
        free = np.flatnonzero(self.usable & (weights.l1 == 0))
        if 0 < len(free) < self.usable.sum():
            self.solve(free, np.zeros(1), np.zeros((1, len(free))), np.zeros(1))
            if np.all(np.abs(self._residuals) < root / 2):
                # Unpenalised columns that separate the classes leave nothing for the others to explain.
                self.usable &= weights.l1 + weights.l2 == 0
            self.first_entry = self.entry_levels()[0]
        else:
            self.first_entry = self._entry(regression.xty)

    def path(self, levels: Floats, tolerance: float) -> tuple[Floats, Floats]:
        """The intercepts, for centred columns, and the coefficients at decreasing levels."""
        coefs = screening.follow(self, levels, tolerance)
        return np.array([self._intercepts.get(level, self._null) for level in levels]), coefs

    def whole(self, chosen: Mask) -> Mask:
        return chosen

    def entry_levels(self) -> Floats:
        return self._entry(self.columns.design.rmatmul(self._residuals.T).T)

    def _entry(self, gradients: Floats) -> Floats:
        free = self.weights.l1 == 0
        entry = np.abs(gradients) * (2 * self.usable / np.where(free, np.inf, self.weights.l1))
        entry[..., free & self.usable] = np.inf
        return entry

    def solve(self, index: Ints, levels: Floats, starts: Floats, tolerances: Floats) -> Floats:
        self._restrict(index)
        last = next(reversed(self._intercepts.values()), self._null)
        intercepts = np.full(len(levels), last)
        if self._sweeps is not None and levels.all():
            # A violation met in a sweep is corrected there, and later updates bring back only part of it.
            self._sweeps.improve(intercepts, starts, levels, 0.6 * tolerances)
        points = self._evaluate(intercepts, starts, levels)
        out, self._residuals = np.empty_like(starts), np.empty((len(levels), self.columns.n))
        pending, before = np.arange(len(levels)), np.full(len(levels), np.inf)
        # A Hessian costs more the wider it is, so a wide one is put up with for longer.
        slow = 0.2 if len(index) < 200 else 0.5
        for _ in range(_MAX_STEPS):
            checkpoint()
            residuals = points.misfit * (self._signs * self.columns.root)
            gradients, sums = self._design.rmatmul(residuals.T).T, residuals @ self.columns.root
            excess = self._excess(points.coefs, gradients, sums, levels[pending], tolerances[pending])
            solved = excess <= 1
            out[pending[solved]], self._residuals[pending[solved]] = points.coefs[solved], residuals[solved]
            self._intercepts.update(zip(levels[pending[solved]], points.intercepts[solved], strict=True))
            if solved.all():
                return out
            left = ~solved
            points, pending, excess = points[left], pending[left], excess[left]
            progress, before = excess / before[left], excess
            if self._model is None or progress.max() > slow:
                centre = np.argmax(progress) if progress.any() else len(pending) // 2
                self._model = _Curvature(
                    self._design, self.columns.root, points.misfit[centre], self._weights
                )
            rough = tolerances[pending] * np.clip(excess / 30, 0.3, 100)
            scores = residuals[left], gradients[left], sums[left]
            points = self._step(self._model, points, *scores, levels[pending], rough)
        raise ConvergenceError(
            f"The logit did not reach its optimum at penalty {levels[pending[0]]:.4g}: the columns are too "
            "nearly collinear for so small a penalty. Raise the penalty or drop near-duplicate columns."
        )

    def _restrict(self, index: Ints) -> None:
        if not np.array_equal(index, self._index):
            self._index, self._design, self._model = index, self.columns.design.take(index), None
            self._weights = lasso.Weights(self.weights.l1[index], self.weights.l2[index])
            self._norms, self._sweeps = np.sqrt(self.columns.sq_norms[index]), None
            stored = (
                self._design.sparse_columns() if len(index) * self.columns.n > _MAX_UNSWEPT_CELLS else None
            )
            if stored is not None and stored[1].shape[1] == 1:
                # The one direction that is taken out implicitly can only be the intercept's.
                values, left, right = stored
                centres = right[0] * left[0, 0] / self.columns.root[0]
                self._sweeps = LogitSweeps(values, centres, self.columns.root, self._signs, self._weights)

    def _evaluate(self, intercepts: Floats, coefs: Floats, levels: Floats) -> _Points:
        margins = np.divide(self._design.matmul(coefs.T).T, self.columns.root, order="C")
        margins += intercepts[:, None]
        margins *= self._signs
        inverse = np.exp(np.minimum(margins, 500, out=margins))
        inverse += 1
        deviance = 2 * (np.log(inverse) - margins) @ self._mass
        penalty = np.abs(coefs) @ self._weights.l1 + np.square(coefs) @ self._weights.l2
        return _Points(intercepts, coefs, np.reciprocal(inverse, out=inverse), deviance + levels * penalty)

    def _excess(
        self, coefs: Floats, gradients: Floats, sums: Floats, levels: Floats, tolerances: Floats
    ) -> Floats:
        """Each level's worst failure of an optimality condition, as a multiple of what is allowed."""
        sizes = np.abs(coefs)
        bounds = levels[:, None] * (self._weights.l1 / 2 + self._weights.l2 * sizes)
        failures = np.abs(gradients - np.sign(coefs) * bounds) - bounds * (coefs == 0)
        # The intercept and the columns without a threshold are held to a tenth of the strongest penalty.
        bounds /= self._norms
        common = np.max(bounds, axis=1, initial=0.0) / 10
        np.maximum(bounds, common[:, None], out=bounds, where=self._weights.l1 == 0)
        rounding = _ROUNDING * (self._y_norm + sizes @ self._norms / 100)
        allowed = (tolerances[:, None] * bounds + rounding[:, None]) * self._norms
        of_intercept = np.abs(sums) / self.columns.mass**0.5 / (5 * tolerances * common + rounding)
        return np.maximum(np.max(failures / allowed, axis=1, initial=0.0), of_intercept)

    def _step(
        self,
        model: _Curvature,
        points: _Points,
        residuals: Floats,
        gradients: Floats,
        sums: Floats,
        levels: Floats,
        tolerances: Floats,
    ) -> _Points:
        """A Newton step for each level, halved until it lowers the objective."""
        # The shared Hessian is scaled to each level's own total curvature.
        scale = np.clip((points.misfit * (1 - points.misfit)) @ self._mass / model.mass, 0.1, 10)
        profiled = (gradients - np.outer(sums, model.means)) / scale[:, None]
        coefs = points.coefs
        if coefs.size:
            coefs = model.minimise(coefs, residuals / scale[:, None], profiled, levels / scale, tolerances)
        intercepts = points.intercepts + sums / (scale * model.mass) - (coefs - points.coefs) @ model.means
        for _ in range(200):
            trial = self._evaluate(intercepts, coefs, levels)
            worse = ~(trial.objective <= points.objective + 1e-13 * (points.objective + self.columns.mass))
            if not worse.any():
                return trial
            intercepts[worse] = (intercepts[worse] + points.intercepts[worse]) / 2
            coefs[worse] = (coefs[worse] + points.coefs[worse]) / 2
        return points
