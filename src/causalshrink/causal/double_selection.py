"""Double selection (Belloni, Chernozhukov and Hansen 2014)."""

from typing import Any

from causalshrink.arrays import Variable
from causalshrink.causal.call import estimator
from causalshrink.causal.selected_effects import selected_effects
from causalshrink.causal.selection import Selection
from causalshrink.causal.targets import Targets
from causalshrink.checks import RandomState
from causalshrink.design.projection import Projection
from causalshrink.design.span import Span
from causalshrink.inference.covariance import resolve_kind
from causalshrink.inference.equation import Equation, solve_moments
from causalshrink.results.regression import RegressionResult
from causalshrink.sample.parents import read_hierarchy
from causalshrink.sample.sample import read_sample
from causalshrink.tuning.names import Penalty, as_rule


@estimator
def double_selection(
    data: Any = None,
    *,
    outcome: Variable,
    treatment: Variable,
    controls: Variable,
    keep: Variable = None,
    absorb: Variable = None,
    cluster: Variable = None,
    weights: Variable = None,
    vcov: str | None = None,
    penalty: Penalty | None = None,
    hierarchy: Any = False,
    random_state: RandomState = 0,
) -> RegressionResult:
    """Regress the outcome on the treatment and on the controls that predict either of them.

    Parameters
    ----------
    data : A pandas, polars, Arrow or Dask frame, if variables are given by name.
    outcome : The dependent variable.
    treatment : One or more regressors whose effects are wanted. With several, each is the target in
        turn while the others join the candidates.
    controls : The candidates that the lassos choose from.
    keep : Controls that are always in.
    absorb : Fixed effects.
    cluster : One or two cluster variables, used in the loadings, the folds and the covariance.
    weights : Analytic or sampling weights, used at every stage.
    vcov : "iid", "HC0" to "HC3", or "CR0" to "CR3". The default is HC3, or CR3 with clusters.
    penalty : A number or a tuning rule. The default is the plug-in rule, checked for under-selection;
        `Plugin()` is the published procedure without that check.
    hierarchy : With True, a selected power or product in the `controls` formula brings in its parents,
        as I(age**2) does age. A mapping such as {"age2": ["age"]} names the parents instead.
    random_state : The seed for folds and simulated penalties.
    """
    rule = as_rule("plugin" if penalty is None else penalty)
    sample = read_sample(
        data,
        required=("outcome", "treatment", "controls"),
        outcome=outcome,
        treatment=treatment,
        controls=controls,
        keep=keep,
        absorb=absorb,
        cluster=cluster,
        weights=weights,
    )
    resolve_kind(vcov, sample.clusters)
    context = sample.outcome_context(random_state)
    parents = read_hierarchy(hierarchy, sample.controls, formula=isinstance(controls, str))
    targets = Targets.select(sample, rule, context, parents)
    return selected_effects(
        "Double selection",
        targets,
        _regress_on_union,
        penalty=rule.describe(context),
        vcov=vcov,
        guard=penalty is None,
    )


def _regress_on_union(projection: Projection, span: Span, *lassos: Selection) -> Equation:
    return solve_moments(span.residuals[:, 0], span.residuals[:, 1:], projection, span)
