"""A gift card for a few customers, with millions of controls and a known effect.

The card raises spending by exactly 1. It goes either to customers drawn at random or to those whose
past purchases predict high spending. Ridge shrinks that prediction, so under targeting the plain
estimate credits the card with part of the difference; the balancing correction takes it back.
The full size has 2,000,000 controls, 2,000 treated and 100,000 products.
"""

import warnings

import pandas as pd

import causalshrink as cs

SIZES = {False: (100_000, 2_000, 5_000), True: (2_000_000, 2_000, 100_000)}
ASSIGNMENTS = {"Random": 0.0, "Targeted": 1.0}


def estimate(targeting, full):
    """Each estimator's estimate and standard error, and any warnings on the balanced fit."""
    draw = cs.simulate.gift_card(*SIZES[full], targeting=targeting)
    raw = cs.ols(outcome=draw.arguments["outcome"], treatment=draw.arguments["treatment"])
    with warnings.catch_warnings():
        # They go into the table's notes.
        warnings.simplefilter("ignore", cs.InferenceWarning)
        fit = cs.ridge_att(**draw.arguments)
    ridge = fit.comparison[["estimate", "std_error"]]
    figures = {
        "Difference in means": (raw.params.iloc[0], raw.bse.iloc[0]),
        "Plain ridge": tuple(ridge.loc["plain"]),
        "Balanced ridge": tuple(ridge.loc["balanced"]),
    }
    return figures, fit.warnings


def run(full=False):
    cells, numbers, notes = {}, [], []
    for assignment, targeting in ASSIGNMENTS.items():
        figures, messages = estimate(targeting, full)
        notes += [f"{assignment} assignment: {message}" for message in messages]
        for estimator, (value, error) in figures.items():
            cells.setdefault(estimator, {})[assignment] = cs.published(value, error)
            numbers.append((assignment.lower(), estimator, value, error, 1.0))
    controls, treated, products = SIZES[full]
    table = cs.table(
        cells,
        layout="rows",
        digits=3,
        numbers=False,
        caption="Effect of a gift card on spending, by how it was assigned",
        auto_notes=False,
        notes=[
            f"Simulated with a true effect of 1: {treated:,} treated customers, {controls:,} controls and "
            f"{products:,} products. Standard errors in parentheses.",
            *notes,
        ],
    )
    return table, pd.DataFrame(numbers, columns=["assignment", "estimator", "estimate", "std_error", "truth"])


def figure(frame):
    import matplotlib.pyplot as plt

    fig, axes = plt.subplots(1, 2, figsize=(8, 2.4), sharey=True, layout="constrained")
    for ax, assignment in zip(axes, ASSIGNMENTS, strict=True):
        fits = frame[frame.assignment == assignment.lower()]
        cs.plot.coefficients(
            {
                row.estimator: cs.published(row.estimate, row.std_error, name="Gift card")
                for row in fits.itertuples()
            },
            ax,
        )
        ax.axvline(1, color="0.3", linestyle=":")
        ax.set(title=f"{assignment} assignment", xlabel="Estimate; the true effect is 1")
    return fig


if __name__ == "__main__":
    print(run()[0])
