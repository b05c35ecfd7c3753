"""Writing a run file: facts and rows go to the journal at once, and a thread copies them into HDF5."""

from __future__ import annotations

import itertools
import logging
import os
import struct
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, nullcontext, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from filelock import Timeout
from numpy.typing import NDArray

from labrc.errors import Refused, explain, unknown
from labrc.runfile.contents import RunContents
from labrc.runfile.hdf5 import FORMAT, Hdf5Writer
from labrc.runfile.journal import JournalLost, JournalReader, JournalWriter
from labrc.runfile.lock import RunLock
from labrc.runfile.paths import sidecar_path
from labrc.runfile.place import RunLocation
from labrc.runfile.recovery import keep_aside, rebuild
from labrc.runfile.sample_writer import SampleWriter
from labrc.runfile.values import EXACT_INTEGERS, ColumnType, Unstorable, as_column, printable_text

log = logging.getLogger(__name__)

MIRROR_SECONDS = 1.0
_RECORD_BYTES = 4 << 20  # a larger block is cut up, so that readers need little memory
_CAUSE_CHARACTERS = 600  # fits the journal's slot however it is encoded
_REMOVAL_TRIES = 50
_STRUCT_CODES = {float: "d", np.float64: "d", int: "q", np.int64: "q", bool: "?", np.bool_: "?"}


def _now() -> str:
    return datetime.now().astimezone().isoformat(timespec="milliseconds")


def _shapes_and_types(columns: Mapping[str, Any]) -> list[Any]:
    return [type(values) is np.ndarray and (name, values.dtype, values.shape) for name, values in columns.items()]


class TableWriter:
    """Appends rows to one table. A column that a row leaves out is blank there."""

    def __init__(self, journal: JournalWriter, name: str, next_tag: Callable[[], int]) -> None:
        self.name = name
        self.units: dict[str, str] = {}
        self.rows = 0
        self._journal, self._next_tag = journal, next_tag
        self._types: dict[str, ColumnType] = {}
        self._layouts: dict[tuple[Any, ...], tuple[int, np.dtype[Any]]] = {}
        self._last_block: list[Any] = []
        self._packers: dict[tuple[Any, ...], tuple[Callable[..., bytes], list[str]]] = {}
        self._last_kind: list[Any] | None = None

    def declare(self, units: Mapping[str, str]) -> None:
        """Add columns, with their units."""
        for text in (self.name, *units):
            if not text or text != printable_text(text):
                raise Unstorable(f"{text!r} cannot name a table or a column. Give printable text.")
        self._journal.append_json({"table": self.name, "units": units})
        self.units.update(units)

    def append(self, columns: Mapping[str, Any]) -> None:
        """Append one row if every value is a scalar, or else a block, in which a scalar stands for every row."""
        if not (self.append_familiar_row(columns) or self.append_familiar_block(columns)):
            self._append_block(columns)

    def append_familiar_row(self, columns: Mapping[str, Any]) -> bool:
        """Append a row of numbers quickly, if an earlier row had the same names and types. Returns whether it did."""
        values = columns.values()
        kind = [*columns, *map(type, values)]
        if kind != self._last_kind:  # comparing is quicker than looking it up
            if tuple(kind) not in self._packers:
                return False
            self._last_kind, self._packer = kind, self._packers[tuple(kind)]
        pack, integers = self._packer
        for name in integers:
            if not -EXACT_INTEGERS <= columns[name] <= EXACT_INTEGERS:
                return False
        self._journal.append(pack(*values))
        self.rows += 1
        return True

    def append_familiar_block(self, columns: Mapping[str, Any]) -> bool:
        """Append a block quickly, if it is shaped and typed like the last block of floats. Returns whether it did."""
        if self._last_block and _shapes_and_types(columns) == self._last_block:
            self.append_arrays(columns, self._last_block[0][2][0])
            return True
        return False

    def holds_text(self, column: str) -> bool | None:
        """Whether a column holds text. None until it has a value."""
        return self._types[column].dtype.kind == "U" if column in self._types else None

    def shape_of(self, column: str) -> tuple[int, ...]:
        """The shape of a column's value in one row: () for a number."""
        return self._types[column].shape

    def append_arrays(self, arrays: Mapping[str, Any], rows: int) -> int:
        """Append numeric arrays and numpy scalars as `rows` rows, and return the journal's tag for their layout.

        Nothing is checked, so their types must be known to suit their columns.
        """
        key = tuple([(name, values.dtype, values.shape[1:]) for name, values in arrays.items()])
        tag, dtype = self._layouts.get(key) or self._define(key)
        records = np.empty(rows, dtype)
        for name, values in arrays.items():
            records[name] = values
        step = max(1, _RECORD_BYTES // dtype.itemsize)
        for start in range(0, rows, step):
            self._journal.append_rows(tag, records[start : start + step].data)
        self.rows += rows
        return tag

    def _append_block(self, columns: Mapping[str, Any]) -> None:
        arrays = {name: as_column(name, values, self.units.get(name, "")) for name, values in columns.items()}
        lengths = {len(values) for values in arrays.values() if values.ndim}
        if len(lengths) > 1 or not arrays or any(0 in values.shape[1:] for values in arrays.values()):
            shapes = {name: values.shape for name, values in arrays.items()}
            raise Unstorable(f"The columns of a block must be equally long; for table {self.name!r} got {shapes}.")
        if lengths == {0}:
            return
        for name, values in arrays.items():
            if name not in self._types:
                if name not in self.units:
                    raise unknown(f"column of table {self.name.removeprefix('tables/')!r} named", name, self.units)
                self._types[name] = ColumnType(name, values)
            self._types[name].admit(values)
        tag = self.append_arrays(arrays, max(lengths, default=1))
        if all(type(values) is np.ndarray and values.ndim and values.dtype.kind == "f" for values in columns.values()):
            self._last_block = _shapes_and_types(columns)
        kinds = [type(value) for value in columns.values()]
        # Rows of plain numbers are the common case, and `struct` packs them ten times faster than numpy.
        if all(kind in _STRUCT_CODES for kind in kinds) and all(a.dtype.kind != "u" for a in arrays.values()):
            codes = [_STRUCT_CODES[kind] for kind in kinds]
            integers = [name for name, code in zip(columns, codes, strict=True) if code == "q"]
            self._packers[(*columns, *kinds)] = partial(struct.Struct("<I" + "".join(codes)).pack, tag), integers

    def _define(self, key: tuple[Any, ...]) -> tuple[int, np.dtype[Any]]:
        fields = [(name, dtype.newbyteorder("<").str, shape) for name, dtype, shape in key]
        tag = self._next_tag()
        self._journal.append_json({"layout": tag, "table": self.name, "columns": fields})
        self._layouts[key] = tag, np.dtype(fields)
        return self._layouts[key]


class RunWriter:
    """Writes a new run file, and refuses to touch one that exists.

    It keeps the whole run even if its files are deleted, replaced or moved meanwhile. Where that cannot be done, the
    next record raises the reason, and the run is stored as failed.
    """

    def __init__(self, path: Path, facts: Mapping[str, Any]) -> None:
        path = path.absolute()
        self._next_tag = itertools.count(1).__next__
        opening = {"labrc_format": FORMAT, "id": uuid.uuid4().hex, "started": _now(), "status": "running"} | dict(facts)
        self.id = str(opening["id"])
        try:
            with ExitStack() as undo:
                path.parent.mkdir(parents=True, exist_ok=True)
                lock = RunLock(path)
                undo.callback(lock.release)
                if os.path.lexists(path):
                    raise FileExistsError
                self._journal = JournalWriter(sidecar_path(path, "journal"), {"facts": opening})
                undo.callback(self._journal.path.unlink)
                undo.callback(self._journal.close)
                self._place = RunLocation(path, self._journal, lock)
                undo.callback(self._place.release)
                self._file = Hdf5Writer(path)
                undo.pop_all()
        except (Timeout, FileExistsError) as error:
            raise Refused(f"{path} already exists, and labrc never overwrites a run. Choose another name.") from error
        except OSError as error:
            raise Refused(
                f"Cannot write {path}: {error.strerror}. Choose another folder, or free some space."
            ) from error
        self._reader = JournalReader(self._journal.path, own=lambda: self._journal.file, trusted=True)
        self.samples = SampleWriter(self._journal, self._file, lambda: self.path, self.id)
        self._mirror_failed = False
        self._overwritten: JournalLost | None = None
        self._done = threading.Event()
        self._mirror = threading.Thread(target=self._keep_mirroring, name="labrc-mirror", daemon=True)
        self._mirror.start()

    @property
    def path(self) -> Path:
        """Where the run is now, which changes if its folder is renamed."""
        return self._place.path

    def update(self, **facts: Any) -> None:
        """Store facts about the run. Each replaces the earlier one of its name."""
        self._journal.append_json({"facts": facts})

    def table(self, name: str, units: Mapping[str, str]) -> TableWriter:
        """Declare a table, with the unit of each column. A procedure's own are named `tables/NAME`."""
        table = TableWriter(self._journal, name, self._next_tag)
        table.declare(units)
        return table

    def store_file(self, name: str, data: bytes) -> None:
        content: NDArray[np.uint8] = np.frombuffer(data, np.uint8)
        self.table(f"files/{name}", {"bytes": ""}).append({"bytes": content})

    def close(self, status: str, cause: str = "") -> None:
        """Finish the file. If there is no room for it the journal stays, and the run opens from that.

        A run that lacks a record is never stored as finished. It is stored as failed, and the reason is raised.
        """
        self._stop_mirroring()
        self._place.keep()
        lost = self._journal.failure
        try:
            ending = self._end_journal(status, cause, lost)
            self._mirror_up_to(self._journal.size, ended=True)
            if self._overwritten:
                ending = self._end_journal(status, cause, lost := self._overwritten)
            self._finish_file(ending)
        except OSError as error:
            log.warning(
                "%s could not be finished (%s). What was recorded is in %s: keep the two together, and open the run "
                "again where there is room.",
                *(self.path, error.strerror, self._journal.path.name),
            )
        finally:
            self._file.close()
            self._journal.close()
            self._place.release()
        if lost and status == "finished":
            raise lost

    def discard(self) -> None:
        """Leave nothing behind, for a run that was refused before it began."""
        self._stop_mirroring()
        self._place.keep()
        self._end_journal("failed", "It was refused before it began.", None)
        ours = self._file.is_at(self.path)
        self._file.close()
        if ours:
            self.path.unlink()
        self._remove_journal()
        self._place.release()

    def _end_journal(self, status: str, cause: str, lost: OSError | None) -> dict[str, Any]:
        if lost and explain(lost) not in cause:
            status, cause = "failed" if status == "finished" else status, f"{explain(lost)} {cause}".strip()
        ending = {"status": status, "cause": cause[:_CAUSE_CHARACTERS], "ended": _now(), "prompt": None}
        with suppress(OSError):
            self._journal.end(ending)
        return ending

    def _finish_file(self, ending: Mapping[str, Any]) -> None:
        with self._file.kept_open() or nullcontext() as old:
            self._finish_or_rebuild(ending, old)

    def _finish_or_rebuild(self, ending: Mapping[str, Any], old: BinaryIO | None) -> None:
        whole = False
        with suppress(OSError), closing(self._file):
            if not self._mirror_failed:
                self._file.finish(ending)
                self._place.keep()
                whole = self._file.is_at(self.path)
        if self._overwritten:  # a file that is not whole may still hold more than the journal, so readers compare them
            self._journal.close()
            if whole:
                keep_aside(self._journal.path, self.path)
            return
        if not whole:
            self._place.give_way(self.id)
            self._journal.close()
            rebuild(self.path, old=old)
        self._remove_journal()

    def _remove_journal(self) -> None:
        self._journal.close()
        with suppress(OSError):  # the control file's listener misses it if the folder has only just been renamed
            sidecar_path(self.path, "control").unlink()
        for _ in range(_REMOVAL_TRIES):
            with suppress(PermissionError):  # on Windows, a reader has it open for a moment
                self._journal.path.unlink(missing_ok=True)
                return
            time.sleep(0.02)

    def _stop_mirroring(self) -> None:
        self._done.set()
        self._mirror.join()

    def _keep_mirroring(self) -> None:
        while not self._done.wait(MIRROR_SECONDS):
            self._place.keep()
            size = self._journal.size  # only what is synced, so that no power cut leaves the file ahead of the journal
            with suppress(OSError):
                self._file.sync()
                self._journal.sync()
                os.utime(self._journal.path)
            with suppress(OSError):
                self._mirror_up_to(size)

    def _mirror_up_to(self, size: int, *, ended: bool = False) -> None:
        """Copy the journal's new records into the file, and end the run if one of them has gone."""
        if not self._mirror_failed:
            try:
                while self._reader.read_into(stretch := RunContents(), size):
                    self._file.absorb(stretch, self._reader.values_of, last=ended and self._reader.offset >= size)
                self._file.check()
            except Exception:  # the file will be rebuilt at the end, so from now on the whole journal must be sound
                self._mirror_failed = True
                self._reader = JournalReader(
                    self._journal.path, own=lambda: self._journal.file, run_file=self._file.read_at
                )
        while self._mirror_failed and self._reader.read_into(RunContents(), size):
            pass
        if self._reader.offset < size:
            lost = self.path if self._reader.lacks_samples else self._journal.path
            self._overwritten = self._overwritten or JournalLost(
                f"Another program wrote over {lost.name} during the run, so readings are missing. "
                "Record into a folder that no backup or sync program writes to; `labrc resume` carries the run on."
            )
            self._journal.fail(self._overwritten)
