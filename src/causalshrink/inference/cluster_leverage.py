"""CR2 and CR3: cluster scores corrected by (I − H_gg)^−power, with Satterthwaite degrees of freedom."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.design.factor import Factor
from causalshrink.design.qr import compress_groups
from causalshrink.inference.equation import Equation

SATURATED = 1e-9
"""A leverage this close to 1 means that the fit leaves no residual in that direction."""

# Limits on holding the dummies of effects that cross clusters, and on the regressors' rotated rows.
_EFFECT_CELLS, _EFFECT_FLOPS = 4e7, 2e10
_ROW_CELLS = 1e8
_BATCH_CELLS = 1 << 21
_SMALL_LEVERAGE = 0.05


@dataclass(frozen=True, eq=False)
class Scores:
    """Independent contributions to the estimation error: one row a unit, one column a coefficient.

    Attributes
    ----------
    df : Each coefficient's effective degrees of freedom.
    unseen : The sum of squared influence in directions where residuals are zero by construction.
    caveat : Any approximation made, in words.
    """

    values: Floats
    df: Floats
    unseen: Floats
    caveat: str = ""


def adjusted_cluster_scores(equation: Equation, groups: Factor, power: float) -> Scores | None:
    """The corrected scores, or None if the regressors' rows are too many to hold."""
    hat, (n, k) = equation.hat, equation.influence.shape
    effects, crossing, inflation, caveat = hat.projection.effects, np.empty((n, 0)), 1.0, ""
    if effects:
        # Effects nested in clusters drop out of both corrections.
        found = effects.crossing_basis(groups, min(_EFFECT_CELLS / n, np.sqrt(_EFFECT_FLOPS / n)))
        if found is None:
            nested = effects.nested_rank([groups])
            inflation = ((n - nested) / (n - effects.rank)) ** power
            caveat = "leverage of effects that cross clusters averaged"
        else:
            crossing = found
    extra = np.hstack(
        [crossing, hat.projection.basis, hat.basis, equation.influence, equation.residuals[:, None]]
    )
    width = extra.shape[1] + (hat.span.rank if hat.span else 0)
    if np.minimum(groups.sizes, width).sum() * width > _ROW_CELLS:
        return None
    if hat.span and hat.span.rank:
        rows, codes = hat.span.design.compress(extra, groups)
        rows[:, : hat.span.rank] = rows[:, : hat.span.rank] @ hat.span.whitener
    else:
        rows, codes = compress_groups(extra, groups.codes)
    values, df, unseen = _correct(rows, codes, k, power)
    return Scores(values * inflation, df, unseen, caveat)


def _correct(rows: Floats, codes: Ints, k: int, power: float) -> tuple[Floats, Floats, Floats]:
    """Work through clusters of equal size together. `rows` is [basis, influence, residual], by cluster."""
    sizes = np.bincount(codes)
    starts, width = np.cumsum(sizes) - sizes, rows.shape[1] - k - 1
    scores, unseen = np.empty((len(sizes), k)), np.zeros(k)
    scale = np.linalg.norm(rows[:, width:-1], axis=0)
    variances, overlaps = np.empty((len(sizes), k)), np.empty((len(sizes), k))
    # With many coefficients, only the diagonal of the variance's own variance is affordable.
    spread = np.zeros((k, width, width)) if k * width**2 <= _ROW_CELLS else None
    for size in np.unique(sizes):
        members = np.flatnonzero(sizes == size)
        for batch in np.array_split(members, len(members) * size * rows.shape[1] // _BATCH_CELLS + 1):
            block = rows[starts[batch, None] + np.arange(size)]
            basis, influence = block[:, :, :width], block[:, :, width:-1] / scale
            adjusted, hidden = _inverse_power(basis @ basis.mT, influence, power)
            scores[batch] = np.einsum("gik,gi->gk", adjusted, block[:, :, -1])
            unseen += hidden
            fitted = np.moveaxis(basis.mT @ adjusted, 2, 0)
            overlaps[batch] = np.einsum("kgw,kgw->gk", fitted, fitted)
            variances[batch] = np.einsum("gik,gik->gk", adjusted, adjusted) - overlaps[batch]
            if spread is not None:
                spread += fitted.mT @ fitted
    squares = np.square(variances).sum(axis=0)
    if spread is not None:
        squares += np.maximum(np.square(spread).sum(axis=(1, 2)) - np.square(overlaps).sum(axis=0), 0)
    df = np.divide(variances.sum(axis=0) ** 2, squares, out=np.ones(k), where=squares > 1e-20)
    return scores * scale, np.clip(df, 1, len(sizes) - 1), unseen * scale**2


def _inverse_power(hats: Floats, vectors: Floats, power: float) -> tuple[Floats, Floats]:
    """(I − H)^−power v for a stack of clusters, and the squares of what lies in the null spaces."""
    out = vectors.copy()
    traces = np.einsum("gii->g", hats)
    small = traces < _SMALL_LEVERAGE
    if small.any():
        # The binomial series converges in a few products, far quicker than an eigendecomposition.
        matrices, term, total = hats[small], vectors[small], vectors[small]
        for order in range(1, int(np.log(1e-15) / np.log(max(traces[small].max(), 1e-15))) + 1):
            term = matrices @ term * ((power + order - 1) / order)
            total += term
        out[small] = total
    values, directions = np.linalg.eigh(hats[~small])
    rotated, saturated = directions.mT @ vectors[~small], 1 - values < SATURATED
    factors = np.where(saturated, 0.0, np.maximum(1 - values, SATURATED) ** -power)
    out[~small] = directions @ (factors[:, :, None] * rotated)
    return out, np.square(rotated[saturated]).sum(axis=0)
