"""Matrix-free ridge on several training sets in lockstep, so that they share each pass over X."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from causalshrink.arrays import Floats, Ints, Mask
from causalshrink.design.base import Design, stacked
from causalshrink.design.local import column_dots
from causalshrink.solvers.krylov import relative_residual, ridge_solve
from causalshrink.solvers.regression import Columns, Regression

_TOGETHER = 8


@dataclass(frozen=True, eq=False)
class FoldFit:
    """A training set's coefficients and intercepts, one row a level, and the rows that it held out."""

    test: Ints
    coefs: Floats
    intercepts: Floats

    def at(self, levels: slice) -> FoldFit:
        """The fit at some of its levels."""
        return FoldFit(self.test, self.coefs[levels], self.intercepts[levels])

    def losses(self, regression: Regression) -> Floats:
        """The held-out rows' sum of squared residuals at each level."""
        columns = regression.columns
        held_out, aligned = columns.design.rows(self.test), (regression.y[self.test], columns.root[self.test])
        # A few levels a pass, because every block's task carries its own copy of their coefficients.
        parts = (self.at(slice(k, k + _TOGETHER)) for k in range(0, len(self.coefs), _TOGETHER))
        losses = (partial(_losses, part.coefs, part.intercepts) for part in parts)
        return np.concatenate([held_out.map_rows(each, *aligned) for each in losses])


def _losses(coefs: Floats, intercepts: Floats, block: Design, y: Floats, root: Floats) -> Floats:
    errors = block.matmul(-coefs.T)
    errors += y[:, None]
    errors -= np.outer(root, intercepts)
    return column_dots(errors, errors)


def out_of_fold_residuals(regression: Regression, fits: list[FoldFit]) -> Floats:
    """Each row's residual from the fit that held it out, in one pass. The fits are at a single level."""
    columns = regression.columns
    fold = np.empty(columns.n, dtype=np.min_scalar_type(len(fits)))
    for k, fit in enumerate(fits):
        fold[fit.test] = k
    coefs, intercepts = np.vstack([fit.coefs for fit in fits]), np.hstack([fit.intercepts for fit in fits])
    predict = partial(_own_predictions, coefs, intercepts)
    return regression.y - columns.design.map_rows(predict, fold, columns.root, combine=stacked)


def _own_predictions(coefs: Floats, intercepts: Floats, block: Design, fold: Ints, root: Floats) -> Floats:
    return np.take_along_axis(block.matmul(coefs.T), fold[:, None], axis=1)[:, 0] + root * intercepts[fold]


def lockstep_fits(
    regression: Regression,
    splits: list[tuple[Ints, Ints]],
    levels: Floats,
    scale: Callable[[Columns], Floats],
) -> list[FoldFit]:
    """Ridge paths on the training sets, each centred on its own and penalised on its own `scale`."""
    batches = np.array_split(np.arange(len(splits)), -(-len(splits) // _TOGETHER))
    return [fit for batch in batches for fit in _fit(regression, [splits[k] for k in batch], levels, scale)]


def _training_moments(block: Design, used: Mask, root: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
    """X'root, X'y and the columns' sums of squares, one row a training set."""
    sums, products = (block.rmatmul(used * vector[:, None]).T for vector in (root, y))
    return sums, products, block.weighted_squares(used.astype(float)).T


def _fit(
    regression: Regression,
    splits: list[tuple[Ints, Ints]],
    levels: Floats,
    scale: Callable[[Columns], Floats],
) -> list[FoldFit]:
    columns, y = regression.columns, regression.y
    design, root = columns.design, columns.root
    used = np.zeros((columns.n, len(splits)), dtype=bool)
    for k, (train, _) in enumerate(splits):
        used[train, k] = True
    masses, y_sums = np.array([root**2, root * y]) @ used
    sums, products, raw_squares = design.map_rows(_training_moments, used, root, y)
    means = sums / masses[:, None]
    targets, squares = products - means * y_sums[:, None], raw_squares - means * sums
    sq_norms = np.array([columns.without_constants(each) for each in squares])
    # A family reads only the weights and the norms of the columns that it scales.
    scales = [scale(Columns(design, root[train], sq_norms[k])) for k, (train, _) in enumerate(splits)]

    def product(coefs: Floats) -> Floats:
        return design.gram_product(coefs.T, used).T - means * np.einsum("kj,kj->k", sums, coefs)[:, None]

    shifts = np.outer(masses / columns.mass, levels)
    paths = ridge_solve(
        product, targets, sq_norms, np.array(scales), shifts, relative_residual(columns, tuning=True)
    )
    return [
        FoldFit(test, paths[k], y_sums[k] / masses[k] - paths[k] @ means[k])
        for k, (_, test) in enumerate(splits)
    ]
