"""The tables of docs/coverage.md. Each is the one table under its heading."""

import re
from pathlib import Path

import pandas as pd

PAGE = Path(__file__).parents[2] / "docs" / "coverage.md"
_TABLE = r"^\|.*(?:\n\|.*)*"


def markdown(frame: pd.DataFrame) -> str:
    rows = [frame.columns, ["---"] * frame.shape[1], *frame.astype(object).fillna("").to_numpy()]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


def write(heading: str, table: str) -> None:
    """Replace the table under a heading, and bring the summary up to date."""
    text = _replaced(PAGE.read_text(encoding="utf-8"), heading, table)
    rows = _judged_rows(text)
    text = _replaced(text, "Summary", markdown(_summary(rows)))
    PAGE.write_text(_replaced(text, "Targets missed", markdown(_missed(rows))), encoding="utf-8")


def _replaced(text: str, heading: str, table: str) -> str:
    head, title, rest = text.partition(f"\n## {heading}\n")
    if not title:
        raise SystemExit(f"{PAGE} has no section {heading!r}.")
    return head + title + re.sub(_TABLE, lambda _: table, rest, count=1, flags=re.MULTILINE)


def _judged_rows(text: str) -> pd.DataFrame:
    frames = []
    for table in re.findall(_TABLE, text, flags=re.MULTILINE):
        header, _, *rows = ([cell.strip() for cell in line[1:-1].split("|")] for line in table.splitlines())
        if "Verdict" in header:
            frames.append(pd.DataFrame(rows, columns=header).rename(columns={"Headcount": "Coverage"}))
    rows = pd.concat(frames, ignore_index=True).query("Verdict != ''")
    return rows.assign(**{name: pd.to_numeric(rows[name]) for name in ("Coverage", "Silent misses")})


def _summary(rows: pd.DataFrame) -> pd.DataFrame:
    def line(name: str, own: pd.DataFrame) -> dict:
        hold, fail = own[own.Assumptions == "hold"], own[own.Assumptions == "fail"]
        return {
            "Default": f"`{name}`",
            "Designs where its assumptions hold": len(hold),
            "Median coverage": f"{hold.Coverage.median():.1f}",
            "Lowest": hold.Coverage.min(),
            "Designs where they fail": len(fail),
            "Most silent misses": fail["Silent misses"].max(),
        }

    defaults = rows[rows.Estimator.map(str.isidentifier)].groupby("Estimator", sort=False)
    return pd.DataFrame([line(name, own) for name, own in defaults], dtype=object)


def _missed(rows: pd.DataFrame) -> pd.DataFrame:
    columns = ["Design", "Estimator", "Assumptions", "Coverage", "Silent misses"]
    missed = rows.loc[rows.Verdict.str.startswith("**"), columns]
    return missed if len(missed) else pd.DataFrame([{"Design": "None"}], columns=columns)
