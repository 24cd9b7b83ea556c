"""Tables in HTML, for a page or a notebook."""

from causalshrink.report.grid import Cell, Grid, Row, padding
from causalshrink.report.markup import escape

# The hidden text that aligns decimal points is generated content, so it is not copied with the table.
_STYLE = """<style>
table.causalshrink { border-collapse: collapse; border: none; margin: 1em auto; table-layout: auto;
  font: 11pt/1.25 "Times New Roman", Times, serif; font-variant-numeric: lining-nums tabular-nums; }
table.causalshrink caption { caption-side: top; text-align: center; padding: 0.4em; color: inherit; }
table.causalshrink tr { background: none !important; }
table.causalshrink th, table.causalshrink td { border: none; padding: 0.1em 0.7em; font-weight: normal;
  text-align: center; white-space: nowrap; }
table.causalshrink tbody th { text-align: left; }
table.causalshrink thead { border-top: 2px solid; }
table.causalshrink tbody { border-top: 1px solid; }
table.causalshrink tbody:last-of-type { border-bottom: 2px solid; }
table.causalshrink tr:first-child > *, table.causalshrink tr.gap > * { padding-top: 0.4em; }
table.causalshrink tr:last-child > * { padding-bottom: 0.4em; }
table.causalshrink th.panel { font-style: italic; }
table.causalshrink th.indented { padding-left: 1.7em; }
table.causalshrink th.spanning div { border-bottom: 1px solid; padding-bottom: 0.15em; }
table.causalshrink td::before { content: attr(data-before); visibility: hidden; }
table.causalshrink td::after { content: attr(data-after); visibility: hidden; }
table.causalshrink tfoot td { font-size: 9pt; text-align: left; white-space: normal; }
table.causalshrink tfoot div { width: 0; min-width: 100%; }
</style>"""


def _code(text: str) -> str:
    return escape(text, "html")


def _entry(cell: Cell, pads: dict[str, tuple[str, str]]) -> str:
    sides = zip(("before", "after"), pads[cell.text], strict=True) if cell.kind == "number" else ()
    hidden = "".join(f' data-{side}="{_code(text)}"' for side, text in sides if text)
    return f"<td{hidden}>{_code(cell.typeset)}</td>"


def _heading(cell: Cell, underlined: bool) -> str:
    span = f' colspan="{cell.span}"' if cell.span > 1 else ""
    if underlined:
        return f'<th scope="col"{span} class="spanning"><div>{_code(cell.text)}</div></th>'
    return f'<th scope="col"{span}>{_code(cell.text)}</th>'


def to_html(grid: Grid) -> str:
    """The table with its style sheet, as a fragment."""
    count = len(grid.columns)
    pads = [padding(grid.column(index)) for index in range(count)]

    def line(row: Row, gap: bool) -> str:
        opening = '<tr class="gap">' if gap else "<tr>"
        indent = ' class="indented"' if row.indented else ""
        entries = "".join(map(_entry, row.cells or [Cell()] * count, pads, strict=True))
        return f'{opening}<th scope="row"{indent}>{_code(row.stub)}</th>{entries}</tr>'

    # The last two classes keep a notebook's MathJax away from dollar signs in names.
    anchor = f' id="{_code(grid.label)}"' if grid.label else ""
    lines = [_STYLE, f'<table{anchor} class="causalshrink tex2jax_ignore mathjax_ignore">']
    lines += [f"<caption>{_code(grid.caption)}</caption>", "<thead>"] if grid.caption else ["<thead>"]
    for level, cells in enumerate(grid.header):
        lines.append(f"<tr><td></td>{''.join(_heading(c, grid.underlined(level, c)) for c in cells)}</tr>")
    lines.append("</thead>")
    for section in grid.sections:
        lines.append("<tbody>")
        if section.title:
            lines.append(f'<tr><th colspan="{count + 1}" class="panel">{_code(section.title)}</th></tr>')
        lines += [*(line(row, section.gap_before(i)) for i, row in enumerate(section.rows)), "</tbody>"]
    if grid.notes:
        notes = " ".join(map(_code, grid.notes))
        lines.append(
            f'<tfoot><tr><td colspan="{count + 1}"><div><i>Notes:</i> {notes}</div></td></tr></tfoot>'
        )
    return "\n".join([*lines, "</table>"]) + "\n"


def to_page(grid: Grid) -> str:
    """A whole page, which tells the browser its encoding."""
    title = _code(str(grid.caption or "Table"))
    head = f'<head><meta charset="utf-8"><title>{title}</title></head>'
    return f"<!DOCTYPE html>\n<html>\n{head}\n<body>\n{to_html(grid)}</body>\n</html>\n"
