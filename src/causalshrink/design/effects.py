"""Absorbed fixed effects."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from causalshrink.arrays import Floats, Matrix
from causalshrink.design.factor import Factor
from causalshrink.design.local import CHUNK_CELLS, column_dots, dense
from causalshrink.errors import ConvergenceError, listing
from causalshrink.runtime import check_size, in_threads

MAX_DIRECT_LEVELS = 1000
"""The effects other than the largest may have this many levels in all and still be solved directly."""

MAX_STEPS = 300
"""Conjugate gradients get this many steps, which cost about as much as one solve by `within`."""


class Effects:
    """The span of several factors' weighted dummies.

    The largest factor is removed by group means. If the others are small, they follow from one
    eigendecomposition, which also gives the exact rank and leverages. Otherwise they follow from
    conjugate gradients or, if few rows connect the levels and those are slow, from `within`.
    """

    def __init__(self, factors: Sequence[Factor], root: Floats) -> None:
        self.factors = _without_coarser(factors)
        self.root = root
        self.direct = sum(factor.levels for factor in self.factors[1:]) <= MAX_DIRECT_LEVELS
        self._main = self._unit_dummies(self.factors[0])
        self._well_connected = True

    def _unit_dummies(self, factor: Factor) -> Matrix:
        return factor.dummies(self.root / np.sqrt(factor.sums(self.root**2))[factor.codes])

    @cached_property
    def _rest(self) -> Matrix:
        others = [self._unit_dummies(factor) for factor in self.factors[1:]]
        return sparse.hstack(others, format="csr") if others else sparse.csr_array((len(self.root), 0))

    @cached_property
    def _overlap(self) -> Matrix:
        return (self._main.T @ self._rest).tocsr()

    @cached_property
    def _rest_gram(self) -> Matrix:
        return self._rest.T @ self._rest

    @cached_property
    def _whitener(self) -> Floats:
        """T such that (rest − main @ overlap) @ T is an orthonormal basis of what the rest add."""
        schur = dense(self._rest_gram - self._overlap.T @ self._overlap)
        values, vectors = np.linalg.eigh(schur)
        return vectors[:, values > 1e-11] / np.sqrt(values[values > 1e-11])

    @cached_property
    def rank(self) -> int:
        """The dimension of the span; an upper bound if three or more effects are large."""
        if self.direct:
            return self.factors[0].levels + self._whitener.shape[1]
        return sum(
            factor.levels - max((_components(factor, other) for other in self.factors[:i]), default=0)
            for i, factor in enumerate(self.factors)
        )

    @cached_property
    def dummies(self) -> Matrix:
        """Every level's weighted dummy."""
        return sparse.hstack([self._main, self._rest], format="csr") if len(self.factors) > 1 else self._main

    def coefficients(self, sums: Matrix) -> Matrix:
        """Least-squares coefficients on `dummies`, given dummies' X. The effects must be direct."""
        if len(self.factors) == 1:
            return sums
        what = f"Absorbing {listing(f.name for f in self.factors)} from {sums.shape[1]:,} columns"
        check_size(sums.shape[0] * sums.shape[1], what, "Absorb the largest effect and keep= the others.")
        main, rest = np.split(dense(sums), [self.factors[0].levels])
        rest = self._whitener @ (self._whitener.T @ (rest - self._overlap.T @ main))
        return np.concatenate([main - self._overlap @ rest, rest])

    def residualize(self, columns: Floats) -> Floats:
        """Remove the effects from weighted columns."""
        if self.direct:
            return columns - self.dummies @ self.coefficients(self.dummies.T @ columns)
        if self._well_connected:
            residuals = np.empty(columns.shape, order="F")
            pairs = list(zip(columns.T, residuals.T, strict=True))
            # The first column builds what the threads share, and shows whether the rest are worth trying.
            if all(map(self._iterate, pairs[:1])) and all(in_threads(self._iterate, pairs[1:])):
                return residuals
            self._well_connected = False
        return self._by_within(columns)

    @cached_property
    def _schur(self) -> tuple[Any, Matrix]:
        """The Gram matrix of what the rest add to the largest factor, and its diagonal's inverse."""
        from scipy.sparse.linalg import aslinearoperator

        overlap = aslinearoperator(self._overlap)
        diagonal = 1 - column_dots(self._overlap, self._overlap)
        # A level that the largest factor spans has only rounding error there, which must not be magnified.
        inverse = sparse.diags_array(1 / np.maximum(diagonal, 1e-4))
        return aslinearoperator(self._rest_gram) - overlap.T @ overlap, inverse

    def _iterate(self, pair: tuple[Floats, Floats]) -> bool:
        """Write one column's residuals beside it, and say whether conjugate gradients converged."""
        from scipy.sparse.linalg import cg

        (column, out), (schur, inverse) = pair, self._schur
        main = self._main.T @ column
        sums = self._rest.T @ column - self._overlap.T @ main
        # The fit's error is the gradient over the root of an eigenvalue, and a weak link makes one small.
        tolerance = 1e-13 * np.linalg.norm(column)
        rest, failed = cg(schur, sums, rtol=0, atol=tolerance, maxiter=MAX_STEPS, M=inverse)
        np.subtract(column, self._main @ (main - self._overlap @ rest), out=out)
        out -= self._rest @ rest
        return not failed

    def _by_within(self, columns: Floats) -> Floats:
        import within

        options = within.LsmrOptions(tol=1e-10, maxiter=20_000)
        solved = self._solver.solve_batch(np.asfortranarray(columns / self.root[:, None]), options)
        if not all(solved.converged):
            raise ConvergenceError(
                f"Absorbing {listing(f.name for f in self.factors)} did not converge: few rows connect "
                "their levels. Absorb fewer or coarser effects."
            )
        return solved.demeaned * self.root[:, None]

    @cached_property
    def _solver(self) -> Any:
        import within

        codes = np.array([factor.codes for factor in self.factors], dtype=np.uint32).T
        return within.Solver(
            codes, self.root**2 if np.ptp(self.root) else None, within.PreconditionerConfig.Additive()
        )

    def leverage(self) -> Floats:
        """Each row's leverage. Large further effects share theirs out in proportion to what is left."""
        main = self._main.data**2
        if not self.direct:
            n, levels = self._main.shape
            return main + (1 - main) * (self.rank - levels) / (n - levels)
        if len(self.factors) == 1:
            return main
        step = CHUNK_CELLS // max(self._whitener.shape[1], 1)
        blocks = (self._rest_basis(slice(start, start + step)) for start in range(0, len(main), step))
        return main + np.concatenate([np.einsum("ij,ij->i", block, block) for block in blocks])

    def _rest_basis(self, rows: slice) -> Floats:
        return (self._rest[rows] - self._main[rows] @ self._overlap) @ self._whitener

    def nested_rank(self, clusters: Sequence[Factor]) -> int:
        """The rank of the effects that lie within one of the cluster variables."""
        nested = [factor for factor in self.factors if any(map(factor.nested_in, clusters))]
        if len(nested) == len(self.factors):
            return self.rank
        return Effects(nested, self.root).rank if nested else 0

    def crossing_basis(self, clusters: Factor, max_width: float) -> Floats | None:
        """An orthonormal basis that, with effects nested in the clusters, spans all the effects.

        None if it is out of reach or would have more than `max_width` columns.
        """
        if all(factor.nested_in(clusters) for factor in self.factors):
            return np.empty((len(self.root), 0))
        main = self._main[:, :0] if self.factors[0].nested_in(clusters) else self._main
        if not self.direct or main.shape[1] + self._whitener.shape[1] > max_width:
            return None
        return np.hstack([main.toarray(), self._rest_basis(slice(None))])


def _without_coarser(factors: Sequence[Factor]) -> list[Factor]:
    """Largest first, leaving out a factor that a finer one spans."""
    kept: list[Factor] = []
    for factor in sorted(factors, key=lambda factor: -factor.levels):
        if not any(finer.nested_in(factor) for finer in kept):
            kept.append(factor)
    return kept


def _components(first: Factor, second: Factor) -> int:
    """The number of connected sets of levels; each makes one dummy redundant."""
    from scipy.sparse.csgraph import connected_components

    size = first.levels + second.levels
    edges = (np.ones(len(first.codes), dtype=bool), (first.codes, first.levels + second.codes))
    return int(connected_components(sparse.coo_array(edges, shape=(size, size)), directed=False)[0])
