"""The group and sparse group lasso: minimise RSS + λ (α ‖u‖₁ + (1 − α) Σ_g √p_g ‖u_g‖), with uⱼ = sⱼbⱼ.

Block coordinate descent runs on a working set of groups, with momentum. Where it is
slow all the same, Newton steps on the non-zero coefficients take over.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from causalshrink.arrays import Floats, Ints, Mask, aligned_zeros
from causalshrink.design.factor import Factor
from causalshrink.design.qr import orthonormal_basis
from causalshrink.runtime import check_size, checkpoint
from causalshrink.solvers import group_kernel, lasso, screening
from causalshrink.solvers.family import GRID_SIZE, MAX_GRAM_COLUMNS, ElasticNetFamily, Family, least_squares
from causalshrink.solvers.group_layout import Layout, Spectra
from causalshrink.solvers.hierarchy import Hierarchical
from causalshrink.solvers.orders import STRIDES
from causalshrink.solvers.regression import Columns, Regression

_MAX_ROUNDS = 20_000
_SINGLE_ROUNDING = 1e-7
# With every column in the working set, there is nothing to check between batches. They are then limited
# only so that their temporaries are reused, and do not need fresh memory.
_BATCH, _BATCH_CELLS = 10, 30_000


@dataclass(frozen=True, kw_only=True, eq=False)
class GroupFamily(Family):
    """`groups` numbers each column's group from 0, and `l1_ratio` is α. A factor multiplies sⱼ."""

    groups: Ints
    l1_ratio: float = 0.0
    tolerance: float = lasso.PATH_TOLERANCE

    def _penalty_scale(self, columns: Columns) -> Floats:
        return self.scale(columns) * (1 if self.factors is None else self.factors)

    def _problem(self, regression: Regression) -> GroupProblem:
        return GroupProblem(regression, self.groups, self._penalty_scale(regression.columns), self.l1_ratio)

    def grid(self, regression: Regression) -> Floats:
        top = screening.largest_level(self._problem(regression)) or 1.0
        return top * np.geomspace(1, 0.01, GRID_SIZE)

    def widen(self, regression: Regression, levels: Floats, *, upward: bool) -> Floats:
        return ElasticNetFamily().widen(regression, levels, upward=upward)

    def path(self, regression: Regression, levels: Floats) -> Floats:
        if len(levels) > 1 and self.wants_gram(regression.columns):
            regression.columns.full_gram()
        return self._follow(regression, levels, self.tolerance)

    def solve(self, regression: Regression, level: float) -> Floats:
        return self._follow(regression, np.array([level]), 0.0)[0]

    def _follow(self, regression: Regression, levels: Floats, tolerance: float) -> Floats:
        problem = self._problem(regression)
        if levels[-1] > 0:
            return screening.follow(problem, levels, tolerance)
        unpenalised = least_squares(regression, np.flatnonzero(problem.usable))
        return np.vstack([screening.follow(problem, levels[:-1], tolerance), unpenalised])

    def degrees_of_freedom(self, columns: Columns, levels: Floats, coefs: Floats) -> Floats:
        """The divergence of the fit. Groups shrink towards their own direction, so it is below the count."""
        ever, df = np.flatnonzero(coefs.any(axis=0)), np.zeros(len(levels))
        scale, groups = self._penalty_scale(columns)[ever], self.groups[ever]
        weights = (1 - self.l1_ratio) * np.sqrt(np.bincount(self.groups))[groups] / 2
        factor = _few_rows(columns, ever)
        for k in np.flatnonzero(coefs.any(axis=1)):
            b, used = coefs[k, ever], coefs[k, ever] != 0
            lengths = np.sqrt(np.bincount(groups, (b * scale) ** 2))[groups]
            ridge = levels[k] * weights * scale**2 / np.where(lengths > 0, lengths, np.inf)
            df[k] = _divergence(factor[:, used], b[used], groups[used], ridge[used])
        return df


def _few_rows(columns: Columns, index: Ints) -> Floats:
    """A matrix with the cross-products of some columns, and no more rows than either of their dimensions."""
    if len(index) > columns.n:
        return columns.design.take(index).to_dense()
    norms = np.sqrt(columns.sq_norms[index])
    values, vectors = np.linalg.eigh(columns.gram_block(index) / np.outer(norms, norms))
    kept = values > 1e-13 * values.max(initial=0)
    return (vectors[:, kept] * np.sqrt(values[kept])).T * norms


def _divergence(columns: Floats, coefs: Floats, groups: Ints, ridge: Floats) -> float:
    """The trace of the hat matrix of a ridge fit that leaves the direction of each group's `coefs` free."""
    shrunk = ridge > 0
    directions = Factor.from_codes(
        "group", np.where(shrunk, groups, groups.max() + 1 + np.arange(len(groups)))
    )
    free = orthonormal_basis(columns @ directions.dummies(coefs))[0]
    rest = columns[:, shrunk] / np.sqrt(ridge[shrunk])
    rest -= free @ (free.T @ rest)
    values = np.linalg.eigvalsh(rest @ rest.T if len(rest) < rest.shape[1] else rest.T @ rest).clip(0)
    return free.shape[1] + float(np.sum(values / (values + 1)))


@dataclass(frozen=True, kw_only=True, eq=False)
class HierarchicalGroups(Hierarchical, GroupFamily):
    """The group or sparse group lasso under a hierarchy."""


class GroupProblem(screening.Problem):
    """The group lasso. Columns of scale zero are free, and form a last group with no penalty."""

    def __init__(self, regression: Regression, groups: Ints, scale: Floats, l1_ratio: float) -> None:
        self.regression, columns = regression, regression.columns
        self.usable = (columns.sq_norms > 0) & np.isfinite(scale)
        self._free = self.usable & (scale == 0)
        sizes = np.bincount(groups)
        self.layout = Layout(regression, int(max(sizes.max(initial=0), self._free.sum())))
        self._whole_batch = min(max(_BATCH_CELLS // max(columns.p, 1), _BATCH), GRID_SIZE)
        self.batch = self._whole_batch if self.layout.better_with_all(0) else _BATCH
        self.groups = np.where(self._free, len(sizes), groups)
        self.weights = np.append((1 - l1_ratio) * np.sqrt(sizes) / 2, 0.0)
        self.l1 = np.append(np.full(len(sizes), l1_ratio / 2), 0.0)
        self.scale = np.where(self._free, columns.sd, np.where(self.usable, scale, np.inf))
        self._order = np.argsort(self.groups, kind="stable")
        self._edges = np.searchsorted(self.groups[self._order], np.arange(len(sizes) + 1))
        self._set: _WorkingSet | None = None
        self.first_entry = self._entry(lasso.first_gradient(regression, self._free)[None])[0]
        # Rounding error follows the whole response, including what the free columns explain.
        whole = self._entry(regression.xty[None])[0, ~self._free] if self._free.any() else []
        self._top = float(np.max(whole, initial=screening.largest_level(self)))
        self._may_round = 1e-12 < self._top < 1e12
        smooth = (self.l1 == 0) & (self.weights > 0)
        self.spectra = Spectra(np.bincount(self.groups[self.usable], minlength=len(smooth)) * smooth)

    def working_set(self, expected: Floats, levels: Floats, required: Mask) -> Mask:
        if self.layout.better_with_all(0):
            return self.usable
        chosen = super().working_set(expected, levels, required)
        if self.layout.better_with_all(int(np.count_nonzero(chosen))):
            self.batch = self._whole_batch
            return self.usable
        return (np.bincount(self.groups, chosen)[self.groups] > 0) & self.usable

    def entry_levels(self) -> Floats:
        # Many small violations add up in a sparse group, so one that is out is allowed no tolerance.
        return self._entry(self.regression.gradients(*self._last), 1 + self._tolerance)

    def _entry(self, gradients: Floats, factor: float = 1.0) -> Floats:
        entry = np.multiply(gradients, factor, order="C")
        group_kernel.entry_levels(self._order, self._edges, self.weights, self.l1, self.scale, entry)
        entry[:, ~self.usable], entry[:, self._free] = 0.0, np.inf
        return entry

    def solve(self, index: Ints, levels: Floats, starts: Floats, tolerances: Floats) -> Floats:
        order = np.argsort(self.groups[index], kind="stable")
        # Single precision is enough while products stay in range and rounding far below the tolerance.
        rough = self._may_round and bool(np.min(tolerances * levels) > 4e-6 * self._top)
        if self._set is None or self._set.rough > rough or not np.array_equal(self._set.index, index[order]):
            self._set = _WorkingSet(self, index[order], rough=rough)
        scale = self._set.scale
        in_order = np.array_equal(index, self._set.index)
        guesses, solved = (starts if in_order else starts.take(order, axis=1)) * scale, np.empty(starts.shape)
        for k, (level, tolerance) in enumerate(zip(levels.tolist(), tolerances.tolist(), strict=True)):
            self._set.minimise(level, screening.carried(guesses, solved, k, self._set.span), tolerance)
            if self._set.rounding(solved[k]) > tolerance * level / 10:
                self._may_round, self._set = False, _WorkingSet(self, self._set.index, rough=False)
                self._set.minimise(level, solved[k], tolerance)
        self._tolerance = min(float(tolerances.min()), lasso.PATH_TOLERANCE)
        solved *= 1 / scale
        self._last = solved if in_order else solved.take(np.argsort(order), axis=1), index
        return self._last[0]


class _WorkingSet:
    """The problem on some whole groups, in terms of u."""

    def __init__(self, problem: GroupProblem, index: Ints, *, rough: bool) -> None:
        self.regression = problem.regression
        self.rough = rough
        self.index = index
        self.scale = problem.scale[index]
        present, first, self.sizes = np.unique(problem.groups[index], return_index=True, return_counts=True)
        self.edges = np.append(first, len(index))
        self.weights, self.l1 = problem.weights[present], problem.l1[present]
        swept = problem.layout.of(index, self.scale, rough=rough)
        storage, states = swept.storage, aligned_zeros(3, len(swept.origin), swept.origin.dtype)
        width = int(self.sizes.max(initial=0))
        check_size(len(index) * width, f"A group of {width:,} columns", "Split it into smaller groups.")
        blocks, bounds = np.empty((len(index), width)), np.empty(len(present))
        group_kernel.diagonal_blocks(storage, states[0], self.edges, blocks, bounds)
        near, spectra = np.ones(len(present), dtype=bool), problem.spectra.of(present, swept.fresh[first])
        due, shares = np.zeros(len(present) + 1), self.weights + self.l1
        self._squares = self.regression.columns.sq_norms[index] / self.scale**2
        reach = self._squares**0.5 / np.repeat(np.where(shares > 0, shares, np.inf), self.sizes)
        self._blur = _SINGLE_ROUNDING * float(reach.max(initial=0)) * (swept.origin.dtype == np.float32)
        self._groups = self.edges, blocks, bounds, self.weights, self.l1, near, *spectra, due
        self._problem = storage, swept.origin, swept.implicit, self._groups, self.regression.yty**0.5, states
        # Wide groups hide a solution's errors from the fit, and a trend over one level would magnify them.
        self.span = (
            max(round(self.sizes.mean() ** 0.5 / 2), 1) if len(index) > self.regression.columns.n else 1
        )
        self._sweep_cost = storage[1].size / 2 + len(storage[4]) + 100 * len(index) + 1
        # A call to the kernel lasts about as long as a Newton step, or as Ctrl-C can wait. It ends sooner
        # if momentum would otherwise pile up rounding error in the state.
        self._sweeps = int(np.clip(min(_newton_cost(len(index)), 3e8) / self._sweep_cost, 20, 200))

    def rounding(self, u: Floats) -> float:
        """How far single precision can put a violation out, as a level. Terms that cancel make it large."""
        return self._blur and self._blur * float((u * u) @ self._squares) ** 0.5

    def minimise(self, level: float, u: Floats, tolerance: float) -> None:
        """Overwrite the start `u` with the solution at one level."""
        spent = 0.0
        for _ in range(_MAX_ROUNDS):
            checkpoint()
            if group_kernel.descend(*self._problem, STRIDES, self._sweeps, level, tolerance, u):
                return
            # Newton's turn comes when the sweeps have cost about as much as its factorisation will.
            spent, active = spent + self._sweeps * self._sweep_cost, int(np.count_nonzero(u))
            if 0 < active <= MAX_GRAM_COLUMNS and spent > _newton_cost(active):
                u[:], spent = self._newton(level, u), 0.0
        raise lasso.not_converged(level, "group lasso")

    def _group_sums(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.edges[:-1])

    def _newton(self, level: float, u: Floats) -> Floats:
        """Damped Newton steps on the non-zero coefficients, for as long as each sends some to zero."""
        active = np.flatnonzero(u)
        scale = self.scale[active]
        gram = self.regression.columns.gram_block(self.index[active]) * (1 / scale)
        gram *= 1 / scale[:, None]
        xty = self.regression.xty[self.index[active]] / scale
        while len(active):
            checkpoint()
            u = self._newton_step(level, u, active, gram, xty - gram @ u[active])
            if (left := u[active] != 0).all():
                break
            active, gram, xty = active[left], gram[left][:, left], xty[left]
        return u

    def _newton_step(self, level: float, u: Floats, active: Ints, gram: Floats, gradient: Floats) -> Floats:
        group = np.repeat(np.arange(len(self.sizes)), self.sizes)[active]
        lengths = np.sqrt(self._group_sums(u * u))[group]
        unit = u[active] / lengths
        descent = gradient - level * (self.weights[group] * unit + self.l1[group] * np.sign(unit))
        hessian = _bent(gram, unit, group, level * self.weights[group] / lengths)
        hessian.flat[:: len(active) + 1] *= 1 + 1e-12
        direction = np.zeros(len(u))
        _, direction[active], failed = lapack.dposv(hessian.T, descent, lower=True, overwrite_a=True)
        # How far each coefficient can go before it, or its whole group, meets a kink at zero.
        inward, squares = -direction * u, u * u
        whole = np.repeat(self.l1 == 0, self.sizes)
        for values in (inward, squares):
            values[whole] = np.repeat(self._group_sums(values), self.sizes)[whole]
        kinked = (inward > 0) & np.repeat(self.weights + self.l1 > 0, self.sizes)
        room = np.divide(squares, inward, out=np.full(len(u), np.inf), where=kinked)
        penalty = group_kernel.penalty(self._groups, u)
        for length in [] if failed else np.unique(np.append(0.5 ** np.arange(40), min(room.min(), 1)))[::-1]:
            trial = np.where(room <= length, 0.0, u + length * direction)
            step = (trial - u)[active]
            change = step @ (gram @ step / 2 - gradient) + level * (
                group_kernel.penalty(self._groups, trial) - penalty
            )
            if change <= 1e-15 * level * penalty:
                return trial
        return u


def _newton_cost(active: int) -> float:
    """In entries swept."""
    return active**3 / 20 + 150 * active**2 + 2e6


def _bent(gram: Floats, unit: Floats, group: Ints, ridge: Floats) -> Floats:
    """A Gram matrix plus the Hessian of Σ_g w_g ‖u_g‖.

    For each entry, `unit` holds u / ‖u_g‖, `group` its g in increasing order, and `ridge` w_g / ‖u_g‖.
    """
    first, sizes = np.searchsorted(group, group), np.bincount(group)[group]
    i = np.repeat(np.arange(len(group)), sizes)
    j, hessian = np.arange(len(i)) + (first + sizes - np.cumsum(sizes))[i], gram.copy()
    hessian[i, j] += ((i == j) - unit[i] * unit[j]) * ridge[i]
    return hessian
