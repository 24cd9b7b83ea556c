"""Ridge regression as a family that tuning rules can search."""

from dataclasses import dataclass

import numpy as np

from causalshrink.arrays import Floats
from causalshrink.design.projection import Projection
from causalshrink.design.span import Span
from causalshrink.solvers.family import GRID_SIZE, MAX_GRAM_COLUMNS, Family
from causalshrink.solvers.regression import Columns, Regression
from causalshrink.solvers.ridge import Spectrum


@dataclass(frozen=True, kw_only=True, eq=False)
class RidgeFamily(Family):
    """RSS + λ Σ fⱼ (sⱼbⱼ)²."""

    def wants_gram(self, columns: Columns) -> bool:
        return columns.p <= min(columns.n, MAX_GRAM_COLUMNS)

    def grid(self, regression: Regression) -> Floats:
        return self._typical_level(regression.columns) * np.geomspace(1e3, 1e-4, GRID_SIZE)

    def widen(self, regression: Regression, levels: Floats, *, upward: bool) -> Floats:
        typical, steps = self._typical_level(regression.columns), np.geomspace(1e3, 1, 16)[:-1]
        if upward:
            return levels[0] * steps if levels[0] < 1e5 * typical else levels[:0]
        return levels[-1] / steps[::-1] if levels[-1] > 1e-9 * typical else levels[:0]

    def _typical_level(self, columns: Columns) -> float:
        """The level that halves the coefficient of an average column on its own."""
        squares = columns.sq_norms / self.scale(columns) ** 2
        return float(squares[squares > 0].mean()) if squares.any() else 1.0

    def path(self, regression: Regression, levels: Floats) -> Floats:
        columns = regression.columns
        factors = np.ones(columns.p) if self.factors is None else self.factors
        scale, free = self.scale(columns) * np.sqrt(factors), np.flatnonzero(factors == 0)
        if not len(free):
            spectrum = Spectrum(columns, scale, levels.min())
            return spectrum.coefs(spectrum.rotate(regression.y, regression.xty), levels)
        unweighted = 1 / columns.root
        keep = columns.design.take(free).to_dense() * unweighted[:, None]
        projection = Projection(columns.n, columns.root**2, keep=keep)
        # The projection rescales weights to mean 1, which a training set's need not have.
        factor = projection.root * unweighted
        rest = columns.design.scale_rows(unweighted).partial_out(projection, consume=True)
        spectrum = Spectrum(Columns(rest, projection.root), scale, levels.min())
        y = projection.residualize((factor * regression.y)[:, None])[:, 0]
        coefs = spectrum.coefs(spectrum.rotate(y), levels * factor[0] ** 2)
        span = Span(columns.design, regression.residuals(coefs), free)
        coefs[:, span.columns] = span.coefs.T
        return coefs
