"""Ridge regression from one factorisation, which serves every penalty."""

from __future__ import annotations

import numpy as np

from causalshrink.arrays import Floats
from causalshrink.solvers.regression import Columns

# A Gram matrix squares the condition number, so it serves only penalties above this share of its norm.
_GRAM_PRECISION = 1e-7


class Spectrum:
    """The singular value decomposition U diag(√values) V' of X diag(1/scale), without zero values.

    Ridge minimises RSS + λ Σ (scaleⱼ bⱼ)². Only the smaller of U and V is stored; the other is
    reached through the design. A `smallest` penalty near zero is served by QR instead of a Gram
    matrix, and λ = 0 gives the least-squares solution of minimum norm.
    """

    def __init__(self, columns: Columns, scale: Floats, smallest: float = np.inf) -> None:
        self.columns = columns
        live = columns.sq_norms > 0
        self.inverse_scale = np.divide(1, scale, out=np.zeros(columns.p), where=live)
        self.wide = columns.gram is None and columns.p > columns.n
        values, vectors = np.linalg.eigh(self._gram())
        top = values[-1] if len(values) else 0.0
        floor = top * len(values) * np.finfo(float).eps
        lowest = values[-min(int(live.sum()), columns.n - 1) :].min(initial=top)
        self._exact = max(lowest, 0) + smallest < _GRAM_PRECISION * top
        if self._exact:
            values, vectors = self._singular_values()
            floor = top * 1e-22
        self.values, self.vectors = values[values > floor], vectors[:, values > floor]

    def _gram(self) -> Floats:
        if self.wide:
            return self.columns.design.row_gram(self.inverse_scale)
        return self.columns.full_gram() * np.outer(self.inverse_scale, self.inverse_scale)

    def _singular_values(self) -> tuple[Floats, Floats]:
        self.wide = False
        factor = self.columns.design.compress(np.empty((self.columns.n, 0)))[0]
        _, singular, rows = np.linalg.svd(factor * self.inverse_scale, full_matrices=False)
        return singular**2, rows.T

    def rotate(self, y: Floats, xty: Floats | None = None) -> Floats:
        """U'y. Passing X'y saves a pass over a tall design."""
        if self.wide:
            return self.vectors.T @ y
        design = self.columns.design if xty is None or self._exact else None
        xty = design.rmatmul(y) if design else xty
        rotated = self.vectors.T @ (xty * self.inverse_scale) / np.sqrt(self.values)
        if design and self._exact:
            # One step of refinement restores the digits that X'y loses in weak directions.
            left = design.rmatmul(y - design.matmul(self.coefs(rotated, np.zeros(1))[0]))
            rotated += self.vectors.T @ (left * self.inverse_scale) / np.sqrt(self.values)
        return rotated

    def coefs(self, rotated: Floats, levels: Floats) -> Floats:
        """The coefficients in the columns' own units, one row a level, given U'y."""
        shrunk = rotated[:, None] / (self.values[:, None] + levels)
        if self.wide:
            return self.columns.design.rmatmul(self.vectors @ shrunk).T * self.inverse_scale**2
        return (self.vectors @ (np.sqrt(self.values)[:, None] * shrunk)).T * self.inverse_scale

    def degrees_of_freedom(self, levels: Floats) -> Floats:
        """The trace of the hat matrix at each level, without the intercept."""
        return (self.values[:, None] / (self.values[:, None] + levels)).sum(axis=0)
