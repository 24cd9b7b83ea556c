"""Near solutions of the penalised logit from Newton steps, for columns that are long or collinear.

Coefficients and slopes are both smooth along a path, so a step from their extrapolations costs no pass
over the data, and often leaves nothing to correct. One Hessian then serves many levels.
"""

import math
from contextlib import suppress

import numpy as np

from causalshrink.arrays import Floats
from causalshrink.design.base import Design
from causalshrink.design.local import CHUNK_CELLS
from causalshrink.errors import ConvergenceError
from causalshrink.runtime import checkpoint, within_limit
from causalshrink.solvers import logit_kernel
from causalshrink.solvers.lasso import SharedGram, Weights
from causalshrink.solvers.logit_near import NearLogit, thin_columns

_MAX_SETBACKS = 4
# Rounding could leave the Hessian of collinear columns indefinite.
_DAMPING = 1e-5
# A Hessian costs about one pass for this many columns.
_COLUMNS_PER_PASS = 15
# A slope's rounding error, as a share of the lengths of the residual and of the terms of the log-odds.
_ROUNDING = 1e-7
_MAX_EXTRAPOLATION = 8


class LogitSteps(NearLogit):
    """A state is one vector: a point, its slopes and the intercept's curvature."""

    _solver: SharedGram | None = None
    _recent: tuple[tuple[float, Floats], ...] = ()
    _wasted = 0.0

    @staticmethod
    def suit(design: Design) -> bool:
        n, m = design.shape
        return within_limit(max(n, m) * m) and not thin_columns(design)

    def _settle(self, level: float, tolerance: float, point: Floats) -> bool:
        place, state, before, setbacks = math.log(level), np.empty(2 * len(point) + 1), np.inf, 0
        task = self._storage[0], self._obs, self._cols, level, tolerance, state
        with suppress(ConvergenceError):
            if self._solver and self._recent:
                point[:] = self._step(self._solver, self._expected(place), level, tolerance)
            while setbacks < _MAX_SETBACKS:
                checkpoint()
                state[: len(point)] = point
                excess, self._least = logit_kernel.survey(*task)
                if excess <= 1:
                    self._remember(place, state, point)
                    return True
                slow = not excess < 0.6 * before
                setbacks, self._wasted = setbacks + slow, self._wasted + (1 if before < np.inf else 0.5)
                if not self._solver or slow or self._wasted > 2 + len(point) / _COLUMNS_PER_PASS:
                    self._solver, self._mass, self._wasted = self._measure(), state[-1], 0.0
                point[:], before = self._step(self._solver, state, level, tolerance), excess
        return False

    def _remember(self, place: float, state: Floats, point: Floats) -> None:
        # A path without kinks repays a cubic.
        kept = self._recent[-2 if self._cols[logit_kernel.L1].any() else -3 :]
        self._recent = *(each for each in kept if each[0] > place), (place, state)
        rounding = _ROUNDING * (self._root_norm * (1 + abs(point[-1])) + math.sqrt(point[:-1] @ point[:-1]))
        if logit_kernel.NOISE + rounding < self._least / 5:
            self.residuals.append(self._obs[logit_kernel.RESIDUAL, : self._n].copy())

    def _expected(self, place: float) -> Floats:
        """The state on the polynomial through the last few, where `place` is the level's logarithm."""
        places, states = zip(*self._recent, strict=True)
        weights = [math.prod([(place - b) / (a - b) for b in places if b != a]) for a in places]
        return np.dot(weights, states) if max(weights) < _MAX_EXTRAPOLATION else states[-1]

    def _measure(self) -> SharedGram:
        """The solver for the Hessian at the last point surveyed."""
        dense, root, m = self._storage[0], self._obs[logit_kernel.ROOT], len(self._norms)
        spread, hessian = np.sqrt(self._obs[logit_kernel.VARIANCE]), np.zeros((m + 1, m + 1))
        step = max(CHUNK_CELLS // (4 * m), 4 * m)
        for rows in (slice(start, start + step) for start in range(0, len(root), step)):
            block = np.vstack([dense[:, rows], root[rows]])
            block *= spread[rows]
            hessian += block @ block.T
        hessian.flat[:: m + 2] *= 1 + _DAMPING
        l1, l2 = np.append(self._cols[:2], np.zeros((2, 1)), axis=1)
        return SharedGram(hessian, Weights(2 * l1, l2), self._root_norm)

    def _step(self, solver: SharedGram, state: Floats, level: float, tolerance: float) -> Floats:
        point, slopes = state[:-1].reshape(2, -1)
        # Most of what changes in the Hessian is its size.
        scale = min(max(state[-1] / self._mass, 0.1), 10)
        return solver.step(point, slopes / scale, level / scale, tolerance / 5, self._least / (5 * scale))
