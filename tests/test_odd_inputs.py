"""On odd data an estimate is right and indifferent to units and storage, or is one of our errors."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from odd_data import attempt, column, each_seed, mixed, numbers, pick, signal, standardised, twin

import causalshrink as cs

# Each estimator, the roles that it lacks, and the options to draw from.
ESTIMATORS = {
    "ols": (["instruments"], {"vcov": [None, None, "iid", "HC1"]}),
    "post_lasso": (["instruments", "treatment"], {"penalty": ["plugin", "bic"]}),
    "double_selection": (["instruments"], {}),
    "partialling_out": (["instruments"], {"folds": [None, 3]}),
    "tsls": ([], {"method": ["2sls", "2sls", "liml", "fuller"]}),
    "lasso_iv": ([], {}),
    "ridge_iv": ([], {"method": ["jackknife", "rjive", "hful", "plain"]}),
    "ridge_att": (["instruments"], {"method": ["balanced", "plain", "residual_balancing"]}),
    "lasso_ate": (["instruments"], {"estimand": ["ate", "att"]}),
}
BINARY = ("ridge_att", "lasso_ate")


def call(name, rng, arguments):
    """The estimator's data and its options."""
    lacking, options = ESTIMATORS[name]
    data, n = {k: v for k, v in arguments.items() if k not in lacking}, len(arguments["outcome"])
    if name in BINARY:
        data["treatment"] = 0.3 * signal(data["controls"]) + rng.normal(size=n) > pick(rng, [0, 0, 1.3])
        if name == "lasso_ate" and rng.random() < 0.3:
            data["instruments"] = data["treatment"] ^ (rng.random(n) < pick(rng, [0, 0.2, 0.5]))
    elif "treatment" in data and rng.random() < 0.2:
        data["treatment"] = np.column_stack([data["treatment"], column(rng, n)])
    return data, {option: pick(rng, values) for option, values in options.items()}


def drawn(plot, *args, **kwargs):
    """Whether a plot drew anything, which must then lie within finite limits."""
    ax = attempt(plot, *args, ax=Figure().add_subplot(), **kwargs)
    assert ax is None or (ax.has_data() and np.isfinite([ax.get_xlim(), ax.get_ylim()]).all())
    return ax is not None


def check_inference(fit):
    """Every figure is a number, and the intervals, tests and table agree with each other."""
    tidy = attempt(fit.tidy).drop(index=list(fit.unbounded_sets()))
    assert np.isfinite(tidy[["estimate", "std_error"]].to_numpy()).all() and not tidy.isna().any(axis=None)
    assert tidy.p_value.between(0, 1).all() and tidy.estimate.between(tidy.lower, tidy.upper).all()
    assert (
        "nan" not in attempt(fit.summary).split()
        and pickle.loads(pickle.dumps(fit)).summary() == fit.summary()
    )
    if tidy.empty or getattr(fit, "inverted", False):
        return
    assert ((tidy.p_value < 0.05) == ((tidy.lower > 0) | (tidy.upper < 0))).all()
    if (test := attempt(fit.wald_test, [tidy.index[0]])) is not None:
        assert test.pvalue == pytest.approx(tidy.p_value.iloc[0], abs=1e-6)
    if (joint := attempt(fit.joint_conf_int, draws=200)) is not None:
        assert (joint.lower <= tidy.lower + 1e-6 * tidy.std_error).all()
        assert (attempt(fit.adjusted_pvalues, draws=200) >= tidy.p_value - 1e-12).all()


def check_reports(rng, fit):
    if fit.params.empty:
        return
    table = attempt(cs.table, fit, show=["se", "ci", "p"], stars=True)
    for text in (str(table), table.to_latex(), table.to_html(), table.to_markdown(), table.to_csv()):
        assert "nan" not in text.replace("nanc", "")
    printed = table.to_frame().loc[fit.names[0]].iloc[0].rstrip("*").replace(",", "")
    if not fit.unbounded_sets():
        assert float(printed) == pytest.approx(fit.params.iloc[0], rel=0.01, abs=0.06 * fit.bse.iloc[0])
    if rng.random() < 0.3:
        assert drawn(cs.plot.coefficients, fit)
        for plot in (cs.plot.balance, cs.plot.counterfactuals) * isinstance(fit, cs.ATTResult):
            assert drawn(plot, fit)
        if isinstance(fit, cs.IVResult):
            assert drawn(cs.plot.confidence_set, fit, treatment=fit.names[0])


def regressors(model):
    return np.c_[model.exog.ndarray, model.endog.ndarray] if hasattr(model, "instruments") else model.exog


def check_follow_ups(rng, fit):
    """What repeats the fit must reach the same estimate."""
    if fit.params.empty:
        return
    name, estimate = fit.names[0], pytest.approx(fit.params.iloc[0], rel=1e-5, abs=1e-4 * fit.bse.iloc[0])
    if isinstance(fit, cs.ATTResult):
        assert fit.control_weights.sum() == pytest.approx(1, abs=1e-5) and np.isfinite(fit.unit_effects).all()
        assert np.isfinite([fit.effective_controls, fit.negative_weight]).all()
    if isinstance(fit, cs.IVResult):
        found, curve = (
            attempt(fit.confidence_set, treatment=name),
            attempt(fit.robust_pvalues, treatment=name),
        )
        assert curve.between(0, 1).all()
        # An exact fit shrinks the grid to one point, give or take rounding.
        if np.ptp(curve.index) > 1e-12 * abs(curve.index[0]):
            assert all((b in found) == (p > 0.05) for b, p in curve[::20].items() if abs(p - 0.05) > 1e-3)
    if not isinstance(fit, cs.RegressionResult) or fit.unbounded_sets():
        return
    choice = rng.integers(3)
    if choice == 0 and (refits := attempt(fit.sensitivity, [1.0, 2.0])) is not None:
        assert refits.estimate.iloc[0] == estimate or fit.published is not None
    if choice == 1 and (wild := attempt(fit.wild_bootstrap, name, draws=99)) is not None:
        assert 0 <= wild.pvalue <= 1
    if choice == 2:
        other = (
            attempt(fit.to_linearmodels)
            if isinstance(fit, cs.IVResult)
            else attempt(fit.to_statsmodels, name)
        )
        # The other library's arithmetic is accurate only if the raw columns are well conditioned.
        if other is not None and np.linalg.cond(regressors(other.model)) < 1e7:
            assert other.params[name] == estimate


@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimators(name):
    def check(rng, arguments):
        data, options = call(name, rng, arguments)
        if (fit := attempt(getattr(cs, name), **data, **options)) is None:
            return False
        check_inference(fit)
        check_reports(rng, fit)
        check_follow_ups(rng, fit)
        return True

    each_seed(check)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimators_ignore_units_and_storage(name):
    def check(rng, arguments):
        data, options = call(name, rng, arguments)
        fit = attempt(getattr(cs, name), **data, **options)
        if np.isfinite(numbers(data["outcome"])).sum() < 20:
            return False  # On so few rows, columns tie and rounding decides between them.
        tidy = twin(data, ("treatment", "instruments") if name in BINARY else ())
        other = attempt(getattr(cs, name), **tidy.arguments, **options)
        assert (fit is None) == (other is None)
        if fit is None or fit.unbounded_sets() or name == "post_lasso":
            assert fit is None or (fit.nobs, len(fit.selected)) == (other.nobs, len(other.selected))
            return fit is not None
        unit, slack = tidy.units["treatment"] / tidy.units["outcome"], 1e-3 * other.bse.min() + 1e-7
        np.testing.assert_allclose(fit.params * unit, other.params, atol=slack, rtol=1e-5)
        np.testing.assert_allclose(fit.bse * unit, other.bse, atol=slack, rtol=1e-3)
        return True

    each_seed(check)


@pytest.mark.parametrize("name", ["ols", "tsls"])
def test_classical_estimators_equal_their_formulas(name):
    def check(rng, arguments):
        data = call(name, rng, arguments)[0]
        if (fit := attempt(getattr(cs, name), **data)) is None:
            return False
        tidy = twin(data)
        given, n = tidy.arguments, len(tidy.rows)
        root = np.sqrt(given.get("weights", np.ones(n)))[:, None]
        dummies = [labels[:, None] == np.unique(labels) for labels in given.get("absorb", np.ones((n, 1))).T]
        controls = root * np.column_stack([given["controls"], given.get("keep", np.ones(n)), *dummies])
        y, d = (root * given[role].reshape(n, -1) for role in ("outcome", "treatment"))
        if name == "tsls":
            z = np.column_stack([root * given["instruments"], controls])
            d = z @ np.linalg.lstsq(z, d, rcond=1e-11)[0]
        expected = np.linalg.lstsq(np.column_stack([d, controls]), y, rcond=1e-11)[0][: d.shape[1], 0]
        found = fit.params * tidy.units["treatment"] / tidy.units["outcome"]
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
        return True

    each_seed(check)


def test_plots_of_penalties():
    def check(rng, arguments):
        X, y = arguments["controls"], arguments["outcome"]
        if (model := attempt(pick(rng, [cs.Lasso, cs.Ridge])("bic").fit, X, y)) is None:
            return False
        if X.shape[1] == 2 and drawn(cs.plot.geometry, X, y):
            return True
        if rng.random() < 0.5:
            assert drawn(cs.plot.cross_validation, model)
        else:
            assert drawn(cs.plot.path, attempt(model.path, X, y), mark=model.penalty_)
        return True

    each_seed(check)


def test_poverty_maps_ignore_units():
    def check(rng, arguments):
        x, n = numbers(arguments["controls"])[:, :6], len(arguments["outcome"])
        frame = pd.DataFrame(x).add_prefix("x").assign(area=rng.integers(0, pick(rng, [1, 4, 12]), n))
        unit, controls = 10.0 ** rng.integers(-12, 13), list(frame.columns[:-1])
        logs = standardised(np.nan_to_num(numbers(mixed(rng, n, signal(x)))))[0]
        survey = frame.assign(y=np.exp(logs), w=arguments.get("weights", 1.0))
        census = frame.sample(5 * n, replace=True, random_state=rng).assign(area=rng.integers(0, 13, 5 * n))
        options = {"outcome": "y", "controls": controls, "area": "area", "weights": "w", "replications": 3}
        options["method"] = pick(rng, ["eb", "ell"])
        fit = attempt(cs.poverty_map, survey.assign(y=survey.y * unit), census, poverty_line=unit, **options)
        if fit is None:
            return False
        areas = fit.tidy()
        assert np.isfinite(areas.astype(float)).all(axis=None) and "nan" not in fit.summary().split()
        assert (areas.severity <= areas.poverty_gap).all() and (areas.poverty_gap <= areas.headcount).all()
        assert areas.headcount.between(*fit.conf_int().to_numpy().T).all() and areas.gini.between(0, 1).all()
        assert rng.random() < 0.7 or drawn(cs.plot.areas, fit)
        if fit.nobs >= 20:
            centre, spread = frame[controls].mean(), frame[controls].std().replace(0, 1)
            for each in (survey, census):
                each[controls] = (each[controls] - centre) / np.where(
                    frame[controls].nunique() > 1, spread, 1
                )
            other = attempt(cs.poverty_map, survey, census, poverty_line=1.0, **options)
            np.testing.assert_allclose(areas.headcount, other.tidy().headcount, atol=1e-4)
        return True

    each_seed(check)


LABELS = [
    lambda codes: codes.map(lambda k: ["A", " a", "a", "é$", "nan?", "[T.b]"][int(k)], na_action="ignore"),
    lambda codes: codes.map(lambda k: [0, "b", 2.5, "d", -1, "f"][int(k)], na_action="ignore"),
    lambda codes: pd.Categorical(codes, np.arange(9.0)[::-1], ordered=True),
    lambda codes: codes.astype("Int64") + 2**60,
    lambda codes: codes * 1e-12,
    lambda codes: pd.to_datetime(codes, unit="D", utc=True),
    lambda codes: pd.cut(codes, np.arange(-0.5, 6)),
]


def test_any_kind_of_label_acts_as_its_codes():
    def check(rng, arguments):
        n = len(arguments["outcome"])
        codes = pd.Series(rng.integers(0, pick(rng, [2, 6]), n)).mask(rng.random(n) < pick(rng, [0, 0.1]))
        plain = pd.DataFrame({"y": arguments["outcome"], "d": arguments["treatment"], "g": codes * 1.0})
        odd = plain.assign(g=pick(rng, LABELS)(plain.g)).set_axis(rng.integers(0, 3, n))
        role = pick(rng, [{"controls": "C(g)"}, {"absorb": "g"}, {"cluster": "g"}])
        fit, other = (attempt(cs.ols, each, outcome="y", treatment="d", **role) for each in (odd, plain))
        assert (fit is None) == (other is None)
        if fit is None:
            return False
        np.testing.assert_allclose([fit.params, fit.bse], [other.params, other.bse], rtol=1e-5)
        models = (attempt(cs.Ridge(1.0, formula="y ~ C(g) * d").fit, each) for each in (odd, plain))
        found, expected = map(attempt, (model.predict for model in models), (odd, plain), strict=True)
        np.testing.assert_allclose(found, expected, atol=1e-6 * np.nanmax(np.abs(expected)))
        return True

    each_seed(check)
