"""Ridge regression from one factorisation, which serves every penalty."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from causalshrink.arrays import Floats
from causalshrink.design.base import Design, stacked, total
from causalshrink.solvers.regression import Columns

# A Gram matrix squares the condition number, so it serves only penalties above this share of its norm.
_GRAM_PRECISION = 1e-7
# Without squaring, an eigenvalue is told from zero down to this share of the largest.
_NULL = 1e-22
_INTERPOLATED = 1e-10
_BLOCK_CELLS = 1 << 20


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
        lowest = values[-min(int(live.sum()), columns.room) :].min(initial=top)
        self._gram_limit = _GRAM_PRECISION * top - max(lowest, 0)
        weak = values < _GRAM_PRECISION * top
        if smallest < self._gram_limit and values[weak].max() <= floor and self._null(vectors[:, weak], top):
            self._gram_limit = 0.0
        self._exact = smallest < self._gram_limit
        if self._exact:
            values, vectors = self._singular_values()
            floor = top * _NULL
        # Rounding can lift a direction that was partialled out above any floor, so count them too.
        kept = (values > floor) & (np.argsort(np.argsort(-values)) < columns.room)
        self.values, self.vectors = values[kept], vectors[:, kept]

    def serves(self, level: float) -> bool:
        """Whether this factorisation is precise enough for the level."""
        return bool(self._exact or level >= self._gram_limit)

    def _gram(self) -> Floats:
        if self.wide:
            return self.columns.design.row_gram(self.inverse_scale)
        return self.columns.full_gram() * np.outer(self.inverse_scale, self.inverse_scale)

    def _null(self, vectors: Floats, top: float) -> bool:
        """Whether no row varies along these eigenvectors, as with a full set of dummies."""
        if self.wide:
            return False
        return bool(
            self.columns.design.row_squares(vectors * self.inverse_scale[:, None]).sum() <= _NULL * top
        )

    def _singular_values(self) -> tuple[Floats, Floats]:
        self.wide = False
        factor = self.columns.design.compress(np.empty((self.columns.n, 0)))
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

    def path(self, y: Floats, xty: Floats, levels: Floats) -> Floats:
        """The coefficients, one row a level."""
        return self.coefs(self.rotate(y, xty), levels)

    def solve_twice(self, targets: Floats, level: float, second: float) -> tuple[Floats, Floats]:
        """u = (S + λ)⁻¹t and (S + κ)⁻¹λu for each row t, with λ = `level` and κ = `second`.

        S is the scaled Gram matrix. Both leave out the directions in which no row varies.
        """
        once = self._coordinates(targets * self.inverse_scale) / (self.values + level)
        twice = once * level / (self.values + second)
        solutions = self._combination(np.vstack([once, twice])) * self.inverse_scale
        return solutions[: len(targets)], solutions[len(targets) :]

    def unseen(self, vectors: Floats) -> Floats:
        """Each row's part in the directions of the scaled columns in which no row of X varies."""
        return vectors - self._combination(self._coordinates(vectors))

    def _coordinates(self, vectors: Floats) -> Floats:
        """vectors @ V."""
        if not self.wide:
            return vectors @ self.vectors
        fitted = self.columns.design.matmul((vectors * self.inverse_scale).T)
        return fitted.T @ self.vectors / np.sqrt(self.values)

    def _combination(self, coordinates: Floats) -> Floats:
        """coordinates @ V'."""
        if not self.wide:
            return coordinates @ self.vectors.T
        duals = self.vectors @ (coordinates / np.sqrt(self.values)).T
        return self.columns.design.rmatmul(duals).T * self.inverse_scale

    def leave_one_out(self, y: Floats, rotated: Floats, levels: Floats) -> Floats:
        """Each row's residual from the fit without it, one column a level."""
        return self._held_out(y, rotated, levels, summed=False)

    def leave_one_out_moments(self, y: Floats, rotated: Floats, levels: Floats) -> Floats:
        """The sums of the second and of the fourth powers of `leave_one_out`, in two rows."""
        return self._held_out(y, rotated, levels, summed=True)

    def _held_out(self, y: Floats, rotated: Floats, levels: Floats, *, summed: bool) -> Floats:
        task = _HeldOut(rotated, self.shrunk_shares(levels), summed)
        room = 1 - self.columns.base_leverage
        if self.wide:
            return task.rows(self.vectors, y, room)
        whitener = self.vectors * self.inverse_scale[:, None] / np.sqrt(self.values)
        blocks = partial(task.blocks, whitener)
        return self.columns.design.map_rows(blocks, y, room, combine=total if summed else stacked)

    def shrunk_shares(self, levels: Floats) -> Floats:
        """λ/(value + λ), the share of each direction that the fit leaves out, one column a level."""
        # A zero penalty is approached as a limit, which exists even where the fit interpolates.
        levels = np.maximum(levels, 1e-20 * self.values.min(initial=1e300))
        return levels / (self.values[:, None] + levels)

    def degrees_of_freedom(self, levels: Floats) -> Floats:
        """The trace of the hat matrix at each level, without the intercept."""
        return (self.values[:, None] / (self.values[:, None] + levels)).sum(axis=0)


@dataclass(frozen=True, eq=False)
class _HeldOut:
    """eᵢ/(1 − hᵢ), with both written as least squares' part plus the share λ/(value + λ) given back."""

    rotated: Floats
    shares: Floats
    summed: bool

    def rows(self, left: Floats, y: Floats, room: Floats) -> Floats:
        """For some rows of U. A row that the unpenalised columns fit exactly gets zero."""
        squares = np.square(left)
        spare, residual = room - squares.sum(axis=1), y - left @ self.rotated
        interpolated = spare < _INTERPOLATED
        spare[interpolated], residual[interpolated] = 0, 0
        spare[room < _INTERPOLATED] = np.inf
        errors = left @ (self.shares * self.rotated[:, None]) + residual[:, None]
        errors /= squares @ self.shares + spare[:, None]
        if not self.summed:
            return errors
        errors *= errors
        return np.array([errors.sum(axis=0), np.einsum("ij,ij->j", errors, errors)])

    def blocks(self, whitener: Floats, design: Design, y: Floats, room: Floats) -> Floats:
        """For a design's rows, forming U = X @ whitener a few rows at a time."""
        count = len(y) * max(self.shares.shape) // _BLOCK_CELLS + 1
        parts = [
            self.rows((design if count == 1 else design.rows(rows)).matmul(whitener), y[rows], room[rows])
            for rows in np.array_split(np.arange(len(y)), count)
        ]
        return total(parts) if self.summed else stacked(parts)
