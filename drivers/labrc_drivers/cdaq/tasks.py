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
from labrc.common import Clock
from labrc_drivers.cdaq.settings import FULL_SCALE, Settings, users_of
from labrc_drivers.cdaq.waveform import LATE_SECONDS, Timing
from labrc_drivers.daqmx_errors import explained

AHEAD_SECONDS = 2.0  # of samples are queued, so the PC may stall for nearly that long
PATIENCE_SECONDS = 2.0  # that a read or write may take beyond the length of its samples
PULSE_VOLTS = 1.0  # on the loop-back wire
PULSE_SAMPLES = 200  # five times the filter delay of NI's slower delta-sigma modules
DRIFT = 100e-6  # two oscillators of 50 ppm
_NO_ROUTE = (-89120, -89125, -89136, -89137)
_STARVED = -200290  # every sample that was written has been played


class Channels:
    """The channels of one wiring, in the order of the tasks' rows."""

    def __init__(self, instrument: str, settings: Settings, terminals: Mapping[str, Any]) -> None:
        self.settings = settings
        self._users = users_of(instrument, settings, terminals)
        self.driven = {name: t for name, t in terminals.items() if t.is_driven and t.instrument == instrument}
        self.spans = {terminal.drive: terminal.span for terminal in self.driven.values()}
        self.rests = {terminal.drive: terminal.rest for terminal in self.driven.values()}
        if settings.loopback:
            self.spans[settings.loopback[0]], self.rests[settings.loopback[0]] = (-PULSE_VOLTS, PULSE_VOLTS), 0.0
        self.outputs = list(self.spans)
        # The inputs make the clock, so one of them runs even if nothing is read.
        self.inputs = [channel for channel in self._users if channel.startswith("ai")] or ["ai0"]
        self.modules = f"{settings.outputs} and {settings.inputs}"

    def levels_at(self, baseline: Mapping[str, float]) -> dict[str, float]:
        """The level of each output at a baseline."""
        return self.rests | {t.drive: baseline[name] for name, t in self.driven.items() if name in baseline}

    def task(self, channels: Iterable[str], stack: ExitStack, starts: Mapping[str, float] | None = None) -> Any:
        """`starts` has the levels from which outputs are to be ramped, since those may lie outside their ranges."""
        with explained(self.modules):
            task = nidaqmx.Task()
        stack.callback(_close, task)
        for channel in channels:
            name = f"{self.settings.outputs if channel in self.spans else self.settings.inputs}/{channel}"
            with explained(f"{name} ({self._users.get(channel, 'the sample clock')})"):
                if channel in self.spans:
                    # DAQmx then refuses any sample beyond the terminal's range: a second line of defence.
                    levels = [*self.spans[channel], (starts or self.rests)[channel]]
                    low, high = np.clip([min(levels) - 1e-6, max(levels) + 1e-6], -FULL_SCALE, FULL_SCALE)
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
    def on_demand(self, starts: Iterable[float]) -> Iterator[Any]:
        """Sets all outputs in one call. It needs neither the inputs nor a clock, so it works when those have failed."""
        with ExitStack() as stack, explained(self.settings.outputs):
            task = self.task(self.outputs, stack, dict(zip(self.outputs, starts, strict=True)))
            task.start()
            yield AnalogMultiChannelWriter(task.out_stream, auto_start=False).write_one_sample


class Stream:
    """Outputs and inputs on one clock. Both tasks are continuous, so any shot fits without configuring them again.

    lag_is_known: whether the module, the bench file or the loop-back wire has told how late the inputs are.
    measured_lag: in samples, if the loop-back wire had to tell. It is measured with the outputs kept at `levels`.
    """

    def __init__(
        self, channels: Channels, clock: Clock, levels: Mapping[str, float], measured_lag: float | None
    ) -> None:
        self._channels, self._clock, self.measured_lag, settings = channels, clock, measured_lag, channels.settings
        with ExitStack() as stack, explained(channels.modules):
            self._ai = ai = channels.task(channels.inputs, stack)
            ai.timing.cfg_samp_clk_timing(settings.rate, sample_mode=AcquisitionType.CONTINUOUS)
            ai.in_stream.input_buf_size = 2 ** math.ceil(math.log2(5 * AHEAD_SECONDS * settings.rate))
            reported = self._filter_delay()  # before the commit, which setting a property would undo
            ai.control(TaskMode.TASK_COMMIT)
            rate, sample_clock = ai.timing.samp_clk_rate, ai.timing.samp_clk_term
            trigger = ai.triggers.start_trigger.term
            self.ahead = math.ceil(AHEAD_SECONDS * rate)
            self._ao, self.shared = None, True
            if channels.outputs:
                self._ao, self.shared = self._commit_outputs(rate, sample_clock, trigger, stack)
                self._writer = AnalogMultiChannelWriter(self._ao.out_stream, auto_start=False)
            self._reader = AnalogMultiChannelReader(ai.in_stream)
            self._tasks = stack.pop_all()
        self.written = 0
        self._started = False  # whether the outputs have been started for this shot
        self._clocked = False  # whether the inputs have too
        self._used = False  # whether the outputs' queue may hold samples of an earlier shot
        self.timing = Timing(rate)
        lag = measured_lag if settings.lag is None else settings.lag * rate
        if reported is None and lag is None and settings.loopback:
            with ExitStack() as stack, explained(channels.modules):
                stack.callback(self.close)
                lag = self.measured_lag = self.measure_lag(levels)
                stack.pop_all()
        self.lag_is_known = reported is not None or lag is not None
        delay = (lag or 0.0) if reported is None else reported
        shift = max(math.floor((lag or 0.0) - delay), 0)
        self.timing = Timing(rate, max(delay, ((lag or 0.0) - shift + delay) / 2), shift, 0.0 if self.shared else DRIFT)
        self.facts = {
            "rate": rate,
            "filter_delay": None if reported is None else reported / rate,
            "lag": None if lag is None else lag / rate,
            "sample_clock": sample_clock,
            "start_trigger": trigger,
            "shared_clock": self.shared,
        }

    def close(self) -> None:
        self._used = False
        self._tasks.close()

    def write(self, levels: NDArray[np.float64]) -> None:
        """Queue more samples, as (samples, outputs)."""
        if self._ao:
            if not self.written:
                self.clear()
                if self._ao.out_stream.curr_write_pos:
                    raise InstrumentError(
                        f"{self._channels.settings.outputs} still holds samples of the last shot, which it would play "
                        "first, so run `labrc bench check` and report this with its result."
                    )
            timeout = len(levels) / self.timing.rate + PATIENCE_SECONDS
            self._writer.write_many_sample(np.ascontiguousarray(levels.T), timeout)
        self.written += len(levels)

    def arm(self) -> None:
        if self._ao:
            self._ao.start()  # it waits for the inputs
        self._started = True

    def start(self) -> None:
        self._ai.start()
        self._clocked = True

    def read(self, count: int) -> NDArray[np.float64]:
        volts = np.empty((len(self._channels.inputs), count))
        self._reader.read_many_sample(volts, count, count / self.timing.rate + PATIENCE_SECONDS)
        return volts

    def read_available(self) -> NDArray[np.float64]:
        """The samples that have arrived, as (inputs, samples). It does not wait for more."""
        count = min(self._ai.in_stream.avail_samp_per_chan, self.ahead) if self._clocked else 0
        return self.read(count) if count else np.empty((len(self._channels.inputs), 0))

    def generated(self) -> int | None:
        """How many samples have left the module, or None if it does not say. It raises if the outputs have failed.

        Before the first sample, DAQmx may give 2**64 - 1.
        """
        count = int(self._ao.out_stream.total_samp_per_chan_generated) if self._ao else self.written
        return count if 0 <= count <= self.written else None

    def finish(self) -> None:
        """Stop after a whole shot. Only the baseline is left in the queue, so running out is harmless."""
        self._ai.stop()
        try:
            if self._ao:
                self._ao.stop()
        except nidaqmx.DaqError as error:
            if error.error_code != _STARVED:
                raise
        self.written, self._started, self._clocked, self._used = 0, False, False, True

    def clear(self) -> None:
        """Drop the samples that a finished shot left in the queue. Only unreserving the task is known to do that."""
        if self._ao and self._used:
            self._ao.control(TaskMode.TASK_UNRESERVE)
            self._ao.control(TaskMode.TASK_COMMIT)
        self._used = False

    def measure_lag(self, outputs: Mapping[str, float]) -> float | None:
        """By how many samples a pulse on the loop-back wire arrives late, or None if it does not arrive."""
        assert self._channels.settings.loopback
        (output, wire), channels, width = self._channels.settings.loopback, self._channels, PULSE_SAMPLES
        levels = np.tile([outputs[output] for output in channels.outputs], (3 * width + self.ahead // 2, 1))
        levels[width : 2 * width, channels.outputs.index(output)] = PULSE_VOLTS
        self.write(levels)
        self.arm()
        self.start()
        volts = self.read(3 * width)[channels.inputs.index(wire)]
        self.finish()
        self.clear()
        seen = (volts - np.median(volts[: width // 2])) / PULSE_VOLTS
        if not 0.9 * width < seen.sum() < 1.1 * width or seen.max() > 1.5:
            return None
        # A level set at one tick lasts until the next, so the pulse's own centre is at 1.5 widths.
        return max(float(np.average(np.arange(len(seen)), weights=seen * (np.abs(seen) > 0.01))) - 1.5 * width, 0.0)

    def halt(self, played: int) -> tuple[int, int]:
        """Freeze the outputs mid-shot, and close. Gives the fewest and the most samples that may have been played.

        `played` is the last count that is known.
        """
        if not self._started:  # the module's count may still be that of the shot before
            self.close()
            return 0, 0
        fewest, most = played, self.written
        with suppress(nidaqmx.DaqError):
            self._ai.stop()  # a shared clock stops with it, so the count below is exact
        start, count = self._clock.now(), None
        try:
            count = self.generated() or (None if self._clocked else 0)
        except nidaqmx.DaqError as error:
            if error.error_code == _STARVED:
                fewest = most
        with suppress(nidaqmx.DaqError):
            if self._ao:
                self._ao.stop()
        if count is not None:
            ran_on = 0.0 if self.shared or not count else self._clock.now() - start + LATE_SECONDS
            fewest, most = count, min(count + math.ceil(ran_on * self.timing.rate), most)
        with suppress(nidaqmx.DaqError):  # a stopped task may or may not keep its count
            if (count := self.generated()) and fewest <= count <= most:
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
                ao.out_stream.output_buf_size = 2 * self.ahead + 3 * PULSE_SAMPLES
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

    def _filter_delay(self) -> float | None:
        """In samples, if the module tells."""
        channels = self._ai.ai_channels
        with suppress(nidaqmx.DaqError):  # a module may have fixed units
            channels.all.ai_filter_delay_units = DigitalWidthUnits.SAMPLE_CLOCK_PERIODS
        with suppress(nidaqmx.DaqError):
            rate = self._ai.timing.samp_clk_rate
            scale = {DigitalWidthUnits.SECONDS: rate, DigitalWidthUnits.SAMPLE_CLOCK_PERIODS: 1.0}
            if (units := channels[0].ai_filter_delay_units) in scale:
                return float(channels[0].ai_filter_delay * scale[units])
        return None


def _close(task: Any) -> None:
    with suppress(nidaqmx.DaqError):  # it repeats the error that ended the shot
        task.close()
