"""Poverty maps of a million households. Run this module by itself for the peak memory."""

import time
from functools import partial

import causalshrink as cs
from benchmarks.speed.race import Field, Race, peak_gigabytes


def million(design, areas):
    country = cs.simulate.census(design, areas=areas, households=1_000_000 // areas, surveyed=12_000 // areas)
    return Field({"ours": lambda: cs.poverty_map(**country.arguments, replications=200)})


RACES = [
    Race(
        f"Poverty map, 1,000,000 households, 200 replications, {design}",
        partial(million, design, areas),
        limit=60,
    )
    for design, areas in (("areas", 1000), ("villages", 250), ("heteroskedastic", 100), ("skewed", 500))
]

if __name__ == "__main__":
    for race in RACES:
        ours, start, cpu = race.prepare().entrants["ours"], time.perf_counter(), time.process_time()
        ours()
        seconds = f"{time.perf_counter() - start:.1f} s ({time.process_time() - cpu:.1f} s of CPU)"
        print(f"{race.name}: {seconds}; peak so far {peak_gigabytes():.2f} GB, with the data", flush=True)
