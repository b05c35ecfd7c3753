"""The cables of the two modules: to the circuit, through the IV converters, and from outputs straight to inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.hardware import Emulation
from labrc_sim.emulators.circuit import Reading, Sampler, circuit_of

STEP = 21 / 2**16  # 16 bits over +-10.5 V
LINES = [f"ao{number}" for number in range(16)]
_MOST_WAITING = 2000  # blocks of levels that the circuit has not been handed yet
Array = NDArray[np.float64]


class Wires:
    """before: what the inputs showed just before they were started."""

    def __init__(self, emulation: Emulation, name: str) -> None:
        self._emulation, self._name = emulation, name
        self._circuit = circuit_of(emulation)
        # The trace is the only account of the levels, so a kill cannot leave two that differ.
        self._memory = emulation.memory(name)
        self._channels: dict[str, str] = self._memory.read()
        self._levels = np.array([emulation.levels_left.get(self._channels.get(line, ""), 0.0) for line in LINES])
        self._history: list[tuple[Array, Array]] = []
        self._waiting = [(np.array([self._circuit.now]), self._levels[None])]
        self._sampler: Sampler | None = None
        self.before = np.empty((0, 0))

    @property
    def _terminals(self) -> dict[str, Any]:
        return {key: t for key, t in self._emulation.terminals.items() if t.instrument == self._name}

    def put(self, lines: Sequence[str], times: Array, levels: Array, period: float | None) -> None:
        """These outputs take these levels, as (times, lines)."""
        wired = {t.drive: key for key, t in self._terminals.items() if t.is_driven}
        channels = {line: wired.get(line, f"{self._name}/{line}") for line in lines}
        columns = [LINES.index(line) for line in lines]
        if channels.items() - self._channels.items():
            found = dict(zip(channels.values(), self._levels[columns], strict=True))
            self._emulation.trace.write(times[0] - (period or 0.1), found, period, STEP, found=True)
            self._channels = {k: v for k, v in self._channels.items() if v not in found} | channels
            self._memory.try_write(self._channels)
        rows = np.tile(self._levels, (len(times), 1))
        rows[:, columns] = np.round(levels / STEP) * STEP
        if (rows != self._levels).any():
            self._emulation.trace.write(times, dict(zip(channels.values(), rows.T[columns], strict=True)), period, STEP)
            if self._history:
                self._history.append((times, rows))
            changed = (rows != np.vstack([self._levels, rows[:-1]])).any(axis=1)
            self._waiting.append((times[changed], rows[changed]))
            if self._sampler and any(terminal.has_trip for terminal in self._emulation.terminals.values()):
                moves = np.diff(np.vstack([self._levels, rows[changed]]), axis=0)
                turns = np.append((moves[:-1] * moves[1:] < 0).any(axis=1), True)
                self._sampler.expect_tips(times[changed][turns])
            self._levels = rows[-1]

    def hand_over(self) -> None:
        """Give the circuit the levels that have been `put` since the last time."""
        if self._waiting:
            times, rows = (np.concatenate(part) for part in zip(*self._waiting, strict=True))
            self._waiting = []
            self._circuit.stream([(self._name, line) for line in LINES], times, rows)

    def relieve(self) -> None:
        """Keep the levels from piling up while nothing is read."""
        if len(self._waiting) > _MOST_WAITING:
            self.hand_over()
            self._circuit.catch_up()

    def prepare(self, lines: Sequence[str]) -> None:
        """Have the device model load its kernels now: in the middle of a shot, that would stall the host."""
        self._circuit.measure([(self._name, line) for line in self._read(lines)])

    def listen(self, lines: Sequence[str], period: float) -> float:
        """Start sampling these inputs. Gives the time of the first sample."""
        read = self._read(lines)
        fields = {(self._name, line): "volts" if t.quantity == "voltage" else "amperes" for line, t in read.items()}
        readings = self._circuit.measure(list(fields))
        values = [np.array([getattr(seen, field)]) for seen, field in zip(readings, fields.values(), strict=True)]
        self.before = self._at_inputs(lines, self._levels[None], values)
        self._history = [(np.array([-np.inf]), self._levels[None])]
        reading = max((terminal.settle + terminal.integration for terminal in read.values()), default=0.0)
        self._sampler = Sampler(fields, period, reading) if read else None
        if self._sampler:
            now = np.array([self._circuit.now])
            self._sampler.take(now, now, [Reading(*np.array(seen, float)[:, None]) for seen in readings])
        self._circuit.listen(self._name, self._sampler)
        return self._emulation.clock.now()

    def stop_listening(self) -> None:
        self._history, self._sampler = [], None
        self._circuit.listen(self._name, None)

    def sense(self, lines: Sequence[str], times: Array, period: float) -> Array:
        """The volts at these inputs just after each tick, as (times, lines)."""
        sampler = self._sampler
        changed, rows = (np.concatenate(part) for part in zip(*self._history, strict=True))
        index = np.searchsorted(changed, times + period * 1e-3, "right") - 1
        self._history = [(changed[index[-1] :], rows[index[-1] :])]
        if sampler:
            self._circuit.catch_up(times[-1])
        return self._at_inputs(lines, rows[index], sampler.samples(times) if sampler else [])

    def _read(self, lines: Sequence[str]) -> dict[str, Any]:
        """The terminal on each of these inputs that has one."""
        terminals = self._emulation.terminals.values()
        return {str(t.read): t for t in terminals if t.reader == self._name and t.read in lines}

    def _at_inputs(self, lines: Sequence[str], rows: Array, values: Sequence[Array]) -> Array:
        """`rows` are the outputs' levels, and `values` what the `_read` terminals give. No cable shows 0."""
        levels, nothing = dict(zip(LINES, rows.T, strict=True)), np.zeros(len(rows))  # a file may name ao16
        shown = {
            t.readback: levels.get(t.drive, nothing) for t in self._terminals.values() if t.is_driven and t.readback
        }
        if shown and self._emulation.due("loose-wire") <= self._emulation.clock.now():
            del shown[next(iter(shown))]
        loopback = self._emulation.file.settings[self._name].loopback  # type: ignore[attr-defined]
        if loopback and self._emulation.due("loose-loopback") > self._emulation.clock.now():
            shown[loopback[1]] = levels.get(loopback[0], nothing)
        for (line, terminal), value in zip(self._read(lines).items(), values, strict=True):
            rail = terminal.full_scale or math.inf  # of the converter
            shown[line] = np.clip(value, -rail, rail) / terminal.gain
        return np.column_stack([shown.get(line, nothing) for line in lines])
