"""A first stage without own-observation terms, and the variance of its moments with many instruments.

P is the ridge hat matrix of the instruments, M removes the controls, and A = P − MΘM, where the
diagonal matrix Θ makes the diagonal of A zero. No n × n matrix is formed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg
from scipy.sparse.linalg import LinearOperator, cg

from causalshrink.arrays import Floats
from causalshrink.design.base import Design
from causalshrink.design.dense import DenseDesign
from causalshrink.design.factor import Factor
from causalshrink.design.local import CHUNK_CELLS, dense
from causalshrink.design.projection import Projection
from causalshrink.design.repeats import Repeats
from causalshrink.errors import ConvergenceError, InputError, listing
from causalshrink.inference.cluster_leverage import SATURATED
from causalshrink.inference.iv_statistics import polarised, restored
from causalshrink.runtime import check_size


@dataclass(frozen=True, eq=False)
class Smoother:
    """P = (X @ root)(X @ root)', whose non-zero eigenvalues are `shares`."""

    rows: Repeats
    root: Floats
    shares: Floats

    @property
    def design(self) -> Design:
        """X."""
        return self.rows.design

    @cached_property
    def core(self) -> Floats:
        """C in P = XCX'."""
        return self.root @ self.root.T

    @cached_property
    def diagonal(self) -> Floats:
        """Each row's weight in its own prediction."""
        return self.rows.row_forms(self.core)

    def predict(self, columns: Floats) -> Floats:
        """P @ columns."""
        return self.design.matmul(self.root @ (self.root.T @ self.design.rmatmul(columns)))


@dataclass(frozen=True, eq=False)
class JackknifeMoments:
    """The moments xₖ'Aeₛ, where x and e both run over the columns of a basis R.

    Attributes
    ----------
    form : R'AR.
    lengths : (AR)'(AR).
    own : [k, s, l, t] is the sum over independent units of (Axₖ · eₛ)(Axₗ · eₜ).
    pairs : [k, s, l, t] is the sum over pairs of units g ≠ h of (xₖ'Aeₛ)_gh (xₗ'Aeₜ)_hg.
    """

    form: Floats
    lengths: Floats
    own: Floats
    pairs: Floats

    def covariances(self) -> tuple[Floats, Floats]:
        """The moments' covariance, which can be negative, and an upper bound on it that cannot.

        With B the matrix of pair terms, the bound puts the square of (B + B')/2 for Σ B_gh B_hg.
        """
        return self.own + self.pairs, self.own + (self.pairs + self.pairs.swapaxes(2, 3)) / 2

    @classmethod
    def of(
        cls, predictions: Floats, basis: Floats, errors: Floats, pairs: Floats, groups: Factor | None = None
    ) -> JackknifeMoments:
        """From AR, R, and R as it stands in for the errors."""
        scores = (predictions[:, :, None] * errors[:, None]).reshape(len(basis), -1)
        scores = scores if groups is None else groups.sums(scores)
        return cls(
            predictions.T @ basis,
            predictions.T @ predictions,
            (scores.T @ scores).reshape(pairs.shape),
            pairs,
        )


def solve_own_terms(
    apply: Callable[[Floats], Floats], target: Floats, scaling: Floats | float = 1.0
) -> Floats:
    """Solve for Θ by conjugate gradients. The system may be singular, but is always consistent."""
    shape = (len(target), len(target))
    operator, guide = (LinearOperator(shape, each, dtype=float) for each in (apply, lambda v: v * scaling))
    solution, _ = cg(operator, target, rtol=1e-11, maxiter=3000, M=guide)
    if not np.linalg.norm(apply(solution) - target) <= 1e-7 * np.linalg.norm(target):
        raise ConvergenceError(
            "Own-observation terms could not be removed from the first stage, because the controls and "
            "effects fit some rows almost exactly. Use fewer controls, or lasso_iv."
        )
    return solution


def dense_basis(projection: Projection, groups: Factor | None) -> Floats:
    """An orthonormal basis of the controls and effects, leaving out effects that lie within `groups`."""
    effects = projection.effects
    if effects is None or groups is None:
        return projection.basis
    if effects.direct:
        width = effects.rank - effects.nested_rank([groups])
        what = f"Jackknifing {width:,} absorbed effects that cross {groups.name}"
        check_size(3 * len(projection.root) * width, what, "Absorb fewer effects, or use lasso_iv.")
    crossing = effects.crossing_basis(groups, np.inf)
    if crossing is None:
        raise InputError(
            f"absorb= has several large effects ({listing(f.name for f in effects.factors)}), whose exact "
            "leverages the jackknife needs and cannot reach. Absorb fewer effects, or use lasso_iv or tsls."
        )
    return np.hstack([crossing, projection.basis])


def _weighted_gram(matrix: Floats, weights: Floats) -> Floats:
    """X' diag(weights) X. Taking each sign by itself leaves squares, which cost half as much as products."""
    gram, step = np.zeros((matrix.shape[1],) * 2), max(CHUNK_CELLS // (4 * matrix.shape[1] + 1), 1000)
    for sign in (1, -1):
        rows = np.flatnonzero(sign * weights > 0)
        for some in (rows[start : start + step] for start in range(0, len(rows), step)):
            block = matrix.take(some, axis=0)
            block *= np.sqrt(sign * weights[some, None])
            gram += sign * (block.T @ block)
    return gram


def control_core(inner: Floats) -> Floats:
    """C such that [Q, ΘQ] C [Q, ΘQ]' = Θ − MΘM, given `inner` = Q'ΘQ."""
    identity = np.eye(len(inner))
    return np.block([[-inner, identity], [identity, np.zeros_like(inner)]])


@dataclass(frozen=True, eq=False)
class _Effect:
    """The largest absorbed effect, as unit dummies F with one entry `unit` in each row.

    With M = I − FF' and E = `partner` in F's pattern, MΘM = Θ − FE' − EF'.
    """

    groups: Factor
    unit: Floats

    def partner(self, theta: Floats) -> Floats:
        return self.unit * (theta - self.groups.sums(self.unit**2 * theta)[self.groups.codes] / 2)

    def residualize(self, columns: Floats) -> Floats:
        dummies = self.groups.dummies(self.unit)
        return columns - dummies @ (dummies.T @ columns)


def jackknife(smoother: Smoother, projection: Projection, basis: Floats) -> JackknifeMoments:
    """The moments of A for independent rows."""
    effect, room = None, 1 - projection.leverage
    if projection.effects:
        groups, root = projection.effects.factors[0], projection.root
        effect = _Effect(groups, root / np.sqrt(groups.sums(root**2))[groups.codes])
    controls = np.ascontiguousarray(dense_basis(projection, effect.groups if effect else None))
    as_design, leverage = DenseDesign(controls), np.einsum("ij,ij->i", controls, controls)

    def own_terms(theta: Floats) -> Floats:
        diagonal = theta * (1 - 2 * leverage) + as_design.row_forms(_weighted_gram(controls, theta))
        if effect:
            sums = effect.groups.dummies(effect.unit * theta).T @ controls
            crossed = np.einsum("ij,ij->i", sums[effect.groups.codes], controls)
            diagonal += 2 * effect.unit * (crossed - effect.partner(theta))
        return diagonal

    scaling = np.where(room < SATURATED, 0.0, np.maximum(room, 1e-3) ** -2)
    theta = solve_own_terms(own_terms, smoother.diagonal, scaling)
    predictions = smoother.predict(basis) - projection.residualize(theta[:, None] * basis)
    scaled = controls * theta[:, None]
    scaled, inner = effect.residualize(scaled) if effect else scaled, _weighted_gram(controls, theta)
    errors = restored(basis, projection.leverage)
    pairs = _pair_sums(smoother, np.hstack([controls, scaled]), control_core(inner), effect, theta, errors)
    return JackknifeMoments.of(predictions, basis, errors, pairs)


def leave_one_out(smoother: Smoother, basis: Floats) -> JackknifeMoments:
    """The moments of Hansen and Kozbur's RJIVE, which ignores that the controls were removed first."""
    own = smoother.diagonal
    scale = restored(np.ones((len(own), 1)), own)
    predictions = (smoother.predict(basis) - own[:, None] * basis) * scale**2
    pairs = _pair_sums(smoother, basis[:, :0], np.empty((0, 0)), None, own, basis * scale)
    return JackknifeMoments.of(predictions, basis, basis, pairs)


def _pair_sums(
    smoother: Smoother,
    extra: Floats,
    extra_core: Floats,
    effect: _Effect | None,
    theta: Floats,
    errors: Floats,
) -> Floats:
    """Σ_{i≠j} A_ij² uᵢvⱼ for u and v any products of two columns of `errors`.

    With L = [instruments, extra], A + Θ = LCL' + FE' + EF', so the sum needs only Gram matrices of L.
    """
    design, core, count = smoother.design, linalg.block_diag(smoother.core, extra_core), errors.shape[1]
    firsts, seconds = np.triu_indices(count)
    products = errors[:, firsts] * errors[:, seconds]
    levels = effect.groups.levels if effect else 0
    what = f"The jackknife variance with {len(core):,} columns and {levels:,} absorbed levels"
    check_size(
        len(firsts) * len(core) * (len(core) + 2 * levels), what, "Use fewer instruments or treatments."
    )
    squares, turned = polarised(smoother.rows.gram, errors), []
    for square, u in zip(squares[firsts, seconds], products.T, strict=True):
        if isinstance(design, DenseDesign) and len(square) < extra.shape[1]:
            mixed = (design.to_dense() * u[:, None]).T @ extra
        else:
            mixed = design.rmatmul(extra * u[:, None]) if extra.shape[1] else np.empty((len(square), 0))
        turned.append(core @ np.block([[square, mixed], [mixed.T, _weighted_gram(extra, u)]]))
    sums = np.array([[np.einsum("ij,ji->", first, second) for second in turned] for first in turned])
    sums -= products.T @ (products * theta[:, None] ** 2)
    if effect:
        sums += _within_effect(design, extra, core, effect, effect.partner(theta), products)
    position = np.empty((count, count), dtype=int)
    position[firsts, seconds] = position[seconds, firsts] = np.arange(len(firsts))
    return sums[position[:, :, None, None], position].transpose(3, 0, 1, 2)


def _within_effect(
    design: Design, extra: Floats, core: Floats, effect: _Effect, partner: Floats, products: Floats
) -> Floats:
    """What N = FE' + EF' adds to the sums: N² and twice N times LCL', both zero across levels."""
    groups, unit = effect.groups, effect.unit

    def level_sums(values: Floats) -> Floats:
        dummies = groups.dummies(values)
        return np.vstack([dense(design.rmatmul(dummies)), (dummies.T @ extra).T])

    lefts = [core @ level_sums(unit * u) for u in products.T]
    rights = (level_sums(partner * u) for u in products.T)
    cross = np.array([[np.einsum("ij,ij->", left, right) for left in lefts] for right in rights])
    ff, fe, ee = (groups.sums(products * each[:, None]) for each in (unit**2, unit * partner, partner**2))
    half = 2 * cross + ff.T @ ee + fe.T @ fe
    return half + half.T
