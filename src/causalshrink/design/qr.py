"""QR factorisations that keep only R, and the rank decisions read from them."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from causalshrink.arrays import Floats, Ints

COLLINEAR = 1e-9
"""A column is redundant when earlier columns leave less than this share of its norm."""

_MAX_INFLATION = 100
# With more than this many rows a column, a Gram matrix is worth trying.
_TALL = 4


def triangle(blocks: Sequence[Sequence[Floats]]) -> Floats:
    """The R factor of a matrix given as rows of blocks."""
    alone = len(blocks) == len(blocks[0]) == 1
    if alone and (factor := _quick_triangle(blocks[0][0])) is not None:
        return factor
    height = sum(len(row[0]) for row in blocks)
    matrix = np.empty((height, sum(block.shape[1] for block in blocks[0])), order="F")
    top = 0
    for row in blocks:
        np.concatenate(row, axis=1, out=matrix[top : top + len(row[0])])
        top += len(row[0])
    if not matrix.size:
        return np.empty((0, matrix.shape[1]))
    factor = None if alone else _quick_triangle(matrix)
    return np.triu(_householder(matrix)[0][: matrix.shape[1]]) if factor is None else factor


def _quick_triangle(matrix: Floats) -> Floats | None:
    return benign_triangle(matrix.T @ matrix) if len(matrix) > _TALL * matrix.shape[1] else None


def _householder(matrix: Floats) -> tuple[Floats, Floats]:
    """Overwrites a column-major matrix. On tall ones, geqrt is several times as fast as geqrf."""
    return linalg.lapack.dgeqrt(min(32, *matrix.shape), matrix, overwrite_a=True)[:2]


def benign_triangle(gram: Floats) -> Floats | None:
    """The R factor from the Gram matrix, or None unless the columns are far from collinear.

    Squaring costs as many digits as the largest variance inflation factor has, so here at most two.
    """
    factor, failed = linalg.lapack.dpotrf(gram.T)
    if failed or not len(gram):
        return None
    inverse = linalg.lapack.dtrtri(factor)[0]
    inflation = np.einsum("ij,ij,i->i", inverse, inverse, np.diagonal(gram))
    return factor if inflation.max() <= _MAX_INFLATION else None


def compress_groups(rows: Floats, codes: Ints) -> tuple[Floats, Ints]:
    """Sort rows by group, and replace each group that is taller than wide by its R factor."""
    width = rows.shape[1]
    order = np.argsort(codes, kind="stable")
    rows, codes = rows[order], codes[order]
    sizes = np.bincount(codes)
    starts = np.cumsum(sizes) - sizes
    kept = np.ones(len(rows), dtype=bool)
    for start, size in zip(starts[sizes > width], sizes[sizes > width], strict=True):
        rows[start : start + width] = triangle([[rows[start : start + size]]])
        kept[start + width : start + size] = False
    return (rows, codes) if kept.all() else (rows[kept], codes[kept])


def drop_redundant(factor: Floats, floors: Floats) -> tuple[Floats, Ints]:
    """Going left to right, drop each leading column whose residual norm is at most its floor.

    `factor` is an R factor, and may have further columns beyond the floors; those always stay.
    Returns the R factor of what remains and the positions of the leading columns kept.
    """
    kept = np.arange(len(floors))
    while True:
        checked = min(len(kept), len(factor))
        (small,) = (np.abs(factor.diagonal()[:checked]) <= floors[kept[:checked]]).nonzero()
        if not len(small) and checked == len(kept):
            return factor, kept
        if not len(small):
            return np.delete(factor, np.s_[checked : len(kept)], axis=1), kept[:checked]
        kept = np.delete(kept, small[0])
        if factor.shape[1] == 1:
            return factor[:, :0], kept
        identity = np.eye(len(factor), order="F")
        factor = linalg.qr_delete(identity, factor, small[0], which="col", check_finite=False)[1]


def _floors(columns: Floats, given: Floats | None) -> Floats:
    return COLLINEAR * np.linalg.norm(columns, axis=0) if given is None else given


def independent_positions(columns: Floats, floors: Floats | None = None) -> Ints:
    """The positions of the columns that earlier ones do not span."""
    floors = _floors(columns, floors)
    if columns.shape[1] == 1:
        return np.arange(int(np.linalg.norm(columns) > floors[0]))
    return drop_redundant(triangle([[columns]]), floors)[1]


def orthonormalised(columns: Floats) -> Floats:
    """An orthonormal basis of independent columns."""
    if columns.shape[1] <= 1:
        return columns / (np.linalg.norm(columns) or 1.0)
    if (factor := _quick_triangle(columns)) is not None:
        return columns @ linalg.lapack.dtrtri(factor)[0]
    reflections = _householder(np.array(columns, order="F"))
    identity = np.eye(len(columns), columns.shape[1], order="F")
    return linalg.lapack.dgemqrt(*reflections, identity, overwrite_c=True)[0]


def orthonormal_basis(columns: Floats, floors: Floats | None = None) -> tuple[Floats, Ints]:
    """An orthonormal basis of some columns, and the positions of those that were not redundant."""
    n, k = columns.shape
    if k < 2 or n <= _TALL * k:
        kept = independent_positions(columns, floors)
        return orthonormalised(columns[:, kept]), kept
    factor, kept = drop_redundant(triangle([[columns]]), _floors(columns, floors))
    factor, columns = factor[: len(kept)], columns if len(kept) == k else columns[:, kept]
    if benign_triangle(factor.T @ factor) is not None:
        return columns @ linalg.lapack.dtrtri(factor)[0], kept
    # Back substitution keeps the span to rounding, and leaves columns that one Gram matrix can finish.
    return orthonormalised(linalg.blas.dtrsm(1.0, factor, columns, side=1)), kept
