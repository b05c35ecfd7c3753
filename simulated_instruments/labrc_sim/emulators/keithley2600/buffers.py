"""A reading buffer, and what `printbuffer` makes of it."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from labrc_sim.emulators.keithley2600.events import Floats

COLUMNS = "readings", "timestamps", "statuses", "sourcevalues"
NO_READING = 9.91e37
_REMEMBERED = 1024  # the latest readings outlive the process. Writing all of them down at every message is too slow


class Buffer:
    """One reading buffer of a channel.

    rows: the readings so far, with the `COLUMNS`. Their times are on the bench's clock.
    """

    def __init__(self, name: str, values: Mapping[str, Any]) -> None:
        self.name, self._values = name, values
        self.rows = self.cache = np.empty((0, len(COLUMNS)))

    def setting(self, key: str) -> Any:
        return self._values[f"{self.name}.{key}"]

    @property
    def capacity(self) -> int:
        return (149_789, 85_594, 60_000)[int(self.setting("collecttimestamps") + self.setting("collectsourcevalues"))]

    def clear(self, *, keeps_cache: bool = False) -> None:
        """Empty the buffer.

        Readings that only overwrite it leave the cache (`keeps_cache`), from which the old ones are then printed again.
        """
        self.rows = self.rows[:0]
        if not keeps_cache:
            self.clear_cache()

    def clear_cache(self) -> None:
        self.cache = self.rows[:0]

    def add(self, rows: Floats) -> None:
        """Append readings. Once the buffer is full, further readings are dropped with no error."""
        self.rows = np.vstack([self.rows, rows[: self.capacity - len(self.rows)]])

    def column(self, name: str, first: int, last: int) -> Floats:
        """One column of the readings from `first` to `last`, which are counted from 1.

        Time stamps count ticks from the first reading, in 32 bits.
        """
        rows = self.rows
        if self.setting("cachemode"):
            rows = np.vstack([self.cache, rows[len(self.cache) :]])[: len(rows)]
            self.cache = np.vstack([self.cache, rows[len(self.cache) : last]])
        values, index = np.full(last - first + 1, NO_READING), np.arange(first - 1, last)
        is_there = (index >= 0) & (index < len(rows))
        if name in ("readings", "statuses") or self.setting(f"collect{name}"):
            values[is_there] = rows[index[is_there], COLUMNS.index(name)]
            if name == "timestamps" and len(rows):
                tick = self.setting("timestampresolution")
                values[is_there] = np.rint((values[is_there] - rows[0, 1]) / tick) % 2**32 * tick
        return values

    def as_table(self) -> dict[str, Any]:
        """The buffer as JSON values, to be stored on disk. `restore` reads it back."""
        return {"count": len(self.rows), "first": self.rows[:1].tolist(), "last": packed(self.rows[-_REMEMBERED:])}

    def restore(self, table: Mapping[str, Any]) -> None:
        last = unpacked(table["last"]).reshape(-1, len(COLUMNS))
        self.rows = np.full((table["count"], len(COLUMNS)), NO_READING)
        if len(last):
            self.rows[:1], self.rows[-len(last) :] = table["first"], last


@dataclass(frozen=True)
class Column:
    """What a name such as `smua.nvbuffer1.timestamps` stands for."""

    buffer: Buffer
    name: str


def packed(values: Floats) -> str:
    return base64.b64encode(values.tobytes()).decode()


def unpacked(text: str) -> Floats:
    return np.frombuffer(base64.b64decode(text))
