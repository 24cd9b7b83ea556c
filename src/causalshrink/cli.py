"""The `causalshrink` command."""

import argparse
import runpy
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

from causalshrink import __version__
from causalshrink.checks import check_choice
from causalshrink.errors import InputError, import_extra


def studies() -> dict[str, Path]:
    """The replication scripts by name. A wheel carries them inside the package, a checkout at its top."""
    package = Path(__file__).parent
    folder = (
        package / "replications"
        if (package / "replications").is_dir()
        else package.parents[1] / "replications"
    )
    return {path.stem.replace("_", "-"): path for path in sorted(folder.glob("[!_]*.py"))}


def replicate(name: str, out: Path, *, full: bool = False, figures: bool = False) -> None:
    """Run one study, print its table, and write NAME.tex, NAME.csv and, if asked, NAME.pdf.

    A script defines `run(full)`, which returns a table and a frame of the numbers behind it, and
    `figure(frame)`, which returns a matplotlib figure.
    """
    script = runpy.run_path(str(studies()[name]))
    table, numbers = script["run"](full)
    print(table, end="\n\n")
    out.mkdir(parents=True, exist_ok=True)
    table.save(out / f"{name}.tex")
    numbers.to_csv(out / f"{name}.csv", index=False)
    if figures:
        script["figure"](numbers).savefig(out / f"{name}.pdf", bbox_inches="tight")
    if credit := numbers.attrs.get("credit"):
        print(textwrap.fill(credit, 100), end="\n\n")
    print(f"Wrote {out / name}.tex and .csv{' and .pdf' if figures else ''}", end="\n\n")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="causalshrink", description="Causal inference built on shrinkage.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="fit the main estimators on real data, offline")
    rerun = commands.add_parser("replicate", help="rerun published studies and simulations")
    rerun.add_argument(
        "names", nargs="*", metavar="NAME", help=f"any of {', '.join(studies())}; all by default"
    )
    rerun.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="where to write; here by default"
    )
    rerun.add_argument("--full", action="store_true", help="run simulations at full size")
    rerun.add_argument("--figures", action="store_true", help="also draw NAME.pdf (needs the plot extra)")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. One study's failure does not stop the others."""
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.command == "demo":
        from causalshrink.demo import run

        run()
        return 0
    try:
        for name in options.names:
            check_choice("NAME", name, studies())
        if options.figures:
            import_extra("matplotlib", "plot").use("Agg")
    except (InputError, ModuleNotFoundError) as error:
        parser.error(str(error))
    status = 0
    for name in options.names or studies():
        try:
            replicate(name, options.out, full=options.full, figures=options.figures)
        except (InputError, ModuleNotFoundError, OSError) as error:
            print(f"causalshrink: {name}: {error}", file=sys.stderr)
            status = 1
    return status
