"""The lassos of lasso IV, and the final stages built on what they select."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.causal.identification import check_identified, check_not_spanned
from causalshrink.causal.iv.stages import Stages, check_enough, check_relevant
from causalshrink.causal.selection import Selection, select, union
from causalshrink.causal.underselection import signal_left, widened
from causalshrink.design.base import Design
from causalshrink.design.dense import DenseDesign
from causalshrink.design.span import Span
from causalshrink.errors import IdentificationError
from causalshrink.inference.equation import Equation, solve_moments
from causalshrink.results.records import Step
from causalshrink.sample.sample import Sample
from causalshrink.solvers.regression import Columns, Regression
from causalshrink.tuning.rule import Context, Rule


class TooFewSelected(IdentificationError):
    """The lassos kept too few instruments for an estimate."""


@dataclass(frozen=True, eq=False)
class Lassos:
    """Each list holds one lasso for each response, and is empty where the method has no such step.

    Attributes
    ----------
    controls, instruments : The candidates, partialled out.
    on_controls : The outcome, then the treatments, on the controls.
    of_instruments : The instruments on the controls, if all the instruments are used.
    first : The treatments on the instruments and then the controls, if instruments are selected.
    of_fitted : The fits of `first` on the controls.
    """

    sample: Sample
    controls: Design
    instruments: Design
    post: bool
    on_controls: list[Selection] = field(default_factory=list)
    of_instruments: list[Selection] = field(default_factory=list)
    first: list[Selection] = field(default_factory=list)
    of_fitted: list[Selection] = field(default_factory=list)

    @classmethod
    def run(
        cls,
        sample: Sample,
        rule: Rule,
        context: Context,
        *,
        choose_instruments: bool,
        post: bool,
        orthogonal: bool,
    ) -> Lassos:
        """Select among the sample's controls, if it has any, and among its instruments if asked."""
        check_identified(sample, sample.d)
        controls, instruments = sample.partial("controls"), sample.partial("instruments", consume=False)
        check_enough(sample, int(np.count_nonzero(instruments.sq_norms)))
        lassos = cls(sample, controls, instruments, post)
        root = sample.projection.root
        count = sample.d.shape[1]
        if choose_instruments:
            both = instruments.beside(controls) if len(sample.controls) else instruments
            lassos = replace(lassos, first=select(rule, Columns(both, root), list(sample.d.T), context))
        if not len(sample.controls):
            return lassos
        if not choose_instruments:
            further = list(instruments.take(np.flatnonzero(instruments.sq_norms)).to_dense().T)
        else:
            further = list(lassos.fitted.T) if orthogonal and lassos.every_treatment_has_one else []
        columns = Columns(controls, root)
        fits = select(rule, columns, [sample.y, *sample.d.T, *further], context)
        check_not_spanned(sample, columns)
        lassos = replace(lassos, on_controls=fits[: 1 + count])
        if choose_instruments:
            return replace(lassos, of_fitted=fits[1 + count :])
        return replace(lassos, of_instruments=fits[1 + count :])

    def rescaled(self, factor: float) -> Lassos:
        """The same lassos at a multiple of their penalties, with the loadings fixed."""
        lassos = replace(
            self,
            on_controls=[each.rescaled(factor) for each in self.on_controls],
            of_instruments=[each.rescaled(factor) for each in self.of_instruments],
            first=[each.rescaled(factor) for each in self.first],
        )
        of_fitted = [
            replace(
                each, regression=Regression(each.regression.columns, lassos.fitted[:, k].copy())
            ).rescaled(factor)
            for k, each in enumerate(self.of_fitted)
        ]
        return replace(lassos, of_fitted=of_fitted)

    def widened(self) -> Lassos | None:
        """Lower penalties where the controls left out still predict; None if there is no sign of that.

        The lassos lowered are those that clean the instruments, and never the outcome's.
        """
        if not self.on_controls:
            return None
        evidence = signal_left(self.on_controls[0])
        before = self.of_instruments or self.of_fitted or self.on_controls[1:]
        after = [widened(each, max(evidence, signal_left(each)), self.sample) for each in before]
        if all(new is old for new, old in zip(after, before, strict=True)):
            return None
        if self.of_instruments:
            return replace(self, of_instruments=after)
        if self.of_fitted:
            return replace(self, of_fitted=after)
        return replace(self, on_controls=[self.on_controls[0], *after])

    def _residuals(self, lassos: list[Selection]) -> Floats:
        return np.column_stack([each.residuals(post=self.post) for each in lassos])

    @cached_property
    def fitted(self) -> Floats:
        """The first-stage lassos' predictions of the treatments."""
        return self.sample.d - self._residuals(self.first)

    @property
    def every_treatment_has_one(self) -> bool:
        """Whether each first-stage lasso selected an instrument."""
        return all(np.any(each.support < self.instruments.shape[1]) for each in self.first)

    @cached_property
    def chosen_instruments(self) -> Ints:
        """The instruments of the final stage."""
        if not self.first:
            return np.flatnonzero(self.instruments.sq_norms)
        chosen = union(self.first)
        return chosen[chosen < self.instruments.shape[1]]

    @cached_property
    def chosen_controls(self) -> Ints:
        """The controls that predict the outcome, a treatment or an instrument in use."""
        if not self.on_controls:
            return np.arange(0)
        joint = union(self.first) - self.instruments.shape[1] if self.first else np.arange(0)
        return np.union1d(union(self.on_controls + self.of_instruments), joint[joint >= 0])

    @property
    def all_chosen_controls(self) -> Ints:
        """The controls that any lasso selected."""
        return (
            np.union1d(self.chosen_controls, union(self.of_fitted))
            if self.of_fitted
            else self.chosen_controls
        )

    @property
    def chosen(self) -> dict[str, Ints]:
        """The columns selected, for each role that was chosen from."""
        chosen = {"instruments": self.chosen_instruments} if self.first else {}
        return chosen | ({"controls": self.all_chosen_controls} if self.on_controls else {})

    @cached_property
    def control_span(self) -> Span:
        """The regression of [y, D] on the controls that any lasso selected."""
        sample = self.sample
        span = Span(self.controls, np.column_stack([sample.y, sample.d]), self.all_chosen_controls)
        check_identified(sample, span.residuals[:, 1:], span=span, names=sample.controls.names)
        return span

    @cached_property
    def stages(self) -> Stages:
        """Least squares on the chosen controls and instruments."""
        sample, chosen = self.sample, self.chosen_instruments
        if self.first and len(chosen) < len(sample.treatment):
            raise TooFewSelected
        controls = self.controls.take(self.chosen_controls)
        stages = Stages.fit(sample, controls, self.instruments.take(chosen), sample.instruments.named(chosen))
        if self.first and stages.count < len(sample.treatment):
            raise TooFewSelected
        stages.check(sample.controls.named(self.chosen_controls))
        return stages

    @property
    def used(self) -> Ints:
        """The chosen instruments that the chosen controls and the other instruments do not span."""
        return self.chosen_instruments[self.stages.used]

    @cached_property
    def orthogonalised(self) -> tuple[Floats, Floats, Floats]:
        """The outcome, treatments and instruments of Chernozhukov, Hansen and Spindler (2015)."""
        if not self.first:
            responses = self._residuals(self.on_controls)
            return (
                responses[:, 0],
                responses[:, 1:],
                self._residuals(self.of_instruments)[:, self.stages.used],
            )
        if not self.every_treatment_has_one or len(self.used) < len(self.first):
            raise TooFewSelected
        if not self.on_controls:
            return self.sample.y, self.sample.d, self.fitted
        if not self.of_fitted:
            raise TooFewSelected
        instruments = self._residuals(self.of_fitted)
        return (
            self.on_controls[0].residuals(post=self.post),
            self.sample.d - self.fitted + instruments,
            instruments,
        )

    def is_two_stage(self, orthogonal: bool) -> bool:
        """Whether the final stage is two-stage least squares on the chosen columns."""
        return not orthogonal or (not self.on_controls and (self.post or not self.first))

    def equation(self, orthogonal: bool) -> Equation:
        """The final stage."""
        two_stage = self.stages.two_stage()
        if self.is_two_stage(orthogonal):
            return two_stage
        y, d, instruments = self.orthogonalised
        if not self.first:
            instruments = d - Span(DenseDesign(instruments), d).residuals
        check_relevant(self.sample, instruments, d)
        # Leverages allow for every selected control; degrees of freedom count this regression alone.
        return replace(solve_moments(y, d, self.sample.projection, None, instruments), hat=two_stage.hat)

    def steps(self) -> dict[str, Step]:
        """Each lasso's record, by what it fitted."""
        sample, treatments = self.sample, self.sample.treatment.names
        controls, candidates = sample.controls.names, sample.instruments.names + sample.controls.names
        live = sample.instruments.named(np.flatnonzero(self.instruments.sq_norms))
        groups = [
            (sample.outcome.names + treatments, self.on_controls, controls),
            (live, self.of_instruments, controls),
            (
                [f"{name} (first stage)" if self.on_controls else name for name in treatments],
                self.first,
                candidates,
            ),
            ([f"{name} (fitted)" for name in treatments], self.of_fitted, controls),
        ]
        return {
            label: lasso.step(names)
            for labels, lassos, names in groups
            for label, lasso in zip(labels, lassos, strict=False)
        }
