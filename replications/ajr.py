"""Institutions and output: Table 2 of Belloni, Chernozhukov and Hansen (2014).

Acemoglu, Johnson and Robinson (2001) instrument protection against expropriation with the
mortality of early settlers, controlling for latitude. The article asks whether the effect survives
16 flexible controls for geography. Two entries of its data differ from the original study's
(Cameroon's latitude and Tanzania's mortality); the published table uses them, and so do we.
"""

import itertools
import warnings

import numpy as np
import pandas as pd

import causalshrink as cs

ROLES = {"outcome": "GDP", "treatment": "Expropriation risk", "instruments": "Log settler mortality"}
STAGES = {"First stage": ROLES["instruments"], "Second stage": ROLES["treatment"]}
PUBLISHED = {
    "First stage": {
        "Latitude": (-0.5372, 0.1545),
        "All controls": (-0.2182, 0.2011),
        "Double selection": (-0.5429, 0.1719),
    },
    "Second stage": {
        "Latitude": (0.9692, 0.2128),
        "All controls": (0.9891, 0.8005),
        "Double selection": (0.7710, 0.1971),
    },
}
RECIPES = {"article": "the article's recipe", "defaults": "today's defaults"}


def build(raw):
    """The data, and the 16 controls: four continents and a cubic spline in latitude."""
    pieces = {"Latitude": raw.Latitude}
    pieces |= {f"(Latitude-{knot})+": (raw.Latitude - knot).clip(lower=0) for knot in (0.08, 0.16, 0.24)}
    spline = {
        name + ("" if power == 1 else f"^{power}"): piece**power
        for name, piece in pieces.items()
        for power in (1, 2, 3)
    }
    controls = raw[["Africa", "Asia", "Namer", "Samer"]].assign(**spline)
    variables = dict(zip(ROLES.values(), (raw.GDP, raw.Exprop, np.log(raw.Mort)), strict=True))
    return controls.assign(**variables), list(controls)


def estimate(data, controls):
    """Each recipe's second stages and first stages, by column of the table."""
    article = {
        "Latitude": cs.tsls(data, **ROLES, controls="Latitude", vcov="HC1"),
        "All controls": cs.tsls(data, **ROLES, controls=controls, vcov="HC1"),
        "Double selection": cs.lasso_iv(
            data, **ROLES, controls=controls, penalty=cs.Plugin.bch2014(), final="union", vcov="HC1"
        ),
    }
    defaults = {
        "Latitude": cs.tsls(data, **ROLES, controls="Latitude"),
        "All controls": cs.tsls(data, **ROLES, controls=controls),
        "Double selection": cs.lasso_iv(data, **ROLES, controls=controls),
    }
    fits = {
        recipe: {
            "First stage": {name: fit.first_stage for name, fit in second.items()},
            "Second stage": second,
        }
        for recipe, second in {"article": article, "defaults": defaults}.items()
    }
    # The quirk. Five of the six published standard errors are robust; this one is classical.
    fits["article"]["First stage"]["All controls"] = cs.tsls(
        data, **ROLES, controls=controls, vcov="iid"
    ).first_stage
    return fits


def run(full=False):
    raw = cs.datasets.ajr()
    with warnings.catch_warnings():
        # The table shows the robust sets that these warnings point to.
        warnings.simplefilter("ignore", cs.WeakInstrumentWarning)
        fits = estimate(*build(raw))
    panels, numbers = {}, []
    for recipe, (stage, term) in itertools.product(RECIPES, STAGES.items()):
        cells = panels[f"{stage}, {RECIPES[recipe]}"] = {}
        for column, fit in fits[recipe][stage].items():
            record = {"recipe": recipe, "stage": stage.lower(), "controls": column}
            record |= {"estimate": fit.params[term], "std_error": fit.bse[term]}
            if stage == "Second stage":
                record |= {
                    "robust_set": fit.confidence_set().describe(repr),
                    "selected": "; ".join(fit.selected),
                }
            if recipe == "article":
                cells[column, "Published"] = cs.published(*PUBLISHED[stage][column], name=term)
                record["published_estimate"], record["published_std_error"] = PUBLISHED[stage][column]
                # As bare figures, since a table would put an unbounded set in place of the estimate.
                fit = cs.published(fit.params[term], fit.bse[term], name=term, nobs=fit.nobs)
            cells[column, "Ours"] = fit
            numbers.append(record)
    sets = [
        fit.confidence_set().describe("{:.2f}".format) + f" ({name.lower()})"
        for name, fit in fits["defaults"]["Second stage"].items()
    ]
    table = cs.table(
        panels=panels,
        digits=4,
        statistics=["Observations"],
        numbers=False,
        caption="Effect of institutions on output",
        auto_notes=False,
        notes="The outcome is log income per head in 1995; published figures from Belloni, Chernozhukov and "
        "Hansen (2014), Table 2. Standard errors in parentheses are HC1 in the article's recipe, except for "
        "a classical one in the first stage with all controls, and HC3 by default. The default 95% "
        f"Anderson-Rubin sets are {'; '.join(sets)}. An unbounded set replaces its estimate.",
    )
    frame = pd.DataFrame(numbers)
    frame.attrs["credit"] = raw.attrs["credit"]
    return table, frame


def figure(frame):
    import matplotlib.pyplot as plt

    fig, axes = plt.subplots(1, 2, figsize=(8, 2.8), sharey=True, layout="constrained")
    for ax, (stage, term) in zip(axes, STAGES.items(), strict=True):
        for shift, (recipe, label) in zip((-0.12, 0.12), RECIPES.items(), strict=True):
            cells = frame[(frame.stage == stage.lower()) & (frame.recipe == recipe)]
            places = np.arange(len(cells)) + shift
            ax.errorbar(
                cells.estimate,
                places,
                xerr=2 * cells.std_error,
                fmt="o",
                markersize=4,
                label=label.capitalize(),
            )
        ax.axvline(0, color="0.6", linewidth=0.8)
        ax.set(title=stage, xlabel=f"{term}, ± 2 standard errors", ylim=(2.5, -0.5))
        ax.set_yticks(range(3), list(PUBLISHED[stage]))
        ax.spines[["top", "right"]].set_visible(False)
    fig.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return fig


if __name__ == "__main__":
    print(run()[0])
