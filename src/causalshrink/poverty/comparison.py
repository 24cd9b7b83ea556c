"""Whether each covariate is distributed alike in the survey and the census."""

import numpy as np
import pandas as pd
from scipy import special

from causalshrink.arrays import Floats, Ints
from causalshrink.design.factor import Factor, dummies

# A covariate differs when the gap is both beyond chance, over all covariates, and this many SDs.
_FALSE_ALARMS, _MATERIAL = 0.01, 0.1


class Comparison:
    """Sets each survey household against the census of its own area.

    Which areas were surveyed, and how heavily, then has no bearing on the verdict. The mean is
    compared, and the mean absolute deviation from the survey's mean.

    Parameters
    ----------
    areas : Each survey household's area, by its number in the census.
    clusters : The units that the survey drew independently.
    sizes : The number of census households in each area.
    """

    def __init__(self, values: Floats, weights: Floats, areas: Ints, clusters: Factor, sizes: Ints) -> None:
        self._shares, self._clusters = weights / weights.sum(), clusters
        self._center = values[0] + self._shares @ (values - values[0])
        self._deviations = values - self._center
        surveyed, self._areas = np.unique(areas, return_inverse=True)
        self._sizes = sizes[surveyed]
        # The areas outside the survey share one spare row.
        self._slots = np.full(len(sizes), len(surveyed))
        self._slots[surveyed] = np.arange(len(surveyed))
        self._sums = np.zeros((3, len(surveyed) + 1, values.shape[1]))

    def add(self, values: Floats, areas: Ints) -> None:
        """Take in some census rows."""
        by_area = dummies(self._slots[areas], self._sums.shape[1]).T
        deviations = np.subtract(values, self._center, order="C")
        for sums, each in zip(self._sums, (deviations, np.abs(deviations), deviations**2), strict=True):
            sums += by_area @ each

    def table(self, names: list[str]) -> pd.DataFrame:
        """One row a covariate. The p-value is the smaller of the two tests', doubled."""
        shares, groups = self._shares, self._clusters.levels
        moments = self._sums[:, :-1] / self._sizes[:, None]
        mean, _, square = np.bincount(self._areas, shares) @ moments
        sds = np.sqrt([shares @ self._deviations**2, np.maximum(square - mean**2, 0)])
        pooled = np.sqrt(np.mean(sds**2, axis=0))
        p_values, material = [], []
        for surveyed, counted in ((self._deviations, moments[0]), (np.abs(self._deviations), moments[1])):
            gaps = surveyed - counted[self._areas]
            gap = shares @ gaps
            clustered = np.sum(self._clusters.sums(shares[:, None] * (gaps - gap)) ** 2, axis=0)
            # The census's own variance guards against a rare category that the survey barely met.
            independent = np.bincount(self._areas, shares**2) @ np.maximum(moments[2] - counted**2, 0)
            error = np.sqrt(np.maximum(clustered * groups / (groups - 1), independent))
            statistic = np.abs(gap) / np.maximum(error, np.maximum(1e-6 * pooled, 1e-150))
            p_values.append(np.minimum(4 * special.stdtr(groups - 1, -statistic), 1))
            material.append(np.abs(gap) > _MATERIAL * pooled)
        return pd.DataFrame(
            {
                "survey_mean": self._center,
                "census_mean": self._center + mean,
                "survey_sd": sds[0],
                "census_sd": sds[1],
                "p_value": np.min(p_values, axis=0),
                "differs": np.any((np.array(p_values) < _FALSE_ALARMS / len(names)) & material, axis=0),
            },
            index=pd.Index(names, name="covariate"),
        )
