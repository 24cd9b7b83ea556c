"""Abortion and crime: Table 1 of Belloni, Chernozhukov and Hansen (2014).

Donohue and Levitt (2001) regress state crime rates on earlier abortion rates. The article asks
whether the effect survives 312 controls for nonlinear state trends. Two cells of its table depend
on quirks of the original computation, which are spelt out below and are not library defaults.
"""

import itertools
import warnings

import pandas as pd

import causalshrink as cs

CRIMES = {"Violent": "viol", "Property": "prop", "Murder": "murd"}
DIVISORS = {
    "prison": 1,
    "police": 1,
    "unemp": 1,
    "income": 100,
    "pover": 100,
    "afdc15": 10_000,
    "gunlaw": 1,
    "beer": 100,
}
PUBLISHED = {
    "First difference": [(-0.157, 0.034), (-0.106, 0.021), (-0.218, 0.068)],
    "All controls": [(0.071, 0.284), (-0.161, 0.106), (-1.327, 0.932)],
    "Double selection": [(-0.171, 0.117), (-0.061, 0.057), (-0.189, 0.177)],
}

# Quirk 1. Stata dropped these four as collinear, though they are only nearly so.
DROPPED_BY_STATA = ["L_income^2*t", "M_income^2*t", "M_income^2*t^2", "I_income^2*t"]

# Quirk 2. For murder, the selected sets alternate for ever. The published cell is where the authors'
# code stood after 100 fits, having counted coefficients below 1e-4 as zero.
ARTICLE_RULE = cs.Plugin.bch2014(cutoff=1e-4, on_cycle="last")


def squared(frame):
    return frame.pow(2).add_suffix("^2")


def with_trends(frame, t):
    return pd.concat(
        [frame, frame.mul(t, axis=0).add_suffix("*t"), frame.mul(t**2, axis=0).add_suffix("*t^2")], axis=1
    )


def build(raw, crime):
    """First differences for 1986–97 in the 50 states, and the 312 candidate controls."""
    panel = raw[(raw.statenum != 9) & raw.year.between(85, 97)]
    state, t = panel.statenum, (panel.year - 85) / 12
    levels = pd.DataFrame({name: panel[f"xx{name}"] / divisor for name, divisor in DIVISORS.items()})
    abortion = panel[[f"efa{crime}"]].set_axis(["abort"], axis=1)

    def initial(frame):
        """The level in 1985 and the change to 1986."""
        change = frame.groupby(state).diff().groupby(state).transform("first")
        return frame.groupby(state).transform("first").add_prefix("I_"), change.add_prefix("ID_")

    changes = levels.groupby(state).diff().add_prefix("D_")
    lags = levels.groupby(state).shift().add_prefix("L_")
    means = levels.groupby(state).transform("mean").add_prefix("M_")
    products = pd.DataFrame(
        {f"{a}*{b}": changes[a] * changes[b] for a, b in itertools.combinations(changes, 2)}
    )
    start, first_change = initial(levels)
    # The authors' script has no squares of the first changes.
    shared = [
        changes,
        squared(changes),
        products,
        lags,
        squared(lags),
        means,
        squared(means),
        start,
        first_change,
        squared(start),
    ]
    own = [block for frame in initial(abortion) for block in (frame, squared(frame))]
    controls = pd.concat(
        [*(with_trends(block, t) for block in own), with_trends(pd.concat(shared, axis=1), t)], axis=1
    )
    data = pd.DataFrame(
        {"state": state, "year": panel.year, "crime": panel[f"lpc_{crime}"].groupby(state).diff()}
    )
    data["Abortion rate"] = abortion.abort.groupby(state).diff()
    return pd.concat([data, controls], axis=1)[panel.year > 85], list(controls)


def estimate(data, controls):
    """The article's three rows, and the same rows under the library's defaults."""
    roles = {"outcome": "crime", "treatment": "Abortion rate", "absorb": "year", "cluster": "state"}
    changes = [f"D_{name}" for name in DIVISORS]
    as_in_stata = [name for name in controls if name not in DROPPED_BY_STATA]
    article = {
        "First difference": cs.ols(data, **roles, controls=changes, vcov="CR1"),
        "All controls": cs.ols(data, **roles, controls=as_in_stata, vcov="CR1"),
        "Double selection": cs.double_selection(
            data, **roles, controls=controls, penalty=ARTICLE_RULE, vcov="CR1"
        ),
    }
    defaults = {
        "First difference": cs.ols(data, **roles, controls=changes),
        "All controls": cs.ols(data, **roles, controls=controls),
        "Double selection": cs.double_selection(data, **roles, controls=controls),
    }
    return {"article": article, "defaults": defaults}


def run(full=False):
    raw = cs.datasets.donohue_levitt()
    with warnings.catch_warnings():
        # Fourteen of the controls are zero or repeat others.
        warnings.simplefilter("ignore", cs.DroppedColumnsWarning)
        fits = {label: estimate(*build(raw, crime)) for label, crime in CRIMES.items()}
    panels, numbers = {"article": {}, "defaults": {}}, []
    for recipe, row, (k, crime) in itertools.product(panels, PUBLISHED, enumerate(CRIMES)):
        fit, cells = fits[crime][recipe][row], panels[recipe].setdefault(row, {})
        record = {"recipe": recipe, "estimator": row, "crime": crime.lower()}
        record |= {"estimate": fit.params.iloc[0], "std_error": fit.bse.iloc[0]}
        if recipe == "article":
            cells[crime, "Published"] = cs.published(*PUBLISHED[row][k])
            record["published_estimate"], record["published_std_error"] = PUBLISHED[row][k]
        cells[crime, "Ours"] = fit
        numbers.append(record | {"selected": "; ".join(fit.selected)})
    table = cs.table(
        panels={"The article's recipe": panels["article"], "Today's defaults": panels["defaults"]},
        layout="rows",
        digits=3,
        statistics=["Observations"],
        numbers=False,
        caption="Effect of abortion on crime",
        auto_notes=False,
        notes="First differences with year effects; published figures from Belloni, Chernozhukov and Hansen "
        "(2014), Table 1. Standard errors in parentheses are clustered by state: CR1 in the "
        "article's recipe and "
        "CR3 by default. The defaults also keep all 298 independent controls and cluster the "
        "penalty loadings.",
    )
    frame = pd.DataFrame(numbers)
    frame.attrs["credit"] = raw.attrs["credit"]
    return table, frame


def figure(frame):
    import matplotlib.pyplot as plt

    fig, axes = plt.subplots(1, 3, figsize=(9, 2.8), sharey=True, layout="constrained")
    for ax, crime in zip(axes, CRIMES, strict=True):
        for shift, (recipe, label) in {
            -0.12: ("article", "The article's recipe"),
            0.12: ("defaults", "Today's defaults"),
        }.items():
            cells = frame[(frame.crime == crime.lower()) & (frame.recipe == recipe)]
            places = [k + shift for k in range(len(cells))]
            ax.errorbar(cells.estimate, places, xerr=2 * cells.std_error, fmt="o", markersize=4, label=label)
        ax.axvline(0, color="0.6", linewidth=0.8)
        ax.set(title=crime, yticks=range(3), yticklabels=list(PUBLISHED), ylim=(2.5, -0.5))
        ax.spines[["top", "right"]].set_visible(False)
    axes[1].set_xlabel("Effect of abortion, ± 2 standard errors")
    fig.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return fig


if __name__ == "__main__":
    print(run()[0])
