"""A schedule cut into segments for the stepper. In each, the commutator stands still and one clock keeps time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labrc.errors import Refused
from labrc.shot.routes import IDLE, selection
from labrc.shot.schedule import Schedule, nearer_to_rest
from labrc.shot.terminal import Terminal

STAIR_SECONDS, STAIR_VOLTS, FAST_STAIRS = 0.02, 0.05, 8
GUARD = 0.02  # s by which the PC's readings keep clear of the end of a step that an instrument times


class Step(NamedTuple):
    levels: Sequence[float]
    seconds: float
    exact: bool = False  # otherwise `seconds` is a least time, counted from when the levels have been set
    measured: bool = False


class Ramps:
    """The edges between the rows of `path`, as staircases within the slew limits of its columns' terminals."""

    def __init__(self, terminals: Sequence[Terminal], path: NDArray[np.float64]) -> None:
        self.path, self.change = path, np.abs(np.diff(path, axis=0))
        rates = np.array([terminal.rate for terminal in terminals])
        self._sharp, self._rest = np.isinf(rates), np.array([terminal.rest for terminal in terminals])
        self.seconds = (self.change / rates).max(axis=1, initial=0.0)
        # A fast edge still gets a few stairs, and so takes longer than its limit requires.
        by_size = np.ceil((self.change * ~self._sharp).max(axis=1, initial=0.0) / STAIR_VOLTS)
        self.counts = np.maximum(np.ceil(self.seconds / STAIR_SECONDS), np.minimum(by_size, FAST_STAIRS)).astype(int)

    def stairs(self, row: int) -> Iterator[Step]:
        """The steps before `path[row + 1]`. The first stays at the old level, so that no two stairs come together."""
        if count := int(self.counts[row]):
            origin, target = self.path[row], self.path[row + 1]
            nearer = nearer_to_rest(origin, target, self._rest)
            for stair in range(count):
                levels = np.where(self._sharp, nearer, origin + (target - origin) * (stair / count))
                yield Step(levels.tolist(), float(self.seconds[row]) / count)


class Segment:
    """Rows `first` to `last` of a schedule, and a last one that brings the routed terminals back to rest.

    driven:    the terminals that move.
    meters:    for each member, the terminals that it can read on this route.
    sequenced: the terminal whose source times the segment, if one does.
    """

    def __init__(self, schedule: Schedule, route: int, first: int, last: int, members: Mapping[str, Any]) -> None:
        self.schedule, self.route, self.members = schedule, None if route == IDLE else route, members
        self.first = first
        terminals, rest = schedule.terminals, schedule.rest
        routed = np.array([terminals[name].route is not None for name in schedule.driven], bool)
        before = np.where(routed, rest, schedule.origins[first])
        path = np.vstack([before, schedule.levels[first:last], np.where(routed, rest, schedule.levels[last - 1])])
        path = path[:-1] if last == len(schedule) else path  # the schedule's own last row is at rest
        used, rows = (path != rest).any(axis=0), len(path) - 1
        self.driven = [name for name, moves in zip(schedule.driven, used, strict=True) if moves]
        self.ramps = Ramps([terminals[name] for name in self.driven], path[:, used])
        self.exact = np.append(schedule.exact[first:last], False)[:rows]
        self.measured = np.append(schedule.measured[first:last], False)[:rows]
        self._hold = np.append(schedule.hold[first:last], 0.0)[:rows]
        self.read = [name for name in schedule.read if terminals[name].route in (None, self.route)]
        self.read = self.read if self.measured.any() else []
        self.settle = max((schedule.sense[name].settle or 0.0 for name in self.read), default=0.0)
        self.sequenced = self._sequenced() if (path[[0, -1]] == rest).all() else None
        self.meters: dict[str, list[str]] = {}
        for name in self.read:
            if not (name == self.sequenced and self.reads_itself):
                self.meters.setdefault(terminals[name].reader, []).append(name)
        self.reading_time = sum(
            members[member].reading_time([schedule.sense[name] for name in names])
            for member, names in self.meters.items()
        )

    @property
    def reads_itself(self) -> bool:
        """Whether the sequence's own readings are wanted."""
        if self.sequenced not in self.read:
            return False
        terminal = self.schedule.terminals[str(self.sequenced)]
        return terminal.reader == terminal.instrument and terminal.read == terminal.drive

    def seconds(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """How long each row's edge and hold take, or `Refused` if a step is too short for these instruments."""
        least, setting = self._least, self._setting
        if (short := self.exact & (self._hold < least * (1 - 1e-9))).any():
            row = int(np.flatnonzero(short)[0])
            raise Refused(
                f"A step of {self._hold[row]:.4g} s is too short for these instruments, which need {least[row]:.4g} s "
                "with their latency, settling and integration. Lengthen it, or shorten the integration time."
            )
        if self.sequenced:
            stairs = np.maximum(self.ramps.seconds, self.ramps.counts * self._shortest)
        else:
            stairs = self.ramps.seconds + np.maximum(self.ramps.counts - 1, 0) * setting
        return stairs, np.maximum(self._hold, least)

    def steps(self) -> Iterator[Step]:
        holds = np.maximum(self._hold, self._least) if self.sequenced else self._hold
        for row, levels in enumerate(self.ramps.path[1:]):
            for stair in self.ramps.stairs(row):
                yield stair._replace(seconds=max(stair.seconds, self._shortest)) if self.sequenced else stair
            yield Step(levels.tolist(), float(holds[row]), bool(self.exact[row]), bool(self.measured[row]))

    @cached_property
    def _shortest(self) -> float:
        name = str(self.sequenced)
        return self._source(name).shortest_step(self.schedule.sense[name] if self.reads_itself else None)

    @cached_property
    def _setting(self) -> NDArray[np.float64]:
        return (self.ramps.change > 0) @ np.array([self._source(name).latency for name in self.driven])

    @cached_property
    def _least(self) -> NDArray[np.float64]:
        """The shortest that each row can be."""
        if not self.sequenced:
            return self._setting + self.measured * (self.settle + self.reading_time)
        others = self.reading_time + GUARD if self.meters else 0.0
        return np.where(self.measured, self.settle + max(others, self._shortest), self._shortest)

    def _sequenced(self) -> str | None:
        if len(self.driven) != 1:
            return None
        steps = len(self._hold) + int(self.ramps.counts.sum())
        return self.driven[0] if steps <= getattr(self._source(self.driven[0]), "longest_sequence", 0) else None

    def _source(self, name: str) -> Any:
        return self.members[self.schedule.terminals[name].instrument]


def segments_of(schedule: Schedule, members: Mapping[str, Any]) -> Iterator[Segment]:
    routes = selection(schedule)
    cuts = [0, *(np.flatnonzero(np.diff(routes)) + 1).tolist(), len(routes)]
    for first, last in pairwise(cuts):
        yield Segment(schedule, int(routes[first]), first, last, members)


class Timing:
    """How long the steps whose length was asked for really took."""

    KEPT = 1000

    def __init__(self) -> None:
        self.durations: list[float] = []
        self.worst, self.clocks = 0.0, set[str]()

    def add(self, step: Step, seconds: float, whole: bool = True) -> None:
        if step.exact:
            self.worst = max(self.worst, math.fabs(seconds - step.seconds) * whole)
            if len(self.durations) < self.KEPT:
                self.durations.append(round(seconds, 6))

    def notes(self) -> dict[str, Any]:
        return {"timed_by": sorted(self.clocks), "durations": self.durations, "worst_error": round(self.worst, 6)}
