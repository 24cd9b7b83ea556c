"""`ridge_att`: the average effect on the treated, from counterfactuals fitted on the controls."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from causalshrink.arrays import Ints, Variable
from causalshrink.causal.att.arms import Arms
from causalshrink.causal.att.diagnostics import balance_table, check_curvature, unbalanced_share, unsupported
from causalshrink.causal.att.methods import Imputation, residual_balancing, ridge_imputation
from causalshrink.causal.att.variance import Effect
from causalshrink.causal.call import estimator
from causalshrink.causal.identification import binary_rows
from causalshrink.causal.stage import result_fields
from causalshrink.checks import RandomState, check_choice
from causalshrink.errors import (
    IdentificationError,
    InferenceWarning,
    InputError,
    OverlapWarning,
    counted,
    listing,
    warn,
)
from causalshrink.inference.covariance import resolve_kind
from causalshrink.results.att import ATTResult
from causalshrink.results.summary import number
from causalshrink.sample.sample import Sample, read_sample
from causalshrink.tuning.leave_one_out import default_ridge_rule
from causalshrink.tuning.names import Penalty, as_rule
from causalshrink.tuning.rule import Context, Fixed

METHODS = {
    "balanced": "Ridge ATT",
    "plain": "Plain ridge ATT",
    "residual_balancing": "Residual balancing ATT",
}
MAX_SUBGROUPS = 200
_SUBGROUPS_TOGETHER = 4
_ASSUMPTION = (
    "The effect is causal only if treatment is as good as random given the covariates. Nothing in the "
    "data can reveal an unobserved confounder."
)


@estimator
def ridge_att(
    data: Any = None,
    *,
    outcome: Variable,
    treatment: Variable,
    controls: Variable,
    keep: Variable = None,
    absorb: Variable = None,
    cluster: Variable = None,
    weights: Variable = None,
    subgroups: Variable = None,
    method: str = "balanced",
    penalty: Penalty | None = None,
    standardize: bool = True,
    trim: bool = False,
    vcov: str | None = None,
    random_state: RandomState = 0,
) -> ATTResult:
    """Fit the outcome on the untreated rows, predict it for the treated, and average the difference.

    Ridge minimises RSS + λ‖b‖² on the untreated rows, with each column scaled to unit standard
    deviation (divisor n) over all the rows.

    Parameters
    ----------
    data : A pandas, polars, Arrow or Dask frame, if variables are given by name.
    outcome : The dependent variable.
    treatment : One variable that is 0 or 1, or False or True.
    controls : The covariates, whose coefficients are shrunk. A sparse matrix stays sparse.
    keep : Covariates that are not penalised, and so are balanced exactly.
    absorb : Fixed effects. They are learned on the untreated rows, so each level needs some.
    cluster : One or two cluster variables, used in the folds and the standard error.
    weights : Analytic or sampling weights, used in the fit and in the average over the treated.
    subgroups : Labels by which to average the effects as well; at most 200 groups.
    method : "balanced" adds a ridge balancing correction that removes most of the shrinkage bias.
        "plain" does not, and suits random assignment. "residual_balancing" uses a post-lasso and
        non-negative weights, for more columns than untreated rows when few of them matter.
    penalty : A number or a tuning rule for the outcome model. Ridge defaults to leave-one-out, or to
        cross-validation with clusters or a large design; the lasso defaults to the plug-in rule.
    standardize : If False, ridge penalises the coefficients of the columns as they are.
    trim : Drop the treated rows that lie outside the span of the untreated ones. The effect is then
        that on the rest.
    vcov : "HC3", or "CR3" with clusters, which are the defaults. Other kinds rest on in-sample
        residuals, which ridge makes too small, and are refused.
    random_state : The seed for folds.

    Examples
    --------
    >>> import causalshrink as cs
    >>> fit = cs.ridge_att(**cs.simulate.treated_and_controls("conf-dense").arguments)
    >>> fit.n_treated, fit.n_untreated
    (100, 400)
    """
    _check_options(method, standardize, trim)
    lasso = method == "residual_balancing"
    penalty = "plugin" if penalty is None and lasso else penalty
    rule = None if penalty is None else as_rule(penalty)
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
        groups=subgroups,
        descriptive=("groups",),
    )
    if resolve_kind(vcov, sample.clusters) != (kind := resolve_kind(None, sample.clusters)):
        raise InputError(
            f"vcov={vcov!r} rests on in-sample residuals, which a penalised fit makes too small. "
            f"Leave it out, or give {kind!r}."
        )
    arms, outside = _supported_arms(sample, trim=trim)
    groups = _subgroups(arms)
    context, columns = _context(arms, random_state), arms.regression.columns
    rule = rule or default_ridge_rule(columns.n, columns.p, context)
    if lasso:
        fit = residual_balancing(arms, rule, context)
    else:
        fit = ridge_imputation(arms, method, rule, context, standardize=standardize)
    check_curvature(fit.errors, fit.effect)
    if fit.effect.error <= 1e-12 * np.abs(arms.sample.y).max():
        warn("The outcome is fitted exactly in both arms, so the standard error is zero.", InferenceWarning)
    level = "" if lasso or isinstance(rule, Fixed) else f" (λ = {number(fit.fit.level)})"
    return ATTResult(
        method=METHODS[method],
        penalty=rule.describe(context) + level,
        comparison=_effect_table(
            pd.Index([method, *fit.others], name="method"), [fit.effect, *fit.others.values()]
        ),
        subgroup_effects=None if groups is None else _subgroup_table(arms, fit, *groups),
        unsupported=arms.sample.index[arms.treated[outside]],
        **_fields(arms, fit),
    )


def _check_options(method: str, standardize: bool, trim: bool) -> None:
    check_choice("method", method, METHODS)
    check_choice("standardize", standardize, [True, False])
    check_choice("trim", trim, [True, False])
    if method == "residual_balancing" and not standardize:
        raise InputError(
            "standardize=False is for ridge; method='residual_balancing' always scales the columns."
        )


def _supported_arms(sample: Sample, *, trim: bool) -> tuple[Arms, Ints]:
    """The arms, and which of the treated lie outside the controls' span unless they were trimmed."""
    arms, name = Arms(sample, binary_rows(sample, "treatment")), sample.treatment.names[0]
    if len(unmatched := arms.unmatched()) == len(arms.treated):
        raise IdentificationError(
            f"No treated row has a comparable control: treatment={name!r} does not vary{sample.beyond}. "
            "Absorb coarser effects, or keep fewer controls."
        )
    if len(unmatched):
        if not trim:
            raise IdentificationError(
                f"No counterfactual exists for {len(unmatched):,} of the {len(arms.treated):,} treated rows "
                f"({listing(sample.index[arms.treated[unmatched]], 4)}): no control shares their level of "
                "absorb= or pattern of keep=. Pass trim=True to estimate the effect on the other rows."
            )
        sample = sample.without_rows(
            arms.treated[unmatched], "treated, with no control alike in keep= or absorb="
        )
        arms = Arms(sample, binary_rows(sample, "treatment"))
    outside = unsupported(arms)
    if not len(outside.rows):
        return arms, outside.rows
    blamed = listing(sample.controls.named(outside.columns))
    if len(outside.rows) == len(arms.treated):
        raise IdentificationError(
            f"Every treated row has values of {blamed} that no control has, so the effect of treatment="
            f"{name!r} cannot be told from theirs. Leave out the controls that determine the treatment."
        )
    if trim:
        sample = sample.without_rows(arms.treated[outside.rows], "treated, outside the span of the controls")
        return Arms(sample, binary_rows(sample, "treatment")), outside.rows[:0]
    warn(
        f"No control is like {counted(len(outside.rows), 'treated row')} of {len(arms.treated):,} in "
        f"{blamed}, so what those columns add to the outcome is counted as the treatment's effect. Pass "
        "trim=True to estimate the effect on the other treated rows, or merge rare categories.",
        OverlapWarning,
    )
    return arms, outside.rows


def _context(arms: Arms, random_state: RandomState) -> Context:
    """The controls' context. Folds are dealt by outcome, and a fitted index breaks its ties."""
    regression, columns = arms.regression, arms.regression.columns
    key = np.zeros(arms.sample.n)
    key[arms.controls] = regression.y
    if not arms.sample.clusters and len(np.unique(arms.outcome[arms.controls])) < columns.n:
        slopes = regression.xty / np.where(columns.sq_norms > 0, columns.sq_norms, np.inf)
        key[arms.controls] += columns.design.matmul(slopes) / np.pi
    context = arms.sample.context(random_state, key).subset(arms.controls)
    for factor in context.clusters:
        if factor.levels < 2:
            raise IdentificationError(
                f"Every control is in one cluster of {factor.name!r}, so that cluster's own shock cannot be "
                "told from the effect. Controls from at least 2 clusters are needed."
            )
    return context


def _subgroups(arms: Arms) -> tuple[pd.Index, Ints] | None:
    """The subgroups that have treated rows, and each treated row's position among them."""
    if arms.sample.groups is None:
        return None
    labels = arms.sample.groups.iloc[arms.treated]
    grouped = labels.groupby(list(labels.columns), observed=True)
    if grouped.ngroups > MAX_SUBGROUPS:
        raise InputError(
            f"subgroups= splits the treated into {grouped.ngroups:,} groups, past the limit of "
            f"{MAX_SUBGROUPS}. Bin a continuous variable first, or read the result's unit_effects."
        )
    return grouped.size().index, grouped.ngroup().to_numpy()


def _subgroup_table(arms: Arms, fit: Imputation, levels: pd.Index, codes: Ints) -> pd.DataFrame:
    tables = []
    for start in range(0, len(levels), _SUBGROUPS_TOGETHER):
        batch = levels[start : start + _SUBGROUPS_TOGETHER]
        tables.append(
            _effect_table(batch, fit.average([arms.target(codes == start + k) for k in range(len(batch))]))
        )
    return pd.concat(tables).assign(n_treated=np.bincount(codes))


def _effect_table(index: pd.Index, effects: list[Effect]) -> pd.DataFrame:
    estimate, error, df = np.array([(each.estimate, each.error, each.variance.df[0]) for each in effects]).T
    margin = special.stdtrit(df, 0.975) * error
    values = np.column_stack([estimate, error, df, estimate - margin, estimate + margin])
    return pd.DataFrame(values, index, ["estimate", "std_error", "df", "lower", "upper"])


def _fields(arms: Arms, fit: Imputation) -> dict[str, Any]:
    sample, effect = arms.sample, fit.effect
    treated, observed = sample.index[arms.treated], arms.outcome[arms.treated]
    balance = balance_table(arms, effect.weights, fit.imbalance)
    return {
        **result_fields(sample, sample.treatment.names, np.array([effect.estimate]), effect.variance),
        **fit.fields,
        "notes": (_ASSUMPTION,),
        "observed": pd.Series(observed, treated, name=sample.outcome.names[0]),
        "counterfactuals": pd.Series(observed - fit.unit_effects, treated, name="counterfactual"),
        "control_weights": pd.Series(effect.weights, sample.index[arms.controls], name="weight"),
        "balance": balance,
        "coef": pd.Series(fit.coefs, balance.index[len(sample.keep) :], name="coef"),
        "penalty_level": fit.fit.level,
        "curve": fit.fit.curve,
        "unbalanced_share": unbalanced_share(arms, fit.imbalance),
        "extrapolated_bias": fit.bias,
    }
