"""A predictor's X and formula, in the forms that the sample reader takes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import sparse

from causalshrink.arrays import Variable
from causalshrink.errors import InputError, counted
from causalshrink.sample.arguments import is_dask
from causalshrink.sample.columnar import as_frame

_ARGUMENTS = {"controls": "X", "outcome": "y", "weights": "sample_weight"}


class _EntryError(InputError, TypeError):
    """An entry is neither a number nor a label, which scikit-learn's protocol makes a TypeError."""


@contextmanager
def naming_arguments(formula: str | None = None) -> Iterator[None]:
    """The reader's messages name an estimator's roles; a predictor's arguments have other names."""
    names = _ARGUMENTS | ({} if formula is None else {"controls": "formula"})
    try:
        yield
    except InputError as error:
        error.args = (re.sub(r"\b(controls|outcome|weights)=", lambda m: f"{names[m[1]]}=", str(error)),)
        raise


def as_table(X: Any) -> Any:
    """X as a frame, or as a two-dimensional dense, sparse or Dask array."""
    X = X if sparse.issparse(X) else as_frame("X", X)  # A DOK matrix is a dict.
    if not (isinstance(X, pd.DataFrame | np.ndarray) or sparse.issparse(X) or is_dask(X)):
        try:
            X = np.asarray(X)
        except ValueError as error:
            raise InputError("X= has rows of unequal length; give a rectangular array.") from error
    if X.ndim != 2:
        raise InputError(
            f"X= has {counted(X.ndim, 'dimension')} but needs 2. Reshape your data: X.reshape(-1, 1) for "
            "one column, X.reshape(1, -1) for one row, or frame[[name]]."
        )
    if isinstance(X, np.ndarray) and X.dtype == object:
        if not all(types.is_scalar(entry) for entry in X.flat):
            raise _EntryError("Each entry of the X= argument must be a string or a real number.")
        return pd.DataFrame(X)
    return X


def check_formula(formula: Any) -> str | None:
    """Refuse a formula that is not text."""
    if formula is not None and not isinstance(formula, str):
        raise InputError(f"formula={formula!r} is not valid; give text such as 'age + I(age**2) + region'.")
    return formula


def _sides(formula: str) -> tuple[str, str] | None:
    """The text on each side of the first ~ that is outside backticks and parentheses."""
    depth = 0
    for token in re.finditer(r"`[^`]*`|[()~]", formula):
        depth += (token[0] == "(") - (token[0] == ")")
        if token[0] == "~" and not depth:
            return formula[: token.start()].strip(), formula[token.end() :].strip()
    return None


def split_formula(formula: str | None, y: Variable) -> tuple[str | None, Variable]:
    """A formula's right-hand side, and the outcome from its left-hand side or from y."""
    if sides := _sides(check_formula(formula) or ""):
        if sides[0] and y is not None:
            raise InputError(f"formula={formula!r} names the outcome, and so does y=; give only one of them.")
        formula, y = sides[1], sides[0] or y
    if y is None:
        raise InputError(
            "Fitting requires y to be passed, but the target y is None. Give the outcome's values, the "
            "name of its column, or a formula such as 'wage ~ .'."
        )
    return formula, y
