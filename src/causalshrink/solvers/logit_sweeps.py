"""Near solutions of the penalised logit from coordinate descent, where that is cheaper than Hessians."""

from __future__ import annotations

import numpy as np

from causalshrink.arrays import Floats, Matrix, padded_zeros
from causalshrink.design.base import Design
from causalshrink.runtime import checkpoint
from causalshrink.solvers import logit_kernel
from causalshrink.solvers.lasso import Weights
from causalshrink.solvers.orders import STRIDES
from causalshrink.solvers.screening import carried

_FEWEST_SWEEPS = 10


def _thin_columns(design: Design) -> tuple[Matrix, Floats, Floats] | None:
    """The design's sparse columns, unless they are so full that a dense copy is quicker to sweep."""
    stored = design.sparse_columns()
    return stored if stored and stored[0].nnz < 0.25 * design.shape[0] * design.shape[1] else None


def _patience(design: Design) -> int:
    """About how many sweeps cost as much as Newton's method spends on one level."""
    n, m = design.shape
    return 40 + m // 4 if _thin_columns(design) else int(7 + (1e6 + 30 * m * m) / (n * m + 5000))


def worth_sweeping(design: Design) -> bool:
    """Whether `LogitSweeps` can take the design, and is likely to beat Newton's method on it."""
    if stored := _thin_columns(design):
        # The one direction that is taken out implicitly can only be the intercept's.
        return stored[1].shape[1] == 1
    return _patience(design) >= _FEWEST_SWEEPS


class LogitSweeps:
    """The kernel's view of a centred design: columns of unit length, sparse ones without their centring."""

    def __init__(self, design: Design, norms: Floats, root: Floats, signs: Floats, weights: Weights) -> None:
        n, m = design.shape
        if stored := _thin_columns(design):
            values, left, right = stored
            self._centres, dense = right[0] * left[0, 0] / root[0], np.empty((m, 0), np.float32)
            entries = values.indptr, values.indices, values.data / np.repeat(norms, np.diff(values.indptr))
        else:
            self._centres, dense = np.zeros(m), padded_zeros(m, n, np.float32)
            np.divide(design.to_dense().T, norms[:, None], out=dense[:, :n])
            entries = np.zeros(m + 1), np.empty(0), np.empty(0)
        self._storage = dense, *map(np.ndarray.astype, entries, (np.int64, np.uint32, np.float32))
        self._norms, self._cols = norms, np.zeros((logit_kernel.COLS_ROWS, m))
        self._cols[:2] = weights.l1 / (2 * norms), weights.l2 / norms**2
        # The padding is rows of no weight to speak of.
        self._obs = padded_zeros(logit_kernel.OBS_ROWS, n, np.float32)
        self._obs[:], self._obs[:2, :n] = 1e-10, (root, signs)
        self._patience = _patience(design)

    def improve(self, intercepts: Floats, starts: Floats, levels: Floats, tolerances: Floats) -> int:
        """Overwrite each level's start with a near solution until one is slow to settle; returns how many."""
        guesses = np.column_stack([starts * self._norms, intercepts - starts @ self._centres])
        points, done, credit, measured = np.empty_like(guesses), 0, 3 * self._patience, np.inf
        for level, tolerance in zip(levels.tolist(), tolerances.tolist(), strict=True):
            checkpoint()
            measured = level if level < 0.8 * measured else measured
            task = level, tolerance, credit, level == measured, carried(guesses, points, done, 1)
            credit -= logit_kernel.settle(self._storage, self._obs, self._cols, STRIDES, *task)
            if credit < 0:
                break
            done, credit = done + 1, min(credit, 2 * self._patience) + self._patience
        starts[:done] = points[:done, :-1] / self._norms
        intercepts[:done] = points[:done, -1] + starts[:done] @ self._centres
        return done
