"""Inputs that mislead other IV tools, and the invariances that every IV estimator must have."""

import pickle
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from reference import assert_close
from scipy import sparse

import causalshrink as cs

X, Z = [f"x{j}" for j in range(12)], ["z0", "z1", "z2"]
ROLES = {"outcome": "y", "treatment": "d", "instruments": Z, "controls": X}
ESTIMATORS = {
    "tsls": cs.tsls,
    "liml": partial(cs.tsls, method="liml"),
    "ridge": cs.ridge_iv,
    **{f"lasso-{mode}": partial(cs.lasso_iv, select=mode) for mode in ("controls", "instruments", "both")},
}
every_estimator = pytest.mark.parametrize("estimator", ESTIMATORS.values(), ids=ESTIMATORS)


def assert_same(fit, other, tolerance=1e-7):
    assert set(fit.selected) == set(other.selected)
    assert_close(fit.params, other.params, tolerance)
    assert_close(fit.bse, other.bse, tolerance)
    assert_close(fit.confidence_set().intervals, other.confidence_set().intervals, tolerance)


def assert_withheld(fit):
    """Nothing that a reader sees passes the estimate off as identified."""
    assert np.isinf(fit.tidy()[["lower", "upper"]]).all(axis=None)
    assert set(fit.unbounded_sets()) == set(fit.names)
    assert "not identified" in fit.summary() and "not identified" in str(cs.table(fit, stars=True))
    with pytest.raises(cs.IdentificationError):
        fit.wald_test()


def noise(seed=0, count=20):
    rng = np.random.default_rng(seed)
    v = rng.normal(size=300)
    return {
        "outcome": 2 * v + rng.normal(size=300),
        "treatment": v,
        "instruments": rng.normal(size=(300, count)),
    }


@pytest.mark.parametrize(
    "options", [{}, {"controls": np.random.default_rng(5).normal(size=(300, 4))}, {"folds": 4}]
)
def test_no_instrument_selected(options):
    with pytest.warns(cs.WeakInstrumentWarning, match="No instrument was selected"):
        fit = pickle.loads(pickle.dumps(cs.lasso_iv(**noise(), **options)))
    assert fit.params.isna().all() and fit.first_stage is None and not fit.selected
    assert fit.confidence_set().intervals == [(-np.inf, np.inf)] and fit.pvalues.iloc[0] > 0.05
    assert_withheld(fit)


def test_controls_selected_but_no_instrument(panel):
    with pytest.warns(cs.WeakInstrumentWarning, match="No instrument was selected"):
        fit = cs.lasso_iv(panel, **ROLES | {"instruments": X[6:], "controls": X[:6]})
    assert "x0" in fit.selected and fit.params.isna().all()
    assert_withheld(fit)


def test_ridge_never_reports_an_in_sample_f():
    with pytest.warns(cs.WeakInstrumentWarning, match="unbounded"):
        fit = cs.ridge_iv(**noise(count=250))
    assert list(fit.statistics) == ["Jackknife F"] and abs(fit.statistics["Jackknife F"]) < 2
    assert abs(fit.first_stage.tvalues.iloc[0]) < 2
    assert "First-stage F" not in fit.summary() + str(cs.table(fit, first_stage=True))
    assert_withheld(fit)


def test_plain_ridge_reports_its_bias():
    with pytest.warns(cs.InferenceWarning, match="own-observation terms"):
        fit = cs.ridge_iv(**cs.simulate.many_instruments("dense").arguments, method="plain")
    assert fit.statistics["Bias in standard errors"] > 2 and 1 not in pd.Interval(*fit.conf_int().iloc[0])
    assert 1 in fit.confidence_set()


@pytest.mark.parametrize("estimator", [cs.tsls, cs.ridge_iv, partial(cs.lasso_iv, penalty=1e-3)])
def test_instruments_that_cover_a_few_rows(estimator):
    arguments, rows = noise(1), np.arange(300)
    z = pd.DataFrame({"nine": rows < 9, "one": rows == 9})
    arguments |= {"instruments": z, "treatment": arguments["treatment"] + 1.0 * z.nine + 6 * z.one}
    with pytest.warns(cs.WeakInstrumentWarning) as caught:
        fit = estimator(**arguments)
    assert any("nine (9 rows), one (1 row)" in str(each.message) for each in caught)
    assert "Robust 95% set" in fit.summary()


@every_estimator
def test_two_treatments(panel, estimator):
    fit = estimator(panel, **ROLES | {"treatment": ["d", "d2"], "keep": "treated"})
    assert (np.abs(fit.params - [0.5, 0]) < 3 * fit.bse).all() and fit.statistics["Rank test p-value"] < 1e-6
    assert 0.5 in fit.confidence_set(0.01, treatment="d") and 0 in fit.confidence_set(0.01, treatment="d2")
    assert "d2: " in str(cs.table(fit, first_stage=True))


@every_estimator
def test_two_treatments_that_share_one_first_stage(panel, estimator):
    rng = np.random.default_rng(2)
    shared = 3 * (panel.z0 + panel.z1)
    frame = panel.assign(d=shared + rng.normal(size=len(panel)), d2=2 * shared + rng.normal(size=len(panel)))
    with pytest.warns(cs.WeakInstrumentWarning, match="too weak to tell apart"):
        fit = estimator(frame, **ROLES | {"treatment": ["d", "d2"]})
    assert fit.statistics["Rank test p-value"] > 0.05
    assert all(value < 10 for value in fit.statistics.values())
    assert_withheld(fit)


@pytest.mark.parametrize("estimator", [cs.tsls, ESTIMATORS["lasso-controls"]])
def test_redundant_columns_are_dropped_and_named(panel, estimator):
    frame = panel.assign(high=panel.z2 > 0, low=panel.z2 <= 0, untreated=1 - panel.treated)
    roles = ROLES | {"instruments": ["z0", "high"], "keep": ["treated"], "vcov": "HC1"}
    with pytest.warns(cs.DroppedColumnsWarning) as caught:
        fit = estimator(
            frame, **roles | {"instruments": ["z0", "high", "low"], "keep": ["treated", "untreated"]}
        )
    assert {str(each.message).split(": ")[-1] for each in caught} == {"low.", "untreated."}
    assert_same(fit, estimator(frame, **roles))


@every_estimator
@pytest.mark.parametrize(
    "options", [{}, {"weights": "w", "cluster": "unit", "absorb": "year"}], ids=["plain", "panel"]
)
def test_units_and_order_do_not_matter(panel, estimator, options):
    rng, before = np.random.default_rng(0), panel.copy()
    fit, moved = estimator(panel, **ROLES, **options), panel.sample(frac=1, random_state=1)
    moved[X + Z] = (moved[X + Z] + 50) * 10.0 ** rng.integers(-12, 13, 15)
    moved = moved.assign(w=moved.w * 1e9, y=(moved.y + 10) * 1e-9, d=(moved.d - 7) * 1e-9)
    assert_same(estimator(moved, **ROLES | {"instruments": Z[::-1], "controls": X[::-1]}, **options), fit)
    pd.testing.assert_frame_equal(panel, before)


@every_estimator
@pytest.mark.parametrize("cluster", [None, "region"])
@pytest.mark.filterwarnings("ignore::causalshrink.WeakInstrumentWarning")
def test_absorbed_effects_equal_dummies(panel, estimator, cluster):
    options = ROLES | {"weights": "w", "cluster": cluster}
    absorbed = estimator(panel, **options, absorb=["year", "sector"])
    assert_same(absorbed, estimator(panel, **options, keep="C(year) + C(sector)"))


@every_estimator
@pytest.mark.parametrize(
    "storage", [sparse.csr_array, partial(da.from_array, chunks=(150, -1))], ids=["sparse", "dask"]
)
def test_storage_does_not_matter(panel, estimator, storage):
    x, z = (np.where(np.abs(panel[names]) > 0.5, panel[names], 0) for names in (X, Z))
    options = {
        role: panel[name].to_numpy()
        for role, name in {"outcome": "y", "treatment": "d", "weights": "w"}.items()
    }
    for more in {}, {"cluster": panel.unit.to_numpy(), "absorb": panel.year.to_numpy()}:
        fit = estimator(**options, **more, controls=storage(x), instruments=storage(z))
        assert_same(fit, estimator(**options, **more, controls=x, instruments=z))
    assert fit.first_stage.names[0] in ("z0", "Jackknifed prediction")


@pytest.mark.parametrize("estimator", [cs.ridge_iv, cs.lasso_iv])
def test_a_factors_base_level_does_not_matter(panel, estimator):
    frame = panel.assign(d=panel.d + 6 * (panel.sector == 0), other=4 - panel.sector)
    first, second = (
        estimator(frame, outcome="y", treatment="d", instruments=f"C({name})") for name in ("sector", "other")
    )
    assert_close(first.tidy(), second.tidy())


@pytest.mark.parametrize("estimator", [cs.tsls, cs.lasso_iv, cs.ridge_iv])
def test_thirty_thousand_units_are_absorbed(estimator):
    rng = np.random.default_rng(0)
    unit, z, v = np.arange(90_000) // 3, rng.normal(size=(90_000, 4)), rng.normal(size=90_000)
    level = rng.normal(size=30_000)[unit]
    d = z[:, 0] + level + v
    fit = estimator(
        outcome=d + level + v,
        treatment=d,
        instruments=z + level[:, None],
        absorb=[unit, np.arange(90_000) % 3],
    )
    assert abs(fit.params.iloc[0] - 1) < 3 * fit.bse.iloc[0] < 0.02
    assert len(pickle.dumps(fit)) < 20_000


def test_instruments_selected_by_luck_are_flagged():
    rng = np.random.default_rng(0)
    judge, resistance = rng.integers(0, 40, 1200), rng.normal(size=1200)
    d = (np.linspace(-0.9, 0.9, 40)[judge] > resistance) * 1.0
    with pytest.warns(cs.WeakInstrumentWarning, match="instruments are weak .* below 74"):
        fit = cs.lasso_iv(outcome=d + resistance, treatment=d, instruments=np.eye(40)[judge])
    assert fit.statistics["Effective F"] > 10


def test_a_constant_with_rounding_error_is_no_control(panel):
    frame = panel.assign(one=1 + np.spacing(1.0) * (panel.x5 > 0))
    with pytest.warns(cs.DroppedColumnsWarning, match="one"):
        fit = cs.tsls(frame, **ROLES | {"controls": ["x0", "one"]})
    assert_same(fit, cs.tsls(frame, **ROLES | {"controls": "x0"}))
