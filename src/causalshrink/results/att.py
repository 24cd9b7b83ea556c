"""The result of imputing counterfactuals for the treated."""

from dataclasses import dataclass

import pandas as pd

from causalshrink.results.estimate import Result
from causalshrink.results.summary import number
from causalshrink.tuning.rule import Curve

_SUBGROUPS_SHOWN = 20


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ATTResult(Result):
    """The average effect on the treated, with each unit's counterfactual and the weights behind it.

    Series over rows carry the user's index, or the rows' positions in the input.

    Attributes
    ----------
    observed, counterfactuals : Each treated row's outcome, and its predicted outcome if untreated.
    control_weights : The weight of each control. They sum to 1, and under ridge the estimate is the
        treated mean less the weighted mean of the controls.
    balance : For each covariate, the means `treated`, `control` and `weighted_control`, and the
        difference in pooled standard deviations `before` and `after` weighting.
    comparison : The estimate, standard error and 95% interval by each method computed.
    subgroup_effects : The same, and the number treated, for each level of `subgroups`; else None.
    coef : The coefficients of the penalised columns behind the counterfactuals, in the user's units.
    penalty_level, curve : The outcome model's λ, and the tuning criterion if a grid was searched.
    unbalanced_share : The share of the covariate gap between the arms that the weights leave.
    extrapolated_bias : The bias if that share matters as much as the part that was balanced.
    unsupported : The treated rows that lie outside the span of the controls.
    """

    observed: pd.Series
    counterfactuals: pd.Series
    control_weights: pd.Series
    balance: pd.DataFrame
    comparison: pd.DataFrame
    subgroup_effects: pd.DataFrame | None
    coef: pd.Series
    penalty_level: float
    curve: Curve | None
    unbalanced_share: float
    extrapolated_bias: float
    unsupported: pd.Index

    @property
    def unit_effects(self) -> pd.Series:
        """Each treated row's outcome less its counterfactual: its effect plus its own noise."""
        return pd.Series(
            self.observed.to_numpy() - self.counterfactuals.to_numpy(), self.observed.index, name="effect"
        )

    @property
    def n_treated(self) -> int:
        """The number of treated rows."""
        return len(self.observed)

    @property
    def n_untreated(self) -> int:
        """The number of control rows."""
        return len(self.control_weights)

    @property
    def effective_controls(self) -> float:
        """1/Σw², the number of equally weighted controls that would be as precise."""
        return float(1 / (self.control_weights**2).sum())

    @property
    def negative_weight(self) -> float:
        """The total size of the negative weights, which measures extrapolation."""
        return abs(float(self.control_weights.clip(upper=0).sum()))

    def _facts(self, alpha: float) -> list[tuple[str, str]]:
        methods = self.comparison.iterrows() if len(self.comparison) > 1 else ()
        rows = [(f"{str(name).capitalize()} method", row) for name, row in methods]
        if self.subgroup_effects is not None and len(self.subgroup_effects) <= _SUBGROUPS_SHOWN:
            levels = ", ".join(map(str, self.subgroup_effects.index.names))
            rows += [(f"{levels} = {level}", row) for level, row in self.subgroup_effects.iterrows()]
        before, after = self.balance[["before", "after"]].abs().max()
        return [
            *((label, f"{number(row.estimate)} (std. error {number(row.std_error)})") for label, row in rows),
            ("Treated", f"{self.n_treated:,}"),
            (
                "Controls",
                f"{self.n_untreated:,}, effectively {self.effective_controls:,.0f}; "
                f"total negative weight {self.negative_weight:.2f}",
            ),
            ("Largest imbalance", f"{before:.3f} standard deviations before weighting, {after:.3f} after"),
            *super()._facts(alpha),
        ]
