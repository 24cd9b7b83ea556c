"""Tables in LaTeX that need booktabs and nothing else."""

import re

from causalshrink.report.grid import Cell, Grid, Row, padding
from causalshrink.report.markup import escape


def _code(text: str) -> str:
    return escape(text, "latex")


def _figures(text: str) -> str:
    """Typeset numbers, with stars raised and no space round the sign of a power of ten."""
    code = _code("." + text)[1:]  # The full stop keeps a leading star or bracket from being braced.
    return re.sub(r"\*+", r"$^{\g<0>}$", code).replace(r"$\times$", r"${\times}$")


def _phantom(text: str) -> str:
    return rf"\phantom{{{_figures(text)}}}" if text else ""


def _entry(cell: Cell, pads: dict[str, tuple[str, str]]) -> str:
    if cell.kind == "text":
        return _code(cell.text)
    before, after = pads[cell.text] if cell.kind == "number" else ("", "")
    return _phantom(before) + _figures(cell.typeset) + _phantom(after)


def _header(grid: Grid) -> list[str]:
    lines = []
    for level, cells in enumerate(grid.header):
        names, rules, start = [""], "", 2
        for cell in cells:
            code = _code(cell.text)
            names.append(code if cell.span == 1 else rf"\multicolumn{{{cell.span}}}{{c}}{{{code}}}")
            if grid.underlined(level, cell):
                rules += rf"\cmidrule(lr){{{start}-{start + cell.span - 1}}}"
            start += cell.span
        lines += [" & ".join(names) + r" \\", *([rules] if rules else [])]
    return lines


def _tabular(grid: Grid) -> list[str]:
    count = len(grid.columns)
    pads = [padding(grid.column(index)) for index in range(count)]

    def line(row: Row) -> str:
        stub = (r"\quad " if row.indented and row.stub else "") + _code(row.stub)
        entries = map(_entry, row.cells or [Cell()] * count, pads, strict=True)
        return " & ".join([stub, *entries]) + r" \\"

    lines = [rf"\begin{{tabular}}{{l{'c' * count}}}", r"\toprule", *_header(grid)]
    for section in grid.sections:
        lines.append(r"\midrule")
        if section.title:
            lines.append(rf"\multicolumn{{{count + 1}}}{{l}}{{\textit{{{_code(section.title)}}}}} \\[2pt]")
        for index, row in enumerate(section.rows):
            lines += [r"\addlinespace[3pt]"] * section.gap_before(index) + [line(row)]
    return [*lines, r"\bottomrule", r"\end{tabular}"]


def _with_notes(tabular: list[str], notes: list[str]) -> list[str]:
    """Measure the table in a scratch box, so that the notes wrap to its width."""
    return [
        r"\begingroup",
        r"\setbox0=\hbox{%",
        *tabular[:-1],
        tabular[-1] + "}%",
        r"\noindent\begin{minipage}{\ifdim\wd0<0.4\linewidth 0.4\linewidth\else\wd0\fi}",
        r"\centerline{\copy0}\smallskip",
        r"\footnotesize\sloppy\textit{Notes:}",
        *map(_code, notes),
        r"\end{minipage}%",
        r"\endgroup",
    ]


def to_latex(grid: Grid, floating: bool) -> str:
    """The table as a fragment to input, or inside a `table` float with its caption and label."""
    lines = _with_notes(_tabular(grid), grid.notes) if grid.notes else _tabular(grid)
    if floating:
        caption = [rf"\caption{{{_code(grid.caption or '')}}}"] if grid.caption or grid.label else []
        label = [rf"\label{{{grid.label}}}"] if grid.label else []
        lines = [
            r"\begin{table}[htbp]",
            r"\centering",
            *caption,
            *label,
            r"\smallskip",
            *lines,
            r"\end{table}",
        ]
    return "\n".join([r"% Needs \usepackage{booktabs}.", *lines]) + "\n"
