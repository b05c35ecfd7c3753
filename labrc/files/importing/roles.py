"""Which column is the time, and which are the levels and readings of which terminal."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import chain

from labrc.common.quantities import to_number
from labrc.errors import Refused
from labrc.files.tables.reader import BRAINSPY
from labrc.files.tables.sheet import Sheet
from labrc.files.tables.units import si_scale, unit_by_name


@dataclass(frozen=True)
class ColumnFlags:
    """The flags of `labrc import` that give columns a meaning, as typed."""

    time: str | None = None
    period: float | None = None
    drive: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    hold: tuple[str, ...] = ()
    shot: str | None = None
    unit: tuple[str, ...] = ()


@dataclass(frozen=True)
class ColumnRoles:
    """What each column of an imported table means: the time, a terminal's level, its reading, or the shot."""

    time: str | None = None
    period: float | None = None
    drive: dict[str, str] = field(default_factory=dict)  # terminal: column
    read: dict[str, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)  # of each terminal that is read: A or V
    hold: dict[str, float] = field(default_factory=dict)
    shot: str | None = None


def assign_roles(sheet: Sheet, asked: ColumnFlags) -> ColumnRoles:
    """Match the flags to the sheet's columns. It also corrects units as asked, and remarks on those it assumes."""
    for pair in asked.unit:
        given, equals, unit = pair.rpartition("=")
        if not equals:
            raise Refused(f"--unit takes COLUMN=UNIT, as in --unit Id=mA, not {pair!r}.")
        sheet.units |= dict.fromkeys(_columns(sheet, given), unit.strip())
    if asked.period is not None and (asked.time or not 0 < asked.period < math.inf):
        raise Refused("--period takes a positive number of seconds, for a file with no --time column.")
    drive, read = asked.drive, asked.read
    if sheet.kind == BRAINSPY and not (drive or read):
        drive, read = ("Input *",), ("Output *",)
    time = _column(sheet, asked.time) if asked.time else None
    if not read:
        if drive or asked.hold or asked.shot or asked.period:
            raise Refused(f"Shots need a column that was measured. Add --read with one of: {', '.join(sheet.names)}.")
        return ColumnRoles(time)
    if not (time or asked.period) and (time := time_column(sheet)):
        sheet.remarks.append(f"The column {time!r} is taken as the time.")
    driven = _terminals(sheet, drive, "--drive", {time})
    readers = _terminals(sheet, read, "--read", {time, *driven.values()})
    units = {name: _quantity(sheet, column) for name, column in readers.items()}
    assumed = {time or "": "s"} | dict.fromkeys(driven.values(), "V") | {readers[n]: units[n] for n in readers}
    bare = [column for column in assumed if column and not sheet.units[column] and _has_no_units_within(sheet, column)]
    if bare:
        taken = ", ".join(f"{column} in {assumed[column]}" for column in bare)
        sheet.remarks.append(f"The file gives no unit for these, so labrc takes {taken}. --unit corrects that.")
    shot = _column(sheet, asked.shot) if asked.shot else None
    return ColumnRoles(time, asked.period, driven, readers, units, _holds(asked.hold, driven), shot)


def time_column(sheet: Sheet) -> str | None:
    """The column that is plainly the time, if there is one."""
    for name, unit in sheet.units.items():
        named = re.fullmatch(r"t|time|t_.?s|time_.?s|X_Value", name, re.I)
        if named and (si_scale(unit.replace("\ufffd", "u"), "s") or ("",))[0] == "s":
            return name
    return None


def _has_no_units_within(sheet: Sheet, column: str) -> bool:
    """Unlike cells such as `20 ms` or `14:05:00`."""
    return not re.search(r":|[^\W\d]$", str(sheet.columns[column][0])) or sheet.columns[column].dtype.kind != "O"


def _column(sheet: Sheet, given: str) -> str:
    """By its name, or by its number from 1."""
    return sheet.find(given) or sheet.name_of(int(given) - 1 if given.isdecimal() else given)


def _columns(sheet: Sheet, given: str, taken: set[str | None] | None = None) -> list[str]:
    """Also by a pattern with * or ?, which passes over the columns that are `taken`."""
    if sheet.find(given) or not set(given) & set("*?"):
        return [_column(sheet, given)]
    pattern = given.replace("[", "[[]").casefold()
    headings = {name: (name, f"{name}[{unit}]", f"{name} ({unit})") for name, unit in sheet.units.items()}
    matches = [name for name, forms in headings.items() if any(fnmatchcase(f.casefold(), pattern) for f in forms)]
    if not (matches := [name for name in matches if name not in (taken or ())]):
        raise sheet.refusal(f"no free column matches {given!r}. Choose from: {', '.join(sheet.names)}.")
    return matches


def _terminals(sheet: Sheet, words: tuple[str, ...], flag: str, taken: set[str | None]) -> dict[str, str]:
    terminals: dict[str, str] = {}
    lists = [[word] if sheet.find(word.split("=")[-1]) else word.split(",") for word in words]
    for word in chain.from_iterable(lists):
        name, _, given = ("", "", word) if sheet.find(word) or "=" not in word else word.partition("=")
        for column in _columns(sheet, given, taken):
            terminal = _terminal_name(name or column, own=bool(name))
            if terminals.setdefault(terminal, column) != column:
                raise Refused(f"Two columns of {flag} would be terminal {terminal!r}. Name them apart: NAME=COLUMN.")
    return terminals


def _terminal_name(given: str, *, own: bool) -> str:
    """A column's name is made to fit. The user's `own` choice is refused if it does not."""
    from labrc.shot.terminal import is_terminal_name  # it loads pydantic, which a table with no shots can do without

    name = re.sub(r"[^A-Za-z0-9]+", "_", given).strip("_")
    name = name if name[:1].isalpha() else f"e{name}"  # numbered columns are electrodes
    name = name if is_terminal_name(name) else f"{name}_"
    if own and not is_terminal_name(given):
        raise Refused(f"{given!r} cannot name a terminal. Use letters, digits and _, as in {name}.")
    return given if own else name


def _quantity(sheet: Sheet, column: str) -> str:
    """A or V: from the unit, else from the name, else a current."""
    unit, first = sheet.units[column], sheet.columns[column][0]
    if not unit and isinstance(first, str) and (own := re.search(r"\d\s*([^\W\d]+)$", first)):
        unit = own[1]
    found = (si_scale(unit) or ("",))[0] if unit else "V" if unit_by_name(column) == "V" else "A"
    if found not in ("A", "V"):
        raise sheet.wrong_unit(column, unit, ("A", "V"))
    return found


def _holds(pairs: tuple[str, ...], driven: dict[str, str]) -> dict[str, float]:
    holds = {}
    for pair in pairs:
        name, _, volts = pair.partition("=")
        try:
            level = to_number(volts, "V")
        except ValueError:
            level = math.nan
        if not math.isfinite(level) or name in driven:
            raise Refused(f"--hold takes NAME=VOLTS for a terminal with no column, as in drain=-0.6, not {pair!r}.")
        holds[_terminal_name(name, own=True)] = level
    return holds
