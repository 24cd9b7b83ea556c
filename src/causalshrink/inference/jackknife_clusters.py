"""The jackknifed first stage with clusters: Θ is block diagonal, and A is zero within every cluster."""

import numpy as np
from scipy import linalg

from causalshrink.arrays import Floats, Ints
from causalshrink.design.factor import Factor
from causalshrink.design.projection import Projection
from causalshrink.inference.jackknife import (
    JackknifeMoments,
    Smoother,
    control_core,
    dense_basis,
    solve_own_terms,
)
from causalshrink.runtime import check_size


class _Blocks:
    """Block-diagonal matrices over rows sorted by cluster, stored flat and handled a block size at a time."""

    def __init__(self, groups: Factor) -> None:
        sizes = groups.sizes
        starts = np.cumsum(sizes) - sizes
        self.batches: list[Ints] = [
            starts[sizes == size, None] + np.arange(size) for size in np.unique(sizes)
        ]
        self.ends = np.cumsum([rows.size * rows.shape[1] for rows in self.batches])

    def of_product(self, left: Floats, right: Floats) -> Floats:
        """The diagonal blocks of left @ right'."""
        return np.concatenate([(left[rows] @ right[rows].mT).ravel() for rows in self.batches])

    def times(self, blocks: Floats, columns: Floats) -> Floats:
        """blocks @ columns."""
        out = np.empty_like(columns)
        for rows, flat in zip(self.batches, np.split(blocks, self.ends[:-1]), strict=True):
            out[rows] = flat.reshape(*rows.shape, -1) @ columns[rows]
        return out


def cluster_jackknife(
    smoother: Smoother, projection: Projection, basis: Floats, clusters: Factor
) -> JackknifeMoments:
    """The moments of A for independent clusters.

    Nothing here changes when a cluster's rows are rotated, so large clusters are first compressed.
    Effects nested in the clusters are already out of every column, and need no more attention.
    """
    controls, p, count = dense_basis(projection, clusters), smoother.design.shape[1], basis.shape[1]
    width = smoother.root.shape[1] + 2 * controls.shape[1]
    what = f"The cluster jackknife of {p:,} instruments and {controls.shape[1]:,} controls"
    cells = max(2 * np.minimum(clusters.sizes, width + count).sum(), count**2 * width) * width
    check_size(cells, what, "Use fewer instruments, or lasso_iv.")
    rows, codes = smoother.design.compress_within(np.hstack([controls, basis]), clusters)
    left, controls, basis = rows[:, :p] @ smoother.root, rows[:, p:-count].copy(), rows[:, -count:].copy()
    del rows
    groups = Factor.from_codes(clusters.name, codes)
    blocks = _Blocks(groups)

    def own_terms(theta: Floats) -> Floats:
        scaled = blocks.times(theta, controls)
        half = scaled - controls @ (controls.T @ scaled) / 2
        return theta - blocks.of_product(np.hstack([half, controls]), np.hstack([controls, half]))

    theta = solve_own_terms(own_terms, blocks.of_product(left, left))
    scaled, own = blocks.times(theta, controls), blocks.times(theta, basis)
    predictions = left @ (left.T @ basis) - own + controls @ (controls.T @ own)

    # A + Θ = LCL' with L = [left, controls, scaled], so each pair's term is a product of cluster sums.
    core = linalg.block_diag(np.eye(left.shape[1]), control_core(controls.T @ scaled))
    sums = [
        np.hstack([groups.dummies(each).T @ part for part in (left, controls, scaled)]) for each in basis.T
    ]
    turned = np.array([[weighted.T @ other for other in sums] for weighted in (each @ core for each in sums)])
    within = groups.sums((basis[:, :, None] * own[:, None]).reshape(len(basis), -1))
    pairs = np.einsum("slij,tkji->kslt", turned, turned, optimize=True) - (within.T @ within).reshape(
        [count] * 4
    )
    return JackknifeMoments.of(predictions, basis, basis, pairs, groups)
