"""Plots of estimates with their intervals."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from causalshrink.checks import check_choice, check_number
from causalshrink.errors import IdentificationError, InputError
from causalshrink.report import arrange
from causalshrink.report.markup import joined
from causalshrink.report.models import Coefficient, Model
from causalshrink.report.plot.axes import (
    BLUE,
    COLOURS,
    GUIDE,
    MARKERS,
    ORANGE,
    axes,
    height_for,
    legend,
    literal,
    name_rows,
    wrong_kind,
)
from causalshrink.report.terms import INTERCEPT, Patterns, checked_labels, choose_terms, warn_of_unused

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def coefficients(
    results: Any,
    ax: Axes | None = None,
    *,
    keep: Patterns = None,
    drop: Patterns = None,
    order: Patterns = None,
    labels: Mapping[str, str] | None = None,
    alpha: float = 0.05,
) -> Axes:
    """Estimates and intervals across models. The arguments are those of `table`.

    A single coefficient gets a row for each model; several get a row each and a colour for each model.
    The intercept is left out unless `keep` names it. An unbounded confidence set is drawn out to arrows
    at the edges, with no estimate.
    """
    check_number("alpha", alpha, 0, 1, strict=True)
    labels, blocks = checked_labels(labels), arrange.in_columns(results, alpha)
    warn_of_unused(labels, blocks)
    blocks, terms = choose_terms(blocks, keep, drop, order, labels)
    models = _by_name(blocks[0].models, labels)
    terms = [term for term in terms if any(term in model.coefficients for model in models.values())]
    if keep is None and len(terms) > 1:
        terms = [term for term in terms if term != labels.get(INTERCEPT, INTERCEPT)]
    level = f"{100 * (1 - alpha):g}% interval"
    if len(terms) == 1:
        ax = axes(ax, height_for(1.5 * len(models)))
        entries = [model.coefficients.get(terms[0]) for model in models.values()]
        _draw(ax, [list(enumerate(entries))])
        name_rows(ax, list(models))
        ax.set_xlabel(f"Coefficient on {literal(terms[0])}, with {level}")
        return ax
    ax = axes(ax, height_for(len(terms) * max(1, 0.6 * len(models))))
    offsets = (np.arange(len(models)) - (len(models) - 1) / 2) * min(0.2, 0.7 / len(models))
    series = [
        [(row + offset, model.coefficients.get(term)) for row, term in enumerate(terms)]
        for offset, model in zip(offsets, models.values(), strict=True)
    ]
    points = _draw(ax, series)
    name_rows(ax, terms)
    ax.set_xlabel(f"Estimate, with {level}")
    if len(models) > 1:
        legend(ax, dict(zip(map(literal, models), points, strict=True)), outside=True)
    return ax


def _by_name(models: dict[arrange.Key, Model], labels: Mapping[str, str]) -> dict[str, Model]:
    """Unnamed models go by their methods, and are numbered if those repeat."""
    names = []
    for key, model in models.items():
        parts = [part for part in key if isinstance(part, str)] + [model.method] * isinstance(key[-1], int)
        names.append(joined((labels.get(part, part) for part in parts), " / "))
    if len(set(names)) < len(names):
        names = [joined([f"({number})", name], " ") for number, name in enumerate(names, 1)]
    return dict(zip(names, models.values(), strict=True))


def _intervals(entry: Coefficient) -> list[tuple[float, float]]:
    return [(entry.lower, entry.upper)] if entry.unbounded is None else entry.unbounded.intervals


def _draw(ax: Axes, series: Sequence[Sequence[tuple[float, Coefficient | None]]]) -> list[Any]:
    """Draw each series of (height, coefficient) in its own colour, and return their markers."""
    shown = [[(height, entry) for height, entry in own if entry is not None] for own in series]
    entries = [entry for own in shown for _, entry in own]
    values = [end for entry in entries for interval in _intervals(entry) for end in interval]
    values += [entry.estimate for entry in entries if entry.unbounded is None]
    finite = [0.0, *filter(math.isfinite, values)]
    margin = 0.08 * (max(finite) - min(finite)) or 1.0
    left, right = min(finite) - margin, max(finite) + margin
    ax.axvline(0, **GUIDE)
    points = []
    for index, own in enumerate(shown):
        colour, marker = COLOURS[index % len(COLOURS)], MARKERS[index % len(MARKERS)]
        for height, entry in own:
            for lower, upper in _intervals(entry):
                style = "-" if entry.unbounded is None else "--"
                ax.plot(np.clip([lower, upper], left, right), [height] * 2, style, color=colour)
                for end, edge, arrow in ((lower, left, 4), (upper, right, 5)):  # matplotlib's carets
                    if math.isinf(end):
                        ax.plot(edge, height, marker=arrow, color=colour, clip_on=False)
        bounded = np.array([(e.estimate, height) for height, e in own if e.unbounded is None]).reshape(-1, 2)
        points += ax.plot(*bounded.T, linestyle="", marker=marker, markersize=5, color=colour)
    ax.set_xlim(left, right)
    return points


def sensitivity(
    fit: Any,
    ax: Axes | None = None,
    *,
    treatment: str | None = None,
    factors: Sequence[float] = (0.5, 0.75, 1.0, 1.25, 1.5),
    alpha: float = 0.05,
) -> Axes:
    """The estimate and its interval at multiples of the penalty, beside the fit with all controls.

    `fit` is a result with a `sensitivity()` method. With several treatments, `treatment` says which.
    """
    if not hasattr(fit, "sensitivity"):
        raise wrong_kind("fit", fit, "a lasso-based result, such as double_selection's")
    if treatment is None and len(fit.names) > 1:
        raise InputError(f"The fit has several treatments; choose one, as in treatment={fit.names[0]!r}.")
    treatment = fit.names[0] if treatment is None else treatment
    check_choice("treatment", treatment, fit.names)
    if treatment in fit.unbounded_sets(alpha):
        raise IdentificationError(
            f"The data do not bound the effect of {treatment}, so it has no estimate to vary. "
            "Use cs.plot.confidence_set."
        )
    refits = fit.sensitivity(factors, alpha)
    ax = axes(ax)
    ticks = []
    for place, refit in enumerate(refits[refits["term"] == treatment].itertuples()):
        full = refit.penalty == "all controls"
        colour = ORANGE if full else BLUE
        ax.plot([place] * 2, [refit.lower, refit.upper], color=colour)
        face = colour if full or refit.penalty == "1" else "white"
        ax.plot(place, refit.estimate, "s" if full else "o", color=colour, markerfacecolor=face)
        if math.isnan(refit.estimate):
            ax.text(place, 0.5, "no estimate", rotation=90, ha="center", transform=ax.get_xaxis_transform())
        ticks.append(f"{'All' if full else refit.penalty + ' × λ'}\n({refit.selected:,})")
    # Zero is marked if it is in view; forcing it in would flatten the differences that matter here.
    ax.set_ylim(ax.get_ylim())
    ax.axhline(0, **GUIDE)
    ax.set_xticks(range(len(ticks)), ticks)
    ax.set_xlim(-0.5, len(ticks) - 0.5)
    ax.set_xlabel("Penalty (columns used)")
    ax.set_ylabel(f"Effect of {literal(treatment)}, with {100 * (1 - alpha):g}% interval")
    return ax
