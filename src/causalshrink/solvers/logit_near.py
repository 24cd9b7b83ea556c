"""Near solutions of the penalised logit in single precision, with no line search."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from causalshrink.arrays import Floats, Ints, Matrix, padded_zeros
from causalshrink.design.base import Design
from causalshrink.runtime import checkpoint, within_limit
from causalshrink.solvers import logit_kernel
from causalshrink.solvers.lasso import Weights
from causalshrink.solvers.orders import STRIDES, by_length
from causalshrink.solvers.rows import Rows
from causalshrink.solvers.screening import carried

_FEWEST_SWEEPS = 9
# With no more entries in a row, columns can share no strong common factor.
_FEW_FACTORS = 4


def thin_columns(design: Design) -> tuple[Matrix, Floats, Floats] | None:
    """The design's sparse columns, unless they are so full that a dense copy is quicker to solve on."""
    (n, m), stored = design.shape, design.sparse_columns()
    fullest = 0.12 if stored and prefers_steps(n, m) and within_limit(2 * n * m) else 0.25
    return stored if stored and stored[0].nnz < fullest * n * m else None


def _dense_patience(n: int, m: int) -> int:
    """About how many sweeps of dense columns cost as much as Newton's method spends on one level."""
    return int(3 + m / 200 + (5e5 + 20 * m * m) / (n * m + 5000))


def prefers_steps(n: int, m: int) -> bool:
    """Whether m dense columns are so long that Newton steps beat sweeps, however few are needed."""
    return _dense_patience(n, m) < _FEWEST_SWEEPS


class NearLogit(ABC):
    """The kernels' view of a centred design: columns of unit length, sparse ones without their centring.

    Attributes
    ----------
    residuals : Those of the last call's solutions that are known to be within their tolerance.
    """

    def __init__(
        self,
        design: Design,
        rows: Rows,
        index: Ints,
        norms: Floats,
        root: Floats,
        signs: Floats,
        weights: Weights,
    ) -> None:
        n, m = design.shape
        dense: Any
        order: Ints | slice = slice(None)
        if stored := thin_columns(design):
            (values, order), left, right = by_length(stored[0]), *stored[1:]
            centres, dense = right[0, order] * left[0, 0] / root[0], np.empty((m, 0), np.float32)
            scaled = values.data / np.repeat(norms[order], np.diff(values.indptr))
            entries = values.indptr, values.indices, scaled
        else:
            rows.hold(index, norms, np.float32)
            centres, dense, entries = np.zeros(m), rows.values, (np.zeros(m + 1), np.empty(0), np.empty(0))
        types = np.int64, np.uint32, np.float32
        self._storage = dense, *map(np.ndarray.astype, entries, types, strict=True)
        self._order, self._centres, self._norms = order, centres, norms[order]
        self._cols = np.zeros((logit_kernel.COLS_ROWS, m))
        self._cols[:2] = (weights.l1 / (2 * norms))[order], (weights.l2 / norms**2)[order]
        # The padding is rows of no weight to speak of. A smaller one could round to zero, and is a divisor.
        self._obs = padded_zeros(logit_kernel.OBS_ROWS, n, np.float32)
        self._obs[:], self._obs[:2, :n] = 1e-10, (np.maximum(root, 1e-10), signs)
        self._n, self._root_norm = n, float(np.linalg.norm(root))
        self._patience = 40 + m // 4 if stored else _dense_patience(n, m)
        self._scratch = np.empty(m, np.uint64)
        self._strides = (
            STRIDES[:0] if stored and np.bincount(values.indices).max() <= _FEW_FACTORS else STRIDES
        )
        self.residuals: list[Any] = []

    @staticmethod
    @abstractmethod
    def suit(design: Design) -> bool:
        """Whether this method can take the design, and is likely to beat those that come after it."""

    @abstractmethod
    def _settle(self, level: float, tolerance: float, point: Floats) -> bool:
        """Bring the coefficients and constant in `point` near a solution, unless that is too slow."""

    def improve(self, intercepts: Floats, starts: Floats, levels: Floats, tolerances: Floats) -> int:
        """Overwrite each level's start with a near solution until one is slow to settle; returns how many."""
        ordered = starts[:, self._order]
        guesses = np.column_stack([ordered * self._norms, intercepts - ordered @ self._centres])
        guesses = np.ascontiguousarray(guesses)
        points, done, self.residuals = np.empty_like(guesses), 0, []
        self._credit, self._measured = 6 * self._patience, np.inf
        for level, tolerance in zip(levels.tolist(), tolerances.tolist(), strict=True):
            checkpoint()
            if not self._settle(level, tolerance, carried(guesses, points, done, 1)):
                break
            done += 1
        starts[:done, self._order] = ordered = points[:done, :-1] / self._norms
        intercepts[:done] = points[:done, -1] + ordered @ self._centres
        return done


class LogitSweeps(NearLogit):
    """Coordinate descent."""

    @staticmethod
    def suit(design: Design) -> bool:
        if stored := thin_columns(design):
            # The one direction that is taken out implicitly can only be the intercept's.
            return stored[1].shape[1] == 1
        return not prefers_steps(*design.shape)

    def _settle(self, level: float, tolerance: float, point: Floats) -> bool:
        self._measured = level if level < 0.8 * self._measured else self._measured
        task = level, tolerance, self._credit, level == self._measured, point
        left = self._credit - logit_kernel.settle(
            self._storage, self._obs, self._cols, self._scratch, self._strides, *task
        )
        self._credit = min(left, 5 * self._patience) + self._patience
        return left >= 0
