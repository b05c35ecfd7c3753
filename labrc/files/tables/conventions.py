"""What the programs of instruments say in the names of columns, and in columns beside the numbers."""

from __future__ import annotations

import re
from itertools import pairwise

from labrc.files.tables.sheet import Sheet
from labrc.files.tables.units import si_scale, unit_symbol, without_index

_KEITHLEY_UNITS = {"v": "V", "i": "A", "r": "ohm", "time": "s"}
_CHANNEL_COLUMN = re.compile(r"smu\w+\.(v|i|r|time)", re.I)  # Smu1.V[1][1]
_TERMINAL_COLUMN = re.compile(r"(?:[A-Z]\w*[a-z\d]|[A-Z])([VI])")  # DrainI(1), or AV for the anode


def take_stated_units(sheet: Sheet) -> None:
    """Give their units to the columns that have none in their headings."""
    _take_unit_columns(sheet)
    stems = {name: without_index(name) for name, unit in sheet.units.items() if not unit}
    units = {name: found[1] for name, stem in stems.items() if (found := _CHANNEL_COLUMN.fullmatch(stem))}
    # Only a 4200A has both kinds of name. By itself, AI is as likely to be an analog input.
    terminals = {name: found[1] for name, stem in stems.items() if (found := _TERMINAL_COLUMN.fullmatch(stem))}
    if set(terminals.values()) == {"V", "I"}:
        units |= terminals | {name: "time" for name, stem in stems.items() if stem == "Time"}
    if sheet.find("Reading") and (sheet.find("Relative Time") or sheet.find("Fractional Seconds")):  # a buffer
        units |= {name: "time" for name in stems if name in ("Relative Time", "Seconds")}
    sheet.units |= {name: _KEITHLEY_UNITS[letter.casefold()] for name, letter in units.items()}


def _take_unit_columns(sheet: Sheet) -> None:
    """Take the unit in a column `Unit` for the numbers to its left, as in a Keithley buffer: `1.2E-06,Amp DC`."""
    for name, beside in pairwise(sheet.names):
        cells = sheet.columns[beside]
        if re.fullmatch(r"units?( \d+)?", beside, re.I) and cells.dtype.kind == "O" and not sheet.units[name]:
            given = sorted({unit_symbol(cell.removesuffix(" DC")) for cell in set(cells) if cell})
            if sheet.columns[name].dtype.kind != "O" and any(map(si_scale, given)):
                sheet.units[name] = " or ".join(given)  # several make no unit, so nothing converts them as one
