"""A journal of any size, read in bounded memory: one pass notes where the rows are, and they are fetched on demand."""

from __future__ import annotations

from bisect import bisect_right
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.errors import Refused
from labrc.runfile.block_index import BlockIndex
from labrc.runfile.blocks import reader_of
from labrc.runfile.contents import MemoryTable, RunContents, blank_value
from labrc.runfile.hdf5 import Hdf5Reader
from labrc.runfile.journal import JournalReader
from labrc.runfile.paths import sidecar_path

CACHE_BYTES = 24 << 20  # for each table, so that a small one is never read twice


class IndexedJournal:
    """The facts and the tables of a run, as far as its journal went when this was made."""

    def __init__(self, run: Path, *, check_samples: bool = False) -> None:
        self.run = run.absolute()
        self.reader = JournalReader(
            sidecar_path(self.run, "journal"), run_file=reader_of(self.run) if check_samples else None
        )
        self.block_index = BlockIndex()
        self.tables: dict[str, IndexedTable] = {}
        everything, start = RunContents(), self.reader.offset
        while self.reader.read_into(stretch := RunContents()):
            everything.update(stretch.facts)
            self.block_index.take(stretch.samples)
            for name, table in stretch.tables.items():
                if name not in self.tables:
                    self.tables[name] = IndexedTable(self, name)
                self.tables[name].add(table, start, self.reader.offset)
            start = self.reader.offset
        self.facts = everything.facts


class IndexedTable:
    """One table of an `IndexedJournal`. It fetches rows from the journal on demand, and caches the latest ones."""

    def __init__(self, journal: IndexedJournal, name: str) -> None:
        self._journal, self._name = journal, name
        self.units: dict[str, str] = {}
        self.rows = 0
        self._types: dict[str, tuple[np.dtype[Any], tuple[int, ...]]] = {}
        self._first_rows: list[int] = []  # of each stretch of the journal that has rows of this table
        self._bytes: list[tuple[int, int]] = []  # where each such stretch starts and stops
        self._cache: OrderedDict[int, MemoryTable] = OrderedDict()
        self._cached_bytes = 0

    @property
    def names(self) -> list[str]:
        return list({**self.units, **self._types})

    def add(self, stretch: MemoryTable, start: int, stop: int) -> None:
        self.units.update(stretch.units)
        if not stretch.rows:
            return
        for name in stretch.filled:
            values = stretch.read(name)
            known = self._types[name][0] if name in self._types else values.dtype
            self._types[name] = np.promote_types(known, values.dtype), values.shape[1:]
        self._keep(len(self._bytes), stretch)
        self._first_rows.append(self.rows)
        self._bytes.append((start, stop))
        self.rows += stretch.rows

    def read(self, name: str, rows: slice = slice(None)) -> NDArray[Any]:
        start, stop, _ = rows.indices(self.rows)
        dtype, shape = self._types.get(name, (np.dtype(float), ()))
        values = np.full((max(stop - start, 0), *shape), blank_value(dtype), dtype)
        row = start
        while row < stop and name in self._types:
            number = bisect_right(self._first_rows, row) - 1
            if (stretch := self._stretch(number)) is None:
                return self._from_the_file(name, slice(start, stop))
            first = self._first_rows[number]
            end = min(stop, first + stretch.rows)
            if name in stretch.filled:
                values[row - start : end - start] = stretch.read(name, slice(row - first, end - first))
            row = end
        return values

    def _stretch(self, number: int) -> MemoryTable | None:
        if number in self._cache:
            self._cache.move_to_end(number)
        elif stretch := self._journal.reader.read_again(self._name, *self._bytes[number]):
            self._keep(number, stretch)
        return self._cache.get(number)

    def _keep(self, number: int, stretch: MemoryTable) -> None:
        self._cache[number] = stretch
        self._cached_bytes += stretch.bytes
        while self._cached_bytes > CACHE_BYTES and len(self._cache) > 1:
            self._cached_bytes -= self._cache.popitem(last=False)[1].bytes

    def _from_the_file(self, name: str, rows: slice) -> NDArray[Any]:
        """Read rows from the HDF5 file instead of the journal, which goes once that file is finished or rebuilt."""
        file = Hdf5Reader(self._journal.run)
        table = file.tables.get(self._name)
        if file.facts.get("id") != self._journal.facts["id"] or table is None or table.rows < self.rows:
            raise Refused(f"{self._journal.reader.path} was changed or removed while it was being read. Put it back.")
        return table.read(name, rows)
