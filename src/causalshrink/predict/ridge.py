"""Ridge regression."""

from __future__ import annotations

from typing import Any

from causalshrink.predict.base import Regressor
from causalshrink.predict.problem import Problem
from causalshrink.solvers.family import Family
from causalshrink.solvers.ridge_family import RidgeFamily


class Ridge(Regressor):
    """Ridge regression: minimise RSS + λ Σ fⱼ (sⱼbⱼ)². The parameters are those of `Lasso`."""

    _title = "Ridge"

    def _family(self, problem: Problem, **options: Any) -> Family:
        return RidgeFamily(**options)
