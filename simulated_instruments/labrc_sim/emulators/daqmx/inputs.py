"""The NI-9202: sixteen delta-sigma inputs, with a few fixed rates and a filter that delays them.

Its rates, delay and noise are recalled from NI's data sheet. They suit an emulator; the driver relies on none of them.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from nidaqmx.constants import DigitalWidthUnits, FillMode
from nidaqmx.error_codes import DAQmxErrors as Code

from labrc_sim.emulators.daqmx import timed
from labrc_sim.emulators.daqmx.library import PRODUCT_TYPE, SERIAL_NUMBER, Failure, Task
from labrc_sim.emulators.daqmx.timed import CLOCK_SOURCE, RATE, SAMPLES, TimedModule, length_of

if TYPE_CHECKING:
    from labrc_sim.emulators.daqmx.chassis import Chassis

BUFFER, FILTER_DELAY, FILTER_DELAY_UNITS, MAX_RATE, RANGES = 0x186C, 0x2FED, 0x3071, 0x298D, 0x2990
AVAILABLE = 0x1223
TERMINALS = {0x2F1B: timed.INPUT_CLOCK, 0x2F1E: timed.INPUT_TRIGGER}
RATES = (10, 50, 60, 100, 125, 200, 250, 400, 500, 1000, 2000, 2500, 3125, 5000, 6250, 10_000)
TRANSFER_SECONDS = 0.01
RAIL, NOISE = 10.58, 25e-6  # V


class Inputs(TimedModule):
    top_rate = 10_000.0
    lines = {"ai": [f"ai{number}" for number in range(16)]}
    properties = {PRODUCT_TYPE: "NI 9202", SERIAL_NUMBER: 0, MAX_RATE: top_rate, RANGES: (-10.0, 10.0)}

    def __init__(self, chassis: Chassis) -> None:
        super().__init__(chassis)
        self.last_tick = -math.inf  # when its sample clock stopped, or will
        self._rng = np.random.default_rng([chassis.emulation.seed, 2])

    def coerce(self, rate: float) -> float:
        return float(next(valid for valid in RATES if valid >= rate))

    def reserve(self, task: Task) -> None:
        if RATE not in task.properties:
            raise Failure(Code.SAMP_CLK_RATE_MUST_BE_SPECD, "This module needs a sample clock rate.")
        if task.properties[CLOCK_SOURCE]:
            raise Failure(Code.INVALID_ATTRIBUTE_VALUE, "This module cannot use an external sample clock.")
        super().reserve(task)
        self.chassis.wires.prepare(task.lines)

    def start(self, task: Task) -> None:
        self.chassis.attend(task)
        if self.chassis.emulation.strikes("no-input-start"):
            raise Failure(Code.PAL_RESOURCE_RESERVED, "The specified resource is reserved.")
        self.chassis.spend(timed.SWITCH_SECONDS)
        self._period = 1 / task.properties[RATE]
        self._origin = self.chassis.wires.listen(task.lines, self._period)
        self.task, self._fetched, self._before = task, 0, np.empty((0, len(task.lines)))
        self.last_tick = self._origin + (length_of(task) - 1) * self._period
        self.chassis.outputs.trigger(self._origin, self._period)

    def stop(self, task: Task) -> None:
        self.chassis.spend(timed.SWITCH_SECONDS)
        self.task, self.last_tick = None, min(self.last_tick, self.chassis.clock.now())
        self.chassis.wires.stop_listening()

    def get(self, task: Task, number: int) -> Any:
        if number == AVAILABLE:
            self.chassis.attend(task)
            return self._available() if task is self.task else 0
        if number in TERMINALS:
            if not (task.committed or task.running):
                raise Failure(Code.ATTRIBUTE_NOT_SUPPORTED_IN_TASK_CONTEXT, "Reserve the task to get its terminals.")
            return TERMINALS[number]
        if number in (FILTER_DELAY, FILTER_DELAY_UNITS) and not self.chassis.has("no-delay"):
            default = None if "delay-needs-units" in self.chassis.assumed else DigitalWidthUnits.SECONDS.value
            if units := task.properties.get(FILTER_DELAY_UNITS, default):
                scale = task.properties[RATE] if units == DigitalWidthUnits.SECONDS.value else 1.0
                return self._delay(task) / scale if number == FILTER_DELAY else units
        return super().get(task, number)

    def set(self, task: Task, number: int, value: Any) -> None:
        if number == FILTER_DELAY_UNITS and self.chassis.has("no-delay"):
            raise Failure(Code.ATTRIBUTE_NOT_SUPPORTED_IN_TASK_CONTEXT, "The property is not supported.")
        super().set(task, number, value)

    def ReadAnalogF64(
        self, task: Task, count: int, timeout: float, fill: int, array: Any, _size: int, read: Any, _: None
    ) -> None:
        self.chassis.attend(task)
        if started_here := not task.running:
            self.chassis.library.StartTask(task)
        if self._fetched + count > length_of(task):
            raise Failure(Code.SAMPLES_WILL_NEVER_BE_AVAILABLE, "Attempted to read beyond the final sample.")
        times = self._origin + (self._fetched + np.arange(count)) * self._period
        self._wait_for(task, times[-1], timeout)
        volts = self._filter(self.chassis.wires.sense(task.lines, times, self._period), self._delay(task))
        volts = np.clip(volts + NOISE * self._rng.standard_normal(volts.shape), -RAIL, RAIL)
        array.reshape(-1)[: volts.size] = (volts.T if fill == FillMode.GROUP_BY_CHANNEL.value else volts).ravel()
        self._fetched += count
        read.value = count
        if started_here and length_of(task) < math.inf:
            self.chassis.library.StopTask(task)

    def _available(self) -> int:
        taken = int((min(self.chassis.clock.now(), self.last_tick) - self._origin) / self._period + 1 + 1e-6)
        late = self.last_tick == math.inf and "late-samples" in self.chassis.assumed
        block = math.ceil(TRANSFER_SECONDS / self._period) if late else 1
        return max(taken // block * block - self._fetched, 0)

    def _wait_for(self, task: Task, moment: float, timeout: float) -> None:
        chassis, rate = self.chassis, task.properties[RATE]
        deadline = chassis.clock.now() + (timeout if timeout >= 0 else 3600.0)
        size = task.properties.get(BUFFER, max(task.properties[SAMPLES], 1000 if rate <= 100 else 10_000))
        waiting = (min(chassis.clock.now(), self.last_tick) - self._origin) * rate - self._fetched
        if waiting > size or chassis.emulation.strikes("overflow"):
            raise Failure(Code.SAMPLES_NO_LONGER_AVAILABLE, "The application cannot keep up with the acquisition.")
        chassis.wait_until(min(moment, deadline))
        chassis.attend(task)
        if moment > min(deadline, self.last_tick + self._period / 2):
            chassis.wait_until(deadline)
            raise Failure(Code.SAMPLES_NOT_YET_AVAILABLE, "The samples requested have not yet been acquired.")

    def _filter(self, volts: Any, delay: float) -> Any:
        """Each sample is the mean over twice the delay before it, so the first ones show the time before the start."""
        weights = np.diff(np.minimum(np.arange(math.ceil(2 * delay) + 1), 2 * delay)) / (2 * delay)
        taps = len(weights)
        if not len(self._before):
            self._before = np.repeat(self.chassis.wires.before, taps, axis=0)
        padded = np.vstack([self._before, volts])
        self._before = padded[-taps:]
        return sum(weight * padded[taps - age : -age] for age, weight in enumerate(weights, 1))

    def _delay(self, task: Task) -> float:
        """In samples."""
        if self.chassis.has("no-delay") and "long-filter" in self.chassis.assumed:
            return 40.0
        rate = task.properties[RATE]
        return float((0.8 if rate <= 2000 else 1.4 if 10_000 % rate == 0 else 2.6) + 8.5e-6 * rate)
