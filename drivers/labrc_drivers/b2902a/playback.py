"""Playing the lists of one shot: starting each in time, polling while it plays, and fetching its readings."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from labrc import InstrumentError, Program, Progress, Response
from labrc.common import Clock
from labrc.shot import IN_COMPLIANCE, MISTIMED
from labrc.stepping import ran_long
from labrc_drivers.b2902a.joins import Floats, clearance
from labrc_drivers.b2902a.lists import POLL_SECONDS, SECOND_POLL_SECONDS, SourceList
from labrc_drivers.b2902a.outputs import Outputs
from labrc_drivers.b2902a.readings import all_readings, check_readings
from labrc_drivers.visa import Link

if TYPE_CHECKING:
    from labrc_drivers.b2902a.smu import KeysightB2900

Waits = Generator[float, None, None]  # it yields each time until which it has nothing to do
_LAST_POLL_SECONDS = 0.002
_JITTER_SECONDS = 0.005  # a list that starts later than this moves the rest of the shot, so that no step is cut short


class Playback:
    """It never asks for readings while a list plays, since such a query may block, and an abort behind it too.

    is_playing: whether it has started, and has neither finished nor been halted.
    """

    def __init__(self, program: Program, outputs: Outputs, link: Link[KeysightB2900], clock: Clock, ranging: float):
        self.track, self.is_playing = program.track, False
        self._outputs, self._link, self._clock, self._ranging = outputs, link, clock, ranging
        self._lists: list[SourceList] = program.details
        self._part, self._waits = self._lists[0], self._play()
        self._origin = self._started = self._due = self._latency = 0.0
        self._unfetched = self._is_mistimed = False
        self._progress = Progress()
        self._late: dict[int, float] = {}  # for the steps that have a join, by how much it lengthened them
        currents = [wire.name for wire in outputs.wires if wire.sensed == "CURR"]
        self.notes: dict[str, Any] = {"gaps": [], "peak_current": dict.fromkeys(currents, 0.0)}

    def arm(self) -> None:
        with self._link.talking() as smu:
            self._outputs.load(smu, self.track, self._part)

    def start(self) -> float:
        self.is_playing = True
        self._start(self._part)
        self._origin = self._started
        if self.track.guard and self._latency > self.track.guard:
            raise InstrumentError(
                f"The B2900 took {2 * self._latency:.3g} s to start, so it may be out of step with the other "
                "instruments, and the shot is void. Close other programs on this PC, and try again."
            )
        return self._origin

    def fetch(self) -> Progress:
        if self.is_playing and self._clock.now() >= self._due:
            try:
                self._due = next(self._waits)
            except StopIteration:
                self.is_playing = False
        elif self._unfetched and self._outputs.levels is not None:  # the link was lost just after the list had ended
            with self._link.talking() as smu:
                self.keep_readings(smu)
        progress, self._progress = self._progress, Progress()
        if not self.is_playing:
            progress.readings = replace(progress.readings, notes=self.notes | self._late_steps())
        progress.finished, progress.fetch_again_at = not self.is_playing, self._due
        return progress

    def keep_readings(self, smu: KeysightB2900) -> None:
        """After an abort, before anything erases them. One try only, so that it cannot keep the outputs live."""
        if self._unfetched:
            self._unfetched = False
            self._take(smu.fetch(self._outputs.channels))

    def unattended_end(self) -> str:
        """A sentence on where the outputs stay if the instrument is not reached again."""
        if (self._part.levels[-1] == self.track.rest).all():
            return "Its list ends at rest by itself."
        return "Its outputs stay away from rest until it can be reached."

    def _play(self) -> Waits:
        """From the start of the first list on. The player judges each list's readings before the next is loaded."""
        track, planned = self.track, self._origin
        yield from self._see_through()
        for part in self._lists[1:]:
            assert part.join
            ended, due = self._started + self._part.seconds, planned + part.begins - self._part.begins
            yield self._clock.now()
            with self._link.talking() as smu:
                self._outputs.load(smu, track, part)
            yield due - self._latency
            self._start(part)
            late = self._started - due
            planned = due if track.guard or late < _JITTER_SECONDS else self._started
            self._note_gap(part, self._started - ended, late)
            yield from self._see_through()
        with self._link.talking() as smu:
            self._outputs.follow(smu, self._outputs.levels_at(track.held))
            self._outputs.restore_limits(smu)

    def _start(self, part: SourceList) -> None:
        """The list begins between the command and its answer. The middle of the two is taken for its start."""
        with self._link.talking() as smu:
            self._part, self._outputs.levels, self._unfetched, sent = part, None, True, self._clock.now()
            smu.apply(f":INIT:ALL {self._outputs.listed}")
        self._latency = (self._clock.now() - sent) / 2
        self._started = sent + self._latency
        if len(self._lists) > 1:  # for max_away, should the PC be slow. A return to rest counts from the list's start
            rests = (part.levels == self.track.rest).any(axis=0)
            levels = np.where(rests, self.track.rest, part.levels[0]).tolist()
            self._progress.levels = dict(zip(self.track.driven, levels, strict=True))

    def _see_through(self) -> Waits:
        """Wait for the list to end, and take its readings."""
        outputs, part, clock = self._outputs, self._part, self._clock
        due, limited = self._started + self._latency + part.seconds, set[str]()
        overdue = due + 1e-3 * part.seconds + part.count * self._ranging + self._link.timeout
        while True:
            poll = clock.now() + (SECOND_POLL_SECONDS if limited else POLL_SECONDS)
            yield min(poll, max(due, clock.now() + _LAST_POLL_SECONDS))
            with self._link.talking() as smu:
                is_due = clock.now() >= due
                if smu.is_idle(outputs.channels) and (is_due or clock.now() < self._triggers_end()):
                    break
                limited = self._watch(smu, limited)
            if clock.now() > overdue:
                raise InstrumentError("The B2900 is still busy long after its list should have ended. Restart it.")
        if is_due:
            outputs.levels = dict(zip(self.track.driven, part.levels[-1].tolist(), strict=True))
        with self._link.talking() as smu:
            table = smu.fetch(outputs.channels)
            self._unfetched = False
            self._take(table)
            smu.apply()
            outputs.require_on(smu)
        check_readings(outputs.wires, part, table)
        if not is_due:
            raise InstrumentError("The B2900 ended its list too soon. Was its front panel used?")

    def _triggers_end(self) -> float:
        """Before then the instrument cannot be idle, unless something has stopped it."""
        part = self._part
        last = max(part.source_delay + (len(part.levels) - 1) * part.timer, (part.count - 1) * part.period)
        return self._started - self._latency + 0.999 * last

    def _watch(self, smu: KeysightB2900, limited_before: set[str]) -> set[str]:
        """The terminals that are in compliance. Only a second time counts, since once may be an edge's charging."""
        wires = [wire for wire in self._outputs.wires if wire.name in self.track.watched]
        limited = {wire.name for wire in wires if smu.channels[wire.channel].in_compliance(wire.sensed)}
        if names := limited & limited_before:
            limits = dict(zip(self.track.driven, self._part.limits, strict=True))
            raw = {name: np.array([limits[name]]) for name in names}
            status = dict.fromkeys(names, np.array([IN_COMPLIANCE], np.uint8))
            self._progress.watched = Response(np.array([self._clock.now() - self._origin]), raw, status)
        return limited

    def _take(self, table: Floats) -> None:
        track, part, peaks = self.track, self._part, self.notes["peak_current"]
        taken = all_readings(self._outputs.wires, track, part, table, self._started - self._origin)
        for name in peaks:
            peaks[name] = float(np.fmax.reduce(np.abs(taken.raw[name]), initial=peaks[name]))
        kept, doubt = taken.rows(part.kept[part.kept < len(taken)]), np.uint8(MISTIMED * self._is_mistimed)
        raw, status = ({name: kept.raw[name] for name in track.read}, {n: kept.status[n] | doubt for n in track.read})
        self._progress.readings = Response(kept.time, raw, status)
        if part.seconds:  # a list that only makes an edge reads its charging current
            self._progress.watched = taken

    def _note_gap(self, part: SourceList, seconds: float, late: float) -> None:
        """The instrument stood still for `seconds` before this list, which then began `late`."""
        join, track = part.join, self.track
        assert join
        place = "in_step" if join.at_start or join.hidden else "after_step"
        self.notes["gaps"].append({place: join.row, "seconds": max(seconds, 0.0)})
        if track.exact[join.row] and not join.to_baseline:
            self._late[join.row] = self._late.get(join.row, 0.0) + (late if join.hidden else seconds)
        self._is_mistimed = 0 < track.guard < late
        row = join.row + (not join.at_start)
        is_one_step = part.begins + part.seconds <= track.ends[row] + track.guard
        if self._is_mistimed and not (is_one_step and late < track.hold[row] - clearance(track)):
            raise InstrumentError(  # their readings are in doubt too
                f"The B2900 fell {late:.3g} s behind the other instruments, so the shot is void. Close other programs "
                "on this PC, and try again."
            )

    def _late_steps(self) -> dict[str, Any]:
        hold = self.track.hold
        late = {row: round(hold[row] + more, 6) for row, more in self._late.items() if ran_long(hold[row], more)}
        return {"late_steps": list(late), "late_durations": list(map(float, late.values()))} if late else {}
