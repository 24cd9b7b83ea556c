"""Instrumental variables with a ridge first stage."""

from dataclasses import replace
from typing import Any

import numpy as np

from causalshrink.arrays import Floats, Variable
from causalshrink.causal.call import estimator
from causalshrink.causal.identification import check_identified
from causalshrink.causal.iv.diagnostics import NOTABLE_BIAS, rank_statistics, warn_if_thin, warn_if_unbounded
from causalshrink.causal.iv.first_stage import first_stage_result
from causalshrink.causal.iv.handover import IVWorkings
from causalshrink.causal.iv.stages import check_enough, check_relevant
from causalshrink.causal.iv.whole import WholeControls
from causalshrink.causal.stage import result_fields
from causalshrink.design.dense import DenseDesign
from causalshrink.design.factor import Factor, coarsest
from causalshrink.design.repeats import Repeats
from causalshrink.errors import (
    IdentificationError,
    InferenceWarning,
    InputError,
    WeakInstrumentWarning,
    check_choice,
    listing,
    warn,
)
from causalshrink.inference.covariance import Covariance, covariance, resolve_kind
from causalshrink.inference.equation import solve_moments
from causalshrink.inference.inversion import Responses, RobustTest
from causalshrink.inference.iv_statistics import JackknifeAR, Moments
from causalshrink.inference.jackknife import JackknifeMoments, Smoother, jackknife, leave_one_out
from causalshrink.inference.jackknife_clusters import cluster_jackknife
from causalshrink.results.estimate import Result
from causalshrink.results.iv import IVResult
from causalshrink.runtime import check_size
from causalshrink.sample.sample import Sample, read_sample
from causalshrink.solvers.regression import Columns, Regression
from causalshrink.solvers.ridge import Spectrum
from causalshrink.solvers.ridge_family import RidgeFamily
from causalshrink.tuning.names import Penalty, as_rule
from causalshrink.tuning.rule import Fixed, Rule

STRENGTH = "Jackknife F"
# Mikusheva and Sun's (2022) cutoff for a nominal 5% jackknife t-test to have size under 10%.
_WEAK = 4.14
_METHODS = {"jackknife": "Ridge IV", "rjive": "RJIVE", "hful": "HFUL", "plain": "Plain ridge IV"}
_NOTES = {
    "jackknife": "The interval and p-value invert the score test, and do not use the standard error.",
    "rjive": "RJIVE is biased when the controls are many; the robust set is the default jackknife's.",
    "hful": "HFUL need not average effects that vary; the robust set is the default jackknife's.",
    "plain": "Each row enters its own prediction, so this is about as biased towards least squares as 2SLS.",
}


@estimator
def ridge_iv(
    data: Any = None,
    *,
    outcome: Variable,
    treatment: Variable,
    instruments: Variable,
    controls: Variable = None,
    keep: Variable = None,
    absorb: Variable = None,
    cluster: Variable = None,
    weights: Variable = None,
    vcov: str | None = None,
    method: str = "jackknife",
    penalty: Penalty | None = None,
    random_state: int = 0,
) -> IVResult:
    """Instrument the treatments with their ridge predictions from many, possibly collinear, instruments.

    There may be more instruments than rows. The parameters are those of `tsls`, and:

    Parameters
    ----------
    cluster : One cluster variable. A cluster is left out of its own predictions, so the estimate changes too.
    vcov : For method="plain" only. The other methods have their own variance, which is robust to
        heteroskedasticity and to many instruments.
    method : "jackknife" removes each row from its own prediction after the controls are removed, and takes
        its interval from the score test. "rjive" is Hansen and Kozbur's (2014) estimator, "hful" that of
        Hausman et al. (2012) on the jackknife's matrix, and "plain" uses the ridge fit as it is.
    penalty : λ for instruments of unit variance. By default their number; or a number, "loo" or another rule.
    random_state : The seed for a rule's folds.
    """
    check_choice("method", method, _METHODS)
    rule = None if penalty is None else as_rule(penalty)
    if vcov is not None and method != "plain":
        raise InputError(
            f"vcov={vcov!r} would leave out the many-instrument term of method={method!r}, whose variance is "
            "always robust, and clustered if cluster= is given. Drop vcov=."
        )
    given = read_sample(
        data,
        penalised=("instruments",),
        required=("outcome", "treatment", "instruments"),
        outcome=outcome,
        treatment=treatment,
        instruments=instruments,
        controls=controls,
        keep=keep,
        absorb=absorb,
        cluster=cluster,
        weights=weights,
    )
    resolve_kind(vcov, given.clusters)
    sample, clusters = WholeControls.of(given), _one_way(given, method)
    check_identified(sample, sample.d)
    columns = Columns(
        sample.partial("instruments", consume=False), sample.projection.root, projection=sample.projection
    )
    level, words = _level(sample, columns, rule, random_state)
    smoother, responses = _smoother(sample, columns, level), Responses.of(sample.y, sample.d)
    if clusters is None:
        moments = jackknife(smoother, sample.projection, responses.basis)
    else:
        moments = cluster_jackknife(smoother, sample.projection, responses.basis, clusters)
    _check_informative(sample, smoother, responses, moments)
    tests = _tests(moments, smoother, responses)

    estimates, variance = jackknifed = _solve(moments, responses, clusters)
    if method == "hful":
        estimates, variance = _solve(moments, responses, clusters, _fuller_shift(moments, smoother, sample.n))
    elif method == "rjive":
        estimates, variance = _solve(leave_one_out(smoother, responses.basis), responses, None)
    elif method == "plain":
        equation = solve_moments(sample.y, sample.d, sample.projection, None, smoother.predict(sample.d))
        estimates, variance = equation.estimates, covariance([equation], vcov, sample.clusters)

    statistics = {STRENGTH: tests[1].at_infinity} | rank_statistics(tests[0])
    first = _first_stage(
        given, moments, responses, variance if method != "plain" else jackknifed[1], statistics
    )
    warn_if_thin(sample, np.flatnonzero(columns.sq_norms), only_if_all=True)
    if not warn_if_unbounded(sample, tests[0]) and statistics[STRENGTH] < _WEAK:
        warn(
            f"The instruments are weak (jackknife F = {statistics[STRENGTH]:.3g}, below {_WEAK}), so the "
            "estimate and its standard error are unreliable. confidence_set() is still valid.",
            WeakInstrumentWarning,
        )
    if method in ("plain", "rjive"):
        statistics["Bias in standard errors"] = _bias(method, estimates - jackknifed[0], variance)
    return IVResult(
        method=_METHODS[method],
        **result_fields(given, sample.treatment.names, estimates, variance),
        penalty=words,
        first_stage=first,
        statistics=statistics,
        notes=(_NOTES[method],),
        inverted=method == "jackknife",
        _tests=tests,
        _workings=IVWorkings(given, [], vcov, model="ridge_iv has none"),
    )


def _one_way(sample: Sample, method: str) -> Factor | None:
    """The clusters that are left out whole; of two nested ones, the coarser."""
    if not sample.clusters:
        return None
    if method == "rjive":
        raise InputError("method='rjive' leaves out rows, so cluster= would bias it. Use method='jackknife'.")
    coarse = coarsest(sample.clusters)
    if not all(factor is coarse or factor.nested_in(coarse) for factor in sample.clusters):
        raise InputError(
            f"cluster= has two variables that cross ({listing(f.name for f in sample.clusters)}), but the "
            "jackknife leaves out whole, independent clusters. Give one, or use lasso_iv or tsls."
        )
    return coarse


def _level(sample: Sample, columns: Columns, rule: Rule | None, random_state: int) -> tuple[float, str]:
    """λ and how it was chosen. Several treatments share the geometric mean of their own."""
    count, context = (
        int(np.count_nonzero(columns.sq_norms)),
        sample.context(random_state, sample.outcome.values[:, 0]),
    )
    check_enough(sample, count)
    size = min(columns.n, columns.p)
    check_size(8 * size**2, f"Ridge on {columns.p:,} instruments and {columns.n:,} rows", "Use lasso_iv.")
    if rule is None:
        return float(count), f"λ = {count:,}, the number of instruments"
    if isinstance(rule, Fixed):
        return rule.level, f"λ = {rule.level:g}"
    levels = [rule.fit(RidgeFamily(), Regression(columns, d.copy()), context).level for d in sample.d.T]
    level = float(np.prod(np.power(levels, 1 / len(levels))))
    return level, f"λ = {level:.4g}, by {rule.describe(context)}"


def _smoother(sample: Sample, columns: Columns, level: float) -> Smoother:
    rows = Repeats(columns.design) if columns.p <= columns.n else None
    if rows and columns.gram is None:
        columns.gram = rows.gram(np.ones(columns.n))
    spectrum = Spectrum(columns, columns.sd, level)
    check_enough(sample, len(spectrum.values))
    shares = spectrum.values / (spectrum.values + level)
    if spectrum.wide:
        return Smoother(Repeats(DenseDesign(spectrum.vectors)), np.diag(np.sqrt(shares)), shares)
    root = spectrum.vectors * spectrum.inverse_scale[:, None] / np.sqrt(spectrum.values + level)
    return Smoother(rows or Repeats(columns.design), root, shares)


def _check_informative(
    sample: Sample, smoother: Smoother, responses: Responses, moments: JackknifeMoments
) -> None:
    count = len(sample.treatment)
    check_relevant(sample, smoother.predict(sample.d) / smoother.shares.max(), sample.d)
    if np.linalg.eigvalsh(moments.lengths[:count, :count])[0] <= (1e-7 * smoother.shares.max()) ** 2:
        unit = "cluster" if sample.clusters else "row"
        raise IdentificationError(
            f"Once each {unit} is left out of its own prediction, the instruments say nothing about "
            f"{listing(sample.treatment.names)}: each one is confined to a single {unit}, or the first stage "
            "interpolates. Use other instruments, finer clusters or a larger penalty."
        )


def _tests(
    moments: JackknifeMoments, smoother: Smoother, responses: Responses
) -> tuple[RobustTest, RobustTest]:
    """The score test and the Anderson–Rubin test."""
    count, shares = len(moments.form) - 1, smoother.shares / smoother.shares.max()
    form, shape = (moments.form + moments.form.T) / 2, np.sum(shares**2) ** 3 / np.sum(shares**3) ** 2
    exact, bound = (each[:count, :, :count].transpose(1, 3, 0, 2).copy() for each in moments.covariances())
    score = Moments("score", form[:count], exact if _positive(exact) else bound, count, np.inf)
    quadratic = JackknifeAR(form, moments.pairs, float(shape))
    return RobustTest(score, responses.triangle), RobustTest(quadratic, responses.triangle)


def _positive(variances: Floats) -> bool:
    """Whether the moments' covariance is positive in every direction tried; for one treatment, in all."""
    traces = np.einsum("stkk->st", variances)
    tried = np.random.default_rng(0).standard_normal((200, len(traces)))
    tried = np.vstack([tried, np.linalg.eigh(traces + traces.T)[1].T])
    matrices = np.einsum("ns,nt,stkl->nkl", tried, tried, variances)
    return bool(np.linalg.eigvalsh(matrices).min() >= -1e-10 * np.abs(variances).max())


def _solve(
    moments: JackknifeMoments, responses: Responses, clusters: Factor | None, shift: float | None = None
) -> tuple[Floats, Covariance]:
    """Solve D'(A − shift)(y − Dβ) = 0. With a shift, the variance takes D net of the residual."""
    d, y = responses.triangle[:, :-1], responses.triangle[:, -1]
    scale = np.linalg.norm(d, axis=0)
    d, form = d / scale, moments.form - (shift or 0.0) * np.eye(len(y))
    bread = np.linalg.inv(d.T @ form @ d)
    estimates = bread @ d.T @ form @ y
    e = y - d @ estimates
    if shift is not None and e @ e > 0:
        d = d - np.outer(e, e @ d) / (e @ e)
    exact, bound = (np.einsum("kslt,ka,s,lb,t->ab", each, d, e, d, e) for each in moments.covariances())
    meat = exact if np.linalg.eigvalsh(exact)[0] > 0 else bound
    words = f"clustered by {clusters.name}" if clusters else "heteroskedasticity-robust"
    matrix, df = bread @ meat @ bread.T / np.outer(scale, scale), np.full(len(scale), np.inf)
    return estimates / scale, Covariance(matrix, df, "many-instrument", f"many-instrument ({words})")


def _fuller_shift(moments: JackknifeMoments, smoother: Smoother, n: int) -> float:
    """HFUL's α. A is rescaled like a projection, so that shrinkage does not magnify Fuller's 1/n."""
    size = smoother.shares @ smoother.shares / smoother.shares.sum()
    least = np.linalg.eigvalsh(moments.form)[0] / size
    return float(size * (least - (1 - least) / n) / (1 - (1 - least) / n))


def _first_stage(
    sample: Sample,
    moments: JackknifeMoments,
    responses: Responses,
    like: Covariance,
    statistics: dict[str, float],
) -> Result:
    """Each treatment on its own jackknifed prediction; an in-sample fit would look strong on pure noise."""
    d = responses.triangle[:, :-1]
    lengths = np.einsum("ka,kl,la->a", d, moments.lengths, d)
    spread = np.einsum("kslt,ka,sa,lb,tb->ab", moments.covariances()[0], d, d, d, d)
    variance = replace(like, matrix=spread / np.outer(lengths, lengths))
    slopes = np.einsum("ka,kl,la->a", d, moments.form, d) / lengths
    note = "The standard error is that under no first stage, and overstates the error of a strong one."
    return first_stage_result(
        sample, [["Jackknifed prediction"]] * len(slopes), slopes, variance, statistics, (note,)
    )


def _bias(method: str, gaps: Floats, variance: Covariance) -> float:
    """The largest distance from the jackknife estimate, in standard errors."""
    bias = float(np.max(np.abs(gaps) / np.maximum(np.sqrt(np.diag(variance.matrix)), 1e-300)))
    if bias > NOTABLE_BIAS:
        warn(
            f"method={method!r} keeps own-observation terms, which move the estimate by {bias:.1f} standard "
            "errors here. Use method='jackknife'.",
            InferenceWarning,
        )
    return bias
