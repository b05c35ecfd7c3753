"""The readings of one run of a channel."""

from __future__ import annotations

import base64
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc_sim.emulators.circuit import Apertures, Line

Floats = NDArray[np.float64]
ELEMENTS = ("VOLTage", "CURRent", "RESistance", "TIME", "STATus", "SOURce")  # always sent in this order
REACH = 1.06  # a range reads this far
CURRENT_SOURCE, COMPLIANCE, OVERFLOW = 1, 2, 8192  # bits of the status element
_RANGE_BIT = 64  # healthy readings have bits set from here up, so a driver must mask


def other(quantity: str) -> str:
    """The quantity that a source of this quantity measures and limits: "CURR" for "VOLT", and the reverse."""
    return "CURR" if quantity == "VOLT" else "VOLT"


class Readings:
    """The readings that a channel takes after one start.

    Each is a mean over its aperture, which `meter` takes from the circuit. It keeps the settings of its start.
    """

    def __init__(self, line: Line, values: Mapping[str, Any], functions: Collection[str], zero: float) -> None:
        self.values, self.functions, self.zero = dict(values), functions, zero
        self.meter, self.stamps = Apertures(line), np.empty(0)
        self.traced = 0  # how many the trace buffer has been offered

    def expect(self, triggers: Floats, delay: float) -> None:
        self.stamps = triggers - self.zero
        self.meter.expect(triggers + delay, triggers + delay + self.values["aperture"])

    def as_table(self) -> dict[str, Any]:
        """The readings as JSON values, to be stored on disk. `from_table` reads them back."""
        meter, values = self.meter, {key: value for key, value in self.values.items() if not key.endswith(".list")}
        numbers = np.column_stack([self.stamps, meter.starts, meter.ends, meter.sums[: len(self.stamps)]])
        table = {"values": values, "functions": list(self.functions), "zero": self.zero}
        return table | {"columns": numbers.shape[1], "numbers": base64.b64encode(numbers.tobytes()).decode()}

    @classmethod
    def from_table(cls, line: Line, table: Mapping[str, Any]) -> Readings:
        readings = cls(line, table["values"], table["functions"], table["zero"])
        numbers = np.frombuffer(base64.b64decode(table["numbers"])).reshape(-1, table["columns"]).copy()
        readings.stamps, readings.meter.starts, readings.meter.ends = numbers[:, :3].T
        readings.meter.sums = numbers[:, 3:]
        return readings

    def done(self, now: float) -> int:
        return self.meter.done(now)

    def table(self, first: int, last: int) -> Floats:
        """These readings, with a column for each of the `ELEMENTS`."""
        volts, amperes, source, limited = self.meter.means(first, last)
        if self.values["remote"] and self.values["sense_open"]:
            volts, limited = 0 * volts, limited & (self.values["source"] == "VOLT")
        volts, _ = self._digitise("VOLT", volts)
        amperes, step = self._digitise("CURR", amperes)
        status = (
            CURRENT_SOURCE * (self.values["source"] == "CURR")
            + COMPLIANCE * limited
            + _RANGE_BIT * (32 + step)
            + OVERFLOW * (np.isinf(volts) | np.isinf(amperes))
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            table = np.column_stack([volts, amperes, volts / amperes, self.stamps[first:last], status, source])
        table[np.isinf(volts) | np.isinf(amperes), 2] = np.nan  # an overflowed current is no resistance of 0
        table[:, :3][:, [name not in self.functions for name in ("VOLT", "CURR", "RES")]] = np.nan
        return table

    def _digitise(self, quantity: str, true: Floats) -> tuple[Floats, NDArray[np.intp]]:
        """The values as the meter shows them, and the number of the range that it uses for each.

        They are rounded to a millionth of the range, and are infinite beyond it.
        """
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
