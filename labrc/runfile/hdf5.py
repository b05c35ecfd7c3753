"""The HDF5 form of a run: a group for each table, a dataset for each column, and the facts as root attributes."""

from __future__ import annotations

import io
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import h5py
import numpy as np
from numpy.typing import NDArray

from labrc.errors import Refused
from labrc.runfile.contents import Contents, MemoryTable, blank
from labrc.runfile.values import printable, to_json

FORMAT = 1
_JSON_FACTS = "json_attributes"  # the attribute that lists the attributes that hold JSON
_CHUNK_BYTES = (1 << 10, 1 << 20)
_COPY_ROWS = 1 << 16
# netCDF's mark for a dimension scale that has a length and no values.
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."


def _escape(name: str) -> str:
    """A user's text as one HDF5 name. A leading underscore is kept for the dimension scales."""
    return re.sub(r"[%/]|^[._]", lambda match: f"%{ord(match[0]):02X}", name)


def _group_path(table: str) -> str:
    folder, _, name = table.partition("/")
    return f"{folder}/{_escape(name)}" if name else folder


class _QuietFile(io.FileIO):
    """Keeps the first write error and drops later writes. HDF5 crashes the process at exit if it sees one."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        try:
            while len(rest) and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return 0 if self.failure else super().truncate(size)
        except OSError as error:
            self.failure = error
            return 0


class Hdf5Writer:
    """Grows a new file from stretches of a run. Its methods raise OSError once a write has failed."""

    def __init__(self, path: Path) -> None:
        self._raw = _QuietFile(path, "x+")
        self._file = h5py.File(self._raw, "w", rdcc_nbytes=0)
        self._all = Contents()  # the facts and the units, with no rows
        self._rows: dict[str, int] = {}
        self._columns: dict[str, dict[str, h5py.Dataset]] = {}

    def absorb(self, stretch: Contents) -> None:
        with self._checked():
            for name, table in stretch.tables.items():
                self._all.table(name).units.update(table.units)
                self._append(name, table)
            self._all.update(stretch.facts)
            self._write_facts({key: self._all.facts[key] for key in stretch.facts})
            self._file.flush()

    def finish(self, ending: Mapping[str, Any]) -> None:
        """Label the columns, write how the run ended, and put the file safely on disk."""
        with self._checked():
            for name in self._rows:
                self._label(name)
            self._all.update(ending)
            self._write_facts(self._all.facts)
            self._write_results()
            self._file.close()
        os.fsync(self._raw.fileno())

    def is_at(self, path: Path) -> bool:
        """Whether nobody has moved or replaced the file."""
        return path.exists() and os.path.samestat(os.fstat(self._raw.fileno()), path.stat())

    def close(self) -> None:
        try:
            self._file.close()
        finally:
            self._raw.close()

    @contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            if not self._raw.failure:  # otherwise HDF5 has only stumbled over the writes that were dropped
                raise
        if self._raw.failure:
            raise self._raw.failure

    def _write_facts(self, facts: Mapping[str, Any]) -> None:
        def plain(value: Any) -> bool:
            return isinstance(value, str | int | float) and not isinstance(value, bool)

        for key, value in facts.items():
            text = value if plain(value) else to_json(value)
            self._file.attrs[key] = printable(text) if isinstance(text, str) else text
        if facts:
            self._file.attrs[_JSON_FACTS] = " ".join(key for key, value in self._all.facts.items() if not plain(value))

    def _write_results(self) -> None:
        """Results that are one number, again as datasets with units, for those who read without labrc."""
        units = {result["name"]: result["unit"] for result in self._all.facts.get("declared_results", ())}
        group = self._file.create_group("results")
        for name, value in self._all.facts["results"].items():
            if isinstance(value, int | float) and abs(value) < 2**63:
                group[_escape(name)] = int(value) if isinstance(value, bool) else value
                group[_escape(name)].attrs["units"] = units.get(name, "")

    def _append(self, name: str, table: MemoryTable) -> None:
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
                columns[column] = self._create(name, column, values)
            elif (stored := columns[column].dtype) != values.dtype:
                columns[column] = self._widen(name, column, np.promote_types(stored, values.dtype))
                values = values.astype(columns[column].dtype)
            columns[column].resize(stop, axis=0)
            columns[column][start:stop] = values

    def _create(self, table: str, column: str, like: NDArray[Any]) -> h5py.Dataset:
        """An empty column. Its chunks are as large as its first stretch, so that a short run makes a small file."""
        shape, text = like.shape[1:], like.dtype.kind == "O"
        chunk_bytes = np.clip(like.nbytes, *_CHUNK_BYTES)
        dataset = self._file[_group_path(table)].create_dataset(
            _escape(column),
            shape=(0, *shape),
            maxshape=(None, *shape),
            chunks=(max(1, int(chunk_bytes) // (like.itemsize * int(np.prod(shape)))), *shape),
            dtype=h5py.string_dtype() if text else like.dtype,
            fillvalue=None if text else np.array(blank(like.dtype), like.dtype),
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
        """Dimension scales for xarray, and NXdata attributes for viewers."""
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
        self.names: list[str] = json.loads(group.attrs["columns"]) if "columns" in group.attrs else stored
        columns = [group[_escape(name)] for name in self.names]
        self.units = {name: column.attrs["units"] for name, column in zip(self.names, columns, strict=True)}
        self.rows = min(map(len, columns), default=0)

    def read(self, name: str, rows: slice = slice(None)) -> NDArray[Any]:
        with self._source.opened() as file:
            column = file[self._path][_escape(name)]
            return (column.asstr() if column.dtype.kind == "O" else column)[slice(*rows.indices(self.rows))]


class Hdf5Reader:
    """A finished file. It is open only while it is being read, and takes no lock."""

    def __init__(self, path: Path, data: bytes | None = None) -> None:
        self.path, self._data = path.absolute(), data  # a notebook may change its folder before the next read
        self._file: h5py.File | None = None
        with self.opened() as file:
            version = file.attrs.get("labrc_format")
            if version is None:
                raise Refused(f"{path} is an HDF5 file, but not a labrc run. Open it with the program that wrote it.")
            if version > FORMAT:
                raise Refused(f"{path} has run-file format {version}, and this labrc reads up to {FORMAT}. Upgrade it.")
            encoded = file.attrs[_JSON_FACTS].split()
            self.facts: dict[str, Any] = {
                key: json.loads(value) if key in encoded else value.item() if isinstance(value, np.generic) else value
                for key, value in file.attrs.items()
            }
            groups = {name: file[name] for name in file if name not in ("results", "tables", "files")}
            for folder in ("tables", "files"):
                groups |= {f"{folder}/{unquote(name)}": group for name, group in file.get(folder, {}).items()}
            self.tables = {
                name: StoredTable(self, group) for name, group in groups.items() if isinstance(group, h5py.Group)
            }

    @contextmanager
    def opened(self) -> Iterator[h5py.File]:
        if self._file:
            yield self._file
            return
        try:
            # Through a Python file, so that HDF5 neither locks it nor minds that xarray has it open too.
            raw = self.path.open("rb", buffering=0) if self._data is None else io.BytesIO(self._data)
            with raw, h5py.File(raw, "r") as self._file:
                yield self._file
        except (OSError, KeyError, RuntimeError, json.JSONDecodeError, UnicodeDecodeError) as error:
            raise Refused(
                f"{self.path} is damaged or is not a run file ({error}). If the run was cut short, put its "
                ".journal file beside it and open it again. If another program wrote it, use `labrc import`."
            ) from error
        finally:
            self._file = None
