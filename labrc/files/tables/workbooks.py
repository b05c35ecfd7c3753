"""Workbooks, through calamine. A sheet becomes lines of text, and is so understood as its CSV file would be."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass

from labrc.errors import unknown
from labrc.files.tables.contained import unpack, zip_members
from labrc.files.tables.form import TableSource
from labrc.files.tables.spelling import is_number

ZIP_START, _XLS_START = b"PK\3\4", b"\xd0\xcf\x11\xe0"
_ABOUT_THE_DATA = re.compile(r"settings?|setup|notes?|info|metadata|readme|facts|bench file|source", re.I)


@dataclass(frozen=True)
class Workbook:
    """The contents of a workbook as text.

    `tables` has the text of each sheet to read, by its name. `notes` has the lines of the sheets of settings.
    """

    tables: dict[str, bytes]
    notes: list[str]


def is_workbook(data: bytes, source: TableSource) -> bool:
    """Whether it is an .xls, .xlsx, .xlsm, .xlsb or .ods file."""
    if data.startswith(ZIP_START):
        return any(name.casefold().startswith(("xl/", "xl\\", "content.xml")) for name in zip_members(data, source))
    return data.startswith(_XLS_START)


def open_workbook(data: bytes, source: TableSource) -> Workbook:
    """The sheets that hold data, or those that the user has chosen."""
    unpacked = json.loads(unpack("labrc.files.tables.workbook_cells", data, source, "workbook"))
    texts: dict[str, str] = {name: text for name, text in unpacked.items() if text.strip()}
    if not texts:
        raise source.refusal("every sheet of this workbook is empty. Check that the export worked.")
    others = [name for name in texts if not _ABOUT_THE_DATA.fullmatch(name.strip())] or list(texts)
    tables = [name for name in others if _has_rows_of_numbers(texts[name])] or others
    by_key = {name.casefold(): name for name in texts}
    for given in source.form.sheet:
        if given.casefold() not in by_key:
            raise source.refusal(str(unknown("sheet with data", given, texts)))
    chosen = [by_key[given.casefold()] for given in source.form.sheet] or tables
    lines = ((name, line) for name in texts if name not in (*tables, *chosen) for line in texts[name].split("\n"))
    notes = [f"{name}: {line.strip()}" for name, line in lines if line.strip()]
    return Workbook({name: texts[name].encode(errors="replace") for name in chosen}, notes)


def only_sheet(sheets: Iterable[str], source: TableSource) -> str:
    """The name of the one table, where no more than one can be used."""
    if len(names := list(sheets)) > 1:
        listed = ", ".join(names[:10])
        raise source.refusal(f"it has {len(names)} sheets with data ({listed}). Save the one to use by itself.")
    return names[0]


def _has_rows_of_numbers(text: str) -> bool:
    """Whether a sheet has rows of numbers, unlike a sheet of settings, which has a word before each number."""
    rows = [line.strip().split("\t") for line in text[:200_000].split("\n")[:2000]]
    return any(is_number(cells[0]) or sum(map(is_number, cells[:20])) > 1 for cells in rows)
