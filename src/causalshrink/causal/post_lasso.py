"""Least squares after one lasso (Belloni and Chernozhukov 2013)."""

from typing import Any

import numpy as np

from causalshrink.arrays import Variable
from causalshrink.causal.call import estimator
from causalshrink.causal.coefficients import all_coefficients
from causalshrink.causal.handover import statsmodels_result
from causalshrink.causal.selection import select
from causalshrink.causal.stage import equation_fields
from causalshrink.causal.workings import Workings
from causalshrink.checks import RandomState
from causalshrink.inference.covariance import resolve_kind
from causalshrink.results.regression import RegressionResult
from causalshrink.sample.parents import read_hierarchy
from causalshrink.sample.sample import read_sample
from causalshrink.solvers.regression import Columns
from causalshrink.tuning.names import Penalty, as_rule

_CONDITIONAL = (
    "The standard errors are conditional on the selected model: they ignore the selection, so these "
    "intervals need not cover. For a causal effect, use double selection (double_selection)."
)


@estimator
def post_lasso(
    data: Any = None,
    *,
    outcome: Variable,
    controls: Variable,
    keep: Variable = None,
    absorb: Variable = None,
    cluster: Variable = None,
    weights: Variable = None,
    vcov: str | None = None,
    penalty: Penalty = "plugin",
    hierarchy: Any = False,
    random_state: RandomState = 0,
) -> RegressionResult:
    """Choose among the controls by lasso, then regress the outcome on those chosen.

    The result has a coefficient for the intercept, each kept control and each selected one. The
    parameters are those of `double_selection`.
    """
    rule = as_rule(penalty)
    sample = read_sample(
        data,
        required=("outcome", "controls"),
        outcome=outcome,
        controls=controls,
        keep=keep,
        absorb=absorb,
        cluster=cluster,
        weights=weights,
    )
    resolve_kind(vcov, sample.clusters)
    columns = Columns(sample.partial("controls", consume=False), sample.projection.root)
    context = sample.outcome_context(random_state)
    parents = read_hierarchy(hierarchy, sample.controls, formula=isinstance(controls, str))
    (selection,) = select(rule, columns, [sample.y], context, hierarchy=parents)
    none = np.arange(0)
    regression = all_coefficients(sample, none, selection.support)

    def handover(*_: Any) -> Any:
        return statsmodels_result(sample, none, selection.support, vcov)

    fields = equation_fields(sample, [regression.equation], vcov, regression.names)
    fields["vcov_description"] += ", conditional on the selected model"
    return RegressionResult(
        method="Post-lasso",
        **fields,
        penalty=rule.describe(context),
        steps={sample.outcome.names[0]: selection.step(sample.controls.names)},
        selected=sample.controls.named(selection.support),
        selection={"controls": (len(selection.support), columns.p)},
        notes=(_CONDITIONAL,),
        _workings=Workings(sample, [regression.equation], vcov, handover=handover, names=regression.names),
    )
