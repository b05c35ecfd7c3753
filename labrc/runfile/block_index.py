"""An index of where a run's blocks of samples are on disk, for use until the HDF5 file is finished.

It stays small over a recording of many hours.
"""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from labrc.runfile.blocks import Block, MissingBlock, reader_of
from labrc.runfile.paths import sidecar_path

_FIELDS = ("first", "count", "position", "checksum", "in_run_file")


class ColumnIndex:
    """Where the blocks of one column are. `like` is one of them, and gives the column's type and shape.

    Blocks that follow each other in the HDF5 file count as one stretch, of which only the first is noted.
    """

    def __init__(self, like: Block) -> None:
        self.like = like
        self._stops, self._firsts = array("q"), array("q")  # for each stretch its last row plus one, and its `_FIELDS`
        self._follows_at: int | None = None

    def add(self, block: Block) -> None:
        if block.in_run_file and (self._follows_at, *self._stops[-1:]) == (block.position, block.first):
            self._stops[-1] = block.stop
        else:
            self._firsts.extend(getattr(block, name) for name in _FIELDS)
            self._stops.append(block.stop)
        self._follows_at = block.position + block.count * block.row_bytes if block.in_run_file else None

    def read_into(self, values: NDArray[Any], first: int, run: Path) -> None:
        """Read the written rows from `first` on into `values`. Raise `MissingBlock` if their file has changed."""
        for block, low, high in self._stretches(first, first + len(values)):
            read_at = reader_of(run if block.in_run_file else sidecar_path(run, "journal"))
            stored = block.values(read_at)[low - block.first : high - block.first]
            if high > block.stop:
                size = block.row_bytes
                data = read_at(block.position + (low - block.first) * size, (high - low) * size)
                if len(data) < (high - low) * size:
                    raise MissingBlock(f"{run} has been cut short")
                stored = data.view(block.dtype).reshape(-1, *block.row_shape)
            values[low - first : high - first] = stored

    def _stretches(self, first: int, stop: int) -> Iterator[tuple[Block, int, int]]:
        for number in range(bisect_right(self._stops, first), len(self._stops)):
            noted = self._firsts[number * len(_FIELDS) : (number + 1) * len(_FIELDS)]
            fields: dict[str, Any] = dict(zip(_FIELDS, noted, strict=True))
            if (block := replace(self.like, **fields)).first >= stop:
                return
            yield block, max(first, block.first), min(stop, self._stops[number])


class BlockIndex(dict[str, ColumnIndex]):
    """The `ColumnIndex` of each column of samples, by the column's name."""

    def add(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            if block.column not in self:
                self[block.column] = ColumnIndex(block)
            self[block.column].add(block)

    def take(self, samples: Mapping[str, list[Block]]) -> None:
        """Add the blocks of a stretch of the journal."""
        for blocks in samples.values():
            self.add(blocks)
