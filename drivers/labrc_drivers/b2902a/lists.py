"""A track as lists on the instrument's timer, with the readings that go with each, and the time that all this takes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labrc import Program, Refused, Schedule
from labrc.shot import level_nearer_baseline
from labrc_drivers.b2902a.joins import Floats, Join, clearance, find_joins, limits_of
from labrc_drivers.b2902a.timer import MAX_POINTS, Grid, Needs, Ticks, fit_to_timer, microseconds

APERTURES = 8e-6, 2.0  # s
LINE_POINTS = 250  # of a list in one line; Keysight does not say how long a line may be
POLL_SECONDS, SECOND_POLL_SECONDS = 0.37, 0.1  # the first is no round number, so as not to keep step with pulses
_TRIP_SECONDS = 0.5  # both of those, and the queries
# From a log of a B2912A's USB traffic: a line of a list, and the other commands for each channel of a list.
_LINE_SECONDS, _CHANNEL_SECONDS = 0.021, 0.012
_JOIN_SECONDS, _MOVING_SECONDS = 0.04, 0.06  # to fetch and start, and for each channel that gets new levels
_TIMER_ERROR = 50e-6


@dataclass(frozen=True)
class SourceList:
    """One start of the instrument. The columns of its levels and limits are the track's driven terminals.

    join:     what comes before it; None for the first list.
    begins:   its start in the shot, if no join lengthens that.
    seconds:  until the PC may go on. The outputs then stay at the last of the `levels`.
    before:   where the outputs are until the first of the `levels`, which comes after `source_delay`.
    count:    how many readings the meters take, `period` apart, from `delay` on.
    kept:     those that the track asks for. The others only watch the device.
    """

    join: Join | None
    begins: float
    seconds: float
    before: Floats
    levels: Floats
    limits: tuple[float, ...]
    timer: float
    source_delay: float
    delay: float
    period: float
    count: int
    kept: NDArray[np.intp]

    @property
    def lines(self) -> list[int]:
        """How many lines each channel's list takes. One that does not move has a single value."""
        moves = (self.levels != self.levels[0]).any(axis=0)
        return [math.ceil(len(self.levels) / LINE_POINTS) if moving else 1 for moving in moves]


def aperture_of(track: Schedule) -> float:
    """One for both channels, since they only start together with the same delay."""
    aperture = max([APERTURES[0], *(track.sense[name].integration or 0.0 for name in track.read)])
    if aperture > APERTURES[1]:
        raise Refused(f"A B2900 integrates for at most {APERTURES[1]:g} s, not {aperture:g} s. Choose a shorter time.")
    return aperture


def to_program(track: Schedule, spare: float, shortest_timer: float) -> Program:
    """Its `details` are the lists. Each reading ends at least `spare` seconds before its step does."""
    more_lines = 0
    while True:  # long lists need longer joins, and that may move the joins
        join_seconds = round(_JOIN_SECONDS + _MOVING_SECONDS * len(track.moving) + _LINE_SECONDS * more_lines, 3)
        needs, joins = _needs_and_joins(track, spare, shortest_timer, join_seconds)
        grid = fit_to_timer(track, needs, joins)
        lists = list(_Cutter(track, needs, grid).lists(joins))
        needed = max((sum(part.lines) - len(part.lines) for part in lists if not _is_at_baseline(part)), default=0)
        if needed <= more_lines:
            break
        more_lines = needed
    if track.guard and (longest := max(part.seconds for part in lists)) * _TIMER_ERROR > track.guard:
        raise Refused(
            f"Over {longest:.0f} s a B2900's timer may drift out of step with the other instruments. Play this as "
            f"shots of under {track.guard / _TIMER_ERROR:.0f} s."
        )
    program = _timed(track, grid, lists, join_seconds)
    program.blind, program.trip_seconds = True, _trip_seconds(program, lists)
    program.standstill_seconds = join_seconds * bool(track.guard)  # alone, it only ever stops at a join
    for part in lists:
        if len(part.kept):
            first = part.delay + part.period * int(part.kept[0]) + aperture_of(track)
            reaction = 0.0 if part is lists[-1] else join_seconds
            program.overshoot_seconds = max(program.overshoot_seconds, part.seconds - first + reaction)
    return program


def _needs_and_joins(track: Schedule, spare: float, shortest_timer: float, join: float) -> tuple[Needs, list[Join]]:
    conversion, guard = aperture_of(track) + spare, track.guard * bool(track.read)
    settle = max((track.sense[name].settle or 0.0 for name in track.read), default=0.0)
    step = max(guard + settle + conversion + guard, shortest_timer)
    joins, early = find_joins(track, join, step)
    room = join + clearance(track)
    before_the_end = room if early else guard
    times = conversion, conversion + before_the_end, step - guard + before_the_end, join, room, shortest_timer
    return Needs(*map(microseconds, times)), joins


def _is_at_baseline(part: SourceList) -> bool:
    """Whether the outputs are known to wait at the baseline while it is loaded."""
    return part.join is None or part.join.to_baseline


def _timed(track: Schedule, grid: Grid, lists: Sequence[SourceList], join_seconds: float) -> Program:
    edge, hold = (
        np.append(points * grid.tick / 1e6, given[-1] * bool(track.guard))  # the return takes the others' time
        for points, given in ((grid.edges, track.edge), (grid.holds, track.hold))
    )
    program = Program(track, edge, hold, details=lists)
    for part in lists:
        if (join := part.join) is None or join.to_baseline:
            program.overhead += sum(_CHANNEL_SECONDS + _LINE_SECONDS * lines for lines in part.lines)
        elif join.hidden or track.guard:
            continue
        elif not track.exact[join.row]:
            program.hold[join.row] += join_seconds
        elif (track.levels[join.row] == track.baseline).all():
            program.overhead += join_seconds
        else:
            program.edge[join.row + (not join.at_start)] += join_seconds
    return program


def _trip_seconds(program: Program, lists: Sequence[SourceList]) -> float:
    """Polling finds a compliance that lasts. One in a shorter step shows only in the readings, once its list ends."""
    levels = program.track.levels
    plateau = np.cumsum(np.append(True, (levels[1:] != levels[:-1]).any(axis=1))) - 1
    is_short = np.bincount(plateau, program.hold)[plateau] < _TRIP_SECONDS
    if (is_short & (levels != program.track.baseline).any(axis=1)).any():
        return max(_TRIP_SECONDS, *(part.seconds + _JOIN_SECONDS for part in lists))
    return _TRIP_SECONDS


class _Cutter:
    """Lays the whole track out on the timer, and cuts the lists out of that. Times are whole microseconds."""

    def __init__(self, track: Schedule, needs: Needs, grid: Grid) -> None:
        self.track, self.needs, self.tick = track, needs, grid.tick
        # Each row is two pieces: the wait during the other instruments' edge, and the plateau.
        waiting = level_nearer_baseline(track.baseline, track.origins, track.levels)
        self.levels = np.stack([waiting, track.levels], axis=1).reshape(-1, len(track.driven))
        self.piece_ends = np.cumsum(np.column_stack([grid.edges, grid.holds]).ravel()) * grid.tick
        self.plateaus, self.ends = self.piece_ends[::2], self.piece_ends[1::2]
        self.reads = self.ends[track.measured[:-1] & bool(track.read)] - needs.reading
        self.pauses = np.flatnonzero(track.split[:-2] & (not track.guard))

    def lists(self, joins: Sequence[Join]) -> Iterator[SourceList]:
        track, last = self.track, Join(len(self.track) - 2, to_baseline=True)
        previous, begin, before, limits = None, 0, track.start, tuple(limits_of(track)[0].tolist())
        for wanted in [*joins, last]:
            while True:
                join = self._pause_before(wanted, begin) or wanted
                end, next_begin = self._around(join)
                part = self._list(previous, begin, end, before, join, limits)
                yield part
                previous, begin, before, limits = join, next_begin, part.levels[-1], join.limits or limits
                if join is wanted:
                    break

    def _pause_before(self, wanted: Join, begin: int) -> Join | None:
        """The last place where the stimulus allows a pause, if a list cannot hold all the points up to that join."""
        full = begin + (MAX_POINTS - 1) * self.tick
        if self._around(wanted)[0] <= full:
            return None
        allowed = self.pauses[(self.ends[self.pauses] > begin) & (self.ends[self.pauses] <= full)]
        if not len(allowed):
            raise Refused(f"A B2900's list holds {MAX_POINTS - 1} steps of one length. Ask for fewer steps.")
        return Join(int(allowed[-1]), to_baseline=True)

    def _around(self, join: Join) -> tuple[int, int]:
        """When the list before it ends, and when the one after it begins."""
        needs, plateau, end = self.needs, int(self.plateaus[join.row]), int(self.ends[join.row])
        if join.at_start:
            return plateau, plateau + needs.join * join.hidden
        if join.hidden:
            return end - needs.room, end
        return end, end + needs.join * bool(self.track.guard)

    def _list(
        self, previous: Join | None, begin: int, end: int, before: Floats, join: Join, limits: tuple[float, ...]
    ) -> SourceList:
        times = np.arange(-(-begin // self.tick) * self.tick, end + (join.at_start or join.to_baseline), self.tick)
        if not len(times):
            times = np.array([begin])
        levels = self.levels[np.searchsorted(self.piece_ends, times, "right")]
        if join.to_baseline:
            levels[-1] = self.track.baseline
        delay, period, count, kept = self._meter(begin, end)
        return SourceList(
            join=previous,
            begins=begin / 1e6,
            seconds=(end - begin) / 1e6,
            before=before,
            levels=levels,
            limits=limits,
            timer=self.tick / 1e6,
            source_delay=(int(times[0]) - begin) / 1e6,
            delay=delay / 1e6,
            period=period / 1e6,
            count=count,
            kept=kept,
        )

    def _meter(self, begin: int, end: int) -> tuple[int, int, int, NDArray[np.intp]]:
        """The meters' delay, period and count, so that a reading starts at each of `reads`, and which those are."""
        needs, tick = self.needs, self.tick
        reads: Ticks = self.reads[slice(*np.searchsorted(self.reads, [begin, end]))] - begin
        if tick >= needs.step:  # a reading at every point, so that leakage and compliance are seen in the pulses too
            delay = (-needs.reading - begin) % tick
            if (count := (end - begin - delay - needs.conversion) // tick + 1) > 0:
                return delay, tick, count, reads // tick
        if len(reads) < 2:
            delay = int(reads[0]) if len(reads) else max(min(tick, end - begin) - needs.conversion, 0)
            return delay, tick, 1, np.arange(len(reads))
        if (period := int(np.gcd.reduce(np.diff(reads)))) < needs.conversion:
            raise Refused(
                f"A B2900 reads at even intervals, and these readings have only {period / 1e6:g} s in common, less "
                f"than the {needs.conversion / 1e6:g} s that one takes. Choose lengths that are multiples of a longer "
                "time."
            )
        return int(reads[0]) % period, period, int(reads[-1]) // period + 1, reads // period
