"""Files of named arrays: MATLAB's .mat, and NumPy's .npz and .npy. A vector is a column, and a matrix is several."""

from __future__ import annotations

import io
import json
import math
import zipfile
from collections import Counter
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from labrc.common.input_files import MAX_BYTES
from labrc.errors import Refused
from labrc.files.tables.contained import unpack
from labrc.files.tables.form import TableSource
from labrc.files.tables.sheet import Sheet, distinct_names, padded
from labrc.files.tables.units import split_heading
from labrc.runfile.values import printable_text

_Arrays = dict[str, NDArray[Any] | None]  # None for one that holds neither numbers nor text
_MAT_REMEDY = "In MATLAB, save a table as table2struct(T, 'ToScalar', true), and a string as char."
_MOST_CHANNELS = 32  # a wide matrix with up to so many rows has a row for each channel


def read_mat(data: bytes, source: TableSource) -> Sheet:
    """Read a MAT file of any version."""
    unpacked = unpack("labrc.files.tables.mat_variables", data, source, "MAT file")
    names, *arrays = _load_npz(unpacked, source).values()
    return _as_sheet(dict(zip(json.loads(str(names)), arrays, strict=True)), source, "MATLAB", _MAT_REMEDY)


def read_numpy(data: bytes, source: TableSource) -> Sheet:
    """Read an .npz or .npy file. An array of Python objects is a pickle, and is never unpacked."""
    try:
        if data.startswith(npy.MAGIC_PREFIX):
            arrays = {"array": _load_npy(io.BytesIO(data), source, Counter())}
        else:
            arrays = _load_npz(data, source)
    except Refused:
        raise
    except Exception as error:  # zipfile, zlib and numpy's parser of the header raise many kinds
        raise source.refusal(f"this NumPy file is damaged ({str(error)[:200]}). Save it again.") from error
    remedy = "Python objects are stored as a pickle, which could run code. Save arrays of numbers."
    return _as_sheet(arrays, source, "NumPy", remedy)


def _load_npz(data: bytes, source: TableSource) -> _Arrays:
    arrays, totals = {}, Counter[str]()
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for name in (name for name in archive.namelist() if name.endswith(".npy")):
            with archive.open(name) as file:
                arrays[name.removesuffix(".npy")] = _load_npy(file, source, totals)
    return arrays


def _load_npy(file: IO[bytes], source: TableSource, totals: Counter[str]) -> NDArray[Any] | None:
    """Read one .npy array, or return None if it holds Python objects.

    Its size is added to `totals` and checked from its header, before any of it is read.
    """
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        return None
    totals.update(cells=math.prod(shape), bytes=math.prod(shape) * dtype.itemsize)
    source.check_size(max(shape, default=1), 1, totals["cells"])
    if totals["bytes"] > MAX_BYTES:
        raise source.refusal(f"it unpacks to more than the limit of {MAX_BYTES / 1e9:g} GB. Split it.")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _as_sheet(given: _Arrays, source: TableSource, kind: str, remedy: str) -> Sheet:
    """Arrange named arrays as the columns of one sheet. Small arrays that are not data become its notes."""
    arrays, left_out = _plain_arrays(given)
    stated = _take_units(arrays)
    data = {name: values for name, values in arrays.items() if not name.startswith(("facts.", "figures."))}
    # Beside longer arrays, a single value is a setting. With none, the single values are a table of one row.
    data = {name: values for name, values in data.items() if values.ndim and values.size} or {
        name: values.reshape(1) for name, values in data.items() if values.size == 1
    }
    problem = f"{', '.join(left_out[:10])} cannot be made into columns, which need one or two dimensions. {remedy}"
    if not any(values.dtype.kind != "U" for values in data.values()):
        raise source.refusal(f"it has no array of numbers. {problem if left_out else 'Check what was saved.'}")
    remarks = [f"Left out: {problem}"] * bool(left_out)
    lengths = {len(values) for values in data.values() if values.ndim == 1}
    for name, values in data.items():
        if values.ndim == 2 and _has_a_row_for_each_channel(values.shape, lengths):
            data[name] = values.T
            remarks.append(f"Each of the {len(values):,} rows of {name!r} is taken as a column.")
    rows = max(map(len, data.values()))
    source.check_size(rows, sum(values.size // len(values) for values in data.values()))
    if len(set(map(len, data.values()))) > 1:
        remarks.append(f"The arrays differ in length, and the shorter ones are filled up to {rows:,} with empty cells.")
    struct = next(iter(data)).partition(".")[0] + "."
    shared = struct if all(name.startswith(struct) for name in data) else ""
    names, columns, units = list[str](), [], []
    for name, values in data.items():
        label, unit = split_heading(name.removeprefix(shared))
        parts = {label: values} if values.ndim == 1 else {f"{label}_{i}": part for i, part in enumerate(values.T)}
        names += map(printable_text, parts)
        columns += [padded(_as_column(part), rows) for part in parts.values()]
        units += [printable_text(stated.get(name, unit))] * len(parts)
    names = distinct_names(names)
    others = {name: values for name, values in arrays.items() if name not in data and values.size <= 100}
    notes = [printable_text(f"{name} = {values.tolist()}")[:10_000] for name, values in others.items()]
    named = dict(zip(names, columns, strict=True))
    return Sheet(source, named, dict(zip(names, units, strict=True)), kind=kind, notes=notes, remarks=remarks)


def _plain_arrays(given: _Arrays) -> tuple[dict[str, NDArray[Any]], list[str]]:
    """The arrays of numbers or text with up to two dimensions, and the names of the others."""
    arrays, left_out = {}, []
    for name, whole in given.items():
        fields = whole.dtype.names if whole is not None else None
        parts = {f"{name}.{field}": whole[field] for field in fields} if whole is not None and fields else {name: whole}
        for label, values in parts.items():
            if values is None or values.dtype.kind not in "biufcSUMm" or values.squeeze().ndim > 2:
                left_out.append(printable_text(label))
            elif values.dtype.kind == "S":
                arrays[label] = np.strings.decode(values.squeeze(), errors="replace")
            else:
                arrays[label] = values.squeeze()
    return arrays, left_out


def _take_units(arrays: dict[str, NDArray[Any]]) -> dict[str, str]:
    """Remove the texts that state units from `arrays`, and return the unit of each array that has one.

    The unit of the array `x` may be a text that is called `units.x`, `x_unit` or `x_units`.
    """
    units = {}
    for name in list(arrays):
        struct, dot, field = name.rpartition(".")
        for key in (f"{struct}{dot}units.{field}", f"{name}_unit", f"{name}_units"):
            if key in arrays and arrays[key].dtype.kind == "U" and not arrays[key].ndim:
                units[name] = str(arrays.pop(key))
    return units


def _has_a_row_for_each_channel(shape: tuple[int, ...], lengths: set[int]) -> bool:
    """Whether a matrix has to be transposed, so that each channel becomes a column.

    The `lengths` of the vectors beside it show which way it lies. Failing that, only a very wide one is turned.
    """
    if shared := lengths.intersection(shape):
        return shape[0] != max(shared)
    return shape[0] <= _MOST_CHANNELS < shape[1]


def _as_column(values: NDArray[Any]) -> NDArray[Any]:
    kind = values.dtype.kind
    if kind in "UM":
        return np.array([printable_text(text) for text in values.astype(str).tolist()], object)
    if kind == "m":
        return np.asarray(values / np.timedelta64(1, "s"))
    whole = kind in "biu" and int(values.max()) < 2**63
    return values.astype(np.int64 if whole else np.complex128 if kind == "c" else np.float64)
