"""The under-selection guard, sensitivity, joint inference, cross-fitting and cross-validation."""

import numpy as np
import pytest
from reference import assert_close
from scipy import stats
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

import causalshrink as cs
from causalshrink.causal import underselection
from causalshrink.simulate import many_controls

X = [f"x{j}" for j in range(12)]
ROLES = {"outcome": "y", "treatment": "d", "controls": X}


@pytest.mark.parametrize("estimator", [cs.double_selection, cs.partialling_out])
def test_the_default_removes_the_bias_of_under_selection(estimator):
    fits = [estimator(**many_controls("underselect", random_state=seed).arguments) for seed in range(60)]
    ours, theirs = (
        np.mean([fit.params.iloc[0] for fit in each])
        for each in (fits, [fit.published or fit for fit in fits])
    )
    assert abs(ours - 0.5) < 0.025 and theirs - 0.5 > 0.04
    seed = next(seed for seed, fit in enumerate(fits) if fit.published)
    plain = estimator(**many_controls("underselect", random_state=seed).arguments, penalty=cs.Plugin())
    assert plain.published is None and "Published rule" in fits[seed].summary()
    assert_close(fits[seed].published.tidy(), plain.tidy())


def test_the_moments_of_the_leftover_statistic():
    def excess(z):
        return z**2 - 1.5**2

    mean, square = (2 * stats.norm.expect(lambda z, k=k: excess(z) ** k, lb=1.5) for k in (1, 2))
    assert_close(underselection._null_moments(), [mean, square - mean**2], 1e-7)


@pytest.mark.parametrize("options", [{}, {"learner": cs.Ridge()}])
def test_dense_confounding_with_more_controls_than_rows_warns(options):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 400))
    index = x.sum(axis=1) / 10
    with pytest.warns(cs.InferenceWarning, match="bias"):
        cs.partialling_out(
            outcome=index + rng.normal(size=200),
            treatment=index + rng.normal(size=200),
            controls=x,
            **options,
        )


def test_sensitivity_freezes_the_loadings():
    arguments = many_controls("underselect", p=60).arguments
    fit = cs.double_selection(**arguments, penalty=cs.Plugin())
    table, x = fit.sensitivity().set_index("penalty"), arguments["controls"]
    chosen = np.zeros(60, dtype=bool)
    for name, role in (("y", "outcome"), ("d", "treatment")):
        step = fit.steps[name]
        model = cs.Lasso(step.penalty / 2, standardize=False, penalty_factor=step.loadings.to_numpy())
        chosen |= model.fit(x, arguments[role]).coef_ != 0
    assert (
        list(table.index) == ["0.5", "0.75", "1", "1.5", "all controls"]
        and table.selected["0.5"] == chosen.sum()
    )
    for label, controls in (("0.5", x[:, chosen]), ("all controls", x)):
        expected = cs.ols(**arguments | {"controls": controls}).tidy()
        assert_close(table.loc[[label], expected.columns], expected)


def test_joint_intervals_and_adjustments_for_independent_estimates():
    from statsmodels.stats.multitest import multipletests

    rng = np.random.default_rng(1)
    noise = rng.normal(size=(500, 4))
    d = np.linalg.qr(noise - noise.mean(axis=0))[0]
    fit = cs.ols(outcome=d @ [3, 2, 1, 0] + rng.normal(size=500), treatment=d, vcov="iid")
    assert_close(fit.joint_conf_int(draws=200_000), fit.conf_int(1 - 0.95**0.25), 0.005)
    np.testing.assert_allclose(
        fit.adjusted_pvalues(draws=200_000), multipletests(fit.pvalues, method="holm-sidak")[1], atol=0.004
    )
    assert_close(fit.wald_test().statistic, (fit.tvalues**2).mean())
    assert_close(fit.wald_test(["d1"]).pvalue, fit.pvalues["d1"])
    with pytest.raises(cs.InputError, match="restrictions"):
        fit.wald_test("d9 = 0")


def test_several_treatments_equal_one_at_a_time(panel):
    options = {"outcome": "y", "cluster": "unit", "weights": "w", "absorb": "year"}
    joint = cs.double_selection(panel, **options, treatment=["d", "d2"], controls=X)
    for target, other in (("d", "d2"), ("d2", "d")):
        alone = cs.double_selection(panel, **options, treatment=target, controls=[*X, other])
        assert_close(joint.tidy().loc[[target]], alone.tidy())
    assert_close(joint.to_statsmodels("d2").params["d2"], joint.params["d2"])


def test_cross_fitting_equals_fitting_each_fold_by_hand(panel):
    folds, residuals = panel.region % 3, panel[["y", "d"]].copy()
    for k in range(3):
        train, test = panel[folds != k], panel[folds == k]
        for name in residuals:
            model = cs.Lasso("plugin", post=True).fit(
                train[X], train[name], train.w / train.w.mean(), train.unit
            )
            residuals.loc[test.index, name] -= model.predict(test[X])
    options = {"weights": panel.w, "cluster": panel.unit}
    fit = cs.partialling_out(panel, **ROLES, **options, folds=folds)
    assert_close(fit.tidy(), cs.ols(residuals, outcome="y", treatment="d", **options).tidy())


def test_any_regressor_can_be_the_learner(panel):
    options = {**ROLES, "weights": "w", "cluster": "region", "absorb": "unit", "vcov": "CR3"}
    ours = cs.partialling_out(panel, **options, learner=cs.Ridge(0.0))
    default = cs.partialling_out(panel, **options | {"vcov": None}, learner=cs.Ridge(0.0))
    assert_close(default.bse**2 / ours.bse**2, 1 + 2 * 12 / (0.8 * len(panel)), 1e-3)
    assert_close(ours.tidy(), cs.partialling_out(panel, **options, learner=LinearRegression()).tidy())
    assert_close(ours.tidy(), cs.partialling_out(panel, **options, penalty=0.0, folds=5).tidy())
    forest = [
        cs.partialling_out(panel, **ROLES, learner=RandomForestRegressor(5), folds=2).params for _ in range(2)
    ]
    assert_close(*forest, 0)
    with pytest.raises(cs.InputError, match="would ignore weights="):
        cs.partialling_out(panel, **options, learner=KNeighborsRegressor())
    with pytest.raises(cs.InputError, match="splits clusters"):
        cs.partialling_out(panel, **options, folds=panel.year)


def test_repeated_splits_take_the_median_and_add_their_spread(panel):
    generator, fits = np.random.default_rng(4), []
    for _ in range(3):
        folds = (generator.permutation(40) % 4)[panel.unit]
        fits.append(cs.partialling_out(panel, **ROLES, cluster="unit", folds=folds))
    estimates, errors = (np.ravel([getattr(fit, name) for fit in fits]) for name in ("params", "bse"))
    fit = cs.partialling_out(panel, **ROLES, cluster="unit", folds=4, repeats=3, random_state=4)
    assert_close(fit.params, np.median(estimates))
    assert_close(fit.bse**2, np.median(errors**2 + (estimates - np.median(estimates)) ** 2))


def test_columns_confined_to_one_cluster_are_selected_on_their_merits():
    rng = np.random.default_rng(0)
    unit, year = np.divmod(np.arange(400), 10)
    trends = np.eye(40)[unit] * year[:, None]
    arguments = {
        "outcome": trends[:, :9].sum(axis=1) + rng.normal(size=400),
        "controls": trends,
        "absorb": unit,
        "cluster": unit,
    }
    selected = cs.post_lasso(**arguments).selected
    assert selected[:9] == [f"x{j}" for j in range(9)] and len(selected) <= 11
    assert len(cs.post_lasso(**arguments, penalty=cs.Plugin(confined="cluster")).selected) <= 5


def test_unequal_weights_do_not_hide_a_second_confounder():
    shifts = []
    for seed in range(80):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(400, 100))
        index = x[:, 0] + 0.25 * x[:, 1]
        y, d = index + rng.normal(size=(2, 400))
        fit = cs.double_selection(outcome=y, treatment=d, controls=x, weights=rng.lognormal(0, 1, 400))
        shifts.append((fit.published or fit).params.iloc[0] - fit.params.iloc[0])
    # Leaving the second control out is a bias of 0.059, and the published rule does so half the time.
    assert np.mean(shifts) > 0.015
