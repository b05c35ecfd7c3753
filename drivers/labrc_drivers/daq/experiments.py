"""How an acceptance test finds out which of the emulator's assumptions hold on real cards and modules.

These are all about what DAQmx reports. So every terminal is played its rest level, and only the loop-back wire moves.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from nidaqmx import DaqError
from nidaqmx.constants import DigitalWidthUnits

from labrc import InstrumentError
from labrc.common import Clock, format_quantity
from labrc.instrument import Experiments, Observation, Resistor
from labrc_drivers.daq.cards import Card
from labrc_drivers.daq.channels import Channels, device_of
from labrc_drivers.daq.rates import ROUNDING
from labrc_drivers.daq.stream import Stream
from labrc_drivers.daq.tasks import input_task
from labrc_drivers.daqmx import ask, explained
from labrc_drivers.daqmx.overrange import clips_at_its_range

LEAST_RATE = 1000.0  # samples a second, so that a count can be seen to advance within milliseconds
SHOT_SECONDS, POLL_SECONDS = 0.2, 0.001
COARSE_SECONDS = 0.004  # a count that usually stands still for this long advances in blocks
LONG_DELAY_SAMPLES = 20
SCAN_DELAY_SECONDS = 2e-6
# How DAQmx says that an output task has nothing to play: at its start, or as soon as it has a clock.
_NOTHING_TO_PLAY = (-200462, -200609, -200290, -200621, -200018)


class StreamExperiments:
    """The experiments that need tasks of their own.

    `release` closes the driver's own tasks, which have the channels reserved.
    """

    def __init__(self, channels: Channels, resistor: Resistor, clock: Clock, release: Callable[[], None]) -> None:
        self._channels, self._clock, self._release = channels, clock, release
        scan = channels.scan_for_steps()
        fastest, _ = channels.fastest_rate(scan.inputs, scan.outputs)
        self._scan = replace(scan, rate=max(scan.rate, min(LEAST_RATE, fastest)))
        self._meter = channels.input_of.get(resistor.meter, scan.inputs[0])

    def all(self) -> Experiments:
        """The experiments by the names of their assumptions. For one that does not apply, the reason why not."""

        def of_outputs(experiment: Callable[[], Observation]) -> Any:
            return experiment if self._scan.outputs else Observation(None, "It drives no terminal.")

        def of_an_input(experiment: Callable[[str], Observation], kind: str, suits: Callable[[Card], object]) -> Any:
            inputs = [channel for channel in self._scan.inputs if suits(self._channels.devices.card(channel))]
            return partial(experiment, inputs[0]) if inputs else Observation(None, f"It has no {kind}.")

        return {
            "kept-queue": of_outputs(self.kept_queue),
            "stale-count": of_outputs(self.stale_count),
            "coarse-count": of_outputs(self.coarse_count),
            "late-samples": self.late_samples,
            "delay-needs-units": of_an_input(self.delay_needs_units, "delta-sigma module", lambda card: card.filtered),
            "long-filter": of_an_input(self.long_filter, "delta-sigma module", lambda card: card.filtered),
            "no-terminal-names": of_an_input(self.no_terminal_names, "M Series card", lambda card: card.is_m_series),
            "fixed-scan-delay": of_an_input(
                self.fixed_scan_delay, "multiplexed C Series module", lambda card: card.shared_rate and not card.outputs
            ),
            "no-overrange": self.no_overrange,
        }

    def kept_queue(self) -> Observation:
        """Find out whether a stopped output task keeps the samples in its queue.

        A shot is stopped with most of its samples unplayed, and started again with no new ones.
        """
        with self._stream() as stream:
            self._play_and_stop(stream)
            position = ask(lambda: stream.outputs.out_stream.curr_write_pos)
            text = f"A stopped task had the write position {position}. Started again with no new samples, it"
            try:
                stream.arm()
                stream.start()
                stream.read(self._shot_samples(stream))
                played = stream.outputs.out_stream.total_samp_per_chan_generated
            except DaqError as error:
                if error.error_code not in _NOTHING_TO_PLAY:
                    raise
                return Observation(False, f"{text} gave error {error.error_code}.")
        return Observation(0 < played < 2**63, f"{text} counted {played} as generated.")

    def stale_count(self) -> Observation:
        with self._stream() as stream:
            self._play_and_stop(stream)
            self._queue_rest(stream)  # which first unreserves the task, as before any shot
            count = ask(lambda: stream.outputs.out_stream.total_samp_per_chan_generated)
        is_stale = count is not None and 0 < count <= stream.ahead
        found = "was refused" if count is None else f"read {count}"
        return Observation(is_stale, f"With the next shot written but not started, the count {found}.")

    def coarse_count(self) -> Observation:
        return self._advances_in_blocks("generated", lambda stream: stream.generated() or 0)

    def late_samples(self) -> Observation:
        return self._advances_in_blocks("available", lambda stream: stream.inputs.in_stream.avail_samp_per_chan)

    def delay_needs_units(self, channel: str) -> Observation:
        with self._task_with_only(channel) as task:
            own = task.ai_channels[0]
            if (delay := ask(lambda: own.ai_filter_delay)) is not None:
                return Observation(False, f"{channel} reported a filter delay of {delay:.6g} with no units chosen.")
            ask(lambda: setattr(own, "ai_filter_delay_units", DigitalWidthUnits.SAMPLE_CLOCK_PERIODS))
            if (delay := ask(lambda: own.ai_filter_delay)) is None:
                return Observation(None, f"{channel} reports no filter delay, whether or not units are chosen.")
        return Observation(True, f"{channel} reported its delay of {delay:.4g} samples only once units were chosen.")

    def long_filter(self, _: str) -> Observation:
        with self._stream() as stream:
            if (reported := stream.facts["filter_delay"]) is not None:
                return Observation(None, f"It reports its filter delay, which is {format_quantity(reported, 's')}.")
            lag = stream.measure_lag(self._channels.rests) if self._channels.loopback else None
        if lag is None:
            return Observation(None, "Through the resistor, the amplifier's lag adds to it. A loop-back wire can tell.")
        return Observation(lag > LONG_DELAY_SAMPLES, f"A pulse on the loop-back wire came {lag:.1f} samples late.")

    def no_terminal_names(self, channel: str) -> Observation:
        with self._stream() as stream:
            task = stream.inputs
            names = ask(lambda: task.timing.samp_clk_term), ask(lambda: task.triggers.start_trigger.term)
        clock, trigger = (name or "nothing" for name in names)
        text = f"{device_of(channel)} named {clock} as its sample clock, and {trigger} as its start trigger."
        return Observation(not all(names), text)

    def fixed_scan_delay(self, channel: str) -> Observation:
        text = f"Asked to convert {format_quantity(SCAN_DELAY_SECONDS, 's')} after the tick, {device_of(channel)}"
        with self._task_with_only(channel) as task:
            try:
                task.timing.delay_from_samp_clk_delay_units = DigitalWidthUnits.SECONDS
                task.timing.delay_from_samp_clk_delay = SCAN_DELAY_SECONDS
                found = task.timing.delay_from_samp_clk_delay
            except DaqError as error:
                return Observation(True, f"{text} gave error {error.error_code}.")
        waits = math.isclose(found, SCAN_DELAY_SECONDS, rel_tol=0.2)
        return Observation(not waits, f"{text} reported a delay of {format_quantity(found, 's')}.")

    def no_overrange(self) -> Observation:
        with self._stream() as stream:
            return clips_at_its_range(self._meter, stream.inputs.ai_channels[self._scan.inputs.index(self._meter)])

    def _advances_in_blocks(self, kind: str, count_of: Callable[[Stream], int]) -> Observation:
        """Find out whether a count of samples advances in blocks, by polling it during a shot.

        A PC that is held up can only make the count's standstills seem shorter.
        """
        clock, polls = self._clock, list[tuple[float, int, float]]()
        with self._stream() as stream:
            self._begin(stream)
            while len(polls) < SHOT_SECONDS / POLL_SECONDS and (not polls or polls[-1][2] < polls[0][0] + 1.0):
                polls.append((clock.now(), count_of(stream), clock.now()))
                clock.wait_until(clock.now() + POLL_SECONDS)
            stream.finish()
        asked, counts, answered = np.array(polls).T
        changes = np.flatnonzero(np.diff(counts)) + 1
        if not len(changes):
            raise InstrumentError(f"The count of samples {kind} stayed at {counts[0]:.0f} while a shot played.")
        standstill = np.median(asked[np.append(changes, len(counts)) - 1] - answered[np.append(0, changes)])
        block, gap = np.median(np.diff(counts)[changes - 1]), np.median(np.diff(asked))
        text = (
            f"Asked every {format_quantity(gap, 's', 2)}, the count of samples {kind} advanced by {block:.0f} at a "
            f"time, which is {format_quantity(block / stream.timing.rate, 's', 2)}."
        )
        if standstill < COARSE_SECONDS and gap > COARSE_SECONDS / 2:
            return Observation(None, f"{text} The PC could not ask often enough to tell.")
        if stream.timing.rate * COARSE_SECONDS < 2:
            return Observation(None, f"{text} Its samples are too far apart to tell.")
        return Observation(bool(standstill >= COARSE_SECONDS), text)

    def _queue_rest(self, stream: Stream) -> None:
        stream.write(np.tile([self._channels.rests[output] for output in self._scan.outputs], (stream.ahead, 1)))

    def _begin(self, stream: Stream) -> None:
        self._queue_rest(stream)
        stream.arm()
        stream.start()

    def _play_and_stop(self, stream: Stream) -> None:
        self._begin(stream)
        stream.read(self._shot_samples(stream))
        stream.finish()

    @staticmethod
    def _shot_samples(stream: Stream) -> int:
        return math.ceil(SHOT_SECONDS * stream.timing.rate)

    @contextmanager
    def _stream(self) -> Iterator[Stream]:
        self._release()
        stream = Stream(self._channels, self._scan, self._clock, self._channels.rests, None)
        with closing(stream), explained(self._channels.modules):
            yield stream

    @contextmanager
    def _task_with_only(self, channel: str) -> Iterator[Any]:
        """A timed task on which nothing else has been set. It is never reserved."""
        with ExitStack() as stack, explained(self._channels.modules):
            task = input_task(self._channels, [channel], stack)
            task.timing.cfg_samp_clk_timing(self._scan.rate * (1 - ROUNDING))
            yield task
