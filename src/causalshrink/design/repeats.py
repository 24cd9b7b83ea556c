"""Least squares on a design with few distinct rows, as designs of dummies have."""

import numpy as np
import pandas as pd

from causalshrink.arrays import Floats
from causalshrink.design.base import Design
from causalshrink.design.factor import Factor

# Below this many operations, factorising every row is quicker than looking for repeats.
_WORTHWHILE = 1e9


def regression_factor(design: Design, responses: Floats) -> Floats:
    """An R factor of [design, responses] that is right in the design's rows, which is all `Span` reads."""
    n, p = design.shape
    cells = _equal_rows(design) if n * p * p > _WORTHWHILE else None
    if cells is None:
        return design.compress(responses)[0]
    root = np.sqrt(cells.sizes)
    firsts = np.unique(cells.codes, return_index=True)[1]
    return design.rows(firsts).scale_rows(root).compress(cells.sums(responses) / root[:, None])[0]


def _equal_rows(design: Design) -> Factor | None:
    """Rows grouped by two random projections, in order of appearance; None if few repeat."""
    norms = np.sqrt(np.where(design.sq_norms > 0, design.sq_norms, np.inf))
    keys = design.matmul(np.random.default_rng(0).standard_normal((len(norms), 2)) / norms[:, None])
    codes, distinct = pd.factorize(keys[:, 0] + 1j * keys[:, 1])
    return Factor("row", codes, len(distinct)) if 2 * len(distinct) < len(codes) else None
