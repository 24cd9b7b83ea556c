"""Scikit-learn regressors in place of the lassos of a cross-fitted estimator."""

from typing import Any

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.causal.crossfit import Predict
from causalshrink.design.local import LocalDesign
from causalshrink.errors import InferenceWarning, InputError, recording, warn
from causalshrink.sample.sample import Sample
from causalshrink.tuning.rule import Context


def check_no_lasso_options(learner: Any, penalty: Any, post: bool) -> None:
    """Refuse options that a learner would leave without effect."""
    if learner is not None and (penalty is not None or not post):
        raise InputError(
            "penalty= and post= set the lasso, which learner= replaces. Set them on the learner."
        )


def learner_predictor(
    sample: Sample, learner: Any, context: Context, spent: list[float] | None = None
) -> Predict:
    """Any scikit-learn regressor, on the raw controls or on what `keep` and `absorb` leave of them.

    Each fit that reports its degrees of freedom, as `Ridge` does, adds them per training row to `spent`.
    """
    from sklearn.base import clone

    _check_regressor(learner)
    root, design = sample.projection.root, sample.controls.design
    if not isinstance(design, LocalDesign):
        raise InputError(
            "learner= is not supported with Dask data, because it needs the controls in memory. Use penalty=."
        )
    features = sample.partial("controls").to_dense() / root[:, None] if sample.beyond else design.values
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
            _warn_if_dense(model, len(train))
            if spent is not None and (df := getattr(model, "df_", None)):
                spent.append(df / len(train))
        if not np.isfinite(predictions).all():
            raise InputError(
                f"learner={type(learner).__name__} predicted values that are not finite; check its settings."
            )
        return np.column_stack(predictions) * root[test, None]

    return predict


def _fit_parameter(learner: Any, name: str) -> str | None:
    """What `fit` calls a parameter, looking through a pipeline to its last step."""
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import has_fit_parameter

    if isinstance(learner, Pipeline):
        inner = _fit_parameter(learner.steps[-1][1], name)
        return inner and f"{learner.steps[-1][0]}__{inner}"
    return name if has_fit_parameter(learner, name) else None


def _check_regressor(learner: Any) -> None:
    from sklearn.base import is_classifier

    if (
        isinstance(learner, type)
        or not all(hasattr(learner, name) for name in ("fit", "predict", "get_params"))
        or is_classifier(learner)
    ):
        raise InputError(
            f"learner={learner!r} is not a regressor; give one such as cs.Ridge() or RandomForestRegressor()."
        )


def _warn_if_dense(model: Any, rows: int) -> None:
    if np.count_nonzero(getattr(model, "coef_", ())) > rows / 2:
        warn(
            "The learner shrinks more coefficients than half the rows it is trained on. If the controls "
            "confound, that shrinkage leaves a bias which the standard error does not cover.",
            InferenceWarning,
        )
