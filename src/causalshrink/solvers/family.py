"""A family of fits indexed by a penalty level, which is all that a tuning rule needs to know."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
from scipy.linalg import lapack

from causalshrink.arrays import Floats, Ints
from causalshrink.solvers import lasso
from causalshrink.solvers.regression import Columns, Regression

GRID_SIZE = 100
MAX_GRAM_COLUMNS = 4000
# On so few columns an exact path costs no more than an approximate one. A ridge part makes it dearer,
# since each level then needs its own factorisation.
_EXACT_COLUMNS, _EXACT_WITH_RIDGE = 200, 40


@dataclass(frozen=True, kw_only=True, eq=False)
class Family(ABC):
    """A penalty's shape. Scales are read from the regression in hand, so a training set has its own.

    Attributes
    ----------
    factors : A multiplier of each column's penalty; zero leaves it free and infinity keeps it out.
    standardize : Whether the penalty refers to columns of unit standard deviation.
    """

    factors: Floats | None = None
    standardize: bool = True

    def scale(self, columns: Columns) -> Floats:
        """What each coefficient is multiplied by before it is penalised."""
        return np.where(columns.sq_norms > 0, columns.sd, 1.0) if self.standardize else np.ones(columns.p)

    def wants_gram(self, columns: Columns) -> bool:
        """Whether a whole path is cheaper from X'X than from passes over X."""
        return columns.p <= min(columns.n, MAX_GRAM_COLUMNS, 6 * columns.design.cheap_gram_width)

    @abstractmethod
    def grid(self, regression: Regression) -> Floats:
        """The default levels, decreasing."""

    def settled(self, regression: Regression) -> Family:
        """This family for one regression only, with any work done that every grid would repeat."""
        return self

    def widen(self, regression: Regression, levels: Floats, *, upward: bool) -> Floats:
        """Further levels beyond one end of a default grid, decreasing; none if that end is the limit."""
        return levels[:0]

    @abstractmethod
    def path(self, regression: Regression, levels: Floats) -> Floats:
        """The coefficients at decreasing levels, one row a level."""

    def solve(self, regression: Regression, level: float) -> Floats:
        """The coefficients at one level, to full precision."""
        return self.path(regression, np.array([level]))[0]

    def deviance_and_df(self, regression: Regression, levels: Floats) -> tuple[Floats, Floats]:
        """−2 × the log-likelihood up to a constant, and the degrees of freedom, at each level."""
        coefs = self.path(regression, levels)
        return gaussian_deviance(regression, coefs), self.degrees_of_freedom(
            regression.columns, levels, coefs
        )

    def degrees_of_freedom(self, columns: Columns, levels: Floats, coefs: Floats) -> Floats:
        """Without the intercept, for each row of `coefs`. For the lasso, the count is unbiased."""
        return np.count_nonzero(coefs, axis=1).astype(float)

    def holdout_losses(
        self, regression: Regression, splits: list[tuple[Ints, Ints]], levels: Floats
    ) -> Floats | None:
        """Each split's summed test loss at each level, if the family has its own way to get them."""
        return None


@dataclass(frozen=True, kw_only=True, eq=False)
class ElasticNetFamily(Family):
    """RSS + λ Σ fⱼ (α |sⱼbⱼ| + (1 − α) (sⱼbⱼ)²) with α = `l1_ratio` > 0; `post` refits by least squares."""

    l1_ratio: float = 1.0
    post: bool = False
    tolerance: float = lasso.PATH_TOLERANCE
    has_plugin_rule: ClassVar[bool] = True

    def weights(self, columns: Columns) -> lasso.Weights:
        """The per-column weights of the two penalties."""
        scale = self.scale(columns)
        factors = np.ones(columns.p) if self.factors is None else self.factors
        finite = np.where(np.isfinite(factors), factors, 0.0)
        return lasso.Weights(self.l1_ratio * factors * scale, (1 - self.l1_ratio) * finite * scale**2)

    def grid(self, regression: Regression) -> Floats:
        top = lasso.largest_level(regression, self.weights(regression.columns)) or 1.0
        return top * np.geomspace(1, 0.01, GRID_SIZE)

    def widen(self, regression: Regression, levels: Floats, *, upward: bool) -> Floats:
        columns = regression.columns
        # With more columns than rows, the fit already interpolates well before a tall one's limit.
        limit = 1e-6 if columns.n > columns.p else 1e-3
        if upward or levels[-1] < 2 * limit * levels[0]:
            return levels[:0]
        return levels[-1] * np.geomspace(1, 0.1, GRID_SIZE // 4 + 1)[1:]

    def path(self, regression: Regression, levels: Floats) -> Floats:
        columns = regression.columns
        if len(levels) > 1 and columns.gram is None and self.wants_gram(columns):
            columns.full_gram()
        weights = self.weights(columns)
        few = _EXACT_COLUMNS if self.l1_ratio == 1 else _EXACT_WITH_RIDGE
        tolerance = 0.0 if self.post or columns.p <= few else self.tolerance
        unfactored = columns.gram is None and columns.p >= lasso.MAX_FACTORED_SUPPORT
        if tolerance == 0 and unfactored and levels[0] > 0 and columns.design.sparse_columns():
            coefs = _exact_sparse_path(regression, weights, levels)
        else:
            coefs = lasso.solve_path(regression, weights, levels, tolerance=tolerance)
        return refit_path(regression, coefs) if self.post else coefs

    def solve(self, regression: Regression, level: float) -> Floats:
        """The penalised coefficients, before any refit."""
        weights = self.weights(regression.columns)
        levels = _levels_above(regression, weights, level)
        start = lasso.solve_path(regression, weights, levels, tolerance=0.01)[-1] if len(levels) else None
        return lasso.solve(regression, weights, level, start)

    def degrees_of_freedom(self, columns: Columns, levels: Floats, coefs: Floats) -> Floats:
        """The trace of ridge's hat matrix on the selected columns."""
        df, l2 = super().degrees_of_freedom(columns, levels, coefs), self.weights(columns).l2
        for k in np.flatnonzero(df * levels) if l2.any() and not self.post else ():
            used = np.flatnonzero(coefs[k])
            norms = np.sqrt(columns.sq_norms[used])
            gram = columns.gram_block(used) / np.outer(norms, norms)
            df[k] = np.trace(np.linalg.solve(gram + np.diag(levels[k] * l2[used] / norms**2 + 1e-13), gram))
        return df


def _levels_above(regression: Regression, weights: lasso.Weights, level: float) -> Floats:
    """Coming down to a level from the empty model keeps every working set small."""
    levels = lasso.largest_level(regression, weights) * 0.6 ** np.arange(1, 20)
    return levels[levels > level]


def _exact_sparse_path(regression: Regression, weights: lasso.Weights, levels: Floats) -> Floats:
    """An exact fit is swept only from a start too large to factorise, so a rough path looks for one."""
    exact = partial(lasso.solve_path, regression, weights, tolerance=0.0)
    above = _levels_above(regression, weights, levels[0])
    descent = np.append(above, levels[levels > 0])
    rough = lasso.solve_path(regression, weights, descent, tolerance=0.01)[len(above) :]
    large = np.flatnonzero(np.count_nonzero(rough, axis=1) >= lasso.MAX_FACTORED_SUPPORT)
    if not len(large):
        return exact(levels)
    return np.vstack([exact(levels[: large[0]]), exact(levels[large[0] :], start=rough[large[0]])])


def gaussian_deviance(regression: Regression, coefs: Floats) -> Floats:
    """n log(RSS/n) for each row of `coefs`. Exact fits, which differ by rounding only, tie."""
    rss = np.maximum(regression.rss(coefs), 1e-24 * regression.yty or 1.0)
    return regression.columns.n * np.log(rss / regression.columns.mass)


def independent(columns: Columns, support: Ints) -> tuple[Ints, Floats]:
    """Independent columns that span the support, and the Cholesky factor of their Gram matrix."""
    gram, norms = columns.gram_block(support), np.sqrt(columns.sq_norms[support])
    factor, failed = lapack.dpotrf(gram.T)
    if failed or (factor.diagonal() < 1e-5 * norms).any():
        factor, pivots, rank, _ = lapack.dpstrf(gram / np.outer(norms, norms), tol=1e-13)
        kept = pivots[:rank] - 1
        factor, support = factor[:rank, :rank] * norms[kept], support[kept]
    return support, factor


def least_squares(regression: Regression, support: Ints) -> Floats:
    """Coefficients of y on some columns, from their Gram matrix; redundant columns get zero."""
    # A lasso's final set is refitted for its loadings, for its checks and for its record.
    last = regression.last_refit
    if last[0] != support.tobytes():
        last = regression.last_refit = support.tobytes(), least_squares_many([regression], support)[0]
    return last[1].copy()


def least_squares_many(regressions: list[Regression], support: Ints) -> Floats:
    """`least_squares` for regressions on the same columns, one row each."""
    columns = regressions[0].columns
    coefs = np.zeros((len(regressions), columns.p))
    if not len(support):
        return coefs
    support, factor = independent(columns, support)
    products = np.array([regression.xty[support] for regression in regressions])
    coefs[:, support] = lapack.dpotrs(factor, products.T)[0].T
    return coefs


def refit_path(regression: Regression, coefs: Floats) -> Floats:
    """Least squares on the support of each row."""
    refits = np.zeros_like(coefs)
    for k, selected in enumerate(coefs != 0):
        repeated = k > 0 and np.array_equal(selected, coefs[k - 1] != 0)
        refits[k] = refits[k - 1] if repeated else least_squares(regression, np.flatnonzero(selected))
    return refits
