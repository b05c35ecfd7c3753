"""One instrument made of drivers that only set and read, timed by the bench's clock."""

from __future__ import annotations

import math
from collections.abc import Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from labrc.common.clock import Clock
from labrc.errors import InstrumentError, Refused
from labrc.instrument.protocol import NO_READINGS, Program, Progress, abilities_of
from labrc.shot.response import AT_LIMIT, MISTIMED, Response, reading_status
from labrc.shot.schedule import Levels, Schedule
from labrc.shot.terminal import Terminal
from labrc.stepping.members import Reading
from labrc.stepping.outputs import Outputs
from labrc.stepping.segments import GUARD, Segment, Step, segments_of
from labrc.stepping.timing import TrueTimes

Waits = Generator[float, None, None]  # it yields each time until which it has nothing to do
Taken = dict[str, tuple[Reading, float]]  # for each terminal, its reading and when that ended

_POLL, _PATIENCE = 0.001, 2.0  # s: how often to ask whether a sequence's step has ended, and how long past its time


class Stepper:
    """An `Instrument` that the PC times, made of drivers that only set and read, which are its members.

    Steps end at deadlines, so the time that a call takes does not add up over a shot.

    Where one source alone moves and it has sequences, it is given the whole segment, with its return to the baseline.
    The commutator is idle between shots, unless a terminal behind it is held.
    """

    _track: Schedule
    _times: TrueTimes

    def __init__(self, members: Mapping[str, Any], clock: Clock) -> None:
        self._outputs, self._clock = Outputs(members, clock), clock
        self._checked: Mapping[str, Terminal] | None = None
        self._playing: Waits | None = None
        self._origin = self._due = 0.0
        self._progress = Progress()
        self._ready: list[Response] = []
        self._withheld: list[Response] = []  # readings kept until after the next edge, which storing would delay
        self._compliances: dict[str, float] = {}  # as they are set now, of the terminals whose compliance changes

    def compile(self, track: Schedule) -> Program:
        """Work out how long each row of the track will take with these members, or raise `Refused`."""
        if track.terminals is not self._checked:
            self._outputs.check_wiring(track.terminals)
            self._checked = track.terminals
        self._check_compliances(track)
        switching = 2 * self._outputs.commutator.switching_time if self._outputs.commutator else 0.0
        program = Program(track, np.zeros(len(track)), np.zeros(len(track)))
        blind = program.blind = np.zeros(len(track), bool)
        for segment in segments_of(track, self._outputs.members):
            edges, holds = segment.seconds()
            rows = slice(segment.first, segment.first + len(holds))
            # The segment before ends with a return to rest, which belongs to the edge of this one's first row.
            program.edge[segment.first] += program.hold[segment.first] + switching * (segment.route is not None)
            program.edge[rows] += edges
            program.hold[rows] = holds
            blind[rows] = segment.blind
            program.trip_seconds = max(program.trip_seconds, segment.watch_seconds + segment.reading_time)
            program.overshoot_seconds = max(program.overshoot_seconds, GUARD * bool(segment.sequenced))
        if track.guard:
            program.edge = np.maximum(program.edge, track.edge)
        return program

    def open(self, terminals: Mapping[str, Terminal]) -> Mapping[str, Any]:
        return self._outputs.open(terminals)

    def arm(self, program: Program) -> None:
        self._track, self._times = program.track, TrueTimes(program.track)
        self._ready, self._withheld, self._progress, self._outputs.skew = [], [], Progress(), {}
        self._outputs.use_sense_leads(True)
        self._playing = self._play()
        next(self._playing)

    def start(self, leader: float | None) -> float:
        self._origin = self._due = self._clock.now() if leader is None else leader
        return self._origin

    def fetch(self) -> Progress:
        if self._playing and self._clock.now() >= self._due:
            try:
                self._due = next(self._playing)
            except StopIteration:
                self._wind_up()
        progress, self._progress = self._progress, Progress()
        progress.readings = Response.join(self._ready, self._track.read) if self._ready else NO_READINGS
        progress.finished, progress.fetch_again_at, self._ready = self._playing is None, self._due, []
        return progress

    def halt(self) -> None:
        if self._playing:
            self._playing.close()
            self._times.ended(self._clock.now(), whole=False)
            self._wind_up()

    def park(self, baseline: Levels) -> None:
        self._outputs.park(baseline)
        if not baseline:
            self._outputs.use_sense_leads(False)

    def close(self) -> None:
        self._playing = None
        self._outputs.close()

    def _check_compliances(self, track: Schedule) -> None:
        for name in track.driven:
            terminal = track.terminals[name]
            source, unit = self._outputs.members.get(terminal.instrument), terminal.compliance_unit
            if least := abilities_of(source).least_compliance.get(unit):
                lowest = np.min(track.compliance.get(name, track.sense[name].compliance or least))
                if lowest < least:
                    raise Refused(
                        f"The compliance of {name!r} must be at least {least:g} {unit} on {terminal.instrument!r}, "
                        f"not {lowest:g} {unit}. Raise it."
                    )

    def _wind_up(self) -> None:
        self._playing, track, notes = None, self._track, self._times.notes()
        used = {track.terminals[name].instrument for name in track.moving}
        used |= {track.terminals[name].reader for name in track.read}
        if len(used) > 1:
            notes["skew"] = {name: round(self._outputs.skew.get(name, 0.0), 6) for name in sorted(used)}
        self._hand_over(Response(notes=notes))

    def _hand_over(self, *more: Response) -> None:
        self._ready += [*self._withheld, *more]
        self._withheld = []

    def _play(self) -> Waits:
        """Play the track, segment by segment. Up to its first yield, which `arm` runs, it only sets the members up."""
        track, outputs = self._track, self._outputs
        for segment in segments_of(track, outputs.members):
            around_first_edge = slice(max(segment.first - 1, 0), segment.first + 1)
            self._compliances = {name: limits[around_first_edge].min() for name, limits in track.compliance.items()}
            for name in dict.fromkeys([*segment.live, *segment.read]):
                self._configure(name)
            yield self._clock.now()
            if outputs.commutator:
                outputs.commutator.select(segment.route)
            self._times.clocks.add("instrument" if segment.sequenced else "PC")
            yield from (self._follow if segment.sequenced else self._step)(segment)
        self._times.ended(self._clock.now())
        outputs.park(track.held)

    def _step(self, segment: Segment) -> Waits:
        """Play a segment with the PC keeping the time."""
        clock, track = self._clock, self._track
        at_once = bool(track.watched or track.until)
        last, end = Step((), 0.0, 0), 0.0
        for step in segment.steps():
            asked = clock.now()
            self._change_compliances(segment, step.row, rising=False)
            self._outputs.set(segment.driven, step.levels)
            now = clock.now()
            self._progress.levels = dict(zip(segment.driven, step.levels, strict=True))
            if self._times.began(step, now, rows=segment.last):
                self._progress.arrived_at_row = step.row
                self._change_compliances(segment, step.row, rising=True)
            is_read = step.measured or step.watched
            if step.ends is not None:
                end = max(self._origin + step.ends, now + (0.0 if step.plateau else step.seconds))
            elif step.exact:  # lost time is made up, but by no more than a tenth of a step
                end = max(end + step.seconds, asked + 0.9 * step.seconds) if last.exact else asked + step.seconds
            else:
                end = now + (0.0 if is_read else step.seconds)
            last = step
            self._hand_over()
            if is_read:
                yield max(end - segment.reading_time - track.guard, now + step.settle)
                taken = self._read(segment)
                self._take(segment, step, taken, late=taken if track.guard and clock.now() > end else ())
                if at_once or not step.exact:
                    self._hand_over()
            yield end

    def _follow(self, segment: Segment) -> Waits:
        """Give a segment to its source as a sequence, and keep pace with it for the other meters."""
        clock, name, steps, outputs = self._clock, str(segment.sequenced), list(segment.steps()), self._outputs
        levels, seconds = [step.levels[0] for step in steps], [step.seconds for step in steps]
        outputs.start_sequence(name, levels, seconds, segment.reads_itself)
        end, points, done = clock.now(), list[Reading](), 0
        try:
            for step in steps:
                began, end, taken, late = end, end + step.seconds, {}, False
                self._times.began(step, began, rows=segment.last)
                if (step.measured or step.watched) and segment.meters:
                    yield max(end - segment.reading_time - GUARD, began + step.settle)
                    taken, late = self._read(segment), clock.now() > end
                yield end
                while len(points) <= done and len(points := points + outputs.fetch_sequence(name)) <= done:
                    if clock.now() > began + 1.01 * step.seconds + _PATIENCE:
                        raise InstrumentError(f"The sequence on {name!r} has stalled. Run the module's self-test.")
                    end = clock.now() + _POLL  # the instrument's steps are a little longer than asked
                    yield end
                own = {name: (points[done], end)} if segment.reads_itself else {}
                done += 1
                self._take(segment, step, taken | own, late=taken if late else (), at=end)
                self._hand_over()
        except GeneratorExit:  # it is being halted, and the source may have finished further steps meanwhile
            with suppress(InstrumentError):
                points += outputs.fetch_sequence(name) if segment.reads_itself else []
                ends = np.minimum(began + np.cumsum(seconds[done:]), clock.now()).tolist()
                for step, point, end in zip(steps[done:], points[done:], ends, strict=False):
                    self._take(segment, step, {name: (point, end)}, [n for n in segment.read if n != name], at=end)
            raise
        self._times.ended(end)
        outputs.finish_sequence()

    def _configure(self, name: str) -> None:
        sense = self._track.sense[name]
        changing = name in self._compliances
        self._outputs.configure(name, replace(sense, compliance=float(self._compliances[name])) if changing else sense)

    def _change_compliances(self, segment: Segment, row: int, *, rising: bool) -> None:
        for name, present in self._compliances.items() if row < segment.last else ():
            wanted = self._track.compliance[name][row]
            if (wanted > present if rising else wanted < present) and name in (*segment.live, *segment.read):
                self._compliances[name] = wanted
                self._configure(name)

    def _read(self, segment: Segment) -> Taken:
        taken: Taken = {}
        for member, names in segment.meters.items():
            readings = self._outputs.members[member].read(names)
            taken |= {name: (reading, self._clock.now()) for name, reading in zip(names, readings, strict=True)}
        return taken

    def _take(
        self, segment: Segment, step: Step, taken: Taken, late: Sequence[str] | Taken, at: float | None = None
    ) -> None:
        """Queue one step's readings, with their flags, for `fetch`. A terminal on another route reads NaN.

        The terminals in `late` are flagged as mistimed.
        """
        if not (step.measured or step.watched):
            return
        track, now = self._track, self._clock.now() if at is None else at
        raw, status, times = {}, {}, {}
        for name in track.read if step.measured else segment.read:
            terminal, ((value, flagged), ended) = track.terminals[name], taken.get(name, ((math.nan, False), now))
            limit = (
                self._compliances.get(name, track.sense[name].compliance) if terminal.reads_what_is_limited else None
            )
            raw[name], times[name] = np.array([value], float), np.array([ended - self._origin])
            bits, reported = (int(flagged), False) if isinstance(flagged, np.uint8) else (0, bool(flagged))
            if limit and terminal.reader != terminal.instrument:
                reported = reported or bool(np.abs(value).max() >= AT_LIMIT * limit)
            status[name] = reading_status(
                raw[name], rail=terminal.full_scale or math.inf, compliance=limit, reported=reported
            ) | np.uint8(bits | MISTIMED * (name in late))
        several = len({track.terminals[name].reader for name in raw}) > 1
        piece = Response(np.array([now - self._origin]), raw, status, times=times if several else {})
        if step.measured:
            self._withheld.append(piece)
        else:
            self._progress.watched = piece
