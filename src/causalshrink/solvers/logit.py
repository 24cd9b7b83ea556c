"""The penalised logit: minimise deviance + λ Σ (l1ⱼ |bⱼ| + l2ⱼ bⱼ²), with a free intercept.

Single precision comes near the solutions where it can, and proximal Newton does the rest. Each step is a
weighted lasso, and a line search makes it a descent. Neighbouring levels take their steps together and
share one Hessian, which is renewed when progress slows. A level is solved only when the logit's own
optimality conditions hold.

The response is a `Regression` on a 0/1 variable, which centring leaves positive where it was 1.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from causalshrink.arrays import Floats, Ints, Mask
from causalshrink.design.base import Design
from causalshrink.errors import ConvergenceError
from causalshrink.runtime import checkpoint, within_limit
from causalshrink.solvers import lasso, screening
from causalshrink.solvers.logit_near import LogitSweeps, NearLogit, prefers_steps, thin_columns
from causalshrink.solvers.logit_steps import LogitSteps
from causalshrink.solvers.regression import Columns, Regression
from causalshrink.solvers.rows import Rows

_MAX_STEPS = 500
_ROUNDING = 1e-11
_MAX_GRAM_WIDTH = 700
_NEWTON_BATCH = 10
_FEW_COLUMNS = 300
# The least tolerance that single precision is asked for.
_FINEST = 1e-4
# Up to this size further sweeps cost next to nothing, and flat tuning curves need their precision.
_NEGLIGIBLE_CELLS = 2500

TINY_CELLS = 50_000
"""Up to this size, building a working set costs more than sweeping it."""


@dataclass(frozen=True, eq=False)
class _Points:
    """Trial solutions, one row a level. `residuals` are root × (y − p)."""

    intercepts: Floats
    coefs: Floats
    residuals: Floats
    objective: Floats

    def __getitem__(self, rows: Mask) -> _Points:
        return self if rows.all() else _Points(*(values[rows] for values in vars(self).values()))

    def __setitem__(self, rows: Ints, points: _Points) -> None:
        for values, new in zip(vars(self).values(), vars(points).values(), strict=True):
            values[rows] = new


class _Curvature:
    """The deviance's quadratic model on some columns, with the intercept profiled out."""

    def __init__(self, design: Design, root: Floats, variance: Floats, weights: lasso.Weights) -> None:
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
        self,
        coefs: Floats,
        residuals: Floats,
        scale: Floats,
        gradients: Floats,
        levels: Floats,
        tolerances: Floats,
    ) -> Floats:
        """The model's minimisers, given `coefs`, their residuals, and the gradients over `scale`."""
        if self.solver is None:
            out, root = np.empty_like(coefs), self.columns.root
            responses = self.columns.design.matmul(coefs.T).T + residuals / np.outer(scale, self.spread)
            for k, response in enumerate(responses):
                regression = Regression(self.columns, response - root * (root @ response) / self.mass)
                out[k] = lasso.solve_path(
                    regression, self.weights, levels[k : k + 1], tolerance=tolerances[k], start=coefs[k]
                )[0]
            return out
        tasks = coefs, gradients, levels, tolerances
        try:
            return np.array([*map(self.solver.step, *tasks, strict=True)])
        except ConvergenceError:
            # A Hessian that is singular to rounding may leave the model no minimum. Damping gives it one.
            gram = self.columns.full_gram()
            gram.flat[:: len(gram) + 1] *= 1 + 1e-9
            self.solver = lasso.SharedGram(gram, self.weights, self.mass**0.5)
            return np.array([*map(self.solver.step, *tasks, strict=True)])


class Logit(screening.Problem):
    """One penalised logit."""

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
        self._near: NearLogit | None = None
        self._methods: list[type[NearLogit]] = [LogitSweeps, LogitSteps]
        self._rows, self._rough, self._widened = Rows(self.columns), False, False
        # Checking many levels together is quicker, unless their residuals outgrow the cache.
        whole = self.usable.sum() <= screening.ALL_AT_ONCE and self.columns.n <= 2000
        tiny = self.columns.n * self.columns.p <= TINY_CELLS
        self.batch = 50 if whole else 25 if tiny else _NEWTON_BATCH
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
        self._rough = tolerance > 0
        coefs = screening.follow(self, levels, tolerance)
        return np.array([self._intercepts.get(level, self._null) for level in levels]), coefs

    def together(self, levels: Floats) -> int:
        whole = isinstance(self._near, LogitSteps) and len(self._index) == np.count_nonzero(self.usable)
        return min(self.batch, len(levels)) if whole else super().together(levels)

    def working_set(self, expected: Floats, levels: Floats, required: Mask) -> Mask:
        stepping = LogitSteps in self._methods
        if self._widened and not stepping:
            # The steps have failed, and what follows them pays dearly for spare columns.
            self._widened, expected = False, self.entry_levels()[-1]
            required = np.isinf(expected)
            required[self._index] |= self._last != 0
        chosen = super().working_set(expected, levels, required)
        n, p = self.columns.n, int(np.count_nonzero(self.usable))
        stepping &= LogitSweeps not in self._methods or prefers_steps(n, int(np.count_nonzero(chosen)))
        if not (stepping and self._rough) or thin_columns(self.columns.design) or not within_limit(n * p):
            return chosen
        self._widened = True
        # Steps start afresh on each new set, which costs a rough path more than spare columns do.
        held = np.isin(np.arange(len(chosen)), self._index) & self.usable
        if held[chosen].all():
            return held
        ample = screening.likely(expected, 0.3 * levels[-1], chosen) & self.usable
        ample = self.usable if p <= max(1.5 * ample.sum(), _FEW_COLUMNS) else ample
        return ample if ample.sum() <= n else chosen

    def entry_levels(self) -> Floats:
        return self._entry(self.columns.design.rmatmul(self._residuals.T).T)

    def _entry(self, gradients: Floats) -> Floats:
        free = self.weights.l1 == 0
        entry = np.abs(gradients) * (2 * self.usable / np.where(free, np.inf, self.weights.l1))
        entry[..., free & self.usable] = np.inf
        return entry

    def solve(self, index: Ints, levels: Floats, starts: Floats, tolerances: Floats) -> Floats:
        self._restrict(index)
        intercepts = np.full(len(levels), next(reversed(self._intercepts.values()), self._null))
        near = self._approach(intercepts, starts, levels, tolerances)
        if self._near and tolerances.min() > 1.25 * _FINEST and 0 < near == len(self._near.residuals):
            residuals = np.array(self._near.residuals, dtype=float)
            return self._accept(levels[:near], intercepts[:near], starts[:near], residuals)
        some = slice(near or (1 if self._widened else _NEWTON_BATCH))
        levels, tolerances = levels[some], tolerances[some]
        hopeful = bool(near and tolerances.all())
        points = self._evaluate(intercepts[some], starts[some], levels, scored=not hopeful)
        gradients, excess = self._check(points, levels, tolerances)
        if hopeful and not excess.max() <= 1:
            # These only just missed, so a few more sweeps spare a Hessian.
            for k in np.flatnonzero(excess > 1):
                one = slice(k, k + 1)
                self._approach(intercepts[one], starts[one], levels[one], tolerances[one] / 3)
            points = self._evaluate(intercepts[some], starts[some], levels)
            gradients, excess = self._check(points, levels, tolerances)
        self._newton(points, gradients, excess, levels, tolerances)
        return self._accept(levels, points.intercepts, points.coefs, points.residuals)

    def _accept(self, levels: Floats, intercepts: Floats, coefs: Floats, residuals: Floats) -> Floats:
        self._intercepts.update(zip(levels.tolist(), intercepts.tolist(), strict=True))
        self._last, self._residuals = coefs[-1], residuals
        return coefs

    def _restrict(self, index: Ints) -> None:
        if not np.array_equal(index, self._index):
            self._index, self._design = index, self.columns.design.take(index)
            self._weights = lasso.Weights(self.weights.l1[index], self.weights.l2[index])
            self._norms, self._model, self._near = np.sqrt(self.columns.sq_norms[index]), None, None

    def _approach(self, intercepts: Floats, starts: Floats, levels: Floats, tolerances: Floats) -> int:
        """Bring the first few starts near their solutions, in place, if that is cheap. Returns how many."""
        # A violation met in a sweep is corrected there, and later updates bring back only part of it.
        share = 0.8 if self.columns.n * self.columns.p > _NEGLIGIBLE_CELLS else 0.1
        for method in self._methods[:] if levels.all() and len(self._index) else []:
            if not method.suit(self._design):
                continue
            if not isinstance(self._near, method):
                held = self._rows, self._index, self._norms
                self._near = method(self._design, *held, self.columns.root, self._signs, self._weights)
            near = self._near.improve(intercepts, starts, levels, np.maximum(share * tolerances, _FINEST))
            # Columns too collinear at one level are so at the next, but a wide Hessian is worse still.
            if near < len(levels) and (method is LogitSteps or len(self._index) <= _MAX_GRAM_WIDTH):
                self._methods.remove(method)
            if near:
                return near
        return 0

    def _newton(
        self, result: _Points, gradients: Floats, excess: Floats, levels: Floats, tolerances: Floats
    ) -> None:
        """Take steps at each level whose excess is above one, and write its solution into `result`."""
        points, pending, before = result, np.arange(len(levels)), np.full(len(levels), np.inf)
        # A Hessian costs more the wider it is, so a wide one is put up with for longer.
        slow = min(max(len(self._index) / 1000, 0.2), 0.5)
        for _ in range(_MAX_STEPS):
            checkpoint()
            left = ~(excess <= 1)
            if points is not result:
                result[pending[~left]] = points[~left]
            if not left.any():
                return
            points, pending, excess = points[left], pending[left], excess[left]
            progress, before = excess / before[left], excess
            squares = np.abs(points.residuals)
            squares *= self.columns.root - squares
            if self._model is None or progress.max() > slow:
                variance = squares[np.argmax(progress) if progress.any() else len(pending) // 2] / self._mass
                self._model = _Curvature(self._design, self.columns.root, variance, self._weights)
            rough = tolerances[pending] * np.clip(excess / 30, 0.3, 100)
            points = self._step(
                self._model, points, gradients[left], squares.sum(axis=1), levels[pending], rough
            )
            gradients, excess = self._check(points, levels[pending], tolerances[pending])
        raise lasso.not_converged(levels[pending[0]], "logit")

    def _evaluate(self, intercepts: Floats, coefs: Floats, levels: Floats, *, scored: bool = True) -> _Points:
        """Only a line search needs the points to be `scored` with their objective."""
        against = np.divide(self._design.matmul(coefs.T).T, self.columns.root, order="C")
        against += intercepts[:, None]
        against *= -self._signs
        odds, objective = np.exp(np.clip(against, -500, 500)), np.full(len(levels), np.nan)
        if scored:
            # Tiny gains must show. Unlike a product, a sum loses no digits on many equal rows.
            losses = np.maximum(np.log1p(odds), against, out=against)
            penalty = np.abs(coefs) @ self._weights.l1 + np.square(coefs) @ self._weights.l2
            objective = 2 * np.multiply(losses, self._mass, out=losses).sum(axis=1) + levels * penalty
        odds /= np.add(odds, 1, out=against)
        odds *= self._signs * self.columns.root
        return _Points(intercepts, coefs, odds, objective)

    def _check(self, points: _Points, levels: Floats, tolerances: Floats) -> tuple[Floats, Floats]:
        """The gradients, and each level's worst optimality violation as a multiple of what is allowed."""
        coefs, gradients = points.coefs, self._design.rmatmul(points.residuals.T).T
        sums = points.residuals @ self.columns.root
        sizes = np.abs(coefs)
        bounds = levels[:, None] * (self._weights.l1 / 2 + self._weights.l2 * sizes)
        failures = np.abs(gradients - np.sign(coefs) * bounds) - bounds * (coefs == 0)
        # The intercept and the columns without a threshold are held to a tenth of the strongest penalty.
        bounds /= self._norms
        common = np.max(bounds, axis=1, initial=0.0) / 10
        floors, l2 = common[:, None], self._weights.l2
        if not self._weights.l1.any() and l2.any():
            # Short principal components would otherwise loosen the hold on long ones.
            own = np.outer(levels * np.max(sizes * l2**0.5, axis=1) / 10, l2**0.5 / self._norms)
            floors = np.minimum(floors, np.where(l2 > 0, own, np.inf))
        np.maximum(bounds, floors, out=bounds, where=self._weights.l1 == 0)
        rounding = _ROUNDING * (self._y_norm + sizes @ self._norms / 100)
        allowed = (tolerances[:, None] * bounds + rounding[:, None]) * self._norms
        of_intercept = np.abs(sums) / self.columns.mass**0.5 / (5 * tolerances * common + rounding)
        return gradients, np.maximum(np.max(failures / allowed, axis=1, initial=0.0), of_intercept)

    def _step(
        self,
        model: _Curvature,
        points: _Points,
        gradients: Floats,
        masses: Floats,
        levels: Floats,
        tolerances: Floats,
    ) -> _Points:
        """A Newton step for each level, halved until it lowers the objective."""
        # The shared Hessian is scaled to each level's own total curvature, `masses`.
        scale, sums = np.clip(masses / model.mass, 0.1, 10), points.residuals @ self.columns.root
        profiled = (gradients - np.outer(sums, model.means)) / scale[:, None]
        coefs = points.coefs
        if coefs.size:
            coefs = model.minimise(coefs, points.residuals, scale, profiled, levels / scale, tolerances)
        intercepts = points.intercepts + sums / (scale * model.mass) - (coefs - points.coefs) @ model.means
        for _ in range(200):
            trial = self._evaluate(intercepts, coefs, levels)
            worse = ~(trial.objective <= points.objective + 1e-13 * (points.objective + self.columns.mass))
            if not worse.any():
                return trial
            intercepts[worse] = (intercepts[worse] + points.intercepts[worse]) / 2
            coefs[worse] = (coefs[worse] + points.coefs[worse]) / 2
        return points
