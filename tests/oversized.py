"""Small inputs that ask for huge matrices. Run as a script, it tries them under a memory cap."""

import json
import resource
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import causalshrink as cs

rng = np.random.default_rng(0)


def thin(n, p):
    """Two entries a row."""
    return sparse.csr_array(
        (rng.normal(size=2 * n), (np.arange(2 * n) // 2, rng.integers(0, p, 2 * n))), (n, p)
    )


def roles(n):
    return {"outcome": rng.normal(size=n), "treatment": rng.normal(size=n)}


def wide_formula():
    frame = pd.DataFrame(rng.normal(size=(30_000, 100))).add_prefix("x")
    return cs.Lasso(formula="x0 ~ (.)**2").fit(frame)


def large_census():
    survey = pd.DataFrame(
        {"g": np.arange(900) % 300, "area": np.arange(900) // 90, "y": rng.lognormal(size=900)}
    )
    census = survey.sample(400_000, replace=True, random_state=0).assign(x=rng.normal(size=400_000))
    model = {"outcome": "y", "controls": "x", "keep": "C(g)", "area": "area", "poverty_line": 1}
    return cs.poverty_map(survey.assign(x=rng.normal(size=900)), census, **model)


def small_fit(n=100):
    return cs.ols(**roles(n), cluster=np.arange(n) // 2)


def instrumented(estimator, n, p, **options):
    return estimator(**roles(n), instruments=thin(n, p), **options)


def fitted(model, n, p):
    return model.fit(thin(n, p), rng.normal(size=n))


def almost_absorbed():
    groups = np.arange(60_000) % 600
    dummies = sparse.eye_array(600, format="csr")[groups]
    return cs.double_selection(**roles(60_000), controls=dummies + 1e-6 * thin(60_000, 600), absorb=groups)


GRID = np.arange(1, 9001)
PAIRS = np.arange(90_000) // 2
# Words that each refusal must contain, and the call.
CASES = {
    "formula=, with 4,950 columns": wide_formula,
    "A dense copy of 50,000 rows": lambda: cs.ols(**roles(50_000), keep=thin(50_000, 5000)),
    "Least squares on 9,0": lambda: cs.ols(**roles(50_000), controls=thin(50_000, 9000)),
    "Ridge on 7,000 instruments": lambda: instrumented(cs.ridge_iv, 50_000, 7000),
    "Absorbing effect0, effect1": lambda: instrumented(
        cs.ridge_iv, 50_000, 5000, absorb=rng.integers(0, [20_000, 9], (50_000, 2))
    ),
    "Jackknifing 900": lambda: instrumented(
        cs.ridge_iv, 90_000, 3, absorb=PAIRS % 900, cluster=np.arange(90_000) % 49
    ),
    "The cluster jackknife": lambda: instrumented(cs.ridge_iv, 90_000, 400, cluster=PAIRS),
    "The jackknife variance": lambda: instrumented(cs.ridge_iv, 90_000, 150, absorb=PAIRS),
    "A path of 9,000": lambda: cs.lasso_path(thin(100, 20_000), rng.normal(size=100), GRID),
    "A grid of 9,000": lambda: fitted(cs.Lasso(cs.BIC(GRID)), 100, 20_000),
    "Ridge at 900 penalties": lambda: fitted(cs.Ridge(cs.CrossValidation(grid=GRID[:900])), 20_000, 20_000),
    "Splitting into 50,000": lambda: fitted(cs.Lasso(cs.CrossValidation(50_000)), 50_000, 2),
    "The Gram matrix of 7,900": lambda: fitted(cs.Ridge("loo"), 50_000, 7900),
    "refit the model 50,000 times": lambda: fitted(cs.Lasso("loo"), 50_000, 5),
    "A group of": lambda: fitted(cs.GroupLasso(1e-3, groups=np.zeros(15_000)), 20_000, 15_000),
    "Ridge's covariance": lambda: fitted(cs.Ridge(1.0), 50, 4900).analyze(
        thin(50, 4900), rng.normal(size=50)
    ),
    "Predicting 50,000": lambda: cs.ridge_path(thin(50, 3), rng.normal(size=50), GRID).predict(
        thin(50_000, 3)
    ),
    "bootstrap draws of 5,000": lambda: small_fit(10_000).wild_bootstrap(),
    "draws=100,000,000": lambda: small_fit().joint_conf_int(draws=10**8),
    "replications=1,000,000": lambda: cs.poverty_map(
        **cs.simulate.census(areas=5).arguments, replications=10**6
    ),
    "The census, with 400,000 rows": large_census,
    "A census of 8,000,000": lambda: cs.simulate.census(households=10**5),
    "A design of 1,000,000 rows": lambda: cs.simulate.many_controls(n=10**6),
    "customers' purchases": lambda: cs.simulate.gift_card(5 * 10**6),
    "ran out of memory": lambda: cs.ols(**roles(20_000), keep=thin(20_000, 1500)),
}


# These places are reached only after work that grows with the cap, so theirs is lower, in megabytes.
TIGHT = {
    "The Gram matrix of 3,600 rows": (
        190,
        lambda: cs.Ridge("loo").fit(rng.random((3600, 3700)), GRID[:3600]),
    ),
    "The scores of 300 columns": (
        150,
        lambda: instrumented(cs.tsls, 80_000, 300, cluster=np.arange(80_000) * 9 // 10),
    ),
    "almost explain": (150, almost_absorbed),
}


def refusal(megabytes, call):
    """The message of the error that a call raises when the process has little room to grow."""
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(
        resource.RLIMIT_AS, (mapped + megabytes * 10**6, resource.getrlimit(resource.RLIMIT_AS)[1])
    )
    try:
        call()
    except cs.InputError as error:
        return str(error)
    return "no refusal"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    # Libraries map much memory when they are first used.
    fitted(cs.Lasso(), 50, 3), small_fit()
    cases = TIGHT | {words: (300, call) for words, call in CASES.items()}
    print(json.dumps({words: refusal(*case) for words, case in cases.items()}))
