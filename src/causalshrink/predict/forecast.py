"""The mean loss on rows that a model has not seen."""

from dataclasses import dataclass, field

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.design.factor import coarsest
from causalshrink.errors import counted
from causalshrink.results.summary import number
from causalshrink.sample.sample import Sample


@dataclass(frozen=True, kw_only=True, eq=False)
class ForecastError:
    """A weighted mean of test losses: the mean squared forecast error, for a regressor.

    Attributes
    ----------
    value, se : The mean, and its standard error given the fitted model, clustered if the fit was.
        The standard error is infinite if the test set has a single row or cluster.
    rows : The positions of the test rows in the input.
    """

    value: float
    se: float
    rows: Ints = field(repr=False)

    @classmethod
    def of(cls, losses: Floats, sample: Sample, rows: Ints) -> ForecastError:
        """The error from the losses on some of a sample's rows."""
        weights = np.ones(len(rows)) if sample.weights is None else sample.weights[rows]
        shares = weights / weights.sum()
        value = float(shares @ losses)
        scores = shares * (losses - value)
        if sample.clusters:
            scores = np.bincount(coarsest(sample.clusters).rows(rows).codes, scores)
        se = np.sqrt(scores @ scores * len(scores) / (len(scores) - 1)) if len(scores) > 1 else np.inf
        return cls(value=value, se=float(se), rows=rows if sample.rows is None else sample.rows[rows])

    def __str__(self) -> str:
        return f"{number(self.value)} (s.e. {number(self.se)}) on {counted(len(self.rows), 'row')}"
