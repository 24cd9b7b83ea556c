"""Strong hierarchy by forced inclusion: a column is in a model only with its parents."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from causalshrink.arrays import Ints, Matrix
from causalshrink.solvers.regression import Columns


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
