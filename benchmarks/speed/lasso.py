"""Lasso paths and cross-validation, on the same 100 penalties and the same folds for everyone."""

from functools import partial

import numpy as np
from scipy import sparse

import causalshrink as cs
from benchmarks.speed import designs, external
from benchmarks.speed.race import Field, Race


def penalties(x, y):
    sd = designs.column_sd(x)
    return 2 * np.max(np.abs(x.T @ (y - y.mean()))[sd > 0] / sd[sd > 0]) * np.geomspace(1, 0.01, 100)


def violation(x, y, levels, coefs, l1_ratio=1.0):
    """The largest failure of an optimality condition, as a share of the penalty. Some peers stop early."""
    sd = designs.column_sd(x)
    coefs = np.reshape(coefs, (-1, x.shape[1]))
    residuals = y[:, None] - x @ coefs.T
    gradients = (
        2
        * (x.T @ (residuals - residuals.mean(axis=0))).T[:, sd > 0]
        / sd[sd > 0]
        / levels[: len(coefs), None]
    )
    coefs = (coefs * sd)[:, sd > 0]
    gradients = (gradients - 2 * (1 - l1_ratio) * coefs) / l1_ratio
    worst = np.where(coefs != 0, np.abs(gradients - np.sign(coefs)), np.abs(gradients) - 1).max()
    return f"{worst:.0e}" + (f", {len(coefs)} penalties" if len(coefs) < len(levels) else "")


def standardised(x):
    """What a peer without standardisation needs first. A sparse matrix is only scaled."""
    sd = designs.column_sd(x) if sparse.issparse(x) else x.std(axis=0)
    sd[sd == 0] = 1
    if sparse.issparse(x):
        return sparse.csc_matrix(x @ sparse.diags_array(1 / sd)), sd
    return np.divide(x - x.mean(axis=0), sd, order="F"), sd


def centring(scaled):
    """The arguments with which scikit-learn and celer centre a sparse matrix."""
    if not sparse.issparse(scaled):
        return {}
    return {"X_offset": np.asarray(scaled.mean(axis=0)).ravel(), "X_scale": np.ones(scaled.shape[1])}


def path_field(make, peers):
    x, y = make()
    levels = penalties(x, y)
    alphas, centred = levels / (2 * len(y)), y - y.mean()
    scaled, sd = standardised(x)
    offsets = centring(scaled)

    # These three get data that are scaled already, which spares them work that our time includes.
    def scikit_learn():
        from sklearn.linear_model import lasso_path

        return lasso_path(scaled, centred, alphas=alphas, **offsets)[1].T / sd

    def celer():
        from celer import celer_path

        return celer_path(scaled, centred, "lasso", alphas=alphas, **offsets)[1].T / sd

    def skglm():
        from skglm import Lasso

        return Lasso().path(scaled, y, alphas=alphas)[1][: len(sd)].T / sd

    entrants = {
        "ours": lambda: cs.lasso_path(x, y, penalties=levels).coefs,
        "glmnet": partial(
            external.glmnet, "glmnet(x, y, lambda = alphas)", "as.matrix(fit$beta)", x, y=y, alphas=alphas
        ),
        "adelie": external.grpnet(
            x, "ad.glm.gaussian(y)", "fit.betas.toarray() / sd", y=y, alphas=alphas, sd=sd
        ),
        "scikit-learn": scikit_learn,
        "celer": celer,
        "skglm": skglm,
    }
    return Field({name: entrants[name] for name in ["ours", *peers]}, partial(violation, x, y, levels))


def elastic_net_field(make):
    x, y = make()
    levels, scaled, sd = 2 * penalties(x, y), *standardised(x)
    offsets = centring(scaled)

    def scikit_learn():
        from sklearn.linear_model import enet_path

        alphas = 3 * levels / (4 * len(y))
        return enet_path(scaled, y - y.mean(), l1_ratio=1 / 3, alphas=alphas, **offsets)[1].T / sd

    entrants = {
        "ours": lambda: cs.elastic_net_path(x, y, levels).coefs,
        "glmnet": external.elastic_net(x, y, levels),
        "scikit-learn": scikit_learn,
    }
    return Field(entrants, partial(violation, x, y, levels, l1_ratio=0.5))


def cross_validation_field(make, peers):
    x, y = make()
    levels, folds = penalties(x, y), np.arange(len(y)) % 10
    alphas = levels / (2 * len(y))

    def scikit_learn():
        from sklearn.linear_model import LassoCV
        from sklearn.model_selection import PredefinedSplit

        return LassoCV(alphas=alphas, cv=PredefinedSplit(folds), n_jobs=2).fit(standardised(x)[0], y).alpha_

    entrants = {
        "ours": lambda: (
            cs.Lasso(penalty=cs.CrossValidation(folds, grid=levels)).fit(x, y).penalty_ / (2 * len(y))
        ),
        "glmnet": partial(
            external.glmnet,
            "cv.glmnet(x, y, lambda = alphas, foldid = folds)",
            "fit$lambda.min",
            x,
            y=y,
            alphas=alphas,
            folds=folds + 1,
        ),
        "scikit-learn": scikit_learn,
    }
    return Field(
        {name: entrants[name] for name in ["ours", *peers]},
        lambda alpha: f"picks no. {np.argmin(abs(alphas - alpha)) + 1}",
    )


SMALL, TALL, WIDE = (partial(designs.dense, *shape) for shape in ((500, 100), (20_000, 800), (500, 20_000)))
SHORT, SQUARE = partial(designs.dense, 200, 2_000), partial(designs.dense, 5_000, 6_000)
CLOSE = partial(designs.dense, 200, 2_000, 0.95)
SPARSE, SPARSE_WIDE = partial(designs.ones, 50_000, 5_000), partial(designs.ones, 2_000, 10_000)
OTHERS = {
    "1,000 × 1,000, one factor": partial(designs.factors, 1_000, 1_000, 1),
    "500 × 2,000, ten factors": partial(designs.factors, 500, 2_000, 10),
    "words, 3,000 × 15,000": partial(designs.words, 3_000, 15_000),
}
EVERYONE = ["glmnet", "adelie", "scikit-learn", "celer", "skglm"]
TWO = ["glmnet", "scikit-learn"]

RACES = [
    Race("Lasso path, 500 × 100", partial(path_field, SMALL, EVERYONE), 2),
    Race("Lasso path, 20,000 × 800", partial(path_field, TALL, EVERYONE), 1, {"adelie": 3}, patience=10),
    Race("Lasso path, 500 × 20,000", partial(path_field, WIDE, EVERYONE), 2),
    Race("Lasso path, sparse 50,000 × 5,000", partial(path_field, SPARSE, EVERYONE), 2, patience=10),
    Race("Lasso path, 200 × 2,000", partial(path_field, SHORT, ["glmnet", "adelie"]), 1),
    Race("Lasso path, 5,000 × 6,000", partial(path_field, SQUARE, ["glmnet", "adelie"]), 1),
    Race("Lasso path, 200 × 2,000, correlation 0.95", partial(path_field, CLOSE, ["glmnet", "adelie"]), 1),
    Race("Lasso path, sparse 2,000 × 10,000", partial(path_field, SPARSE_WIDE, ["glmnet"]), 1),
    *(
        Race(f"Lasso path, {name}", partial(path_field, make, ["glmnet", "adelie"]), 1)
        for name, make in OTHERS.items()
    ),
    Race("Elastic net path, 500 × 100", partial(elastic_net_field, SMALL), 1),
    Race("Elastic net path, 200 × 2,000", partial(elastic_net_field, SHORT), 1),
    Race("Elastic net path, 200 × 2,000, correlation 0.95", partial(elastic_net_field, CLOSE), 1),
    Race("Elastic net path, 500 × 20,000", partial(elastic_net_field, WIDE), 1),
    *(
        Race(f"Elastic net path, {name}", partial(elastic_net_field, make), 1, patience=5)
        for name, make in OTHERS.items()
    ),
    Race("10-fold lasso, 500 × 100", partial(cross_validation_field, SMALL, TWO), 5),
    Race("10-fold lasso, 20,000 × 800", partial(cross_validation_field, TALL, TWO), 10),
    Race("10-fold lasso, 500 × 20,000", partial(cross_validation_field, WIDE, TWO), 4, patience=25),
    Race(
        "10-fold lasso, sparse 50,000 × 5,000", partial(cross_validation_field, SPARSE, TWO), 3, patience=15
    ),
]
