"""Two-stage least squares and its relatives, against linearmodels, pyfixest and their definitions."""

import pickle

import numpy as np
import pytest
from linearmodels.iv import IV2SLS, IVLIML
from reference import assert_close
from scipy import stats

import causalshrink as cs
from causalshrink.causal.iv import first_stage, stages
from causalshrink.design import repeats

ONE = {"outcome": "y", "treatment": "d", "instruments": ["z0", "z1", "z2"], "controls": ["x0", "x1", "x2"]}
TWO = ONE | {"treatment": ["d", "d2"]}


@pytest.mark.parametrize("method", ["2sls", "liml", "fuller"])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("vcov", ["iid", "HC0", "HC1", "CR0", "CR1"])
def test_matches_linearmodels(panel, vcov, weights, method):
    cluster = "unit" if vcov[0] == "C" else None
    fit = cs.tsls(panel, **TWO, weights=weights, vcov=vcov, cluster=cluster, method=method)
    data = panel.y, panel[TWO["controls"]].assign(one=1.0), panel[["d", "d2"]], panel[TWO["instruments"]]
    options = {"weights": panel.w if weights else None}
    model = (
        IV2SLS(*data, **options)
        if method == "2sls"
        else IVLIML(*data, **options, fuller=int(method == "fuller"))
    )
    kind = (
        {"cov_type": "clustered", "clusters": panel.unit}
        if cluster
        else {"cov_type": "unadjusted" if vcov == "iid" else "robust"}
    )
    for other in model.fit(**kind, debiased="0" not in vcov), fit.to_linearmodels():
        assert_close(fit.params, other.params[["d", "d2"]])
        assert_close(fit.cov_params(), other.cov.loc[["d", "d2"], ["d", "d2"]])


@pytest.mark.parametrize("cluster", [None, "unit", "region + year"])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("absorb", ["unit", "unit + year", "region^sector"])
@pytest.mark.filterwarnings("ignore:.*singleton")
def test_matches_pyfixest(panel, absorb, weights, cluster):
    import pyfixest

    options = {"weights": weights, "demeaner": pyfixest.MapDemeaner(fixef_tol=1e-13)}
    for ours, theirs in [("CR1", {"CRV1": cluster})] if cluster else [("iid", "iid"), ("HC1", "hetero")]:
        fit = cs.tsls(panel, **ONE, absorb=absorb, weights=weights, cluster=cluster, vcov=ours)
        other = pyfixest.feols(
            f"y ~ x0 + x1 + x2 + [d ~ z0 + z1 + z2] | {absorb.replace('^', ':')}",
            panel,
            vcov=theirs,
            **options,
        )
        assert_close(fit.params, other.coef()["d"])
        assert_close(fit.bse, other.se()["d"])
        assert_close(fit.conf_int(), other.confint().loc[["d"]])


@pytest.mark.parametrize("vcov", [None, "iid", "HC1", "CR1"])
def test_first_stage_is_least_squares(panel, vcov):
    options = {"controls": ONE["controls"], "vcov": vcov, "cluster": "unit" if vcov == "CR1" else None}
    fit = cs.tsls(panel, **ONE | options)
    direct = cs.ols(panel, outcome="d", treatment=ONE["instruments"], **options)
    assert_close(fit.first_stage.tidy(), direct.tidy())
    assert_close(fit.statistics["First-stage F"], direct.wald_test().statistic)
    assert "z1" in str(cs.table(fit, first_stage=True))


@pytest.mark.parametrize("vcov", ["iid", "HC0", "HC1", "CR1"])
def test_large_problems_reduce_to_the_same_answers(panel, vcov, monkeypatch):
    frame = panel.assign(x0=panel.x0 > 0, z0=panel.z0 > 0, z1=panel.z1 > 0, z2=panel.z2 > 0)
    options = TWO | {"controls": "x0", "vcov": vcov, "cluster": "unit" if vcov == "CR1" else None}
    held = cs.tsls(frame, **options)
    monkeypatch.setattr(stages, "_FEW_INSTRUMENTS", 0)
    monkeypatch.setattr(stages, "_HELD_CELLS", 0)
    monkeypatch.setattr(first_stage, "_MOST_CORRECTED", 0)
    monkeypatch.setattr(repeats, "_WORTHWHILE", 0)
    reduced = cs.tsls(frame, **options)
    assert_close(reduced.tidy(), held.tidy())
    assert_close(reduced.first_stage.cov_params(), held.first_stage.cov_params())
    assert reduced.statistics == pytest.approx(held.statistics, rel=1e-6)


def test_classical_set_inverts_the_f_test(panel):
    fit = cs.tsls(panel, **ONE, vcov="iid")
    ((lower, upper),) = fit.confidence_set(0.1).intervals
    for b in lower, upper, 0.4:
        regression = cs.ols(
            panel.assign(e=panel.y - b * panel.d),
            outcome="e",
            treatment=ONE["instruments"],
            controls=ONE["controls"],
            vcov="iid",
        )
        assert_close(fit.robust_pvalues(b), regression.wald_test().pvalue)
    assert_close(fit.robust_pvalues([lower, upper]), [0.1, 0.1])


def test_clustered_test_is_hotellings_on_cluster_sums(panel):
    fit = cs.tsls(panel, outcome="y", treatment="d", instruments=["z0", "z1"], cluster="region")
    z, e = panel[["z0", "z1"]] - panel[["z0", "z1"]].mean(), panel.y - 0.3 * panel.d
    sums = z.mul(e - e.mean(), axis=0).groupby(panel.region).sum().to_numpy()
    share = sums.sum(axis=0) @ np.linalg.solve(sums.T @ sums, sums.sum(axis=0)) / 10 * (1 - 1 / len(panel))
    assert_close(fit.robust_pvalues(0.3), stats.f.sf(share / (1 - share) * 8 / 2, 2, 8))


def test_set_for_one_of_two_effects_is_the_subset_anderson_rubin(panel):
    fit = cs.tsls(panel, **TWO, vcov="iid")
    ((lower, upper),) = fit.confidence_set(treatment="d2").intervals
    for b in lower, upper:
        restricted = cs.tsls(panel.assign(y=panel.y - b * panel.d2), **ONE, method="liml")
        df = len(panel) - 7
        assert_close((restricted.statistics["κ"] - 1) * df / 2, stats.f.isf(0.05, 2, df), 1e-6)
    with pytest.raises(cs.InputError, match="treatment= one of d, d2"):
        fit.confidence_set()


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.filterwarnings("ignore::causalshrink.WeakInstrumentWarning")
def test_sets_hold_exactly_the_values_not_rejected(seed):
    rng = np.random.default_rng(seed)
    z, v = rng.normal(size=(80, 1 + seed % 4)), rng.normal(size=80)
    d = 0.1 * (seed % 3) * z.sum(axis=1) + v
    fit = cs.tsls(outcome=d + (v + rng.normal(size=80)) * np.abs(z[:, 0]), treatment=d, instruments=z)
    found = pickle.loads(pickle.dumps(fit)).confidence_set()
    curve = fit.robust_pvalues(np.tan(np.linspace(-1.57, 1.57, 3001)))
    assert [b in found for b in curve.index] == (curve >= 0.05).tolist()
    assert found.bounded == np.isfinite(fit.conf_int().to_numpy()).all()


def test_a_very_strong_instrument_gives_a_very_short_set():
    rng = np.random.default_rng(0)
    z, v = rng.normal(size=(2, 20_000))
    fit = cs.tsls(outcome=1e6 * (z + v) + v + rng.normal(size=20_000), treatment=z + v, instruments=z)
    assert_close(np.ravel(fit.confidence_set().intervals) - 1e6, fit.conf_int().iloc[0] - 1e6, 0.05)


def test_perfect_compliance_is_least_squares(panel):
    fit = cs.tsls(
        panel.assign(offer=panel.treated * 2), outcome="y", treatment="treated", instruments="offer"
    )
    assert_close(fit.tidy(), cs.ols(panel, outcome="y", treatment="treated").tidy())
    assert not fit.warnings


def test_many_instruments_of_fair_strength_are_flagged():
    rng = np.random.default_rng(1)
    z, v = rng.normal(size=(3000, 100)), rng.normal(size=3000)
    d = 0.07 * z.sum(axis=1) + v
    with pytest.warns(cs.WeakInstrumentWarning, match="biased towards ordinary least squares"):
        fit = cs.tsls(outcome=d + v + 0.5 * rng.normal(size=3000), treatment=d, instruments=z)
    assert fit.statistics["First-stage F"] > 10


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"treatment": ["d", "d2"], "instruments": "z0"}, cs.IdentificationError, "instrument of its own"),
        ({"instruments": "I(x0 + x1)"}, cs.IdentificationError, "0 columns"),
        ({"treatment": "I(x0 + x1)"}, cs.IdentificationError, "spanned by the controls"),
        ({"instruments": "C(unit):C(year)"}, cs.IdentificationError, "Use ridge_iv"),
        ({"instruments": None}, cs.InputError, "instruments= is required"),
        ({"method": "LIML"}, cs.InputError, "Did you mean 'liml'"),
        ({"fuller": 4}, cs.InputError, "fuller= has no meaning"),
    ],
)
def test_refusals(panel, changes, error, message):
    with pytest.raises(error, match=message):
        cs.tsls(panel, **ONE | changes)
