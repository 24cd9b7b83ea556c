"""Other tools' results on public data. Tests that need them skip where the data folder is absent."""

import functools
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

FOLDER = Path(os.environ.get("CAUSALSHRINK_REFERENCE", "/nonexistent"))
needs_reference = pytest.mark.skipif(
    not FOLDER.is_dir(), reason="set CAUSALSHRINK_REFERENCE to the folder of reference results"
)
needs_studies = pytest.mark.skipif(
    not os.environ.get("CAUSALSHRINK_DATA"), reason="set CAUSALSHRINK_DATA to the folder of the studies' data"
)


@functools.cache
def _all_cases():
    return json.loads((FOLDER / "values.json").read_text())["cases"] if FOLDER.is_dir() else []


def cases(*prefixes, without=()):
    """Parametrise a test's `case` over the target cases whose names start with any of the prefixes."""
    if not FOLDER.is_dir():
        return pytest.mark.parametrize("case", [pytest.param(None, marks=needs_reference)])
    chosen = [
        case
        for case in _all_cases()
        if case["target"]
        and case["name"].startswith(prefixes)
        and not any(w in case["name"] for w in without)
    ]
    assert chosen, f"no reference case starts with {prefixes}"
    return pytest.mark.parametrize("case", chosen, ids=[case["name"] for case in chosen])


@functools.cache
def _read(name):
    return pd.read_csv(FOLDER / "data" / name)


def load(name):
    """A reference data set by its file name."""
    return _read(name).copy()


def study_values():
    """The published and reproduced values of the two tables."""
    return json.loads((Path(os.environ["CAUSALSHRINK_DATA"]) / "expected.json").read_text())


def assert_close(actual, expected, tolerance=1e-8):
    """Agreement relative to the largest expected value."""
    expected = np.asarray(expected, dtype=float)
    np.testing.assert_allclose(
        np.asarray(actual, dtype=float), expected, rtol=0, atol=tolerance * np.abs(expected).max()
    )


def lassopack_options(options):
    """Stata's options as fields of `Plugin.lassopack`."""
    fields = {"robust": "robust", "gamma": "gamma", "corrnum": "start", "maxpsiiter": "max_passes"}
    fields |= {"center": "center_scores", "nclust1": "cluster_correction", "draws": "draws"}
    changes = {field: options[name] for name, field in fields.items() if name in options}
    if "c0" in options:
        changes["first_pass"] = options["c0"] / 1.1
    if options.get("lalt") or options.get("x_dependent"):
        changes["bound"] = "log" if options.get("lalt") else "simulated"
    return changes
