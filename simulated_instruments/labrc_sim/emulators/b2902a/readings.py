"""The readings of one run of a channel."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
ELEMENTS = ("VOLTage", "CURRent", "RESistance", "TIME", "STATus", "SOURce")  # always sent in this order
REACH = 1.06  # a range reads this far
CURRENT_SOURCE, COMPLIANCE, OVERFLOW = 1, 2, 8192  # bits of the status element
_RANGE_BIT = 64  # healthy readings have bits set from here up, so a driver must mask


def other(quantity: str) -> str:
    """What a source of this quantity has to measure and limit."""
    return "CURR" if quantity == "VOLT" else "VOLT"


class Readings:
    """Each is an average over its aperture, summed up as the time passes. It keeps the settings of its start."""

    def __init__(self, values: Mapping[str, Any], functions: Collection[str], zero: float) -> None:
        self.values, self.functions, self.zero = dict(values), functions, zero
        self.aperture: float = values["aperture"]
        self.stamps = self.starts = self.ends = np.empty(0)
        self.traced = 0  # how many the trace buffer has been offered
        self._sums = np.empty((0, 5))  # of time times: 1, voltage, current, set value, being in compliance

    def expect(self, triggers: Floats, delay: float) -> None:
        self.stamps, self.starts = triggers - self.zero, triggers + delay
        self.ends = self.starts + self.aperture
        self._sums = np.vstack([self._sums, np.zeros((max(0, len(triggers) - len(self._sums)), 5))])

    def done(self, now: float) -> int:
        return int(np.searchsorted(self.ends, now, "right"))

    def during(self, times: Floats) -> NDArray[np.intp]:
        """The number of the reading that is being taken at each time, or -1."""
        started = np.searchsorted(self.starts, times, "right")
        return np.where(started > np.searchsorted(self.ends, times, "right"), started - 1, -1)

    def add(self, numbers: NDArray[np.intp], seconds: Floats, state: Floats) -> None:
        """`state` has the voltage, current, set value and compliance of each stretch of time."""
        taken = numbers >= 0
        np.add.at(self._sums, numbers[taken], np.column_stack([seconds, seconds[:, None] * state])[taken])

    def table(self, first: int, last: int) -> Floats:
        """These readings, with a column for each of the `ELEMENTS`."""
        sums = self._sums[first:last]
        volts, amperes, source, limited = (sums[:, 1:] / sums[:, :1]).T
        volts, _ = self._digitise("VOLT", volts)
        amperes, step = self._digitise("CURR", amperes)
        status = (
            CURRENT_SOURCE * (self.values["source"] == "CURR")
            + COMPLIANCE * (limited > 0)
            + _RANGE_BIT * (32 + step)
            + OVERFLOW * (np.isinf(volts) | np.isinf(amperes))
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            table = np.column_stack([volts, amperes, volts / amperes, self.stamps[first:last], status, source])
        table[np.isinf(volts) | np.isinf(amperes), 2] = np.nan  # an overflowed current is no resistance of 0
        table[:, :3][:, [name not in self.functions for name in ("VOLT", "CURR", "RES")]] = np.nan
        return table

    def _digitise(self, quantity: str, true: Floats) -> tuple[Floats, NDArray[np.intp]]:
        """Rounded to a millionth of the range, or infinite beyond it; and the number of that range."""
        steps, values = np.array(self.values[f"{quantity}.ranges"]), self.values
        sourced = quantity == values["source"]
        if sourced or values[f"sense.{quantity}.auto"]:
            wanted = np.maximum(np.abs(true), 0 if sourced else values[f"sense.{quantity}.floor"])
        else:
            wanted = np.full(len(true), min(values[f"sense.{quantity}.range"], values[f"{quantity}.limit"]))
        step = np.minimum(np.searchsorted(steps * REACH, wanted), len(steps) - 1)
        digit = steps[step] * 1e-6
        return np.where(
            np.abs(true) > steps[step] * REACH, np.copysign(np.inf, true), np.rint(true / digit) * digit
        ), step
