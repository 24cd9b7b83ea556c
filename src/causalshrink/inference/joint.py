"""Inference on several coefficients at once."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from causalshrink.arrays import Floats
from causalshrink.errors import IdentificationError
from causalshrink.runtime import check_size


@dataclass(frozen=True)
class WaldTest:
    """A joint test of linear restrictions; `statistic` is the Wald statistic over their number."""

    statistic: float
    pvalue: float
    df_num: int
    df_denom: float


def wald(gaps: Floats, covariance: Floats, df: float, *, hotelling: bool) -> WaldTest:
    """Test that a vector with this covariance is zero.

    `hotelling` allows for the covariance itself resting on `df` independent pieces, which matters
    when few clusters carry many restrictions.
    """
    count, errors = len(gaps), np.sqrt(np.diag(covariance))
    if errors.min() == 0 or np.linalg.eigvalsh(covariance / np.outer(errors, errors))[0] < 1e-10:
        raise IdentificationError(
            f"The covariance of these {count} restrictions is singular: they repeat one another, or there "
            "are too few clusters to test so many. Test fewer."
        )
    statistic = (
        float(gaps / errors @ np.linalg.solve(covariance / np.outer(errors, errors), gaps / errors)) / count
    )
    if np.isinf(df):
        return WaldTest(statistic, float(special.chdtrc(count, count * statistic)), count, df)
    denominator = max(df - count + 1, 1.0) if hotelling else df
    return WaldTest(
        statistic, float(special.fdtrc(count, denominator, statistic * denominator / df)), count, denominator
    )


def multiplier_draws(covariance: Floats, draws: int, random_state: int) -> Floats:
    """Absolute t statistics under the Gaussian multiplier bootstrap, one row a draw.

    A sum of the rows' or clusters' scores, each times its own standard normal, is exactly normal
    with the sandwich covariance. Drawing from that law is the bootstrap without the scores.
    """
    check_size(3 * draws * len(covariance), f"draws={draws:,}", "Use fewer draws.")
    errors = np.sqrt(np.diag(covariance))
    values, vectors = np.linalg.eigh(covariance / np.outer(errors, errors))
    root = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T
    return np.abs(np.random.default_rng(random_state).standard_normal((draws, len(errors))) @ root)


def pointwise_level(draws: Floats, alpha: float) -> float:
    """The level at which separate intervals all cover with probability 1 − alpha."""
    level = 2 * special.ndtr(-np.quantile(draws.max(axis=1), 1 - alpha))
    return float(np.clip(level, alpha / draws.shape[1], alpha))


def romano_wolf(pvalues: Floats, draws: Floats) -> Floats:
    """Step-down p-values that control the family-wise error rate (Romano and Wolf 2005)."""
    order = np.argsort(pvalues, kind="stable")
    maxima = np.maximum.accumulate(draws[:, order[::-1]], axis=1)[:, ::-1]
    exceeding = np.mean(maxima >= -special.ndtri(pvalues[order] / 2), axis=0)
    # The exact value lies between the raw p-value and Holm's, which bounds the simulation error.
    bounded = np.clip(exceeding, pvalues[order], np.arange(len(order), 0, -1) * pvalues[order])
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(bounded)
    return adjusted
