"""Reading scikit-learn's X and y: as a sample when fitting, and by the same recipe when predicting."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import sparse

from causalshrink.arrays import Floats, Mask, Variable
from causalshrink.design.dense import read_only
from causalshrink.errors import DroppedRowsWarning, InputError, counted, listing, warn
from causalshrink.runtime import check_size
from causalshrink.sample.arguments import is_dask, read_source
from causalshrink.sample.encoder import Encoder
from causalshrink.sample.frames import (
    as_frame,
    as_numbers,
    check_column,
    column,
    is_text,
    missing_rows,
)
from causalshrink.sample.rows import common_rows, usable_rows
from causalshrink.sample.sample import Sample, read_sample
from causalshrink.sample.sources import Block, MatrixSource, Source

_ARGUMENTS = {"controls": "X", "outcome": "y", "weights": "sample_weight"}


class _EntryError(InputError, TypeError):
    """An entry is neither a number nor a label, which scikit-learn's protocol makes a TypeError."""


@contextmanager
def _naming_arguments(formula: str | None = None) -> Iterator[None]:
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


def read_training(
    X: Any, y: Variable, formula: str | None = None, weights: Variable = None, cluster: Variable = None
) -> tuple[Sample, Recipe]:
    """The sample, whose `controls` are the predictors, and the recipe for reading new rows alike."""
    X = as_table(X)
    formula, y = split_formula(formula, y)
    roles = {"outcome": y, "weights": weights, "cluster": cluster}
    framed, controls = hasattr(X, "columns"), X
    if formula is not None and not framed:
        raise InputError(f"formula={formula!r} names columns, so X= must be a data frame.")
    if framed:
        named = [name for each in roles.values() for name in _names_in(each) if name in X.columns]
        controls = X.drop(columns=list(dict.fromkeys(named))) if named else X
    width = len(controls.columns) if framed else X.shape[1]
    if not width:
        raise InputError(f"X= has 0 feature(s) (shape={controls.shape}) while a minimum of 1 is required.")
    with _naming_arguments(formula):
        sample = read_sample(
            X if framed else None,
            required=("outcome", "controls"),
            controls=controls if formula is None else formula,
            **roles,
        )
    block = sample.controls
    if not framed or (formula is None and isinstance(controls.columns, pd.RangeIndex)):
        variables = block.encoder.variables if block.encoder else list(block.names)
        return sample, Recipe(width, None, variables, block.encoder)
    by_text = {str(label): label for label in X.columns}
    used = block.encoder.variables if block.encoder else [by_text.get(name, name) for name in block.names]
    return sample, Recipe(width, list(controls.columns), used, block.encoder)


def read_outcome(X: Any, y: Variable, formula: str | None) -> Any:
    """The outcome's values on every row, if y or the formula names them in the frame X; else y."""
    y = split_formula(formula, y)[1]
    if isinstance(y, pd.Series) and isinstance(X, pd.DataFrame) and not y.index.equals(X.index):
        raise InputError(f"The index of {y.name!r} differs from that of X=. Align them, or pass .to_numpy().")
    if not isinstance(y, str):
        return y
    with _naming_arguments():
        source = read_source("outcome", y, X if isinstance(X, pd.DataFrame) else None, (), False)
        return _one_column(source.block(None, all_levels=True))


def _one_column(outcome: Block) -> Floats:
    if len(outcome) != 1 or any(term.categorical for term in outcome.terms):
        raise InputError(f"y= must be one numeric variable, but gives {listing(outcome.names) or 'none'}.")
    return outcome.values[:, 0]


def read_scored(
    X: Any, index: Floats, y: Variable, weights: Variable, fewest: int
) -> tuple[Floats, Floats, Floats | None]:
    """The outcome, a model's linear index for X, and the weights, on the rows that have all three."""
    frame = X if isinstance(X, pd.DataFrame) else None
    with _naming_arguments():
        sources: dict[str, Source] = {"controls": MatrixSource("controls", read_only(index[:, None]), ["X"])}
        sources["controls"].index = None if frame is None else frame.index
        for role, value in {"outcome": y, "weights": weights}.items():
            if value is not None:
                sources[role] = read_source(
                    role, value.compute() if is_dask(value) else value, frame, (), False
                )
        rows, _, kept = usable_rows(sources, common_rows(sources)[0], fewest)
        outcome = _one_column(sources["outcome"].block(rows, all_levels=True))
    return outcome, index if rows is None else index[rows], kept and kept.values[:, 0]


def _names_in(value: Variable) -> list[str]:
    if isinstance(value, str):
        return [value]
    return [name for name in value if isinstance(name, str)] if isinstance(value, list | tuple) else []


@dataclass(frozen=True, eq=False)
class Recipe:
    """How the training data became columns.

    Attributes
    ----------
    width, labels : The number of columns of X and, if it was a labelled frame, their labels.
    variables : The columns that the model reads.
    encoder : What turns those into numbers; None if they are numbers already.
    """

    width: int
    labels: list[Hashable] | None
    variables: list[Any]
    encoder: Encoder | None

    def product(self, X: Any, coefs: Floats, owner: str) -> Floats:
        """The encoded rows of X times `coefs`. A row with a missing value gives NaN and a warning."""
        X = as_table(X)
        if is_dask(X):
            import dask

            parts = X.to_delayed() if hasattr(X, "columns") else X.rechunk({1: -1}).to_delayed().ravel()
            return np.concatenate(dask.compute(*(dask.delayed(self.product)(p, coefs, owner) for p in parts)))
        check_size(X.shape[0] * coefs[0].size, f"Predicting {X.shape[0]:,} rows", "Predict fewer at a time.")
        with _naming_arguments():
            product, missing = self._product(self._aligned(X, owner), coefs)
        if missing:
            lacking = np.any(list(missing.values()), axis=0)
            product[lacking] = np.nan
            rows = counted(int(lacking.sum()), "row")
            warn(
                f"The prediction is NaN in {rows} with missing values in {listing(missing)}.",
                DroppedRowsWarning,
            )
        return product

    def _aligned(self, X: Any, owner: str) -> Any:
        """Frames are matched by label if both have labels, and all else by position."""
        if self.labels is None or not isinstance(X, pd.DataFrame) or isinstance(X.columns, pd.RangeIndex):
            if X.shape[1] != self.width:
                raise InputError(
                    f"X has {X.shape[1]} features, but {owner} is expecting {self.width} features as input."
                )
            labels = self.variables if self.labels is None else self.labels
            if self.encoder is None and labels == self.variables:
                return X
            if sparse.issparse(X):
                X = read_source("controls", X, None, (), False).block(None, all_levels=True).values
            X = pd.DataFrame(X).set_axis(labels, axis=1)
        if list(X.columns) == self.variables:
            return X
        for name in self.variables:
            check_column(X, name, "controls")
        return pd.DataFrame({name: column(X, name).array for name in self.variables}, copy=False)

    def _product(self, X: Any, coefs: Floats) -> tuple[Floats, dict[str, Mask]]:
        if not X.shape[0]:
            return np.empty((0, *coefs.shape[1:])), {}
        if self.encoder is None:
            if isinstance(X, pd.DataFrame):
                X = _numbers(X)
            elif X.dtype.kind in "US":
                raise InputError("X= was numeric when fitted but is text now; convert it.")
            source = read_source("controls", X, None, (), False)
            missing = source.missing()
            return source.block(None, all_levels=True).design.matmul(coefs), missing
        missing = missing_rows(X, self.variables)
        complete = ~np.any([np.zeros(len(X), dtype=bool), *missing.values()], axis=0)
        product = np.zeros((len(X), *coefs.shape[1:]))
        if complete.any():
            product[complete] = self.encoder.transform(X[complete] if missing else X) @ coefs
        return product, missing


def _numbers(frame: pd.DataFrame) -> pd.DataFrame:
    if all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in set(frame.dtypes)):
        return frame
    if text := [repr(name) for name, values in frame.items() if is_text(values)]:
        raise InputError(f"X= was numeric when fitted but is text now in {listing(text)}; convert it.")
    return frame.apply(lambda values: as_numbers(values, f"X= column {values.name!r}"))
