"""Coverage of 95% intervals: python -m benchmarks.coverage [AREA ...] [--replications N]."""

import argparse
import importlib
import pkgutil
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import causalshrink as cs
from benchmarks.coverage.case import Case

AREAS = [
    m.name for m in pkgutil.iter_modules([str(Path(__file__).parent)]) if m.name not in ("__main__", "case")
]


def ours(case: Case, draw):
    """(estimate, covered, length, warned). Refusing to estimate counts as a warning and a miss."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            fit = case.fit(draw)
        except cs.IdentificationError:
            return np.nan, False, np.nan, True
    warned = any(issubclass(each.category, cs.InferenceWarning) for each in caught)
    intervals = fit.confidence_set().intervals if case.robust_set else [tuple(fit.conf_int().iloc[0])]
    covered = any(lower <= draw.effect <= upper for lower, upper in intervals)
    return fit.params.iloc[0], covered, sum(upper - lower for lower, upper in intervals), warned


def theirs(peer, draw):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            estimate, lower, upper = peer(draw)
        except TypeError:  # hdmpy fails when nothing is selected, which counts as a warning and a miss.
            return np.nan, False, np.nan, True
    return estimate, lower <= draw.effect <= upper, upper - lower, False


def measure(case: Case, peer: str | None, replications: int, first_seed: int) -> dict:
    run = partial(theirs, case.peers[peer]) if peer else partial(ours, case)
    row = {"Design": case.design + (" (new)" if case.new else ""), "Estimator": peer or case.estimator}
    draws = (case.draw(seed) for seed in range(first_seed, first_seed + replications))
    try:
        estimate, covered, length, warned, truth = np.array(
            [(*run(d), d.effect) for d in draws], dtype=float
        ).T
    except ModuleNotFoundError as error:
        return row | {"Verdict": f"missing: {error.name}"}
    except Exception as error:  # One failure must not cost the other cases their hour.
        return row | {"Verdict": f"**failed**: {error!r}"}
    errors = (estimate - truth)[np.isfinite(estimate)]
    coverage, silent = 100 * covered.mean(), 100 * np.mean((1 - covered) * (1 - warned))
    floor = max(93, case.tabulated - 3) if case.tabulated and case.tabulated > 90 else 93
    met = {"covers": coverage >= floor, "warns": silent <= 8}.get("fails" if peer else case.expect)
    return row | {
        "Runs": replications,
        "Bias": f"{errors.mean():+.3g}" if len(errors) else "",
        "RMSE": f"{np.sqrt(np.mean(errors**2)):.3g}" if len(errors) else "",
        "Coverage": f"{coverage:.1f}",
        "Length": f"{np.nanmedian(length):.3g}" if np.isfinite(length).any() else "inf",
        "Warned": f"{100 * warned.mean():.1f}",
        "Silent misses": f"{silent:.1f}",
        "Verdict": "" if met is None else f"{case.expect}" if met else f"**misses target** ({case.expect})",
    }


def markdown(frame: pd.DataFrame) -> str:
    rows = [frame.columns, ["---"] * frame.shape[1], *frame.astype(object).fillna("").to_numpy()]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


def runs(case: Case, peer: str | None, options: argparse.Namespace) -> int:
    """A negative control fails by a wide margin, so a fifth of the replications shows it."""
    if peer:
        return options.peer_replications
    return max(options.replications // 5, 1) if case.expect == "fails" else options.replications


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=f"any of {', '.join(AREAS)}")
    parser.add_argument("--replications", type=int, default=1000)
    parser.add_argument("--peer-replications", type=int, default=50)
    parser.add_argument("--match", default="", help="only cases whose design or estimator contains this")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    for area in options.areas or AREAS:
        module = importlib.import_module(f"benchmarks.coverage.{area}")
        cases = [c for c in getattr(module, "CASES", []) if options.match in f"{c.design} {c.estimator}"]
        rows = Parallel(options.jobs, batch_size=1)(
            delayed(measure)(case, peer, runs(case, peer, options), options.first_seed)
            for case in cases
            for peer in [None, *(case.peers if options.peer_replications else [])]
        )
        print(f"\n### {module.__doc__.splitlines()[0].rstrip('.')}\n")
        print(
            markdown(
                pd.DataFrame(rows, dtype=object)
                if cases or not hasattr(module, "report")
                else module.report(options.replications)
            ),
            flush=True,
        )


if __name__ == "__main__":
    main()
