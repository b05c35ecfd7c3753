"""Meters that take readings by themselves while the circuit goes through time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from labrc_sim.emulators.circuit.output import Array, Line

Mask = NDArray[np.bool_]
_PLATEAU = 3  # samples. The device is solved on plateaus, and only now and then along a ramp


class Reading(NamedTuple):
    """What a channel shows: numbers for one moment, or arrays for several. `level` is what its source is set to."""

    volts: Any
    amperes: Any
    level: Any
    in_compliance: Any


class Meter(Protocol):
    """The base of the meters that read by themselves.

    The circuit cuts time into stretches of constant levels, and a meter says which of them it needs to see.
    """

    lines: Sequence[Line]

    def cuts(self, changes: Array, until: float) -> Array:
        """The further times at which this meter needs a stretch to end.

        `changes` are the present, and the later times at which levels change.
        """

    def wants(self, starts: Array, ends: Array) -> Mask: ...

    def take(self, starts: Array, ends: Array, readings: Sequence[Reading]) -> None:
        """Receive what each of its lines showed at the end of the stretches that it wanted."""


class Spot:
    """A meter for a single reading. It keeps what its lines showed at the end of the latest stretch."""

    def __init__(self, lines: Sequence[Line]) -> None:
        self.lines, self.readings = lines, list[Reading]()

    def cuts(self, changes: Array, until: float) -> Array:
        return changes[:0]

    def wants(self, starts: Array, ends: Array) -> Mask:
        return starts == starts[-1]

    def take(self, starts: Array, ends: Array, readings: Sequence[Reading]) -> None:
        self.readings = [Reading(*(field.item() for field in reading)) for reading in readings]


class Apertures:
    """Readings of one channel that are each the mean over a span of time, as a source-measure unit takes them."""

    def __init__(self, line: Line) -> None:
        self.lines: Sequence[Line] = [line]
        self.starts = self.ends = np.empty(0)
        self.sums = np.empty((0, 1 + len(Reading._fields)))  # of time, and of time times each field

    def expect(self, starts: Array, ends: Array) -> None:
        """Set the spans of all the readings, in order and not overlapping. Those that have passed keep their values."""
        self.starts, self.ends = starts, ends
        self.sums = np.vstack([self.sums, np.zeros((max(0, len(starts) - len(self.sums)), self.sums.shape[1]))])

    def done(self, now: float) -> int:
        """How many readings are complete."""
        return int(self.ends.searchsorted(now, "right"))

    def means(self, first: int, last: int) -> Reading:
        """The readings from `first` up to `last`. A reading is in compliance if any part of it was."""
        sums = self.sums[first:last]
        volts, amperes, level, limited = (sums[:, 1:] / sums[:, :1]).T
        return Reading(volts, amperes, level, limited > 0)

    def cuts(self, changes: Array, until: float) -> Array:
        if not len(self.ends) or self.ends[-1] <= changes[0]:
            return changes[:0]
        spans = slice(self.done(changes[0]), self.starts.searchsorted(until))
        return np.concatenate([self.starts[spans], self.ends[spans]])

    def wants(self, starts: Array, ends: Array) -> Mask:
        return (self.starts.searchsorted(starts, "right") > self.ends.searchsorted(starts, "right")) & (ends > starts)

    def take(self, starts: Array, ends: Array, readings: Sequence[Reading]) -> None:
        weighted = np.array([np.ones(len(starts)), *readings[0]]) * (ends - starts)
        np.add.at(self.sums, self.ends.searchsorted(starts, "right"), weighted.T)


class Sampler:
    """Voltage inputs that sample plateaus every `period`, without solving the device for each sample.

    That would be needlessly slow. The device is solved once in each `reading` seconds, which also gives one draw of its
    noise for each reading, as on a simulated bench. `fields` says for each line whether its converter passes on the
    "volts" or the "amperes", and `offsets` how many seconds after each tick it is looked at.
    """

    def __init__(self, fields: dict[Line, str], offsets: Sequence[float], period: float, reading: float) -> None:
        self.lines: Sequence[Line] = list(fields)
        self._fields, self._offsets, self._period = list(fields.values()), offsets, period
        self._reading = max(round(reading / period), _PLATEAU) * period
        self._corners: list[Array] = []  # the first row has times, and each further row the values of a line
        self._tips: Array = np.empty(0)

    def expect_tips(self, times: Array) -> None:
        """Note the times at which pulses turn round, so that the device is solved there, however short they are."""
        self._tips = np.append(self._tips, times)

    def cuts(self, changes: Array, until: float) -> Array:
        """The times that cut a long plateau into readings. The last reading takes what is left over."""
        extra = np.maximum((np.diff(changes, append=until) + self._period / 2) // self._reading - 1, 0).astype(int)
        numbers = np.arange(extra.sum()) - np.repeat(np.cumsum(extra) - extra, extra) + 1
        cuts: Array = np.repeat(changes, extra) + numbers * self._reading - self._period * 1e-3
        return cuts

    def wants(self, starts: Array, ends: Array) -> Mask:
        wanted: Mask = ends - starts > (_PLATEAU - 0.5) * self._period
        wanted |= (starts - starts[0]) // self._reading != (ends - starts[0]) // self._reading
        wanted[[0, -1]] = True  # these may be short only because a fetch has cut their plateau
        tips = self._tips + self._period / 2
        wanted[np.searchsorted(starts, tips[(tips > starts[0]) & (tips < ends[-1])]) - 1] = True
        self._tips = self._tips[tips >= ends[-1]]
        return wanted

    def take(self, starts: Array, ends: Array, readings: Sequence[Reading]) -> None:
        times = np.column_stack([starts, np.maximum(starts, ends - self._period * 1e-4)]).ravel()
        values = [getattr(reading, field) for reading, field in zip(readings, self._fields, strict=True)]
        self._corners.append(np.vstack([times, np.repeat(values, 2, axis=1)]))

    def samples(self, ticks: Array) -> list[Array]:
        """The values of each line for these ticks. What came before the last of them is then forgotten."""
        corners = np.hstack(self._corners)
        self._corners = [corners[:, max(corners[0].searchsorted(ticks[-1] + min(self._offsets), "right") - 1, 0) :]]
        lines = zip(self._offsets, corners[1:], strict=True)
        return [np.interp(ticks + offset, corners[0], values) for offset, values in lines]


class EverySample:
    """As `Sampler`, but the device is solved, and its noise drawn, at the very moment of every sample."""

    def __init__(self, fields: dict[Line, str], offsets: Sequence[float], period: float, origin: float) -> None:
        self.lines: Sequence[Line] = list(fields)
        self._fields, self._offsets, self._period, self._origin = list(fields.values()), offsets, period, origin
        self._next = dict.fromkeys(offsets, 0)  # the number of the first sample that is not taken yet
        self._values: list[list[Array]] = [[] for _ in fields]

    def cuts(self, changes: Array, until: float) -> Array:
        return np.concatenate([self._due(offset, until) for offset in self._next])

    def wants(self, starts: Array, ends: Array) -> Mask:
        wanted = np.zeros(len(starts), bool)
        wanted[ends.searchsorted(self.cuts(starts, ends[-1]))] = True
        return wanted

    def take(self, starts: Array, ends: Array, readings: Sequence[Reading]) -> None:
        rows = {offset: ends.searchsorted(self._due(offset, ends[-1])) for offset in self._next}
        for values, reading, field, offset in zip(self._values, readings, self._fields, self._offsets, strict=True):
            values.append(getattr(reading, field)[rows[offset]])
        self._next = {offset: first + len(rows[offset]) for offset, first in self._next.items()}

    def samples(self, ticks: Array) -> list[Array]:
        """The next values of each line, one for each tick."""
        taken = [np.concatenate(values) for values in self._values]
        self._values = [[values[len(ticks) :]] for values in taken]
        return [values[: len(ticks)] for values in taken]

    def _due(self, offset: float, until: float) -> Array:
        numbers = np.arange(self._next[offset], int((until - self._origin - offset) / self._period) + 2)
        times: Array = self._origin + numbers * self._period + offset
        return times[times <= until]
