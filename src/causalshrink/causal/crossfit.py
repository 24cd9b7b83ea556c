"""Cross-fitting (Chernozhukov et al. 2018): residuals from fits that never saw the row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.causal.selection import select
from causalshrink.checks import check_count
from causalshrink.design.factor import Factor
from causalshrink.errors import InputError
from causalshrink.inference.covariance import Covariance, covariance
from causalshrink.inference.equation import Equation
from causalshrink.sample.sample import Sample
from causalshrink.solvers.family import least_squares
from causalshrink.solvers.regression import Columns, fitted
from causalshrink.tuning.folds import Split, make_splits
from causalshrink.tuning.rule import Context, Rule

Predict = Callable[[Floats, Ints, Ints], Floats]
"""Predicts the test rows of partialled-out responses from their training rows."""


@dataclass(frozen=True)
class CrossFitting:
    """How to split: `folds` as in `CrossValidation`, drawn afresh `repeats` times."""

    folds: Any
    repeats: int

    @classmethod
    def from_options(cls, folds: Any, repeats: int, learner: Any = None) -> CrossFitting | None:
        """None if the options ask for no cross-fitting. A learner or repeats imply five folds."""
        check_count("repeats", repeats)
        if repeats > 1 and folds is not None and not isinstance(folds, int | np.integer):
            raise InputError("repeats= needs random folds; give folds= a number, or drop repeats=.")
        if folds is None and learner is None and repeats == 1:
            return None
        return cls(5 if folds is None else folds, repeats)

    def splits(self, n: int, context: Context) -> Iterator[list[Split]]:
        """Each repeat's splits, whose test sets partition the rows."""
        generator = context.generator()
        for _ in range(self.repeats):
            splits = make_splits(self.folds, n, context, generator)
            if np.any(np.bincount(np.concatenate([test for _, test in splits]), minlength=n) != 1):
                raise InputError(
                    "folds= must test each row exactly once for cross-fitting; give a number of folds."
                )
            yield splits

    def residuals(
        self, sample: Sample, responses: Floats, predict: Predict, context: Context
    ) -> Iterator[Floats]:
        """For each repeat, the out-of-fold residuals of n × k partialled-out responses."""
        for splits in self.splits(sample.n, context):
            residuals = responses.copy()
            for train, test in splits:
                residuals[test] -= predict(responses, train, test)
            yield sample.projection.residualize(residuals)

    def describe(self) -> str:
        """The splitting in words."""
        count = f"{self.folds}-fold " if isinstance(self.folds, int) else ""
        return f"{count}cross-fitting" + (f", median of {self.repeats} splits" if self.repeats > 1 else "")

    def describe_with(self, rule: Rule, context: Context, learner: Any) -> str:
        """The learner, or else the lasso's rule, and then the splitting."""
        predictor = rule.describe(context) if learner is None else " ".join(repr(learner).split())
        return f"{predictor}; {self.describe()}"


class LassoPredictor:
    """Post-lasso or lasso on each training set. `chosen` marks the columns that any fit selected."""

    def __init__(self, columns: Columns, rule: Rule, context: Context, post: bool) -> None:
        self.columns, self.rule, self.context, self.post = columns, rule, context, post
        self.chosen = np.zeros(columns.p, dtype=bool)

    def __call__(self, responses: Floats, train: Ints, test: Ints) -> Floats:
        training, means = self.columns.training(train)
        centres = training.root @ responses[train] / training.mass
        centred = responses[train] - np.outer(training.root, centres)
        selections = select(self.rule, training, list(centred.T), training_context(self.context, train))
        coefs = np.array(
            [
                least_squares(each.regression, each.support) if self.post else each.fit.coefs
                for each in selections
            ]
        )
        self.chosen |= coefs.any(axis=0)
        return fitted(self.columns.design, coefs)[test] + np.outer(
            self.columns.root[test], centres - coefs @ means
        )


def training_context(context: Context, train: Ints) -> Context:
    """The context of a training set, which must still have clusters to compare."""
    subset = context.subset(train)
    if any(factor.levels < 2 for factor in subset.clusters):
        raise InputError("folds= leaves a training set with one cluster; cross-fitting needs more clusters.")
    return subset


def median_of_splits(
    repeats: Sequence[Sequence[Equation]], vcov: str | None, clusters: Sequence[Factor]
) -> tuple[Floats, Covariance]:
    """The median estimate, and the median covariance once each split's distance from it is added.

    `repeats` holds, for each random split, the equations that were solved on it.
    """
    estimates = [np.concatenate([each.estimates for each in equations]) for equations in repeats]
    variances = [covariance(equations, vcov, clusters) for equations in repeats]
    centre = np.median(estimates, axis=0)
    matrices = np.array(
        [each.matrix + np.outer(b - centre, b - centre) for b, each in zip(estimates, variances, strict=True)]
    )
    diagonals = np.diagonal(matrices, axis1=1, axis2=2)
    # Scaling the mean keeps the matrix positive definite, which entrywise medians need not.
    scale = np.sqrt(np.median(diagonals, axis=0) / np.maximum(diagonals.mean(axis=0), np.finfo(float).tiny))
    df = np.median([each.df for each in variances], axis=0)
    return centre, replace(variances[0], matrix=matrices.mean(axis=0) * np.outer(scale, scale), df=df)
