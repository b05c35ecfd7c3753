"""Writing a run file: facts and rows go to the journal at once, and a thread copies them into HDF5."""

from __future__ import annotations

import itertools
import logging
import os
import struct
import threading
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from labrc.errors import Refused, unknown
from labrc.runfile.hdf5 import FORMAT, Hdf5Writer
from labrc.runfile.journal import JournalReader, JournalWriter
from labrc.runfile.paths import sidecar
from labrc.runfile.recovery import copy_new_records, rebuild, remove_sidecars
from labrc.runfile.values import EXACT_INTEGERS, ColumnType, Unstorable, as_column, printable

log = logging.getLogger(__name__)

MIRROR_SECONDS = 1.0
_RECORD_BYTES = 4 << 20  # a larger block is cut up, so that readers need little memory
_CAUSE_CHARACTERS = 600  # fits the journal's slot however it is encoded
_STRUCT_CODES = {float: "d", np.float64: "d", int: "q", np.int64: "q", bool: "?", np.bool_: "?"}


def _now() -> str:
    return datetime.now().astimezone().isoformat(timespec="milliseconds")


def _form(columns: Mapping[str, Any]) -> list[Any]:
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
        self._packers: dict[tuple[Any, ...], tuple[Callable[..., bytes], int, list[str]]] = {}

    def declare(self, units: Mapping[str, str]) -> None:
        """Add columns, with their units."""
        for text in (self.name, *units):
            if not text or text != printable(text):
                raise Unstorable(f"{text!r} cannot name a table or a column. Give printable text.")
        self._journal.append_json({"table": self.name, "units": units})
        self.units.update(units)

    def append(self, columns: Mapping[str, Any]) -> None:
        """One row if every value is a scalar, else a block, in which a scalar stands for every row."""
        if not (self.append_familiar_row(columns) or self.append_familiar_block(columns)):
            self._append_block(columns)

    def append_familiar_row(self, columns: Mapping[str, Any]) -> bool:
        """The fast way, for a row of plain numbers with the names and types of an earlier one. False for any other."""
        values = columns.values()
        packer = self._packers.get((*columns, *map(type, values)))
        if packer is None:
            return False
        pack, tag, integers = packer
        for name in integers:
            if not -EXACT_INTEGERS <= columns[name] <= EXACT_INTEGERS:
                return False
        self._journal.append(pack(tag, *values))
        self.rows += 1
        return True

    def append_familiar_block(self, columns: Mapping[str, Any]) -> bool:
        """The same for a block of arrays, if they have the names, types and shapes of the last one of floats."""
        if self._last_block and _form(columns) == self._last_block:
            self.append_arrays(columns, self._last_block[0][2][0])
            return True
        return False

    def holds_text(self, column: str) -> bool | None:
        """None until the column has a value."""
        return self._types[column].dtype.kind == "U" if column in self._types else None

    def shape_of(self, column: str) -> tuple[int, ...]:
        """Of one row's value."""
        return self._types[column].shape

    def append_arrays(self, arrays: Mapping[str, Any], rows: int) -> int:
        """A block of numeric arrays and numpy scalars whose types are known to suit their columns."""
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
            self._last_block = _form(columns)
        kinds = [type(value) for value in columns.values()]
        # Rows of plain numbers are the common case, and `struct` packs them ten times faster than numpy.
        if all(kind in _STRUCT_CODES for kind in kinds) and all(a.dtype.kind != "u" for a in arrays.values()):
            codes = [_STRUCT_CODES[kind] for kind in kinds]
            integers = [name for name, code in zip(columns, codes, strict=True) if code == "q"]
            self._packers[(*columns, *kinds)] = struct.Struct("<I" + "".join(codes)).pack, tag, integers

    def _define(self, key: tuple[Any, ...]) -> tuple[int, np.dtype[Any]]:
        fields = [(name, dtype.newbyteorder("<").str, shape) for name, dtype, shape in key]
        tag = self._next_tag()
        self._journal.append_json({"layout": tag, "table": self.name, "columns": fields})
        self._layouts[key] = tag, np.dtype(fields)
        return self._layouts[key]


class RunWriter:
    """A new run file. It refuses to touch one that exists."""

    def __init__(self, path: Path, facts: Mapping[str, Any]) -> None:
        self.path = path = path.absolute()
        self._next_tag = itertools.count(1).__next__
        self._lock = FileLock(sidecar(path, "lock"), timeout=0, thread_local=False)
        opening = {"labrc_format": FORMAT, "id": uuid.uuid4().hex, "started": _now(), "status": "running"}
        try:
            with ExitStack() as undo:
                path.parent.mkdir(parents=True, exist_ok=True)
                self._lock.acquire()
                undo.callback(self._unlock)
                if os.path.lexists(path):
                    raise FileExistsError
                self._journal = JournalWriter(sidecar(path, "journal"), {"facts": opening | dict(facts)})
                undo.callback(self._journal.path.unlink)
                undo.callback(self._journal.close, {})
                self._file = Hdf5Writer(path)
                undo.pop_all()
        except (Timeout, FileExistsError) as error:
            raise Refused(f"{path} already exists, and labrc never overwrites a run. Choose another name.") from error
        except OSError as error:
            raise Refused(
                f"Cannot write {path}: {error.strerror}. Choose another folder, or free some space."
            ) from error
        self._reader = JournalReader(self._journal.path, own=True)
        self._mirror_failed = False
        self._done = threading.Event()
        self._mirror = threading.Thread(target=self._keep_mirroring, name="labrc-mirror", daemon=True)
        self._mirror.start()

    def update(self, **facts: Any) -> None:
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
        """Finish the file. If there is no room for it the journal stays, and the run opens from that."""
        ending = {"status": status, "cause": cause[:_CAUSE_CHARACTERS], "ended": _now(), "prompt": None}
        self._stop_mirroring()
        try:
            with suppress(OSError):
                self._journal.close(ending)
            try:
                if whole := not self._mirror_failed and self._file.is_at(self.path):
                    copy_new_records(self._reader, self._file)
                    self._file.finish(ending)
            finally:
                self._file.close()
            if not whole:
                rebuild(self.path)
            with suppress(OSError):
                self._journal.path.unlink()
        except OSError as error:
            log.warning(
                "%s could not be finished (%s). Every reading is in %s: keep the two together, and open the run "
                "again where there is room.",
                *(self.path, error.strerror, self._journal.path.name),
            )
        finally:
            self._unlock()

    def discard(self) -> None:
        """Leave nothing behind, for a run that was refused before it began."""
        self._stop_mirroring()
        self._journal.close({})
        self._file.close()
        self.path.unlink()
        self._lock.release()
        remove_sidecars(self.path)

    def _unlock(self) -> None:
        self._lock.release()
        with suppress(OSError):
            sidecar(self.path, "lock").unlink()

    def _stop_mirroring(self) -> None:
        self._done.set()
        self._mirror.join()

    def _keep_mirroring(self) -> None:
        while not self._done.wait(MIRROR_SECONDS):
            with suppress(OSError):
                self._journal.sync()
                os.utime(self._journal.path)
            try:
                if not self._mirror_failed:
                    copy_new_records(self._reader, self._file)
            except Exception:  # the journal is the record, and the file is rebuilt from it at the end
                self._mirror_failed = True
