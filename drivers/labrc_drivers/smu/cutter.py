"""Cutting a timeline into stretches that an instrument can play by itself. Whole numbers of time are microseconds."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np

from labrc import Refused
from labrc_drivers.smu.joins import WAITING_SECONDS, Join, limits_of
from labrc_drivers.smu.stretch import Stretch, Timing, microseconds
from labrc_drivers.smu.timeline import EDGE, READ, Timeline

REMEMBERED = 256  # how many fitted stretches a cache keeps
_GRACE, _STEADY_GRACE = 3.0, 30.0  # s, for which a backstop waits for the PC, if the shot allows that long
_FEWEST_PLACES = 2  # a stretch has to pass so many places for a join before it shows its pattern
_FEWEST_EVENTS, _SHRINK = 64, 0.75  # the first try at a stretch, and how the next is made smaller


@dataclass(frozen=True, slots=True)
class Entry:
    """A stretch at its place in a shot.

    join:   what comes before it; None for the first.
    begins: its start in the shot, in seconds, if no join lengthens that.
    """

    stretch: Stretch
    join: Join | None
    begins: float

    def room_after(self, previous: Entry) -> float:
        """The seconds that its join can take without lengthening the shot."""
        return self.begins - previous.begins - previous.stretch.seconds


@dataclass(frozen=True)
class Plan:
    """The `details` of a source-measure unit's program.

    added: for each entry but the first, the seconds that its join takes beyond the room in its step.
    """

    timing: Timing
    entries: list[Entry]
    added: list[float]


def cut(line: Timeline) -> list[Entry]:
    """Cut a timeline into stretches, each with its place in the shot.

    The first join of a train may need new lists, and is then best made in the step before the first pulse.
    """
    lead_in = line.has_lead_in and _lengthened(line, 2, lead_in=False) == [True]
    return list(Cutter(line).entries(lead_in=lead_in and _lengthened(line, 3, lead_in=True)[1:] == [False]))


def _lengthened(line: Timeline, count: int, *, lead_in: bool) -> list[bool]:
    """For the joins between the first few stretches, whether each takes longer than its step allows."""
    entries = islice(Cutter(line).entries(lead_in=lead_in), count)
    return [line.timing.join_seconds(a.stretch, b.stretch) > b.room_after(a) for a, b in pairwise(entries)]


class Cutter:
    """Makes each stretch as long as the instrument and the waiting readings allow, and ends it where that harms least.

    The search for a stretch's end starts from the size of the one before, so the work grows only as the track does.
    """

    def __init__(self, timeline: Timeline) -> None:
        self.line, self.track, self.timing = timeline, timeline.track, timeline.timing
        self._reads, self._places = np.flatnonzero(timeline.kinds == READ), np.flatnonzero(timeline.harm < np.inf)
        self._fitted: dict[tuple[object, ...], Stretch | None] = {}
        self._adapted: dict[tuple[object, Stretch], Stretch] = {}
        # Of the stretch that is being cut: its first event, its start, and the state in which it finds the outputs.
        self._first, self._begin, self._before = 0, 0, self.track.start
        self._limits: tuple[float, ...] = tuple(limits_of(self.track)[0].tolist())

    def entries(self, *, lead_in: bool) -> Iterator[Entry]:
        """The stretches of the timeline, in order. With `lead_in`, the first stretch is only the first edge."""
        line, join, size, previous, room = self.line, None, 0, None, 0.0
        for wanted in sorted({*line.wanted, *[0] * lead_in, len(line.rows) - 1}):
            while self._first <= wanted:
                last, stretch = self._longest(wanted, max(size, _FEWEST_EVENTS))
                if previous:
                    last, stretch = self._adapted_to_follow(previous, room, last, stretch)
                yield Entry(previous := stretch, join, self._begin / 1e6)
                if last == len(line.rows) - 1:
                    return
                join, size = line.join_at(last), 2 * (last + 1 - self._first)
                self._first, self._begin, self._before = last + 1, int(line.resumes[last]), stretch.levels[-1]
                self._limits, room = join.limits or self._limits, (self._begin - int(line.stops[last])) / 1e6

    def _adapted_to_follow(self, previous: Stretch, room: float, last: int, stretch: Stretch) -> tuple[int, Stretch]:
        """Adapt a stretch that ends at event `last` to follow the `previous` one. Gives its last event and itself.

        If loading this stretch needs more than the `room`, it ends where the lists that are loaded stop serving.

        The next one then begins with the new pattern, and so a change of pattern holds a train up only once.
        """
        line, timing = self.line, self.timing

        def hidden(event: int) -> Stretch | None:
            short = self._fit(event)
            short = short and self._following(previous, short)
            return short if short and timing.join_seconds(previous, short) <= room else None

        stretch = self._following(previous, stretch)
        if not timing.quick_join <= room < timing.join or timing.join_seconds(previous, stretch) <= room:
            return last, stretch
        places = self._first + np.flatnonzero(line.harm[self._first : last] <= line.harm[self._first - 1])
        places = places[_FEWEST_PLACES:]
        if len(places) and hidden(int(places[0])):
            place = int(places[max(bisect_left(places, True, key=lambda event: not hidden(int(event))) - 1, 0)])
            if short := hidden(place):
                return place, short
        return last, stretch

    def _following(self, previous: Stretch, stretch: Stretch) -> Stretch:
        """`Timing.following`, cached: a train repeats the same few pairs, which then share their stretches."""
        if (key := (previous.details, stretch)) not in self._adapted:
            if len(self._adapted) >= REMEMBERED:
                self._adapted.clear()
            self._adapted[key] = self.timing.following(previous, stretch)
        return self._adapted[key]

    def _longest(self, wanted: int, size: int) -> tuple[int, Stretch]:
        """The next stretch and its last event, which is `wanted` at the latest."""
        first, (reading, latest) = self._first, self._window(wanted)
        found: tuple[int, Stretch] | None = None
        while True:
            reach = min(first + size, latest)
            last = self._best_place(reading, reach)
            if not (stretch := self._fit(last)):
                break
            if found := (last, stretch) if max(reach, last) < latest else None:
                size *= 2
            else:
                return last, stretch
        earliest = found[0] if found else self._next_place(first)
        while last > earliest:
            last = self._best_place(first, first + int((last - first) * _SHRINK))
            if found and last <= earliest:
                break
            if stretch := self._fit(last):
                return last, stretch
        if found:
            return found
        if stretch := self._fit(last, self.timing.fit_reading_early):
            return last, stretch
        raise Refused(
            f"A {self.timing.label} cannot time steps {self.line.rows[first] + 1} to {self.line.rows[last] + 1} in one "
            f"go, and there is no place between them to stop. {self.timing.remedy}, or put in a longer step at the "
            "baseline."
        )

    def _window(self, wanted: int) -> tuple[int, int]:
        """The first event whose reading waits for this stretch to end, and the last event that it may then have."""
        number = self._reads.searchsorted(self._first)
        if self.timing.streams or number == len(self._reads) or (reading := int(self._reads[number])) > wanted:
            return wanted + 1, wanted
        due = self.line.stops[reading] + microseconds(WAITING_SECONDS)
        return reading, min(int(self.line.stops.searchsorted(due, "right")) - 1, wanted)

    def _best_place(self, reading: int, reach: int) -> int:
        """The event up to `reach` after which a join does the least harm.

        It comes after the `reading` if that is in reach. If no join is possible up to `reach`, it is the next event at
        which one is.
        """
        line, first = self.line, self._first
        low = reading if reading <= reach and line.harm[reading : reach + 1].min() < np.inf else first
        harm = line.harm[low : reach + 1]
        if (least := harm.min()) == np.inf:
            return self._next_place(first)
        places = low + np.flatnonzero(harm == least)
        if len(places) > 1 and first:  # a stretch that starts like the one before need not be loaded again
            late = places[places >= (first + places[-1]) // 2]
            alike = (line.levels[late] == line.levels[first - 1]) & (line.levels[late + 1] == line.levels[first])
            if len(same := late[alike.all(axis=1) & (line.kinds[late] == line.kinds[first - 1])]):
                return int(same[-1])
        return int(places[-1])

    def _next_place(self, event: int) -> int:
        return int(self._places[self._places.searchsorted(event)])

    def _backstop(self, last: int) -> tuple[int, tuple[float, ...]] | None:
        """The `Stretch.backstop` for a stretch that ends at event `last`, or None if it needs none.

        It lies at the start of a later step, so that it suits the timer. In a sweep it comes soon, to keep the list
        short.
        """
        line = self.line
        if not (due := int(line.returns[last])):
            return None
        is_steady = (line.levels[self._first : last + 1] == line.levels[last]).all()
        wanted = line.stops[last] + microseconds(_STEADY_GRACE if is_steady else _GRACE)
        later = line.ends[min(int(line.ends.searchsorted(wanted)), len(line.ends) - 1)]
        return min(due, int(later)) - self._begin, tuple(self.track.baseline.tolist())

    def _fit(self, last: int, fit: Callable[[Stretch], Stretch | None] | None = None) -> Stretch | None:
        """The stretch from the present first event to event `last`, or None if one start cannot play it.

        `fit` takes the place of `Timing.fit`. The results are cached.
        """
        line, begin, events = self.line, self._begin, slice(self._first, last + 1)
        stop, starts, kinds = int(line.stops[last]), line.starts[events] - begin, line.kinds[events]
        looks = line.looks[slice(*line.looks.searchsorted([begin, stop - self.timing.conversion + 1]))] - begin
        levels, pauses = line.levels[events], bool(line.pauses[last])
        arrays = starts, kinds, levels, looks, self._before
        backstop = self._backstop(last)
        key = fit is None, backstop, stop - begin, pauses, self._limits, *(array.tobytes() for array in arrays)
        if key not in self._fitted:
            if len(self._fitted) >= REMEMBERED:
                self._fitted.clear()
            times, points = starts[kinds <= EDGE], levels[kinds <= EDGE]
            if not len(times) or times[0]:
                times, points = np.append(0, times), np.vstack([self._before, points])
            if pauses:
                times, points = np.append(times, stop - begin), np.vstack([points, self.track.baseline])
            is_reading = line.is_reading[events]
            reads, kept = starts[is_reading], np.flatnonzero(kinds[is_reading] == READ)
            stretch = Stretch(
                self._before, points, times, stop - begin, reads, kept, looks, self._limits, backstop=backstop
            )
            self._fitted[key] = (fit or self.timing.fit)(stretch)
        return self._fitted[key]
