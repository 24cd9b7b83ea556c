"""The spread of the lasso's scores: clustered, and by simulation."""

from weakref import WeakKeyDictionary

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.design.base import Design
from causalshrink.design.factor import Factor
from causalshrink.solvers.regression import Columns

_PROBES = 12
# Every pass of the iteration asks about the same columns.
_confined: WeakKeyDictionary[Columns, Ints] = WeakKeyDictionary()


def floored_loadings(columns: Columns, squares: Floats, variances: Floats) -> Floats:
    """ψ from ψ². A score that is zero in every row or cluster must not leave its column unpenalised."""
    return np.sqrt(np.maximum(squares, 1e-10 * np.outer(columns.sq_norms / columns.n, variances)))


def robust_loadings(columns: Columns, responses: list[Floats], coefs: Floats) -> tuple[Floats, Floats]:
    """Heteroskedastic ψ and the RSS for each response and row of `coefs`, in one pass."""
    distinct = {id(y): y for y in responses}
    positions = [list(distinct).index(id(y)) for y in responses]

    def sums(block: Design, *rows: Floats) -> tuple[Floats, Floats]:
        squares = np.square(np.column_stack(rows)[:, positions] - block.matmul(coefs.T))
        return block.weighted_squares(squares), squares.sum(axis=0)

    by_row, rss = columns.design.map_rows(sums, *distinct.values())
    return floored_loadings(columns, by_row / columns.n, rss / columns.n), rss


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


def confined_columns(columns: Columns, clusters: tuple[Factor, ...]) -> Ints:
    """The columns whose variation lies in about three clusters or fewer.

    With sⱼ_g a cluster's share of column j's sum of squares, 1 / Σ_g sⱼ_g² counts its clusters. That
    sum is the mean square of Σ_g ±sⱼ_g over random signs, which one pass gives for every column.
    """
    if columns not in _confined:
        concentration = np.zeros(columns.p)
        for groups in clusters:
            signs = np.random.default_rng(0).choice(
                np.array([-1, 1], dtype=np.int8), (groups.levels, _PROBES)
            )
            signed = columns.design.map_rows(
                lambda block, rows: block.weighted_squares(1.0 + rows), signs[groups.codes]
            )
            shares = signed / np.where(columns.sq_norms > 0, columns.sq_norms, np.inf)[:, None] - 1
            concentration = np.maximum(concentration, np.mean(shares**2, axis=1))
        _confined[columns] = np.flatnonzero((concentration > 1 / 3) & (columns.sq_norms > 0))
    return _confined[columns]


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
