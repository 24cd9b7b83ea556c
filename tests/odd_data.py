"""Seeded problems with odd shapes, types, ties, gaps and scales, each with a tidy twin.

CAUSALSHRINK_FUZZ sets the seeds, as a count or as "first:last:step". Run it at length after a large change.
"""

import os
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse

import causalshrink as cs

AT_LENGTH = "CAUSALSHRINK_FUZZ" in os.environ
SEEDS = range(*map(int, os.environ.get("CAUSALSHRINK_FUZZ", "6").split(":")))
OURS = (cs.InputError, cs.IdentificationError, cs.ConvergenceError)

_COLUMNS = [
    (0.25, lambda rng, n: rng.normal(size=n)),
    (0.25, lambda rng, n: rng.normal(size=n) * 10.0 ** rng.integers(-12, 13)),
    (0.08, lambda rng, n: rng.normal(size=n) + 10.0 ** rng.integers(0, 8)),
    (0.08, lambda rng, n: rng.standard_cauchy(n).astype("float32")),
    (0.08, lambda rng, n: rng.integers(-3, 4, n).astype("int8")),
    (0.04, lambda rng, n: rng.integers(0, 256, n).astype("uint8")),
    (0.03, lambda rng, n: rng.integers(0, 2**50, n)),
    (0.10, lambda rng, n: rng.random(n) < rng.choice([0.02, 0.5])),
    (0.04, lambda rng, n: np.full(n, rng.choice([0, 0.1]))),
    (0.05, lambda rng, n: np.where(rng.random(n) < rng.choice([0.1, 0.1, 0.6]), np.nan, rng.normal(size=n))),
]
_CONTAINERS = [
    lambda frame: frame,
    lambda frame: frame.astype(dict.fromkeys(frame.select_dtypes("float64"), "Float64")),
    lambda frame: pl.DataFrame({name: values.to_numpy() for name, values in frame.items()}),
    lambda frame: np.ascontiguousarray(frame.to_numpy(dtype=float)),
    lambda frame: np.repeat(frame.to_numpy(dtype=float), 2, axis=1)[:, ::2],
    lambda frame: sparse.csr_array(frame.to_numpy(dtype=float)),
    lambda frame: sparse.csc_matrix(frame.to_numpy(dtype=float)),
]


def pick(rng, options):
    return options[rng.integers(len(options))]


def column(rng, n):
    shares, kinds = zip(*_COLUMNS, strict=True)
    return kinds[rng.choice(len(kinds), p=shares)](rng, n)


def matrix(rng, n, p, prefix):
    frame = pd.DataFrame({f"{prefix}{j}": column(rng, n) for j in range(p)})
    if p > 100 and rng.random() < 0.4:
        frame = frame.astype(float).where(rng.random((n, p)) < 0.03, 0.0)
    if p > 2 and rng.random() < 0.3:
        frame[f"{prefix}{p - 1}"] = frame[f"{prefix}0"]
    return pick(rng, _CONTAINERS)(frame.fillna(0) if p > 12 else frame)


def numbers(values):
    """Any container as a float64 array."""
    if isinstance(values, pd.DataFrame):
        return values.to_numpy(dtype=float, na_value=np.nan)
    return values.toarray() if sparse.issparse(values) else np.array(values, dtype=float)


def standardised(values):
    """Columns of mean 0 and variance 1, or all 0, and the divisors that made them so."""
    centred = values - values[:1]
    centred = centred - centred.mean(axis=0)
    spread = np.where(centred.any(axis=0), centred.std(axis=0), 1.0)
    return centred / spread, spread


def signal(values):
    """The first column, on a scale at which it shows through standard noise."""
    return 2 * standardised(np.nan_to_num(numbers(values).reshape(values.shape[0], -1)[:, 0]))[0]


def mixed(rng, n, index):
    """An odd column as it is, or noise plus `index` in odd units."""
    if rng.random() < 0.4:
        return column(rng, n)
    return (rng.normal(size=n) + index + pick(rng, [0, 0, 1e5])) * 10.0 ** rng.integers(-12, 13)


def problem(seed):
    """A generator for further choices, and the arguments of an IV estimator."""
    rng = np.random.default_rng(seed)
    n = rng.choice([1, 2, 3, 5, 9, 25, 80], p=[0.02, 0.04, 0.05, 0.07, 0.12, 0.3, 0.4])
    p = pick(rng, [1, 2, 6, 40])
    if seed % 25 == 24:  # Large enough for the solvers' other methods.
        n, p = pick(rng, [(300, 700), (1500, 250), (60, 2500), (6000, 40)])
    x, z = matrix(rng, n, p, "x"), matrix(rng, n, pick(rng, [1, 3, 30]), "z")
    d = mixed(rng, n, signal(z))
    if seed == 0:  # One problem that every estimator can answer.
        x, z = rng.normal(size=(2, 80, 3)) * [1e-12, 1, 1e12]
        d = signal(z) + rng.normal(size=80)
        return rng, {
            "outcome": d + signal(x) + rng.normal(size=80),
            "treatment": d,
            "controls": x,
            "instruments": z,
        }
    options = {
        "weights": lambda: rng.lognormal(0, 2, n) * (rng.random(n) < 0.95) * 10.0 ** rng.integers(-12, 13),
        "cluster": lambda: rng.integers(0, pick(rng, [2, 3, 12]), (n, pick(rng, [1, 1, 2]))),
        "absorb": lambda: rng.integers(0, pick(rng, [2, 6]), (n, pick(rng, [1, 2]))),
        "keep": lambda: matrix(rng, n, 2, "w"),
    }
    extra = {name: make() for name, make in options.items() if rng.random() < 0.3}
    y = mixed(rng, n, signal(x) + signal(d))
    return rng, {"outcome": y, "treatment": d, "controls": x, "instruments": z, **extra}


@dataclass
class Twin:
    """The same problem on its usable rows, in dense standardised columns. `units` holds their divisors."""

    arguments: dict
    units: dict
    rows: np.ndarray


def twin(arguments, unscaled=()):
    given = {role: numbers(values) for role, values in arguments.items()}
    usable = ~np.isnan(np.column_stack(list(given.values()))).any(axis=1) & (given.get("weights", 1) > 0)
    tidy, units = {role: values[usable] for role, values in given.items()}, dict.fromkeys(given, 1.0)
    for role in tidy.keys() - {"cluster", "absorb", "weights", *unscaled}:
        tidy[role], units[role] = standardised(tidy[role])
    if "weights" in tidy:
        tidy["weights"] /= tidy["weights"].mean()
    return Twin(tidy, units, np.flatnonzero(usable))


def attempt(function, /, *args, **kwargs):
    """The function's result, or None if it raised one of our errors. Numerical warnings are failures."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("ignore", cs.CausalShrinkWarning)
        try:
            return function(*args, **kwargs)
        except OURS:
            return None


def each_seed(check):
    """Run a check on each problem. It returns whether it had an answer to check, as some must."""
    answered = 0
    for seed in SEEDS:
        try:
            answered += bool(check(*problem(seed)))
        except Exception as error:
            error.add_note(f"Repeat this with CAUSALSHRINK_FUZZ={seed}:{seed + 1}")
            raise
    assert answered or len(SEEDS) == 1
