"""Regression tables for a paper."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from causalshrink.checks import check_choice, check_count, check_number
from causalshrink.errors import InputError
from causalshrink.report import arrange, body, headers
from causalshrink.report.arrange import Block
from causalshrink.report.formats import frame, latex, text, web, word
from causalshrink.report.grid import Grid
from causalshrink.report.markup import as_text, joined
from causalshrink.report.notes import automatic_notes
from causalshrink.report.terms import Patterns, checked_labels, checked_mapping, choose_terms, warn_of_unused

STARS = (0.1, 0.05, 0.01)
MOST_DIGITS = 17


@dataclass(frozen=True, repr=False)
class Table:
    """A finished table, made by `table`. It prints as text and displays as HTML in a notebook."""

    _grid: Grid

    def to_latex(self, *, floating: bool | None = None) -> str:
        """LaTeX that needs only booktabs.

        `floating=True` gives a `table` float and `False` a fragment to input inside your own. By default
        the table floats if it has a caption or a label.
        """
        check_choice("floating", floating, (None, True, False))
        if floating is None:
            floating = bool(self._grid.caption or self._grid.label)
        return latex.to_latex(self._grid, floating)

    def to_html(self) -> str:
        """An HTML table with its style sheet."""
        return web.to_html(self._grid)

    def to_markdown(self) -> str:
        """A Markdown pipe table."""
        return text.to_markdown(self._grid)

    def to_frame(self, *, formatted: bool = True) -> pd.DataFrame:
        """The entries as printed or, with `formatted=False`, as numbers at full precision."""
        check_choice("formatted", formatted, (True, False))
        return frame.printed_frame(self._grid) if formatted else frame.numeric_frame(self._grid)

    def to_csv(self) -> str:
        """The numbers at full precision, one statistic a line."""
        return frame.to_csv(self._grid)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a .tex, .html, .md, .txt, .csv or .docx file, making its folder if need be."""
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"path is a {type(path).__name__}; give a file's name, such as 'table.tex'.")
        target = Path(path).expanduser()
        writers = {
            ".tex": self.to_latex,
            ".html": lambda: web.to_page(self._grid),
            ".md": self.to_markdown,
            ".txt": lambda: f"{self}\n",
            ".csv": self.to_csv,
        }
        suffix = target.suffix.lower()
        check_choice("path's suffix", suffix, [*writers, ".docx"])
        target.parent.mkdir(parents=True, exist_ok=True)
        if suffix == ".docx":
            word.save_word(self._grid, target)
        else:
            content = writers[suffix]()
            # Excel reads a CSV file as UTF-8 only if it starts with the byte order mark.
            marked = suffix == ".csv" and not content.isascii()
            target.write_text(content, encoding="utf-8-sig" if marked else "utf-8")
        return target

    def __repr__(self) -> str:
        return text.to_text(self._grid)

    def _repr_html_(self) -> str:
        return self.to_html()


def table(
    results: Any = None,
    *,
    panels: Mapping[str, Any] | None = None,
    layout: Literal["columns", "rows"] = "columns",
    first_stage: bool = False,
    keep: Patterns = None,
    drop: Patterns = None,
    order: Patterns = None,
    labels: Mapping[str, str] | None = None,
    show: str | Iterable[str] = "se",
    alpha: float = 0.05,
    stars: bool | Iterable[float] = False,
    digits: int | None = None,
    statistics: Patterns = None,
    rows: Mapping[str, Any] | None = None,
    numbers: bool = True,
    notes: str | Iterable[str] = (),
    auto_notes: bool = True,
    caption: str | None = None,
    label: str | None = None,
) -> Table:
    """Set results side by side in a table for a paper.

    Parameters
    ----------
    results : One result, a list, or a dict by name, from causalshrink, statsmodels, linearmodels, pyfixest
        or `published`. A dict of dicts or of lists gives spanning headers, as do tuples for names.
    panels : In place of `results`, such a collection for each panel's title. Columns are matched by name,
        or by position in lists, where None leaves a gap.
    layout : With "rows", the outermost names are rows (estimators) and the inner ones columns (outcomes).
        Methods and outcomes stand in for names that are not given.
    first_stage : Put IV results' first stages in a panel above their second stages.
    keep, drop, order : Coefficients to show (in this order), to leave out, and to put first. Each is a name,
        a name with `*` for any text, a compiled regular expression, or a list of these.
    labels : What to print for the name of a coefficient, outcome, fixed effect, model or statistic.
        Coefficients of different models that get the same label share a row. Unknown names get a warning.
    show : What goes under an estimate: "se", "ci", "p", or a list of them.
    alpha : Intervals have level 1 − alpha.
    stars : True for stars at 0.1, 0.05 and 0.01, or your own levels.
    digits : Decimals for estimates, standard errors and intervals. By default they suit each estimate's size.
    statistics : Which rows go beneath the coefficients, picked by their names as in `keep`, such as
        `["Observations", "* fixed effects"]`. By default, all that the results have.
    rows : Your own rows, by label: a value for each column, a dict by column name, or one value for all.
    numbers : Whether the columns are numbered.
    notes : Sentences to add to the notes.
    auto_notes : Whether the notes start with a description of the entries and covariances.
    caption, label : The title, and the key for cross-references. Either makes the LaTeX a float.

    Returns
    -------
    Table
        All text is escaped for each format, unless it is given as `Raw`.
    """
    check_number("alpha", alpha, 0, 1, strict=True)
    for name, flag in (("first_stage", first_stage), ("numbers", numbers), ("auto_notes", auto_notes)):
        check_choice(name, flag, (True, False))
    if label is not None and not re.fullmatch(r"[A-Za-z0-9:._/+-]+", str(label)):
        raise InputError(f"label={label!r} cannot be a LaTeX key; use letters, digits and : . _ / + - only.")
    style = _style(show, stars, digits, checked_labels(labels))
    blocks = _blocks(results, panels, layout, first_stage, alpha)
    warn_of_unused(style.labels, blocks, body.statistic_names(blocks)[2])
    blocks, terms = choose_terms(blocks, keep, drop, order, style.labels)
    keys = arrange.column_keys(blocks)

    outcomes = headers.place_for_outcomes(blocks, keys, style)
    names = headers.column_names(blocks, keys, style, outcomes == "header")
    if numbers:
        names = [(*column, f"({number})") for number, column in enumerate(names, 1)]
    *sections, foot = body.sections(blocks, keys, terms, style, statistics, outcomes == "row")
    foot = replace(foot, rows=body.custom_rows(checked_mapping("rows", rows), keys, digits) + foot.rows)
    references = [column[-1] if numbers else joined(column, " / ") for column in names]
    written = (
        automatic_notes(blocks, dict(zip(keys, references, strict=True)), style, alpha) if auto_notes else []
    )
    grid = Grid(
        header=headers.header_rows(names, unmerged=1 + numbers),
        columns=names,
        sections=[*sections, foot] if foot.rows else sections,
        notes=written + [as_text(note) for note in _several(notes)],
        caption=None if caption is None else as_text(caption),
        label=None if label is None else str(label),
    )
    return Table(grid)


def _several(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _style(show: Any, stars: Any, digits: int | None, labels: Mapping[str, str]) -> body.Style:
    shown = _several(show)
    for what in shown:
        check_choice("show", what, ("se", "ci", "p"))
    levels = (STARS if stars else ()) if isinstance(stars, bool | np.bool_) else _several(stars)
    if digits is not None:
        check_number("digits", check_count("digits", digits, 0), 0, MOST_DIGITS)
    return body.Style(
        show=tuple(dict.fromkeys(shown)),
        stars=tuple(sorted({check_number("stars", p, 0, 1, strict=True) for p in levels}, reverse=True)),
        digits=digits,
        labels=labels,
    )


def _blocks(results: Any, panels: Any, layout: str, first_stage: bool, alpha: float) -> list[Block]:
    check_choice("layout", layout, ("columns", "rows"))
    if (results is None) == (panels is None):
        raise InputError("Give either results or panels={title: results}, and not both.")
    if first_stage:
        if panels is not None or layout == "rows":
            raise InputError("first_stage=True makes its own two panels; leave out panels= and layout=.")
        return arrange.in_stages(results, alpha)
    place = arrange.in_rows if layout == "rows" else arrange.in_columns
    if not checked_mapping("panels", panels):
        return place(results, alpha)
    return [block for title, inner in panels.items() for block in place(inner, alpha, as_text(title))]
