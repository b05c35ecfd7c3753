"""A table that has been read from a user's file, and can name the file's line in an error message."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.errors import Refused, unknown
from labrc.files.tables.form import TableSource
from labrc.files.tables.spelling import is_missing, to_number
from labrc.files.tables.units import si_scale, split_heading, without_index

# SCPI instruments write 9.9e37 for an overflow. That is above this number even after a unit such as fA has scaled it.
OVERFLOW = 1e22
_QUANTITIES = {"V": "a voltage", "A": "a current", "s": "a time"}


@dataclass
class Sheet:
    """A table from a user's file: its columns, their units, and the line that each row came from.

    Columns are float64 with NaN for an empty cell, int64, or text. Where a method takes a column, it takes a name in
    any letter case, a whole heading with its unit, or an index from 0.
    """

    source: TableSource
    columns: dict[str, NDArray[Any]]
    units: dict[str, str]
    lines: NDArray[np.int64] | None = None  # the line of each row, in a text file
    kind: str = "delimited text"
    has_header: bool = True
    notes: list[str] = field(default_factory=list)  # every line that is not a row: titles, settings, the footer
    remarks: list[str] = field(default_factory=list)  # what the user should hear about how it was read
    breaks: list[int] = field(default_factory=list)  # the rows that begin another sweep or record
    aliases: dict[str, str] = field(default_factory=dict)  # other names that the file has for columns
    places: dict[int, str] = field(default_factory=dict)  # columns by their number in the file, where that differs

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    @property
    def rows(self) -> int:
        return len(next(iter(self.columns.values())))

    def find(self, *names: str) -> str | None:
        """The first of these that is a column, or None."""
        for name in names:
            if name in self.columns:
                return name
            for wanted in (name, split_heading(name)[0]):
                matches = [known for known in self.columns if _key(known) == _key(wanted)]
                matches = matches or [known for alias, known in self.aliases.items() if _key(alias) == _key(wanted)]
                matches = matches or [known for known in self.columns if _key(without_index(known)) == _key(wanted)]
                if len(matches) == 1:
                    return matches[0]
        return None

    def without_empty_end(self, names: Iterable[str]) -> Sheet:
        """The sheet down to the last row in which one of these columns has a value."""
        columns = [self.columns[name] for name in names]
        if any(values.dtype.kind != "f" or not np.isnan(values[-1]) for values in columns):
            return self
        rows = self.rows - int(np.argmin(np.logical_and.reduce([np.isnan(values[::-1]) for values in columns])))
        return replace(
            self,
            columns={name: values[:rows] for name, values in self.columns.items()},
            lines=None if self.lines is None else self.lines[:rows],
            breaks=[row for row in self.breaks if row < rows],
        )

    def name_of(self, column: str | int) -> str:
        found = self.find(column) if isinstance(column, str) else dict(enumerate(self.columns)).get(column)
        if found is None:
            raise self.refusal(
                str(unknown("column", column if isinstance(column, str) else f"{column + 1}", self.names))
            )
        return found

    def numbers(self, column: str | int, unit: str = "", *, gaps: bool = False) -> NDArray[np.float64]:
        """A column in the SI unit `unit`, which a column with no unit is taken to have. `gaps` allows empty cells."""
        name = self.name_of(column)
        values = self.columns[name]
        if values.dtype.kind == "c":
            raise self.refusal("it holds complex numbers. Choose a column of real ones.", column=name)
        if values.dtype.kind == "O":
            values = np.array([self._number(text, row, name, unit) for row, text in enumerate(values)])
        else:
            values = self._converted(np.asarray(values, np.float64), self.units[name], unit, None, name)
        if not gaps and not np.isfinite(values).all():
            row = int(np.argmin(np.isfinite(values)))
            raise self.refusal("the cell is empty or not finite. Fill it in, or delete the row.", row, name)
        return values

    def matrix(self, columns: Iterable[str | int] | None = None, unit: str = "") -> NDArray[np.float64]:
        return np.column_stack([self.numbers(column, unit) for column in (self.names if columns is None else columns)])

    def text(self, column: str | int) -> list[str]:
        values = self.columns[self.name_of(column)].tolist()
        return [v if isinstance(v, str) else "" if v != v else repr(v).removesuffix(".0") for v in values]

    def refusal(self, message: str, row: int | None = None, column: str | None = None, flag: str = "") -> Refused:
        if row is not None and self.lines is None:
            message = f"in row {row + 1}, {message}"
        line = None if row is None or self.lines is None else int(self.lines[row])
        return self.source.refusal(message, line, column, flag)

    def wrong_unit(self, column: str, given: str, wanted: tuple[str, ...], row: int | None = None) -> Refused:
        if "\ufffd" in given:
            message = f"its unit {given!r} has a letter that is not UTF-8, such as µ. Save the file as CSV UTF-8."
            return self.refusal(message, row, column, "--encoding cp1252")
        needed = " or ".join(_QUANTITIES.get(unit, unit) for unit in wanted)
        message = f"its unit is {given!r}, where {needed} is needed. Choose another column."
        return self.refusal(message, row, column, f"--unit COLUMN={wanted[0]} when importing, if the file is wrong")

    def _number(self, text: str, row: int, name: str, unit: str) -> float:
        """The number in a cell of a text column, in `unit`. The cell may carry its own unit, as in `20 ms`."""
        if is_missing(text):
            return np.nan
        digits, own_unit = re.fullmatch(r"(.*?)\s*([^\W\d]*)", text, re.S).groups()  # type: ignore[union-attr]
        value = to_number(digits, ".")
        if value is None or (own_unit and not (unit and si_scale(own_unit, unit))):
            raise self.refusal(f"{text[:40]!r} is not a number. Correct it.", row, name)
        return float(self._converted(value, own_unit or self.units[name], unit, row, name))

    def _converted(self, values: Any, given: str, unit: str, row: int | None, name: str) -> Any:
        if not unit or given in ("", unit):
            return values
        base, multiplier, divisor = si_scale(given, unit) or ("", 1.0, 1.0)
        if base != unit:
            raise self.wrong_unit(name, given, (unit,), row)
        return values * multiplier / divisor


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


def distinct_names(names: Sequence[str]) -> list[str]:
    """Names for columns: a blank one is numbered by its place, and a repeated one by its turn."""
    taken: dict[str, None] = {}
    for place, given in enumerate(names, 1):
        name = stem = given.replace("\0", "") or f"column {place}"
        turn = 1
        while name in taken or (turn > 1 and name in names):
            name = f"{stem} {(turn := turn + 1)}"
        taken[name] = None
    return list(taken)


def padded(values: NDArray[Any], rows: int) -> NDArray[Any]:
    """A column, filled up to so many rows with empty cells."""
    if len(values) == rows:
        return values
    return np.concatenate([values, np.full(rows - len(values), "" if values.dtype.kind == "O" else np.nan)])


def stack_sheets(sheets: Sequence[Sheet]) -> Sheet:
    """Records of one file, one below the other. A column that a record lacks is empty there."""
    first = sheets[0]
    units = {name: unit for sheet in sheets for name, unit in sheet.units.items()}
    first.source.check_size(sum(sheet.rows for sheet in sheets), len(units))
    for sheet in sheets:
        for name in [name for name, unit in sheet.units.items() if unit != units[name]]:
            message = f"its unit changes from {sheet.units[name]!r} to {units[name]!r} further down. Split the file."
            raise sheet.refusal(message, 0, name)
    columns = {}
    for name in units:
        if any(name in sheet.columns and sheet.columns[name].dtype.kind == "O" for sheet in sheets):
            texts = [sheet.text(name) if name in sheet.columns else [""] * sheet.rows for sheet in sheets]
            columns[name] = np.concatenate([np.array(part, object) for part in texts])
        else:
            columns[name] = np.concatenate([sheet.columns.get(name, np.full(sheet.rows, np.nan)) for sheet in sheets])
    starts = np.cumsum([0, *(sheet.rows for sheet in sheets[:-1])])
    return Sheet(
        first.source,
        columns,
        units,
        np.concatenate([sheet.lines for sheet in sheets if sheet.lines is not None]),
        notes=[note for sheet in sheets for note in sheet.notes],
        remarks=[remark for sheet in sheets for remark in sheet.remarks],
        breaks=[int(start + row) for start, sheet in zip(starts, sheets, strict=True) for row in (0, *sheet.breaks)][
            1:
        ],
    )
