"""The result of an estimator that ends in a linear regression, with the follow-ups that this allows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalshrink.checks import RandomState, check_choice, check_count, check_number, check_seed
from causalshrink.errors import InputError, recording
from causalshrink.inference.wild import WildTest
from causalshrink.results.estimate import Result


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RegressionResult(Result):
    """A `Result` whose methods can go back to the data.

    Those methods repeat the fit. They need the fit's own Python session and, if an argument was
    larger than 4 MB, the user's variable that holds it.

    Attributes
    ----------
    published : The published procedure's result, where the default departed from it.
    """

    published: Result | None = None
    _workings: Any = None
    _replay: Callable[[], RegressionResult] | None = None

    def _again(self) -> Any:
        if self._replay is None:
            raise InputError("This needs the data, which a saved result does not hold. Fit the model again.")
        again = self._replay()
        same = again.names == self.names and np.allclose(
            again._estimates, self._estimates, rtol=1e-7, atol=0, equal_nan=True
        )
        if not same:
            raise InputError(
                "This needs the data again, and they have changed since the fit. Fit the model again."
            )
        return again._workings

    def sensitivity(
        self, factors: Sequence[float] = (0.5, 0.75, 1.0, 1.5), alpha: float = 0.05
    ) -> pd.DataFrame:
        """The estimates at multiples of the penalty, and with all the controls where that exists.

        The loadings stay those of the original fit. Returns one row for each penalty and term: the
        column `penalty` holds the multiple or "all controls", and `selected` counts columns chosen.
        """
        factors = [check_number("factors", factor, strict=True) for factor in np.atleast_1d(factors).tolist()]
        frames = []
        with recording(mute=True):
            for label, selected, refit in self._again().sensitivity(factors):
                frame = refit.tidy(alpha).reset_index()
                frame.insert(0, "penalty", label)
                frames.append(frame.assign(selected=selected))
        return pd.concat(frames, ignore_index=True)

    def wild_bootstrap(
        self,
        treatment: str | None = None,
        *,
        null: float = 0.0,
        draws: int = 9999,
        alpha: float = 0.05,
        random_state: RandomState = 0,
    ) -> WildTest:
        """The restricted wild cluster bootstrap: a p-value for `null` and an interval.

        Each draw refits the final regression, with the selected controls held fixed.
        """
        if treatment is not None:
            check_choice("treatment", treatment, self.names)
        options = (
            check_number("null", null, -np.inf),
            check_count("draws", draws, 99),
            check_number("alpha", alpha, 0, 1, strict=True),
            check_seed(random_state),
        )
        return self._again().wild_bootstrap(treatment, *options)

    def to_statsmodels(self, treatment: str | None = None) -> Any:
        """The final regression as a statsmodels result with our covariance, for its diagnostics.

        Absorbed effects are removed from every variable. Where each treatment has a regression of its
        own, `treatment` says which.
        """
        with recording(mute=True):
            return self._again().to_statsmodels(treatment)

    def _facts(self, alpha: float) -> list[tuple[str, str]]:
        facts = super()._facts(alpha)
        if self.published is not None:
            for name, estimate, error, *_, interval in self.published._rows(alpha)[1:]:
                chosen = f"{len(self.published.selected):,} selected"
                facts.append(("Published rule", f"{name}: {estimate} ({error}), {interval}; {chosen}"))
        return facts
