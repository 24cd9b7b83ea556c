"""Instrumental variables with a ridge first stage."""

from typing import Any

import numpy as np

from causalshrink.arrays import Floats, Variable
from causalshrink.causal.call import estimator
from causalshrink.causal.identification import check_identified
from causalshrink.causal.iv.diagnostics import NOTABLE_BIAS, rank_statistics, warn_if_thin, warn_if_unbounded
from causalshrink.causal.iv.handover import IVWorkings
from causalshrink.causal.iv.jackknifed import (
    fuller_shift,
    jackknife_estimate,
    jackknife_first_stage,
    jackknife_tests,
)
from causalshrink.causal.iv.stages import check_enough, check_relevant
from causalshrink.causal.iv.whole import WholeControls
from causalshrink.causal.stage import result_fields
from causalshrink.checks import RandomState, check_choice
from causalshrink.design.dense import DenseDesign
from causalshrink.design.factor import Factor, coarsest
from causalshrink.design.repeats import Repeats
from causalshrink.errors import (
    IdentificationError,
    InferenceWarning,
    InputError,
    WeakInstrumentWarning,
    listing,
    warn,
)
from causalshrink.inference.covariance import Covariance, covariance, resolve_kind
from causalshrink.inference.equation import solve_moments
from causalshrink.inference.inversion import Responses, RobustTest
from causalshrink.inference.jackknife import JackknifeMoments, Smoother, jackknife, leave_one_out
from causalshrink.inference.jackknife_clusters import cluster_jackknife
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
    random_state: RandomState = 0,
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
    _check_informative(sample, smoother, moments)
    tests = jackknife_tests(moments, smoother, responses)

    estimates, variance = jackknifed = jackknife_estimate(moments, responses, clusters)
    if method == "hful":
        estimates, variance = jackknife_estimate(
            moments, responses, clusters, fuller_shift(moments, smoother, sample.n)
        )
    elif method == "rjive":
        estimates, variance = jackknife_estimate(leave_one_out(smoother, responses.basis), responses, None)
    elif method == "plain":
        equation = solve_moments(sample.y, sample.d, sample.projection, None, smoother.predict(sample.d))
        estimates, variance = equation.estimates, covariance([equation], vcov, sample.clusters)

    statistics = {STRENGTH: tests[1].at_infinity} | rank_statistics(tests[0])
    first = jackknife_first_stage(
        given, moments, responses, variance if method != "plain" else jackknifed[1], statistics
    )
    warn_if_thin(sample, np.flatnonzero(columns.sq_norms), only_if_all=True)
    _warn_if_weak(sample, tests[0], statistics[STRENGTH])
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


def _level(
    sample: Sample, columns: Columns, rule: Rule | None, random_state: RandomState
) -> tuple[float, str]:
    """λ and how it was chosen. Several treatments share the geometric mean of their own."""
    count = int(np.count_nonzero(columns.sq_norms))
    context = sample.outcome_context(random_state)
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


def _check_informative(sample: Sample, smoother: Smoother, moments: JackknifeMoments) -> None:
    count = len(sample.treatment)
    check_relevant(sample, smoother.predict(sample.d) / smoother.shares.max(), sample.d)
    if np.linalg.eigvalsh(moments.lengths[:count, :count])[0] <= (1e-7 * smoother.shares.max()) ** 2:
        unit = "cluster" if sample.clusters else "row"
        raise IdentificationError(
            f"Once each {unit} is left out of its own prediction, the instruments say nothing about "
            f"{listing(sample.treatment.names)}: each one is confined to a single {unit}, or the first stage "
            "interpolates. Use other instruments, finer clusters or a larger penalty."
        )


def _warn_if_weak(sample: Sample, score_test: RobustTest, strength: float) -> None:
    if not warn_if_unbounded(sample, score_test) and strength < _WEAK:
        warn(
            f"The instruments are weak (jackknife F = {strength:.3g}, below {_WEAK}), so the "
            "estimate and its standard error are unreliable. confidence_set() is still valid.",
            WeakInstrumentWarning,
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
