"""Parquet data larger than the workers' memory: python -m benchmarks.distributed FOLDER.

Writes the data to FOLDER if they are not there, runs each job on a local cluster of single-threaded
workers in a process of its own, and prints the table and a verdict on each target.
"""

import argparse
import multiprocessing
import os
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster
from scipy import sparse

import causalshrink as cs
from benchmarks.speed.race import peak_gigabytes

COLUMNS = [f"x{j}" for j in range(200)]
PARTITIONS, PARTITION_ROWS = 210, 15_000
CUSTOMERS, PRODUCTS, CUSTOMERS_A_FILE = 2_000_000, 100_000, 100_100
WORKER_GB = 0.8
SPARSE_WORKER_GB = 1.5  # Sparse blocks stay in the workers' memory.


def write_table(folder: Path, share: float) -> list[Path]:
    """Spending `y` rises by 0.5 with each unit of `d`, and by 1 with a card that 1 in 1,800 gets."""
    paths = [folder / f"part.{k}.parquet" for k in range(round(share * PARTITIONS))]
    for k, path in enumerate(paths):
        if path.exists():
            continue
        rng = np.random.default_rng(k)
        frame = pd.DataFrame(rng.standard_normal((len(COLUMNS), PARTITION_ROWS)).T, columns=COLUMNS)
        index, noise = frame[COLUMNS[:20]].sum(axis=1) / np.sqrt(20), rng.standard_normal((3, PARTITION_ROWS))
        d, card = index + noise[0], 0.3 * index + noise[1] > 3.4
        frame.assign(d=d, card=card, y=0.5 * d + card + index + noise[2]).to_parquet(path, index=False)
    return paths


def write_purchases(folder: Path, share: float) -> list[Path]:
    """`cs.simulate.gift_card`, with each customer's products as a list."""
    untreated, treated = round(share * CUSTOMERS), round(share * CUSTOMERS / 1000)
    starts = range(0, untreated + treated, CUSTOMERS_A_FILE)
    paths = [folder / f"purchases-{untreated}.{k}.parquet" for k in range(len(starts))]
    if not paths[-1].exists():
        draw = cs.simulate.gift_card(untreated, treated, PRODUCTS).arguments
        for start, path in zip(starts, paths, strict=True):
            y, card, x = (
                draw[role][start : start + CUSTOMERS_A_FILE] for role in ("outcome", "treatment", "controls")
            )
            bought = pa.ListArray.from_arrays(x.indptr, x.indices)
            pq.write_table(pa.table({"y": y, "card": card, "bought": bought}), path)
    return paths


def read_purchases(paths: list[Path], block_id: tuple[int, int]) -> sparse.csr_array:
    bought = pq.read_table(paths[block_id[0]], columns=["bought"])["bought"].combine_chunks()
    products, starts = np.array(bought.values), np.array(bought.offsets)
    return sparse.csr_array((np.ones(len(products), bool), products, starts), (len(bought), PRODUCTS))


def scan(paths):
    dd.read_parquet(paths).sum().compute()


def double_selection(paths):
    return cs.double_selection(dd.read_parquet(paths), outcome="y", treatment="d", controls=COLUMNS)


def dense_att(paths):
    return cs.ridge_att(dd.read_parquet(paths), outcome="y", treatment="card", controls=COLUMNS)


def sparse_att(paths):
    chunks = tuple(pq.read_metadata(path).num_rows for path in paths), (PRODUCTS,)
    bought = da.map_blocks(
        partial(read_purchases, paths), chunks=chunks, meta=sparse.csr_array((0, 0), dtype=bool)
    )
    return cs.ridge_att(dd.read_parquet(paths), outcome="y", treatment="card", controls=bought)


class Run(NamedTuple):
    """A job's wall time, the processor time behind it, the peak memory in GB, and its estimate."""

    seconds: float
    client_cpu: float
    worker_cpu: float
    client_idle: float
    client_peak: float
    worker_peak: float
    restarted: bool
    estimate: str


def load_kernels() -> None:
    """Small fits in memory, so that no process compiles or imports while the clock runs."""
    x = np.asfortranarray(np.random.default_rng(0).standard_normal((2000, 20)))
    cs.double_selection(outcome=x[:, 0] + x[:, 2], treatment=x[:, 1], controls=x[:, 2:])


def run(job, paths: list[Path], workers: int, limit: float) -> Run:
    """One job on a new cluster. The client's figures include the scheduler, which shares its process."""
    warnings.simplefilter("ignore", cs.CausalShrinkWarning)
    settings = {"threads_per_worker": 1, "memory_limit": limit * 1e9, "dashboard_address": None}
    with LocalCluster(n_workers=workers, host="127.0.0.1", **settings) as cluster, Client(cluster) as client:
        load_kernels()
        client.run(load_kernels)
        dd.read_parquet(paths[:workers], columns=["y"]).sum().compute()
        pids, idle = client.run(os.getpid), psutil.Process().memory_info().rss / 1e9

        def clocks():
            return np.array(
                [time.perf_counter(), time.process_time(), sum(client.run(time.process_time).values())]
            )

        start, fit = clocks(), job(paths)
        return Run(
            *(clocks() - start),
            idle,
            peak_gigabytes(),
            max(client.run(peak_gigabytes).values()),
            client.run(os.getpid) != pids,
            "" if fit is None else f"{fit.params.iloc[0]:.4f} ({fit.bse.iloc[0]:.4f})",
        )


def in_new_process(function, *arguments):
    """So that no job's peak memory is another's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(function, *arguments).result()


NAMES = {
    scan: "scan: `frame.sum()`",
    double_selection: "`double_selection`",
    dense_att: "`ridge_att`",
    sparse_att: "`ridge_att`",
}
PLAN = [(2, scan), (2, double_selection), (1, scan), (1, double_selection), (2, dense_att)]


def race(title: str, paths: list[Path], plan: list, limit: float) -> dict:
    """Run the jobs on the files, and print a row as each ends."""
    rows, runs = sum(pq.read_metadata(path).num_rows for path in paths), {}
    print(f"\n{title}: {rows:,} rows, {gigabytes(paths):.1f} GB of Parquet, {limit} GB a worker\n")
    print(
        "| Workers | Job | Seconds | Scans | CPU seconds: workers, client | Worker peak, GB "
        "| Client peak, GB | Client bytes a row | Estimate |\n|---|---|---|---|---|---|---|---|---|"
    )
    for count, job in plan:
        runs[count, job] = each = in_new_process(run, job, paths, count, limit)
        scans = f"{each.seconds / runs[count, scan].seconds:.1f}" if (count, scan) in runs else ""
        print(
            f"| {count} | {NAMES[job]} | {each.seconds:.1f} | {scans} | {each.worker_cpu:.0f}, "
            f"{each.client_cpu:.1f} | {each.worker_peak:.2f}{' (restarted)' * each.restarted} "
            f"| {each.client_peak:.2f} | {(each.client_peak - each.client_idle) * 1e9 / rows:.0f} "
            f"| {each.estimate} |",
            flush=True,
        )
    return runs


def gigabytes(paths: list[Path]) -> float:
    return sum(path.stat().st_size for path in paths) / 1e9


def verdicts(runs: dict, size: float) -> list[tuple[str, str, bool]]:
    """Each target, what was measured, and whether it is met."""
    times = size / (2 * WORKER_GB)
    scans = max(runs[count, double_selection].seconds / runs[count, scan].seconds for count in (1, 2))
    gain, scan_gain = (runs[1, job].seconds / runs[2, job].seconds for job in (double_selection, scan))
    peak = max(each.worker_peak for each in runs.values())
    survived = not any(each.restarted for each in runs.values())
    return [
        ("The data are at least 3 times the workers' memory", f"{times:.1f}", times >= 3),
        (f"No worker passes {WORKER_GB} GB or restarts", f"{peak:.2f} GB", survived and peak <= WORKER_GB),
        ("Double selection takes at most 6 scans", f"{scans:.1f}", scans <= 6),
        (
            "Two workers are at least 1.6 times as fast",
            f"{gain:.2f} (the scan: {scan_gain:.2f})",
            gain >= 1.6,
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--share", type=float, default=1.0, help="the share of the rows to use")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    table = write_table(options.folder, options.share)
    for path in table:
        path.read_bytes()  # Or the first job alone would wait for the disk.
    runs = race(f"{len(COLUMNS)} dense controls", table, PLAN, WORKER_GB)
    print("\n| Target | Measured | Verdict |\n|---|---|---|")
    for target, measured, met in verdicts(runs, gigabytes(table)):
        print(f"| {target} | {measured} | {'met' if met else 'MISSED'} |", flush=True)
    purchases = in_new_process(write_purchases, options.folder, options.share)
    race(f"The gift card, with {PRODUCTS:,} sparse controls", purchases, [(2, sparse_att)], SPARSE_WORKER_GB)


if __name__ == "__main__":
    main()
