"""The CSV files of oscilloscopes, which state their units and their time axis apart from the names of their columns."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from labrc.files.tables.form import TableSource
from labrc.files.tables.layout import Layout, split
from labrc.files.tables.rows import read_rows
from labrc.files.tables.sheet import Sheet, distinct_names
from labrc.files.tables.spelling import is_number, proven_mark, to_number
from labrc.files.tables.units import split_heading, unit_symbol

_HEAD_BYTES = 20_000
_START_INCREMENT = re.compile(rb'([\t;,])[" ]*Start[" ]*\1[" ]*Increment\b', re.I)
_T0_INCREMENT = re.compile(rb'([\t;,])[" ]*t0 *=[^\n]{0,60}\btInc *=', re.I)
_RECORD_LENGTH = re.compile(rb'^[" ]*Record Length[" ]*([\t;,])', re.I | re.M)
_SETTINGS_WIDTH = 3  # a key, its value and its unit stand to the left of each trace


def read_scope(text: bytes, source: TableSource) -> Sheet | None:
    """Read a file whose layout only an oscilloscope has. None if it is any other file."""
    head = text[:_HEAD_BYTES]
    if source.form.header_line is not None:
        return None
    if found := _START_INCREMENT.search(head) or _T0_INCREMENT.search(head):
        return _read_with_increment(text, text.rfind(b"\n", 0, found.start()) + 1, found[1].decode(), source)
    if found := _RECORD_LENGTH.search(head):
        return _read_beside_settings(text, found.start(), found[1].decode(), source)
    return None


def units_from_settings(units: dict[str, str], settings: Sequence[list[str]]) -> dict[str, str]:
    """Fill in the units that the lines `Horizontal Units` and `Vertical Units` above a table state."""
    horizontal, vertical = _setting(settings, "horizontal"), _setting(settings, "vertical")
    if not (horizontal or vertical):
        return units
    names = list(units)
    axes = [name for name in names if re.match(r"(time|freq|seconds?\b|x\b)", name, re.I)]
    channels = [name for name in names if name not in axes and not re.fullmatch(r"column \d+", name)]
    # Some models give the unit of the time base here, such as us, above a column that is called Second.
    stated = {
        name: "s" if name.casefold().startswith("second") else _unit_at(horizontal, names.index(name)) for name in axes
    }
    if by_channel := re.findall(r"\w+: *([^\s:]+)", " ".join(vertical.values())):  # as in CH1:V CH2:A
        vertical = dict(enumerate(by_channel, 1))
    if len(vertical) == len(channels):
        stated |= dict(zip(channels, vertical.values(), strict=True))
    else:
        stated |= {name: _unit_at(vertical, names.index(name)) for name in channels}
    return {
        name: unit or unit_symbol(stated.get(name, ""), "s" if name in axes else "") for name, unit in units.items()
    }


def _setting(settings: Sequence[list[str]], direction: str) -> dict[int, str]:
    """The units in the line `Horizontal Units` or `Vertical Units`, by the column that each stands in.

    The line's key may be repeated for each channel.
    """
    key = re.compile(rf"{direction} ?units?:?", re.I)
    cells = next((cells for cells in settings if cells and key.fullmatch(cells[0])), [])
    return {place: cell for place, cell in enumerate(cells) if cell and not key.fullmatch(cell)}


def _unit_at(units: dict[int, str], place: int) -> str:
    """The unit of the column at `place`. A unit also holds for the columns to its right that have none of their own."""
    return units.get(max((each for each in units if each <= place), default=min(units, default=0)), "")


def _first_lines(text: bytes, start: int, count: int) -> list[str]:
    return [line.decode(errors="replace") for line in islice(io.BytesIO(text[start : start + _HEAD_BYTES]), count)]


def _read_numbers(text: bytes, start: int, layout: Layout, units: dict[str, str], source: TableSource) -> Sheet:
    """The rows from byte `start` on. Each column that `layout` does not call text holds numbers."""
    rows = [split(line, layout.separator) for line in _first_lines(text, start, 50) if line.strip()]
    places = [place for place, heading in enumerate(layout.headings) if heading and place not in layout.text]
    marks = {proven_mark(row[place]) for row in rows for place in places if place < len(row)}
    mark = source.form.decimal or ("," if "," in marks else ".")
    widths = [len(row) for row in rows if len(row) > places[-1]] or [len(layout.headings)]
    width = max(set(widths), key=widths.count)
    layout = replace(
        layout, first_line=text.count(b"\n", 0, start) + 1, width=width, numeric=dict.fromkeys(places, mark)
    )
    names = distinct_names([*layout.headings, *[""] * (width - len(layout.headings))])
    sheet = read_rows(memoryview(text)[start:], layout, {name: units.get(name, "") for name in names}, source)
    sheet.notes[:0] = [line for line in text[:start].decode().splitlines() if line.strip()]
    sheet.places = {place: name for place, name in enumerate(names, 1) if name in sheet.columns}
    return sheet


def _read_with_increment(text: bytes, start: int, separator: str, source: TableSource) -> Sheet | None:
    """Read one of Rigol's layouts, or return None if the file is an ordinary table after all.

    The time of a row is Start + X * Increment. With no column X, the rows are counted.
    """
    lines = _first_lines(text, start, 10)
    names = split(lines[0], separator)
    keys = [re.sub(r" *=.*", "=", name.casefold()) for name in names]
    if "t0=" in keys and "tinc=" in keys:
        count, taken, units = keys.index("t0="), 1, list[str]()
        stated = [names[keys.index(key)].partition("=")[2].strip().removesuffix("s") for key in ("t0=", "tinc=")]
    elif "start" in keys and (taken := next((n for n, line in enumerate(lines[1:], 2) if line.strip()), 0)):
        count, second = keys.index("start"), split(lines[taken - 1], separator)
        units, stated = second[:count], second[count : count + 2]
    else:
        return None
    timing = [to_number(cell, "," if "," in cell else ".") for cell in stated]
    if not any(names[:count]) or any(map(is_number, units)) or len(timing) != 2 or None in timing:
        return None  # an ordinary table that has such columns
    origin, step = map(float, np.array(timing, float))
    if not (math.isfinite(origin) and 0 < step < math.inf):
        message = f"its time axis starts at {origin:g} in steps of {step:g}, which cannot be. Save the trace again."
        raise source.refusal(message, text.count(b"\n", 0, start) + taken)
    counted = keys[0] in ("x", "") or "".join(units[:1]).casefold() == "sequence"
    pairs = [split_heading(name or "X") for name in names[:count]]
    headings = distinct_names([name for name, _ in pairs])
    given = {name: unit for name, (_, unit) in zip(headings, pairs, strict=True)}
    given |= {name: unit_symbol(unit) for name, unit in zip(headings, units, strict=False) if unit}
    body = start + sum(len(line.encode()) for line in lines[:taken])
    sheet = _read_numbers(text, body, Layout(separator, 0, 0, headings), given, source)
    time = distinct_names([*sheet.names, "time"])[-1]
    steps = sheet.numbers(0) if counted else np.arange(sheet.rows)
    if counted:  # the time takes the place of X
        sheet.places[1] = sheet.aliases[headings[0]] = time
        del sheet.columns[headings[0]], sheet.units[headings[0]]
    sheet.columns = {time: origin + steps * step} | sheet.columns
    return replace(sheet, units={time: "s"} | sheet.units, kind="oscilloscope, with start and increment")


def _read_beside_settings(text: bytes, start: int, separator: str, source: TableSource) -> Sheet | None:
    """Read Tektronix's layout, or return None if the file is an ordinary table after all.

    It has a block of columns for each channel: its settings, then its time and its trace.
    """
    rows = [split(line, separator) for line in _first_lines(text, start, 40)]
    blocks = [place for place, cell in enumerate(rows[0]) if cell.casefold() == "record length"]
    traces = [rows[0][place + _SETTINGS_WIDTH : place + _SETTINGS_WIDTH + 2] for place in blocks]
    if not traces or not all(len(pair) == 2 and all(map(is_number, pair)) for pair in traces):
        return None
    if any(is_number(rows[0][place + 2]) for place in blocks):  # `Record Length,500,500,500,500` above a table
        return None
    headings, units = [""] * (blocks[-1] + _SETTINGS_WIDTH + 2), dict[int, str]()
    notes = []
    for turn, place in enumerate(blocks):
        cells = [row[place : place + _SETTINGS_WIDTH] for row in rows if "".join(row[place : place + 1])]
        settings = {row[0].casefold(): row[1] for row in cells if len(row) > 1}
        notes += [separator.join(filter(None, row)) for row in cells if not is_number(row[0])]
        channel, at = settings.get("source") or f"trace {turn + 1}", place + _SETTINGS_WIDTH
        units[at] = unit_symbol(settings.get("horizontal units") or "s", "s")
        units[at + 1] = unit_symbol(settings.get("vertical units", ""))
        headings[at : at + 2] = ("time" if units[at] == "s" else "x") + f" of {channel}" * (turn > 0), channel
    names, ignored = distinct_names(headings), set(range(len(headings))) - units.keys()
    layout = Layout(separator, 0, 0, [name if headings[n] else "" for n, name in enumerate(names)], text=ignored)
    sheet = _read_numbers(text, start, layout, {names[place]: unit for place, unit in units.items()}, source)
    kept = {names[place]: sheet.columns[names[place]] for place in units}
    places = {place + 1: names[place] for place in units}
    for place in blocks[1:]:  # the channels mostly share their times
        first, own = names[blocks[0] + _SETTINGS_WIDTH], names[place + _SETTINGS_WIDTH]
        if np.array_equal(kept[own], kept[first], equal_nan=True):
            del kept[own]
            places[place + _SETTINGS_WIDTH + 1] = first
    sheet = replace(sheet, columns=kept, units={name: sheet.units[name] for name in kept}, places=places)
    sheet.aliases = {f"column {place}": name for place, name in places.items()}
    sheet.notes += notes
    sheet.remarks = [remark for remark in sheet.remarks if "kept as text" not in remark]  # that is about the settings
    return replace(sheet.without_empty_end(kept), kind="oscilloscope, with settings beside the trace")
