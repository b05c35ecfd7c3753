"""Keysight EasyEXPERT's CSV export. The first cell of each line says what kind of line it is."""

from __future__ import annotations

import re
from dataclasses import replace

from labrc.files.tables.form import TableSource
from labrc.files.tables.layout import Layout, find_layout, split
from labrc.files.tables.rows import read_rows
from labrc.files.tables.sheet import Sheet, distinct_names, stack_sheets

_NAMES = re.compile(rb'^[" ]*DataName[" ]*([\t;,]).*\n', re.M | re.I)
_NO_VALUE = re.compile(rb'\n(?![" ]*DataValue)[\t;, "]*[^\s;,"]', re.I)
_CHANNEL_UNITS = {"Channel.VName": "V", "Channel.IName": "A", "Channel.Time": "s", "Measurement.Secondary.FName": "Hz"}


def is_easyexpert(text: bytes) -> bool:
    """Whether the text is an EasyEXPERT export with `DataName` and `DataValue` lines."""
    return bool(b"dataname" in (head := text[:1_000_000].lower()) and _NAMES.search(head))


def read_easyexpert(text: bytes, source: TableSource) -> Sheet:
    """Read an EasyEXPERT export. If it holds several test records, they come one below the other."""
    sheets, notes, end, line = [], [], 0, 1
    for names in _NAMES.finditer(text):
        settings = text[end : names.end()].decode().split("\n")[:-1]
        following = _NO_VALUE.search(text, names.end() - 1)
        end = following.start() + 1 if following else len(text)
        body = text[names.end() : end]
        notes += settings
        line += len(settings)
        if body.strip():
            sheets.append(_record(settings, body, line, names[1].decode(), source))
        line += body.count(b"\n")
    if not sheets:
        raise source.refusal("it has no DataValue lines. Export it from EasyEXPERT again, with its data.")
    sheet = stack_sheets(sheets)
    notes = [note for note in (*notes, *text[end:].decode().split("\n")) if note.strip()]
    remarks = [f"It holds {len(sheets)} test records, which follow each other in the table."] * (len(sheets) > 1)
    if text[end:].strip():
        remarks.append(f"The lines from {line} on are not data, and are kept as notes.")
    return replace(sheet, kind="Keysight EasyEXPERT", notes=notes + sheet.notes, remarks=remarks + sheet.remarks)


def units_in_settings(rows: list[list[str]]) -> dict[str, str]:
    """The unit of each variable, from rows that each hold a key and its values."""
    settings = {row[0]: row[1:] for row in rows if row}
    units = {name: unit for key, unit in _CHANNEL_UNITS.items() for name in settings.get(key, ())}
    for key, names in settings.items():  # the lists of units have their own orders, so they are matched by name
        if key.endswith(".Name"):
            pairs = zip(names, settings.get(key.removesuffix("Name") + "Unit", ()), strict=False)
            units |= {name: unit for name, unit in pairs if unit}
    return units


def _record(above: list[str], body: bytes, line: int, separator: str, source: TableSource) -> Sheet:
    rows = [split(text, separator) for text in above if text.strip()]
    headings, units = rows[-1], units_in_settings([row[1:] for row in rows[:-1]])
    form = replace(source.form, separator=separator, header_line=1)
    found = find_layout(above[-1].encode() + b"\n" + body, replace(source, form=form))
    layout = Layout(separator, line, found.width, headings, numeric=found.numeric, text=found.text)
    columns = distinct_names(headings + [""] * (found.width - len(headings)))
    sheet = read_rows(body, layout, {name: units.get(name, "") for name in columns}, source)
    del sheet.columns[columns[0]], sheet.units[columns[0]]
    # Dimension1 counts the points of one sweep, and Dimension2 the steps of the second source.
    points = next((row[1] for row in rows if row[0] == "Dimension1" and len(row) > 1), "")
    if points.isdecimal() and int(points) > 1:
        sheet.breaks = list(range(int(points), sheet.rows, int(points)))
    return sheet
