"""Eminent domain: the application of Belloni, Chen, Chernozhukov and Hansen (2012).

Appellate judges are assigned at random, so their traits instrument the number of decisions against
a government taking. A lasso picks among about 140 traits, with every control included. The figures
set beside ours are those of the authors' R package, hdm 0.3.2, once the controls are partialled
out; the article's own table was not checked.
"""

import warnings

import pandas as pd

import causalshrink as cs

OUTCOMES = {
    "GDP": "logGDP",
    "FHFA prices": "logFHFA",
    "Case-Shiller prices": "logCS",
    "Non-metro prices": "logNM",
}
HDM = {"GDP": (0.0133, 0.0139), "Case-Shiller prices": (0.0648, 0.0186)}


def estimate(data):
    controls, instruments = (data.filter(regex=f"^{role}") for role in "xz")
    roles = {"outcome": data.y, "treatment": data.d, "controls": controls}
    chosen = {"instruments": instruments, "select": "instruments"}
    return {
        "OLS": cs.ols(**roles),
        "Post-lasso IV, hdm's rule": cs.lasso_iv(**roles, **chosen, penalty=cs.Plugin.hdm(), vcov="HC0"),
        "Post-lasso IV, defaults": cs.lasso_iv(**roles, **chosen),
        "Ridge IV, defaults": cs.ridge_iv(**roles, instruments=instruments),
    }


def run(full=False):
    rows, numbers = {"OLS": {}, "hdm": {name: cs.published(*figures) for name, figures in HDM.items()}}, []
    for name, outcome in OUTCOMES.items():
        data = cs.datasets.eminent_domain(outcome)
        with warnings.catch_warnings():
            # Some columns repeat others, and the table shows the robust sets that weak instruments call for.
            warnings.simplefilter("ignore", cs.CausalShrinkWarning)
            fits = estimate(data)
        for estimator, fit in fits.items():
            record = {
                "outcome": name,
                "estimator": estimator,
                "estimate": fit.params["d"],
                "std_error": fit.bse["d"],
            }
            if estimator != "OLS":
                record |= {
                    "selected": "; ".join(fit.selected),
                    "robust_set": fit.confidence_set().describe(repr),
                }
            numbers.append(record)
            # hdm's rule is shown as bare figures, since a table would put an unbounded set in their place.
            bare = "hdm" in estimator and fit.selected
            rows.setdefault(estimator, {})[name] = (
                cs.published(fit.params["d"], fit.bse["d"]) if bare else fit
            )
    table = cs.table(
        rows,
        layout="rows",
        digits=4,
        statistics=["Observations"],
        numbers=False,
        caption="Effect of appellate decisions against takings",
        auto_notes=False,
        notes="Outcomes are in logs. Standard errors in parentheses are HC0 for hdm and its rule, HC3 for "
        "the other lasso and OLS, and allow for many instruments in ridge IV. Under the defaults, an "
        "unbounded 95% set that is robust to weak instruments replaces its estimate.",
    )
    frame = pd.DataFrame(numbers)
    frame.attrs["credit"] = data.attrs["credit"]
    return table, frame


def figure(frame):
    import matplotlib.pyplot as plt

    fig, axes = plt.subplots(1, len(OUTCOMES), figsize=(10, 2.6), sharey=True, layout="constrained")
    for ax, (name, cells) in zip(axes, frame.groupby("outcome", sort=False), strict=True):
        unbounded = cells.robust_set.str.contains("inf", na=False).to_numpy()
        for place, (cell, weak) in enumerate(zip(cells.itertuples(), unbounded, strict=True)):
            style = {"color": "0.6", "markerfacecolor": "white"} if weak else {"color": "C0"}
            ax.errorbar(cell.estimate, place, xerr=2 * cell.std_error, fmt="o", markersize=4, **style)
        ax.axvline(0, color="0.6", linewidth=0.8)
        ax.set(
            title=name, yticks=range(len(cells)), yticklabels=cells.estimator, ylim=(len(cells) - 0.5, -0.5)
        )
        ax.spines[["top", "right"]].set_visible(False)
    fig.supxlabel("Effect ± 2 standard errors; hollow where the robust set is unbounded", fontsize="medium")
    return fig


if __name__ == "__main__":
    print(run()[0])
