"""The file that HDF5 writes through, which hides failures from it and notices other programs' writes."""

from __future__ import annotations

import errno
import io
import os
from typing import Any

from labrc.runfile.paths import HDF5_MAGIC

# An emptied file is noticed by the loss of its header, so this stands in until HDF5 writes one. It starts with zeros
# so that, after a crash, the file counts as blank and not as half copied.
EARLY_HEADER = bytes(len(HDF5_MAGIC)) + b"labrc"


class QuietFile(io.FileIO):
    """A file that remembers its first write error and drops later writes, without telling HDF5.

    HDF5 crashes the process at exit if it has seen a write fail.
    """

    failure: OSError | None = None
    # While `placeholder` is set, a write that starts with it only reserves its room, at the place `reserved_at`.
    placeholder = b""
    reserved_at: int | None = None
    _length = 0
    _had_header = False
    _modified: int | None = None

    def check(self) -> None:
        """Count it as a failure if another program has written to the file, as a restored backup does."""
        if self._modified not in (None, os.fstat(self.fileno()).st_mtime_ns):
            self.failure = self.failure or OSError(errno.EIO, "Another program has written to it")
        self._check_contents()

    def note_write(self) -> None:
        """Note the time of our own last write."""
        self._modified = os.fstat(self.fileno()).st_mtime_ns

    def _check_contents(self) -> None:
        if os.fstat(self.fileno()).st_size != self._length:
            self.failure = self.failure or OSError(errno.EIO, "Another program has changed its length")
        # If it was emptied between this check and our last write, that write may have restored its length.
        position = self.tell()
        self.seek(0)
        has_header = any(self.read(len(EARLY_HEADER)))
        self.seek(position)
        if self._had_header and not has_header:
            self.failure = self.failure or OSError(errno.EIO, "Another program has emptied it")
        self._had_header = has_header

    def write(self, data: Any) -> int:
        """Write all of `data`, and report success in any case. An error is kept in `failure`."""
        rest = memoryview(data).cast("B")
        size = len(rest)
        try:
            self._check_contents()
            if (mark := self.placeholder) and rest[: len(mark)] == mark:
                self.reserved_at, rest = self.tell(), memoryview(mark)
                self.seek(size - len(mark), os.SEEK_CUR)  # at its end, so that the file has its whole length
            while len(rest) and not self.failure:
                rest = rest[super().write(rest) :]
                self._length = max(self._length, self.tell())
        except OSError as error:
            self.failure = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            self._check_contents()
            if not self.failure:
                self._length = super().truncate(size)
            return self._length
        except OSError as error:
            self.failure = error
            return 0
