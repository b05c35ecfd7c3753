"""A run, or a part of one, in memory: its tables and its facts. A fact is anything stored beside the tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.runfile.blocks import Block


def blank_value(dtype: np.dtype[Any]) -> Any:
    """The value that fills a column of this type in the rows that gave it none."""
    return {"f": np.nan, "c": np.nan, "U": "", "O": ""}.get(dtype.kind, 0)


class MemoryTable:
    """One table of a run, in memory. Its columns grow by doubling, so that adding rows costs only those rows."""

    def __init__(self) -> None:
        self.units: dict[str, str] = {}
        self.rows = 0
        self._buffers: dict[str, NDArray[Any]] = {}

    @property
    def names(self) -> list[str]:
        return list({**self.units, **self._buffers})

    @property
    def filled(self) -> list[str]:
        """The columns that have been given a value."""
        return list(self._buffers)

    @property
    def bytes(self) -> int:
        """Roughly how many bytes of memory the table takes."""
        texts = [values[: self.rows] for values in self._buffers.values() if values.dtype.kind == "O"]
        return sum(values.nbytes for values in self._buffers.values()) + sum(sum(map(len, t.flat)) for t in texts)

    def read(self, name: str, rows: slice = slice(None)) -> NDArray[Any]:
        if name not in self._buffers:
            return np.full(len(range(self.rows)[rows]), np.nan)
        view = self._buffers[name][: self.rows][rows]
        view.flags.writeable = False
        return view

    def extend(self, blocks: Sequence[NDArray[np.void]]) -> None:
        """Add blocks of rows that share a layout."""
        start, stop, given = self.rows, self.rows + sum(map(len, blocks)), blocks[0].dtype.names or ()
        for name in given:
            values = blocks[0][name]
            self._reserve(name, stop, np.dtype(object) if values.dtype.kind == "U" else values.dtype, values.shape[1:])
        row = start
        for block in blocks:  # one at a time, so that it stays in the cache for all its columns
            for name in given:
                self._buffers[name][row : row + len(block)] = block[name]
            row += len(block)
        for name in self._buffers.keys() - given:
            dtype, shape = self._buffers[name].dtype, self._buffers[name].shape[1:]
            self._reserve(name, stop, dtype, shape)
            self._buffers[name][start:stop] = blank_value(dtype)
        self.rows = stop

    def _reserve(self, name: str, rows: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        old = self._buffers.get(name)
        if old is not None and old.dtype != dtype:
            dtype = np.promote_types(old.dtype, dtype)
        if old is None or len(old) < rows or old.dtype != dtype:
            new = np.empty((max(rows, 2 * self.rows), *shape), dtype)
            new[: self.rows] = blank_value(dtype) if old is None else old[: self.rows]
            self._buffers[name] = new


class RunContents:
    """The facts and tables that have been read from a journal, or from a stretch of it."""

    def __init__(self) -> None:
        self.facts: dict[str, Any] = {}
        self.tables: dict[str, MemoryTable] = {}
        self.samples: dict[str, list[Block]] = {}  # for each column, where its blocks are. They stay on disk

    def table(self, name: str) -> MemoryTable:
        if name not in self.tables:
            self.tables[name] = MemoryTable()
        return self.tables[name]

    def update(self, facts: Mapping[str, Any]) -> None:
        """Take in newer facts. Each replaces the earlier one of its name, but new results join the earlier ones."""
        results = self.facts.get("results", {}) | facts.get("results", {})
        self.facts.update(facts, results=results)
