"""The write-ahead journal: checksummed records, appended with one system call each.

After the magic line comes a slot kept free for the closing record, so that a full disk cannot hide why a run ended.
A record is its payload's length and CRC-32, then the payload: a 32-bit tag and the body. Tag 0 is JSON. Any other tag
names a layout that an earlier JSON record defined, and the body is packed rows.
"""

from __future__ import annotations

import errno
import json
import os
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np

from labrc.errors import Refused
from labrc.runfile.contents import Contents
from labrc.runfile.paths import JOURNAL_MAGIC
from labrc.runfile.values import to_json

SLOT_BYTES = 8192
FIRST_RECORD = len(JOURNAL_MAGIC) + SLOT_BYTES
BATCH_BYTES = 4 << 20
_ALIKE, _SMALL_RECORD = 32, 1024  # after so many records of one layout under this size, numpy takes the rest
_LARGE_RECORD = 32 << 10  # larger ones are not worth joining before they are split into columns
_FRAME = struct.Struct("<II")
_FRAME_AND_TAG = struct.Struct("<III")
TAG = struct.Struct("<I")


def _frame(payload: bytes) -> bytes:
    return _FRAME.pack(len(payload), crc32(payload)) + payload


def _json_payload(message: Mapping[str, Any]) -> bytes:
    return TAG.pack(0) + to_json(message).encode()


def _alike_records(data: memoryview, length: int, tag: int) -> tuple[memoryview, int]:
    """The bodies and the count of the records at the start of `data` that all have this length and tag."""
    layout = np.dtype([("length", "<u4"), ("checksum", "<u4"), ("tag", "<u4"), ("body", f"V{length - TAG.size}")])
    records = np.frombuffer(data, layout, count=min(len(data) // layout.itemsize, 2048))
    count = int(np.argmin(np.append((records["length"] == length) & (records["tag"] == tag), False)))
    return memoryview(records["body"][:count].tobytes()), count


class JournalWriter:
    def __init__(self, path: Path, first: Mapping[str, Any]) -> None:
        self.path = path
        start = JOURNAL_MAGIC + bytes(SLOT_BYTES) + _frame(_json_payload(first))
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND | getattr(os, "O_BINARY", 0)
        self._fd = os.open(path, flags, 0o666)
        self._failure: OSError | None = None
        try:
            if (written := os.write(self._fd, start)) < len(start):
                self._write_rest(start, written)
        except OSError:
            os.close(self._fd)
            path.unlink()
            raise

    def append(self, payload: bytes) -> None:
        """Once this returns, the record survives the death of the process."""
        self._write(_FRAME.pack(len(payload), crc32(payload)) + payload)

    def append_rows(self, tag: int, rows: memoryview) -> None:
        """The same for a large body, which is copied only once."""
        checksum = crc32(rows, crc32(TAG.pack(tag)))
        self._write(b"".join((_FRAME_AND_TAG.pack(TAG.size + rows.nbytes, checksum, tag), rows)))

    def _write(self, record: bytes) -> None:
        if self._failure:  # nothing could be read past the torn record
            raise self._failure
        try:
            if (written := os.write(self._fd, record)) < len(record):
                self._write_rest(record, written)
        except OSError as error:
            self._failure = OSError(error.errno, error.strerror, str(self.path))
            raise self._failure from None

    def append_json(self, message: Mapping[str, Any]) -> None:
        self.append(_json_payload(message))

    def sync(self) -> None:
        """Make what was appended survive a power cut too."""
        os.fsync(self._fd)

    def close(self, ending: Mapping[str, Any]) -> None:
        self._failure = OSError(errno.EBADF, "The run has ended", str(self.path))
        os.close(self._fd)
        record = _frame(_json_payload(ending))
        assert len(record) <= SLOT_BYTES
        with self.path.open("r+b", buffering=0) as file:
            file.seek(len(JOURNAL_MAGIC))
            file.write(record)

    def _write_rest(self, record: bytes, written: int) -> None:
        while written < len(record):
            written += os.write(self._fd, record[written:])


class JournalReader:
    """Follows a journal, and holds it open only while it reads. It stops before the first record that is not whole."""

    def __init__(self, path: Path, *, own: bool = False) -> None:
        self.path = path
        self._own = own  # this process has just written it, so its checksums are not worked out again
        self.damaged = False  # a record was all there and still wrong, which no crash explains
        self._offset, self._buffer = FIRST_RECORD, bytearray()
        self._layouts: dict[int, tuple[str, np.dtype[Any]]] = {}

    def ending(self) -> dict[str, Any]:
        """The closing record; empty while the run goes, and after a crash."""
        with self.path.open("rb") as file:
            head = file.read(FIRST_RECORD)
        if not JOURNAL_MAGIC.startswith(head[: len(JOURNAL_MAGIC)]):
            raise Refused(f"{self.path} is not a journal that this labrc reads. Upgrade labrc, or move that file away.")
        slot = head[len(JOURNAL_MAGIC) :].ljust(_FRAME.size, b"\0")
        length, checksum = _FRAME.unpack_from(slot)
        payload = slot[_FRAME.size : _FRAME.size + length]
        return json.loads(payload[TAG.size :]) if length and crc32(payload) == checksum else {}

    def read_into(self, contents: Contents) -> bool:
        """Add the next few megabytes to `contents`. False when nothing more is whole."""
        with self.path.open("rb") as file:
            available = file.seek(0, os.SEEK_END) - self._offset
            file.seek(self._offset)
            first = _FRAME.size + int.from_bytes(file.read(4), "little")
            if first > available:
                return False
            file.seek(self._offset)
            size = min(available, max(first, BATCH_BYTES))
            if len(self._buffer) < size:  # kept, because fresh memory costs more than the reading
                self._buffer = bytearray(size)
            data = memoryview(self._buffer)[:size]
            data = data[: file.readinto(data)]
        used = self._decode(data, contents)
        self._offset += used
        return used > 0

    def _decode(self, view: memoryview, contents: Contents) -> int:
        offset, size = 0, len(view)
        runs: dict[str, list[tuple[int, list[memoryview]]]] = {}  # by table, the records that share a layout
        unpack, last_tag, alike = _FRAME_AND_TAG.unpack_from, 0, 0
        bodies: list[memoryview] = []
        while offset + _FRAME_AND_TAG.size <= size:
            length, checksum, tag = unpack(view, offset)
            end = offset + 8 + length
            if end > size:
                break
            if length < TAG.size or not (self._own or crc32(view[offset + 8 : end]) == checksum):
                self.damaged = bool(bytes(view[end:]).strip(b"\0"))
                break
            if tag == 0:
                self._apply(json.loads(bytes(view[offset + 12 : end])), contents)
            else:
                if tag != last_tag:
                    table = runs.setdefault(self._layouts[tag][0], [])
                    if not table or table[-1][0] != tag:
                        table.append((tag, []))
                    last_tag, bodies, alike = tag, table[-1][1], 0
                alike += 1
                if alike > _ALIKE and self._own and length < _SMALL_RECORD:
                    rows, count = _alike_records(view[offset:], length, tag)
                    end, alike = offset + count * (8 + length), 0
                else:
                    rows = view[offset + 12 : end]
                bodies.append(rows)
            offset = end
        for name, table in runs.items():
            for tag, bodies in table:
                layout, size = self._layouts[tag][1], sum(map(len, bodies))
                blocks = bodies if size > len(bodies) * _LARGE_RECORD else [memoryview(b"".join(bodies))]
                contents.table(name).extend([np.frombuffer(block, layout) for block in blocks])
        return offset

    def _apply(self, message: dict[str, Any], contents: Contents) -> None:
        if "layout" in message:
            fields = [(name, dtype, tuple(shape)) for name, dtype, shape in message["columns"]]
            self._layouts[message["layout"]] = message["table"], np.dtype(fields)
        elif "units" in message:
            contents.table(message["table"]).units.update(message["units"])
        else:
            contents.update(message["facts"])
