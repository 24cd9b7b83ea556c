"""Rules that keep a test set aside, to score the chosen model once."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalshrink.arrays import Ints
from causalshrink.checks import check_choice, check_count, check_number
from causalshrink.errors import InputError, counted
from causalshrink.solvers.family import Family
from causalshrink.solvers.regression import Regression
from causalshrink.tuning.crossval import CrossValidation
from causalshrink.tuning.folds import Scheme, Split, splits_of
from causalshrink.tuning.rule import Context, Fit, Rule


@dataclass(frozen=True, kw_only=True, eq=False)
class _WithTestSet(Rule, Scheme):
    """A predictor removes the test rows first, so `fit` and `splits` see only the others.

    The split depends on the rows' positions, the clusters and the seed, and never on the data's values.
    """

    test: float = 0.2
    grid: Any = None
    shuffle: bool = True

    def __post_init__(self) -> None:
        check_number("test", self.test, 0, 1, strict=True)
        check_choice("shuffle", self.shuffle, [True, False])

    @abstractmethod
    def _validation(self) -> CrossValidation: ...

    def _places(self, n: int, context: Context, needed: int) -> tuple[Ints, int]:
        """Each row's place in the queue of rows or whole clusters, and the length of that queue."""
        units = context.coarsest
        count = n if units is None else units.levels
        if count < needed:
            few = counted(count, "cluster" if units else "row")
            raise InputError(
                f"penalty={type(self).__name__}() cannot split {few} "
                "into training, validation and test sets. Use penalty='cv' or a number."
            )
        places = context.generator().permutation(count) if self.shuffle else np.arange(count)
        return (places if units is None else places[units.codes]), count

    def _last(self, share: float, n: int, context: Context, leaving: int) -> Ints:
        places, count = self._places(n, context, leaving + 1)
        return np.flatnonzero(places >= count - np.clip(round(share * count), 1, count - leaving))

    def test_rows(self, n: int, context: Context) -> Ints:
        return self._last(self.test, n, context, leaving=3)

    def fit(self, family: Family, regression: Regression, context: Context) -> Fit:
        fit = self._validation().fit(family, regression, context)
        assert fit.curve is not None
        return replace(fit, curve=replace(fit.curve, criterion="validation error"))


@dataclass(frozen=True, kw_only=True, eq=False)
class Holdout(_WithTestSet):
    """Train on 60% of the rows, choose the penalty on 20%, refit on both, and test once on the rest.

    A predictor reports the test error as `test_`. A causal estimator has no use for a test set, and
    divides all its rows between training and validation in the same proportion.

    Parameters
    ----------
    validation, test : The shares of the rows, or of the clusters, in those sets.
    grid : The penalties to try.
    shuffle : If false, the sets follow the rows' order, or the clusters' labels, with the test set last.
    """

    validation: float = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("validation", self.validation, 0, 1 - self.test, strict=True)

    def _validation(self) -> CrossValidation:
        return CrossValidation(self, self.grid)

    def splits(self, n: int, context: Context) -> list[Split]:
        held = self._last(self.validation / (1 - self.test), n, context, leaving=2)
        return [(np.setdiff1d(np.arange(n), held), held)]

    def describe(self, context: Context) -> str:
        return f"holdout, validating on {self.validation / (1 - self.test):.0%} of the rows fitted"


@dataclass(frozen=True, kw_only=True, eq=False)
class Rotation(_WithTestSet):
    """Keep 20% of the rows for testing, while four validation blocks rotate through the other 80%.

    The model is refitted on those 80%, and a predictor reports the test error as `test_`. A causal
    estimator has no use for a test set, and rotates the blocks through all its rows.

    Parameters
    ----------
    blocks : The number of validation blocks.
    choice : "min" or "1se", as in `CrossValidation`.
    test, grid, shuffle : As in `Holdout`.
    """

    blocks: int = 4
    choice: str = "min"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("blocks", self.blocks, 2)
        check_choice("choice", self.choice, ["min", "1se"])

    def _validation(self) -> CrossValidation:
        return CrossValidation(self, self.grid, self.choice)

    def splits(self, n: int, context: Context) -> list[Split]:
        places, count = self._places(n, context, self.blocks)
        return splits_of(places * self.blocks // count)

    def describe(self, context: Context) -> str:
        return f"{self.blocks} rotating validation blocks" + (
            ", one-standard-error rule" if self.choice == "1se" else ""
        )
