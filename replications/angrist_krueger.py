"""The return to schooling, with quarter of birth as the instrument (Angrist and Krueger 1991).

Interacting the quarter with the year and state of birth turns 3 instruments into 183 and then
1,527. Two-stage least squares and the plain ridge first stage slide towards least squares as
instruments are added. The estimators that leave each man out of his own prediction do not.
"""

import warnings

import pandas as pd

import causalshrink as cs

ROLES = {"outcome": "lwage", "treatment": "education", "absorb": "sob:yob"}
INSTRUMENTS = {
    "Quarter": "q2 + q3 + q4",
    "By year, by state": "(q2 + q3 + q4):(C(yob) + C(sob))",
    "By year and state": "(q2 + q3 + q4):C(yob):C(sob)",
}


def build(raw):
    """The quarters as three numeric dummies, since a factor would keep all four levels under a penalty."""
    quarter = raw.qob.cat.codes + 1
    return raw[["lwage", "education", "yob", "sob"]].assign(q2=quarter == 2, q3=quarter == 3, q4=quarter == 4)


def estimate(data, instruments):
    roles = ROLES | {"instruments": instruments}
    return {
        "2SLS": cs.tsls(data, **roles, vcov="HC0"),
        "Plain ridge": cs.ridge_iv(data, **roles, method="plain", vcov="HC0"),
        "RJIVE": cs.ridge_iv(data, **roles, method="rjive"),
        "Ridge jackknife": cs.ridge_iv(data, **roles),
    }


def run(full=False):
    """`full` adds the column with 1,527 instruments."""
    raw = cs.datasets.angrist_krueger()
    data, chosen = build(raw), list(INSTRUMENTS)[: None if full else 2]
    with warnings.catch_warnings():
        # Some dummies are empty or redundant, and the biases that are warned of are the table's subject.
        warnings.simplefilter("ignore", cs.CausalShrinkWarning)
        fits = {name: estimate(data, INSTRUMENTS[name]) for name in chosen}
    ols, rows, numbers = cs.ols(data, **ROLES, vcov="HC0"), {}, []
    for name, column in fits.items():
        for estimator, fit in ({"OLS": ols} | column).items():
            rows.setdefault(estimator, {})[name] = fit
            record = {"instruments": name, "estimator": estimator}
            record |= {"estimate": fit.params.iloc[0], "std_error": fit.bse.iloc[0], **fit.conf_int().iloc[0]}
            numbers.append(record | {"jackknife_f": fit.statistics.get("Jackknife F")})
    default = rows["Ridge jackknife"].values()
    table = cs.table(
        rows,
        layout="rows",
        digits=4,
        statistics=["Observations"],
        rows={
            "95% score set": [fit.confidence_set().describe("{:.3f}".format) for fit in default],
            "Jackknife F": [f"{fit.statistics['Jackknife F']:.2f}" for fit in default],
        },
        numbers=False,
        caption="Return to a year of schooling",
        auto_notes=False,
        notes="The outcome is the log weekly wage, with effects for each state and year of birth. "
        "Columns name the instruments. Standard errors in parentheses are HC0, or allow for many instruments "
        "in the last two rows.",
    )
    frame = pd.DataFrame(numbers)
    frame.attrs["credit"] = raw.attrs["credit"]
    return table, frame


def figure(frame):
    import matplotlib.pyplot as plt

    fig, ax = plt.subplots(figsize=(6, 3.4), layout="constrained")
    names, least_squares = list(frame.instruments.unique()), frame.estimator == "OLS"
    for k, (estimator, cells) in enumerate(frame[~least_squares].groupby("estimator", sort=False)):
        places = [j + 0.12 * (k - 1.5) for j in range(len(cells))]
        reach = [cells.estimate - cells.lower, cells.upper - cells.estimate]
        ax.errorbar(places, cells.estimate, yerr=reach, fmt="o", markersize=4, label=estimator)
    ax.axhline(frame.estimate[least_squares].iloc[0], color="0.6", linewidth=0.8, label="OLS")
    ax.set(xticks=range(len(names)), xticklabels=names, ylabel="Return to schooling, with 95% interval")
    ax.spines[["top", "right"]].set_visible(False)
    fig.legend(loc="outside lower center", ncols=5, frameon=False)
    return fig


if __name__ == "__main__":
    print(run()[0])
