"""`lasso_ate`: doubly robust average effects (Belloni, Chernozhukov, Fernández-Val and Hansen 2017)."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalshrink.arrays import Ints, Mask, Variable
from causalshrink.causal.ate.nuisance import Models, Nuisance
from causalshrink.causal.ate.overlap import check_overlap
from causalshrink.causal.ate.scores import anderson_rubin, arm_effects, ratio
from causalshrink.causal.call import estimator
from causalshrink.causal.crossfit import CrossFitting, median_of_splits
from causalshrink.causal.identification import binary_rows, check_identified
from causalshrink.causal.iv.diagnostics import WEAK_F, warn_if_unbounded
from causalshrink.causal.stage import result_fields
from causalshrink.checks import RandomState, check_choice
from causalshrink.errors import IdentificationError, InputError, WeakInstrumentWarning, warn
from causalshrink.inference.covariance import resolve_kind
from causalshrink.inference.equation import Equation
from causalshrink.results.ate import AverageEffect, LocalEffect
from causalshrink.results.estimate import Result
from causalshrink.sample.arguments import is_dask
from causalshrink.sample.sample import Sample, read_sample
from causalshrink.tuning.names import Penalty, as_rule
from causalshrink.tuning.rule import Rule

_ROLES = ("outcome", "treatment", "instruments")


@estimator
def lasso_ate(
    data: Any = None,
    *,
    outcome: Variable,
    treatment: Variable,
    controls: Variable,
    instruments: Variable = None,
    estimand: str = "ate",
    keep: Variable = None,
    absorb: Variable = None,
    cluster: Variable = None,
    weights: Variable = None,
    vcov: str | None = None,
    penalty: Penalty | Mapping[str, Penalty] | None = None,
    folds: Any = None,
    repeats: int = 1,
    random_state: RandomState = 0,
) -> AverageEffect:
    """The average effect of a binary treatment, from post-lasso outcome models and a post-lasso logit.

    Effects may differ from row to row. The estimate is consistent if either model is right.

    Parameters
    ----------
    data : A pandas, polars or Arrow frame, if variables are given by name.
    outcome : The dependent variable.
    treatment : One variable that is 0 or 1.
    controls : The candidates that the lassos choose from.
    instruments : One 0/1 instrument. The effect is then that on compliers: the LATE or the LATT.
    estimand : "ate" averages over everyone, and "att" over the treated.
    keep : Controls that are in every model, unpenalised.
    absorb : Refused, because a logit cannot absorb effects. Put the factor in `keep` or `controls`.
    cluster : One or two cluster variables, used in the loadings, the folds and the covariance.
    weights : Analytic or sampling weights, used in every model and in the average.
    vcov : "HC0" to "HC3", or "CR0" to "CR3". The default is HC3, or CR3 with clusters. "HC1" is the
        plain standard deviation of the influence function.
    penalty : A number or a tuning rule, or a dict of them by the role of the variable that a lasso
        predicts: "outcome", "treatment" or "instruments". By default the plug-in rule selects, the
        outcome models are refitted on what any lasso chose, and the propensity is calibrated;
        `Plugin()` is the published procedure without those two steps.
    folds, repeats : Cross-fit, as in `partialling_out`.
    random_state : The seed for folds and simulated penalties.
    """
    check_choice("estimand", estimand, ["ate", "att"])
    rules, crossing = _rules(penalty, instruments is not None), CrossFitting.from_options(folds, repeats)
    roles = {"outcome": outcome, "treatment": treatment, "instruments": instruments, "controls": controls}
    roles |= {"keep": keep, "cluster": cluster, "weights": weights}
    _refuse_unsupported({"data": data, **roles}, absorb, vcov)
    sample = read_sample(data, required=("outcome", "treatment", "controls"), **roles)
    resolve_kind(vcov, sample.clusters)
    role = "instruments" if len(sample.instruments) else "treatment"
    treated = binary_rows(sample, "treatment")
    name, assigned = getattr(sample, role).names[0], binary_rows(sample, role)
    check_identified(sample, sample.d)
    _check_arms(sample, name, assigned, np.arange(sample.n))

    context, arms = sample.context(random_state, sample.y), (0, 1) if estimand == "ate" else (0,)
    models = Models(sample, assigned, arms, rules, context, guard=penalty is None)
    fits = [models.fit(np.arange(sample.n))] if crossing is None else _cross_fit(models, crossing, name)
    propensity = np.median([fit.propensity for fit in fits], axis=0)
    selected = sorted({j for fit in fits for step in fit.steps.values() for j in step._support})
    described = dict.fromkeys(rule.describe(context) for rule in rules.values())
    fields: dict[str, Any] = {
        "penalty": "; ".join([*described, *([crossing.describe()] if crossing else [])]),
        "steps": {} if crossing else fits[0].steps,
        "selected": sample.controls.named(np.array(selected, dtype=int)),
        "selection": {"controls": (len(selected), len(sample.controls))},
        "statistics": check_overlap(name, assigned, propensity, sample.projection.root**2, arms),
        "propensity": pd.Series(propensity, sample.index, name="propensity"),
    }
    effects = [arm_effects(models, fit, on_treated=estimand == "att") for fit in fits]
    if role == "instruments":
        fields |= {"method": f"Lasso L{estimand.upper()}", "notes": _compliance(sample, assigned, treated)}
        return _local_effect(sample, effects, vcov, fields)
    estimate = median_of_splits([[on_outcome] for _, on_outcome in effects], vcov, sample.clusters)
    return AverageEffect(
        method=f"Lasso {estimand.upper()}", **result_fields(sample, [name], *estimate), **fields
    )


def _rules(penalty: Any, instrumented: bool) -> dict[str, Rule]:
    roles = _ROLES if instrumented else _ROLES[:2]
    if not isinstance(penalty, Mapping):
        return dict.fromkeys(roles, as_rule("plugin" if penalty is None else penalty))
    for role in penalty:
        check_choice("penalty", role, roles)
    return {role: as_rule(penalty.get(role, "plugin")) for role in roles}


def _refuse_unsupported(arguments: dict[str, Any], absorb: Variable, vcov: str | None) -> None:
    for name, value in arguments.items():
        if is_dask(value):
            raise InputError(
                f"lasso_ate does not support Dask data, which {name}= is. Call .compute() on it, or use "
                "ridge_att or double_selection."
            )
    if absorb is not None and not (isinstance(absorb, list | tuple) and not absorb):
        raise InputError(
            "lasso_ate does not support absorb=, because fixed effects cannot be partialled out of a logit. "
            "Put the factor in keep= or controls=, as C(name), or use ridge_att or double_selection."
        )
    if isinstance(vcov, str) and vcov == "iid":
        raise InputError("vcov='iid' does not apply to a reweighted average; use 'HC0' to 'HC3'.")


def _check_arms(sample: Sample, name: str, assigned: Mask, rows: Ints) -> None:
    """Each arm needs two independent units, or there is nothing to measure its noise by."""
    where = "the sample" if len(rows) == sample.n else "a training set of folds="
    for arm in (0, 1):
        members = rows[assigned[rows] == arm]
        units = {"rows": len(members)}
        units |= {
            f"clusters of {each.name!r}": len(np.unique(each.codes[members])) for each in sample.clusters
        }
        for unit, count in units.items():
            if count < 2:
                raise IdentificationError(
                    f"{name!r} is {arm} in fewer than 2 {unit} in {where}, so no standard error exists. "
                    "More are needed in that arm."
                )


def _cross_fit(models: Models, crossing: CrossFitting, name: str) -> list[Nuisance]:
    repeats = list(crossing.splits(models.sample.n, models.context))
    for train, _ in (split for splits in repeats for split in splits):
        _check_arms(models.sample, name, models.assigned, train)
    return [models.cross_fit(splits) for splits in repeats]


def _local_effect(
    sample: Sample, effects: list[tuple[Equation, Equation]], vcov: str | None, fields: dict[str, Any]
) -> LocalEffect:
    if min(abs(first.estimates[0]) for first, _ in effects) < 1e-12:
        raise IdentificationError(
            f"instruments={sample.instruments.names[0]!r} leaves take-up exactly unchanged, so there are no "
            "compliers. Use another instrument."
        )
    both, joint = median_of_splits(effects, vcov, sample.clusters)
    test = anderson_rubin(sample, both, joint)
    own = replace(joint, matrix=joint.matrix[:1, :1], df=joint.df[:1])
    first = result_fields(sample, sample.instruments.names, both[:1], own)
    first["outcome"] = sample.treatment.names[0]
    strength = both[0] ** 2 / joint.matrix[0, 0] if joint.matrix[0, 0] else np.inf
    if not warn_if_unbounded(sample, test) and strength < WEAK_F:
        warn(
            f"The instrument is weak (first-stage F = {strength:.3g}), so the standard error is unreliable. "
            "The interval and p-value come from the Anderson-Rubin test instead.",
            WeakInstrumentWarning,
        )
    fields["statistics"] = {"Share of compliers": both[0], "First-stage F": strength} | fields["statistics"]
    estimate = median_of_splits([[ratio(*pair)] for pair in effects], vcov, sample.clusters)
    return LocalEffect(
        **result_fields(sample, sample.treatment.names, *estimate),
        **fields,
        first_stage=Result(method="First stage", **first),
        inverted=bool(strength < WEAK_F),
        _tests=(test,),
    )


def _compliance(sample: Sample, assigned: Mask, treated: Mask) -> tuple[str, ...]:
    constant = [
        f"{sample.treatment.names[0]} is always {int(treated[assigned == arm][0])} where "
        f"{sample.instruments.names[0]} is {arm}"
        for arm in (0, 1)
        if len(np.unique(treated[assigned == arm])) == 1
    ]
    kind = "Non-compliance is one-sided" if len(constant) == 1 else "Compliance is perfect"
    return (f"{kind}: {' and '.join(constant)}.",) if constant else ()
