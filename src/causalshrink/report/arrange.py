"""From lists and nested dicts of results to blocks of models in named columns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, ValuesView
from dataclasses import dataclass, replace
from typing import Any

from causalshrink.errors import InputError, listing
from causalshrink.report.markup import as_text
from causalshrink.report.models import FIRST_STAGE, Model
from causalshrink.report.readers import library, read

# A column's names, outermost first. An integer is the position of a result that was given no name.
Key = tuple[str | int, ...]


@dataclass(frozen=True)
class Block:
    """Models that stand side by side: a panel or, with estimators in rows, one row of a panel."""

    panel: str | None
    row: str | None
    models: dict[Key, Model]


def flatten(results: Any, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Each result with the names that lead to it. None leaves its place empty."""
    if library(results) == "pyfixest" and hasattr(results, "to_list"):
        results = results.to_list()
    if isinstance(results, Mapping):
        for name, inner in results.items():
            yield from flatten(inner, (*key, *map(as_text, name if isinstance(name, tuple) else [name])))
    elif isinstance(results, Sequence | Iterator | ValuesView) and not isinstance(results, str | bytes):
        for position, inner in enumerate(results):
            yield from flatten(inner, (*key, position))
    elif results is not None:
        yield key or (0,), results


def _unique(pairs: Iterable[tuple[Key, Any]]) -> dict[Key, Any]:
    found: dict[Key, Any] = {}
    for key, value in pairs:
        if key in found:
            raise InputError(f"Two results claim the place {listing(key)}; give them different names.")
        found[key] = value
    if not found:
        raise InputError("results is empty; give at least one fitted result.")
    return found


def in_columns(results: Any, alpha: float, panel: str | None = None) -> list[Block]:
    """One block, with a column for each result."""
    return [Block(panel, None, {key: read(fit, alpha) for key, fit in _unique(flatten(results)).items()})]


def in_rows(results: Any, alpha: float, panel: str | None = None) -> list[Block]:
    """A block for each outermost name. Methods and outcomes stand in for names not given."""
    rows: dict[str, list[tuple[Key, Model]]] = {}
    for place, model in in_columns(results, alpha)[0].models.items():
        row, key = place[0], place[1:]
        names = tuple(name for name in key if isinstance(name, str))
        column: Key = names or ((model.outcome,) if model.outcome else key or (0,))
        rows.setdefault(row if isinstance(row, str) else model.method, []).append((column, model))
    return [Block(panel, row, _unique(models)) for row, models in rows.items()]


def in_stages(results: Any, alpha: float) -> list[Block]:
    """First stages above second stages. A result without a first stage appears below only."""
    fits = _unique(flatten(results))
    second = {key: read(fit, alpha) for key, fit in fits.items()}
    first = {}
    for key, fit in fits.items():
        if (stage := _first_stage(fit)) is not None:
            # What describes the whole fit is the same in both stages, and so is printed once, at the foot.
            whole = {
                name: getattr(second[key], name) for name in ("method", "offered", "selection", "statistics")
            }
            first[key] = replace(read(stage, alpha), **whole)
    if not first:
        raise InputError(
            "first_stage=True, but no result has a first stage. Give IV results, or use panels=."
        )
    return [Block(FIRST_STAGE, None, first), Block("Second stage", None, second)]


def _first_stage(fit: Any) -> Any:
    if library(fit) == "pyfixest":
        return fit.first_stage.model if fit.model.is_iv else None
    stage = getattr(fit, "first_stage", None)
    if stage is None or library(fit) != "linearmodels":
        return stage
    stages = list(stage.individual.values())
    if len(stages) > 1:
        raise InputError("first_stage=True needs one endogenous regressor; build the stages with panels=.")
    return stages[0] if stages else None


def column_keys(blocks: list[Block]) -> list[Key]:
    """The columns in the order of the fullest block, with those under one header kept together."""
    fullest = sorted(blocks, key=lambda block: -len(block.models))
    keys = list(dict.fromkeys(key for block in fullest for key in block.models))
    if all(isinstance(name, int) for key in keys for name in key):
        return sorted(keys)
    first: dict[Key, int] = {}
    for key in keys:
        for depth in range(len(key)):
            first.setdefault(key[: depth + 1], len(first))
    return sorted(keys, key=lambda key: [first[key[: depth + 1]] for depth in range(len(key))])
