"""The record of a poverty map."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from causalshrink.checks import check_choice, check_number
from causalshrink.errors import counted, listing
from causalshrink.results.records import SampleInfo
from causalshrink.results.summary import Summarised, Summary, layout, number, sample_facts

INDICATORS = {
    "headcount": "Headcount",
    "poverty_gap": "Poverty gap",
    "severity": "Severity",
    "mean_welfare": "Mean welfare",
    "gini": "Gini",
}
"""Each indicator's column and its name in words."""

COLUMNS = [
    *(f"{name}{suffix}" for name in INDICATORS for suffix in ("", "_se")),
    *("households", "population", "survey_households", "sampled"),
]
"""The columns of `tidy()` that follow the area's."""


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PovertyMap(Summarised):
    """Poverty and inequality by area, and the model behind them.

    Attributes
    ----------
    method : The predictor's name.
    outcome : The name of welfare in the survey.
    area : The columns that identify an area.
    poverty_line : The line, in the outcome's units.
    replications : The number of bootstrap replications.
    sample : The survey's rows, clusters and weights.
    penalty : The penalty rule in words, if there were controls to choose from.
    selected : The controls chosen for the mean of log welfare.
    variance_selected : The columns chosen for the household variance; none if it is constant.
    coefficients : The coefficients of log welfare. They are chosen to predict, and get no p-values.
    variance_components : The variances of the "area" effect, the "cluster" effect and the average
        "household" error. An effect that the model lacks has no entry.
    error_mixture : The normal components of the standardised household error; one row if it is normal.
    comparison : Each covariate's mean and standard deviation in the survey and in the census of the
        same areas, a p-value, whether it `differs`, and whether it is `used` by the model.
    notes : What a reader must know about the method.
    warnings : The message of every warning raised during the fit.
    """

    method: str
    outcome: str
    area: tuple[Hashable, ...]
    poverty_line: float
    replications: int
    sample: SampleInfo
    penalty: str | None
    selected: list[str]
    variance_selected: list[str]
    coefficients: pd.Series
    variance_components: pd.Series
    error_mixture: pd.DataFrame
    comparison: pd.DataFrame
    _areas: pd.DataFrame
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def nobs(self) -> int:
        """The number of survey households used."""
        return self.sample.nobs

    def tidy(self) -> pd.DataFrame:
        """One row an area, in sorted order: the area, each indicator with its standard error, and counts."""
        return self._areas.copy()

    def conf_int(self, alpha: float = 0.05, *, indicator: str = "headcount") -> pd.DataFrame:
        """Normal intervals of level 1 − alpha by area, cut to the values that the indicator can take."""
        check_number("alpha", alpha, 0, 1, strict=True)
        check_choice("indicator", indicator, INDICATORS)
        areas = self._areas.set_index(list(self.area))
        margin = -special.ndtri(alpha / 2) * areas[f"{indicator}_se"]
        ends = pd.DataFrame({"lower": areas[indicator] - margin, "upper": areas[indicator] + margin})
        return ends.clip(0, None if indicator == "mean_welfare" else 1)

    def summary(self) -> Summary:
        """The indicators across areas, and the model, as text."""
        areas, rows = self._areas, [["", "All areas", "Lowest", "Median", "Highest", "Median std. error"]]
        for name, words in INDICATORS.items():
            # The Gini of the whole is not an average of the areas'.
            overall = "" if name == "gini" else number(np.average(areas[name], weights=areas["population"]))
            figures = [*areas[name].quantile([0, 0.5, 1]), areas[f"{name}_se"].median()]
            rows.append([words, overall, *map(number, figures)])
        title = f"Poverty map, {self.method}: {self.outcome} below {number(self.poverty_line)}"
        return layout(title, rows, self._facts(), self.notes, self.warnings)

    def _facts(self) -> list[tuple[str, str]]:
        areas, differing = self._areas, self.comparison.index[self.comparison["differs"]]
        chosen = f": {listing(self.selected, 20)}" if self.selected else ""
        selection = f"{len(self.selected):,} of {self.sample.n_controls:,} selected{chosen}"
        shape = "normal" if len(self.error_mixture) == 1 else f"mixture of {len(self.error_mixture)} normals"
        spread = f"depends on {listing(self.variance_selected)}" if self.variance_selected else "constant"
        return [
            ("Areas", f"{len(areas):,}, of which {(~areas['sampled']).sum():,} unsampled"),
            ("Census", counted(int(areas["households"].sum()), "household")),
            *sample_facts(self.sample),
            *([("Penalty", self.penalty), ("Lasso", selection)] if self.penalty else []),
            ("Variances", ", ".join(f"{k} {number(v)}" for k, v in self.variance_components.items())),
            ("Household error", f"{shape}; variance {spread}"),
            ("Unlike the census", listing(differing) or f"none of {len(self.comparison):,} covariates"),
            ("Replications", f"{self.replications:,}"),
        ]
