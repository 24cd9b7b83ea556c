"""Following a path on working sets.

Levels are solved a batch at a time on the columns expected to matter. One pass over the design then
checks every other column at every level of the batch.
"""

from abc import ABC, abstractmethod

import numpy as np

from causalshrink.arrays import Floats, Ints, Mask
from causalshrink.runtime import checkpoint, kernel

ALL_AT_ONCE = 120
"""Up to this many columns, the working set is all of them."""

_MIN_ENTRANTS = 150
# Warm starts stay good, and working sets small, while levels fall by no more than this factor.
_LONGEST_STEP = 0.5
_ROUGH = 0.03
_NEAR = 0.88


class Problem(ABC):
    """A penalised problem.

    Attributes
    ----------
    usable : The columns that a fit may use.
    batch : The most levels to solve together.
    first_entry : `entry_levels` where the path starts, which is usually the fit with no penalised column.
    """

    usable: Mask
    batch: int
    first_entry: Floats

    @abstractmethod
    def solve(self, index: Ints, levels: Floats, starts: Floats, tolerances: Floats) -> Floats:
        """The solutions on some columns at the first few of the levels, or all of them; one row a level."""

    @abstractmethod
    def entry_levels(self) -> Floats:
        """At each of the last solutions, the level below which a column that is out must come in.

        It is zero for an unusable column, and infinite for one that belongs in every working set.
        """

    def together(self, levels: Floats) -> int:
        """How many of the levels ahead make the next batch."""
        return int(np.count_nonzero(levels[: self.batch] >= 0.95**self.batch * levels[0]))

    def working_set(self, expected: Floats, levels: Floats, required: Mask) -> Mask:
        """The columns on which to solve a batch, given the entry levels expected at its end."""
        chosen = likely(expected, _NEAR * levels[-1], required) & self.usable
        # Leaving out a few columns saves less than copying the rest and checking them costs.
        return self.usable if self.usable.sum() <= max(1.3 * chosen.sum(), ALL_AT_ONCE) else chosen


def likely(entry: Floats, level: float, required: Mask, room: int = 0) -> Mask:
    """The required columns and the strongest others that enter above `level`: as many again, or `room`."""
    others = np.flatnonzero((entry > level) & ~required)
    most, chosen = max(int(np.count_nonzero(required)), room, _MIN_ENTRANTS), required.copy()
    chosen[others if len(others) <= most else others[np.argpartition(-entry[others], most)[:most]]] = True
    return chosen


def largest_level(problem: Problem) -> float:
    """The smallest level at which every penalised coefficient is zero."""
    return float(np.max(problem.first_entry[np.isfinite(problem.first_entry)], initial=0.0))


def follow(problem: Problem, wanted: Floats, tolerance: float) -> Floats:
    """The coefficients at decreasing levels, one row a level."""
    levels, asked = _with_stepping_stones(wanted, largest_level(problem))
    coefs = follow_from(problem, np.zeros(len(problem.usable)), levels, np.where(asked, tolerance, _ROUGH))
    return coefs if asked.all() else coefs[asked]


def follow_from(problem: Problem, start: Floats, levels: Floats, tolerances: Floats) -> Floats:
    """The coefficients at decreasing levels, of which the first is near enough to `start`."""
    coefs, always = np.zeros((len(levels), len(start))), np.isinf(problem.first_entry)
    coefs[:1] = start
    expected, required = problem.first_entry, always | (start != 0)
    # Levels before `done` are solved, and those from there to `reached` have had a failed attempt.
    done = reached = 0

    def next_batch() -> slice:
        return slice(done, max(done + problem.together(levels[done:]), reached))

    while done < len(levels) and problem.usable.any():
        checkpoint()
        batch = next_batch()
        index = np.flatnonzero(problem.working_set(expected, levels[batch], required))
        starts = _starts(coefs, levels, batch, reached, index)
        solved = problem.solve(index, levels[batch], starts, tolerances[batch])
        coefs[done : max(reached, 1)] = 0
        batch = slice(done, done + len(solved))
        coefs[batch, index if len(index) < len(start) else slice(None)] = solved
        done = reached = batch.stop
        if len(index) == np.count_nonzero(problem.usable):
            required = problem.usable
            continue
        entry = problem.entry_levels()
        accepted, required = _verdict(entry, levels[batch] * (1 + tolerances[batch] + 1e-10), index, solved)
        done, required = batch.start + accepted, required | always
        if done < len(levels):
            expected = _extrapolated(entry, levels[batch], levels[next_batch()][-1])
    return coefs


def _verdict(entry: Floats, limits: Floats, index: Ints, solved: Floats) -> tuple[int, Mask]:
    """How many of a batch's solutions hold on every column, and what the next working set must include."""
    violated, required = entry > limits[:, None], np.zeros(entry.shape[1], dtype=bool)
    violated[:, index] = False
    accepted = int(np.argmax(np.append(violated.any(axis=1), True)))
    if accepted == len(solved):
        required[index] = solved[-1] != 0
        return accepted, required
    # While no level is accepted the set only grows, so the search must end.
    required[index] = solved[accepted:].any(axis=0) if accepted else True
    return accepted, likely(np.where(violated[accepted], entry[accepted], 0.0), 0.0, required, len(index))


@kernel()
def carried(guesses: Floats, solved: Floats, k: int, span: int) -> Floats:
    """Fill and return row k of `solved`: guess k of a batch, corrected by the errors of those before it.

    A guess is off by about as much as the last, plus the rate at which that grew over `span` levels.
    """
    back = max(k - 1 - span, 0)
    rate, out, guess = 1 / max(k - 1 - back, 1), solved[k], guesses[k]
    for j in range(0 if k else len(out)):
        out[j] = guess[j]
    last, last_guess, old, old_guess = solved[k - 1], guesses[k - 1], solved[back], guesses[back]
    for j in range(len(out) if k else 0):
        error = last[j] - last_guess[j]
        value = guess[j] + error + rate * (error - old[j] + old_guess[j])
        out[j] = value if last[j] else 0.0
    return out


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


def _starts(coefs: Floats, levels: Floats, batch: slice, reached: int, index: Ints) -> Floats:
    """Earlier attempts where there are any, and beyond them the path's last direction."""
    # Reading rows that nothing has written to would cost a page fault of its own.
    starts, tried = np.zeros((batch.stop - batch.start, len(index))), coefs[batch.start : max(reached, 1)]
    starts[: len(tried)] = tried.take(index, axis=1)
    if reached:
        last, back = coefs[reached - 1].take(index), max(reached - 3, 0)
        used = np.flatnonzero(last != 0)
        fresh, gap, last = levels[reached : batch.stop], levels[back] - levels[reached - 1], last[used]
        reach = np.minimum((levels[reached - 1] - fresh) / gap, 10) if gap else np.zeros(len(fresh))
        guesses = last + np.outer(reach, last - coefs[back, index[used]])
        starts[reached - batch.start :, used] = guesses * (guesses * last > 0)
    return starts


def _extrapolated(entry: Floats, levels: Floats, level: float) -> Floats:
    back = max(len(levels) - 4, 0)
    if levels[back] == levels[-1]:
        return entry[-1]
    with np.errstate(invalid="ignore"):  # Free columns are infinite, and in every working set anyway.
        return entry[-1] + (entry[-1] - entry[back]) * (level - levels[-1]) / (levels[-1] - levels[back])
