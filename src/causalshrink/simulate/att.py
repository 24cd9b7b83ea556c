"""Designs with a few treated rows, many untreated ones and a known effect on the treated."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import toeplitz

from causalshrink.arrays import Floats, Matrix
from causalshrink.checks import check_choice, check_count, check_number
from causalshrink.runtime import check_size
from causalshrink.simulate.draw import Draw, Seed, correlated_normals, seeded


class Setting(NamedTuple):
    """The numbers of controls, treated rows and columns, the treated's shift, and any variants."""

    controls: int
    treated: int
    p: int
    shift: float
    variants: tuple[str, ...] = ()


ATT_DESIGNS = {
    "random-giftcard": Setting(1000, 50, 50, 0),
    "random-dense": Setting(400, 100, 100, 0),
    "random-hetero": Setting(400, 100, 100, 0, ("sparse", "het")),
    "random-few-treated": Setting(400, 10, 50, 0),
    "random-balanced": Setting(200, 200, 100, 0),
    "random-square": Setting(200, 100, 200, 0),
    "random-wide": Setting(200, 100, 400, 0),
    "conf-giftcard": Setting(1000, 50, 50, 1),
    "conf-mild": Setting(400, 100, 100, 0.4),
    "conf-faint": Setting(400, 100, 100, 0.4, ("low",)),
    "conf-dense": Setting(400, 100, 100, 1),
    "conf-sparse": Setting(400, 100, 100, 1, ("sparse",)),
    "conf-hetero": Setting(400, 100, 100, 1, ("het",)),
    "conf-lowsignal": Setting(400, 100, 100, 1, ("low",)),
    "conf-poor-overlap": Setting(400, 100, 100, 2),
    "conf-hidden": Setting(400, 100, 100, 0, ("hidden",)),
    "conf-square": Setting(200, 100, 200, 1),
    "conf-wide-dense": Setting(200, 100, 400, 1),
    "conf-wide-sparse": Setting(200, 100, 400, 1, ("sparse",)),
    "conf-nonlinear": Setting(400, 100, 20, 1, ("sparse", "quad")),
    "counts-random": Setting(600, 150, 200, 0, ("counts",)),
    "counts-conf": Setting(600, 150, 200, 1, ("counts",)),
}
"""The designs of `treated_and_controls`. Those whose names have "conf" are confounded."""


def treated_and_controls(design: str = "conf-dense", *, random_state: Seed = 0) -> Draw:
    """Correlated normal covariates, an outcome index of unit variance, and treated rows shifted along it.

    The variants have five equal coefficients ("sparse"), a fifth of the signal ("low"), errors and
    effects that vary with the index ("het"), a squared index ("quad"), a common factor that masks
    the confounder ("hidden"), or sparse counts in place of normals ("counts").
    """
    check_choice("design", design, ATT_DESIGNS)
    generator, (n0, n1, p, shift, variants) = seeded(random_state), ATT_DESIGNS[design]
    if "counts" in variants:
        return _purchases(n0, n1, p, 5, shift, generator, binary=False)
    d = np.repeat([0.0, 1.0], [n0, n1])
    noise = generator.standard_normal(len(d))
    if "hidden" in variants:
        coefs, factor = 0.1 * (-1.0) ** np.arange(p), generator.standard_normal(len(d))
        z = generator.standard_normal((len(d), p)) + np.outer(d, coefs)
        return _draw(3 * factor + 0.45 * z @ coefs + noise + d, d, z + factor[:, None])
    covariance = toeplitz(0.5 ** np.arange(p))
    coefs = 1.0 * (np.arange(p) < 5) if "sparse" in variants else generator.standard_normal(p)
    coefs /= np.sqrt(coefs @ covariance @ coefs)
    x = correlated_normals(len(d), p, 0.5, generator) + np.outer(d, shift * covariance @ coefs)
    index = x @ coefs
    signal = np.sqrt(0.2 if "low" in variants else 1) * index + 0.5 * index**2 * ("quad" in variants)
    if "het" in variants:
        return _draw(signal + np.sqrt(0.5 + 0.5 * index**2) * noise + d * (1 + index), d, x, 1 + shift)
    return _draw(signal + noise + d, d, x)


def gift_card(
    controls: int = 20_000,
    treated: int = 500,
    products: int = 2_000,
    *,
    purchases: int = 30,
    targeting: float = 1.0,
    random_state: Seed = 0,
) -> Draw:
    """Customers' spending, a gift card worth 1, and a sparse 0/1 matrix of the products they bought.

    Product j is drawn in proportion to 1/(j + 10), `purchases` times a customer. The card goes to
    customers whose purchases predict about `targeting` standard deviations more spending.
    """
    counts = {"controls": controls, "treated": treated, "products": products, "purchases": purchases}
    n0, n1, p, draws = (check_count(name, value, 2) for name, value in counts.items())
    check_number("targeting", targeting, -10, 10)
    check_size(2 * (n0 + n1) * draws + 4 * p, f"Drawing {n0 + n1:,} customers' purchases", "Use fewer.")
    return _purchases(n0, n1, p, draws, targeting, seeded(random_state), binary=True)


def _purchases(
    n0: int, n1: int, p: int, draws: int, shift: float, generator: np.random.Generator, *, binary: bool
) -> Draw:
    n, chances = n0 + n1, 1 / (np.arange(p) + 10)
    coefs = generator.standard_normal(p)
    coefs -= np.average(coefs, weights=chances)
    coefs /= np.sqrt(draws * np.average(coefs**2, weights=chances))
    bought = np.empty((n, draws), dtype=np.int32)
    for rows, odds in ((bought[:n0], chances), (bought[n0:], chances * np.exp(shift * coefs))):
        for block in np.array_split(rows, len(rows) // 100_000 + 1):
            # Shuffling the totals of each product is much quicker than drawing them one by one.
            totals = generator.multinomial(block.size, odds / odds.sum())
            block[:] = generator.permutation(np.repeat(np.arange(p), totals)).reshape(block.shape)
    bought.sort(axis=1)
    starts = np.arange(0, bought.size + 1, draws, dtype=np.int32 if bought.size < 2**31 else np.int64)
    x = sparse.csr_array((np.ones(bought.size), bought.ravel(), starts), shape=(n, p))
    x.sum_duplicates()
    if binary:
        x.data[:] = 1
    d = np.repeat([0.0, 1.0], [n0, n1])
    return _draw(x @ coefs + generator.standard_normal(n) + d, d, x)


def _draw(y: Floats, d: Floats, x: Matrix, effect: float = 1.0) -> Draw:
    return Draw({"outcome": y, "treatment": d, "controls": x}, effect)
