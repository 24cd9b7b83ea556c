"""Handing a final instrumental-variables stage to linearmodels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalshrink.arrays import Floats, Ints
from causalshrink.causal.coefficients import independent_columns
from causalshrink.causal.workings import Workings
from causalshrink.design.projection import Projection
from causalshrink.design.qr import independent_positions
from causalshrink.errors import InputError
from causalshrink.results.estimate import Result
from causalshrink.sample.sample import Sample


@dataclass(frozen=True, eq=False)
class IVWorkings(Workings):
    """The workings of an instrumented fit.

    Attributes
    ----------
    model : Fits the final stage in linearmodels, or says why there is none.
    refits : For multiples of the penalty, each refit's label, columns selected and result.
    """

    model: Callable[[], Any] | str = ""
    refits: Callable[[Sequence[float]], Iterator[tuple[str, int, Result]]] | None = None

    def to_linearmodels(self) -> Any:
        """The final stage, fitted by linearmodels."""
        if isinstance(self.model, str):
            raise InputError(f"to_linearmodels() needs one final two-stage regression, but {self.model}.")
        return self.model()

    def sensitivity(self, factors: Sequence[float]) -> list[tuple[str, int, Result]]:
        """Whole results, so that each interval is found as the fit's own was."""
        return list(self.refits(factors)) if self.refits else super().sensitivity(factors)


def full_model(
    sample: Sample, controls: Ints, instruments: Ints, vcov: str | None, kappa: float = 1.0
) -> Any:
    """The k-class regression with these controls and instruments, in the user's units."""
    chosen = ((sample.keep, np.arange(len(sample.keep))), (sample.controls, controls))
    projection = Projection(sample.n, sample.weights, sample.effects)
    names, exogenous = independent_columns(chosen, projection)[:2]
    arrays = [
        sample.outcome.values,
        sample.treatment.values,
        sample.instruments.design.take(instruments).to_dense(),
    ]
    if sample.effects:
        exogenous, *arrays = (
            projection.partial(raw) / projection.root[:, None] for raw in (exogenous, *arrays)
        )
    else:
        names, exogenous = ["Intercept", *names], np.column_stack([np.ones(sample.n), exogenous])
    frame = pd.DataFrame(exogenous, columns=names) if names else None
    return _fit(sample, arrays, sample.instruments.named(instruments), frame, vcov, kappa)


def residual_model(
    sample: Sample, y: Floats, d: Floats, instruments: Floats, names: Sequence[str], vcov: str | None
) -> Any:
    """The regression of one weighted residual on others, with residual or constructed instruments."""
    kept = independent_positions(instruments)
    arrays = [each / sample.projection.root[:, None] for each in (y[:, None], d, instruments[:, kept])]
    return _fit(sample, arrays, [names[j] for j in kept], None, vcov, 1.0)


def _fit(
    sample: Sample,
    arrays: Sequence[Floats],
    instrument_names: Sequence[str],
    exogenous: pd.DataFrame | None,
    vcov: str | None,
    kappa: float,
) -> Any:
    from linearmodels.iv import IV2SLS, IVLIML

    names = (sample.outcome.names, sample.treatment.names, instrument_names)
    y, d, z = (pd.DataFrame(values, columns=list(own)) for values, own in zip(arrays, names, strict=True))
    try:
        if kappa == 1:
            model = IV2SLS(y, exogenous, d, z, weights=sample.weights)
        else:
            model = IVLIML(y, exogenous, d, z, weights=sample.weights, kappa=kappa)
    except ValueError as error:
        raise InputError(
            f"linearmodels refuses this model ({error}). Its test of rank depends on units, so bring the "
            "columns to similar scales and fit again."
        ) from error
    debiased = vcov not in ("HC0", "CR0")
    if sample.clusters:
        clusters = np.column_stack([factor.codes for factor in sample.clusters])
        return model.fit(cov_type="clustered", clusters=clusters, debiased=debiased)
    return model.fit(cov_type="unadjusted" if vcov == "iid" else "robust", debiased=debiased)
