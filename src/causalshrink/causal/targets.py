"""The two lassos behind each treatment's effect, shared by double selection and partialling out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.causal.identification import check_identified, check_not_spanned
from causalshrink.causal.ols import full_regression
from causalshrink.causal.selection import Selection, post_lasso_spans, select, union
from causalshrink.causal.underselection import guard
from causalshrink.causal.workings import Refit
from causalshrink.design.base import Design
from causalshrink.design.dense import DenseDesign
from causalshrink.design.projection import Projection
from causalshrink.design.span import Span
from causalshrink.inference.equation import Equation
from causalshrink.sample.sample import Sample
from causalshrink.solvers.hierarchy import Hierarchy
from causalshrink.solvers.regression import Columns
from causalshrink.tuning.rule import Context, Rule

Regress = Callable[[Projection, Span, Selection, Selection], Equation]
"""A final stage, given the regression of [y, d] on the union, the outcome's lasso and the treatment's."""


@dataclass(frozen=True, eq=False)
class Targets:
    """For each treatment, the lasso of the outcome and the lasso of that treatment.

    Each treatment takes its turn as the target while the others join the candidate controls.
    """

    sample: Sample
    controls: Design
    columns: Columns
    outcome_lassos: list[Selection]
    treatment_lassos: list[Selection]

    @classmethod
    def select(
        cls, sample: Sample, rule: Rule, context: Context, hierarchy: Hierarchy | None = None
    ) -> Targets:
        """Run all the lassos together."""
        check_identified(sample, sample.d)
        controls, (p, k) = sample.partial("controls"), (len(sample.controls), len(sample.treatment))
        columns = Columns(
            controls.beside(DenseDesign(sample.d)) if k > 1 else controls, sample.projection.root
        )
        factors = [np.where(np.arange(columns.p) == p + j, np.inf, 1.0) for j in range(k)]
        lassos = select(rule, columns, [*[sample.y] * k, *sample.d.T], context, factors * 2, hierarchy)
        check_not_spanned(sample, columns, [each.regression for each in lassos[k:]])
        return cls(sample, controls, columns, lassos[:k], lassos[k:])

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the candidates."""
        return (self.sample.controls.names + self.sample.treatment.names)[: self.columns.p]

    @property
    def selected(self) -> Ints:
        """The controls that any lasso selected."""
        chosen = union(self.outcome_lassos + self.treatment_lassos)
        return chosen[chosen < len(self.sample.controls)]

    def rescaled(self, factor: float) -> Targets:
        """The same lassos at a multiple of their penalties, with the loadings fixed."""
        return replace(
            self,
            outcome_lassos=[each.rescaled(factor) for each in self.outcome_lassos],
            treatment_lassos=[each.rescaled(factor) for each in self.treatment_lassos],
        )

    def equations(self, regress: Regress, targets: Sequence[int] | None = None) -> list[Equation]:
        """The final equation of each treatment, or of those at `targets`."""
        sample = self.sample
        targets = range(len(sample.treatment)) if targets is None else targets
        pairs = [(self.outcome_lassos[j], self.treatment_lassos[j]) for j in targets]
        equations = []
        for j, pair, span in zip(targets, pairs, post_lasso_spans(pairs), strict=True):
            check_identified(sample, span.residuals[:, 1:], [j], span, self.names)
            equations.append(regress(sample.projection, span, *pair))
        return equations

    def guarded(self, errors: Floats) -> tuple[Targets, list[int]]:
        """These lassos with a lower penalty for each treatment that is under-selected, and which those are.

        `errors` holds the estimates' standard errors, against which a change is judged.
        """
        pairs = zip(self.outcome_lassos, self.treatment_lassos, errors, strict=True)
        lassos = [guard(*each, self.sample) for each in pairs]
        changed = [j for j, lasso in enumerate(lassos) if lasso is not self.treatment_lassos[j]]
        return replace(self, treatment_lassos=lassos), changed

    def unpenalised(self) -> Refit | None:
        """Least squares on all the controls, if there are few enough for it to be informative."""
        if 2 * self.columns.p >= self.sample.n - self.sample.projection.rank:
            return None
        return Refit([full_regression(self.sample, self.controls)], len(self.sample.controls))

    def fields(self) -> dict[str, Any]:
        """What a result records about the lassos."""
        outcome, treatments, steps = self.sample.outcome.names[0], self.sample.treatment.names, {}
        for name, of_outcome, of_treatment in zip(
            treatments, self.outcome_lassos, self.treatment_lassos, strict=True
        ):
            label = outcome if len(treatments) == 1 and name != outcome else f"{outcome} (for {name})"
            steps[label], steps[name] = of_outcome.step(self.names), of_treatment.step(self.names)
        selected = self.sample.controls.named(self.selected)
        return {
            "steps": steps,
            "selected": selected,
            "selection": {"controls": (len(selected), len(self.sample.controls))},
        }
