"""Time us and the peers side by side: python -m benchmarks.speed [AREA ...] [--match TEXT]."""

import argparse
import importlib
import pkgutil
import subprocess
import warnings
from pathlib import Path

from benchmarks.speed.race import Race, best_time, stopped_after

AREAS = [m.name for m in pkgutil.iter_modules([str(Path(__file__).parent)]) if m.name != "__main__"]


def run(race: Race, alone: bool) -> str:
    try:
        field = race.prepare()
    except (ModuleNotFoundError, FileNotFoundError) as error:
        return f"| {race.name} | not run: {error} | | | |"
    seconds, cells = {}, {}
    for name, entrant in field.entrants.items():
        if alone and name != "ours":
            continue
        try:
            timed = best_time(entrant if name == "ours" else stopped_after(race.patience)(entrant))
        except ModuleNotFoundError:
            cells[name] = "missing"
            continue
        except subprocess.TimeoutExpired as error:
            seconds[name], cells[name] = error.timeout, f"over {error.timeout:g} s"
            continue
        remark = field.remark(timed.output) if field.remark else ""
        seconds[name], cells[name] = (
            timed.seconds,
            f"{timed.seconds:.3g} s" + (f" ({remark})" if remark else ""),
        )
    ours = seconds.pop("ours")
    ratio = min(seconds.values()) / ours if seconds else None
    aims = [(f"{race.target:g}×", ratio >= race.target)] if race.target and ratio else []
    aims += [
        (f"{aim:g}× {peer}", seconds[peer] / ours >= aim)
        for peer, aim in race.targets.items()
        if peer in seconds
    ]
    aims += [(f"under {race.limit:g} s", ours <= race.limit)] if race.limit else []
    peers = "; ".join(f"{name} {cell}" for name, cell in cells.items() if name != "ours")
    verdict = "; ".join(f"{aim}: {'met' if met else '**missed**'}" for aim, met in aims)
    stopped = seconds and cells[min(seconds, key=seconds.get)].startswith("over")
    against = f"{'over ' if stopped else ''}{ratio:.3g}×" if ratio else ""
    return f"| {race.name} | {cells['ours']} | {peers} | {against} | {verdict} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help="a module of this folder; all by default")
    parser.add_argument("--match", default="", help="only races whose name contains this")
    parser.add_argument("--alone", action="store_true", help="skip the peers")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Work | Ours | Peers | Against the fastest | Target |\n|---|---|---|---|---|")
    for area in options.areas or AREAS:
        for race in getattr(importlib.import_module(f"benchmarks.speed.{area}"), "RACES", []):
            if options.match in race.name:
                print(run(race, options.alone), flush=True)


if __name__ == "__main__":
    main()
