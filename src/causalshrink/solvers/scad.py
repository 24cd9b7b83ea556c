"""Least squares with the smoothly clipped absolute deviation penalty."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from causalshrink.arrays import Floats
from causalshrink.runtime import checkpoint, kernel
from causalshrink.solvers import lasso
from causalshrink.solvers.family import ElasticNetFamily
from causalshrink.solvers.regression import Regression

_STEP = 0.01 ** (1 / 49)
_TOLERANCE = 1e-8
_MAX_ROUNDS = 5000
_SWEEPS = 300
_ROUNDS_BEFORE_LASSO = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class ScadFamily(ElasticNetFamily):
    """RSS + Σ P(|sⱼbⱼ|) (Fan and Li 2001). With t = λfⱼ/(2n), P has slope λfⱼ up to t and none past at.

    The objective is not convex. Each solution is a stationary point reached from the empty model
    through small steps of the penalty.
    """

    a: float = 3.7
    has_plugin_rule = False

    def grid(self, regression: Regression) -> Floats:
        return super().grid(regression)[0] * _STEP ** np.arange(50)

    def path(self, regression: Regression, levels: Floats) -> Floats:
        columns = regression.columns
        if self.wants_gram(columns):
            columns.full_gram()
        weights = self.weights(columns)
        reached = top = lasso.largest_level(regression, weights)
        descent = _Descent(regression, weights.l1, self.scale(columns), self.a)
        coefs = np.empty((len(levels), columns.p))
        for k, level in enumerate(levels):
            while (reached := reached * _STEP) > max(1.01 * level, 1e-6 * top):
                descent.settle(reached)
            coefs[k] = descent.settle(level)
            reached = min(level, top)
        return coefs

    def solve(self, regression: Regression, level: float) -> Floats:
        return self.path(regression, np.array([level]))[0]


@kernel()
def _sweep(gram: Floats, gradient: Floats, beta: Floats, full: Floats, bend: Floats, a: float) -> None:
    """Soft-threshold each coefficient in turn at its penalty's present slope, until little moves."""
    for _ in range(_SWEEPS):
        moved = False
        for j in range(len(beta)):
            slope = min(max(full[j] * a / (a - 1) - 2 * bend[j] * abs(beta[j]), 0.0), full[j])
            pull = gradient[j] + gram[j, j] * beta[j]
            updated = np.sign(pull) * max(abs(pull) - slope / 2, 0.0) / gram[j, j]
            change, beta[j] = updated - beta[j], updated
            if change != 0:
                moved |= abs(change) * gram[j, j] > 1e-4 * full[j] + 1e-8 * abs(pull)
                for k in range(len(beta)):
                    gradient[k] -= change * gram[j, k]
        if not moved:
            return


class _Descent:
    """Steps that each lower the objective, by linearising the penalty as Zou and Li (2008) do.

    Sweeps find which piece of the penalty each coefficient lies on, and a Newton step finishes. Where
    collinear columns slow the sweeps, the linearised problem goes to the lasso's solver.
    """

    def __init__(self, regression: Regression, l1: Floats, scale: Floats, a: float) -> None:
        columns = regression.columns
        self.regression, self.a, self.xty = regression, a, regression.xty
        self.allowed = np.isfinite(l1) & (columns.sq_norms > 0)
        self.l1 = np.where(self.allowed, l1, 0.0)
        self.rounding = np.where(self.allowed, 1e-13 * np.sqrt(columns.sq_norms * regression.yty), np.inf)
        # Between its knots, the penalty's slope falls by twice this for each unit of a coefficient.
        self.bend = columns.mass * scale**2 / (a - 1)
        self.beta, self.gradient = np.zeros(columns.p), self.xty

    def _slopes(self, level: float) -> Floats:
        full = level * self.l1
        return np.minimum(
            np.maximum(full * (self.a / (self.a - 1)) - 2 * self.bend * np.abs(self.beta), 0), full
        )

    def settle(self, level: float) -> Floats:
        """Move to a stationary point at this level."""
        slack = _TOLERANCE * level * self.l1 + self.rounding
        for done in range(_MAX_ROUNDS):
            checkpoint()
            slopes = self._slopes(level)
            excess = np.abs(2 * self.gradient - slopes * np.sign(self.beta)) - slopes * (self.beta == 0)
            if np.all(excess <= slack):
                return self.beta
            if done >= _ROUNDS_BEFORE_LASSO:
                weights = lasso.Weights.lasso(np.where(self.allowed, slopes, np.inf))
                self.beta = lasso.solve(self.regression, weights, 1.0, self.beta)
                self.gradient = self.regression.gradients(self.beta[None])[0]
                if np.all(np.abs(self._slopes(level) - slopes) <= slack):
                    return self.beta
            self._improve(level)
        raise lasso.not_converged(level)

    def _improve(self, level: float) -> None:
        near = self.allowed & (2 * np.abs(self.gradient) >= 0.8 * level * self.l1)
        index = np.flatnonzero(near | (self.beta != 0))
        gram = np.ascontiguousarray(self.regression.columns.gram_block(index))
        beta, gradient, full, bend = (
            self.beta[index],
            self.gradient[index],
            level * self.l1[index],
            self.bend[index],
        )
        _sweep(gram, gradient, beta, full, bend, self.a)
        self.beta[index], used = beta, np.flatnonzero(beta)
        pull = gradient[used] - np.sign(beta[used]) * self._slopes(level)[index[used]] / 2
        if len(used):
            block = gram.take(used, axis=0).take(used, axis=1)
            self.beta[index[used]] += self._newton(block, pull, beta[used], full[used], bend[used])
        self.gradient = self.regression.gradients(self.beta[None])[0]

    def _newton(self, gram: Floats, pull: Floats, beta: Floats, full: Floats, bend: Floats) -> Floats:
        """The step towards the minimum of the present quadratic piece, if it has one, up to its edge."""
        size, knot = np.abs(beta), full / (2 * (self.a - 1) * bend)
        piece = (size > knot).astype(int) + (size >= self.a * knot)
        _, step, failed = lapack.dposv(gram - np.diag(bend * (piece == 1)), pull)
        if failed:
            return np.zeros(len(beta))
        growth = np.sign(beta) * step
        edges = np.array([0 * knot, knot, self.a * knot, knot + np.inf])
        room = edges[piece + (growth > 0), np.arange(len(beta))] - size
        bounded = (growth != 0) & (full > 0)
        return step * np.min(room[bounded] / growth[bounded], initial=1.0)
