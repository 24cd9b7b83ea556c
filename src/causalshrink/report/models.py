"""One record of what a table or plot needs from a result, whichever library fitted it."""

import math
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation

from causalshrink.checks import check_count, check_number
from causalshrink.errors import InputError
from causalshrink.inference.sets import ConfidenceSet
from causalshrink.report.markup import as_text

FIRST_STAGE = "First stage"
UNNAMED = ""


@dataclass(frozen=True)
class Coefficient:
    """An estimate and its inference. With `unbounded`, that set is all that may be shown."""

    estimate: float
    std_error: float
    p_value: float
    lower: float
    upper: float
    unbounded: ConfidenceSet | None = None
    decimals: tuple[int | None, int | None] = (None, None)


@dataclass(frozen=True, kw_only=True)
class Model:
    """A fitted model. A published figure has no `covariance`, and says nothing of its sample."""

    method: str
    outcome: str | None
    coefficients: dict[str, Coefficient]
    covariance: str | None
    nobs: int | None
    ours: bool = False
    clusters: tuple[int, ...] = ()
    absorbed: tuple[str, ...] = ()
    weights: str | None = None
    offered: dict[str, int] = field(default_factory=dict)
    selection: dict[str, tuple[int, int]] = field(default_factory=dict)
    statistics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Published:
    """A figure from a paper, made by `published`."""

    estimate: float
    std_error: float
    name: str
    outcome: str | None
    nobs: int | None
    decimals: tuple[int | None, int | None]


def published(
    estimate: float | str,
    std_error: float | str | None = None,
    *,
    name: str | None = None,
    outcome: str | None = None,
    nobs: int | None = None,
) -> Published:
    """A bare estimate and standard error that tables and coefficient plots accept as a result.

    Parameters
    ----------
    estimate, std_error : Numbers, or strings such as "-.157", which keep the decimals they were printed with.
    name : The coefficient's name. Without one the figure joins the only coefficient shown beside it.
    outcome, nobs : The outcome's name and the number of observations, if they should be shown.
    """
    value, places = _printed("estimate", estimate, -math.inf)
    error, error_places = (math.nan, None) if std_error is None else _printed("std_error", std_error, 0)
    count = None if nobs is None else check_count("nobs", nobs)
    term = UNNAMED if name is None else str(name)
    return Published(
        value, error, term, None if outcome is None else as_text(outcome), count, (places, error_places)
    )


def _printed(argument: str, figure: float | str, low: float) -> tuple[float, int | None]:
    if not isinstance(figure, str):
        return check_number(argument, figure, low), None
    try:
        number = Decimal(figure.replace("−", "-"))
        value = float(number)
    except InvalidOperation, ValueError:
        raise InputError(f"{argument}={figure!r} is not a number; write it like '-0.157'.") from None
    value = check_number(argument, value, low)
    return value, None if "e" in figure.lower() else -int(number.as_tuple().exponent)
