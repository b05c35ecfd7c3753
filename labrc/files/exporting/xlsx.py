"""Excel workbooks, written a row at a time through XlsxWriter. No cell is ever a formula, and text stays text."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import xlsxwriter
from xlsxwriter.exceptions import FileCreateError

from labrc.errors import Refused
from labrc.files.exporting.contents import SHEET_ROWS, ExportContents, flat_facts, unique_names
from labrc.files.tables.csv_writer import flat_columns
from labrc.files.tables.units import with_unit
from labrc.runfile.columns import Columns

_SHEET_COLUMNS, _CELL_CHARACTERS, _NAME_CHARACTERS = 16_384, 32_767, 31
MAX_CELLS = 50_000_000
_BLOCK_CELLS = 100_000
_EXACT_WHOLE_NUMBERS = 10**15  # Excel shows 15 digits
_NOT_IN_NAMES = str.maketrans(dict.fromkeys("[]:*?/\\'", "_"))


class _EveryDigit(float):
    """A float that is always formatted with all its digits. XlsxWriter would write 16, and some numbers need 17."""

    def __format__(self, _: str) -> str:
        return float.__repr__(self)


def write_xlsx(path: Path, contents: ExportContents, scratch: Path) -> list[str]:
    """Write a sheet for each table and one of facts, and return remarks for the user.

    `scratch` is a folder in which XlsxWriter keeps the rows until the workbook is closed.
    """
    headings = {name: _headings(table) for name, table in contents.tables.items()}
    _check_size(contents, headings)
    book = _Book(path, scratch, reserved=("facts", "figures", "History", *contents.texts))
    for name, table in contents.tables.items():
        rows, sheets = _rows(table, len(headings[name])), max(1, math.ceil(table.rows / SHEET_ROWS))
        titles = book.titles([name, *(f"{name[:24]} ({part})" for part in range(2, sheets + 1))])
        for title in titles:
            book.add_sheet(title, headings[name], islice(rows, SHEET_ROWS))
        if sheets > 1:
            book.remarks.append(
                f"A sheet holds {SHEET_ROWS:,} rows, so the {table.rows:,} of {name!r} go on over {sheets} sheets: "
                f"{', '.join(titles)}."
            )
    facts = [*flat_facts(contents.facts), *(("about this workbook", remark) for remark in book.remarks)]
    book.add_sheet("facts", ["fact", "value"], ([name, *_fact_cells(value)] for name, value in facts), width=40)
    for title, text in contents.texts.items():
        book.add_sheet(title, [], (_pieces(line) for line in text.splitlines()), width=120)
    if contents.figures:
        book.add_figures(contents.figures.values())
    book.close()
    return list(dict.fromkeys(book.remarks))


def _check_size(contents: ExportContents, headings: dict[str, list[str]]) -> None:
    remedy = "Export to .mat or .csv, or choose a smaller table with --table."
    for name, columns in headings.items():
        if len(columns) > _SHEET_COLUMNS:
            raise Refused(f"{name!r} has {len(columns):,} columns, and a sheet holds {_SHEET_COLUMNS:,}. {remedy}")
    if (cells := sum(table.rows * len(headings[name]) for name, table in contents.tables.items())) > MAX_CELLS:
        raise Refused(f"The workbook would have {cells:,} cells, and the limit is {MAX_CELLS:,}. {remedy}")


def _headings(table: Columns) -> list[str]:
    return [with_unit(label, table.units.get(name, "")) for name, label, _ in flat_columns(table, 0, 1)]


def _rows(table: Columns, width: int) -> Iterator[Sequence[Any]]:
    step = max(1, _BLOCK_CELLS // max(1, width))
    for start in range(0, table.rows, step):
        yield from zip(*(values.tolist() for _, _, values in flat_columns(table, start, start + step)), strict=True)


def _fact_cells(value: Any) -> list[Any]:
    if isinstance(value, bool | list | tuple):
        value = json.dumps(value, ensure_ascii=False)
    return _pieces(value) if isinstance(value, str) else [value]


def _pieces(text: str) -> list[str]:
    """Cut a text into pieces that each fit into one cell, so that a long one goes on in the cells to its right."""
    return [text[start : start + _CELL_CHARACTERS] for start in range(0, len(text), _CELL_CHARACTERS)]


class _Book:
    """A workbook that is being written, with the sheet names taken so far and the remarks for the user."""

    def __init__(self, path: Path, scratch: Path, reserved: Iterable[str]) -> None:
        options = {"constant_memory": True, "tmpdir": str(scratch), "use_zip64": True}
        self._book, self._taken = xlsxwriter.Workbook(str(path), options), list(reserved)
        self._text = self._book.add_format({"num_format": "@"})  # so that it stays text when it is edited, too
        self._heading = self._book.add_format({"num_format": "@", "bold": True})
        self.remarks: list[str] = []

    def titles(self, wanted: Sequence[str]) -> list[str]:
        titles = unique_names((name.translate(_NOT_IN_NAMES) for name in wanted), _NAME_CHARACTERS, self._taken)
        self._taken += titles
        return titles

    def add_sheet(self, title: str, headings: Sequence[str], rows: Iterable[Sequence[Any]], width: int = 14) -> None:
        sheet = self._book.add_worksheet(title)
        for column, heading in enumerate(headings or [""]):
            sheet.set_column(column, column, max(width, min(len(heading) + 2, 40)))
            self._write_text(sheet, 0, column, heading, self._heading)
        if headings:
            sheet.freeze_panes(1, 0)
        write_number = sheet.write_number
        for row, cells in enumerate(rows, bool(headings)):
            for column, cell in enumerate(cells):
                if isinstance(cell, float) and math.isfinite(cell):
                    write_number(row, column, _EveryDigit(cell))
                elif isinstance(cell, int) and abs(cell) < _EXACT_WHOLE_NUMBERS:
                    write_number(row, column, int(cell))
                elif cell is not None and cell == cell:  # NaN is an empty cell
                    self._write_text(sheet, row, column, str(cell), self._text)

    def _write_text(self, sheet: Any, row: int, column: int, text: str, style: Any) -> None:
        if len(text) > _CELL_CHARACTERS:
            self.remarks.append(
                f"Some texts on the sheet {sheet.name!r} are cut to the {_CELL_CHARACTERS:,} letters that a cell "
                "holds. A .csv or .mat file has them whole."
            )
            text = text[: _CELL_CHARACTERS - 1] + "…"
        if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would put it into the file as XML
            sheet.write_rich_string(row, column, text[0], text[1], text[2:], style)
        elif text:
            sheet.write_string(row, column, text, style)

    def add_figures(self, pictures: Iterable[Path]) -> None:
        sheet = self._book.add_worksheet("figures")
        for turn, picture in enumerate(pictures):
            sheet.insert_image(50 * turn, 0, str(picture), {"description": picture.stem})

    def close(self) -> None:
        try:
            self._book.close()
        except FileCreateError as error:
            raise error.args[0] from None  # the OSError behind it, such as a full disk
