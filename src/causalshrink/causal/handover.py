"""Handing a final regression to statsmodels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalshrink.arrays import Floats, Ints
from causalshrink.causal.coefficients import all_coefficients
from causalshrink.inference.covariance import covariance
from causalshrink.inference.equation import Equation
from causalshrink.sample.sample import Sample


def statsmodels_result(sample: Sample, treatments: Ints, controls: Ints, vcov: str | None) -> Any:
    """The regression of the outcome on these treatments and controls."""
    regression = all_coefficients(sample, treatments, controls)
    y, regressors = sample.outcome.values, regression.regressors
    if sample.effects:
        projection = regression.equation.hat.projection
        y, regressors = (projection.partial(raw) / projection.root[:, None] for raw in (y, regressors))
    return fitted_model(sample, y[:, 0], regressors, regression.names, regression.equation, vcov)


def fitted_model(
    sample: Sample, y: Floats, regressors: Floats, names: Sequence[str], equation: Equation, vcov: str | None
) -> Any:
    """statsmodels' fit of unweighted y on the regressors, carrying the equation's covariance."""
    from statsmodels.regression.linear_model import OLS, WLS

    endog = pd.Series(y, index=sample.index, name=sample.outcome.names[0])
    exog = pd.DataFrame(regressors, index=sample.index, columns=list(names))
    model = OLS(endog, exog) if sample.weights is None else WLS(endog, exog, weights=sample.weights)
    model.df_resid, model.df_model = sample.n - equation.rank, len(names) - model.k_constant
    result = model.fit(method="qr", use_t=True)
    # statsmodels has neither CR2 and CR3 nor absorbed effects, so it is given the matrix.
    variance, inner = covariance([equation], vcov, sample.clusters), result._results
    if variance.kind != "iid":
        inner.cov_params_default, inner.cov_type = variance.matrix, variance.kind
        inner.cov_kwds = {"description": f"Standard errors: {variance.description}"}
        inner.df_resid_inference = variance.df[min(int("Intercept" in names), len(names) - 1)]
    return result


def residual_model(sample: Sample, equation: Equation, targets: Ints, vcov: str | None) -> Any:
    """The regression of the outcome's residual on the treatments', rebuilt from its equation."""
    root, influence = sample.projection.root, equation.influence
    regressors = influence @ np.linalg.inv(influence.T @ influence)
    y = equation.residuals + regressors @ equation.estimates
    return fitted_model(
        sample, y / root, regressors / root[:, None], sample.treatment.named(targets), equation, vcov
    )


def final_model(sample: Sample, equation: Equation, targets: Ints, vcov: str | None) -> Any:
    """The regression of the outcome on the treatments and the controls in the equation's span."""
    assert equation.hat.span is not None
    columns, p = equation.hat.span.columns, len(sample.controls)
    # Past the controls, a span indexes the other treatments.
    return statsmodels_result(
        sample, np.append(targets, columns[columns >= p] - p), columns[columns < p], vcov
    )
