"""The joins that a shot itself calls for, because the PC has to change a compliance, judge a condition or fetch."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from labrc import Refused, Schedule
from labrc_drivers.smu.pulses import Pulses
from labrc_drivers.smu.stretch import Floats, Timing, microseconds

LONG = 10  # a level that lasts as long as so many joins is hardly changed by one more
SHARED = 2  # a join that `delays` gets the time of so many joins, since another instrument may need the PC in it too
_FEWEST_IN_A_SWEEP = 4  # rows
LONGEST_OVERSHOOT = 2.0  # s, for which a shot may play on after its condition has been met
WAITING_SECONDS = 1.7  # the longest that a reading waits for its stretch to end, so that it is stored within 2 s


@dataclass(frozen=True)
class Join:
    """The time between two stretches. It lies in `row`: before that is read if `at_start`, else at its end.

    hidden:      it fits into the row, whose end the PC then times. Otherwise it lengthens the row.
    to_baseline: it is a pause after this row, which the outputs spend at the baseline.
    delays:      it is only there to fetch readings, and holds up all the instruments of the shot.
    limits:      the compliances of the driven terminals from here on, if they change.
    """

    row: int
    at_start: bool = False
    hidden: bool = False
    to_baseline: bool = False
    delays: bool = False
    limits: tuple[float, ...] | None = None

    def disturbs_timing(self, track: Schedule) -> bool:
        """Whether the time that it adds counts as late: in a chosen length, or in one step of an even sweep."""
        row = self.row
        if track.exact[row]:
            return not (self.to_baseline and track.split[row])
        is_even = not (track.until or track.guard or self.to_baseline) and len(track) > _FEWEST_IN_A_SWEEP
        counts = track.measured[row] or (track.levels[row] != track.baseline).any()
        return bool(is_even and counts and (track.levels[row] != track.origins[row]).any())

    def microseconds(self, timing: Timing) -> int:
        """The time that is set aside for it beside other instruments."""
        return microseconds(timing.join * (SHARED if self.delays else 1))


def find_joins(
    track: Schedule, timing: Timing, pulses: Pulses, reading_step: float, *, to_fetch: bool
) -> tuple[list[Join], float]:
    """The joins, and by how many seconds all readings come earlier to make room for them.

    `reading_step` is the shortest step that can be read. Beside other instruments every join needs its time set aside,
    and `to_fetch` asks for that wherever the steps are too short to hide one.
    """
    to_fetch = to_fetch and bool(track.guard) and not track.until
    if timing.is_sampled or not (track.compliance or track.until or to_fetch):
        return [], 0.0
    read, room = track.measured & bool(track.read), timing.join + clearance(track)
    free = float(track.hold[read & track.exact].min(initial=np.inf)) - reading_step
    if room / 2 <= free < room and not (track.guard or track.compliance):
        room = free - 1e-6  # most joins are quicker than `timing.join`
    if free >= room and (track.compliance or track.until):
        try:
            joins = _Search(track, timing, pulses, reading_step, room, early=True).joins()
        except Refused:
            joins = []  # the room that early readings take may be needed at the start of a step
        if any(join.hidden and not join.at_start and read[join.row] for join in joins):
            return joins, room
    search = _Search(track, timing, pulses, reading_step, timing.join + clearance(track), early=False)
    return search.joins(to_fetch=to_fetch), 0.0


def clearance(track: Schedule) -> float:
    """How long before a step's end a join has to be over, so that it does not keep the PC from other meters."""
    if not (track.guard and track.measured.any()):
        return 0.0
    return 1.5 * track.guard + max((each.settle or 0.0) + (each.integration or 0.0) for each in track.sense.values())


def limits_of(track: Schedule) -> Floats:
    """The compliances, as (rows, driven terminals)."""
    return np.column_stack([track.compliance_of(name) for name in track.driven])


class _Search:
    """One search of a track for the joins that it calls for.

    `room` is the seconds that a join takes within a step. With `early`, the readings come that much earlier.
    """

    def __init__(
        self, track: Schedule, timing: Timing, pulses: Pulses, reading_step: float, room: float, *, early: bool
    ) -> None:
        self.track, self.timing, self.pulses = track, timing, pulses
        self.reading_step, self.room, self.early = reading_step, room, early
        self.read = track.measured & bool(track.read)
        self.found: dict[tuple[int, bool], Join] = {}

    def joins(self, *, to_fetch: bool = False) -> list[Join]:
        if self.track.compliance:
            self._for_compliances()
        if self.track.until and self.timing.streams:
            self._after_slow_steps()
        elif self.track.until:
            self._for_conditions()
        elif to_fetch:
            self._in_fast_shared_steps()
        return sorted(self.found.values(), key=lambda join: (join.row, not join.at_start))

    def _for_compliances(self) -> None:
        """Add a join wherever a compliance changes.

        A compliance falls before an edge and rises after it. Beside a step at zero, it changes in that step.
        """
        track, limits = self.track, limits_of(self.track)
        at_zero = (track.levels == 0).all(axis=1) & (not track.guard)
        for row in np.flatnonzero((limits[1:] != limits[:-1]).any(axis=1)).tolist():
            old, new = limits[row], limits[row + 1]
            across = new if at_zero[row] else old if at_zero[row + 1] else np.minimum(old, new)
            changes = ((row, False), old, across), ((row + 1, True), across, new)
            wanted = {place: tuple(after.tolist()) for place, before, after in changes if (before != after).any()}
            in_pulse = any(self.pulses.in_pulse[step] and track.exact[step] for step, _ in wanted)
            if in_pulse and self._may_pause(row) and not track.baseline.any():
                self.found[row, False] = Join(row, to_baseline=True, limits=tuple(new.tolist()))
                continue
            for place, after in wanted.items():
                if not (join := self._join_at(*place, lowers=not place[1])):
                    raise Refused(
                        f"The compliance changes beside step {place[0] + 1}, which is a pulse of "
                        f"{track.hold[place[0]]:g} s, and a change takes {self.timing.join:g} s. Put a step at 0 "
                        f"between the two, or make the steps at least {self._step_with_room:.3g} s long."
                    )
                self.found[place] = replace(join, limits=after)

    def _for_conditions(self) -> None:
        """Add the joins at which the PC judges the shot's conditions.

        The readings reach the PC at a join, so there is one at the first place after each reading that allows it.
        """
        track, steps = self.track, len(self.track) - 1
        ends = np.cumsum(np.maximum(track.hold, self.reading_step * track.measured) + track.edge)
        joined, unjudged = 0.0, None  # the times of the last join, and of the first reading since
        for row, at_start in ((row, at_start) for row in range(steps) for at_start in (True, False)):
            now = ends[row] - track.hold[row] * at_start
            if unjudged is None and track.measured[row] and not at_start:
                unjudged = now
            if unjudged is not None and now - unjudged > LONGEST_OVERSHOOT:
                raise Refused(
                    f"This shot could not stop on its condition for over {LONGEST_OVERSHOOT:g} s, since the "
                    "instrument only hands over readings between its pulses. Put a step at the baseline after the "
                    f"readings, or make the steps at least {self._step_with_room:.3g} s long."
                )
            join = self.found.get((row, at_start))
            if not join and unjudged is not None and (at_start or row < steps - 1):
                join = self._outside_pulses(row, at_start)
                if join and self._disturbs(join) and now - joined < LONG * self.timing.join:
                    join = None
            if join:
                self.found[row, at_start], joined, unjudged = join, now, None

    def _in_fast_shared_steps(self) -> None:
        """Add the joins that fetch readings in a shot that is shared with other instruments.

        Where no step has room for a join in time, every instrument waits after a step that is no pulse.
        """
        track, pulses, join = self.track, self.pulses, self.timing.join
        seconds = np.maximum(track.hold, self.reading_step * track.measured)[:-1]
        ends, window = np.cumsum(seconds), max(WAITING_SECONDS - SHARED * join, WAITING_SECONDS / 2)
        is_place = (~pulses.in_pulse | pulses.is_bias)[:-1]
        reading = (track.guard + self.timing.conversion / 1e6) * self.read[:-1]
        has_room = is_place & (seconds >= np.maximum(self.room, join + reading) + 2e-6)  # at the step's start
        has_room[[row + (not at_start) for row, at_start in self.found if row + 1 < len(ends)]] = True
        roomy, places, row = np.flatnonzero(has_room), np.flatnonzero(is_place[:-1]), 0
        while row < len(ends) and ends[-1] - ends[row] > window:  # `row` is the first that has not been fetched
            reach = int(ends.searchsorted(ends[row] + window, "right")) - 1
            if len(near := roomy[slice(*roomy.searchsorted([row + 1, reach + 2]))]):
                row = int(near[-1])
                continue
            low, high = places.searchsorted([row, reach + 1]).tolist()
            if not len(near := places[low : max(high, low + 1)]):
                return
            at_rest = near[pulses.at_baseline[near] & (near >= (row + reach) // 2)]
            last = int((at_rest if len(at_rest) else near)[-1])
            if last == row or not has_room[last]:
                self.found.setdefault((last, False), Join(last, delays=True))
            row = last + (last == row or not has_room[last])

    def _after_slow_steps(self) -> None:
        """Add a join after each slow step that is read, for a condition on an instrument that streams.

        The readings reach the PC anyway. But with a join, a PC that is late cannot let the next step begin.
        """
        track = self.track
        slow = track.measured & (track.hold >= self.timing.slow_step) & ~(self.pulses.in_pulse & track.exact)
        for row in np.flatnonzero(slow[:-2]).tolist():
            if (row, False) not in self.found and (join := self._join_at(row, False)):
                self.found[row, False] = join

    def _outside_pulses(self, row: int, at_start: bool) -> Join | None:
        track, pulses = self.track, self.pulses
        if not (pulses.in_pulse[row] and track.exact[row]) or track.guard or pulses.is_bias[row]:
            return self._join_at(row, at_start)
        is_last_chance = not at_start and pulses.in_pulse[row + 1] and self._may_pause(row)
        return Join(row, to_baseline=True) if is_last_chance else None

    def _may_pause(self, row: int) -> bool:
        """Whether the outputs can wait at the baseline after this row, with no edge that they would not make anyway."""
        pulses, track = self.pulses, self.track
        is_between = not (pulses.at_baseline[row] or pulses.at_baseline[row + 1])
        return bool(not track.guard and is_between and (track.split[row] or pulses.passes_baseline[row]))

    def _join_at(self, row: int, at_start: bool, *, lowers: bool = False) -> Join | None:
        """A join at the start or the end of this row, or None if it would lengthen a short pulse."""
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
        if not self.pulses.is_long[row] or (at_start and track.guard):
            return None
        return Join(row, at_start)

    def _disturbs(self, join: Join) -> bool:
        """Whether it lengthens a fast sweep, a fast train or a long pulse, which it should then do seldom."""
        track, pulses, row = self.track, self.pulses, join.row
        if join.hidden or pulses.at_baseline[row] or not track.exact[row] or (join.to_baseline and track.split[row]):
            return False
        in_peak = (pulses.in_pulse[row] or pulses.in_hold[row]) and not join.to_baseline
        return bool(in_peak or track.hold[row] < self.timing.slow_step)

    @property
    def _step_with_room(self) -> float:
        """The length of a step, in seconds, that always has a place for its joins."""
        least = max(self.reading_step + 2 * self.room, LONG * self.timing.join if self.track.guard else 0.0)
        return float(np.ceil(100 * least) / 100)
