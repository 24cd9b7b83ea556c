"""From the lassos of lasso IV, on the whole sample or out of fold, to a result."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.causal.crossfit import CrossFitting, median_of_splits
from causalshrink.causal.iv.cross_fitted import CrossFitted
from causalshrink.causal.iv.diagnostics import WEAK_F, assess, rank_statistics, warn_if_thin
from causalshrink.causal.iv.first_stage import first_stage
from causalshrink.causal.iv.handover import IVWorkings, full_model, residual_model
from causalshrink.causal.iv.lassos import Lassos, TooFewSelected
from causalshrink.causal.iv.own_rows import jackknife_score_test
from causalshrink.causal.iv.stages import Stages, sup_score_test
from causalshrink.causal.stage import equation_fields, result_fields
from causalshrink.causal.underselection import material_shift, signal_left
from causalshrink.errors import IdentificationError, WeakInstrumentWarning, listing, recording, warn
from causalshrink.inference.covariance import Covariance, covariance, resolve_kind
from causalshrink.inference.inversion import RobustTest
from causalshrink.results.estimate import Result
from causalshrink.results.iv import IVResult
from causalshrink.sample.sample import Sample, report_redundant

_METHOD = "Lasso IV"
_DENSE_SIGNAL = 3.0
_SELECTED_F = "These instruments were selected for their fit, so this regression overstates their strength."
_WIDENED = (
    "The plug-in rule left out controls that matter, so more were admitted at a lower penalty. "
    "penalty=Plugin() gives the published procedure, shown above for comparison."
)
_SCORE_INTERVAL = (
    "The first stage's overfit pulls the estimate towards least squares, so the interval and p-value come "
    "from the {} test. penalty=Plugin() gives the published interval."
)


@dataclass(frozen=True, eq=False)
class FinalStage:
    """What follows lassos on the whole sample.

    Attributes
    ----------
    given : The sample with its controls as the user gave them.
    guard : Whether to go beyond the published procedure, against under-selection and an overfit first stage.
    """

    given: Sample
    orthogonal: bool
    vcov: str | None
    guard: bool

    def result(self, lassos: Lassos) -> IVResult:
        """The fit on these lassos, or on wider ones if controls just under the threshold move it."""
        wider = lassos.widened() if self.guard else None
        if wider is None or not self._moves(lassos, wider):
            return self._fit(lassos)
        with recording(mute=True):
            published = replace(replace(self, guard=False)._fit(lassos), _workings=None)
        result = self._fit(wider)
        return replace(result, published=published, notes=(_WIDENED, *result.notes))

    def _moves(self, lassos: Lassos, wider: Lassos) -> bool:
        with recording(mute=True), suppress(IdentificationError):
            equation = lassos.equation(self.orthogonal)
            errors = np.sqrt(np.diag(covariance([equation], self.vcov, lassos.sample.clusters).matrix))
            shifts = np.abs(wider.equation(self.orthogonal).estimates - equation.estimates)
            return bool(np.any(shifts > material_shift(lassos.on_controls[1]) * errors))
        return False

    def _fit(self, lassos: Lassos) -> IVResult:
        sample, vcov = lassos.sample, self.vcov
        fields = {
            "steps": lassos.steps(),
            **_selection_fields(sample, lassos.chosen),
            "_workings": IVWorkings(
                sample, [], vcov, model=partial(self._model, lassos), refits=partial(self._refits, lassos)
            ),
        }
        if lassos.first:
            test = sup_score_test(sample, lassos.instruments, lassos.control_span, vcov)
        else:
            test = lassos.stages.robust_test(vcov)
            spanned = np.setdiff1d(lassos.chosen_instruments, lassos.used)
            report_redundant("instruments", sample.instruments, spanned)
        try:
            equation = lassos.equation(self.orthogonal)
        except TooFewSelected:
            return _without_estimate(sample, test, vcov, fields)
        first = first_stage(lassos.stages, vcov, (_SELECTED_F,) if lassos.first else ())
        warn_if_thin(sample, lassos.used)
        assess(lassos.stages, test, first.effective_f, _needed_f(lassos))
        fields |= equation_fields(sample, [equation], vcov)
        result = _result(test, fields, first.result, first.statistics)
        if not self._allows_for_overfit(lassos):
            return result
        variables = None if lassos.is_two_stage(self.orthogonal) else lassos.orthogonalised
        return _with_score_interval(result, lassos.stages, variables)

    def _allows_for_overfit(self, lassos: Lassos) -> bool:
        """The defaults do so where instruments were selected; any named option is taken at its word."""
        return self.guard and self.vcov is None and self.orthogonal and lassos.post and bool(lassos.first)

    def _model(self, lassos: Lassos) -> Any:
        sample, given = lassos.sample, self.given
        if not lassos.is_two_stage(self.orthogonal):
            names = [f"predicted {name}" for name in sample.treatment.names] if lassos.first else None
            return residual_model(
                sample, *lassos.orthogonalised, names or sample.instruments.named(lassos.used), self.vcov
            )
        controls = lassos.chosen_controls if sample is given else np.arange(len(given.controls))
        return full_model(given, controls, lassos.used, self.vcov)

    def _refits(self, lassos: Lassos, factors: Sequence[float]) -> Iterator[tuple[str, int, Result]]:
        """The fit at each multiple of the penalty, then on all the candidates if they are few enough."""
        sample = lassos.sample
        for factor in factors:
            again, refit = lassos.rescaled(factor), Result(method=_METHOD, **_no_estimate(sample, self.vcov))
            with suppress(IdentificationError):
                refit = self._fit(again)
            yield f"{factor:g}", sum(map(len, again.chosen.values())), refit
        if 2 * (len(sample.controls) + len(sample.instruments)) < sample.n - sample.projection.rank:
            with suppress(IdentificationError):
                count = sum(len(getattr(sample, role)) for role in lassos.chosen)
                yield "all controls", count, self._unpenalised(lassos)

    def _unpenalised(self, lassos: Lassos) -> IVResult:
        sample = lassos.sample
        stages = Stages.fit(sample, lassos.controls, lassos.instruments, sample.instruments.names)
        stages.check(sample.controls.names)
        fields = equation_fields(sample, [stages.two_stage()], self.vcov)
        result = _result(stages.robust_test(self.vcov), fields, None, {})
        return _with_score_interval(result, stages) if self._allows_for_overfit(lassos) else result


def cross_fitted_result(fitter: CrossFitted, crossing: CrossFitting, vcov: str | None) -> IVResult:
    """The median over the splits that selected enough instruments, if most did."""
    sample, fits = fitter.sample, fitter.run(crossing)
    test, fields = fits[0].robust_test(vcov), _selection_fields(sample, fitter.chosen)
    stages = [fit.stages for fit in fits if fit.stages is not None]
    if 2 * len(stages) <= len(fits):
        return _without_estimate(sample, test, vcov, fields | {"_workings": IVWorkings(sample, [], vcov)})
    lead, repeated = stages[0], len(fits) > 1
    estimate = median_of_splits([[each.two_stage()] for each in stages], vcov, sample.clusters)
    first = first_stage(lead, vcov)
    used = fitter.chosen.get("instruments", np.arange(0)) if fitter.choose_instruments else lead.used
    warn_if_thin(sample, used)
    assess(lead, test, first.effective_f)

    def model() -> Any:
        return residual_model(sample, lead.y, lead.d, lead.instruments.to_dense(), lead.names, vcov)

    none = "a median over repeated splits has none; use repeats=1"
    fields |= result_fields(sample, sample.treatment.names, *estimate)
    fields["_workings"] = IVWorkings(sample, [], vcov, model=none if repeated else model)
    fields["notes"] = ("The first stage and the robust set come from one split.",) if repeated else ()
    return _result(test, fields, first.result, first.statistics)


def _result(
    test: RobustTest, fields: dict[str, Any], first: Result | None, statistics: dict[str, float]
) -> IVResult:
    return IVResult(
        method=_METHOD,
        **fields,
        first_stage=first,
        statistics=statistics | rank_statistics(test),
        _tests=(test,),
    )


def _with_score_interval(
    result: IVResult, stages: Stages, orthogonalised: tuple[Floats, Floats, Floats] | None = None
) -> IVResult:
    """Where the score set is unbounded and the robust set is not, the interval is the robust set's."""
    y, d, fitted = orthogonalised or (stages.y, stages.d, stages.fitted)
    score = jackknife_score_test(stages, y, d, fitted, result.bse.to_numpy())
    if score is None or result.unbounded_sets():
        return result
    result = replace(result, inverted=True, _score_test=score if score.bounded(0.05) else None)
    return replace(result, notes=(_SCORE_INTERVAL.format(result.interval_test),))


def _needed_f(lassos: Lassos) -> float:
    """The best of K irrelevant instruments has an F of about 2 log K, and selection adds as much to any.

    If the instruments left out still predict, those selected won among near equals, largely by luck.
    """
    if not lassos.first:
        return WEAK_F
    dense = any(each.fit.loadings is not None and signal_left(each) > _DENSE_SIGNAL for each in lassos.first)
    return (WEAK_F + 4 * np.log(np.count_nonzero(lassos.instruments.sq_norms))) * (3 if dense else 1)


def _selection_fields(sample: Sample, chosen: dict[str, Ints]) -> dict[str, Any]:
    return {
        "selected": [
            name for role, columns in chosen.items() for name in getattr(sample, role).named(columns)
        ],
        "selection": {role: (len(columns), len(getattr(sample, role))) for role, columns in chosen.items()},
    }


def _no_estimate(sample: Sample, vcov: str | None) -> dict[str, Any]:
    count = len(sample.treatment)
    nothing, kind = np.full((count, count), np.nan), resolve_kind(vcov, sample.clusters)
    variance = Covariance(nothing, np.full(count, np.inf), kind, "none, as there is no estimate")
    return result_fields(sample, sample.treatment.names, nothing[0], variance)


def _without_estimate(sample: Sample, test: RobustTest, vcov: str | None, fields: dict[str, Any]) -> IVResult:
    names = sample.treatment.names
    warn(
        f"{'No instrument was' if len(names) == 1 else 'Too few instruments were'} selected for "
        f"{listing(names)}, so there is no estimate. confidence_set() is still valid; ridge_iv suits many "
        "instruments that are each weak.",
        WeakInstrumentWarning,
    )
    workings = replace(fields["_workings"], model="too few instruments were selected")
    return _result(test, fields | _no_estimate(sample, vcov) | {"_workings": workings}, None, {})
