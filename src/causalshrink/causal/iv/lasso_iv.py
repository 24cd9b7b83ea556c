"""Lasso IV (Belloni, Chen, Chernozhukov and Hansen 2012; Chernozhukov, Hansen and Spindler 2015)."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from causalshrink.arrays import Ints, Variable
from causalshrink.causal.call import estimator
from causalshrink.causal.crossfit import CrossFitting, median_of_splits
from causalshrink.causal.iv.cross_fitted import CrossFitted
from causalshrink.causal.iv.diagnostics import WEAK_F, assess, rank_statistics, warn_if_thin
from causalshrink.causal.iv.first_stage import first_stage
from causalshrink.causal.iv.handover import IVWorkings, full_model, residual_model
from causalshrink.causal.iv.lassos import Lassos, TooFewSelected
from causalshrink.causal.iv.stages import Stages, sup_score_test
from causalshrink.causal.iv.whole import WholeControls
from causalshrink.causal.learners import check_no_lasso_options
from causalshrink.causal.stage import equation_fields, result_fields
from causalshrink.causal.underselection import MATERIAL_SHIFT, signal_left
from causalshrink.causal.workings import Refit
from causalshrink.errors import (
    IdentificationError,
    InputError,
    WeakInstrumentWarning,
    check_choice,
    listing,
    recording,
    warn,
)
from causalshrink.inference.covariance import Covariance, resolve_kind
from causalshrink.inference.inversion import RobustTest
from causalshrink.results.iv import IVResult
from causalshrink.sample.sample import Sample, read_sample, report_redundant
from causalshrink.tuning.names import Penalty, as_rule

_METHOD = "Lasso IV"
_DENSE_SIGNAL = 3.0
_SELECTED_F = "These instruments were selected for their fit, so this regression overstates their strength."

_WIDENED = (
    "The plug-in rule left out controls that matter, so more were admitted at a lower penalty. "
    "penalty=Plugin() gives the published procedure, shown above for comparison."
)


@estimator
def lasso_iv(
    data: Any = None,
    *,
    outcome: Variable,
    treatment: Variable,
    instruments: Variable,
    controls: Variable = None,
    keep: Variable = None,
    absorb: Variable = None,
    cluster: Variable = None,
    weights: Variable = None,
    vcov: str | None = None,
    select: str | None = None,
    final: str = "orthogonal",
    penalty: Penalty | None = None,
    post: bool = True,
    learner: Any = None,
    folds: Any = None,
    repeats: int = 1,
    random_state: int = 0,
) -> IVResult:
    """Instrumental variables with lassos that choose the controls, the instruments or both.

    If too few instruments are selected, the estimates are NaN, a warning says so, and
    `confidence_set()` still gives the sup-score set. The parameters are those of `tsls`, and:

    Parameters
    ----------
    select : "controls", "instruments" or "both". By default the lassos choose among `controls` if they
        are given, and among the instruments if they outnumber the treatments. With "instruments",
        `controls` are all included, as `keep` always is.
    final : "orthogonal" runs IV on each variable's residual from its own lasso on the controls.
        "union" runs two-stage least squares with every control that any lasso selected.
    penalty : A number or a tuning rule. The default is the plug-in rule, checked for under-selection of
        controls; `Plugin()` is the published procedure without that check.
    post : Take fits from post-lasso, or else from the lassos themselves.
    learner : One of our predictors or any scikit-learn regressor, in place of the lassos. It is always
        cross-fitted.
    folds : Cross-fit with this many folds, which keep clusters whole, or with these fold ids.
    repeats : Cross-fit on this many random splits and take the median.
    random_state : The seed for folds and simulated penalties.
    """
    rule = as_rule("plugin" if penalty is None else penalty)
    crossing = CrossFitting.from_options(folds, repeats, learner)
    if select is not None:
        check_choice("select", select, ["controls", "instruments", "both"])
    check_choice("final", final, ["orthogonal", "union"])
    check_choice("post", post, [True, False])
    check_no_lasso_options(learner, penalty, post)
    if final == "union" and (crossing is not None or not post):
        raise InputError(
            "final='union' is least squares on the whole sample, so it would ignore post=False and "
            "cross-fitting. Use final='orthogonal' with those."
        )
    read = partial(
        read_sample,
        data,
        required=("outcome", "treatment", "instruments"),
        outcome=outcome,
        treatment=treatment,
        instruments=instruments,
        controls=controls,
        keep=keep,
        absorb=absorb,
        cluster=cluster,
        weights=weights,
    )
    given, choose_instruments = _read(read, select)
    sample = WholeControls.of(given) if select == "instruments" else given
    resolve_kind(vcov, sample.clusters)
    context = sample.context(random_state, sample.outcome.values[:, 0])
    if crossing is None:
        orthogonal = final == "orthogonal"
        lassos = Lassos.run(
            sample, rule, context, choose_instruments=choose_instruments, post=post, orthogonal=orthogonal
        )
        fit = _guarded if penalty is None else _whole_sample
        result, words = fit(lassos, given, orthogonal, vcov), rule.describe(context)
    else:
        if not choose_instruments and not len(sample.controls):
            raise InputError("There is nothing to cross-fit: give controls=, or select='instruments'.")
        result = _cross_fitted(
            CrossFitted(sample, rule, context, post, learner, choose_instruments), crossing, vcov
        )
        words = crossing.describe_with(rule, context, learner)
    return replace(result, sample=given.info, penalty=words)


def _read(read: Callable[..., Sample], select: str | None) -> tuple[Sample, bool]:
    """The sample, and whether instruments are to be selected."""
    sample = read(penalised=("controls", "instruments") if select in (None, "both") else (select,))
    if select in ("controls", "both") and not len(sample.controls):
        raise InputError(f"select={select!r} needs controls= to choose from; give them, or drop select=.")
    if select is not None:
        return sample, select != "controls"
    # A factor's spare level does not make one instrument into two.
    spare = sum(term.categorical for term in sample.instruments.terms)
    if len(sample.instruments) - spare > len(sample.treatment):
        return sample, True
    if spare:
        sample = read(penalised=("controls",))
    return sample, len(sample.instruments) > len(sample.treatment)


def _guarded(lassos: Lassos, given: Sample, orthogonal: bool, vcov: str | None) -> IVResult:
    """The plug-in fit, unless controls just under its threshold move the estimate."""
    wider = lassos.widened()
    if wider is not None:
        with recording(mute=True), suppress(IdentificationError):
            published = _whole_sample(lassos, given, orthogonal, vcov)
            shifts = np.abs(wider.equation(orthogonal).estimates - published.params) / published.bse
            lassos = wider if shifts.max() > MATERIAL_SHIFT else lassos
    result = _whole_sample(lassos, given, orthogonal, vcov)
    if lassos is not wider:
        return result
    return replace(result, published=replace(published, _workings=None), notes=(_WIDENED,))


def _whole_sample(lassos: Lassos, given: Sample, orthogonal: bool, vcov: str | None) -> IVResult:
    sample = lassos.sample
    chosen = {"instruments": lassos.chosen_instruments} if lassos.first else {}
    chosen |= {"controls": lassos.all_chosen_controls} if lassos.on_controls else {}
    record = {"steps": lassos.steps(), **_selection_fields(sample, chosen)}

    def refit(factor: float) -> Refit:
        again = lassos.rescaled(factor)
        count = len(again.all_chosen_controls) + (len(again.chosen_instruments) if again.first else 0)
        return Refit([again.equation(orthogonal)], count)

    def model() -> Any:
        if not lassos.is_two_stage(orthogonal):
            names = [f"predicted {name}" for name in sample.treatment.names] if lassos.first else None
            return residual_model(
                sample, *lassos.orthogonalised, names or sample.instruments.named(lassos.used), vcov
            )
        controls = lassos.chosen_controls if sample is given else np.arange(len(given.controls))
        return full_model(given, controls, lassos.used, vcov)

    workings = IVWorkings(sample, [], vcov, refit, partial(_unpenalised, lassos), model=model)
    if lassos.first:
        test = sup_score_test(sample, lassos.instruments, lassos.control_span, vcov)
    else:
        test = lassos.stages.robust_test(vcov)
        report_redundant(
            "instruments", sample.instruments, np.setdiff1d(lassos.chosen_instruments, lassos.used)
        )
    try:
        equation = lassos.equation(orthogonal)
    except TooFewSelected:
        return _without_estimate(sample, test, vcov, workings, record)
    first = first_stage(lassos.stages, vcov, (_SELECTED_F,) if lassos.first else ())
    warn_if_thin(sample, lassos.used)
    assess(lassos.stages, test, first.effective_f, _needed_f(lassos))
    return IVResult(
        method=_METHOD,
        **equation_fields(sample, [equation], vcov),
        **record,
        first_stage=first.result,
        statistics=first.statistics | rank_statistics(test),
        _tests=(test,),
        _workings=replace(workings, equations=[equation]),
    )


def _needed_f(lassos: Lassos) -> float:
    """The best of K irrelevant instruments has an F of about 2 log K, and selection adds as much to any.

    If the instruments left out still predict, those selected won among near equals, largely by luck.
    """
    if not lassos.first:
        return WEAK_F
    dense = any(each.fit.loadings is not None and signal_left(each) > _DENSE_SIGNAL for each in lassos.first)
    return (WEAK_F + 4 * np.log(np.count_nonzero(lassos.instruments.sq_norms))) * (3 if dense else 1)


def _unpenalised(lassos: Lassos) -> Refit | None:
    """Two-stage least squares on all the candidates, if there are few enough for it to be informative."""
    sample = lassos.sample
    if 2 * (len(sample.controls) + len(sample.instruments)) >= sample.n - sample.projection.rank:
        return None
    stages = Stages.fit(sample, lassos.controls, lassos.instruments, sample.instruments.names)
    try:
        stages.check(sample.controls.names)
    except IdentificationError:
        return None
    return Refit(
        [stages.two_stage()], len(sample.controls) + (len(sample.instruments) if lassos.first else 0)
    )


def _cross_fitted(fitter: CrossFitted, crossing: CrossFitting, vcov: str | None) -> IVResult:
    sample, fits = fitter.sample, fitter.run(crossing)
    test, record = fits[0].robust_test(vcov), _selection_fields(sample, fitter.chosen)
    workings = IVWorkings(sample, [], vcov, model="a median over repeated splits has none; use repeats=1")
    stages = [fit.stages for fit in fits if fit.stages is not None]
    if 2 * len(stages) <= len(fits):
        return _without_estimate(sample, test, vcov, workings, record)
    equations, lead = [each.two_stage() for each in stages], stages[0]
    estimates, variance = median_of_splits([[each] for each in equations], vcov, sample.clusters)
    first = first_stage(lead, vcov)
    used = fitter.chosen.get("instruments", np.arange(0)) if fitter.choose_instruments else lead.used
    warn_if_thin(sample, used)
    assess(lead, test, first.effective_f)
    if len(fits) == 1:
        workings = replace(
            workings,
            model=lambda: residual_model(
                sample, lead.y, lead.d, lead.instruments.to_dense(), lead.names, vcov
            ),
        )
    return IVResult(
        method=_METHOD,
        **result_fields(sample, sample.treatment.names, estimates, variance),
        **record,
        first_stage=first.result,
        statistics=first.statistics | rank_statistics(test),
        notes=("The first stage and the robust set come from one split.",) if len(fits) > 1 else (),
        _tests=(test,),
        _workings=workings,
    )


def _selection_fields(sample: Sample, chosen: dict[str, Ints]) -> dict[str, Any]:
    return {
        "selected": [
            name for role, columns in chosen.items() for name in getattr(sample, role).named(columns)
        ],
        "selection": {role: (len(columns), len(getattr(sample, role))) for role, columns in chosen.items()},
    }


def _without_estimate(
    sample: Sample, test: RobustTest, vcov: str | None, workings: IVWorkings, record: dict[str, Any]
) -> IVResult:
    names, count = sample.treatment.names, len(sample.treatment)
    warn(
        f"{'No instrument was' if count == 1 else 'Too few instruments were'} selected for "
        f"{listing(names)}, so there is no estimate. confidence_set() is still valid; ridge_iv suits many "
        "instruments that are each weak.",
        WeakInstrumentWarning,
    )
    nothing = np.full((count, count), np.nan)
    variance = Covariance(
        nothing, np.full(count, np.inf), resolve_kind(vcov, sample.clusters), "none, as there is no estimate"
    )
    return IVResult(
        method=_METHOD,
        **result_fields(sample, names, nothing[0], variance),
        **record,
        first_stage=None,
        statistics=rank_statistics(test),
        _tests=(test,),
        _workings=replace(workings, model="too few instruments were selected"),
    )
