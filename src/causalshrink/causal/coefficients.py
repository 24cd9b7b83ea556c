"""The regression that reports every coefficient, the intercept and kept controls included."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.design.projection import Projection
from causalshrink.design.qr import independent_positions
from causalshrink.inference.equation import Equation, solve_moments
from causalshrink.sample.sample import Sample
from causalshrink.sample.sources import Block


@dataclass(frozen=True, eq=False)
class Coefficients:
    """A regression with its regressors in the user's units; the intercept comes first, if not absorbed."""

    equation: Equation
    names: list[str]
    regressors: Floats


def all_coefficients(sample: Sample, treatments: Ints, controls: Ints) -> Coefficients:
    """Regress the outcome on some treatments, the kept controls and some of the other controls."""
    chosen = (
        (sample.treatment, treatments),
        (sample.keep, sample.projection.kept),
        (sample.controls, controls),
    )
    projection = Projection(sample.n, sample.weights, sample.effects)
    names, raw, partialled = independent_columns(chosen, projection)
    equation = solve_moments(projection.partial(sample.outcome.values)[:, 0], partialled, projection)
    if sample.effects:
        return Coefficients(equation, names, raw)
    shares = projection.root**2 / sample.n
    means = shares @ raw
    intercept = shares @ sample.outcome.values[:, 0] - means @ equation.estimates
    influence = np.column_stack([projection.root / sample.n - equation.influence @ means, equation.influence])
    equation = replace(equation, estimates=np.append(intercept, equation.estimates), influence=influence)
    return Coefficients(equation, ["Intercept", *names], np.column_stack([np.ones(sample.n), raw]))


def independent_columns(
    chosen: Sequence[tuple[Block, Ints]], projection: Projection
) -> tuple[list[str], Floats, Floats]:
    """The chosen columns that earlier ones do not span: their names, and their raw and partialled values."""
    names = [name for block, columns in chosen for name in block.named(columns)]
    raw = np.hstack([block.design.take(columns).to_dense() for block, columns in chosen])
    partialled = projection.partial(raw)
    independent = independent_positions(partialled)
    if len(independent) == len(names):
        return names, raw, partialled
    return [names[j] for j in independent], raw[:, independent], partialled[:, independent]
