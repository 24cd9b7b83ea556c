"""The adaptive lasso."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from causalshrink.arrays import Floats
from causalshrink.solvers.family import GRID_SIZE, ElasticNetFamily, Family
from causalshrink.solvers.regression import Regression


@dataclass(frozen=True, kw_only=True, eq=False)
class AdaptiveFamily(Family):
    """RSS + λ Σ fⱼ |sⱼbⱼ| / |sⱼcⱼ|^γ (Zou 2006), where each training set has its own pilot estimate c.

    The pilot is the fit of the family `pilot` at a penalty of `pilot_rate` for each row.
    """

    pilot: Family
    pilot_rate: float
    gamma: float = 1.0
    _pilots: WeakKeyDictionary[Regression, Floats] = field(default_factory=WeakKeyDictionary, init=False)

    def pilot_coefs(self, regression: Regression) -> Floats:
        """c, fitted once for each regression."""
        if regression not in self._pilots:
            self._pilots[regression] = self.pilot.solve(regression, self.pilot_rate * regression.columns.mass)
        return self._pilots[regression]

    def settled(self, regression: Regression) -> ElasticNetFamily:
        columns, coefs = regression.columns, self.pilot_coefs(regression)
        factors = np.ones(columns.p) if self.factors is None else self.factors
        used = np.abs(coefs) * np.sqrt(columns.sq_norms) > 1e-13 * regression.yty**0.5
        adapted = np.where(factors == 0, 0.0, np.inf)
        adapted[used] = factors[used] / np.abs(coefs * self.scale(columns))[used] ** self.gamma
        return ElasticNetFamily(factors=adapted, standardize=self.standardize, tolerance=0.0)

    def grid(self, regression: Regression) -> Floats:
        # A column enters at a level that grows like its coefficient to the power 1 + γ.
        top = self.settled(regression).grid(regression)[0]
        return top * np.geomspace(1, 0.003 ** (1 + self.gamma), GRID_SIZE)

    def widen(self, regression: Regression, levels: Floats, *, upward: bool) -> Floats:
        if upward or len(levels) >= 2 * GRID_SIZE:
            return levels[:0]
        return levels[-1] * np.geomspace(1, 0.1 ** (1 + self.gamma), GRID_SIZE // 4 + 1)[1:]

    def path(self, regression: Regression, levels: Floats) -> Floats:
        return self.settled(regression).path(regression, levels)

    def solve(self, regression: Regression, level: float) -> Floats:
        return self.settled(regression).solve(regression, level)
