"""Tables as Word documents, with three rules and decimal tabs."""

import re
from pathlib import Path
from typing import Any

from causalshrink.errors import import_extra
from causalshrink.report.formats.text import width
from causalshrink.report.grid import Cell, Grid, Row, halves
from causalshrink.report.markup import plain

SIZE, SMALLEST_SIZE = 10.0, 7.0  # Points.
MARGIN = 5.4  # Word's padding on each side of a cell.
PAGE, PAGE_MARGIN = (612.0, 792.0), 72.0
HEAVY, LIGHT = 8, 4  # Eighths of a point.


def _ems(text: str) -> float:
    """A generous guess at the width of text in Times."""
    return sum(
        0.3 if c in " .,()[]iltfjr" else 0.75 if c.isupper() or c in "mw∞∪%&@" else 0.53 * width(c)
        for c in text
    )


def _number_room(cells: list[Cell]) -> tuple[float, float]:
    """The ems that a column's numbers need before and after the decimal point."""
    parts = [halves(cell.typeset) for cell in cells if cell.kind == "number"]
    return max((_ems(p[0]) for p in parts), default=0), max((_ems(p[1]) for p in parts), default=0)


def _column_ems(grid: Grid) -> list[float]:
    stub = max(_ems(row.stub) + row.indented for section in grid.sections for row in section.rows)
    ems = [min(stub, 22.0)]
    for index in range(len(grid.columns)):
        cells = grid.column(index)
        ems.append(max(sum(_number_room(cells)), *(_ems(cell.typeset) for cell in cells)))
    for cells in grid.header:
        start = 1
        for cell in cells:
            # A long header may wrap, but never inside a word.
            need = max(min(_ems(cell.text), 8.0 * cell.span), *map(_ems, cell.text.split(" ")))
            extra = max(0.0, need - sum(ems[start : start + cell.span])) / cell.span
            ems[start : start + cell.span] = [room + extra for room in ems[start : start + cell.span]]
            start += cell.span
    return ems


class _Writer:
    """A document that holds one table, on a page turned sideways if the table needs it."""

    def __init__(self, grid: Grid) -> None:
        self.docx = import_extra("docx", "word")
        self.points = self.docx.shared.Pt
        self.grid = grid
        self.document = self.docx.Document()
        ems = _column_ems(grid)
        sizes = [(side - 2 * PAGE_MARGIN - 2 * MARGIN * len(ems)) / sum(ems) for side in PAGE]
        sideways = sizes[0] < 9
        self.size = max(SMALLEST_SIZE, min(SIZE, int(2 * sizes[sideways]) / 2))
        self.widths = [em * self.size + 2 * MARGIN for em in ems]
        self.tabs = [self._tab(index) for index in range(len(grid.columns))]
        self._set_page(sideways)
        if grid.caption:
            self._write(self.document.add_paragraph(), grid.caption, centred=True).space_after = self.points(
                6
            )
        self.table = self.document.add_table(0, len(ems))
        self.table.autofit = False
        self.table.alignment = self.docx.enum.table.WD_TABLE_ALIGNMENT.CENTER
        for column, room in zip(self.table.columns, self.widths, strict=True):
            column.width = self.points(room)

    def _tab(self, index: int) -> float:
        before, after = (self.size * room for room in _number_room(self.grid.column(index)))
        return (self.widths[index + 1] - 2 * MARGIN + before - after) / 2

    def _set_page(self, sideways: bool) -> None:
        page = self.document.sections[0]
        page.page_width, page.page_height = map(self.points, PAGE[::-1] if sideways else PAGE)
        page.orientation = self.docx.enum.section.WD_ORIENT(int(sideways))
        page.left_margin = page.right_margin = self.points(PAGE_MARGIN)
        style = self.document.styles["Normal"]
        style.font.name, style.font.size = "Times New Roman", self.points(self.size)
        style.paragraph_format.space_after, style.paragraph_format.line_spacing = self.points(1), 1
        self.document.core_properties.author = self.document.core_properties.comments = ""

    def _write(self, paragraph: Any, text: str, *, centred: bool = False, italic: bool = False) -> Any:
        paragraph.add_run(plain(text)).italic = italic or None
        if centred:
            paragraph.alignment = self.docx.enum.text.WD_ALIGN_PARAGRAPH.CENTER
        return paragraph.paragraph_format

    def _rule(self, cell: Any, side: str, weight: int) -> None:
        # python-docx has no interface for borders. A paragraph's stops short of its cell, like \cmidrule(lr).
        inset = side == "under"
        owner = cell.paragraphs[0]._p.get_or_add_pPr() if inset else cell._tc.get_or_add_tcPr()
        tag, qualified = "w:pBdr" if inset else "w:tcBorders", self.docx.oxml.ns.qn
        borders = owner.find(qualified(tag))
        if borders is None:
            borders = self.docx.oxml.OxmlElement(tag)
            owner.insert(0 if inset else len(owner), borders)
        line = {qualified("w:val"): "single", qualified("w:sz"): str(weight), qualified("w:space"): "1"}
        borders.append(self.docx.oxml.OxmlElement("w:bottom" if inset else f"w:{side}", line))

    def rule(self, row: Any, side: str, weight: int) -> None:
        """Draw a rule across the table."""
        for cell in {cell._tc: cell for cell in row.cells}.values():
            self._rule(cell, side, weight)
            space = "space_before" if side == "top" else "space_after"
            setattr(cell.paragraphs[0].paragraph_format, space, self.points(3))

    def header(self, level: int) -> Any:
        """Add a row of headers."""
        row, start = self.table.add_row(), 1
        targets = row.cells
        for cell in self.grid.header[level]:
            target = targets[start].merge(targets[start + cell.span - 1])
            self._write(target.paragraphs[0], cell.text, centred=True)
            if self.grid.underlined(level, cell):
                self._rule(target, "under", LIGHT)
            start += cell.span
        return row

    def across(self, text: str, rest: str = "") -> Any:
        """Add a row of one cell that starts in italics: a panel's title, or the notes."""
        row = self.table.add_row()
        paragraph = row.cells[0].merge(row.cells[-1]).paragraphs[0]
        self._write(paragraph, text, italic=True).space_before = self.points(3)
        if rest:
            self._write(paragraph, rest)
            for run in paragraph.runs:
                run.font.size = self.points(self.size - 1.5)
        return row

    def line(self, source: Row, gap: bool) -> Any:
        """Add a row of the body."""
        row = self.table.add_row()
        paragraphs = [cell.paragraphs[0] for cell in row.cells]
        self._write(paragraphs[0], source.stub).left_indent = self.points(self.size * source.indented)
        for paragraph, cell, tab in zip(paragraphs[1:], source.cells, self.tabs, strict=False):
            if cell.kind != "number":
                self._write(paragraph, cell.typeset, centred=True)
            elif re.search(r"\.\d", cell.text):
                # In a cell, a lone decimal tab stop aligns the text without a tab character.
                stops = self._write(paragraph, cell.typeset).tab_stops
                stops.add_tab_stop(self.points(tab), self.docx.enum.text.WD_TAB_ALIGNMENT.DECIMAL)
            else:
                # Without a decimal point, Word and LibreOffice disagree on where the tab falls.
                after = self.size * _ems(halves(cell.typeset)[1])
                layout = self._write(paragraph, cell.typeset)
                layout.alignment = self.docx.enum.text.WD_ALIGN_PARAGRAPH.RIGHT
                room = self.widths[paragraphs.index(paragraph)] - 2 * MARGIN
                layout.right_indent = self.points(max(0.0, room - tab - after))
        for paragraph in paragraphs if gap else ():
            paragraph.paragraph_format.space_before = self.points(3)
        return row


def save_word(grid: Grid, path: Path) -> None:
    """Write the table as a .docx file."""
    writer = _Writer(grid)
    groups = [[writer.header(level) for level in range(len(grid.header))]]
    for section in grid.sections:
        rows = [writer.across(section.title)] if section.title else []
        groups.append(rows + [writer.line(row, section.gap_before(i)) for i, row in enumerate(section.rows)])
    groups = [rows for rows in groups if rows]
    writer.rule(groups[0][0], "top", HEAVY)
    for rows in groups[1:]:
        writer.rule(rows[0], "top", LIGHT)
    writer.rule(groups[-1][-1], "bottom", HEAVY)
    if grid.notes:
        writer.across("Notes: ", " ".join(grid.notes))
    writer.document.save(str(path))
