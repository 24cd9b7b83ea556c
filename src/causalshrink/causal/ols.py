"""Least squares with every control included."""

from typing import Any

import numpy as np

from causalshrink.arrays import Variable
from causalshrink.causal.call import estimator
from causalshrink.causal.coefficients import all_coefficients
from causalshrink.causal.handover import statsmodels_result
from causalshrink.causal.identification import check_identified
from causalshrink.causal.stage import equation_fields
from causalshrink.causal.workings import Workings
from causalshrink.design.base import Design
from causalshrink.design.span import Span
from causalshrink.errors import IdentificationError, InputError
from causalshrink.inference.covariance import resolve_kind
from causalshrink.inference.equation import Equation, solve_moments
from causalshrink.results.regression import RegressionResult
from causalshrink.sample.sample import Sample, read_sample, report_redundant


@estimator
def ols(
    data: Any = None,
    *,
    outcome: Variable,
    treatment: Variable = None,
    controls: Variable = None,
    keep: Variable = None,
    absorb: Variable = None,
    cluster: Variable = None,
    weights: Variable = None,
    vcov: str | None = None,
) -> RegressionResult:
    """Regress the outcome on the treatments, an intercept and all the controls.

    Parameters
    ----------
    data : A pandas, polars, Arrow or Dask frame, if variables are given by name.
    outcome : The dependent variable.
    treatment : The regressors whose coefficients are reported. Without it, every coefficient is.
    controls, keep : Further regressors. Those that earlier ones span are dropped and named.
    absorb : Fixed effects.
    cluster : One or two cluster variables.
    weights : Analytic or sampling weights.
    vcov : "iid", "HC0" to "HC3", or "CR0" to "CR3". The default is HC3, or CR3 with clusters.
    """
    sample = read_sample(
        data,
        penalised=(),
        required=("outcome",) if treatment is None else ("outcome", "treatment"),
        outcome=outcome,
        treatment=treatment,
        controls=controls,
        keep=keep,
        absorb=absorb,
        cluster=cluster,
        weights=weights,
    )
    resolve_kind(vcov, sample.clusters)
    if treatment is None:
        return _whole_regression(sample, vcov)
    design = sample.partial("controls")
    equation = full_regression(sample, design)
    assert equation.hat.span is not None
    redundant = equation.hat.span.redundant
    report_redundant("controls", sample.controls, redundant[design.sq_norms[redundant] > 0])
    fields = equation_fields(sample, [equation], vcov)
    return RegressionResult(method="OLS", **fields, _workings=Workings(sample, [equation], vcov))


def _whole_regression(sample: Sample, vcov: str | None) -> RegressionResult:
    none, every = np.arange(0), np.arange(len(sample.controls))
    if sample.effects and not len(every) + len(sample.keep):
        raise InputError("absorb= leaves no coefficient to report; give treatment= or controls=.")
    if len(every) + sample.projection.rank >= sample.n:
        raise IdentificationError(
            f"controls= has {len(every):,} columns for {sample.n:,} rows, too many for least squares. "
            "Use post_lasso, which chooses among them."
        )
    regression = all_coefficients(sample, none, every)
    report_redundant("controls", sample.controls, every[~np.isin(sample.controls.names, regression.names)])

    def handover(*_: Any) -> Any:
        return statsmodels_result(sample, none, every, vcov)

    equations, names = [regression.equation], regression.names
    workings = Workings(sample, equations, vcov, handover=handover, names=names)
    return RegressionResult(
        method="OLS", **equation_fields(sample, equations, vcov, names), _workings=workings
    )


def full_regression(sample: Sample, controls: Design) -> Equation:
    """The regression on the treatments and all the partialled-out controls."""
    span = Span(controls, np.column_stack([sample.y, sample.d]))
    if span.rank and span.rank + sample.projection.rank >= sample.n:
        raise IdentificationError(
            f"controls= has {controls.shape[1]:,} columns for {sample.n:,} rows, so least squares cannot "
            "identify the effect. Use double_selection, which chooses among them."
        )
    check_identified(sample, span.residuals[:, 1:], span=span, names=sample.controls.names)
    return solve_moments(span.residuals[:, 0], span.residuals[:, 1:], sample.projection, span)
