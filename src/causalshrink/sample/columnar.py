"""polars and Arrow data, and dicts of columns, as pandas holds them."""

import itertools
import re
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

from causalshrink.errors import InputError
from causalshrink.sample.frames import LONG_RUN, worth_copying

# The names that polars and Arrow give to the numeric types that NumPy shares.
_PLAIN = re.compile(r"(?P<real>float(32|64)?|double)|u?int(8|16|32|64)|bool(ean)?")


def as_pandas(value: Any) -> Any:
    """A polars or Arrow frame or series as its pandas twin; anything else as it is."""
    if type(value).__module__.partition(".")[0] not in ("polars", "pyarrow", "narwhals"):
        return value
    import narwhals as nw

    wrapped = nw.from_native(value, allow_series=True, pass_through=True)
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = wrapped.collect()
    if isinstance(wrapped, nw.Series):
        return pd.Series(_array(wrapped), name=wrapped.name or None, copy=False)
    if isinstance(wrapped, nw.DataFrame):
        return _frame(wrapped)
    return np.asarray(value)


def as_frame(argument: str, data: Any) -> Any:
    """As `as_pandas`, for an argument that may also be a dict of columns."""
    if not isinstance(data, dict):
        return as_pandas(data)
    try:
        return pd.DataFrame(data)
    except ValueError as error:
        raise InputError(f"{argument}= is a dict, so its values must be columns of one length.") from error


def _frame(wrapped: Any) -> pd.DataFrame:
    """Runs of like numeric columns become one block, since each column by itself costs pandas more."""
    names, pieces, done = wrapped.columns, [], 0

    def singly(stop: int) -> pd.DataFrame:
        return pd.DataFrame({name: _array(wrapped.get_column(name)) for name in names[done:stop]}, copy=False)

    for start, block in _numeric_runs(wrapped, names):
        pieces += [singly(start)] * (start > done)
        done = start + block.shape[1]
        pieces.append(pd.DataFrame(block, columns=names[start:done], copy=False))
    pieces += [singly(len(names))] if done < len(names) or not pieces else []
    return pd.concat(pieces, axis=1) if len(pieces) > 1 else pieces[0]


def _numeric_runs(wrapped: Any, names: list[str]) -> Iterator[tuple[int, Any]]:
    """Where each long run of plain numbers of one type starts, and a copy of it as a matrix."""
    (n, p), native, polars = wrapped.shape, wrapped.to_native(), wrapped.implementation.is_polars()
    if not (polars or wrapped.implementation.is_pyarrow()) or not (n and worth_copying(n, p)):
        return
    stop = 0
    # polars' types are slow to compare, and its plain numeric ones have a class each.
    for dtype, run in itertools.groupby(map(type, native.dtypes) if polars else native.schema.types):
        start, stop = stop, stop + len(list(run))
        if stop - start >= LONG_RUN and (kind := _PLAIN.fullmatch(str(dtype).lower())):
            some = names[start:stop]
            block = (
                native[some].to_numpy()
                if polars
                else _arrow_matrix(native.select(range(start, stop)), bool(kind["real"]))
            )
            # Nulls turn integers into floats, and booleans into objects.
            if block.dtype.kind in ("f" if kind["real"] else "iub"):
                yield start, block


def _arrow_matrix(table: Any, real: bool) -> Any:
    # A tensor is several times quicker to make, but would turn integers into floats.
    if not real:
        return np.array([each.to_numpy() for each in table.columns]).T
    parts = [each.to_tensor(null_to_nan=True, row_major=False).to_numpy() for each in table.to_batches()]
    return parts[0] if len(parts) == 1 else np.concatenate([part.T for part in parts], axis=1).T


def _labels(column: Any) -> Any:
    """Text or categories. pyarrow, which polars does not require, spares a Python string for each row."""
    if not find_spec("pyarrow"):
        return pd.Index(column.to_list()).array
    import pyarrow as pa

    values = (
        column.to_native() if column.implementation.is_pyarrow() else pa.chunked_array([column.to_arrow()])
    )
    if pa.types.is_dictionary(values.type):
        # Arrow cannot index views, which is how polars hands over its categories.
        plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
        kind = plain.get(values.type.value_type, values.type.value_type)
        values = pa.chunked_array(
            [each.dictionary.cast(kind).take(each.indices) for each in values.chunks], kind
        )
    return values.to_pandas(integer_object_nulls=True).array


def _array(column: Any) -> Any:
    import narwhals as nw

    dtype = column.dtype
    if isinstance(dtype, nw.Enum):
        return pd.Categorical(_labels(column), dtype.categories)
    if isinstance(dtype, nw.Categorical):
        return pd.Categorical(_labels(column))
    if isinstance(dtype, nw.String):
        return _labels(column)
    if dtype.is_nested():
        return pd.Series(column.to_list(), dtype=object).array
    if isinstance(dtype, nw.Int128 | nw.UInt128):
        return column.cast(nw.Float64).to_numpy()
    if isinstance(dtype, nw.Int64 | nw.UInt64) and column.null_count():
        # `to_numpy` would give floats, in which long identifiers run together.
        return pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        return pd.DatetimeIndex(column.to_numpy(), tz="UTC").tz_convert(dtype.time_zone).array
    return column.to_numpy()
