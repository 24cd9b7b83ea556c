"""Group, sparse group and binomial paths, on our 100 default penalties. Groups hold 5 adjacent columns."""

from functools import partial

import numpy as np
from scipy import sparse, special

import causalshrink as cs
from benchmarks.speed import designs, external
from benchmarks.speed.lasso import SMALL, SPARSE, TALL, WIDE, standardised
from benchmarks.speed.race import Field, Race

SIZE = 5


def violation(x, residuals, levels, coefs, l1_ratio, size):
    """The largest failure of a group's optimality condition, as a share of its penalty."""
    sd, shape = designs.column_sd(x), (len(coefs), -1, size)
    gradients = 2 * (x.T @ (residuals - residuals.mean(axis=0))).T / sd / levels[: len(coefs), None]
    g, u, weight = gradients.reshape(shape), (coefs * sd).reshape(shape), (1 - l1_ratio) * np.sqrt(size)
    norms = np.linalg.norm(u, axis=2, keepdims=True)
    active = g - l1_ratio * np.sign(u) - weight * u / np.maximum(norms, 1e-300)
    gaps = np.linalg.norm(np.where(u != 0, active, np.maximum(np.abs(g) - l1_ratio, 0)), axis=2)
    worst = np.max(gaps - weight * (norms[..., 0] == 0)) / (weight + l1_ratio)
    return f"{worst:.0e}" + (f", {len(coefs)} penalties" if len(coefs) < len(levels) else "")


def warm_path(model, scaled, y, alphas):
    """A skglm estimator at each penalty, on data that are scaled already. Intercepts come first."""
    rows = []
    for alpha in alphas:
        getattr(model, "penalty", model).alpha = alpha
        model.fit(scaled, y)
        rows.append(np.append(model.intercept_, model.coef_))
    return np.array(rows)


def group_field(make, l1_ratio, peers):
    x, y = make()
    p, (scaled, sd) = x.shape[1], standardised(x)
    ours = partial(cs.sparse_group_lasso_path, x, y, groups=np.arange(p) // SIZE, l1_ratio=l1_ratio)
    levels = ours().penalties
    alphas, weights = levels / (2 * len(y)), np.full(p // SIZE, (1 - l1_ratio) * np.sqrt(SIZE))

    def skglm():
        from skglm import GeneralizedLinearEstimator, GroupLasso, datafits, penalties, solvers
        from skglm.utils.data import grp_converter

        if not l1_ratio:
            return (
                warm_path(GroupLasso(SIZE, weights=weights, warm_start=True), scaled, y, alphas)[:, 1:] / sd
            )
        members, edges = grp_converter(SIZE, p)
        model = GeneralizedLinearEstimator(
            datafits.QuadraticGroup(edges, members),
            penalties.WeightedL1GroupL2(1.0, weights, np.full(p, l1_ratio), edges, members),
            solvers.GroupBCD(ws_strategy="fixpoint", warm_start=True),
        )
        return warm_path(model, scaled, y - y.mean(), alphas)[:, 1:] / sd

    def remark(output):
        coefs = np.reshape(output, (-1, p))
        return violation(x, y[:, None] - x @ coefs.T, levels, coefs, l1_ratio, SIZE)

    model = f"ad.glm.gaussian(y), groups=np.arange(0, {p}, {SIZE})"
    entrants = {
        "ours": lambda: ours().coefs,
        "adelie": external.grpnet(x, model, "fit.betas.toarray() / sd", y=y, alphas=alphas, sd=sd),
        "skglm": skglm,
    }
    return Field({name: entrants[name] for name in ["ours", *peers]}, remark)


def binomial_field(make, peers):
    x, response = make()
    y, (scaled, sd) = (response > np.median(response)) * 1.0, standardised(x)
    levels, means = cs.logistic_path(x, y).penalties, np.asarray(x.mean(axis=0)).ravel()
    alphas = levels / (2 * len(y))

    def ours():
        path = cs.logistic_path(x, y)
        return np.column_stack([path.intercepts, path.coefs])

    def skglm():
        from skglm import SparseLogisticRegression

        fits = warm_path(SparseLogisticRegression(warm_start=True), scaled, y, alphas) / np.append(1, sd)
        fits[:, 0] -= 0 if sparse.issparse(x) else fits[:, 1:] @ means
        return fits

    def remark(output):
        fits = np.reshape(output, (-1, x.shape[1] + 1))
        residuals = y[:, None] - special.expit(x @ fits[:, 1:].T + fits[:, 0])
        return violation(x, residuals, levels, fits[:, 1:], 1.0, 1)

    call = 'glmnet(x, y, family = "binomial", lambda = alphas)'
    output = "np.column_stack([fit.intercepts - fit.betas @ (means / sd), fit.betas.toarray() / sd])"
    entrants = {
        "ours": ours,
        "glmnet": partial(external.glmnet, call, "as.matrix(coef(fit))", x, y=y, alphas=alphas),
        "adelie": external.grpnet(x, "ad.glm.binomial(y)", output, y=y, alphas=alphas, sd=sd, means=means),
        "skglm": skglm,
    }
    return Field({name: entrants[name] for name in ["ours", *peers]}, remark)


SHAPES = {"500 × 100": SMALL, "20,000 × 800": TALL, "500 × 20,000": WIDE, "sparse 50,000 × 5,000": SPARSE}

# adelie has no sparse group lasso, and glmnet no groups. skglm runs where it takes under a minute.
RACES = [
    *(
        Race(
            f"Group lasso path, {name}",
            partial(group_field, make, 0.0, ["adelie", "skglm"][: 1 + (make is SMALL)]),
            1,
        )
        for name, make in SHAPES.items()
    ),
    *(
        Race(f"Sparse group lasso path, {name}", partial(group_field, SHAPES[name], 0.5, ["skglm"]), 1)
        for name in ("500 × 100",)
    ),
    *(
        Race(
            f"Binomial path, {name}",
            partial(binomial_field, make, ["glmnet", "adelie", "skglm"][: 2 + (make is SMALL)]),
            1,
        )
        for name, make in SHAPES.items()
    ),
]
