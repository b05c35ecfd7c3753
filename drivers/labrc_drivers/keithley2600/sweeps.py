"""A stretch as a sweep of the trigger model, with a delay list for its steps and another for its readings.

A list that is used up starts over, so only one period of each is loaded. Whole numbers of time are microseconds.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc_drivers.smu import Stretch, Timing, microseconds

MOST_VALUES = 2000  # in a list. Keithley states no limit
MOST_READINGS = 50_000  # in a buffer that also keeps time stamps and source values
_MOST_PASSES, _LONGEST = 1_000_000, 10**11
_SHORTEST_DELAY, _SHORTEST_LISTED_DELAY = 10, 50
# Keithley states no times for its commands, so these are the emulator's: for a value of a list, for a reading that is
# fetched, and for the further commands at the two ends of a shot.
_VALUE_SECONDS, _READING_SECONDS, _SHOT_SECONDS = 6e-5, 5e-5, 0.004
_UNFETCHED_SECONDS = 0.25  # readings are fetched as they come, so only those of this last part are left at the end


@dataclass(frozen=True)
class Sweep:
    """The lists that make the instrument play one stretch.

    levels:     one period of the levels, for each driven terminal.
    passes:     how many levels each source takes.
    steps:      one period of the seconds from each level to the next, of which there are `step_count`.
    holds_last: the last pass lasts for a step too, so that readings can be taken in it.
    returns:    after that the outputs go back to where they were before the sweep.
    intervals:  one period of the seconds from each reading to the next. The first starts after `first_reading`.
    """

    levels: tuple[tuple[float, ...], ...]
    passes: int
    steps: tuple[float, ...]
    holds_last: bool
    returns: bool
    first_reading: float
    intervals: tuple[float, ...]

    @property
    def step_count(self) -> int:
        return self.passes - (not self.holds_last)

    @property
    def lists(self) -> tuple[tuple[float, ...], ...]:
        return *self.levels, self.steps, self.intervals


@dataclass(frozen=True, kw_only=True)
class SweepTiming(Timing):
    """What a 2600B can play as one sweep, and how long that takes.

    auto_range: a measuring range is automatic. The meters then cannot run beside the sources, and a sweep reads once
                in every pass or never.
    """

    auto_range: bool
    settle: float

    def fit(self, stretch: Stretch) -> Stretch | None:
        """The stretch with its `Sweep` and any further readings, or None if one sweep cannot play it."""
        ends_on_edge = stretch.lengths[-1] == 0
        returns = bool(ends_on_edge and len(stretch.times) > 1 and (stretch.levels[-1] == stretch.before).all())
        sweep = replace(stretch, levels=stretch.levels[:-1], times=stretch.times[:-1]) if returns else stretch
        if not self.auto_range:
            reads = np.union1d(stretch.reads, stretch.looks)
        elif not len(reads := stretch.reads):
            pass
        elif every_pass := self._with_one_reading_in_each_point(sweep):
            sweep, reads = every_pass, every_pass.reads
        else:
            return None
        if len(reads) > MOST_READINGS or len(sweep.times) > _MOST_PASSES or sweep.length > _LONGEST:
            return None
        holds_last = bool(sweep.lengths[-1])
        steps = sweep.lengths if holds_last else sweep.lengths[:-1]
        details = Sweep(
            levels=tuple(_one_period(column) for column in sweep.levels.T),
            passes=len(sweep.times),
            steps=_one_period(np.maximum(steps, _SHORTEST_LISTED_DELAY) / 1e6),
            holds_last=holds_last,
            returns=returns,
            first_reading=max(int(reads[:1].sum()), _SHORTEST_DELAY) / 1e6,
            intervals=_one_period(np.diff(reads) / 1e6),
        )
        if max(map(len, details.lists)) > MOST_VALUES:
            return None
        kept = reads.searchsorted(stretch.reads[stretch.kept])
        return replace(stretch, length=sweep.length, reads=reads, kept=kept, details=details)

    def join_seconds(self, previous: Stretch | None, stretch: Stretch) -> float:
        new: Sweep = stretch.details
        if previous is None:
            return self.quick_join + _SHOT_SECONDS + _VALUE_SECONDS * sum(map(len, new.lists))
        values = sum(len(own) for own, old in zip(new.lists, previous.details.lists, strict=True) if own != old)
        unfetched = np.count_nonzero(previous.reads > previous.length - microseconds(_UNFETCHED_SECONDS)) / 2
        return float(self.quick_join + _VALUE_SECONDS * values + _READING_SECONDS * unfetched)

    def _with_one_reading_in_each_point(self, stretch: Stretch) -> Stretch | None:
        """The stretch with exactly one reading in each point, or None if a point is too short to be read.

        A point with several readings is split, and one with none is read at its end.
        """
        reads, least = stretch.reads, microseconds(self.settle) + self.conversion
        points = stretch.times.searchsorted(reads, "right")
        times = np.union1d(stretch.times, reads[:-1][points[1:] == points[:-1]] + self.conversion)
        length = stretch.length + (0 if stretch.lengths[-1] else least)
        ends, unread = np.append(times[1:], length), np.ones(len(times), bool)
        unread[times.searchsorted(reads, "right") - 1] = False
        if ((ends - times)[unread] < least).any():
            return None
        levels = stretch.levels[stretch.times.searchsorted(times, "right") - 1]
        reads = np.union1d(reads, ends[unread] - self.conversion)
        return replace(stretch, levels=levels, times=times, length=length, reads=reads)


def _one_period(values: NDArray[Any]) -> tuple[float, ...]:
    """The shortest start of these values that gives them all when it is repeated.

    If no list can hold that, the result is longer than `MOST_VALUES`, by which the caller can tell.
    """
    head = values[: 2 * MOST_VALUES]
    text = "".join(map(chr, np.unique(head, return_inverse=True)[1].tolist()))
    period = text.find(text[: max(len(text) // 2, 1)], 1)
    repeats = period > 0 and (values[period:] == values[:-period]).all()
    return tuple(values[: period if repeats else MOST_VALUES + 1].tolist())
