"""A table as rows of cells: what every output format is written from."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from causalshrink.report.digits import typeset


@dataclass(frozen=True)
class Cell:
    """One entry.

    Attributes
    ----------
    text : What is printed; numbers are in ASCII.
    kind : "text" may be the user's; "number" is aligned at its decimal point; "figures" are centred.
    span : The columns that a header covers.
    values : The figures behind the text at full precision, by statistic.
    """

    text: str = ""
    kind: Literal["text", "number", "figures"] = "text"
    span: int = 1
    values: dict[str, float | str] = field(default_factory=dict)

    @property
    def typeset(self) -> str:
        """The text with typographic signs in its numbers."""
        return self.text if self.kind == "text" else typeset(self.text)


@dataclass(frozen=True)
class Row:
    """A label and its cells. A "detail" continues the row above, and a "heading" has no cells."""

    label: str
    cells: list[Cell]
    kind: Literal["entry", "detail", "heading"] = "entry"
    indented: bool = False
    group: str = ""

    @property
    def stub(self) -> str:
        """What is printed in the first column."""
        return "" if self.kind == "detail" else self.label


@dataclass(frozen=True)
class Section:
    """The rows between two rules."""

    title: str | None
    rows: list[Row]

    def gap_before(self, index: int) -> bool:
        """Whether a row starts a new entry after one of several lines, and so needs space above it."""
        row, above = self.rows[index], self.rows[index - 1]
        if index == 0 or row.kind == "detail":
            return False
        return not row.indented if above.indented or row.indented else above.kind == "detail"


@dataclass(frozen=True, kw_only=True)
class Grid:
    """A whole table. `columns` names each column in full, for formats with a single header."""

    header: list[list[Cell]]
    columns: list[tuple[str, ...]]
    sections: list[Section]
    notes: list[str]
    caption: str | None
    label: str | None

    def column(self, index: int) -> list[Cell]:
        """The body's cells in one column."""
        return [row.cells[index] for section in self.sections for row in section.rows if row.cells]

    def underlined(self, level: int, cell: Cell) -> bool:
        """Whether a header cell needs a rule to show the columns it covers."""
        return (
            bool(cell.text) and level < len(self.header) - 1 and any(c.span > 1 for c in self.header[level])
        )


def halves(number: str) -> tuple[str, str]:
    """Cut a number after its units digit."""
    units = re.match(r"\D*[\d,]*", number)
    cut = units.end() if units else 0
    return number[:cut], number[cut:]


def padding(cells: list[Cell]) -> dict[str, tuple[str, str]]:
    """For each number in a centred column, the invisible text before and after that aligns its point."""
    shapes = {
        cell.text: [Counter(_shape(half)) for half in halves(cell.typeset)]
        for cell in cells
        if cell.kind == "number"
    }
    widest: list[Counter[str]] = [Counter(), Counter()]
    for left, right in shapes.values():
        widest = [widest[0] | left, widest[1] | right]
    pads = {}
    for text, (left, right) in shapes.items():
        before, after = widest[0] - left, widest[1] - right
        # What both sides lack does not move the centre.
        pads[text] = (
            "".join(sorted((before - after).elements())),
            "".join(sorted((after - before).elements())),
        )
    return pads


def _shape(text: str) -> str:
    """Text in which characters of one width are the same character."""
    return text.translate(str.maketrans("123456789¹²³⁴⁵⁶⁷⁸⁹)]},", "000000000⁰⁰⁰⁰⁰⁰⁰⁰⁰([{."))
