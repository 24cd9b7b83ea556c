"""From a final regression to a result."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from causalshrink.arrays import Floats
from causalshrink.errors import InferenceWarning, warn
from causalshrink.inference.covariance import Covariance, covariance
from causalshrink.inference.equation import Equation
from causalshrink.sample.sample import Sample


def result_fields(
    sample: Sample, names: Sequence[str], estimates: Floats, variance: Covariance
) -> dict[str, Any]:
    """The fields that every result has."""
    return {
        "outcome": sample.outcome.names[0],
        "names": tuple(names),
        "_estimates": estimates,
        "_covariance": variance.matrix,
        "_df": variance.df,
        "vcov_type": variance.kind,
        "vcov_description": variance.description,
        "sample": sample.info,
    }


def equation_fields(
    sample: Sample, equations: Sequence[Equation], vcov: str | None, names: Sequence[str] | None = None
) -> dict[str, Any]:
    """The fields of a result whose estimates, by default the treatments', solve these equations."""
    variance = covariance(equations, vcov, sample.clusters)
    if any(each.residuals @ each.residuals <= 1e-24 * (sample.y @ sample.y) for each in equations):
        warn(
            f"The regressors fit {sample.outcome.names[0]!r} exactly, so the standard errors are only "
            "rounding error. Check that the outcome was not built from them.",
            InferenceWarning,
        )
    estimates = np.concatenate([equation.estimates for equation in equations])
    return result_fields(sample, sample.treatment.names if names is None else names, estimates, variance)
