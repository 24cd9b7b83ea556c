"""The parts of a formula's terms, and their values on a frame. formulaic evaluates their Python."""

import re
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import exp10

from causalshrink.errors import InputError, listing
from causalshrink.sample.frames import (
    as_labels,
    as_numbers,
    column,
    is_text,
    is_time,
)
from causalshrink.sample.syntax import (
    as_python,
)


class Part(NamedTuple):
    """One factor of a term: a column, a column read as categories, or a Python expression.

    A whole term may also be a run of numeric columns, which spares a wide frame an object for each.
    """

    name: str
    variables: tuple[Hashable, ...]
    kind: str = "column"

    @classmethod
    def lookup(cls, name: Hashable) -> Part:
        """A column by its name, which is never evaluated."""
        return cls(str(name), (name,))

    @classmethod
    def run(cls, names: Iterable[Hashable]) -> Part:
        """Numeric columns by their names."""
        return cls("", tuple(names), "run")

    def evaluate(self, frame: pd.DataFrame, state: dict[str, Any], role: str) -> pd.Series | pd.DataFrame:
        """The part's values. `state` keeps what transforms such as `poly` learn from the first data."""
        if self.kind != "python":
            return column(frame, self.variables[0])
        from formulaic.transforms import TRANSFORMS
        from formulaic.utils.stateful_transforms import stateful_eval

        inputs = {str(name): _for_arithmetic(column(frame, name), role) for name in self.variables}
        code, quoted = as_python(self.name)
        # formulaic's exp10 raises x to the tenth power.
        names = {**TRANSFORMS, "exp10": exp10, "C": _categories, "Q": inputs.__getitem__, **inputs}
        names |= {alias: inputs[name] for alias, name in quoted.items()}
        try:
            with np.errstate(all="ignore"):
                values = _as_pandas(stateful_eval(code, names, None, state, None), self.name)
        except Exception as error:
            text = [repr(name) for name, values in inputs.items() if is_text(values)]
            hint = f"These columns are text: {', '.join(text)}." if text else _hint(self.name)
            raise InputError(f"{role}= could not evaluate {self.name!r}: {error}. {hint}") from error
        if len(values) != len(frame):
            raise InputError(f"{role}= term {self.name!r} must give one value for each row of the data.")
        return values

    def reads_other_rows(self, frame: pd.DataFrame, state: dict[str, Any], values: Any) -> bool:
        """Whether a row's value depends on the rest of the frame, as in I(x - x.mean()).

        `values` are the part's on the whole frame. The rows at their two extremes are tried alone.
        """
        calls = re.findall(r"(?:np\.)?(\w+)\(", self.name) if self.kind == "python" else []
        if all(name == "I" or isinstance(getattr(np, name, None), np.ufunc) for name in calls):
            return False
        first = values if values.ndim == 1 else values.iloc[:, 0]
        labelled = is_text(first)
        order = as_labels(first)[0] if labelled else as_numbers(first, self.name)
        for row in (int(order.argmin()), int(order.argmax())):
            try:
                alone = self.evaluate(frame.iloc[row : row + 1], state, "")
            except InputError:
                return True
            alone = alone if alone.ndim == 1 else alone.iloc[:, 0]
            if labelled:
                same = alone.iloc[0] == first.iloc[row]
            else:
                same = abs(as_numbers(alone, self.name)[0] - order[row]) <= 1e-9 * np.abs(order).max()
            if not same:
                return True
        return False


Term = tuple[Part, ...]


def variables_of(terms: list[Term]) -> list[Hashable]:
    """The columns that some terms read."""
    return list(dict.fromkeys([name for term in terms for part in term for name in part.variables]))


def _hint(expression: str) -> str:
    if "^" in expression:
        return "Write a power with **."
    if re.search("[&|~]", expression):
        return "Booleans are read as 0 and 1, so compare them first, as in (a == 1) & (b == 0)."
    return "It may use the columns, and NumPy's functions as np.sqrt(x)."


def _for_arithmetic(values: pd.Series, role: str) -> pd.Series:
    """Float64 before any arithmetic, so that small integer types cannot overflow."""
    if is_text(values) or is_time(values):
        return values.reset_index(drop=True)
    return pd.Series(as_numbers(values, f"{role}= column {values.name!r}"), name=values.name, copy=True)


def _categories(values: Any, contrasts: Any = None, *, levels: Any = None) -> pd.Series:
    """C(...). Only the base level is read from a contrast, since penalised factors keep every level."""
    from formulaic.transforms.contrasts import TreatmentContrasts

    order = list(as_labels(pd.Series(values))[1] if levels is None else levels)
    if contrasts is not None and type(contrasts) is not TreatmentContrasts:
        raise ValueError("only treatment contrasts, such as contr.treatment('base'), are supported")
    base = None if contrasts is None or contrasts == TreatmentContrasts() else contrasts.base
    if base is not None:
        order.sort(key=lambda level: level != base)
    codes = pd.Index(order).get_indexer(values)
    if len(unlisted := pd.Series(values)[codes < 0].dropna().unique()):
        raise ValueError(f"levels= lacks {listing(unlisted)}")
    factor = pd.Series(pd.Categorical.from_codes(codes, order))
    # New rows need not hold the base level, so the encoder checks it, when it learns the levels.
    factor.attrs["base"] = base
    return factor


def _as_pandas(values: Any, name: str) -> pd.Series | pd.DataFrame:
    metadata = getattr(values, "__formulaic_metadata__", None)
    values = getattr(values, "__wrapped__", values)
    if isinstance(values, dict):
        dropped = metadata.drop_field if metadata and metadata.spans_intercept else None
        return pd.DataFrame({key: np.asarray(each) for key, each in values.items() if key != dropped})
    if np.ndim(values) == 2:
        return pd.DataFrame(values, columns=metadata.column_names if metadata else None)
    series = (values if isinstance(values, pd.Series) else pd.Series(values)).rename(name)
    return series.astype("category") if metadata and metadata.kind.value == "categorical" else series
