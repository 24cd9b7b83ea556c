"""The plug-in lasso and the estimators built on it, against hdm, lassopack and pdslasso."""

import numpy as np
import pytest
from reference import assert_close, cases, lassopack_options, load

import causalshrink as cs

pytestmark = pytest.mark.filterwarnings("ignore::causalshrink.DroppedColumnsWarning")


def dense(series, names):
    return series.reindex(names, fill_value=0.0)


@cases("hdm_rlasso", without=["xdep"])
def test_hdm_rlasso(case):
    options, expected = case["options"], case["expected"]
    rule = cs.Plugin.hdm(post=options["post"], **({"c": options["c"]} if "c" in options else {}))
    fit = cs.post_lasso(load(case["data"]), outcome=case["y"], controls=case["x"], penalty=rule)
    step = fit.steps[case["y"]]
    assert fit.selected == expected["selected"]
    assert_close(step.penalty, expected["lambda0"])
    assert_close(dense(step.coef, case["x"]), expected["last_pass_lasso_coef"], 1e-5)
    if options["post"]:
        assert step.passes == expected["passes"]
        assert_close(step.loadings, expected["last_pass_loadings"])
        assert_close(dense(fit.params, case["x"]), expected["coef"])
        assert_close(fit.params["Intercept"], expected["intercept"])


@cases("hdm_rlasso_xdep", "lassopack_kielmc_xdep")
def test_simulated_penalty(case):
    hdm = case["name"].startswith("hdm")
    rule = (
        cs.Plugin.hdm(bound="simulated") if hdm else cs.Plugin.lassopack(**lassopack_options(case["options"]))
    )
    fit = cs.post_lasso(
        load(case["data"]), outcome=case["y"], controls=case["x"], cluster=case.get("cluster"), penalty=rule
    )
    assert fit.selected == case["expected"]["selected"]
    assert_close(fit.steps[case["y"]].penalty, case["expected"]["lambda0"], 0.02)


@pytest.mark.filterwarnings("ignore::causalshrink.DroppedRowsWarning")
@cases("lassopack_kielmc", "lassopack_blp", without=["sqrt", "xdep"])
def test_lassopack_rlasso(case):
    options, expected, data = case["options"], case["expected"], load(case["data"])
    keep, effects = list(options.get("partial", [])), options.get("fixed_effects")
    if effects:
        # Stata's xtreg keeps singletons, which count in n; as dummies, so do we.
        keep = " + ".join([f"C({effects})", *keep])
    rule = cs.Plugin.lassopack(**lassopack_options(options))
    fit = cs.post_lasso(
        data, outcome=case["y"], controls=case["x"], keep=keep, cluster=case.get("cluster"), penalty=rule
    )
    step = fit.steps[case["y"]]
    assert fit.selected == expected["selected"]
    assert_close(step.penalty, case["recomputed"]["lambda0"])
    if "loadings" in case["recomputed"]:
        assert_close(step.loadings, case["recomputed"]["loadings"], 1e-6)
    # The logged constants are up to 4e-6 from least squares on these very columns, so slopes are compared.
    for name in expected["post_coef"].keys() - {"_cons"}:
        assert fit.params[name] == pytest.approx(expected["post_coef"][name], abs=1e-6)
    for name in fit.selected:
        assert step.coef[name] == pytest.approx(
            expected["lasso_coef"][name], abs=2e-3 if "blp" in case["name"] else 1e-6
        )


@pytest.mark.parametrize("rule", [cs.Plugin(), cs.Plugin.hdm()], ids=["default", "hdm"])
@cases("hdm_double_selection", "hdm_partialling_out", without=["forced"])
def test_hdm_single_target(case, rule):
    expected, data = case["expected"], load(case["data"])
    estimator = getattr(cs, case["kind"])
    arguments = {"outcome": case["y"], "treatment": case["d"], "controls": case["x"], "penalty": rule}
    fit = estimator(data, **arguments, vcov="HC0")
    assert fit.steps[case["y"]].selected == expected["steps"]["y_on_x"]["selected"]
    assert fit.steps[case["d"]].selected == expected["steps"]["d_on_x"]["selected"]
    assert_close(fit.params, expected["estimate"])
    assert_close(fit.bse, case["recomputed"]["se_hc0"])
    if case["kind"] == "partialling_out":
        assert_close(estimator(data, **arguments, vcov="iid").bse, expected["se"])
    else:
        assert_close(fit.bse * np.sqrt(fit.nobs / (fit.nobs - len(fit.selected) - 1)), expected["se"])


@cases("hdm_double_selection_growth_forced")
def test_hdm_controls_added_to_the_final_regression(case):
    data, roles = load(case["data"]), {"outcome": case["y"], "treatment": case["d"]}
    selected = cs.double_selection(data, **roles, controls=case["x"], penalty=cs.Plugin()).selected
    fit = cs.ols(data, **roles, controls=selected, keep=case["options"]["add_to_final"], vcov="HC0")
    assert_close(fit.params, case["expected"]["estimate"])
    assert_close(fit.bse, case["recomputed"]["se_hc0"])


@cases("hdm_effects")
def test_hdm_several_targets(case):
    expected, targets, double = case["expected"], case["d"], "double" in case["name"]
    controls = [name for name in case["x"] if name not in targets]
    estimator = cs.double_selection if double else cs.partialling_out
    fit = estimator(
        load(case["data"]),
        outcome=case["y"],
        treatment=targets,
        controls=controls,
        penalty=cs.Plugin(),
        vcov="HC0",
    )
    assert_close(fit.params, expected["estimate"])
    assert_close(fit.bse, case["recomputed"]["se_hc0"])
    factors = np.array(expected["se"]) / fit.bse if double else np.ones(len(targets))
    assert_close(fit.cov_params() * np.outer(factors, factors), expected["joint_cov"])
    critical = (fit.joint_conf_int()["upper"] - fit.params) / fit.bse
    assert_close(critical, np.full(len(targets), case["recomputed"]["joint_critical_value_95"]), 0.01)
    if double:
        # hdm's p-values use the normal and its own small-sample factor, a shift of about 1e-4.
        np.testing.assert_allclose(fit.adjusted_pvalues("holm"), expected["p_holm"], atol=1e-3)
        np.testing.assert_allclose(fit.adjusted_pvalues(), expected["p_romano_wolf_50000_draws"], atol=0.01)


@cases("pdslasso")
def test_pdslasso(case):
    options, expected, data = case["options"], case["expected"], load(case["data"])
    arguments = {
        "outcome": case["y"],
        "treatment": case["d"],
        "controls": case["x"],
        "keep": options.get("partial"),
    }
    arguments |= {
        "penalty": cs.Plugin.lassopack(**lassopack_options(options)),
        "vcov": "HC0" if options.get("robust") else "iid",
    }
    fits = {
        "double_selection": cs.double_selection(data, **arguments),
        "post_lasso_orthogonalised": cs.partialling_out(data, **arguments),
        "lasso_orthogonalised": cs.partialling_out(data, **arguments, post=False),
    }
    for name, fit in fits.items():
        assert fit.steps[case["d"]].selected == expected["steps"]["d_on_x"]["selected"]
        # pdslasso divides the residual sum of squares by n.
        factor = np.sqrt(fit.df.iloc[0] / fit.nobs) if fit.vcov_type == "iid" else 1
        assert fit.params.iloc[0] == pytest.approx(expected[name]["estimate"], abs=1e-6)
        assert fit.bse.iloc[0] * factor == pytest.approx(expected[name]["se"], abs=1e-6)
