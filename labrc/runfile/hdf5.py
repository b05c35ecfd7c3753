"""The HDF5 form of a run: a group for each table, a dataset for each column, and the facts as root attributes."""

from __future__ import annotations

import io
import json
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

import h5py
import numpy as np
from numpy.typing import NDArray

from labrc.errors import Refused
from labrc.runfile.blocks import Block, read_from
from labrc.runfile.contents import MemoryTable, RunContents, blank_value
from labrc.runfile.paths import HDF5_MAGIC, is_same_file
from labrc.runfile.quiet_file import EARLY_HEADER, QuietFile
from labrc.runfile.sample_datasets import SAMPLES_GROUP, SampleDatasets
from labrc.runfile.values import printable_text, to_json

FORMAT = 2
_JSON_FACTS = "json_attributes"  # the attribute that lists the attributes that hold JSON
_CHUNK_BYTES = (1 << 10, 1 << 20)
_COPY_ROWS = 1 << 16
# netCDF's mark for a dimension scale that has a length and no values.
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."


class DamagedFile(Refused):
    """The file cannot be read as HDF5, or lacks a part that every run file has."""


class NotARun(Refused):
    """The file is sound HDF5, and is not marked as a run."""


def looks_half_copied(path: Path) -> bool:
    """Whether an HDF5 file is shorter than its header says, or ends in the zeros with which a copy reserves room."""
    with path.open("rb") as file:
        header, size = file.read(48), file.seek(0, os.SEEK_END)
        file.seek(max(0, size - 4096))
        unfinished = size < max(48, int.from_bytes(header[40:], "little")) or not any(file.read())
    return header.startswith(HDF5_MAGIC) and unfinished


def _escape(name: str) -> str:
    """A user's text as one HDF5 name. A leading underscore is escaped, being reserved for the dimension scales."""
    return re.sub(r"[%/]|^[._]", lambda match: f"%{ord(match[0]):02X}", name)


def _group_path(table: str) -> str:
    folder, _, name = table.partition("/")
    return f"{folder}/{_escape(name)}" if name else folder


class Hdf5Writer:
    """Writes the HDF5 file of a run, a stretch at a time. Its methods raise OSError once a write has failed."""

    def __init__(self, path: Path) -> None:
        self._raw = QuietFile(path, "x+")
        self._file = h5py.File(self._raw, "w", rdcc_nbytes=0)
        self._raw.seek(0)
        self._raw.write(EARLY_HEADER)
        self._all = RunContents()  # the facts and the units, with no rows
        self._written_texts: dict[str, Any] = {}
        self._rows: dict[str, int] = {}
        self._columns: dict[str, dict[str, h5py.Dataset]] = {}
        self._samples = SampleDatasets(self._file, self._raw)
        self._lock = threading.RLock()  # long shots are written by one thread, and all else by another

    def absorb(
        self, stretch: RunContents, values_of: Callable[[Block], NDArray[Any]] | None = None, *, last: bool = False
    ) -> None:
        """Append the rows, samples and facts of the next stretch of the run. `values_of` reads its blocks.

        A column that begins in the `last` stretch is stored with no room to grow, which saves 3 kB.
        """
        for blocks in stretch.samples.values():
            for block in blocks:
                assert values_of
                values = None if self._samples.holds(block) else values_of(block)
                with self._checked():
                    self._samples.add(block, values)
        with self._checked():
            for name, table in stretch.tables.items():
                self._all.table(name).units.update(table.units)
                self._append(name, table, last)
                if table.units:  # so that a file that is cut short has the columns that have no value yet
                    self._file[_group_path(name)].attrs["columns"] = to_json(list(self._all.table(name).units))
            self._all.update(stretch.facts)
            self._write_facts({key: self._all.facts[key] for key in stretch.facts})
            self._file.flush()

    def place(self, block: Block, values: NDArray[Any]) -> int:
        """Write a block straight to where it belongs, and give that position. It must lie within one chunk."""
        with self._checked():
            return self._samples.place(block, values)

    def copy_samples(self, source: Hdf5Reader) -> None:
        """Take over all the samples of another file."""
        with self._checked(), source.opened() as file:
            if SAMPLES_GROUP in file:
                file.copy(SAMPLES_GROUP, self._file)

    def read_at(self, position: int, size: int) -> NDArray[np.uint8]:
        with self._lock:
            return read_from(self._raw, position, size)

    def kept_open(self) -> BinaryIO | None:
        """A second handle on the file, to read it after `close` even if it has been deleted.

        It is None if the journal has all the samples too, since the file is then not needed.
        """
        return os.fdopen(os.dup(self._raw.fileno()), "rb", buffering=0) if self._samples.has_placed else None

    def sync(self) -> None:
        """Make the samples that are in this file alone survive a power cut."""
        if self._samples.has_placed:
            os.fsync(self._raw.fileno())

    def finish(self, ending: Mapping[str, Any]) -> None:
        """Label the columns, write how the run ended, and put the file safely on disk."""
        with self._checked():
            for name in self._rows:
                self._label(name)
            self._all.update(ending)
            self._write_facts(self._all.facts)
            self._write_results()
            self._samples.finish()
            self._file.close()
        os.fsync(self._raw.fileno())

    def check(self) -> None:
        """Raise OSError if a write has failed, or another program has written to the file."""
        with self._lock:
            self._raw.check()
        if self._raw.failure:
            raise self._raw.failure

    def is_at(self, path: Path) -> bool:
        """Whether the file at `path` is still this one, so that nobody has moved or replaced it."""
        return is_same_file(self._raw.fileno(), path)

    def close(self) -> None:
        try:
            self._file.close()
        finally:
            self._raw.close()

    @contextmanager
    def _checked(self) -> Iterator[None]:
        with self._lock:
            self.check()  # HDF5 must not read what another program has put there
            try:
                yield
                self._raw.note_write()
            except Exception:
                if not self._raw.failure:  # otherwise HDF5 has only stumbled over the writes that were dropped
                    raise
        if self._raw.failure:
            raise self._raw.failure

    def _write_facts(self, facts: Mapping[str, Any]) -> None:
        def is_text_or_number(value: Any) -> bool:
            return isinstance(value, str | int | float) and not isinstance(value, bool)

        for key, value in facts.items():
            text = value if is_text_or_number(value) else to_json(value)
            if isinstance(text, str) and self._written_texts.get(key) == text:
                continue  # HDF5 would keep the room of the old text
            self._file.attrs[key] = printable_text(text) if isinstance(text, str) else text
            self._written_texts[key] = text
        if facts:
            self._file.attrs[_JSON_FACTS] = " ".join(
                key for key, value in self._all.facts.items() if not is_text_or_number(value)
            )

    def _write_results(self) -> None:
        """Write each result that is one number again, as a dataset with its unit, for those who read without labrc."""
        units = {result["name"]: result["unit"] for result in self._all.facts.get("declared_results", ())}
        group = self._file.create_group("results")
        for name, value in self._all.facts["results"].items():
            if isinstance(value, int | float) and abs(value) < 2**63:
                group[_escape(name)] = int(value) if isinstance(value, bool) else value
                group[_escape(name)].attrs["units"] = units.get(name, "")

    def _append(self, name: str, table: MemoryTable, last: bool) -> None:
        if name not in self._rows:
            self._file.create_group(_group_path(name))
            self._rows[name], self._columns[name] = 0, {}
        columns, start = self._columns[name], self._rows[name]
        stop = self._rows[name] = start + table.rows
        for column in {**columns, **dict.fromkeys(table.filled)} if table.rows else ():
            if column not in table.filled:
                columns[column].resize(stop, axis=0)
                continue
            values = table.read(column)
            if column not in columns:
                columns[column] = self._create(name, column, values, stop if last else None)
            elif (stored := columns[column].dtype) != values.dtype:
                columns[column] = self._widen(name, column, np.promote_types(stored, values.dtype))
                values = values.astype(columns[column].dtype)
            if columns[column].chunks:
                columns[column].resize(stop, axis=0)
            columns[column][start:stop] = values

    def _create(self, table: str, column: str, like: NDArray[Any], final_rows: int | None = None) -> h5py.Dataset:
        """Create a column's dataset: blank with `final_rows`, or else empty, to grow in chunks as large as `like`."""
        shape, text = like.shape[1:], like.dtype.kind == "O"
        chunk_rows = max(1, int(np.clip(like.nbytes, *_CHUNK_BYTES)) // (like.itemsize * int(np.prod(shape))))
        dataset = self._file[_group_path(table)].create_dataset(
            _escape(column),
            shape=(final_rows or 0, *shape),
            maxshape=None if final_rows else (None, *shape),
            chunks=None if final_rows else (chunk_rows, *shape),
            dtype=h5py.string_dtype() if text else like.dtype,
            fillvalue=None if text else np.array(blank_value(like.dtype), like.dtype),
        )
        dataset.attrs["units"] = self._all.table(table).units.get(column, "")
        dataset.attrs["long_name"] = column
        return dataset

    def _widen(self, table: str, column: str, dtype: np.dtype[Any]) -> h5py.Dataset:
        old = self._columns[table][column]
        if old.dtype == dtype:
            return old
        del self._file[_group_path(table)][_escape(column)]
        new = self._create(table, column, old[:_COPY_ROWS].astype(dtype))
        new.resize(len(old), axis=0)
        for start in range(0, len(old), _COPY_ROWS):
            new[start : start + _COPY_ROWS] = old[start : start + _COPY_ROWS].astype(dtype)
        return new

    def _label(self, table: str) -> None:
        """Give a table its dimension scales for xarray, and its NXdata attributes for viewers."""
        group, columns, rows = self._file[_group_path(table)], self._columns[table], self._rows[table]
        names = list({**self._all.table(table).units, **columns})
        for name in names:
            if name not in columns:
                columns[name] = self._create(table, name, np.empty(0))
                columns[name].resize(rows, axis=0)
        group.attrs["columns"] = to_json(names)
        if not names:
            return
        axis = "time" if table == "readings" else None
        if axis:
            columns[axis].make_scale(axis)
        scale = columns[axis] if axis else _bare_dimension(group, "_row", rows)
        for name in names:
            if name != axis:
                columns[name].dims[0].attach_scale(scale)
            if columns[name].ndim > 1:
                width = columns[name].shape[1]
                columns[name].dims[1].attach_scale(_bare_dimension(group, f"_{_escape(name)}_element", width))
        lines = [plot for plot in self._all.facts.get("plots", ()) if plot["kind"] == "Line"]
        views = [(line["x"], np.ravel(line["y"])[0]) for line in lines if f"tables/{line['table']}" == table]
        if axis and (read := [name for name in names if f"{name}_flag" in columns]):
            views = [(axis, read[0])]
            self._file.attrs.update(NX_class="NXentry", default=table)
        if views:
            group.attrs.update(NX_class="NXdata", axes=_escape(views[0][0]), signal=_escape(str(views[0][1])))


def _bare_dimension(group: h5py.Group, name: str, length: int) -> h5py.Dataset:
    scale = group.create_dataset(name, shape=(length,), dtype="f4")  # never written, so it takes no space
    scale.make_scale(f"{_BARE_DIMENSION}{length:10}")
    return scale


class StoredTable:
    """One table of a finished file, read on demand."""

    def __init__(self, source: Hdf5Reader, group: h5py.Group) -> None:
        self._source, self._path = source, group.name
        stored = [unquote(name) for name in group if not name.startswith("_")]
        declared = json.loads(group.attrs["columns"]) if "columns" in group.attrs else []
        self.names: list[str] = list(dict.fromkeys([*declared, *stored]))
        # Only a file that was cut short may lack a column: one that had no value yet.
        present = stored if group.file.attrs["status"] == "running" else self.names
        columns = {name: group[_escape(name)] for name in present}
        self.units = {name: columns[name].attrs["units"] if name in columns else "" for name in self.names}
        self.rows = min(map(len, columns.values()), default=0)
        self._present = set(present)

    def read(self, name: str, rows: slice = slice(None)) -> NDArray[Any]:
        if name not in self._present:
            return np.full(len(range(self.rows)[rows]), np.nan)
        with self._source.opened() as file:
            column = file[self._path][_escape(name)]
            return (column.asstr() if column.dtype.kind == "O" else column)[slice(*rows.indices(self.rows))]


class Hdf5Reader:
    """Reads the HDF5 file of a run that has ended. The file is open only during a read, and is never locked."""

    def __init__(self, path: Path, data: bytes | None = None) -> None:
        self.path, self._data = path.absolute(), data  # a notebook may change its folder before the next read
        self._file: h5py.File | None = None
        with self.opened() as file:
            version = file.attrs.get("labrc_format")
            if not isinstance(version, int | np.integer):
                raise NotARun(f"{path} is an HDF5 file, but not a labrc run. Open it with the program that wrote it.")
            if version > FORMAT:
                raise Refused(f"{path} has run-file format {version}, and this labrc reads up to {FORMAT}. Upgrade it.")
            encoded = file.attrs[_JSON_FACTS].split()
            self.facts: dict[str, Any] = {
                key: json.loads(value) if key in encoded else value.item() if isinstance(value, np.generic) else value
                for key, value in file.attrs.items()
            }
            groups = {name: file[name] for name in file if name not in ("results", "tables", "files", SAMPLES_GROUP)}
            for folder in ("tables", "files"):
                groups |= {f"{folder}/{unquote(name)}": group for name, group in file.get(folder, {}).items()}
            self.tables = {
                name: StoredTable(self, group) for name, group in groups.items() if isinstance(group, h5py.Group)
            }

    def is_readable(self) -> bool:
        """Whether every column can be read to its end, which a copy that is under way may not allow."""
        try:
            with self.opened():
                for table in self.tables.values():
                    for name in table.names:
                        table.read(name, slice(-1, None))
        except DamagedFile:
            return False
        return True

    @contextmanager
    def opened(self) -> Iterator[h5py.File]:
        """Keep the file open for the `with` block, which may be nested. An error in reading it becomes a refusal."""
        if self._file:
            yield self._file
            return
        try:
            # Through a Python file, so that HDF5 neither locks it nor minds that xarray has it open too.
            raw = self.path.open("rb", buffering=0) if self._data is None else io.BytesIO(self._data)
            with raw, h5py.File(raw, "r") as self._file:
                yield self._file
        except PermissionError as error:
            raise Refused(f"Cannot read {self.path}: {error.strerror}. Ask its owner for access.") from error
        except Refused:
            raise
        except (OSError, KeyError, RuntimeError, ValueError, OverflowError) as error:
            raise DamagedFile(
                f"{self.path} is damaged or is not a run file ({error}). If the run was cut short, put its "
                ".journal file beside it and open it again. If another program wrote it, use `labrc import`."
            ) from error
        finally:
            self._file = None
