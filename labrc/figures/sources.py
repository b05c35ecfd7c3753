"""The tables that plots draw, and the values in their columns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from labrc.common.si_units import PREFIXED_SYMBOLS, si_scale

Floats = NDArray[np.float64]
BLOCK_ROWS = 1 << 19  # rows that are read at once


class Source(Protocol):
    """A table that only grows, as `Run.table` gives it."""

    @property
    def rows(self) -> int: ...

    @property
    def units(self) -> Mapping[str, str]: ...

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> NDArray[Any]: ...


class Arrays:
    """A table in memory."""

    def __init__(self, columns: Mapping[str, NDArray[Any]], units: Mapping[str, str]) -> None:
        self._columns, self.units = columns, {name: units.get(name, "") for name in columns}
        self.rows = min(map(len, columns.values()), default=0)

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> NDArray[Any]:
        return self._columns[name][start:stop]


class Rows:
    """The rows of a table from `first` up to `stop`."""

    def __init__(self, table: Source, first: int, stop: int) -> None:
        self._table, self.first, self.units = table, first, table.units
        self.rows = max(min(stop, table.rows) - first, 0)

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> NDArray[Any]:
        start, stop, _ = slice(start, stop).indices(self.rows)
        return self._table.read(name, self.first + start, self.first + stop)


class Renamed:
    """Some columns of a table under other names. `columns` gives the table's own name for each new one."""

    def __init__(self, table: Source, columns: Mapping[str, str]) -> None:
        self._table, self._columns = table, columns
        self.units = {name: table.units[own] for name, own in columns.items()}

    @property
    def rows(self) -> int:
        return self._table.rows

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> NDArray[Any]:
        return self._table.read(self._columns[name], start, stop)


class _Converted:
    """A table with some columns in SI units. `scales` has the unit, the multiplier and the divisor of each."""

    def __init__(self, table: Source, scales: Mapping[str, tuple[str, float, float]]) -> None:
        self._table, self._scales = table, scales
        self.units = {**table.units, **{name: unit for name, (unit, _, _) in scales.items()}}

    @property
    def rows(self) -> int:
        return self._table.rows

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> NDArray[Any]:
        values = self._table.read(name, start, stop)
        if name not in self._scales or is_text(values):
            return values
        _, multiplier, divisor = self._scales[name]
        return as_numbers(values) * multiplier / divisor


def in_common_units(tables: Mapping[str, Source], columns: Iterable[str], *, always: bool = False) -> dict[str, Source]:
    """The tables, with each of these columns in its SI unit if they give it in several, such as mV and V.

    With `always`, so is any column whose unit has a prefix.
    """
    scales: dict[str, dict[str, tuple[str, float, float]]] = {key: {} for key in tables}
    for name in columns:
        units = {key: table.units[name] for key, table in tables.items() if name in table.units}
        known = {key: scale for key, unit in units.items() if (scale := si_scale(unit))}
        for key, scale in known.items():
            has_prefix = always and units[key] in PREFIXED_SYMBOLS and scale[1] != scale[2]
            if has_prefix or any(scale[0] == other[0] and units[key] != units[each] for each, other in known.items()):
                scales[key][name] = scale
    return {key: _Converted(table, scales[key]) if scales[key] else table for key, table in tables.items()}


class Categories:
    """Numbers the distinct values of a column in the order in which they first appear."""

    def __init__(self) -> None:
        self.codes: dict[Any, int] = {}

    def encode(self, values: NDArray[Any], most: int | None = None) -> NDArray[np.intp]:
        """The number of each value. Once there are `most` distinct values, all further ones share the last number."""
        starts = np.flatnonzero(np.append(True, values[1:] != values[:-1])[: len(values)])  # most come in long runs
        heads = values[starts].astype(str) if is_text(values) else values[starts]
        distinct, first, inverse = np.unique(heads, return_index=True, return_inverse=True)
        codes, order = np.empty(len(distinct), np.intp), np.argsort(first)
        keys = [np.nan if key != key else key for key in distinct[order].tolist()]  # one NaN, which a dict can find
        known = self.codes
        codes[order] = [
            known.setdefault(key, len(known)) if most is None or len(known) < most else known.get(key, most - 1)
            for key in keys
        ]
        return np.repeat(codes[inverse], np.diff(starts, append=len(values)))


def is_text(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "OUS"


def as_numbers(values: NDArray[Any]) -> Floats:
    return np.asarray(np.abs(values) if values.dtype.kind == "c" else values, float)


def is_true(values: NDArray[Any]) -> NDArray[np.bool_]:
    return values.astype(bool) if is_text(values) else as_numbers(values) > 0


def spread(count: int, most: int) -> list[int]:
    """At most so many of the numbers below `count`, evenly from the first to the last."""
    return [int(number) for number in np.linspace(0, count - 1, min(most, count)).round()]
