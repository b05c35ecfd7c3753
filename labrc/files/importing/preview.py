"""A look at a file before it is imported, with a guess at what its columns mean."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from labrc.common.input_files import InputFiles
from labrc.files.importing.roles import time_columns
from labrc.files.tables.form import TableFormat, TableSource
from labrc.files.tables.reader import tables_in
from labrc.files.tables.sheet import Sheet
from labrc.files.tables.units import si_scale, unit_by_name


@dataclass(frozen=True)
class ImportPreview:
    """What a file would be imported as, for the user to look at first.

    sheet:  the file's first table, or the first that the format chooses.
    sheets: the names of those that would be imported, if it is a workbook.
    roles:  "time", "drive" or "read", for the columns whose meaning is plain.
    units:  the file's own, or else those that the names of these columns suggest.
    """

    sheet: Sheet
    sheets: list[str]
    roles: dict[str, str]
    units: dict[str, str]


def preview_import(path: str | Path, form: TableFormat | None = None) -> ImportPreview:
    """Read a file as `labrc import` would, and write nothing."""
    tables = tables_in(InputFiles().load(path).data, TableSource(str(path), form or TableFormat()))
    sheet = next(iter(tables.values()))()
    roles = dict.fromkeys(time_columns(sheet)[:1], "time")
    numeric = [name for name, values in sheet.columns.items() if values.dtype.kind in "iuf" and name not in roles]
    units = {n: (si_scale(sheet.units[n]) or ("",))[0] if sheet.units[n] else unit_by_name(n) for n in numeric}
    if "A" in units.values():  # with no current, nothing says which voltage was applied and which was read
        roles |= {name: "read" if unit == "A" else "drive" for name, unit in units.items() if unit in ("A", "V")}
    suggested = {name: units[name] for name in roles if name in units and not sheet.units[name]}
    return ImportPreview(sheet, [name for name in tables if name], roles, sheet.units | suggested)
