"""A stretch in the terms of a B2900, where each source steps on an even timer and the meters read on another.

Whole numbers of time are microseconds.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from labrc import Refused, Schedule
from labrc_drivers.b2902a.polarity import Sides
from labrc_drivers.b2902a.sources import LONGEST_TIMER, MOST_TRIGGERS, Edges, Source, within_the_timer
from labrc_drivers.smu import Stretch, Timing, microseconds
from labrc_drivers.smu.stretch import Ticks

APERTURES = 8e-6, 2.0  # s
_MOST_LOOKS = 2500  # in a stretch whose readings are fetched at its end, so that they do not hold the next one up
_LONGEST_LEAD = 0.1  # s
_PERIODS_TRIED, _PHASES_TRIED = 400, 8  # for readings at uneven intervals
# From a log of a B2912A's USB traffic, each with its reading back: to fetch and start, a level or a line of a list,
# and a group of other settings.
_QUICK_SECONDS, _LEVEL_SECONDS, _SETTINGS_SECONDS = 0.022, 0.024, 0.004
_RESTART_SECONDS = 0.008  # to stop, fetch and start in one message
_ROOM_FOR_A_LEVEL, _ROOM_FOR_SETTINGS = 0.026, 0.008  # s, that a step needs to be sure of hiding a level or a group

Options = tuple[tuple[Source, ...], ...]  # for each channel, the ways in which it can play a stretch


@dataclass(frozen=True)
class Triggers:
    """A series of `count` events, `period` seconds apart, of which the first comes after `delay` seconds."""

    delay: float
    period: float
    count: int


@dataclass(frozen=True)
class Lists:
    """The `details` of a stretch. There is a source for each of the track's driven terminals.

    delay: the seconds until their first trigger. They share it, since only then do they start together.
    sides: the compliances of the two polarities of the only source, if it has one for each.
    """

    sources: tuple[Source, ...]
    delay: float
    readings: Triggers
    sides: Sides | None
    options: Options = field(compare=False, default=())


@dataclass(frozen=True, kw_only=True)
class B2900Timing(Timing):
    """What a B2900 can play from one start, and how long that takes.

    longest_lead: how long before a stretch its timers may be started, so that pulse mode can play it.
    settle:       how long after its step's edge a reading may begin.
    is_watched:   a terminal has a trip, so that the steps that are not read should be looked at.
    sides:        for the `Lists`.
    """

    longest_lead: float
    settle: float
    is_watched: bool
    sides: Sides | None = None

    def fit(self, stretch: Stretch) -> Stretch | None:
        if not (meter := self._meter(stretch)) or not (played := self._sources(stretch)):
            return None
        (delay, period, count), (first, options) = meter, played
        lead, sources = max(-first, 0), tuple(each[0] for each in options)
        readings = Triggers((delay + lead) / 1e6, period / 1e6, count)
        lists = Lists(sources, (first + lead) / 1e6, readings, self.sides, options)
        reads = delay + period * np.arange(count)
        return replace(stretch, reads=reads, kept=(stretch.reads - delay) // period, lead=lead, details=lists)

    def fit_reading_early(self, stretch: Stretch) -> Stretch | None:
        """Fit a stretch by moving its readings earlier, onto an even timer.

        Of the even timers that take a reading within each step that is read, it chooses the one that is least early.
        """
        if len(reads := stretch.reads) < 2:
            return None
        edges = stretch.times[stretch.times.searchsorted(reads, "right") - 1]
        slack = np.maximum(reads - edges - microseconds(self.settle), 0)
        least, span = max(self.conversion, microseconds(self.shortest_step)), int(reads[-1] - reads[0])
        shortest, mean = max(least, span // (MOST_TRIGGERS - 1) + 1), span // (len(reads) - 1)
        periods = np.unique(np.geomspace(shortest, max(mean, shortest), _PERIODS_TRIED).round().astype(np.int64))
        tightest, best = int(slack.argmin()), None
        for phase in np.unique(np.linspace(0, slack[tightest], _PHASES_TRIED).astype(np.int64)):
            for period in periods:
                early = (reads - reads[tightest] + phase) % period
                if (early <= slack).all() and (best is None or early.max() < best.max()):
                    best = early
        if best is None:
            return None
        return self.fit(replace(stretch, reads=reads - best, looks=stretch.looks[:0], early=int(best.max())))

    def following(self, previous: Stretch, stretch: Stretch) -> Stretch:
        old: Lists = previous.details
        new: Lists = stretch.details
        sources = tuple(
            min((option.reusing(loaded) for option in options), key=partial(_loading_seconds, loaded))
            for loaded, options in zip(old.sources, new.options, strict=True)
        )
        return stretch if sources == new.sources else replace(stretch, details=replace(new, sources=sources))

    def join_seconds(self, previous: Stretch | None, stretch: Stretch) -> float:
        new: Lists = stretch.details
        if previous is None:
            return stretch.lead / 1e6 + sum(3 * _SETTINGS_SECONDS + _LEVEL_SECONDS * each.lines for each in new.sources)
        old: Lists = previous.details
        levels = int(np.count_nonzero(previous.before != stretch.before))
        settings = len(new.sources) * ((old.delay != new.delay) + (old.readings != new.readings)) / 2
        settings += 4 * sum(was != now for was, now in zip(previous.limits, stretch.limits, strict=True))
        waiting = (max(int(previous.reads[-1]) + self.conversion - previous.length, 0) + stretch.lead) / 1e6
        loading = sum(map(_loading_seconds, old.sources, new.sources))
        return waiting + _QUICK_SECONDS + loading + _LEVEL_SECONDS * levels + _SETTINGS_SECONDS * settings

    def _sources(self, stretch: Stretch) -> tuple[int, Options] | None:
        """The time of the sources' first trigger, and the ways in which each can play the stretch; None if one cannot.

        The trigger comes at the first edge, unless an earlier one saves time.

        A pulse has to end before its channel's next trigger, so a train may need its triggers in step with it.
        """
        times, levels = stretch.times, stretch.levels
        if stretch.backstop:
            times, levels = np.append(times, stretch.backstop[0]), np.vstack([levels, stretch.backstop[1]])
        channels = [
            Edges.of(base, times, levels[:, column], may_pulse=not stretch.backstop or levels[-2, column] == base)
            for column, base in enumerate(stretch.before.tolist())
        ]
        edge, shortest = min((int(c.times[0]) for c in channels if len(c.times)), default=0), self.shortest_step
        best: tuple[float, int, Options] | None = None
        for first in dict.fromkeys([edge, *(channel.trigger_before(edge) for channel in channels)]):
            if first is None or not -microseconds(self.longest_lead) <= first <= LONGEST_TIMER:
                continue
            if all(options := tuple(channel.sources(first, microseconds(shortest)) for channel in channels)):
                seconds = max(-first, 0) / 1e6 + _LEVEL_SECONDS * sum(each[0].lines for each in options)
                best = (seconds, first, options) if not best or seconds < best[0] else best
                if seconds <= _LEVEL_SECONDS * len(channels):
                    break
        return best[1:] if best else None

    def _meter(self, stretch: Stretch) -> tuple[int, int, int] | None:
        """The delay, period and count of readings that include the stretch's.

        Where they can, they include its looks too, so that leakage and compliance are also seen in the pulses.
        """
        reads, looks = stretch.reads, stretch.looks
        if len(looks) and (meter := self._even_timer(np.union1d(reads, looks))):
            if meter[2] <= (MOST_TRIGGERS if self.streams else _MOST_LOOKS):
                return meter
            if self.streams and self.is_watched and len(reads) and meter[1] * _MOST_LOOKS >= 1e6:
                return None  # a shorter stretch can look, and a trip must not go unseen for the sake of fewer joins
        if not len(reads):  # the meters are started with the sources in any case
            reads = looks[-1:] if len(looks) else np.array([max(stretch.length - self.conversion, 0)])
        return meter if (meter := self._even_timer(reads)) and meter[2] <= MOST_TRIGGERS else None

    def _even_timer(self, reads: Ticks) -> tuple[int, int, int] | None:
        """The delay, period and count of an even timer that includes these readings, or None if that is too fast."""
        least, delay = max(self.conversion, microseconds(self.shortest_step)), int(reads[0])
        period = within_the_timer(int(np.gcd.reduce(np.diff(reads)))) if len(reads) > 1 else least
        if delay + microseconds(self.longest_lead) > LONGEST_TIMER:
            period = period if len(reads) > 1 else LONGEST_TIMER // 2
            delay %= period
        return (delay, period, (int(reads[-1]) - delay) // period + 1) if period >= least else None


def timing_of(track: Schedule, spare: float, shortest_timer: float) -> B2900Timing:
    """The times that a B2900 needs for this track.

    A join may have to give each channel that moves a level and a list, and every channel new timers.
    """
    moving, channels = len(track.moving), len(track.driven)
    settings = 2 * channels + 2 * len(track.compliance)
    join = round(_QUICK_SECONDS + 2 * _ROOM_FOR_A_LEVEL * moving + _ROOM_FOR_SETTINGS * settings, 6)
    return B2900Timing(
        label="B2900",
        aperture=aperture_of(track),
        spare=spare,
        shortest_step=shortest_timer,
        join=join,
        quick_join=_QUICK_SECONDS,
        restart=_RESTART_SECONDS,
        one_timer=True,
        longest_lead=0.0 if track.guard else _LONGEST_LEAD,
        settle=track.guard + max((track.sense[name].settle or 0.0 for name in track.read), default=0.0),
        is_watched=bool(track.watched),
    )


def aperture_of(track: Schedule) -> float:
    """The integration time for this track, in seconds.

    It is the same for both channels, since they only start together with the same delay.
    """
    aperture = max([APERTURES[0], *(track.sense[name].integration or 0.0 for name in track.read)])
    if aperture > APERTURES[1]:
        raise Refused(f"A B2900 integrates for at most {APERTURES[1]:g} s, not {aperture:g} s. Choose a shorter time.")
    return aperture


def _loading_seconds(loaded: Source, source: Source) -> float:
    settings = (
        2 * (loaded.pulse != source.pulse) + (loaded.period != source.period) + (loaded.count != source.count) / 4
    )
    return _LEVEL_SECONDS * source.lines * (loaded.values != source.values) + _SETTINGS_SECONDS * settings
