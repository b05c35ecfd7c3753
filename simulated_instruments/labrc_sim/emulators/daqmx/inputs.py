"""The timing engine of the inputs: one task, over any modules of the chassis, whose clock the outputs may share."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from nidaqmx.constants import AcquisitionType, DigitalWidthUnits, Edge, FillMode, ProductCategory, TerminalConfiguration
from nidaqmx.error_codes import DAQmxErrors as Code

from labrc_sim.emulators.clibrary import Failure
from labrc_sim.emulators.daqmx import engine
from labrc_sim.emulators.daqmx.backplane import Backplane
from labrc_sim.emulators.daqmx.converters import Array, Converter, Digitiser
from labrc_sim.emulators.daqmx.devices import Device
from labrc_sim.emulators.daqmx.engine import CLOCK_SOURCE, MODE, RATE, SAMPLES, TimingEngine, length_of
from labrc_sim.emulators.daqmx.hardware import CONVERT_RATE, Task
from labrc_sim.emulators.daqmx.outputs import Outputs

BUFFER, AVAILABLE, INPUT_SOURCE = 0x186C, 0x1223, 0x2198
FILTER_DELAY, FILTER_DELAY_UNITS = 0x2FED, 0x3071
SCAN_DELAY, SCAN_DELAY_UNITS = 0x1317, 0x1304
TERMINALS = {0x2F1B: "SampleClock", 0x2F1E: "StartTrigger"}
TRANSFER_SECONDS = 0.01
PADDING_SECONDS = 10e-6  # between two conversions, by default
_UNSUPPORTED = Code.ATTRIBUTE_NOT_SUPPORTED_IN_TASK_CONTEXT


class Inputs(TimingEngine):
    """The timing engine that takes the inputs' samples."""

    def __init__(self, backplane: Backplane, outputs: Outputs) -> None:
        super().__init__(backplane)
        self._outputs = outputs
        self._armed: Task | None = None  # it waits for the counter
        self._rng = np.random.default_rng([backplane.emulation.seed, 2])

    def top_rate(self, task: Task) -> float:
        return float(min(device.profile.top_rate(len(rows)) for device, rows in _rows_by_device(task).items()))

    def coerce(self, task: Task, rate: float) -> float:
        """The rate that the task really gets, which is the next one up that the hardware has.

        A delta-sigma module gives the clock, and two of them must agree.
        """
        profiles = [device.profile for device in task.devices]
        leaders = list(dict.fromkeys([profile for profile in profiles if profile.rates] or profiles[:1]))
        while rate < math.inf and (raised := max(profile.round_up(rate) for profile in leaders)) > rate * (1 + 1e-12):
            rate = raised
        return rate

    def reserve(self, task: Task) -> None:
        """Check the task's clock, ranges, terminal configurations and scan, and then reserve it."""
        if any(device.profile.delay for device in task.devices):
            if RATE not in task.properties:
                raise Failure(Code.SAMP_CLK_RATE_MUST_BE_SPECD, "This module needs a sample clock rate.")
            if task.properties[CLOCK_SOURCE]:
                raise Failure(Code.INVALID_ATTRIBUTE_VALUE, "This module cannot use an external sample clock.")
        if task.properties.get(CLOCK_SOURCE, "").casefold() not in (
            "",
            engine.counter_terminal(task.devices[0]).casefold(),
        ):
            raise Failure(Code.INVALID_ROUTING_SOURCE_TERMINAL_NAME_ROUTING, "Source terminal not found.")
        for device, line, mode, limits in zip(task.devices, task.lines, task.modes, task.limits, strict=True):
            device.input_range(max(map(abs, limits)))
            if TerminalConfiguration(mode) not in (TerminalConfiguration.DEFAULT, *device.modes(line.split("/")[1])):
                raise Failure(Code.INVALID_ATTRIBUTE_VALUE, f"{line} does not have this terminal configuration.")
        if RATE in task.properties:
            for device in _rows_by_device(task):
                self._turns(task, device)
        super().reserve(task)
        self.backplane.wires.prepare(self._signals(task))

    def start(self, task: Task) -> None:
        backplane = self.backplane
        backplane.attend(task)
        if backplane.emulation.strikes("no-input-start"):
            raise Failure(Code.PAL_RESOURCE_RESERVED, "The specified resource is reserved.")
        backplane.spend(engine.SWITCH_SECONDS)
        if task.properties.get(CLOCK_SOURCE):
            self._armed = task
        elif RATE in task.properties:
            self._begin(task, 1 / task.properties[RATE], 0.0)

    def follow_counter(self, period: float, duty_cycle: float) -> None:
        """Start the task that waits for the counter, which has just started. Its rising edges are the ticks."""
        if task := self._armed:
            self._begin(task, period, period * duty_cycle * (task.properties[engine.EDGE] == Edge.FALLING.value))

    def _begin(self, task: Task, period: float, waits: float) -> None:
        """Begin sampling, and trigger the outputs. The inputs get their clock `waits` seconds after the outputs do."""
        backplane, self._period, self._armed = self.backplane, period, None
        self._converters, offsets = [], np.zeros(len(task.lines))
        for device, rows in _rows_by_device(task).items():
            turns = [waits + turn for turn in self._turns(task, device)]
            converter = Converter(device.profile, period, self._delay(task, device), turns)
            self._converters.append((rows, converter))
            offsets[rows] = converter.offsets
        self._scan_seconds, signals = max(offsets.max(), 0.0), self._signals(task)
        self._ohms, density = backplane.wires.sources(signals)
        asked = list(zip(task.devices, np.abs(task.limits).max(axis=1), strict=True))
        ranges = np.array([device.input_range(volts) for device, volts in asked])
        tops, bits = np.array([device.largest_reading(volts) for device, volts in asked]).T
        noise = np.hypot(ranges * [device.profile.noise for device in task.devices], density * math.sqrt(0.5 / period))
        self._digitiser = Digitiser(ranges, tops, bits, noise, self._rng)
        # The driver names its tasks for steps, whose plateaus need not be solved sample by sample.
        self._origin = backplane.wires.listen(signals, offsets, period, plateaus=task.name.startswith("labrc_steps"))
        self.task, self._fetched = task, 0
        self.backplane.last_tick = self._origin + (length_of(task) - 1) * period
        self._outputs.trigger(self._origin, period)

    def stop(self, task: Task) -> None:
        self.backplane.spend(engine.SWITCH_SECONDS)
        self.task = self._armed = None
        self.backplane.last_tick = min(self.backplane.last_tick, self.backplane.clock.now())
        self.backplane.wires.stop_listening()

    def get(self, task: Task, number: int) -> Any:
        if number == AVAILABLE:
            self.backplane.attend(task)
            return self._available() if task is self.task else 0
        if number in TERMINALS:
            m_series = task.devices[0].profile.category == ProductCategory.M_SERIES_DAQ
            if m_series and "no-terminal-names" in self.backplane.assumed:
                raise Failure(_UNSUPPORTED, "The property is not supported.")
            if not (task.committed or task.running):
                raise Failure(_UNSUPPORTED, "Reserve the task to get its terminals.")
            return engine.input_terminal(task.devices[0], TERMINALS[number])
        if number in (CONVERT_RATE, SCAN_DELAY, SCAN_DELAY_UNITS, FILTER_DELAY, FILTER_DELAY_UNITS):
            return self.get_of(task, _only_device(task), number)
        return super().get(task, number)

    def set(self, task: Task, number: int, value: Any) -> None:
        if number in (CONVERT_RATE, SCAN_DELAY, SCAN_DELAY_UNITS, FILTER_DELAY_UNITS):
            self.set_of(task, _only_device(task), number, value)
        else:
            super().set(task, number, value)

    def get_of(self, task: Task, device: Device, number: int) -> Any:
        """A property of one device in the task, such as its filter delay, its convert rate or its scan delay."""
        if number in (FILTER_DELAY, FILTER_DELAY_UNITS):
            default = None if "delay-needs-units" in self.backplane.assumed else DigitalWidthUnits.SECONDS.value
            units = task.properties.get((device, FILTER_DELAY_UNITS), default)
            if not (units and self._supports(device, number)):
                raise Failure(_UNSUPPORTED, "The property is not supported.")
            scale = task.properties[RATE] if units == DigitalWidthUnits.SECONDS.value else 1.0
            return self._delay(task, device) / scale if number == FILTER_DELAY else units
        if number in (CONVERT_RATE, SCAN_DELAY, SCAN_DELAY_UNITS):
            if not self._supports(device, number):
                raise Failure(_UNSUPPORTED, "The property is not supported.")
            self._turns(task, device)
            first, gap = self._scan(task, device)
            units = task.properties.get((device, SCAN_DELAY_UNITS), DigitalWidthUnits.TICKS.value)
            ticks = device.profile.timebase if units == DigitalWidthUnits.TICKS.value else 1.0
            return {CONVERT_RATE: 1 / gap, SCAN_DELAY: first * ticks, SCAN_DELAY_UNITS: units}[number]
        return task.properties.get((device, number)) or self.get(task, number)

    def set_of(self, task: Task, device: Device, number: int, value: Any) -> None:
        if number == INPUT_SOURCE and not (value in device.internal_signals and not device.profile.shared_rate):
            raise Failure(Code.INVALID_ATTRIBUTE_VALUE, "The device has no such input source.")
        if not self._supports(device, number):
            raise Failure(_UNSUPPORTED, "The property is not supported.")
        task.properties[device, number], task.committed = value, False
        if value is None:
            del task.properties[device, number]

    def ReadAnalogF64(
        self, task: Task, count: int, timeout: float, fill: int, array: Any, _size: int, read: Any, _: None
    ) -> None:
        """Wait for the next `count` samples of each input, and copy them into `array`. Start the task if need be."""
        self.backplane.attend(task)
        if RATE not in task.properties:
            self._read_on_demand(task, count, timeout, fill, array, _size, read, _)
            return
        if started_here := not task.running:
            self.backplane.library.StartTask(task)
        if task is self._armed:
            self.backplane.spend(timeout)
            raise Failure(Code.SAMPLES_NOT_YET_AVAILABLE, "The sample clock has not started.")
        if self._fetched + count > length_of(task):
            raise Failure(Code.SAMPLES_WILL_NEVER_BE_AVAILABLE, "Attempted to read beyond the final sample.")
        self._wait_for(task, self._origin + (self._fetched + count - 1) * self._period, timeout)
        volts = self._samples(self._fetched, count)
        by_channel = fill == FillMode.GROUP_BY_CHANNEL.value
        array.reshape(-1)[: volts.size].reshape(volts.T.shape if by_channel else volts.shape)[:] = (
            volts.T if by_channel else volts
        )
        self._fetched += count
        read.value = count
        if started_here and length_of(task) < math.inf:
            self.backplane.library.StopTask(task)

    def _read_on_demand(self, task: Task, count: int, *arguments: Any) -> None:
        """Read a task that has no sample clock, by running it as a short timed task."""
        self.reserve(task)
        untimed, was_running = dict(task.properties), task.running
        rate = self.coerce(task, min(1000.0, self.top_rate(task)))
        task.properties |= {RATE: rate, CLOCK_SOURCE: "", MODE: AcquisitionType.FINITE.value, SAMPLES: count}
        task.running = False
        try:
            self.ReadAnalogF64(task, count, *arguments)
        finally:
            task.properties, task.running = untimed, was_running

    def _samples(self, first: int, count: int) -> Array:
        """The digitised samples from number `first` on, with the shape (samples, inputs)."""
        numbers = np.arange(first, first + count)
        volts = self.backplane.wires.sense(self._origin + numbers * self._period)
        if self.backplane.has("max-simulated"):
            return self._digitiser.test_pattern(numbers)
        if len(self._converters) == 1:
            return self._digitiser.digitise(self._converters[0][1].convert(volts, self._ohms))
        for rows, converter in self._converters:
            volts[:, rows] = converter.convert(volts[:, rows], self._ohms[rows])
        return self._digitiser.digitise(volts)

    def _available(self) -> int:
        until = min(self.backplane.clock.now() - self._scan_seconds, self.backplane.last_tick)
        taken = math.floor((until - self._origin) / self._period + 1 + 1e-6)
        late = self.backplane.last_tick == math.inf and "late-samples" in self.backplane.assumed
        block = math.ceil(TRANSFER_SECONDS / self._period) if late else 1
        return max(taken // block * block - self._fetched, 0)

    def _wait_for(self, task: Task, tick: float, timeout: float) -> None:
        backplane, rate = self.backplane, task.properties[RATE]
        deadline = backplane.clock.now() + (timeout if timeout >= 0 else 3600.0)
        usual = 1000 if rate <= 100 else 10_000 if rate <= 10_000 else 100_000
        size = task.properties.get(BUFFER, max(task.properties[SAMPLES], usual))
        waiting = (min(backplane.clock.now(), self.backplane.last_tick) - self._origin) * rate - self._fetched
        if waiting > size or backplane.emulation.strikes("overflow"):
            raise Failure(Code.SAMPLES_NO_LONGER_AVAILABLE, "The application cannot keep up with the acquisition.")
        backplane.wait_until(min(tick + self._scan_seconds, deadline))
        backplane.attend(task)
        if tick > min(deadline - self._scan_seconds, self.backplane.last_tick + self._period / 2):
            backplane.wait_until(deadline)
            raise Failure(Code.SAMPLES_NOT_YET_AVAILABLE, "The samples requested have not yet been acquired.")

    def _supports(self, device: Device, number: int) -> bool:
        profile = device.profile
        if number in (FILTER_DELAY, FILTER_DELAY_UNITS):
            return bool(profile.delay) and not self.backplane.has("no-delay")
        if number in (SCAN_DELAY, SCAN_DELAY_UNITS) and profile.is_module:
            return bool(profile.shared_rate) and "fixed-scan-delay" not in self.backplane.assumed
        return bool(profile.shared_rate) or number not in (CONVERT_RATE, SCAN_DELAY, SCAN_DELAY_UNITS)

    def _signals(self, task: Task) -> list[str]:
        """What each input is switched to: its own pin, or a signal inside the card."""
        sources = [task.properties.get((device, INPUT_SOURCE)) for device in task.devices]
        return [f"{line.split('/')[0]}/{own}" if own else line for line, own in zip(task.lines, sources, strict=True)]

    def _delay(self, task: Task, device: Device) -> float:
        """The delay of a device's delta-sigma filter, in samples. It is 0 if the device has none."""
        if not device.profile.delay:
            return 0.0
        if self.backplane.has("no-delay") and "long-filter" in self.backplane.assumed:
            return 40.0
        return device.profile.delay(task.properties[RATE])

    def _scan(self, task: Task, device: Device) -> tuple[float, float]:
        """The seconds from a tick to a multiplexed device's first conversion, and from one conversion to the next."""
        profile, count, timebase = device.profile, task.devices.count(device), device.profile.timebase
        usual = min(1 / profile.shared_rate + PADDING_SECONDS, 1 / task.properties[RATE] / count)
        gap = 1 / task.properties.get((device, CONVERT_RATE), 1 / usual)
        first = task.properties.get((device, SCAN_DELAY))
        in_seconds = task.properties.get((device, SCAN_DELAY_UNITS)) == DigitalWidthUnits.SECONDS.value
        ticks = 3 if first is None else round(first * (timebase if in_seconds else 1.0))
        return ticks / timebase, max(math.floor(gap * timebase + 1e-6), 1) / timebase

    def _turns(self, task: Task, device: Device) -> list[float]:
        """The seconds after a tick at which each of a device's inputs is converted."""
        profile, count = device.profile, task.devices.count(device)
        if not profile.shared_rate:
            return [0.0] * count
        first, gap = self._scan(task, device)
        if count > 1 and gap * profile.shared_rate < 1 - 1e-9:
            raise Failure(Code.AI_CONV_RATE_TOO_HIGH, "The convert rate is too high.")
        if first * profile.timebase < 1.5:
            raise Failure(Code.DELAY_FROM_SAMP_CLK_TOO_SHORT, "The delay from the sample clock is too short.")
        if (first + (count - 1) * gap) * task.properties[RATE] >= 1:
            raise Failure(Code.SAMPLE_RATE_NUM_CHANS_CONVERT_PERIOD_COMBO, "The scan does not fit in one sample.")
        return [first + row * gap for row in range(count)]


def _rows_by_device(task: Task) -> dict[Device, list[int]]:
    rows: dict[Device, list[int]] = {}
    for row, device in enumerate(task.devices):
        rows.setdefault(device, []).append(row)
    return rows


def _only_device(task: Task) -> Device:
    if len(devices := _rows_by_device(task)) > 1:
        raise Failure(Code.GET_ACTIVE_DEV_PRPTY_FAILED_DUE_TO_DIFFT_VALS, "Name the device that the property is for.")
    return next(iter(devices))
