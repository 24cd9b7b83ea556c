"""The three ways to impute the untreated outcome. Each is a treated mean less weighted controls."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from causalshrink.arrays import Floats
from causalshrink.causal.att.arms import Arms, Target
from causalshrink.causal.att.diagnostics import check_bias, shrinkage_bias
from causalshrink.causal.att.ridge_model import RidgeModel, leave_out
from causalshrink.causal.att.variance import Effect, Errors
from causalshrink.causal.selection import select
from causalshrink.errors import IdentificationError, counted
from causalshrink.solvers.balancing import balancing_weights
from causalshrink.solvers.regression import Regression
from causalshrink.tuning.leave_one_out import default_ridge_rule
from causalshrink.tuning.rule import Context, Fit, Rule


@dataclass(frozen=True, kw_only=True, eq=False)
class Imputation:
    """One method's fit.

    Attributes
    ----------
    effect, others : The average effect on the treated, and what other methods make of it.
    unit_effects : Each treated row's outcome less its counterfactual.
    coefs : The coefficients behind the counterfactuals.
    average : Estimates the effects of further targets.
    imbalance : What the weights leave of the gap in each penalised column.
    bias : The bias from that, by extrapolation.
    fields : Further fields of the result.
    """

    effect: Effect
    others: dict[str, Effect] = field(default_factory=dict)
    unit_effects: Floats
    fit: Fit
    coefs: Floats
    errors: Errors
    average: Callable[[list[Target]], list[Effect]]
    imbalance: Floats
    bias: float
    fields: dict[str, Any] = field(default_factory=dict)


def ridge_imputation(
    arms: Arms, method: str, rule: Rule, context: Context, *, standardize: bool
) -> Imputation:
    """ȳ₁ − ȳ₀ − δ'b if `method` is "plain", and ȳ₁ − ȳ₀ − δ'(b + Δb) if it is "balanced"."""
    model = RidgeModel(arms, arms.regression, rule, context, standardize=standardize)
    errors = Errors(arms, model.index, model.errors, model.error_kind, arms.control_projection.leverage)
    units = {"plain": errors.treated, "balanced": errors.treated - model.index_correction}

    def effect(name: str, target: Target, weights: Floats) -> Effect:
        return errors.effect(target, weights, float(target.shares @ units[name]))

    def average(targets: list[Target]) -> list[Effect]:
        weights = model.weights_for(targets)[position]
        return [effect(method, *pair) for pair in zip(targets, weights, strict=True)]

    effects = {name: effect(name, arms.everyone, row) for name, row in zip(units, model.weights, strict=True)}
    position, bias = list(units).index(method), shrinkage_bias(model)
    remedy = "If few columns matter, use method='residual_balancing'; otherwise more controls are needed."
    if method == "plain":
        bias += effects["plain"].estimate - effects["balanced"].estimate
        remedy = "Use method='balanced'."
    check_bias(model, effects[method], bias, remedy)
    return Imputation(
        effect=effects.pop(method),
        others=effects,
        unit_effects=units[method],
        fit=model.fit,
        coefs=model.fit.coefs if method == "plain" else model.fit.coefs + model.correction,
        errors=errors,
        average=average,
        imbalance=model.imbalances[position],
        bias=bias,
    )


def residual_balancing(arms: Arms, rule: Rule, context: Context) -> Imputation:
    """A post-lasso prediction plus the controls' residuals under non-negative balancing weights."""
    columns, names = arms.regression.columns, arms.sample.controls.names
    lasso = select(rule, columns, [arms.regression.y], context)[0]
    span, residuals = lasso.span, lasso.residuals()
    if span.rank >= columns.room:
        raise IdentificationError(
            f"The lasso selected {counted(span.rank, 'column')}, which fit the {columns.n:,} controls "
            "exactly and leave nothing to estimate the errors from. Use a larger penalty."
        )
    coefs = np.zeros(columns.p)
    coefs[span.columns] = span.coefs[:, 0]
    leverage = columns.base_leverage + span.leverage
    (index,) = arms.defer_indices(coefs[None])()
    errors = Errors(arms, index, leave_out(residuals, leverage), "leave-one-out", leverage)

    def average(target: Target) -> Effect:
        tilt = balancing_weights(columns, arms.sd, target.gap)
        weights = columns.root * tilt
        if not arms.only_intercept:
            weights = target.base + columns.root * arms.control_projection.residualize(tilt[:, None])[:, 0]
        return errors.effect(target, weights, float(target.shares @ errors.treated - tilt @ residuals))

    effect = average(arms.everyone)
    # Ridge on the lasso's residuals finds any signal spread over many small coefficients.
    tuning = default_ridge_rule(columns.n, columns.p, context)
    dense = RidgeModel(arms, Regression(columns, residuals), tuning, context)
    imbalance = arms.gap(arms.everyone.shares, effect.weights)
    bias = float(imbalance @ (dense.fit.coefs + dense.correction)) + shrinkage_bias(dense)
    remedy = "Many small coefficients matter here, which a lasso misses. Use method='balanced'."
    check_bias(dense, effect, bias, remedy)
    step = lasso.step(names)
    return Imputation(
        effect=effect,
        unit_effects=errors.treated + (effect.estimate - arms.everyone.shares @ errors.treated),
        fit=lasso.fit,
        coefs=coefs,
        errors=errors,
        average=lambda targets: [average(target) for target in targets],
        imbalance=imbalance,
        bias=bias,
        fields={
            "steps": {arms.sample.outcome.names[0]: step},
            "selected": step.selected,
            "selection": {"controls": (len(step.selected), len(names))},
        },
    )
