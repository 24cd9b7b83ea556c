"""Instrumental variables."""

import functools

import numpy as np

import causalshrink as cs
from benchmarks.coverage.case import Case, call
from causalshrink.simulate import Draw, correlated_normals, many_instruments

# Coverage of the default ridge IV and of the plain ridge estimator when the method was designed.
TABULATED = {
    "dense": (95.3, 5.2),
    "dense-equal": (94.9, 3.2),
    "sparse": (94.9, 8.1),
    "wide": (94.8, 0.0),
    "collinear": (94.4, 35.5),
    "hetero": (94.8, 19.9),
    "controls": (96.5, 3.7),
    "cluster": (95.2, 15.0),
    "judges": (94.5, 51.1),
    "few": (94.8, 92.1),
    "weak": (95.7, 0.0),
    "irrelevant": (95.1, 0.0),
    "weak-endogenous": (95.8, None),
    "one-weak": (98.9, None),
    "heavy-tails": (94.8, None),
    "controls-half": (95.3, None),
    "cluster-fe": (95.7, None),
    "few-clusters": (95.0, None),
}


def named(design, treatments=1):
    return lambda seed: many_instruments(design, treatments=treatments, random_state=seed)


@functools.cache
def card():
    """Card's covariates, and college proximity interacted with region and background."""
    from linearmodels.datasets import card

    frame = card.load()
    x = frame[["age", "black", "south", "smsa", "momdad14", *(f"reg66{j}" for j in range(2, 10))]].to_numpy(
        float
    )
    near = frame[["nearc2", "nearc4"]].to_numpy(float)
    return x, np.hstack([near, near[:, :1] * x, near[:, 1:] * x])


def real_covariates(seed):
    rng = np.random.default_rng(seed)
    rows = rng.choice(len(card()[0]), 1000, replace=False)
    x, z = (each[rows] for each in card())
    v, e = rng.normal(size=(2, 1000))
    d = z[:, 1] + z[:, 1] * x[:, 1] - 0.5 * z[:, 0] * x[:, 2] + 0.1 * x[:, 0] + v
    y = d - x[:, 1] + 0.1 * x[:, 0] + (0.6 * v + 0.8 * e) * (1 + x[:, 1])
    return Draw({"outcome": y, "treatment": d, "instruments": z, "controls": x}, 1.0)


def unequal_weights(seed):
    draw = many_instruments("sparse", random_state=seed)
    return Draw(draw.arguments | {"weights": np.random.default_rng([seed, 1]).lognormal(0, 0.7, 400)}, 1.0)


def serial_panel(seed):
    """30 units of 4 to 20 years, with instruments and errors that follow an autoregression."""
    rng = np.random.default_rng(seed)
    unit, year = np.nonzero(np.arange(20) < rng.integers(4, 21, 30)[:, None])
    series = correlated_normals(30 * 22, 20, 0.7, rng).reshape(30, 22, 20)[unit, :, year]
    z, v, e, level = series[:, :20], series[:, 20], series[:, 21], rng.normal(size=30)[unit]
    d = 1.5 * z[:, 0] + z[:, 1] + level + 0.1 * year + v
    arguments = {"outcome": d + level + 0.6 * v + 0.8 * e, "treatment": d, "instruments": z}
    return Draw(arguments | {"absorb": [unit, year], "cluster": unit}, 1.0)


def varying_effects(seed):
    """A binary treatment set by 40 judges. Effects vary, unrelated to who complies."""
    rng = np.random.default_rng(seed)
    judge, resistance, x = rng.integers(0, 40, 1200), rng.normal(size=1200), rng.normal(size=(1200, 3))
    d = (np.linspace(-0.9, 0.9, 40)[judge] + 0.3 * x[:, 0] > resistance) * 1.0
    y = d * (1 + rng.normal(size=1200)) + resistance + x[:, 0] + 0.5 * rng.normal(size=1200)
    return Draw({"outcome": y, "treatment": d, "instruments": np.eye(40)[judge], "controls": x}, 1.0)


def confounded_instruments(count, treatments=1):
    """Instruments that are valid only given a few of 100 controls."""

    def draw(seed):
        rng = np.random.default_rng(seed)
        x, v = correlated_normals(400, 100, 0.5, rng), rng.normal(size=(400, treatments))
        index = x @ (1 / np.arange(1, 101) ** 2)
        z = rng.normal(size=(400, count)) + 0.5 * x[:, :count]
        d = z[:, :treatments] + index[:, None] + v
        y = d.sum(axis=1) + index + 0.6 * v[:, 0] + 0.8 * rng.normal(size=400)
        return Draw({"outcome": y, "treatment": d, "instruments": z, "controls": x}, 1.0)

    return draw


def decaying_instruments(seed, size=1):
    """80 instruments whose coefficients fall by 30% each. Clusters of `size` rows share part of each draw."""
    rng, cluster = np.random.default_rng(seed), np.arange(600) // size
    draws = (0.9 * rng.normal(size=(600, 82))) + 0.45 * rng.normal(size=(600 // size, 82))[cluster]
    z, v, e = draws[:, :80], draws[:, 80], draws[:, 81]
    d = z @ (0.45 * 0.7 ** np.arange(80)) + v
    y = d + (0.7 * v + 0.7 * e) * (0.6 + np.abs(z[:, 0]) / 2)
    return Draw(
        {"outcome": y, "treatment": d, "instruments": z, "cluster": cluster if size > 1 else None}, 1.0
    )


def few_clusters(seed):
    """One instrument and 12 unequal clusters."""
    rng = np.random.default_rng(seed)
    cluster = np.repeat(np.arange(12), np.geomspace(10, 80, 12).astype(int))
    z, v, e = rng.normal(size=(3, len(cluster))) + 0.7 * rng.normal(size=(3, 12))[:, cluster]
    arguments = {"outcome": z + 1.6 * v + 0.8 * e, "treatment": z + v, "instruments": z, "cluster": cluster}
    return Draw(arguments, 1.0)


NEW = {
    "card-covariates": real_covariates,
    "unequal-weights": unequal_weights,
    "serial-panel": serial_panel,
    "varying-effects": varying_effects,
}
RIDGE, LASSO, TSLS = call(cs.ridge_iv), call(cs.lasso_iv), call(cs.tsls)
INSTRUMENTS_ONLY = call(cs.lasso_iv, select="instruments")
SPARSE_CONTROLS = {
    "one-instrument": confounded_instruments(1),
    "many-instruments": confounded_instruments(50),
    "two-treatments": confounded_instruments(50, 2),
}

CASES = [
    *(Case(d, "ridge_iv", named(d), RIDGE, tabulated=t, robust_set=True) for d, (t, _) in TABULATED.items()),
    *(Case(d, "ridge_iv", draw, RIDGE, new=True, robust_set=True) for d, draw in NEW.items()),
    *(
        Case(f"{d}, two treatments", "ridge_iv", named(d, 2), RIDGE, new=True)
        for d in ("dense", "controls", "cluster", "weak")
    ),
    *(
        Case(
            d,
            "ridge_iv, plain",
            named(d),
            call(cs.ridge_iv, method="plain", vcov=None if d == "cluster" else "HC0"),
            "",
        )
        for d, (_, plain) in TABULATED.items()
        if plain is not None
    ),
    *(Case(d, "ridge_iv, hful", named(d), call(cs.ridge_iv, method="hful")) for d in ("dense", "hetero")),
    Case("dense", "ridge_iv, rjive", named("dense"), call(cs.ridge_iv, method="rjive")),
    Case("controls", "ridge_iv, rjive", named("controls"), call(cs.ridge_iv, method="rjive"), ""),
    Case("sparse", "lasso_iv", named("sparse"), LASSO),
    *(
        Case(d, "lasso_iv", named(d), INSTRUMENTS_ONLY, "fail")
        for d in ("dense", "collinear", "cluster", "judges", "few", "weak")
    ),
    *(
        Case(d, "lasso_iv, sup-score set", named(d), INSTRUMENTS_ONLY, robust_set=True)
        for d in ("dense", "controls", "few-clusters", "few", "weak-endogenous")
    ),
    *(Case(d, "lasso_iv", draw, LASSO, new=True) for d, draw in SPARSE_CONTROLS.items()),
    Case("unequal-weights", "lasso_iv", unequal_weights, LASSO),
    Case("card-covariates", "lasso_iv", real_covariates, INSTRUMENTS_ONLY, new=True),
    Case("serial-panel", "lasso_iv", serial_panel, LASSO, new=True),
    Case("decaying, heteroskedastic", "lasso_iv", decaying_instruments, LASSO, new=True),
    Case(
        "decaying, 60 clusters", "lasso_iv", functools.partial(decaying_instruments, size=10), LASSO, new=True
    ),
    Case("varying-effects", "lasso_iv", varying_effects, INSTRUMENTS_ONLY, "fail", new=True),
    Case("sparse", "lasso_iv, cross-fitted", named("sparse"), call(cs.lasso_iv, folds=5)),
    Case(
        "one-instrument",
        "lasso_iv, cross-fitted",
        SPARSE_CONTROLS["one-instrument"],
        call(cs.lasso_iv, folds=5),
        new=True,
    ),
    Case("one-instrument", "tsls", SPARSE_CONTROLS["one-instrument"], TSLS, new=True),
    Case("serial-panel", "tsls", serial_panel, TSLS, new=True),
    Case("twelve-clusters", "tsls", few_clusters, TSLS, new=True),
    Case("twelve-clusters", "tsls, Anderson-Rubin set", few_clusters, TSLS, new=True, robust_set=True),
    *(Case(d, "tsls", named(d), TSLS, "fail") for d in ("few", "one-weak", "judges")),
    *(Case(d, "tsls, Anderson-Rubin set", named(d), TSLS, robust_set=True) for d in ("few", "one-weak")),
    Case("card-covariates", "tsls, Anderson-Rubin set", real_covariates, TSLS, new=True, robust_set=True),
    Case("judges", "tsls, liml", named("judges"), call(cs.tsls, method="liml")),
]
