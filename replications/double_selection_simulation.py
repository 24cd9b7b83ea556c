"""Single against double selection, in the design of Belloni, Chernozhukov and Hansen (2014).

There are 100 rows and 200 controls. A lasso of the outcome alone drops controls that mainly predict
the treatment, so its studentised estimate is far from standard normal. Double selection's is close.
"""

import numpy as np
import pandas as pd

import causalshrink as cs


def single_selection(outcome, treatment, controls):
    """One lasso of the outcome, with the treatment unpenalised, then least squares with robust errors."""
    factors = np.append(0, np.ones(controls.shape[1]))
    lasso = cs.Lasso("plugin", penalty_factor=factors).fit(np.column_stack([treatment, controls]), outcome)
    chosen = controls[:, lasso.coef_[1:] != 0]
    fit = cs.ols(outcome=outcome, treatment=treatment, controls=chosen if chosen.size else None, vcov="HC1")
    return fit, chosen.shape[1]


def double_selection(**arguments):
    fit = cs.double_selection(**arguments)
    return fit, len(fit.selected)


ESTIMATORS = {"Single selection": single_selection, "Double selection": double_selection}


def replicate(seed):
    draw = cs.simulate.many_controls("bch", random_state=seed)
    for name, estimator in ESTIMATORS.items():
        fit, selected = estimator(**draw.arguments)
        error, (low, high) = fit.params.iloc[0] - draw.effect, fit.conf_int().iloc[0]
        yield {
            "replication": seed,
            "estimator": name,
            "error": error,
            "studentised": error / fit.bse.iloc[0],
            "covered": low <= draw.effect <= high,
            "selected": selected,
        }


def run(full=False):
    replications = 5000 if full else 300
    frame = pd.DataFrame([record for seed in range(replications) for record in replicate(seed)])
    groups = frame.groupby("estimator", sort=False)
    statistics = {
        "Root mean squared error": groups.error.agg(lambda errors: np.sqrt(np.mean(errors**2))),
        "Studentised estimate: mean": groups.studentised.mean(),
        "Studentised estimate: standard deviation": groups.studentised.std(),
        "Coverage of the 95% interval": groups.covered.mean(),
        "Controls selected": groups.selected.mean(),
    }
    table = cs.table(
        {name: cs.published(errors.mean(), errors.sem(), name="Bias") for name, errors in groups.error},
        rows={label: values.to_dict() for label, values in statistics.items()},
        digits=3,
        numbers=False,
        caption="Single and double selection",
        auto_notes=False,
        notes=f"{replications:,} replications with 100 rows, 200 controls and a true effect of 0.5. The "
        "simulation's standard error is in parentheses.",
    )
    return table, frame


def figure(frame):
    import matplotlib.pyplot as plt

    fig, axes = plt.subplots(1, 2, figsize=(8, 3), sharex=True, sharey=True, layout="constrained")
    edges = np.arange(np.floor(frame.studentised.min()), frame.studentised.max() + 0.4, 0.4)
    grid = np.linspace(edges[0], edges[-1], 300)
    for ax, (name, rows) in zip(axes, frame.groupby("estimator", sort=False), strict=True):
        ax.hist(rows.studentised, edges, density=True, color="0.75")
        ax.plot(grid, np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi), color="black", label="Standard normal")
        ax.set(
            title=f"{name}: {rows.covered.mean():.0%} coverage", xlabel="(estimate − truth) / standard error"
        )
        ax.spines[["top", "right"]].set_visible(False)
    axes[1].legend(frameon=False)
    return fig


if __name__ == "__main__":
    print(run()[0])
