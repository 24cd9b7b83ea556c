"""From a formula right-hand side to its terms, by way of formulaic's parser."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import pandas as pd

from causalshrink.errors import InputError
from causalshrink.sample.formula import Part, Term
from causalshrink.sample.frames import (
    check_column,
    has_column,
)
from causalshrink.sample.syntax import (
    check_tree,
    join_sum,
    names_read,
    protect_names,
    protected,
    restore_names,
)


def parse(text: str, frame: pd.DataFrame, role: str, free: Sequence[Hashable] = ()) -> list[Term]:
    """The terms of a formula, in formulaic's order. `free` is what `.` stands for."""
    if text.strip() == ".":
        return [(Part.lookup(name),) for name in free]
    if re.fullmatch(r"[^\W\d][\w. ]*", text.strip()):
        check_column(frame, text.strip(), role)
    labels = {str(name): name for name in frame.columns.tolist()}
    summands = dict.fromkeys(piece.strip() for piece in text.split("+"))
    if frame.columns.is_unique and all(name.isidentifier() and name in labels for name in summands):
        return [(Part.lookup(labels[name]),) for name in summands]
    terms = _expand(text, role, labels, free)
    factors = {factor.expr: factor for term in terms for factor in term}
    parts = {key: _part(factor, frame, labels, role) for key, factor in factors.items()}
    return [tuple(parts[factor.expr] for factor in term) for term in terms]


def _expand(text: str, role: str, labels: dict[str, Hashable], free: Sequence[Hashable]) -> list[Any]:
    """formulaic's factors for each term but the intercept."""
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    context: dict[str, Any] = {
        "__formulaic_variables_available__": [protected(str(name)) for name in free],
        "__formulaic_variables_used_lhs__": [],
    }
    parser = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.NONE)
    try:
        tree = parser.get_ast(protect_names(text, labels), context=context)
        check_tree(tree, role, labels, context, len(free))
        terms = parser.get_terms_from_ast(join_sum(tree), context=context).root
    except (FormulaicError, SyntaxError) as error:
        raise InputError(
            f"{role}={text!r} is neither a column nor a formula right-hand side: "
            f"{restore_names(str(error)).splitlines()[0]} Put backticks round names with spaces or symbols."
        ) from error
    # A stable sort by degree is formulaic's order, and puts the intercept first.
    terms = sorted(terms, key=lambda term: term.degree)
    if not terms or str(terms[0]) != "1":
        raise InputError(
            f"{role}={text!r} removes the intercept, which is always included; drop the 0 or -1."
        )
    return [term.factors for term in terms[1:]]


def _part(factor: Any, frame: pd.DataFrame, labels: dict[str, Hashable], role: str) -> Part:
    from formulaic.transforms import TRANSFORMS

    text = restore_names(factor.expr)
    if factor.eval_method.value == "literal":
        raise InputError(f"{role}= multiplies a term by {text}; write arithmetic inside I(...).")
    simple = re.fullmatch(r"C\((?:`([^`]+)`|(\w+))\)", text)
    if simple or factor.eval_method.value == "lookup":
        name = (simple[1] or simple[2]) if simple else text
        check_column(frame, labels.get(name, name), role)
        return Part(text, (labels.get(name, name),), "categories" if simple else "column")
    known = (*TRANSFORMS, "int", "float", "bool", "str")
    names = [
        labels.get(name, name)
        for name in sorted(names_read(text))
        if has_column(frame, name) or name not in known or f"`{name}`" in text
    ]
    for used in names:
        check_column(frame, used, role)
    return Part(text, tuple(names), "python")
