"""Warnings about instruments that cannot carry the usual interval."""

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.design.local import LocalDesign
from causalshrink.errors import WeakInstrumentWarning, counted, listing, warn
from causalshrink.inference.inversion import RobustTest
from causalshrink.sample.sample import Sample

WEAK_F = 10.0
"""Staiger and Stock's rule of thumb."""
NOTABLE_BIAS = 0.5
"""A bias of this many standard errors takes a 95% interval's coverage down to 92%."""
_THIN_ROWS = 10


def rank_statistics(test: RobustTest) -> dict[str, float]:
    """The joint test that several treatments are separately identified."""
    return {"Rank test p-value": test.rank_pvalue} if test.free else {}


def warn_if_unbounded(sample: Sample, test: RobustTest) -> bool:
    """Warn, and return True, if the 95% robust set is unbounded."""
    if test.bounded(0.05):
        return False
    what = "tell apart the effects of" if test.free else "bound the effect of"
    warn(
        f"The instruments are too weak to {what} {listing(sample.treatment.names)}: the 95% "
        f"{test.statistic.name} set is unbounded. Report confidence_set(), not the estimate.",
        WeakInstrumentWarning,
    )
    return True


def warn_if_weak(effective_f: float, threshold: float = WEAK_F) -> bool:
    """Warn, and return True, if the first stage is too weak for an interval from standard errors."""
    if effective_f >= threshold:
        return False
    warn(
        f"The instruments are weak (effective first-stage F = {effective_f:.3g}, below {threshold:.3g}), so the "
        "estimate may be biased and its interval too short. Report confidence_set(), or use ridge_iv.",
        WeakInstrumentWarning,
    )
    return True


def _rows_covered(block: LocalDesign) -> tuple[Floats, Floats]:
    return (block.values != 0).sum(axis=0), (block.values == 1).sum(axis=0)


def warn_if_thin(sample: Sample, used: Ints, *, only_if_all: bool = False) -> None:
    """Name the instruments that are 0, or 1, in all but a handful of rows.

    With `only_if_all`, many thin instruments, such as judges with small caseloads, pass.
    """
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
