"""Two-stage least squares, LIML and Fuller's estimator."""

from dataclasses import replace
from typing import Any

import numpy as np

from causalshrink.arrays import Variable
from causalshrink.causal.call import estimator
from causalshrink.causal.iv.diagnostics import (
    assess,
    rank_statistics,
    warn_if_thin,
)
from causalshrink.causal.iv.first_stage import first_stage
from causalshrink.causal.iv.handover import IVWorkings, full_model
from causalshrink.causal.iv.stages import Stages
from causalshrink.causal.stage import equation_fields
from causalshrink.checks import check_choice, check_number
from causalshrink.errors import InputError
from causalshrink.inference.covariance import resolve_kind
from causalshrink.inference.equation import Equation, solve_moments
from causalshrink.results.iv import IVResult
from causalshrink.sample.sample import read_sample, report_redundant

_METHODS = {"2sls": "2SLS", "liml": "LIML", "fuller": "Fuller"}


@estimator
def tsls(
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
    method: str = "2sls",
    fuller: float | None = None,
) -> IVResult:
    """Instrument the treatments with all the instruments, adjusting for all the controls.

    Parameters
    ----------
    data : A pandas, polars, Arrow or Dask frame, if variables are given by name.
    outcome : The dependent variable.
    treatment : One or more endogenous regressors.
    instruments : The excluded instruments. Those that earlier columns span are dropped and named.
    controls, keep : Exogenous regressors.
    absorb : Fixed effects.
    cluster : One or two cluster variables.
    weights : Analytic or sampling weights.
    vcov : "iid", "HC0" to "HC3", or "CR0" to "CR3". The default is HC3, or CR3 with clusters; for LIML
        and Fuller it also allows for many instruments, while a named covariance is the conventional one.
    method : "2sls", "liml" or "fuller".
    fuller : The constant of Fuller's estimator; 1 by default.
    """
    check_choice("method", method, _METHODS)
    if fuller is not None and method != "fuller":
        raise InputError(f"fuller= has no meaning for method={method!r}; drop it, or use method='fuller'.")
    constant = float(method == "fuller") if fuller is None else check_number("fuller", fuller)
    sample = read_sample(
        data,
        penalised=(),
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
    resolve_kind(vcov, sample.clusters)
    exogenous, excluded = sample.partial("controls"), sample.partial("instruments", consume=False)
    stages = Stages.fit(sample, exogenous, excluded, sample.instruments.names)
    stages.check(sample.controls.names)
    for role, design, used in (
        ("controls", exogenous, stages.controls.columns),
        ("instruments", excluded, stages.used),
    ):
        report_redundant(role, getattr(sample, role), np.setdiff1d(np.flatnonzero(design.sq_norms), used))

    kappa = 1.0 if method == "2sls" else _liml_kappa(stages) - constant / stages.df
    equation = stages.two_stage() if method == "2sls" else _k_class(stages, kappa, vcov)
    fields = equation_fields(sample, [equation], vcov)
    if method != "2sls" and vcov is None:
        fields["vcov_description"] += ", many-instrument form"
    first, test = first_stage(stages, vcov), stages.robust_test(vcov)
    warn_if_thin(sample, stages.used)
    assess(stages, test, first.effective_f, many=method == "2sls")
    return IVResult(
        method=_METHODS[method],
        **fields,
        first_stage=first.result,
        statistics=first.statistics | rank_statistics(test) | ({} if method == "2sls" else {"κ": kappa}),
        _tests=(test,),
        _workings=IVWorkings(
            sample,
            [equation],
            vcov,
            model=lambda: full_model(sample, stages.controls.columns, stages.used, vcov, kappa),
        ),
    )


def _liml_kappa(stages: Stages) -> float:
    """The least ratio of sums of squares of y − Db, before and after the instruments are removed."""
    design, transform = stages.orthonormal
    explained = transform.T @ design.rmatmul(stages.responses.basis)
    return float(1 / (1 - np.linalg.eigvalsh(explained.T @ explained)[0]))


def _k_class(stages: Stages, kappa: float, vcov: str | None) -> Equation:
    """IV with the instruments D − κ(D − D̂). The conventional covariances put D̂ for them in the scores."""
    instruments = stages.d - kappa * stages.joint.residuals[:, 1:]
    equation = solve_moments(stages.y, stages.d, stages.sample.projection, stages.controls, instruments)
    if vcov is None:
        return equation
    bread, hat = np.linalg.inv(instruments.T @ stages.d), stages.two_stage().hat
    influence = hat.basis @ np.linalg.cholesky(bread).T if vcov == "iid" else stages.fitted @ bread
    return replace(equation, influence=influence, hat=hat)
