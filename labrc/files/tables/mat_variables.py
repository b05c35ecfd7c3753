"""The program that turns a MAT file into plain named arrays. `named_arrays` runs it in a process of its own."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.errors import Refused
from labrc.files.tables.contained import serve
from labrc.files.tables.form import MAX_COLUMNS, check_size

_LEFT_OUT = np.empty((1, 1, 1), "V1")  # stands for a value that is neither numbers nor text
_DEEPEST = 20


def variables_as_npz(data: bytes) -> bytes:
    """An .npz file with the names, as JSON, and then each array. A struct's field is named STRUCT.FIELD."""
    variables = _from_hdf5(data) if data[512:516] == b"\x89HDF" else _from_older(data)
    names: list[str] = []
    arrays: list[NDArray[Any]] = []
    for name, values in (pair for item in variables.items() for pair in _flat(*item)):
        names.append(name)
        arrays.append(values)
        if len(names) > 10 * MAX_COLUMNS:
            raise Refused(f"it has more than {10 * MAX_COLUMNS:,} arrays. Save only those that hold the data.")
    np.savez(file := io.BytesIO(), np.array(json.dumps(names)), *arrays)
    return file.getvalue()


def _flat(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield the plain arrays within a MATLAB value, each with its whole name.

    A struct is given as a dict. A cell array and an array of structs are given as lists.
    """
    if isinstance(value, dict):
        for field, inner in value.items():
            yield from _flat(f"{name}.{field}", inner)
    elif not isinstance(value, list):
        yield name, np.asarray(value)
    elif all(isinstance(item, str) for item in value):
        yield name, np.array(value, str)
    elif all(isinstance(item, np.ndarray) and item.size == 1 and item.dtype.kind in "biufc" for item in value):
        yield name, np.array([item.item() for item in value])
    elif all(isinstance(item, dict) and item.keys() == value[0].keys() for item in value):
        yield from _flat(name, {field: [item[field] for item in value] for field in value[0]})
    elif len(value) == 1:
        yield from _flat(name, value[0])
    else:
        for index, item in enumerate(value):
            yield from _flat(f"{name}_{index}", item)


def _from_older(data: bytes) -> dict[str, Any]:
    """The variables of a MAT file from before version 7.3, which SciPy reads."""
    from scipy.io import matlab

    def plain(value: Any) -> Any:
        if type(value) is not np.ndarray:  # an object such as a table, a function or a sparse matrix
            return _LEFT_OUT
        if value.dtype.names:
            structs = [{field: plain(item[field]) for field in value.dtype.names} for item in value.ravel("F")]
            return structs[0] if len(structs) == 1 else structs
        if value.dtype.kind == "O":
            return [plain(item) for item in value.ravel("F")]
        return "".join(value.ravel()) if value.dtype.kind == "U" and value.size <= 1 else value

    variables = matlab.loadmat(io.BytesIO(data))
    return {name: plain(value) for name, value in variables.items() if not name.startswith("__")}


def _from_hdf5(data: bytes) -> dict[str, Any]:
    """The variables of a MAT file of version 7.3, which is HDF5 with the axes of each array in reverse order."""
    import h5py

    count = 0

    def members(group: h5py.Group, depth: int) -> dict[str, Any]:
        order = [name.tobytes().decode() for name in group.attrs.get("MATLAB_fields", ())]
        names = [name for name in dict.fromkeys([*order, *group]) if not name.startswith("#")]
        # A link may lead into any other file on this computer.
        return {n: plain(group[n], depth) for n in names if isinstance(group.get(n, getlink=True), h5py.HardLink)}

    def plain(node: Any, depth: int) -> Any:
        nonlocal count
        kind = node.attrs.get("MATLAB_class", b"")
        kind = kind.decode() if isinstance(kind, bytes) else kind
        if depth > _DEEPEST or "MATLAB_object_decode" in node.attrs or "MATLAB_sparse" in node.attrs:
            return _LEFT_OUT
        if isinstance(node, h5py.Group):
            return members(node, depth + 1)
        if node.external or node.is_virtual:
            return _LEFT_OUT
        if node.attrs.get("MATLAB_empty"):
            return "" if kind == "char" else np.empty(0)
        check_size(max(node.shape, default=1), 1, count := count + node.size)
        values = np.asarray(node[()]).T
        if h5py.check_ref_dtype(node.dtype):
            return [plain(node.file[reference], depth + 1) for reference in values.ravel("F")]
        if kind == "char":
            lines = [row.astype("<u2").tobytes().decode("utf-16-le", "replace") for row in np.atleast_2d(values)]
            return lines[0] if len(lines) == 1 else lines
        if values.dtype.names == ("real", "imag"):
            return values["real"] + 1j * values["imag"]
        return values if values.dtype.kind in "biuf" else _LEFT_OUT

    with h5py.File(io.BytesIO(data), "r") as file:
        return members(file, 0)


if __name__ == "__main__":
    serve(variables_as_npz)
