"""Reading the results of causalshrink, statsmodels, linearmodels and pyfixest as models."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from causalshrink.errors import InputError
from causalshrink.inference.sets import ConfidenceSet
from causalshrink.report.models import FIRST_STAGE, Coefficient, Model, Published
from causalshrink.results.estimate import Result
from causalshrink.results.iv import IVResult

FIRST_STAGE_F = "First-stage F"
R_SQUARED = "R²"
_SIGNS_OF_A_FIT = {
    "statsmodels": ("model", "conf_int"),
    "linearmodels": ("model", "conf_int"),
    "pyfixest": ("confint",),
}
_LINEARMODELS_COVARIANCES = {
    **dict.fromkeys(("unadjusted", "homoskedastic"), "classical"),
    **dict.fromkeys(("robust", "heteroskedastic"), "heteroskedasticity-robust"),
    "clustered": "cluster-robust",
    "kernel": "HAC",
}


def library(result: object) -> str | None:
    """The supported library that a result's class comes from."""
    packages = (cls.__module__.partition(".")[0] for cls in type(result).__mro__)
    return next((package for package in packages if package in _READERS), None)


def read(result: Any, alpha: float) -> Model:
    """Read a result, with its own p-values and its own intervals of level 1 − alpha."""
    if isinstance(result, Result):
        return _ours(result, alpha)
    if isinstance(result, Published):
        return _published(result, alpha)
    package = library(result)
    if package is None or not all(hasattr(result, name) for name in _SIGNS_OF_A_FIT[package]):
        raise InputError(
            f"results holds a {type(result).__name__}, which is not a fit with standard errors. Give "
            "fitted results of causalshrink, statsmodels, linearmodels or pyfixest, or cs.published(...)."
        )
    return _READERS[package](result, alpha)


def _coefficients(
    names: Any, *columns: Any, unbounded: dict[str, ConfidenceSet] | None = None
) -> dict[str, Coefficient]:
    """`columns` are the estimates, standard errors, p-values and two-column intervals."""
    names = [str(name) for name in names]
    if np.ndim(columns[0]) != 1 or len(set(names)) != len(columns[0]):
        raise InputError(
            "results holds a model with several equations or with repeated coefficient names. "
            "Give one equation at a time, with a distinct name for each regressor."
        )
    rows = zip(names, np.column_stack(columns).astype(float).tolist(), strict=True)
    return {name: Coefficient(*row, unbounded=(unbounded or {}).get(name)) for name, row in rows}  # type: ignore[misc]


def _ours(fit: Result, alpha: float) -> Model:
    columns = fit.params, fit.bse, fit.pvalues, fit.conf_int(alpha)
    # The columns offered were all used only if nothing shrank them, and nothing selected unrecorded.
    whole = fit.method != FIRST_STAGE and (fit.penalty is None or bool(fit.selection))
    offered = {"controls": fit.sample.n_controls, "instruments": fit.sample.n_instruments}
    covariance = fit.vcov_description
    if isinstance(fit, IVResult) and fit.inverted:
        covariance += f", with intervals and p-values from the {fit.interval_test} test"
    return Model(
        method=fit.method,
        outcome=fit.outcome,
        coefficients=_coefficients(fit.names, *columns, unbounded=fit.unbounded_sets(alpha)),
        covariance=covariance,
        nobs=fit.nobs,
        ours=True,
        clusters=tuple(fit.sample.clusters.values()),
        absorbed=tuple(fit.sample.absorbed),
        weights=fit.sample.weights,
        offered=offered if whole else {},
        selection=fit.selection,
        statistics=fit.statistics,
    )


def _published(figure: Published, alpha: float) -> Model:
    b, error = figure.estimate, figure.std_error
    p_value = 2 * special.ndtr(-abs(b) / error) if error > 0 else math.nan
    margin = special.ndtri(1 - alpha / 2) * error
    coefficient = Coefficient(b, error, p_value, b - margin, b + margin, decimals=figure.decimals)
    return Model(
        method="Published",
        outcome=figure.outcome,
        coefficients={figure.name: coefficient},
        covariance=None,
        nobs=figure.nobs,
    )


def _levels(groups: Any) -> tuple[int, ...]:
    return () if groups is None else tuple(map(int, pd.DataFrame(groups).nunique()))


def _statsmodels(fit: Any, alpha: float) -> Model:
    model = fit.model
    method, kind = type(model).__name__, getattr(fit, "cov_type", "nonrobust")
    options = getattr(fit, "cov_kwds", {})
    groups = options.get("groups") if kind == "cluster" else None
    if isinstance(groups, tuple):
        groups = np.column_stack(groups)
    if kind == "cluster":
        names = [name for name in pd.DataFrame(groups).columns if isinstance(name, str)]
        covariance = f"clustered by {' and '.join(names)}" if names else "cluster-robust"
    elif kind.upper().startswith("HC"):
        covariance = f"heteroskedasticity-robust ({kind.upper()})"
    elif kind.upper() == "HAC":
        covariance = f"HAC (maximum lag {options['maxlags']})"
    elif method in ("QuantReg", "RLM", "PHReg"):
        # These report "nonrobust" whichever covariance they used.
        covariance = f"{method}'s own"
    else:
        covariance = "classical" if kind == "nonrobust" else kind
    columns = fit.params, fit.bse, fit.pvalues, fit.conf_int(alpha=alpha)
    return Model(
        method=method,
        outcome=str(model.endog_names),
        coefficients=_coefficients(model.data.param_names, *columns),
        covariance=covariance,
        nobs=len(model.endog),
        clusters=_levels(groups),
        statistics={R_SQUARED: fit.rsquared} if method in ("OLS", "WLS") else {},
    )


def _linearmodels(fit: Any, alpha: float) -> Model:
    model = fit.model
    dependent = getattr(model, "dependent", None)
    if dependent is None:
        raise InputError(f"results holds a {type(model).__name__} fit; give single-equation models only.")
    # Panel results keep the covariance's name and clusters in private fields only.
    estimator = getattr(getattr(fit, "_deferred_cov", None), "__self__", None)
    kind = str(fit._cov_type).lower()
    groups = getattr(fit, "cov_config", {}).get("clusters", getattr(estimator, "_clusters", None))
    clusters = _levels(groups)
    if clusters == (fit.nobs,):
        kind, clusters = "robust", ()
    method = type(model).__name__.removeprefix("IV")
    statistics = {}
    if hasattr(model, "endog") and model.endog.shape[1]:
        statistics = _first_stage_f(fit.first_stage.diagnostics, model.instruments.shape[1])
    elif method == "2SLS":
        method = "OLS"
    columns = fit.params, fit.std_errors, fit.pvalues, fit.conf_int(level=1 - alpha)
    return Model(
        method=method,
        outcome=str((dependent.cols if hasattr(dependent, "cols") else dependent.vars)[0]),
        coefficients=_coefficients(fit.params.index, *columns),
        covariance=_LINEARMODELS_COVARIANCES.get(kind, fit._cov_type),
        nobs=int(fit.nobs),
        clusters=clusters,
        absorbed=_linearmodels_effects(fit),
        statistics=statistics,
    )


def _first_stage_f(diagnostics: pd.DataFrame, instruments: int) -> dict[str, float]:
    # Under a robust covariance linearmodels reports the Wald statistic, which is F times the instruments.
    f = diagnostics["f.stat"] / np.where(diagnostics["f.dist"].str.startswith("chi2"), instruments, 1)
    return {FIRST_STAGE_F + (f": {name}" if len(f) > 1 else ""): float(value) for name, value in f.items()}


def _linearmodels_effects(fit: Any) -> tuple[str, ...]:
    if hasattr(fit, "absorbed_effects"):
        return tuple(map(str, fit.model._absorb_inter.cat.columns))
    if not hasattr(fit, "included_effects"):
        return ()
    names = dict(zip(("Entity", "Time"), fit.model.dependent.index.names, strict=True))
    return tuple(
        str(names.get(effect) or effect.removeprefix("Other Effect (").removesuffix(")"))
        for effect in fit.included_effects
    )


def _pyfixest(fit: Any, alpha: float) -> Model:
    if not hasattr(fit, "variance_covariance"):
        raise InputError("results holds a fit of a pyfixest before 0.70. Upgrade pyfixest and fit it again.")
    model, spec = fit.model, fit.variance_covariance.spec
    kind = spec.vcov_type_detail
    if spec.clustervar:
        covariance = f"clustered by {' and '.join(spec.clustervar)} ({kind})"
    elif spec.vcov_type == "hetero":
        covariance = f"heteroskedasticity-robust ({'HC1' if kind == 'hetero' else kind})"
    else:
        covariance = "classical" if kind == "iid" else kind
    label, figure = (
        (FIRST_STAGE_F, fit.first_stage.diagnostics.f_stat) if model.is_iv else (R_SQUARED, fit.fitstat.r2)
    )
    methods = {"feols": "OLS", "fepois": "Poisson", "feglm-logit": "Logit", "feglm-probit": "Probit"}
    columns = fit.coef(), fit.se(), fit.pvalue(), fit.confint(alpha=alpha)
    return Model(
        method="2SLS" if model.is_iv else methods.get(model.method, model.method),
        outcome=model.depvar,
        coefficients=_coefficients(fit.coef().index, *columns),
        covariance=covariance,
        nobs=int(fit.sample_info.n_obs),
        clusters=_pyfixest_clusters(fit, list(spec.clustervar)),
        absorbed=model.fixed_effects,
        weights=fit.options.weights,
        statistics={label: float(figure)} if math.isfinite(figure) else {},
    )


def _pyfixest_clusters(fit: Any, by: list[str]) -> tuple[int, ...]:
    if len(by) < 2 or fit.options.ssc.G_df != "min":
        return fit.variance_covariance.G[: len(by)]
    # The public counts are then all the smallest one, and only the sample, if it was kept, has the others.
    return _levels(fit._data[by] if "_data" in vars(fit) else None)


_READERS = {"statsmodels": _statsmodels, "linearmodels": _linearmodels, "pyfixest": _pyfixest}
