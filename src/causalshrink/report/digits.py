"""How many digits a number gets, and how it is typeset."""

import math
import re

SMALLEST, LARGEST = 1e-4, 1e9
_SUPERSCRIPTS = str.maketrans("0123456789-", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻")


def _magnitude(value: float) -> int:
    return math.floor(math.log10(value))


def suitable_decimals(estimate: float, error: float = math.nan) -> int | None:
    """The decimals that an estimate shares with its standard error; None asks for powers of ten.

    Three is the rule. Large numbers get fewer, and a small standard error gets enough to show two digits.
    """
    sizes = [abs(value) for value in (estimate, error) if math.isfinite(value) and value != 0]
    if not sizes:
        return 3
    size = max(sizes)
    if not SMALLEST <= size < LARGEST:
        return None
    finest = error if error >= size * 1e-5 and math.isfinite(error) else size
    return max(min(3, 3 - _magnitude(size)), 1 - _magnitude(finest), 0)


def written(value: float, decimals: int | None, *, fixed: bool = False) -> str:
    """A number in ASCII. Unless the decimals are `fixed`, only zero prints as zero."""
    if not math.isfinite(value):
        return str(value)
    if decimals is None or (not fixed and abs(value) >= LARGEST):
        return f"{value:.2e}" if value else "0"
    if not fixed and value != 0 and round(value, decimals) == 0:
        if abs(value) < SMALLEST:
            return f"{value:.2e}"
        decimals = -_magnitude(abs(value))
    return f"{value:z,.{decimals}f}"


def statistic(value: float, digits: int | None = None) -> str:
    """A number that stands alone. Counts have no decimals."""
    if abs(value) < 1e15 and value == int(value):
        return f"{int(value):,}"
    if digits is None:
        return written(value, suitable_decimals(value))
    return written(value, digits, fixed=True)


def typeset(text: str) -> str:
    """Numbers and sets with true minus signs, powers of ten, infinities and unions."""
    text = re.sub(r"e([+-]\d+)", lambda match: "×10" + str(int(match[1])).translate(_SUPERSCRIPTS), text)
    return text.replace("-", "−").replace("inf", "∞").replace(" U ", " ∪ ")
