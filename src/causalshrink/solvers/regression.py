"""The least-squares part of a penalised problem."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.design.base import Design
from causalshrink.design.pool import Pool, block
from causalshrink.design.projection import Projection

# What is left of a column that is constant in a subset of rows is rounding error of about this size.
_CONSTANT = 1e-11
_MAX_GATHERED_SHARE, _MIN_GATHERED_CELLS, _MAX_COMPLETED = 0.3, 100_000, 2000


class Columns:
    """A weighted, centred design, with the Gram matrix that all regressions on it share.

    Attributes
    ----------
    root : Each row's √weight, which is also the intercept's direction.
    mass : The sum of the weights. It is n for a whole sample and less for a training set.
    sq_norms : The columns' sums of squares; zero marks a column that no fit may use.
    gram : X'X once it has been computed, else None.
    projection : What was partialled out of the design, if it may be more than the intercept.
    """

    def __init__(
        self,
        design: Design | Callable[[], Design],
        root: Floats,
        sq_norms: Floats | None = None,
        gram: Floats | None = None,
        projection: Projection | None = None,
    ) -> None:
        # A training set whose Gram matrix is known seldom needs its rows, so they are built on demand.
        self._design = design
        self.root, self.gram, self.projection = root, gram, projection
        self.mass = float(root @ root)
        self.sq_norms = self.design.sq_norms if sq_norms is None else sq_norms
        self.n, self.p = len(root), len(self.sq_norms)

    @cached_property
    def design(self) -> Design:
        """The matrix X."""
        return self._design if isinstance(self._design, Design) else self._design()

    @cached_property
    def pool(self) -> Pool:
        """The columns that fits have lately taken out of X."""
        return Pool(self.design)

    @property
    def sd(self) -> Floats:
        """The columns' weighted standard deviations, with divisor n."""
        return np.sqrt(self.sq_norms / self.mass)

    @property
    def room(self) -> int:
        """The number of rows less the number of parameters partialled out."""
        return self.n - (1 if self.projection is None else self.projection.rank)

    @property
    def base_leverage(self) -> Floats:
        """Each row's leverage in what was partialled out."""
        return self.root**2 / self.mass if self.projection is None else self.projection.leverage

    def full_gram(self) -> Floats:
        """X'X, computed once."""
        if self.gram is None:
            self.gram = self.design.gram()
        return self.gram

    def gram_block(self, index: Ints, room: Floats | None = None) -> Floats:
        """The Gram matrix of some columns, which the caller must not write to. It may be held in `room`."""
        # With most of the work done anyway, the whole matrix also spares every later pass.
        whole = self.gram is not None or self.p <= min(1.5 * len(index), self.n, _MAX_COMPLETED)
        return block(self.full_gram(), index, room) if whole else self.pool.gram(index, room)

    def holding(self, index: Ints) -> tuple[Design, Ints]:
        """A design that includes some columns and is as narrow as is worth while, and where they are."""
        if len(index) > _MAX_GATHERED_SHARE * self.p or self.n * self.p < _MIN_GATHERED_CELLS:
            return self.design, index
        return self.pool.holding(index)

    def times(self, index: Ints, coefs: Floats) -> Floats:
        """Some columns times a matrix with one row for each of them."""
        design, positions = self.holding(index)
        spread = np.zeros((coefs.shape[1], design.shape[1]))
        spread[:, positions] = coefs.T
        return fitted(design, spread)

    def training(
        self, rows: Ints, gram: Floats | None = None, sums: Floats | None = None
    ) -> tuple[Columns, Floats]:
        """These columns on some rows, centred again there, and the means that were taken out.

        `gram` = X'X, which is overwritten, and `sums` = X'root on those rows may be given together.
        """
        root = self.root[rows]
        if gram is None or sums is None:
            subset = self.design.rows(rows)
            means = subset.rmatmul(root) / (root @ root)
            design = subset.minus(root[:, None], means[None])
            return Columns(design, root, self.without_constants(design.sq_norms)), means
        means = sums / (root @ root)
        gram -= np.outer(means, sums)

        def centred() -> Design:
            return self.design.rows(rows).minus(root[:, None], means[None])

        return Columns(centred, root, self.without_constants(np.diagonal(gram)), gram), means

    def without_constants(self, sq_norms: Floats) -> Floats:
        """Sums of squares on a subset of the rows, with zero for columns that are constant there."""
        return np.where((sq_norms > _CONSTANT * self.sq_norms) & (self.sq_norms > 0), sq_norms, 0.0)


class Regression:
    """‖y − Xb‖² for a weighted, centred response y."""

    def __init__(self, columns: Columns, y: Floats, xty: Floats | None = None) -> None:
        self.columns, self.y = columns, y
        self.yty = float(y @ y)
        self._xty: Any = None
        if xty is not None:
            self.remember_xty(xty)
        self.last_refit: tuple[bytes | None, Floats] = None, np.empty(0)
        self._recent_gradients: list[tuple[Any, Floats]] = []

    @property
    def xty(self) -> Floats:
        """X'y, with zero for columns that no fit may use."""
        if self._xty is None:
            self.remember_xty(self.columns.design.rmatmul(self.y))
        return self._xty

    def remember_xty(self, xty: Floats) -> None:
        """Accept X'y from a pass that had other work to do as well."""
        self._xty = np.where(self.columns.sq_norms > 0, xty, 0.0)

    def training(
        self, rows: Ints, gram: Floats | None = None, products: Floats | None = None
    ) -> tuple[Regression, Floats, float]:
        """The regression on some rows, centred again there, with the means of X and y that were taken out.

        `gram` = X'X and `products` = X'[root, y] on those rows may be given together.
        """
        columns, means = self.columns.training(rows, gram, None if products is None else products[:, 0])
        mean = float(columns.root @ self.y[rows]) / columns.mass
        xty = None if products is None else products[:, 1] - mean * products[:, 0]
        return Regression(columns, self.y[rows] - mean * columns.root, xty), means, mean

    def residuals(self, coefs: Floats) -> Floats:
        """y − Xb, one column for each row b of `coefs`."""
        return self.y[:, None] - fitted(self.columns.design, coefs)

    def rss(self, coefs: Floats) -> Floats:
        """‖y − Xb‖² for each row b of `coefs`."""
        return self.columns.design.map_rows(
            lambda rows, y: np.square(y[:, None] - fitted(rows, coefs)).sum(axis=0), self.y
        )

    def gradients(self, coefs: Floats, index: Ints | None = None) -> Floats:
        """X'(y − Xb), one row for each row b of `coefs`, which may hold only the columns `index`."""
        nonzero = np.flatnonzero(coefs.any(axis=0))
        if not len(nonzero):
            return np.tile(self.xty, (len(coefs), 1))
        coefs, used = coefs[:, nonzero], nonzero if index is None else index[nonzero]
        key = used.tobytes(), coefs.tobytes()
        for known, gradients in self._recent_gradients:
            if known == key:
                return gradients
        if self.columns.gram is not None:
            return self._remembered(key, self.xty - coefs @ self.columns.gram[used])
        residuals = self.columns.times(used, -coefs.T)
        residuals += self.y[:, None]
        return self._remembered(key, self.columns.design.rmatmul(residuals).T)

    def _remembered(self, key: Any, gradients: Floats) -> Floats:
        # A fit's last check is often the next fit's starting point, even if its refit came between.
        if len(gradients) == 1:
            self._recent_gradients = [(key, gradients), *self._recent_gradients[:1]]
        return gradients

    def remember_gradient(self, coefs: Floats, gradient: Floats) -> None:
        """Accept X'(y − Xb) from a pass that had other work to do as well."""
        used = np.flatnonzero(coefs)
        self._remembered((used.tobytes(), coefs[used].tobytes()), gradient[None])


def fitted(design: Design, coefs: Floats) -> Floats:
    """Xb, one column for each row b of `coefs`, reading only the columns in use if that is cheaper."""
    if design.gather_cost and design.shape[0] * design.shape[1] < _MIN_GATHERED_CELLS:
        return design.matmul(coefs.T)
    used = np.flatnonzero(coefs.any(axis=0))
    product_cost = max(len(coefs) / 4, 1)
    if (design.gather_cost + product_cost) * len(used) > product_cost * design.shape[1]:
        return design.matmul(coefs.T)
    return design.take(used).matmul(coefs[:, used].T)


def fill_xty(regressions: list[Regression], *, gram: bool = False) -> None:
    """Compute X'y for regressions on the same columns in one pass, and with `gram` X'X in that pass too."""
    columns, missing = (
        regressions[0].columns,
        [each for each in dict.fromkeys(regressions) if each._xty is None],
    )
    if missing:
        responses = np.column_stack([each.y for each in missing])
        if gram and columns.gram is None:
            columns.gram, products = columns.design.map_rows(
                lambda rows, y: (rows.gram(), rows.rmatmul(y)), responses
            )
        else:
            products = columns.design.rmatmul(responses)
        for regression, xty in zip(missing, products.T, strict=True):
            regression.remember_xty(xty)
    if gram:
        columns.full_gram()
