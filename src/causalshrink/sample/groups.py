"""Which columns form a group, from formula terms or from the user."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from causalshrink.arrays import Ints
from causalshrink.errors import InputError
from causalshrink.sample.parents import column_position
from causalshrink.sample.sources import Block


def read_groups(given: Any, block: Block) -> tuple[Ints, list[str]]:
    """Each column's group, numbered from 0, and the groups' names.

    A column that `given` does not mention stays with the rest of its term.
    """
    terms = {term.name: list(term.columns) for term in block.terms if term.columns}
    labels: list[Any] = list(block.names)
    for name, columns in terms.items():
        for j in columns:
            labels[j] = name
    if isinstance(given, pd.Series) and not isinstance(given.index, pd.RangeIndex):
        given = {label: list(members.index) for label, members in given.groupby(given)}
    if isinstance(given, np.ndarray) and given.shape == (len(block),) and given.dtype.kind in "iu":
        codes, numbers = pd.factorize(given)
        return codes, list(map(str, numbers.tolist()))
    if given is None:
        return _numbered(labels)
    if isinstance(given, Mapping):
        return _from_members(given, labels, terms, block)
    if np.isscalar(given) or not np.iterable(given):
        raise InputError(f"groups={given!r} is not valid; give a label for each column, or lists of columns.")
    given = list(given)
    if given and all(isinstance(each, list | tuple | range | np.ndarray) for each in given):
        return _from_members(dict(enumerate(given)), labels, terms, block)
    if len(given) == len(terms) != len(block):
        given = [label for label, columns in zip(given, terms.values(), strict=True) for _ in columns]
    if len(given) != len(block) or not all(np.isscalar(each) and not pd.isna(each) for each in given):
        raise InputError(
            f"groups= has {len(given):,} entries, but the model has {len(block):,} columns. Give a label "
            "for each, none missing, or a dict from each group's name to its columns or terms."
        )
    return _numbered(given)


def _from_members(
    given: Mapping[Any, Any], labels: list[Any], terms: dict[str, list[int]], block: Block
) -> tuple[Ints, list[str]]:
    positions, taken = {name: j for j, name in enumerate(block.names)}, set()
    for label, members in given.items():
        for member in members if np.iterable(members) and not isinstance(members, str) else [members]:
            is_term = isinstance(member, str) and member in terms
            for j in terms[member] if is_term else [column_position("groups", member, positions)]:
                if j in taken:
                    raise InputError(f"groups= lists {block.names[j]!r} twice; groups may not overlap.")
                taken.add(j)
                labels[j] = (label,)
    return _numbered(labels)


def _numbered(labels: list[Any]) -> tuple[Ints, list[str]]:
    numbers = {label: k for k, label in enumerate(dict.fromkeys(labels))}
    names = [str(label[0] if isinstance(label, tuple) else label) for label in numbers]
    return np.array([numbers[label] for label in labels]), names
