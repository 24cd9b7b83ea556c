"""The standard error of a difference between a treated mean and a weighted mean of the controls."""

from dataclasses import dataclass

import numpy as np

from causalshrink.arrays import Floats
from causalshrink.causal.att.arms import Arms, Target
from causalshrink.errors import InferenceWarning, warn
from causalshrink.inference.cluster_leverage import SATURATED
from causalshrink.inference.covariance import Covariance, covariance
from causalshrink.inference.equation import Equation, Hat

_SINGLE_ROW = (
    "An effect rests on a single treated row, whose own error cannot be estimated. It is taken to be "
    "normal and like the controls' errors, and the interval is for that row's effect alone."
)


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
    index : Each treated row's x'b, net of what is not penalised.
    treated : Each treated row's outcome less its prediction, which includes its effect.
    controls : The controls' out-of-sample residuals, times √weight.
    seen : Which controls have a residual, given their `leverage` in the unpenalised part of the fit.
    """

    def __init__(self, arms: Arms, index: Floats, controls: Floats, kind: str, leverage: Floats) -> None:
        self.arms, self.controls, self.kind = arms, controls, kind
        self.seen = 1 - leverage > SATURATED
        self.index = index
        self.treated = arms.net(arms.outcome) - self.index

    def effect(self, target: Target, weights: Floats, estimate: float) -> Effect:
        """An estimate with its variance."""
        deviations = np.where(target.shares > 0, self.treated - target.shares @ self.treated, 0.0)
        method = self._clustered if self.arms.sample.clusters else self._independent
        return Effect(estimate, method(target.shares, weights, deviations), weights)

    def _independent(self, shares: Floats, weights: Floats, deviations: Floats) -> Covariance:
        """V₁ + V₀, with Welch and Satterthwaite's degrees of freedom."""
        arms, columns = self.arms, self.arms.regression.columns
        loads, average = np.square(weights / columns.root), float(np.mean(self.controls[self.seen] ** 2))
        if 1 - shares.max() > SATURATED:
            v1, df1 = np.sum((shares * deviations) ** 2 / (1 - shares)), max(_spread(shares**2) - 1, 1)
            # A control that is fitted exactly has no residual. Part of its error shows in the treated
            # rows that lean on it, and the rest is taken to be of average size.
            hidden = np.maximum(loads - np.abs(weights) * (shares @ shares) / columns.root**2, 0)
        else:
            warn(_SINGLE_ROW, InferenceWarning)
            relative_weight = arms.root[arms.treated].max(where=shares > 0, initial=0) ** 2
            relative_weight /= np.mean(arms.root[arms.controls] ** 2)
            v1, df1, hidden = np.float64(average / relative_weight), columns.room, loads
        v0 = loads @ self.controls**2 + average * hidden[~self.seen].sum()
        df0 = min(_spread(loads), columns.room)
        share = v1 / (v1 + v0) if v1 + v0 else 1.0
        df = 1 / (share**2 / df1 + (1 - share) ** 2 / df0)
        words = f"HC3 (treated rows, and controls' {self.kind} residuals)"
        return Covariance(np.array([[v1 + v0]]), np.array([df]), "HC3", words)

    def _clustered(self, shares: Floats, weights: Floats, deviations: Floats) -> Covariance:
        """Sum both arms' scores within clusters, with the leverages of a regression on the treatment."""
        arms, columns, projection = self.arms, self.arms.regression.columns, self.arms.sample.projection
        # The cluster correction allows for the unpenalised columns, so their row-wise one is taken back.
        controls = self.controls * (1 - columns.base_leverage) / columns.root
        indicator = projection.partial(arms.contrast(np.sign(shares), np.zeros(1))[:, None])
        hat = Hat(projection, None, indicator / np.linalg.norm(indicator))
        influence = arms.contrast(shares, weights) / arms.root
        residuals = arms.contrast(deviations, -controls) * arms.root
        equation = Equation(np.zeros(1), influence[:, None], residuals, hat, hat.rank)
        return covariance([equation], None, arms.sample.clusters)


def _spread(squares: Floats) -> float:
    """The number of equal terms that would make a sum of squares as variable."""
    return float(squares.sum() ** 2 / (squares @ squares))
