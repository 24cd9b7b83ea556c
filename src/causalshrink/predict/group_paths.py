"""Paths of the group and sparse group lasso."""

from typing import Any

from causalshrink.arrays import Variable
from causalshrink.checks import check_number
from causalshrink.predict.inputs import read_training
from causalshrink.predict.paths import Path, shape_options, trace
from causalshrink.predict.problem import Problem
from causalshrink.runtime import within_memory
from causalshrink.sample.groups import read_groups
from causalshrink.solvers.family import Family
from causalshrink.solvers.group import GroupFamily, HierarchicalGroups


def group_family(
    problem: Problem,
    groups: Any,
    l1_ratio: float,
    hierarchy: Any,
    formula: str | None,
    options: dict[str, Any],
) -> Family:
    """The family that the user's options describe."""
    fields: dict[str, Any] = options | {
        "groups": read_groups(groups, problem.sample.controls)[0],
        "l1_ratio": check_number("l1_ratio", l1_ratio, 0, 1),
    }
    parents = problem.hierarchy(hierarchy, formula, options["factors"])
    return HierarchicalGroups(hierarchy=parents, **fields) if parents else GroupFamily(**fields)


@within_memory()
def sparse_group_lasso_path(
    X: Any,
    y: Variable = None,
    penalties: Any = None,
    *,
    groups: Any = None,
    l1_ratio: float = 0.5,
    hierarchy: Any = False,
    standardize: bool = True,
    penalty_factor: Any = None,
    sample_weight: Variable = None,
    formula: str | None = None,
    exact: bool = False,
) -> Path:
    """Minimise RSS + λ (α‖b‖₁ + (1 − α) Σ_g √p_g ‖b_g‖₂), with α = `l1_ratio`, at each of several λ.

    `groups` and `hierarchy` are as in `GroupLasso`, and the rest as in `elastic_net_path`.
    """
    sample, recipe = read_training(X, y, formula, sample_weight)
    problem, options = Problem.of(sample), shape_options(standardize, penalty_factor, sample.controls)
    family = group_family(problem, groups, l1_ratio, hierarchy, formula, options)
    return trace(family, problem, recipe, penalties, exact)


def group_lasso_path(X: Any, y: Variable = None, penalties: Any = None, **options: Any) -> Path:
    """Minimise RSS + λ Σ_g √p_g ‖b_g‖₂ at each of several λ; see `sparse_group_lasso_path`."""
    return sparse_group_lasso_path(X, y, penalties, l1_ratio=0.0, **options)
