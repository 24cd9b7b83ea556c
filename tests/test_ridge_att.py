import pickle
import runpy
import warnings

import numpy as np
import pandas as pd
import pytest
from reference import assert_close, load, needs_reference
from scipy import sparse, stats

import causalshrink as cs
from causalshrink.cli import studies
from causalshrink.design.dense import DenseDesign
from causalshrink.design.sparse import SparseDesign
from causalshrink.tuning import leave_one_out

pytestmark = pytest.mark.filterwarnings("ignore::causalshrink.CausalShrinkWarning")

X = [f"x{j}" for j in range(12)]
ROLES = {"outcome": "y", "treatment": "treated", "controls": X}
METHODS = ["balanced", "plain", "residual_balancing"]
OPTIONS = [
    {},
    {"weights": "w", "keep": ["z0"]},
    {"absorb": ["unit", "year"], "cluster": "region", "weights": "w"},
    {"cluster": ["unit", "year"]},
]


def arrays(design="conf-dense"):
    arguments = cs.simulate.treated_and_controls(design).arguments
    return arguments["outcome"], arguments["treatment"], arguments["controls"]


def att(y, d, x, **options):
    return cs.ridge_att(outcome=y, treatment=d, controls=x, **options)


def assert_same(first, second, tolerance=1e-8):
    for name in ("params", "bse", "df"):
        assert_close(getattr(first, name), getattr(second, name), tolerance)


def by_hand(y, d, x, level, second):
    """The estimate, standard error, degrees of freedom and weights; `second` is κ, or None for plain."""
    x = x - x[d == 0].mean(axis=0)
    x0, x1, y0, y1 = x[d == 0], x[d == 1], y[d == 0], y[d == 1]
    (n0, p), n1 = x0.shape, len(x1)
    inverse = np.linalg.inv(x0.T @ x0 + level * np.eye(p))
    b, u = inverse @ x0.T @ y0, inverse @ x1.mean(axis=0)
    if second is not None:
        u = u + np.linalg.solve(x0.T @ x0 + second * np.eye(p), level * u)
    w = 1 / n0 + x0 @ u
    errors = (y0 - y0.mean() - x0 @ b) / (1 - 1 / n0 - np.einsum("ij,jk,ik->i", x0, inverse, x0))
    v1, v0 = np.var(y1 - x1 @ b, ddof=1) / n1, w**2 @ errors**2
    df = (v1 + v0) ** 2 / (v1**2 / (n1 - 1) + v0**2 * np.sum(w**4) / np.sum(w**2) ** 2)
    return y1.mean() - w @ y0, np.sqrt(v1 + v0), df, w


@pytest.mark.parametrize("design", ["conf-dense", "conf-wide-dense"])
@pytest.mark.parametrize("level", [3.0, 500.0])
@pytest.mark.parametrize("method", ["plain", "balanced"])
def test_ridge_methods_equal_their_formulas(design, level, method):
    y, d, x = arrays(design)
    x = x * np.geomspace(0.01, 100, x.shape[1]) + 5
    second = min(level, 0.1 * np.sum(d == 0)) if method == "balanced" else None
    estimate, error, df, weights = by_hand(y, d, x / x.std(axis=0), level, second)
    fit = att(y, d, x, penalty=level, method=method)
    assert_close([*fit.params, *fit.bse], [estimate, error], 1e-10)
    assert_close(fit.conf_int().iloc[0], stats.t.interval(0.95, df, estimate, error), 1e-10)
    assert_close(fit.control_weights, weights)
    assert fit.effective_controls == pytest.approx(1 / (weights @ weights))
    assert fit.negative_weight == pytest.approx(-weights[weights < 0].sum())
    assert_close(fit.counterfactuals, weights @ y[d == 0] + (x[d == 1] - x[d == 1].mean(axis=0)) @ fit.coef)


def test_unstandardised_plain_is_the_textbook_formula():
    y, d, x = arrays()
    x = x * np.geomspace(0.1, 10, x.shape[1])
    fit = att(y, d, x, penalty=7, method="plain", standardize=False)
    assert_close([*fit.params, *fit.bse], by_hand(y, d, x, 7, None)[:2], 1e-10)


def test_zero_penalty_is_least_squares_imputation_with_weights_and_effects(panel):
    fit = cs.ridge_att(panel, **ROLES, absorb=["unit", "year"], keep="z0", weights="w", penalty=0)
    x = pd.get_dummies(panel[[*X, "z0", "unit", "year"]], columns=["unit", "year"]).to_numpy(float)
    root, untreated = np.sqrt(panel.w.to_numpy()), panel.treated.to_numpy() == 0
    coefs = np.linalg.lstsq((x * root[:, None])[untreated], (panel.y * root)[untreated])[0]
    assert_close(fit.counterfactuals, x[~untreated] @ coefs)
    assert_close(fit.params, np.average(fit.unit_effects, weights=panel.w[~untreated]))
    assert_close(fit.balance.weighted_control, fit.balance.treated)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("method", ["balanced", "plain"])
def test_weights_counterfactuals_and_balance_tell_one_story(panel, options, method):
    panel.index = panel.index * 3 + 1
    fit = cs.ridge_att(panel, **ROLES, **options, method=method, penalty=60)
    treated, weights = panel[panel.treated == 1], fit.control_weights
    means = np.average(treated[["y", *X]], axis=0, weights=treated.w if "weights" in options else None)
    weighted = weights @ panel.loc[weights.index, ["y", *X]]
    assert weights.sum() == pytest.approx(1)
    assert fit.params.iloc[0] == pytest.approx(means[0] - weighted.y)
    assert fit.counterfactuals.index.equals(treated.index)
    sd = np.sqrt(np.diag(np.cov(panel[X].T, ddof=0, aweights=panel.w if "weights" in options else None)))
    assert_close(fit.balance.after[X], (means[1:] - weighted[X]) / sd)
    assert list(fit.comparison.index) == [method, *({"plain", "balanced"} - {method})]
    assert "Plain method" in fit.summary() and "Balanced method" in fit.summary()


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("method", ["balanced", "residual_balancing"])
def test_units_order_and_storage_change_nothing(panel, options, method):
    panel["y"] = panel.y.round()
    before, fit = panel.copy(), cs.ridge_att(panel, **ROLES, **options, method=method)
    pd.testing.assert_frame_equal(panel, before)
    changed = panel.sample(frac=1, random_state=0).assign(w=lambda f: f.w * 1e7, y=lambda f: f.y + 1e4)
    changed[X] = (changed[X] + 1e4) * np.geomspace(1e-12, 1e12, 12)
    assert_same(cs.ridge_att(changed, **ROLES | {"controls": X[::-1]}, **options, method=method), fit)
    stored = ROLES | {"controls": sparse.csc_array(panel[X].to_numpy())}
    assert_same(cs.ridge_att(panel, **stored, **options, method=method), fit)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("options", [{}, {"weights": "w", "cluster": "unit"}])
def test_absorbed_effects_equal_kept_dummies(panel, method, options):
    absorbed = cs.ridge_att(panel, **ROLES, **options, method=method, absorb=["unit", "year"])
    kept = cs.ridge_att(panel, **ROLES, **options, method=method, keep="C(unit) + C(year)")
    assert_same(absorbed, kept, 1e-7)
    assert_close(absorbed.counterfactuals, kept.counterfactuals, 1e-7)


@pytest.mark.parametrize("penalty", [None, 5.0, 900.0])
@pytest.mark.parametrize("extras", [False, True])
def test_matrix_free_equals_factorised(monkeypatch, penalty, extras):
    y, d, x = arrays("counts-conf")
    rows = np.arange(len(y))
    options = {"weights": 1 + rows % 3, "absorb": rows % 5, "subgroups": rows % 2} if extras else {}
    monkeypatch.setattr(leave_one_out, "leverages_are_cheap", lambda n, p: False)
    direct = att(y, d, x.toarray(), penalty=penalty, **options)
    monkeypatch.setattr(SparseDesign, "factorised_width", 10)
    monkeypatch.setattr(SparseDesign, "gram", None)
    monkeypatch.setattr(DenseDesign, "gram", None)
    iterative = att(y, d, x, penalty=penalty, **options)
    assert "5-fold" in iterative.vcov_description
    assert_close(iterative.params, direct.params)
    assert_close(iterative.bse, direct.bse, 1e-7)
    assert_close(iterative.control_weights, direct.control_weights, 1e-7)
    if extras:
        assert_close(iterative.subgroup_effects.estimate, direct.subgroup_effects.estimate)


@pytest.mark.parametrize("method", ["balanced", "plain"])
def test_a_subgroup_effect_is_the_fit_to_that_subgroup(panel, method):
    options = {"method": method, "penalty": 2.0, "standardize": False, "weights": "w"}
    fit = cs.ridge_att(panel, **ROLES, subgroups="sector", **options)
    assert fit.subgroup_effects.n_treated.to_dict() == panel.groupby("sector").treated.sum().to_dict()
    for sector, row in fit.subgroup_effects.iterrows():
        alone = cs.ridge_att(panel[(panel.treated == 0) | (panel.sector == sector)], **ROLES, **options)
        assert_close(row[["estimate", "std_error"]], [*alone.params, *alone.bse])
        assert_close(row[["lower", "upper"]], alone.conf_int().iloc[0])


@pytest.mark.parametrize("design", ["conf-sparse", "conf-wide-sparse", "conf-nonlinear"])
def test_residual_balancing_solves_its_quadratic_programme(design):
    import cvxpy

    y, d, x = arrays(design)
    fit, z = att(y, d, x, method="residual_balancing"), x / x.std(axis=0)
    w = cvxpy.Variable(int(np.sum(d == 0)), nonneg=True)
    objective = cvxpy.sum_squares(w) + cvxpy.norm_inf(z[d == 1].mean(axis=0) - z[d == 0].T @ w) ** 2
    best = cvxpy.Problem(cvxpy.Minimize(objective), [cvxpy.sum(w) == 1]).solve(solver="CLARABEL")
    assert_close(fit.control_weights, w.value, 1e-3)
    w.value = fit.control_weights.to_numpy()
    assert objective.value <= best * (1 + 1e-7) and w.value.sum() == pytest.approx(1)
    residuals = y - x @ fit.coef
    assert fit.params.iloc[0] == pytest.approx(residuals[d == 1].mean() - w.value @ residuals[d == 0])
    assert set(fit.selected) == set(fit.coef.index[fit.coef != 0]) != set()


def test_folds_ignore_row_order_when_outcomes_tie():
    y, d, x = arrays()
    order, y = np.random.default_rng(0).permutation(len(y)), 1.0 * (y > 0)
    curves = [att(y[rows], d[rows], x[rows], penalty="cv").curve.values for rows in (order, order[::-1])]
    assert_close(*curves)


def test_copies_in_clusters_add_no_precision():
    y, d, x = arrays("conf-giftcard")
    rows = np.repeat(np.arange(len(y)), 4)
    once, clustered = att(y, d, x), att(y[rows], d[rows], x[rows], cluster=rows)
    assert clustered.bse.iloc[0] == pytest.approx(once.bse.iloc[0], rel=0.05)
    assert clustered.penalty_level == pytest.approx(4 * once.penalty_level, rel=0.5)


@pytest.mark.parametrize(
    ("design", "method", "words"),
    [
        ("random-dense", "balanced", None),
        ("conf-dense", "balanced", None),
        ("conf-wide-sparse", "residual_balancing", None),
        ("conf-dense", "plain", "too high.*method='balanced'"),
        ("conf-wide-sparse", "balanced", "too high.*residual_balancing"),
        ("conf-wide-dense", "residual_balancing", "small coefficients"),
        ("conf-nonlinear", "balanced", "squares and interactions"),
    ],
)
def test_warnings_name_the_failure(design, method, words):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        if words is None:
            assert "unobserved confounder" in att(*arrays(design), method=method).notes[0]
        else:
            with pytest.warns(cs.InferenceWarning, match=words):
                assert len(att(*arrays(design), method=method).warnings) == 1


@pytest.mark.parametrize("kind", ["constant", "collinear"])
def test_treated_rows_outside_the_span_are_named_and_can_be_trimmed(panel, kind):
    odd = panel.index[panel.treated == 1][:3]
    panel["rare"] = panel.index.isin(odd) + (panel.x1 if kind == "collinear" else 0.0)
    roles = ROLES | {"controls": [*X, "rare"]}
    with pytest.warns(cs.OverlapWarning, match="3 treated rows.* in (rare|x1, rare|rare, x1), so"):
        assert cs.ridge_att(panel, **roles).unsupported.equals(odd)
    trimmed = cs.ridge_att(panel, **roles, trim=True, weights="w", cluster="unit")
    assert_same(trimmed, cs.ridge_att(panel.drop(odd), **roles, weights="w", cluster="unit"))
    assert trimmed.nobs == len(panel) - 3 and not trimmed.counterfactuals.index.isin(odd).any()


@pytest.mark.parametrize("options", [{"absorb": ["unit", "year"]}, {"keep": "C(unit)"}])
def test_a_level_without_controls_has_no_counterfactual(panel, options):
    panel.loc[panel.unit == 3, "treated"] = 1
    with pytest.raises(cs.IdentificationError, match=f"for {sum(panel.unit == 3)} of the .*trim=True"):
        cs.ridge_att(panel, **ROLES, **options)
    trimmed = cs.ridge_att(panel, **ROLES, **options, trim=True)
    assert_same(trimmed, cs.ridge_att(panel[panel.unit != 3], **ROLES, **options))


def test_one_treated_row_gets_a_prediction_interval():
    y, d, x = arrays("random-giftcard")
    with pytest.warns(cs.InferenceWarning, match="single treated row"):
        fit = att(y[:1001], d[:1001], x[:1001])
    assert 1 < fit.bse.iloc[0] < 1.15


@pytest.mark.parametrize("dtype", [bool, "int8", "uint8", "float32", "boolean", "Int64", object, "category"])
def test_any_binary_dtype_is_a_treatment(panel, dtype):
    assert_same(cs.ridge_att(panel.astype({"treated": dtype}), **ROLES), cs.ridge_att(panel, **ROLES))


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"treatment": "sector"}, cs.InputError, "binary.*2, 3, 4"),
        ({"treatment": ["treated", "d"]}, cs.InputError, "one 0/1 variable"),
        ({"treatment": "I(0 * treated)"}, cs.IdentificationError, "no treated rows"),
        ({"treatment": "I(0 * treated + 1)"}, cs.IdentificationError, "no controls"),
        ({"treatment": "I(1 * (y > y.min()))"}, cs.IdentificationError, "1 control row"),
        ({"treatment": "I(1 * (unit < 9))", "absorb": "unit"}, cs.IdentificationError, "unit effects"),
        ({"controls": "x0 + x1 + I(treated - x0)"}, cs.IdentificationError, "Every treated row"),
        ({"cluster": "treated"}, cs.IdentificationError, "one cluster"),
        ({"method": "balance"}, cs.InputError, "Did you mean 'balanced'"),
        ({"vcov": "HC1"}, cs.InputError, "in-sample residuals"),
        ({"vcov": "HC3", "cluster": "unit"}, cs.InputError, "ignore cluster"),
        ({"penalty": "plugin"}, cs.InputError, "lasso"),
        ({"method": "residual_balancing", "standardize": False}, cs.InputError, "for ridge"),
        ({"subgroups": "z0", "treatment": "I(1 - treated)"}, cs.InputError, "limit of 200"),
    ],
)
def test_bad_input_is_refused(panel, changes, error, words):
    with pytest.raises(error, match=words):
        cs.ridge_att(panel, **ROLES | changes)


def test_the_result_pickles_without_the_design():
    y, d, x = arrays()
    fit = att(y, d, x, subgroups=np.arange(len(y)) % 2)
    stored = pickle.dumps(fit)
    assert len(stored) < x.nbytes / 10
    assert pickle.loads(stored).summary() == fit.summary()


def test_dask_equals_memory():
    import dask
    import dask.array as da

    y, d, x = arrays("conf-giftcard")
    rows = np.arange(len(y))
    for options in ({}, {"absorb": rows % 7, "cluster": rows % 40}, {"method": "residual_balancing"}):
        with dask.config.set(scheduler="synchronous"):
            assert_same(att(y, d, da.from_array(x, chunks=(510, -1)), **options), att(y, d, x, **options))


@needs_reference
def test_lalonde_with_survey_controls():
    base = ["age", "educ", "black", "hisp", "marr", "nodegree", "re74", "re75"]
    with pytest.warns(cs.InferenceWarning, match="not linear"):
        fit = cs.ridge_att(load("nsw_cps.csv.gz"), outcome="re78", treatment="treat", controls=base)
    assert [*fit.params.round(), *fit.bse.round(), *fit.conf_int().round().iloc[0]] == [690, 622, -537, 1916]


@pytest.mark.parametrize("name", ["gift-card", "lalonde"])
def test_replications_show_what_they_claim(name):
    table, numbers = runpy.run_path(str(studies()[name]))["run"]()
    if name == "lalonde":
        raw = numbers[numbers.estimator == "Difference in means"].estimate.round()
        assert list(raw[:2]) == [1794, -8498] and "1,794" in str(table)
        assert numbers[numbers.estimator == "Balanced"].estimate.round().tolist()[1:] == [690, 1133, 1496]
    else:
        missed = numbers[(numbers.estimate - numbers.truth).abs() > 3 * numbers.std_error]
        assert set(missed.assignment) == {"targeted"}
        assert list(missed.estimator) == ["Difference in means", "Plain ridge"]
