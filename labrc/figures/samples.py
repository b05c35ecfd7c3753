"""The samples of a run as something to draw: far fewer points, with the same extremes."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from labrc.figures.sources import Rows
from labrc.runfile.run import Run

MOST_VALUES = 1_000_000  # sample values that are drawn one by one
# For each run, the first row of each column of its samples. It is kept because learning a column's shape and type
# from the file means reading a whole block.
_first_rows: WeakKeyDictionary[Run, dict[str, NDArray[Any]]] = WeakKeyDictionary()


class SampleOverview:
    """A table that stands in for a run's samples when there are too many to draw.

    It has the first samples one by one, and from then on the lowest and the highest reading of each block. Like any
    table of a run, it only grows. `detailed` is the number of its rows that are single samples.
    """

    def __init__(self, run: Run) -> None:
        self._samples, self._blocks = run.table("samples"), run.table("blocks")
        self.units, self._first_rows = self._samples.units, _first_rows.setdefault(run, {})
        width = sum(self._first_row(name).size for name in self.units if f"{name}_flag" in self.units)
        most, looked = MOST_VALUES // max(width, 1), 1024
        while (ends := np.cumsum(self._blocks.read("count", 0, looked), dtype=np.int64)).max(initial=0) <= most:
            if looked >= self._blocks.rows:
                break
            looked *= 8
        self._detailed_blocks = int(np.searchsorted(ends, most, "right"))
        self.detailed = int(ends[: self._detailed_blocks].max(initial=0))
        self.rows = self.detailed + 2 * (self._blocks.rows - self._detailed_blocks)

    def has(self, name: str) -> bool:
        """Whether the blocks know the extremes of this column."""
        return all(column in self._blocks for column in _extremes_of(name))

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> NDArray[Any]:
        first, last, _ = slice(start, stop).indices(self.rows)
        if last <= self.detailed:
            return self._samples.read(name, min(first, last), last)
        single = self._samples.read(name, first, self.detailed) if first < self.detailed else self._first_row(name)[:0]
        first, last = max(first - self.detailed, 0), last - self.detailed
        rows = self._detailed_blocks + first // 2, self._detailed_blocks + (last + 1) // 2
        pairs = np.column_stack([self._blocks.read(column, *rows) for column in _extremes_of(name)]).ravel()
        pairs = pairs[first % 2 :][: last - first].reshape(-1, *[1] * (single.ndim - 1))
        return np.concatenate([single, np.broadcast_to(pairs, (len(pairs), *single.shape[1:]))])

    def between(self, start: float, end: float) -> Rows:
        """Every sample of the blocks that reach into this stretch of time."""
        first = max(int(np.searchsorted(self._blocks["start"], start, "right")) - 1, 0)
        stop = int(np.searchsorted(self._blocks["end"], end)) + 1
        counts = self._blocks.read("count", 0, stop)
        return Rows(self._samples, int(counts[:first].sum()), int(counts.sum()))

    def _first_row(self, name: str) -> NDArray[Any]:
        if not len(self._first_rows.get(name, ())):
            self._first_rows[name] = self._samples.read(name, 0, 1)
        return self._first_rows[name]


def _extremes_of(name: str) -> tuple[str, str]:
    """The two columns of the table `blocks` that stand for a column of samples."""
    if name.endswith(("_flag", ".status")):
        return (f"{name.removesuffix('_flag').removesuffix('.status')}.flagged",) * 2
    return ("start", "end") if name == "time" else (f"{name}.low", f"{name}.high")
