"""The record that every estimator returns."""

from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from causalshrink.arrays import Floats, Mask
from causalshrink.checks import RandomState, check_choice, check_count, check_number, check_seed
from causalshrink.errors import IdentificationError, listing
from causalshrink.inference.joint import WaldTest, multiplier_draws, pointwise_level, romano_wolf, wald
from causalshrink.inference.sets import ConfidenceSet
from causalshrink.results.records import SampleInfo, Step
from causalshrink.results.restrictions import read_restrictions
from causalshrink.results.summary import Summarised, Summary, layout, number, p_value, sample_facts

_STATSMODELS_ADJUSTMENTS = [
    "sidak",
    "holm",
    "holm-sidak",
    "simes-hochberg",
    "hommel",
    "fdr_bh",
    "fdr_by",
    "fdr_tsbh",
    "fdr_tsbky",
]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result(Summarised):
    """Estimates with their covariance, and how they were reached.

    Attributes
    ----------
    method : The estimator's name.
    outcome : The outcome's name.
    names : The names of the estimated coefficients.
    vcov_type : The covariance's short name, such as "HC3".
    vcov_description : The covariance in words, with any correction or approximation used.
    sample : The rows, clusters, effects and weights used.
    penalty : The penalty rule in words, if there is one.
    steps : Each lasso, by what it fitted.
    selected : Names chosen by any lasso step.
    selection : For each role that a lasso chose from ("controls", "instruments"), how many columns
        were selected and how many were offered.
    statistics : Further figures that belong in a table, by label.
    notes : What a reader must know about the method.
    warnings : The message of every warning raised during the fit.
    """

    method: str
    outcome: str
    names: tuple[str, ...]
    _estimates: Floats
    _covariance: Floats
    _df: Floats
    vcov_type: str
    vcov_description: str
    sample: SampleInfo
    penalty: str | None = None
    steps: dict[str, Step] = field(default_factory=dict)
    selected: list[str] = field(default_factory=list)
    selection: dict[str, tuple[int, int]] = field(default_factory=dict)
    statistics: dict[str, float] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def _series(self, values: Floats, name: str) -> pd.Series:
        return pd.Series(values, index=list(self.names), name=name, copy=True)

    @property
    def params(self) -> pd.Series:
        """The estimates."""
        return self._series(self._estimates, "estimate")

    @property
    def bse(self) -> pd.Series:
        """Their standard errors."""
        return self._series(np.sqrt(np.diag(self._covariance)), "std_error")

    @property
    def df(self) -> pd.Series:
        """Degrees of freedom of each t statistic; infinite where the normal is used."""
        return self._series(self._df, "df")

    @property
    def tvalues(self) -> pd.Series:
        """Estimates over their standard errors."""
        return (self.params / self.bse).rename("statistic")

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values for a zero coefficient."""
        return self._series(2 * special.stdtr(self._df, -np.abs(self.tvalues.to_numpy())), "p_value")

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self.sample.nobs

    @property
    def model(self) -> SimpleNamespace:
        """The names, where statsmodels' `summary_col` and maketables look for them."""
        return SimpleNamespace(endog_names=self.outcome, exog_names=list(self.names))

    @property
    def cov_type(self) -> str:
        """statsmodels' word for `vcov_type`."""
        return self.vcov_type

    def cov_params(self) -> pd.DataFrame:
        """The covariance of the estimates."""
        return pd.DataFrame(self._covariance, index=list(self.names), columns=list(self.names), copy=True)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals of level 1 − alpha, in the columns `lower` and `upper`."""
        check_number("alpha", alpha, 0, 1, strict=True)
        margin = -special.stdtrit(self._df, alpha / 2) * np.sqrt(np.diag(self._covariance))
        ends = {"lower": self._estimates - margin, "upper": self._estimates + margin}
        return pd.DataFrame(ends, index=list(self.names))

    def unbounded_sets(self, alpha: float = 0.05) -> dict[str, ConfidenceSet]:
        """Coefficients that the data do not bound. Reports show these sets in place of an estimate."""
        return {}

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """One row a coefficient: estimate, standard error, statistic, p-value and interval."""
        columns = [self.params, self.bse, self.tvalues, self.pvalues, self.conf_int(alpha)]
        return pd.concat(columns, axis=1).rename_axis("term")

    def wald_test(self, restrictions: Any = None, value: Any = 0.0) -> WaldTest:
        """Test jointly that `restrictions` @ params equals `value`.

        `restrictions` is a matrix, a list of names, or text such as "a = b, c = 0". By default it
        is every coefficient.
        """
        matrix, target = read_restrictions(restrictions, value, self.names)
        involved = np.abs(matrix).sum(axis=0) > 0
        self._check_bounded("wald_test", involved)
        gaps, covariance = matrix @ self._estimates - target, matrix @ self._covariance @ matrix.T
        return wald(gaps, covariance, self._df[involved].min(), hotelling=self.vcov_type in ("CR2", "CR3"))

    def joint_conf_int(
        self, alpha: float = 0.05, *, draws: int = 20_000, random_state: RandomState = 0
    ) -> pd.DataFrame:
        """Intervals that cover all the coefficients at once, by the Gaussian multiplier bootstrap."""
        check_number("alpha", alpha, 0, 1, strict=True)
        return self.conf_int(pointwise_level(self._draws(draws, random_state), alpha))

    def adjusted_pvalues(
        self, method: str = "romano-wolf", *, draws: int = 20_000, random_state: RandomState = 0
    ) -> pd.Series:
        """P-values adjusted for testing every coefficient.

        `method` is "romano-wolf" or one of statsmodels' `multipletests`, such as "holm" or "fdr_bh".
        """
        check_choice("method", method, ["romano-wolf", "bonferroni", *_STATSMODELS_ADJUSTMENTS])
        pvalues = self.pvalues.to_numpy()
        if method == "romano-wolf":
            return self._series(romano_wolf(pvalues, self._draws(draws, random_state)), "p_value")
        from statsmodels.stats import multitest

        return self._series(multitest.multipletests(pvalues, method=method)[1], "p_value")

    def _draws(self, draws: int, random_state: RandomState) -> Floats:
        self._check_bounded("Joint inference", np.ones(len(self.names), dtype=bool))
        return multiplier_draws(self._covariance, check_count("draws", draws, 100), check_seed(random_state))

    def _check_bounded(self, what: str, involved: Mask) -> None:
        unbounded = self.unbounded_sets()
        if names := [
            name for name, used in zip(self.names, involved, strict=True) if used and name in unbounded
        ]:
            raise IdentificationError(
                f"{what} rests on standard errors, which mean nothing for {listing(names)}: the data do not "
                "bound the effect. Use confidence_set()."
            )

    def summary(self, alpha: float = 0.05) -> Summary:
        """The estimates, sample, covariance, penalty and selections as text."""
        check_number("alpha", alpha, 0, 1, strict=True)
        title = f"{self.method}: {self.outcome}"
        return layout(title, self._rows(alpha), self._facts(alpha), self.notes, self.warnings)

    def _rows(self, alpha: float) -> list[list[str]]:
        unbounded = self.unbounded_sets(alpha)
        rows = [["", "Estimate", "Std. error", "t", "p", f"{100 * (1 - alpha):g}% interval"]]
        for name, estimate, error, t, p, lower, upper in self.tidy(alpha).itertuples():
            if name in unbounded:
                rows.append([name, "not identified", "", "", "", unbounded[name].describe(number)])
            else:
                interval = f"[{number(lower)}, {number(upper)}]"
                rows.append([name, number(estimate), number(error), f"{t:.2f}", p_value(p), interval])
        return rows

    def _facts(self, alpha: float) -> list[tuple[str, str]]:
        facts = [*sample_facts(self.sample), ("Covariance", self.vcov_description + self._reference())]
        if self.penalty:
            facts.append(("Penalty", self.penalty))
        for label, step in self.steps.items():
            chosen = f": {listing(step.selected, 20)}" if step.selected else ""
            cycle = ", sets cycled" if step.cycled else ""
            count = f"{len(step.selected):,} of {step.candidates:,} selected"
            facts.append((f"Lasso: {label}", f"{count} (λ = {number(step.penalty)}{cycle}){chosen}"))
        return facts + [(label, number(value)) for label, value in self.statistics.items()]

    def _reference(self) -> str:
        if not np.isfinite(self._df).any():
            return ""
        ends = dict.fromkeys(f"{round(df, 1):,.10g}" for df in (self._df.min(), self._df.max()))
        return f"; t with {' to '.join(ends)} degrees of freedom"
