"""From the lassos to a result, for double selection and partialling out alike."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from causalshrink.causal.handover import final_model
from causalshrink.causal.stage import equation_fields
from causalshrink.causal.targets import Regress, Targets
from causalshrink.causal.workings import Refit, Workings
from causalshrink.errors import listing
from causalshrink.inference.equation import Equation
from causalshrink.results.regression import RegressionResult


def selected_effects(
    method: str,
    targets: Targets,
    regress: Regress,
    *,
    penalty: str,
    vcov: str | None,
    guard: bool,
    handover: Callable[..., Any] = final_model,
) -> RegressionResult:
    """Run the final stage. With `guard`, adjust for more controls where leaving them out matters."""
    sample = targets.sample

    def result(lassos: Targets, equations: list[Equation]) -> RegressionResult:
        def refit(factor: float) -> Refit:
            rescaled = lassos.rescaled(factor)
            return Refit(rescaled.equations(regress), len(rescaled.selected))

        workings = Workings(sample, equations, vcov, refit, lassos.unpenalised, handover)
        fields = equation_fields(sample, equations, vcov) | lassos.fields()
        return RegressionResult(method=method, **fields, penalty=penalty, _workings=workings)

    equations = targets.equations(regress)
    published = result(targets, equations)
    wider, changed = targets.guarded(np.sqrt(np.diag(published._covariance))) if guard else (targets, [])
    if not changed:
        return published
    for j, equation in zip(changed, wider.equations(regress, changed), strict=True):
        equations[j] = equation
    moved = [sample.treatment.names[j] for j in changed]
    note = (
        f"The plug-in rule left out controls that matter, so the lasso of {listing(moved)} was refitted at a "
        "lower penalty. penalty=Plugin() gives the published procedure, shown above for comparison."
    )
    guarded = result(wider, equations)
    return replace(guarded, published=replace(published, _workings=None), notes=(note,))
