"""The effect on the treated."""

import functools
from functools import partial

import numpy as np
import pandas as pd

import causalshrink as cs
from benchmarks.coverage.case import Case
from causalshrink.simulate import Draw, correlated_normals, treated_and_controls

TABULATED = {
    "random-giftcard": 95.2,
    "random-dense": 97.1,
    "random-hetero": 96.9,
    "random-few-treated": 95.9,
    "random-balanced": 97.8,
    "random-square": 98.1,
    "random-wide": 98.4,
    "conf-giftcard": 95.2,
    "conf-mild": 96.9,
    "conf-faint": 95.6,
    "conf-dense": 96.1,
    "conf-sparse": 96.7,
    "conf-hetero": 97.0,
    "conf-lowsignal": 95.7,
    "conf-poor-overlap": 94.5,
    "conf-hidden": 94.1,
    "counts-random": None,
    "counts-conf": None,
}
BEYOND_REPAIR = ["conf-square", "conf-wide-dense", "conf-wide-sparse", "conf-nonlinear"]


def fit(draw, **options):
    return cs.ridge_att(**draw.arguments, **options)


def naive(draw):
    """Plain ridge, with the standard error of the treated rows' mean alone."""
    effects = fit(draw, method="plain").unit_effects
    return effects.mean(), effects.mean() - 1.96 * effects.sem(), effects.mean() + 1.96 * effects.sem()


@functools.cache
def survey():
    from causaldata import cps_mixtape

    return cps_mixtape.load_pandas().data.drop(columns=["data_id", "treat", "re78"]).astype(float)


def confounded(x, rng):
    """An index of unit variance, and a treatment whose log odds rise with it."""
    index = (x - x.mean(axis=0)) / np.maximum(x.std(axis=0), 0.2) @ rng.standard_normal(x.shape[1])
    index /= index.std()
    return index, index + rng.logistic(size=len(x)) > 2


def simple(x, d, untreated, effect=1.0, **roles):
    return Draw({"outcome": untreated + d * effect, "treatment": d, "controls": x, **roles}, 1.0)


def survey_rows(rng, n):
    return survey().iloc[rng.choice(len(survey()), n, replace=False)]


def real_covariates(seed):
    rng = np.random.default_rng(seed)
    x = survey_rows(rng, 1500).to_numpy()
    x = np.column_stack([x, x[:, :2] ** 2, x[:, 6:] == 0, x[:, [0]] * x[:, 1:]])
    index, d = confounded(x, rng)
    return simple(x, d, index + rng.standard_normal(len(d)))


def rare_dummies(seed):
    rng = np.random.default_rng(seed)
    rows = survey_rows(rng, 1000)
    cells = [rows.educ + 20 * rows.black, rows.age // 4 + 20 * rows.hisp + 40 * rows.marr]
    x = np.hstack([pd.get_dummies(cell).to_numpy(float) for cell in cells])
    index, d = confounded(x, rng)
    return simple(x, d, index + rng.standard_normal(len(d)))


def heavy_tails(seed):
    rng = np.random.default_rng(seed)
    x = correlated_normals(600, 40, 0.5, rng) / np.sqrt(rng.chisquare(5, (600, 1)) / 5)
    index, d = confounded(x, rng)
    return simple(x, d, index + rng.standard_t(3, 600))


def unequal_weights(seed):
    rng = np.random.default_rng(seed)
    x = correlated_normals(600, 40, 0.5, rng)
    index, d = confounded(x, rng)
    return simple(
        x, d, index + rng.standard_normal(600), rng.normal(1, 1, 600), weights=rng.lognormal(0, 1, 600)
    )


def few_clusters(seed):
    """Twenty clusters of unequal size, five of them treated whole."""
    rng = np.random.default_rng(seed)
    cluster = np.repeat(np.arange(20), rng.integers(8, 50, 20))
    d, coefs = cluster < 5, rng.standard_normal(30) / np.sqrt(30)
    x = (rng.standard_normal((len(d), 30)) + rng.standard_normal((20, 30))[cluster] / 2) + np.outer(d, coefs)
    noise = rng.standard_normal(len(d)) + rng.standard_normal(20)[cluster] / 2
    return simple(x, d, x @ coefs + noise, cluster=cluster)


def staggered_panel(seed, periods=10, units=50, persistence=0.7):
    """Two fifths of the units adopt at different dates, and their effects differ."""
    rng = np.random.default_rng(seed)
    unit, year = np.divmod(np.arange(units * periods), periods)
    d = (unit < 0.4 * units) & (year >= rng.integers(1, periods, units)[unit])
    coefs = rng.standard_normal(20) / np.sqrt(20)
    x = rng.standard_normal((len(d), 20)) + np.outer(d, coefs)
    noise = correlated_normals(units, periods, persistence, rng).ravel()
    untreated = x @ coefs + unit / 10 + np.sin(year) + noise
    roles = {"absorb": np.column_stack([unit, year])} | ({"cluster": unit} if persistence else {})
    return simple(x, d, untreated, rng.normal(1, 0.5, units)[unit] if persistence else 1.0, **roles)


def two_way(seed):
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(600), 20)
    x = correlated_normals(600, 20, 0.5, rng)
    index, _ = confounded(x, rng)

    def shocks():
        return rng.standard_normal(600) + (rng.standard_normal(30)[firm] + rng.standard_normal(20)[year]) / 2

    return simple(x, index / 2 + shocks() > 1, index + shocks(), cluster=np.column_stack([firm, year]))


def one_treated(seed):
    rng = np.random.default_rng(seed)
    x = correlated_normals(200, 20, 0.5, rng)
    return simple(x, np.arange(200) == 0, confounded(x, rng)[0] + rng.standard_normal(200))


def case(design, method="balanced", **fields):
    def draw(seed):
        return treated_and_controls(design, random_state=seed)

    label = "ridge_att" if method == "balanced" else f"ridge_att, {method}"
    return Case(design, label, draw, partial(fit, method=method), **fields)


NEW = {
    "survey covariates": real_covariates,
    "heavy tails": heavy_tails,
    "unequal weights": unequal_weights,
    "20 clusters, 5 treated": few_clusters,
    "staggered panel, serial correlation": staggered_panel,
    "two periods, unit effects": partial(staggered_panel, periods=2, units=200, persistence=0),
    "two-way clusters": two_way,
    "one treated row": one_treated,
}

CASES = [
    *(case(design, tabulated=figure) for design, figure in TABULATED.items()),
    *(case(design, assumptions="fail") for design in BEYOND_REPAIR),
    case("random-dense", "plain", tabulated=96.6, peers={"plain, naive interval": naive}),
    case("conf-dense", "plain", assumptions="fail", peers={"plain, naive interval": naive}),
    case("random-dense", "residual_balancing"),
    case("conf-sparse", "residual_balancing", tabulated=94.2),
    case("conf-wide-sparse", "residual_balancing", tabulated=94.0),
    *(
        case(design, "residual_balancing", assumptions="fail")
        for design in ("conf-dense", "conf-wide-dense", "conf-nonlinear")
    ),
    *(Case(design, "ridge_att", draw, fit, new=True) for design, draw in NEW.items()),
    Case("rare survey dummies", "ridge_att", rare_dummies, fit, assumptions="fail", new=True),
    Case("rare survey dummies", "ridge_att, trimmed", rare_dummies, partial(fit, trim=True), new=True),
]
