"""The result of an instrumental-variables estimator."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalshrink.arrays import Floats
from causalshrink.checks import check_choice, check_number
from causalshrink.errors import InputError, listing, recording
from causalshrink.inference.inversion import RobustTest
from causalshrink.inference.sets import ConfidenceSet
from causalshrink.results.estimate import Result
from causalshrink.results.regression import RegressionResult
from causalshrink.results.summary import number


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class IVResult(RegressionResult):
    """A `RegressionResult` with a first stage and inference that is robust to weak instruments.

    Where the robust set is unbounded, or no instrument was selected, `conf_int` is the whole line,
    `pvalues` come from the robust test, and summaries and tables show the set in place of the estimate.

    Attributes
    ----------
    first_stage : The regression of the treatments on the instruments used; None if none was selected.
        With several treatments its coefficients are named "treatment: instrument".
    inverted : Whether every interval and p-value comes from the test `interval_test`, and not from `bse`.
    """

    first_stage: Result | None
    inverted: bool = False
    _tests: tuple[RobustTest, ...]
    _score_test: RobustTest | None = None

    @property
    def robust_test(self) -> str:
        """The name of the test that `confidence_set` inverts by default."""
        return self._tests[0].statistic.name

    @property
    def interval_test(self) -> str:
        """The name of the test behind `conf_int` and `pvalues`, if they are `inverted`."""
        return self._interval_test.statistic.name

    @property
    def _interval_test(self) -> RobustTest:
        return self._score_test or self._tests[0]

    def confidence_set(
        self, alpha: float = 0.05, *, treatment: str | None = None, test: str | None = None
    ) -> ConfidenceSet:
        """The effects that a test robust to weak instruments does not reject at level `alpha`.

        Parameters
        ----------
        treatment : Which effect, if there are several. The statistic is minimised over the others.
        test : `ridge_iv` offers "score", its default, and "anderson-rubin". Other estimators have one test.
        """
        check_number("alpha", alpha, 0, 1, strict=True)
        return self._test(test).confidence_set(self._position(treatment), alpha)

    def robust_pvalues(
        self, values: Any = None, *, treatment: str | None = None, test: str | None = None
    ) -> pd.Series:
        """The p-value of each hypothesised effect, from the test behind `confidence_set`.

        Without `values`, a grid that shows the 95% set is used, ready to plot.
        """
        chosen, k = self._test(test), self._position(treatment)
        if values is None:
            grid = _plot_grid(chosen, k)
        else:
            grid = np.array([check_number("values", value, -np.inf) for value in np.ravel(values).tolist()])
        pvalues = chosen.pvalues(k, grid) if len(grid) else grid
        return pd.Series(pvalues, index=pd.Index(grid, name=self.names[k]), name="p_value")

    def _test(self, name: str | None) -> RobustTest:
        tests = {test.statistic.name.lower(): test for test in self._tests}
        if name is None:
            return self._tests[0]
        check_choice("test", name, tests)
        return tests[name]

    def _position(self, treatment: str | None) -> int:
        if treatment is None:
            if len(self.names) > 1:
                raise InputError(
                    f"There are several treatments; give treatment= one of {listing(self.names)}."
                )
            return 0
        check_choice("treatment", treatment, self.names)
        return self.names.index(treatment)

    def _identified(self, alpha: float) -> bool:
        check_number("alpha", alpha, 0, 1, strict=True)
        return bool(np.isfinite(self._estimates).all()) and self._tests[0].bounded(alpha)

    def unbounded_sets(self, alpha: float = 0.05) -> dict[str, ConfidenceSet]:
        """Each treatment's robust set, if the sets are unbounded or there is no estimate."""
        if self._identified(alpha):
            return {}
        return {name: self.confidence_set(alpha, treatment=name) for name in self.names}

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values for a zero effect."""
        if self._identified(0.05) and not self.inverted:
            return super().pvalues
        pvalues = [self._interval_test.pvalues(k, np.zeros(1)) for k in range(len(self.names))]
        return self._series(np.concatenate(pvalues), "p_value")

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals of level 1 − alpha, in the columns `lower` and `upper`; infinite if not identified."""
        if not self._identified(alpha):
            ends = [(-np.inf, np.inf)] * len(self.names)
        elif self.inverted:
            sets = [self._interval_test.confidence_set(k, alpha).intervals for k in range(len(self.names))]
            ends = [
                (np.min([b, *np.ravel(s)]), np.max([b, *np.ravel(s)]))
                for s, b in zip(sets, self._estimates, strict=True)
            ]
        else:
            return super().conf_int(alpha)
        return pd.DataFrame(ends, index=list(self.names), columns=["lower", "upper"])

    def to_linearmodels(self) -> Any:
        """The final stage as a linearmodels result, for its diagnostics such as `sargan` and `wu_hausman`.

        Absorbed effects are removed from every variable. The covariance is linearmodels' own:
        classical, robust or clustered, as ours is. So is the arithmetic, which loses digits if the
        columns differ vastly in scale or have means that dwarf their spread.
        """
        with recording(mute=True):
            return self._again().to_linearmodels()

    def to_statsmodels(self, treatment: str | None = None) -> Any:
        """Not available: statsmodels has no supported instrumental-variables model."""
        raise InputError("statsmodels has no supported instrumental-variables model; use to_linearmodels().")

    def _facts(self, alpha: float) -> list[tuple[str, str]]:
        sets = {name: self.confidence_set(alpha, treatment=name) for name in self.names}
        lines = [
            f"{name}: {found.describe(number)} ({found.test}"
            + (")" if found.intervals else "; the instruments disagree about the effect)")
            for name, found in sets.items()
        ]
        return super()._facts(alpha) + [(f"Robust {100 * (1 - alpha):g}% set", line) for line in lines]


def _plot_grid(test: RobustTest, k: int) -> Floats:
    found, (centre, scale) = test.confidence_set(k, 0.05), test.units(k)
    ends = [end for interval in found.intervals for end in interval if np.isfinite(end)]
    if not found.bounded or not ends:
        ends += [centre - scale, centre + scale]
    margin = 0.75 * (max(ends) - min(ends))
    return np.linspace(min(ends) - margin, max(ends) + margin, 401)
