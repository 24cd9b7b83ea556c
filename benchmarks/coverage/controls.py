"""Many controls."""

import functools
from functools import partial

import numpy as np

import causalshrink as cs
from benchmarks.coverage.case import Case, call
from causalshrink.simulate import Draw, correlated_normals, many_controls

TABULATED = {
    "bch": 94.8,
    "bch-structural": 95.5,
    "bch-strong-d": 93.4,
    "bch-weak": 93.5,
    "bch-hetero": 93.3,
    "underselect": None,
}


def named(design):
    return lambda seed: many_controls(design, random_state=seed)


def hdmpy(draw):
    import hdmpy

    x, y, d = (draw.arguments[name] for name in ("controls", "outcome", "treatment"))
    result = hdmpy.rlassoEffect(x, y, d, method="double selection")
    estimate, error = (float(np.ravel(result[name])[0]) for name in ("alpha", "se"))
    return estimate, estimate - 1.96 * error, estimate + 1.96 * error


def doubleml(draw):
    import doubleml
    from sklearn.linear_model import LassoCV

    np.random.seed(0)  # noqa: NPY002 - DoubleML draws its folds from the global generator.
    data = doubleml.DoubleMLData.from_arrays(
        *(draw.arguments[name] for name in ("controls", "outcome", "treatment"))
    )
    learner = LassoCV(cv=3, alphas=15, eps=0.03)
    model = doubleml.DoubleMLPLR(data, learner, learner).fit()
    return model.coef[0], *model.confint().iloc[0]


def confounded(x, index, rng, noise=None, **extra):
    noise = noise or (lambda: rng.standard_normal(len(index)))
    d = index + noise()
    return Draw({"outcome": 0.5 * d + 0.8 * index + noise(), "treatment": d, "controls": x, **extra}, 0.5)


def decaying(x, rng):
    """An index of unit variance whose coefficients fall as 1/j² over randomly chosen columns."""
    index = (x / x.std(axis=0))[:, rng.permutation(x.shape[1])] @ (1 / np.arange(1, x.shape[1] + 1) ** 2)
    return index / index.std()


@functools.cache
def real_covariates():
    from formulaic import model_matrix
    from linearmodels.datasets import card

    terms = "(age + educ + black + smsa + south + smsa66 + momdad14 + sinmom14 + nearc4 + enroll)**2 - 1"
    x = model_matrix(terms, card.load()[::5]).to_numpy(dtype=float)
    return x[:, x.std(axis=0) > 0]


def real(seed):
    rng, x = np.random.default_rng(seed), real_covariates()
    return confounded(x, decaying(x, rng), rng)


def heavy_tails(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_t(5, (300, 150))
    return confounded(x, decaying(x, rng), rng, lambda: rng.standard_t(3, 300) / np.sqrt(3))


def rare_dummies(seed):
    rng = np.random.default_rng(seed)
    x = (rng.random((400, 120)) < np.geomspace(0.3, 0.005, 120)) * 1.0
    return confounded(x, x[:, [0, 10, 40, 70, 100]] @ np.full(5, 1.5), rng)


def rare_treatment(seed):
    rng = np.random.default_rng(seed)
    x = correlated_normals(300, 100, 0.5, rng)
    index = decaying(x, rng)
    d = np.argsort(np.argsort(index + 2 * rng.standard_normal(300))) >= 294
    return Draw(
        {"outcome": 0.5 * d + index + (1 + d) * rng.standard_normal(300), "treatment": d, "controls": x}, 0.5
    )


def unequal_weights(seed):
    rng = np.random.default_rng(seed)
    x = correlated_normals(400, 150, 0.5, rng)
    return confounded(x, decaying(x, rng), rng, weights=rng.lognormal(0, 1, 400))


def varying_effects(seed):
    rng = np.random.default_rng(seed)
    x = correlated_normals(400, 150, 0.5, rng)
    index = decaying(x, rng)
    d = index + rng.standard_normal(400)
    y = (0.5 + 0.5 * rng.standard_normal(400)) * d + index + rng.standard_normal(400)
    return Draw({"outcome": y, "treatment": d, "controls": x}, 0.5)


def few_clusters(seed):
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(15), np.geomspace(8, 80, 15).astype(int))
    x = rng.standard_normal((len(group), 60)) + 0.7 * rng.standard_normal((15, 60))[group]
    return confounded(
        x,
        decaying(x, rng),
        rng,
        lambda: rng.standard_normal(len(group)) + 0.5 * rng.standard_normal(15)[group],
        cluster=group,
    )


def serial_panel(seed):
    rng = np.random.default_rng(seed)
    unit, year = np.divmod(np.arange(400), 10)

    def persistent():
        return correlated_normals(40, 10, 0.8, rng).ravel()

    x = np.column_stack([persistent() for _ in range(60)])
    return confounded(
        x,
        decaying(x, rng) + rng.standard_normal(40)[unit],
        rng,
        persistent,
        absorb=[unit, year],
        cluster=unit,
    )


def stratified_survey(seed):
    """A binary treatment, in four strata whose weights differ twentyfold."""
    rng = np.random.default_rng(seed)
    x, stratum = correlated_normals(600, 100, 0.3, rng), np.arange(600) % 4
    index = decaying(x, rng)
    d = index + rng.logistic(size=600) > 0
    y = 0.5 * d + index + (0.7 + 0.2 * stratum) * rng.standard_normal(600)
    return Draw(
        {"outcome": y, "treatment": d, "controls": x, "weights": np.array([1, 2, 6, 20])[stratum]}, 0.5
    )


def skewed_controls(seed):
    """Log-normal controls whose coefficients halve, and skewed errors."""
    rng = np.random.default_rng(seed)
    x = np.exp(0.7 * correlated_normals(250, 80, 0.3, rng))
    return confounded(x, x[:, :40:5] @ 0.5 ** np.arange(8), rng, lambda: rng.gamma(4, 0.5, 250))


def weighted_regions(seed):
    """50 regions over 6 years, with persistent controls and errors."""
    rng = np.random.default_rng(seed)
    region, year = np.divmod(np.arange(300), 6)

    def persistent():
        return correlated_normals(50, 6, 0.6, rng).ravel()

    x, weights = np.column_stack([persistent() for _ in range(40)]), rng.lognormal(0, 0.8, 50)[region]
    return confounded(x, decaying(x, rng), rng, persistent, absorb=year, cluster=region, weights=weights)


def unit_trends(seed):
    """Twelve of 40 units trend upwards, in the treatment and in the outcome."""
    rng = np.random.default_rng(seed)
    unit, year = np.divmod(np.arange(400), 10)
    trends = np.eye(40)[unit] * year[:, None]
    return confounded(
        trends,
        trends[:, :12] @ rng.uniform(0.3, 1, 12),
        rng,
        lambda: correlated_normals(40, 10, 0.5, rng).ravel(),
        absorb=[unit, year],
        cluster=unit,
    )


def many_small(n, p, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p))
    return confounded(x, x @ rng.standard_normal(p) / np.sqrt(p), rng)


SEEN = {
    "rare dummies": rare_dummies,
    "unequal weights": unequal_weights,
    "varying effects": varying_effects,
    "serially correlated panel": serial_panel,
}
NEW = {
    "real covariates": real,
    "heavy tails": heavy_tails,
    "6 treated of 300": rare_treatment,
    "15 unequal clusters": few_clusters,
    "stratified survey": stratified_survey,
    "skewed controls": skewed_controls,
    "regions weighted by population": weighted_regions,
}
PEERS = {"hdmpy": hdmpy, "DoubleML, lasso": doubleml}
DOUBLE, PUBLISHED, PARTIAL = (
    call(cs.double_selection),
    call(cs.double_selection, penalty=cs.Plugin()),
    call(cs.partialling_out),
)

CASES = []
for name, coverage in TABULATED.items():
    draw = named(name)
    CASES += [
        Case(name, "double_selection", draw, DOUBLE, tabulated=coverage),
        Case(name, "double_selection, Plugin()", draw, PUBLISHED, "", peers=PEERS),
        Case(name, "partialling_out", draw, PARTIAL),
    ]
for name, draw in (SEEN | NEW).items():
    peers = PEERS if not {"cluster", "weights"} & set(draw(0).arguments) else {}
    CASES += [
        Case(name, "double_selection", draw, DOUBLE, new=name in NEW),
        Case(name, "partialling_out", draw, PARTIAL, new=name in NEW, peers=peers),
    ]
CASES += [
    Case("unit trends", "double_selection", unit_trends, DOUBLE),
    Case(
        "unit trends",
        "double_selection, Plugin.lassopack()",
        unit_trends,
        call(cs.double_selection, penalty=cs.Plugin.lassopack()),
        "",
    ),
]
for n, p in ((600, 60), (200, 400)):
    name, draw = f"dense confounding, {n} × {p}", partial(many_small, n, p)
    CASES += [
        Case(name, "double_selection", draw, DOUBLE, "fail"),
        Case(name, "double_selection, Plugin()", draw, PUBLISHED, ""),
        Case(name, "partialling_out", draw, PARTIAL, "fail"),
        Case(
            name,
            "partialling_out, Ridge()",
            draw,
            call(cs.partialling_out, learner=cs.Ridge()),
            "hold" if n > p else "fail",
        ),
    ]
