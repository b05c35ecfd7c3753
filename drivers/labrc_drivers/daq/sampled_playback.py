"""A sampled shot, in which each reading is the one input sample that shows the output sample of the same number."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from labrc import Refused, Response, Schedule
from labrc.common import Clock
from labrc.shot import AT_LIMIT
from labrc_drivers.daq.channels import Channels
from labrc_drivers.daq.last_levels import LastLevels
from labrc_drivers.daq.playback import Floats, Playback, status_of

if TYPE_CHECKING:
    from labrc_drivers.daq.stream import Stream

FAST_STREAM = 1e6  # values a second, from which those of a 16-bit card are stored in single precision
NEIGHBOURS = 12  # on each side, from which a value between two samples is worked out
CLOSE_ENOUGH = 0.02  # of a sample. An input that is read this near to a sample's middle is not interpolated
OUTPUT_SETTLING_SECONDS = 50e-6  # of the slowest of these outputs


class SampledPlayback(Playback):
    """Plays one sampled shot, and gives a reading for each of its samples."""

    def __init__(self, track: Schedule, channels: Channels, stream: Stream, last: LastLevels, clock: Clock) -> None:
        assert track.samples
        self._source = source = track.samples
        _refuse_what_the_clock_cannot_keep(track, channels, stream)
        lags = [stream.lags[channel] for channel in stream.scan.inputs]
        # An input sample that shows the very moment of a tick still has the level of the tick before.
        self._shifts = [math.floor(lag) + 1 for lag in lags]
        # The samples of a filtered input are smooth, so they also tell what it would have read between them.
        self._between = {
            row: _weights_between(lags[row] + 0.5)
            for row, channel in enumerate(stream.scan.inputs)
            if source.varying and channels.devices.card(channel).filtered
            if abs(self._shifts[row] - lags[row] - 0.5) > CLOSE_ENOUGH
        }
        self._levels, self._samples = source.render, source.ticks
        self._shift = max(self._shifts) + NEIGHBOURS * bool(self._between)
        super().__init__(track, channels, stream, last, clock)
        shares = [0.5 if row in self._between else self._shifts[row] - lag for row, lag in enumerate(lags)]
        read_at = {name: round(shares[row], 4) for name, row in self._row_of.items()}
        self._notes: dict[str, Any] = {"read_at": read_at} if source.varying and read_at else {}
        self._rails = {name: channels.rail(name, track.sense[name].range) for name in track.read}
        coarse = not any(channels.devices.card(channel).filtered for channel in stream.scan.inputs)
        self._dtype = np.float32 if coarse and self._rate * len(track.read) >= FAST_STREAM else np.float64
        self._blocks: list[tuple[int, Floats]] = []  # samples that are still needed, each with the number of its first
        self._given = 0  # how many readings have been handed over
        self._reach = stream.timing.guard + math.ceil(OUTPUT_SETTLING_SECONDS * self._rate) + 1

    def _receive(self) -> None:
        """Take in the samples that have arrived.

        The next read overwrites the last, so the few samples that are still needed are put aside.
        """
        needed = self._source.lead_in + self._given - NEIGHBOURS
        self._blocks = [
            (max(number, needed), volts[:, max(needed - number, 0) :].copy())
            for number, volts in self._blocks
            if number + volts.shape[1] > needed
        ]
        super()._receive()

    def _add(self, volts: Floats) -> None:
        self._blocks.append((self._received, volts))

    def _readings(self) -> Response:
        source, track = self._source, self._track
        first = source.lead_in + self._given
        stop = min(self._received - self._shift, self._played, source.lead_in + source.count)
        if stop <= first or self._void:
            return Response()
        if self._readback_rows:
            self._check_readbacks(first, stop)
        raw, status = {}, {}
        for name, values in zip(track.read, np.empty((len(track.read), stop - first), self._dtype), strict=True):
            terminal, limit = track.terminals[name], track.sense[name].compliance
            row, rail, raw[name] = self._row_of[name], self._rails[name], values
            if row in self._between:
                offset, weights = self._between[row]
                taken = self._gather(row, first + offset, np.empty(len(values) + len(weights) - 1), terminal.gain)
                values[:] = np.correlate(taken, weights)
            else:
                taken = self._gather(row, first + self._shifts[row], values, terminal.gain)
            if max(taken.max(), -taken.min()) >= min(rail, AT_LIMIT * (limit or math.inf)):
                railed = sliding_window_view(np.abs(taken) >= rail, len(taken) - len(values) + 1).any(axis=1)
                status[name] = status_of(terminal, values, np.asarray(railed), limit)
        self._given += stop - first
        notes, self._notes = self._notes, {}
        return source.readings(raw, status, notes) if raw else Response()

    def _gather(self, row: int, begin: int, out: NDArray[Any], gain: float = 1.0) -> NDArray[Any]:
        """Fill `out` with the samples of one input from this one on. It is their only copying."""
        if begin < 0:  # the outputs stood still before the first
            out[:-begin] = self._blocks[0][1][row, 0] * gain
        for number, volts in self._blocks:
            low, high = max(begin, number), min(begin + len(out), number + volts.shape[1])
            if low < high:
                target, source = out[low - begin : high - begin], volts[row, low - number : high - number]
                if gain == 1:
                    target[:] = source
                else:
                    np.multiply(source, gain, out=target, casting="same_kind")
        return out

    def _check_readbacks(self, first: int, stop: int) -> None:
        """Fail the shot unless the read-backs follow the samples from `first` up to `stop`.

        Filters and settling blur a moving level, so the mean of a few samples must lie among the levels around.
        """
        width = self._reach
        if not (groups := (stop - first) // width):
            return
        levels = self._queued.levels(first - width, first + (groups + 1) * width)
        for name, row in self._readback_rows.items():
            asked = np.ascontiguousarray(levels[:, list(self._columns).index(name)].reshape(-1, width).T)
            low, high = asked.min(axis=0), asked.max(axis=0)
            seen = self._gather(row, first + self._shifts[row], np.empty(groups * width))
            seen = seen.reshape(groups, width).mean(axis=1)
            lowest = np.minimum(np.minimum(low[:-2], low[1:-1]), low[2:])
            self._verify(name, lowest, np.maximum(np.maximum(high[:-2], high[1:-1]), high[2:]), seen)


def _weights_between(position: float) -> tuple[int, Floats]:
    """How to interpolate at this position among the samples: the first that counts, and the weights from there on."""
    first = math.floor(position) - NEIGHBOURS + 1
    distances = first + np.arange(2 * NEIGHBOURS) - position
    weights = np.sinc(distances) * np.cos(np.pi / 2 * distances / NEIGHBOURS) ** 2
    return first, weights / weights.sum()


def _refuse_what_the_clock_cannot_keep(track: Schedule, channels: Channels, stream: Stream) -> None:
    assert track.samples
    asked, timing = track.samples.rate, stream.timing
    if not math.isclose(timing.rate, asked, rel_tol=1e-9):
        raise Refused(
            f"{channels.modules} would run at {timing.rate:.10g} samples a second, not {asked:.10g}. Ask for that "
            "rate, or have the samples resampled."
        )
    if track.samples.varying and track.samples.ticks * timing.drift > 0.25:
        raise Refused(
            f"{stream.output_devices} cannot run its outputs on the inputs' clock, and two clocks drift too far apart "
            f"to keep {track.samples.ticks:,} samples in step. Use shots of under {0.25 / timing.drift:,.0f}."
        )
