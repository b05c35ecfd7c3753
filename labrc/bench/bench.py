"""The one path to a device: check, play, store, return."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from labrc.bench.bench_file import BenchFile
from labrc.bench.cabling import cabling
from labrc.bench.control import DURING_SHOT, NEVER, Control, not_suspended
from labrc.bench.rack import Rack
from labrc.bench.slow_motion import in_slow_motion
from labrc.errors import Aborted, InstrumentError, LabrcError, Tripped, explain, unknown
from labrc.runfile.recorder import Recorder
from labrc.shot.limits import Limits
from labrc.shot.response import Response
from labrc.shot.schedule import Schedule
from labrc.shot.stimulus import Stimulus
from labrc.shot.terminal import Terminal

log = logging.getLogger(__name__)

Watcher = Callable[[Response, slice], None]


class Bench:
    """Terminals with limits, and instruments behind them. Outside its `with` block it can only `check`.

    seconds: bench time at the end of the last shot.
    applied: whether any shot has reached the instruments.
    """

    def __init__(
        self, rack: Rack, wiring: str | None = None, *, control: Control | None = None, pace: float | None = None
    ) -> None:
        self.rack, self.control, self.pace = rack, control, pace
        self.name = rack.file.name
        self.wirings: Mapping[str, Mapping[str, Terminal]] = rack.file.wirings
        self.recorder = Recorder()
        self.seconds = 0.0
        self.applied = False
        self.planned: dict[str, tuple[float, float]] | None = None
        self.identities: Mapping[str, Any] = {}
        self._limits = {name: Limits(terminals) for name, terminals in self.wirings.items()}
        self.wiring = self._known(wiring or rack.cabled or next(iter(self.wirings)))
        self._open: ExitStack | None = None

    @property
    def terminals(self) -> Mapping[str, Terminal]:
        """The terminals of the present wiring."""
        return self.wirings[self.wiring]

    @property
    def driven(self) -> list[str]:
        return [name for name, terminal in self.terminals.items() if terminal.is_driven]

    @property
    def readable(self) -> list[str]:
        return [name for name, terminal in self.terminals.items() if terminal.is_read]

    def limits(self, wiring: str | None = None) -> Limits:
        return self._limits[self._known(wiring or self.wiring)]

    def check(self, stimulus: Stimulus, wiring: str | None = None) -> float:
        """The bench seconds that a stimulus takes, or `Refused`. It applies nothing."""
        return self.rack.check(self.limits(wiring).schedule(stimulus))

    def play(self, stimulus: Stimulus, on_readings: Watcher | None = None) -> Response:
        """Play one shot, from rest to rest. It is in the run file before it is returned.

        `on_readings(piece, rows)` sees the readings of a slow shot as they come, to record them for a live plot. It
        must be quick, and must not depend on how they are cut into pieces.
        """
        if self._open is None:
            raise LabrcError("The bench is not open. Play inside `with labrc.open_bench(...)`, or in `execute`.")
        schedule = self.limits().schedule(stimulus)
        self.rack.check(schedule)
        if self.planned is not None:
            self._compare_with_plan(schedule, self.planned)
        with self._shielded() as control:
            control.checkpoint()
            return self._shoot(stimulus, schedule, control, on_readings)

    def rewire(self, wiring: str) -> None:
        """Change to another wiring. On hardware the operator is told which cables to move."""
        if self._known(wiring) != self.wiring:
            self.recorder.event("rewire", wiring=wiring)
            with self._shielded():
                self._disconnect()
                self.wiring = wiring
                self._connect()

    def mount(self, number: int) -> None:
        """Change to device `number`, with the instruments disconnected. The first device is number 0."""
        self.recorder.event("mount", number=number)
        with self._shielded():
            self._disconnect()
            if not self.rack.file.simulated:
                self._request(f"The outputs are at rest. Move the probes to device {number + 1}.")
            self.rack.mount(number)
            self._connect()

    def ask(self, text: str) -> str:
        """Put a request to the operator, and give their answer. An emulated run answers itself, with nothing."""
        answer = self._request(text)
        self.recorder.event("ask", text=text, answer=answer)
        return answer

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            with self._shielded():
                if not self.rack.file.simulated:
                    stack.enter_context(not_suspended())
                self.rack.take()
                stack.callback(self.rack.release)
                stack.callback(self._disconnect)
                self._connect()
            self._open = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        stack, self._open = self._open, None
        with self._shielded():
            if stack:
                stack.close()

    def _compare_with_plan(self, schedule: Schedule, planned: dict[str, tuple[float, float]]) -> None:
        """The user has seen these spans in the dry run, so say once if a terminal leaves its own."""
        lows, highs = schedule.levels.min(axis=0).tolist(), schedule.levels.max(axis=0).tolist()
        for name, rest, low, high in zip(schedule.driven, schedule.rest.tolist(), lows, highs, strict=True):
            least, most = planned.get(name, (rest, rest))
            if low < min(least, rest) - 1e-9 or high > max(most, rest) + 1e-9:
                log.warning("Terminal %r goes from %g V to %g V, beyond what plan() declared.", name, low, high)
                planned[name] = schedule.terminals[name].span

    def _now(self) -> float:
        return self.rack.seconds

    def _shoot(self, stimulus: Stimulus, schedule: Schedule, control: Control, watcher: Watcher | None) -> Response:
        self.recorder.begin_shot(stimulus, schedule, self.wiring, start := self._now())
        pieces: list[Response] = []
        expected, received, complete = np.count_nonzero(schedule.measured), 0, False

        def take(piece: Response) -> None:
            nonlocal received
            self.recorder.readings(piece)
            pieces.append(piece)
            received += len(piece)
            if watcher and len(piece):
                watcher(replace(piece, start=start), slice(received - len(piece), received))

        self.applied = True
        try:
            self._acquire(schedule, control, take)
            if control.cause:
                raise Aborted(control.cause)
            if received != expected:
                raise InstrumentError(f"The instrument gave {received} of {expected} readings, so the shot is void.")
            complete = True
        except BaseException as error:
            if isinstance(error, Tripped):  # a driver may find one in readings that it does not hand on
                control.fail(error)
            pieces.append(Response(notes={"cut_by": explain(error)}))
            self.rack.park()
            raise
        finally:
            response = Response.join(pieces, schedule.read, start)
            self.seconds = self._now()
            self.recorder.end_shot(self.seconds, complete, response.notes)
        return response

    def _acquire(self, schedule: Schedule, control: Control, take: Callable[[Response], None]) -> None:
        tripped: Tripped | None = None
        stream = self.rack.play(schedule, control.stopped)
        if self.pace and self.rack.file.simulated:
            stream = in_slow_motion(stream, schedule.seconds, self.pace, control.stopped)
        with closing(stream), control.interruptible(DURING_SHOT):
            for piece in stream:
                # The instrument is told first, and then drained, so that a trip costs no reading.
                if not tripped and (tripped := self.limits().trip(piece)):
                    control.fail(tripped)
                    control.stopped.set()
                take(piece)
        if tripped:
            raise tripped

    def _connect(self) -> None:
        # Cables that nobody has seen are checked on hardware only; an emulator just shows the moves.
        must_ask = not self.rack.simulated or (self.rack.emulate and self.rack.cabled)
        if must_ask and len(self.wirings) > 1 and self.rack.cabled != self.wiring:
            was, self.rack.cabled = self.rack.cabled, None
            self._request(cabling(self.wirings.get(was or ""), self.terminals, self.wiring))
        self.identities = self.rack.open(self.wiring)
        self.recorder.update(instruments=self.identities)

    def _disconnect(self) -> None:
        try:
            self.rack.park()
        finally:
            self.rack.close()

    def _request(self, text: str) -> str:
        if self.rack.emulate:
            log.warning("On hardware the run would wait here: %s", text)
            return ""
        with self._shielded() as control:
            prompt = {"text": text, "at_terminal": control.asker is not None}
            try:
                return control.ask(text, lambda: self.recorder.update(prompt=prompt))
            finally:
                self.recorder.update(prompt=None)

    @contextmanager
    def _shielded(self) -> Iterator[Control]:
        """Keep signals out of the instruments' code. A bench with no run around it handles them by itself."""
        if self.control:
            with self.control.interruptible(NEVER):
                yield self.control
        else:
            control = self.control = Control()
            try:
                with control.on_signals():
                    yield control
            finally:
                self.control = None
            control.checkpoint()

    def _known(self, wiring: str) -> str:
        if wiring not in self.wirings:
            raise unknown("wiring", wiring, self.wirings)
        return wiring


def open_bench(
    bench: str | Path | BenchFile,
    *,
    wiring: str | None = None,
    seed: int = 0,
    sim: Mapping[str, Any] | None = None,
    emulate: bool = False,
    control: Control | None = None,
) -> Bench:
    """A bench for a `with` block, by name or from a file. Its shots pass the limits, and are not stored."""
    rack = Rack(BenchFile.load(bench, sim), seed=seed, emulate=emulate)
    rack.owner = Path(sys.argv[0]).name or "a Python prompt"
    return Bench(rack, wiring, control=control)
