"""CR2 and CR3: cluster scores corrected by (I − H_gg)^−power, with Satterthwaite degrees of freedom."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.design.dense import DenseDesign
from causalshrink.design.factor import Factor
from causalshrink.inference.equation import Equation

SATURATED = 1e-9
"""A leverage this close to 1 means that the fit leaves no residual in that direction."""

# Limits on holding the dummies of effects that cross clusters.
_EFFECT_CELLS, _EFFECT_FLOPS = 4e7, 2e10
_SPREAD_CELLS = 2e7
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


def adjusted_cluster_scores(equation: Equation, groups: Factor, power: float) -> Scores:
    """The corrected scores of one equation."""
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
    scale = np.linalg.norm(equation.influence, axis=0)
    extra = np.hstack(
        [crossing, hat.projection.basis, hat.basis, equation.influence / scale, equation.residuals[:, None]]
    )
    design, whitener = (
        (hat.span.design, hat.span.whitener)
        if hat.span and hat.span.rank
        else (DenseDesign(np.empty((n, 0))), np.empty((0, 0)))
    )
    batches = design.map_groups(partial(_correct, whitener, k, power), extra, groups)
    codes, scores, variances, overlaps = (np.concatenate([batch[j] for batch in batches]) for j in range(4))
    unseen, spread = (sum(batch[j] for batch in batches) for j in (4, 5))
    # The variance estimate is a quadratic form in the errors; these are its squared entries.
    squares = np.square(variances).sum(axis=0)
    squares += np.maximum(np.square(spread).sum(axis=(1, 2)) - np.square(overlaps).sum(axis=0), 0)
    df = np.divide(variances.sum(axis=0) ** 2, squares, out=np.ones(k), where=squares > 1e-20)
    return Scores(
        scores[np.argsort(codes)] * scale * inflation,
        np.clip(df, 1, groups.levels - 1),
        unseen * scale**2,
        caveat,
    )


def _correct(whitener: Floats, k: int, power: float, rows: Floats, codes: Ints) -> tuple[Any, ...]:
    """Correct whole clusters, those of equal size together. `rows` is [regressors, influence, residual]."""
    rows[:, : len(whitener)] = rows[:, : len(whitener)] @ whitener
    codes, starts, sizes = np.unique(codes, return_index=True, return_counts=True)
    width, unseen = rows.shape[1] - k - 1, np.zeros(k)
    scores, variances, overlaps = np.empty((3, len(sizes), k))
    # With very many coefficients, the terms between clusters are too dear and are left out.
    spread = np.zeros((k, width, width) if k * width**2 <= _SPREAD_CELLS else (k, 0, 0))
    for size in np.unique(sizes):
        members = np.flatnonzero(sizes == size)
        for batch in np.array_split(members, len(members) * max(size, k) * rows.shape[1] // _BATCH_CELLS + 1):
            block = rows[starts[batch, None] + np.arange(size)]
            basis = block[:, :, :width]
            adjusted, hidden = _inverse_power(basis @ basis.mT, block[:, :, width:-1], power)
            scores[batch] = np.einsum("gik,gi->gk", adjusted, block[:, :, -1])
            unseen += hidden
            fitted = np.moveaxis(basis.mT @ adjusted, 2, 0)
            overlaps[batch] = np.einsum("kgw,kgw->gk", fitted, fitted)
            variances[batch] = np.einsum("gik,gik->gk", adjusted, adjusted) - overlaps[batch]
            if spread.size:
                spread += fitted.mT @ fitted
    return codes, scores, variances, overlaps, unseen, spread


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
