"""A short tour on the data of Card (1995), which ship with linearmodels."""

import warnings
from typing import Any

import causalshrink as cs

BACKGROUND = "black + smsa66 + momdad14 + sinmom14 + step14 + age + I(age**2)"
REGIONS = " + ".join(f"reg66{k}" for k in range(2, 10))


def run() -> None:
    """Print a table of returns to schooling, and the summary of an ATT."""
    from linearmodels.datasets import card

    men = card.load().assign(college=lambda frame: frame.educ >= 16)
    basic = f"{BACKGROUND} + {REGIONS}"
    many = f"({BACKGROUND})**2 + ({BACKGROUND}) * ({REGIONS})"
    roles: dict[str, Any] = {"outcome": "lwage", "treatment": "educ"}
    with warnings.catch_warnings():
        # Each result's summary repeats its warnings, and some interactions are empty by construction.
        warnings.simplefilter("ignore", cs.CausalShrinkWarning)
        fits = {
            "OLS": cs.ols(men, **roles, controls=basic),
            "Double selection": cs.double_selection(men, **roles, controls=many),
            "2SLS": cs.tsls(men, **roles, instruments="nearc4", controls=basic),
            "Lasso IV": cs.lasso_iv(men, **roles, instruments="nearc4", controls=many),
            "Ridge IV": cs.ridge_iv(
                men, **roles, instruments="nearc4 + nearc4:momdad14 + nearc4:black", controls=basic
            ),
        }
        att = cs.ridge_att(men, outcome="lwage", treatment="college", controls=basic)
    notes = "Young men in 1976, from Card (1995). The instrument is growing up near a college."
    labels = {"educ": "Years of schooling", "lwage": "Log wage"}
    print(cs.table(fits, labels=labels, caption="The return to schooling", notes=notes), end="\n\n")
    print(fits["Double selection"].summary(), att.summary(), sep="\n\n\n")
