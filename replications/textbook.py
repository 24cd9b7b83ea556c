"""Five small examples of shrinkage whose answers are known in closed form.

Each row sets the exact value beside the one that the library computes or simulates.
"""

import numpy as np
import pandas as pd

import causalshrink as cs


def die(replications):
    """Forecast a roll of a die by guessing 4, by the mean of ten rolls, and by the average of the two."""
    rolls = np.random.default_rng(0).integers(1, 7, (100 * replications, 10))
    mean = rolls.mean(axis=1, keepdims=True)
    forecasts = {
        "Guess 4": (4, 19 / 6),
        "Mean of ten rolls": (mean, 77 / 24),
        "Their average": (2 + mean / 2, 293 / 96),
    }
    for name, (forecast, exact) in forecasts.items():
        yield name, exact, np.mean((np.arange(1, 7) - forecast) ** 2)


def one_dummy(ones=10, zeros=30):
    """Take a known intercept off y: ridge shrinks by N₁/(N₁ + λ), and the lasso thresholds at λ/(2N₁)."""
    dummy = np.repeat([1.0, 0.0], [ones, zeros])
    excess = 1.5 * dummy + np.random.default_rng(1).normal(size=len(dummy))
    gap = excess[dummy == 1].mean()
    for name, model, exact in [
        ("Least squares", cs.Ridge(0), gap),
        ("Ridge, penalty 10", cs.Ridge(10), gap * ones / (ones + 10)),
        ("Lasso, penalty 10", cs.Lasso(10), max(gap - 10 / (2 * ones), 0)),
        ("Lasso, penalty 50", cs.Lasso(50), max(gap - 50 / (2 * ones), 0)),
    ]:
        yield name, exact, through_origin(model, dummy[:, None], excess)[0]


def through_origin(model, X, y):
    """The coefficients without an intercept or standardising.

    Adding each row's mirror image makes the fitted intercept zero. It also doubles the RSS, so the
    penalty is doubled to match.
    """
    model.set_params(penalty=2 * model.penalty, standardize=False)
    return model.fit(np.vstack([X, -X]), np.concatenate([y, -y])).coef_


def collinear(n=20, penalty=5):
    """Ridge splits a duplicated regressor's coefficient evenly, and identifies nothing new."""
    s, noise = np.random.default_rng(2).normal(size=(2, n))
    y, twice = 3 + 2 * s + noise, np.column_stack([s, s])
    exact = s @ y / (2 * s @ s + penalty)
    for k, coef in enumerate(through_origin(cs.Ridge(penalty), twice, y), 1):
        yield f"Duplicated regressor, copy {k}", exact, coef
    both = through_origin(cs.Ridge(penalty), np.ones((n, 2)), y)
    yield "Everyone treated, intercept penalised: effect", n * y.mean() / (2 * n + penalty), both[1]
    free = cs.Ridge(penalty).fit(np.ones((n, 1)), y)
    yield "Everyone treated, intercept free: effect", 0.0, free.coef_[0]
    yield "Everyone treated, intercept free: intercept", y.mean(), free.intercept_


def almost_collinear(replications, n=20):
    """The mean squared error of the first of two coefficients, whose regressors correlate at about 0.999."""
    generator, beta = np.random.default_rng(3), np.ones(2)
    X = cs.simulate.correlated_normals(n, 2, 0.999, generator)
    penalties = {"Least squares": 0, "Ridge, penalty 1": 1}
    draws = X @ beta + generator.normal(size=(replications, n))
    estimates = np.array([cs.ridge_path(X, y, list(penalties.values())).coefs[:, 0] for y in draws])
    for (name, penalty), simulated in zip(penalties.items(), estimates.T, strict=True):
        ridge = cs.Ridge(penalty).fit(X, draws[0]).analyze(X, draws[0], sigma2=1)
        yield (
            name,
            ridge.bias(beta).iloc[0] ** 2 + ridge.cov_params().iloc[0, 0],
            np.mean((simulated - 1) ** 2),
        )


def trade_off(replications, n=50, p=30):
    """Ridge's forecast error over the penalty, at the training rows and with unit noise."""
    X = cs.simulate.correlated_normals(n, p, 0.5, 4)
    beta, gram = np.random.default_rng(5).normal(0, 0.2, p), np.cov(X.T, ddof=0)
    penalties = [0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000]
    curve = cs.bias_variance(cs.Ridge(), X, X @ beta, penalties=penalties, replications=replications)
    for penalty, parts in curve.iterrows():
        ridge = cs.Ridge(penalty).fit(X, X @ beta).analyze(X, X @ beta, sigma2=1)
        bias = ridge.bias(beta).to_numpy()
        exact = 1 + bias @ gram @ bias + 1 / n + np.sum(ridge.cov_params().to_numpy() * gram)
        yield {
            "quantity": f"Penalty {penalty:g}",
            "exact": exact,
            "ours": parts.error,
            "penalty": penalty,
            **parts[["squared_bias", "variance"]],
        }


def run(full=False):
    replications = 10_000 if full else 1000
    examples = {
        "Forecasting a die: mean squared error": die(replications),
        "One dummy with a known intercept: coefficient": one_dummy(),
        "Perfect collinearity: ridge coefficients": collinear(),
        "Almost collinear regressors: mean squared error": almost_collinear(replications),
    }
    records = [
        {"example": title, "quantity": name, "exact": exact, "ours": ours}
        for title, rows in examples.items()
        for name, exact, ours in rows
    ]
    records += [
        {"example": "Bias against variance: forecast error", **row} for row in trade_off(replications)
    ]
    frame = pd.DataFrame(records)
    panels = {
        title: {
            row.quantity: {"Exact": cs.published(row.exact), "Ours": cs.published(row.ours)}
            for row in rows.itertuples()
        }
        for title, rows in frame.groupby("example", sort=False)
    }
    notes = f"Coefficients are computed; errors are simulated, with {replications:,} replications or more."
    table = cs.table(
        panels=panels,
        layout="rows",
        digits=4,
        numbers=False,
        caption="Shrinkage in textbook examples",
        auto_notes=False,
        notes=notes,
    )
    return table, frame


def figure(frame):
    import matplotlib.pyplot as plt

    curve = frame.dropna(subset="penalty")
    fig, ax = plt.subplots(figsize=(5.5, 3.5), layout="constrained")
    ax.plot(curve.penalty, curve.squared_bias, label="Squared bias")
    ax.plot(curve.penalty, curve.variance, label="Variance")
    ax.plot(curve.penalty, curve.ours - 1, color="black", label="Their sum")
    ax.plot(curve.penalty, curve.exact - 1, "o", color="black", markersize=3, label="Exact sum")
    ax.set(xscale="log", xlabel="Ridge penalty λ", ylabel="Forecast error beyond the noise")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False)
    return fig


if __name__ == "__main__":
    print(run()[0])
