"""Cross-fitting (Chernozhukov et al. 2018): residuals from fits that never saw the row."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.causal.selection import select
from causalshrink.design.base import Design
from causalshrink.design.local import LocalDesign
from causalshrink.errors import InferenceWarning, InputError, check_count, recording, warn
from causalshrink.inference.covariance import Covariance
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


def learner_predictor(sample: Sample, learner: Any, context: Context) -> Predict:
    """Any scikit-learn regressor, on the raw controls or on what `keep` and `absorb` leave of them."""
    from sklearn.base import clone, is_classifier

    if (
        isinstance(learner, type)
        or not all(hasattr(learner, name) for name in ("fit", "predict", "get_params"))
        or is_classifier(learner)
    ):
        raise InputError(
            f"learner={learner!r} is not a regressor; give one such as cs.Ridge() or RandomForestRegressor()."
        )
    root, design = sample.projection.root, sample.controls.design
    if not isinstance(design, LocalDesign):
        raise InputError(
            "learner= is not supported with Dask data, because it needs the controls in memory. Use penalty=."
        )
    features = _unweighted(sample.partial("controls"), root) if sample.beyond else design.values
    weight_name = None if sample.weights is None else _fit_parameter(learner, "sample_weight")
    if sample.weights is not None and weight_name is None:
        raise InputError(
            f"learner={type(learner).__name__} takes no sample_weight, so it would ignore "
            "weights=. Use another."
        )
    cluster_name = _fit_parameter(learner, "cluster") if sample.clusters else None
    unseeded = [
        name
        for name, value in learner.get_params().items()
        if name.endswith("random_state") and value is None
    ]

    def predict(responses: Floats, train: Ints, test: Ints) -> Floats:
        options = {weight_name: root[train] ** 2} if weight_name else {}
        if cluster_name:
            options[cluster_name] = np.column_stack([factor.codes[train] for factor in sample.clusters])
        training, testing, predictions = features[train], features[test], []
        for response in responses.T:
            model = clone(learner).set_params(**dict.fromkeys(unseeded, context.random_state))
            with recording(mute=True):
                predictions.append(
                    np.ravel(model.fit(training, response[train] / root[train], **options).predict(testing))
                )
            if np.count_nonzero(getattr(model, "coef_", ())) > len(train) / 2:
                warn(
                    "The learner shrinks more coefficients than half the rows it is trained "
                    "on. If the controls "
                    "confound, that shrinkage leaves a bias which the standard error does not cover.",
                    InferenceWarning,
                )
        if not np.isfinite(predictions).all():
            raise InputError(
                f"learner={type(learner).__name__} predicted values that are not finite; check its settings."
            )
        return np.column_stack(predictions) * root[test, None]

    return predict


def _unweighted(design: Design, root: Floats) -> Floats:
    return design.to_dense() / root[:, None]


def _fit_parameter(learner: Any, name: str) -> str | None:
    """What `fit` calls a parameter, looking through a pipeline to its last step."""
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import has_fit_parameter

    if isinstance(learner, Pipeline):
        inner = _fit_parameter(learner.steps[-1][1], name)
        return inner and f"{learner.steps[-1][0]}__{inner}"
    return name if has_fit_parameter(learner, name) else None


def median_of_splits(
    estimates: Sequence[Floats], variances: Sequence[Covariance]
) -> tuple[Floats, Covariance]:
    """The median estimate, and the median covariance once each split's distance from it is added."""
    centre = np.median(estimates, axis=0)
    matrices = np.array(
        [each.matrix + np.outer(b - centre, b - centre) for b, each in zip(estimates, variances, strict=True)]
    )
    diagonals = np.diagonal(matrices, axis1=1, axis2=2)
    # Scaling the mean keeps the matrix positive definite, which entrywise medians need not.
    scale = np.sqrt(np.median(diagonals, axis=0) / np.maximum(diagonals.mean(axis=0), np.finfo(float).tiny))
    df = np.median([each.df for each in variances], axis=0)
    return centre, replace(variances[0], matrix=matrices.mean(axis=0) * np.outer(scale, scale), df=df)
