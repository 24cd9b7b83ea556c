"""The results of `lasso_ate`."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from causalshrink.errors import InputError
from causalshrink.results.estimate import Result
from causalshrink.results.iv import IVResult


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class AverageEffect(Result):
    """A doubly robust average effect.

    Attributes
    ----------
    propensity : Each row's estimated chance of treatment or, with an instrument, of that being 1.
    """

    propensity: pd.Series


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LocalEffect(AverageEffect, IVResult):
    """An average effect on compliers. The estimate in `first_stage` is their share."""

    def _again(self) -> Any:
        raise InputError("This needs a final regression, which a doubly robust average does not have.")
