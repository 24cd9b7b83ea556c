"""The restricted wild cluster bootstrap (Cameron, Gelbach and Miller 2008), from cluster sums alone."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from causalshrink.arrays import Floats
from causalshrink.design.factor import Factor
from causalshrink.design.local import CHUNK_CELLS, dense
from causalshrink.inference.equation import Equation
from causalshrink.runtime import check_size

# Two-point multipliers give too few distinct samples below this many clusters (Webb 2023).
_RADEMACHER_FROM = 13
_WEBB = np.sqrt([0.5, 1.0, 1.5])


@dataclass(frozen=True)
class WildTest:
    """A wild cluster bootstrap test of one coefficient.

    Attributes
    ----------
    null, pvalue : The value tested, and the share of bootstrap |t| at least as large as the sample's.
    interval : The values that the test does not reject at level `alpha`.
    multipliers : "Rademacher" or "Webb"; one is drawn for each cluster.
    """

    null: float
    pvalue: float
    interval: tuple[float, float]
    alpha: float
    draws: int
    multipliers: str


def wild_cluster_test(
    equation: Equation, k: int, clusters: Factor, null: float, draws: int, alpha: float, random_state: int
) -> WildTest:
    """Test coefficient k of a least-squares equation, and invert the test."""
    count = clusters.levels
    what = f"{draws:,} bootstrap draws of {count:,} clusters"
    check_size(count * 3 * (count + draws), what, "With so many clusters the usual interval is reliable.")
    webb = count < _RADEMACHER_FROM
    points = np.concatenate([_WEBB, -_WEBB]) if webb else np.array([-1.0, 1.0])
    multipliers = np.random.default_rng(random_state).choice(points, (count, draws))
    influence, estimate = equation.influence[:, k], float(equation.estimates[k])
    error = float(np.linalg.norm(clusters.sums(influence * equation.residuals)))
    # Under the null b the residuals are e + (estimate − b) v, so all that follows is linear in t.
    partialled = influence / (influence @ influence)
    (top0, scores0), (top1, scores1) = (
        _bootstrap_scores(equation, influence, residuals, clusters, multipliers)
        for residuals in (equation.residuals, error * partialled)
    )
    pairs = ((scores0, scores0), (scores0, scores1), (scores1, scores1))
    constant, cross, square = (np.einsum("gb,gb->b", *pair) for pair in pairs)

    def pvalue(t: float) -> float:
        variances = constant + 2 * t * cross + t * t * square
        return float(1 + np.count_nonzero((top0 + t * top1) ** 2 >= t * t * variances * (1 - 1e-9))) / (
            1 + draws
        )

    lower, upper = (estimate - error * _last_accepted(pvalue, alpha, sign) for sign in (1.0, -1.0))
    name = "Webb" if webb else "Rademacher"
    return WildTest(null, pvalue((estimate - null) / error), (lower, upper), alpha, draws, name)


def _bootstrap_scores(
    equation: Equation, influence: Floats, residuals: Floats, clusters: Factor, multipliers: Floats
) -> tuple[Floats, Floats]:
    """Each draw's change in the estimate, and the cluster scores of its refitted regression."""
    hat, own = equation.hat, clusters.sums(influence * residuals)
    left, right = clusters.dummies(influence), clusters.dummies(residuals)
    basis = np.hstack([hat.projection.basis, hat.basis])
    fitted = (left.T @ basis) @ (right.T @ basis).T
    if hat.span and hat.span.rank:
        first, second = (hat.span.whitener.T @ dense(hat.span.design.rmatmul(side)) for side in (left, right))
        fitted += first.T @ second
    effects = hat.projection.effects
    if effects and effects.nested_rank([clusters]) < effects.rank:
        step, columns = max(CHUNK_CELLS // len(residuals), 4), right.tocsc()
        for start in range(0, clusters.levels, step):
            block = columns[:, start : start + step].toarray()
            fitted[:, start : start + step] += left.T @ (block - effects.residualize(block))
    return own @ multipliers, (np.diag(own) - fitted) @ multipliers


def _last_accepted(pvalue: Callable[[float], float], alpha: float, sign: float) -> float:
    """The t statistic of one sign at which the test starts to reject; infinite if it never does."""
    accepted, rejected = 0.0, sign
    while pvalue(rejected) > alpha:
        accepted, rejected = rejected, 1.5 * rejected
        if abs(rejected) > 1e8:
            return sign * np.inf
    for _ in range(40):
        middle = (accepted + rejected) / 2
        accepted, rejected = (middle, rejected) if pvalue(middle) > alpha else (accepted, middle)
    return accepted
