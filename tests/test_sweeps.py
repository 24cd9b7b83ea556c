"""Sweeps on designs that are hard for them. Work is counted, not timed."""

import numpy as np
import pytest
from scipy import sparse, special

import causalshrink as cs
from causalshrink.design.sparse import SparseDesign
from causalshrink.solvers import lasso, logit, logit_kernel, row_kernel
from causalshrink.solvers.orders import STRIDES


def with_response(x, rng):
    signal = x[:, rng.choice(x.shape[1], 30, replace=False)] @ rng.choice([-1.0, 1.0], 30)
    return x, signal + signal.std() * rng.normal(size=len(signal))


def common_factor(n, p):
    rng = np.random.default_rng(0)
    return with_response(rng.normal(size=(n, p)) + rng.normal(size=(n, 1)), rng)


def word_counts(n, p, seed):
    """Rows of very unequal lengths. The rarest columns are often copies of one another."""
    rng = np.random.default_rng(seed)
    rows, odds = np.repeat(np.arange(n), rng.lognormal(3, 0.8, n).astype(int)), 1 / np.arange(20, p + 20)
    x = sparse.csc_array((np.ones(len(rows)), (rows, rng.choice(p, len(rows), p=odds / odds.sum()))), (n, p))
    return with_response(x[:, np.flatnonzero(x.sum(axis=0))], rng)


def pulls(x, residuals, path):
    """The gradients as shares of the penalty, and the coefficients, both for columns of unit variance."""
    sd = (x.toarray() if sparse.issparse(x) else x).std(axis=0)
    return 2 * (x.T @ residuals).T / sd / path.penalties[:, None], path.coefs * sd


def violation(pull, scaled, l1_ratio=1.0):
    pull = (pull - 2 * (1 - l1_ratio) * scaled) / l1_ratio
    return np.where(scaled != 0, np.abs(pull - np.sign(scaled)), np.abs(pull) - 1).max()


def group_violation(pull, scaled):
    """For adjacent groups of four."""
    pull, scaled = (each.reshape(len(each), -1, 4) for each in (pull, scaled))
    lengths = np.linalg.norm(scaled, axis=2, keepdims=True)
    return np.max(
        np.linalg.norm(pull / 2 - scaled / np.maximum(lengths, 1e-300), axis=2) - (lengths[..., 0] == 0)
    )


def linear_pulls(x, y, path):
    return pulls(x, y[:, None] - x @ path.coefs.T - path.intercepts, path)


def refuse(*arguments):
    raise AssertionError("The sweeps gave up.")


def test_no_stride_can_share_a_factor_with_a_number_of_columns():
    strides = np.unique(STRIDES[STRIDES > 1])
    assert 2**31 - 1 <= strides.min() < strides.max() < 2**32
    assert np.all(strides[:, None] % np.arange(2, 2**16))


def test_changing_the_order_halves_the_sweeps_on_a_common_factor(monkeypatch):
    x, y = common_factor(100, 3000)
    counts, settle = [], row_kernel.settle
    monkeypatch.setattr(row_kernel, "settle", lambda *task: counts.append(settle(*task)) or counts[-1])
    assert violation(*linear_pulls(x, y, cs.elastic_net_path(x, y)), 0.5) < 1e-3
    changing = np.mean(counts)
    counts.clear()
    monkeypatch.setattr("causalshrink.solvers.rows.STRIDES", np.ones_like(STRIDES))
    cs.elastic_net_path(x, y)
    assert changing < np.mean(counts) / 2


@pytest.mark.parametrize(("n", "p"), [(60, 600), (400, 300), (1500, 2000)])
def test_group_paths_on_a_common_factor(n, p):
    x, y = common_factor(n, p)
    path = cs.group_lasso_path(x, y, groups=np.arange(p) // 4)
    assert group_violation(*linear_pulls(x, y, path)) < 1e-3
    assert np.count_nonzero(path.coefs[-1]) > 0.6 * min(n, p)


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5, 0.05])
@pytest.mark.parametrize("seed", [0, 1])
def test_wide_sparse_paths_need_no_gram_matrix(seed, l1_ratio, monkeypatch):
    x, y = word_counts(600, 5000, seed)
    monkeypatch.setattr(lasso.WorkingSet, "solve", refuse)
    path = cs.elastic_net_path(x, y, l1_ratio=l1_ratio)
    assert violation(*linear_pulls(x, y, path), l1_ratio) < 1e-3
    assert np.count_nonzero(path.coefs[-1]) > 450


@pytest.mark.parametrize("shares", [[0.02], [0.9, 0.5, 0.03, 0.02], [0.9, 0.5]])
def test_exact_sparse_paths_factorise_only_small_supports(shares, monkeypatch):
    x, y = word_counts(1200, 3000, 0)
    top, widths, solve = cs.lasso_path(x, y).penalties[0], [0], lasso.WorkingSet.solve
    monkeypatch.setattr(lasso.WorkingSet, "solve", lambda *task: widths.append(len(task[1])) or solve(*task))
    path = cs.lasso_path(x, y, top * np.array(shares))
    assert violation(*linear_pulls(x, y, path)) < 1e-8
    assert max(widths) < 500 and (np.count_nonzero(path.coefs[-1]) > 500) == (shares[-1] < 0.1)


@pytest.mark.parametrize("n", [30, 150])
def test_wide_group_paths_whose_terms_nearly_cancel(n):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 360)) / 30 + rng.normal(size=(n, 1))
    y = 30 * (x[:, 0] - x[:, 7]) + rng.normal(size=n)
    path = cs.group_lasso_path(x, y, groups=np.arange(360) // 4)
    assert group_violation(*linear_pulls(x, y, path)) < 1e-3


def test_sparse_sweeps_that_are_cut_into_short_calls(monkeypatch):
    x, y = word_counts(300, 2000, 0)
    monkeypatch.setattr("causalshrink.solvers.sweeps._WORK_PER_CALL", 0)
    assert violation(*linear_pulls(x, y, cs.elastic_net_path(x, y)), 0.5) < 1e-3


@pytest.mark.parametrize("seed", range(3))
def test_logits_on_word_counts_need_no_newton_step(seed, monkeypatch):
    x, response = word_counts(2500, 1500, seed)
    y, counts, settle = (response > np.median(response)) * 1.0, [], logit_kernel.settle
    monkeypatch.setattr(logit_kernel, "settle", lambda *task: counts.append(settle(*task)) or counts[-1])
    monkeypatch.setattr(logit.Logit, "_step", refuse)
    path = cs.logistic_path(x, y)
    residuals = y[:, None] - special.expit(x @ path.coefs.T + path.intercepts)
    assert violation(*pulls(x, residuals, path)) < 1e-3
    assert max(counts) < 200


@pytest.mark.parametrize("share", [0.5, 0.1])
@pytest.mark.parametrize("levels", [(1500, 1200), (1400, 1000, 600, 200)], ids=str)
def test_logits_on_overlapping_factors_take_few_sweeps(levels, share, monkeypatch):
    rng, counts, settle = np.random.default_rng(0), [], logit_kernel.settle
    shared = rng.integers(levels[0], size=4000)
    codes = [np.where(rng.random(4000) < 0.7, shared % k, rng.integers(k, size=4000)) for k in levels]
    x = sparse.hstack([sparse.csc_array((np.ones(4000), (np.arange(4000), each))) for each in codes]).tocsc()
    x, response = with_response(x[:, np.flatnonzero(x.sum(axis=0))], rng)
    y = (response > np.quantile(response, 1 - share)) * 1.0
    monkeypatch.setattr(logit_kernel, "settle", lambda *task: counts.append(settle(*task)) or counts[-1])
    monkeypatch.setattr(logit.Logit, "_step", refuse)
    path = cs.logistic_path(x, y)
    residuals = y[:, None] - special.expit(x @ path.coefs.T + path.intercepts)
    assert violation(*pulls(x, residuals, path)) < 1e-3
    assert sum(counts) < 2000


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("model", [cs.LogisticLasso, cs.LogisticRidge])
def test_sparse_folds_are_swept_and_agree_with_dense_ones(model, weighted, monkeypatch):
    x, response = word_counts(600, 400, 0)
    y, weights = response > np.median(response), np.linspace(1, 3, 600) if weighted else None
    expected, rows, settle = model().fit(x.toarray(), y, sample_weight=weights), set(), logit_kernel.settle

    def watched(storage, *task):
        rows.update(storage[2].max(initial=0)[None].tolist())
        return settle(storage, *task)

    monkeypatch.setattr(logit_kernel, "settle", watched)
    fit = model().fit(x, y, sample_weight=weights)
    assert 539 in rows  # The last row of a training set.
    assert fit.curve_.values == pytest.approx(expected.curve_.values, rel=2e-3)
    assert fit.penalty_ == pytest.approx(expected.penalty_)
    assert fit.coef_ == pytest.approx(expected.coef_, abs=1e-7)


def test_centring_again_adds_no_direction_unless_it_differs():
    x, rng = word_counts(50, 80, 0)[0], np.random.default_rng(0)
    root, (first, second) = rng.uniform(1, 2, (50, 1)), rng.normal(size=(2, 1, x.shape[1]))
    centred, nearly = SparseDesign(x, root / 7, first), root + 1e-9 * np.eye(50, 1, -3)
    for left, rank in [(root, 1), (nearly, 2)]:
        design = centred.minus(left, second)
        assert design.left.shape[1] == rank
        assert design.to_dense() == pytest.approx(x - root / 7 @ first - left @ second, abs=1e-13)


@pytest.mark.parametrize("seed", range(6))
def test_group_paths_keep_their_tolerance_when_a_free_column_explains_most(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(100, 1001)) + 10 * rng.normal(size=(100, 1))
    y = x @ (rng.random(1001) < 0.3) + rng.normal(size=100)
    groups, factors = (np.arange(1001) + 3) // 4, np.append(0, np.ones(1000))
    path = cs.group_lasso_path(x, y, groups=groups, penalty_factor=factors)
    assert group_violation(*(each[:, 1:] for each in linear_pulls(x, y, path))) < 1e-3
