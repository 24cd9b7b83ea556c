"""A simulation: five ways to map poverty in a census whose true headcounts are known.

The comparison follows the idea of Afzal, Hersh and Newhouse (2015), who choose a poverty model by
lasso. No figure here is theirs. Welfare has an area effect and a village effect, and the survey
visits three villages in each of 64 of the 80 areas.
"""

import warnings

import numpy as np
import pandas as pd

import causalshrink as cs

CANDIDATES = (20, 200)


def headcounts(frame, poor, people):
    return (poor * people).groupby(frame["area"]).sum() / people.groupby(frame["area"]).sum()


def direct(country):
    survey, line = country.survey, country.arguments["poverty_line"]
    return headcounts(survey, survey["consumption"] < line, survey["weight"] * survey["members"])


def straight_from_lasso(country):
    """Count the households whose predicted consumption is below the line."""
    survey, census, names = country.survey, country.census, country.arguments["controls"]
    lasso = cs.Lasso(penalty="cv").fit(survey[names], np.log(survey["consumption"]))
    poor = lasso.predict(census[names]) < np.log(country.arguments["poverty_line"])
    return headcounts(census, poor, census["members"])


def stepwise(country):
    """Add the most significant variable for as long as one is significant at 5%."""
    survey, names = country.survey, country.arguments["controls"]
    left = survey[names].assign(y=np.log(survey["consumption"])).cov()
    chosen = []
    while len(left) > 1:
        gains = (left["y"] ** 2 / np.diag(left)).drop("y")
        best = gains.idxmax()
        if gains[best] / (left.at["y", "y"] - gains[best]) * (len(survey) - len(chosen) - 2) < 1.96**2:
            break
        chosen.append(best)
        left = (left - np.outer(left[best], left[best]) / left.at[best, best]).drop(index=best, columns=best)
    return chosen


def compare(country, replications, seed):
    """Each method's estimates beside the truth, in the surveyed areas, where all five exist."""
    estimates = {
        "Direct survey estimate": direct(country).to_frame("headcount"),
        "Straight from the lasso": straight_from_lasso(country).to_frame("headcount"),
    }
    for name, options in {
        "Stepwise, ELL": {"method": "ell", "controls": None, "keep": stepwise(country)},
        "Lasso, ELL": {"method": "ell"},
        "Lasso, empirical best": {},
    }.items():
        with warnings.catch_warnings():
            # ELL warns of the narrow intervals that this table measures.
            warnings.simplefilter("ignore", cs.InferenceWarning)
            fit = cs.poverty_map(**country.arguments | options, replications=replications, random_state=seed)
        estimates[name] = fit.tidy().set_index("area").assign(regressors=len(fit.coefficients) - 1)
    areas = pd.concat(estimates, names=["method"]).reset_index()
    areas = areas[areas["area"].isin(country.survey["area"])]
    return areas.assign(error=areas["headcount"] - areas["area"].map(country.truth["headcount"]))


def score(areas):
    covered = (areas["error"].abs() <= 1.96 * areas["headcount_se"]).where(areas["headcount_se"].notna())
    return pd.Series(
        {
            "regressors": areas["regressors"].mean(),
            "bias": 100 * areas["error"].mean(),
            "rmse": 100 * np.sqrt(np.mean(areas["error"] ** 2)),
            "coverage": 100 * covered.astype(float).mean(),
        }
    )


def run(full=False):
    countries, replications = (100, 200) if full else (5, 50)
    areas = pd.concat(
        compare(cs.simulate.census("villages", p=p, random_state=seed), replications, seed).assign(
            candidates=p
        )
        for p in CANDIDATES
        for seed in range(countries)
    )
    frame = (
        areas.groupby(["method", "candidates"], sort=False).apply(score, include_groups=False).reset_index()
    )
    headers = {"regressors": "Regressors", "bias": "Bias", "rmse": "RMSE", "coverage": "Coverage"}
    panels = {f"{p} candidate variables": {} for p in CANDIDATES}
    for row in frame.to_dict("records"):
        panels[f"{row['candidates']} candidate variables"][row["method"]] = {
            header: cs.published(f"{row[name]:.1f}")
            for name, header in headers.items()
            if pd.notna(row[name])
        }
    table = cs.table(
        panels=panels,
        layout="rows",
        numbers=False,
        caption="Simulation: area headcounts by five methods",
        auto_notes=False,
        notes=f"Simulated data: {countries} censuses of 24,000 households, each with a survey of 1,536. "
        "Bias and root mean squared error are in percentage points, over the 64 surveyed areas. Coverage "
        "is the percentage of true headcounts inside the 95% interval. Household size is one more candidate.",
    )
    return table, frame


def figure(frame):
    import matplotlib.pyplot as plt

    fig, axes = plt.subplots(1, 2, figsize=(9, 3), sharey=True, layout="constrained")
    labels = {"rmse": "RMSE of the headcount, points", "coverage": "Coverage of 95% intervals, %"}
    methods = list(frame["method"].unique())
    for ax, (name, label) in zip(axes, labels.items(), strict=True):
        for shift, p in zip((-0.18, 0.18), CANDIDATES, strict=True):
            values = frame[frame["candidates"] == p].set_index("method").loc[methods, name]
            ax.barh(np.arange(len(methods)) + shift, values, 0.34, label=f"{p} candidates")
        ax.set(xlabel=label, yticks=range(len(methods)), yticklabels=methods, ylim=(len(methods) - 0.5, -0.5))
        ax.spines[["top", "right"]].set_visible(False)
    axes[1].axvline(95, color="0.4", linewidth=0.8)
    fig.suptitle("Simulated census")
    fig.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return fig


if __name__ == "__main__":
    print(run()[0])
