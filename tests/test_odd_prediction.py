"""On odd data a predictor is optimal and indifferent to units and storage, or raises one of our errors."""

import pickle

import numpy as np
import pytest
from odd_data import attempt, each_seed, numbers, pick, signal, twin
from scipy import special

import causalshrink as cs

# Each model's share of lasso, where its objective is the elastic net's.
NETS = {
    "Ridge": 0.0,
    "Lasso": 1.0,
    "ElasticNet": 0.5,
    "GroupLasso": 1.0,
    "SparseGroupLasso": 1.0,
    "LogisticLasso": 1.0,
    "LogisticRidge": 0.0,
    "LogisticElasticNet": 0.5,
}
PREDICTORS = [*NETS, "SqrtLasso", "AdaptiveLasso", "SCAD", "Lars", "Dantzig"]
PATHS = {
    "lasso_path": 1.0,
    "elastic_net_path": 0.5,
    "ridge_path": 0.0,
    "lars_path": 1.0,
    "logistic_path": 1.0,
    "group_lasso_path": 1.0,
    "sparse_group_lasso_path": 1.0,
}
RULES = {
    "AIC": lambda rng, n: cs.AIC(),
    "AICc": lambda rng, n: cs.AICc(),
    "BIC": lambda rng, n: cs.BIC(),
    "EBIC": lambda rng, n: cs.EBIC(),
    "GCV": lambda rng, n: cs.GCV(),
    "LeaveOneOut": lambda rng, n: cs.LeaveOneOut(),
    "Plugin": lambda rng, n: cs.Plugin(),
    "Holdout": lambda rng, n: cs.Holdout(),
    "Rotation": lambda rng, n: cs.Rotation(),
    "CrossValidation": lambda rng, n: cs.CrossValidation(rng.integers(0, 3, n), choice="1se"),
    "GroupedFolds": lambda rng, n: cs.CrossValidation(cs.GroupedFolds(rng.integers(0, 4, n), 3)),
    "RollingOrigin": lambda rng, n: cs.CrossValidation(cs.RollingOrigin(2, rng.integers(0, 6, n))),
}


def training(rng, arguments, logit=False):
    """X, y and the weights, by role."""
    data = {role: arguments[role] for role in ("controls", "outcome", "weights") if role in arguments}
    if logit:
        index = signal(data["controls"])
        data["outcome"] = index + rng.normal(size=len(index)) * pick(rng, [0, 1, 9]) > pick(rng, [0, 2])
    return data


def fitted(model, data, cluster=None):
    return attempt(model.fit, data["controls"], data["outcome"], data.get("weights"), cluster)


class Optimality:
    """The loss's slopes at a fit, for columns of unit variance, in extended precision."""

    def __init__(self, data, coef, intercept, logit=False, test_rows=()):
        rows = np.setdiff1d(twin(data).rows, test_rows)
        x, y = (numbers(data[role])[rows].astype(np.longdouble) for role in ("controls", "outcome"))
        weights = (
            data["weights"][rows] / data["weights"][rows].mean() if "weights" in data else np.ones(len(y))
        )
        self.mass, index = weights.sum(), x @ coef + intercept
        self.rounding = 1e-13 * (np.abs(x) @ np.abs(coef) + np.abs(y)).max()
        residuals = y - (special.expit(index) if logit else index)
        x, y = (each - each[0] - np.average(each - each[0], 0, weights) for each in (x, y))
        sd = np.sqrt(weights @ x**2 / self.mass)
        self.b, self.slopes = coef * sd, 2 * (weights * residuals) @ (x / np.where(sd > 0, sd, 1))
        self.sd, self.sigma = sd, np.sqrt(weights @ residuals**2 / self.mass)
        self.slack = self.mass * (1e-6 * np.sqrt(weights @ y**2 / self.mass) + self.rounding)
        self.intercept_slope = abs(weights @ residuals)
        assert not coef[sd == 0].any()

    def check(self, bounds, level=0.0, tolerance=0.0):
        """The conditions for an absolute penalty with slopes `bounds`, and a squared one of `level`."""
        assert self.intercept_slope <= self.slack + tolerance * (np.min(bounds) + np.min(level))
        slopes = self.slopes - 2 * level * self.b
        gaps = np.where(self.b == 0, np.abs(slopes) - bounds, np.abs(slopes - bounds * np.sign(self.b)))
        assert np.all(gaps <= self.slack + tolerance * bounds), (
            f"not optimal by {gaps.max() / self.slack:.3g}"
        )


def check_optimal(model, data):
    name, level = type(model).__name__, model.penalty_
    test_rows = () if model.test_ is None else model.test_.rows
    at = Optimality(data, model.coef_, model.intercept_, name.startswith("Logistic"), test_rows)
    if model.loadings_ is not None:
        level = level * np.where(at.sd > 0, model.loadings_, 0) / np.where(at.sd > 0, at.sd, 1)
    if name in NETS:
        at.check(level * NETS[name], level * (1 - NETS[name]))
    elif name == "SqrtLasso":
        at.check(2 * at.sigma * level)
    elif name == "SCAD":
        at.check(np.clip((model.a * level - 2 * at.mass * np.abs(at.b)) / (model.a - 1), 0, level))
    elif name == "AdaptiveLasso":
        at.check(level / np.maximum(np.abs(model.pilot_coef_ * at.sd), 1e-300))
    else:
        assert np.all(np.abs(at.slopes) <= level + at.slack)


@pytest.mark.parametrize("name", PREDICTORS)
def test_predictors_are_optimal(name):
    def check(rng, arguments):
        data = training(rng, arguments, name.startswith("Logistic"))
        model = getattr(cs, name)(pick(rng, [cs.CrossValidation(2), "bic", "auto", 1.0]))
        if fitted(model, data) is None:
            return False
        check_optimal(model, data)
        rows, x = twin(data).rows, numbers(data["controls"])
        linear = getattr(pickle.loads(pickle.dumps(model)), "decision_function", model.predict)
        gaps = attempt(linear, data["controls"]) - x @ model.coef_ - model.intercept_
        assert np.all(
            np.abs(gaps[rows]) <= 1e-12 * (np.abs(x[rows]) @ np.abs(model.coef_) + abs(model.intercept_))
        )
        assert "nan" not in model.summary()
        score = attempt(model.score, data["controls"], data["outcome"], data.get("weights"))
        assert -np.inf < score <= 1
        return True

    each_seed(check)


@pytest.mark.parametrize("name", RULES)
def test_rules_ignore_units_and_storage(name):
    def check(rng, arguments):
        data = training(rng, arguments)
        n, kind = len(data["outcome"]), {"GCV": cs.Ridge, "Plugin": cs.Lasso}.get(name)
        rule, kind = RULES[name](rng, n), kind or pick(rng, [cs.Ridge, cs.Lasso])
        cluster = arguments["cluster"] if "cluster" in arguments and rng.random() < 0.5 else None
        if (model := fitted(kind(rule), data, cluster)) is None:
            return False
        check_optimal(model, data)
        tidy = twin(data)
        if len(tidy.rows) < 20:
            return True  # On so few rows, penalties tie and rounding decides between them.
        # Rules may hold a label for each row given, so the unusable rows stay, as missing values.
        padded = {role: np.full((n, *each.shape[1:]), np.nan) for role, each in tidy.arguments.items()}
        for role, each in tidy.arguments.items():
            padded[role][tidy.rows] = each
        other, x = fitted(kind(rule), padded, cluster), tidy.arguments["controls"]
        coef = model.coef_ * tidy.units["controls"] / tidy.units["outcome"]
        np.testing.assert_allclose(x @ coef, x @ other.coef_, atol=1e-4)
        return True

    each_seed(check)


@pytest.mark.parametrize("name", PATHS)
def test_paths_are_optimal(name):
    def check(rng, arguments):
        data, options = training(rng, arguments, name == "logistic_path"), {}
        if name == "lars_path":
            options["method"] = "lasso"
        X, y = data["controls"], data["outcome"]
        if (path := attempt(getattr(cs, name), X, y, sample_weight=data.get("weights"), **options)) is None:
            return False
        for k in (0, len(path.penalties) // 2, -1):
            at = Optimality(data, path.coefs[k], path.intercepts[k], name == "logistic_path")
            level = path.penalties[k]
            at.check(level * PATHS[name], level * (1 - PATHS[name]), tolerance=2e-3)
        assert np.isfinite(attempt(path.predict, X)[twin(data).rows]).all()
        assert np.isfinite(path.to_frame()).all(axis=None) and "nan" not in repr(path)
        return True

    each_seed(check)


def test_groups_are_optimal():
    def check(rng, arguments):
        data = training(rng, arguments)
        groups = rng.integers(0, 3, data["controls"].shape[1])
        if (model := fitted(cs.GroupLasso("bic", groups=groups), data)) is None:
            return False
        at = Optimality(data, model.coef_, model.intercept_)
        for members in (groups == each for each in set(groups)):
            b, slopes, bound = at.b[members], at.slopes[members], model.penalty_ * np.sqrt(members.sum())
            gap = (
                np.linalg.norm(slopes - bound * b / np.linalg.norm(b))
                if b.any()
                else np.linalg.norm(slopes) - bound
            )
            assert gap <= at.slack * np.sqrt(members.sum())
        return True

    each_seed(check)


def test_compare_equals_fits_on_each_training_set():
    def check(rng, arguments):
        data = training(rng, arguments)
        X, y, weights = data["controls"], data["outcome"], data.get("weights")
        folds, models = rng.integers(0, 2, len(y)), {"ridge": cs.Ridge(3.0), "lasso": cs.Lasso("bic")}
        if (found := attempt(cs.compare, X, y, models, folds=folds, sample_weight=weights)) is None:
            return False
        assert not found.table.isna().any(axis=None) and found.best in models and found.summary()
        tidy = twin(data)
        train, (x, outcome) = (
            folds[tidy.rows] == 0,
            (tidy.arguments[role] for role in ("controls", "outcome")),
        )
        weights = tidy.arguments.get("weights", np.ones(len(x)))[train]
        if train.sum() > 1:
            model = fitted(
                cs.Ridge(3.0), {"controls": x[train], "outcome": outcome[train], "weights": weights}
            )
            errors = np.abs(outcome - model.predict(x))[~train]
            reported = np.sqrt(found.losses["ridge"][~train]) / tidy.units["outcome"]
            np.testing.assert_allclose(reported, errors, rtol=1e-5, atol=1e-5)
        return True

    each_seed(check)


def test_ridge_analysis_equals_its_formulas():
    def check(rng, arguments):
        data = {role: arguments[role] for role in ("controls", "outcome")}
        model = fitted(cs.Ridge(2.0), data)
        if model is None or (analysis := attempt(model.analyze, *data.values())) is None:
            return False
        tidy = twin(data)
        x, units = tidy.arguments["controls"], np.outer(*[tidy.units["controls"]] * 2)
        inverse = np.linalg.inv(x.T @ x + 2 * np.eye(x.shape[1])) * np.outer(*[x.any(axis=0)] * 2)
        for found, expected in (
            (analysis.posterior_cov(), inverse),
            (analysis.cov_params(), inverse @ x.T @ x @ inverse),
        ):
            np.testing.assert_allclose(found * units, analysis.sigma2 * expected, atol=1e-6 * analysis.sigma2)
        assert np.isfinite(analysis.credible_intervals()).all(axis=None)
        assert np.isfinite(analysis.bias(model.coef_)).all()
        return True

    each_seed(check)


def test_bias_variance_without_noise_is_the_squared_error():
    def check(rng, arguments):
        X, truth = arguments["controls"], numbers(arguments["outcome"])
        parts = attempt(cs.bias_variance, cs.Ridge(1.0), X, truth, noise=0, replications=2)
        if parts is None:
            return False
        expected = np.mean((cs.Ridge(1.0).fit(X, truth).predict(X) - truth) ** 2)
        np.testing.assert_allclose(parts.iloc[0], [0, expected, 0, expected], equal_nan=False)
        return True

    each_seed(check)
