"""Coefficients along a grid of penalties. Nothing here imports scikit-learn, so a call starts quickly."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from causalshrink.arrays import Floats, Variable
from causalshrink.checks import check_choice, check_number
from causalshrink.predict.inputs import read_training
from causalshrink.predict.labels import read_classes
from causalshrink.predict.problem import Problem, penalty_factors
from causalshrink.predict.recipe import Recipe
from causalshrink.runtime import check_size, serial_lapack, within_memory
from causalshrink.sample.sources import Block
from causalshrink.solvers.family import ElasticNetFamily, Family
from causalshrink.solvers.group import GroupFamily
from causalshrink.solvers.lars import LarsFamily
from causalshrink.solvers.logit_family import LogitFamily
from causalshrink.solvers.ridge_family import RidgeFamily
from causalshrink.tuning.rule import checked_grid


@dataclass(frozen=True, kw_only=True, eq=False)
class Path:
    """A fit at each of several penalties.

    Attributes
    ----------
    penalties : In the order given; the default grid decreases.
    coefs : One row a penalty and one column a name, in the data's own units.
    intercepts : One for each penalty.
    names : The names of the columns.
    scales : The columns' standard deviations, which turn `coefs` into standardised coefficients.
    """

    penalties: Floats = field(repr=False)
    coefs: Floats = field(repr=False)
    intercepts: Floats = field(repr=False)
    names: tuple[str, ...] = field(repr=False)
    scales: Floats = field(repr=False)
    _recipe: Recipe = field(repr=False)

    def predict(self, X: Any) -> Floats:
        """The linear predictions for new rows, one column a penalty."""
        return self._recipe.product(X, self.coefs.T, "the path") + self.intercepts

    def to_frame(self) -> pd.DataFrame:
        """The coefficients, indexed by penalty."""
        return pd.DataFrame(self.coefs, pd.Index(self.penalties, name="penalty"), self.names, copy=True)

    def __repr__(self) -> str:
        span = f"from {self.penalties[0]:.4g} to {self.penalties[-1]:.4g}"
        return f"<Path of {len(self.names):,} coefficients at {len(self.penalties):,} penalties {span}>"


def shape_options(standardize: bool, penalty_factor: Any, block: Block) -> dict[str, Any]:
    """The checked fields that every family has."""
    check_choice("standardize", standardize, [True, False])
    return {"standardize": bool(standardize), "factors": penalty_factors(penalty_factor, block)}


def elastic_net_family(l1_ratio: float, options: dict[str, Any]) -> Family:
    """The elastic net, which without a lasso part is ridge and has its own solver."""
    if check_number("l1_ratio", l1_ratio, 0, 1) == 0:
        return RidgeFamily(**options)
    return ElasticNetFamily(l1_ratio=float(l1_ratio), **options)


def trace(family: Family, problem: Problem, recipe: Recipe, penalties: Any, exact: bool = False) -> Path:
    """A family's path at the user's penalties, or on its own grid."""
    check_choice("exact", exact, [True, False])
    regression = problem.regression
    levels = family.grid(regression) if penalties is None else checked_grid("penalties", penalties)
    check_size(len(levels) * regression.columns.p, f"A path of {len(levels):,} penalties", "Use fewer.")
    # Given penalties are often for comparison, so they are solved exactly where that is cheap.
    plain_lasso = isinstance(family, ElasticNetFamily) and family.l1_ratio == 1
    cheap = len(levels) <= 30 or (plain_lasso and regression.columns.p <= 500)
    exact = exact or (penalties is not None and cheap)
    if exact and isinstance(family, ElasticNetFamily | GroupFamily | LogitFamily):
        family = replace(family, tolerance=0.0)
    with serial_lapack:
        if isinstance(family, LogitFamily):
            means, coefs = family.fits(regression, levels)
        else:
            means, coefs = np.full(len(levels), problem.mean), family.path(regression, levels)
    given = levels if penalties is None else np.array(penalties, dtype=float, ndmin=1)
    if not np.array_equal(given, levels):
        rows = np.searchsorted(-levels, -given)
        levels, coefs, means = given, coefs[rows], means[rows]
    return _path(problem, recipe, levels, coefs, means)


def _path(problem: Problem, recipe: Recipe, levels: Floats, coefs: Floats, means: Floats | float) -> Path:
    """`means` holds the linear index at the columns' means."""
    return Path(
        penalties=levels,
        coefs=coefs,
        intercepts=means - coefs @ problem.means,
        names=problem.sample.controls.names,
        scales=problem.regression.columns.sd,
        _recipe=recipe,
    )


@within_memory()
def elastic_net_path(
    X: Any,
    y: Variable = None,
    penalties: Any = None,
    *,
    l1_ratio: float = 0.5,
    standardize: bool = True,
    penalty_factor: Any = None,
    sample_weight: Variable = None,
    formula: str | None = None,
    exact: bool = False,
) -> Path:
    """Minimise RSS + λ (α‖b‖₁ + (1 − α)‖b‖²), with α = `l1_ratio`, at each of several λ.

    Parameters
    ----------
    X, y, sample_weight : As in `Lasso.fit`.
    penalties : The values of λ. By default, 100 from the smallest that selects nothing down to 1% of it.
    exact : Meet the optimality conditions to rounding, as is done anyway for up to 30 given penalties.
        Otherwise each column's condition holds to 0.1% of its penalty, or better.
    standardize, penalty_factor, formula : As in `Lasso`.
    """
    sample, recipe = read_training(X, y, formula, sample_weight)
    options = shape_options(standardize, penalty_factor, sample.controls)
    return trace(elastic_net_family(l1_ratio, options), Problem.of(sample), recipe, penalties, exact)


def lasso_path(X: Any, y: Variable = None, penalties: Any = None, **options: Any) -> Path:
    """Minimise RSS + λ‖b‖₁ at each of several λ. The options are those of `elastic_net_path`.

    Examples
    --------
    >>> path = lasso_path([[0.0], [1.0], [2.0]], [0.0, 1.0, 2.0], [2.0, 0.0], standardize=False)
    >>> path.coefs.round(6).tolist()
    [[0.5], [1.0]]
    """
    return elastic_net_path(X, y, penalties, l1_ratio=1.0, **options)


def ridge_path(X: Any, y: Variable = None, penalties: Any = None, **options: Any) -> Path:
    """Minimise RSS + λ‖b‖² at each of several λ. The options are those of `elastic_net_path`.

    The default grid has 100 values from 1,000 n down to n / 10,000, for standardised columns.
    """
    return elastic_net_path(X, y, penalties, l1_ratio=0.0, **options)


@within_memory()
def logistic_path(
    X: Any,
    y: Variable = None,
    penalties: Any = None,
    *,
    l1_ratio: float = 1.0,
    standardize: bool = True,
    penalty_factor: Any = None,
    sample_weight: Variable = None,
    formula: str | None = None,
    exact: bool = False,
) -> Path:
    """Minimise deviance + λ (α‖b‖₁ + (1 − α)‖b‖²), with α = `l1_ratio`, at each of several λ.

    The coefficients, and the path's predictions, are log-odds of the later of the two sorted labels.
    The parameters are those of `elastic_net_path`.
    """
    sample, recipe, _ = read_classes(X, y, formula, sample_weight, None)
    options = shape_options(standardize, penalty_factor, sample.controls)
    family = LogitFamily(l1_ratio=check_number("l1_ratio", l1_ratio, 0, 1), **options)
    return trace(family, Problem.of(sample), recipe, penalties, exact)


@within_memory()
def lars_path(
    X: Any,
    y: Variable = None,
    *,
    method: str = "lar",
    standardize: bool = True,
    penalty_factor: Any = None,
    sample_weight: Variable = None,
    formula: str | None = None,
) -> Path:
    """The fit at every penalty where a column enters or leaves, down to zero; it is linear in between.

    `method` is "lar" for least angle regression, or "lasso" for the knots of the lasso's path. The
    other parameters are those of `elastic_net_path`.
    """
    check_choice("method", method, ["lar", "lasso"])
    sample, recipe = read_training(X, y, formula, sample_weight)
    family = LarsFamily(**shape_options(standardize, penalty_factor, sample.controls))
    problem = Problem.of(sample)
    with serial_lapack:
        return _path(
            problem, recipe, *family.knots(problem.regression, drops=method == "lasso"), problem.mean
        )
