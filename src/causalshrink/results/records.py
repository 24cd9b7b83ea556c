"""The parts that results share: the sample used and each lasso step."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from causalshrink.arrays import Floats, Ints


@dataclass(frozen=True, kw_only=True)
class SampleInfo:
    """Which rows and columns an estimate rests on.

    Attributes
    ----------
    nobs : Rows used.
    dropped_rows : Rows left out, by reason.
    clusters : Number of clusters, by cluster variable.
    absorbed : Number of levels, by absorbed effect.
    weights : Name of the weights, if any.
    n_controls, n_keep, n_instruments : Columns offered in each role.
    """

    nobs: int
    dropped_rows: dict[str, int] = field(default_factory=dict)
    clusters: dict[str, int] = field(default_factory=dict)
    absorbed: dict[str, int] = field(default_factory=dict)
    weights: str | None = None
    n_controls: int = 0
    n_keep: int = 0
    n_instruments: int = 0


@dataclass(frozen=True, kw_only=True, eq=False)
class Step:
    """One lasso inside an estimator. It minimised RSS + penalty · Σ loadingⱼ |bⱼ|.

    Attributes
    ----------
    penalty : The penalty level.
    passes : Lasso fits made while the loadings were updated.
    cycled : Whether the selected sets cycled instead of settling.
    """

    penalty: float
    passes: int
    cycled: bool
    _names: tuple[str, ...] = field(repr=False)
    _support: Ints = field(repr=False)
    _loadings: Floats = field(repr=False)
    _lasso: Floats = field(repr=False)
    _post: Floats = field(repr=False)

    @property
    def selected(self) -> list[str]:
        """Names of the selected columns."""
        return [self._names[j] for j in self._support]

    @property
    def candidates(self) -> int:
        """Number of columns to choose from."""
        return int(np.isfinite(self._loadings).sum())

    @property
    def loadings(self) -> pd.Series:
        """Each candidate's penalty loading in the last fit."""
        loadings = pd.Series(self._loadings, index=self._names)
        return loadings[np.isfinite(self._loadings)]

    @property
    def coef(self) -> pd.Series:
        """Lasso coefficients of the selected columns."""
        return pd.Series(self._lasso, index=self.selected, copy=True)

    @property
    def post_coef(self) -> pd.Series:
        """Least-squares coefficients of the selected columns."""
        return pd.Series(self._post, index=self.selected, copy=True)
