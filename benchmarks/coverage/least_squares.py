"""Least squares and post-lasso."""

from functools import partial

import numpy as np

import causalshrink as cs
from benchmarks.coverage import controls
from benchmarks.coverage.case import Case, call
from causalshrink.simulate import Draw, correlated_normals


def separated(seed, *, tails=None, weighted=False, clusters=None):
    """Five of 100 coefficients are 1 and the rest 0, so selection seldom errs. The first is the target."""
    rng = np.random.default_rng(seed)
    x, cluster = correlated_normals(400, 100, 0.5, rng), None
    noise = rng.standard_t(tails, 400) * (0.3 + np.abs(x[:, 0]) / 2) if tails else rng.standard_normal(400)
    if clusters:
        cluster = np.arange(400) % clusters
        x[:, 0] += 0.7 * rng.standard_normal(clusters)[cluster]
        noise += 0.5 * rng.standard_normal(clusters)[cluster]
    arguments = {"outcome": x[:, :5].sum(axis=1) + noise, "controls": x, "cluster": cluster}
    return Draw(arguments | {"weights": rng.lognormal(0, 0.8, 400) if weighted else None}, 1.0)


def single_selection(draw):
    roles = dict(draw.arguments)
    return cs.post_lasso(keep=roles.pop("treatment"), **roles)


SEPARATED = {
    "large coefficients": separated,
    "large coefficients, heavy tails": partial(separated, tails=3),
    "large coefficients, unequal weights": partial(separated, weighted=True),
    "large coefficients, 20 clusters": partial(separated, clusters=20),
}
CASES = [
    *(
        Case(name, "ols", draw, call(cs.ols), new=True)
        for name, draw in (controls.SEEN | controls.NEW).items()
    ),
    *(
        Case(name, "post_lasso", draw, call(cs.post_lasso), new=True, position=1)
        for name, draw in SEPARATED.items()
    ),
    Case("bch", "post_lasso, treatment in `keep`", controls.named("bch"), single_selection, "", position=1),
]
