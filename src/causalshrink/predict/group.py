"""The group lasso and the sparse group lasso."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from causalshrink.arrays import Floats
from causalshrink.errors import listing
from causalshrink.predict.base import Regressor
from causalshrink.predict.group_paths import group_family
from causalshrink.predict.mixing import Mixing
from causalshrink.predict.problem import Problem
from causalshrink.sample.groups import read_groups
from causalshrink.solvers.family import Family
from causalshrink.tuning.rule import Fit


class _Grouped(Regressor):
    groups: Any
    hierarchy: Any

    def _mixed(self, ratio: float, problem: Problem, options: dict[str, Any]) -> Family:
        return group_family(problem, self.groups, ratio, self.hierarchy, self.formula, options)

    def _finish(self, problem: Problem, family: Family, fit: Fit) -> tuple[Floats, float]:
        codes, names = read_groups(self.groups, problem.sample.controls)
        self.groups_ = [names[code] for code in codes]
        self.selected_groups_ = [names[code] for code in np.unique(codes[fit.support])]
        return super()._finish(problem, family, fit)

    def _facts(self) -> list[tuple[str, str]]:
        count = f"{len(self.selected_groups_):,} of {len(set(self.groups_)):,} selected"
        chosen = f": {listing(self.selected_groups_, 20)}" if self.selected_groups_ else ""
        return [("Groups", count + chosen), *super()._facts()]


@dataclass(repr=False, eq=False, kw_only=True)
class GroupLasso(_Grouped):
    """The group lasso: minimise RSS + λ Σ_g √p_g ‖(fⱼsⱼbⱼ) for j in g‖₂, for groups of p_g columns.

    Parameters
    ----------
    groups : By default each term is a group: a factor's dummies, or the columns of a spline or a
        polynomial. Otherwise a label for each column, lists of columns, or a dict from each group's
        name to its columns or terms.
    penalty, hierarchy, standardize, penalty_factor, formula, random_state : As in `Lasso`.

    Attributes
    ----------
    groups_ : The name of each column's group.
    selected_groups_ : The groups with a non-zero coefficient. The other attributes are those of `Lasso`.
    """

    _title = "Group lasso"

    groups: Any = None
    hierarchy: Any = False

    def _family(self, problem: Problem, **options: Any) -> Family:
        return self._mixed(0.0, problem, options)


@dataclass(repr=False, eq=False, kw_only=True)
class SparseGroupLasso(_Grouped, Mixing):
    """Minimise RSS + λ (α ‖u‖₁ + (1 − α) Σ_g √p_g ‖u_g‖₂), with uⱼ = fⱼsⱼbⱼ.

    A selected group may hold zeros, so it can keep age² without age; `hierarchy` prevents that.

    Parameters
    ----------
    l1_ratio : α, from 0 (the group lasso) to 1 (the lasso), or several values as in `ElasticNet`. The
        other parameters and the attributes are those of `GroupLasso`.
    """

    _title = "Sparse group lasso"

    groups: Any = None
    hierarchy: Any = False
