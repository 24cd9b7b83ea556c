"""The logit lasso, elastic net and ridge as a family that tuning rules can search."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from causalshrink.arrays import Floats, Ints
from causalshrink.design.base import Design
from causalshrink.design.dense import DenseDesign
from causalshrink.errors import InputError
from causalshrink.runtime import in_threads
from causalshrink.solvers import lasso, screening
from causalshrink.solvers.family import GRID_SIZE, ElasticNetFamily, Family, independent
from causalshrink.solvers.logit import TINY_CELLS, Logit
from causalshrink.solvers.logit_near import prefers_steps, thin_columns
from causalshrink.solvers.regression import Columns, Regression, fitted
from causalshrink.solvers.sweeps import COLUMN_COST

_MAX_ROTATED_ROWS, _MAX_ROTATED_COLUMNS, _MAX_ROTATED_CELLS = 3000, 1000, 2e7

Fits = tuple[Floats, Floats]
"""The intercepts, for centred columns, and the coefficients, with one row a level."""


@dataclass(frozen=True, kw_only=True, eq=False)
class LogitFamily(Family):
    """Deviance + λ Σ fⱼ (α |sⱼbⱼ| + (1 − α) (sⱼbⱼ)²) with α = `l1_ratio`, for a centred 0/1 response.

    `post` refits each level's columns by maximum likelihood.
    """

    l1_ratio: float = 1.0
    post: bool = False
    tolerance: float = lasso.PATH_TOLERANCE

    def weights(self, columns: Columns) -> lasso.Weights:
        """The per-column weights of the two penalties."""
        unit = ElasticNetFamily(factors=self.factors, standardize=self.standardize, l1_ratio=0.5)
        half = unit.weights(columns)
        l1 = np.multiply(half.l1, 2 * self.l1_ratio, out=half.l1.copy(), where=np.isfinite(half.l1))
        return lasso.Weights(l1, 2 * (1 - self.l1_ratio) * half.l2)

    def wants_gram(self, columns: Columns) -> bool:
        return False

    def grid(self, regression: Regression) -> Floats:
        columns = regression.columns
        weights = self.weights(columns)
        if self.l1_ratio:
            top = screening.largest_level(Logit(regression, weights)) or 1.0
            return top * np.geomspace(1, 0.01, GRID_SIZE)
        # From a penalty that dwarfs the average column's curvature to one that it dwarfs.
        curvature = regression.yty / columns.mass * columns.sq_norms.sum() / (weights.l2.sum() or 1.0)
        return (curvature or 1.0) * np.geomspace(1e4, 1e-2, GRID_SIZE)

    def widen(self, regression: Regression, levels: Floats, *, upward: bool) -> Floats:
        # Separable classes would lead the search down for ever.
        if upward or levels[-1] < (2e-4 if self.l1_ratio else 2e-9) * levels[0]:
            return levels[:0]
        return levels[-1] * np.geomspace(1, 0.1, GRID_SIZE // 4 + 1)[1:]

    def fits(self, regression: Regression, levels: Floats) -> Fits:
        """The fits at decreasing levels."""
        intercepts, coefs = self._penalised(regression, levels, 0.0 if self.post else self.tolerance)
        if self.post:
            supports, which = np.unique(coefs != 0, axis=0, return_inverse=True)
            for k, support in enumerate(supports):
                refit = maximum_likelihood(regression, np.flatnonzero(support))
                intercepts[which == k], coefs[which == k] = refit
        return intercepts, coefs

    def _penalised(self, regression: Regression, levels: Floats, tolerance: float) -> Fits:
        columns = regression.columns
        if _one_class(regression):
            raise InputError(
                "The training rows hold one class only, so no logit can be fitted. Use penalty='cv', "
                "which sets no rows aside."
            )
        weights = self.weights(columns)
        free = (weights.l1 == 0) & (weights.l2 == 0) & (columns.sq_norms > 0)
        if levels[-1] == 0 and not np.array_equal(free, np.isfinite(weights.l1) & (columns.sq_norms > 0)):
            intercept, last = maximum_likelihood(regression, np.flatnonzero(np.isfinite(weights.l1)))
            if len(levels) == 1:
                return np.array([intercept]), last[None]
            intercepts, coefs = self._penalised(regression, levels[:-1], tolerance)
            return np.append(intercepts, intercept), np.vstack([coefs, last])
        if free.sum() > 1:
            # Nothing pins down unpenalised columns that the others span, so they stay out.
            free[independent(columns, np.flatnonzero(free))[0]] = False
            weights.l1[free] = np.inf
        if self.l1_ratio == 0 and np.all(weights.l2 > 0) and not (tolerance and _better_sparse(columns)):
            if columns.n < min(columns.p, _MAX_ROTATED_ROWS):
                return _wide_ridge(regression, weights.l2, levels, tolerance)
            if tolerance and _worth_rotating(columns, weights.l2):
                return _tall_ridge(regression, weights.l2, levels, tolerance)
        return Logit(regression, weights).path(levels, tolerance)

    def path(self, regression: Regression, levels: Floats) -> Floats:
        return self.fits(regression, levels)[1]

    def solve(self, regression: Regression, level: float) -> Floats:
        """The penalised coefficients, before any refit."""
        return self._penalised(regression, np.array([level]), 0.0)[1][0]

    def deviance_and_df(self, regression: Regression, levels: Floats) -> Fits:
        if self.l1_ratio != 1:
            raise InputError(
                "An information criterion counts the selected columns, which is right for the logit lasso "
                "only. With a ridge part, use penalty='cv'."
            )
        intercepts, coefs = self.fits(regression, levels)
        columns = regression.columns
        deviance = _deviances(columns.design, columns.root, regression.y, intercepts, coefs)
        return deviance, self.degrees_of_freedom(columns, levels, coefs)

    def holdout_losses(
        self, regression: Regression, splits: list[tuple[Ints, Ints]], levels: Floats
    ) -> Floats:
        """Each split's test deviance at each level."""
        columns = regression.columns

        def deviances(split: tuple[Ints, Ints]) -> Floats:
            (training, means, mean), test = regression.training(split[0]), split[1]
            if _one_class(training):
                # Such a fold says nothing about the penalty. Half a row of the other class keeps it finite.
                intercepts = np.full(len(levels), np.sign(mean) * np.log(2 * training.columns.n + 1))
                coefs = np.zeros((len(levels), columns.p))
            else:
                intercepts, coefs = self.fits(training, levels * (training.columns.mass / columns.mass))
            rows = columns.design.rows(test), columns.root[test], regression.y[test]
            return _deviances(*rows, intercepts - coefs @ means, coefs)

        # Small fits spend their time in Python, where threads would only fight for the interpreter lock.
        small = columns.n * columns.p <= TINY_CELLS
        return np.array([*map(deviances, splits)] if small else in_threads(deviances, splits))


def _deviances(design: Design, root: Floats, y: Floats, intercepts: Floats, coefs: Floats) -> Floats:
    odds = fitted(design, coefs) / root[:, None] + intercepts
    return -2 * root**2 @ special.log_expit(np.sign(y[:, None]) * odds)


def _one_class(regression: Regression) -> bool:
    return regression.yty <= 1e-20 * regression.columns.mass


def _better_sparse(columns: Columns) -> bool:
    """Whether sweeping a sparse design costs less than sweeping its dense principal components."""
    stored = columns.design.sparse_columns()
    rotated = columns.n * min(columns.n, columns.p)
    return bool(stored and 8 * (stored[0].nnz + COLUMN_COST * columns.p) < rotated)


def _wide_ridge(regression: Regression, l2: Floats, levels: Floats, tolerance: float) -> Fits:
    """Ridge coefficients lie in the span of the rows, so rotate to at most n columns."""
    columns = regression.columns
    inverse = (columns.sq_norms > 0) / np.sqrt(l2)
    values, vectors = linalg.eigh(columns.design.row_gram(inverse))
    kept = values > 1e-13 * values[-1]
    vectors, lengths = vectors[:, kept], np.sqrt(values[kept])
    intercepts, coefs = _rotated_ridge(regression, vectors * lengths, levels, tolerance)
    return intercepts, columns.design.rmatmul(vectors @ (coefs / lengths).T).T * inverse**2


def _worth_rotating(columns: Columns, l2: Floats) -> bool:
    """Whether sweeps can afford a dense copy, which would not lose short columns in long ones' rounding."""
    squares = (columns.sq_norms / l2)[columns.sq_norms > 0]
    small = columns.p <= _MAX_ROTATED_COLUMNS and columns.n * columns.p <= _MAX_ROTATED_CELLS
    stepped = prefers_steps(columns.n, columns.p) and not thin_columns(columns.design)
    return small and not stepped and len(squares) > 1 and bool(squares.max() < 1e6 * squares.min())


def _tall_ridge(regression: Regression, l2: Floats, levels: Floats, tolerance: float) -> Fits:
    """A rotation leaves the penalty alone, and principal components are as easy as columns can be."""
    columns = regression.columns
    inverse = (columns.sq_norms > 0) / np.sqrt(l2)
    rotation = (
        inverse[:, None] * linalg.eigh(columns.design.gram() * np.outer(inverse, inverse), driver="evd")[1]
    )
    intercepts, coefs = _rotated_ridge(regression, columns.design.matmul(rotation), levels, tolerance)
    return intercepts, coefs @ rotation.T


def _rotated_ridge(regression: Regression, components: Floats, levels: Floats, tolerance: float) -> Fits:
    rotated = Regression(Columns(DenseDesign(components), regression.columns.root), regression.y)
    weights = lasso.Weights(np.zeros(components.shape[1]), np.ones(components.shape[1]))
    # Rotating back can gather several small violations in one column.
    return Logit(rotated, weights).path(levels, tolerance / 1.5)


def best_intercept(regression: Regression, coefs: Floats) -> float:
    """The intercept, for centred columns, that minimises the deviance given the coefficients."""
    from scipy import optimize

    root = regression.columns.root
    offsets = fitted(regression.columns.design, coefs[None])[:, 0] / root
    signs, reach = np.sign(regression.y), np.abs(offsets).max() + 100

    def score(intercept: float) -> float:
        return float((signs * root**2) @ special.expit(-signs * (offsets + intercept)))

    return float(optimize.brentq(score, -reach, reach, xtol=1e-13, maxiter=500))


def maximum_likelihood(regression: Regression, support: Ints) -> tuple[float, Floats]:
    """The unpenalised logit on some columns. Under separation it stops where the score has vanished."""
    factors = np.full(regression.columns.p, np.inf)
    factors[support] = 0
    intercepts, coefs = LogitFamily(factors=factors, tolerance=0.0).fits(regression, np.zeros(1))
    return float(intercepts[0]), coefs[0]
