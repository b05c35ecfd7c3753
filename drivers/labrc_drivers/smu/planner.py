"""Planning a track as stretches that an instrument can play by itself, and the time that all this takes."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np

from labrc import Program, Refused, Schedule
from labrc.shot import TimeAway
from labrc_drivers.smu.cutter import REMEMBERED, Entry, Plan, cut
from labrc_drivers.smu.remarks import WAITING, remarks_on
from labrc_drivers.smu.stretch import Timing
from labrc_drivers.smu.timeline import LOOK_SECONDS, Timeline

# The time between two polls of an instrument that is playing, and the shorter one after it was found in compliance.
# The first is no round number, so as not to keep step with pulses.
POLL_SECONDS, SECOND_POLL_SECONDS = 0.37, 0.1
STREAM_SECONDS, CONDITION_SECONDS = 0.25, 0.02  # between polls if it streams, and if its readings may end the shot
_TRIP_SECONDS = 0.5  # two polls, and their queries
_LARGE_SHARE = 0.1  # if joins add more than this share to a shot's time, a plan without pauses is tried


def plan(track: Schedule, timing: Timing) -> Program:
    """Plan a track as stretches on the instrument's timers, and work out how long it takes.

    Pauses at the baseline keep the length of every step. But a train that the timers cannot leave at will would need
    too many, so it is planned without them if that saves much time.

    A terminal with `max_away` returns on the instrument's timer if that can be done, however long its readings wait.
    """
    if any(terminal.max_away for terminal in track.terminals.values()):
        return _under_max_away(track, timing)
    program = _plan(track, timing, may_pause=True)
    joins = [entry.join for entry in program.details.entries[1:]]
    has_pauses = sum(join.to_baseline for join in joins) > 1
    if has_pauses and added_seconds(program) > _LARGE_SHARE * track.seconds:
        with suppress(Refused):
            if added_seconds(other := _plan(track, timing, may_pause=False)) < added_seconds(program) / 2:
                return other
    return program


def plan_in_one_start(track: Schedule, timing: Timing) -> Program | None:
    """Plan a track so that the instrument plays all its steps from one start. None if it cannot.

    There is no join, or else one before the return to the baseline, which a list that starts over cannot hold.
    """

    def timeline(last_places: int, timing: Timing) -> Timeline:
        line = Timeline(track, timing, may_pause=False, may_wait_away=True, may_delay=False)
        line.harm[:-1] = np.inf
        line.harm[-last_places:] = -1.0
        return line

    for last_places in (1, 2):
        with suppress(Refused):
            return _cut(track, timing, partial(timeline, last_places))
    return None


def added_seconds(program: Program) -> float:
    """The seconds by which a program takes longer than its track."""
    return float(program.edge.sum() + program.hold.sum()) + program.overhead - program.track.seconds


def _under_max_away(track: Schedule, timing: Timing) -> Program:
    """Plan a track in which a terminal has a `max_away`.

    Best is one start for each time away from rest. Next are stretches that each have a backstop.
    """
    whole = None
    with suppress(Refused):
        if WAITING not in (whole := _plan(track, timing, may_pause=True, may_wait_away=False)).remarks:
            return whole

    def timeline(timing: Timing) -> Timeline:
        line = Timeline(track, timing, may_pause=True, may_wait_away=True, may_delay=False)
        line.use_backstops()
        return line

    if timing.restart and not (track.guard or track.until or track.compliance or timing.is_sampled):
        with suppress(Refused):
            program = _cut(track, timing, timeline)
            TimeAway(track.terminals).check(track, program.edge, program.hold, 0.0, 0.0)  # joins may have added time
            if not whole or WAITING not in program.remarks:
                return program
    return whole or _plan(track, timing, may_pause=True)


def _plan(track: Schedule, timing: Timing, *, may_pause: bool, may_wait_away: bool = True) -> Program:
    """Plan a track with these choices of where its joins may lie.

    Other instruments are only held up for a join if the readings would wait, or one start cannot play the steps.
    """
    timeline = partial(Timeline, track, may_pause=may_pause, may_wait_away=may_wait_away)
    if track.guard and (timing.streams or not track.read):
        with suppress(Refused):
            return _cut(track, timing, partial(timeline, may_delay=False))
    return _cut(track, timing, partial(timeline, may_delay=True))


def _cut(track: Schedule, timing: Timing, timeline_for: Callable[[Timing], Timeline]) -> Program:
    while True:
        timeline = timeline_for(timing)
        entries = cut(timeline)
        join_seconds, stretches = lru_cache(REMEMBERED)(timing.join_seconds), [entry.stretch for entry in entries]
        costs = list(map(join_seconds, [None, *stretches], stretches))
        # Beside other instruments each join has its time set aside. Long lists need more, and that may move the joins.
        if not track.guard or (needed := max(costs[1:], default=0.0)) <= timing.join + track.guard / 2:
            break
        timing = replace(timing, join=needed)
    program = _timed(timeline, entries, costs)
    _add_reactions(program, timeline, entries)
    program.returns_by_itself = all(
        each.backstop or (each.levels[-1] == track.baseline).all() for each in set(stretches)
    )
    program.remarks = remarks_on(track, program.details)
    return program


def _timed(timeline: Timeline, entries: list[Entry], costs: list[float]) -> Program:
    """The program of these stretches. What a join takes beyond the room in its step is added to the shot."""
    track = timeline.track
    program = Program(track, timeline.edges / 1e6, timeline.holds / 1e6, costs[0])
    rooms = [entry.room_after(previous) for previous, entry in pairwise(entries)]
    excess = [cost - room for cost, room in zip(costs[1:], rooms, strict=True)]
    if track.guard:  # the room has been made already
        excess = [room * bool(entry.join and entry.join.delays) for entry, room in zip(entries[1:], rooms, strict=True)]
    program.details = Plan(timeline.timing, entries, excess)
    if track.guard:
        program.edge[-1], program.hold[-1] = track.edge[-1], track.hold[-1]  # the return takes the others' time
        return program
    for entry, added in zip(entries[1:], excess, strict=True):
        join = entry.join
        assert join
        if added <= 0:
            continue
        if not (track.exact[join.row] or join.to_baseline):
            program.hold[join.row] += added
        elif not track.held and (entry.stretch.before == track.baseline).all():
            program.overhead += added
        else:
            program.edge[join.row + (not join.at_start)] += added
    return program


def _add_reactions(program: Program, timeline: Timeline, entries: list[Entry]) -> None:
    """Write into the program how late the instrument may notice a trip or a condition."""
    track, timing = program.track, timeline.timing
    program.standstill_seconds = timing.join * bool(track.guard or timing.streams)  # otherwise it stops at a join
    for entry in entries if track.until else ():
        if len((stretch := entry.stretch).kept):
            left = stretch.seconds - stretch.reads[stretch.kept[0]] / 1e6 - timing.aperture
            left += 0.0 if entry is entries[-1] else timing.join
            if timing.streams:
                left = min(left, (CONDITION_SECONDS if timing.reads_trips else POLL_SECONDS) + 2 * timing.join)
            program.overshoot_seconds = max(program.overshoot_seconds, float(left))
    if timing.reads_trips:
        program.blind = np.bincount(timeline.rows[timeline.is_reading], minlength=len(track)) == 0
        program.trip_seconds = LOOK_SECONDS + STREAM_SECONDS + timing.aperture + timing.quick_join
        return
    # Polling finds a compliance that lasts. One in a shorter step shows only in the readings, once its stretch ends.
    program.blind, program.trip_seconds = True, _TRIP_SECONDS
    plateau = np.cumsum(np.append(True, (track.levels[1:] != track.levels[:-1]).any(axis=1))) - 1
    is_short = np.bincount(plateau, program.hold)[plateau] < _TRIP_SECONDS
    if (is_short & (track.levels != track.baseline).any(axis=1)).any():
        longest = max(entry.stretch.seconds for entry in entries)
        program.trip_seconds = max(
            _TRIP_SECONDS, (min(longest, POLL_SECONDS) if timing.streams else longest) + timing.quick_join
        )
