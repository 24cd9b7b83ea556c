"""Reading scikit-learn's X and y as a sample, to fit on or to score."""

from typing import Any

import pandas as pd

from causalshrink.arrays import Floats, Variable
from causalshrink.design.dense import read_only
from causalshrink.errors import InputError, listing
from causalshrink.predict.arguments import as_table, naming_arguments, split_formula
from causalshrink.predict.recipe import Recipe
from causalshrink.sample.arguments import is_dask, read_source
from causalshrink.sample.rows import common_rows, usable_rows
from causalshrink.sample.sample import Sample, read_sample
from causalshrink.sample.sources import Block, MatrixSource, Source


def read_training(
    X: Any, y: Variable, formula: str | None = None, weights: Variable = None, cluster: Variable = None
) -> tuple[Sample, Recipe]:
    """The sample, whose `controls` are the predictors, and the recipe for reading new rows alike."""
    X = as_table(X)
    formula, y = split_formula(formula, y)
    roles = {"outcome": y, "weights": weights, "cluster": cluster}
    framed, controls = hasattr(X, "columns"), X
    if formula is not None and not framed:
        raise InputError(f"formula={formula!r} names columns, so X= must be a data frame.")
    if framed:
        named = [name for each in roles.values() for name in _names_in(each) if name in X.columns]
        controls = X.drop(columns=list(dict.fromkeys(named))) if named else X
    width = len(controls.columns) if framed else X.shape[1]
    if not width:
        raise InputError(f"X= has 0 feature(s) (shape={controls.shape}) while a minimum of 1 is required.")
    with naming_arguments(formula):
        sample = read_sample(
            X if framed else None,
            required=("outcome", "controls"),
            controls=controls if formula is None else formula,
            **roles,
        )
    block = sample.controls
    if not framed or (formula is None and isinstance(controls.columns, pd.RangeIndex)):
        variables = block.encoder.variables if block.encoder else list(block.names)
        return sample, Recipe(width, None, variables, block.encoder)
    by_text = {str(label): label for label in X.columns}
    used = block.encoder.variables if block.encoder else [by_text.get(name, name) for name in block.names]
    return sample, Recipe(width, list(controls.columns), used, block.encoder)


def read_outcome(X: Any, y: Variable, formula: str | None) -> Any:
    """The outcome's values on every row, if y or the formula names them in the frame X; else y."""
    y = split_formula(formula, y)[1]
    if isinstance(y, pd.Series) and isinstance(X, pd.DataFrame) and not y.index.equals(X.index):
        raise InputError(f"The index of {y.name!r} differs from that of X=. Align them, or pass .to_numpy().")
    if not isinstance(y, str):
        return y
    with naming_arguments():
        source = read_source("outcome", y, X if isinstance(X, pd.DataFrame) else None, (), False)
        return _one_column(source.block(None, all_levels=True))


def _one_column(outcome: Block) -> Floats:
    if len(outcome) != 1 or any(term.categorical for term in outcome.terms):
        raise InputError(f"y= must be one numeric variable, but gives {listing(outcome.names) or 'none'}.")
    return outcome.values[:, 0]


def read_scored(
    X: Any, index: Floats, y: Variable, weights: Variable, fewest: int
) -> tuple[Floats, Floats, Floats | None]:
    """The outcome, a model's linear index for X, and the weights, on the rows that have all three."""
    frame = X if isinstance(X, pd.DataFrame) else None
    with naming_arguments():
        sources: dict[str, Source] = {"controls": MatrixSource("controls", read_only(index[:, None]), ["X"])}
        sources["controls"].index = None if frame is None else frame.index
        for role, value in {"outcome": y, "weights": weights}.items():
            if value is not None:
                sources[role] = read_source(
                    role, value.compute() if is_dask(value) else value, frame, (), False
                )
        rows, _, kept = usable_rows(sources, common_rows(sources)[0], fewest)
        outcome = _one_column(sources["outcome"].block(rows, all_levels=True))
    return outcome, index if rows is None else index[rows], None if kept is None else kept.values[:, 0]


def _names_in(value: Variable) -> list[str]:
    if isinstance(value, str):
        return [value]
    return [name for name in value if isinstance(name, str)] if isinstance(value, list | tuple) else []
