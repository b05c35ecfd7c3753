"""The log of one quantity of the environment, such as the temperature, as a run file has it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labrc.runfile.columns import Columns

PREFIX = "environment."  # a quantity's table is named with this prefix
Floats = NDArray[np.float64]


class EnvironmentLog(Columns):
    """The readings of one quantity of the environment, as a table.

    Its columns are `time`, in bench seconds, and `value`, which is NaN where a reading is missing. `mean` and `span`
    cover only the time in which shots were played, and so leave out a ramp before them. For a run with no shot they
    cover the whole log.
    """

    def __init__(self, table: Any, name: str, shots: Callable[[], tuple[Floats, Floats]], interval: float) -> None:
        super().__init__(table, PREFIX + name)
        self._shots, self._interval = shots, interval

    @property
    def unit(self) -> str:
        return self.units["value"]

    def at(self, seconds: ArrayLike) -> Any:
        """Its value at these bench seconds, such as those of `run.table("readings")["time"]`.

        It is interpolated between two good readings. Otherwise it is that of a good reading within two intervals, or
        else NaN.
        """
        (time, value), asked = self._rows, np.asarray(seconds, float)
        found = np.full(asked.shape, np.nan)
        if (good := np.isfinite(value)).any():
            between = np.interp(asked, time, value, np.nan, np.nan)
            time, value = time[good], value[good]
            after = np.minimum(np.searchsorted(time, asked), len(time) - 1)
            before = np.maximum(after - 1, 0)
            nearest = np.where(np.abs(asked - time[before]) <= np.abs(asked - time[after]), before, after)
            found = np.where(np.abs(asked - time[nearest]) <= 2 * self._interval, value[nearest], np.nan)
            found = np.where(np.isfinite(between), between, found)
        return found if found.ndim else float(found)

    @property
    def mean(self) -> float:
        return float(self._during_shots.mean()) if len(self._during_shots) else math.nan

    @property
    def span(self) -> tuple[float, float]:
        """Its lowest and its highest value."""
        values = self._during_shots
        return (float(values.min()), float(values.max())) if len(values) else (math.nan, math.nan)

    @property
    def last(self) -> float:
        """The latest good reading; NaN if there is none."""
        good = self._rows[1][np.isfinite(self._rows[1])]
        return float(good[-1]) if len(good) else math.nan

    @property
    def missing(self) -> int:
        """How many readings are marked as missing."""
        return int(np.count_nonzero(np.isnan(self._rows[1])))

    def summary(self) -> dict[str, Any]:
        low, high = self.span
        return {
            "unit": self.unit,
            "mean": self.mean,
            "low": low,
            "high": high,
            "last": self.last,
            "missing": self.missing,
        }

    def in_words(self) -> str:
        """Its mean and its span, as in "80.01 K (79.98 to 80.03)". With no shot, its last value and its span."""
        if math.isnan(self.mean):
            return "unknown, since its readings are missing"
        (low, high), missing = self.span, f"; {self.missing:,} of {self.rows:,} readings are missing"
        value = f"{self.mean:.5g} {self.unit}" if len(self._shots()[0]) else f"last {self.last:.5g} {self.unit}"
        return f"{value.strip()} ({low:.5g} to {high:.5g}){missing * bool(self.missing)}"

    @cached_property
    def _rows(self) -> tuple[Floats, Floats]:
        rows = self.rows  # a running run's table may grow between the two reads
        return self.read("time", 0, rows), self.read("value", 0, rows)

    @cached_property
    def _during_shots(self) -> Floats:
        (time, values), (starts, ends) = self._rows, self._shots()
        if len(starts):
            shot = np.searchsorted(starts, time, "right") - 1
            values = np.concatenate([values[(shot >= 0) & (time <= ends[shot])], self.at(starts), self.at(ends)])
        return values[np.isfinite(values)]


class WithEnvironment:
    """A table that has a column of bench seconds, `time`, with a further column for each quantity at those times."""

    def __init__(self, table: Columns, logs: Mapping[str, EnvironmentLog]) -> None:
        self._table, self._logs, self.rows = table, logs, table.rows
        self.units = {**table.units, **{name: log.unit for name, log in logs.items()}}
        self.names = [*table, *logs]

    def read(self, name: str, rows: slice = slice(None)) -> NDArray[Any]:
        if name in self._logs:
            return np.asarray(self._logs[name].at(self.read("time", rows)))
        return self._table.read(name, *rows.indices(self.rows)[:2])[:: rows.step]


def waiting_in_words(awaited: str, latest: Mapping[str, tuple[float, str]]) -> str:
    """A line that says what a run is waiting for, and the present value of each quantity.

    `latest` has the value and the unit of each quantity.
    """
    now = (f"{name} is {'unknown' if math.isnan(v) else f'{v:.5g} {unit}'}" for name, (v, unit) in latest.items())
    return "; ".join([f"waiting for {awaited}", *now])
