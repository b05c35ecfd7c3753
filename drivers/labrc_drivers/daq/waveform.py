"""A schedule on the sample clock: which sample carries which level, and which samples make each reading."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labrc import Refused, Schedule

LATE_SECONDS = 0.05  # by which the inputs' samples, and the count of those generated, may reach the PC late
WATCH_SAMPLES = 3  # a trip is judged on the median of so many, so that one noisy sample does not end a run
_SLACK = 1e-6  # of a tick, since times are sums of floats


@dataclass(frozen=True)
class Timing:
    """How the inputs follow the outputs.

    delay: of the inputs' filter, in samples. Being symmetric, it spans twice that.
    shift: whole samples by which the inputs are later still.
    drift: by how much the two clocks may differ, as a share; 0 if there is only one.
    """

    rate: float
    delay: float = 0.0
    shift: int = 0
    drift: float = 0.0

    @property
    def guard(self) -> int:
        """The samples at the start of a plateau that still show its edge."""
        return math.ceil(2 * self.delay) + 1

    @property
    def noticed_after(self) -> int:
        """The samples from a change of the outputs until the watch over the trips has seen all of it."""
        return self.shift + self.guard + WATCH_SAMPLES


class Waveform:
    """A track's ideal waveform, sampled at the ticks. Any stretch of it can be rendered, so it is never all in memory.

    No time is rounded, and so every change comes at the first tick after its own time, and errors do not add up.

    hold:    the track's, with those that were not chosen lengthened as far as the clock and the input filter need.
    windows: for each terminal, the samples that a reading averages.
    closes:  for each reading, the input sample after its last.
    blind:   the pulses that are too short for a trip to be seen in them through the input filter.
    """

    def __init__(self, schedule: Schedule, timing: Timing) -> None:
        self.schedule, self.timing = schedule, timing
        rate, senses = timing.rate, {name: schedule.sense[name] for name in schedule.read}
        if schedule.seconds * rate > 2**53:
            raise Refused(f"A shot of {schedule.seconds:.3g} s has too many samples to count. Shorten it.")
        self.windows = {name: max(round((s.integration or 0) * rate), 1) for name, s in senses.items()}
        settled = [self.windows[name] + max(round((s.settle or 0) * rate), timing.guard) for name, s in senses.items()]
        moves = schedule.levels - schedule.origins
        changes = moves != 0
        sharp = changes[:, [schedule.terminals[name].slew == "step" for name in schedule.driven]].any(axis=1)
        noticed = max(WATCH_SAMPLES, timing.guard) if schedule.watched else 1
        self._edges, asked = schedule.edge * rate, schedule.hold * rate
        least = np.where(schedule.measured, max(settled, default=1), noticed)
        # A reading keeps clear of both ends of its plateau, by as much as another clock may be off.
        margins = self._margins(np.maximum(asked, least))
        holds = np.where(schedule.exact, asked, np.maximum(asked, least + 2 * margins))
        self.hold = np.where(schedule.exact, schedule.hold, holds / rate)
        lengths = self._edges + holds
        self.blind = sharp & (holds < noticed - _SLACK)
        if schedule.watched:
            tips = (moves[:-1] * moves[1:] < 0).any(axis=1)
            self.blind[:-1] |= tips & (lengths[:-1] + self._edges[1:] < noticed - _SLACK)
        ends = np.cumsum(np.where(np.abs(lengths - np.round(lengths)) < _SLACK, np.round(lengths), lengths))
        self._starts = np.append(0.0, ends[:-1])
        self._ends, arrivals = _next_tick(ends), _next_tick(self._starts + self._edges)
        # The tick at the very end of a row still has its level, if the next row leaves it on a ramp.
        shown = np.where(sharp, holds >= 1 - _SLACK, arrivals <= ends + _SLACK)
        self._refuse_lost_steps(changes.any(axis=1) & ~shown)
        needed = timing.guard + max(self.windows.values(), default=0) + 2 * margins
        self._refuse_unsettled_readings(schedule.measured & (self._ends - arrivals < needed), needed)
        self.samples = int(self._ends[-1])
        self.closes = (self._ends - margins)[schedule.measured] + timing.shift
        self.read_rows = np.flatnonzero(schedule.measured)

    def render(self, first: int, last: int) -> NDArray[np.float64]:
        """The levels as (samples, driven). Before sample 0 they are at the start, and after the end at the baseline."""
        levels = np.tile(self.schedule.baseline, (last - first, 1))
        before = max(-first, 0)
        numbers = np.arange(first + before, min(last, self.samples))
        rows = np.searchsorted(self._ends, numbers, "right")
        levels[:before], levels[before : before + len(rows)] = self.schedule.start, self.schedule.levels[rows]
        passed, edges = numbers - self._starts[rows], self._edges[rows]
        moving = np.flatnonzero((passed < edges - _SLACK) & (edges > 0))
        levels[before + moving] = self.schedule.along_edges(rows[moving], passed[moving] / edges[moving])
        return levels

    def _margins(self, holds: NDArray[np.float64]) -> NDArray[np.int64]:
        """For each row, the samples by which its reading keeps clear of both ends of the plateau.

        The margins for drift lengthen the shot, and so compound.
        """
        schedule, drift = self.schedule, self.timing.drift
        # One more, since a row's end is up to a tick late.
        margins = np.full(len(holds), math.ceil(schedule.guard * self.timing.rate - _SLACK) + bool(schedule.guard))
        if drift:
            growth = 2.001 * drift * np.cumsum(schedule.measured & ~schedule.exact)
            if growth[-1] > 2:
                raise Refused(
                    f"This chassis cannot run its outputs on the inputs' clock, and two clocks drift too far over "
                    f"{np.count_nonzero(schedule.measured):,} readings. Use shots of under {1 / drift:,.0f}."
                )
            margins = margins + np.ceil(drift * np.cumsum(self._edges + holds + 2 * margins + 2) * np.exp(growth))
        return (margins * schedule.measured).astype(np.int64)

    def _refuse_lost_steps(self, lost: NDArray[np.bool_]) -> None:
        if lost.any():
            row, rate = int(np.argmax(lost)), self.timing.rate
            raise Refused(
                f"Step {row + 1} holds its level for {self.hold[row]:.3g} s, which the DAQ's clock of {rate:g} "
                f"samples a second cannot play. Hold it for at least {1 / rate:.4g} s, or raise `rate` in the bench "
                "file."
            )

    def _refuse_unsettled_readings(self, short: NDArray[np.bool_], needed: NDArray[np.int64]) -> None:
        if short.any():
            raise Refused(
                f"A step of {self.hold[short][0]:.4g} s is too short for the DAQ to read once its input has "
                f"settled. Make it at least {needed[short].max() / self.timing.rate:.4g} s."
            )


def _next_tick(ticks: NDArray[np.float64]) -> NDArray[np.int64]:
    return np.ceil(ticks - _SLACK).astype(np.int64)


class Averager:
    """Turns the stream of input samples into readings. It holds only those that are not yet complete."""

    def __init__(self, closes: NDArray[np.int64], windows: NDArray[np.int64], rails: NDArray[np.float64]) -> None:
        self._closes, self._windows, self._rails = closes, windows[:, None], rails[:, None]
        self._sums = np.zeros((2, len(windows), 0))  # of the volts, and of the samples at a rail
        self.taken = self.received = 0  # readings, and samples

    def add(self, volts: NDArray[np.float64]) -> None:
        """Add the next samples, which come as (channels, samples), to the sums of their readings."""
        first, count = self.received, volts.shape[1]
        self.received += count
        begun = np.searchsorted(self._closes, self.received + self._windows.max())
        ends = self._closes[None, self.taken : begun] - first
        totals = np.zeros((2, len(volts), count + 1))
        np.cumsum([volts, np.abs(volts) >= self._rails], axis=2, out=totals[:, :, 1:])
        channel = np.arange(len(volts))[:, None]
        sums = totals[:, channel, ends.clip(0, count)] - totals[:, channel, (ends - self._windows).clip(0, count)]
        sums[:, :, : self._sums.shape[2]] += self._sums
        self._sums = sums

    def take(self, upto: int) -> tuple[slice, NDArray[np.float64], NDArray[np.bool_]]:
        """The readings that closed by this sample: which, their mean volts, and whether any sample was at a rail."""
        done = max(int(np.searchsorted(self._closes, min(upto, self.received), "right")), self.taken)
        rows, count = slice(self.taken, done), done - self.taken
        (volts, railed), self._sums, self.taken = self._sums[:, :, :count], self._sums[:, :, count:], done
        return rows, volts / self._windows, railed > 0


class Peaks:
    """The largest size that each input has kept up for more than a single sample."""

    def __init__(self, channels: int) -> None:
        self._recent, self._peaks = np.zeros((channels, WATCH_SAMPLES - 1)), np.zeros(channels)

    def add(self, volts: NDArray[np.float64]) -> None:
        """Take in the next samples, as (channels, samples)."""
        sizes = np.hstack([self._recent, np.abs(volts)])
        first, second, third = sizes[:, :-2], sizes[:, 1:-1], sizes[:, 2:]
        medians = np.maximum(np.minimum(first, second), np.minimum(np.maximum(first, second), third))
        self._recent, self._peaks = sizes[:, 1 - WATCH_SAMPLES :], np.maximum(self._peaks, medians.max(axis=1))

    def take(self) -> NDArray[np.float64]:
        """The peak of each input since the last call."""
        peaks, self._peaks = self._peaks, np.zeros_like(self._peaks)
        return peaks
