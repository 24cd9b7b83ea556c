"""Plain-text summaries."""

import html
import math
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from causalshrink.errors import counted
from causalshrink.results.records import SampleInfo

WIDTH = 88


class Summary(str):
    """Text that displays as itself at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self)}</pre>"


class Summarised(ABC):
    """A record that displays as its summary."""

    @abstractmethod
    def summary(self) -> Summary:
        """The record as text."""

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def number(value: float) -> str:
    """Four significant digits, without an exponent for everyday sizes."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    if not 1e-4 <= abs(value) < 1e9:
        return f"{value:.3e}"
    return f"{value:,.{max(0, 3 - math.floor(math.log10(abs(value))))}f}"


def p_value(value: float) -> str:
    """Three decimals, never a bare zero."""
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def sample_facts(sample: SampleInfo) -> list[tuple[str, str]]:
    """The lines that describe a sample."""
    dropped = "; ".join(f"{count:,} dropped: {why}" for why, count in sample.dropped_rows.items())
    facts = {
        "Observations": f"{sample.nobs:,}" + (f" ({dropped})" if dropped else ""),
        "Weights": sample.weights or "",
        "Absorbed": ", ".join(f"{name} ({counted(n, 'level')})" for name, n in sample.absorbed.items()),
        "Clusters": ", ".join(f"{name} ({count:,})" for name, count in sample.clusters.items()),
    }
    return [(label, text) for label, text in facts.items() if text]


def layout(
    title: str,
    rows: Sequence[Sequence[str]],
    facts: Iterable[tuple[str, str]] = (),
    notes: Iterable[str] = (),
    warnings: Iterable[str] = (),
) -> Summary:
    """Set out a title, a table whose first row is its header, labelled facts, notes and warnings."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)]).rstrip()
        for row in rows
    ]
    width = max([WIDTH, *map(len, table)])
    lines = [title, "=" * width, *table, "-" * width]
    facts = list(facts)
    indent = min(max((len(label) for label, _ in facts), default=0), 30) + 2
    for label, text in facts:
        lines += _wrap(f"{label}  ".ljust(indent), text, indent, width)
    for label, texts in (("Note: ", notes), ("Warning: ", warnings)):
        for text in texts:
            lines += ["", *_wrap(label, text, 2, width)]
    return Summary("\n".join(lines))


def _wrap(label: str, text: str, indent: int, width: int) -> list[str]:
    return textwrap.wrap(
        text,
        width,
        initial_indent=label,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
