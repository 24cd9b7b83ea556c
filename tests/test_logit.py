import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from reference import assert_close, cases, load
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import causalshrink as cs
from causalshrink.simulate import correlated_normals
from causalshrink.solvers import logit, logit_kernel


def draw(n=200, p=12, correlation=0.5, strength=1.0, seed=0):
    rng = np.random.default_rng(seed)
    X = correlated_normals(n, p, correlation, rng)
    y = rng.random(n) < special.expit(strength * (X[:, 0] - X[:, 3] + 0.5 * X[:, 5]) - 0.5)
    return X * rng.uniform(0.5, 20, p) + 3, y


def violation(X, y, path, l1_ratio=1.0, weights=None):
    """The worst failure of an optimality condition, as a share of the level's largest penalty slope."""
    X = X.toarray() if sparse.issparse(X) else X
    w = np.ones(len(y)) if weights is None else weights / weights.mean()
    centred = X - w @ X / len(y)
    sd = np.sqrt(w @ centred**2 / len(y))
    residuals = w[:, None] * (y[:, None] - special.expit(X @ path.coefs.T + path.intercepts))
    gradients, u = 2 * (centred.T @ residuals).T / sd / path.penalties[:, None], path.coefs * sd
    slopes = l1_ratio * np.sign(u) + 2 * (1 - l1_ratio) * u
    failures = np.where(u != 0, np.abs(gradients - slopes), np.abs(gradients) - l1_ratio).max(axis=1)
    failures = np.maximum(failures, np.abs(2 * residuals.sum(axis=0)) / path.penalties)
    return np.max(failures / np.maximum(np.abs(slopes).max(axis=1), l1_ratio))


@pytest.mark.parametrize("l1_ratio", [1.0, 0.3, 0.0])
@pytest.mark.parametrize(
    "design",
    [{}, {"n": 60, "p": 300}, {"correlation": 0.99, "p": 40}, {"strength": 1e6}, {"n": 9000, "p": 50}],
    ids=str,
)
def test_paths_meet_the_optimality_conditions(design, l1_ratio):
    X, y = draw(**design)
    weights = np.random.default_rng(1).uniform(0.2, 5, len(y))
    path = cs.logistic_path(X, y, l1_ratio=l1_ratio, sample_weight=weights)
    assert violation(X, y, path, l1_ratio, weights) < 1e-3
    exact = cs.logistic_path(X, y, path.penalties[[99, 5, 50]], l1_ratio=l1_ratio, sample_weight=weights)
    assert violation(X, y, exact, l1_ratio, weights) < 1e-7


@pytest.mark.parametrize(("n", "p"), [(300, 40), (2500, 1200)])
def test_sparse_paths_meet_the_optimality_conditions(n, p):
    rng = np.random.default_rng(0)
    X = sparse.random_array((n, p), density=12 / p, rng=rng, format="csr")
    y = rng.random(n) < special.expit(X @ rng.normal(size=p))
    weights = rng.uniform(0.5, 2, n)
    path = cs.logistic_path(X, y, sample_weight=weights)
    assert violation(X, y, path, weights=weights) < 1e-3
    assert violation(X, y, cs.logistic_path(X, y, path.penalties[40], l1_ratio=0.5), 0.5) < 1e-7


@pytest.mark.parametrize("l1_ratio", [1.0, 0.3, 0.0])
@pytest.mark.parametrize("p", [10, 43, 400])
def test_tall_paths_take_few_passes_and_no_step_in_double_precision(p, l1_ratio, monkeypatch):
    X, y = draw(12_000, p, correlation=0.9)
    # Sorted rows make the partial sums of a gradient as large as they can be.
    X, y, passes, survey = X[np.argsort(y)], np.sort(y), [], logit_kernel.survey
    monkeypatch.setattr(logit_kernel, "survey", lambda *task: passes.append(1) or survey(*task))
    monkeypatch.setattr(logit.Logit, "_step", lambda *_: pytest.fail("A slow step was needed."))
    assert violation(X, y, cs.logistic_path(X, y, l1_ratio=l1_ratio), l1_ratio) < 1e-3
    assert 50 < len(passes) < 250


def test_tall_paths_are_checked_again_where_rounding_nears_the_penalty():
    X, y = draw(20_000, 20)
    levels = cs.logistic_path(X, y).penalties[0] * np.geomspace(1, 1e-7, 100)
    assert violation(X, y, cs.logistic_path(X, y, levels)) < 1e-3


@pytest.mark.parametrize(("seed", "n", "p", "strength"), [(1, 150, 200, 3), (11, 80, 500, 20)])
def test_short_principal_components_do_not_loosen_a_ridge_path(seed, n, p, strength):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) / 100 + rng.normal(size=(n, 1))
    y, weights = strength * X[:, 0] > rng.logistic(size=n), rng.lognormal(0, 3, n)
    assert violation(X, y, cs.logistic_path(X, y, l1_ratio=0, sample_weight=weights), 0, weights) < 1e-3


@pytest.mark.parametrize("n", [8000, 100_000])
@pytest.mark.parametrize("seed", [0, 3])
def test_exact_fits_converge_on_many_equal_rows(seed, n):
    rng = np.random.default_rng(seed)
    group = rng.integers(20, size=n)
    X, y = np.eye(20)[group], (group == 0) & (rng.random(n) < 0.9)
    assert violation(X, y, cs.logistic_path(X, y, cs.logistic_path(X, y).penalties[::5])) < 1e-7


def test_spare_columns_go_once_quick_steps_have_failed(monkeypatch):
    rng, widths, measure = np.random.default_rng(0), [], logit._Curvature.__init__
    X, y = np.exp(rng.normal(size=(4000, 280)) / 5 + 2 * rng.normal(size=(4000, 1))), np.arange(4000) < 4

    def watched(model, design, *rest):
        widths.append(design.shape[1])
        measure(model, design, *rest)

    monkeypatch.setattr(logit._Curvature, "__init__", watched)
    assert violation(X, y, cs.logistic_path(X, y)) < 1e-3
    assert np.median(widths) < 200


def test_a_tall_path_needs_no_copy_past_the_size_limit(monkeypatch):
    X, y = draw(20_000, 20)
    monkeypatch.setenv("CAUSALSHRINK_MAX_GB", "0.002")
    assert violation(X, y, cs.logistic_path(X, y)) < 1e-3


@pytest.mark.parametrize("n", [200, 30_000])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.0])
def test_paths_survive_what_single_precision_cannot_hold(l1_ratio, n):
    X, y = draw(n)
    X = np.column_stack([X, X[:, 0], X[:, 1] + 1e-9 * X[:, 2]])
    weights, units = np.where(np.arange(n) % 7, 1.0, 1e-100), np.geomspace(1e-50, 1e50, 14)
    path = cs.logistic_path(X * units, y, l1_ratio=l1_ratio, sample_weight=weights)
    assert violation(X * units, y, path, l1_ratio, weights) < 1e-3


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5])
def test_rare_classes_with_uneven_weights_are_solved_far_down_the_path(l1_ratio):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X, weights = rng.normal(size=(40, 3)), np.exp(2 * rng.normal(size=40))
        y = X.sum(axis=1) > np.quantile(X.sum(axis=1), 0.9)
        path = cs.logistic_path(X, y, [1.0, 0.001], l1_ratio=l1_ratio, sample_weight=weights)
        assert violation(X, y, path, l1_ratio, weights) < 1e-6


def test_a_ridge_path_keeps_short_columns_beside_long_ones():
    X, y = draw()
    X *= np.geomspace(1e-8, 1e8, 12)
    path = cs.logistic_path(X, y, l1_ratio=0, standardize=False)
    exact = cs.logistic_path(X, y, path.penalties[99], l1_ratio=0, standardize=False)
    assert_close(path.coefs[99] * X.std(axis=0), exact.coefs[0] * X.std(axis=0), 1e-2)


def test_sparse_equals_dense_and_units_do_not_matter():
    X, y = draw()
    X[X < 3] = 0
    fit, units = cs.LogisticLasso(5).fit(X, y), np.geomspace(1e-12, 1e12, 12)
    assert_close(cs.LogisticLasso(5).fit(sparse.csr_array(X), y).coef_, fit.coef_)
    assert_close(cs.LogisticLasso(5).fit((X + 100) * units, y).coef_ * units, fit.coef_)


def test_the_elastic_net_agrees_with_a_convex_solver():
    import cvxpy as cp

    (X, y), b, a = draw(), cp.Variable(12), cp.Variable()
    deviance = 2 * cp.sum(cp.logistic(cp.multiply(1 - 2.0 * y, X @ b + a)))
    cp.Problem(cp.Minimize(deviance + 100 * (0.7 * cp.norm1(b) + 0.3 * cp.sum_squares(b)))).solve()
    ours = cs.LogisticElasticNet(100, l1_ratio=0.7, standardize=False).fit(X, y)
    # The interior-point solver is accurate to about this much.
    assert_close(ours.coef_, b.value, 1e-4)


@pytest.mark.parametrize("p", [12, 250])
def test_ridge_agrees_with_scikit_learn(p):
    X, y = draw(p=p)
    theirs = LogisticRegression(alpha=30, solver="newton-cholesky", tol=1e-13).fit(X, y)
    ours = cs.LogisticRidge(30, standardize=False).fit(X, y)
    assert_close(ours.predict_proba(X), theirs.predict_proba(X))


def test_no_penalty_is_maximum_likelihood_even_with_a_duplicate_column():
    X, y = draw()
    theirs = sm.Logit(y, sm.add_constant(X)).fit(disp=False)
    doubled = np.column_stack([X, X[:, 0]])
    assert_close(cs.LogisticLasso(0).fit(doubled, y).predict_proba(doubled)[:, 1], theirs.predict())


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_no_penalty_with_more_columns_than_rows_fits_every_label(l1_ratio):
    X, y = draw(n=40, p=300)
    path = cs.logistic_path(X, y, [1.0, 0.0], l1_ratio=l1_ratio)
    assert_close(special.expit(path.predict(X)[:, 1]), y)


def test_an_unpenalised_column_that_separates_leaves_the_others_out():
    X = draw()[0]
    with pytest.warns(cs.TuningWarning, match="separate"):
        fit = cs.LogisticLasso(cs.CrossValidation(2), penalty_factor={"x1": 0}).fit(X, X[:, 1] > 3)
    assert fit.selected_ == ["x1"]


def test_separation_without_a_penalty_warns_and_classifies():
    X, y = draw(strength=1e6)
    with pytest.warns(cs.TuningWarning, match="separate"):
        fit = cs.LogisticLasso(0).fit(X, y)
    assert np.array_equal(fit.predict(X), y)


def test_cross_validation_scores_held_out_deviance():
    (X, y), folds = draw(), np.arange(200) % 4
    curve = cs.LogisticLasso(cs.CrossValidation(folds, grid=[20, 4])).fit(X, y).curve_
    total = 0
    for k in range(4):
        model = cs.LogisticLasso(3).fit(X[folds != k], y[folds != k])
        total -= 2 * model.predict_log_proba(X[folds == k])[np.arange(50), y[folds == k] * 1].sum()
    assert curve.values[1] == pytest.approx(total / 200, rel=1e-4)


@cases("glmnet_logit")
def test_glmnet(case):
    frame = load(case["data"])
    levels = 2 * len(frame) * np.array(case["options"]["lambdas"])
    path = cs.logistic_path(frame[case["x"]], frame[case["y"]], levels)
    assert_close(path.coefs, case["expected"]["coef"])
    assert_close(path.intercepts, case["expected"]["intercept"])


@cases("hdm_logit")
def test_hdm(case):
    frame, post, expected = load(case["data"]), case["options"]["post"], case["expected"]
    fit = cs.LogisticLasso(cs.Plugin.hdm(), post=post).fit(frame[case["x"]], frame[case["y"]])
    assert fit.selected_ == expected["selected"]
    assert fit.penalty_ / 4 == pytest.approx(expected["lambda0"])
    # hdm's plain lasso stops at glmnet's default tolerance.
    assert_close(
        [fit.intercept_, *fit.coef_], [expected["intercept"], *expected["coef"]], 1e-8 if post else 1e-3
    )


def test_the_plugin_rule_finds_signal_for_a_rare_class_and_ignores_noise():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 100))
    y = rng.random(5000) < special.expit(0.7 * X[:, 0] - 4.2)
    assert cs.LogisticLasso("plugin").fit(X, y).selected_ == ["x0"]


def test_text_labels_formulas_and_missing_rows():
    X, y = draw()
    frame = pd.DataFrame(X[:, :2], columns=["a", "b"]).assign(vote=np.where(y, "yes", "no"))
    frame.loc[0, "vote"] = None
    with pytest.warns(cs.DroppedRowsWarning):
        fit = pickle.loads(pickle.dumps(cs.LogisticElasticNet(2.0, formula="vote ~ .").fit(frame)))
    direct = cs.LogisticElasticNet(2.0).fit(X[1:, :2], y[1:])
    assert_close(fit.coef_, direct.coef_)
    assert fit.score(frame[1:]) == direct.score(X[1:, :2], y[1:])
    assert "yes against no" in fit.summary()


@pytest.mark.parametrize(
    ("y", "penalty", "message"),
    [
        (np.arange(200) % 3, 1, "binary"),
        (np.ones(200), 1, "one class"),
        (np.linspace(0, 1, 200), 1, "continuous"),
        (np.arange(200) % 2, "plugin", "for the lasso"),
    ],
)
def test_bad_input_is_refused(y, penalty, message):
    with pytest.raises(cs.InputError, match=message):
        cs.LogisticRidge(penalty).fit(draw()[0], y)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [cs.LogisticLasso(), cs.LogisticRidge(), cs.LogisticElasticNet()], ids=repr)
def test_scikit_learn_protocol(model):
    check_estimator(model.set_params(penalty=cs.CrossValidation(folds=2)))
    search = GridSearchCV(
        make_pipeline(StandardScaler(), model), {f"{type(model).__name__.lower()}__penalty": [5, 1e6]}, cv=3
    )
    assert search.fit(*draw()).best_index_ == 0


def test_bic_uses_the_binomial_deviance():
    X, y = draw()
    fit = cs.LogisticLasso(cs.BIC([20])).fit(X, y)
    deviance = -2 * fit.predict_log_proba(X)[np.arange(200), y * 1].sum()
    assert fit.curve_.values[0] == pytest.approx(deviance + np.log(200) * (len(fit.selected_) + 1), rel=1e-4)
