"""The checks on options that every layer shares."""

import math
import numbers
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from causalshrink.errors import InputError, suggestion

RandomState = int | np.random.Generator | np.random.RandomState | None


def check_choice(argument: str, value: object, options: Iterable[object]) -> None:
    """Refuse a value that is not one of the options."""
    options, value = list(options), value.item() if isinstance(value, np.generic) else value
    if not any(isinstance(value, type(option)) and value == option for option in options):
        raise InputError(
            f"{argument}={value!r} is not an option; choose from {', '.join(map(repr, options))}."
            + suggestion(value, options)
        )


def check_number(
    argument: str, value: object, low: float = 0.0, high: float = math.inf, *, strict: bool = False
) -> float:
    """Return a finite number between `low` and `high`; `strict` excludes the ends."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and (low < number < high if strict else low <= number <= high):
            return number
    if math.isfinite(high):
        wanted = f"{'strictly ' if strict else ''}between {low:g} and {high:g}"
    else:
        wanted = f"above {low:g}" if strict else f"of at least {low:g}"
    raise InputError(f"{argument}={value!r} is not valid; give a finite number {wanted}.")


def check_count(argument: str, value: object, low: int = 1) -> int:
    """Return a whole number of at least `low`."""
    if isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= low:
        return int(value)
    raise InputError(f"{argument}={value!r} is not valid; give a whole number of at least {low}.")


def check_vector(argument: str, values: object, size: int, things: str, advice: str = "") -> np.ndarray:
    """Return a finite number for each of `size` things."""
    with suppress(TypeError, ValueError):
        vector = np.asarray(values, dtype=float)
        if vector.shape == (size,) and np.isfinite(vector).all():
            return vector
    raise InputError(f"{argument}= must give a finite number for each of the {size:,} {things}.{advice}")


def check_seed(random_state: RandomState) -> int:
    """A whole-number seed. As in scikit-learn, None draws one from NumPy's global generator."""
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random).randint(2**31 - 1))
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31 - 1))
    return check_count("random_state", random_state, 0)
