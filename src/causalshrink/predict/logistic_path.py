"""The path of the penalised logit."""

from __future__ import annotations

from typing import Any

from causalshrink.arrays import Variable
from causalshrink.errors import check_number
from causalshrink.predict.labels import read_classes
from causalshrink.predict.paths import Path, shape_options, trace
from causalshrink.predict.problem import Problem
from causalshrink.solvers.logit_family import LogitFamily


def logistic_path(
    X: Any,
    y: Variable = None,
    penalties: Any = None,
    *,
    l1_ratio: float = 1.0,
    standardize: bool = True,
    penalty_factor: Any = None,
    sample_weight: Variable = None,
    formula: str | None = None,
) -> Path:
    """Minimise deviance + λ (α‖b‖₁ + (1 − α)‖b‖²), with α = `l1_ratio`, at each of several λ.

    The coefficients, and the path's predictions, are log-odds of the later of the two sorted labels.
    The parameters are those of `elastic_net_path`.
    """
    sample, recipe, _ = read_classes(X, y, formula, sample_weight, None)
    options = shape_options(standardize, penalty_factor, sample.controls)
    family = LogitFamily(l1_ratio=check_number("l1_ratio", l1_ratio, 0, 1), **options)
    return trace(family, Problem.of(sample), recipe, penalties)
