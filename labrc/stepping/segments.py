"""A track cut into segments for the stepper. In a segment the commutator stands still, and one clock keeps time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labrc.errors import Refused
from labrc.instrument.protocol import WATCH_SECONDS, abilities_of
from labrc.instrument.ramps import Staircases
from labrc.shot.routes import IDLE, connected_routes
from labrc.shot.schedule import Floats, Schedule

GUARD = 0.02  # s by which the PC's readings keep clear of the end of a step that an instrument times
_ROUNDING = 1e-9
_CALLS_FOR_A_COMPLIANCE = 2  # to set it, and to read it back


class Step(NamedTuple):
    """A stair of an edge, a plateau, or a part of a long plateau."""

    levels: Sequence[float]
    seconds: float
    row: int  # of the track
    plateau: bool = False
    exact: bool = False  # otherwise `seconds` is a least time, counted from when the levels have been set
    measured: bool = False
    watched: bool = False  # it is read too, but only for the trips
    settle: float = 0.0  # the least time before it is read
    ends: float | None = None  # in a shot with other instruments: when, from the start of the shot


class Segment:
    """Rows `first` up to `last` of a track, and then one more that brings the routed terminals back to rest.

    driven:    the terminals that move.
    live:      those that move, are away from rest or have a lowered compliance, and so need to be set up.
    meters:    for each member, the terminals that the PC reads on this route.
    sequenced: the terminal whose source times the segment, if one does.
    """

    def __init__(self, track: Schedule, route: int, first: int, last: int, members: Mapping[str, Any]) -> None:
        self.track, self.route, self.members = track, None if route == IDLE else route, members
        self.first, self.last = first, last
        terminals, rest = track.terminals, track.rest
        routed = np.array([terminals[name].route is not None for name in track.driven], bool)
        before = np.where(routed, rest, track.origins[first]) if first else track.start
        path = np.vstack([before, track.levels[first:last], np.where(routed, rest, track.levels[last - 1])])
        path = path[:-1] if last == len(track) else path  # the track's own last row is at the baseline
        moves, rows = (path != path[0]).any(axis=0), len(path) - 1
        self.driven = [name for name, moving in zip(track.driven, moves, strict=True) if moving]
        self.live = [name for name, live in zip(track.driven, moves | (path[0] != rest), strict=True) if live]
        self.ramps = Staircases([terminals[name] for name in self.driven], path[:, moves], track.baseline[moves])
        self.exact = np.append(track.exact[first:last], False)[:rows]
        self.measured = np.append(track.measured[first:last], False)[:rows]
        self._hold = np.append(track.hold[first:last], 0.0)[:rows]
        self.sequenced = self._sequenced() if (path[0] == path[-1]).all() else None
        reachable = [name for name in terminals if terminals[name].route in (None, self.route)]
        lowered = (name for name in track.driven if name in reachable and _is_lowered(track, name))
        self.live = list(dict.fromkeys([*self.live, *lowered]))
        self.has_trips = any(name in reachable for name in track.watched)
        asked = [name for name in track.read if name in reachable] if self.measured.any() else []
        self._choose_readings(list(dict.fromkeys([*asked, *(name for name in track.watched if name in reachable)])))
        if self.sequenced and (self.exact & (self._hold < self._shortest * (1 - _ROUNDING))).any():
            self._choose_readings(asked)  # a sequence that reads has to read every step, and these are too short
        self._watching = self.has_trips and bool(self.read)

    @property
    def reads_itself(self) -> bool:
        """Whether the source that plays the sequence also takes its own terminal's readings, as part of that."""
        if self.sequenced not in self.read:
            return False
        terminal = self.track.terminals[str(self.sequenced)]
        return terminal.reader == terminal.instrument and terminal.read == terminal.drive

    @property
    def watch_seconds(self) -> float:
        """The time between two readings that check for a trip."""
        return max(WATCH_SECONDS, 1.25 * self._reading_step)

    @cached_property
    def watched(self) -> NDArray[np.bool_]:
        """The rows that are not read for the procedure, and are long enough to be read for the trips."""
        return self._watching & ~self.measured & (self._hold >= self._least(True) * (1 - _ROUNDING))

    @property
    def blind(self) -> NDArray[np.bool_]:
        """The rows in which no reading checks for a trip. A mere ramp to the baseline is checked on its way."""
        track, rows = self.track, slice(self.first, self.first + len(self._hold))
        only_ramps = self._watching & (self._hold == 0) & (track.levels[rows] == track.baseline).all(axis=1)
        only_ramps &= not track.others_move
        blind: NDArray[np.bool_] = self.has_trips & ~(self.measured | self.watched | only_ramps)
        return blind

    def seconds(self) -> tuple[Floats, Floats]:
        """How long each row's edge and hold take, or `Refused` if a step is too short for these instruments."""
        least = self._least(self.measured)
        if (short := self.exact & (self._hold < least * (1 - _ROUNDING))).any():
            row = int(np.flatnonzero(short)[0])
            raise Refused(
                f"A step of {self._hold[row]:.4g} s is too short for these instruments, which need {least[row]:.4g} s "
                "with their latency, settling and integration. Lengthen it, or shorten the integration time."
                + ("" if self.sequenced else " Steps that the PC cannot time take an instrument with its own timer.")
            )
        if self.sequenced:
            stairs = np.maximum(self.ramps.seconds, self.ramps.counts * self._shortest)
        else:
            stairs = self.ramps.seconds + np.maximum(self.ramps.counts - 1, 0) * self._setting
        looks = self._watching * (self.ramps.seconds // WATCH_SECONDS + 1) * (self.ramps.seconds >= WATCH_SECONDS)
        return stairs + looks * self._reading_step + self._limiting(), np.maximum(self._hold, least)

    def steps(self) -> Iterator[Step]:
        track = self.track
        holds = np.maximum(self._hold, self._least(self.measured)) if self.sequenced else self._hold
        for own_row, levels in enumerate(self.ramps.path[1:].tolist()):
            row = self.first + own_row
            ends = float(track.ends[row]) if track.guard and row < self.last else None
            yield from self._edge(own_row, None if ends is None else ends - float(track.hold[row]))
            read = bool(self.measured[own_row]), bool(self.watched[own_row])
            step = Step(levels, float(holds[own_row]), row, True, bool(self.exact[own_row]), *read, self.settle, ends)
            yield from self._in_parts(step) if self._watching else [step]

    def _edge(self, own_row: int, ends: float | None) -> Iterator[Step]:
        """The stairs of one row's edge, with readings that check for a trip among them.

        In a shot with other instruments, the last stair lasts, and goes on checking, until their edges end too.
        """
        count, row = int(self.ramps.counts[own_row]), self.first + own_row
        seconds, unwatched = float(self.ramps.seconds[own_row]) / max(count, 1), 0.0
        if ends is not None and self.track.edge[row]:
            count = max(count, 1)
        for number, levels in enumerate(self.ramps.stairs(own_row, count), 1):
            if self._watching and unwatched >= WATCH_SECONDS:
                unwatched = 0.0
                yield Step(levels, self._reading_step * bool(self.sequenced), row, watched=True)
            if self._watching and ends is not None and number == count:
                looks = int((self.track.edge[row] - self._own_edges[own_row]) // self.watch_seconds)
                for left in range(looks, 0, -1):
                    yield Step(levels, 0.0, row, watched=True, ends=ends - left * self.watch_seconds)
            unwatched += seconds
            least = max(seconds, self._shortest) if self.sequenced else seconds
            yield Step(levels, least, row, ends=ends if number == count else None)

    def _in_parts(self, step: Step) -> Iterator[Step]:
        """A long plateau, as parts that each end with a reading that checks for a trip."""
        interval = self.watch_seconds
        for _ in range(int((step.seconds - self._reading_step - self.track.guard) // interval)):
            left = step.seconds - interval
            ends = None if step.ends is None else step.ends - left
            yield step._replace(seconds=interval, exact=True, measured=False, watched=True, settle=0.0, ends=ends)
            step = step._replace(seconds=left, settle=max(step.settle - interval, 0.0))
        yield step

    def _choose_readings(self, names: list[str]) -> None:
        track, self.read = self.track, names
        self.settle = max((track.sense[name].settle or 0.0 for name in names), default=0.0) + track.guard
        self.meters: dict[str, list[str]] = {}
        for name in names:
            if not (name == self.sequenced and self.reads_itself):
                self.meters.setdefault(track.terminals[name].reader, []).append(name)
        self.reading_time = sum(
            self.members[member].reading_time([track.sense[name] for name in own])
            for member, own in self.meters.items()
        )
        self._shortest, self._reading_step = 0.0, self.reading_time  # the shortest step, and the shortest that is read
        if name := self.sequenced or "":
            self._shortest = self._source(name).shortest_step(track.sense[name] if self.reads_itself else None)
            self._reading_step = max(self.reading_time + GUARD if self.meters else 0.0, self._shortest)

    @cached_property
    def _own_edges(self) -> Floats:
        return self.seconds()[0]

    @cached_property
    def _setting(self) -> Floats:
        """The seconds that setting the changed levels takes, for each row."""
        return (self.ramps.change > 0) @ np.array([self._source(name).latency for name in self.driven])

    def _limiting(self) -> Floats:
        """The time that changing the compliances adds to each row's edge."""
        seconds = np.zeros(len(self._hold))
        for name in self.track.compliance.keys() & self.track.driven:
            changes = np.diff(self.track.compliance[name][self.first : self.last]) != 0
            seconds[1 : len(changes) + 1] += changes * _CALLS_FOR_A_COMPLIANCE * self._source(name).latency
        return seconds

    def _least(self, read: NDArray[np.bool_] | bool) -> Floats:
        """The shortest that each row can be, if it is read or not."""
        reading = np.where(read, self.settle + self._reading_step + self.track.guard, self._shortest)
        return np.broadcast_to(reading, len(self._hold)) + (0.0 if self.sequenced else self._setting)

    def _sequenced(self) -> str | None:
        """The terminal whose source can play the whole segment on its own timer, or None."""
        track = self.track
        if len(self.driven) != 1 or track.guard or track.compliance:
            return None
        steps = len(self._hold) + int(self.ramps.counts.sum())
        steps += int((self._hold.sum() + self.ramps.seconds.sum()) / WATCH_SECONDS) * bool(track.watched)
        return self.driven[0] if steps <= abilities_of(self._source(self.driven[0])).longest_sequence else None

    def _source(self, name: str) -> Any:
        return self.members[self.track.terminals[name].instrument]


def _is_lowered(track: Schedule, name: str) -> bool:
    return name in track.compliance or track.sense[name].compliance != track.terminals[name].compliance


def segments_of(track: Schedule, members: Mapping[str, Any]) -> Iterator[Segment]:
    routes = connected_routes(track)
    cuts = [0, *(np.flatnonzero(np.diff(routes)) + 1).tolist(), len(routes)]
    for first, last in pairwise(cuts):
        yield Segment(track, int(routes[first]), first, last, members)
