"""MATLAB's MAT files. SciPy writes the usual version 7 from memory. A long run is streamed into version 7.3."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from labrc.files.exporting.contents import ExportContents, unique_names
from labrc.runfile.columns import Columns
from labrc.runfile.values import EXACT_INTEGERS

MOST_IN_MEMORY = 8_000_000  # cells
_BLOCK_CELLS = 500_000
_NAME_CHARACTERS = 63
_KEYWORDS = {"break", "case", "catch", "classdef", "continue", "else", "elseif", "end", "for", "function", "global"}
_KEYWORDS |= {"if", "otherwise", "parfor", "persistent", "return", "spmd", "switch", "try", "while"}
_HEADER = b"MATLAB 7.3 MAT-file, Platform: labrc, HDF5 schema 1.00 .".ljust(116) + bytes(8) + b"\0\2IM"
_CLASSES = {"float64": "double", "complex128": "double", "bool": "logical"}


@dataclass(frozen=True)
class _Column:
    """A column of a table as a matrix that has a row for each of its rows, and that is read in blocks."""

    table: Columns
    name: str

    @property
    def shape(self) -> tuple[int, int]:
        return self.table.rows, math.prod(self.table.read(self.name, 0, 1).shape[1:])

    def blocks(self) -> Iterable[tuple[slice, NDArray[Any]]]:
        rows, width = self.shape
        step = max(1, _BLOCK_CELLS // max(1, width))
        for start in range(0, rows, step):
            values = self.table.read(self.name, start, start + step)
            yield slice(start, start + len(values)), values.reshape(len(values), width)

    def dtype(self) -> np.dtype[Any]:
        """The type in which the column is written.

        MATLAB rounds every calculation with integers, so they become doubles wherever that loses nothing.
        """
        own = self.table.read(self.name, 0, 1).dtype
        if own.kind in "iu" and own.itemsize == 8:
            sizes = (max(int(block.max(initial=0)), -int(block.min(initial=0))) for _, block in self.blocks())
            return own if any(size > EXACT_INTEGERS for size in sizes) else np.dtype(float)
        return np.dtype({"b": bool, "c": complex, "O": object, "U": object}.get(own.kind, float))

    def whole(self) -> NDArray[Any]:
        return self.table[self.name].reshape(self.shape).astype(self.dtype(), copy=False)


def write_mat(path: Path, contents: ExportContents) -> list[str]:
    """Write one table as a variable for each column, or a whole run as a struct for each table. It gives remarks."""
    others = {"facts": _fact(contents.facts)} | {name.replace(" ", "_"): text for name, text in contents.texts.items()}
    if contents.figures:
        from matplotlib.image import imread

        pictures = {name: (255 * imread(png)[..., :3]).round().astype("u1") for name, png in contents.figures.items()}
        others["figures"] = _struct(pictures)
    if contents.is_whole_run:
        variables = _struct({name: _table(table) for name, table in contents.tables.items()}, others) | others
    else:
        variables = _table(next(iter(contents.tables.values())), others) | others
    cells = sum(math.prod(_Column(table, name).shape) for table in contents.tables.values() for name in table)
    if cells <= MOST_IN_MEMORY:
        from scipy.io import savemat

        with path.open("wb") as file:
            savemat(file, _in_memory(variables), long_field_names=True, oned_as="column")
        return []
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            _store(file, name, value)
    with path.open("r+b") as file:
        file.write(_HEADER)
    return ["It is a MAT file of version 7.3, because of its size. MATLAB loads it as usual; in Python, use h5py."]


def _struct(fields: Mapping[str, Any], taken: Iterable[str] = ()) -> dict[str, Any]:
    """The fields under names that MATLAB allows."""
    names = [re.sub(r"\W+", "_", str(name), flags=re.A).strip("_") for name in fields]
    names = [name if name[:1].isalpha() and name not in _KEYWORDS else f"x{name}" for name in names]
    # MATLAB tells V from v, so only names that are the same need a number.
    distinct = len({*names, *taken}) == len([*names, *taken]) and all(len(n) <= _NAME_CHARACTERS for n in names)
    return dict(zip(names if distinct else unique_names(names, _NAME_CHARACTERS, taken), fields.values(), strict=True))


def _table(table: Columns, taken: Iterable[str] = ()) -> dict[str, Any]:
    """A table as a struct: its columns, their `units`, and the `headings` of those whose names had to change."""
    columns = _struct({name: _Column(table, name) for name in table}, ("units", "headings", *taken))
    units = {field: table.units.get(column.name, "") for field, column in columns.items()}
    headings = {field: column.name for field, column in columns.items() if field != column.name}
    return columns | {"units": units} | ({"headings": headings} if headings else {})


def _fact(value: Any) -> Any:
    """A JSON value as a struct, text, or numbers. A list of anything but numbers stays JSON, for `jsondecode`."""
    if isinstance(value, Mapping):
        return _struct({name: _fact(inner) for name, inner in value.items()}) or np.empty((0, 0))
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return np.array([[value]])
    items = [] if value is None else value if isinstance(value, list | tuple) else [value]
    if all(isinstance(item, float) or (isinstance(item, int) and abs(item) <= EXACT_INTEGERS) for item in items):
        return np.array(items, float).reshape(min(1, len(items)), len(items))
    return json.dumps(value, ensure_ascii=False)


def _in_memory(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _in_memory(inner) for name, inner in value.items()}
    return value.whole() if isinstance(value, _Column) else value


def _store(group: h5py.Group, name: str, value: Any) -> Any:
    """Write one value as version 7.3 has it: with its class as an attribute, and its axes in reverse order."""
    if isinstance(value, dict):
        node, kind = group.create_group(name), "struct"
        fields = np.empty(len(value), h5py.vlen_dtype(np.dtype("S1")))
        for place, (field, inner) in enumerate(value.items()):
            fields[place] = np.frombuffer(field.encode(), "S1")
            _store(node, field, inner)
        if 0 < len(fields) < 4000:  # the list only gives the fields' order, and an attribute holds 64 kB
            node.attrs["MATLAB_fields"] = fields
    elif isinstance(value, str):
        node, kind = _dataset(group, name, np.frombuffer(value.encode("utf-16-le", "replace"), "<u2")[None]), "char"
    elif isinstance(value, _Column) and 0 not in value.shape:
        node, kind = _store_column(group, name, value)
    else:
        values = value.whole() if isinstance(value, _Column) else value
        node, kind = _dataset(group, name, values), _class_of(values.dtype)
    node.attrs["MATLAB_class"] = np.bytes_(kind)
    if kind in ("logical", "char") and "MATLAB_empty" not in node.attrs:
        node.attrs["MATLAB_int_decode"] = np.int32(1 if kind == "logical" else 2)
    return node


def _class_of(dtype: np.dtype[Any]) -> str:
    return "cell" if dtype.kind == "O" else _CLASSES.get(dtype.name, dtype.name)


def _as_stored(values: NDArray[Any]) -> NDArray[Any]:
    values = np.ascontiguousarray(values.T)
    stored = {"b": np.dtype("u1"), "c": np.dtype([("real", "f8"), ("imag", "f8")])}
    return values.view(stored.get(values.dtype.kind, values.dtype))


def _dataset(group: h5py.Group, name: str, values: NDArray[Any]) -> h5py.Dataset:
    if values.size:
        return group.create_dataset(name, data=_as_stored(values))
    dataset = group.create_dataset(name, data=np.zeros(2, "u8"))  # an empty array is stored as its shape
    dataset.attrs["MATLAB_empty"] = np.uint8(1)
    return dataset


def _store_column(group: h5py.Group, name: str, column: _Column) -> tuple[h5py.Dataset, str]:
    dtype = column.dtype()
    stored = h5py.ref_dtype if dtype.kind == "O" else _as_stored(np.empty((1, 1), dtype)).dtype
    dataset = group.create_dataset(name, column.shape[::-1], stored)
    for rows, block in column.blocks():
        if dtype.kind == "O":  # each cell points to its text, and equal ones to the same
            texts = group.file.require_group("#refs#")
            places = {text: _store(texts, f"t{len(texts)}", text).ref for text in dict.fromkeys(block.flat)}
            dataset[:, rows] = np.array([[places[text] for text in part] for part in block.T], stored)
        else:
            dataset[:, rows] = _as_stored(block.astype(dtype, copy=False))
    return dataset, _class_of(dtype)
