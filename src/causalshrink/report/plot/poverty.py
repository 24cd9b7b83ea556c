"""The plot of a poverty map's estimates."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from causalshrink.report.plot.axes import BLUE, ORANGE, axes, height_for, legend, name_rows, wrong_kind
from causalshrink.results.poverty import INDICATORS, PovertyMap

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMES = 50


def areas(
    result: PovertyMap, ax: Axes | None = None, *, indicator: str = "headcount", alpha: float = 0.05
) -> Axes:
    """Each area's estimate and interval, from the highest down, with unsampled areas marked.

    `indicator` is a column of the map's `tidy()`. Up to 50 areas are named; more go by rank.
    """
    if not isinstance(result, PovertyMap):
        raise wrong_kind("result", result, "the result of poverty_map")
    ends, table = result.conf_int(alpha, indicator=indicator), result.tidy()
    order = np.argsort(-table[indicator].to_numpy(), kind="stable")
    ends, table, named = ends.iloc[order], table.iloc[order], len(table) <= _MOST_NAMES
    ax = axes(ax, height_for(len(table)) if named else 6.0)
    heights, entries = np.arange(len(table)) + (not named), {}
    for label, sampled, colour, marker in (("Sampled", True, BLUE, "o"), ("Unsampled", False, ORANGE, "s")):
        rows = table["sampled"].to_numpy() == sampled
        if rows.any():
            ax.hlines(heights[rows], *ends[rows].to_numpy().T, color=colour, linewidth=1, alpha=0.6)
            (entries[label],) = ax.plot(
                table[indicator][rows], heights[rows], marker, color=colour, markersize=4 if named else 2
            )
    if named:
        name_rows(ax, [", ".join(map(str, key)) if len(result.area) > 1 else key for key in ends.index])
    else:
        ax.set(ylim=(1.01 * len(table) + 1, -0.01 * len(table)), ylabel="Rank of the area")
    ax.set_xlabel(f"{INDICATORS[indicator]}, with {100 * (1 - alpha):g}% interval")
    if "Unsampled" in entries:
        legend(ax, entries, outside=True)
    return ax
