"""One row of a coverage table: a design, an estimator, and how it is judged."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

import causalshrink as cs
from causalshrink.simulate import Draw

LEAST_COVERAGE, MOST_SILENT_MISSES = 93, 8
MISSED = "**misses target**"


@dataclass(frozen=True)
class Case:
    """`fit(draw(seed))` returns a result whose coefficient at `position` estimates `draw.effect`.

    Attributes
    ----------
    estimator : The function's name alone for its default; options follow a comma.
    assumptions : Whether the method's assumptions "hold" or "fail"; "" for a comparison, which is not judged.
    tabulated : The coverage, in percent, found when the method was designed. The target is at most 3 lower.
    new : True if no default was tuned on this design.
    robust_set : Judge `confidence_set` and not `conf_int`.
    peers : Other tools by name. Each maps a draw to (estimate, lower, upper) and runs on fewer draws.
    """

    design: str
    estimator: str
    draw: Callable[[int], Draw]
    fit: Callable[[Draw], Any]
    assumptions: str = "hold"
    tabulated: float | None = None
    new: bool = False
    robust_set: bool = False
    position: int = 0
    peers: dict[str, Callable[[Draw], tuple[float, float, float]]] = field(default_factory=dict)


def call(estimator, **options):
    return lambda draw: estimator(**draw.arguments, **options)


def ours(case: Case, draw):
    """(estimate, covered, length, warned). Refusing to estimate counts as a warning and a miss."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            fit = case.fit(draw)
        except cs.IdentificationError:
            return np.nan, False, np.nan, True
    warned = any(issubclass(each.category, cs.InferenceWarning) for each in caught)
    intervals = fit.confidence_set().intervals if case.robust_set else [fit.conf_int().iloc[case.position]]
    covered = any(lower <= draw.effect <= upper for lower, upper in intervals)
    return fit.params.iloc[case.position], covered, sum(upper - lower for lower, upper in intervals), warned


def theirs(peer, draw):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            estimate, lower, upper = peer(draw)
        except TypeError:  # hdmpy fails when nothing is selected, which counts as a warning and a miss.
            return np.nan, False, np.nan, True
    return estimate, lower <= draw.effect <= upper, upper - lower, False


def verdict(case: Case, coverage: float, silent: float) -> str:
    if coverage >= max(LEAST_COVERAGE, (case.tabulated or 0) - 3):
        return "covers"
    return "few silent misses" if case.assumptions == "fail" and silent <= MOST_SILENT_MISSES else MISSED


def measure(case: Case, peer: str | None, seeds: range) -> dict:
    run = partial(theirs, case.peers[peer]) if peer else partial(ours, case)
    row = {"Design": case.design + (" (new)" if case.new else ""), "Estimator": peer or case.estimator}
    try:
        runs = [(*run(draw), draw.effect) for draw in map(case.draw, seeds)]
    except ModuleNotFoundError as error:
        return row | {"Verdict": f"missing: {error.name}"}
    except Exception as error:  # One failure must not cost the other cases their hour.
        return row | {"Verdict": f"**failed**: {error!r}"}
    estimate, covered, length, warned, truth = np.array(runs, dtype=float).T
    errors, assumptions = (estimate - truth)[np.isfinite(estimate)], "" if peer else case.assumptions
    coverage, silent = round(100 * covered.mean(), 1), round(100 * np.mean((1 - covered) * (1 - warned)), 1)
    return row | {
        "Runs": len(seeds),
        "Bias": f"{errors.mean():+.3g}" if len(errors) else "",
        "RMSE": f"{np.sqrt(np.mean(errors**2)):.3g}" if len(errors) else "",
        "Coverage": coverage,
        "Length": f"{np.nanmedian(length):.3g}" if np.isfinite(length).any() else "inf",
        "Warned": f"{100 * warned.mean():.1f}",
        "Silent misses": silent,
        "Assumptions": assumptions,
        "Verdict": verdict(case, coverage, silent) if assumptions else "",
    }
