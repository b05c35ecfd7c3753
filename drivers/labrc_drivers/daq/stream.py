"""The timed pair of DAQmx tasks that plays shots: outputs and inputs on one clock."""

from __future__ import annotations

import math
import secrets
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any

import nidaqmx
import numpy as np
from nidaqmx.constants import AcquisitionType, RegenerationMode, TaskMode
from numpy.typing import NDArray

from labrc import InstrumentError
from labrc.common import Clock
from labrc_drivers.daq.channels import PULSE_VOLTS, Channels, Scan, by_device
from labrc_drivers.daq.counter import CounterClock, wanted_phase
from labrc_drivers.daq.delays import filter_delays, spread_conversions
from labrc_drivers.daq.rates import ROUNDING
from labrc_drivers.daq.tasks import PATIENCE_SECONDS, confirm_inputs, input_task, output_task, reader_of, writer_of
from labrc_drivers.daq.waveform import LATE_SECONDS, Timing
from labrc_drivers.daqmx import ask, explained

AHEAD_SECONDS = 2.0  # of samples are queued, so the PC may stall for nearly that long
FAST_STREAM = 1e6  # values a second, from which the input buffer is made shorter to save memory
LARGEST_BLOCK = 1_000_000  # values in one read, so that catching up after a stall takes no more memory
PULSE_SAMPLES = 200  # five times the filter delay of NI's slower delta-sigma modules
DRIFT = 100e-6  # two oscillators of 50 ppm
_NO_ROUTE = (-89120, -89125, -89136, -89137)
_STARVED = -200290  # every sample that was written has been played


class _NoCounter(Exception):
    """The counter is in use or cannot be routed, so the inputs must give the clock after all."""


class Stream:
    """The output task and the input task, which run on one clock.

    Both tasks are continuous, so any shot fits without configuring them again.

    inputs, outputs: the two tasks. The second is None if the scan has no outputs.
    shared:          whether the outputs run on the inputs' clock, and not merely start with it.
    ahead:           how many samples are kept queued.
    written:         how many have been queued in this shot.
    behind:          whether the last read left samples waiting.
    lags:            for each input, by how many samples the moment that a sample shows lies before the sample's tick.
    unknown_lag:     the devices for which neither they, the bench file nor the loop-back wire has told that.
    measured_lag:    in samples, if the loop-back wire had to tell. It is measured with the outputs kept at `levels`.
    counter_failure: why no counter gives the clock, if one should.
    """

    def __init__(
        self, channels: Channels, scan: Scan, clock: Clock, levels: Mapping[str, float], measured_lag: float | None
    ) -> None:
        self._channels, self.scan, self._clock, self.measured_lag = channels, scan, clock, measured_lag
        self.output_devices = " and ".join(by_device(scan.outputs))
        self.counter_failure: str | None = None
        with explained(channels.modules):
            try:
                delays, turns = self._commit(counter_allowed=True)
            except _NoCounter as failure:
                self.counter_failure = str(failure)
                delays, turns = self._commit(counter_allowed=False)
        self.written, self._memory = 0, np.empty(0)
        self.behind = False
        self._started = False  # whether the outputs have been started for this shot
        self._clocked = False  # whether the inputs have too
        self._used = False  # whether the outputs' queue may hold samples of an earlier shot
        with ExitStack() as stack, explained(channels.modules):
            stack.callback(self.close)
            self._find_lags(delays, turns, levels)
            stack.pop_all()

    def _commit(self, *, counter_allowed: bool) -> tuple[dict[str, float | None], dict[str, float]]:
        """Make the tasks. Gives what `_find_lags` needs."""
        channels, scan, self._counter = self._channels, self.scan, None
        with ExitStack() as stack:
            name = f"labrc_{'samples' if scan.sampled else 'steps'}_{secrets.token_hex(4)}"
            self.inputs = ai = input_task(channels, scan.inputs, stack, name)
            ai.timing.cfg_samp_clk_timing(scan.rate * (1 - ROUNDING), sample_mode=AcquisitionType.CONTINUOUS)
            rate = ai.timing.samp_clk_rate
            self.timing, self.ahead = Timing(rate), max(math.ceil(AHEAD_SECONDS * rate), 4)
            seconds = AHEAD_SECONDS * (5 if rate * len(scan.inputs) < FAST_STREAM else 1.5)
            ai.in_stream.input_buf_size = 2 ** math.ceil(math.log2(max(seconds * rate, 4 * PULSE_SAMPLES)))
            # Before the commit, which setting a property would undo.
            delays, turns = filter_delays(channels, scan.inputs, ai), spread_conversions(channels, scan.inputs, ai)
            self.facts: dict[str, Any] = {"rate": rate, "input_ranges": confirm_inputs(channels, scan.inputs, ai)}
            if counter_allowed and (phase := wanted_phase(channels, scan, turns)):
                turns = self._commit_on_counter(phase, stack)
            else:
                self._commit_on_inputs(stack)
            if self.outputs:
                self._writer = writer_of(channels, self.outputs)
            self._reader = reader_of(channels, ai)
            self._tasks = stack.pop_all()
        self.facts["shared_clock"] = self.shared
        return delays, turns

    def _commit_on_counter(self, phase: float, stack: ExitStack) -> dict[str, float]:
        try:
            with explained("its first counter"):
                counter = CounterClock(self._channels, self.scan, self.inputs, phase, stack)
                turns = spread_conversions(self._channels, self.scan.inputs, self.inputs)
                self.inputs.control(TaskMode.TASK_COMMIT)
                self.outputs, self.shared = self._commit_outputs(counter.terminal, "", stack), True
        except InstrumentError as error:
            raise _NoCounter(error) from error
        self._counter = counter.task
        return {channel: counter.phase + turns.get(channel, 0.0) for channel in self.scan.inputs}

    def _commit_on_inputs(self, stack: ExitStack) -> None:
        """Commit the tasks, with the input task as the source of the timing.

        The outputs get the inputs' clock if it can be routed, else their own clock and the inputs' start trigger.
        """
        ai, rate = self.inputs, self.timing.rate
        ai.control(TaskMode.TASK_COMMIT)
        engine = f"/{self._channels.devices.card(self.scan.inputs[0]).chassis}/ai"  # if it does not tell its names
        sample_clock = ask(lambda: ai.timing.samp_clk_term) or f"{engine}/SampleClock"
        trigger = ask(lambda: ai.triggers.start_trigger.term) or f"{engine}/StartTrigger"
        self.facts |= {"sample_clock": sample_clock, "start_trigger": trigger}
        self.outputs, self.shared = None, True
        if not self.scan.outputs:
            return
        try:
            self.outputs = self._commit_outputs(sample_clock, "", stack)
            return
        except nidaqmx.DaqError as error:
            if error.error_code not in _NO_ROUTE:
                raise
        self.outputs, self.shared = self._commit_outputs("", trigger, stack), False
        if not math.isclose(own := self.outputs.timing.samp_clk_rate, rate, rel_tol=1e-6):
            raise InstrumentError(
                f"The outputs would run at {own:.7g} samples a second and the inputs at {rate:.7g}, so choose a rate "
                "that both have, such as 10000."
            )

    def _commit_outputs(self, sample_clock: str, trigger: str, stack: ExitStack) -> Any:
        with ExitStack() as attempt:
            ao = output_task(self._channels, self.scan.outputs, attempt)
            ao.timing.cfg_samp_clk_timing(self.timing.rate, sample_clock, sample_mode=AcquisitionType.CONTINUOUS)
            if trigger:
                ao.triggers.start_trigger.cfg_dig_edge_start_trig(trigger)
            ao.out_stream.regen_mode = RegenerationMode.DONT_ALLOW_REGENERATION
            ao.out_stream.output_buf_size = 2 * self.ahead + 3 * PULSE_SAMPLES
            ao.control(TaskMode.TASK_COMMIT)
            stack.push(attempt.pop_all())
        return ao

    def _find_lags(self, delays: dict[str, float | None], turns: dict[str, float], levels: Mapping[str, float]) -> None:
        """Work out the `lags` of the inputs and the stream's `timing`.

        `delays` are those that the filters report, and `turns` how long after a tick each input is converted.
        """
        channels, rate = self._channels, self.timing.rate
        settings, wire = channels.settings, channels.loopback[1] if channels.loopback else None
        silent = [channel for channel, delay in delays.items() if delay is None]
        reported = None if silent else max(delay or 0.0 for delay in delays.values())
        lag = self.measured_lag
        if settings.lag is not None:
            # At another rate than the file's, a filter's delay is as many samples and any other as many seconds.
            stated_at = settings.rate if self.scan.sampled else rate
            beyond = 0.0 if reported is None else max(settings.lag - reported / stated_at, 0.0)
            lag = settings.lag * stated_at + beyond * (rate - stated_at)
        elif lag is None and wire in silent:
            lag = self.measured_lag = self.measure_lag(levels)
        self.unknown_lag = list(by_device(silent)) if lag is None else []
        whole = lag or 0.0
        delay = max(whole if own is None else own for own in delays.values())
        shift = max(math.floor(whole - delay), 0)
        self.timing = Timing(rate, max(delay, (whole - shift + delay) / 2), shift, 0.0 if self.shared else DRIFT)
        self.lags = {
            channel: (whole if own is None else own + max(whole - delay, 0.0)) - turns.get(channel, 0.0)
            for channel, own in delays.items()
        }
        self.facts["filter_delay"] = None if reported is None else reported / rate
        self.facts["lag"] = None if lag is None else lag / rate

    def close(self) -> None:
        self._used = False
        self._tasks.close()

    def write(self, levels: NDArray[np.float64]) -> None:
        """Queue more samples, as (samples, outputs)."""
        if self.outputs:
            if not self.written:
                self.clear()
                if self.outputs.out_stream.curr_write_pos:
                    raise InstrumentError(
                        f"{self.output_devices} still holds samples of the last shot, which it would play "
                        "first, so run `labrc bench check` and report this with its result."
                    )
            timeout = len(levels) / self.timing.rate + PATIENCE_SECONDS
            self._writer.write_many_sample(np.ascontiguousarray(levels.T), timeout)
        self.written += len(levels)

    def arm(self) -> None:
        if self.outputs:
            self.outputs.start()  # it waits for the inputs
        self._started = True

    def start(self) -> None:
        self.inputs.start()
        if self._counter:
            self._counter.start()
        self._clocked = True

    def read(self, count: int) -> NDArray[np.float64]:
        """The next samples, as (inputs, samples). They last only until the next read, which saves fresh memory."""
        if len(self._memory) < (size := len(self.scan.inputs) * count):
            self._memory = np.empty(size + size // 4)
        volts = self._memory[:size].reshape(-1, count)
        self._reader.read_many_sample(volts, count, count / self.timing.rate + PATIENCE_SECONDS)
        return volts

    def read_available(self) -> NDArray[np.float64]:
        """The samples that have arrived, as `read` gives them. It does not wait for more.

        If they are too many for one block it leaves some, and is then `behind`.
        """
        waiting = self.inputs.in_stream.avail_samp_per_chan if self._clocked else 0
        count = min(waiting, self.ahead, LARGEST_BLOCK // len(self.scan.inputs))
        self.behind = count < waiting
        return self.read(count) if count else np.empty((len(self.scan.inputs), 0))

    def generated(self) -> int | None:
        """How many samples have left the module, or None if it does not say. It raises if the outputs have failed.

        Before the first sample, DAQmx may give 2**64 - 1.
        """
        count = int(self.outputs.out_stream.total_samp_per_chan_generated) if self.outputs else self.written
        return count if 0 <= count <= self.written else None

    def finish(self) -> None:
        """Stop after a whole shot. Only the baseline is left in the queue, so running out is harmless."""
        if self._counter:
            self._counter.stop()
        self.inputs.stop()
        try:
            if self.outputs:
                self.outputs.stop()
        except nidaqmx.DaqError as error:
            if error.error_code != _STARVED:
                raise
        self.written, self._started, self._clocked, self._used = 0, False, False, True

    def clear(self) -> None:
        """Drop the samples that a finished shot left in the queue. Only unreserving the task is known to do that."""
        if self.outputs and self._used:
            self.outputs.control(TaskMode.TASK_UNRESERVE)
            self.outputs.control(TaskMode.TASK_COMMIT)
        self._used = False

    def measure_lag(self, outputs: Mapping[str, float]) -> float | None:
        """By how many samples a pulse on the loop-back wire arrives late, or None if it does not arrive."""
        (output, wire), scan, width = self._channels.loopback, self.scan, PULSE_SAMPLES
        levels = np.tile([outputs[output] for output in scan.outputs], (3 * width + self.ahead // 2, 1))
        levels[width : 2 * width, scan.outputs.index(output)] = PULSE_VOLTS
        self.write(levels)
        self.arm()
        self.start()
        volts = self.read(3 * width)[scan.inputs.index(wire)]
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
        for task in filter(None, (self._counter, self.inputs)):
            with suppress(nidaqmx.DaqError):
                task.stop()  # a shared clock stops with it, so the count below is exact
        start, count = self._clock.now(), None
        try:
            count = self.generated() or (None if self._clocked else 0)
        except nidaqmx.DaqError as error:
            if error.error_code == _STARVED:
                fewest = most
        with suppress(nidaqmx.DaqError):
            if self.outputs:
                self.outputs.stop()
        if count is not None:
            ran_on = 0.0 if self.shared or not count else self._clock.now() - start + LATE_SECONDS
            fewest, most = count, min(count + math.ceil(ran_on * self.timing.rate), most)
        with suppress(nidaqmx.DaqError):  # a stopped task may or may not keep its count
            if (count := self.generated()) and fewest <= count <= most:
                fewest = most = count
        self.close()
        return fewest, most
