"""A block of samples, as the journal describes it.

Its record is a line of JSON, and then its values. Those of a long shot are not in the journal: they are written once,
to their final place in the HDF5 file, and the record gives that place and their checksum. They can so be found again
after a crash, even if HDF5 can no longer read that file.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from labrc.runfile.values import to_json

BLOCK_TAG = 2**32 - 1
_CHUNK_BYTES = 4 << 20
_HEADER_BYTES = _PAGE_BYTES = 4096
ReadAt = Callable[[int, int], NDArray[np.uint8]]  # reads (position, size) bytes; fewer at the file's end


class MissingBlock(OSError):
    """A block's samples cannot be read, because their place in the file holds something else or is gone."""


@dataclass(slots=True)
class Block:
    """Rows `first` to `first + count` of a column, such as "3/e0" for terminal e0 in shot 3."""

    column: str
    first: int
    count: int
    dtype: str
    row_shape: list[int]
    planned: int  # the rows that the column will have if its shot is played to its end
    checksum: int
    position: int = 0  # of its values, in the journal or in the HDF5 file
    in_run_file: bool = False
    attributes: Mapping[str, Any] | None = None  # the column's HDF5 attributes; only its first block has them

    @staticmethod
    def from_record(body: memoryview, end: int) -> Block:
        """The block that a journal record describes. `end` is the position in the journal at which that record ends."""
        block = Block(*json.loads(bytes(body[:_HEADER_BYTES]).partition(b"\n")[0]))
        if not block.in_run_file:
            block.position = end - block.count * block.row_bytes
        return block

    def header(self) -> bytes:
        return to_json([getattr(self, name) for name in self.__slots__]).encode() + b"\n"

    @property
    def stop(self) -> int:
        return self.first + self.count

    @property
    def row_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize * math.prod(self.row_shape)

    def values(self, read_at: ReadAt) -> NDArray[Any]:
        data = read_at(self.position, size := self.count * self.row_bytes)
        if len(data) != size or checksum_of(data) != self.checksum:
            raise MissingBlock(
                f"samples {self.first:,} to {self.stop:,} of {self.column} are not where they were written"
            )
        return data.view(self.dtype).reshape(self.count, *self.row_shape)


def checksum_of(values: NDArray[Any]) -> int:
    """A quick checksum of a block's values: the CRC-32 of the sum of each page, and of the bytes at the two ends.

    A CRC of every byte would cost as much as the writing.
    """
    data = values.reshape(-1).view(np.uint8)
    whole = len(data) // _PAGE_BYTES * _PAGE_BYTES
    sums = data[:whole].view("<u8").reshape(-1, _PAGE_BYTES // 8).sum(axis=1)
    return crc32(sums.data, crc32(data[:_PAGE_BYTES].data, crc32(data[whole:].data)))


def chunk_rows(planned: int, row_bytes: int) -> int:
    """The rows in one chunk of a column's dataset. No block crosses from one into the next."""
    return math.ceil(planned / math.ceil(planned / max(_CHUNK_BYTES // row_bytes, 1)))


def read_from(file: Any, position: int, size: int) -> NDArray[np.uint8]:
    data = np.empty(size, np.uint8)
    file.seek(position)
    return data[: file.readinto(data.data)]


def reader_of(path: Path) -> ReadAt:
    """A function that reads bytes at a position in this file.

    It holds the file open only during a read. An absent file reads as empty.
    """

    def read_at(position: int, size: int) -> NDArray[np.uint8]:
        try:
            with path.open("rb", buffering=0) as file:
                return read_from(file, position, size)
        except (FileNotFoundError, IsADirectoryError):
            return np.empty(0, np.uint8)

    return read_at
