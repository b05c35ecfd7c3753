"""Cutting a track into stretches that an instrument can play by itself, and the time that all this takes.

Whole numbers of time are microseconds.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from labrc import Program, Refused, Schedule
from labrc_drivers.smu.joins import Join, limits_of
from labrc_drivers.smu.stretch import Stretch, Timing, microseconds
from labrc_drivers.smu.timeline import EDGE, LOOK_SECONDS, READ, Timeline

# Between looks at an instrument that is playing. The first is no round number, so as not to keep step with pulses.
POLL_SECONDS, SECOND_POLL_SECONDS = 0.37, 0.1
STREAM_SECONDS, CONDITION_SECONDS = 0.25, 0.02  # the same if it hands over readings, and if they may end the shot
_TRIP_SECONDS = 0.5  # two polls, and their queries
_WAITING_SECONDS = 1.7  # of a reading for its stretch to end, so that it is stored within 2 s
_FEWEST_EVENTS, _SHRINK = 64, 0.75  # the first try at a stretch, and how the next is made smaller
_MUCH = 0.1  # of a shot's time, for its joins
_REMEMBERED = 256  # fitted stretches


@dataclass(frozen=True, slots=True)
class Entry:
    """A stretch at its place in a shot.

    join:   what comes before it; None for the first.
    begins: its start in the shot, in seconds, if no join lengthens that.
    """

    stretch: Stretch
    join: Join | None
    begins: float


@dataclass(frozen=True)
class Plan:
    """The `details` of a source-measure unit's program."""

    timing: Timing
    entries: list[Entry]


def plan(track: Schedule, timing: Timing) -> Program:
    """Pauses keep the length of every step. But a train that the timers cannot leave at will would need too many.

    A terminal with `max_away` returns on the instrument's timer if that can be done, however long its readings wait.
    """
    if any(terminal.max_away for terminal in track.terminals.values()):
        with suppress(Refused):
            return _plan(track, timing, may_pause=True, may_wait_away=False)
        return _plan(track, timing, may_pause=True)
    program = _plan(track, timing, may_pause=True)
    joins = [entry.join for entry in program.details.entries[1:]]
    has_pauses = sum(join.to_baseline for join in joins) > 1
    if has_pauses and _added(program) > _MUCH * track.seconds:
        with suppress(Refused):
            if _added(other := _plan(track, timing, may_pause=False)) < _added(program) / 2:
                return other
    return program


def _added(program: Program) -> float:
    return float(program.edge.sum() + program.hold.sum()) + program.overhead - program.track.seconds


def _plan(track: Schedule, timing: Timing, *, may_pause: bool, may_wait_away: bool = True) -> Program:
    while True:
        timeline = Timeline(track, timing, may_pause=may_pause, may_wait_away=may_wait_away)
        entries = list(_Cutter(timeline).entries())
        join_seconds, stretches = lru_cache(_REMEMBERED)(timing.join_seconds), [entry.stretch for entry in entries]
        costs = list(map(join_seconds, [None, *stretches], stretches))
        # Beside other instruments each join has its time set aside. Long lists need more, and that may move the joins.
        if not track.guard or (needed := max(costs[1:], default=0.0)) <= timing.join + track.guard / 2:
            break
        timing = replace(timing, join=needed)
    program = _timed(timeline, entries, costs)
    _add_reactions(program, timeline, entries)
    program.returns_by_itself = bool((np.array([each.levels[-1] for each in stretches]) == track.baseline).all())
    return program


def _timed(timeline: Timeline, entries: list[Entry], costs: list[float]) -> Program:
    """What a join takes beyond the room in its step is added to the shot."""
    track = timeline.track
    program = Program(track, timeline.edges / 1e6, timeline.holds / 1e6, costs[0])
    program.details = Plan(timeline.timing, entries)
    if track.guard:
        program.edge[-1], program.hold[-1] = track.edge[-1], track.hold[-1]  # the return takes the others' time
        return program
    for previous, entry, cost in zip(entries, entries[1:], costs[1:], strict=False):
        join = entry.join
        assert join
        if (added := cost - (entry.begins - previous.begins - previous.stretch.seconds)) <= 0:
            continue
        if not (track.exact[join.row] or join.to_baseline):
            program.hold[join.row] += added
        elif not track.held and (entry.stretch.before == track.baseline).all():
            program.overhead += added
        else:
            program.edge[join.row + (not join.at_start)] += added
    return program


def _add_reactions(program: Program, timeline: Timeline, entries: list[Entry]) -> None:
    """How late it may notice a trip or a condition."""
    track, timing = program.track, timeline.timing
    program.standstill_seconds = timing.join * bool(track.guard or timing.streams)  # otherwise it stops at a join
    for entry in entries if track.until else ():
        if len((stretch := entry.stretch).kept):
            left = stretch.seconds - stretch.reads[stretch.kept[0]] / 1e6 - timing.aperture
            left += 0.0 if entry is entries[-1] else timing.join
            left = min(left, CONDITION_SECONDS + 2 * timing.join) if timing.streams else left
            program.overshoot_seconds = max(program.overshoot_seconds, float(left))
    if timing.streams:
        program.blind = np.bincount(timeline.rows[timeline.is_reading], minlength=len(track)) == 0
        program.trip_seconds = LOOK_SECONDS + STREAM_SECONDS + timing.aperture + timing.quick_join
        return
    # Polling finds a compliance that lasts. One in a shorter step shows only in the readings, once its stretch ends.
    program.blind, program.trip_seconds = True, _TRIP_SECONDS
    plateau = np.cumsum(np.append(True, (track.levels[1:] != track.levels[:-1]).any(axis=1))) - 1
    is_short = np.bincount(plateau, program.hold)[plateau] < _TRIP_SECONDS
    if (is_short & (track.levels != track.baseline).any(axis=1)).any():
        longest = max(entry.stretch.seconds for entry in entries)
        program.trip_seconds = max(_TRIP_SECONDS, longest + timing.quick_join)


class _Cutter:
    """Makes each stretch as long as the instrument and the waiting readings allow, and ends it where that harms least.

    The search for a stretch's end starts from the size of the one before, so the work grows only as the track does.
    """

    def __init__(self, timeline: Timeline) -> None:
        self.line, self.track, self.timing = timeline, timeline.track, timeline.timing
        self._reads, self._places = np.flatnonzero(timeline.kinds == READ), np.flatnonzero(timeline.harm < np.inf)
        self._fitted: dict[tuple[object, ...], Stretch | None] = {}
        # Of the stretch that is being cut: its first event, its start, and the state in which it finds the outputs.
        self._first, self._begin, self._before = 0, 0, self.track.start
        self._limits: tuple[float, ...] = tuple(limits_of(self.track)[0].tolist())

    def entries(self) -> Iterator[Entry]:
        line, join, size = self.line, None, 0
        for wanted in sorted({*line.wanted, len(line.rows) - 1}):
            while self._first <= wanted:
                last, stretch = self._longest(wanted, max(size, _FEWEST_EVENTS))
                yield Entry(stretch, join, self._begin / 1e6)
                if last == len(line.rows) - 1:
                    return
                join, size = line.join_at(last), 2 * (last + 1 - self._first)
                self._first, self._begin, self._before = last + 1, int(line.resumes[last]), stretch.levels[-1]
                self._limits = join.limits or self._limits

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
        due = self.line.stops[reading] + microseconds(_WAITING_SECONDS)
        return reading, min(int(self.line.stops.searchsorted(due, "right")) - 1, wanted)

    def _best_place(self, reading: int, reach: int) -> int:
        """The least harmful place up to `reach`, and after the `reading` if that is in reach. Else the next."""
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

    def _fit(self, last: int) -> Stretch | None:
        line, begin, events = self.line, self._begin, slice(self._first, last + 1)
        stop, starts, kinds = int(line.stops[last]), line.starts[events] - begin, line.kinds[events]
        looks = line.looks[slice(*line.looks.searchsorted([begin, stop - self.timing.conversion + 1]))] - begin
        levels, pauses = line.levels[events], bool(line.pauses[last])
        arrays = starts, kinds, levels, looks, self._before
        key = stop - begin, pauses, self._limits, *(array.tobytes() for array in arrays)
        if key not in self._fitted:
            if len(self._fitted) >= _REMEMBERED:
                self._fitted.clear()
            times, points = starts[kinds <= EDGE], levels[kinds <= EDGE]
            if not len(times) or times[0]:
                times, points = np.append(0, times), np.vstack([self._before, points])
            if pauses:
                times, points = np.append(times, stop - begin), np.vstack([points, self.track.baseline])
            is_reading = line.is_reading[events]
            reads, kept = starts[is_reading], np.flatnonzero(kinds[is_reading] == READ)
            stretch = Stretch(self._before, points, times, stop - begin, reads, kept, looks, self._limits)
            self._fitted[key] = self.timing.fit(stretch)
        return self._fitted[key]
