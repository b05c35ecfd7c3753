"""CSV that a spreadsheet and pandas both read rightly: units in the header, every digit, and no formulas."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from labrc.errors import Refused
from labrc.files.tables.units import with_unit
from labrc.runfile.paths import check_data_path
from labrc.runfile.run import Columns

_BLOCK_CELLS = 500_000
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", "")
_PART_OF_A_NUMBER = re.compile(r"\.(?!7z)\d.*")  # as in gate_0.5V
_FORMULA = r"^([\t\r]|\s*[=+\-@])"  # what makes a spreadsheet evaluate a cell, quoted or not


def write_csv(
    out: str | Path, table: Mapping[str, Any], units: Mapping[str, str] | None = None, *, decimal_comma: bool = False
) -> None:
    """Write a table of a run, or equally long columns with their `units`, to a new file. A .tsv file gets tabs."""
    path = check_data_path(out)
    suffix = path.suffix.casefold()
    if suffix not in _TEXT_SUFFIXES and not _PART_OF_A_NUMBER.fullmatch(suffix):
        raise Refused(
            f"The name {path.name} promises another format than CSV. End it in .csv, which Excel, MATLAB and Origin "
            "all open. `labrc export` also writes .xlsx and .mat."
        )
    try:
        file = path.open("wb" if path.exists() and not path.is_file() else "xb")  # a pipe or a device is there already
    except OSError as error:
        raise Refused(f"Cannot write {path}: {error.strerror}. Choose another folder.") from error
    try:
        with file:
            file.writelines(csv_blocks(table, units, decimal_comma=decimal_comma, tabs=suffix == ".tsv"))
    except BaseException:
        if path.is_file():  # half a table would pass for a whole one
            path.unlink()
        raise


def csv_blocks(
    table: Mapping[str, Any], units: Mapping[str, str] | None = None, *, decimal_comma: bool = False, tabs: bool = False
) -> Iterator[bytes]:
    """The file, a few megabytes at a time. With `decimal_comma`, semicolons separate the cells, unless `tabs` do."""
    if isinstance(table, Columns):
        rows, units = table.rows, units or table.units
    else:
        table = {name: np.asarray(values) for name, values in table.items()}
        rows = max(map(len, table.values()), default=0)
    separator = "\t" if tabs else ";" if decimal_comma else ","
    first = list(flat_columns(table, 0, 1))
    names = [with_unit(label, (units or {}).get(name, "")) for name, label, _ in first]
    header = separator.join(_heading(name, separator) for name in names) + "\r\n"
    # Excel takes a file for UTF-8 only if it has a byte-order mark, and plain numbers are better off without one.
    plain = header.isascii() and all(values.dtype.kind in "biuf" for _, _, values in first)
    yield header.encode("utf-8" if plain else "utf-8-sig")
    step = max(1, _BLOCK_CELLS // max(1, len(first)))
    for start in range(0, rows, step):
        cells = [_cells(values, decimal_comma) for _, _, values in flat_columns(table, start, start + step)]
        empty = '""' if len(cells) == 1 else ""  # readers skip a line with nothing on it
        lines = pc.binary_join_element_wise(*(column.fill_null(empty) for column in cells), separator)
        yield ("\r\n".join(lines.to_pylist()) + "\r\n").encode()


def flat_columns(table: Mapping[str, Any], start: int, stop: int) -> Iterator[tuple[str, str, NDArray[Any]]]:
    """Some rows as (column, heading, values). A vector becomes x_0, x_1 and so on; a complex number, two columns."""
    for name in table:
        values = table.read(name, start, stop) if isinstance(table, Columns) else table[name][start:stop]
        parts = {name: values} if values.ndim == 1 else {f"{name}_{i}": part for i, part in enumerate(values.T)}
        for label, part in parts.items():
            if part.dtype.kind == "c":
                yield name, f"{label}_real", part.real
                yield name, f"{label}_imag", part.imag
            else:
                yield name, label, part


def _heading(name: str, separator: str) -> str:
    quoted = _quoted(pa.array([name]))[0].as_py()
    return name if quoted[1:-1] == name and not set(name) & set(f"{separator},;\t\r\n") else quoted


def _quoted(texts: pa.Array) -> pa.Array:
    harmless = pc.replace_substring_regex(texts, _FORMULA, r"'\1", max_replacements=1)
    return pc.binary_join_element_wise('"', pc.replace_substring(harmless, '"', '""'), '"', "")


def _cells(values: NDArray[Any], decimal_comma: bool) -> pa.Array:
    """A column as text, null where it has no value."""
    if values.dtype.kind not in "biuf":
        return _quoted(pa.array([None if value is None else str(value) for value in values.tolist()], pa.string()))
    if values.dtype.kind != "f":
        return pa.array(values.astype(np.uint8) if values.dtype.kind == "b" else values).cast(pa.string())
    cells = pa.array(values.astype(np.float64), mask=np.isnan(values)).cast(pa.string())
    return pc.replace_substring(cells, ".", ",") if decimal_comma else cells
