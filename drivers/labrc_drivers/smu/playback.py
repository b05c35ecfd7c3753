"""Playing the stretches of one shot: starting each in time, polling while it plays, and fetching its readings."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import Any, Generic

import numpy as np

from labrc import InstrumentError, Program, Progress, Response
from labrc.common import Clock
from labrc.shot import IN_COMPLIANCE
from labrc.stepping import ran_long
from labrc_drivers.smu.cutter import Entry, Plan
from labrc_drivers.smu.joins import clearance
from labrc_drivers.smu.outputs import Outputs, T
from labrc_drivers.smu.planner import CONDITION_SECONDS, POLL_SECONDS, SECOND_POLL_SECONDS, STREAM_SECONDS
from labrc_drivers.smu.readings import Key, Readings
from labrc_drivers.visa import Link

Waits = Generator[float, None, None]  # it yields each time until which it has nothing to do
_LAST_POLL_SECONDS = 0.002
_HURRY_SECONDS = 0.15  # after a shorter join, the readings are handed over once the next stretch has started
_LONGEST_SILENCE = 5.0  # s between polls while no reading is due, so that a lost link is noticed
# A stretch that starts later than this moves the rest of the shot, so that no step is cut short. One that only reads
# may be later, and the next join makes up for it.
_JITTER_SECONDS, _STEADY_JITTER_SECONDS = 0.005, 0.05


class Playback(Generic[T]):
    """Plays the stretches of one shot, and fetches their readings.

    Unless the instrument streams, it never asks for readings during a stretch: that may block, and an abort too.

    remember:   keeps the key to the readings in the instrument for whoever comes after a crash.
    is_playing: whether it has started, and has neither finished nor been halted.
    """

    def __init__(
        self,
        program: Program,
        outputs: Outputs[T],
        link: Link[T],
        clock: Clock,
        ranging: float,
        remember: Callable[[Key | None], None],
    ) -> None:
        plan: Plan = program.details
        self.track, self.is_playing, self._label = program.track, False, program.label
        self._outputs, self._link, self._clock, self._ranging = outputs, link, clock, ranging
        self._timing, self._entries, self._remember = plan.timing, plan.entries, remember
        self._entry, self._waits = self._entries[0], self._play()
        self._origin = self._started = self._due = self._latency = self._next_poll = self._slip = 0.0
        self._key = Key(program.label, 0, 0.0, (), {}, np.empty(0, np.intp))
        self._taken, self._fault, self._unfetched = 0, "", False  # of the readings of this stretch
        self._limited: set[str] = set()  # the terminals that were in compliance at the last poll
        self._progress, self._is_in_a_hurry = Progress(), False
        self._late: dict[int, float] = {}  # for the steps that have a join, by how much it lengthened them
        currents = [wire.name for wire in outputs.wires if wire.sensed == "CURR"]
        self.notes: dict[str, Any] = {"gaps": [], "peak_current": dict.fromkeys(currents, 0.0)}

    def arm(self) -> None:
        with self._link.talking() as smu:
            self._outputs.load(smu, self.track, self._entry.stretch)

    def start(self) -> float:
        self.is_playing = True
        self._start()
        self._origin = self._started
        self._next_poll = self._started + POLL_SECONDS
        self._make_key(mistimed=False)
        if self.track.guard and self._latency > self.track.guard:
            raise InstrumentError(
                f"The {self._timing.label} took {2 * self._latency:.3g} s to start, so it may be out of step with the "
                "other instruments, and the shot is void. Close other programs on this PC, and try again."
            )
        return self._origin

    def fetch(self) -> Progress:
        if self.is_playing and self._clock.now() >= self._due:
            try:
                self._due = next(self._waits)
            except StopIteration:
                self.is_playing = False
        elif self._unfetched and self._outputs.levels is not None:  # the link was lost just after the stretch had ended
            with self._link.talking() as smu:
                self.keep_readings(smu)
        progress, self._progress = self._progress, Progress()
        if self.is_playing and self._is_in_a_hurry:  # storing them could make the next start late
            self._progress.readings, progress.readings = progress.readings, Response()
        if not self.is_playing:
            progress.readings = replace(progress.readings, notes=self.notes | self._late_steps())
        progress.finished, progress.fetch_again_at = not self.is_playing, self._due
        return progress

    def keep_readings(self, smu: T) -> None:
        """Fetch the readings that are left after an abort, before anything erases them.

        It tries only once, so that it cannot keep the outputs live.
        """
        if self._unfetched:
            self._unfetched = False
            self._take(smu)

    def unattended_end(self) -> str:
        """A sentence on where the outputs stay if the instrument is not reached again."""
        stretch = self._entry.stretch
        if np.array_equal(stretch.backstop[1] if stretch.backstop else stretch.levels[-1], self.track.rest):
            return "Its list ends at rest by itself."
        return "Its outputs stay away from rest until it can be reached."

    def _play(self) -> Waits:
        """Play the shot, from the moment at which its first stretch has been started.

        The player judges trips and conditions before the next stretch is loaded.
        """
        track, planned = self.track, self._origin
        yield from self._wait_for_end()
        for entry in self._entries[1:]:
            ended, due = self._started + self._entry.stretch.seconds, planned + entry.begins - self._entry.begins
            cost = self._timing.join_seconds(self._entry.stretch, entry.stretch)
            self._is_in_a_hurry = not track.until and max(due - ended, cost) < _HURRY_SECONDS
            yield from self._restart(entry, due, cost) if self._entry.stretch.backstop else self._join(entry, due)
            late = self._started - due
            jitter = _JITTER_SECONDS if entry.stretch.moves else _STEADY_JITTER_SECONDS
            planned = due if track.guard or (late < jitter and due - ended > self._timing.quick_join) else self._started
            self._make_key(mistimed=0 < track.guard < late)
            self._note_gap(self._started - ended, late)
            self._is_in_a_hurry = False
            yield from self._wait_for_end()
        with self._link.talking() as smu:
            self._outputs.follow(smu, self._outputs.levels_at(track.held))
            self._outputs.restore_limits(smu)

    def _join(self, entry: Entry, due: float) -> Waits:
        yield self._clock.now()
        with self._link.talking() as smu:
            self._outputs.load(smu, self.track, entry.stretch)
        self._entry = entry
        yield from self._watch_until(due - self._timing.quick_join)
        yield due - self._latency - entry.stretch.lead / 1e6
        self._start()

    def _restart(self, entry: Entry, due: float, cost: float) -> Waits:
        """Go on to the next stretch from one that has a backstop.

        The instrument is still busy, since it waits for the backstop, and so the join is one message.
        """
        outputs, clock, timing, stretch = self._outputs, self._clock, self._timing, self._entry.stretch
        assert stretch.backstop
        was_read = self._started + self._latency + 1e-6 * 1.0001 * (int(stretch.reads[-1]) + timing.conversion)
        yield from self._watch_until(due - cost)
        yield max(due - cost + timing.quick_join - timing.restart, was_read)
        if clock.now() + cost > self._started + stretch.backstop[0] / 1e6:
            raise InstrumentError(
                f"The PC was so late that the {timing.label} has ended the level by itself, for max_away, so the shot "
                "is void. Close other programs on this PC, and try again."
            )
        self._remember(None)
        self._unfetched = False  # whatever fails now, the readings in the instrument may be the next stretch's
        with self._link.talking() as smu:
            self._keep(outputs.restart(smu, self.track, entry.stretch, self._taken))
            asked = clock.now()
            started = -outputs.seconds_playing(smu) + (asked + clock.now()) / 2
            outputs.check(smu)
        self._check_readings()
        self._entry = entry
        self._began(started)

    def _watch_until(self, time: float) -> Waits:
        while self.track.watched and not self._timing.reads_trips and self._next_poll < time:
            yield self._next_poll
            with self._link.talking() as smu:
                self._watch(smu)

    def _start(self) -> None:
        """Start the stretch that is loaded.

        It begins between the command and its answer. The middle of the two is taken for its start.
        """
        self._remember(None)  # the old key must never be used on the new readings
        with self._link.talking() as smu:
            self._outputs.levels, sent = None, self._clock.now()
            self._outputs.start(smu)
        self._latency = (self._clock.now() - sent) / 2
        self._began(sent + self._latency)

    def _began(self, time: float) -> None:
        stretch = self._entry.stretch
        self._started = time + stretch.lead / 1e6
        self._taken, self._fault, self._slip, self._unfetched = 0, "", 0.0, True
        if len(self._entries) > 1:  # for max_away, should the PC be slow. A return to rest counts from the start
            levels, rest = stretch.levels, self.track.rest
            seen = np.where((levels == rest).any(axis=0), rest, levels[0]).tolist()
            self._progress.levels = dict(zip(self.track.driven, seen, strict=True))

    def _make_key(self, *, mistimed: bool) -> None:
        track, stretch, rails = self.track, self._entry.stretch, {}
        for wire in self._outputs.wires:
            limit = stretch.limits[track.driven.index(wire.name)]
            rails[wire.name] = wire.model.reach * (wire.sense_range(track.sense[wire.name], limit) or limit)
        zero = self._started - self._origin + int(stretch.reads[:1].sum()) / 1e6 + self._timing.aperture
        number = self._key.number + len(self._key.kept)
        self._key = Key(self._label, number, zero, track.read, rails, stretch.kept, bool(mistimed))
        if self._label and len(stretch.kept):
            self._remember(self._key)

    def _wait_for_end(self) -> Waits:
        """Wait for the stretch to end, and take its readings. Those of one with a backstop come with the restart."""
        outputs, stretch, clock, label = self._outputs, self._entry.stretch, self._clock, self._timing.label
        due = self._started + self._latency + stretch.seconds
        overdue = due + 1e-3 * stretch.seconds + max(len(stretch.reads), 1) * self._ranging + self._link.timeout
        while True:
            yield min(self._time_to_poll(), max(due, clock.now() + _LAST_POLL_SECONDS))
            with self._link.talking() as smu:
                if (is_due := clock.now() >= due) and stretch.backstop:
                    return
                if not outputs.is_playing(smu) and (is_due or clock.now() < self._last_event()):
                    break
                if self._timing.reads_trips or (self._timing.streams and clock.now() >= self._next_reading()):
                    self._take(smu)
            if not self._timing.reads_trips and clock.now() >= self._next_poll:
                if len(self._progress.watched):  # the player judges these first
                    yield clock.now()
                with self._link.talking() as smu:
                    self._watch(smu)
            if clock.now() > overdue:
                raise InstrumentError(f"The {label} is still busy long after its list should have ended. Restart it.")
        if is_due:
            outputs.levels = dict(zip(self.track.driven, stretch.levels[-1].tolist(), strict=True))
        with self._link.talking() as smu:
            self._take(smu)
            self._unfetched = False
            outputs.check(smu)
        self._check_readings()
        if not is_due:
            raise InstrumentError(f"The {label} ended its list too soon. Was its front panel used?")

    def _time_to_poll(self) -> float:
        if not self._timing.reads_trips:
            return self._next_poll
        now = self._clock.now()
        soonest = now + (CONDITION_SECONDS if self.track.until else STREAM_SECONDS)
        return max(soonest, min(self._next_reading(), now + _LONGEST_SILENCE))

    def _next_reading(self) -> float:
        """When the first reading that has not been fetched will be there."""
        reads = self._entry.stretch.reads
        coming = reads[self._taken] / 1e6 + self._timing.aperture if self._taken < len(reads) else math.inf
        return float(self._started + self._latency + coming)

    def _last_event(self) -> float:
        """The earliest time at which the stretch's last edge or reading can come.

        Before then the instrument cannot be idle, unless something has stopped it.
        """
        stretch = self._entry.stretch
        moves = (np.diff(stretch.levels, axis=0) != 0).any(axis=1)
        last = max(stretch.times[1:][moves].max(initial=0), stretch.reads.max(initial=0))
        return float(self._started - self._latency + 0.999e-6 * last)

    def _watch(self, smu: T) -> None:
        """Ask which of the terminals with a trip are in compliance, and report those to the player.

        A terminal counts as in compliance only the second time, since once may be an edge's charging.
        """
        wires = [wire for wire in self._outputs.wires if wire.name in self.track.watched]
        limited = {wire.name for wire in wires if self._outputs.in_compliance(smu, wire)}
        if names := limited & self._limited:
            limits = dict(zip(self.track.driven, self._entry.stretch.limits, strict=True))
            raw = {name: np.array([limits[name]]) for name in names}
            status = dict.fromkeys(names, np.array([IN_COMPLIANCE], np.uint8))
            self._progress.watched = Response(np.array([self._clock.now() - self._origin]), raw, status)
        self._limited = limited
        self._next_poll = self._clock.now() + (SECOND_POLL_SECONDS if limited else POLL_SECONDS)

    def _take(self, smu: T) -> None:
        self._keep(self._outputs.readings(smu, self._taken))

    def _keep(self, readings: Readings) -> None:
        stretch, peaks, first = self._entry.stretch, self.notes["peak_current"], self._taken
        taken = self._key.all_of(self._outputs.wires, readings)
        self._taken, self._fault = first + len(taken), self._fault or readings.fault
        for name in peaks:
            peaks[name] = float(np.fmax.reduce(np.abs(taken.raw[name]), initial=peaks[name]))
        self._progress.readings = Response.join(
            [self._progress.readings, self._key.kept_of(taken, first)], self.track.read
        )
        if stretch.length:  # a stretch that only makes an edge reads its charging current
            self._progress.watched = taken
        if len(planned := stretch.reads[first : self._taken]):
            slips = readings.stamps[: len(planned)] - (planned - stretch.reads[0]) / 1e6
            self._slip = max(self._slip, float(np.abs(slips).max()))
        if self._fault and self._timing.streams and self.is_playing:
            self._check_readings()

    def _check_readings(self) -> None:
        reads, label = self._entry.stretch.reads, self._timing.label
        if self._fault:
            raise InstrumentError(f"The {label} reported {self._fault}. Check the wiring and the sample.")
        if self._taken != len(reads):
            raise InstrumentError(f"The {label} took {self._taken} of {len(reads)} readings. Was its front panel used?")
        if len(reads) > 1 and self._slip > np.diff(reads).min() / 2e6:
            raise InstrumentError(
                f"The {label}'s readings came up to {self._slip:.3g} s off their steps, so the shot is void. Lengthen "
                "the steps, or raise `spare` or `ranging` in the bench file."
            )

    def _note_gap(self, seconds: float, late: float) -> None:
        """Note that the instrument stood still for `seconds` before this stretch, which then began `late`.

        It raises if that has put the instrument out of step with the others.
        """
        entry, track = self._entry, self.track
        join = entry.join
        assert join
        place = "in_step" if join.at_start or join.hidden else "after_step"
        self.notes["gaps"].append({place: join.row, "seconds": round(max(seconds, 0.0), 6)})
        if join.disturbs_timing(track):
            self._late[join.row] = self._late.get(join.row, 0.0) + (seconds if join.delays else late)
        row = join.row + (not join.at_start)
        is_one_step = entry.begins + entry.stretch.seconds <= track.ends[row] + track.guard
        is_harmless = not entry.stretch.moves or (is_one_step and late < track.hold[row] - clearance(track))
        if self._key.mistimed and not is_harmless:
            raise InstrumentError(  # their readings are in doubt too
                f"The {self._timing.label} fell {late:.3g} s behind the other instruments, so the shot is void. Close "
                "other programs on this PC, and try again."
            )

    def _late_steps(self) -> dict[str, Any]:
        hold = self.track.hold
        late = {row: round(hold[row] + more, 6) for row, more in self._late.items() if ran_long(hold[row], more)}
        return {"late_steps": list(late), "late_durations": list(map(float, late.values()))} if late else {}
