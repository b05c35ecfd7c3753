"""The DAQmx tasks of one wiring: the timed pair that plays shots, and the short-lived ones that park."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import nidaqmx
import numpy as np
from nidaqmx.constants import AcquisitionType, DigitalWidthUnits, RegenerationMode, TaskMode
from nidaqmx.stream_readers import AnalogMultiChannelReader
from nidaqmx.stream_writers import AnalogMultiChannelWriter
from numpy.typing import NDArray

from labrc import InstrumentError
from labrc.clock import Clock
from labrc_drivers.cdaq.settings import FULL_SCALE, Settings, users_of
from labrc_drivers.cdaq.waveform import Timing
from labrc_drivers.daqmx_errors import explained

AHEAD_SECONDS = 2.0  # of samples are queued, so the PC may stall for nearly that long
PATIENCE_SECONDS = 2.0  # that a read or write may take beyond the length of its samples
UNKNOWN_DELAY = 10.5  # samples: more than the NI-9202's slowest filter
DRIFT = 100e-6  # two oscillators of 50 ppm
_NO_ROUTE = (-89120, -89125, -89136, -89137)
_STARVED = -200290  # every sample that was written has been played


class Channels:
    """The channels of one wiring, in the order of the tasks' rows."""

    def __init__(self, settings: Settings, terminals: Mapping[str, Any]) -> None:
        self.settings = settings
        self._users = users_of(settings, terminals)
        self.driven = {name: terminal for name, terminal in terminals.items() if terminal.is_driven}
        self.spans = {terminal.drive: terminal.span for terminal in self.driven.values()}
        self.rests = {terminal.drive: terminal.rest for terminal in self.driven.values()}
        if settings.loopback:
            self.spans[settings.loopback[0]], self.rests[settings.loopback[0]] = (-1.0, 1.0), 0.0
        self.outputs = list(self.spans)
        # The inputs make the clock, so one of them runs even if nothing is read.
        self.inputs = [channel for channel in self._users if channel.startswith("ai")] or ["ai0"]
        self.modules = f"{settings.outputs} and {settings.inputs}"

    def task(self, channels: Iterable[str], stack: ExitStack) -> Any:
        with explained(self.modules):
            task = nidaqmx.Task()
        stack.callback(_close, task)
        for channel in channels:
            name = f"{self.settings.outputs if channel in self.spans else self.settings.inputs}/{channel}"
            with explained(f"{name} ({self._users.get(channel, 'the sample clock')})"):
                if channel in self.spans:
                    # DAQmx then refuses any sample beyond the terminal's range: a second line of defence.
                    low, high = np.clip(np.add(self.spans[channel], (-1e-6, 1e-6)), -FULL_SCALE, FULL_SCALE)
                    task.ao_channels.add_ao_voltage_chan(name, min_val=low, max_val=high)
                else:
                    task.ai_channels.add_ai_voltage_chan(name, min_val=-FULL_SCALE, max_val=FULL_SCALE)
        return task

    def measure(self, inputs: Sequence[str]) -> dict[str, float]:
        """The volts at some inputs now. A delta-sigma module has no on-demand read, and its first samples are stale."""
        with ExitStack() as stack, explained(self.settings.inputs):
            task, volts = self.task(inputs, stack), np.empty((len(inputs), 64))
            task.timing.cfg_samp_clk_timing(max(self.settings.rate, 1000), samps_per_chan=volts.shape[1])
            AnalogMultiChannelReader(task.in_stream).read_many_sample(volts, volts.shape[1], PATIENCE_SECONDS)
        return dict(zip(inputs, volts[:, 32:].mean(axis=1).tolist(), strict=True))

    @contextmanager
    def on_demand(self) -> Iterator[Any]:
        """Sets all outputs at once. It needs neither the inputs nor a clock, so it works when those have failed."""
        with ExitStack() as stack, explained(self.settings.outputs):
            task = self.task(self.outputs, stack)
            task.start()
            yield AnalogMultiChannelWriter(task.out_stream, auto_start=False).write_one_sample


class Stream:
    """Outputs and inputs on one clock, committed once. Both are continuous, so any shot fits without reprogramming."""

    def __init__(self, channels: Channels, clock: Clock) -> None:
        self._channels, self._clock, settings = channels, clock, channels.settings
        with ExitStack() as stack, explained(channels.modules):
            self._ai = ai = channels.task(channels.inputs, stack)
            ai.timing.cfg_samp_clk_timing(settings.rate, sample_mode=AcquisitionType.CONTINUOUS)
            ai.in_stream.input_buf_size = 2 ** math.ceil(math.log2(5 * AHEAD_SECONDS * settings.rate))
            ai.control(TaskMode.TASK_COMMIT)
            rate, sample_clock = ai.timing.samp_clk_rate, ai.timing.samp_clk_term
            trigger, reported = ai.triggers.start_trigger.term, self._filter_delay(ai.timing.samp_clk_rate)
            self.ahead = math.ceil(AHEAD_SECONDS * rate)
            self._ao, self.shared = None, True
            if channels.outputs:
                self._ao, self.shared = self._commit_outputs(rate, sample_clock, trigger, stack)
                self._writer = AnalogMultiChannelWriter(self._ao.out_stream, auto_start=False)
            self._reader = AnalogMultiChannelReader(ai.in_stream)
            self.close = stack.pop_all().close
        lag = None if settings.lag is None else settings.lag * rate
        delay = next(value for value in (reported, lag, UNKNOWN_DELAY) if value is not None)
        shift = max(math.floor((lag or 0.0) - delay), 0)
        self.timing = Timing(rate, max(delay, ((lag or 0.0) - shift + delay) / 2), shift, 0.0 if self.shared else DRIFT)
        self.facts = {
            "rate": rate,
            "filter_delay": None if reported is None else reported / rate,
            "sample_clock": sample_clock,
            "start_trigger": trigger,
            "shared_clock": self.shared,
        }
        self.written = 0

    def write(self, levels: NDArray[np.float64]) -> None:
        """Queue more samples, as (samples, outputs)."""
        if self._ao:
            timeout = len(levels) / self.timing.rate + PATIENCE_SECONDS
            self._writer.write_many_sample(np.ascontiguousarray(levels.T), timeout)
        self.written += len(levels)

    def start(self) -> None:
        if self._ao:
            self._ao.start()  # it waits for the inputs
        self._ai.start()

    def read(self, count: int) -> NDArray[np.float64]:
        volts = np.empty((len(self._channels.inputs), count))
        self._reader.read_many_sample(volts, count, count / self.timing.rate + PATIENCE_SECONDS)
        return volts

    def generated(self) -> int:
        """How many samples have left the module. It raises if the outputs have failed."""
        return int(self._ao.out_stream.total_samp_per_chan_generated) if self._ao else self.written

    def finish(self) -> None:
        """Stop after a whole shot. Only the rest level is left in the queue, so running out is harmless."""
        self._ai.stop()
        try:
            if self._ao:
                self._ao.stop()
        except nidaqmx.DaqError as error:
            if error.error_code != _STARVED:
                raise
        self.written = 0

    def halt(self, played: int) -> tuple[int, int]:
        """Freeze the outputs mid-shot, and close. Gives the fewest and the most samples that may have been played.

        `played` is the last count that is known.
        """
        fewest, most = played, self.written
        with suppress(nidaqmx.DaqError):
            self._ai.stop()  # a shared clock stops with it, so the count below is exact
        start, counted = self._clock.now(), False
        try:
            fewest, counted = self.generated(), True
        except nidaqmx.DaqError as error:
            if error.error_code == _STARVED:
                fewest = most
        with suppress(nidaqmx.DaqError):
            if self._ao:
                self._ao.stop()
        if counted:
            ran_on = 0 if self.shared else math.ceil((self._clock.now() - start) * self.timing.rate) + 1
            most = min(fewest + ran_on, most)
        with suppress(nidaqmx.DaqError):  # a stopped task may or may not keep its count
            if max(fewest, 1) <= (count := self.generated()) <= most:
                fewest = most = count
        self.close()
        return fewest, most

    def _commit_outputs(self, rate: float, sample_clock: str, trigger: str, stack: ExitStack) -> tuple[Any, bool]:
        """On the inputs' clock if the chassis can route it, else on their own clock and the inputs' start trigger."""

        def commit(source: str) -> Any:
            with ExitStack() as attempt:
                ao = self._channels.task(self._channels.outputs, attempt)
                ao.timing.cfg_samp_clk_timing(rate, source=source, sample_mode=AcquisitionType.CONTINUOUS)
                if not source:
                    ao.triggers.start_trigger.cfg_dig_edge_start_trig(trigger)
                ao.out_stream.regen_mode = RegenerationMode.DONT_ALLOW_REGENERATION
                ao.out_stream.output_buf_size = 2 * self.ahead
                ao.control(TaskMode.TASK_COMMIT)
                stack.push(attempt.pop_all())
            return ao

        try:
            return commit(sample_clock), True
        except nidaqmx.DaqError as error:
            if error.error_code not in _NO_ROUTE:
                raise
        ao = commit("")
        if not math.isclose(own := ao.timing.samp_clk_rate, rate, rel_tol=1e-6):
            raise InstrumentError(
                f"The outputs would run at {own:.7g} samples a second and the inputs at {rate:.7g}, so set `rate` in "
                "the bench file to one that both have, such as 10000."
            )
        return ao, False

    def _filter_delay(self, rate: float) -> float | None:
        """In samples, if the module tells."""
        with suppress(nidaqmx.DaqError):
            channel = self._ai.ai_channels[0]
            scale = {DigitalWidthUnits.SECONDS: rate, DigitalWidthUnits.SAMPLE_CLOCK_PERIODS: 1.0}
            if (units := channel.ai_filter_delay_units) in scale:
                return float(channel.ai_filter_delay * scale[units])
        return None


def _close(task: Any) -> None:
    with suppress(nidaqmx.DaqError):  # it repeats the error that ended the shot
        task.close()
