"""Matrix-free ridge on several training sets in lockstep, so that they share each pass over X."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.design.base import Design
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

    def residuals(self, regression: Regression) -> Floats:
        """The held-out rows' residuals, one column a level."""
        columns = regression.columns
        return self._errors(columns.design.rows(self.test), regression.y[self.test], columns.root[self.test])

    def losses(self, regression: Regression) -> Floats:
        """The held-out rows' sum of squared residuals at each level."""
        columns = regression.columns
        aligned = regression.y[self.test], columns.root[self.test]
        return columns.design.rows(self.test).map_rows(self._losses, *aligned)

    def _errors(self, block: Design, y: Floats, root: Floats) -> Floats:
        errors = block.matmul(-self.coefs.T)
        errors += y[:, None]
        errors -= np.outer(root, self.intercepts)
        return errors

    def _losses(self, block: Design, y: Floats, root: Floats) -> Floats:
        parts = (self.at(slice(k, k + _TOGETHER)) for k in range(0, len(self.coefs), _TOGETHER))
        errors = (part._errors(block, y, root) for part in parts)
        return np.concatenate([np.einsum("ij,ij->j", each, each) for each in errors])


def lockstep_fits(
    regression: Regression,
    splits: list[tuple[Ints, Ints]],
    levels: Floats,
    scale: Callable[[Columns], Floats],
) -> list[FoldFit]:
    """Ridge paths on the training sets, each centred on its own and penalised on its own `scale`."""
    batches = np.array_split(np.arange(len(splits)), -(-len(splits) // _TOGETHER))
    return [fit for batch in batches for fit in _fit(regression, [splits[k] for k in batch], levels, scale)]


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
    sums = design.rmatmul(used * root[:, None]).T
    means = sums / masses[:, None]
    targets = design.rmatmul(used * y[:, None]).T - means * y_sums[:, None]
    squares = design.weighted_squares(used.astype(float)).T - means * sums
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
