"""Plots that show whether an ATT or IV estimate can be trusted."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from causalshrink.checks import check_count
from causalshrink.errors import InputError
from causalshrink.report.digits import suitable_decimals, typeset, written
from causalshrink.report.plot.axes import (
    BLUE,
    GUIDE,
    ORANGE,
    axes,
    height_for,
    legend,
    literal,
    name_rows,
    wrong_kind,
)
from causalshrink.results.att import ATTResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CUSTOMARY_IMBALANCE = 0.1
_MANY_POINTS = 2000
_TOP = 1.3  # P-values end at 1; the legend goes above them.


def _figure(value: float) -> str:
    return written(value, suitable_decimals(value))


def balance(fit: ATTResult, ax: Axes | None = None, *, most: int = 25) -> Axes:
    """Each covariate's gap between the treated and the controls, before and after weighting.

    The `most` covariates with the largest gap, before or after, are shown. Dotted lines mark the customary
    limit of 0.1 standard deviations.
    """
    if not isinstance(fit, ATTResult):
        raise wrong_kind("fit", fit, "the result of ridge_att")
    gaps = fit.balance[["before", "after"]]
    sizes = gaps.abs().fillna(0).to_numpy()
    # Half the places go to the worst gaps that remain, which large initial gaps would otherwise crowd out.
    ranks = np.argsort(np.argsort(-sizes, axis=0, kind="stable"), axis=0).min(axis=1)
    picked = np.argsort(ranks, kind="stable")[: check_count("most", most)]
    shown = gaps.iloc[picked[np.argsort(-sizes[picked, 0], kind="stable")]]
    rows = np.arange(len(shown))
    ax = axes(ax, height_for(0.8 * len(shown) + 1))
    ax.axvline(0, **GUIDE)
    for limit in (-CUSTOMARY_IMBALANCE, CUSTOMARY_IMBALANCE):
        ax.axvline(limit, linestyle=":", **GUIDE)
    ax.hlines(rows, shown["before"], shown["after"], color="0.85", zorder=1)
    (before,) = ax.plot(shown["before"], rows, "o", color=ORANGE, markerfacecolor="white", markersize=5)
    (after,) = ax.plot(shown["after"], rows, "o", color=BLUE, markersize=5)
    name_rows(ax, list(shown.index))
    ax.set_xlabel("Treated less controls, in standard deviations")
    if len(shown) < len(gaps):
        ax.set_ylabel(f"The {len(shown):,} least balanced of {len(gaps):,} covariates")
    legend(ax, {"Before weighting": before, "After weighting": after}, outside=True)
    return ax


def counterfactuals(fit: ATTResult, ax: Axes | None = None) -> Axes:
    """Each treated unit's outcome against its predicted outcome without treatment.

    Units would scatter round the diagonal if the treatment did nothing. The dashed line is the diagonal
    raised by the estimated effect.
    """
    if not isinstance(fit, ATTResult):
        raise wrong_kind("fit", fit, "the result of ridge_att")
    predicted, observed, effect = fit.counterfactuals.to_numpy(), fit.observed.to_numpy(), fit.params.iloc[0]
    many = len(observed) > _MANY_POINTS
    ax = axes(ax, 4.6)
    opacity = float(np.clip(12 / math.sqrt(len(observed)), 0.05, 0.7))
    dots: dict[str, Any] = {
        "markersize": 2 if many else 4,
        "markeredgewidth": 0,
        "alpha": opacity,
        "rasterized": many,
    }
    ax.plot(predicted, observed, "o", color=BLUE, **dots)
    ends = np.array([predicted.min(), predicted.max()])
    (null,) = ax.plot(ends, ends, color="black", linewidth=1)
    (raised,) = ax.plot(ends, ends + effect, "--", color=ORANGE)
    ax.set_xlabel(f"Counterfactual {literal(fit.outcome)}")
    ax.set_ylabel(f"Observed {literal(fit.outcome)}")
    legend(ax, {f"Average effect: {typeset(_figure(effect))}": raised, "No effect": null})
    return ax


def confidence_set(
    fit: Any,
    ax: Axes | None = None,
    *,
    alpha: float = 0.05,
    treatment: str | None = None,
    test: str | None = None,
    values: Any = None,
) -> Axes:
    """The p-value of an IV result's robust test at each effect, with the set that it does not reject shaded.

    `alpha`, `treatment` and `test` are those of the result's `confidence_set`. `values` are the effects to
    test; by default they cover every finite end of the set. The estimate is marked only if it is identified.
    """
    if not hasattr(fit, "robust_pvalues"):
        raise wrong_kind("fit", fit, "the result of tsls, lasso_iv or ridge_iv")
    found = fit.confidence_set(alpha, treatment=treatment, test=test)
    curve = fit.robust_pvalues(values, treatment=treatment, test=test).sort_index()
    if curve.empty:
        raise InputError("values= is empty; give the effects to test, or leave it out.")
    ends = [end for interval in found.intervals for end in interval if math.isfinite(end)]
    if values is None and ends and not curve.index[0] < min(ends) <= max(ends) < curve.index[-1]:
        low, high = min(*ends, curve.index[0]), max(*ends, curve.index[-1])
        wider = np.union1d(curve.index, np.linspace(low - (high - low) / 5, high + (high - low) / 5, 201))
        curve = fit.robust_pvalues(wider, treatment=treatment, test=test)
    name, left, right = curve.index.name, curve.index[0], curve.index[-1]
    ax = axes(ax)
    ax.plot(curve.index, curve.to_numpy(), color=BLUE)
    in_view = [(lower, upper) for lower, upper in found.intervals if lower <= right and upper >= left]
    # A shade of no width still gives the legend its entry.
    shades = [
        ax.axvspan(max(lower, left), min(upper, right), ymax=1 / _TOP, color=BLUE, alpha=0.15, linewidth=0)
        for lower, upper in in_view or [(left, left)]
    ]
    entries: dict[str, Any] = {
        f"{100 * (1 - alpha):g}% set: {typeset(found.describe(_figure))}": shades[0],
        f"Level {alpha:g}": ax.axhline(alpha, linestyle=":", color="black", linewidth=1),
    }
    if name not in fit.unbounded_sets(alpha):
        estimate = fit.params[name]
        entries[f"Estimate: {typeset(_figure(estimate))}"] = ax.axvline(
            estimate, ymax=1 / _TOP, linestyle="--", color=ORANGE
        )
    ax.set(xlim=(left, right), ylim=(0, _TOP), yticks=np.linspace(0, 1, 6))
    ax.set_xlabel(f"Hypothesised effect of {literal(name)}")
    ax.set_ylabel(f"p-value of the {found.test} test")
    legend(ax, entries)
    return ax
