"""The first stage as a result of its own, and how strong it is."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from causalshrink.arrays import Floats
from causalshrink.causal.iv.stages import Stages
from causalshrink.causal.stage import result_fields
from causalshrink.design.factor import coarsest
from causalshrink.errors import listing, recording
from causalshrink.inference.covariance import Covariance, covariance
from causalshrink.inference.equation import Equation, Hat
from causalshrink.inference.iv_statistics import score_variances
from causalshrink.results.estimate import Result
from causalshrink.sample.sample import Sample

# Leverage corrections for more coefficients than this would cost far more than the fit.
_MOST_CORRECTED = 120


@dataclass(frozen=True, eq=False)
class FirstStage:
    """The first stage, with F statistics for the combination of treatments that it predicts least.

    Attributes
    ----------
    effective_f : The statistic of Montiel Olea and Pflueger (2013), which governs the bias of 2SLS.
    statistics : That, and the usual F unless the covariance is singular.
    """

    result: Result
    effective_f: float
    statistics: dict[str, float]


def first_stage(stages: Stages, vcov: str | None, notes: tuple[str, ...] = ()) -> FirstStage:
    """Regress each treatment on the instruments in use and the controls."""
    sample, skipped, count = stages.sample, stages.controls.rank, stages.count
    whitener, coefs = stages.joint.whitener[skipped:, skipped:], stages.joint.coefs[skipped:, 1:]
    exact = stages.held and coefs.size <= _MOST_CORRECTED
    variance = _corrected(stages, whitener, coefs, vcov) if exact else _uncorrected(stages, whitener, vcov)
    # The weakest combination of the treatments is their last canonical variate.
    scale = np.linalg.norm(stages.d, axis=0)
    fitted, d = stages.fitted / scale, stages.d / scale
    weakest = linalg.eigh(fitted.T @ fitted, d.T @ d)[1][:, 0] / scale
    spread = np.einsum(
        "s,sitj,t->ij", weakest, variance.matrix.reshape(-1, count, len(scale), count), weakest
    )
    root = linalg.lapack.dtrtri(whitener)[0]
    signal, spread = root @ coefs @ weakest, root @ spread @ root.T
    spread += np.eye(count) * 1e-30 * (signal @ signal)
    sizes = np.linalg.eigvalsh(spread)
    units = min((each.levels for each in sample.clusters), default=sample.n)
    estimable = count < units and sizes[0] > 1e-8 * sizes[-1]
    f = float(signal @ np.linalg.solve(spread, signal)) / count if estimable else np.nan
    effective = float(signal @ signal / np.trace(spread))
    statistics = {"First-stage F" if len(scale) == 1 else "Joint first-stage F": f} if estimable else {}
    if count > 1 and vcov != "iid":
        statistics["Effective F"] = effective
    names = [stages.names[j] for j in stages.used]
    result = first_stage_result(sample, [names] * len(scale), coefs.T.ravel(), variance, statistics, notes)
    return FirstStage(result, effective, statistics)


def first_stage_result(
    sample: Sample,
    instruments: Sequence[Sequence[str]],
    estimates: Floats,
    variance: Covariance,
    statistics: dict[str, float],
    notes: tuple[str, ...],
) -> Result:
    """One result for all the treatments' first stages, given the names of each one's instruments."""
    treatments = sample.treatment.names
    names = [
        f"{treatment}: {name}" if len(treatments) > 1 else name
        for treatment, own in zip(treatments, instruments, strict=True)
        for name in own
    ]
    fields = result_fields(sample, names, estimates, variance)
    fields["outcome"] = listing(treatments)
    return Result(method="First stage", **fields, statistics=dict(statistics), notes=notes)


def _corrected(stages: Stages, whitener: Floats, coefs: Floats, vcov: str | None) -> Covariance:
    basis = stages.orthonormal[0].to_dense()
    hat, influence = Hat(stages.sample.projection, stages.controls, basis), basis @ whitener.T
    equations = [
        Equation(estimates, influence, residuals, hat, hat.rank)
        for estimates, residuals in zip(coefs.T, stages.joint.residuals[:, 1:].T, strict=True)
    ]
    # Warnings about single rows would be read as being about the effect.
    with recording(mute=True):
        return covariance(equations, vcov, stages.sample.clusters)


def _uncorrected(stages: Stages, whitener: Floats, vcov: str | None) -> Covariance:
    """The covariance from cross-products alone, so with a degrees-of-freedom factor in place of leverages."""
    sample, residuals = stages.sample, stages.joint.residuals[:, 1:]
    n, clusters, size = sample.n, sample.clusters, residuals.shape[1] * stages.count
    if vcov == "iid":
        matrix = np.asarray(np.kron(residuals.T @ residuals / stages.df, whitener @ whitener.T), dtype=float)
        return Covariance(matrix, np.full(size, float(stages.df)), "iid", "iid (classical)")
    norms = np.maximum(np.linalg.norm(residuals, axis=0), 1e-16 * np.linalg.norm(stages.d, axis=0))
    blocks = whitener @ score_variances(*stages.orthonormal, residuals / norms, clusters) @ whitener.T
    matrix = (blocks * np.outer(norms, norms)[..., None, None]).transpose(0, 2, 1, 3).reshape(size, size)
    kind = vcov if vcov in ("HC0", "CR0") else "CR1" if clusters else "HC1"
    df, words, factor = stages.df, "heteroskedasticity-robust", n / stages.df
    if clusters:
        effects, df = sample.projection.effects, coarsest(clusters).levels - 1
        nested = max(effects.nested_rank(clusters) - 1, 0) if effects else 0
        factor = (df + 1) / df * (n - 1) / (stages.df + nested)
        words = f"clustered by {' and '.join(each.name for each in clusters)}"
    return Covariance(
        matrix * (factor if "1" in kind else 1), np.full(size, float(df)), kind, f"{kind} ({words})"
    )
