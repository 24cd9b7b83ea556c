"""Linear restrictions as users write them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalshrink.arrays import Floats
from causalshrink.checks import check_choice
from causalshrink.errors import InputError, listing


def read_restrictions(restrictions: Any, value: Any, names: Sequence[str]) -> tuple[Floats, Floats]:
    """(R, r) for the hypothesis R b = r."""
    from formulaic.errors import FormulaicError
    from formulaic.utils.constraints import LinearConstraints

    restrictions, value = _in_order(names if restrictions is None else restrictions, value, names)
    try:
        if isinstance(restrictions, str):
            parsed = LinearConstraints.from_spec(restrictions, variable_names=list(names))
            matrix, target = (
                parsed.constraint_matrix,
                parsed.constraint_values + np.asarray(value, dtype=float),
            )
        else:
            matrix = np.atleast_2d(np.asarray(restrictions, dtype=float))
            target = np.broadcast_to(np.asarray(value, dtype=float), len(matrix))
        if (
            matrix.shape[1:] != (len(names),)
            or not matrix.any()
            or not np.isfinite(matrix.sum() + target.sum())
        ):
            raise ValueError(f"it needs {len(names)} finite numbers in each row")
    except (FormulaicError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"restrictions= and value= do not state a linear hypothesis on {listing(names)}: "
            f"{str(error).splitlines()[0]}. Give names, a matrix, or text such as 'a = b, c = 0'."
        ) from error
    return matrix, target


def _in_order(restrictions: Any, value: Any, names: Sequence[str]) -> tuple[Any, Any]:
    """Text or a matrix, and its values. Whatever carries labels is matched by them, not by position."""
    if isinstance(restrictions, str):
        if restrictions not in names:
            return restrictions, value
        restrictions = [restrictions]
    if isinstance(restrictions, dict | pd.Series):
        restrictions = pd.DataFrame([restrictions])
    if isinstance(restrictions, pd.DataFrame):
        if isinstance(restrictions.columns, pd.RangeIndex):
            return restrictions, value
        for name in restrictions.columns:
            check_choice("restrictions", name, names)
        return restrictions.reindex(columns=list(names), fill_value=0), value
    listed = list(restrictions) if np.iterable(restrictions) else []
    if not listed or not all(isinstance(each, str) for each in listed):
        return restrictions, value
    if any("=" in each and each not in names for each in listed):
        return ", ".join(listed), value
    for name in listed:
        check_choice("restrictions", name, names)
    if isinstance(value, dict) or (
        isinstance(value, pd.Series) and not isinstance(value.index, pd.RangeIndex)
    ):
        if lacking := [name for name in listed if name not in value]:
            raise InputError(f"value= has no entry for {listing(lacking)}; give one for each name tested.")
        value = [value[name] for name in listed]
    return np.eye(len(names))[[names.index(name) for name in listed]], value
