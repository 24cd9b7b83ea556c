"""The standard error of a difference between a treated mean and a weighted mean of the controls."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from causalshrink.arrays import Floats
from causalshrink.causal.att.arms import Arms, Target
from causalshrink.errors import InferenceWarning, warn
from causalshrink.inference.cluster_leverage import SATURATED
from causalshrink.inference.covariance import Covariance, covariance
from causalshrink.inference.equation import Equation, Hat


@dataclass(frozen=True, eq=False)
class Effect:
    """An average effect, its variance, and the control weights behind it."""

    estimate: float
    variance: Covariance
    weights: Floats

    @property
    def error(self) -> float:
        """The standard error."""
        return float(np.sqrt(self.variance.matrix[0, 0]))


class Errors:
    """What an outcome model leaves unexplained in each arm.

    Attributes
    ----------
    treated : Each treated row's outcome less its prediction, which includes its effect.
    controls : The controls' out-of-sample residuals, times √weight.
    """

    def __init__(self, arms: Arms, coefs: Floats, controls: Floats, kind: str) -> None:
        self.arms, self.controls, self.kind = arms, controls, kind
        self.index = arms.index(coefs)
        self.treated = arms.net(arms.outcome) - self.index

    def effect(self, target: Target, weights: Floats, estimate: float) -> Effect:
        """An estimate with its variance."""
        deviations = np.where(target.shares > 0, self.treated - target.shares @ self.treated, 0.0)
        method = self._clustered if self.arms.sample.clusters else self._independent
        return Effect(estimate, method(target.shares, weights, deviations), weights)

    def _independent(self, shares: Floats, weights: Floats, deviations: Floats) -> Covariance:
        columns = self.arms.regression.columns
        loads = np.square(weights / columns.root)
        seen = 1 - columns.base_leverage > SATURATED
        average = float(np.mean(self.controls[seen] ** 2))
        if np.count_nonzero(shares) > 1:
            first, first_df = (
                np.sum((shares * deviations) ** 2 / (1 - shares)),
                max(_spread(shares**2) - 1, 1),
            )
            # A control that is fitted exactly has no residual, but the treated who lean on it show part of its error.
            hidden = np.maximum(loads - np.abs(weights) * (shares @ shares) / columns.root**2, 0)
        else:
            warn(
                "An effect rests on a single treated row, whose own error cannot be estimated. It is taken to "
                "be normal and like the controls' errors, and the interval is for that row's effect alone.",
                InferenceWarning,
            )
            relative = np.mean(self.arms.root[self.arms.controls] ** 2) / (
                shares @ self.arms.root[self.arms.treated] ** 2
            )
            first, first_df, hidden = average * relative, columns.room, loads
        second = loads @ self.controls**2 + average * hidden[~seen].sum()
        share = first / (first + second) if first + second else 1.0
        df = 1 / (share**2 / first_df + (1 - share) ** 2 / _spread(loads))
        words = f"HC3 (treated rows, and controls' {self.kind} residuals)"
        return Covariance(np.array([[first + second]]), np.array([df]), "HC3", words)

    def _clustered(self, shares: Floats, weights: Floats, deviations: Floats) -> Covariance:
        """Both arms' scores are summed within clusters, with the leverages of a regression on the treatment."""
        arms, columns, projection = self.arms, self.arms.regression.columns, self.arms.sample.projection
        # The cluster correction allows for the unpenalised columns, so their row-wise one is taken back.
        controls = self.controls * (1 - columns.base_leverage) / columns.root
        indicator = projection.partial(arms.contrast(1.0 * (shares > 0), np.zeros(1))[:, None])
        hat = Hat(projection, None, indicator / np.linalg.norm(indicator))
        influence = arms.contrast(shares, weights) / arms.root
        residuals = arms.contrast(deviations, -controls) * arms.root
        equation = Equation(np.zeros(1), influence[:, None], residuals, hat, hat.rank)
        return covariance([equation], None, arms.sample.clusters)


def _spread(squares: Floats) -> float:
    """The number of equal terms that would make a sum of squares as variable."""
    return float(squares.sum() ** 2 / (squares @ squares))
