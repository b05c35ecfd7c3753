"""A table of named things, such as the devices of a chip. Unlike one of readings, it may hold no number at all, and
any of its columns may mix numbers with words.
"""

from __future__ import annotations

import json
import logging
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from labrc.common.meta import MetaValue, meta_value
from labrc.errors import Refused
from labrc.files.tables.form import TableFormat, TableSource
from labrc.files.tables.layout import is_comment, split
from labrc.files.tables.reader import read_table
from labrc.files.tables.spelling import is_missing, is_number, proven_mark, to_number
from labrc.files.tables.workbooks import is_workbook, only_sheet, open_workbook

log = logging.getLogger(__name__)
_HEAD_BYTES, _HEAD_LINES = 100_000, 50
_SUMMARIES = ("total", "sum", "mean", "average")


@dataclass(frozen=True)
class LabelledRows:
    """The rows of a table of named things, as text.

    `rows` has the cells as they were written, by the names of their columns. `lines` has the line of each row.
    """

    units: dict[str, str]
    rows: list[dict[str, str]]
    lines: list[int]
    decimal_mark: str

    def value(self, cell: str) -> MetaValue:
        """A cell as a number if it is written as one, and None if it stands for no value. 007 stays text."""
        if is_missing(cell) and cell.casefold() != "none":
            return None
        if re.fullmatch(r"[+-]?\d+", cell):
            return meta_value(cell)
        number = to_number(cell, self.decimal_mark) if is_number(cell) else None
        return number if number is not None and math.isfinite(number) else cell


def read_labelled_rows(
    data: bytes, name: str, parameter: str, is_header: Callable[[Sequence[str]], bool]
) -> LabelledRows:
    """Read a table of named things from text or a workbook, without its comments and its closing rows of totals.

    `is_header` recognises the cells of the usual line of column names. Failing that, the header is the first line of
    words.
    """
    if is_workbook(data, source := TableSource(name, parameter=parameter)):
        sheets = open_workbook(data, source).tables
        data = sheets[only_sheet(sheets, source)]
    text = data[:_HEAD_BYTES].decode(json.detect_encoding(data), "replace")
    lines = re.split(r"\r\n|\r|\n", text)[: _HEAD_LINES + 5]
    if not (found := _find_header(lines, is_header) or _find_header(lines, _are_words)):
        read_table(data, name, parameter=parameter)  # which says so if it is no table at all
        raise Refused(f"{name} has no line of column names. Begin it with one, such as: device,x,y")
    number, separator = found
    headings = tuple(filter(None, split(lines[number - 1].lstrip("# "), separator)))
    sheet = read_table(data, name, parameter=parameter, form=TableFormat(separator, header_line=number, text=headings))
    for remark in sheet.remarks:
        if not re.search("above the table|shorter than|kept as text", remark):
            log.warning("%s: %s", name, re.sub(r"For a file from Windows.*", "Save it as CSV UTF-8.", remark))
    assert sheet.lines is not None
    columns = [sheet.text(column) for column in sheet.names]
    rows = dict(zip(sheet.lines.tolist(), zip(*columns, strict=True), strict=True))
    # A row that begins with # is commented out, unless they all do, as with the names #1 and #2.
    rows = {line: row for line, row in rows.items() if not is_comment(row[0])} or rows
    rows = {line: row for line, row in rows.items() if tuple(filter(None, row)) != headings}
    while len(rows) > 1 and (label := rows[last := max(rows)][0]).casefold().rstrip(":") in _SUMMARIES:
        log.warning("%s: line %d is left out, since %r sums up the rows above it.", name, last, label)
        del rows[last]
    numbers = [cell for row in rows.values() for cell in row if is_number(cell)]
    marks = set(map(proven_mark, numbers)) - {None}
    has_commas = marks == {","} or (separator == ";" and not any("." in cell for cell in numbers))
    named = [dict(zip(sheet.names, row, strict=True)) for row in rows.values()]
    return LabelledRows(sheet.units, named, list(rows), "," if has_commas else ".")


def _are_words(cells: Sequence[str]) -> bool:
    return not (any(map(is_number, cells)) or re.search(r"\d|^$", cells[0]))


def _find_header(lines: list[str], is_header: Callable[[Sequence[str]], bool]) -> tuple[int, str] | None:
    """The number of the line of column names and its separator, or None if no line will do.

    A title such as `Device,RRAM` is passed over, since it is narrower than the lines below it.
    """
    for number, line in enumerate(lines[:_HEAD_LINES], 1):
        below = [each for each in lines[number : number + 5] if each.strip() and not is_comment(each)]
        separator = max("\t;,|", key=line.count)
        if separator not in line and not any(sign in each for each in below for sign in "\t;,|"):
            separator = " " if {len(each.split()) for each in below} == {len(line.split())} != {1} else separator
        elif separator not in line:
            continue
        cells = split(line.lstrip("# "), separator)
        named = max((place for place, cell in enumerate(cells, 1) if cell), default=0)
        if named and is_header(cells) and not (below and any(split(below[0], separator)[named:])):
            return number, separator
    return None
