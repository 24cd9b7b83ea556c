"""Whether the arms are alike enough to compare."""

import numpy as np

from causalshrink.arrays import Floats, Mask
from causalshrink.causal.ate.scores import bounded
from causalshrink.errors import IdentificationError, OverlapWarning, warn

# A row lacks counterparts if its odds of the other arm are this many times below the sample's.
_REMOTE = 50
_REMOTE_SHARE = 0.05
_FEW_ROWS, _FEW_SHARE = 30, 0.25


def check_overlap(
    name: str, assigned: Mask, propensity: Floats, weights: Floats, arms: tuple[int, ...]
) -> dict[str, float]:
    """Refuse arms that the controls separate, warn if they nearly do, and return the figures to report.

    Each of `arms` is reweighted to stand for the target rows: all of them, or arm 1 if it is not listed.
    """
    misfit = np.abs(assigned - propensity)
    if misfit.max() < 0.5 and misfit.mean() < 0.01:
        raise IdentificationError(
            f"The controls predict {name!r} perfectly, so no row has a counterpart in the other arm and the "
            "effect is not identified. Leave out the controls that determine it."
        )
    target = weights if 1 in arms else weights * assigned
    target, figures, faults = target / target.sum(), {}, []
    for arm in arms:
        members, chance = assigned == arm, propensity if arm else 1 - propensity
        share, label = weights @ members / weights.sum(), f"{name} = {arm}"
        remote = target @ (_REMOTE * chance * (1 - share) < share * (1 - chance))
        implied = (weights * (1 if 1 in arms else bounded(propensity)) / bounded(chance))[members]
        figures[f"Effective rows, {label}"] = effective = implied.sum() ** 2 / (implied @ implied)
        if remote > _REMOTE_SHARE and (1 in arms or target @ (chance < 0.05) > _REMOTE_SHARE):
            faults.append(f"{remote:.0%} of the rows averaged over have almost no counterpart with {label}")
        elif effective < min(_FEW_ROWS, _FEW_SHARE * members.sum()):
            faults.append(f"the {members.sum():,} rows with {label} count as {effective:.0f} once weighted")
    if faults:
        warn(
            f"Overlap is poor: {'; '.join(faults)}. The estimate leans on extrapolation and its interval may "
            "be too short. Look at the result's propensity, and keep to rows where both arms occur.",
            OverlapWarning,
        )
    return figures | {"Smallest propensity": propensity.min(), "Largest propensity": propensity.max()}
