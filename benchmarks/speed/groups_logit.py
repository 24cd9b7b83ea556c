"""Group, sparse group and binomial paths, all given our 100 penalties. Groups are adjacent columns."""

from functools import partial

import numpy as np
from scipy import sparse, special

import causalshrink as cs
from benchmarks.speed import designs, external
from benchmarks.speed.lasso import CLOSE, OTHERS, SHORT, SMALL, SPARSE, TALL, WIDE, standardised
from benchmarks.speed.race import Field, Race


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


def warm_path(model, scaled, y, alphas, unscale):
    """A skglm estimator at each penalty, on data that are scaled already. `unscale` sees intercepts first."""

    def fit(alpha):
        getattr(model, "penalty", model).alpha = alpha
        model.fit(scaled, y)
        return np.append(model.intercept_, model.coef_)

    return external.once_compiled(lambda: fit(alphas[2]), lambda: unscale(np.array([*map(fit, alphas)])))


def group_field(make, l1_ratio, size=5):
    x, y = make()
    p, (scaled, sd) = x.shape[1], standardised(x)
    ours = partial(cs.sparse_group_lasso_path, x, y, groups=np.arange(p) // size, l1_ratio=l1_ratio)
    levels = ours().penalties
    alphas, weights = levels / (2 * len(y)), np.full(p // size, (1 - l1_ratio) * np.sqrt(size))

    def skglm():
        from skglm import GeneralizedLinearEstimator, GroupLasso, datafits, penalties, solvers
        from skglm.utils.data import grp_converter

        if l1_ratio:
            members, edges = grp_converter(size, p)
            model = GeneralizedLinearEstimator(
                datafits.QuadraticGroup(edges, members),
                penalties.WeightedL1GroupL2(1.0, weights, np.full(p, l1_ratio), edges, members),
                solvers.GroupBCD(ws_strategy="fixpoint", warm_start=True),
            )
        else:
            model = GroupLasso(size, weights=weights, warm_start=True)
        return warm_path(model, scaled, y - y.mean(), alphas, lambda fits: fits[:, 1:] / sd)

    def remark(output):
        coefs = np.reshape(output, (-1, p))
        return violation(x, y[:, None] - x @ coefs.T, levels, coefs, l1_ratio, size)

    model = f"ad.glm.gaussian(y), groups=np.arange(0, {p}, {size})"
    entrants = {
        "ours": lambda: ours(levels).coefs,
        "adelie": external.grpnet(x, model, "fit.betas.toarray() / sd", y=y, alphas=alphas, sd=sd),
        "skglm": skglm,
    }
    if l1_ratio:
        del entrants["adelie"]  # It has no sparse group lasso.
    return Field(entrants, remark)


def classes(make):
    x, response = make()
    return x, (response > np.median(response)) * 1.0


def binomial_field(make):
    x, y = classes(make)
    scaled, sd = standardised(x)
    levels, means = cs.logistic_path(x, y).penalties, np.asarray(x.mean(axis=0)).ravel()
    alphas = levels / (2 * len(y))

    def ours():
        path = cs.logistic_path(x, y, levels)
        return np.column_stack([path.intercepts, path.coefs])

    def unscale(fits):
        fits[:, 1:] /= sd
        fits[:, 0] -= 0 if sparse.issparse(x) else fits[:, 1:] @ means
        return fits

    def skglm():
        from skglm import SparseLogisticRegression

        return warm_path(SparseLogisticRegression(warm_start=True), scaled, y, alphas, unscale)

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
    return Field(entrants, remark)


def binomial_folds_field(make):
    x, y = classes(make)
    levels, folds = cs.logistic_path(x, y).penalties, np.arange(len(y)) % 10
    alphas, model = levels / (2 * len(y)), cs.LogisticLasso(cs.CrossValidation(folds, grid=levels))
    call = 'cv.glmnet(x, y, family = "binomial", lambda = alphas, foldid = folds)'
    entrants = {
        "ours": lambda: model.fit(x, y).penalty_ / (2 * len(y)),
        "glmnet": partial(external.glmnet, call, "fit$lambda.min", x, y=y, alphas=alphas, folds=folds + 1),
    }
    return Field(entrants, lambda alpha: f"picks no. {np.argmin(abs(alphas - alpha)) + 1}")


FLAT = partial(designs.dense, 60, 5_000)
FOLDED = {"500 × 100": SMALL, "200 × 2,000": SHORT}
DENSE = FOLDED | {"20,000 × 800": TALL, "500 × 20,000": WIDE}
SHAPES = DENSE | {"sparse 50,000 × 5,000": SPARSE}

FEW_WORDS = {"words, 500 × 3,000": partial(designs.words, 500, 3_000)}
PAIRED = {"dummies of two factors, 5,000 rows": partial(designs.paired_dummies, 5_000, 2_000)}
GROUPED = SHAPES | {"200 × 2,000, correlation 0.95": CLOSE} | OTHERS | FEW_WORDS

RACES = [
    Race(f"{work}, {name}", partial(field, make), 1, patience=25)
    for work, field, shapes in [
        ("Group lasso path", partial(group_field, l1_ratio=0.0), GROUPED),
        ("Groups of 50", partial(group_field, l1_ratio=0.0, size=50), {"200 × 2,000": SHORT}),
        ("Groups of 10", partial(group_field, l1_ratio=0.0, size=10), {"60 × 5,000": FLAT}),
        ("Sparse group lasso path", partial(group_field, l1_ratio=0.5), DENSE),
        ("Binomial path", binomial_field, SHAPES | OTHERS | PAIRED),
        (
            "10-fold logit lasso",
            binomial_folds_field,
            FOLDED | {"words, 2,000 × 6,000": partial(designs.words, 2_000, 6_000)},
        ),
    ]
    for name, make in shapes.items()
]
