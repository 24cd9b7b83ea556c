"""The gift-card problem at full size, and leave-one-out ridge.

`python -m benchmarks.speed.att` prints how time and peak memory grow with the rows.
"""

import multiprocessing
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import causalshrink as cs
from benchmarks.speed import designs
from benchmarks.speed.race import Field, Race, peak_gigabytes


def quiet_fit(draw):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cs.CausalShrinkWarning)
        return cs.ridge_att(**draw.arguments)


def compile_kernels():
    quiet_fit(cs.simulate.gift_card(100_000, 200, 100_000))


def gift_card_field(controls=2_000_000):
    draw = cs.simulate.gift_card(controls, 2_000, 100_000)
    x, y = draw.arguments["controls"], draw.arguments["outcome"]
    untreated, treated = x[:controls], x[controls:]
    compile_kernels()

    def scikit_learn():
        from sklearn.linear_model import Ridge

        # One fit, at a penalty large enough to converge quickly; no tuning, correction or standard error.
        model = Ridge(alpha=1000, solver="lsqr", tol=1e-6).fit(untreated, y[:controls])
        return np.mean(y[controls:] - model.predict(treated))

    entrants = {"ours": lambda: quiet_fit(draw).params.iloc[0], "scikit-learn": scikit_learn}
    return Field(entrants, lambda estimate: f"off by {estimate - draw.effect:+.3f}")


def leave_one_out_field(n, p):
    x, y = designs.dense(n, p)
    scaled, levels = (x - x.mean(axis=0)) / x.std(axis=0), n * np.geomspace(1e3, 1e-4, 100)

    def scikit_learn():
        from sklearn.linear_model import RidgeCV

        return RidgeCV(alphas=levels).fit(scaled, y).alpha_

    entrants = {
        "ours": lambda: cs.Ridge(penalty=cs.LeaveOneOut(levels)).fit(x, y).penalty_,
        "scikit-learn": scikit_learn,
    }
    return Field(entrants, lambda level: f"picks no. {np.argmin(abs(levels - level)) + 1}")


RACES = [
    Race("Tuned ATT against one ridge fit, sparse 2,000,000 × 100,000", gift_card_field, 1),
    Race("Leave-one-out ridge, 20,000 × 800", partial(leave_one_out_field, 20_000, 800), 20, patience=120),
    Race("Leave-one-out ridge, 500 × 20,000", partial(leave_one_out_field, 500, 20_000), 2),
]


def footprint(controls):
    """Seconds for the default call, and the process's peak gigabytes with the data."""
    compile_kernels()
    draw = cs.simulate.gift_card(controls, 2_000, 100_000)
    start = time.perf_counter()
    quiet_fit(draw)
    return time.perf_counter() - start, peak_gigabytes()


if __name__ == "__main__":
    print("| Controls | Seconds | Peak GB |\n| --- | --- | --- |")
    for rows in map(int, sys.argv[1:] or [500_000, 2_000_000, 5_000_000]):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            seconds, gigabytes = fresh.submit(footprint, rows).result()
        print(f"| {rows:,} | {seconds:.1f} | {gigabytes:.2f} |", flush=True)
