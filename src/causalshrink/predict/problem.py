"""A predictor's training rows, as the centred regression that solvers and tuning rules work on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalshrink.arrays import Floats, Ints
from causalshrink.design.factor import Factor
from causalshrink.design.projection import Projection
from causalshrink.errors import InputError, suggestion
from causalshrink.sample.parents import read_hierarchy
from causalshrink.sample.sample import Sample
from causalshrink.sample.sources import Block
from causalshrink.solvers.hierarchy import Hierarchy
from causalshrink.solvers.regression import Columns, Regression
from causalshrink.tuning.rule import Context

_MIN_DISTINCT = 5


@dataclass(frozen=True, eq=False)
class Problem:
    """The regression on some of a sample's rows, and what centring took out of it.

    Attributes
    ----------
    y : The outcome on those rows, in the user's units.
    means, mean : The weighted means of the columns and of the outcome.
    """

    sample: Sample
    regression: Regression
    y: Floats
    means: Floats
    mean: float

    @classmethod
    def of(cls, sample: Sample, rows: Ints | None = None) -> Problem:
        """The problem on the given rows, which nothing of the others enters, or on all."""
        design, y, weights = sample.controls.design, sample.outcome.values, sample.weights
        if rows is not None:
            design, y, weights = design.rows(rows), y[rows], None if weights is None else weights[rows]
        projection = Projection(len(y), weights)
        shares = projection.root**2 / len(y)
        means = design.rmatmul(shares)
        columns = Columns(design.partial_out(projection, consume=True), projection.root)
        regression = Regression(columns, projection.partial(y)[:, 0])
        return cls(sample, regression, y[:, 0], means, float(shares @ y[:, 0]))

    def intercepts(self, coefs: Floats) -> Any:
        """The least-squares intercept for a vector of coefficients, or for each row of a matrix."""
        return self.mean - coefs @ self.means

    def hierarchy(self, option: Any, formula: str | None, factors: Floats | None) -> Hierarchy | None:
        """The hierarchy that a predictor's option asks for, if any."""
        block = self.sample.controls
        hierarchy = read_hierarchy(option, block, formula=formula is not None)
        if hierarchy and factors is not None:
            needed = hierarchy.closure(np.flatnonzero(np.isfinite(factors)), self.regression.columns)
            if barred := block.named(needed[np.isinf(factors[needed])]):
                raise InputError(
                    f"penalty_factor= keeps out {barred[0]!r}, which hierarchy= needs as a parent. Keep its "
                    "powers and products out too."
                )
        return hierarchy

    def ordered(self, context: Context) -> Context:
        """The context with an order of the rows that depends on their contents alone.

        Folds dealt in this order do not change when rows are shuffled. Rows that agree in a
        continuous column, and in all else, are copies of one observation, as after resampling or
        expanding by frequency weights. A copy in the training set would give away its twin.
        """
        if len(np.unique(self.y)) == len(self.y):
            return replace(context, sort_key=self.y)
        columns, xty = self.regression.columns, self.regression.xty
        slopes = np.divide(xty, columns.sq_norms, out=np.zeros(columns.p), where=columns.sq_norms > 0)
        index = _ranks(columns.design.matmul(slopes) / columns.root)
        key = np.unique(_ranks(self.y) * len(index) + index, return_inverse=True)[1]
        context = replace(context, sort_key=key.astype(float))
        if not _MIN_DISTINCT <= key.max() + 1 < len(key):
            return context
        leading = columns.design.take(np.array([np.argmax(slopes * xty)])).to_dense()[:, 0]
        if _ranks(leading / columns.root).max() < key.max():
            return context
        return replace(context, copies=Factor.from_codes("copies", key))


def _ranks(values: Floats) -> Ints:
    """Dense ranks, in which values that differ by rounding error tie."""
    distinct, codes = np.unique(values, return_inverse=True)
    steps = np.diff(distinct, prepend=distinct[0]) > 1e-12 * (distinct[-1] - distinct[0])
    return np.cumsum(steps)[codes]


def penalty_factors(given: Any, block: Block) -> Floats | None:
    """A factor for each column, from one for each or from a mapping of some columns or terms."""
    if given is None:
        return None
    if isinstance(given, pd.Series) and not isinstance(given.index, pd.RangeIndex):
        given = given.to_dict()
    if isinstance(given, Mapping):
        given = _by_name(given, block)
    try:
        factors = np.array(given, dtype=float)
    except TypeError, ValueError:
        factors = np.full(len(block), np.nan)
    if factors.shape != (len(block),):
        raise InputError(
            f"penalty_factor= has shape {factors.shape}, but the model has {len(block):,} columns. Give a "
            "number for each, or a dict from the names of columns or terms to numbers."
        )
    if not np.all(factors >= 0):
        raise InputError("penalty_factor= must hold numbers of at least 0; 0 leaves a column unpenalised.")
    return factors


def _by_name(given: Mapping[Any, Any], block: Block) -> list[Any]:
    positions = {name: range(j, j + 1) for j, name in enumerate(block.names)}
    positions |= {term.name: term.columns for term in block.terms}
    factors = [1.0] * len(block)
    for name, factor in given.items():
        if str(name) not in positions:
            raise InputError(
                f"penalty_factor= names {name!r}, which is not a column or term of the model."
                + suggestion(name, positions)
            )
        for j in positions[str(name)]:
            factors[j] = factor
    return factors
