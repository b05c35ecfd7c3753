"""Writing columns of samples, so that each block is safe from a crash as soon as it has been written."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.runfile.block_index import BlockIndex
from labrc.runfile.blocks import Block, checksum_of, chunk_rows
from labrc.runfile.hdf5 import Hdf5Writer
from labrc.runfile.journal import JournalWriter
from labrc.runfile.stored_samples import StoredSamples


class SampleWriter:
    """Writes columns of samples to the journal or the HDF5 file, in blocks. `path()` gives where the run is now."""

    def __init__(self, journal: JournalWriter, file: Hdf5Writer, path: Callable[[], Path], run_id: str) -> None:
        self._journal, self._file, self._path, self._run_id = journal, file, path, run_id

    def write(
        self,
        column: str,
        first: int,
        values: NDArray[Any],
        planned: int,
        *,
        once: bool,
        attributes: Mapping[str, Any] | None = None,
    ) -> list[Block]:
        """Write rows from `first` on, of a column that is to have `planned` rows. Returns the blocks that they became.

        With `once` they go straight into the HDF5 file. Otherwise, and if that file has failed, they go into the
        journal, and are copied from there like the rows of any table.
        """
        values = np.ascontiguousarray(values)
        rows, blocks = chunk_rows(planned, values[:1].nbytes), []
        while len(values):
            part, values = values[: rows - first % rows], values[rows - first % rows :]
            block = Block(column, first, len(part), part.dtype.str, list(part.shape[1:]), planned, checksum_of(part))
            block.attributes, attributes = attributes, None
            if once:
                with suppress(OSError):
                    block.position, block.in_run_file = self._file.place(block, part), True
            if block.in_run_file:
                self._journal.append_block(block, b"")
            else:
                block.position = self._journal.append_block(block, part.data.cast("B"))
            blocks.append(block)
            first = block.stop
        return blocks

    def reader(self, blocks: BlockIndex) -> StoredSamples:
        """An object that reads these blocks back, also after the run has ended."""
        return StoredSamples(self._path, self._run_id, blocks)
