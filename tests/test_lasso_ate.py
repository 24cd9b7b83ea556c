import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from reference import assert_close, cases, load
from scipy import sparse, special, stats

import causalshrink as cs

CONTROLS = [f"x{j}" for j in range(8)]
ROLES = {"outcome": "y", "treatment": "d", "controls": CONTROLS}


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(800, 8))
    frame = pd.DataFrame(x, columns=CONTROLS).assign(w=rng.integers(1, 4, 800), g=np.arange(800) // 10)
    frame["z"] = rng.random(800) < special.expit(0.7 * x[:, 0])
    taste = rng.normal(size=800)
    frame["d"] = (2 * frame.z - 1 + 0.5 * x[:, 1] + taste > 0).astype(int)
    frame["y"] = frame.d * (1 + x[:, 0]) + x[:, 0] + x[:, 1] + 0.5 * taste + rng.normal(size=800)
    return frame


@cases("hdm_ate", "hdm_att", "hdm_late", "hdm_latt")
def test_hdm(case):
    steps, instrumented = case["expected"]["steps"], "z" in case
    level = {name[0]: step["lambda0"] for name, step in steps.items()}
    penalty = {"outcome": cs.Plugin.hdm(level=level["y"])}
    penalty |= {role: level[key] for role, key in [("treatment", "d"), ("instruments", "z")] if key in level}
    fit = cs.lasso_ate(
        load(case["data"]),
        outcome=case["y"],
        treatment=case["d"],
        controls=case["x"],
        instruments=case["z"] if instrumented else None,
        estimand=case["kind"][-3:],
        penalty=penalty,
        vcov="HC1",
    )
    assert sorted(step.selected for step in fit.steps.values()) == sorted(
        s["selected"] for s in steps.values()
    )
    assert_close(fit.params, case["expected"]["estimate"])
    assert_close(fit.bse, case["recomputed"]["se_influence"])
    assert any("one-sided" in note for note in fit.notes) == instrumented


def textbook_scores(frame, arm, response, estimand, train=slice(None)):
    X, z, values = (
        sm.add_constant(frame[CONTROLS].to_numpy()),
        frame[arm].to_numpy() * 1,
        frame[response].to_numpy(),
    )
    pi = sm.Logit(z[train], X[train]).fit(disp=False, tol=1e-13).predict(X)
    model = sm.OLS if response == "y" else sm.Logit
    m0, m1 = (
        model(values[train][z[train] == a], X[train][z[train] == a]).fit(disp=False).predict(X)
        for a in (0, 1)
    )
    if estimand == "att":
        return (values - m0) * (1 - (1 - z) / (1 - pi))
    return z * (values - m1) / pi - (1 - z) * (values - m0) / (1 - pi) + m1 - m0


@pytest.mark.parametrize("estimand", ["ate", "att"])
def test_without_a_penalty_the_local_effect_is_the_textbook_ratio(frame, estimand):
    fit = cs.lasso_ate(frame, **ROLES, instruments="z", estimand=estimand, penalty=0, vcov="HC1")
    top, bottom = (textbook_scores(frame, "z", name, estimand) for name in "yd")
    effect = top.mean() / bottom.mean()
    assert_close(fit.params, effect)
    assert_close(fit.bse, stats.sem(top - effect * bottom) / bottom.mean())
    assert not fit.notes
    for end in fit.confidence_set().intervals[0]:
        moment, share = top - end * bottom, frame.z / frame.z.mean() if estimand == "att" else 1
        t = moment.mean() / stats.sem(moment - moment.mean() * share)
        assert abs(t) == pytest.approx(stats.t.isf(0.025, 799), rel=1e-6)


def test_cross_fitting_predicts_each_fold_from_the_others(frame):
    folds = np.arange(800) % 2
    held_out = [textbook_scores(frame, "d", "y", "ate", folds != k)[folds == k] for k in (0, 1)]
    fit = cs.lasso_ate(frame, **ROLES, penalty=0, folds=folds, vcov="HC1")
    assert_close(fit.params, np.mean(held_out))
    assert_close(fit.bse, stats.sem(np.ravel(held_out)))


def test_kept_controls_are_in_every_model(frame):
    kept = cs.lasso_ate(frame, outcome="y", treatment="d", controls="w", keep=CONTROLS, penalty=1e9)
    assert_close(kept.tidy(), cs.lasso_ate(frame, **ROLES, penalty=0).tidy())


def test_weights_are_repeated_rows_in_one_cluster(frame):
    frame["row"] = frame.index
    weighted = cs.lasso_ate(frame, **ROLES, weights=1e6 * frame.w, penalty=0, vcov="HC0")
    repeated = cs.lasso_ate(
        frame.loc[frame.index.repeat(frame.w)], **ROLES, cluster="row", penalty=0, vcov="CR0"
    )
    assert_close([weighted.params, weighted.bse], [repeated.params, repeated.bse])


@pytest.mark.parametrize(
    "options",
    [{}, {"estimand": "att", "folds": 3, "repeats": 2}, {"instruments": "z", "cluster": "g", "weights": "w"}],
)
def test_units_order_and_storage_do_not_matter(frame, options):
    fit = cs.lasso_ate(frame, **ROLES, **options)
    other = frame.sample(frac=1, random_state=0)
    moved = sparse.csr_array((other[CONTROLS[::-1]] + 10) * np.geomspace(1e-12, 1e12, 8))
    again = cs.lasso_ate(other, outcome=other.y + 1e3, treatment="d", controls=moved, **options)
    assert_close(pickle.loads(pickle.dumps(again)).tidy(), fit.tidy())
    assert not fit.warnings


def test_a_shift_of_the_treated_outcomes_leaves_the_standard_error(frame):
    fit = cs.lasso_ate(frame, **ROLES, estimand="att")
    shifted = cs.lasso_ate(frame.assign(y=frame.y + 1e4 * frame.d), **ROLES, estimand="att")
    assert_close([shifted.params - 1e4, shifted.bse], [fit.params, fit.bse])


def test_perfect_compliance_gives_the_average_effect(frame):
    local = cs.lasso_ate(frame.assign(z=frame.d), **ROLES, instruments="z")
    plain = cs.lasso_ate(frame, **ROLES)
    assert_close(local.tidy(), plain.tidy())
    assert_close(local.confidence_set().intervals, plain.conf_int(), 1e-6)


def test_an_irrelevant_instrument_identifies_nothing(frame):
    with pytest.warns(cs.WeakInstrumentWarning):
        fit = cs.lasso_ate(frame.assign(z=frame.index % 2), **ROLES, instruments="z")
    assert not fit.unbounded_sets()["d"].bounded
    assert "not identified" in fit.summary()


def test_overlap_is_judged_for_the_rows_averaged_over(frame):
    frame.loc[frame.x2 > 0.5, "d"] = 0
    roles = ROLES | {"controls": "x0 + x1 + I(x2 > 0.5)"}
    with pytest.warns(cs.OverlapWarning, match="no counterpart with d = 1"):
        cs.lasso_ate(frame, **roles)
    assert not cs.lasso_ate(frame, **roles, estimand="att").warnings


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"treatment": "w"}, cs.InputError, "binary"),
        ({"instruments": "w"}, cs.InputError, "instruments='w' must be binary"),
        ({"treatment": np.ones(800)}, cs.IdentificationError, "every row"),
        ({"treatment": np.arange(800) == 3}, cs.IdentificationError, "fewer than 2 rows"),
        ({"treatment": "I(g == 0)", "cluster": "g"}, cs.IdentificationError, "fewer than 2 clusters"),
        ({"treatment": "I(x0 > 0)"}, cs.IdentificationError, "perfectly"),
        ({"controls": "x0 + I(2 * d)", "folds": 3}, cs.IdentificationError, "perfectly"),
        ({"absorb": "g"}, cs.InputError, "keep="),
        ({"estimand": "atet"}, cs.InputError, "estimand"),
        ({"penalty": {"instruments": 1}}, cs.InputError, "penalty"),
    ],
)
def test_refusals(frame, changes, error, message):
    with pytest.raises(error, match=message):
        cs.lasso_ate(frame, **ROLES | changes)


def test_dask_is_refused_by_name(frame):
    import dask.array as da

    with pytest.raises(cs.InputError, match="Dask data, which controls="):
        cs.lasso_ate(frame, **ROLES | {"controls": da.ones((800, 2))})


def test_one_dominant_row_is_reported():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 3))
    d, y = x[:, 0] + rng.logistic(size=2000) > 0, x[:, 0] + rng.normal(size=2000)
    x[0, 0], d[0], y[0] = 3.5, False, 40.0
    with pytest.warns(cs.OverlapWarning, match="One row"):
        cs.lasso_ate(outcome=y, treatment=d, controls=x, estimand="att")


def test_a_skewed_control_does_not_send_the_propensity_to_one():
    rng = np.random.default_rng(0)
    income = rng.lognormal(0, 0.6, 6000)
    chance = 0.65 * -np.expm1(-income)
    d = rng.random(6000) < chance
    roles = {"outcome": d + income**2 * (1 + rng.normal(size=6000)), "treatment": d, "controls": income}
    fit, published = (cs.lasso_ate(**roles, estimand="att", penalty=rule) for rule in (None, cs.Plugin()))
    assert np.abs(fit.propensity - chance).max() < 0.2 < np.abs(published.propensity - chance).max()
    assert fit.bse.iloc[0] < published.bse.iloc[0] / 1.5
    assert abs(fit.params.iloc[0] - 1) < 2 * fit.bse.iloc[0]


def test_a_logit_that_fits_is_not_calibrated(frame):
    roles = ROLES | {"treatment": "z"}
    assert_close(*(cs.lasso_ate(frame, **roles, penalty=rule).propensity for rule in (None, cs.Plugin())))
