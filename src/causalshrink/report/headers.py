"""The headers of a table's columns."""

import itertools

from causalshrink.report.arrange import Block, Key
from causalshrink.report.body import Style
from causalshrink.report.grid import Cell


def place_for_outcomes(blocks: list[Block], keys: list[Key], style: Style) -> str | None:
    """Outcomes head the columns, unless they differ and the user's own headers or panels lead."""
    cells = [(key, model.outcome) for block in blocks for key, model in block.models.items() if model.outcome]
    if blocks[0].row is not None or all(name in key or style.label(name) in key for key, name in cells):
        return None
    plain = len(blocks) == 1 and all(len(key) == 1 for key in keys)
    return "header" if plain or len({name for _, name in cells}) == 1 else "row"


def column_names(blocks: list[Block], keys: list[Key], style: Style, outcomes: bool) -> list[tuple[str, ...]]:
    """Each column's headers from the top. An unnamed result goes by its method."""
    known = {model.outcome for block in blocks for model in block.models.values() if model.outcome}
    common = known.pop() if len(known) == 1 else ""
    columns = []
    for key in keys:
        models = [block.models[key] for block in blocks if key in block.models]
        names = [name for name in key if isinstance(name, str)]
        if isinstance(key[-1], int):
            methods = {model.method for model in models}
            names.append(methods.pop() if len(methods) == 1 and blocks[0].row is None else "")
        above = (models[0].outcome or common) if outcomes else ""
        columns.append(tuple(style.label(name) for name in [above, *names]))
    depth = max(map(len, columns))
    columns = [names[:1] + ("",) * (depth - len(names)) + names[1:] for names in columns]
    used = [level for level in range(depth) if any(names[level] for names in columns)]
    return [tuple(names[level] for level in used) for names in columns]


def header_rows(columns: list[tuple[str, ...]], unmerged: int) -> list[list[Cell]]:
    """Header cells. Neighbours that share their names so far are merged, except in the last rows."""
    depth = len(columns[0])
    return [
        [
            Cell(names[-1], span=len(list(group)))
            for names, group in itertools.groupby(columns, key=lambda names: names[: level + 1])
        ]
        if level < depth - unmerged
        else [Cell(names[level]) for names in columns]
        for level in range(depth)
    ]
