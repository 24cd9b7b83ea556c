"""Good starting points for the penalised logit on many sparse columns, from coordinate descent."""

from __future__ import annotations

import numpy as np

from causalshrink.arrays import Floats, Matrix
from causalshrink.runtime import checkpoint
from causalshrink.solvers import logit_kernel
from causalshrink.solvers.lasso import Weights
from causalshrink.solvers.screening import carried

_PATIENCE = 40


class LogitSweeps:
    """The design is `values` − root `centres`', with `values` in CSC form."""

    def __init__(
        self, values: Matrix, centres: Floats, root: Floats, signs: Floats, weights: Weights
    ) -> None:
        self.values, self.centres, self.root, self.signs, self.weights = values, centres, root, signs, weights
        self.storage = values.indptr.astype(np.int64), values.indices.astype(np.uint32), values.data.copy()
        self.squares = type(values)((values.data**2, values.indices, values.indptr), shape=values.shape)
        self.state = np.empty((len(root), 2)), np.empty(len(root))

    def improve(self, intercepts: Floats, starts: Floats, levels: Floats, tolerances: Floats) -> None:
        """Overwrite each level's start with a near solution, until a level is slow to settle."""
        guesses, root = starts.copy(), self.root.copy()
        constant = intercepts[0] - self.centres @ starts[0]
        for k, level in enumerate(levels):
            beta = carried(guesses, starts, k)
            odds = constant + self.values @ beta / root
            l1, l2 = level * self.weights.l1 / 2, level * self.weights.l2
            for sweeps in range(_PATIENCE):
                checkpoint()
                score, mass = logit_kernel.linearise(odds, self.signs, root, *self.state)
                if (k == 0 and sweeps == 0) or sweeps % 6 == 5:
                    means, curvature = self._curvature(mass)
                bounds = l1 + l2 * np.abs(beta)
                slack = max(tolerances[k], 1e-9) * np.where(l1 > 0, bounds, bounds.max() / 20) + 1e-300
                worst, step = logit_kernel.sweep(
                    *self.storage, root, means, curvature, l1, l2, slack, score, mass, *self.state, beta, odds
                )
                constant += step
                if worst <= 1:
                    break
            if worst > 1 or not np.isfinite(constant):
                return
            intercepts[k], starts[k] = constant + self.centres @ beta, beta

    def _curvature(self, mass: float) -> tuple[Floats, Floats]:
        variance = self.state[0][:, 1].copy()
        means, squares = self.values.T @ (variance * self.root) / mass, self.squares.T @ variance
        return means, np.maximum(squares - mass * means**2, 1e-12 * squares)
