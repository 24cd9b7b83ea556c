"""The three IV replications."""

import runpy

import pandas as pd
import pytest
from reference import assert_close, cases, needs_studies, study_values

import causalshrink as cs
from causalshrink import cli

pytestmark = [needs_studies, pytest.mark.filterwarnings("ignore::causalshrink.CausalShrinkWarning")]

# 2SLS and its HC0 error, plain ridge, RJIVE, the default and its error, the score set, and F̃.
ANGRIST_KRUEGER = {
    "Quarter": (0.107948, 0.019604, 0.107948, 0.109114, 0.109116, 0.020219, 0.070361, 0.151277, 42.60),
    "By year, by state": (
        0.092847,
        0.009670,
        0.092855,
        0.109602,
        0.109775,
        0.016207,
        0.078931,
        0.143615,
        14.81,
    ),
    "By year and state": (
        0.071237,
        0.004863,
        0.071258,
        0.104088,
        0.104458,
        0.039461,
        0.026558,
        0.209094,
        3.95,
    ),
}


def script(name):
    return runpy.run_path(str(cli.studies()[name]))


def test_every_cell_of_the_institutions_table(tmp_path):
    assert cli.main(["replicate", "ajr", "--out", str(tmp_path), "--figures"]) == 0
    numbers = pd.read_csv(tmp_path / "ajr.csv", keep_default_na=False).query("recipe == 'article'")
    assert len(numbers) == 6
    for row in numbers.itertuples():
        cell, stage = (
            study_values()["table2"]["cells"][row.controls.lower().replace(" ", "_")],
            row.stage.replace(" ", "_"),
        )
        ours = {"effect": row.estimate, "se": row.std_error}
        assert ours == pytest.approx({name: cell["reproduced"][stage][name] for name in ours}, abs=1e-6)
        assert {name: round(value, 4) for name, value in ours.items()} == cell["published"][stage]
    assert numbers.selected.iloc[-1] == "Africa"


def test_institutions_under_other_rules():
    study, variants = script("ajr"), study_values()["table2"]["variants"]
    data, controls = study["build"](cs.datasets.ajr())
    roles = study["ROLES"] | {"controls": controls}
    stata = cs.lasso_iv(data, **roles, penalty=cs.Plugin.lassopack(robust=True), final="union", vcov="HC1")
    for fit, stage in (stata.first_stage, "first_stage"), (stata, "second_stage"):
        ours = {"effect": fit.params.iloc[0], "se": fit.bse.iloc[0]}
        assert ours == pytest.approx(variants["quantile_penalty_2_fits"][stage], abs=1e-6)
    hdm = cs.lasso_iv(data, **roles, penalty=cs.Plugin.hdm())
    assert hdm.params.iloc[0] == pytest.approx(variants["hdm_0_3_2_rlassoIV"]["effect"], abs=1e-6)


@pytest.fixture(scope="module")
def takings():
    return script("eminent-domain")["run"]()[1]


@cases("hdm_iv_z_eminent")
def test_eminent_domain_matches_hdm(case, takings):
    outcome = "GDP" if "gdp" in case["name"] else "Case-Shiller prices"
    row = takings.set_index(["outcome", "estimator"]).loc[outcome, "Post-lasso IV, hdm's rule"]
    assert_close([row.estimate, row.std_error], [case["expected"]["estimate"], case["expected"]["se"]])
    assert row.selected == "z24" and len(script("eminent-domain")["figure"](takings).axes) == 4


def test_angrist_krueger():
    study = script("angrist-krueger")
    table, numbers = study["run"](full=True)
    assert "[0.079, 0.144]" in str(table) and study["figure"](numbers).axes
    for name, (*expected, strength) in ANGRIST_KRUEGER.items():
        cells = numbers[numbers.instruments == name].set_index("estimator")
        default, estimates = cells.loc["Ridge jackknife"], cells.estimate
        ours = [estimates["2SLS"], cells.std_error["2SLS"], estimates["Plain ridge"], estimates["RJIVE"]]
        ours += [default.estimate, default.std_error, default.lower, default.upper]
        assert ours == pytest.approx(expected, abs=1e-6)
        assert default.jackknife_f == pytest.approx(strength, abs=0.01)
        assert estimates["OLS"] == pytest.approx(0.067329, abs=1e-6)
