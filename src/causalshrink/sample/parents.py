"""Which columns are the parents of which, from formula terms or from the user's mapping.

A formula's column is read as a product of powers. Its parents are the columns that divide it.
"""

import ast
import itertools
import math
import numbers
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from causalshrink.errors import InputError, suggestion
from causalshrink.sample.formula import Part
from causalshrink.sample.sources import Block
from causalshrink.solvers.hierarchy import Hierarchy

Powers = Counter[Hashable]

_AFFINE = {"I", "center", "scale", "standardize"}


def read_hierarchy(hierarchy: Any, block: Block, *, formula: bool) -> Hierarchy | None:
    """The hierarchy that the option asks for among a block's columns, or None for False.

    `formula` says whether the user wrote one; a formula of main effects alone has no parents.
    """
    if isinstance(hierarchy, Mapping):
        pairs = list(_given_pairs(hierarchy, block.names))
    elif not isinstance(hierarchy, bool | np.bool_):
        raise InputError(
            f"hierarchy={hierarchy!r} is not valid; give True, False, or each column's parents, as in "
            "{'age2': ['age']}."
        )
    elif not hierarchy:
        return None
    elif not formula:
        raise InputError(
            "hierarchy=True reads parents from a formula's products and powers, but these are plain "
            "columns. Write terms such as a:b and I(age**2), or name the parents, as in "
            "hierarchy={'age2': ['age']}."
        )
    else:
        pairs = list(_dividing_pairs(list(_column_powers(block))))
    children, parents = np.array(pairs, dtype=int).reshape(-1, 2).T
    return Hierarchy(sparse.csr_array((np.ones(len(pairs)), (children, parents)), shape=(len(block),) * 2))


def column_position(argument: str, column: Any, positions: Mapping[str, int]) -> int:
    """Where a column given by name or by position stands."""
    if isinstance(column, str) and column in positions:
        return positions[column]
    if isinstance(column, numbers.Integral) and 0 <= int(column) < len(positions):
        return int(column)
    raise InputError(
        f"{argument}= mentions {column!r}, which is neither the name nor the position of one of the "
        f"{len(positions):,} penalised columns.{suggestion(column, positions)}"
    )


def _given_pairs(given: Mapping[Any, Any], names: tuple[str, ...]) -> Iterator[tuple[int, int]]:
    positions = {name: j for j, name in enumerate(names)}
    for child, parents in given.items():
        position = column_position("hierarchy", child, positions)
        for parent in [parents] if np.isscalar(parents) or parents is None else parents:
            yield position, column_position("hierarchy", parent, positions)


def _dividing_pairs(columns: list[Powers]) -> Iterator[tuple[int, int]]:
    holders: dict[frozenset[Any], list[int]] = defaultdict(list)
    for j, powers in enumerate(columns):
        holders[frozenset(powers.items())].append(j)
    for j, powers in enumerate(columns):
        if math.prod(power + 1 for power in powers.values()) > len(columns):
            yield from ((j, k) for k, other in enumerate(columns) if other < powers)
            continue
        # The last combination is the column itself.
        for lower in list(itertools.product(*(range(power + 1) for power in powers.values())))[:-1]:
            divisor = frozenset(pair for pair in zip(powers, lower, strict=True) if pair[1])
            yield from ((j, k) for k in holders.get(divisor, ()))


def _column_powers(block: Block) -> Iterator[Powers]:
    for term in block.terms:
        # A column's name joins its parts, each with its level or its column in brackets if it has one.
        pattern = re.compile(":".join(rf"{re.escape(part.name)}(?:\[(.*?)\])?" for part in term.parts), re.S)
        for j in term.columns:
            match = pattern.fullmatch(block.names[j])
            assert match is not None
            yield sum(map(_part_powers, term.parts, match.groups(), strict=True), Counter())


def _part_powers(part: Part, label: str | None) -> Powers:
    if part.kind != "python":
        name = str(part.variables[0])
        return Counter([name if label is None else (name, label)])
    node = ast.parse(re.sub(r"`([^`]*)`", lambda match: f"Q({match[1]!r})", part.name), mode="eval").body
    if label is None:
        return _powers(node)
    match node:
        case ast.Call(func=ast.Name("poly"), args=[base, *_]):
            # Orthogonal polynomials are labelled by degree, and raw ones by position.
            raw = any(each.arg == "raw" and ast.unparse(each.value) == "True" for each in node.keywords)
            return _raised(base, int(label) + raw)
        case ast.Call(func=ast.Name("C"), args=[base, *_]):
            return Counter([(_atom(base), label)])
    return Counter([(_atom(node), label)])


def _powers(node: ast.expr) -> Powers:
    """The power of each variable in an expression, ignoring shifts and constant factors."""
    match node:
        case ast.Constant():
            return Counter()
        case ast.UnaryOp(op=ast.USub(), operand=inner):
            return _powers(inner)
        case ast.Call(func=ast.Name(name), args=[inner, *_]) if name in _AFFINE:
            return _powers(inner)
        case ast.Call(func=ast.Attribute(attr="square"), args=[base]):
            return _raised(base, 2)
        case (
            ast.BinOp(base, ast.Pow(), ast.Constant(power))
            | ast.Call(func=ast.Attribute(attr="power"), args=[base, ast.Constant(power)])
        ) if isinstance(power, int | float) and power >= 1 and power % 1 == 0:
            return _raised(base, int(power))
        case ast.BinOp(left, ast.Mult(), right):
            return _powers(left) + _powers(right)
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Div(), right) if not _powers(right):
            return _powers(left)
        case ast.BinOp(left, ast.Add() | ast.Sub(), right) if not _powers(left):
            return _powers(right)
        case ast.Call(func=ast.Attribute(attr="mean" | "std" | "median" | "min" | "max")):
            return Counter()
    return Counter([_atom(node)])


def _raised(base: ast.expr, exponent: int) -> Powers:
    return Counter({atom: power * exponent for atom, power in _powers(base).items()})


def _atom(node: ast.expr) -> str:
    match node:
        case ast.Call(func=ast.Name("Q"), args=[ast.Constant(name)]):
            return str(name)
    return ast.unparse(node)
