"""What a fit computed along the way, for the follow-up methods of its result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from causalshrink.arrays import Ints
from causalshrink.causal.handover import final_model
from causalshrink.causal.stage import equation_fields
from causalshrink.checks import check_choice
from causalshrink.errors import InputError
from causalshrink.inference.equation import Equation
from causalshrink.inference.wild import WildTest, wild_cluster_test
from causalshrink.results.estimate import Result
from causalshrink.sample.sample import Sample


@dataclass(frozen=True, eq=False)
class Refit:
    """The final equations under another penalty, and the number of columns that they adjust for."""

    equations: Sequence[Equation]
    selected: int


@dataclass(frozen=True, eq=False)
class Workings:
    """A fit's sample and final equations.

    Attributes
    ----------
    refit : Redoes the fit at a multiple of the penalty, with the loadings fixed. If the estimate is
        then not identified it raises IdentificationError.
    unpenalised : The fit on all the candidates, or None where that does not exist.
    handover : Builds the other library's result for an equation and the treatments that it estimates.
    names : The coefficients' names, if they are not the treatments'.
    """

    sample: Sample
    equations: Sequence[Equation]
    vcov: str | None
    refit: Callable[[float], Refit] | None = None
    unpenalised: Callable[[], Refit | None] | None = None
    handover: Callable[[Sample, Equation, Ints, str | None], Any] = final_model
    names: Sequence[str] | None = None

    @property
    def terms(self) -> list[str]:
        """The coefficients' names."""
        return list(self.sample.treatment.names if self.names is None else self.names)

    def locate(self, name: str | None) -> tuple[Equation, int]:
        """A coefficient's equation and its position there."""
        if not self.equations:
            raise InputError(
                "A median over repeated splits has no single final regression; fit with repeats=1."
            )
        if name is None and len(self.terms) > 1:
            raise InputError(f"There are several coefficients; name one of {', '.join(self.terms)}.")
        check_choice("treatment", name or self.terms[0], self.terms)
        places = [(equation, k) for equation in self.equations for k in range(len(equation.estimates))]
        return places[self.terms.index(name or self.terms[0])]

    def sensitivity(self, factors: Sequence[float]) -> list[tuple[str, int, Result]]:
        """For each refit: its label, the number of columns selected, and its result."""
        if self.refit is None:
            raise InputError(
                "sensitivity() varies a lasso's penalty, so it needs a fit that selects by "
                "lasso without cross-fitting."
            )
        refits = {f"{factor:g}": self.refit(factor) for factor in factors}
        if self.unpenalised and (full := self.unpenalised()):
            refits["all controls"] = full
        return [(label, refit.selected, self._result(refit)) for label, refit in refits.items()]

    def _result(self, refit: Refit) -> Result:
        return Result(method="Refit", **equation_fields(self.sample, refit.equations, self.vcov, self.terms))

    def wild_bootstrap(
        self, name: str | None, null: float, draws: int, alpha: float, random_state: int
    ) -> WildTest:
        """The restricted wild cluster bootstrap of one coefficient."""
        if len(self.sample.clusters) != 1 or len(self.sample.instruments):
            raise InputError(
                "wild_bootstrap() needs a least-squares fit with one cluster= variable. For an instrumented "
                "fit, use confidence_set()."
            )
        equation, k = self.locate(name)
        return wild_cluster_test(equation, k, self.sample.clusters[0], null, draws, alpha, random_state)

    def to_statsmodels(self, name: str | None) -> Any:
        """The final regression, fitted by statsmodels."""
        equation = self.equations[0] if len(self.equations) == 1 else None
        targets = np.arange(len(self.sample.treatment))
        if equation is None:
            equation, targets = self.locate(name)[0], np.array([self.terms.index(name or "")])
        return self.handover(self.sample, equation, targets, self.vcov)
