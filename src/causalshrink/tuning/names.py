"""The short names of tuning rules."""

from collections.abc import Callable

from causalshrink.checks import check_choice, check_number
from causalshrink.errors import InputError
from causalshrink.tuning.criteria import AIC, BIC, EBIC, AICc
from causalshrink.tuning.crossval import CrossValidation
from causalshrink.tuning.folds import RollingOrigin
from causalshrink.tuning.holdout import Holdout, Rotation
from causalshrink.tuning.leave_one_out import GCV, LeaveOneOut
from causalshrink.tuning.plugin import Plugin
from causalshrink.tuning.rule import Fixed, Rule

Penalty = float | str | Rule

_NAMED: dict[str, Callable[[], Rule]] = {
    "plugin": Plugin,
    "cv": CrossValidation,
    "loo": LeaveOneOut,
    "gcv": GCV,
    "holdout": Holdout,
    "rotation": Rotation,
    "rolling": lambda: CrossValidation(RollingOrigin()),
    "aic": AIC,
    "aicc": AICc,
    "bic": BIC,
    "ebic": EBIC,
    "cv1se": lambda: CrossValidation(choice="1se"),
}


def as_rule(penalty: Penalty) -> Rule:
    """The rule that a number, a short name or a rule stands for."""
    if isinstance(penalty, Rule):
        return penalty
    if isinstance(penalty, str):
        check_choice("penalty", penalty, _NAMED)
        return _NAMED[penalty]()
    if isinstance(penalty, type) and issubclass(penalty, Rule):
        raise InputError(f"penalty= got the class {penalty.__name__}; call it: {penalty.__name__}().")
    if hasattr(penalty, "splits") or hasattr(penalty, "get_n_splits"):
        raise InputError(
            f"penalty= got folds, not a rule; write CrossValidation(folds={type(penalty).__name__}(...))."
        )
    return Fixed(check_number("penalty", penalty))
