"""The data that the races share: 30 true signals and a signal-to-noise ratio of 1."""

import numpy as np
from scipy import sparse

from causalshrink.simulate import correlated_normals


def response(x, seed=1):
    rng = np.random.default_rng(seed)
    coefs = np.zeros(x.shape[1])
    coefs[rng.choice(x.shape[1], 30, replace=False)] = rng.choice([-1.0, 1.0], 30)
    signal = x @ coefs
    return signal + signal.std() * rng.standard_normal(len(signal))


def dense(n, p, correlation=0.5):
    x = correlated_normals(n, p, correlation)
    return x, response(x)


def factors(n, p, count):
    """Columns that share a few common factors, which explain half or more of their variance."""
    rng = np.random.default_rng(5)
    loadings = rng.standard_normal((count, p)) if count > 1 else np.ones((1, p))
    x = rng.standard_normal((n, count)) @ loadings + rng.standard_normal((n, p))
    return x, response(x)


def words(n, p):
    """A CSR matrix of counts, with Zipf's law for the columns and log-normal row totals of about 55."""
    rng, odds = np.random.default_rng(1), 1 / np.arange(20, 2 * p + 20)
    rows = np.repeat(np.arange(n, dtype=np.int32), rng.lognormal(3.7, 0.8, n).astype(int))
    columns = rng.choice(2 * p, len(rows), p=odds / odds.sum()).astype(np.int32)
    x = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(n, 2 * p))
    x = x[:, np.flatnonzero(x.sum(axis=0))[:p]]
    return x, response(x)


def paired_dummies(n, levels):
    """The dummies of two factors that agree in 70% of the rows, as a CSR matrix."""
    rng = np.random.default_rng(1)
    shared = rng.integers(0, levels, n)
    codes = [np.where(rng.random(n) < 0.7, shared, rng.integers(0, levels, n)) + k * levels for k in (0, 1)]
    columns = np.unique(np.column_stack(codes).ravel(), return_inverse=True)[1].astype(np.int32)
    x = sparse.csr_array((np.ones(2 * n), columns, 2 * np.arange(n + 1, dtype=np.int32)))
    return x, response(x)


def ones(n, p, per_row=30):
    """A CSR matrix with `per_row` ones in each row."""
    rng = np.random.default_rng(0)
    columns = np.sort(rng.integers(0, p - per_row + 1, (n, per_row)), axis=1) + np.arange(per_row)
    pointers = np.arange(n + 1, dtype=np.int32) * per_row
    x = sparse.csr_array((np.ones(n * per_row), columns.ravel().astype(np.int32), pointers), shape=(n, p))
    return x, response(x)


def column_sd(x):
    means = np.asarray(x.mean(axis=0)).ravel()
    return np.sqrt(np.maximum(np.asarray((x * x).mean(axis=0)).ravel() - means**2, 0))
