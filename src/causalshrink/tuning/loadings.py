"""The spread of the lasso's scores: clustered, and by simulation."""

import numpy as np

from causalshrink.arrays import Floats
from causalshrink.design.base import Design
from causalshrink.design.factor import Factor


def cluster_loadings(
    design: Design, residuals: Floats, clusters: tuple[Factor, ...], center: bool, correct: bool
) -> Floats:
    """ψ² for one or two cluster variables. Two-way loadings are at least either one-way loading."""
    totals = design.rmatmul(residuals) if center else 0.0

    def one_way(groups: Factor) -> Floats:
        squares = design.group_squares(residuals, groups) - totals**2 / groups.levels
        return squares / len(residuals) * (groups.levels / (groups.levels - 1) if correct else 1)

    if len(clusters) == 1:
        return one_way(clusters[0])
    first, second = map(one_way, clusters)
    return np.maximum(first + second - one_way(clusters[0].interact(clusters[1])), np.maximum(first, second))


def simulated_bound(
    design: Design,
    residual: Floats,
    inverse_loadings: Floats,
    clusters: Factor | None,
    draws: int,
    generator: np.random.Generator,
) -> Floats:
    """Draws of maxⱼ |Σᵢ xᵢⱼ eᵢ gᵢ| / ψⱼ, with one standard normal g for each row or cluster."""
    step = max(4_000_000 // max(design.shape), 1)
    maxima = []
    for done in range(0, draws, step):
        shape = (clusters.levels if clusters else len(residual), min(step, draws - done))
        multipliers = generator.standard_normal(shape)
        scores = design.rmatmul(
            residual[:, None] * (multipliers[clusters.codes] if clusters else multipliers)
        )
        maxima.append(np.max(np.abs(scores) * inverse_loadings[:, None], axis=0, initial=0.0))
    return np.concatenate(maxima)
