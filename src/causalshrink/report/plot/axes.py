"""What all plots share: the axes, the colours, and text that stays text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from causalshrink.errors import InputError, import_extra
from causalshrink.report.markup import Raw, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which colour-blind readers can tell apart. Markers do the same in black and white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("o", "s", "D", "^", "v", "P", "X", "*")
BLUE, ORANGE, GREEN = COLOURS[:3]
GREY = "#777777"
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "zorder": 0.5}


def axes(ax: Axes | None, height: float = 4.0) -> Axes:
    """The user's axes, left in their style, or new ones of the given height in inches."""
    if ax is not None:
        if not isinstance(ax, import_extra("matplotlib.axes", "plot").Axes):
            raise InputError(f"ax is a {type(ax).__name__}; give one matplotlib Axes, or leave it out.")
        return ax
    _, new = import_extra("matplotlib.pyplot", "plot").subplots(figsize=(6.4, height), layout="constrained")
    new.spines[["top", "right"]].set_visible(False)
    return new


def height_for(rows: float) -> float:
    """Inches for a plot with a named row for each of several things."""
    return min(40.0, max(2.4, 1.1 + 0.25 * rows))


def literal(name: object) -> str:
    """A name that matplotlib will not read as mathematics, unless it is `Raw`."""
    if isinstance(name, Raw):
        return name.markup.get("latex", str(name))
    return plain(str(name)).replace("$", r"\$")


def name_rows(ax: Axes, names: Sequence[object]) -> None:
    """Label the heights 0, 1, … with names, from the top down."""
    ax.set_yticks(range(len(names)), [literal(name) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def legend(ax: Axes, entries: dict[str, Any], *, outside: bool = False) -> None:
    """A legend of artists by label, which keeps the labels that start with an underscore."""
    place: dict[str, Any] = {"edgecolor": "none", "framealpha": 0.9}
    # Only a constrained layout makes room for a legend beside the axes.
    if outside and ax.figure.get_constrained_layout():
        place |= {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}
    box = ax.legend(list(entries.values()), ["."] * len(entries), fontsize="small", **place)
    for text, label in zip(box.get_texts(), entries, strict=True):
        text.set_text(label)


def wrong_kind(argument: str, value: object, wanted: str) -> InputError:
    """The error for an object that a plot cannot read."""
    return InputError(f"{argument} is a {type(value).__name__}; this plot needs {wanted}.")
