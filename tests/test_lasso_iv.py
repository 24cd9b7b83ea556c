"""Lasso IV: its final stages, cross-fitting, the sup-score set and the follow-ups of its result."""

import numpy as np
import pytest
from reference import assert_close
from scipy import stats
from sklearn.linear_model import LinearRegression

import causalshrink as cs

X, Z = [f"x{j}" for j in range(12)], ["z0", "z1", "z2"]
ROLES = {"outcome": "y", "treatment": "d", "instruments": Z, "controls": X}
MODES = ["controls", "instruments", "both"]
pytestmark = pytest.mark.filterwarnings("ignore::causalshrink.WeakInstrumentWarning")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, {"controls", "instruments"}),
        ({"instruments": "z0"}, {"controls"}),
        ({"instruments": "C(z0 > 0)"}, {"controls"}),
        ({"controls": None}, {"instruments"}),
        ({"controls": None, "instruments": "z0"}, set()),
    ],
)
def test_what_is_selected_by_default(panel, changes, expected):
    assert set(cs.lasso_iv(panel, **ROLES | changes).selection) == expected


@pytest.mark.parametrize("select", MODES)
@pytest.mark.parametrize("treatment", ["d", ["d", "d2"]], ids=["one", "two"])
def test_the_union_is_two_stage_least_squares_on_what_was_selected(panel, select, treatment):
    options = ROLES | {"treatment": treatment, "absorb": "year", "weights": "w", "cluster": "unit"}
    fit = cs.lasso_iv(panel, **options, select=select, final="union")
    chosen = {role: [name for name in ROLES[role] if name in fit.selected] for role in fit.selection}
    direct = cs.tsls(panel, **options | chosen)
    assert all(count for count, _ in fit.selection.values())
    assert_close(fit.tidy(), direct.tidy())
    assert_close(fit.first_stage.tidy(), direct.first_stage.tidy())


@pytest.mark.parametrize("post", [True, False])
@pytest.mark.parametrize("select", MODES)
@pytest.mark.parametrize("treatment", ["d", ["d", "d2"]], ids=["one", "two"])
def test_a_vanishing_penalty_gives_two_stage_least_squares(panel, select, treatment, post):
    options = ROLES | {"treatment": treatment, "keep": "treated", "vcov": "HC0"}
    fit, direct = (
        cs.lasso_iv(panel, **options, select=select, penalty=1e-7, post=post),
        cs.tsls(panel, **options),
    )
    assert_close(fit.params, direct.params, 1e-7)
    assert_close(fit.cov_params(), direct.cov_params(), 1e-7)


@pytest.mark.parametrize("options", [{}, {"final": "union"}, {"post": False}, {"folds": 3}], ids=str)
@pytest.mark.parametrize("select", MODES)
def test_linearmodels_gets_the_final_stage(panel, select, options):
    fit = cs.lasso_iv(
        panel, **ROLES, select=select, weights="w", absorb="year", cluster="unit", vcov="CR0", **options
    )
    other = fit.to_linearmodels()
    assert type(other).__module__.startswith("linearmodels")
    assert_close(other.params["d"], fit.params)
    assert_close(other.std_errors["d"], fit.bse)


@pytest.mark.parametrize("cluster", [None, "region"])
def test_sup_score_matches_its_definition(panel, cluster):
    fit = cs.lasso_iv(panel, outcome="y", treatment="d", instruments=Z + X[4:], cluster=cluster)
    z, e, n = panel[Z + X[4:]], panel.y - 0.1 * panel.d, len(panel)
    scores = (
        (z - z.mean()).mul(e - e.mean(), axis=0).groupby(panel[cluster] if cluster else panel.index).sum()
    )
    units = 10 if cluster else n - 1
    share = (scores.sum() ** 2 / (scores**2).sum()).max() * (n - 1) / n / units
    assert_close(fit.robust_pvalues(0.1), 11 * stats.f.sf(share / (1 - share) * (units - 1), 1, units - 1))
    assert_close(fit.robust_pvalues(fit.confidence_set().intervals), [0.05, 0.05], 1e-6)


def test_cross_fitting_a_learner_by_hand(panel):
    folds = np.arange(len(panel)) % 3
    fit = cs.lasso_iv(panel, **ROLES, select="controls", learner=LinearRegression(), folds=folds)
    left = panel[["y", "d", *Z]].copy()
    for k in range(3):
        model = LinearRegression().fit(panel.loc[folds != k, X], panel.loc[folds != k, left.columns])
        left[folds == k] -= model.predict(panel.loc[folds == k, X])
    assert_close(fit.tidy(), cs.tsls(left, outcome="y", treatment="d", instruments=Z).tidy())

    both, predicted = (
        cs.lasso_iv(panel, **ROLES, learner=LinearRegression(), folds=folds),
        np.empty(len(panel)),
    )
    for k in range(3):
        fold = (
            LinearRegression()
            .fit(left.loc[folds != k, Z], left.d[folds != k])
            .predict(left.loc[folds == k, Z])
        )
        predicted[folds == k] = fold - fold.mean()
    assert_close(both.tidy(), cs.tsls(left, outcome="y", treatment="d", instruments=predicted).tidy())


@pytest.mark.parametrize("select", MODES)
def test_repeated_splits_with_our_ridge(panel, select):
    options = ROLES | {"select": select, "keep": "treated", "cluster": "unit", "weights": "w"}
    fit = cs.lasso_iv(panel, **options, learner=cs.Ridge(penalty=1.0), repeats=3)
    assert "median of 3 splits" in fit.penalty
    assert abs(fit.params["d"] - 0.5) < 3 * fit.bse["d"] < 0.3
    with pytest.raises(cs.InputError, match="repeats=1"):
        fit.to_linearmodels()


@pytest.mark.parametrize("select", MODES)
def test_sensitivity_scales_a_fixed_penalty(panel, select):
    fit = cs.lasso_iv(panel, **ROLES, select=select, penalty=100.0)
    rows = fit.sensitivity([0.3, 1, 100]).set_index("penalty")
    assert list(rows.index) == ["0.3", "1", "100", "all controls"]
    assert_close(rows.estimate["1"], fit.params)
    assert_close(rows.estimate["0.3"], cs.lasso_iv(panel, **ROLES, select=select, penalty=30.0).params)
    assert_close(rows.estimate["all controls"], cs.tsls(panel, **ROLES).params)
    assert np.isnan(rows.estimate["100"]) == (select != "controls")


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"select": "both", "controls": None}, cs.InputError, "needs controls="),
        ({"select": "instrument"}, cs.InputError, "Did you mean 'instruments'"),
        ({"final": "union", "folds": 5}, cs.InputError, "would ignore"),
        ({"learner": LinearRegression(), "penalty": 1}, cs.InputError, "learner= replaces"),
        ({"instruments": "z0", "controls": None, "folds": 5}, cs.InputError, "nothing to cross-fit"),
        ({"treatment": "I(x0 + x1)"}, cs.IdentificationError, "spanned by the controls"),
        ({"instruments": "I(x0 + x1)"}, cs.IdentificationError, "instrument of its own"),
        ({"instruments": "I(x0 + x1)", "folds": 3}, cs.IdentificationError, "instrument of its own"),
        ({"controls": "C(unit):C(year)", "select": "instruments"}, cs.IdentificationError, "select='both'"),
    ],
)
def test_refusals(panel, changes, error, message):
    with pytest.raises(error, match=message):
        cs.lasso_iv(panel, **ROLES | changes)


@pytest.mark.parametrize("count", [1, 3])
def test_confounders_under_the_threshold_are_caught(count):
    rng = np.random.default_rng(4)
    x, z, v = rng.normal(size=(1000, 80)), rng.normal(size=(1000, count)), rng.normal(size=1000)
    index = 0.07 * x[:, :30].sum(axis=1)
    z[:, 0] += index
    arguments = {"outcome": z[:, 0] + v + 0.7 * index + 0.3 * rng.normal(size=1000), "treatment": z[:, 0] + v}
    arguments |= {"instruments": z, "controls": x}
    fit = cs.lasso_iv(**arguments)
    assert_close(fit.published.params, cs.lasso_iv(**arguments, penalty=cs.Plugin()).params)
    assert abs(fit.params.iloc[0] - 1) < 2 * fit.bse.iloc[0] < abs(fit.published.params.iloc[0] - 1)
    assert "Published rule" in fit.summary()


@pytest.mark.parametrize("size", [1, 4])
def test_the_default_interval_leaves_out_own_rows(size):
    arguments = cs.simulate.many_instruments("sparse", random_state=1).arguments
    cluster = np.arange(400) // size
    options = arguments | ({"cluster": cluster} if size > 1 else {})
    fit, published = cs.lasso_iv(**options), cs.lasso_iv(**options, penalty=cs.Plugin())
    assert fit.inverted and fit.interval_test == "jackknife score" and not published.inverted
    assert_close([fit.params, fit.bse], [published.params, published.bse])

    y, d, z = (arguments[role] - arguments[role].mean(axis=0) for role in ROLES if role != "controls")
    z = z[:, next(iter(fit.steps.values()))._support]
    instrument = (z @ np.linalg.pinv(z) * (cluster[:, None] != cluster)) @ d
    units = 399 if size == 1 else 100
    for end in fit.conf_int().iloc[0]:
        scores = np.bincount(cluster, instrument * (y - end * d))
        share = scores.sum() ** 2 / (scores @ scores) * 399 / 400 / units
        assert_close(stats.f.sf(share / (1 - share) * (units - 1), 1, units - 1), 0.05, 1e-6)


@pytest.mark.parametrize("design", ["sparse", "weak"])
def test_sensitivity_finds_intervals_as_the_fit_does(design):
    fit = cs.lasso_iv(**cs.simulate.many_instruments(design, random_state=1).arguments)
    rows = fit.sensitivity([1]).set_index("penalty")
    assert rows.loc["1", ["lower", "upper"]].tolist() == pytest.approx(fit.conf_int().iloc[0].tolist())
    # Two-stage least squares on all 100 instruments is several standard errors too high.
    full = rows.loc["all controls"]
    assert full.lower < 1 < full.estimate - 2 * full.std_error
