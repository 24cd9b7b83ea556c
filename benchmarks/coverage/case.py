"""One row of the coverage table: a design, an estimator, and what is expected of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from causalshrink.simulate import Draw


@dataclass(frozen=True)
class Case:
    """`fit(draw(seed))` returns a result whose first coefficient estimates `draw.effect`.

    A result with `confidence_set` is judged by that set if `robust_set`, else by `conf_int`.

    Attributes
    ----------
    expect : "covers" where the method's assumptions hold (at least 93%); "warns" where they fail (at
        most 8% of runs miss with no warning); "fails" for a negative control or a comparison.
    tabulated : The coverage, in percent, found when the method was designed. A case fails if that
        is above 90 and it comes out more than 3 points lower.
    new : True if no default was tuned on this design.
    peers : Other tools by name. Each maps a draw to (estimate, lower, upper) and runs on fewer draws.
    """

    design: str
    estimator: str
    draw: Callable[[int], Draw]
    fit: Callable[[Draw], Any]
    expect: str = "covers"
    tabulated: float | None = None
    new: bool = False
    robust_set: bool = False
    peers: dict[str, Callable[[Draw], tuple[float, float, float]]] = field(default_factory=dict)
