"""A stretch in the terms of a B2900, whose sources step on one even timer and whose meters read on another.

Whole numbers of time are microseconds.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from labrc import Refused, Schedule
from labrc_drivers.smu import Stretch, Timing, microseconds
from labrc_drivers.smu.stretch import Floats, Ticks

APERTURES = 8e-6, 2.0  # s
LINE_POINTS = 250  # of a list in one line; Keysight does not say how long a line may be
_MOST_POINTS, _MOST_TRIGGERS, _LONGEST_TIMER, _SHORTEST_PULSE = 2500, 100_000, 10**11, 50
_MOST_READINGS, _MOST_LOOKS = 20_000, 2500  # so that fetching them does not hold the next stretch up
_SHORT_LIST = 20  # values. Pulse mode takes the place of a longer one, since it is quicker to load
_AFTER_A_PULSE = 100  # until the next trigger
# From a log of a B2912A's USB traffic, each with its reading back: to fetch and start, a level or a line of a list,
# and a group of other settings.
_QUICK_SECONDS, _LEVEL_SECONDS, _SETTINGS_SECONDS = 0.022, 0.026, 0.008


@dataclass(frozen=True)
class Source:
    """What one channel does at each trigger. The list starts over when it is used up.

    pulse: the delay and the width, in seconds, with which it takes each value in pulse mode; None if it stays there.
    """

    values: tuple[float, ...]
    pulse: tuple[float, float] | None = None


@dataclass(frozen=True)
class Triggers:
    """So many events, `period` seconds apart, from `delay` on."""

    delay: float
    period: float
    count: int


@dataclass(frozen=True)
class Lists:
    """The `details` of a stretch. There is a source for each of the track's driven terminals."""

    sources: tuple[Source, ...]
    steps: Triggers
    readings: Triggers


@dataclass(frozen=True, kw_only=True)
class B2900Timing(Timing):
    def fit(self, stretch: Stretch) -> Stretch | None:
        if not (meter := self._meter(stretch)):
            return None
        played = self._as_list(stretch)
        if not played or max(len(source.values) for source in played[0]) > _SHORT_LIST:
            played = self._as_pulses(stretch) or played
        if not played:
            return None
        delay, period, count = meter
        lists = Lists(*played, Triggers(delay / 1e6, period / 1e6, count))
        reads = delay + period * np.arange(count)
        return replace(stretch, reads=reads, kept=(stretch.reads - delay) // period, details=lists)

    def join_seconds(self, previous: Stretch | None, stretch: Stretch) -> float:
        new: Lists = stretch.details
        lines = [math.ceil(len(source.values) / LINE_POINTS) for source in new.sources]
        if previous is None:
            return sum(_SETTINGS_SECONDS + _LEVEL_SECONDS * count for count in lines)
        old: Lists = previous.details
        levels, settings = int(np.count_nonzero(previous.before != stretch.before)), 0
        for column, (was, now) in enumerate(zip(old.sources, new.sources, strict=True)):
            levels += lines[column] * (was.values != now.values)
            settings += (was.pulse != now.pulse) + (old.steps != new.steps) + (old.readings != new.readings)
            settings += 2 * (previous.limits[column] != stretch.limits[column])
        last_reading = max(int(previous.reads[-1]) + self.conversion - previous.length, 0) / 1e6
        return last_reading + _QUICK_SECONDS + _LEVEL_SECONDS * levels + _SETTINGS_SECONDS * settings

    def _as_list(self, stretch: Stretch) -> tuple[tuple[Source, ...], Triggers] | None:
        moves = (np.diff(stretch.levels, axis=0, prepend=stretch.before[None]) != 0).any(axis=1)
        moves[0] |= not moves.any()
        times, levels, shortest = stretch.times[moves], stretch.levels[moves], microseconds(self.shortest_step)
        tick = _within_the_timer(int(np.gcd.reduce(np.diff(times)))) if len(times) > 1 else shortest
        count = int(times[-1] - times[0]) // tick + 1
        if tick < shortest or count > _MOST_TRIGGERS or times[0] > _LONGEST_TIMER:
            return None
        points = np.repeat(levels, np.diff(times, append=times[-1] + tick) // tick, axis=0)
        lists = [_one_period(column) for column in points.T]
        if not all(lists):
            return None
        return tuple(map(Source, lists)), Triggers(int(times[0]) / 1e6, tick / 1e6, count)

    def _as_pulses(self, stretch: Stretch) -> tuple[tuple[Source, ...], Triggers] | None:
        """Each channel that moves makes one pulse for each trigger, of its own width, from where it stands."""
        trains = {}
        for column, base in enumerate(stretch.before):
            moves = np.diff(stretch.levels[:, column], prepend=base) != 0
            times, levels = stretch.times[moves], stretch.levels[moves, column]
            if len(times) % 2 or (levels[1::2] != base).any():
                return None
            if len(times):
                trains[column] = times[::2], times[1::2] - times[::2], _one_period(levels[::2])
        if not trains:
            return None
        triggers = min((starts for starts, _, _ in trains.values()), key=lambda starts: starts[0])
        sources, busy = [Source((base,)) for base in stretch.before.tolist()], 0
        for column, (starts, widths, tops) in trains.items():
            if len(starts) != len(triggers) or np.ptp(starts - triggers) or np.ptp(widths) or not tops:
                return None
            delay, width = int(starts[0] - triggers[0]), int(widths[0])
            if width < _SHORTEST_PULSE:
                return None
            sources[column], busy = Source(tops, (delay / 1e6, width / 1e6)), max(busy, delay + width + _AFTER_A_PULSE)
        periods = np.diff(triggers) if len(triggers) > 1 else np.array([max(busy, microseconds(self.shortest_step))])
        is_even = not np.ptp(periods) and max(busy, microseconds(self.shortest_step)) <= periods[0]
        if not is_even or max(periods[0], triggers[0]) > _LONGEST_TIMER or len(triggers) > _MOST_TRIGGERS:
            return None
        return tuple(sources), Triggers(int(triggers[0]) / 1e6, int(periods[0]) / 1e6, len(triggers))

    def _meter(self, stretch: Stretch) -> tuple[int, int, int] | None:
        """The delay, period and count of readings that include the stretch's.

        Where they can, they include its looks too, so that leakage and compliance are also seen in the pulses.
        """
        reads, looks = stretch.reads, stretch.looks
        if len(looks) and (meter := self._even(np.union1d(reads, looks), _MOST_LOOKS)):
            return meter
        if not len(reads):  # the meters are started with the sources in any case
            reads = looks[-1:] if len(looks) else np.array([max(stretch.length - self.conversion, 0)])
        return self._even(reads, _MOST_READINGS)

    def _even(self, reads: Ticks, most: int) -> tuple[int, int, int] | None:
        least, delay = max(self.conversion, microseconds(self.shortest_step)), int(reads[0])
        period = _within_the_timer(int(np.gcd.reduce(np.diff(reads)))) if len(reads) > 1 else least
        if delay > _LONGEST_TIMER:
            period = period if len(reads) > 1 else _LONGEST_TIMER
            delay %= period
        count = (int(reads[-1]) - delay) // period + 1
        return (delay, period, count) if period >= least and count <= most else None


def timing_of(track: Schedule, spare: float, shortest_timer: float) -> B2900Timing:
    """A join may have to give each channel that moves a level and a list, and every channel new timers."""
    moving, channels = len(track.moving), len(track.driven)
    settings = 2 * channels + 2 * len(track.compliance)
    join = round(_QUICK_SECONDS + 2 * _LEVEL_SECONDS * moving + _SETTINGS_SECONDS * settings, 6)
    return B2900Timing(
        label="B2900",
        aperture=aperture_of(track),
        spare=spare,
        shortest_step=shortest_timer,
        join=join,
        quick_join=_QUICK_SECONDS,
        one_timer=True,
    )


def aperture_of(track: Schedule) -> float:
    """One for both channels, since they only start together with the same delay."""
    aperture = max([APERTURES[0], *(track.sense[name].integration or 0.0 for name in track.read)])
    if aperture > APERTURES[1]:
        raise Refused(f"A B2900 integrates for at most {APERTURES[1]:g} s, not {aperture:g} s. Choose a shorter time.")
    return aperture


def _within_the_timer(period: int) -> int:
    """The longest time that divides this one and that the timer counts to; 1 if there is no useful one."""
    least = -(-period // _LONGEST_TIMER)
    return next((period // parts for parts in range(least, least + _MOST_POINTS) if period % parts == 0), 1)


def _one_period(values: Floats) -> tuple[float, ...]:
    """The shortest list that gives these values by starting over; empty if a list cannot hold it."""
    data, size = values.tobytes(), values.itemsize
    # A list that saves anything repeats the first half of the values, or as many as the longest list leaves.
    head = data[: size * max(len(values) - _MOST_POINTS, (len(values) + 1) // 2)]
    shift = data.find(head, size)
    while shift > 0 and shift % size:
        shift = data.find(head, shift + 1)
    period = shift // size if shift > 0 and data[shift:] == data[:-shift] else len(values)
    return tuple(values[:period].tolist()) if period <= _MOST_POINTS else ()
