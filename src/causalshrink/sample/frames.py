"""Data frames as people hold them, and what their columns mean."""

import itertools
import math
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from causalshrink.arrays import Floats, Ints, Mask
from causalshrink.errors import InputError, listing, suggestion

# Numbers as spreadsheets and people write them: 1,234   1 234,5   $5   (12)   7%   1e-3
_NUMBER_LIKE = re.compile(r"\s*[-+−(<>]?[$€£]?\s*[-+−]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s*[%$€£)]?\s*")
_NUMERIC_OBJECTS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_DATE_OBJECTS = {"date", "datetime", "datetime64"}
_SHORT, _MAX_COPIED = 5000, 3e7

LONG_RUN = 8
"""So many neighbouring columns of one type cost pandas less as a block."""


def has_column(frame: pd.DataFrame, name: Any) -> bool:
    """Whether a name is a column or a level of the index."""
    return (
        isinstance(name, Hashable)
        and name is not None
        and (name in frame.columns or name in frame.index.names)
    )


def check_column(frame: pd.DataFrame, name: Any, role: str) -> None:
    """Refuse a name that is not exactly one column."""
    if not has_column(frame, name):
        raise InputError(
            f"{role}= names {name!r}, which is not a column of the data."
            + (suggestion(name, frame.columns) or f" Its columns are {listing(frame.columns)}.")
        )
    if frame.columns.nlevels > 1 and name in frame.columns and frame[name].ndim > 1:
        raise InputError(
            f"{role}= names {name!r}, which heads several columns; give each column's whole tuple."
        )
    if not frame.columns.is_unique and (frame.columns == name).sum() > 1:
        raise InputError(f"{role}= names {name!r}, but the data has several columns so called; rename them.")


def check_columns(frame: pd.DataFrame, names: Sequence[Any], role: str) -> None:
    """`check_column` for many names."""
    labels = set(frame.columns.tolist() if len(names) > 1 and frame.columns.is_unique else ())
    for name in names:
        if not (isinstance(name, str) and name in labels):
            check_column(frame, name, role)


def column(frame: pd.DataFrame, name: Hashable) -> pd.Series:
    """A column or a level of the index."""
    if name in frame.columns:
        return frame[name]
    return pd.Series(frame.index.get_level_values(name), index=frame.index, name=name)


def column_places(frame: pd.DataFrame) -> dict[Hashable, int]:
    """Each column's position; empty if a label repeats."""
    places = dict(zip(frame.columns.tolist(), itertools.count()))
    return places if len(places) == frame.shape[1] else {}


def finite_numbers(frame: pd.DataFrame, names: Sequence[Hashable]) -> dict[Hashable, Any]:
    """The arrays, in their own types, of those named columns that need no more checks than one sum."""
    arrays = dict[Hashable, Any]()
    with np.errstate(all="ignore"):
        for labels, block in _blocks(frame, names):
            finite = (
                np.isfinite(np.ones(len(block), block.dtype) @ block) if block.dtype.kind == "f" else None
            )
            found = zip(labels, block.T, strict=True)
            arrays.update(found if finite is None else itertools.compress(found, finite.tolist()))
        for name in [name for name in names if name not in arrays]:
            values = column(frame, name)
            if is_plain_number(values.dtype) and (
                values.dtype.kind != "f" or math.isfinite(values.values.sum())
            ):
                arrays[name] = values.values
    return arrays


def _blocks(frame: pd.DataFrame, names: Sequence[Hashable]) -> Iterator[tuple[list[Hashable], Any]]:
    """Long runs of neighbouring named columns of one plain numeric type, with their labels."""
    if len(names) < LONG_RUN or not worth_copying(len(frame), len(names)) or not frame.columns.is_unique:
        return
    labels, wanted, stop = frame.columns.tolist(), set(names), 0
    kinds = zip(map(wanted.__contains__, labels), frame.dtypes.tolist(), strict=True)
    for (named, dtype), run in itertools.groupby(kinds):
        start, stop = stop, stop + len(list(run))
        if named and stop - start >= LONG_RUN and is_plain_number(dtype):
            yield labels[start:stop], frame.iloc[:, start:stop].to_numpy()


def worth_copying(rows: int, columns: int) -> bool:
    """Whether a run of columns is better copied as one block than handled one by one, without a copy."""
    return rows <= _SHORT or rows * columns <= _MAX_COPIED


def missing_rows(frame: pd.DataFrame, names: Iterable[Hashable]) -> dict[str, Mask]:
    """For each named column with missing values, the rows that lack it."""
    masks = ((str(name), is_missing(column(frame, name))) for name in names)
    return {name: mask for name, mask in masks if mask.any()}


def is_missing(values: pd.Series) -> Mask:
    """Nulls of every kind, NaN beside nulls, and blank text, which is how Stata stores missing text."""
    if is_plain_number(values.dtype):
        return np.isnan(values.values)
    if types.is_float_dtype(values.dtype):
        return np.isnan(values.to_numpy(dtype=float, na_value=np.nan))
    if not is_text(values):
        return values.isna().to_numpy()
    codes, levels = _factorize(values)
    return np.array([isinstance(level, str) and not level.strip() for level in levels] + [True])[codes]


def is_plain_number(dtype: Any) -> bool:
    """Whether a type is one of NumPy's own for real numbers or booleans."""
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub"


def is_text(values: pd.Series) -> bool:
    """Whether a column holds labels instead of numbers or dates."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return True
    if values.dtype == object:
        return types.infer_dtype(values) not in _NUMERIC_OBJECTS | _DATE_OBJECTS
    return not (types.is_numeric_dtype(values.dtype) or values.dtype.kind == "b" or is_time(values))


def is_time(values: pd.Series) -> bool:
    """Whether a column holds dates, periods or durations."""
    if values.dtype == object:
        return types.infer_dtype(values) in _DATE_OBJECTS
    return values.dtype.kind in "mM" or isinstance(values.dtype, pd.PeriodDtype)


def as_numbers(values: pd.Series, label: str) -> Floats:
    """A column that is not text as float64. Dates and durations count days, and periods count periods."""
    if values.dtype.kind == "c":
        raise InputError(f"{label} holds complex numbers. Complex data not supported; pass real numbers.")
    if isinstance(values.dtype, pd.PeriodDtype):
        return np.where(values.isna(), np.nan, values.array.asi8)
    if is_time(values):
        if values.dtype.kind != "m":
            values = pd.to_datetime(values, utc=True) - pd.Timestamp(0, tz="UTC")
        values = values.dt.total_seconds() / 86_400
    return values.to_numpy(dtype=float, na_value=np.nan)


def as_labels(values: pd.Series) -> tuple[Ints, pd.Index]:
    """Codes into the sorted labels that occur; a categorical keeps its own order."""
    codes, levels = _factorize(values, sort=True)
    return codes, pd.Index(list(levels), dtype=object, tupleize_cols=False)


def as_codes(values: pd.Series) -> Ints:
    """Codes that number the sorted labels, with −1 for a null."""
    return _factorize(values, sort=True)[0]


def _factorize(values: pd.Series, sort: bool = False) -> tuple[Ints, Any]:
    if isinstance(values.dtype, pd.ArrowDtype) and values.dtype.kind == "O":
        values = values.astype(object)
    try:
        codes, levels = pd.factorize(values, sort=sort)
    except TypeError as error:
        raise InputError(
            f"Column {values.name!r} holds values that are neither numbers nor labels ({error}). "
            "Each argument must be a string or a real number; convert the column or leave it out."
        ) from error
    if levels.dtype == object and types.infer_dtype(levels).startswith("mixed"):
        spellings = pd.Index([label_text(level) for level in levels])
        if spellings.has_duplicates:
            raise InputError(
                f"Column {values.name!r} holds {listing(spellings[spellings.duplicated()], 3)} both as a "
                "number and as text, which would count as different labels. Convert it to one type."
            )
    return codes, levels


def check_is_factor(values: pd.Series, levels: pd.Index, label: str, n: int) -> None:
    """Refuse text that is really numbers, or that names rows instead of grouping them."""
    declared = isinstance(values.dtype, pd.CategoricalDtype)
    numeric = np.array([bool(_NUMBER_LIKE.fullmatch(str(level))) for level in levels], dtype=bool)
    texts = np.array([isinstance(level, str) for level in levels], dtype=bool)
    # A declared categorical is trusted, unless it is numbers of which a few carry value labels.
    if declared and (texts.all() or not texts.any()):
        return
    remedy = f"or write C({values.name}) in a formula if its values are categories."
    if numeric.any() and (numeric.mean() > 0.5 or values.isin(levels[numeric]).mean() > 0.5):
        odd = levels[pd.isna(pd.to_numeric(levels, errors="coerce"))]
        cause = (
            f"is mostly numbers but holds the text {listing(map(repr, odd))}"
            if len(odd)
            else "holds numbers stored as text"
        )
        raise InputError(f"{label} {cause}. Clean it and convert it with pandas.to_numeric, {remedy}")
    if not declared and len(levels) > max(n / 2, 20):
        raise InputError(
            f"{label} is text with {len(levels):,} different values in {n:,} rows ({listing(levels, 3)}), "
            f"so it looks like an identifier. Leave it out, convert it, {remedy}"
        )


def label_text(level: Any) -> str:
    """A level as it appears in a column's name."""
    if isinstance(level, float) and level.is_integer():
        return str(int(level))
    return str(level).removesuffix(" 00:00:00")
