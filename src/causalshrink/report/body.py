"""The rows of a table: coefficients and the statistics beneath them."""

import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from causalshrink.errors import InputError, counted, listing
from causalshrink.report.arrange import Block, Key
from causalshrink.report.digits import statistic, suitable_decimals, written
from causalshrink.report.grid import Cell, Row, Section
from causalshrink.report.markup import as_text, compose
from causalshrink.report.models import Coefficient, Model
from causalshrink.report.terms import Patterns, matching
from causalshrink.results.summary import p_value

OUTCOME = "Dependent variable"


@dataclass(frozen=True, kw_only=True)
class Style:
    """The options of `table` that decide how an entry is written."""

    show: tuple[str, ...]
    stars: tuple[float, ...]
    digits: int | None
    labels: Mapping[str, str]

    def label(self, name: str) -> str:
        """The user's label for a name."""
        return self.labels.get(name, name)

    def brackets(self, what: str) -> str:
        """The pair that encloses "se", "ci" or "p"; no two of those shown share one."""
        if what == "p" and "se" in self.show:
            return "{}" if "ci" in self.show else "[]"
        return "[]" if what == "ci" else "()"


def coefficient_cells(entry: Coefficient | None, style: Style) -> list[Cell]:
    """The estimate, then each line that `show` asks for."""
    if entry is None:
        cells = []
    elif entry.unbounded is not None:
        described = entry.unbounded.describe(lambda end: _alone(end, style))
        cells = [Cell(described, "figures", values={"confidence_set": entry.unbounded.describe(str)})]
        cells = [Cell("not identified"), *cells] if style.show else cells
    elif math.isnan(entry.estimate):
        cells = [Cell("not estimated")]
    else:
        cells = _estimate_cells(entry, style)
    return cells + [Cell()] * (1 + len(style.show) - len(cells))


def _alone(value: float, style: Style) -> str:
    fixed = style.digits is not None
    return written(value, style.digits if fixed else suitable_decimals(value), fixed=fixed)


def _estimate_cells(entry: Coefficient, style: Style) -> list[Cell]:
    def write(value: float, printed: int | None) -> str:
        decimals = style.digits if printed is None else printed
        if decimals is None:
            return written(value, suitable_decimals(entry.estimate, entry.std_error))
        return written(value, decimals, fixed=True)

    places, error_places = entry.decimals
    stars = "*" * sum(entry.p_value < level for level in style.stars)
    values: dict[str, float | str] = {"estimate": entry.estimate}
    if style.stars and "p" not in style.show:
        values["p_value"] = entry.p_value
    cells = [Cell(write(entry.estimate, places) + stars, "number", values=values)]
    for what in style.show:
        if what == "se":
            text, values = write(entry.std_error, error_places), {"std_error": entry.std_error}
        elif what == "p":
            text, values = p_value(entry.p_value), {"p_value": entry.p_value}
        else:
            text = f"{write(entry.lower, places)}, {write(entry.upper, places)}"
            values = {"lower": entry.lower, "upper": entry.upper}
        cell = Cell(text.join(style.brackets(what)), "figures" if what == "ci" else "number", values=values)
        cells.append(Cell() if "nan" in text else cell)
    return cells


def value_cell(value: object, digits: int | None = None) -> Cell:
    """A cell for a statistic, or for an entry of the user's own row."""
    if hasattr(value, "dtype") and getattr(value, "ndim", None) == 0:
        value = value.item()  # type: ignore[attr-defined]
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return Cell()
    if isinstance(value, bool):
        value = "Yes" if value else "No"
    if isinstance(value, numbers.Real):
        return Cell(statistic(float(value), digits), "figures", values={"value": value})  # type: ignore[dict-item]
    return Cell(as_text(value), values={"value": as_text(value)})


def names_terms(blocks: list[Block], panel: str | None) -> bool:
    """Whether a panel's rows are named by coefficient; rows of estimators with one each need not be."""
    own = [block for block in blocks if block.panel == panel]
    return own[0].row is None or any(len(m.coefficients) > 1 for b in own for m in b.models.values())


def _coefficient_rows(
    block: Block, keys: list[Key], terms: list[str], style: Style, named: bool
) -> list[Row]:
    def lines(label: str, entries: list[Coefficient | None], group: str = "") -> list[Row]:
        cells = zip(*(coefficient_cells(entry, style) for entry in entries), strict=True)
        return [
            Row(label, list(line), "detail" if i else "entry", bool(group), group)
            for i, line in enumerate(cells)
        ]

    found = [block.models[key].coefficients if key in block.models else {} for key in keys]
    if block.row is not None and not named:
        return lines(style.label(block.row), [next(iter(entries.values()), None) for entries in found])
    group = "" if block.row is None else style.label(block.row)
    rows = [Row(group, [], "heading")] if group else []
    for term in terms:
        if any(term in entries for entries in found):
            rows += lines(term, [entries.get(term) for entries in found], group)
    return rows


def _facts(model: Model, effects: list[str], roles: list[str], style: Style) -> dict[str, object]:
    """A model's entry in each row beneath the coefficients, by the row's name."""
    facts: dict[str, object] = {OUTCOME: model.outcome and style.label(model.outcome)}
    if model.covariance is None:
        return facts | {"Observations": model.nobs}
    for role in roles:
        if role in model.selection:
            facts[f"{role.capitalize()} selected"] = "{:,} of {:,}".format(*model.selection[role])
        elif count := model.offered.get(role):
            facts[f"{role.capitalize()} selected"] = f"all {count:,}" if count > 1 else count
    facts |= {f"{effect} fixed effects": effect in model.absorbed for effect in effects}
    clusters = " and ".join(f"{count:,}" for count in model.clusters) if len(model.clusters) > 1 else None
    counts = {"Clusters": clusters or next(iter(model.clusters), None), "Observations": model.nobs}
    return facts | model.statistics | counts


def statistic_names(blocks: list[Block]) -> tuple[list[str], list[str], list[str]]:
    """The absorbed effects, the roles that a lasso chose from, and every row beneath the coefficients."""
    models = [model for block in blocks for model in block.models.values()]
    effects = list(dict.fromkeys(effect for model in models for effect in model.absorbed))
    roles = list(dict.fromkeys(role for model in models for role in model.selection))
    names = [OUTCOME, *(f"{name} fixed effects" for name in effects)]
    names += [f"{role.capitalize()} selected" for role in roles]
    names += dict.fromkeys(name for model in models for name in model.statistics)
    return effects, roles, [*names, "Clusters", "Observations"]


def sections(
    blocks: list[Block], keys: list[Key], terms: list[str], style: Style, statistics: Patterns, outcomes: bool
) -> list[Section]:
    """A section for each panel, then one for the statistics that all blocks share.

    A statistic that differs between the blocks of a column is shown in each block instead.
    """
    effects, roles, names = statistic_names(blocks)
    facts = [{key: _facts(m, effects, roles, style) for key, m in b.models.items()} for b in blocks]
    labels = {f"{name} fixed effects": compose(style.label(name), " fixed effects") for name in effects}
    labels |= style.labels
    names = names[0 if outcomes else 1 :] if statistics is None else matching("statistics", statistics, names)

    def row(name: str, values: Iterable[object]) -> list[Row]:
        cells = [value_cell(value) for value in values]
        if name.endswith("p-value"):
            cells = [replace(c, text=p_value(float(c.values["value"]))) if c.text else c for c in cells]
        return [Row(labels.get(name, name), cells)] if any(cell.text for cell in cells) else []

    shared = {name: _shared(name, blocks, facts, keys) for name in names}
    panels: dict[str | None, list[Row]] = {}
    for block, known in zip(blocks, facts, strict=True):
        rows = _coefficient_rows(block, keys, terms, style, names_terms(blocks, block.panel))
        group = "" if block.row is None else style.label(block.row)
        for name in (name for name in names if shared[name] is None):
            own = row(name, (known.get(key, {}).get(name) for key in keys))
            rows += [replace(line, indented=bool(group), group=group) for line in own]
        panels.setdefault(block.panel, []).extend(rows)
    foot = [line for name, values in shared.items() if values is not None for line in row(name, values)]
    titled = [Section(title and style.label(title), rows) for title, rows in panels.items()]
    return [*titled, Section(None, foot)]


def _shared(
    name: str, blocks: list[Block], facts: list[dict[Key, dict[str, object]]], keys: list[Key]
) -> list[object] | None:
    """Each column's one value of a statistic, or None if the blocks of some column disagree."""
    values = []
    for key in keys:
        seen = {
            known[key].get(name)
            for block, known in zip(blocks, facts, strict=True)
            if key in known and (block.models[key].covariance is not None or known[key].get(name) is not None)
        }
        if len(seen) > 1:
            return None
        values.append(next(iter(seen), None))
    return values


def custom_rows(rows: Mapping[str, object], keys: list[Key], digits: int | None) -> list[Row]:
    """The user's own rows: one value for all columns, a value a column, or values by column name."""
    made = []
    for label, values in rows.items():
        if isinstance(values, Mapping):
            values = _by_column(label, values, keys)
        elif isinstance(values, str) or not isinstance(values, Iterable):
            values = [values] * len(keys)
        cells = [value_cell(value, digits) for value in values]
        if len(cells) != len(keys):
            raise InputError(
                f"rows[{label!r}] has {counted(len(cells), 'value')} for {counted(len(keys), 'column')}; "
                "give one for each column, with None for a blank."
            )
        made.append(Row(as_text(label), cells))
    return made


def _by_column(label: str, values: Mapping[object, object], keys: list[Key]) -> list[object]:
    entries: list[object] = [None] * len(keys)
    for name, value in values.items():
        wanted = set(map(str, name if isinstance(name, tuple) else [name]))
        places = [place for place, key in enumerate(keys) if wanted <= set(key)]
        if not places:
            known = dict.fromkeys(part for key in keys for part in key if isinstance(part, str))
            raise InputError(f"rows[{label!r}] names the column {name!r}; the names are: {listing(known)}.")
        for place in places:
            entries[place] = value
    return entries
