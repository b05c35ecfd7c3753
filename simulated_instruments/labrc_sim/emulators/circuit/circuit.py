"""Takes the device through what all the sources do, once, and hands each meter what it sees on the way."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from labrc.common import CrashSafeRecord
from labrc.hardware import Emulation
from labrc_sim.emulators import specimen_of
from labrc_sim.emulators.circuit.cables import RESOLUTION, Cables
from labrc_sim.emulators.circuit.meters import Meter, Reading, Spot
from labrc_sim.emulators.circuit.output import Array, Line, Output
from labrc_sim.emulators.circuit.stretches import Stretches

_NO_CURRENT = np.zeros(1)
_TRIP_SECONDS = 20e-6  # from an edge that leads into compliance until a protected output is off
# A protected output on a device that changes by itself is checked at most this many times, and at most this often.
_LOOKS, _LOOK_SECONDS = 200, 0.1


class Circuit:
    """The simulated device, with all the emulated sources and meters that are connected to it.

    It moves only when an emulator calls `catch_up`, from whichever thread. `now` is how far it has got.

    lock:    an emulator holds it from catching up until it has told the circuit all that begins at that moment.
    lost:    the lines whose instrument no longer answers.
    players: are called before it moves, to `stream` what their instruments have played by themselves.
    """

    def __init__(self, emulation: Emulation) -> None:
        self.emulation, self.clock, self.specimen = emulation, emulation.clock, specimen_of(emulation)
        for terminals in emulation.file.wirings.values():
            forced = [name for name, t in terminals.items() if t.is_driven and t.force == "current"]
            self.specimen.check_terminals(terminals, forced)
        self.cables, self.lock, self.now = Cables(emulation), threading.RLock(), self.clock.now()
        self.lost: set[Line] = set()
        self.players: list[Callable[[], object]] = []
        self._outputs: dict[Line, Output] = {}
        self._memories: dict[Line, CrashSafeRecord] = {}
        self._meters: dict[Hashable, Meter] = {}
        self._flow: dict[str, tuple[float, float]] = {}  # the volts and amperes that the trace has last been given
        emulation.on_mount(lambda _: self.catch_up())
        emulation.stack.callback(self.catch_up)

    @property
    def code(self) -> int:
        """The commutator's address."""
        return self.cables.code

    def attach(self, instrument: str, *, single_channel: bool = False, resolution: float = RESOLUTION) -> None:
        """Put this instrument's terminals into the trace, as they are found. `Cables` explains the options."""
        with self.lock:
            self.cables.attached[instrument] = resolution
            if single_channel:
                self.cables.single_channel.add(instrument)
            now = self.catch_up()
            for name, line in self.cables.drivers.items():
                if line[0] == instrument:
                    self.cables.trace(name, self.output(line).stored_since(now), found=True)

    def output(self, line: Line) -> Output:
        """What this source is doing. On first use, that is as an earlier process left it."""
        with self.lock:
            if line not in self._outputs:
                self._memories[line] = self.emulation.memory("output " + " ".join(line))
                self._outputs[line] = Output.from_table(self._memories[line].read())
            return self._outputs[line]

    def level(self, line: Line) -> float:
        return float(self.output(line).at(self.clock.now()))

    def play(self, line: Line, output: Output) -> None:
        """Set what a source does from `now` on, in place of what it was still to do. Call `catch_up` first."""
        with self.lock:
            self.output(line)
            self._outputs[line] = output
            self._store(line, self.now)

    def program(
        self,
        line: Line,
        levels: Sequence[float],
        seconds: Sequence[float] = (),
        *,
        compliance: ArrayLike = math.inf,
        forces_current: bool = False,
        on: bool = True,
        after: float = 0.0,
        dies_with_process: bool = False,
    ) -> Array:
        """`play` these levels from the present on, or `after` a delay, each for its `seconds`. Gives their times."""
        with self.lock:
            now, before = self.catch_up(), self.output(line)
            begins = now + after + np.cumsum([0.0, *seconds[: len(levels) - 1]])
            limits = np.array(compliance, float) if np.ndim(compliance) else float(np.asarray(compliance))
            output = Output(begins, np.array(levels, float), limits, forces_current, on)
            if after:
                waiting = before.at(now) if before.forces_current == forces_current else 0.0
                output.times, output.levels = np.append(now, begins), np.append(waiting, levels)
                output.compliance = np.append(limits[0], limits) if isinstance(limits, np.ndarray) else limits
            output.stored_until = now if dies_with_process else math.inf
            self.play(line, output)
            return begins

    def hold(self, line: Line) -> None:
        """Keep a source at the level that it has reached, and drop the levels that it was still to play."""
        with self.lock:
            now, output = self.catch_up(), self.output(line)
            output.stored_until = now
            self.play(line, output.stored_since(now))

    def stream(self, lines: Sequence[Line], times: Array, levels: Array) -> None:
        """Add volts, as (times, lines), to what these sources with no compliance have played. It is not traced."""
        with self.lock:
            old = [self._outputs.get(line) or Output() for line in lines]
            first = max(old[0].times.searchsorted(self.now, "right") - 1, 0)
            times = np.append(old[0].times[first:], times)
            for line, before, column in zip(lines, old, levels.T, strict=True):
                self._outputs[line] = Output(times, np.concatenate([before.levels[first:], column]))

    def listen(self, key: Hashable, meter: Meter | None) -> None:
        """Let a meter see the circuit from `now` on, in place of the one that had this key. None only removes that."""
        with self.lock:
            self._meters.pop(key, None)
            if meter:
                self._meters[key] = meter

    def select(self, code: int, idle: int) -> None:
        """Set the commutator's address."""
        with self.lock:
            if code == self.code:
                return
            now, cables, trace = self.catch_up(), self.cables, self.emulation.trace
            routed = {line: name for name, line in cables.drivers.items() if cables.terminals[name].route is not None}
            for line, name in routed.items():
                away = abs(self.level(line) - cables.terminals[name].rest) > cables.resolution(name)
                # Cutting off a source that cannot be reached any more is the one safe thing left to do.
                if away and not (code == idle and line in self.lost):
                    level = f"{self.level(line):g} {cables.terminals[name].level_unit}"
                    trace.violation(f"The address went to {code} with {'/'.join(line)} at {level}.")
            if idle not in (code, self.code) and self.code in {t.route for t in cables.terminals.values()}:
                trace.violation(f"The address went from {self.code} to {code}, not through the idle code.")
            for name in cables.switch(code, now):
                cables.trace(name, self.output(cables.drivers[name]).stored_since(now))

    def measure(self, lines: Sequence[Line]) -> list[Reading]:
        """What these channels show at present."""
        with self.lock:
            spot = self._meters[Spot] = Spot(lines)
            try:
                now = self.catch_up()
                if not spot.readings:  # no time has passed
                    self._show_meters(np.array([now]), np.array([now]), [spot])
            finally:
                del self._meters[Spot]
            return spot.readings

    def catch_up(self, until: float = math.inf) -> float:
        """Let the device live through all that the sources have done, by the present or by `until`. Gives `now`."""
        with self.lock:
            until = min(until, self.clock.now())
            for player in self.players:
                player()
            while self.now < until:
                live = [output for output in self._outputs.values() if output.on]
                self._advance(max(self.now, min([until, *(output.off_at for output in live)])))
                for output in live:
                    output.on &= output.off_at > self.now
            for line, output in self._outputs.items():
                if (since := output.stored_until) < self.now:
                    output.stored_until = self.now
                    if ((output.times > since) & (output.times <= self.now)).any():
                        self._store(line, since)
            return self.now

    def _advance(self, until: float) -> None:
        """Go on to this time, or until a protected output trips."""
        outputs = {line: self.output(line) for line in self.cables.drivers.values()} | self._outputs
        meters = list(self._meters.values())
        playing = {id(o.times): o.times for o in outputs.values() if o.on and o.times[-1] > self.now}.values()
        changes = np.array([self.now])
        for times in playing:
            if len(later := times[slice(*times.searchsorted([self.now, until], "right"))]):
                changes = np.union1d(changes, later)
        protected = [line for line, output in outputs.items() if output.protected and output.on]
        cuts = [meter.cuts(changes, until) for meter in meters]
        self.specimen.seconds = self.now
        onset = self.now + self.specimen.seconds_until_fault - 1e-9  # a stretch that ends at the onset has the fault
        cuts.append(np.array([onset]))
        if protected:
            cuts.append(np.append(changes, onset) + _TRIP_SECONDS)
            if self.specimen.device.has_memory:
                cuts.append(np.arange(self.now, until, max(_LOOK_SECONDS, (until - self.now) / _LOOKS)))
        inside = np.concatenate(cuts)
        inside = inside[(inside > self.now) & (inside < until)]
        starts = np.union1d(changes, inside) if len(inside) else changes
        ends = np.concatenate([starts[1:], [until]])
        if not protected:
            self._show_meters(starts, ends, meters)
            return
        for row in range(len(starts)):  # each stretch depends on what the one before it did
            stretches = self._show_meters(starts[row : row + 1], ends[row : row + 1], meters, protected)
            tripped = [line for line in protected if stretches.reading(line, np.ones(1, bool)).in_compliance[0]]
            for line in tripped:
                outputs[line].on, outputs[line].tripped_at = False, self.now
                self._store(line, self.now)
            if tripped:
                return

    def _show_meters(self, starts: Array, ends: Array, meters: list[Meter], watched: Sequence[Line] = ()) -> Stretches:
        """Take the device through these stretches. The `watched` lines can be read in each of them."""
        wanted = [(meter, rows) for meter in meters if np.count_nonzero(rows := meter.wants(starts, ends))]
        measured = np.full(len(starts), bool(watched))
        for _, rows in wanted:
            measured |= rows
        lines = [*watched, *(line for meter, _ in wanted for line in meter.lines)]
        self.specimen.seconds = self.now
        stretches = Stretches(self.specimen, self.cables, self.output, starts, ends, measured, lines)
        self.now = float(ends[-1])
        self._trace_flow(stretches)
        for meter, rows in wanted:
            meter.take(starts[rows], ends[rows], [stretches.reading(line, rows) for line in meter.lines])
        return stretches

    def _trace_flow(self, stretches: Stretches) -> None:
        """Trace the attached terminals' real volts and amperes, if they changed. One that is off carries no current."""
        volts, amperes = {}, {}
        for name, line in self.cables.drivers.items():
            if line[0] not in self.cables.attached:
                continue
            across, through = stretches.volts[name], stretches.amperes.get(name, _NO_CURRENT)
            last = across[-1], through[-1]
            if last != self._flow.get(name) or (len(across) > 1 and ((across != last[0]) | (through != last[1])).any()):
                volts[name], amperes[name], self._flow[name] = across, through, last
        if volts:
            self.emulation.trace.write_flow(stretches.starts, volts, amperes)

    def _store(self, line: Line, since: float) -> None:
        """Write what an output does from this time on to its memory and to the trace."""
        plan = self._outputs[line].stored_since(since)
        self._memories[line].try_write(plan.as_table())
        for name, own in self.cables.drivers.items():
            if own == line and self.cables.connected(name):
                self.cables.trace(name, plan)


def circuit_of(emulation: Emulation) -> Circuit:
    return emulation.shared(Circuit)
