"""Double selection against hdmpy and DoubleML, and panels against pyfixest."""

import itertools
import threading
from functools import partial

import numpy as np
import pandas as pd

import causalshrink as cs
from benchmarks.speed import designs
from benchmarks.speed.race import Field, Race


def data(n, p, treatments=1):
    x, y = designs.dense(n, p)
    d = np.column_stack([designs.response(x, 2 + k) for k in range(treatments)])
    return x, d, y + 0.5 * d[:, 0]


def single(n, p, peers):
    x, d, y = data(n, p)
    if n < 1000:
        # So few rows cannot find 30 signals, and hdmpy fails when nothing is selected.
        draw = cs.simulate.many_controls("bch", n=n, p=p).arguments
        x, d, y = draw["controls"], draw["treatment"][:, None], draw["outcome"]

    def hdmpy():
        import hdmpy

        return float(np.ravel(hdmpy.rlassoEffect(x, y, d[:, 0], method="double selection")["alpha"])[0])

    def doubleml():
        import doubleml
        from sklearn.linear_model import LassoCV

        return (
            doubleml.DoubleMLPLR(doubleml.DoubleMLData.from_arrays(x, y, d), LassoCV(), LassoCV())
            .fit()
            .coef[0]
        )

    entrants = {"hdmpy": hdmpy, "DoubleML": doubleml}
    ours = {"ours": lambda: cs.double_selection(outcome=y, treatment=d, controls=x).params.iloc[0]}
    return Field(ours | {name: entrants[name] for name in peers}, "{:.3f}".format)


def several():
    x, d, y = data(5000, 500, 50)
    fit = partial(cs.double_selection, outcome=y, controls=x)
    return Field({"ours": partial(fit, treatment=d), "one treatment": partial(fit, treatment=d[:, 0])})


def castle():
    import causaldata

    frame = causaldata.castle.load_pandas().data
    base = [
        "unemployrt",
        "poverty",
        "l_income",
        "l_police",
        "l_prisoner",
        "l_lagprisoner",
        "l_exp_subsidy",
        "l_exp_pubwelfare",
    ]
    base += ["blackm_15_24", "whitem_15_24", "blackm_25_44", "whitem_25_44"]
    roles = {
        "outcome": "l_homicide",
        "treatment": "post",
        "absorb": ["sid", "year"],
        "cluster": "sid",
        "weights": "popwt",
    }
    return Field(
        {
            "ours": partial(
                cs.double_selection, frame, **roles, controls=f"({' + '.join(base)})**2 + C(sid):year"
            )
        }
    )


def workers_and_firms(n=1_000_000, p=200):
    rng = np.random.default_rng(0)
    worker = rng.integers(0, n // 10, n)
    firm = np.where(
        rng.random(n) < 0.3, rng.integers(0, n // 100, n), rng.integers(0, n // 100, n // 10)[worker]
    )
    x = rng.standard_normal((p, n)).T
    names = [f"x{j}" for j in range(p)]
    effects = rng.standard_normal(n // 10)[worker] + rng.standard_normal(n // 100)[firm]
    d = x[:, :10].sum(axis=1) + effects + rng.standard_normal(n)
    frame = pd.DataFrame(x, columns=names, copy=False)
    frame = frame.assign(
        worker=worker, firm=firm, d=d, y=0.5 * d + x[:, 5:20].sum(axis=1) + effects + rng.standard_normal(n)
    )
    fit = partial(
        cs.double_selection,
        frame,
        outcome="y",
        treatment="d",
        controls=names,
        absorb=["worker", "firm"],
        cluster="worker",
    )

    def pyfixest():
        import pyfixest

        formula = f"y ~ {' + '.join(itertools.chain('d', names))} | worker + firm"
        result = pyfixest.feols(
            formula, frame, vcov={"CRV1": "worker"}, lean=True, copy_data=False, store_data=False
        )
        return f"{result.coef().iloc[0]:.4f}"

    def ours():
        import psutil

        process, done = psutil.Process(), threading.Event()
        sizes = [process.memory_info().rss]

        def watch():
            while not done.wait(0.05):
                sizes.append(process.memory_info().rss)

        threading.Thread(target=watch, daemon=True).start()
        estimate = fit().params.iloc[0]
        done.set()
        peak = 1 + (max(sizes) - sizes[0]) / frame.memory_usage().sum()
        return f"{estimate:.4f}, peak {peak:.1f} times the data"

    return Field({"ours": ours, "pyfixest": pyfixest}, str)


RACES = [
    Race("Double selection, 100 × 200", partial(single, 100, 200, ["hdmpy", "DoubleML"]), 30),
    Race("Double selection, 5,000 × 500", partial(single, 5000, 500, ["hdmpy", "DoubleML"]), 30),
    Race("Double selection, 1,000 × 3,000", partial(single, 1000, 3000, ["hdmpy"]), 100),
    Race("50 treatments at once, 5,000 × 500", several, 1 / 8),
    Race("Castle-doctrine panel, from a formula", castle, limit=0.3),
    Race("Worker and firm effects, 1,000,000 × 200", workers_and_firms, 1, patience=300),
]
