"""Formula right-hand sides: formulaic parses them and evaluates their Python."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalshrink.errors import InputError
from causalshrink.sample.frames import (
    as_labels,
    as_numbers,
    check_column,
    column,
    has_column,
    is_text,
    is_time,
)

MAX_PRODUCTS = 250_000
"""The most products of terms that the parser may be asked to form."""


@dataclass(frozen=True)
class Part:
    """One factor of a term: a column, a column read as categories, or a Python expression."""

    name: str
    variables: tuple[Hashable, ...]
    kind: str = "column"

    @classmethod
    def lookup(cls, name: Hashable) -> Part:
        """A column by its name, which is never evaluated."""
        return cls(str(name), (name,))

    def evaluate(self, frame: pd.DataFrame, state: dict[str, Any], role: str) -> pd.Series | pd.DataFrame:
        """The part's values. `state` keeps what transforms such as `poly` learn from the first data."""
        if self.kind != "python":
            return column(frame, self.variables[0])
        from formulaic.transforms import TRANSFORMS
        from formulaic.utils.stateful_transforms import stateful_eval

        inputs = {str(name): _for_arithmetic(column(frame, name), role) for name in self.variables}
        names = {**TRANSFORMS, "C": _categories, "Q": inputs.__getitem__, **inputs}
        try:
            with np.errstate(all="ignore"):
                values = _as_pandas(stateful_eval(self.name, names, None, state, None), self.name)
        except Exception as error:
            text = [repr(name) for name, values in inputs.items() if is_text(values)]
            hint = f"These columns are text: {', '.join(text)}." if text else "It may use columns and np."
            raise InputError(f"{role}= could not evaluate {self.name!r}: {error}. {hint}") from error
        if len(values) != len(frame):
            raise InputError(f"{role}= term {self.name!r} must give one value for each row of the data.")
        return values


Term = tuple[Part, ...]


def _for_arithmetic(values: pd.Series, role: str) -> pd.Series:
    """Float64 before any arithmetic, so that small integer types cannot overflow."""
    if is_text(values) or is_time(values):
        return values.reset_index(drop=True)
    return pd.Series(as_numbers(values, f"{role}= column {values.name!r}"), name=values.name, copy=True)


def _categories(values: Any, contrasts: Any = None, *, levels: Any = None) -> pd.Series:
    """C(...). Only the base level is read from a contrast, since penalised factors keep every level."""
    from formulaic.transforms.contrasts import TreatmentContrasts

    order = list(as_labels(pd.Series(values))[1] if levels is None else levels)
    if contrasts is not None and type(contrasts) is not TreatmentContrasts:
        raise ValueError("only treatment contrasts, such as contr.treatment('base'), are supported")
    if contrasts is not None and contrasts.base in order:
        order.sort(key=lambda level: level != contrasts.base)
    elif contrasts is not None and isinstance(contrasts.base, str | int | float) and levels is not None:
        raise ValueError(f"the base level {contrasts.base!r} is not among the levels")
    return pd.Series(pd.Categorical.from_codes(pd.Index(order).get_indexer(values), order))


def _as_pandas(values: Any, name: str) -> pd.Series | pd.DataFrame:
    metadata = getattr(values, "__formulaic_metadata__", None)
    values = getattr(values, "__wrapped__", values)
    if isinstance(values, dict):
        dropped = metadata.drop_field if metadata and metadata.spans_intercept else None
        return pd.DataFrame({key: np.asarray(each) for key, each in values.items() if key != dropped})
    if np.ndim(values) == 2:
        return pd.DataFrame(values, columns=metadata.column_names if metadata else None)
    return pd.Series(values).rename(name)


def uses_dot(text: str) -> bool:
    """Whether a formula has the operator `.`, as against a dot in a name or a number."""
    return bool(re.search(r"(?<![\w)\]`'\"])\.(?!\w)", re.sub(r"`[^`]*`", "x", text)))


def parse(text: str, frame: pd.DataFrame, role: str, free: Sequence[Hashable] = ()) -> list[Term]:
    """The terms of a formula, in formulaic's order. `free` is what `.` stands for."""
    if text.strip() == ".":
        return [(Part.lookup(name),) for name in free]
    if re.fullmatch(r"[^\W\d][\w. ]*", text.strip()):
        check_column(frame, text.strip(), role)
    from formulaic import SimpleFormula
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    labels = {str(name): name for name in frame.columns}
    context = {"__formulaic_variables_available__": [str(name) for name in free]}
    flags = DefaultFormulaParser.FeatureFlags.NONE
    try:
        parser = DefaultFormulaParser(feature_flags=flags)
        _count_terms(parser.get_ast(text), len(free), role)
        formula = SimpleFormula(list(parser.get_terms(text, context=context).root))
    except (FormulaicError, SyntaxError) as error:
        raise InputError(
            f"{role}={text!r} is neither a column nor a formula right-hand side: "
            f"{str(error).splitlines()[0]} Put backticks round names with spaces or symbols."
        ) from error
    if not any(str(term) == "1" for term in formula):
        raise InputError(
            f"{role}={text!r} removes the intercept, which is always included; drop the 0 or -1."
        )
    parts: dict[str, Part] = {}
    for factor in (factor for term in formula if str(term) != "1" for factor in term.factors):
        if factor.expr not in parts:
            parts[factor.expr] = _part(factor, frame, labels, role)
    return [tuple(parts[factor.expr] for factor in term.factors) for term in formula if str(term) != "1"]


def _part(factor: Any, frame: pd.DataFrame, labels: dict[str, Hashable], role: str) -> Part:
    from formulaic.transforms import TRANSFORMS
    from formulaic.utils.variables import get_required_variables

    if factor.eval_method.value == "literal":
        raise InputError(f"{role}= multiplies a term by {factor.expr}; write arithmetic inside I(...).")
    simple = re.fullmatch(r"C\((?:`([^`]+)`|(\w+))\)", factor.expr)
    if simple or factor.eval_method.value == "lookup":
        name = (simple[1] or simple[2]) if simple else factor.expr
        check_column(frame, labels.get(name, name), role)
        return Part(factor.expr, (labels.get(name, name),), "categories" if simple else "column")
    names: set[Hashable] = set(re.findall(r"""\bQ\(['"](.+?)['"]\)""", factor.expr))
    for variable in get_required_variables(factor.expr):
        whole = f"`{variable}`" in factor.expr
        name = str(variable if whole else variable.root)
        called = {role.value for role in variable.roles} == {"callable"} and name == variable
        if not called and (has_column(frame, name) or name not in TRANSFORMS):
            names.add(name)
    for used in names:
        check_column(frame, used, role)
    return Part(factor.expr, tuple(sorted(names, key=str)), "python")


def _count_terms(node: Any, free: int, role: str) -> float:
    """Bound the parser's work from the syntax tree, before it multiplies anything out."""
    if not hasattr(node, "operator"):
        return 1
    symbol, counts = node.operator.symbol, [_count_terms(child, free, role) for child in node.args]
    count: float = sum(counts)
    if symbol == ".":
        count = free
    elif symbol in ("**", "^") and str(getattr(node.args[1], "token", "")).isdigit():
        count = float(max(counts[0], 1.1)) ** min(int(node.args[1].token), 200 if counts[0] < 2 else 30)
    elif symbol in (":", "*", "/", "in"):
        count = counts[0] * counts[1] + (0 if symbol == ":" else count)
    if count > MAX_PRODUCTS:
        raise InputError(
            f"{role}= multiplies out to about {count:,.0f} products of terms, past the limit of "
            f"{MAX_PRODUCTS:,}. Lower the power or interact fewer variables."
        )
    return count
