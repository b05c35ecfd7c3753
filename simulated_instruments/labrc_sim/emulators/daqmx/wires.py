"""What lies between the two modules: the cables that the bench file describes, the device and the IV converters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.hardware import Emulation
from labrc_sim.emulators import specimen_of

STEP = 21 / 2**16  # 16 bits over +-10.5 V
LINES = [f"ao{number}" for number in range(16)]
_PLATEAU = 3  # samples. The device is solved on plateaus, and only now and then along a ramp
Array = NDArray[np.float64]


class Wires:
    """before: what the inputs showed just before they were started."""

    def __init__(self, emulation: Emulation, name: str) -> None:
        self._emulation, self._name = emulation, name
        self._specimen = specimen_of(emulation)
        for terminals in emulation.file.wirings.values():
            self._specimen.check_terminals({key: t for key, t in terminals.items() if t.instrument == name})
        # The trace is the only account of the levels, so a kill cannot leave two that differ.
        self._memory = emulation.memory(name)
        self._channels: dict[str, str] = self._memory.read()
        self._levels = np.array([emulation.levels_left.get(self._channels.get(line, ""), 0.0) for line in LINES])
        self._history: list[tuple[Array, Array]] = []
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
            self._levels = rows[-1]

    def prepare(self, lines: Sequence[str]) -> None:
        """Have the device model load its kernels now: in the middle of a shot, that would stall the host."""
        self._shown(lines, self._levels[None], self._specimen.seconds, 1e-6)

    def listen(self, on: bool) -> None:
        """The levels are kept for `sense` only while the inputs run."""
        self._history = [(np.array([-np.inf]), self._levels[None])] if on else []

    def sense(self, lines: Sequence[str], times: Array, period: float) -> Array:
        """The volts at these inputs just after each tick, as (times, lines). An input with no cable shows 0."""
        changed, rows = (np.concatenate(part) for part in zip(*self._history, strict=True))
        index = np.searchsorted(changed, times + period * 1e-3, "right") - 1
        if first := changed[0] == -np.inf:
            index, times, changed[0] = np.append(0, index), np.append(times[0] - period, times), 0.0
        self._history = [(changed[index[-1] :], rows[index[-1] :])]
        shown = self._shown(lines, rows[index], times[0], period)
        volts = np.column_stack([shown.get(line, np.zeros(len(index))) for line in lines])
        if first:
            self.before = volts[:1]
        return volts[int(first) :]

    def _shown(self, lines: Sequence[str], rows: Array, start: float, period: float) -> dict[str, Array]:
        terminals = self._terminals
        levels = defaultdict(lambda: np.zeros(len(rows)), zip(LINES, rows.T, strict=True))  # a file may name ao16
        shown = {t.readback: levels[t.drive] for t in terminals.values() if t.is_driven and t.readback}
        if shown and self._emulation.due("loose-wire") <= self._emulation.clock.now():
            del shown[next(iter(shown))]
        loopback = self._emulation.file.settings[self._name].loopback  # type: ignore[attr-defined]
        if loopback and self._emulation.due("loose-loopback") > self._emulation.clock.now():
            shown[loopback[1]] = levels[loopback[0]]
        driven = {key: levels[t.drive] for key, t in terminals.items() if t.is_driven}
        if read := {key: t for key, t in terminals.items() if t.read in lines}:
            # One draw of the device's noise for each reading, as on a simulated bench.
            reading = max(round(max(t.settle + t.integration for t in read.values()) / period), _PLATEAU)
            for key, values in self._respond(driven, rows, list(read), start, period, reading).items():
                terminal = read[key]
                shown[terminal.read] = np.clip(values, -terminal.full_scale, terminal.full_scale) / terminal.gain
        return shown

    def _respond(
        self, driven: dict[str, Array], rows: Array, read: list[str], start: float, period: float, reading: int
    ) -> dict[str, Array]:
        runs = np.flatnonzero(np.append(True, (rows[1:] != rows[:-1]).any(axis=1)))
        lengths = np.diff(runs, append=len(rows))
        parts = np.maximum(lengths // reading, 1)
        starts = np.repeat(runs, parts) + reading * (
            np.arange(parts.sum()) - np.repeat(np.cumsum(parts) - parts, parts)
        )
        ends = np.append(starts[1:], len(rows))
        solved = (ends - starts >= _PLATEAU) | (starts // reading != ends // reading) | (ends == len(rows))
        seconds = (ends - starts) * period
        seconds[0] += max(start - self._specimen.seconds, 0.0)
        _, values = self._specimen.drive({key: level[starts] for key, level in driven.items()}, seconds, solved, read)
        corners = np.column_stack([starts[solved], ends[solved] - 1]).ravel()
        return {key: np.interp(np.arange(len(rows)), corners, np.repeat(values[key], 2)) for key in read}
