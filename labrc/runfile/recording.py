"""A procedure's tables, results and log, on their way to the run file."""

from __future__ import annotations

import hashlib
import json
import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from labrc.common.input_files import STORED_BYTES, LoadedFile
from labrc.errors import Refused, unknown
from labrc.runfile.declarations import Result
from labrc.runfile.recorder import FileRecorder
from labrc.runfile.values import printable_text, to_json
from labrc.runfile.writer import RunWriter


class Recording:
    """Stores what a procedure produces in its run file: tables, results, log lines and input files.

    `recorder` stores the bench's shots in the same file. `fraction` is the progress that the procedure has reported,
    and `on_record` is called with each row or block that it records.
    """

    def __init__(
        self,
        writer: RunWriter,
        tables: Mapping[str, Mapping[str, str]],
        results: Sequence[Result],
        on_record: Callable[[str, Mapping[str, Any]], None] | None = None,
    ) -> None:
        self.writer = writer
        self.recorder = FileRecorder(writer)
        self.tables = {name: writer.table(f"tables/{name}", units) for name, units in tables.items()}
        self.fraction: float | None = None
        self._on_record = on_record
        self._declared = [result.name for result in results]
        self._log = writer.table("log", {"time": "s", "level": "", "text": ""})
        self._origin = time.monotonic()
        self._noted: set[str] = set()

    def record(self, table: str, columns: Mapping[str, Any]) -> None:
        if table not in self.tables:
            raise Refused("That Table is not an attribute of the procedure's class. Declare it there.")
        writer = self.tables[table]
        if len(columns) < len(writer.units):
            missing = ", ".join(name for name in writer.units if name not in columns)
            raise Refused(f"A row of table {table!r} lacks {missing}. Give every column, NaN if need be.")
        writer.append(columns)
        if self._on_record:
            self._on_record(table, columns)

    def report(self, results: Mapping[str, Any]) -> None:
        for name in results:
            if self._declared and name not in self._declared:
                raise unknown("declared result", name, self._declared)
        self.writer.update(results=json.loads(to_json(results)))

    def log(self, level: str, text: str) -> None:
        self._log.append({"time": time.monotonic() - self._origin, "level": level, "text": printable_text(text)})

    def store(self, data: bytes) -> None:
        """Keep a small file in the run file, under its checksum."""
        if len(data) <= STORED_BYTES and (checksum := hashlib.sha256(data).hexdigest()) not in self._noted:
            self._noted.add(checksum)
            self.writer.store_file(checksum, data)

    def note_input(self, loaded: LoadedFile) -> None:
        """Note once that the run has read this file, and store a copy if it is small."""
        if loaded.name not in self._noted:
            self._noted.add(loaded.name)
            self.store(loaded.data)
            self.recorder.event("load", name=loaded.name, sha256=loaded.sha256, size=len(loaded.data))

    @contextmanager
    def capturing_log(self) -> Iterator[None]:
        """Copy what this thread sends to `logging` into the run's log."""
        handler = _Handler(self)
        logging.getLogger().addHandler(handler)
        try:
            yield
        finally:
            logging.getLogger().removeHandler(handler)


class _Handler(logging.Handler):
    def __init__(self, recording: Recording) -> None:
        super().__init__(logging.INFO)
        self._recording, self._thread = recording, threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread:
            with suppress(OSError):  # a driver that logs while parking must not trip over a full disk
                self._recording.log(record.levelname, self.format(record))
            root = logging.getLogger()
            if root.handlers == [self] and logging.lastResort and record.levelno >= logging.lastResort.level:
                logging.lastResort.handle(record)  # as it would have been with no handler at all
