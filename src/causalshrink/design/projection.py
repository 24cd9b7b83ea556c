"""What is never penalised: weights, the intercept, absorbed effects and kept controls."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from causalshrink.arrays import Floats, Ints, Matrix
from causalshrink.design.effects import Effects
from causalshrink.design.factor import Factor
from causalshrink.design.local import column_dots, dense
from causalshrink.design.qr import COLLINEAR, orthonormal_basis


class Projection:
    """Multiplies rows by √weight and removes the unpenalised columns, by Frisch–Waugh–Lovell.

    Everything downstream is then an unweighted problem with no intercept.

    Attributes
    ----------
    root : The square roots of the weights, which have mean 1.
    effects : The absorbed effects, which span the intercept, or None.
    basis : Orthonormal columns for the rest: the intercept if there are no effects, then `keep`.
    kept : Positions of the columns of `keep` that are not redundant.
    """

    def __init__(
        self,
        n: int,
        weights: Floats | None = None,
        effects: Sequence[Factor] = (),
        keep: Floats | None = None,
    ) -> None:
        self.weighted = weights is not None
        self.root = np.ones(n) if weights is None else np.sqrt(weights / weights.mean())
        self.effects = Effects(effects, self.root) if effects else None
        self.direct = self.effects is None or self.effects.direct
        self.basis = np.empty((n, 0)) if effects else self.root[:, None] / np.sqrt(n)
        self.kept: Ints = np.arange(0)
        if keep is not None and keep.shape[1]:
            centred = self._centred(keep)
            floors = self._tolerance * np.linalg.norm(centred, axis=0)
            added, self.kept = orthonormal_basis(self.residualize(centred), floors)
            # Nearly collinear columns magnify what rounding left of the intercept and effects.
            self.basis = np.hstack([self.basis, self.residualize(added)])

    @property
    def _tolerance(self) -> float:
        return COLLINEAR if self.direct else 100 * COLLINEAR

    @property
    def only_centres(self) -> bool:
        """Whether all there is to do is to subtract plain means."""
        return not self.weighted and self.effects is None and not len(self.kept)

    @property
    def rank(self) -> int:
        """The number of parameters partialled out."""
        return self.basis.shape[1] + (self.effects.rank if self.effects else 0)

    @cached_property
    def leverage(self) -> Floats:
        """Each row's leverage in the regression on the unpenalised columns."""
        leverage = np.einsum("ij,ij->i", self.basis, self.basis)
        return leverage + self.effects.leverage() if self.effects else leverage

    def residualize(self, columns: Floats) -> Floats:
        """Remove the unpenalised span from an n × k matrix that is already weighted."""
        if self.effects and columns.shape[1]:
            columns = self.effects.residualize(columns)
        return columns - self.basis @ (self.basis.T @ columns) if self.basis.shape[1] else columns

    def partial(self, raw: Floats) -> Floats:
        """Weight and residualise an n × k matrix. A column inside the span becomes exactly zero."""
        centred = self._centred(raw)
        if self.effects is None and not len(self.kept):
            return centred
        residuals = self.residualize(centred)
        residuals[:, self.emptied(column_dots(residuals, residuals), column_dots(centred, centred))] = 0
        return residuals

    def emptied(self, residual_squares: Floats, centred_squares: Floats) -> Ints:
        """The columns whose residuals are only rounding error, judged against their own spread."""
        return np.flatnonzero(residual_squares <= self._tolerance**2 * centred_squares)

    def _centred(self, raw: Floats) -> Floats:
        # Subtracting a row first makes a constant exactly zero and keeps digits under a large mean.
        centred = raw - raw[0]
        # A constant that arithmetic has left uneven in its last digit is still a constant.
        noise = 4 * np.spacing(np.abs(raw[0]))
        (flat,) = ((np.abs(centred[:: len(raw) // 8 + 1]) <= noise).all(axis=0) & (raw[0] != 0)).nonzero()
        if len(flat):
            centred[:, flat[(np.abs(centred[:, flat]) <= noise[flat]).all(axis=0)]] = 0
        centred -= self.root**2 @ centred / len(raw)
        if self.weighted:
            centred *= self.root[:, None]
        return centred

    @cached_property
    def columns(self) -> Matrix:
        """Weighted columns that span all that is partialled out: the effects' dummies, then `basis`."""
        if self.effects is None:
            return self.basis
        return sparse.hstack([self.effects.dummies, sparse.csr_array(self.basis)], format="csr")

    def coefficients(self, sums: Matrix) -> Matrix:
        """The C for which `columns` @ C is the projection of a weighted X, given `columns`' X."""
        if self.effects is None or len(self.effects.factors) == 1:
            return sums.tocsr() if sparse.issparse(sums) else sums
        levels = self.effects.dummies.shape[1]
        return np.vstack([self.effects.coefficients(sums[:levels]), dense(sums[levels:])])
