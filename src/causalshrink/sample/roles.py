"""Checks that each role has the columns it needs, and that no column has two roles."""

from collections.abc import Collection
from typing import Any

import numpy as np

from causalshrink.design.factor import Factor
from causalshrink.errors import (
    IdentificationError,
    InputError,
    listing,
)
from causalshrink.sample.sources import Block


def separate_roles(blocks: dict[str, Block], has_outcome: bool, required: Collection[str]) -> dict[str, Any]:
    """Refuse a column with two roles, except that keep= takes a column over from controls=."""
    outcome = blocks["outcome"]
    if has_outcome and (
        len(outcome) != 1 or any(term.categorical and _levels(outcome) > 2 for term in outcome.terms)
    ):
        raise InputError(
            f"outcome= must be one numeric variable, but gives {listing(outcome.names) or 'none'}. "
            "Convert it to numbers, or fit one outcome at a time."
        )
    for role in required:
        if role in blocks and not len(blocks[role]):
            raise InputError(f"{role}= gives no columns; give at least one.")
    seen: dict[str, str] = {}
    for role in ("outcome", "treatment", "instruments", "keep", "controls"):
        repeated = [] if seen.keys().isdisjoint(blocks[role].names) else blocks[role].names
        shared = [name for name in repeated if name in seen and _same(name, blocks[seen[name]], blocks[role])]
        if clash := [name for name in shared if (seen[name], role) != ("keep", "controls")]:
            error = InputError if seen[clash[0]] == "outcome" else IdentificationError
            raise error(
                f"{clash[0]!r} is in both {seen[clash[0]]}= and {role}=; a column can have "
                f"one role. Remove it from {role}=."
            )
        if shared:
            blocks[role] = blocks[role].without(shared)
        if role != "controls":
            seen.update(dict.fromkeys(blocks[role].names, role))
    return blocks


def _same(name: str, *blocks: Block) -> bool:
    """A transformed Series keeps its name, so a shared name alone does not make a shared column."""
    first, second = (block.design.take(np.array([block.names.index(name)])).to_dense() for block in blocks)
    return np.array_equal(first, second)


def _levels(block: Block) -> int:
    return max(map(len, block.encoder.levels.values())) if block.encoder else 0


def check_clusters(clusters: tuple[Factor, ...]) -> None:
    """Refuse more than two clusterings, or one with a single cluster."""
    if len(clusters) > 2:
        raise InputError(
            f"cluster= has {len(clusters)} variables ({listing(f.name for f in clusters)}); give one or two."
        )
    for factor in clusters:
        if factor.levels < 2:
            raise InputError(
                f"cluster={factor.name!r} has 1 level in the sample; clustering needs at least 2."
            )
