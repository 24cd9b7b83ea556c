"""A formula's text and syntax tree: the names in it, and checks made before formulaic multiplies it out."""

import ast
import keyword
import re
from collections.abc import Collection
from typing import Any

from causalshrink.errors import InputError, suggestion

MAX_PRODUCTS = 250_000
"""The most products of terms that the parser may be asked to form."""

_QUOTED_OR_DOTTED = re.compile(r"""`[^`]*`|'[^']*'|"[^"]*"|(?<![\w.])[^\W\d]\w*\.[\w.]*+(?!\()""")
_QUOTED = re.compile(r"""`([^`]*)`|'[^']*'|"[^"]*\"""")
_MODULES = ("np", "contr")
_ENDING = "\0end\0"


def uses_dot(text: str) -> bool:
    """Whether a formula has the operator `.`, as against a dot in a name or a number."""
    return bool(re.search(r"(?<![\w)\]`'\"])\.(?!\w)", re.sub(r"`[^`]*`", "x", text)))


def protected(name: str) -> str:
    """A column's name as formulaic is given it.

    Inside a call, formulaic cannot parse `class`, and garbles `gdp.pc.lag` beside `gdp.pc`. An ending
    makes the one no keyword, and the other no prefix.
    """
    return name if name.isidentifier() and not keyword.iskeyword(name) else name + _ENDING


def protect_names(text: str, columns: Collection[str]) -> str:
    """Protect the names in backticks, and those such as gdp.pc that Python would read as an attribute."""

    def protect(match: re.Match[str]) -> str:
        name = match[0].strip("`")
        return f"`{protected(name)}`" if name != match[0] or name in columns else name

    return _QUOTED_OR_DOTTED.sub(protect, text)


def restore_names(text: str) -> str:
    """Part of a protected formula, as the user wrote it."""
    return text.replace(_ENDING, "")


def as_python(expression: str) -> tuple[str, dict[str, str]]:
    """The expression with an identifier for each name in backticks, and the names behind those."""
    aliases: dict[str, str] = {}

    def alias(match: re.Match[str]) -> str:
        return match[0] if match[1] is None else aliases.setdefault(match[1], f"_quoted_{len(aliases)}")

    return _QUOTED.sub(alias, expression), {alias: name for name, alias in aliases.items()}


def names_read(expression: str) -> set[str]:
    """The names that a Python expression reads as values.

    formulaic's own search stops at a method call, so it misses x in np.log(x).clip(0).
    """
    code, quoted = as_python(expression)
    nodes = list(ast.walk(ast.parse(code, mode="eval")))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    owners = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    names = [node for node in nodes if isinstance(node, ast.Name) and node not in called]
    local = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    local |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    read = {node.id for node in names if not (node in owners and node.id in _MODULES)} - local
    return {quoted.get(name, name) for name in read} | set(re.findall(r"""\bQ\(['"](.+?)['"]\)""", code))


def join_sum(root: Any) -> Any:
    """The tree with its outer chain of + as one operation. Two at a time, formulaic takes quadratic time."""
    from formulaic.parser.types import ASTNode, Operator, OrderedSet

    operands = []
    while hasattr(root, "operator") and root.operator.symbol == "+" and len(root.args) == 2:
        root, last = root.args
        operands.append(last)
    operands.append(root)

    def union(*sums: Any) -> Any:
        return OrderedSet(term for terms in sums for term in terms)

    return ASTNode(Operator("+", arity=len(operands), precedence=0, to_terms=union), operands[::-1])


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
        elif node.operator.symbol == "-":
            raise InputError(f"{role}= negates a term, which in a formula drops it. Write I(-x) instead.")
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
    symbol = node.operator.symbol
    left, right = (restore_names(getattr(arg, "token", "")) for arg in node.args)
    raised = symbol in ("**", "^") and right != "1"
    if raised and not right:
        raise InputError(f"{role}= raises terms to a power that is not a whole number; write one, as in **2.")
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
        name = restore_names(":".join(factor.expr for factor in term.factors))
        if name != "1" and not (dotted and name in columns):
            hint = "" if name in columns else suggestion(name, columns)
            raise InputError(
                f"{role}= removes the term {name!r}, which it does not have.{hint} "
                "In a formula, - removes a term; write a difference as I(a - b)."
            )
