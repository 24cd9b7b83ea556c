"""Warnings about instruments that cannot carry the usual interval."""

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.causal.iv.stages import Stages
from causalshrink.design.local import LocalDesign
from causalshrink.errors import WeakInstrumentWarning, counted, listing, warn
from causalshrink.inference.inversion import RobustTest
from causalshrink.sample.sample import Sample

WEAK_F = 10.0
"""Staiger and Stock's rule of thumb."""
NOTABLE_BIAS = 0.5
"""A bias of this many standard errors takes a 95% interval's coverage down to 92%."""
_THIN_ROWS, _FEW_CLUSTERS = 10, 20


def rank_statistics(test: RobustTest) -> dict[str, float]:
    """The joint test that several treatments are separately identified."""
    return {"Rank test p-value": test.rank_pvalue} if test.free else {}


def warn_if_unbounded(sample: Sample, test: RobustTest) -> bool:
    """Warn, and return True, if the 95% robust set is unbounded."""
    if test.bounded(0.05):
        return False
    what = "tell apart the effects of" if test.free else "bound the effect of"
    few = ", or the clusters too few," if any(each.levels < _FEW_CLUSTERS for each in sample.clusters) else ""
    warn(
        f"The instruments are too weak{few} to {what} {listing(sample.treatment.names)}: the 95% "
        f"{test.statistic.name} set is unbounded. Report confidence_set(), not the estimate.",
        WeakInstrumentWarning,
    )
    return True


def assess(
    stages: Stages, test: RobustTest, effective_f: float, needed: float = WEAK_F, *, many: bool = True
) -> None:
    """Give the gravest reason, if any, not to trust an interval from standard errors.

    `many` says whether the estimator has the many-instrument bias of two-stage least squares.
    """
    if warn_if_unbounded(stages.sample, test):
        return
    if effective_f < needed:
        warn(
            f"The instruments are weak (effective first-stage F = {effective_f:.3g}, below {needed:.3g}), "
            "so the estimate may be biased and its interval too short. Report confidence_set(), or use "
            "ridge_iv.",
            WeakInstrumentWarning,
        )
    elif many and (bias := _nagar_bias(stages, effective_f)) > NOTABLE_BIAS:
        warn(
            f"With {stages.count:,} instruments, two-stage least squares is biased towards ordinary least "
            f"squares by about {bias:.1f} standard errors. Use ridge_iv, or tsls with method='liml'.",
            WeakInstrumentWarning,
        )


def _nagar_bias(stages: Stages, effective_f: float) -> float:
    """The bias of 2SLS in standard errors, about ρ (K − m − 1) / √(K F) for m treatments."""
    errors, noise = stages.two_stage().residuals, stages.joint.residuals[:, 1:]
    correlation = np.linalg.norm(np.linalg.qr(noise)[0].T @ errors) / max(
        float(np.linalg.norm(errors)), 1e-300
    )
    return float(correlation * (stages.count - noise.shape[1] - 1) / np.sqrt(stages.count * effective_f))


def _rows_covered(block: LocalDesign) -> tuple[Floats, Floats]:
    return (block.values != 0).sum(axis=0), (block.values == 1).sum(axis=0)


def warn_if_thin(sample: Sample, used: Ints, *, only_if_all: bool = False) -> None:
    """Name the instruments that are 0, or 1, in all but a handful of rows.

    With `only_if_all`, many thin instruments, such as judges with small caseloads, pass.
    """
    if not len(used):
        return
    non_zero, ones = sample.instruments.design.take(used).map_rows(_rows_covered)
    rows = np.minimum(non_zero, sample.n - ones)
    thin = np.flatnonzero(rows <= min(_THIN_ROWS, sample.n / 5))
    if not len(thin) or (only_if_all and rows.sum() > 3 * _THIN_ROWS):
        return
    names = listing(f"{sample.instruments.names[used[j]]} ({counted(int(rows[j]), 'row')})" for j in thin)
    warn(
        f"These instruments cover very few rows: {names}. A standard error cannot measure the noise in so "
        "few; report confidence_set().",
        WeakInstrumentWarning,
    )
