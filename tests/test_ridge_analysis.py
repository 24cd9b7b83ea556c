"""Ridge's degrees of freedom, sampling distribution and posterior, and the bias–variance decomposition."""

import numpy as np
import pytest
from reference import assert_close
from sklearn.linear_model import LinearRegression

import causalshrink as cs


@pytest.mark.parametrize("p", [4, 30])
def test_moments_are_those_of_the_linear_map_from_outcomes_to_coefficients(p):
    rng = np.random.default_rng(0)
    X, y, weights, beta = (
        rng.normal(2, 3, (15, p)),
        rng.normal(size=15),
        rng.uniform(1, 3, 15),
        rng.normal(size=p),
    )
    weights /= weights.mean()
    model = cs.Ridge(7, penalty_factor=np.append(0, rng.uniform(1, 2, p - 1)))
    columns = [(model.fit(X, unit, weights).coef_, model.predict(X)) for unit in np.eye(15)]
    linear, hat = (np.column_stack(part) for part in zip(*columns, strict=True))
    analysis = model.fit(X, y, weights).analyze(X, y, weights)
    assert_close([model.df_, analysis.df], [np.trace(hat) - 1] * 2)
    assert_close(
        analysis.sigma2, weights @ (y - hat @ y) ** 2 / (15 - 2 * np.trace(hat) + np.trace(hat @ hat))
    )
    assert_close(analysis.cov_params(), analysis.sigma2 * (linear / weights) @ linear.T)
    assert_close(analysis.bias(beta), linear @ X @ beta - beta)


def test_posterior_is_the_gaussian_conditional():
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(12, 20)) * rng.uniform(1, 5, 20), rng.normal(size=12)
    Z, prior = X - X.mean(axis=0), np.diag(2 / (5 * X.var(axis=0)))
    gain = prior @ Z.T @ np.linalg.inv(Z @ prior @ Z.T + 2 * np.eye(12))
    covariance, analysis = prior - gain @ Z @ prior, cs.Ridge(5).fit(X, y).analyze(X, y, sigma2=2)
    assert_close(analysis.posterior_cov(), covariance)
    margin = 1.6448536269514722 * np.sqrt(np.diag(covariance))
    assert_close(analysis.credible_intervals(0.1).T, [gain @ y - margin, gain @ y + margin])


def test_analysis_refuses_what_the_data_cannot_give():
    X, y = np.random.default_rng(2).normal(size=(6, 5)), np.arange(6.0)
    with pytest.raises(cs.InputError, match="give sigma2"):
        cs.Ridge(0).fit(X, y).analyze(X, y)
    with pytest.raises(cs.IdentificationError, match="improper"):
        cs.Ridge(0).fit(X[:, [0, 0]], y).analyze(X[:, [0, 0]], y)
    with pytest.raises(cs.InputError, match="cluster="):
        cs.Ridge(1).fit(X, y, cluster=y // 2).analyze(X, y)


def test_simulated_decomposition_approaches_ridges_exact_one():
    X, beta = cs.simulate.correlated_normals(30, 10), np.full(10, 0.5)
    parts = cs.bias_variance(cs.Ridge(), X, X @ beta, noise=2, penalties=[1, 60], replications=600)
    for level in parts.index:
        exact, gram = cs.Ridge(level).fit(X, X @ beta).analyze(X, X @ beta, sigma2=4), np.cov(X.T, ddof=0)
        variance, bias = 4 / 30 + np.trace(exact.cov_params() @ gram), exact.bias(beta)
        assert parts.variance[level] == pytest.approx(variance, rel=0.1)
        assert parts.squared_bias[level] == pytest.approx(bias @ gram @ bias, rel=0.1, abs=0.01)
    assert_close(parts.error, 4 + parts.squared_bias + parts.variance)


def test_decomposition_with_random_rows_and_any_regressor():
    models = {"theirs": LinearRegression(), "ours": "ols"}
    parts = cs.bias_variance(
        models,
        lambda rng: rng.normal(size=(20, 3)),
        lambda X: X[:, 0],
        X_test=np.zeros((1, 3)),
        replications=400,
    )
    assert_close(parts.loc["ours"], parts.loc["theirs"])
    # The variance of the intercept with k Gaussian regressors is (1 + k/(n − k − 2))/n.
    assert parts.variance["ours"] == pytest.approx((1 + 3 / 15) / 20, rel=0.2)
    with pytest.raises(cs.InputError, match="For coefficients"):
        cs.bias_variance("ols", np.eye(4, 2), [1, 1])
