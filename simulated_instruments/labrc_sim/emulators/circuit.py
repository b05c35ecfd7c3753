"""The cables between emulated sources and meters and the simulated device, with the commutator among them."""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labrc.hardware import Emulation
from labrc.stepping import channels_of
from labrc_sim.emulators import specimen_of

Array = NDArray[np.float64]
Line = tuple[str, str]  # an instrument and its channel
_RESOLUTION = 5e-5  # V


@dataclass
class Output:
    """Each level holds from its time on. Readings are taken at the times in `due`, and wait in `taken`."""

    times: Array
    levels: Array
    due: Array = field(default_factory=lambda: np.empty(0))
    taken: list[float] = field(default_factory=list)
    lost: bool = False  # its instrument no longer answers
    stored_until: float = math.inf  # the levels after this time are not on disk yet, so they die with the process

    def at(self, seconds: ArrayLike) -> Array:
        return self.levels[np.maximum(np.searchsorted(self.times, seconds, "right") - 1, 0)]

    def stored_times(self, since: float) -> Array:
        return np.append(since, self.times[(self.times > since) & (self.times <= self.stored_until)])


class Circuit:
    """A terminal with a route follows its source while that route is selected, and is otherwise at its rest level.

    An output that was never switched on is at 0 V, and address lines that were never driven are pulled down to 0.
    """

    def __init__(self, emulation: Emulation) -> None:
        self.emulation, self.clock, self.specimen = emulation, emulation.clock, specimen_of(emulation)
        for terminals in emulation.file.wirings.values():
            self.specimen.check_terminals(terminals)
        self.code = emulation.memory("commutator").read().get("code", 0)
        self._outputs: dict[Line, Output] = {}
        self._memories = {"commutator": emulation.memory("commutator")}
        self._lock = threading.RLock()  # each SCPI instrument has its own thread

    def output(self, line: Line) -> Output:
        if line not in self._outputs:
            memory = self._memories[" ".join(line)] = self.emulation.memory("output " + " ".join(line))
            left = memory.read()
            self._outputs[line] = Output(np.array(left.get("times", [0.0])), np.array(left.get("levels", [0.0])))
        return self._outputs[line]

    def level(self, line: Line) -> float:
        return float(self.output(line).at(self.clock.now()))

    def attach(self, instrument: str) -> None:
        """Put this instrument's terminals into the trace, as they are found."""
        with self._lock:
            self.catch_up()
            self._trace([name for name, line in self._lines().items() if line[0] == instrument], found=True)

    def program(
        self,
        line: Line,
        levels: Sequence[float],
        seconds: Sequence[float] = (),
        *,
        after: float = 0.0,
        dies_with_process: bool = False,
    ) -> None:
        """From now on, or `after` a delay, these levels, each for its `seconds` and read at the end. The last stays."""
        with self._lock:
            now, output = self.catch_up(), self.output(line)
            waiting = [float(output.at(now))] if after else []
            output.due, output.taken = now + after + np.cumsum(seconds), []
            output.times = np.concatenate([[now] * len(waiting), [now + after], output.due[:-1]])
            output.levels, output.stored_until = np.array([*waiting, *levels]), now if dies_with_process else math.inf
            self._store(line, now)

    def select(self, code: int, idle: int) -> None:
        with self._lock:
            if code == self.code:
                return
            now, terminals, trace = self.catch_up(), self.emulation.terminals, self.emulation.trace
            routed = {name: line for name, line in self._lines().items() if terminals[name].route is not None}
            for line, rest in {line: terminals[name].rest for name, line in routed.items()}.items():
                # Cutting off a source that cannot be reached any more is the one safe thing left to do.
                if abs(self.level(line) - rest) > _RESOLUTION and not (code == idle and self.output(line).lost):
                    trace.violation(f"The address went to {code} with {'/'.join(line)} at {self.level(line):g} V.")
            routes = {terminal.route for terminal in terminals.values()}
            if idle not in (code, self.code) and self.code in routes:
                trace.violation(f"The address went from {self.code} to {code}, not through the idle code.")
            moved, self.code = [name for name in routed if terminals[name].route in (code, self.code)], code
            self._memories["commutator"].try_write({"code": code})
            trace.write(now, {"address": code})
            self._trace(moved, now)

    def measure(self, lines: Sequence[Line]) -> list[float]:
        """What these channels read now, at the device. One that leads to no device reads 0."""
        with self._lock:
            names = [self._read_by(line) for line in lines]
            self.catch_up()
            now = np.array([self.specimen.seconds])
            values = self._drive(now, now, np.array([True]), [name for name in names if name])
            return [float(values[name][0]) if name else 0.0 for name in names]

    def catch_up(self) -> float:
        """Let the device live through all that the outputs have done. Gives the time."""
        with self._lock:
            start, now = self.specimen.seconds, self.clock.now()
            moments = [[now], *(o.times for o in map(self.output, set(self._lines().values())))]
            sampling = {line: output for line, output in self._outputs.items() if len(output.due)}
            ends = np.unique(np.concatenate([*moments, *(output.due for output in sampling.values())]))
            if len(ends := ends[(ends > start) & (ends <= now)]):
                names = {line: self._read_by(line) for line in sampling}
                read = [name for name in names.values() if name]
                values = self._drive(np.append(start, ends[:-1]), ends, np.full(len(ends), bool(read)), read)
                for line, output in sampling.items():
                    rows = np.searchsorted(ends, output.due[output.due <= now])
                    output.taken += values[name][rows].tolist() if (name := names[line]) else [0.0] * len(rows)
                    output.due = output.due[len(rows) :]
                self.specimen.seconds = now
            for line, output in self._outputs.items():
                if (since := output.stored_until) < now:
                    output.stored_until = now
                    if ((output.times > since) & (output.times <= now)).any():
                        self._store(line, since)
            return now

    def _store(self, line: Line, since: float) -> None:
        """Write an output's levels from this time on to its memory and to the trace."""
        output = self.output(line)
        times = output.stored_times(since)
        self._memories[" ".join(line)].try_write({"times": times.tolist(), "levels": output.at(times).tolist()})
        self._trace([name for name, own in self._lines().items() if own == line and self._connected(name)], since)

    def _drive(self, starts: Array, ends: Array, measured: NDArray[np.bool_], read: list[str]) -> dict[str, Array]:
        terminals = self.emulation.terminals
        levels = {
            name: self.output(line).at(starts) if self._connected(name) else np.full(len(starts), terminals[name].rest)
            for name, line in self._lines().items()
        }
        return dict(self.specimen.drive(levels, ends - starts, measured, read)[1])

    def _trace(self, names: list[str], now: float | None = None, *, found: bool = False) -> None:
        now, lines = self.clock.now() if now is None else now, self._lines()
        for name in names:
            output = self.output(lines[name])
            times = output.stored_times(now)
            levels = output.at(times) if self._connected(name) else self.emulation.terminals[name].rest
            self.emulation.trace.write(times, {name: levels}, resolution=_RESOLUTION, found=found)

    def _lines(self) -> dict[str, Line]:
        return {name: (t.instrument, str(t.drive)) for name, t in self.emulation.terminals.items() if t.is_driven}

    def _connected(self, name: str) -> bool:
        return self.emulation.terminals[name].route in (None, self.code)

    def _read_by(self, line: Line) -> str | None:
        wired = (name for name, t in self.emulation.terminals.items() if channels_of(line[0], t)[1] == line[1])
        return next(filter(self._connected, wired), None)


def circuit_of(emulation: Emulation) -> Circuit:
    return emulation.shared(Circuit)
