"""Least squares on some of a design's columns."""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from causalshrink.arrays import Floats, Ints
from causalshrink.design.base import Design
from causalshrink.design.qr import COLLINEAR, drop_redundant


class Span:
    """The regression of responses on chosen columns, by a rank-revealing QR factorisation.

    `factor` may give the R factor of [chosen columns, responses] where the caller already has it.
    If `design` was itself taken from a wider one, `positions` says where in it the chosen columns are.
    Where many spans are `shared` out of one design, each copies its columns only while it needs them.

    Attributes
    ----------
    columns : The chosen columns that earlier ones do not span.
    redundant : The other chosen columns.
    whitener : R⁻¹, so that `design` @ whitener has orthonormal columns.
    coefs : One row a member of `columns`, one column a response.
    """

    def __init__(
        self,
        design: Design,
        responses: Floats,
        columns: Ints | None = None,
        factor: Floats | None = None,
        positions: Ints | None = None,
        *,
        shared: bool = False,
    ) -> None:
        chosen = np.arange(design.shape[1]) if columns is None else columns
        places = chosen if positions is None else positions
        own = None if shared else design.take(places)
        if factor is None:
            factor = (own or design.take(places)).compress(responses)
        norms = np.sqrt(own.sq_norms if own else design.sq_norms[places])
        factor, kept = drop_redundant(factor, np.where(norms > 0, COLLINEAR * norms, np.inf))
        self.rank = k = len(kept)
        self.columns, self.redundant = chosen[kept], np.delete(chosen, kept)
        self._source = (design, places[kept]) if own is None else (own.take(kept), None)
        self.whitener: Floats = lapack.dtrtri(factor[:k, :k])[0] if k else np.empty((0, 0))
        self.coefs: Floats = lapack.dtrtrs(factor[:k, :k], factor[:k, k:])[0] if k else factor[:0]
        self._responses = responses

    @property
    def design(self) -> Design:
        """The design of `columns`."""
        design, places = self._source
        return design if places is None else design.take(places)

    @cached_property
    def residuals(self) -> Floats:
        """The responses less their fitted values."""
        return self._responses - self.design.matmul(self.coefs) if self.rank else self._responses

    @cached_property
    def leverage(self) -> Floats:
        """Each row's leverage."""
        return self.design.row_squares(self.whitener) if self.rank else np.zeros(len(self._responses))
