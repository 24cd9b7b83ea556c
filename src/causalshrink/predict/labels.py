"""Reading a classifier's two labels as a 0/1 outcome."""

from typing import Any

import numpy as np
import pandas as pd

from causalshrink.arrays import Variable
from causalshrink.errors import InputError, listing
from causalshrink.predict.arguments import as_table, split_formula
from causalshrink.predict.inputs import read_outcome, read_training
from causalshrink.predict.recipe import Recipe
from causalshrink.sample.arguments import is_dask
from causalshrink.sample.sample import Sample


def _label_column(X: Any, y: Variable, formula: str | None) -> str | None:
    name = split_formula(formula, y)[1]
    found = isinstance(name, str) and isinstance(X, pd.DataFrame) and name.strip("`") in X.columns
    return name.strip("`") if found else None


def read_labels(X: Any, y: Variable, formula: str | None) -> pd.Series | np.ndarray:
    """Each row's label, from y itself or from what y or the formula names in X."""
    name = _label_column(X, y, formula)
    given = read_outcome(X, y, formula) if name is None else X[name]
    given = given.iloc[:, 0] if isinstance(given, pd.DataFrame) and given.shape[1] == 1 else given
    labels = given if isinstance(given, pd.Series) else np.asarray(given, dtype=_dtype(given))
    if labels.ndim != 1:
        raise InputError(f"y= has shape {labels.shape}; y should be a 1d array with one label for each row.")
    return labels


def _dtype(labels: Any) -> type | None:
    """NumPy would turn a list's NaN into the label 'nan' if the other labels are text."""
    return object if isinstance(labels, list | tuple) else None


def code_labels(labels: pd.Series | np.ndarray, classes: Any) -> Any:
    """1 for the last class, 0 for the first, and NaN for a missing label."""
    values, coded = np.asarray(labels), np.full(len(labels), np.nan)
    present = ~pd.isna(values)
    if unknown := [label for label in pd.unique(values[present]).tolist() if label not in classes.tolist()]:
        raise InputError(
            f"y= has labels that the fitted data lack: {listing(map(repr, unknown))}. The classes are "
            f"{listing(map(repr, classes.tolist()))}."
        )
    coded[present] = values[present] == classes[-1:] if len(classes) else 0
    return pd.Series(coded, labels.index, name=labels.name) if isinstance(labels, pd.Series) else coded


def read_classes(
    X: Any, y: Variable, formula: str | None, weights: Variable, cluster: Variable
) -> tuple[Sample, Recipe, Any]:
    """As `read_training`, with an outcome that is 1 for the second of the two classes, and those."""
    X = as_table(X)
    if is_dask(X) or is_dask(y):
        raise InputError("The logit classifiers do not support Dask data. Call .compute() on it first.")
    labels = read_labels(X, y, formula)
    classes = _classes(np.asarray(labels)[~np.asarray(pd.isna(labels))])
    coded = code_labels(labels, classes)
    if (name := _label_column(X, y, formula)) is not None:
        X = X.assign(**{name: np.asarray(coded)})
    elif not isinstance(split_formula(formula, y)[1], str):
        y = coded
    elif not np.isin(classes, [0, 1]).all():
        raise InputError("An outcome written as an expression must be true or false, or 0 or 1.")
    sample, recipe = read_training(X, y, formula, weights, cluster)
    if not np.ptp(sample.outcome.values):
        raise InputError("y= has only one class in the rows used; a classifier needs two classes.")
    return sample, recipe, classes


def _classes(values: Any) -> Any:
    try:
        classes = np.array(np.unique(values).tolist()) if values.dtype == object else np.unique(values)
    except TypeError as error:
        raise InputError("y= mixes labels of different types, such as text and numbers; use one.") from error
    if classes.dtype.kind in "fc" and not np.all(np.isfinite(classes) & (classes == np.round(classes))):
        raise InputError(
            "Unknown label type: y= is continuous or infinite, but a classifier needs two labels. For a "
            "numeric outcome use Lasso, Ridge or ElasticNet."
        )
    if len(classes) > 2:
        raise InputError(
            f"Only binary classification is supported. y= has {len(classes):,} classes ({listing(classes)}); "
            "wrap the model in scikit-learn's OneVsRestClassifier."
        )
    return classes
