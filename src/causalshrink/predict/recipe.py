"""Reading new rows as the training rows were read."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from causalshrink.arrays import Floats, Mask
from causalshrink.errors import DroppedRowsWarning, InputError, counted, listing, warn
from causalshrink.predict.arguments import as_table, naming_arguments
from causalshrink.runtime import check_size
from causalshrink.sample.arguments import is_dask, read_source
from causalshrink.sample.encoder import Encoder
from causalshrink.sample.frames import (
    as_numbers,
    check_column,
    column,
    is_text,
    missing_rows,
)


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
        with naming_arguments():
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
