"""Designs with many instruments."""

from dataclasses import dataclass

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.checks import check_choice, check_count
from causalshrink.design.factor import Factor
from causalshrink.design.projection import Projection
from causalshrink.runtime import check_size
from causalshrink.simulate.draw import Draw, Seed, correlated_normals, seeded

_ROWS = 400


@dataclass(frozen=True, kw_only=True)
class InstrumentDesign:
    """How the instruments, controls and errors of a design are drawn.

    Attributes
    ----------
    count, strength : The number of instruments, and the first stage's sum of squares over its error variance.
    relevant : This many leading instruments have equal coefficients; with None all are drawn at random.
    endogeneity : The correlation of the two errors.
    controls : The number of controls besides the intercept.
    cluster_size : Rows in a cluster, which share half the variance of the instruments and errors.
    """

    count: int = 100
    strength: float = 150
    relevant: int | None = None
    endogeneity: float = 0.6
    controls: int = 0
    cluster_size: int = 1


INSTRUMENT_DESIGNS = {
    "dense": InstrumentDesign(),
    "dense-equal": InstrumentDesign(strength=100, relevant=100),
    "sparse": InstrumentDesign(relevant=5),
    "wide": InstrumentDesign(count=600, strength=400),
    "collinear": InstrumentDesign(count=150, strength=100),
    "hetero": InstrumentDesign(),
    "controls": InstrumentDesign(controls=79),
    "cluster": InstrumentDesign(strength=300, cluster_size=5),
    "judges": InstrumentDesign(count=60),
    "few": InstrumentDesign(count=3, strength=30, relevant=3),
    "weak": InstrumentDesign(strength=20),
    "irrelevant": InstrumentDesign(strength=0),
    "weak-endogenous": InstrumentDesign(strength=20, endogeneity=0.95),
    "one-weak": InstrumentDesign(count=1, strength=2, endogeneity=0.95),
    "heavy-tails": InstrumentDesign(),
    "controls-half": InstrumentDesign(controls=159),
    "cluster-fe": InstrumentDesign(cluster_size=2),
    "few-clusters": InstrumentDesign(count=30, strength=300, cluster_size=20),
}


def many_instruments(design: str = "dense", *, treatments: int = 1, random_state: Seed = 0) -> Draw:
    """400 rows with an endogenous treatment whose effect is 1; `INSTRUMENT_DESIGNS` has the settings.

    In "collinear" the instruments have rank 50. In "hetero" a row's instruments and outcome error share
    a scale. In "controls" the controls enter the instruments. "judges" has dummies for 60 judges in 20
    absorbed courts, "heavy-tails" has t₃ errors, and "cluster-fe" absorbs its clusters. Further
    `treatments` have the same effect, and first stages of their own that are as strong.
    """
    check_choice("design", design, INSTRUMENT_DESIGNS)
    settings, generator = INSTRUMENT_DESIGNS[design], seeded(random_state)
    clusters = np.arange(_ROWS) // settings.cluster_size

    def shared(draws: Floats) -> Floats:
        """Mix each row's draw with its cluster's, which is taken from the spare second half."""
        return (
            draws[:_ROWS]
            if settings.cluster_size == 1
            else (draws[:_ROWS] + draws[_ROWS + clusters]) / np.sqrt(2)
        )

    z = shared(correlated_normals(2 * _ROWS, settings.count, 0.5, generator))
    x, spread = generator.standard_normal((_ROWS, settings.controls)), np.ones(_ROWS)
    absorbed: Ints | None = clusters if design == "cluster-fe" else None
    if design == "collinear":
        z = np.hstack([z[:, :50], z[:, :50], z[:, :50] + np.roll(z[:, :50], 1, axis=1)])
    elif design == "hetero":
        spread = np.exp(0.5 * generator.standard_normal(_ROWS))
        z *= spread[:, None]
    elif design == "controls":
        z[:, : settings.controls] += x / 2
    elif design == "judges":
        judges = np.repeat(np.arange(60), [3, 6, 11] * 20)
        z, absorbed = np.eye(60)[judges], judges // 3

    check_size(8 * _ROWS * check_count("treatments", treatments), f"treatments={treatments:,}", "Use fewer.")
    coefs = generator.standard_normal((settings.count, treatments))
    if settings.relevant is not None:
        leading = np.arange(settings.count) < settings.relevant
        coefs *= np.roll(leading, settings.relevant)[:, None]
        coefs[:, 0] = leading
    effects = [] if absorbed is None else [Factor.from_codes("effect", absorbed)]
    index = z @ coefs
    index *= np.sqrt(settings.strength) / np.linalg.norm(
        Projection(_ROWS, None, effects, x).partial(index), axis=0
    )

    shape = (2 * _ROWS, treatments + 1)
    noise = shared(
        generator.standard_t(3, shape) / np.sqrt(3)
        if design == "heavy-tails"
        else generator.standard_normal(shape)
    )
    rho, confounder = settings.endogeneity, x.sum(axis=1) / np.sqrt(settings.controls + 1)
    errors = rho * noise[:, 1:].sum(axis=1) / np.sqrt(treatments) + np.sqrt(1 - rho**2) * noise[:, 0]
    d = index + confounder[:, None] + noise[:, 1:]
    arguments = {
        "outcome": d.sum(axis=1) + confounder + errors * spread / np.sqrt(np.mean(spread**2)),
        "treatment": d[:, 0] if treatments == 1 else d,
        "instruments": z,
        "controls": x if settings.controls else None,
        "absorb": absorbed,
        "cluster": clusters if settings.cluster_size > 1 else None,
    }
    return Draw({role: value for role, value in arguments.items() if value is not None}, 1.0)
