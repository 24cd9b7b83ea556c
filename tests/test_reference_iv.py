"""Lasso IV against hdm and ivlasso."""

import numpy as np
import pytest
from reference import assert_close, cases, lassopack_options, load

import causalshrink as cs

pytestmark = pytest.mark.filterwarnings("ignore::causalshrink.CausalShrinkWarning")


def fit(case, **options):
    roles = {"outcome": case["y"], "treatment": case["d"], "instruments": case["z"], "controls": case["x"]}
    return cs.lasso_iv(load(case["data"]), **roles, **options)


def assert_same_selections(result, case, labels):
    for theirs, step in case["expected"]["steps"].items():
        if theirs in labels or theirs.removesuffix("_on_x") in case["z"]:
            ours = result.steps[labels.get(theirs, theirs.removesuffix("_on_x"))]
            assert set(ours.selected) == set(step["selected"]), theirs


@cases("hdm_iv")
def test_hdm(case):
    select = {"lasso_iv_x": "controls", "lasso_iv_z": "instruments", "lasso_iv_xz": "both"}[case["kind"]]
    result, d = fit(case, select=select, penalty=cs.Plugin.hdm(), vcov="HC0"), case["d"]
    labels = {
        "y_on_x": case["y"],
        "d_on_x": d,
        "d_on_z": d,
        "d_on_zx": f"{d} (first stage)",
        "dhat_on_x": f"{d} (fitted)",
    }
    assert_same_selections(result, case, labels)
    assert_close(result.params, case["expected"]["estimate"])
    assert_close(result.bse, case["recomputed"]["se_hc0"])
    if select == "controls":
        classical, n = fit(case, select=select, penalty=cs.Plugin.hdm(), vcov="iid"), result.nobs
        assert_close(classical.bse * np.sqrt((n - 2) / (n - 1)), case["expected"]["se"])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("lasso_orthogonalised", {"post": False}),
        ("post_lasso_orthogonalised", {}),
        ("double_selection", {"final": "union"}),
    ],
)
@cases("ivlasso")
def test_ivlasso(case, name, options):
    robust, d = case["options"].get("robust"), case["d"]
    rule = cs.Plugin.lassopack(**lassopack_options(case["options"]))
    result = fit(
        case, keep=case["options"].get("partial"), penalty=rule, vcov="HC0" if robust else "iid", **options
    )
    labels = {"y_on_x": case["y"], "d_on_x": d, "d_on_zx": f"{d} (first stage)"}
    if name != "double_selection":
        labels["dhat_lasso_on_x" if options else "dhat_post_on_x"] = f"{d} (fitted)"
    assert_same_selections(result, case, labels)
    # Stata's classical variance divides by n.
    error = result.bse * (1 if robust else np.sqrt(result.df / result.nobs))
    assert result.nobs == case["n"]
    assert result.params.iloc[0] == pytest.approx(case["expected"][name]["estimate"], abs=1e-6)
    assert error.iloc[0] == pytest.approx(case["expected"][name]["se"], abs=1e-6)
