"""Which coefficients a table or plot shows, in what order and under what labels."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from causalshrink.errors import CausalShrinkWarning, InputError, listing, suggestion, warn
from causalshrink.report.arrange import Block
from causalshrink.report.markup import as_text
from causalshrink.report.models import UNNAMED

Pattern = str | re.Pattern[str]
Patterns = Pattern | Iterable[Pattern] | None
INTERCEPT = "Intercept"


def matching(argument: str, patterns: Patterns, names: list[str]) -> list[str]:
    """The names that the patterns pick, in the patterns' order."""
    if patterns is None:
        return []
    picked: list[str] = []
    for pattern in (
        patterns if isinstance(patterns, Iterable) and not isinstance(patterns, str) else [patterns]
    ):
        if isinstance(pattern, re.Pattern):
            found = list(filter(pattern.search, names))
        elif str(pattern) in names:
            found = [str(pattern)]
        else:
            found = [name for name in names if _fits(name, str(pattern).split("*"))]
        if not found:
            raise InputError(
                f"{argument}={pattern!r} matches nothing; the names are {listing(names)}."
                + suggestion(pattern, names)
            )
        picked += found
    return list(dict.fromkeys(picked))


def _fits(name: str, pieces: list[str]) -> bool:
    # fnmatch would read the brackets in a name such as C(state)[T.2] as a set of characters.
    return re.fullmatch(".*".join(map(re.escape, pieces)), name, re.DOTALL) is not None


def checked_mapping(argument: str, value: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """An optional dict argument, empty if it was left out."""
    if value is not None and not isinstance(value, Mapping):
        raise InputError(f"{argument} is a {type(value).__name__}; give a dict.")
    return value or {}


def checked_labels(labels: Mapping[str, str] | None) -> dict[str, str]:
    """The `labels` argument, with names and labels as text."""
    return {str(name): as_text(label) for name, label in checked_mapping("labels", labels).items()}


def warn_of_unused(labels: Mapping[str, str], blocks: list[Block], others: Iterable[str] = ()) -> None:
    """Warn of labels for names that no result has. One dict may serve many tables, so this is no error."""
    known: set[object] = {*others, *(name for block in blocks for name in (block.panel, block.row))}
    for key, model in (pair for block in blocks for pair in block.models.items()):
        known |= {*key, model.method, model.outcome, model.weights, *model.absorbed, *model.coefficients}
    names = {name for name in known if isinstance(name, str)} | {*_spellings(blocks).values()}
    if unused := [name for name in labels if name not in names]:
        warn(
            f"labels= has names that match nothing in these results: {listing(map(repr, unused))}."
            + suggestion(unused[0], sorted(names)),
            CausalShrinkWarning,
        )


def _spellings(blocks: list[Block]) -> dict[str, str]:
    """Each coefficient's name, and ours for the same thing: `g[T.b]` is `g[b]` if a fit of ours has that."""
    models = [model for block in blocks for model in block.models.values()]
    ours = {name for model in models if model.ours for name in model.coefficients}
    spellings = {}
    for model in models:
        for name in model.coefficients:
            plain = INTERCEPT if name == "const" else name.replace("[T.True]", "").replace("[T.", "[")
            same = (plain in ours or plain == INTERCEPT) and plain not in model.coefficients
            spellings[name] = plain if same else name
    return {
        name: spellings[name]
        for name in sorted(spellings, key=lambda n: spellings[n] == INTERCEPT)
        if name != UNNAMED
    }


def choose_terms(
    blocks: list[Block], keep: Patterns, drop: Patterns, order: Patterns, labels: Mapping[str, str]
) -> tuple[list[Block], list[str]]:
    """Keep, drop and relabel the coefficients. Returns the new blocks, and the labels in order."""
    if not any(model.coefficients for block in blocks for model in block.models.values()):
        raise InputError("results have no coefficients to show; give a model with at least one regressor.")
    spellings = _spellings(blocks)
    names = list(spellings)

    def picked(argument: str, patterns: Patterns) -> list[str]:
        return [spellings[name] for name in matching(argument, patterns, names)]

    kept = list(spellings.values()) if keep is None else picked("keep", keep)
    shown = set(kept) - set(picked("drop", drop))
    if names and not shown:
        raise InputError(f"keep= and drop= leave no coefficient to show; the names are {listing(names)}.")
    labels = {**{spellings[name]: labels[name] for name in names if name in labels}, **labels}
    label = {
        name: labels.get(name, labels.get(term, term)) for name, term in spellings.items() if term in shown
    }
    place = {term: k for k, term in enumerate(dict.fromkeys(picked("order", order) + kept))}
    terms = [label[name] for name in sorted(label, key=lambda name: place[spellings[name]])]
    return [_relabel(block, label) for block in blocks], list(dict.fromkeys([*terms, "Estimate"]))


def _relabel(block: Block, label: dict[str, str]) -> Block:
    terms = [[label[name] for name in m.coefficients if name in label] for m in block.models.values()]
    beside = list(dict.fromkeys(term for model in terms for term in model))
    if any(UNNAMED in model.coefficients for model in block.models.values()):
        # In a row of estimators the outcomes may each have their own treatment.
        if len(beside) > 1 and (block.row is None or max(map(len, terms)) > 1):
            raise InputError(
                f"A published figure has no name and could belong to {listing(beside)}. "
                "Give cs.published(..., name=), or keep= one coefficient."
            )
        label = {**label, UNNAMED: beside[0] if beside else "Estimate"}
    models = {}
    for key, model in block.models.items():
        shown = [(label[name], value) for name, value in model.coefficients.items() if name in label]
        if len(dict(shown)) < len(shown):
            raise InputError("labels gives two coefficients of one model the same label; make them differ.")
        models[key] = replace(model, coefficients=dict(shown))
    return replace(block, models=models)
