"""Ridge IV against its formulas written out with n × n matrices."""

import pickle

import numpy as np
import pandas as pd
import pytest
from reference import assert_close
from scipy import sparse, stats

import causalshrink as cs

pytestmark = pytest.mark.filterwarnings("ignore::causalshrink.WeakInstrumentWarning")


@pytest.fixture
def small():
    rng = np.random.default_rng(3)
    n, sizes = 60, [2, 3, 4, 5, 6, 7, 7, 8, 18]
    frame = pd.DataFrame(
        {"unit": np.repeat(np.arange(9), sizes), "year": np.arange(n) % 3, "w": rng.uniform(0.5, 2, n)}
    )
    frame["pair"] = np.arange(n) // 2
    frame[["x0", "x1"]], z, v = rng.normal(size=(n, 2)), rng.normal(size=(n, 90)), rng.normal(size=n)
    z[:, 8:] += z[:, [0]] + z[:, [1]] * rng.normal(size=82)
    frame["d"], frame["d2"] = 2 * z[:, 0] + frame.x0 + v, 2 * z[:, 1] + rng.normal(size=n)
    frame["y"] = frame.d - frame.d2 + frame.x1 + v + rng.normal(size=n)
    return frame, z


class Explicit:
    """P, A and the variances, by definition."""

    def __init__(self, frame, z, treatment, absorb=(), cluster=None, weights=None, penalty=None):
        n = len(frame)
        root = (
            np.sqrt(frame[weights] / frame[weights].mean()).to_numpy()[:, None]
            if weights
            else np.ones((n, 1))
        )
        w = root * np.column_stack(
            [np.ones(n), frame.x0, frame.x1, *(pd.get_dummies(frame[name]) for name in absorb)]
        )
        m = np.eye(n) - w @ np.linalg.pinv(w, 1e-10)
        self.y, self.d, z = (
            m @ (root[:, 0] * frame.y),
            m @ (root * frame[treatment].to_numpy()),
            m @ (root * z),
        )
        z = z / np.sqrt(np.mean(z**2, axis=0))
        self.p = z @ np.linalg.solve(
            z.T @ z + (z.shape[1] if penalty is None else penalty) * np.eye(z.shape[1]), z.T
        )
        self.groups = pd.get_dummies(frame[cluster] if cluster else np.arange(n)).to_numpy(float)
        i, j = np.nonzero(self.groups @ self.groups.T)
        theta = np.zeros((n, n))
        theta[i, j] = np.linalg.lstsq(m[np.ix_(i, i)] * m[np.ix_(j, j)], self.p[i, j], 1e-10)[0]
        self.a, self.scale = self.p - m @ theta @ m, np.ones(n) if cluster else np.diag(m) ** -0.5
        assert np.abs(self.a[i, j]).max() < 1e-10

    def pairs(self, x, e):
        return (self.groups.T * x * self.scale) @ self.a @ (self.groups.T * e * self.scale).T

    def variance(self, e, x=None):
        x = self.d if x is None else x
        own, pairs = (
            self.groups.T @ (self.a @ x * (e * self.scale)[:, None]),
            [self.pairs(each, e) for each in x.T],
        )
        return own.T @ own + np.array([[np.sum(first * second.T) for second in pairs] for first in pairs])

    def standardised(self, e):
        return e @ self.a @ e / np.sqrt(2 * np.sum(self.pairs(e, e) ** 2))


@pytest.mark.parametrize("cluster", [None, "unit", "pair"])
@pytest.mark.parametrize(
    ("absorb", "weights"), [([], None), (["unit"], "w"), (["pair"], None), (["unit", "year"], "w")]
)
@pytest.mark.parametrize(
    ("treatment", "count"), [(["d"], 8), (["d"], 90), (["d", "d2"], 8)], ids=["tall", "wide", "two"]
)
def test_jackknife_matches_its_definition(small, treatment, absorb, weights, cluster, count):
    frame, z = small[0], small[1][:, :count]
    options = {"treatment": treatment, "absorb": absorb, "cluster": cluster, "weights": weights}
    fit, exact = (
        cs.ridge_iv(frame, outcome="y", instruments=z, controls="x0 + x1", **options),
        Explicit(frame, z, **options),
    )
    bread = np.linalg.inv(exact.d.T @ exact.a @ exact.d)
    estimates = bread @ exact.d.T @ exact.a @ exact.y
    assert_close(fit.params, estimates)
    assert_close(fit.cov_params(), bread @ exact.variance(exact.y - exact.d @ estimates) @ bread, 1e-7)
    if len(treatment) == 1:
        d, e = exact.d[:, 0], exact.y - 0.6 * exact.d[:, 0]
        assert_close(fit.statistics["Jackknife F"], exact.standardised(d))
        assert_close(
            fit.robust_pvalues(0.6), stats.chi2.sf((d @ exact.a @ e) ** 2 / exact.variance(e)[0], 1), 1e-6
        )
        shares = np.linalg.eigvalsh(exact.p)
        k = np.sum(shares**2) ** 3 / np.sum(shares**3) ** 2
        expected = stats.chi2.sf(k + np.sqrt(2 * k) * exact.standardised(e), k)
        assert_close(fit.robust_pvalues(0.6, test="anderson-rubin"), expected, 1e-6)


def test_other_methods_match_their_definitions(small):
    frame, z = small[0], small[1][:, :8]
    exact, n = Explicit(frame, z, ["d"], penalty=0), len(frame)
    fits = {
        method: cs.ridge_iv(
            frame, outcome="y", treatment="d", instruments=z, controls="x0 + x1", method=method, penalty=0
        )
        for method in ("plain", "rjive", "hful")
    }
    two_stage = cs.tsls(frame, outcome="y", treatment="d", instruments=z, controls="x0 + x1")
    assert_close(fits["plain"].params, two_stage.params)

    y, d, own = exact.y, exact.d[:, 0], np.diag(exact.p)
    off = exact.p - np.diag(own)
    t = off @ d / (1 - own)
    e = y - d * (t @ y) / (t @ d)
    u = d * e / (1 - own)
    assert_close(fits["rjive"].params, t @ y / (t @ d))
    assert_close(fits["rjive"].bse, np.sqrt(t**2 @ e**2 + u @ off**2 @ u) / (t @ d))

    both = np.column_stack([y, d])
    least = np.linalg.eigvals(np.linalg.solve(both.T @ both, both.T @ exact.a @ both)).min()
    shifted = exact.a - (least - (1 - least) / n) / (1 - (1 - least) / n) * np.eye(n)
    e = y - d * (d @ shifted @ y) / (d @ shifted @ d)
    assert_close(fits["hful"].params, (d @ shifted @ y) / (d @ shifted @ d))
    assert_close(
        fits["hful"].bse,
        np.sqrt(exact.variance(e, (d - e * (e @ d) / (e @ e))[:, None])[0]) / (d @ shifted @ d),
    )


@pytest.mark.parametrize("count", [8, 40])
def test_duplicating_every_instrument_changes_nothing(small, count):
    frame, z = small[0], small[1][:, :count]
    once, twice = (
        cs.ridge_iv(frame, outcome="y", treatment="d", instruments=each)
        for each in (z, np.hstack([z, -3 * z]))
    )
    assert_close(twice.tidy(), once.tidy())
    assert twice.statistics == pytest.approx(once.statistics)


def test_interval_and_p_value_come_from_the_score_test(small):
    frame, z = small[0], small[1][:, :8]
    fit = pickle.loads(pickle.dumps(cs.ridge_iv(frame, outcome="y", treatment=["d", "d2"], instruments=z)))
    for name, ends in fit.conf_int(0.1).iterrows():
        assert fit.confidence_set(0.1, treatment=name).intervals == [tuple(ends)]
        assert_close(fit.robust_pvalues([*ends, 0], treatment=name), [0.1, 0.1, fit.pvalues[name]], 1e-5)
    assert list(fit.first_stage.names) == ["d: Jackknifed prediction", "d2: Jackknifed prediction"]


def test_a_large_sparse_design_equals_its_dense_copy():
    rng = np.random.default_rng(0)
    judge, x, v = rng.integers(0, 80, 6000), rng.normal(size=(6000, 2)), rng.normal(size=6000)
    z = sparse.csr_array((np.ones(6000), (np.arange(6000), judge)))
    d = 0.4 * rng.normal(size=80)[judge] + x[:, 0] + v
    options = {"outcome": d + v + rng.normal(size=6000), "treatment": d, "controls": x, "absorb": judge // 8}
    assert_close(
        cs.ridge_iv(**options, instruments=z).tidy(), cs.ridge_iv(**options, instruments=z.toarray()).tidy()
    )


def test_a_rule_tunes_the_first_stage(small):
    frame, z = small
    tuned = cs.ridge_iv(frame, outcome="y", treatment="d", instruments=z, penalty="loo")
    level = cs.Ridge(penalty="loo").fit(z, frame.d).penalty_
    assert_close(
        tuned.tidy(), cs.ridge_iv(frame, outcome="y", treatment="d", instruments=z, penalty=level).tidy()
    )
    assert "leave-one-out" in tuned.penalty


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"vcov": "HC1"}, cs.InputError, "Drop vcov="),
        ({"cluster": ["unit", "year"]}, cs.InputError, "two variables that cross"),
        ({"cluster": "unit", "method": "rjive"}, cs.InputError, "leaves out rows"),
        ({"penalty": -1}, cs.InputError, "penalty=-1"),
        ({"penalty": "plugin"}, cs.InputError, "lasso only"),
        ({"penalty": 0}, cs.IdentificationError, "interpolates"),
        ({"instruments": "C(pair)", "cluster": "pair"}, cs.IdentificationError, "single cluster"),
        ({"instruments": "I(2 * x0)", "controls": "x0"}, cs.IdentificationError, "0 columns"),
        ({"treatment": "I(x0 + x1)", "controls": "x0 + x1"}, cs.IdentificationError, "beyond the controls"),
    ],
)
@pytest.mark.filterwarnings("ignore::causalshrink.DroppedColumnsWarning")
def test_refusals(small, changes, error, message):
    with pytest.raises(error, match=message):
        cs.ridge_iv(small[0], **{"outcome": "y", "treatment": "d", "instruments": small[1]} | changes)
