"""Ridge's sampling distribution and its Gaussian posterior."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from causalshrink.arrays import Floats
from causalshrink.checks import check_number, check_vector
from causalshrink.errors import IdentificationError, InputError
from causalshrink.predict.problem import Problem
from causalshrink.runtime import check_size
from causalshrink.solvers.ridge_family import RidgeFamily

MAX_COLUMNS = 5000


@dataclass(frozen=True, kw_only=True, eq=False)
class RidgeAnalysis:
    """Ridge at a fixed penalty, with A = (X'X + λP)⁻¹ for centred X and P = diag(fⱼsⱼ²).

    Columns that are constant or kept out have coefficient zero and variance zero.

    Attributes
    ----------
    params : The coefficients, which are also the posterior mean under bⱼ ~ N(0, σ²/(λPⱼⱼ)).
    penalty : λ.
    df : The effective degrees of freedom, tr H for H = XAX'.
    sigma2 : σ², as given or else RSS / (n − 1 − 2 tr H + tr H²).
    """

    params: pd.Series = field(repr=False)
    penalty: float
    df: float
    sigma2: float
    _inverse: Floats = field(repr=False)
    _retained: Floats = field(repr=False)

    def _frame(self, matrix: Floats) -> pd.DataFrame:
        return pd.DataFrame((matrix + matrix.T) / 2, self.params.index, self.params.index)

    def cov_params(self) -> pd.DataFrame:
        """The sampling covariance σ² A X'X A. It leaves out the bias, so it gives no confidence interval."""
        return self._frame(self.sigma2 * self._retained @ self._inverse)

    def bias(self, beta: Any) -> pd.Series:
        """The bias −λAPβ if the true coefficients are `beta`: a vector, or a Series by name."""
        names = self.params.index
        if isinstance(beta, pd.Series) and not isinstance(beta.index, pd.RangeIndex):
            beta = beta.reindex(names)
        truth = check_vector("beta", beta, len(names), "columns")
        return pd.Series(self._retained @ truth - truth, names)

    def posterior_cov(self) -> pd.DataFrame:
        """The posterior covariance σ²A, given σ² and a flat prior on the intercept."""
        return self._frame(self.sigma2 * self._inverse)

    def credible_intervals(self, alpha: float = 0.05) -> pd.DataFrame:
        """Central posterior intervals. They hold their level on average over the prior, not at each β."""
        quantile = special.ndtri(1 - check_number("alpha", alpha, 0, 1, strict=True) / 2)
        margin = quantile * np.sqrt(self.sigma2 * np.diagonal(self._inverse))
        return pd.DataFrame({"lower": self.params - margin, "upper": self.params + margin})


def analyze(problem: Problem, family: RidgeFamily, level: float, sigma2: float | None) -> RidgeAnalysis:
    """The analysis of a ridge fit at one level."""
    regression, columns = problem.regression, problem.regression.columns
    if columns.p > MAX_COLUMNS:
        raise InputError(
            f"analyze forms p × p matrices, for up to {MAX_COLUMNS:,} columns; got {columns.p:,}."
        )
    check_size(5 * columns.p**2, "Ridge's covariance", "Use fewer columns.")
    scale = family.penalty_scale(columns)
    live = np.flatnonzero((columns.sq_norms > 0) & np.isfinite(scale))
    gram, inverse, retained = columns.gram_block(live), *np.zeros((2, columns.p, columns.p))
    inverse[np.ix_(live, live)] = block = _inverse(gram + np.diag(level * scale[live] ** 2), level)
    retained[np.ix_(live, live)] = block @ gram
    coefs, df = family.solve(regression, level), float(np.trace(retained))
    if sigma2 is None:
        room = columns.room - 2 * df + np.einsum("ij,ji->", retained, retained)
        if room < 1e-6:
            raise InputError(
                "The fit interpolates, so nothing is left to estimate the noise from; give sigma2=."
            )
        sigma2 = float(regression.rss(coefs[None])[0] / room)
    return RidgeAnalysis(
        params=pd.Series(coefs, problem.sample.controls.names),
        penalty=level,
        df=df,
        sigma2=check_number("sigma2", sigma2),
        _inverse=inverse,
        _retained=retained,
    )


def _inverse(matrix: Floats, level: float) -> Floats:
    units = np.sqrt(np.outer(np.diagonal(matrix), np.diagonal(matrix)))
    values, vectors = np.linalg.eigh(matrix / units)
    if values.min(initial=1) < 1e-13 * values.max(initial=1):
        raise IdentificationError(
            f"At penalty {level:g} the columns are collinear in a direction that is not penalised, so the "
            "posterior is improper. Raise the penalty or drop the redundant columns."
        )
    return (vectors / values) @ vectors.T / units
