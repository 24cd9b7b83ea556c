"""An area's poverty and inequality. Welfare is in poverty lines; rows are fits, columns households."""

import numpy as np
from scipy import special

from causalshrink.arrays import Floats


def realised(log_welfare: Floats, shares: Floats) -> Floats:
    """Headcount, poverty gap, severity, mean welfare and Gini of each row."""
    welfare = np.exp(log_welfare)
    shortfall = np.maximum(1 - welfare, 0)
    poverty = [(log_welfare < 0) @ shares, shortfall @ shares, shortfall**2 @ shares]
    mean = welfare @ shares
    if np.ptp(shares):
        order = np.argsort(welfare, axis=1)
        shares = shares[order]
        welfare = welfare.take(order + np.arange(len(order))[:, None] * order.shape[1])
    else:
        welfare.sort(axis=1)
    ranks = 2 * np.cumsum(shares, axis=-1) - shares - 1
    return np.column_stack([*poverty, mean, np.vecdot(welfare, shares * ranks) / mean])


def expected(center: Floats, effect: Floats, household: Floats, shapes: Floats, shares: Floats) -> Floats:
    """Expected headcount, poverty gap, severity and mean welfare, in closed form.

    Log welfare is `center`, plus a normal of variance `effect`, plus a mixture of variance `household`.
    For log y ~ N(m, s²), E[yᵏ; y < 1] = exp(km + k²s²/2) Φ(−m/s − ks).
    """
    totals = np.zeros((len(center), 4))
    for share, offset, sd in shapes.transpose(2, 1, 0)[..., None]:
        m, variance = center + offset * np.sqrt(household), effect + sd**2 * household
        s = np.sqrt(variance)
        threshold, mean = m / -s, np.exp(m + variance / 2)
        poor = special.ndtr(threshold) @ shares
        first = (mean * special.ndtr(threshold - s)) @ shares
        second = (mean**2 * np.exp(variance) * special.ndtr(threshold - 2 * s)) @ shares
        totals += share * np.column_stack([poor, poor - first, poor - 2 * first + second, mean @ shares])
    return np.maximum(totals, 0)


def lognormal_gini(center: Floats, variance: Floats, shares: Floats) -> Floats:
    """The Gini that each row would have if welfare were lognormal across the area."""
    deviations = center - (center @ shares)[:, None]
    return special.erf(np.sqrt((deviations**2 + variance) @ shares) / 2)
