"""Designs with many candidate controls, after Belloni, Chernozhukov and Hansen (2014)."""

import numpy as np
from scipy.linalg import toeplitz

from causalshrink.checks import check_choice, check_count
from causalshrink.runtime import check_size
from causalshrink.simulate.draw import Draw, Seed, correlated_normals, seeded

CONTROL_DESIGNS = {
    "bch": (1.0, 0.618),
    "bch-structural": (1.0, 1.0),
    "bch-strong-d": (2.0, 1.236),
    "bch-weak": (0.5, 0.309),
    "bch-hetero": (1.0, 0.618),
    "underselect": (1.0, 0.5),
}
"""Each design's weight on the confounding index in the treatment and in the outcome."""


def many_controls(design: str = "bch", *, n: int | None = None, p: int = 200, random_state: Seed = 0) -> Draw:
    """A treatment with effect 0.5, confounded by an index of the controls.

    The "bch" designs have 100 rows, correlated controls and coefficients that decay as 1/j².
    "underselect" has 500 rows and ten small, equal coefficients just under the lasso's threshold.
    """
    check_choice("design", design, CONTROL_DESIGNS)
    generator, (in_treatment, in_outcome) = seeded(random_state), CONTROL_DESIGNS[design]
    n = (500 if design == "underselect" else 100) if n is None else check_count("n", n)
    check_size(max(n, check_count("p", p)) * p, f"A design of {n:,} rows and {p:,} controls", "Use fewer.")
    if design == "underselect":
        controls = generator.standard_normal((n, p))
        raw = index = 0.12 * controls[:, :10].sum(axis=1)
    else:
        controls, coefs = correlated_normals(n, p, 0.5, generator), 1 / np.arange(1, p + 1) ** 2
        raw = controls @ coefs
        index = raw / np.sqrt(coefs @ toeplitz(0.5 ** np.arange(p)) @ coefs)

    def noise(spread: np.ndarray) -> np.ndarray:
        scale = np.abs(spread) / np.sqrt(np.mean(spread**2)) if design == "bch-hetero" else 1.0
        return scale * generator.standard_normal(len(index))

    d = in_treatment * index + noise(1 + raw)
    y = 0.5 * d + in_outcome * index + noise(1 + 0.5 * d + raw)
    return Draw({"outcome": y, "treatment": d, "controls": controls}, 0.5)
