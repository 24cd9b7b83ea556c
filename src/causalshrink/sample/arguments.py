"""Reading what the user passed for one role."""

import itertools
import re
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from causalshrink.arrays import Matrix, Variable
from causalshrink.design.dense import read_only
from causalshrink.errors import InputError
from causalshrink.sample.columnar import as_pandas
from causalshrink.sample.formula import Part, Term
from causalshrink.sample.frames import check_column, check_columns, has_column
from causalshrink.sample.parse import parse
from causalshrink.sample.sources import FrameSource, MatrixSource, Source, numeric_matrix, real_columns

LABEL_ROLES = ("cluster", "absorb", "groups")
"""Roles whose values only group the rows."""

_SINGLE_NAMES = {
    "outcome": "y",
    "treatment": "d",
    "weights": "weights",
    "cluster": "cluster",
    "absorb": "effect",
}
_PREFIXES = {"treatment": "d", "instruments": "z", "keep": "w", "cluster": "cluster", "absorb": "effect"}


def is_dask(value: Any) -> bool:
    """Whether a value is a Dask collection, found without importing Dask."""
    return hasattr(type(value), "__dask_graph__")


def is_absent(value: Variable) -> bool:
    """Whether an argument gives nothing: None, or an empty list of names."""
    return value is None or (isinstance(value, list | tuple) and not value)


@lru_cache(maxsize=16)
def default_names(role: str, count: int) -> tuple[str, ...]:
    """The names of unnamed columns."""
    if count == 1 and role in _SINGLE_NAMES:
        return (_SINGLE_NAMES[role],)
    prefix = _PREFIXES.get(role, "x")
    return tuple(f"{prefix}{j}" for j in range(count))


def named_terms(
    role: str, value: Variable, frame: pd.DataFrame | None, free: Sequence[Hashable]
) -> list[Term] | None:
    """The terms that a name, a list of names or a formula stands for; None if the value is data."""
    if isinstance(value, set | frozenset):
        raise InputError(f"{role}= got a set, which has no order; pass a list.")
    names = _as_names(role, value, frame)
    if names is None and not isinstance(value, str):
        return None
    if frame is None:
        raise InputError(
            f"{role}={value!r} names columns, but there is no data frame; pass one as the first argument."
        )
    if names is None:
        return parse(value.replace("^", ":") if role in LABEL_ROLES else value, frame, role, free)
    if role not in LABEL_ROLES:
        check_columns(frame, names, role)
        return [(Part.lookup(name),) for name in dict.fromkeys(names)]
    return [_grouping(role, name, frame) for name in dict.fromkeys(names)]


def _grouping(role: str, name: Hashable, frame: pd.DataFrame) -> Term:
    """A column, or an interaction written as a:b or a^b."""
    interacted = isinstance(name, str) and not has_column(frame, name)
    pieces = [piece.strip() for piece in re.split("[:^]", str(name))] if interacted else [name]
    check_columns(frame, pieces, role)
    return tuple(map(Part.lookup, pieces))


def _as_names(role: str, value: Variable, frame: pd.DataFrame | None) -> list[Any] | None:
    if isinstance(value, str):
        return [value] if frame is not None and has_column(frame, value) else None
    if isinstance(value, int | np.integer) and frame is not None:
        return [value]
    listed = isinstance(value, list | tuple | range | type({}.keys()))
    if not listed and not (
        isinstance(value, pd.Index | np.ndarray) and value.ndim == 1 and frame is not None
    ):
        return None
    if isinstance(value, np.ndarray) and value.dtype.kind not in "OU":
        return None
    kinds = set(map(type, value))
    has_text = any(issubclass(kind, str) for kind in kinds)
    if any(issubclass(kind, pd.Series | np.ndarray) for kind in kinds):
        if has_text:
            raise InputError(f"{role}= mixes names with values; add the values to the frame and name them.")
        return None
    if frame is None:
        return list(value) if has_text and not (role in LABEL_ROLES and len(value) > 2) else None
    # A list as long as the data is a column of values, unless each entry names a different column.
    as_long = len(value) == len(frame) > 0
    if has_text and not as_long:
        return list(value)
    known = all(has_column(frame, name) for name in value)
    return list(value) if known and not (as_long and len(set(value)) < len(value)) else None


def read_source(
    role: str, value: Variable, frame: pd.DataFrame | None, free: Sequence[Hashable], indexed: bool
) -> Source:
    """The source for one argument. `indexed` says whether the frame's index came from the user."""
    index = frame.index if indexed and frame is not None else None
    if role not in LABEL_ROLES and frame is not None and (names := _as_names(role, value, frame)):
        check_columns(frame, names, role)
        return _columns_source(role, frame, list(dict.fromkeys(names)), index)
    terms = named_terms(role, value, frame, free)
    if terms is not None:
        assert frame is not None
        return frame_source(role, frame, terms, index)
    if sparse.issparse(value):
        if role in LABEL_ROLES:
            raise InputError(f"{role}= got a sparse matrix; give one label for each row.")
        matrix = sparse_matrix(value, role)
        return MatrixSource(role, matrix, default_names(role, matrix.shape[1]))
    index = value.index if isinstance(value, pd.Series | pd.DataFrame) else None
    value = as_pandas(value)
    if isinstance(value, list | tuple) and any(isinstance(each, pd.Series) for each in value):
        value, index = _side_by_side(role, value)
    if not isinstance(value, pd.Series | pd.DataFrame):
        array = _array(role, value)
        if array.dtype.kind in "fiub" and role not in LABEL_ROLES:
            numbers = array.astype(float, copy=False)
            owned = numbers is not array
            return MatrixSource(
                role, numbers if owned else read_only(numbers), default_names(role, array.shape[1])
            )
        value = pd.DataFrame(array, columns=list(default_names(role, array.shape[1])))
    if isinstance(value, pd.Series):
        value = value.to_frame(default_names(role, 1)[0] if value.name is None else value.name)
    if not value.columns.is_unique:
        check_column(value, value.columns[value.columns.duplicated()][0], role)
    if isinstance(value.columns, pd.RangeIndex):
        value = value.set_axis(list(default_names(role, value.shape[1])), axis=1)
    return _columns_source(role, value, value.columns.tolist(), index)


def frame_source(role: str, frame: pd.DataFrame, terms: list[Term], index: pd.Index | None) -> Source:
    """The source for terms on a frame."""
    if all(len(term) == 1 and term[0].kind == "column" for term in terms):
        return _columns_source(role, frame, [term[0].variables[0] for term in terms], index)
    return FrameSource(role, frame, terms, index)


def _columns_source(role: str, frame: pd.DataFrame, names: list[Hashable], index: pd.Index | None) -> Source:
    """Plain numeric columns skip the encoder."""
    positions = np.full(len(names), -1) if role in LABEL_ROLES else real_columns(frame, names)
    others = np.flatnonzero(positions < 0).tolist()
    if not others and role not in LABEL_ROLES:
        return MatrixSource(
            role, numeric_matrix(frame, names, positions, role), list(map(str, names)), index, names
        )
    terms: list[Term] = []
    for before, after in itertools.pairwise([-1, *others, len(names)]):
        terms += [(Part.run(names[before + 1 : after]),)] if after > before + 1 else []
        terms += [(Part.lookup(name),) for name in names[after : after + 1]]
    return FrameSource(role, frame, terms, index)


def _side_by_side(role: str, values: Sequence[Any]) -> tuple[pd.DataFrame, pd.Index]:
    index = next(each.index for each in values if isinstance(each, pd.Series))
    if not all(isinstance(each, pd.Series) and each.index.equals(index) for each in values):
        raise InputError(
            f"{role}= is a list whose entries are not all Series with one index; join them in a frame."
        )
    names = [
        default if each.name is None else each.name
        for each, default in zip(values, default_names(role, len(values)), strict=True)
    ]
    return pd.DataFrame({k: each.array for k, each in enumerate(values)}).set_axis(names, axis=1), index


def _array(role: str, value: Any) -> Any:
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(float), np.nan)
    try:
        vectors = (
            isinstance(value, list | tuple)
            and 0 < len(value) <= 2
            and role in LABEL_ROLES
            and np.ndim(value[0])
        )
        array = np.column_stack(value) if vectors else np.asarray(value)
    except ValueError as error:
        raise InputError(
            f"{role}= has rows or columns of unequal length; give a rectangular array."
        ) from error
    if array.ndim not in (1, 2) or array.dtype.names:
        raise InputError(
            f"{role}= got {type(value).__name__} with {array.ndim} dimensions; give a column name, a list of "
            "names, a formula, or a vector or matrix with one row for each observation."
        )
    return array[:, None] if array.ndim == 1 else array


def sparse_matrix(value: Any, role: str) -> Matrix:
    """A float64 CSR or CSC array without duplicates, sharing the user's storage where it can."""
    if value.dtype.kind not in "fiub":
        raise InputError(
            f"{role}= has entries of type {value.dtype}. Complex data not supported; pass real numbers."
        )
    value = value.reshape(-1, 1) if value.ndim == 1 else value
    matrix = (sparse.csc_array if value.format == "csc" else sparse.csr_array)(
        value.astype(float, copy=False)
    )
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix
