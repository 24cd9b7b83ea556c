"""Cluster corrections."""

from functools import partial

import numpy as np
import pandas as pd

import causalshrink as cs

DESIGNS = [(10, None), (20, None), (50, None), (20, 3), (50, 3), (50, 6)]
"""The number of clusters, and how many are treated; None for a continuous, cluster-correlated treatment."""


def arguments(clusters, treated, rng):
    """Cluster sizes differ twentyfold, and a third of the error variance is shared within a cluster."""
    group = np.repeat(np.arange(clusters), np.geomspace(4, 80, clusters).astype(int))

    def correlated():
        return rng.standard_normal(len(group)) + np.sqrt(0.5) * rng.standard_normal(clusters)[group]

    d = correlated() if treated is None else np.isin(group, rng.choice(clusters, treated, replace=False))
    x = np.column_stack([correlated(), correlated()])
    return {
        "outcome": x.sum(axis=1) + correlated() * (1 + 0.3 * np.abs(d)),
        "treatment": d,
        "controls": x,
        "cluster": group,
    }


def measure(clusters, treated, seeds):
    """The coverage of each correction's interval for a coefficient of zero."""
    pvalues = []
    for seed in seeds:
        draw = arguments(clusters, treated, np.random.default_rng(seed))
        fits = {kind: cs.ols(**draw, vcov=kind) for kind in ("CR1", "CR2", "CR3")}
        wild = fits["CR1"].wild_bootstrap(draws=399, random_state=seed)
        pvalues.append(
            {kind: fit.pvalues.iloc[0] for kind, fit in fits.items()} | {"Wild bootstrap": wild.pvalue}
        )
    return {
        "Clusters": clusters,
        "Treatment": f"{treated} clusters" if treated else "continuous",
        "Runs": len(seeds),
        **{kind: f"{100 * share:.1f}" for kind, share in (pd.DataFrame(pvalues) > 0.05).mean().items()},
    }


def rows(seeds):
    return {
        f"{size} clusters, {treated} treated": partial(measure, size, treated, seeds)
        for size, treated in DESIGNS
    }
