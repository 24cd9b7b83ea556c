"""Work on a design's distinct rows, of which a design of dummies has few."""

import numpy as np
import pandas as pd

from causalshrink.arrays import Floats
from causalshrink.design.base import Design
from causalshrink.design.factor import Factor

# Below this many operations in a dense Gram matrix, using every row is quicker than looking for repeats.
_WORTHWHILE = 1e9


class Repeats:
    """If many of a design's rows repeat, `distinct` has each once and `cells` maps the rows to those."""

    def __init__(self, design: Design) -> None:
        n, p = design.shape
        self.design = self.distinct = design
        self.cells = _equal_rows(design) if n * p * p > _WORTHWHILE else None
        if self.cells is not None:
            self.distinct = design.rows(np.unique(self.cells.codes, return_index=True)[1])

    def gram(self, factors: Floats) -> Floats:
        """X' diag(factors)² X."""
        factors = factors if self.cells is None else np.sqrt(self.cells.sums(factors**2))
        return self.distinct.scale_rows(factors).gram()

    def row_forms(self, matrix: Floats) -> Floats:
        """xᵢ'Cxᵢ for each row and a symmetric C."""
        forms = self.distinct.row_forms(matrix)
        return forms if self.cells is None else forms[self.cells.codes]

    def factor(self, responses: Floats) -> Floats:
        """An R factor of [X, responses] that is right in X's own rows, which is all that `Span` reads."""
        if self.cells is None:
            return self.design.compress(responses)
        root = np.sqrt(self.cells.sizes)
        return self.distinct.scale_rows(root).compress(self.cells.sums(responses) / root[:, None])


def _equal_rows(design: Design) -> Factor | None:
    """Rows grouped by two random projections, in order of appearance; None if few repeat."""
    norms = np.sqrt(np.where(design.sq_norms > 0, design.sq_norms, np.inf))
    keys = design.matmul(np.random.default_rng(0).standard_normal((len(norms), 2)) / norms[:, None])
    codes, distinct = pd.factorize(keys[:, 0] + 1j * keys[:, 1])
    return Factor("row", codes, len(distinct)) if 2 * len(distinct) < len(codes) else None
