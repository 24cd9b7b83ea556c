"""Results with chosen numbers and awkward names, for the tests of tables and plots."""

import math
from dataclasses import dataclass

import numpy as np

import causalshrink as cs
from causalshrink.inference.sets import ConfidenceSet
from causalshrink.results.records import SampleInfo

HOSTILE = [
    r"a_b % & $x$ # ^ \ {c} ~",
    "[bracket] first",
    "*star* first",
    '<b>x</b> | "y" --z',
    "=SUM(A1)",
    "@cmd",
    "-2+3",
    "βΔ² café Łódź ą ≤ 5",
    "收入 доход",
    "two\nlines\x07",
]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Weak(cs.Result):
    """A result whose first coefficient the data do not bound."""

    def unbounded_sets(self, alpha=0.05):
        return {self.names[0]: ConfidenceSet([(-math.inf, -1.25), (2.5, math.inf)], alpha, "Anderson–Rubin")}


def made(coefficients, *, kind=cs.Result, df=math.inf, nobs=600, sample=None, **fields):
    """A result from {name: (estimate, standard error)}."""
    estimates, errors = np.array(list(coefficients.values()), dtype=float).T
    defaults = {"method": "OLS", "outcome": "y", "vcov_type": "HC3", "vcov_description": "robust (HC3)"}
    return kind(
        names=tuple(coefficients),
        _estimates=estimates,
        _covariance=np.diag(errors**2),
        _df=np.full(len(errors), df),
        sample=SampleInfo(nobs=nobs, **(sample or {})),
        **defaults | fields,
    )
