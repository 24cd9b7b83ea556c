"""The lasso's relatives, against scikit-learn and skglm on columns that are already standardised."""

from functools import partial

import numpy as np

import causalshrink as cs
from benchmarks.speed.designs import dense
from benchmarks.speed.external import once_compiled
from benchmarks.speed.race import Field, Race


def standardised(n, p):
    x, y = dense(n, p)
    return np.asfortranarray((x - x.mean(axis=0)) / x.std(axis=0)), y - y.mean()


def lars(n, p):
    x, y = standardised(n, p)

    def scikit_learn():
        from sklearn.linear_model import lars_path

        return lars_path(x, y, Gram="auto", method="lasso", max_iter=10 * p)[0]

    entrants = {"ours": lambda: cs.lars_path(x, y, method="lasso").penalties, "scikit-learn": scikit_learn}
    return Field(entrants, lambda knots: f"{len(knots)} knots")


def scad(n, p):
    x, y = standardised(n, p)
    levels = cs.SCAD().path(x, y).penalties

    def skglm():
        from skglm.datafits import Quadratic
        from skglm.penalties import SCAD
        from skglm.solvers import AndersonCD
        from skglm.utils.jit_compilation import compiled_clone

        datafit, penalty = compiled_clone(Quadratic()), compiled_clone(SCAD(1.0, 3.7))
        path = partial(AndersonCD(fit_intercept=False).path, x, y, datafit, penalty)
        return once_compiled(lambda: path(levels[:10] / (2 * n)), lambda: path(levels / (2 * n))[1].T)

    entrants = {"ours": lambda: cs.SCAD().path(x, y, levels).coefs, "skglm": skglm}
    return Field(entrants, lambda coefs: f"{np.count_nonzero(coefs[-1])} columns at the end")


def square_root(n, p):
    x, y = standardised(n, p)
    level = 2 * np.sqrt(n)

    def skglm():
        from skglm.experimental import SqrtLasso

        def fit():
            return SqrtLasso(level / np.sqrt(n), fit_intercept=False).fit(x, y).coef_

        return once_compiled(fit, fit)

    entrants = {"ours": lambda: cs.SqrtLasso(level).fit(x, y).coef_, "skglm": skglm}
    return Field(entrants, lambda coefs: f"{np.count_nonzero(coefs)} selected")


RACES = [
    Race(f"{name}, {n:,} × {p:,}", partial(prepare, n, p), target=1)
    for name, prepare in {"LARS knots": lars, "SCAD path": scad, "Square-root lasso": square_root}.items()
    for n, p in ((2000, 400), (200, 2000))
]
