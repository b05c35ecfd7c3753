"""The backend that answers from a recording: to its end for a replay, and then from instruments for a resume."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np

from labrc.bench.backend import Request
from labrc.bench.environment.goals import Goal, Wait
from labrc.bench.live import Live
from labrc.bench.player import Listener
from labrc.bench.seam import Seam
from labrc.bench.session import Session
from labrc.bench.stored_shot import StoredShot
from labrc.bench.tracks import CompiledShot
from labrc.errors import InstrumentError, LabrcError, Refused
from labrc.replaying.changes import changed_instruments
from labrc.replaying.differences import different_event, different_stimulus
from labrc.replaying.tape import Diverged, Tape, is_cut
from labrc.runfile.stored_shots import Event, Shot
from labrc.shot.limits import Limits
from labrc.shot.response import Response
from labrc.shot.schedule import Levels, Schedule
from labrc.shot.stimulus import Stimulus

_IN_WORDS = {
    "shot": "a shot",
    "wait": "a wait",
    "hold": "a hold",
    "ask": "an answer from the operator",
    "read_environment": "a reading of the environment",
}


@dataclass(frozen=True)
class Resumption:
    """How a run goes on where its recording ends."""

    insist: bool  # the user wants to go on even if the device has changed
    check_rows: Callable[[], None]  # refuses if the procedure has not recorded what it did before


class Recorded:
    """A backend that answers a procedure's requests from a recording. See `Backend` for its methods.

    The parts of the recording that the procedure is not given are still copied to the new run.

    Hardware is opened only once the whole recording has matched. A simulation that is to be resumed instead plays each
    recorded shot again, which brings the model's state and noise back, so it has no seam.
    """

    _session: Session
    _stack: ExitStack

    def __init__(self, tape: Tape, live: Live, resumption: Resumption | None = None) -> None:
        self._tape, self._live, self._resumption, self.rack = tape, live, resumption, live.rack
        self._model_follows = bool(resumption and live.rack.file.simulated)
        self._caught_up = False
        self._seconds, self._wiring = 0.0, ""
        self._device: int | None = None
        self._last: Shot | None = None
        self._cut: Shot | None = None
        self._answer: str | None = None
        self._details: Mapping[str, Any] = {}  # of the recorded event that the latest request has matched
        self._set_points: dict[str, float] = {}  # those that the run has asked for so far
        self._awaited: Goal | None = None  # a condition that no shot has followed yet
        self._earlier_gap = 0.0  # seconds from this break to the last attempt to resume, if that came to nothing

    @property
    def seconds(self) -> float:
        return self._live.seconds if self._caught_up else self._seconds

    @property
    def applied(self) -> bool:
        return self._caught_up and self._live.applied

    @property
    def failed_to_park(self) -> bool:
        return self._live.failed_to_park

    @property
    def identities(self) -> Mapping[str, Any]:
        return self._live.identities

    def compile(self, wiring: str, schedule: Schedule, *, waiting: bool = False) -> CompiledShot:
        return self._live.compile(wiring, schedule, waiting=waiting)

    def nearest_rate(self, wiring: str, schedule: Schedule) -> float:
        rate = self._live.nearest_rate(wiring, schedule)
        if self.rack.instruments:
            return rate
        # The drivers are not on this computer, so only the recording knows which rates there are.
        return min(self._tape.run.sample_rates, key=lambda recorded: abs(recorded - rate), default=rate)

    @contextmanager
    def opened(self, wiring: str, session: Session) -> Iterator[None]:
        self._session, self._wiring = session, wiring
        with ExitStack() as self._stack:
            if self._model_follows:
                self._stack.enter_context(self._live.opened(wiring, session))
            else:
                for name, log in self._tape.run.environment.items():
                    session.recorder.environment(name, log.unit, log["time"], log["value"])
            yield
        self._skip_breaks()
        if self._tape.next is not None:
            raise self._diverged("nothing more")

    def refusal(self, found: Refused | None) -> Refused | None:
        if not (event := self._tape.at("refused")):
            return found
        self._tape.advance()
        # A refusal that ended the run is tried again. One that the procedure caught has to come again.
        was_caught = self._tape.run.status == "finished" or (self._tape.next and not self._tape.at("seam"))
        return found or (Refused(event.details["text"]) if was_caught else None)

    def break_before(self, request: Request) -> Seam | None:
        if self._caught_up:
            return None
        self._skip_breaks()
        tape = self._tape
        if request.stimulus is not None and (seam := tape.at("seam")):
            tape.advance()
            return self._seam(request.stimulus, **seam.details)
        if tape.next is None and self._resumption:
            return self._go_on(request, self._resumption)
        self._match(request)
        return None

    def mended(self) -> None:
        if self._tape.at("recovered"):
            self._tape.advance()

    def play(self, shot: CompiledShot, listener: Listener) -> None:
        if self._caught_up:
            return self._live.play(shot, listener)
        recorded = self._tape.next
        assert isinstance(recorded, Shot)
        if self._model_follows:
            self._play_on_the_model(shot, recorded)
        self._last = recorded
        return self._hand_over(recorded, listener)

    def ramp(self, baseline: Levels) -> None:
        if self._is_open:
            self._live.ramp(baseline)

    def wait(self, seconds: float) -> float:
        return self._live.wait(seconds) if self._is_open else 0.0

    def reach(self, goal: Goal, wait: Wait) -> bool:
        self._set_points |= goal.set_points
        self._awaited = goal if goal.condition and goal.timeout is None else self._awaited
        if self._is_open:
            return self._live.reach(goal, wait)
        return goal.timeout is None or bool(self._details["met"])

    def environment_value(self, name: str, wait: Wait) -> float:
        return self._live.environment_value(name, wait) if self._is_open else float(self._details["value"])

    def check_held(self) -> None:
        if self._caught_up:
            self._live.check_held()

    def watch(self) -> None:
        if self._caught_up:
            self._live.watch()

    def park(self) -> None:
        if self._is_open:
            self._live.park()

    def rewire(self, wiring: str) -> None:
        self._wiring = wiring
        if self._is_open:
            self._live.rewire(wiring)

    def mount(self, number: int) -> None:
        self._device = number
        if self._is_open:
            self._live.mount(number)

    def ask(self, text: str) -> str:
        answer, self._answer = self._answer, None
        return self._session.request(text, emulated=self.rack.emulate) if answer is None else answer

    @property
    def _is_open(self) -> bool:
        return self._caught_up or self._model_follows

    def _match(self, request: Request) -> None:
        """Refuse a request that is not the next entry of the recording. An event is then taken off the tape."""
        entry = self._tape.next
        terminals = self.rack.file.wirings[self._wiring]
        if request.kind == "shot" and isinstance(entry, Shot) and request.stimulus is not None:
            with_compliance = self._tape.run.facts.get("labrc_format", 1) > 1
            if change := different_stimulus(entry.stimulus, request.stimulus, terminals, with_compliance):
                raise self._objection(f"Shot {entry.number} differs from the recording: {change}.")
        elif isinstance(entry, Event) and entry.kind == request.kind:
            if change := different_event(entry.details, request.details, terminals):
                raise self._objection(
                    f"The {entry.kind} before shot {entry.shot} differs from the recording: {change}."
                )
            self._seconds = entry.details.get("end", self._seconds)
            self._details = entry.details
            self._answer = str(entry.details["answer"]) if entry.kind == "ask" else None
            self._tape.advance()
        else:
            raise self._diverged(
                _IN_WORDS.get(request.kind) or f"{request.kind} {next(iter(request.details.values()))}"
            )

    def _go_on(self, request: Request, resumption: Resumption) -> Seam | None:
        """Pass from the end of the recording to the live bench, and return the seam if there is one.

        The instruments stay closed until a request needs the device. What is asked before that takes effect when they
        are opened.
        """
        if request.stimulus is None and not self._model_follows:
            return None
        resumption.check_rows()
        self._session.recorder.update(caught_up=True)
        live = self._live
        if self._model_follows:
            self._caught_up, live.applied = True, False
            return None
        if self._device is not None and not self.rack.simulated:
            self.ask(f"Check that the probes are on device {self._device + 1}.")
        logged = [float(log.read("time", -1)[0]) for log in self._tape.run.environment.values() if log.rows]
        seconds = max([self._seconds, *logged])  # the log may have gone on after the last shot
        self._stack.enter_context(live.opened(self._wiring, self._session, seconds))
        for change in changed_instruments(self._tape.run.facts.get("instruments", {}), live.identities):
            raise Refused(f"{change} Check its address, or start a new run.")
        if self._device is not None and self.rack.emulation:
            self.rack.emulation.mount(self._device)
        self._caught_up, gap = True, max(self._gap() - (seconds - self._seconds), 0.0)
        for goal in filter(None, [Goal(self._set_points) if self._set_points else None, self._awaited]):
            live.reach(goal, self._wait_at_rest)
        assert request.stimulus is not None
        return self._seam(request.stimulus, resumption.insist, self._earlier_gap + gap)

    def _wait_at_rest(self, seconds: float) -> None:
        with self._session.shielded() as control:
            while seconds := self._live.wait(seconds):
                control.checkpoint()

    def _gap(self) -> float:
        """The seconds by the wall clock from the end of the recording until now.

        A run with no `clock_origin`, as in format 1, is taken to have had its bench second 0 when it started.
        """
        run = self._tape.run
        origin = run.facts.get("clock_origin") or datetime.fromisoformat(run.facts["started"]).timestamp()
        return max(time.time() - origin - run.bench_seconds, 0.0)

    def _seam(self, pending: Stimulus, insist: bool, gap: float | None = None) -> Seam:
        cut, self._cut, self._earlier_gap = self._cut, None, 0.0
        return Seam(pending, self._last, cut, insist, gap)

    def _hand_over(self, shot: Shot, listener: Listener) -> None:
        """Give a recorded shot's readings to the listener as if they had just been measured, and advance the tape."""
        self._seconds, self._awaited = shot.end, None
        self._tape.advance()
        listener.started(shot.response.start)
        listener.take(shot.response)

    def _play_on_the_model(self, shot: CompiledShot, recorded: Shot) -> None:
        """Play a shot on the simulated device, and refuse to go on if its readings are not the recorded ones."""
        self._live.play(shot, comparison := _Comparison(recorded.response))
        if name := comparison.differing_terminal:
            raise Refused(
                f"The simulated device no longer gives the readings of terminal {name!r} in shot {recorded.number}, so "
                "its model or its settings have changed since the run. Start a new run."
            )

    def _skip_breaks(self) -> None:
        """Pass over the entries of the recording that the procedure must not receive.

        Those are shots of a device that had changed, whatever was cut short, and any attempt to resume that came to
        nothing. If the procedure had caught the error that cut an entry short, that error is raised again.
        """
        tape = self._tape
        if self._model_follows:
            if tape.at("unsound") or is_cut(tape.next):
                tape.advance()  # the simulation will meet the same fault again by itself
            return
        while True:
            if finding := tape.unsound_until():
                while tape.next is not finding:
                    self._pass_over()
                self._pass_over()
            elif is_cut(cut := tape.next):
                assert cut
                self._cut = cut if isinstance(cut, Shot) else self._cut
                self._pass_over() if isinstance(cut, Shot) else tape.advance()
                if tape.next and not tape.at("seam"):  # the procedure caught the error, and went on
                    notes = cut.response.notes if isinstance(cut, Shot) else cut.details
                    if isinstance(cut, Event):
                        self._session.recorder.event(cut.kind, **cut.details)
                    raise (Refused if notes.get("refused") else InstrumentError)(notes.get("cut_by", "A shot failed."))
            elif (seam := tape.at("seam")) and tape.is_abandoned(seam):
                self._earlier_gap = seam.details.get("gap") or 0.0
                self._pass_over()
                while tape.next and not tape.at("seam"):
                    self._pass_over()
            else:
                return

    def _pass_over(self) -> None:
        """Copy the next entry of the recording to the new run, without giving it to the procedure."""
        recorder = self._session.recorder
        if isinstance(entry := self._tape.next, Shot):
            schedule = Limits(self.rack.file.wirings[entry.wiring]).schedule(entry.stimulus, entry.baseline)
            stored = StoredShot(recorder, entry.stimulus, schedule, entry.wiring, entry.response.start)
            self._hand_over(entry, stored)
            stored.end(entry.end, complete=entry.complete)
        elif entry:
            recorder.event(entry.kind, **entry.details)
            self._seconds = entry.details.get("end", self._seconds)
            self._tape.advance()

    def _objection(self, message: str) -> LabrcError:
        """The error for a procedure that departs from its recording: `Refused` in a resume, `Diverged` in a replay."""
        resumed = f"{message} A run can only be resumed by the procedure that made it."
        error = Refused(resumed) if self._resumption else Diverged(message)
        return self._session.control.fail(error) if self._session.control else error

    def _diverged(self, wanted: str) -> LabrcError:
        """The error that says what the recording has next, where the procedure asks for `wanted`."""
        entry, run = self._tape.next, self._tape.run
        if entry is None and run.status != "finished":
            return self._objection(
                f"All {run.shots} shots match, and there the recording ends, since the run was {run.status}. "
                "`labrc resume` carries it on."
            )
        if entry is None:
            return self._objection(f"At shot {run.shots} the recording has ended, and the procedure asks for {wanted}.")
        number, found = (entry.number, "a shot") if isinstance(entry, Shot) else (entry.shot, f"a {entry.kind} step")
        return self._objection(f"At shot {number} the recording has {found}, and the procedure asks for {wanted}.")


class _Comparison:
    """Listens to a shot that is played again, and notes the first terminal whose readings are not those recorded."""

    label = ""

    def __init__(self, recorded: Response) -> None:
        self._recorded, self._rows = recorded, 0
        self._differing: str | None = None
        self._scales = dict.fromkeys(recorded.raw, 0.0)
        for block in recorded.blocks():
            for name, values in block.raw.items():
                self._scales[name] = np.fmax.reduce(np.abs(values), axis=None, initial=self._scales[name])

    def started(self, seconds: float) -> None: ...

    def take(self, piece: Response) -> None:
        first, self._rows = self._rows, self._rows + len(piece)
        if len(piece) and not self._differing and self._rows <= len(self._recorded):
            for name, values in self._recorded.raw.items():
                if not np.allclose(piece.raw[name], values[first : self._rows], 0, 1e-4 * self._scales[name], True):
                    self._differing = name
                    return

    @property
    def differing_terminal(self) -> str | None:
        return self._differing if self._rows == len(self._recorded) else next(iter(self._recorded.raw), None)
