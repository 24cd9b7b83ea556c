"""Partialling out: regress the outcome's residual on the treatment's."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from causalshrink.arrays import Variable
from causalshrink.causal.call import estimator
from causalshrink.causal.crossfit import CrossFitting, LassoPredictor, median_of_splits
from causalshrink.causal.handover import residual_model
from causalshrink.causal.identification import check_identified, check_not_spanned
from causalshrink.causal.learners import check_no_lasso_options, learner_predictor
from causalshrink.causal.selected_effects import selected_effects
from causalshrink.causal.selection import Selection
from causalshrink.causal.stage import result_fields
from causalshrink.causal.targets import Targets
from causalshrink.causal.workings import Workings
from causalshrink.checks import RandomState, check_choice
from causalshrink.design.projection import Projection
from causalshrink.design.span import Span
from causalshrink.inference.covariance import resolve_kind
from causalshrink.inference.equation import Equation, solve_moments
from causalshrink.results.regression import RegressionResult
from causalshrink.sample.sample import Sample, read_sample
from causalshrink.solvers.regression import Columns
from causalshrink.tuning.names import Penalty, as_rule
from causalshrink.tuning.rule import Context, Rule


@estimator
def partialling_out(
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
    post: bool = True,
    learner: Any = None,
    folds: Any = None,
    repeats: int = 1,
    random_state: RandomState = 0,
) -> RegressionResult:
    """Predict the outcome and the treatment from the controls, and regress residual on residual.

    The parameters are those of `double_selection`, and:

    Parameters
    ----------
    post : Take residuals from post-lasso fits, or else from the lasso fits themselves.
    learner : One of our predictors or any scikit-learn regressor, in place of the lasso. It is
        always cross-fitted. `Ridge()` suits many small confounders, which a lasso would miss.
    folds : Cross-fit with this many folds, which keep clusters whole, or with these fold ids.
    repeats : Cross-fit on this many random splits and take the median.
    """
    rule = as_rule("plugin" if penalty is None else penalty)
    check_choice("post", post, [True, False])
    check_no_lasso_options(learner, penalty, post)
    crossing = CrossFitting.from_options(folds, repeats, learner)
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
    if crossing is not None:
        return _cross_fitted(sample, crossing, rule, post, learner, context, vcov)
    return selected_effects(
        "Partialling out",
        Targets.select(sample, rule, context),
        partial(_regress_residuals, post),
        penalty=rule.describe(context),
        vcov=vcov,
        guard=penalty is None,
        handover=residual_model,
    )


def _regress_residuals(
    post: bool, projection: Projection, span: Span, of_outcome: Selection, of_treatment: Selection
) -> Equation:
    y, d = of_outcome.residuals(post=post), of_treatment.residuals(post=post)
    equation = solve_moments(y, d[:, None], projection, span)
    # Leverages allow for every selected control; degrees of freedom count this regression alone.
    hat = replace(equation.hat, basis=span.residuals[:, 1:] / np.linalg.norm(span.residuals[:, 1]))
    return replace(equation, hat=hat, rank=projection.rank + 1)


def _cross_fitted(
    sample: Sample,
    crossing: CrossFitting,
    rule: Rule,
    post: bool,
    learner: Any,
    context: Context,
    vcov: str | None,
) -> RegressionResult:
    check_identified(sample, sample.d)
    columns = Columns(sample.partial("controls", consume=False), sample.projection.root)
    check_not_spanned(sample, columns)
    lasso = LassoPredictor(columns, rule, context, post)
    spent: list[float] = []
    predict = lasso if learner is None else learner_predictor(sample, learner, context, spent)
    equations = []
    for residuals in crossing.residuals(sample, np.column_stack([sample.y, sample.d]), predict, context):
        check_identified(sample, residuals[:, 1:])
        equations.append(solve_moments(residuals[:, 0], residuals[:, 1:], sample.projection))
    estimates, variance = median_of_splits([[each] for each in equations], vcov, sample.clusters)
    if spent and vcov is None:
        # Two rows in different folds help to predict each other, a covariance that the sandwich misses.
        factor = 1 + 2 * float(np.mean(spent))
        description = f"{variance.description}, times {factor:.2f} for dependence between folds"
        variance = replace(variance, matrix=factor * variance.matrix, description=description)
    selected = sample.controls.named(np.flatnonzero(lasso.chosen))
    return RegressionResult(
        method="Partialling out",
        **result_fields(sample, sample.treatment.names, estimates, variance),
        penalty=crossing.describe_with(rule, context, learner),
        selected=selected,
        selection={"controls": (len(selected), columns.p)} if learner is None else {},
        _workings=Workings(sample, equations if len(equations) == 1 else [], vcov, handover=residual_model),
    )
