"""The cables of a chassis or a card: to the circuit, through the IV converters, and from outputs straight to inputs."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.hardware import Emulation
from labrc_sim.emulators.circuit import EverySample, Reading, Sampler, circuit_of
from labrc_sim.emulators.daqmx.names import Names

_MOST_WAITING = 2000  # blocks of levels that the circuit has not been handed yet
Array = NDArray[np.float64]


class Wires:
    """What each channel of a chassis or a card is connected to.

    Channels go by their full names here, such as "cDAQ1Mod1/ao0".
    """

    def __init__(self, emulation: Emulation, name: str, names: Names) -> None:
        self._emulation, self._name, self._names = emulation, name, names
        self._circuit = circuit_of(emulation)
        self._circuit.cables.full_names[name] = names.full_name
        outputs = {
            f"{device}/ao{number}": profile.output_step
            for device, profile in names.profiles.items()
            for number in range(profile.outputs)
        }
        self._columns, self._steps = (
            {line: column for column, line in enumerate(outputs)},
            np.array([*outputs.values()]),
        )
        # The trace is the only account of the levels, so a kill cannot leave two that differ.
        self._memory = emulation.memory(name)
        self._channels: dict[str, str] = self._memory.read()
        self._levels = np.array([emulation.levels_left.get(self._channels.get(line, ""), 0.0) for line in outputs])
        terminals = [terminal for wiring in emulation.file.wirings.values() for terminal in wiring.values()]
        driven = {names.full_name(t.drive) for t in terminals if t.is_driven and t.instrument == name}
        self._to_circuit = [line for line in outputs if line in driven]
        self._history: list[tuple[Array, Array]] = []
        self._waiting = [(np.array([self._circuit.now]), self._levels[None])]
        self._sampler: Sampler | EverySample | None = None
        self._wiring: tuple[object, dict[str, tuple[str, Any]]] = None, {}

    @property
    def _driven(self) -> dict[str, tuple[str, Any]]:
        """For each output, the name of its terminal in the present wiring, and that terminal."""
        if self._wiring[0] is not (terminals := self._emulation.terminals):
            own = [(key, t) for key, t in terminals.items() if t.is_driven and t.instrument == self._name]
            self._wiring = terminals, {self._names.full_name(t.drive): (key, t) for key, t in own}
        return self._wiring[1]

    def put(self, lines: Sequence[str], times: Array, levels: Array, period: float | None) -> None:
        """Set these outputs to these levels, which have the shape (times, lines), and record them in the trace."""
        driven, columns = self._driven, [self._columns[line] for line in lines]
        channels = {
            line: driven[line][0] if line in driven else f"{self._name}/{self._names.short_name(line)}"
            for line in lines
        }
        steps = self._steps[columns]
        step = float(steps.max())
        if channels.items() - self._channels.items():
            found = dict(zip(channels.values(), self._levels[columns], strict=True))
            self._emulation.trace.write(times[0] - (period or 0.1), found, period, step, found=True)
            self._channels = {k: v for k, v in self._channels.items() if v not in found} | channels
            self._memory.try_write(self._channels)
        rows = np.tile(self._levels, (len(times), 1))
        rows[:, columns] = np.round(levels / steps) * steps
        if (rows != self._levels).any():
            self._emulation.trace.write(times, dict(zip(channels.values(), rows.T[columns], strict=True)), period, step)
            if self._history:
                self._history.append((times, rows))
            changed = (rows != np.vstack([self._levels, rows[:-1]])).any(axis=1)
            self._waiting.append((times[changed], rows[changed]))
            if isinstance(self._sampler, Sampler) and any(t.has_trip for t in self._emulation.terminals.values()):
                moves = np.diff(np.vstack([self._levels, rows[changed]]), axis=0)
                turns = np.append((moves[:-1] * moves[1:] < 0).any(axis=1), True)
                self._sampler.expect_tips(times[changed][turns])
            self._levels = rows[-1]

    def hand_over(self) -> None:
        """Give the circuit the levels that have been `put` since the last time."""
        waiting, self._waiting = self._waiting, []
        if waiting and self._to_circuit:
            times, rows = (np.concatenate(part) for part in zip(*waiting, strict=True))
            columns = [self._columns[line] for line in self._to_circuit]
            self._circuit.stream([(self._name, line) for line in self._to_circuit], times, rows[:, columns])

    def hand_over_if_many(self) -> None:
        """Hand the levels to the circuit if many are waiting, so that they do not pile up while nothing is read."""
        if len(self._waiting) > _MOST_WAITING:
            self.hand_over()
            self._circuit.catch_up()

    def prepare(self, lines: Sequence[str]) -> None:
        """Have the device model load its kernels now: in the middle of a shot, that would stall the host."""
        self._measure(list(self._read(lines)))

    def sources(self, lines: Sequence[str]) -> tuple[Array, Array]:
        """The resistance, and the noise in V/√Hz, of what each of these inputs is wired to."""
        read = self._read(lines)
        ohms = [getattr(read.get(line), "source_resistance", None) or 0.0 for line in lines]
        return np.array(ohms), np.array([line in read for line in lines]) * self._emulation.settings.noise_density

    def listen(self, lines: Sequence[str], offsets: Array, period: float, *, plateaus: bool) -> float:
        """Start sampling these inputs, each so many seconds after the tick. Gives the time of the first tick."""
        self._lines, self._offsets, self._terminals = lines, dict(zip(lines, offsets, strict=True)), self._read(lines)
        read = self._terminals
        fields = {(self._name, line): "volts" if t.quantity == "voltage" else "amperes" for line, t in read.items()}
        readings = self._measure(list(read))
        self._history, self._sampler = [(np.array([-np.inf]), self._levels[None])], None
        origin, own_offsets = self._emulation.clock.now(), [self._offsets[line] for line in read]
        if read:
            if plateaus:
                reading = max(terminal.settle + terminal.integration for terminal in read.values())
                self._sampler = Sampler(fields, own_offsets, period, reading)
            else:
                self._sampler = EverySample(fields, own_offsets, period, origin)
            now = np.array([self._circuit.now])
            self._sampler.take(now, now, [Reading(*np.array(seen, float)[:, None]) for seen in readings])
        self._circuit.listen(self._name, self._sampler)
        return origin

    def stop_listening(self) -> None:
        self._history, self._sampler = [], None
        self._circuit.listen(self._name, None)

    def sense(self, ticks: Array) -> Array:
        """The volts at the inputs for these ticks, as (ticks, lines). An input with no cable shows 0."""
        volts, offsets = np.zeros((len(self._lines), len(ticks))), self._offsets
        changed, rows = (np.concatenate(part) for part in zip(*self._history, strict=True))
        kept = changed.searchsorted(ticks[-1] + min(offsets.values()), "right") - 1
        self._history = [(changed[kept:], rows[kept:])]
        outputs, found = self._outputs_at_inputs(), {}
        for row, line in enumerate(self._lines):
            if outputs.get(line) in self._columns:
                if (offset := offsets[line]) not in found:
                    found[offset] = changed.searchsorted(ticks + offset, "right") - 1
                volts[row] = rows[found[offset], self._columns[outputs[line]]]
        if self._sampler:
            self._circuit.catch_up(ticks[-1] + max(offsets.values()))
            for (line, terminal), values in zip(self._terminals.items(), self._sampler.samples(ticks), strict=True):
                rail = terminal.full_scale or math.inf  # of the converter
                volts[self._lines.index(line)] = np.clip(values, -rail, rail) / terminal.gain
        return volts.T

    def _measure(self, lines: Sequence[str]) -> list[Reading]:
        """What these inputs show now. With no inputs, the circuit is not asked.

        Read-back wires alone need no device, whose model may take long to load, and the guardian reads only those.
        """
        return self._circuit.measure([(self._name, line) for line in lines]) if lines else []

    def _read(self, lines: Sequence[str]) -> dict[str, Any]:
        """The terminal on each of these inputs that has one."""
        own = [t for t in self._emulation.terminals.values() if t.is_read and t.reader == self._name]
        return {line: terminal for terminal in own if (line := self._names.full_name(terminal.read)) in lines}

    def _outputs_at_inputs(self) -> dict[str, str]:
        """The output that each input is joined to, by a wire or inside the card."""
        emulation, full_name = self._emulation, self._names.full_name
        wires = {line: t.readback for line, (_, t) in self._driven.items() if t.readback not in (None, "internal")}
        shown = {full_name(wire): line for line, wire in wires.items()}
        if shown and emulation.due("loose-wire") <= emulation.clock.now():
            del shown[next(iter(shown))]
        loopback = emulation.file.settings[self._name].loopback  # type: ignore[attr-defined]
        if loopback and emulation.due("loose-loopback") > emulation.clock.now():
            shown[full_name(loopback[1])] = full_name(loopback[0])
        return shown | {line: re.sub(r"/_(ao\d+)_vs_aognd", r"/\1", line) for line in self._lines if "/_" in line}
