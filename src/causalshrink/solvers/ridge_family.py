"""Ridge regression as a family that tuning rules can search."""

from dataclasses import dataclass

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.design.projection import Projection
from causalshrink.design.span import Span
from causalshrink.solvers.family import GRID_SIZE, Family
from causalshrink.solvers.krylov import Krylov
from causalshrink.solvers.regression import Columns, Regression
from causalshrink.solvers.ridge import Spectrum
from causalshrink.solvers.ridge_folds import FoldFit, lockstep_fits


def matrix_free(columns: Columns) -> bool:
    """Whether ridge on these columns iterates instead of factorising."""
    return columns.gram is None and min(columns.n, columns.p) > columns.design.factorised_width


@dataclass(frozen=True, kw_only=True, eq=False)
class RidgeFamily(Family):
    """RSS + λ Σ fⱼ (sⱼbⱼ)², from one factorisation or, for a large design, by conjugate gradients."""

    def wants_gram(self, columns: Columns) -> bool:
        return columns.p <= columns.n and not matrix_free(columns)

    def grid(self, regression: Regression) -> Floats:
        # Small penalties cost iterations, so a large design reaches them only by widening. The test
        # reads the shape alone, so that dense and sparse copies of the same data get the same grid.
        columns = regression.columns
        large = min(columns.n, columns.p) > 1000
        relative = np.geomspace(1e3, 1e-2, 24) if large else np.geomspace(1e3, 1e-4, GRID_SIZE)
        return self.typical_level(columns) * relative

    def widen(self, regression: Regression, levels: Floats, *, upward: bool) -> Floats:
        typical, steps = self.typical_level(regression.columns), np.geomspace(1e2, 1, 9)[:-1]
        if upward:
            return levels[0] * steps if levels[0] < 2e6 * typical else levels[:0]
        return levels[-1] / steps[::-1] if levels[-1] > 2e-10 * typical else levels[:0]

    def typical_level(self, columns: Columns) -> float:
        """The level that halves the coefficient of a typical column on its own."""
        scale = self.penalty_scale(columns)
        counted = (columns.sq_norms > 0) & (scale > 0) & np.isfinite(scale)
        levels = columns.sq_norms[counted] / scale[counted] ** 2
        return float(np.exp(np.log(levels).mean())) if len(levels) else 1.0

    def penalty_scale(self, columns: Columns) -> Floats:
        """√fⱼ sⱼ."""
        return self.scale(columns) * (1.0 if self.factors is None else np.sqrt(self.factors))

    @property
    def free(self) -> Ints:
        """The columns that are not penalised."""
        return np.arange(0) if self.factors is None else np.flatnonzero(self.factors == 0)

    def spectrum(self, columns: Columns, scale: Floats, smallest: float) -> Spectrum:
        """The factorisation that serves every level from `smallest` up."""
        return Spectrum(columns, scale, smallest)

    def path(self, regression: Regression, levels: Floats) -> Floats:
        scale = self.penalty_scale(regression.columns)
        rest = self.penalised_part(regression)
        solver = (
            Krylov(rest.columns, scale)
            if matrix_free(rest.columns)
            else self.spectrum(rest.columns, scale, levels.min())
        )
        return self.with_free(regression, solver.path(rest.y, rest.xty, levels))

    def trace(self, spectrum: Spectrum, levels: Floats) -> Floats:
        """The hat matrix's trace without the intercept, from the spectrum of the penalised part."""
        columns = spectrum.columns
        return spectrum.degrees_of_freedom(levels) + (columns.n - 1 - columns.room) * bool(len(self.free))

    def degrees_of_freedom(self, columns: Columns, levels: Floats, coefs: Floats) -> Floats:
        rest = self.penalised_part(Regression(columns, np.zeros(columns.n))).columns
        return self.trace(self.spectrum(rest, self.penalty_scale(columns), levels.min()), levels)

    def penalised_part(self, regression: Regression) -> Regression:
        """The regression with the free columns partialled out."""
        if not len(self.free):
            return regression
        columns = regression.columns
        keep = columns.design.take(self.free).to_dense() / columns.root[:, None]
        projection = Projection(columns.n, columns.root**2, keep=keep)
        # The projection rescales weights to mean 1, which a training set's need not have.
        rest = columns.design.scale_rows(1 / projection.root).partial_out(projection, consume=True)
        y = projection.residualize(regression.y[:, None])[:, 0]
        return Regression(Columns(rest, columns.root, projection=projection), y)

    def with_free(self, regression: Regression, coefs: Floats) -> Floats:
        """Fill in the free columns' coefficients, given the others'."""
        if len(self.free):
            span = Span(regression.columns.design, regression.residuals(coefs), self.free)
            coefs[:, span.columns] = span.coefs.T
        return coefs

    def holdout_losses(
        self, regression: Regression, splits: list[tuple[Ints, Ints]], levels: Floats
    ) -> Floats | None:
        if len(self.free) or not matrix_free(regression.columns):
            return None
        return np.array([fit.losses(regression) for fit in self.fold_fits(regression, splits, levels)])

    def fold_fits(
        self, regression: Regression, splits: list[tuple[Ints, Ints]], levels: Floats
    ) -> list[FoldFit]:
        """The matrix-free path on each training set, at the levels times its share of the rows."""
        return lockstep_fits(regression, splits, levels, self.penalty_scale)
