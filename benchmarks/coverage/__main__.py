"""Coverage of 95% intervals: python -m benchmarks.coverage [AREA ...] [--write]."""

import argparse
import importlib
from collections.abc import Callable
from functools import partial
from itertools import islice
from types import ModuleType

import pandas as pd
from joblib import Parallel, delayed

from benchmarks.coverage import page
from benchmarks.coverage.case import measure

AREAS = ["controls", "least_squares", "clusters", "att", "iv", "ate", "poverty"]


def jobs(area: ModuleType, options: argparse.Namespace) -> list[Callable[[], dict]]:
    """One call for each row. An area has `CASES`, or a function `rows` if its table has other columns."""
    seeds = range(options.first_seed, options.first_seed + options.replications)
    if not hasattr(area, "CASES"):
        return [job for label, job in area.rows(seeds).items() if options.match in label]
    # A comparison fails by a wide margin, if at all, so a fifth of the replications shows it.
    fifth, peer_seeds = seeds[: max(len(seeds) // 5, 1)], seeds[: options.peer_replications]
    return [
        partial(measure, case, peer, peer_seeds if peer else seeds if case.assumptions else fifth)
        for case in area.CASES
        if options.match in f"{case.design} {case.estimator}"
        for peer in [None, *(case.peers if peer_seeds else [])]
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=f"any of {', '.join(AREAS)}")
    parser.add_argument("--write", action="store_true", help="put the tables in docs/coverage.md too")
    parser.add_argument("--replications", type=int, default=1000)
    parser.add_argument("--peer-replications", type=int, default=50)
    parser.add_argument("--match", default="", help="only rows whose design or estimator contains this")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    if options.write and options.match:
        parser.error("--write replaces whole tables, so it cannot be used with --match")
    areas = [importlib.import_module(f"benchmarks.coverage.{name}") for name in options.areas or AREAS]
    tables = {area.__doc__.splitlines()[0].rstrip("."): jobs(area, options) for area in areas}
    # One queue for all the tables, so that no core waits for a table's last row.
    rows = Parallel(options.jobs, batch_size=1, return_as="generator")(
        delayed(job)() for calls in tables.values() for job in calls
    )
    for heading, calls in tables.items():
        table = page.markdown(pd.DataFrame(list(islice(rows, len(calls))), dtype=object))
        print(f"\n## {heading}\n\n{table}", flush=True)
        if options.write:
            page.write(heading, table)


if __name__ == "__main__":
    main()
