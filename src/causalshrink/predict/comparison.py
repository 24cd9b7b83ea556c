"""Out-of-sample errors of several models on the same splits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from causalshrink.arrays import Floats, Ints, Variable
from causalshrink.checks import RandomState, check_choice, check_seed
from causalshrink.errors import InputError, counted
from causalshrink.predict.arguments import as_table, check_formula
from causalshrink.predict.base import Regressor
from causalshrink.predict.forecast import ForecastError
from causalshrink.predict.inputs import read_training
from causalshrink.predict.lasso import ElasticNet, Lasso
from causalshrink.predict.problem import Problem
from causalshrink.predict.recipe import Recipe
from causalshrink.predict.ridge import Ridge
from causalshrink.results.summary import Summarised, Summary, layout, number
from causalshrink.runtime import fitting, progress
from causalshrink.sample.sample import Sample
from causalshrink.tuning.crossval import CrossValidation
from causalshrink.tuning.folds import Split, make_splits
from causalshrink.tuning.holdout import Holdout, Rotation
from causalshrink.tuning.names import as_rule

_SCHEMES = ("cv", "rolling", "holdout", "rotation")
_NAMED: dict[str, Callable[..., Regressor]] = {
    "ols": partial(Ridge, 0.0),
    "ridge": Ridge,
    "lasso": Lasso,
    "post-lasso": partial(Lasso, post=True),
    "elastic-net": ElasticNet,
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Comparison(Summarised):
    """Forecast errors on rows that each model did not see in fitting or tuning.

    Attributes
    ----------
    table : For each model, the mean squared forecast error `msfe` and its `se`; its `excess` over the
        best model, with the `excess_se` of that paired difference; and the out-of-sample `r2`, which
        is measured against the training sets' means.
    losses : Each tested row's squared error under each model, averaged if it was tested repeatedly.
    splits : The number of splits.
    """

    table: pd.DataFrame
    losses: pd.DataFrame
    splits: int
    warnings: tuple[str, ...] = field(default=())

    @property
    def best(self) -> Any:
        """The name of the model with the lowest error."""
        return self.table["msfe"].idxmin()

    def summary(self) -> Summary:
        """The table as text."""
        rows = [["", "MSFE", "s.e.", "excess", "s.e.", "R²"]]
        rows += [[str(name), *map(number, row)] for name, row in self.table.iterrows()]
        facts = [("Tested", f"{counted(len(self.losses), 'row')} in {counted(self.splits, 'split')}")]
        note = "Standard errors reflect the test rows only, and not the luck of the training sets."
        return layout("Out-of-sample forecast error", rows, facts, [note], self.warnings)


def named_models(models: Any, random_state: int) -> dict[Any, Any]:
    """Regressors by name, from one, a list or a dict of regressors or short names."""
    if not isinstance(models, Mapping):
        listed = list(models) if isinstance(models, list | tuple) else [models]
        names = [each if isinstance(each, str) else type(each).__name__ for each in listed]
        labels = [f"{name} {k + 1}" if names.count(name) > 1 else name for k, name in enumerate(names)]
        models = dict(zip(labels, listed, strict=True))
    if not models:
        raise InputError("models= is empty; give at least one regressor.")
    return {name: _model(model, random_state) for name, model in models.items()}


def _model(model: Any, random_state: int) -> Any:
    if isinstance(model, str):
        check_choice("models", model, _NAMED)
        return _NAMED[model](random_state=random_state)
    usable = not isinstance(model, type) and hasattr(model, "fit") and hasattr(model, "predict")
    if not usable or (hasattr(model, "__sklearn_tags__") and is_classifier(model)):
        raise InputError(f"models= got {model!r}; give regressors such as Lasso(), or names such as 'lasso'.")
    return model


def compare(
    X: Any,
    y: Variable = None,
    models: Any = ("ols", "ridge", "lasso", "post-lasso"),
    *,
    folds: Any = 5,
    formula: str | None = None,
    sample_weight: Variable = None,
    cluster: Variable = None,
    random_state: RandomState = 0,
) -> Comparison:
    """Fit and tune each model inside each training set, and score all of them on the same test rows.

    Parameters
    ----------
    X, y, sample_weight, cluster : As in `Lasso.fit`. Clusters stay whole, and enter standard errors.
    models : A list, or a dict by name, of regressors with scikit-learn's interface, or of "ols",
        "ridge", "lasso", "post-lasso" and "elastic-net". Other libraries' regressors get the encoded
        columns, except that a pipeline gets the frame itself if there is no formula.
    folds : As in `CrossValidation`; or "rolling"; or "holdout" for that rule's single test set.
    formula : The terms for every model that has no formula of its own.
    random_state : The seed for the splits and for models given by name.
    """
    random_state = check_seed(random_state)
    models, X = named_models(models, random_state), as_table(X)
    read = cache(lambda terms: read_training(X, y, terms, sample_weight, cluster))
    with fitting() as messages:
        formulas = {name: getattr(model, "formula", None) or formula for name, model in models.items()}
        readings = {name: read(check_formula(terms)) for name, terms in formulas.items()}
        sample = _common_sample([sample for sample, _ in readings.values()])
        splits = _splits(folds, sample, random_state)
        frame = X if formula is None and isinstance(X, pd.DataFrame) else None
        totals, counts = np.zeros((sample.n, len(models) + 1)), np.zeros(sample.n)
        outcome, weights = sample.outcome.values[:, 0], sample.weights
        with progress("Comparing", len(splits) * len(models)) as bar:
            for train, test in splits:
                for k, (name, model) in enumerate(models.items()):
                    totals[test, k] += _test_losses(name, model, *readings[name], frame, train, test)
                    bar.update()
                mean = np.average(outcome[train], weights=None if weights is None else weights[train])
                totals[test, -1] += (outcome[test] - mean) ** 2
                counts[test] += 1
    rows = np.flatnonzero(counts)
    losses = totals[rows] / counts[rows, None]
    return Comparison(
        table=_table(losses, list(models), sample, rows),
        losses=pd.DataFrame(losses[:, :-1], sample.index[rows], list(models)),
        splits=len(splits),
        warnings=tuple(messages),
    )


def _common_sample(samples: list[Sample]) -> Sample:
    first = samples[0]
    for other in samples[1:]:
        if not (
            other.index.equals(first.index) and np.array_equal(other.outcome.values, first.outcome.values)
        ):
            raise InputError(
                "The models' formulas differ in their outcome or in the rows that they can use. Give them "
                "one outcome, and drop rows with missing values first."
            )
    return first


def _splits(folds: Any, sample: Sample, random_state: int) -> list[Split]:
    context = sample.context(random_state)
    folds = as_rule(folds) if isinstance(folds, str) and folds in _SCHEMES else folds
    folds = folds.folds if isinstance(folds, CrossValidation) else folds
    if isinstance(folds, Holdout | Rotation):
        test = folds.test_rows(sample.n, context)
        return [(np.delete(np.arange(sample.n), test), test)]
    # Naming the rows makes the problem work on a copy, which leaves the sample whole for the models.
    return make_splits(folds, sample.n, Problem.of(sample, np.arange(sample.n)).ordered(context))


def _test_losses(
    name: Any, model: Any, sample: Sample, recipe: Recipe, frame: pd.DataFrame | None, train: Ints, test: Ints
) -> Floats:
    model = clone(model, safe=False)
    if isinstance(model, Regressor):
        model._fit_rows(sample, recipe, train)
        return model._losses_on(sample, test)

    def inputs(rows: Ints) -> Any:
        if frame is not None and isinstance(model, Pipeline):
            positions = rows if sample.rows is None else sample.rows[rows]
            return frame.iloc[positions][recipe.labels or frame.columns]
        part = sample.controls.design.rows(rows)
        takes_sparse = hasattr(model, "__sklearn_tags__") and get_tags(model).input_tags.sparse
        stored = part.sparse_columns() if takes_sparse else None
        return part.to_dense() if stored is None else stored[0]

    y, options = sample.outcome.values[:, 0], {}
    if sample.weights is not None:
        step, last = model.steps[-1] if isinstance(model, Pipeline) else (None, model)
        if not has_fit_parameter(last, "sample_weight"):
            raise InputError(
                f"models= has {name!r}, which takes no sample_weight; leave out one or the other."
            )
        options[f"{step}__sample_weight" if step else "sample_weight"] = sample.weights[train]
    model.fit(inputs(train), y[train], **options)
    predictions = np.ravel(model.predict(inputs(test)))
    if predictions.shape != test.shape or not np.isfinite(predictions).all():
        raise InputError(f"models= has {name!r}, which did not give a finite prediction for each test row.")
    return (y[test] - predictions) ** 2


def _table(losses: Floats, names: list[Any], sample: Sample, rows: Ints) -> pd.DataFrame:
    *errors, baseline = (ForecastError.of(column, sample, rows) for column in losses.T)
    best = losses[:, np.argmin([error.value for error in errors])]
    gaps = [ForecastError.of(column - best, sample, rows) for column in losses.T[:-1]]
    if baseline.value == 0:
        raise InputError("y= does not vary, so there is nothing to forecast.")
    cells = [
        (e.value, e.se, gap.value, gap.se, 1 - e.value / baseline.value)
        for e, gap in zip(errors, gaps, strict=True)
    ]
    index = pd.Index(names, name="model", tupleize_cols=False)
    return pd.DataFrame(cells, index, ["msfe", "se", "excess", "excess_se", "r2"])
