"""The samples in the HDF5 file: a group for each sampled shot, and in it a dataset for each column."""

from __future__ import annotations

import errno
import os
from functools import lru_cache
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from labrc.runfile.blocks import Block, chunk_rows
from labrc.runfile.quiet_file import QuietFile

SAMPLES_GROUP = "samples"
STATUS, LEVEL = ".status", ".level"  # added to a terminal's name, for its columns of status and of levels


class SampleDatasets:
    """Writes the datasets of the sampled shots. `raw` is the file on disk through which the HDF5 `file` writes."""

    def __init__(self, file: h5py.File, raw: QuietFile) -> None:
        self._file, self._raw = file, raw
        self._rows: dict[str, int] = {}
        self._open = lru_cache(maxsize=256)(lambda column: file[SAMPLES_GROUP][column])
        # For each column that `place` writes: the number of its latest chunk, and that chunk's position in the file.
        self._chunks: dict[str, tuple[int, int]] = {}
        self._mark = os.urandom(16)
        self._placeholder = bytearray()

    @property
    def has_placed(self) -> bool:
        return bool(self._chunks)

    def holds(self, block: Block) -> bool:
        """Whether the block was placed in this very file."""
        return block.in_run_file and block.column in self._chunks

    def add(self, block: Block, values: NDArray[Any] | None) -> None:
        """Make the dataset long enough for a block, and write its values unless they have been placed."""
        dataset = self._dataset(block)
        if values is not None:
            dataset[block.first : block.stop] = values

    def place(self, block: Block, values: NDArray[Any]) -> int:
        """Write the values straight to their place in the file, and return that position.

        HDF5 does not write them. It only finds room for their chunk.
        """
        rows = chunk_rows(block.planned, block.row_bytes)
        chunk, row = divmod(block.first, rows)
        if self._chunks.get(block.column, (None,))[0] != chunk:
            self._chunks[block.column] = (
                chunk,
                self._reserve(self._dataset(block), chunk * rows, rows * block.row_bytes),
            )
        position = self._chunks[block.column][1] + row * block.row_bytes
        self._raw.seek(position)
        self._raw.write(values.data)
        return position

    def finish(self) -> None:
        """Make each column of status as long as its readings. Until now it was written only where there was a flag."""
        for column in self._rows:
            if column.endswith(STATUS):
                self._open(column).resize(len(self._open(column.removesuffix(STATUS))), axis=0)

    def _reserve(self, dataset: h5py.Dataset, first: int, size: int) -> int:
        if len(self._placeholder) < max(size, len(self._mark)):
            self._placeholder = bytearray(self._mark + bytes(size))
        raw = self._raw
        raw.placeholder, raw.reserved_at = self._mark[:size], None
        try:
            dataset.id.write_direct_chunk((first, *[0] * (dataset.ndim - 1)), memoryview(self._placeholder)[:size])
        finally:
            raw.placeholder = b""
        if raw.reserved_at is None:
            raw.failure = raw.failure or OSError(errno.EIO, "HDF5 has found no room for a chunk")
            raise raw.failure
        return raw.reserved_at

    def _dataset(self, block: Block) -> h5py.Dataset:
        if block.column not in self._rows:
            if (path := f"{SAMPLES_GROUP}/{block.column}") not in self._file:
                self._create(path, block)
            self._rows[block.column] = len(self._open(block.column))
        dataset = self._open(block.column)
        if block.stop > self._rows[block.column]:
            dataset.resize(block.stop, axis=0)
            self._rows[block.column] = block.stop
        return dataset

    def _create(self, path: str, block: Block) -> None:
        # Filling a chunk first would write it twice. A status needs it, since its blocks leave gaps.
        fill = {"fillvalue": np.uint8(0), "fill_time": "alloc"} if path.endswith(STATUS) else {"fill_time": "never"}
        dataset = self._file.create_dataset(
            path,
            shape=(block.stop, *block.row_shape),
            maxshape=(None, *block.row_shape),
            chunks=(chunk_rows(block.planned, block.row_bytes), *block.row_shape),
            dtype=block.dtype,
            **fill,
        )
        dataset.attrs.update(block.attributes or {})
