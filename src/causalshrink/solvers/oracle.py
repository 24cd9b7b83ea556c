"""Two penalties that leave large coefficients almost unshrunk: the adaptive lasso and SCAD."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from causalshrink.arrays import Floats
from causalshrink.solvers import lasso
from causalshrink.solvers.family import GRID_SIZE, ElasticNetFamily, Family
from causalshrink.solvers.regression import Regression

_SCAD_STEP = 0.01 ** (1 / 49)
_MAX_ROUNDS = 10_000


@dataclass(frozen=True, kw_only=True, eq=False)
class AdaptiveFamily(Family):
    """RSS + λ Σ fⱼ |sⱼbⱼ| / |sⱼcⱼ|^γ (Zou 2006), where each training set has its own pilot estimate c.

    The pilot is the fit of the family `pilot` at a penalty of `pilot_rate` for each row.
    """

    pilot: Family
    pilot_rate: float
    gamma: float = 1.0

    def pilot_coefs(self, regression: Regression) -> Floats:
        """c."""
        return self.pilot.solve(regression, self.pilot_rate * regression.columns.mass)

    def _lasso(self, regression: Regression) -> ElasticNetFamily:
        columns, coefs = regression.columns, self.pilot_coefs(regression)
        factors = np.ones(columns.p) if self.factors is None else self.factors
        used = np.abs(coefs) * np.sqrt(columns.sq_norms) > 1e-13 * regression.yty**0.5
        adapted = np.where(factors == 0, 0.0, np.inf)
        adapted[used] = factors[used] / np.abs(coefs * self.scale(columns))[used] ** self.gamma
        return ElasticNetFamily(factors=adapted, standardize=self.standardize, tolerance=0.0)

    def grid(self, regression: Regression) -> Floats:
        # A column enters at a level that grows like its coefficient to the power 1 + γ.
        top = self._lasso(regression).grid(regression)[0]
        return top * np.geomspace(1, 0.003 ** (1 + self.gamma), GRID_SIZE)

    def widen(self, regression: Regression, levels: Floats, *, upward: bool) -> Floats:
        if upward or len(levels) >= 2 * GRID_SIZE:
            return levels[:0]
        return levels[-1] * np.geomspace(1, 0.1 ** (1 + self.gamma), GRID_SIZE // 4 + 1)[1:]

    def path(self, regression: Regression, levels: Floats) -> Floats:
        return self._lasso(regression).path(regression, levels)

    def solve(self, regression: Regression, level: float) -> Floats:
        return self._lasso(regression).solve(regression, level)


@dataclass(frozen=True, kw_only=True, eq=False)
class ScadFamily(ElasticNetFamily):
    """RSS + Σ P(|sⱼbⱼ|) (Fan and Li 2001). With t = λfⱼ/(2n), P has slope λfⱼ up to t and none past at.

    The objective is not convex. Each solution is a stationary point reached from the empty model
    through small steps of the penalty.
    """

    a: float = 3.7
    has_plugin_rule = False

    def grid(self, regression: Regression) -> Floats:
        return super().grid(regression)[0] * _SCAD_STEP ** np.arange(50)

    def path(self, regression: Regression, levels: Floats) -> Floats:
        columns = regression.columns
        if self.wants_gram(columns):
            columns.full_gram()
        weights = self.weights(columns)
        reached = top = lasso.largest_level(regression, weights)
        descent = _Descent(regression, weights.l1, self.scale(columns), self.a)
        beta, coefs = np.zeros(columns.p), np.empty((len(levels), columns.p))
        for k, level in enumerate(levels):
            while (reached := reached * _SCAD_STEP) > max(1.01 * level, 1e-6 * top):
                beta = descent.settle(beta, reached)
            coefs[k] = beta = descent.settle(beta, level)
            reached = min(level, top)
        return coefs

    def solve(self, regression: Regression, level: float) -> Floats:
        return self.path(regression, np.array([level]))[0]


class _Descent:
    """Local linear approximation (Zou and Li 2008), with Newton steps where the objective is convex."""

    def __init__(self, regression: Regression, l1: Floats, scale: Floats, a: float) -> None:
        self.regression, self.a, self.xty = regression, a, regression.xty
        self.allowed = np.isfinite(l1)
        self.l1 = np.where(self.allowed, l1, 0.0)
        # Between its knots, the penalty's slope falls by twice this for each unit of a coefficient.
        self.bend = regression.columns.mass * scale**2 / (a - 1)

    def _slopes(self, beta: Floats, level: float) -> Floats:
        full = level * self.l1
        return np.clip(full * self.a / (self.a - 1) - 2 * self.bend * np.abs(beta), 0, full)

    def settle(self, beta: Floats, level: float) -> Floats:
        """A stationary point, by steps from `beta` that each lower the objective."""
        for _ in range(_MAX_ROUNDS):
            beta = self._newton(beta, level)
            slopes = self._slopes(beta, level)
            weights = lasso.Weights.lasso(np.where(self.allowed, slopes, np.inf))
            beta = lasso.solve(self.regression, weights, 1.0, beta)
            if np.all(np.abs(self._slopes(beta, level) - slopes) <= 1e-8 * level * self.l1):
                return beta
        raise lasso.not_converged(level)

    def _newton(self, beta: Floats, level: float) -> Floats:
        """Move towards the minimum of the present quadratic piece, stopping at the piece's edge."""
        used = np.flatnonzero(beta)
        size, signs, bend = np.abs(beta[used]), np.sign(beta[used]), self.bend[used]
        knot = level * self.l1[used] / (2 * (self.a - 1) * bend)
        piece = (size > knot).astype(int) + (size >= self.a * knot)
        if not np.any(piece == 1):
            return beta
        gram = self.regression.columns.gram_block(used)
        gradient = self.xty[used] - gram @ beta[used] - signs * self._slopes(beta, level)[used] / 2
        _, step, failed = lapack.dposv(gram - np.diag(np.where(piece == 1, bend, 0.0)), gradient)
        if failed:
            return beta
        growth = signs * step
        edges = np.array([0 * knot, knot, self.a * knot, np.full(len(used), np.inf)])
        room = edges[piece + (growth > 0), np.arange(len(used))] - size
        reach = np.min(room[growth != 0] / growth[growth != 0], initial=1.0)
        moved = beta.copy()
        moved[used] += min(reach * (1 + 1e-9), 1.0) * step
        return moved
