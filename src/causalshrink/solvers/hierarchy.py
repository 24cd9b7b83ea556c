"""Strong hierarchy by forced inclusion: a column is in a model only with its parents."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from causalshrink.arrays import Floats, Ints, Matrix
from causalshrink.solvers.family import ElasticNetFamily, Family
from causalshrink.solvers.regression import Columns, Regression


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """`parents` is a sparse matrix whose row j marks the columns that column j needs.

    Columns beyond its size have no parents.
    """

    parents: Matrix

    def closure(self, support: Ints, columns: Columns) -> Ints:
        """The support with all its ancestors, less those that have been partialled out already."""
        closed = added = support
        while len(added):
            added = np.setdiff1d(self.parents[added[added < self.parents.shape[0]]].indices, closed)
            closed = np.union1d(closed, added)
        return np.union1d(support, closed[columns.sq_norms[closed] > 0])


@dataclass(frozen=True, kw_only=True, eq=False)
class Hierarchical(Family):
    """A mix-in. While a fit lacks a parent of one of its columns, free that parent and solve again.

    Each level starts afresh, so a path holds the same fits as its levels solved one by one.
    """

    hierarchy: Hierarchy

    def _lacking(self, coefs: Floats, columns: Columns) -> tuple[int, ...]:
        closed = self.hierarchy.closure(np.flatnonzero(coefs), columns)
        penalised = True if self.factors is None else self.factors[closed] > 0
        return tuple(closed[(coefs[closed] == 0) & penalised].tolist())

    def _freeing(self, parents: tuple[int, ...], p: int) -> Self:
        factors = np.ones(p) if self.factors is None else self.factors.copy()
        factors[list(parents)] = 0
        return replace(self, factors=factors)

    def path(self, regression: Regression, levels: Floats) -> Floats:
        coefs = super().path(regression, levels)  # type: ignore[safe-super]
        lacking = [self._lacking(row, regression.columns) for row in coefs]
        for parents in set(lacking) - {()}:
            rows = [k for k, each in enumerate(lacking) if each == parents]
            coefs[rows] = self._freeing(parents, coefs.shape[1]).path(regression, levels[rows])
        return coefs

    def solve(self, regression: Regression, level: float) -> Floats:
        coefs = super().solve(regression, level)
        parents = self._lacking(coefs, regression.columns)
        return self._freeing(parents, len(coefs)).solve(regression, level) if parents else coefs


@dataclass(frozen=True, kw_only=True, eq=False)
class HierarchicalLasso(Hierarchical, ElasticNetFamily):
    """The lasso under a hierarchy."""
