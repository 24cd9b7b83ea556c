"""Checks on a formula's text and syntax tree, made before formulaic multiplies it out."""

import re
from collections.abc import Collection
from typing import Any

from causalshrink.errors import InputError, suggestion

MAX_PRODUCTS = 250_000
"""The most products of terms that the parser may be asked to form."""

_QUOTED_OR_DOTTED = re.compile(r"""`[^`]*`|'[^']*'|"[^"]*"|(?<![\w.])[^\W\d]\w*\.[\w.]*+(?!\()""")


def uses_dot(text: str) -> bool:
    """Whether a formula has the operator `.`, as against a dot in a name or a number."""
    return bool(re.search(r"(?<![\w)\]`'\"])\.(?!\w)", re.sub(r"`[^`]*`", "x", text)))


def quote_dotted(text: str, columns: Collection[str]) -> str:
    """Put backticks round names such as gdp.pc, which Python would read as an attribute."""
    return _QUOTED_OR_DOTTED.sub(lambda match: f"`{match[0]}`" if match[0] in columns else match[0], text)


def check_tree(root: Any, role: str, columns: Collection[str], context: dict[str, Any], free: int) -> None:
    """Refuse a formula that is too large, or in which arithmetic would silently do nothing."""
    operations = _operations(root)
    counts: dict[int, float] = {}
    for node in operations:
        counts[id(node)] = count = _count_terms(node, [counts.get(id(arg), 1) for arg in node.args], free)
        if count > MAX_PRODUCTS:
            raise InputError(
                f"{role}= multiplies out to about {count:,.0f} products of terms, past the limit of "
                f"{MAX_PRODUCTS:,}. Lower the power or interact fewer variables."
            )
    for node in operations:
        if node.operator.symbol == "-" and len(node.args) == 2:
            _check_removal(node, role, columns, context)
        elif len(node.args) == 2:
            _check_power(node, role)


def _operations(root: Any) -> list[Any]:
    """The tree's operations, operands first. A long sum is too deep for recursion."""
    found, waiting = [], [root]
    while waiting:
        if hasattr(node := waiting.pop(), "operator"):
            found.append(node)
            waiting.extend(node.args)
    return found[::-1]


def _count_terms(node: Any, counts: list[float], free: int) -> float:
    """A bound on the parser's work for one operation, given those of its operands."""
    symbol = node.operator.symbol
    if symbol == ".":
        return free
    if symbol in ("**", "^") and str(getattr(node.args[1], "token", "")).isdigit():
        return float(max(counts[0], 1.1)) ** min(int(node.args[1].token), 200 if counts[0] < 2 else 30)
    if symbol in (":", "*", "/", "in"):
        return counts[0] * counts[1] + (0 if symbol == ":" else sum(counts))
    return sum(counts)


def _check_power(node: Any, role: str) -> None:
    symbol, (left, right) = node.operator.symbol, (getattr(arg, "token", None) for arg in node.args)
    raised = symbol in ("**", "^") and right != "1"
    if left and right and (raised or (symbol in (":", "*") and left == right)):
        raise InputError(
            f"{role}= has {left}{symbol}{right}, which in a formula means {left} alone. "
            f"For the power, write I({left}**{right if raised else 2})."
        )


def _check_removal(node: Any, role: str, columns: Collection[str], context: dict[str, Any]) -> None:
    present, removed = (arg.to_terms(context=context) for arg in node.args)
    # `.` has already left out the columns with another role, and naming them again is harmless.
    dotted = any(each.operator.symbol == "." for each in _operations(node.args[0]))
    if not set(present).isdisjoint(removed):
        return
    for term in removed:
        name = ":".join(factor.expr for factor in term.factors)
        if name != "1" and not (dotted and name in columns):
            hint = "" if name in columns else suggestion(name, columns)
            raise InputError(
                f"{role}= removes the term {name!r}, which it does not have.{hint} "
                "In a formula, - removes a term; write a difference as I(a - b)."
            )
