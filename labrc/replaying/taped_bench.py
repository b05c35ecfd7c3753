"""Benches that answer from a recording: to its end for a replay, and then for real for a resume."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from threading import Event
from typing import Any, Self

import numpy as np

from labrc.bench.bench import Bench, Watcher
from labrc.bench.rack import Rack
from labrc.bench.seam import Seam
from labrc.errors import InstrumentError, LabrcError, Refused
from labrc.replaying.changes import changed_instruments
from labrc.replaying.tape import Diverged, Tape, difference
from labrc.runfile.run import Shot
from labrc.shot.response import Response
from labrc.shot.stimulus import Stimulus


class ReplayBench(Bench):
    """Opens no instrument. What it takes from the tape, it also stores, so that the new run is whole."""

    def __init__(self, rack: Rack, wiring: str | None, tape: Tape, recover: Callable[[Seam], None]) -> None:
        super().__init__(rack, wiring)
        self.tape, self._recover = tape, recover
        self._last: Shot | None = None
        self._cut: Shot | None = None

    def play(self, stimulus: Stimulus, on_readings: Watcher | None = None) -> Response:
        self.limits().schedule(stimulus)
        with self._shielded() as control:
            control.checkpoint()
        self._skip_breaks()
        while seam := self.tape.at("seam"):
            self.tape.advance()
            self._mend(stimulus, **seam.details)
            self._skip_breaks()
        shot = self.tape.next
        if shot is None:
            return self._past_the_end(stimulus, on_readings)
        if not isinstance(shot, Shot):
            raise self._diverged("a shot")
        if change := difference(shot.stimulus, stimulus):
            raise self._objection(f"Shot {shot.number} differs from the recording: {change}.")
        self._copy(shot)
        self._last = shot
        if on_readings and len(shot.response):
            on_readings(shot.response, slice(0, len(shot.response)))
        return shot.response

    def rewire(self, wiring: str) -> None:
        if self._known(wiring) != self.wiring:
            self._follow("rewire", wiring=wiring)
            self.wiring = wiring

    def mount(self, number: int) -> None:
        self._follow("mount", number=number)

    def ask(self, text: str) -> str:
        self._skip_breaks()
        if (event := self.tape.at("ask")) is None:
            raise self._diverged("an answer from the operator")
        self.tape.advance()
        self.recorder.event("ask", **event.details)
        return str(event.details["answer"])

    def __enter__(self) -> Self:
        self._open = ExitStack()
        return self

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        if not any(error):
            self._skip_breaks()
            if self.tape.next is not None:
                raise self._diverged("nothing more")

    def _objection(self, message: str) -> LabrcError:
        error = self._error(message)
        return self.control.fail(error) if self.control else error

    def _error(self, message: str) -> LabrcError:
        return Diverged(message)

    def _diverged(self, wanted: str) -> LabrcError:
        entry, run = self.tape.next, self.tape.run
        if entry is None and run.status != "finished":
            return self._objection(
                f"All {run.shots} shots match, and there the recording ends, since the run was {run.status}. "
                "`labrc resume` carries it on."
            )
        if entry is None:
            return self._objection(f"At shot {run.shots} the recording has ended, and the procedure asks for {wanted}.")
        number, found = (entry.number, "a shot") if isinstance(entry, Shot) else (entry.shot, f"a {entry.kind} step")
        return self._objection(f"At shot {number} the recording has {found}, and the procedure asks for {wanted}.")

    def _past_the_end(self, stimulus: Stimulus, on_readings: Watcher | None) -> Response:
        raise self._diverged("another shot")

    def _follow(self, kind: str, **details: Any) -> None:
        self._skip_breaks()
        if (event := self.tape.at(kind)) is None or event.details != details:
            raise self._diverged(f"{kind} {next(iter(details.values()))}")
        self.tape.advance()
        self.recorder.event(kind, **details)

    def _copy(self, shot: Shot) -> None:
        schedule = self.limits(shot.wiring).schedule(shot.stimulus)
        with self._shielded():
            self.recorder.begin_shot(shot.stimulus, schedule, shot.wiring, shot.response.start)
            self.recorder.readings(shot.response)
            self.recorder.end_shot(shot.end, shot.complete, shot.response.notes)
        self.seconds = shot.end
        self.tape.advance()

    def _skip_breaks(self) -> None:
        """Pass over what the procedure must not receive: shots of a device that had changed, a cut shot, and any
        attempt to resume that came to nothing."""
        while True:
            if finding := self.tape.unsound_until():
                while self.tape.next is not finding:
                    self._pass_over()
                self._pass_over()
            elif isinstance(cut := self.tape.next, Shot) and not cut.complete:
                self._cut = cut
                self._pass_over()
                if self.tape.next and not self.tape.at("seam"):  # the procedure caught the error, and went on
                    raise InstrumentError(cut.response.notes.get("cut_by", f"Shot {cut.number} failed."))
            elif (seam := self.tape.at("seam")) and self.tape.is_abandoned(seam):
                self._pass_over()
                while self.tape.next and not self.tape.at("seam"):
                    self._pass_over()
            else:
                return

    def _pass_over(self) -> None:
        if isinstance(entry := self.tape.next, Shot):
            self._copy(entry)
        elif entry:
            self.recorder.event(entry.kind, **entry.details)
            self.tape.advance()

    def _mend(self, pending: Stimulus, insist: bool) -> None:
        self.recorder.event("seam", insist=insist)
        seam, self._cut = Seam(pending, self._last, self._cut, insist), None
        try:
            self._recover(seam)
        except (LabrcError, OSError):
            raise
        except Exception:  # the procedure's own way of skipping the pending shot
            self._mended()
            raise
        self._mended()

    def _mended(self) -> None:
        if self.tape.at("recovered"):
            self.tape.advance()
        self.recorder.event("recovered")


class ResumeBench(ReplayBench):
    """Opens the hardware only once the whole recording has matched."""

    insist = False
    on_caught_up: Callable[[], None]
    _live = False
    _offset = 0.0
    _device: int | None = None

    def play(self, stimulus: Stimulus, on_readings: Watcher | None = None) -> Response:
        return (Bench.play if self._live else ReplayBench.play)(self, stimulus, on_readings)

    def rewire(self, wiring: str) -> None:
        (Bench.rewire if self._live else ReplayBench.rewire)(self, wiring)

    def mount(self, number: int) -> None:
        self._device = number
        (Bench.mount if self._live else ReplayBench.mount)(self, number)

    def ask(self, text: str) -> str:
        self._skip_breaks()
        return (ReplayBench.ask if self.tape.next else Bench.ask)(self, text)

    def _now(self) -> float:
        return self._offset + super()._now()

    def _error(self, message: str) -> LabrcError:
        return Refused(f"{message} A run can only be resumed by the procedure that made it.")

    def _follow(self, kind: str, **details: Any) -> None:
        self._skip_breaks()
        if self.tape.next:
            super()._follow(kind, **details)
        else:  # it takes effect when the bench is opened
            self.recorder.event(kind, **details)

    def _past_the_end(self, stimulus: Stimulus, on_readings: Watcher | None) -> Response:
        self.rack.check(self.limits().schedule(stimulus))
        self.on_caught_up()
        self.recorder.update(caught_up=True)
        if self._device is not None and not self.rack.simulated:
            self._request(f"Check that the probes are on device {self._device + 1}.")
        Bench.__enter__(self)
        self._check_same_instruments()
        if self._device is not None:
            self.rack.mount(self._device)
        self._live, self._offset = True, self.seconds - self.rack.seconds
        self._mend(stimulus, self.insist)
        return self.play(stimulus, on_readings)

    def _check_same_instruments(self) -> None:
        for change in changed_instruments(self.tape.run.facts.get("instruments", {}), self.identities):
            raise Refused(f"{change} Check its address, or start a new run.")


class SimulatedResumeBench(ResumeBench):
    """Plays the recorded shots on the model again, which brings its state and its noise back, so there is no seam."""

    def __enter__(self) -> Self:
        return Bench.__enter__(self)

    def _follow(self, kind: str, **details: Any) -> None:
        super()._follow(kind, **details)
        self._disconnect()
        self.wiring = details.get("wiring", self.wiring)
        self.rack.mount(self._device or 0)
        self._connect()

    def _skip_breaks(self) -> None:
        if self.tape.at("unsound") or (isinstance(self.tape.next, Shot) and not self.tape.next.complete):
            self.tape.advance()  # it happens again, in the same way

    def _copy(self, shot: Shot) -> None:
        schedule = self.limits().schedule(shot.stimulus)
        again = Response.join(list(self.rack.play(schedule, Event())), schedule.read)
        for name, recorded in shot.response.raw.items():
            scale = np.fmax.reduce(np.abs(recorded), axis=None, initial=0.0)
            if not np.allclose(again.raw[name], recorded, rtol=0, atol=1e-4 * scale, equal_nan=True):
                raise Refused(
                    f"The simulated device no longer gives the readings of terminal {name!r} in shot {shot.number}, "
                    "so it has changed. Start a new run."
                )
        super()._copy(shot)

    def _past_the_end(self, stimulus: Stimulus, on_readings: Watcher | None) -> Response:
        self.on_caught_up()
        self.recorder.update(caught_up=True)
        self._live = True
        return self.play(stimulus, on_readings)
