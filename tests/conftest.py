import os

import numpy as np
import pandas as pd
import pytest


def pytest_configure(config):
    """Parallel test processes already fill the cores, so each gets one BLAS thread."""
    if getattr(config.option, "numprocesses", None):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    """Where the data are promised, as in CI, a test skipped for want of them is a failure."""
    report = (yield).get_result()
    if report.skipped and os.environ.get("CAUSALSHRINK_NO_SKIPS") and "CAUSALSHRINK" in str(report.longrepr):
        report.outcome, report.longrepr = (
            "failed",
            f"skipped although CAUSALSHRINK_NO_SKIPS is set: {report.longrepr}",
        )


@pytest.fixture
def panel():
    """An unbalanced panel of 40 units in 10 regions, with weights, 12 controls and 3 instruments."""
    rng = np.random.default_rng(7)
    frame = pd.DataFrame({"unit": np.repeat(np.arange(40), 10), "year": np.tile(np.arange(2001, 2011), 40)})
    frame = frame[rng.random(400) < 0.9].reset_index(drop=True)
    n = len(frame)
    frame["region"], frame["sector"] = frame.unit // 4, rng.integers(0, 5, n)
    frame["w"] = rng.uniform(0.5, 2, n)
    x, z = rng.normal(size=(n, 12)), rng.normal(size=(n, 3))
    unit, shock = rng.normal(size=40)[frame.unit], rng.normal(size=n)
    frame[[f"x{j}" for j in range(12)]], frame[["z0", "z1", "z2"]] = x, z
    frame["d"] = 1.5 * x[:, 0] - x[:, 1] + z[:, 0] + z[:, 1] + 0.5 * unit + shock
    frame["d2"] = x[:, 2] + z[:, 2] + 0.3 * frame.d + rng.normal(size=n)
    frame["treated"] = (0.6 * x[:, 0] + rng.normal(size=n) > 0.4).astype(int)
    noise = rng.normal(size=n) * (1 + 0.3 * np.abs(x[:, 3]))
    frame["y"] = 0.5 * frame.d + frame.treated + 2 * x[:, 0] + 2 * x[:, 2] + unit + 0.1 * frame.year + noise
    return frame
