"""Lasso IV (Belloni, Chen, Chernozhukov and Hansen 2012; Chernozhukov, Hansen and Spindler 2015)."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from causalshrink.arrays import Variable
from causalshrink.causal.call import estimator
from causalshrink.causal.crossfit import CrossFitting
from causalshrink.causal.iv.cross_fitted import CrossFitted
from causalshrink.causal.iv.lasso_result import FinalStage, cross_fitted_result
from causalshrink.causal.iv.lassos import Lassos
from causalshrink.causal.iv.whole import WholeControls
from causalshrink.causal.learners import check_no_lasso_options
from causalshrink.checks import RandomState, check_choice
from causalshrink.errors import InputError
from causalshrink.inference.covariance import resolve_kind
from causalshrink.results.iv import IVResult
from causalshrink.sample.sample import Sample, read_sample
from causalshrink.tuning.names import Penalty, as_rule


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
    random_state: RandomState = 0,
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
        controls, with an interval that allows for an overfit first stage. `Plugin()` is the published
        procedure, with neither.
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
    context = sample.outcome_context(random_state)
    if crossing is None:
        orthogonal = final == "orthogonal"
        lassos = Lassos.run(
            sample, rule, context, choose_instruments=choose_instruments, post=post, orthogonal=orthogonal
        )
        result = FinalStage(given, orthogonal, vcov, guard=penalty is None).result(lassos)
        words = rule.describe(context)
    else:
        if not choose_instruments and not len(sample.controls):
            raise InputError("There is nothing to cross-fit: give controls=, or select='instruments'.")
        fitter = CrossFitted(sample, rule, context, post, learner, choose_instruments)
        result = cross_fitted_result(fitter, crossing, vcov)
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
