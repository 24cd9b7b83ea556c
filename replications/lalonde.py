"""Job training and earnings: the National Supported Work experiment against survey controls.

LaLonde (1986) replaced the experiment's control group with respondents to the Current Population
Survey. This is Dehejia and Wahba's (1999) sample of 185 trainees. The choice of covariates moves the
estimate far more than the estimator does, and the intervals are too wide to confirm or contradict
the experiment.
"""

import warnings

import pandas as pd

import causalshrink as cs
from causalshrink.errors import import_extra

BASE = "age + educ + black + hisp + marr + nodegree + re74 + re75"
UNEMPLOYED = f"{BASE} + u74 + u75"
QUADRATIC = f"({UNEMPLOYED})**2 + I(age**2) + I(educ**2) + I(re74**2) + I(re75**2)"
SPECIFICATIONS = {
    "Experimental controls, 8 covariates": ("experiment", BASE),
    "Survey controls, 8 covariates": ("survey", BASE),
    "Survey controls, adding zero earnings": ("survey", UNEMPLOYED),
    "Survey controls, all quadratic terms": ("survey", QUADRATIC),
}
METHODS = {"Plain": "plain", "Balanced": "balanced", "Residual balancing": "residual_balancing"}
CREDIT = "Data of LaLonde (1986) and Dehejia and Wahba (1999), from the causaldata package (MIT licence)."


def samples():
    causaldata = import_extra("causaldata", "data")

    experiment, survey = causaldata.nsw_mixtape.load_pandas().data, causaldata.cps_mixtape.load_pandas().data
    frames = {"experiment": experiment, "survey": pd.concat([experiment[experiment.treat == 1], survey])}
    return {name: frame.assign(u74=frame.re74 == 0, u75=frame.re75 == 0) for name, frame in frames.items()}


def run(full=False):
    data, roles = samples(), {"outcome": "re78", "treatment": "treat"}
    cells, numbers, notes = {}, [], []
    for label, (sample, controls) in SPECIFICATIONS.items():
        with warnings.catch_warnings():
            # Three of the products are always zero, and the other warnings go into the table's notes.
            warnings.simplefilter("ignore", cs.CausalShrinkWarning)
            fits = {
                name: cs.ridge_att(data[sample], **roles, controls=controls, method=method)
                for name, method in METHODS.items()
            }
        notes += [f"{label}: {text}" for text in fits["Balanced"].warnings if not text.startswith("Dropped")]
        cells[label] = {"Difference in means": cs.ols(data[sample], **roles), **fits}
        numbers += [(label, name, *fit.tidy().iloc[0]) for name, fit in cells[label].items()]
    table = cs.table(
        cells,
        layout="rows",
        digits=0,
        statistics=[],
        numbers=False,
        caption="Effect of training on the trainees' 1978 earnings, in dollars",
        auto_notes=False,
        notes=[
            "185 trainees, against 260 experimental or 15,992 survey controls. Robust standard errors in "
            "parentheses. The first difference in means is the experimental estimate.",
            *notes,
        ],
    )
    columns = [
        "specification",
        "estimator",
        "estimate",
        "std_error",
        "statistic",
        "p_value",
        "lower",
        "upper",
    ]
    frame = pd.DataFrame(numbers, columns=columns)
    frame.attrs["credit"] = CREDIT
    return table, frame


def figure(frame):
    import matplotlib.pyplot as plt

    fig, ax = plt.subplots(figsize=(8, 3.6), layout="constrained")
    models = {method: frame[frame.estimator == method].set_index("specification") for method in METHODS}
    for k, (method, fits) in enumerate(models.items()):
        places = [row + 0.2 * (k - 1) for row in range(len(fits))]
        ax.errorbar(
            fits.estimate, places, xerr=fits.upper - fits.estimate, fmt="o", markersize=4, label=method
        )
    ax.axvline(frame.estimate.iloc[0], color="0.3", linestyle=":", label="Experiment")
    ax.set(yticks=range(4), yticklabels=list(SPECIFICATIONS), ylim=(3.5, -0.5))
    ax.set_xlabel("Effect on 1978 earnings in dollars, with 95% intervals")
    ax.spines[["top", "right"]].set_visible(False)
    fig.legend(loc="outside lower center", ncols=4, frameon=False)
    return fig


if __name__ == "__main__":
    print(run()[0])
