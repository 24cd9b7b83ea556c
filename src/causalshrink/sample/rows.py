"""Which rows the arguments share, and which of them an estimator can use."""

from dataclasses import replace

import numpy as np
import pandas as pd

from causalshrink.arrays import Ints, Mask
from causalshrink.design.factor import Factor
from causalshrink.errors import (
    DroppedRowsWarning,
    InputError,
    counted,
    listing,
    warn,
)
from causalshrink.sample.sources import Block, FrameSource, Source


def common_rows(sources: dict[str, Source]) -> tuple[int, pd.Index | None]:
    """The number of rows and the pandas index, on which all the arguments must agree."""
    first, *others = sources.values()
    for source in others:
        if source.n != first.n:
            raise InputError(
                f"{source.role}= has {counted(source.n, 'row')} but {first.role}= has {first.n:,}. "
                "Every argument needs one row for each observation."
            )
    indexed = [(source.role, source.index) for source in sources.values() if source.index is not None]
    for role, index in indexed[1:]:
        if not index.equals(indexed[0][1]):
            raise InputError(
                f"The index of {role}= differs from that of {indexed[0][0]}=, so their rows may not match. "
                "Align them with .reindex or .loc, or pass .to_numpy() to pair the rows by position."
            )
    return first.n, indexed[0][1] if indexed else None


def usable_rows(
    sources: dict[str, Source], n: int, fewest: int = 2
) -> tuple[Ints | None, dict[str, int], Block | None]:
    """Drop rows with missing values, then with zero weight, then singletons. Also returns the weights."""
    rows: Ints | None = None
    dropped: dict[str, int] = {}

    def drop(mask: Mask, reason: str) -> None:
        nonlocal rows
        if mask.any():
            dropped[reason] = int(mask.sum())
            rows = np.flatnonzero(~mask) if rows is None else rows[~mask]
        left = n if rows is None else len(rows)
        if left < fewest:
            causes = "".join(f"; {count:,} dropped: {why}" for why, count in dropped.items())
            raise InputError(
                f"The data leave {counted(left, 'sample row')} (n_samples={left}{causes}). At "
                f"least {fewest} are needed."
            )

    missing: dict[str, Mask] = {}
    for source in sources.values():
        for name, mask in source.missing().items():
            missing[name] = missing.get(name, False) | mask
    counts = listing(f"{name} ({mask.sum():,})" for name, mask in missing.items())
    drop(np.any(list(missing.values()), axis=0), f"missing values in {counts}")
    weights = _weights(sources["weights"], rows) if "weights" in sources else None
    complete = rows
    if weights is not None:
        drop(weights.values[:, 0] == 0, "zero weight")
    if effects := role_factors(sources, "absorb", rows):
        drop(_singletons(effects), "singletons of the absorbed effects")
    for reason, count in dropped.items():
        warn(f"Dropped {counted(count, 'row')} of {n:,}: {reason}.", DroppedRowsWarning)
    if weights is not None and rows is not None and rows is not complete:
        kept = rows if complete is None else np.searchsorted(complete, rows)
        weights = replace(weights, design=weights.design.rows(kept))
    return rows, dropped, weights


def _weights(source: Source, rows: Ints | None) -> Block:
    block = source.block(rows, all_levels=True)
    if len(block) != 1 or any(term.categorical for term in block.terms):
        raise InputError(f"weights= must be one numeric column, but gives {listing(block.names) or 'none'}.")
    if negative := int(np.count_nonzero(block.values < 0)):
        raise InputError(
            f"weights={block.names[0]!r} is negative in {counted(negative, 'row')}; weights "
            "must be at least 0."
        )
    return block


def role_factors(sources: dict[str, Source], role: str, rows: Ints | None) -> list[Factor]:
    """The groupings given as cluster= or absorb=, on these rows."""
    source = sources.get(role)
    return source.factors(rows) if isinstance(source, FrameSource) else []


def _singletons(effects: list[Factor]) -> Mask:
    """Rows alone in a level, including those left alone once others go."""
    alone = np.zeros(len(effects[0].codes), dtype=bool)
    while True:
        before = np.count_nonzero(alone)
        for factor in effects:
            alone |= (np.bincount(factor.codes[~alone], minlength=factor.levels) == 1)[factor.codes]
        if np.count_nonzero(alone) == before:
            return alone
