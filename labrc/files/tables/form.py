"""Which file is being read, what the user has said about its format, and how large it may be."""

from __future__ import annotations

from dataclasses import dataclass, field

from labrc.errors import Refused

MAX_ROWS = 20_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 100_000_000
MAX_LINE_BYTES = 1_000_000


@dataclass(frozen=True)
class TableFormat:
    """What the user has said about a file's format. Each field is a flag of `labrc import`; None means detect it."""

    separator: str | None = None  # " " stands for any run of spaces and tabs
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    header_line: int | None = None  # 0: there is none
    last_line: int | None = None
    missing: tuple[str, ...] = ()  # further words that stand for no value
    text: tuple[str, ...] = ()  # columns to keep as text
    sheet: tuple[str, ...] = ()  # the sheets of a workbook to read; by default, all that hold data


@dataclass(frozen=True)
class TableSource:
    """The file that is being read: its name and format, from which messages about its mistakes are made."""

    name: str
    form: TableFormat = field(default_factory=TableFormat)
    parameter: str | None = None  # the procedure's parameter that named the file

    def refusal(self, message: str, line: int | None = None, column: str | None = None, flag: str = "") -> Refused:
        """A refusal that names the file, and the line and column if they are known.

        `flag` is the remedy that needs no change to the file. A procedure has no such flags, so it omits that.
        """
        place = self.name + (f", line {line}" if line else "") + (f", column {column!r}" if column else "")
        remedy = f" Or give {flag}." if flag and not self.parameter else ""
        return Refused(f"{place}: {message}{remedy}", parameter=self.parameter)

    def check_size(self, rows: int, columns: int, cells: int = 0) -> None:
        try:
            check_size(rows, columns, cells)
        except Refused as refusal:
            raise self.refusal(str(refusal)) from None


def check_size(rows: int, columns: int, cells: int = 0) -> None:
    """Refuse a table that is too large. `cells` counts those of a whole file, where it has several tables."""
    cells = max(cells, rows * columns)
    sizes = {"columns": (columns, MAX_COLUMNS), "rows": (rows, MAX_ROWS), "cells": (cells, MAX_CELLS)}
    for noun, (size, limit) in sizes.items():
        if size > limit:
            raise Refused(f"it has {size:,} {noun}, and a table holds at most {limit:,}. Split the file.")
