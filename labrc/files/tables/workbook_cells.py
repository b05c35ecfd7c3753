"""The program that turns each sheet of a workbook into lines of text. `workbooks` runs it in a process of its own."""

from __future__ import annotations

import io
import json
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from python_calamine import CalamineWorkbook, PasswordError, SheetTypeEnum

from labrc.errors import Refused
from labrc.files.tables.contained import serve
from labrc.files.tables.form import check_size

_ONE_LINE = str.maketrans("\t\r\n\0", "    ")


def _number(value: float) -> str:
    return repr(value).removesuffix(".0")


def _text(value: str) -> str:
    text = value.translate(_ONE_LINE)
    return '"' + text.replace('"', '""') + '"' if '"' in text else text


def _duration(value: timedelta) -> str:
    minutes, seconds = divmod(value.total_seconds(), 60)
    return f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"


_SPELLERS: dict[type, Callable[[Any], str]] = {float: _number, str: _text, timedelta: _duration}


def _lines(rows: list[list[Any]]) -> str:
    """One line for each row, with tabs between its cells."""
    if all(len(row) == 1 for row in rows):  # each cell may be a whole line of a CSV file that Excel did not split
        rows = [[_number(cell) if isinstance(cell, float) else str(cell)] for (cell,) in rows]
        return "\n".join(" ".join(cell.splitlines()) for (cell,) in rows)
    return "\n".join("\t".join([_SPELLERS.get(type(cell), str)(cell) for cell in row]) for row in rows)


def sheets_as_text(data: bytes) -> bytes:
    """JSON with the text of each sheet, by its name. A formula gives the value that was saved with it."""
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    except PasswordError:
        raise Refused("this workbook has a password. Save it without one.") from None
    texts, cells = {}, 0
    for name in (each.name for each in workbook.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet):
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        if sheet.end:
            rows, columns = (last + 1 for last in sheet.end)
            check_size(rows, columns, cells := cells + rows * columns)
            texts[name] = _lines(sheet.to_python(skip_empty_area=False))
    return json.dumps(texts).encode()


if __name__ == "__main__":
    serve(sheets_as_text)
