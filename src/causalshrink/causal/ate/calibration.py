"""Correcting a propensity whose logit is not linear in its own index."""

import numpy as np
from scipy import special

from causalshrink.arrays import Floats, Ints
from causalshrink.design.dense import DenseDesign
from causalshrink.solvers.logit_family import maximum_likelihood
from causalshrink.solvers.regression import Columns, Regression

_KNOT_QUANTILES = (0.05, 0.95)
_SIGNIFICANT = 3.0
_ROUNDING = 1e-8


def calibrated(index: Floats, assigned: Floats, root: Floats, train: Ints) -> Floats:
    """A logit's index for every row, bent by a spline if a score test on the training rows calls for it.

    A logit that is linear in a skewed control, such as income, sends the propensity of its largest
    values to 0 or 1 however mixed those rows are, and their weights then decide the estimate.
    """
    low, high = np.quantile(index[train], _KNOT_QUANTILES)
    if high - low < _ROUNDING:
        return index
    position = 2 * (index - low) / (high - low)
    basis, weights = np.column_stack([position, _natural_spline(position)]), root[train] ** 2
    if abs(_score_test(basis[train], assigned[train], special.expit(index[train]), weights)) < _SIGNIFICANT:
        return index
    basis -= np.average(basis[train], axis=0, weights=weights)
    response = assigned[train] - np.average(assigned[train], weights=weights)
    columns = Columns(DenseDesign(root[train, None] * basis[train]), root[train])
    constant, coefs = maximum_likelihood(Regression(columns, root[train] * response), np.arange(2))
    return constant + basis @ coefs


def _natural_spline(u: Floats) -> Floats:
    """The cubic with knots at 0, 1 and 2 that is linear beyond them."""
    inside = np.clip(u, 0, 2)
    return inside**3 - 2 * np.maximum(inside - 1, 0) ** 3 + 6 * np.maximum(u - 2, 0)


def _score_test(basis: Floats, assigned: Floats, chance: Floats, weights: Floats) -> float:
    """The z statistic for adding the second column to a logit that has the first."""
    variances = chance * (1 - chance)
    fitted, root = np.column_stack([np.ones(len(basis)), basis[:, 0]]), np.sqrt(weights * variances)
    added = basis[:, 1] - fitted @ np.linalg.lstsq(root[:, None] * fitted, root * basis[:, 1])[0]
    spread = np.sqrt(np.square(weights * added) @ variances)
    return float((weights * added) @ (assigned - chance) / (spread + _ROUNDING * np.linalg.norm(weights)))
