"""Tables for a terminal and for Markdown."""

import textwrap
import unicodedata

from causalshrink.report.grid import Cell, Grid, Row, halves
from causalshrink.report.markup import escape, joined, plain

GAP = "  "


def width(text: str) -> int:
    """The columns that text fills in a terminal."""
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))


def _left(text: str, room: int) -> str:
    return text + " " * (room - width(text))


def _centre(text: str, room: int) -> str:
    return _left(" " * ((room - width(text)) // 2) + text, room)


def _aligned(cells: list[Cell]) -> dict[str, str]:
    """Each number of a column, padded so that the decimal points line up."""
    parts = {cell.text: halves(cell.text) for cell in cells if cell.kind == "number"}
    before, after = (max((len(part[side]) for part in parts.values()), default=0) for side in (0, 1))
    return {text: left.rjust(before) + right.ljust(after) for text, (left, right) in parts.items()}


def _column_widths(grid: Grid, body: list[list[str]]) -> list[int]:
    widths = [max(map(width, column)) for column in zip(*body, strict=True)]
    for cells in reversed(grid.header):
        start = 1
        for cell in cells:
            room = sum(widths[start : start + cell.span]) + len(GAP) * (cell.span - 1)
            for extra in range(width(plain(cell.text)) - room):
                widths[start + extra % cell.span] += 1
            start += cell.span
    return widths


def _header(grid: Grid, widths: list[int]) -> list[str]:
    lines = []
    for level, cells in enumerate(grid.header):
        names, rules, start = [" " * widths[0]], [" " * widths[0]], 1
        for cell in cells:
            room = sum(widths[start : start + cell.span]) + len(GAP) * (cell.span - 1)
            names.append(_centre(plain(cell.text), room))
            rules.append(("-" if grid.underlined(level, cell) else " ") * room)
            start += cell.span
        lines += [line for line in (GAP.join(names), GAP.join(rules)) if line.strip()]
    return lines


def to_text(grid: Grid) -> str:
    """The table in fixed-width text."""
    numbers = [_aligned(grid.column(index)) for index in range(len(grid.columns))]

    def texts(row: Row) -> list[str]:
        cells = zip(row.cells or [Cell()] * len(numbers), numbers, strict=True)
        entries = [padded[c.text] if c.kind == "number" else plain(c.text) for c, padded in cells]
        return ["  " * row.indented + plain(row.stub), *entries]

    widths = _column_widths(grid, [texts(row) for section in grid.sections for row in section.rows])
    total = sum(widths) + len(GAP) * len(numbers)
    lines = [plain(grid.caption)] if grid.caption else []
    lines += ["=" * total, *_header(grid, widths)]
    for section in grid.sections:
        lines += ["-" * total, *([plain(section.title)] if section.title else [])]
        for stub, *entries in map(texts, section.rows):
            lines.append(GAP.join([_left(stub, widths[0]), *map(_centre, entries, widths[1:], strict=True)]))
    notes = textwrap.wrap(plain(" ".join(grid.notes)), max(total, 60), break_on_hyphens=False)
    return "\n".join(line.rstrip().replace("\xa0", " ") for line in [*lines, "=" * total, *notes])


def to_markdown(grid: Grid) -> str:
    """The table as a pipe table, which has one header row and no spans."""

    def code(text: str, mark: str = "") -> str:
        return mark + escape(text, "markdown").strip() + mark

    def entry(cell: Cell) -> str:
        return cell.text.replace("*", r"\*") if cell.kind == "figures" else code(cell.text)

    blank = [""] * len(grid.columns)
    rows = [["", *(code(joined(names, " / ")).replace(" / (", " (") for names in grid.columns)]]
    for section in grid.sections:
        if section.title:
            rows.append([code(section.title, "**"), *blank])
        for row in section.rows:
            indent = "&emsp;" if row.indented and row.stub else ""
            rows.append([indent + code(row.stub), *(map(entry, row.cells) if row.cells else blank)])
    widths = [max(3, *map(width, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, [":" + "-" * (widths[0] - 1), *(":" + "-" * (room - 2) + ":" for room in widths[1:])])
    lines = [
        "| " + " | ".join([_left(row[0], widths[0]), *map(_centre, row[1:], widths[1:], strict=True)]) + " |"
        for row in rows
    ]
    caption = [code(grid.caption, "**"), ""] if grid.caption else []
    notes = ["", "*Notes:* " + " ".join(map(code, grid.notes))] if grid.notes else []
    return "\n".join([*caption, *lines, *notes]) + "\n"
