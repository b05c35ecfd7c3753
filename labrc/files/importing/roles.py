"""Which column is the time, and which are the levels and readings of which terminal."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import chain

import numpy as np

from labrc.common.quantities import to_number
from labrc.errors import Refused
from labrc.files.tables.channels import channel_of, compliance_column
from labrc.files.tables.reader import BRAINSPY
from labrc.files.tables.sheet import Sheet
from labrc.files.tables.units import si_scale, unit_by_name, without_index

_TIME = re.compile(r"(elapsed|relative|rel\.?)?[ _]?(t|time|time ?stamps?|seconds?)([ _].?s)?|X_Value|x|x-axis", re.I)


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
    units: dict[str, str] = field(default_factory=dict)  # of each terminal that is read: A, V, or none if unknown
    hold: dict[str, float] = field(default_factory=dict)
    shot: str | None = None
    compliance: dict[str, str] = field(default_factory=dict)  # terminal: the column that says when it was in compliance


def assign_roles(sheet: Sheet, asked: ColumnFlags) -> ColumnRoles:
    """Match the flags to the sheet's columns. It also corrects units as asked, and remarks on those it assumes."""
    asked = _settle_numbers(sheet, asked)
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
    if not (time or asked.period) and (times := time_columns(sheet)):
        first_read = next(iter(_terminals(sheet, read, "--read", set(times)).values()))
        time = max(times, key=lambda name: _same_channel(name, first_read))
        sheet.remarks.append(f"The column {time!r} is taken as the time.")
    driven = _terminals(sheet, drive, "--drive", {time})
    readers = _terminals(sheet, read, "--read", {time, *driven.values()})
    units = {name: _quantity(sheet, column, name) for name, column in readers.items()}
    assumed = {time or "": "s"} | dict.fromkeys(driven.values(), "V") | {readers[n]: units[n] for n in readers}
    bare = [column for column in assumed if column and not sheet.units[column] and _has_no_units_within(sheet, column)]
    if taken := ", ".join(f"{column} in {assumed[column]}" for column in bare if assumed[column]):
        sheet.remarks.append(f"The file gives no unit for these, so labrc takes {taken}. --unit corrects that.")
    if unknown := [column for column in bare if not assumed[column]]:
        sheet.remarks.append(
            f"Nothing says what {', '.join(unknown)} measured, so those readings are stored with no unit. "
            f"To give one, import with --unit '{unknown[0]}=A' or --unit '{unknown[0]}=V'."
        )
    shot = _column(sheet, asked.shot) if asked.shot else None
    limited = {name: found for name, column in readers.items() if (found := compliance_column(sheet, column))}
    return ColumnRoles(time, asked.period, driven, readers, units, _holds(asked.hold, driven), shot, limited)


def time_columns(sheet: Sheet) -> list[str]:
    """The columns that are plainly the time. An instrument with several channels may have one for each."""
    seconds = [n for n, unit in sheet.units.items() if (si_scale(unit.replace("\ufffd", "u"), "s") or "?")[0] == "s"]
    if plain := [name for name in seconds if _TIME.fullmatch(without_index(name))]:
        return sorted(plain, key=lambda name: name.casefold() not in ("time", "t"))
    if (clock := sheet.find("Time")) and sheet.find("Fractional Seconds"):  # a Keithley buffer
        return [clock]
    # `SMU-1 Time` belongs to a channel if there is also `SMU-1 Current`. `Rise time` and `Pulse time` are no clocks.
    measured = [name for name in sheet.names if channel_of(name)]
    channels = {channel_of(name) for name in measured if name not in seconds}
    return [
        name for name in measured if name in seconds and channel_of(name) in channels and _mostly_rises(sheet, name)
    ]


def _mostly_rises(sheet: Sheet, column: str) -> bool:
    values = sheet.columns[column][:1000]
    return values.dtype.kind in "if" and 2 * int(np.count_nonzero(values[1:] > values[:-1])) >= len(values) - 1


def _same_channel(first: str, second: str) -> tuple[bool, bool]:
    """Whether two columns are of one channel, and whether they are of one sweep of a family."""
    indices = [name.removeprefix(without_index(name)) for name in (first, second)]
    return channel_of(first) == channel_of(second), indices[0] == indices[1]


def _settle_numbers(sheet: Sheet, asked: ColumnFlags) -> ColumnFlags:
    """Decide whether the numbers in the flags are names of columns or positions, and rewrite positions as `columnN`.

    This matters only where columns have numbers for names. Those in one command are all names or else all positions.
    """
    words = [asked.time or "", asked.shot or "", *asked.drive, *asked.read]
    given = [part.rpartition("=")[2] for word in words for part in word.split(",")]
    numbers = [word for word in (*given, *(pair.rpartition("=")[0] for pair in asked.unit)) if _is_position(word)]
    places = _places(sheet)
    doubtful = [n for n in numbers if n in sheet.columns and places.get(int(n), n) != n]
    if not doubtful:
        return asked
    number, other = doubtful[0], places[int(doubtful[0])]
    if all(n in sheet.columns for n in numbers):
        sheet.remarks.append(f"{number} is taken as the name of a column. For {other!r}, write column{number}.")
        return asked
    if not all(int(n) in places for n in numbers):
        raise sheet.refusal(
            f"{number} is the name of one column and the position of {other!r}, and other numbers in the command "
            f"are of both kinds. Give columns by name, or write positions as column{number}."
        )
    sheet.remarks.append(f"The numbers are taken as positions, so {number} is the column named {other!r}.")

    def by_position(word: str, pattern: str = r"(?<![^=,])([0-9]+)(?![^,])") -> str:
        return re.sub(pattern, r"column\1", word)

    return replace(
        asked,
        time=asked.time and by_position(asked.time),
        shot=asked.shot and by_position(asked.shot),
        drive=tuple(map(by_position, asked.drive)),
        read=tuple(map(by_position, asked.read)),
        unit=tuple(by_position(pair, r"^([0-9]+)(?==)") for pair in asked.unit),
    )


def _is_position(word: str) -> bool:
    return word.isascii() and word.isdecimal() and len(word) < 10


def _places(sheet: Sheet) -> dict[int, str]:
    return sheet.places or dict(enumerate(sheet.names, 1))


def _has_no_units_within(sheet: Sheet, column: str) -> bool:
    """Whether the column's cells carry no unit of their own, as `20 ms` or `14:05:00` do. The first cell decides."""
    return not re.search(r":|[^\W\d]$", str(sheet.columns[column][0])) or sheet.columns[column].dtype.kind != "O"


def _column(sheet: Sheet, given: str) -> str:
    """Find a column by its name, or by its number from 1. `column2` is the second, even where another is named 2."""
    if found := sheet.find(given):
        return found
    if not _is_position(number := given.casefold().removeprefix("column").strip()):
        return sheet.name_of(given)
    if int(number) not in (places := _places(sheet)):
        listed = ", ".join(f"{place} ({name})" for place, name in list(places.items())[:30])
        raise sheet.refusal(f"There is no column {number}. Choose from: {listed}.")
    return places[int(number)]


def _columns(sheet: Sheet, given: str, taken: set[str | None] | None = None) -> list[str]:
    """Find a column as `_column` does, or all that match a pattern with * or ? and are not `taken`."""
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
    """A valid terminal name. A column's name is made to fit; the user's `own` choice is refused if it does not."""
    from labrc.shot.terminal import is_terminal_name  # it loads pydantic, which a table with no shots can do without

    name = re.sub(r"[^A-Za-z0-9]+", "_", given).strip("_")
    name = name if name[:1].isalpha() else f"e{name}"  # numbered columns are electrodes
    name = name if is_terminal_name(name) else f"{name}_"
    if own and not is_terminal_name(given):
        raise Refused(f"{given!r} cannot name a terminal. Use letters, digits and _, as in {name}.")
    return given if own else name


def _quantity(sheet: Sheet, column: str, terminal: str) -> str:
    """The unit of a column of readings, "A" or "V", or "" if nothing says.

    It comes from the column's unit, or else from the name of the column or of its terminal.
    """
    unit, first = sheet.units[column], sheet.columns[column][0]
    if not unit and isinstance(first, str) and (own := re.search(r"\d\s*([^\W\d]+)$", first)):
        unit = own[1]
    if not unit:
        names = [column, *(alias for alias, name in sheet.aliases.items() if name == column), terminal]
        return next((found for found in map(unit_by_name, names) if found in ("A", "V")), "")
    found = (si_scale(unit) or ("",))[0]
    if found not in ("A", "V"):
        raise sheet.wrong_unit(column, unit, ("A", "V"))
    return found


def _holds(pairs: tuple[str, ...], driven: dict[str, str]) -> dict[str, float]:
    from labrc.shot.terminal import MOST_VOLTS

    holds = {}
    for pair in pairs:
        name, _, volts = pair.partition("=")
        try:
            level = to_number(volts, "V")
        except ValueError:
            level = math.nan
        if not abs(level) <= MOST_VOLTS or name in driven:
            raise Refused(f"--hold takes NAME=VOLTS for a terminal with no column, as in drain=-0.6, not {pair!r}.")
        holds[_terminal_name(name, own=True)] = level
    return holds
