"""Tables as data frames and CSV files."""

import csv
import io
import math

import pandas as pd

from causalshrink.report.grid import Grid
from causalshrink.report.markup import joined, spreadsheet


def _columns(grid: Grid) -> list[str]:
    return [str(joined(names, " / ")).replace(" / (", " (") for names in grid.columns]


def printed_frame(grid: Grid) -> pd.DataFrame:
    """The entries as they are printed, with the first column as the index."""
    labels, lines, blank = [], [], [""] * len(grid.columns)
    for section in grid.sections:
        if section.title:
            labels.append(str(section.title))
            lines.append(blank)
        for row in section.rows:
            labels.append(str(row.stub))
            lines.append([str(cell.text) for cell in row.cells] or blank)
    return pd.DataFrame(lines, index=labels, columns=_columns(grid))


def numeric_frame(grid: Grid) -> pd.DataFrame:
    """The figures at full precision, indexed by panel and estimator (where used), term and statistic."""
    index, lines = [], []
    for section in grid.sections:
        for row in section.rows:
            for name in dict.fromkeys(name for cell in row.cells for name in cell.values):
                index.append((str(section.title or ""), str(row.group), str(row.label), name))
                lines.append([cell.values.get(name, math.nan) for cell in row.cells])
    labels = pd.DataFrame(index, columns=["panel", "estimator", "term", "statistic"])
    labels = labels.drop(columns=[name for name in ("panel", "estimator") if (labels[name] == "").all()])
    return pd.DataFrame(lines, index=pd.MultiIndex.from_frame(labels), columns=_columns(grid), dtype=object)


def to_csv(grid: Grid) -> str:
    """The numeric frame. Spreadsheets would read a printed "(0.034)" as a negative number."""
    frame = numeric_frame(grid)
    lines = [
        [*frame.index.names, *frame.columns],
        *([*index, *values] for index, *values in frame.itertuples()),
    ]
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows([map(_field, line) for line in lines])
    return buffer.getvalue()


def _field(value: object) -> object:
    if isinstance(value, float) and not math.isfinite(value):
        value = "" if math.isnan(value) else str(value)
    return spreadsheet(value) if isinstance(value, str) else value
