"""The samples of a run as something to draw: far fewer points, with the same extremes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.runfile.run import Run

MOST_VALUES = 1_000_000  # that are drawn one by one


class SampleOverview:
    """The first samples one by one, and from then on the lowest and the highest reading of each block.

    Like a table, it only grows.
    """

    def __init__(self, run: Run) -> None:
        self._samples, self._blocks = run.table("samples"), run.table("blocks")
        self.units = self._samples.units
        counts = self._blocks["count"].astype(np.int64)
        read = [name for name in self.units if f"{name}_flag" in self.units]
        width = sum(self._samples.read(name, 0, 1).size for name in read)
        self._detailed_blocks = int(np.searchsorted(np.cumsum(counts), MOST_VALUES // max(width, 1), "right"))
        self._detailed = int(counts[: self._detailed_blocks].sum())
        self.rows = self._detailed + 2 * (len(counts) - self._detailed_blocks)

    def has(self, name: str) -> bool:
        """Whether the blocks know the extremes of this column."""
        return all(column in self._blocks for column in _extremes_of(name))

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> NDArray[Any]:
        first, last, _ = slice(start, stop).indices(self.rows)
        single = self._samples.read(name, min(first, self._detailed), min(last, self._detailed))
        if last <= self._detailed:
            return single
        first, last = max(first - self._detailed, 0), last - self._detailed
        rows = self._detailed_blocks + first // 2, self._detailed_blocks + (last + 1) // 2
        pairs = np.column_stack([self._blocks.read(column, *rows) for column in _extremes_of(name)]).ravel()
        pairs = pairs[first % 2 :][: last - first].reshape(-1, *[1] * (single.ndim - 1))
        return np.concatenate([single, np.broadcast_to(pairs, (len(pairs), *single.shape[1:]))])


def _extremes_of(name: str) -> tuple[str, str]:
    """The two columns of the table `blocks` that stand for a column of samples."""
    if name.endswith(("_flag", ".status")):
        return (f"{name.removesuffix('_flag').removesuffix('.status')}.flagged",) * 2
    return ("start", "end") if name == "time" else (f"{name}.low", f"{name}.high")
