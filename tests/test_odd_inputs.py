"""Odd shapes, types, ties, gaps and scales give a finite answer or one of our own errors.

CAUSALSHRINK_FUZZ sets the number of seeds; run it once at length with a few hundred.
"""

import os
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import causalshrink as cs

SEEDS = range(int(os.environ.get("CAUSALSHRINK_FUZZ", 12)))
OURS = (cs.InputError, cs.IdentificationError)


def column(rng, n):
    kinds = [
        lambda: rng.normal(size=n),
        lambda: rng.normal(size=n) * 10.0 ** rng.integers(-12, 13),
        lambda: rng.normal(size=n) + 10.0 ** rng.integers(0, 10),
        lambda: rng.standard_cauchy(n).astype("float32"),
        lambda: rng.integers(-3, 4, n).astype("int8"),
        lambda: rng.random(n) < rng.choice([0.02, 0.5]),
        lambda: np.full(n, rng.choice([0, 0.1])),
        lambda: np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
    ]
    return kinds[rng.choice(8, p=[0.3, 0.25, 0.08, 0.08, 0.1, 0.1, 0.04, 0.05])]()


def table(rng, n, p, prefix):
    frame = pd.DataFrame({f"{prefix}{j}": column(rng, n) for j in range(p)})
    if p > 2 and rng.random() < 0.3:
        frame[f"{prefix}{p - 1}"] = frame[f"{prefix}0"]
    if p > 12:
        frame = frame.fillna(0)
    form = rng.integers(3)
    return (
        frame
        if form == 0
        else frame.to_numpy(dtype=float)
        if form == 1
        else sparse.csr_array(frame.to_numpy(dtype=float))
    )


def problem(seed):
    rng = np.random.default_rng(seed)
    n, p = (
        rng.choice([1, 2, 3, 5, 9, 25, 80], p=[0.02, 0.04, 0.06, 0.1, 0.18, 0.3, 0.3]),
        rng.choice([1, 2, 6, 40]),
    )
    options = {
        "weights": lambda: rng.lognormal(0, 2, n) * (rng.random(n) < 0.95) * 10.0 ** rng.integers(-12, 13),
        "cluster": lambda: rng.integers(0, rng.choice([2, 3, 12]), (n, rng.choice([1, 1, 2]))),
        "absorb": lambda: rng.integers(0, rng.choice([2, 6]), (n, rng.choice([1, 2]))),
        "keep": lambda: table(rng, n, 2, "w"),
    }
    z, x = table(rng, n, rng.choice([1, 3, 30]), "z"), table(rng, n, p, "x")
    first = [
        np.nan_to_num(
            sparse.coo_array(np.asarray(m, dtype=float) if not sparse.issparse(m) else m).toarray()[:, 0]
        )
        for m in (x, z)
    ]
    d = column(rng, n) + rng.choice([0, 1]) * first[1]
    y = column(rng, n) + rng.choice([0, 1]) * (first[0] + d)
    extra = {name: make() for name, make in options.items() if rng.random() < 0.3}
    return rng, {"outcome": y, "controls": x, **extra}, d, z


def binary(rng, d):
    return rng.random(len(d)) < rng.choice([0.1, 0.5])


ESTIMATORS = {
    "ols": lambda rng, a, d, z: cs.ols(**a, treatment=d),
    "post_lasso": lambda rng, a, d, z: cs.post_lasso(**a, penalty=rng.choice(["plugin", "cv", "bic"]).item()),
    "double_selection": lambda rng, a, d, z: cs.double_selection(**a, treatment=d),
    "several": lambda rng, a, d, z: cs.double_selection(
        **a, treatment=np.column_stack([d, column(rng, len(d))])
    ),
    "partialling_out": lambda rng, a, d, z: cs.partialling_out(
        **a, treatment=d, folds=[None, 3][rng.integers(2)]
    ),
    "tsls": lambda rng, a, d, z: cs.tsls(
        **a, treatment=d, instruments=z, method=rng.choice(["2sls", "liml", "fuller"]).item()
    ),
    "lasso_iv": lambda rng, a, d, z: cs.lasso_iv(**a, treatment=d, instruments=z),
    "ridge_iv": lambda rng, a, d, z: cs.ridge_iv(
        **a, treatment=d, instruments=z, method=rng.choice(["jackknife", "rjive", "hful", "plain"]).item()
    ),
    "ridge_att": lambda rng, a, d, z: cs.ridge_att(
        **a, treatment=binary(rng, d), method=rng.choice(["balanced", "plain", "residual_balancing"]).item()
    ),
    "lasso_ate": lambda rng, a, d, z: cs.lasso_ate(
        **a, treatment=binary(rng, d), instruments=binary(rng, d) if rng.random() < 0.3 else None
    ),
}


def attempt(function):
    """The function's result, or None if it raised one of our errors. A foreign warning is a failure."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("ignore", cs.CausalShrinkWarning)
        try:
            return function()
        except OURS:
            return None


def each_seed(check):
    answered = 0
    for seed in SEEDS:
        try:
            answered += bool(check(*problem(seed)))
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert answered


@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimators(name):
    def check(*drawn):
        if (fit := attempt(lambda: ESTIMATORS[name](*drawn))) is None:
            return False
        bounded = fit.tidy().drop(index=list(fit.unbounded_sets()))
        assert np.isfinite(bounded[["estimate", "std_error"]].to_numpy()).all() or fit.warnings
        assert not bounded.isna().any(axis=None) or fit.warnings
        assert attempt(fit.summary) and (fit.params.empty or attempt(cs.table(fit).to_latex))
        return True

    each_seed(check)


@pytest.mark.parametrize(
    "name",
    [
        "Ridge",
        "Lasso",
        "ElasticNet",
        "SqrtLasso",
        "AdaptiveLasso",
        "SCAD",
        "Lars",
        "Dantzig",
        "GroupLasso",
        "SparseGroupLasso",
        "LogisticLasso",
        "LogisticRidge",
    ],
)
def test_predictors(name):
    def check(rng, arguments, d, z):
        y = binary(rng, d) if name.startswith("Logistic") else arguments["outcome"]
        model = getattr(cs, name)(penalty=[cs.CrossValidation(2), "bic", 1.0][rng.integers(3)])
        if attempt(lambda: model.fit(arguments["controls"], y, arguments.get("weights"))) is None:
            return False
        assert np.isfinite(model.coef_).all() and np.isfinite(model.intercept_).all() and model.summary()
        return True

    each_seed(check)


@pytest.mark.parametrize("name", ["lasso_path", "elastic_net_path", "ridge_path", "lars_path"])
def test_paths(name):
    def check(rng, arguments, d, z):
        path = attempt(lambda: getattr(cs, name)(arguments["controls"], arguments["outcome"]))
        assert path is None or (np.isfinite(path.coefs).all() and np.isfinite(path.intercepts).all())
        return path is not None

    each_seed(check)
