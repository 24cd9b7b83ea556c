"""Every estimator through every kind of input: python -m benchmarks.interfaces [--rows N].

Prints the seconds for a C-ordered array, and every other form as a multiple of that.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

import causalshrink as cs
from benchmarks.speed import designs
from benchmarks.speed.race import best_time


def polynomials(n):
    from sklearn.preprocessing import PolynomialFeatures

    return PolynomialFeatures(4, include_bias=False).fit_transform(
        np.random.default_rng(0).uniform(0, 2, (n, 6))
    )


def census_dummies(n):
    from linearmodels.datasets import meps

    frame = meps.load()[["age", "educyr", "totchr", "female", "marry"]].sample(
        n, replace=True, random_state=0
    )
    dummies = pd.get_dummies(frame.astype(str)).to_numpy(dtype=float)
    crossed = np.hstack([dummies, dummies * dummies[:, -1:], dummies * dummies[:, -3:-2]])
    return crossed[:, crossed.std(axis=0) > 0]


DESIGNS = {
    "correlation 0.95": lambda n: designs.dense(n, 200, 0.95)[0],
    "polynomials": polynomials,
    "real dummies": census_dummies,
}


def forms(x):
    """Each form as (data, controls)."""
    frame = pd.DataFrame(x).add_prefix("x")
    found = {"C": x, "Fortran": np.asfortranarray(x), "float32": x.astype("float32")}
    if np.mean(x != 0) < 0.3:
        found |= {"CSR": sparse.csr_array(x), "CSC": sparse.csc_array(x)}
    return {name: (None, each) for name, each in found.items()} | {
        "frame": (frame, list(frame)),
        "formula": (frame, " + ".join(frame)),
    }


def calls(x):
    rng = np.random.default_rng(1)
    index = designs.response(x / x.std(axis=0), 2)
    z = rng.standard_normal((len(x), 3))
    d = index / index.std() + z.sum(axis=1)
    y = d + designs.response(x / x.std(axis=0)) / 5

    def causal(estimator, data, controls, **roles):
        return estimator(data, outcome=y, controls=controls, **roles)

    def predictive(fit, data, controls):
        return fit(controls if data is None else data, y)

    found = {
        name: partial(causal, getattr(cs, name), treatment=d)
        for name in ("ols", "double_selection", "partialling_out")
    }
    found |= {
        name: partial(causal, getattr(cs, name), treatment=d, instruments=z)
        for name in ("tsls", "lasso_iv", "ridge_iv")
    }
    found |= {
        name: partial(causal, getattr(cs, name), treatment=d > 1.5) for name in ("ridge_att", "lasso_ate")
    }
    found |= {"post_lasso": partial(causal, cs.post_lasso), "lasso_path": partial(predictive, cs.lasso_path)}
    return found | {
        name: partial(predictive, getattr(cs, name)().fit) for name in ("Ridge", "Lasso", "ElasticNet")
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000, 20_000])
    warnings.simplefilter("ignore")
    for n in parser.parse_args().rows:
        for design, make in DESIGNS.items():
            x = make(n)
            inputs = forms(x)
            seconds = pd.DataFrame(
                {
                    form: {
                        name: best_time(partial(call, *given), 0.1, 0).seconds
                        for name, call in calls(x).items()
                    }
                    for form, given in inputs.items()
                }
            )
            table = seconds.div(seconds["C"], axis=0).round(1).assign(C=seconds["C"].round(4))
            print(f"\n{design}, {n:,} × {x.shape[1]}\n{table}", flush=True)


if __name__ == "__main__":
    main()
