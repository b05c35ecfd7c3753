"""Where a shot is cut into lists, because the PC has to change a compliance or to look at the readings.

Between two lists the outputs stay where they are. Nothing here depends on an instrument's commands.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from labrc import Refused, Schedule

Floats = NDArray[np.float64]
_LONG = 10  # joins. A stretch that lasts so many is hardly changed by one more
_SLOW_STEP = 0.05  # s. A sweep with such steps waits after each for its condition to be judged
_LONGEST_OVERSHOOT = 2.0  # s


@dataclass(frozen=True)
class Join:
    """The time between two lists. It lies in the plateau of `row`: just after its edge if `at_start`, else at its end.

    hidden:      it fits into the row, whose end the PC then times. Otherwise it lengthens the row.
    to_baseline: the stimulus allows a pause after this row, and the outputs spend it at the baseline.
    limits:      the compliances of the driven terminals from here on, if they change.
    """

    row: int
    at_start: bool = False
    hidden: bool = False
    to_baseline: bool = False
    limits: tuple[float, ...] | None = None


def find_joins(track: Schedule, seconds: float, reading_step: float) -> tuple[list[Join], bool]:
    """The joins, each of `seconds`, and whether all readings come earlier by that and the `clearance`.

    `reading_step` is the shortest step that can be read.
    """
    if not (track.compliance or track.until):
        return [], False
    read = track.measured & bool(track.read)
    if (track.hold[read & track.exact] >= reading_step + seconds + clearance(track)).all():
        search = _Search(track, seconds, reading_step, early=True)
        try:
            joins = search.joins()
        except Refused:
            joins = []  # the room that early readings take may be needed at the start of a step
        if any(join.hidden and not join.at_start and read[join.row] for join in joins):
            return joins, True
    return _Search(track, seconds, reading_step, early=False).joins(), False


def clearance(track: Schedule) -> float:
    """How long before a step's end a join has to be over, so that it does not keep the PC from other meters."""
    if not (track.guard and track.measured.any()):
        return 0.0
    return 1.5 * track.guard + max((each.settle or 0.0) + (each.integration or 0.0) for each in track.sense.values())


def limits_of(track: Schedule) -> Floats:
    """The compliances, as (rows, driven terminals)."""
    return np.column_stack([track.compliance_of(name) for name in track.driven])


class _Search:
    def __init__(self, track: Schedule, seconds: float, reading_step: float, *, early: bool) -> None:
        self.track, self.seconds, self.reading_step, self.early = track, seconds, reading_step, early
        self.room = seconds + clearance(track)  # that a join takes within a step
        self.read = track.measured & bool(track.read)
        self.at_baseline = (track.levels == track.baseline).all(axis=1)
        self.in_pulse, self.is_long = _pulses(track, _LONG * seconds)
        self.found: dict[tuple[int, bool], Join] = {}

    def joins(self) -> list[Join]:
        if self.track.compliance:
            self._for_compliances()
        if self.track.until:
            self._for_conditions()
        return sorted(self.found.values(), key=lambda join: (join.row, not join.at_start))

    def _for_compliances(self) -> None:
        """A compliance falls before an edge and rises after it. Beside a step at zero, it changes in that step."""
        track, limits = self.track, limits_of(self.track)
        at_zero = (track.levels == 0).all(axis=1) & (not track.guard)
        for row in np.flatnonzero((limits[1:] != limits[:-1]).any(axis=1)).tolist():
            old, new = limits[row], limits[row + 1]
            across = new if at_zero[row] else old if at_zero[row + 1] else np.minimum(old, new)
            for place, before, after in (((row, False), old, across), ((row + 1, True), across, new)):
                if (before == after).all():
                    continue
                if not (join := self._join_at(*place, lowers=not place[1])):
                    raise Refused(
                        f"The compliance changes beside step {place[0] + 1}, which is a pulse of "
                        f"{track.hold[place[0]]:g} s, and a change takes {self.seconds:g} s. Put a step at 0 between "
                        f"the two, or make the steps at least {self._roomy:.3g} s long."
                    )
                self.found[place] = replace(join, limits=tuple(after.tolist()))

    def _for_conditions(self) -> None:
        """The readings reach the PC at a join, so there is one at the first place after each reading that allows it."""
        track, steps = self.track, len(self.track) - 1
        ends = np.cumsum(np.maximum(track.hold, self.reading_step * track.measured) + track.edge)
        joined, unjudged = 0.0, None  # the times of the last join, and of the first reading since
        for row, at_start in ((row, at_start) for row in range(steps) for at_start in (True, False)):
            now = ends[row] - track.hold[row] * at_start
            if unjudged is None and track.measured[row] and not at_start:
                unjudged = now
            if unjudged is not None and now - unjudged > _LONGEST_OVERSHOOT:
                raise Refused(
                    f"This shot could not stop on its condition for over {_LONGEST_OVERSHOOT:g} s, since the "
                    "instrument only hands over readings between its pulses. Put a step at the baseline after the "
                    f"readings, or make the steps at least {self._roomy:.3g} s long."
                )
            join = self.found.get((row, at_start))
            if not join and unjudged is not None and (at_start or row < steps - 1):
                join = self._join_at(row, at_start)
                if join and self._disturbs(join) and now - joined < _LONG * self.seconds:
                    join = None
            if join:
                self.found[row, at_start], joined, unjudged = join, now, None

    def _join_at(self, row: int, at_start: bool, *, lowers: bool = False) -> Join | None:
        """None if it would lengthen a pulse."""
        track = self.track
        if not track.exact[row]:
            return Join(row, at_start, hidden=at_start and bool(track.guard))
        other = self.found.get((row, not at_start), Join(row))
        takes_two = other.hidden or (at_start and self.early and self.read[row])
        has_room = track.hold[row] >= self.reading_step + self.room * (1 + takes_two)
        if lowers and track.guard and track.measured[row]:  # another instrument may not have read this step yet
            has_room = False
        if has_room and (at_start or self.early or not self.read[row]):
            return Join(row, at_start, hidden=True)
        if track.split[row] and not (at_start or track.guard):
            return Join(row, to_baseline=True)
        if (self.in_pulse[row] and not self.is_long[row]) or (at_start and track.guard):
            return None
        return Join(row, at_start)

    def _disturbs(self, join: Join) -> bool:
        """Whether it lengthens a fast sweep or a long pulse, which it should then do seldom."""
        track, row = self.track, join.row
        if join.hidden or join.to_baseline or self.at_baseline[row] or not track.exact[row]:
            return False
        return bool(self.in_pulse[row] or track.hold[row] < _SLOW_STEP)

    @property
    def _roomy(self) -> float:
        """A step of this length always has a place for its joins."""
        least = max(self.reading_step + 2 * self.room, _LONG * self.seconds if self.track.guard else 0.0)
        return float(np.ceil(100 * least) / 100)


def _pulses(track: Schedule, long: float) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """For each row, whether it is in a pulse, and whether all the pulses that it is in are `long`.

    A pulse is a level that is at least as far from the baseline as the ones before and after it. So the steps of a
    sweep are none, except at its turning points, and nor is a small read level between two writes.
    """
    in_pulse, is_long = np.zeros(len(track), bool), np.ones(len(track), bool)
    for levels in (track.levels - track.baseline).T:
        is_new = np.append(True, levels[1:] != levels[:-1])
        sizes, number = np.pad(np.abs(levels[is_new]), 1), np.cumsum(is_new) - 1
        peak = ((sizes[1:-1] >= np.maximum(sizes[:-2], sizes[2:])) & (sizes[1:-1] > 0))[number]
        in_pulse |= peak
        is_long &= ~peak | (np.bincount(number, track.hold) >= long)[number]
    return in_pulse, is_long
