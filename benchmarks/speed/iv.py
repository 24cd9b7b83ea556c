"""Ridge IV with many dummy instruments. Run this module by itself for our peak memory.

The Angrist–Krueger races need that study's data. pyfixest takes about 7 GB on them.
"""

import functools
import runpy
import warnings

import numpy as np
import pandas as pd

import causalshrink as cs
from benchmarks.speed.race import Field, Race, Timed, best_time, peak_gigabytes
from causalshrink import cli


@functools.cache
def census():
    study = runpy.run_path(str(cli.studies()["angrist-krueger"]))
    return study["build"](cs.datasets.angrist_krueger()), study["ROLES"], study["INSTRUMENTS"]


def quietly(function, *args, **kwargs):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return function(*args, **kwargs)


def ours(data, **roles):
    return lambda: quietly(cs.ridge_iv, data, **roles).tidy().estimate.iloc[0]


@functools.cache
def census_two_stage() -> Timed:
    """pyfixest's 2SLS with the 180 independent instruments, timed once for both races."""
    import pyfixest

    data = census()[0]
    cells = pd.get_dummies(data[["yob", "sob"]].astype("category"), drop_first=True).assign(every=True)
    z = {f"{q}_{name}": (data[q] & cells[name]).astype(float) for q in ("q2", "q3", "q4") for name in cells}
    frame = pd.concat([data.astype({"education": float, "yob": int}), pd.DataFrame(z)], axis=1)
    formula = f"lwage ~ [education ~ {' + '.join(z)}] | sob:yob"
    return best_time(lambda: quietly(pyfixest.feols, formula, frame, vcov="hetero").coef().iloc[0])


def angrist_krueger(column: str) -> Field:
    data, roles, instruments = census()
    entrants = {"ours": ours(data, **roles, instruments=instruments[column]), "pyfixest": census_two_stage}
    return Field(entrants, "estimate {:.4f}".format)


def judges(n: int = 100_000, count: int = 200) -> Field:
    """Ten judges in each court, and ten continuous controls, so that no two rows are alike."""
    rng = np.random.default_rng(0)
    controls = [f"x{j}" for j in range(10)]
    data = pd.DataFrame(rng.normal(size=(n, 10)), columns=controls).assign(judge=rng.integers(0, count, n))
    resistance = rng.normal(size=n)
    data["court"] = data.judge // 10
    data["d"] = (0.3 * rng.normal(size=count)[data.judge] + 0.3 * data.x0 > resistance) * 1.0
    data["y"] = data.d + data.x0 + resistance + rng.normal(size=n)

    def two_stage():
        import pyfixest

        z = pd.get_dummies(data.judge, prefix="z", dtype=float).loc[:, np.arange(count) % 10 > 0]
        formula = f"y ~ {' + '.join(controls)} + [d ~ {' + '.join(z)}] | court"
        return quietly(pyfixest.feols, formula, data.join(z), vcov="hetero").coef()["d"]

    roles = {
        "outcome": "y",
        "treatment": "d",
        "instruments": "C(judge)",
        "controls": controls,
        "absorb": "court",
    }
    return Field({"ours": ours(data, **roles), "pyfixest": two_stage}, "estimate {:.4f}".format)


RACES = [
    Race("Ridge IV, Angrist–Krueger, 183 instruments", lambda: angrist_krueger("By year, by state"), 10),
    Race(
        "Ridge IV, Angrist–Krueger, 1,527 instruments (the peer has 183)",
        lambda: angrist_krueger("By year and state"),
        2,
    ),
    Race("Ridge IV, 100,000 cases, 200 judges, 10 continuous controls", judges),
]

if __name__ == "__main__":
    for race in RACES:
        seconds = best_time(race.prepare().entrants["ours"]).seconds
        print(
            f"{race.name}: {seconds:.2f} s; peak so far {peak_gigabytes():.2f} GB, with the data", flush=True
        )
