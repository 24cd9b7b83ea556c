"""Linear restrictions as users write them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from causalshrink.arrays import Floats
from causalshrink.errors import InputError, check_choice, listing


def read_restrictions(restrictions: Any, value: Any, names: Sequence[str]) -> tuple[Floats, Floats]:
    """(R, r) for the hypothesis R b = r."""
    from formulaic.errors import FormulaicError
    from formulaic.utils.constraints import LinearConstraints

    if restrictions is None:
        restrictions = list(names)
    elif isinstance(restrictions, str) and restrictions in names:
        restrictions = [restrictions]
    if (
        isinstance(restrictions, list | tuple)
        and restrictions
        and all(isinstance(name, str) for name in restrictions)
    ):
        for name in restrictions:
            check_choice("restrictions", name, names)
        restrictions = np.eye(len(names))[[names.index(name) for name in restrictions]]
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
