"""A grouping of rows: a cluster variable, a fixed effect or a set of folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from causalshrink.arrays import Floats, Ints, Mask, Matrix


@dataclass(frozen=True, eq=False)
class Factor:
    """Each row's level, numbered from 0 with no level unused."""

    name: str
    codes: Ints
    levels: int

    @classmethod
    def from_codes(cls, name: str, codes: Ints) -> Factor:
        """Renumber non-negative codes so that none is unused, keeping their order."""
        if codes.max(initial=0) > 4 * len(codes):
            distinct, codes = np.unique(codes, return_inverse=True)
            return cls(name, codes, len(distinct))
        used = np.bincount(codes) > 0
        return cls(name, codes if used.all() else (np.cumsum(used) - 1)[codes], int(used.sum()))

    @cached_property
    def sizes(self) -> Ints:
        """The number of rows at each level."""
        return np.bincount(self.codes, minlength=self.levels)

    def rows(self, index: Ints | Mask) -> Factor:
        """The same grouping on some of the rows."""
        return Factor.from_codes(self.name, self.codes[index])

    def interact(self, other: Factor) -> Factor:
        """One level for each combination that occurs."""
        codes = self.codes.astype(np.int64) * other.levels + other.codes
        return Factor.from_codes(f"{self.name}:{other.name}", codes)

    def nested_in(self, other: Factor) -> bool:
        """Whether each of our levels lies within one level of the other factor."""
        parent = np.empty(self.levels, dtype=other.codes.dtype)
        parent[self.codes] = other.codes
        return bool(np.array_equal(parent[self.codes], other.codes))

    def dummies(self, values: Floats | None = None) -> Matrix:
        """The sparse n × levels matrix that has each row's value in its level's column."""
        return dummies(self.codes, self.levels, values)

    def sums(self, values: Floats) -> Floats:
        """Sum the rows of a vector or matrix within each level."""
        if values.ndim == 1:
            return np.asarray(np.bincount(self.codes, values, self.levels), dtype=float)
        return self.dummies().T @ values


def dummies(codes: Ints, levels: int, values: Floats | None = None) -> Matrix:
    """The sparse n × levels matrix that has each row's value, 1 by default, in its code's column."""
    n = len(codes)
    data = np.ones(n) if values is None else values
    return sparse.csr_array((data, codes, np.arange(n + 1)), shape=(n, levels))


def coarsest(factors: Sequence[Factor]) -> Factor:
    """The first of the factors with the fewest levels."""
    return min(factors, key=lambda factor: factor.levels)
