"""Parquet data larger than the workers' memory: python -m benchmarks.distributed FOLDER.

Writes the data to FOLDER if they are not there, then times one scan, double selection and the
gift-card ATT on a local cluster of two single-threaded workers, and the first two on one worker.
"""

import argparse
import os
import threading
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from distributed import Client, LocalCluster

import causalshrink as cs

COLUMNS = [f"x{j}" for j in range(200)]
PARTITION_ROWS = 15_000
WORKER_GB = 0.8


def write(folder: Path, partitions: int) -> None:
    """Spending `y` rises by 1 with a gift card and by 0.5 with each unit of `d`."""
    folder.mkdir(parents=True, exist_ok=True)
    for k in range(partitions):
        if (path := folder / f"part.{k}.parquet").exists():
            continue
        rng = np.random.default_rng(k)
        frame = pd.DataFrame(rng.standard_normal((len(COLUMNS), PARTITION_ROWS)).T, columns=COLUMNS)
        index, noise = frame[COLUMNS[:20]].sum(axis=1) / np.sqrt(20), rng.standard_normal((3, PARTITION_ROWS))
        d, card = index + noise[0], 0.3 * index + noise[1] > 3.4
        frame.assign(d=d, card=card, y=0.5 * d + card + index + noise[2]).to_parquet(path, index=False)


def measured(job, workers: list[psutil.Process]) -> tuple[float, float, float, object]:
    """Seconds, the largest worker's and the client's peak resident memory in GB, and the job's output."""
    peaks, done = np.zeros(len(workers) + 1), threading.Event()

    def watch():
        while not done.wait(0.05):
            peaks[:] = np.maximum(
                peaks, [each.memory_info().rss / 1e9 for each in [*workers, psutil.Process()]]
            )

    threading.Thread(target=watch, daemon=True).start()
    start, output = time.perf_counter(), job()
    done.set()
    return time.perf_counter() - start, peaks[:-1].max(), peaks[-1], output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--partitions", type=int, default=210)
    parser.add_argument("--workers", type=int, nargs="+", default=[2, 1])
    options = parser.parse_args()
    write(options.folder, options.partitions)
    size = sum(path.stat().st_size for path in options.folder.iterdir()) / 1e9
    print(
        f"{options.partitions * PARTITION_ROWS:,} rows, {size:.1f} GB of Parquet, {WORKER_GB} GB a worker\n"
    )
    print(
        "| Workers | Job | Seconds | Scans | Worker peak, GB | Client peak, GB | Estimate "
        "|\n|---|---|---|---|---|---|---|"
    )
    jobs = {
        "scan: `frame.sum()`": lambda frame: frame.sum().compute(),
        "`double_selection`": lambda frame: cs.double_selection(
            frame, outcome="y", treatment="d", controls=COLUMNS
        ),
        "`ridge_att`": lambda frame: cs.ridge_att(frame, outcome="y", treatment="card", controls=COLUMNS),
    }
    for count in options.workers:
        settings = {
            "threads_per_worker": 1,
            "memory_limit": WORKER_GB * 1e9,
            "host": "127.0.0.1",
            "dashboard_address": None,
        }
        with LocalCluster(n_workers=count, **settings) as cluster, Client(cluster) as client:
            workers, frame, scan = (
                [psutil.Process(pid) for pid in client.run(os.getpid).values()],
                dd.read_parquet(options.folder),
                0,
            )
            # Load the compiled kernels on every worker before the clock starts.
            jobs["`double_selection`"](frame.partitions[:4])
            for name, job in list(jobs.items())[: None if count > 1 else 2]:
                seconds, worker, own, fit = measured(lambda job=job, frame=frame: job(frame), workers)
                scan = scan or seconds
                estimate = (
                    f"{fit.params.iloc[0]:.4f} ({fit.bse.iloc[0]:.4f})" if isinstance(fit, cs.Result) else ""
                )
                print(
                    f"| {count} | {name} | {seconds:.1f} | {seconds / scan:.1f} | "
                    f"{worker:.2f} | {own:.2f} | {estimate} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
