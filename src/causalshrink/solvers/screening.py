"""Following a path on working sets, for losses and penalties other than the lasso's.

Levels are solved a batch at a time on the columns expected to matter. One pass over the design then
checks every other column at every level of the batch.
"""

from __future__ import annotations

from typing import Protocol

import numpy as np

from causalshrink.arrays import Floats, Ints, Mask
from causalshrink.runtime import checkpoint, kernel

ALL_AT_ONCE = 120
"""Up to this many columns, the working set is all of them."""

_MIN_ENTRANTS = 100
# Warm starts stay good, and working sets small, while levels fall by no more than this factor.
_LONGEST_STEP = 0.5
_ROUGH = 0.03
_NEAR = 0.88


class Problem(Protocol):
    """A penalised problem.

    Attributes
    ----------
    usable : The columns that a fit may use.
    batch : The most levels to solve together.
    first_entry : `entry_levels` at the fit with no penalised column.
    """

    usable: Mask
    batch: int
    first_entry: Floats

    def solve(self, index: Ints, levels: Floats, starts: Floats, tolerances: Floats) -> Floats:
        """The solutions on some columns at the first few of the levels, or all of them; one row a level."""

    def entry_levels(self) -> Floats:
        """At each of the last solutions, the level below which a column that is out must come in.

        It is infinite for a free column and zero for an unusable one.
        """

    def whole(self, chosen: Mask) -> Mask:
        """The chosen columns and any that can only be solved together with them."""


def largest_level(problem: Problem) -> float:
    """The smallest level at which every penalised coefficient is zero."""
    return float(np.max(problem.first_entry[np.isfinite(problem.first_entry)], initial=0.0))


def follow(problem: Problem, wanted: Floats, tolerance: float) -> Floats:
    """The coefficients at decreasing levels, one row a level."""
    levels, asked = _with_stepping_stones(wanted, largest_level(problem))
    tolerances = np.where(asked, tolerance, _ROUGH)
    coefs = np.zeros((len(levels), len(problem.usable)))
    expected, required = problem.first_entry, np.isinf(problem.first_entry)
    done = reached = 0
    while done < len(levels) and problem.usable.any():
        checkpoint()
        batch = slice(done, max(_batch_end(levels, done, problem.batch), reached))
        index = _working_set(problem, expected, levels[batch][-1], required)
        starts = _starts(coefs, levels, batch, reached, index)
        solved = problem.solve(index, levels[batch], starts, tolerances[batch])
        batch = slice(done, done + len(solved))
        coefs[batch] = 0
        coefs[batch, index] = solved
        done = reached = batch.stop
        required = coefs[batch].any(axis=0) | np.isinf(problem.first_entry)
        if len(index) == problem.usable.sum():
            required = problem.usable.copy()
            continue
        entry = problem.entry_levels()
        violated = entry > (levels[batch] * (1 + tolerances[batch] + 1e-10))[:, None]
        violated[:, index] = False
        if violated.any():
            done = batch.start + int(np.argmax(violated.any(axis=1)))
            # While no level is accepted the set only grows, so the search must end.
            required[index] |= done == batch.start
            required[_strongest(entry[done - batch.start], violated[done - batch.start], len(index))] = True
        ahead = levels[max(_batch_end(levels, min(done, len(levels) - 1), problem.batch), reached) - 1]
        expected = _extrapolated(entry, levels[batch], ahead)
    return coefs if asked.all() else coefs[asked]


def padded(n: int) -> int:
    """A length to pad swept columns to. A vectorised loop is slow on what its whole steps leave over."""
    return n + -n % 32


@kernel()
def carried(guesses: Floats, solved: Floats, k: int) -> Floats:
    """Fill and return row k of `solved`: guess k of a batch, corrected by the errors of those before it.

    A guess is off by about as much as the last, plus the rate at which that was growing.
    """
    back = max(k - 2, 0)
    for j in range(solved.shape[1]):
        solved[k, j] = guesses[k, j]
        if k:
            error = 2 * (solved[k - 1, j] - guesses[k - 1, j]) - (solved[back, j] - guesses[back, j])
            solved[k, j] = guesses[k, j] + error if solved[k - 1, j] else 0.0
    return solved[k]


def _with_stepping_stones(wanted: Floats, top: float) -> tuple[Floats, Mask]:
    if np.all(wanted >= _LONGEST_STEP * np.append(top, wanted)[:-1]):
        return wanted, np.ones(len(wanted), dtype=bool)
    levels, asked = list[float](), list[bool]()
    for level in wanted:
        while level > 0 and top * _LONGEST_STEP > max(level, 1e-6 * top) and len(levels) < len(wanted) + 20:
            top *= _LONGEST_STEP
            levels.append(top)
            asked.append(False)
        top = min(top, level)
        levels.append(level)
        asked.append(True)
    return np.array(levels), np.array(asked)


def _batch_end(levels: Floats, start: int, size: int) -> int:
    return start + int(np.count_nonzero(levels[start : start + size] >= 0.95**size * levels[start]))


def _working_set(problem: Problem, expected: Floats, level: float, required: Mask) -> Ints:
    chosen = required.copy()
    chosen[_strongest(expected, ~required & (expected > _NEAR * level), int(required.sum()))] = True
    chosen = problem.whole(chosen) & problem.usable
    # Leaving out a few columns saves less than copying the rest and checking them costs.
    few = problem.usable.sum() <= max(1.3 * chosen.sum(), ALL_AT_ONCE)
    return np.flatnonzero(problem.usable if few else chosen)


def _strongest(entry: Floats, among: Mask, most: int) -> Ints:
    index, most = np.flatnonzero(among), max(most, _MIN_ENTRANTS)
    return index if len(index) <= most else index[np.argpartition(-entry[index], most)[:most]]


def _starts(coefs: Floats, levels: Floats, batch: slice, reached: int, index: Ints) -> Floats:
    """Earlier attempts where there are any, and beyond them the path's last direction."""
    starts = coefs[batch].take(index, axis=1)
    if reached:
        last, back = coefs[reached - 1, index], max(reached - 3, 0)
        fresh, gap = levels[reached : batch.stop], levels[back] - levels[reached - 1]
        reach = np.minimum((levels[reached - 1] - fresh) / gap, 10) if gap else np.zeros(len(fresh))
        guesses = last + np.outer(reach, last - coefs[back, index])
        starts[reached - batch.start :] = np.where(guesses * last > 0, guesses, 0.0)
    return starts


def _extrapolated(entry: Floats, levels: Floats, level: float) -> Floats:
    back = max(len(levels) - 4, 0)
    if levels[back] == levels[-1]:
        return entry[-1]
    with np.errstate(invalid="ignore"):  # Free columns are infinite, and in every working set anyway.
        return entry[-1] + (entry[-1] - entry[back]) * (level - levels[-1]) / (levels[-1] - levels[back])
