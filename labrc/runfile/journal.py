"""The journal: the file to which every reading is appended first, so that a crash loses none.

It is a series of checksummed records, each written with one system call. The HDF5 file is made from it.

After the magic line comes a slot kept free for the closing record, so that a full disk cannot hide why a run ended.
That record also gives the length of the journal, so that half a copy cannot pass for a whole run.
A record is its payload's length and CRC-32, then the payload: a 32-bit tag and the body. Tag 0 is JSON. Any other tag
names a layout that an earlier JSON record defined, and the body is packed rows. The highest tag is a block of
samples, which `blocks` describes.
"""

from __future__ import annotations

import errno
import json
import os
import shutil
import struct
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from labrc.errors import LabrcError, Refused
from labrc.runfile.blocks import BLOCK_TAG, Block, MissingBlock, ReadAt, read_from
from labrc.runfile.contents import MemoryTable, RunContents
from labrc.runfile.journal_checks import checked_block, checked_closing, checked_layout
from labrc.runfile.paths import JOURNAL_MAGIC, draft_of, is_same_file
from labrc.runfile.values import to_json

SLOT_BYTES = 8192
FIRST_RECORD = len(JOURNAL_MAGIC) + SLOT_BYTES
BATCH_BYTES = 4 << 20
_ALIKE, _SMALL_RECORD = 32, 1024  # after so many records of one layout under this size, numpy takes the rest
_LARGE_RECORD = 32 << 10  # larger ones are not worth joining before they are split into columns
_FRAME = struct.Struct("<II")
_FRAME_AND_TAG = struct.Struct("<III")
TAG = struct.Struct("<I")
_LENGTH = "journal_bytes"  # the key under which the closing record gives the journal's length


class JournalLost(LabrcError, OSError):
    """Another program has overwritten or removed the journal of a run that is still going."""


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
    """Appends records to the journal of a running run.

    It keeps the file open, and so keeps its records even if another program deletes or replaces it.

    Each record goes at the place where it belongs, and not at the end of the file. So if an older copy is written over
    the journal, the loss shows as a gap, and later records cannot be taken for the missing ones.

    size:    the bytes of all whole records, and of what precedes them.
    failure: why it takes no more records.
    """

    def __init__(self, path: Path, first: Mapping[str, Any]) -> None:
        self.path, self.size = path, 0
        self.failure: OSError | None = None
        self._first_record = _frame(_json_payload(first))
        self._writing = threading.RLock()
        self._tail = path.open("xb", buffering=0)
        try:
            self._write(JOURNAL_MAGIC + bytes(SLOT_BYTES) + self._first_record)
            self.file: BinaryIO = path.open("r+b", buffering=0)  # for reading back, and for the closing record
        except OSError:
            self._tail.close()
            path.unlink()
            raise

    def append(self, payload: bytes) -> None:
        """Append one record. Once this returns, the record survives the death of the process."""
        self._write(_FRAME.pack(len(payload), crc32(payload)) + payload)

    def append_rows(self, tag: int, rows: memoryview) -> None:
        """Append packed rows as one record, copying them only once. `tag` names their layout."""
        checksum = crc32(rows, crc32(TAG.pack(tag)))
        self._write(b"".join((_FRAME_AND_TAG.pack(TAG.size + rows.nbytes, checksum, tag), rows)))

    def append_block(self, block: Block, values: memoryview | bytes) -> int:
        """Append a block's description, and its values unless the HDF5 file has them. Gives where they start."""
        with self._writing:
            self.append(b"".join((TAG.pack(BLOCK_TAG), block.header(), values)))
            return self.size - len(values)

    def _write(self, record: bytes) -> None:
        with self._writing:
            if self.failure:  # nothing could be read past a torn record
                raise self.failure
            try:
                written = self._tail.write(record)
                while written < len(record):
                    written += self._tail.write(record[written:])
                self.size += written
            except OSError as error:
                self.failure = OSError(error.errno, error.strerror, str(self.path))
                raise self.failure from None
            except BaseException:  # Ctrl-C, just before or behind the system call
                self._tail.seek(self.size)
                self._tail.truncate()
                raise

    def append_json(self, message: Mapping[str, Any]) -> None:
        self.append(_json_payload(message))

    def sync(self) -> None:
        """Make what was appended survive a power cut too."""
        os.fsync(self._tail.fileno())

    def fail(self, error: OSError) -> None:
        """Make every further attempt to append raise this error, which ends the run. An earlier failure is kept."""
        self.failure = self.failure or error

    def is_at(self, path: Path) -> bool:
        """Whether the file at `path` is this very journal."""
        return is_same_file(self.file.fileno(), path)

    def is_rival(self, path: Path) -> bool:
        """Whether `path` holds the journal of another run."""
        if not path.is_file():
            return False
        with path.open("rb") as file:
            file.seek(FIRST_RECORD)
            return not self._first_record.startswith(file.read(len(self._first_record)))

    def put_at(self, path: Path) -> None:
        """Copy the whole journal to `path` and go on writing there, unless it is there already.

        New records have to wait only while the last part is copied.
        """
        if not self.is_at(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft_of(path) as draft, draft.open("xb") as copy:
                self.file.seek(0)
                shutil.copyfileobj(self.file, copy)
                copy.flush()
                os.fsync(copy.fileno())
                with self._writing:
                    shutil.copyfileobj(self.file, copy)
                    copy.close()
                    draft.replace(path)
                    tail, file = path.open("r+b", buffering=0), path.open("r+b", buffering=0)
                    tail.seek(self.size)
                    left_behind = self.is_at(self.path)
                    self.close()
                    self._tail, self.file = tail, file
            if left_behind:
                with suppress(OSError):
                    self.path.unlink()
        self.path = path

    def end(self, ending: Mapping[str, Any]) -> None:
        """Take no more records, and write the closing one. It may be written again."""
        with self._writing:
            self.fail(OSError(errno.EBADF, "The run has ended", str(self.path)))
        record = _frame(_json_payload({**ending, _LENGTH: self.size}))
        assert len(record) <= SLOT_BYTES
        self.file.seek(len(JOURNAL_MAGIC))
        self.file.write(record)

    def close(self) -> None:
        for file in (self._tail, self.file):
            with suppress(OSError):  # a network drive may report a failed write once more here
                file.close()


class JournalReader:
    """Reads a journal, also while it grows, and stops before the first record that is not whole.

    It holds the file open only during a read.

    `own` gives the open file of a journal that this process is writing. If `trusted`, checksums are not worked out.
    With `run_file`, which reads the HDF5 file, it also stops before a block of samples that is no longer there.
    """

    def __init__(
        self,
        path: Path,
        *,
        own: Callable[[], BinaryIO] | None = None,
        trusted: bool = False,
        run_file: ReadAt | None = None,
    ) -> None:
        self.path, self._run_file = path, run_file
        self.lacks_samples = False  # it has stopped at a block that the run file lacks, which counts as damage
        self.found_samples = False  # it has looked for a block in the run file, and found it
        self._own, self._trusted = own, trusted
        self.damaged = False  # a record was all there and still wrong, which no crash explains
        self.offset, self._buffer = FIRST_RECORD, bytearray()
        self._layouts: dict[int, tuple[str, np.dtype[Any]]] = {}

    def ending(self) -> dict[str, Any]:
        """The closing record; empty while the run goes, and after a crash."""
        return {key: value for key, value in self._closing_record().items() if key != _LENGTH}

    def lacks_records(self) -> bool:
        """Whether the run wrote more than has been read, as far as the closing record tells."""
        closing = self._closing_record()
        unstated = self.path.stat().st_size if closing.get("status") == "finished" else 0
        return bool(self.offset < closing.get(_LENGTH, unstated))

    def is_whole(self) -> bool:
        """Whether the run has ended and all of it has been read."""
        return bool(self._closing_record()) and not self.damaged and not self.lacks_records()

    def read_into(self, contents: RunContents, stop: int | None = None) -> bool:
        """Add the next few megabytes, up to byte `stop`, to `contents`. False when nothing more is whole."""
        with self._opened() as file:
            available = (file.seek(0, os.SEEK_END) if stop is None else stop) - self.offset
            file.seek(self.offset)
            first = _FRAME.size + int.from_bytes(file.read(4), "little")
            if first > available:
                return False
            data = self._fetch(file, self.offset, min(available, max(first, BATCH_BYTES)))
            with self._refusing_what_labrc_did_not_write():
                used = self._decode(data, contents)
            if not (used or self.damaged) and available > len(data):  # zeros are damage, unless they end the file
                file.seek(-_FRAME_AND_TAG.size - _SMALL_RECORD, os.SEEK_END)
                self.damaged = any(file.read())
        self.offset += used
        return used > 0

    def read_again(self, table: str, start: int, stop: int) -> MemoryTable | None:
        """The rows of one table in a stretch that has been read before. None if that stretch is no longer there."""
        with suppress(FileNotFoundError), self._opened() as file:
            if self._decode(self._fetch(file, start, stop - start), stretch := RunContents(), table) == stop - start:
                return stretch.tables.get(table)
        return None

    def values_of(self, block: Block) -> NDArray[Any]:
        """The samples of a block that has been read."""
        if block.in_run_file:
            assert self._run_file
            return block.values(self._run_file)
        with self._opened() as file:
            return block.values(partial(read_from, file))

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        if self._own:
            yield self._own()
        else:
            with self.path.open("rb") as file:
                yield file

    def _fetch(self, file: Any, start: int, size: int) -> memoryview:
        if len(self._buffer) < size:  # kept, because fresh memory costs more than the reading
            self._buffer = bytearray(size)
        data = memoryview(self._buffer)[:size]
        file.seek(start)
        return data[: file.readinto(data)]

    def _closing_record(self) -> dict[str, Any]:
        with self.path.open("rb") as file:
            head = file.read(FIRST_RECORD)
        if not JOURNAL_MAGIC.startswith(head[: len(JOURNAL_MAGIC)]):
            raise self._foreign()
        slot = head[len(JOURNAL_MAGIC) :].ljust(_FRAME.size, b"\0")
        length, checksum = _FRAME.unpack_from(slot)
        payload = slot[_FRAME.size : _FRAME.size + length]
        with self._refusing_what_labrc_did_not_write():
            return checked_closing(payload[TAG.size :], _LENGTH) if length and crc32(payload) == checksum else {}

    @contextmanager
    def _refusing_what_labrc_did_not_write(self) -> Iterator[None]:
        """Turn an error in decoding a record into the refusal of a journal that labrc did not write.

        A crash cannot leave a record with a right checksum and a wrong content.
        """
        try:
            yield
        except (LookupError, ValueError, TypeError, AttributeError, SyntaxError, SystemError, RecursionError) as error:
            if self._trusted:
                raise
            raise self._foreign() from error

    def _foreign(self) -> Refused:
        return Refused(f"{self.path} is not a journal that this labrc reads. Upgrade labrc, or move that file away.")

    def _decode(self, view: memoryview, contents: RunContents, only: str | None = None) -> int:
        """Add the whole records at the start of `view` to `contents`, and return how many bytes they took.

        With `only`, the rows of all other tables and the blocks of samples are skipped.
        """
        offset, size = 0, len(view)
        runs: dict[str, list[tuple[int, list[memoryview]]]] = {}  # by table, the records that share a layout
        unpack, last_tag, alike = _FRAME_AND_TAG.unpack_from, 0, 0
        bodies: list[memoryview] = []
        while offset + _FRAME_AND_TAG.size <= size:
            length, checksum, tag = unpack(view, offset)
            end = offset + 8 + length
            if end > size:
                break
            if length < TAG.size or not (self._trusted or crc32(view[offset + 8 : end]) == checksum):
                self.damaged = bool(bytes(view[end:]).strip(b"\0"))
                break
            if tag == 0:
                self._apply(json.loads(bytes(view[offset + 12 : end])), contents)
            elif tag == BLOCK_TAG:
                if not only and not self._note_block(view[offset + 12 : end], self.offset + end, contents):
                    break
            else:
                if tag != last_tag:
                    table = runs.setdefault(self._layouts[tag][0], [])
                    if not table or table[-1][0] != tag:
                        table.append((tag, []))
                    last_tag, bodies, alike = tag, table[-1][1], 0
                alike += 1
                if alike > _ALIKE and self._trusted and length < _SMALL_RECORD:
                    rows, count = _alike_records(view[offset:], length, tag)
                    end, alike = offset + count * (8 + length), 0
                else:
                    rows = view[offset + 12 : end]
                bodies.append(rows)
            offset = end
        for name, table in runs.items():
            if only not in (None, name):
                continue
            for tag, bodies in table:
                layout, size = self._layouts[tag][1], sum(map(len, bodies))
                blocks = bodies if size > len(bodies) * _LARGE_RECORD else [memoryview(b"".join(bodies))]
                contents.table(name).extend([np.frombuffer(block, layout) for block in blocks])
        return offset

    def _note_block(self, body: memoryview, end: int, contents: RunContents) -> bool:
        block = checked_block(body, end)
        if block.in_run_file and self._run_file:
            try:
                block.values(self._run_file)
            except MissingBlock:
                self.damaged = self.lacks_samples = True
                return False
            self.found_samples = True
        contents.samples.setdefault(block.column, []).append(block)
        return True

    def _apply(self, message: dict[str, Any], contents: RunContents) -> None:
        if "layout" in message:
            self._layouts[message["layout"]] = message["table"], checked_layout(message["columns"])
        elif "units" in message:
            contents.table(message["table"]).units.update(message["units"])
        else:
            contents.update(message["facts"])
