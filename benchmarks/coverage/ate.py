"""Doubly robust average effects."""

from functools import cache, partial

import numpy as np
from scipy import special

import causalshrink as cs
from benchmarks.coverage.case import Case, call
from causalshrink.simulate import Draw, correlated_normals

NODES, MASSES = np.polynomial.hermite_e.hermegauss(80)


def decaying_index(x):
    """A standard normal index with coefficients that fall as 1/j²."""
    coefs, lags = 1 / np.arange(1, x.shape[1] + 1) ** 2, np.arange(x.shape[1])
    return x @ coefs / np.sqrt(coefs @ 0.5 ** np.abs(lags[:, None] - lags) @ coefs)


def confounded(seed, *, estimand="ate", n=500, p=100, slope=0.8, base=0.0, tails=None, weighted=False):
    """The index drives the treatment, the outcome and the effect, which is 1 + index / 2."""
    rng = np.random.default_rng(seed)
    x = correlated_normals(n, p, 0.5, rng)
    index = decaying_index(x)
    d = rng.random(n) < special.expit(base + slope * index)
    noise = rng.standard_t(tails, n) * (0.5 + np.abs(x[:, 0])) if tails else rng.standard_normal(n)
    arguments = {"outcome": d * (1 + index / 2) + index + noise, "treatment": d, "controls": x}
    arguments |= {"estimand": estimand, "weights": rng.lognormal(0, 0.8, n) if weighted else None}
    masses = MASSES * (special.expit(base + slope * NODES) if estimand == "att" else 1)
    return Draw(arguments, 1 + np.average(NODES, weights=masses) / 2)


def encouraged(seed, *, estimand="ate", compliers=0.5, always=0.2):
    """Always-takers gain 3 and differ in level. Compliers gain 1 + x₂₀, which the instrument ignores."""
    rng, n = np.random.default_rng(seed), 600
    x = correlated_normals(n, 40, 0.5, rng)
    index, kind = decaying_index(x[:, :5]), rng.random(n)
    z, taker = rng.random(n) < special.expit(0.7 * index), kind < always
    d = taker | (z & (kind < always + compliers))
    y = d * np.where(taker, 3, 1 + x[:, 20]) + index + taker + rng.standard_normal(n)
    return Draw({"outcome": y, "treatment": d, "instruments": z, "controls": x, "estimand": estimand}, 1.0)


def clustered(seed, clusters=20, whole=False):
    """Effects, errors and one control vary by cluster. With `whole`, so does the treatment alone."""
    rng = np.random.default_rng(seed)
    cluster = np.repeat(np.arange(clusters), 600 // clusters)
    level, gain, shock, push = rng.standard_normal((4, clusters))
    x = correlated_normals(600, 40, 0.5, rng)
    x[:, 1] += level[cluster]
    d = rng.random(600) < special.expit(0.7 * x[:, 0] + 0.5 * push[cluster])
    d = (np.arange(clusters) % 2 == 0)[cluster] if whole else d
    y = d * (1 + gain[cluster] / 2) + x[:, 0] + x[:, 1] + shock[cluster] / 2 + rng.standard_normal(600)
    return Draw({"outcome": y, "treatment": d, "controls": x, "cluster": cluster}, 1.0)


@cache
def patients():
    from sklearn.datasets import load_diabetes
    from sklearn.preprocessing import PolynomialFeatures, scale

    return np.delete(
        PolynomialFeatures(2, include_bias=False).fit_transform(scale(load_diabetes().data)), 20, 1
    )


def real_covariates(seed):
    """The diabetes patients' measurements with their products, resampled."""
    rng = np.random.default_rng(seed)
    x = patients()[rng.integers(0, 442, 600)]
    d = rng.random(600) < special.expit(0.6 * x[:, 2] + 0.4 * x[:, 3] - 0.4)
    y = d * (1 + x[:, 0] / 2) + x[:, 2] + 0.5 * x[:, 3] + 0.5 * x[:, 8] + rng.standard_normal(600)
    return Draw({"outcome": y, "treatment": d, "controls": x}, 1.0)


def rare_dummies(seed):
    rng = np.random.default_rng(seed)
    x = (rng.random((800, 80)) < np.geomspace(0.4, 0.005, 80)) * 1.0
    d = rng.random(800) < special.expit(x[:, 0] - x[:, 5] + x[:, 30] - 0.3)
    y = d + 2 * x[:, [0, 5, 30, 70]].sum(axis=1) + rng.standard_normal(800)
    return Draw({"outcome": y, "treatment": d, "controls": x}, 1.0)


def levelling_off(seed):
    """The chance of treatment rises with income and levels off at 70%, as a pension plan's offer does."""
    rng = np.random.default_rng(seed)
    x = correlated_normals(1000, 20, 0.3, rng)
    x[:, 0] = income = np.exp(0.6 * x[:, 0])
    d = rng.random(1000) < 0.7 * income**2 / (1 + income**2)
    y = d + income**2 / 2 + x[:, 1] + income * rng.standard_normal(1000)
    return Draw({"outcome": y, "treatment": d, "controls": x, "estimand": "att"}, 1.0)


FIT = call(cs.lasso_ate)
DESIGNS = {
    "ate": confounded,
    "att": partial(confounded, estimand="att"),
    "ate, 200 rows × 200": partial(confounded, n=200, p=200),
    "att, 5% treated": partial(confounded, estimand="att", n=1000, p=50, base=-3.2),
    "late": encouraged,
    "latt, one-sided": partial(encouraged, estimand="att", always=0.0),
}
NEW = {
    "heavy tails": partial(confounded, tails=3),
    "unequal weights": partial(confounded, weighted=True),
    "20 clusters": clustered,
    "treatment by cluster": partial(clustered, clusters=30, whole=True),
    "real covariates": real_covariates,
    "rare dummies": rare_dummies,
    "att, skewed control": levelling_off,
}

CASES = [
    *(Case(name, "lasso_ate", draw, FIT) for name, draw in DESIGNS.items()),
    *(Case(name, "lasso_ate", draw, FIT, new=True) for name, draw in NEW.items()),
    Case(
        "att, skewed control",
        "lasso_ate, Plugin()",
        levelling_off,
        call(cs.lasso_ate, penalty=cs.Plugin()),
        "",
        new=True,
    ),
    Case("ate", "lasso_ate, 3 folds", confounded, call(cs.lasso_ate, folds=3)),
    Case("late, 5% compliers", "lasso_ate", partial(encouraged, compliers=0.05), FIT, robust_set=True),
    Case("poor overlap", "lasso_ate", partial(confounded, slope=3.0), FIT, assumptions="fail"),
]
