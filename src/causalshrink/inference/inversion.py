"""Confidence sets by inverting a test of y − Db that stays valid when instruments are weak."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalshrink.arrays import Floats, Mask
from causalshrink.inference.sets import ConfidenceSet

_GRID, _ZOOMS, _FOLLOWED = 97, 6, 3
_INSIDE = np.linspace(0, 1, 17)[1:-1]
_LINE, _LINE_ZOOMS = np.linspace(-1, 1, 9), 8
_BATCH_CELLS = 1 << 21


@dataclass(frozen=True, eq=False)
class Responses:
    """[D, y] = basis @ triangle, with orthonormal columns in `basis`.

    Every y − Db is a direction in that basis, and so is b = ±∞. Statistics are smooth functions of
    the direction, whatever the units of the data.
    """

    basis: Floats
    triangle: Floats

    @classmethod
    def of(cls, y: Floats, d: Floats) -> Responses:
        """From the partialled-out outcome and treatments."""
        return cls(*np.linalg.qr(np.column_stack([d, y])))


class Statistic(ABC):
    """A test statistic as a function of the direction of y − Db. `free` counts coefficients minimised out."""

    name: str

    @property
    @abstractmethod
    def signal(self) -> Floats:
        """A quadratic form that is small about where the statistic is; searches start from it."""

    @property
    @abstractmethod
    def cells(self) -> int:
        """The memory that one evaluation takes."""

    @abstractmethod
    def evaluate(self, directions: Floats) -> Floats:
        """The statistic for each row."""

    @abstractmethod
    def critical(self, alpha: float, free: int) -> float:
        """The largest value that is not rejected."""

    @abstractmethod
    def pvalues(self, values: Floats, free: int) -> Floats:
        """The p-value of each value."""

    def __call__(self, directions: Floats) -> Floats:
        rows, step = directions.reshape(-1, directions.shape[-1]), max(_BATCH_CELLS // self.cells, 1)
        values = [self.evaluate(rows[start : start + step]) for start in range(0, len(rows), step)]
        return np.concatenate(values).reshape(directions.shape[:-1])


@dataclass(frozen=True, eq=False)
class RobustTest:
    """Tests of one coefficient at a time; the statistic is minimised over the other coefficients."""

    statistic: Statistic
    triangle: Floats

    @property
    def free(self) -> int:
        """The number of other coefficients."""
        return len(self.triangle) - 2

    @cached_property
    def at_infinity(self) -> float:
        """The statistic of the combination of treatments that the instruments predict least."""
        return float(self._profile(0, np.array([np.pi / 2]))[0])

    @property
    def rank_pvalue(self) -> float:
        """The p-value of the hypothesis that some combination of the treatments is not predicted at all."""
        return float(self.statistic.pvalues(np.array(self.at_infinity), self.free))

    def bounded(self, alpha: float) -> bool:
        """Whether infinite effects are rejected."""
        return self.at_infinity > self.statistic.critical(alpha, self.free)

    def pvalues(self, k: int, values: Floats) -> Floats:
        """The p-value of each hypothesised value of coefficient k."""
        centre, scale = self.units(k)
        return self.statistic.pvalues(self._profile(k, np.arctan2(values - centre, scale)), self.free)

    def confidence_set(self, k: int, alpha: float) -> ConfidenceSet:
        """The values of coefficient k that are not rejected."""
        if (k, alpha) not in self._found:
            critical, (centre, scale) = self.statistic.critical(alpha, self.free), self.units(k)
            angles = _non_positive_arcs(lambda angles: self._profile(k, angles) - critical)
            ends = np.where(
                np.abs(angles) == np.pi / 2, np.copysign(np.inf, angles), centre + scale * np.tan(angles)
            )
            self._found[k, alpha] = [(lower, upper) for lower, upper in ends.tolist()]
        return ConfidenceSet(list(self._found[k, alpha]), alpha, self.statistic.name)

    def units(self, k: int) -> tuple[float, float]:
        """(centre, scale) such that b = centre + scale · tan(angle). The centre is least squares."""
        corner = self._rotations[k][1]
        return float(corner[0, 1] / corner[0, 0]), float(corner[1, 1] / corner[0, 0])

    @cached_property
    def _found(self) -> dict[tuple[int, float], list[tuple[float, float]]]:
        return {}

    @cached_property
    def _rotations(self) -> list[tuple[Floats, Floats]]:
        """For each treatment: axes for the other treatments, then it, then y; and the last two's triangle."""
        count, rotations = self.free + 1, []
        for k in range(count):
            axes, triangle = np.linalg.qr(self.triangle[:, [*np.delete(np.arange(count), k), k, count]])
            signs = np.where(np.diagonal(triangle) < 0, -1.0, 1.0)
            rotations.append((axes * signs, (triangle * signs[:, None])[-2:, -2:]))
        return rotations

    def _profile(self, k: int, angles: Floats) -> Floats:
        axes = self._rotations[k][0]
        own = np.outer(np.cos(angles), axes[:, -1]) - np.outer(np.sin(angles), axes[:, -2])
        if not self.free:
            return self.statistic(own)
        others = np.broadcast_to(axes[:, :-2].T, (len(angles), self.free, len(axes)))
        return _minimum(self.statistic, np.concatenate([own[:, None], others], axis=1))


def _minimum(statistic: Statistic, subspaces: Floats) -> Floats:
    """The least value over each subspace, by line searches along the signal's principal axes."""
    axes = np.linalg.eigh(subspaces @ statistic.signal @ subspaces.mT)[1].mT @ subspaces
    best, each = axes[:, 0], np.arange(len(axes))
    for axis in list(range(1, axes.shape[1])) * (1 if axes.shape[1] == 2 else 3):
        centres = np.zeros(len(axes))
        for zoom in range(_LINE_ZOOMS):
            turns = centres[:, None] + _LINE * (np.pi / 2) / 4**zoom
            tried = np.cos(turns)[..., None] * best[:, None] + np.sin(turns)[..., None] * axes[:, None, axis]
            chosen = np.argmin(statistic(tried), axis=1)
            centres = turns[each, chosen]
        best = tried[each, chosen]
    return statistic(best)


def _non_positive_arcs(function: Callable[[Floats], Floats]) -> Floats:
    """The ranges of angles in [−π/2, π/2] where a function is at most zero, one row a range.

    A grid is refined round each change of sign, and round the turning points that might hide one.
    """
    angles = np.linspace(-np.pi / 2, np.pi / 2, _GRID)
    values = function(angles)
    for _ in range(_ZOOMS):
        turning = _dips(values) | _dips(-values)
        gaps = np.flatnonzero((np.diff(values <= 0)) | turning[:-1] | turning[1:])
        if not len(gaps):
            break
        added = (angles[gaps, None] + np.diff(angles)[gaps, None] * _INSIDE).ravel()
        angles, order = np.unique(np.append(angles, added), return_index=True)
        values = np.append(values, function(added))[order]
    at = np.flatnonzero(np.diff(values <= 0))
    roots = angles[at] + np.diff(angles)[at] * values[at] / (values[at] - values[at + 1])
    return np.concatenate([angles[:1][values[:1] <= 0], roots, angles[-1:][values[-1:] <= 0]]).reshape(-1, 2)


def _dips(values: Floats) -> Mask:
    """The lowest few positive local minima that are steep enough to reach zero between grid points."""
    padded = np.concatenate([values[-2:-1], values, values[1:2]])
    lower, higher = np.minimum(padded[:-2], padded[2:]), np.maximum(padded[:-2], padded[2:])
    found = np.flatnonzero((values > 0) & (values <= lower) & (values < 4 * (higher - values)))
    dips = np.zeros(len(values), dtype=bool)
    dips[found[np.argsort(values[found])[:_FOLLOWED]]] = True
    return dips
