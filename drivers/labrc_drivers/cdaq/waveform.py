"""A schedule on the sample clock: which sample carries which level, and which samples make each reading."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labrc import Refused, Schedule
from labrc.shot import check_time_away

ROUNDING = 0.05  # by how much a chosen duration may change to fit the sample clock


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


class Waveform:
    """Renders any stretch of a shot, so a long one is never in memory.

    windows: for each terminal, the samples that a reading averages.
    closes:  for each reading, the input sample after its last.
    """

    def __init__(self, schedule: Schedule, timing: Timing) -> None:
        self.schedule, self.timing = schedule, timing
        rate, senses = timing.rate, {name: schedule.sense[name] for name in schedule.read}
        if schedule.seconds * rate > 2**53:
            raise Refused(f"A shot of {schedule.seconds:.3g} s has too many samples to count. Shorten it.")
        self.windows = {name: max(round((s.integration or 0) * rate), 1) for name, s in senses.items()}
        settled = [self.windows[name] + max(round((s.settle or 0) * rate), timing.guard) for name, s in senses.items()]
        self._edges = np.ceil(schedule.edge * rate - 1e-9).astype(np.int64)
        asked = np.where(schedule.exact, np.round(schedule.hold * rate), np.ceil(schedule.hold * rate - 1e-9))
        holds = np.maximum(asked, np.where(schedule.measured & ~schedule.exact, max(settled, default=0), 1))
        margins = self._margins(holds)
        holds = (holds + 2 * margins * ~schedule.exact).astype(np.int64)
        self._check(holds, timing.guard + max(self.windows.values(), default=0) + 2 * margins)
        check_time_away(schedule, self._edges / rate, holds / rate)
        self._ends = np.cumsum(self._edges + holds)
        self._starts = self._ends - self._edges - holds
        self.samples = int(self._ends[-1])
        self.closes = (self._ends - margins)[schedule.measured] + timing.shift
        self.read_rows = np.flatnonzero(schedule.measured)

    def render(self, first: int, last: int) -> NDArray[np.float64]:
        """The levels as (samples, driven). After the end they are at rest."""
        levels = np.tile(self.schedule.rest, (last - first, 1))
        numbers = np.arange(first, min(last, self.samples))
        rows = np.searchsorted(self._ends, numbers, "right")
        levels[: len(rows)] = self.schedule.levels[rows]
        moving = np.flatnonzero(numbers < self._starts[rows] + self._edges[rows])
        rows = rows[moving]
        levels[moving] = self.schedule.along_edges(rows, (numbers[moving] - self._starts[rows]) / self._edges[rows])
        return levels

    def _margins(self, holds: NDArray[np.float64]) -> NDArray[np.int64]:
        """How far two clocks may have come apart by each reading. The margins lengthen the shot, and so compound."""
        drift, measured = self.timing.drift, self.schedule.measured
        if not drift:
            return np.zeros(len(holds), np.int64)
        growth = 2.001 * drift * np.cumsum(measured & ~self.schedule.exact)
        if growth[-1] > 2:
            raise Refused(
                f"This chassis cannot run its outputs on the inputs' clock, and two clocks drift too far over "
                f"{np.count_nonzero(measured):,} readings. Use shots of under {1 / drift:,.0f}."
            )
        return (np.ceil(drift * np.cumsum(self._edges + holds + 2) * np.exp(growth)) * measured).astype(np.int64)

    def _check(self, holds: NDArray[np.int64], least: NDArray[np.int64]) -> None:
        schedule, rate = self.schedule, self.timing.rate
        bent = schedule.exact & (np.abs(holds / rate - schedule.hold) > ROUNDING * schedule.hold)
        if bent.any():
            raise Refused(
                f"A step of {schedule.hold[bent][0]:.4g} s does not fit the cDAQ's clock of {rate:g} samples a second. "
                f"Make it a multiple of {1 / rate:.4g} s, or raise `rate` in the bench file."
            )
        if (short := schedule.measured & (holds < least)).any():
            raise Refused(
                f"A step of {schedule.hold[short][0]:.4g} s is too short for the cDAQ to read once its input has "
                f"settled. Make it at least {least[short].max() / rate:.4g} s."
            )


class Averager:
    """Turns the stream of input samples into readings. It holds only those that are not yet complete."""

    def __init__(self, closes: NDArray[np.int64], windows: NDArray[np.int64], rails: NDArray[np.float64]) -> None:
        self._closes, self._windows, self._rails = closes, windows[:, None], rails[:, None]
        self._sums = np.zeros((2, len(windows), 0))  # of the volts, and of the samples at a rail
        self.taken = self.received = 0  # readings, and samples

    def add(self, volts: NDArray[np.float64]) -> None:
        """The next samples, as (channels, samples)."""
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
