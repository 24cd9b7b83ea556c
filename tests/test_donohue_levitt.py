"""Table 1 of Belloni, Chernozhukov and Hansen (2014), through the command line."""

import runpy

import pandas as pd
import pytest
from reference import needs_studies, study_values

import causalshrink as cs
from causalshrink import cli

pytestmark = [needs_studies, pytest.mark.filterwarnings("ignore::causalshrink.DroppedColumnsWarning")]
CRIMES = {"violent": "viol", "property": "prop", "murder": "murd"}


def test_every_cell_matches_the_article(tmp_path, capsys):
    assert cli.main(["replicate", "donohue-levitt", "--out", str(tmp_path), "--figures"]) == 0
    numbers = pd.read_csv(tmp_path / "donohue-levitt.csv", keep_default_na=False).query("recipe == 'article'")
    cells, latex = study_values()["table1"]["cells"], (tmp_path / "donohue-levitt.tex").read_text()
    assert (
        len(numbers) == 9
        and "\\toprule" in latex
        and "CC BY 4.0" in " ".join(capsys.readouterr().out.split())
    )
    for row in numbers.itertuples():
        cell = cells[row.estimator.lower().replace(" ", "_")][row.crime]
        ours, expected = {"effect": row.estimate, "se": row.std_error}, cell["reproduced"]
        assert ours == pytest.approx({name: expected[name] for name in ours}, abs=1e-6)
        assert {name: round(value, 3) for name, value in ours.items()} == cell["published"]
        chosen = {*expected.get("selected_outcome", []), *expected.get("selected_treatment", [])}
        assert set(filter(None, row.selected.split("; "))) == chosen


@pytest.mark.parametrize("crime", CRIMES)
def test_other_rules(crime):
    build = runpy.run_path(str(cli.studies()["donohue-levitt"]))["build"]
    data, controls = build(cs.datasets.donohue_levitt(), CRIMES[crime])
    values = study_values()["table1"]
    assert sorted(controls) == sorted(values["controls"])
    roles = {
        "outcome": "crime",
        "treatment": "Abortion rate",
        "absorb": "year",
        "cluster": "state",
        "vcov": "CR1",
    }
    rules = {
        "cluster_loadings_2_fits": cs.Plugin.lassopack(),
        "cluster_loadings_100_fits": cs.Plugin.lassopack(max_passes=100),
        "robust_loadings_2_fits": cs.Plugin.lassopack(robust=True, clustered=False),
        "no_zero_threshold_99_fits": cs.Plugin.bch2014(on_cycle="last", max_passes=99),
    }
    fits = {
        name: cs.double_selection(data, **roles, controls=controls, penalty=rule)
        for name, rule in rules.items()
    }
    fits["all_controls_full_rank"] = cs.ols(data, **roles, controls=controls)
    for name, fit in fits.items():
        expected = values["variants"][name][crime]
        assert (fit.params.iloc[0], fit.bse.iloc[0]) == pytest.approx(
            (expected["effect"], expected["se"]), abs=1e-6
        ), name


def test_a_cycle_ends_in_the_same_union_whatever_the_limit():
    build = runpy.run_path(str(cli.studies()["donohue-levitt"]))["build"]
    data, controls = build(cs.datasets.donohue_levitt(), "murd")

    def step(**changes):
        fit = cs.post_lasso(
            data,
            outcome="Abortion rate",
            controls=controls,
            absorb="year",
            penalty=cs.Plugin.bch2014(**changes),
        )
        return fit.steps["Abortion rate"]

    odd, even = (set(step(on_cycle="last", max_passes=passes).selected) for passes in (29, 30))
    assert odd != even and step().cycled
    assert set(step(max_passes=29).selected) == set(step(max_passes=30).selected) == odd | even
