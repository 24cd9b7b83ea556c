"""Splitting rows into training and test sets."""

import copy
import numbers
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from causalshrink.arrays import Ints
from causalshrink.checks import check_count, check_number
from causalshrink.design.factor import Factor
from causalshrink.errors import InputError, counted
from causalshrink.runtime import check_size
from causalshrink.tuning.rule import Context

Split = tuple[Ints, Ints]
"""The increasing positions of the training rows and of the test rows."""


class Scheme(ABC):
    """A way of splitting that knows about clusters and dropped rows."""

    @abstractmethod
    def splits(self, n: int, context: Context) -> list[Split]:
        """The splits of a sample's n rows."""


@dataclass(frozen=True, eq=False)
class GroupedFolds(Scheme):
    """Random folds that keep each group whole. `cluster=` does the same, and also reaches inference.

    Parameters
    ----------
    groups : A label for each row of the data.
    folds : The number of folds.
    """

    groups: Any = field(repr=False)
    folds: int = 10

    def splits(self, n: int, context: Context) -> list[Split]:
        groups = _labels("groups", self.groups, n, context)
        _check_clusters_whole(groups, context)
        return make_splits(check_count("folds", self.folds, 2), n, replace(context, clusters=(groups,)))


@dataclass(frozen=True, eq=False)
class RollingOrigin(Scheme):
    """Forecast successive blocks of periods, each from earlier periods only.

    Parameters
    ----------
    folds : The number of blocks, or one for each period if there are fewer.
    time : Each row's period, so that a panel's periods stay whole. By default, the rows' order.
    initial : The share of the periods that comes before the first block.
    window : Train on at most this many of the latest periods; on all by default.
    gap : The number of periods left out before each block, as for forecasts several steps ahead.
    """

    folds: int = 5
    time: Any = field(default=None, repr=False)
    initial: float = 0.5
    window: int | None = None
    gap: int = 0

    def __post_init__(self) -> None:
        check_count("folds", self.folds)
        check_number("initial", self.initial, 0, 1, strict=True)
        check_count("gap", self.gap, 0)
        if self.window is not None:
            check_count("window", self.window)

    def splits(self, n: int, context: Context) -> list[Split]:
        period = np.arange(n) if self.time is None else _labels("time", self.time, n, context).codes
        count = int(period.max()) + 1
        later = np.arange(min(round(self.initial * count), count - 1), count)
        splits: list[Split] = []
        for block in np.array_split(later, min(self.folds, len(later))):
            end = block[0] - self.gap
            train = np.flatnonzero((period < end) & (period >= end - (self.window or count)))
            if len(train) < 2:
                raise InputError(
                    f"folds={self!r} leaves {counted(len(train), 'row')} to train on among "
                    f"{counted(count, 'period')}. Raise initial= or window=, or lower gap=."
                )
            splits.append((train, np.flatnonzero((period >= block[0]) & (period <= block[-1]))))
        return splits


def random_folds(n: int, count: int, context: Context, generator: np.random.Generator) -> Factor:
    """Deal rows, or whole clusters, into `count` folds, or one a fold if there are fewer."""
    units = context.coarsest or context.copies
    if units is not None:
        return Factor.from_codes("fold", (generator.permutation(units.levels) % count)[units.codes])
    codes = generator.permutation(n) % count
    if context.sort_key is not None:
        codes[np.argsort(context.sort_key, kind="stable")] = codes.copy()
    return Factor.from_codes("fold", codes)


def _labels(argument: str, values: Any, n: int, context: Context) -> Factor:
    """The user's labels, one for each input row, in sorted order on the rows of the sample."""
    expected = context.n_input or n
    if np.ndim(values) != 1 or len(values) != expected:
        wanted = "a number of folds, a splitter, or one fold id" if argument == "folds" else "one label"
        got = f"the name {values!r}" if isinstance(values, str) else f"something of shape {np.shape(values)}"
        raise InputError(f"{argument}= must be {wanted} for each of the {expected:,} rows; got {got}.")
    if isinstance(values, pd.Series) and context.index is not None and not values.index.equals(context.index):
        raise InputError(f"{argument}= has another index than the data. Reindex it, or pass its .to_numpy().")
    codes = pd.factorize(values if isinstance(values, pd.Series) else np.asarray(values), sort=True)[0]
    codes = codes if context.rows is None else codes[context.rows]
    if codes.min() < 0:
        raise InputError(
            f"{argument}= is missing in {counted(int((codes < 0).sum()), 'row')}; give each a value."
        )
    return Factor.from_codes(argument, codes)


def _check_clusters_whole(folds: Factor, context: Context) -> None:
    if context.clusters and not any(cluster.nested_in(folds) for cluster in context.clusters):
        raise InputError(
            f"folds= splits clusters of {context.clusters[0].name!r}, so test rows would not be independent "
            "of training rows. Give each cluster one fold id, or give a number of folds."
        )


def splits_of(codes: Ints) -> list[Split]:
    """A split for each fold, which trains on all the others."""
    check_size(len(codes) * (codes.max() + 1.0), f"Splitting into {codes.max() + 1:,} folds", "Use fewer.")
    return [(np.flatnonzero(codes != k), np.flatnonzero(codes == k)) for k in range(codes.max() + 1)]


def make_splits(
    folds: Any, n: int, context: Context, generator: np.random.Generator | None = None
) -> list[Split]:
    """Splits from a number of folds, fold ids, a scheme, a scikit-learn splitter or a list of splits."""
    if isinstance(folds, Scheme):
        return folds.splits(n, context)
    if hasattr(folds, "get_n_splits"):
        return _splitter_splits(folds, n, context)
    if isinstance(folds, list | tuple) and len(folds) and isinstance(folds[0], list | tuple):
        return _checked(_in_sample(folds, n, context), n, context)
    if isinstance(folds, numbers.Number):
        factor = random_folds(n, check_count("folds", folds, 2), context, generator or context.generator())
    else:
        factor = _labels("folds", folds, n, context)
        _check_clusters_whole(factor, context)
    if factor.levels < 2:
        raise InputError("folds= leaves a single fold (1 sample or cluster); at least 2 are needed.")
    return splits_of(factor.codes)


def _splitter_splits(splitter: Any, n: int, context: Context) -> list[Split]:
    if hasattr(splitter, "test_fold"):
        return _checked(_in_sample(splitter.split(), n, context), n, context)
    # A seeded copy gives the same splits to every model and in every call.
    seeded = copy.deepcopy(splitter)
    if getattr(seeded, "random_state", 0) is None:
        seeded.random_state = context.random_state
    routed = getattr(seeded, "get_metadata_routing", None)
    grouped = context.coarsest and (routed is None or routed().consumes("split", ["groups"]))
    groups = context.coarsest.codes if context.coarsest and grouped else None
    try:
        splits = [
            tuple(map(np.sort, pair)) for pair in seeded.split(np.empty((n, 0)), context.outcome, groups)
        ]
    except (TypeError, ValueError) as error:
        raise InputError(
            f"folds={splitter!r} could not split {counted(n, 'row')}: {error} A splitter's groups come "
            "from cluster=."
        ) from error
    return _checked(splits, n, context)


def _in_sample(splits: Iterable[Any], n: int, context: Context) -> list[Split]:
    """Splits given as positions in the input, on the rows of the sample."""
    count = context.n_input or n
    moved: list[Split] = []
    for pair in splits:
        members = np.zeros((2, count), dtype=bool)
        try:
            for member, rows in zip(members, pair, strict=True):
                member[np.asarray(rows)] = True
        except (IndexError, ValueError) as error:
            raise InputError(
                f"folds= must list (train, test) pairs of positions among the {count:,} rows: {error}."
            ) from error
        train, test = members if context.rows is None else members[:, context.rows]
        moved.append((np.flatnonzero(train), np.flatnonzero(test)))
    return moved


def _checked(splits: list[Any], n: int, context: Context) -> list[Split]:
    if not splits or not all(len(train) and len(test) for train, test in splits):
        raise InputError("folds= gave an empty training or test set; use fewer splits.")
    # Forecasting a panel's later periods from its earlier ones splits clusters on purpose.
    forward = all(train[-1] < test[0] for train, test in splits)
    for train, test in splits:
        side = np.zeros(n, dtype=int)
        side[test] = 1
        if side[train].any():
            raise InputError("folds= puts a row in both the training and the test set of one split.")
        if not forward:
            _check_clusters_whole(Factor.from_codes("fold", side), context)
    return splits
