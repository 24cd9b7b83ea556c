"""Handing a final instrumental-variables stage to linearmodels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalshrink.arrays import Floats, Ints
from causalshrink.causal.coefficients import independent_columns
from causalshrink.causal.workings import Workings
from causalshrink.design.projection import Projection
from causalshrink.design.qr import orthonormal_basis
from causalshrink.errors import IdentificationError, InputError
from causalshrink.sample.sample import Sample


@dataclass(frozen=True, eq=False)
class IVWorkings(Workings):
    """`Workings` with `model`, which fits the final stage in linearmodels, or says why there is none."""

    model: Callable[[], Any] | str = ""

    def to_linearmodels(self) -> Any:
        """The final stage, fitted by linearmodels."""
        if isinstance(self.model, str):
            raise InputError(f"to_linearmodels() needs one final two-stage regression, but {self.model}.")
        return self.model()

    def sensitivity(self, factors: Sequence[float]) -> list[tuple[str, int, Floats, Floats, Floats]]:
        """As for any lasso, with NaN at a penalty that selects too few instruments."""
        rows: dict[str, tuple[str, int, Floats, Floats, Floats]] = {}
        count = len(self.terms)
        for factor in factors:
            try:
                rows |= {row[0]: row for row in super().sensitivity([factor])}
            except IdentificationError:
                nothing = np.full((count, count), np.nan)
                rows[f"{factor:g}"] = (f"{factor:g}", 0, nothing[0], nothing, nothing[0])
        return sorted(rows.values(), key=lambda row: row[0] == "all controls")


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
    kept = orthonormal_basis(instruments)[1]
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
    if kappa == 1:
        model = IV2SLS(y, exogenous, d, z, weights=sample.weights)
    else:
        model = IVLIML(y, exogenous, d, z, weights=sample.weights, kappa=kappa)
    debiased = vcov not in ("HC0", "CR0")
    if sample.clusters:
        clusters = np.column_stack([factor.codes for factor in sample.clusters])
        return model.fit(cov_type="clustered", clusters=clusters, debiased=debiased)
    return model.fit(cov_type="unadjusted" if vcov == "iid" else "robust", debiased=debiased)
