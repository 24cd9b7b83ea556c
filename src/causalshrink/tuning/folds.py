"""Splitting rows into training and test sets."""

import numbers
from typing import Any

import numpy as np
import pandas as pd

from causalshrink.arrays import Ints
from causalshrink.design.factor import Factor
from causalshrink.errors import InputError, check_count, counted
from causalshrink.tuning.rule import Context

Split = tuple[Ints, Ints]
"""The increasing positions of the training rows and of the test rows."""


def random_folds(n: int, count: int, context: Context, generator: np.random.Generator) -> Factor:
    """Deal rows, or whole clusters, into `count` folds, or one a fold if there are fewer."""
    units = min(context.clusters, key=lambda factor: factor.levels, default=context.copies)
    if units is not None:
        return Factor.from_codes("fold", (generator.permutation(units.levels) % count)[units.codes])
    codes = generator.permutation(n) % count
    if context.sort_key is not None:
        codes[np.argsort(context.sort_key, kind="stable")] = codes.copy()
    return Factor.from_codes("fold", codes)


def given_folds(ids: Any, n: int, context: Context) -> Factor:
    """The user's fold ids, one for each input row, on the rows of the sample."""
    expected = context.n_input or n
    if np.ndim(ids) != 1 or len(ids) != expected:
        raise InputError(
            f"folds= must be a number of folds, a splitter, or one fold id for each of the {expected:,} "
            f"rows; got something of shape {np.shape(ids)}."
        )
    if isinstance(ids, pd.Series) and context.index is not None and not ids.index.equals(context.index):
        raise InputError("folds= has another index than the data. Reindex it, or pass its .to_numpy().")
    codes = pd.factorize(np.asarray(ids), sort=True)[0][slice(None) if context.rows is None else context.rows]
    if codes.min() < 0:
        raise InputError(f"folds= is missing in {counted(int((codes < 0).sum()), 'row')}; give each a fold.")
    folds = Factor.from_codes("fold", codes)
    if context.clusters and not any(cluster.nested_in(folds) for cluster in context.clusters):
        raise InputError(
            f"folds= splits clusters of {context.clusters[0].name!r}, so test rows would not be independent "
            "of training rows. Give each cluster one fold id, or give a number of folds."
        )
    return folds


def make_splits(
    folds: Any, n: int, context: Context, generator: np.random.Generator | None = None
) -> list[Split]:
    """Splits from a number of folds, fold ids, or a scikit-learn splitter."""
    if hasattr(folds, "get_n_splits"):
        return _splitter_splits(folds, n, context)
    if isinstance(folds, numbers.Number):
        factor = random_folds(n, check_count("folds", folds, 2), context, generator or context.generator())
    else:
        factor = given_folds(folds, n, context)
    if factor.levels < 2:
        raise InputError("folds= leaves a single fold (1 sample or cluster); at least 2 are needed.")
    return [
        (np.flatnonzero(factor.codes != k), np.flatnonzero(factor.codes == k)) for k in range(factor.levels)
    ]


def _splitter_splits(splitter: Any, n: int, context: Context) -> list[Split]:
    groups = context.clusters[0].codes if context.clusters else None
    try:
        splits = [
            (np.sort(train), np.sort(test)) for train, test in splitter.split(np.empty((n, 0)), groups=groups)
        ]
    except (TypeError, ValueError) as error:
        raise InputError(
            f"folds={splitter!r} could not split {counted(n, 'row')}: {error} A splitter's groups come "
            "from cluster=."
        ) from error
    if not splits or not all(len(train) and len(test) for train, test in splits):
        raise InputError(f"folds={splitter!r} gave an empty training or test set; use fewer splits.")
    return splits
