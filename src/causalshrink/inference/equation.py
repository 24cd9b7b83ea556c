"""A final stage, in the form that every covariance is computed from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalshrink.arrays import Floats
from causalshrink.design.projection import Projection
from causalshrink.design.qr import orthonormalised
from causalshrink.design.span import Span


@dataclass(frozen=True, eq=False)
class Hat:
    """A regression's hat matrix, in three orthogonal parts.

    Attributes
    ----------
    projection : The intercept, absorbed effects and kept controls.
    span : The controls, if there are any.
    basis : Orthonormal columns for the regressors of interest.
    """

    projection: Projection
    span: Span | None
    basis: Floats

    @property
    def rank(self) -> int:
        """The number of parameters fitted."""
        return self.projection.rank + (self.span.rank if self.span else 0) + self.basis.shape[1]

    @cached_property
    def leverage(self) -> Floats:
        """The diagonal."""
        own = np.einsum("ij,ij->i", self.basis, self.basis)
        return own + self.projection.leverage + (self.span.leverage if self.span else 0)


@dataclass(frozen=True, eq=False)
class Equation:
    """Estimates whose error is influence' ε, with `residuals` standing in for ε.

    Rows are already multiplied by √weight. `rank` is what degrees of freedom subtract.
    """

    estimates: Floats
    influence: Floats
    residuals: Floats
    hat: Hat
    rank: int


def solve_moments(
    y: Floats,
    regressors: Floats,
    projection: Projection,
    span: Span | None = None,
    instruments: Floats | None = None,
) -> Equation:
    """Solve instruments'(y − regressors β) = 0; least squares if there are no instruments.

    All three are residuals on the projection and the span, with one instrument for each regressor.
    """
    basis = orthonormalised(regressors if instruments is None else instruments)
    influence = basis @ np.linalg.inv(basis.T @ regressors).T
    estimates = influence.T @ y
    hat = Hat(projection, span, basis)
    return Equation(estimates, influence, y - regressors @ estimates, hat, hat.rank)
