"""An X Series DAQ board behind the DAQmx stand-in: analog inputs, and the digital port of the commutator.

Faults to inject: `reserved` has another program hold the board when it is next asked for, and `stuck-line` holds the
lowest address line low.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from nidaqmx.constants import TerminalConfiguration
from nidaqmx.error_codes import DAQmxErrors as Code

from labrc.hardware import Emulation
from labrc.stepping import channels_of
from labrc_sim.emulators.circuit import circuit_of
from labrc_sim.emulators.daqmx.engine import RATE, SAMPLES
from labrc_sim.emulators.daqmx.hardware import (
    CONVERT_RATE,
    NO_OVERRANGE,
    PRODUCT_TYPE,
    SERIAL_NUMBER,
    Failure,
    Hardware,
    Task,
)
from labrc_sim.emulators.daqmx.library import library_of

_CALL = 2e-4  # s
_FASTEST = 250_000.0  # samples a second, over all the inputs of a task
_RANGES = (0.2, 1.0, 5.0, 10.0)  # V


class XSeries(Hardware):
    """An emulated board that reads voltages on demand and sets digital lines."""

    lines = {
        "ai": [f"ai{number}" for number in range(32)],
        "do": [f"port{port}/line{line}" for port in range(3) for line in range(8)],
    }
    properties = {PRODUCT_TYPE: "PXIe-6341 (emulated)", SERIAL_NUMBER: 0}

    def __init__(self, emulation: Emulation, name: str) -> None:
        self.emulation, self.name, self.circuit = emulation, name, circuit_of(emulation)
        settings: Any = emulation.file.settings[name]
        self.idle = settings.idle
        self._silent = emulation.assumes(
            "silent-inputs", "An input range or a rate beyond the board's is replaced by its largest, with no error."
        )
        self._overrange = 1.0 if emulation.assumes("no-overrange", NO_OVERRANGE) else 1.05
        numbers = [int(number) for number in re.findall(r"\d+", settings.lines)]
        # The lines that the commutator is soldered to, least significant first.
        self._address = [f"port{numbers[0]}/line{n}" for n in range(numbers[1], numbers[2] + 1)] if numbers else []

    def attend(self) -> None:
        self.emulation.clock.sleep(_CALL)

    def reserve(self, task: Task) -> None:
        if self.emulation.strikes("reserved"):
            raise Failure(Code.PAL_RESOURCE_RESERVED, "The specified resource is reserved.")
        _verify_rate(task)
        for line, mode, (_, high) in zip(task.lines, task.modes, task.limits, strict=False):
            self.input_range(high)
            if mode == TerminalConfiguration.DIFF.value and int(line[2:]) & 8:
                raise Failure(Code.INVALID_ATTRIBUTE_VALUE, f"{line} is the negative side of a differential input.")

    def input_range(self, volts: float) -> float:
        if volts > _RANGES[-1] and not self._silent:
            raise Failure(Code.INVALID_ATTRIBUTE_VALUE, "The input range is at most 10 V.")
        return next((step for step in _RANGES if step >= volts), _RANGES[-1])

    def largest_reading(self, volts: float) -> tuple[float, int]:
        return self._overrange * self.input_range(volts), 16

    def get(self, task: Task, number: int) -> Any:
        if number == RATE:
            _verify_rate(task)
        if number == CONVERT_RATE:  # by default 10 us slower than it could, or spread evenly if that does not fit
            return task.properties.get(number, max(1 / (1 / _FASTEST + 1e-5), task.properties[RATE] * len(task.lines)))
        return super().get(task, number)

    def reset(self) -> None:
        self.circuit.select(0, self.idle)

    def CfgSampClkTiming(self, task: Task, _source: str, rate: float, _edge: int, _mode: int, samples: int) -> None:
        if samples < 2:
            raise Failure(Code.INVALID_ATTRIBUTE_VALUE, "A finite task takes at least 2 samples.")
        task.properties |= {RATE: min(rate, _FASTEST / len(task.lines)) if self._silent else rate, SAMPLES: samples}
        task.committed = False

    def WriteDigitalScalarU32(self, task: Task, _start: Any, _timeout: float, port: int, _reserved: Any) -> None:
        if task.kind != "do":
            raise Failure(Code.WRITE_NO_OUTPUT_CHANS_IN_TASK, "The task has no output channels.")
        self.reserve(task)
        code = self.circuit.code
        for place, line in enumerate(self._address):
            if line in task.lines:  # a bit keeps its place in the port
                code = code & ~(1 << place) | (port >> int(line.rpartition("line")[2]) & 1) << place
        stuck = self.emulation.due("stuck-line") <= self.emulation.clock.now()
        self.circuit.select(code & ~1 if stuck else code, self.idle)

    def ReadDigitalScalarU32(self, task: Task, _timeout: float, port: Any, _reserved: Any) -> None:
        places = [(place, line) for place, line in enumerate(self._address) if line in task.lines]
        port.value = sum((self.circuit.code >> place & 1) << int(line.rpartition("line")[2]) for place, line in places)

    def ReadAnalogF64(
        self, task: Task, count: int, _timeout: float, _fill: int, data: Any, _size: int, *out: Any
    ) -> None:
        """Wait for `count` samples, and fill each input's row with one reading of the circuit, within its rails."""
        if task.kind != "ai":
            raise Failure(Code.READ_NO_INPUT_CHANS_IN_TASK, "The task has no input channels.")
        if count > task.properties.get(SAMPLES, count):
            raise Failure(Code.SAMPLES_WILL_NEVER_BE_AVAILABLE, "A read went beyond the end of the acquisition.")
        self.emulation.clock.sleep(count / task.properties.get(RATE, _FASTEST))
        wired = {channels_of(self.name, terminal)[1]: terminal for terminal in self.emulation.terminals.values()}
        readings = self.circuit.measure([(self.name, line) for line in task.lines])
        for row, line, seen, (_, high) in zip(data.reshape(-1, count), task.lines, readings, task.limits, strict=True):
            terminal = wired.get(line)
            volts = (
                (seen.volts if terminal.quantity == "voltage" else seen.amperes) / terminal.gain if terminal else 0.0
            )
            rail = self.largest_reading(high)[0] * (1 - 2**-15)
            row[:] = np.clip(volts, -rail, rail)
        out[0].value = count


def _verify_rate(task: Task) -> None:
    if task.properties.get(RATE, 0) * len(task.lines) > _FASTEST * (1 + 1e-9):
        raise Failure(Code.SAMPLE_RATE_NUM_CHANS_CONVERT_PERIOD_COMBO, "The sample rate is too high.")


@contextmanager
def emulate(emulation: Emulation, name: str) -> Iterator[Mapping[str, Any]]:
    device = re.sub(r"\W", "_", f"Emulated_{name}", flags=re.ASCII)
    library_of(emulation).devices[device] = XSeries(emulation, name)
    emulation.offer("reserved", "stuck-line")
    emulation.reserve(name)
    yield {"device": device}
