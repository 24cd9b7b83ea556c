"""The bias–variance decomposition of forecast error, by simulation."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from causalshrink.arrays import Floats
from causalshrink.checks import RandomState, check_count, check_number, check_seed, check_vector
from causalshrink.errors import InputError
from causalshrink.predict.arguments import as_table
from causalshrink.predict.base import Regressor
from causalshrink.predict.comparison import named_models
from causalshrink.runtime import progress


def bias_variance(
    models: Any,
    X: Any,
    truth: Any,
    *,
    noise: float = 1.0,
    X_test: Any = None,
    penalties: Any = None,
    replications: int = 200,
    random_state: RandomState = 0,
) -> pd.DataFrame:
    """Split the expected squared forecast error into noise, squared bias and variance.

    Each replication draws y = truth + noise × N(0, 1), refits every model on that same draw, and
    predicts at fixed test rows. The squared bias is estimated without bias, so where it is near zero
    its estimate can be slightly negative.

    Parameters
    ----------
    models : A regressor, or a list or dict of them, as in `compare`.
    X : The training rows, or a function that draws them from a NumPy generator.
    truth : A function that gives E[y | X], or its values on the training rows.
    noise : The errors' standard deviation.
    X_test : The rows to predict at. By default, the training rows, or one further draw of them.
    penalties : Decompose one of this library's regressors at each of these penalties.
    replications, random_state : The number of draws, and their seed.

    Returns
    -------
    DataFrame
        One row a model or penalty, with `noise`, `squared_bias`, `variance` and their sum, `error`.
    """
    random_state = check_seed(random_state)
    models, spread = named_models(models, random_state), check_number("noise", noise)
    count = check_count("replications", replications, 2)
    generator = np.random.default_rng(random_state)
    if not callable(truth) and (callable(X) or X_test is not None):
        raise InputError("truth= must be a function of X when X is drawn anew or X_test is given.")
    if penalties is not None and [isinstance(model, Regressor) for model in models.values()] != [True]:
        raise InputError(
            "penalties= needs exactly one of this library's regressors; for others, pass a dict."
        )
    if X_test is None:
        X_test = X(generator) if callable(X) else X
    target, mean, squares = _signal(truth, X_test), np.zeros(1), np.zeros(1)
    with progress("Simulating", count) as bar:
        for done in range(1, count + 1):
            rows = X(generator) if callable(X) else X
            signal = _signal(truth, rows)
            y = signal + spread * generator.standard_normal(len(signal))
            errors = _predictions(models, rows, y, X_test, penalties) - target
            if not np.isfinite(errors).all():
                raise InputError(
                    "Some predictions are not finite. Drop the rows of X= and X_test= with gaps."
                )
            step = errors - mean
            mean = mean + step / done
            squares = squares + step * (errors - mean)
            bar.update()
    variance = squares.mean(axis=1) / (count - 1)
    labels = list(models) if penalties is None else np.array(penalties, dtype=float, ndmin=1)
    parts = pd.DataFrame(
        {
            "noise": spread**2,
            "squared_bias": np.mean(mean**2, axis=1) - variance / count,
            "variance": variance,
        },
        pd.Index(labels, name="model" if penalties is None else "penalty", tupleize_cols=False),
    )
    return parts.assign(error=parts.sum(axis=1))


def _signal(truth: Any, X: Any) -> Floats:
    n, advice = as_table(X).shape[0], " For coefficients, pass lambda X: X @ beta."
    return check_vector("truth", truth(X) if callable(truth) else truth, n, "rows", advice)


def _predictions(models: dict[Any, Any], X: Any, y: Floats, X_test: Any, penalties: Any) -> Floats:
    """One row a model or penalty."""
    if penalties is not None:
        (model,) = models.values()
        return model.path(X, y, penalties).predict(X_test).T
    return np.array(
        [np.ravel(clone(model, safe=False).fit(X, y).predict(X_test)) for model in models.values()]
    )
