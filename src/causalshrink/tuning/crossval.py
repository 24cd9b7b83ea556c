"""K-fold cross-validation."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.checks import check_choice
from causalshrink.design.base import Design
from causalshrink.runtime import check_size, in_threads, progress, serial_blas
from causalshrink.solvers.family import Family
from causalshrink.solvers.regression import Regression, fitted
from causalshrink.tuning.folds import Split, make_splits
from causalshrink.tuning.rule import Context, Curve, Fit, Rule, checked_grid

_SERIAL_CELLS = 2e6
_MAX_FOLD_GRAM_CELLS = 1e8


@dataclass(frozen=True, eq=False)
class CrossValidation(Rule):
    """Choose the penalty with the lowest mean squared error on held-out folds.

    Each training set is centred and scaled on its own, and its penalty is λ times its share of the
    rows, so that a given λ shrinks as much there as in the whole sample.

    Parameters
    ----------
    folds : A number of random folds, which keep clusters whole; a fold id for each row;
        `GroupedFolds` or `RollingOrigin`; a scikit-learn splitter; or a list of (train, test) positions.
    grid : The penalties to try. The default grid widens while its best value lies at an edge.
    choice : "min", or "1se" for the largest penalty within one standard error of the minimum.
    """

    folds: Any = 10
    grid: Any = None
    choice: str = "min"

    def __post_init__(self) -> None:
        check_choice("choice", self.choice, ["min", "1se"])

    def fit(self, family: Family, regression: Regression, context: Context) -> Fit:
        columns = regression.columns
        splits = make_splits(self.folds, columns.n, context)
        # After any product that they share, BLAS's threads spin for longer than a small fit's folds take.
        with serial_blas if columns.n * columns.p <= _SERIAL_CELLS else nullcontext():
            return self.choose(Validation(family, regression, splits))

    def choose(self, validation: Validation) -> Fit:
        """The fit at the level that does best on splits which the caller has made."""
        family, regression = validation.family, validation.regression
        curve = search(family, regression, self.grid, validation.curve)
        level = curve.penalty_min if self.choice == "min" else curve.penalty_1se
        return Fit(level=level, coefs=family.solve(regression, level), curve=curve)

    def describe(self, context: Context) -> str:
        count = f"{self.folds}-fold " if isinstance(self.folds, int) else ""
        return f"{count}cross-validation, {'minimum' if self.choice == 'min' else 'one-standard-error rule'}"


def search(family: Family, regression: Regression, grid: Any, score: Callable[[Floats], Curve]) -> Curve:
    """Score the user's grid, or the family's own, widening that while its best level is at an edge."""
    if grid is not None:
        levels = checked_grid("grid", grid)
        check_size(len(levels) * regression.columns.p, f"A grid of {len(levels):,} penalties", "Use fewer.")
        return score(levels)
    curve = score(family.grid(regression))
    while (best := int(np.argmin(curve.values))) in (0, len(curve.values) - 1):
        levels = family.widen(regression, curve.penalties, upward=best == 0)
        if not len(levels):
            break
        parts = (score(levels), curve) if best == 0 else (curve, score(levels))
        curve = Curve(
            criterion=curve.criterion,
            penalties=np.concatenate([part.penalties for part in parts]),
            values=np.concatenate([part.values for part in parts]),
            errors=None
            if curve.errors is None
            else np.concatenate([np.asarray(part.errors) for part in parts]),
        )
    return curve


class Validation:
    """A family's held-out losses on fixed splits, sharing the folds' Gram matrices between grids."""

    def __init__(self, family: Family, regression: Regression, splits: list[Split]) -> None:
        self.family, self.regression, self.splits = family, regression, splits
        columns = regression.columns
        self._fold = _fold_of_each_row(splits, columns.n)
        self._settled: dict[int, Family] = {}
        self._moments = None
        fits = len(splits) * columns.p**2 <= _MAX_FOLD_GRAM_CELLS
        if self._fold is not None and fits and family.wants_gram(columns):
            # A training set's moments are the total less its own fold's, so one pass serves them all.
            vectors = np.column_stack([columns.root, regression.y])
            grams, products = columns.design.map_rows(
                partial(_fold_moments, len(splits)), self._fold, vectors
            )
            columns.gram = grams.sum(axis=0)
            regression.remember_xty(products[:, :, 1].sum(axis=0))
            self._moments = grams, products

    def curve(self, levels: Floats) -> Curve:
        """The mean held-out loss, with a standard error from the spread between splits."""
        losses = self.losses(levels)
        masses = np.array([np.square(self.regression.columns.root[test]).sum() for _, test in self.splits])
        mean = losses.sum(axis=0) / masses.sum()
        spread = masses @ (losses / masses[:, None] - mean) ** 2 / masses.sum()
        errors = np.sqrt(spread / (len(masses) - 1)) if len(masses) > 1 else None
        return Curve(criterion="cross-validated error", penalties=levels, values=mean, errors=errors)

    def losses(self, levels: Floats) -> Floats:
        """Each split's summed test loss at each level."""
        own = self.family.holdout_losses(self.regression, self.splits, levels)
        if own is not None:
            return own
        with progress("Cross-validation", len(self.splits)) as bar:

            def losses(k: int) -> Floats:
                fold = self._fold_losses(k, levels)
                bar.update()
                return fold

            return np.array(in_threads(losses, range(len(self.splits))))

    def training_path(self, k: int, levels: Floats) -> tuple[Floats, Floats]:
        """The coefficients and intercepts on one training set, one row a level."""
        train, whole = self.splits[k][0], self.regression.columns
        if self._moments is None:
            training, means, mean = self.regression.training(train)
        else:
            grams, products = self._moments
            training, means, mean = self.regression.training(
                train, whole.gram - grams[k], products.sum(axis=0) - products[k]
            )
        if k not in self._settled:
            self._settled[k] = self.family.settled(training)
        coefs = self._settled[k].path(training, levels * (training.columns.mass / whole.mass))
        return coefs, mean - coefs @ means

    def _fold_losses(self, k: int, levels: Floats) -> Floats:
        """Fit the path on one training set, and sum its squared errors on the test set."""
        test, whole = self.splits[k][1], self.regression.columns
        coefs, intercepts = self.training_path(k, levels)
        y, root = self.regression.y[test], whole.root[test]
        if self._moments is None:
            return whole.design.rows(test).map_rows(partial(_squared_errors, coefs, intercepts), y, root)
        gram, products = (each[k] for each in self._moments)
        fitted_root, fitted_y = (coefs @ products).T
        losses = y @ y - 2 * fitted_y + np.einsum("ij,ij->i", coefs @ gram, coefs)
        return np.maximum(
            losses + intercepts * (intercepts * (root @ root) + 2 * (fitted_root - root @ y)), 0
        )


def _fold_of_each_row(splits: list[Split], n: int) -> Ints | None:
    """Each row's fold, if the test sets partition the rows and each trains on the rest."""
    fold = np.full(n, -1)
    for k, (train, test) in enumerate(splits):
        if len(train) + len(test) != n or np.any(fold[test] >= 0):
            return None
        fold[test] = k
    return fold if fold.min() >= 0 else None


def _fold_moments(count: int, block: Design, fold: Ints, vectors: Floats) -> tuple[Floats, Floats]:
    p = block.shape[1]
    grams, products = np.zeros((count, p, p)), np.zeros((count, p, vectors.shape[1]))
    members = {k: np.flatnonzero(fold == k) for k in np.unique(fold)}
    for (k, rows), part in zip(members.items(), block.row_sets(list(members.values())), strict=True):
        grams[k], products[k] = part.gram(), part.rmatmul(vectors[rows])
    return grams, products


def _squared_errors(coefs: Floats, intercepts: Floats, block: Design, y: Floats, root: Floats) -> Floats:
    losses = np.zeros(len(coefs))
    for rows in np.array_split(np.arange(len(y)), len(y) // 20_000 + 1):
        errors = fitted(block if len(rows) == len(y) else block.rows(rows), coefs)
        errors += np.outer(root[rows], intercepts) - y[rows, None]
        losses += np.einsum("ij,ij->j", errors, errors)
    return losses
