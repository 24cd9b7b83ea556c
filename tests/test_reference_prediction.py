"""The predictors against glmnet, MASS::lm.ridge and lassopack's square-root lasso."""

from dataclasses import dataclass

import numpy as np
import pytest
from reference import assert_close, cases, load

import causalshrink as cs
from causalshrink.predict.paths import elastic_net_family
from causalshrink.solvers.family import Family


def translated(alpha, spread):
    """Our penalty for each unit of glmnet's n·λ, and our l1_ratio. glmnet divides its ridge part by sd(y)."""
    total = 2 * alpha + (1 - alpha) / spread
    return total, 2 * alpha / total


@dataclass(frozen=True, kw_only=True, eq=False)
class GlmnetFamily(Family):
    """The elastic net at levels n·λ, with the sd(y) of whichever training set is in hand."""

    alpha: float

    def grid(self, regression):
        raise NotImplementedError

    def path(self, regression, levels):
        total, ratio = translated(self.alpha, np.sqrt(regression.yty / regression.columns.mass))
        family = elastic_net_family(ratio, {})
        return np.array([family.solve(regression, total * level) for level in levels])


@cases("glmnet_lasso", "glmnet_enet", "glmnet_ridge")
def test_glmnet_paths(case):
    options, expected = case["options"], case["expected"]
    data = load(case["data"])[: options.get("first_rows")]
    X, y, weights = data[case["x"]], data[case["y"]], data.get(options.get("weights"))
    total, ratio = translated(options["alpha"], np.sqrt(np.cov(y, aweights=weights, ddof=0)))
    factors = np.array(options.get("penalty_factor", np.ones(X.shape[1])))
    shape = {
        "l1_ratio": ratio,
        "standardize": options["standardize"],
        "penalty_factor": factors / factors.mean(),
    }
    levels = len(y) * total * np.array(options["lambdas"])
    path = cs.elastic_net_path(X, y, levels, sample_weight=weights, **shape)
    assert_close(path.coefs, expected["coef"])
    assert_close(path.intercepts, expected["intercept"])
    fit = cs.ElasticNet(levels[-1], **shape).fit(X, y, weights)
    assert_close(fit.coef_, expected["coef"][-1])
    assert fit.selected_ == (case["x"] if expected["selected"] == "all" else expected["selected"][-1])


@cases("glmnet_cv")
def test_glmnet_cross_validation(case):
    options, expected, data = case["options"], case["expected"], load(case["data"])
    n, alpha = len(data), options["alpha"]

    class Glmnet(cs.Lasso):
        def _family(self, problem, **options):
            return GlmnetFamily(alpha=alpha)

    model, unit = (cs.Lasso, 2 * n) if alpha == 1 else (Glmnet, n)
    rule = cs.CrossValidation(np.arange(n) % options["nfolds"], unit * np.array(options["lambdas"]))
    curve = model(rule).fit(data[case["x"]], data[case["y"]]).curve_
    assert_close(curve.values, expected["cv_mse"])
    assert_close(curve.errors, expected["cv_se"])
    assert_close(
        [curve.penalty_min / unit, curve.penalty_1se / unit], [expected["lambda_min"], expected["lambda_1se"]]
    )


@cases("lm_ridge")
def test_lm_ridge(case):
    data = load(case["data"])
    path = cs.ridge_path(data[case["x"]], data[case["y"]], case["options"]["lambdas"])
    assert_close(path.coefs, case["expected"]["coef"])
    assert_close(path.intercepts, case["expected"]["intercept"])


def assert_stata(model, case, key):
    names = case["expected"]["selected"] + case["options"].get("partial", [])
    for name in names:
        assert model.params_[name] == pytest.approx(case["expected"][key][name], abs=1e-6)
    assert model.selected_ == names


@pytest.mark.parametrize("post", [False, True])
@cases("lassopack_sqrt_fixed")
def test_square_root_lasso_at_fixed_penalties(case, post):
    data = load(case["data"])
    model = cs.SqrtLasso(case["options"]["lambda"], post=post, standardize=False)
    assert_stata(model.fit(data[case["x"]], data[case["y"]]), case, "post_coef" if post else "lasso_coef")


@pytest.mark.filterwarnings("ignore::causalshrink.DroppedRowsWarning")
@pytest.mark.parametrize("post", [False, True])
@cases("lassopack_kielmc_sqrt")
def test_square_root_plugin(case, post):
    options, data = case["options"], load(case["data"])
    free = options.get("partial", [])
    rule = cs.Plugin.lassopack(robust=options.get("robust", False))
    model = cs.SqrtLasso(rule, post=post, penalty_factor=dict.fromkeys(free, 0))
    model.fit(data[case["x"] + free], data[case["y"]], cluster=data.get(case.get("cluster")))
    assert_stata(model, case, "post_coef" if post else "lasso_coef")
    assert_close(model.penalty_, case["recomputed"]["lambda0"])
    assert_close(model.loadings_[: len(case["x"])], case["recomputed"]["loadings"], 1e-6)
