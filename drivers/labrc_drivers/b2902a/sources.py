"""The ways in which one channel of a B2900 can make its edges on its own timer: as a list, or in pulse mode.

Whole numbers of time are microseconds.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from labrc_drivers.smu.stretch import Floats, Ticks

LINE_POINTS = 250  # of a list in one line; Keysight does not say how long a line may be
MOST_POINTS, MOST_TRIGGERS, LONGEST_TIMER = 2500, 100_000, 10**11
_SHORTEST_PULSE, _LONGEST_PULSE_DELAY = 50, 99_999 * 10**6
_AFTER_A_PULSE = 100  # the least time from the end of a pulse to the next trigger
_SHORT_LIST = 20  # values. Pulse mode takes the place of a longer one, since it is quicker to load


@dataclass(frozen=True)
class Source:
    """What one channel does at each of `count` triggers, which are `period` seconds apart.

    values: the list, which starts over when it is used up.
    pulse:  the delay and the width, in seconds, with which it takes each value in pulse mode; None if it stays there.
    """

    values: tuple[float, ...]
    period: float
    count: int
    pulse: tuple[float, float] | None = None

    @property
    def lines(self) -> int:
        return math.ceil(len(self.values) / LINE_POINTS)

    def reusing(self, loaded: Source) -> Source:
        """The same edges, with the list and the timer that the instrument has already, as far as they serve."""
        compared = min(self.count, len(self.values) + len(loaded.values))  # two periods that agree so far always do
        serves = np.array_equal(np.resize(self.values, compared), np.resize(loaded.values, compared))
        period = loaded.period if self.count == 1 and not self.pulse else self.period
        return replace(self, values=loaded.values if serves else self.values, period=period)


@dataclass(frozen=True)
class Edges:
    """The edges of one channel, which stands at `base` and takes each of its `levels` at one of its `times`.

    may_pulse: it need not stay away from its base after an abort, as pulse mode might not.
    """

    base: float
    times: Ticks
    levels: Floats
    may_pulse: bool

    @classmethod
    def of(cls, base: float, times: Ticks, levels: Floats, *, may_pulse: bool) -> Edges:
        """The edges of these points, leaving out the points that change nothing."""
        moves = np.diff(levels, prepend=base) != 0
        return cls(base, times[moves], levels[moves], may_pulse)

    def sources(self, first: int, shortest: int) -> tuple[Source, ...]:
        """The ways to play it from a `first` trigger, on a timer that counts from `shortest`. The best comes first."""
        if not len(self.times):
            return (Source((self.base,), shortest / 1e6, 1),)
        listed, pulsed = self._as_list(first, shortest), self._as_pulses(first, shortest)
        prefers_pulses = listed and pulsed and len(listed.values) > max(_SHORT_LIST, len(pulsed.values))
        return tuple(filter(None, (pulsed, listed) if prefers_pulses else (listed, pulsed)))

    def trigger_before(self, time: int) -> int | None:
        """If it is an even train of pulses: the last time up to this one at which one of them could have begun."""
        if not self._is_pulsed or len(self.times) < 4:
            return None
        return time - (time - int(self.times[0])) % self._pulse_period

    @property
    def _is_pulsed(self) -> bool:
        if len(self.times) % 2 or not len(self.times) or (self.levels[1::2] != self.base).any():
            return False
        return self.may_pulse and not np.ptp(self.times[1::2] - self.times[::2])

    @property
    def _pulse_period(self) -> int:
        return within_the_timer(int(np.gcd.reduce(np.diff(self.times[::2]))))

    def _as_list(self, first: int, shortest: int) -> Source | None:
        times = self.times - first
        tick = within_the_timer(int(np.gcd.reduce(times)) or shortest)
        if tick < shortest or (count := int(times[-1]) // tick + 1) > MOST_TRIGGERS:
            return None
        points = np.repeat(np.append(self.base, self.levels), np.diff(times // tick, prepend=0, append=count))
        return Source(values, tick / 1e6, count) if (values := _one_period(points)) else None

    def _as_pulses(self, first: int, shortest: int) -> Source | None:
        """The edges in pulse mode, or None if that cannot play them. A trigger with no pulse gets one to the base."""
        if not self._is_pulsed or (width := int(self.times[1] - self.times[0])) < _SHORTEST_PULSE:
            return None
        starts, busy = self.times[::2] - first, width + _AFTER_A_PULSE
        period = self._pulse_period if len(starts) > 1 else max(int(starts[0]) + busy, shortest)
        delay, count = int(starts[0]) % period, int(starts[-1]) // period + 1
        is_timed = max(delay + busy, shortest) <= period <= LONGEST_TIMER and delay <= _LONGEST_PULSE_DELAY
        if not is_timed or count > MOST_TRIGGERS:
            return None
        tops = np.full(count, self.base)
        tops[starts // period] = self.levels[::2]
        values = _one_period(tops)
        return Source(values, period / 1e6, count, (delay / 1e6, width / 1e6)) if values else None


def within_the_timer(period: int) -> int:
    """The longest time that divides this one and that the timer counts to; 1 if there is no useful one."""
    least = -(-period // LONGEST_TIMER)
    return next((period // parts for parts in range(least, least + MOST_POINTS) if period % parts == 0), 1)


def _one_period(values: Floats) -> tuple[float, ...]:
    """The shortest list that gives these values by starting over; empty if a list cannot hold it."""
    data, size = values.tobytes(), values.itemsize
    # A list that saves anything repeats the first half of the values, or as many as the longest list leaves.
    head = data[: size * max(len(values) - MOST_POINTS, (len(values) + 1) // 2)]
    shift = data.find(head, size)
    while shift > 0 and shift % size:
        shift = data.find(head, shift + 1)
    period = shift // size if shift > 0 and data[shift:] == data[:-shift] else len(values)
    return tuple(values[:period].tolist()) if period <= MOST_POINTS else ()
