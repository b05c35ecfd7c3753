"""A track as a row of events (edges and readings), and how much harm a join would do after each.

Whole numbers of time are microseconds.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from labrc import Schedule
from labrc.shot import level_nearer_baseline
from labrc_drivers.smu.joins import LONG, Join, clearance, find_joins
from labrc_drivers.smu.pulses import Pulses
from labrc_drivers.smu.steps import time_steps
from labrc_drivers.smu.stretch import Floats, Mask, Ticks, Timing, microseconds

LOOK_SECONDS = 0.4  # between the readings that watch a trip in a long step
# The kinds of event, in their order within a row. An output waits while other instruments ramp. A mark does nothing,
# but keeps a join from coming sooner.
WAIT, EDGE, LOOK, READ, MARK = range(5)

# The harm of a join. That of one in which the outputs stand still is a sum: for the level, and for the time it adds.
_AT_BASELINE, _AT_A_STEADY_LEVEL, _IN_A_HOLD, _IN_A_LONG_BIAS = 0.0, 1.0, 2.0, 30.0
_MAY_LENGTHEN, _LENGTHENS = 2.5, 4.0
_ALLOWED_PAUSE, _PAUSE_IN_PASSING, _PAUSE_BETWEEN_PULSES = 0.5, 4.75, 25.0
_AWAY_WITH_A_LIMIT = 10.0  # a dead PC would leave a terminal with max_away away from rest
_BEFORE_A_RETURN = 0.4  # s. No join may end this soon before a terminal with max_away is due back
_NEVER = 2**62  # microseconds


class Timeline:
    """The edges and readings of a track, in the order of their times.

    Each array has an entry for each event. A join "at" an event comes after it.

    starts, stops: of the event itself.
    levels:        where the outputs are after it.
    resumes:       when the stretch after a join there begins.
    harm:          of such a join; infinite where there can be none.
    pauses:        whether such a join is better spent at the baseline, as it `may_pause` or the stimulus says.
    wanted:        the joins that the shot itself calls for, by their events.
    returns:       with backstops, when a terminal with `max_away` that such a join leaves away is due back; else 0.
    looks:         the times at which steps that are not read could be.
    """

    resumes: Ticks

    def __init__(
        self, track: Schedule, timing: Timing, *, may_pause: bool, may_wait_away: bool, may_delay: bool
    ) -> None:
        self.track, self.timing, self._may_pause = track, timing, may_pause
        self._harm_of_waiting_away = _AWAY_WITH_A_LIMIT if may_wait_away else np.inf
        self._pulses = Pulses(track, LONG * timing.join)
        guard = track.guard * bool(track.read)
        settle = max((track.sense[name].settle or 0.0 for name in track.read), default=0.0)
        step = max(guard + settle + timing.aperture + timing.spare + guard, timing.shortest_step)
        joins, early = find_joins(track, timing, self._pulses, step, to_fetch=may_wait_away and may_delay)
        edges, holds, tick = time_steps(track, timing, joins, microseconds(step - guard + (early or guard)))
        self.edges, self.holds = np.append(edges, 0), np.append(holds, 0)
        self.ends = np.cumsum(self.edges + self.holds)
        self._lay_out(joins, tick, microseconds(guard + settle), microseconds(early or guard))
        self.wanted = {self._event_of(join): join for join in joins}
        self.returns: Ticks = np.zeros(len(self.rows), np.int64)
        self._weigh_joins()

    @property
    def has_lead_in(self) -> bool:
        """Whether a steady level comes before a first pulse, and a join may lengthen it."""
        is_place = self.kinds[0] == EDGE and self.harm[0] < _AWAY_WITH_A_LIMIT and not self.track.guard
        is_place &= self.resumes[0] >= microseconds(self.timing.quick_join)
        return bool(is_place and len(self.track) > 2 and self._pulses.in_pulse[1] and not self._pulses.in_pulse[0])

    def use_backstops(self) -> None:
        """Let joins leave a terminal with `max_away` away, unless its return is so near that the PC might miss it."""
        track = self.track
        returns = np.full(len(track), _NEVER)
        for column in (column for column, name in enumerate(track.driven) if track.terminals[name].max_away):
            is_back = track.levels[:, column] == track.baseline[column]
            next_back = np.minimum.accumulate(np.where(is_back, self.ends - self.holds, _NEVER)[::-1])[::-1]
            returns = np.minimum(returns, np.where(is_back, _NEVER, next_back))
        self.returns = np.where(self.pauses | (returns[self.rows] == _NEVER), 0, returns[self.rows])
        self.harm[(self.returns > 0) & (self.returns - self.resumes < microseconds(_BEFORE_A_RETURN))] = np.inf
        soon = np.minimum(self.resumes, self.stops + microseconds(self.timing.join))  # only a restart fetches
        self.resumes = np.where(self.returns > 0, soon, self.resumes)

    def join_at(self, event: int) -> Join:
        row, pauses = int(self.rows[event]), bool(self.pauses[event])
        at_start = not pauses and (self.kinds[event] == EDGE or self.rows[event + 1] == row)
        return self.wanted.get(event) or Join(row, bool(at_start), to_baseline=pauses)

    def _lay_out(self, joins: list[Join], tick: int, settle: int, after_reading: int) -> None:
        track, timing, join_length = self.track, self.timing, microseconds(self.timing.join)
        read, plateaus = track.measured & bool(track.read), self.ends - self.holds
        waits, settled, tails = plateaus - self.edges, plateaus + settle, np.full(len(track), after_reading)
        marked, marks = np.zeros(len(track), bool), self.ends.copy()
        for join in joins:
            if join.at_start:
                settled[join.row] += join_length
            elif not read[join.row]:
                room = microseconds(timing.join + clearance(track)) * join.hidden
                marked[join.row], tails[join.row] = True, max(room, after_reading)
                marks[join.row] = max(marks[join.row] - room, plateaus[join.row])
            if track.guard and not (join.at_start or join.hidden):
                waits[join.row + 1] += -(-join.microseconds(timing) // tick) * tick
        last_reads = self.ends - tails - timing.conversion
        readable = (last_reads >= settled) & (self.holds > 0)
        self.looks: Ticks = last_reads[readable & ~read]
        look_rows, looks = self._watching(last_reads, settled, readable, read)
        rows = np.arange(len(track))
        events = {
            WAIT: (rows[waits < plateaus], waits[waits < plateaus]),
            EDGE: (rows, plateaus),
            LOOK: (look_rows, looks),
            READ: (rows[read], last_reads[read]),
            MARK: (rows[marked], marks[marked]),
        }
        own_rows, starts = map(np.concatenate, zip(*events.values(), strict=True))
        order = np.argsort(own_rows, kind="stable")
        self.rows: NDArray[np.intp] = own_rows[order]
        self.starts: Ticks = starts[order]
        self.kinds = np.repeat(np.array(list(events), np.int8), [len(each) for each, _ in events.values()])[order]
        self.is_reading: Mask = (self.kinds == READ) | (self.kinds == LOOK)
        self.stops: Ticks = self.starts + timing.conversion * self.is_reading
        self.levels: Floats = track.levels[self.rows]
        waiting = self.rows[self.kinds == WAIT]
        self.levels[self.kinds == WAIT] = level_nearer_baseline(
            track.baseline, track.origins[waiting], track.levels[waiting]
        )

    def _watching(self, last: Ticks, first: Ticks, readable: Mask, read: Mask) -> tuple[NDArray[np.intp], Ticks]:
        """The rows and times of the readings that only watch for a trip, counted back from the `last` of each row."""
        apart = max(microseconds(LOOK_SECONDS), self.timing.conversion)
        watches = readable & bool(self.timing.reads_trips and self.track.watched)
        counts = np.where(watches, (last - first) // apart + 1 - read, 0)
        rows = np.repeat(np.arange(len(last)), counts)
        before_last = np.cumsum(counts)[rows] - 1 - np.arange(len(rows)) + read[rows]
        return rows, last[rows] - apart * before_last

    def _event_of(self, join: Join) -> int:
        if not join.at_start:
            return int(self.rows.searchsorted(join.row, "right")) - 1
        first = int(self.rows.searchsorted(join.row))
        return first + int(self.kinds[first] == WAIT)

    def _weigh_joins(self) -> None:
        """Work out the `harm` of a join at each event, whether it `pauses`, and when the next stretch `resumes`."""
        track, timing, pulses, rows = self.track, self.timing, self._pulses, self.rows
        self.resumes = np.append(self.starts[1:], self.stops[-1])
        room, join = self.resumes - self.stops, microseconds(timing.join)
        is_free = (room >= join) | ~track.exact[rows]
        added = np.select([is_free, room >= microseconds(timing.quick_join)], [0.0, _MAY_LENGTHEN], _LENGTHENS)
        standing = self._harm_of_standing()[rows] + added
        pausing = np.select(
            [pulses.at_baseline, track.split, pulses.passes_baseline, pulses.in_pulse & ~pulses.goes_on],
            [np.inf, _ALLOWED_PAUSE, _PAUSE_IN_PASSING, _PAUSE_BETWEEN_PULSES],
            np.inf,
        )
        pausing[~(track.split | self._may_pause)] = np.inf
        pausing[:-1][pulses.at_baseline[1:]] = np.inf  # the next step serves as well
        pausing = np.where(np.append(rows[1:] != rows[:-1], False), pausing[rows], np.inf)
        if track.guard:  # nothing may be lengthened, and the PC has to be free when the others read
            is_clear = self.stops + join + microseconds(clearance(track)) <= self.ends[rows]
            standing[~(is_clear & (room >= join) & (self.kinds != WAIT))] = pausing[:] = np.inf
            self.resumes = np.where(self.kinds == EDGE, np.minimum(self.resumes, self.stops + join), self.resumes)
        self.harm: Floats = np.minimum(standing, pausing)
        self.pauses: Mask = pausing < standing
        for event, wanted in self.wanted.items():
            self.harm[event], self.pauses[event] = -1.0, wanted.to_baseline
        self.harm[-1] = -1.0
        self.stops = np.where(self.pauses, self.ends[rows], self.stops)

    def _harm_of_standing(self) -> Floats:
        """For each row, the harm of a join during which the outputs stay at that row's levels."""
        track, pulses = self.track, self._pulses
        harm = np.select(
            [pulses.at_baseline, pulses.in_pulse & pulses.is_bias, pulses.in_pulse, pulses.in_hold],
            [_AT_BASELINE, _IN_A_LONG_BIAS, np.inf, _IN_A_HOLD],
            _AT_A_STEADY_LEVEL,
        )
        limited = [bool(track.terminals[name].max_away) for name in track.driven]
        is_away = ((track.levels != track.baseline) & limited).any(axis=1)
        away: Floats = np.where(is_away, self._harm_of_waiting_away, 0.0)
        return harm + away
