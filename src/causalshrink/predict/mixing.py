"""Predictors that mix the lasso's penalty with another, in a share that can be tuned."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from causalshrink.checks import check_choice
from causalshrink.errors import InputError
from causalshrink.predict.base import Predictor
from causalshrink.predict.problem import Problem
from causalshrink.solvers.family import Family
from causalshrink.tuning.rule import Context, Fit, Rule

_L1_RATIOS = (0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)


@dataclass(repr=False, eq=False, kw_only=True)
class Mixing(Predictor):
    """Given several values of `l1_ratio`, the rule chooses one together with the penalty."""

    l1_ratio: Any = 0.5

    @abstractmethod
    def _mixed(self, ratio: float, problem: Problem, options: dict[str, Any]) -> Family:
        """The family with the given share of lasso."""

    def _family(self, problem: Problem, **options: Any) -> Family:
        return self._mixed(self.l1_ratio, problem, options)

    def _tune(self, problem: Problem, rule: Rule, context: Context) -> tuple[Family, Fit]:
        ratios, options = self._ratios(), self._options(problem)
        families = [self._mixed(ratio, problem, options) for ratio in ratios]
        fits = rule.fit_many([(family, problem.regression) for family in families], context)
        self.curves_ = {float(ratio): fit.curve for ratio, fit in zip(ratios, fits, strict=True) if fit.curve}
        if len(ratios) > 1 and not self.curves_:
            raise InputError(
                f"l1_ratio={self.l1_ratio!r} is to be tuned, but penalty={self.penalty!r} compares no fits. "
                "Use penalty='cv', or give one l1_ratio."
            )
        best = int(np.argmin([fit.curve.values.min() if fit.curve else 0.0 for fit in fits]))
        self.l1_ratio_ = float(ratios[best])
        return families[best], fits[best]

    def _ratios(self) -> list[Any]:
        if isinstance(self.l1_ratio, str):
            check_choice("l1_ratio", self.l1_ratio, ["cv"])
            return list(_L1_RATIOS)
        return list(self.l1_ratio) if np.ndim(self.l1_ratio) and len(self.l1_ratio) else [self.l1_ratio]

    def _facts(self) -> list[tuple[str, str]]:
        tuned = f" (the best of {len(self.curves_)})" if len(self.curves_) > 1 else ""
        return [("l1_ratio", f"{self.l1_ratio_:g}{tuned}")]
