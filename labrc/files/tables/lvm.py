"""LabVIEW measurement files (.lvm): a file header, then segments that each have a header and rows.

lvm_read is not used: it turns a cell that it cannot read into NaN without a word, and unpickles a file beside the data.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from labrc.files.tables.form import TableSource
from labrc.files.tables.layout import Layout
from labrc.files.tables.rows import read_rows
from labrc.files.tables.sheet import Sheet, distinct_names, stack_sheets
from labrc.files.tables.spelling import to_number
from labrc.files.tables.units import is_unit, split_heading

_HEADINGS = re.compile(rb"\nX_Value.*")
_NEXT_HEADER = re.compile(rb"\n(?!NaN|Inf)[A-Z*]")
_SPECIAL = re.compile(rb"\*\*\*Start_Special\*\*\*.*?\*\*\*End_Special\*\*\*", re.S)


@dataclass(frozen=True)
class _Segment:
    header: dict[str, list[str]]  # a channel's value stands in that channel's column
    line: int
    body: bytes

    def setting(self, key: str, place: int) -> str:
        return "".join(self.header.get(key, [])[place : place + 1])


def is_lvm(text: bytes) -> bool:
    """Whether the text begins as a LabVIEW measurement file does."""
    return text[:100].lstrip().startswith(b"LabVIEW Measurement")


def read_lvm(text: bytes, source: TableSource) -> Sheet:
    """Read a LabVIEW measurement file, with its segments one below the other."""
    notes = [block.decode() for block in _SPECIAL.findall(text)]
    text = _SPECIAL.sub(lambda block: b"\n" * block[0].count(b"\n"), text) if notes else text
    separator = "," if re.search(rb"\nSeparator,", text[:2000]) else "\t"
    segments: list[_Segment] = []
    header: dict[str, list[str]] = {}
    end, line = 0, 1
    for headings in _HEADINGS.finditer(text):
        above = text[end : headings.end()].decode().split("\n")
        # A later header gives only what has changed.
        header = header | {cells[0]: cells for cells in ([c.strip() for c in row.split(separator)] for row in above)}
        if above[-1].split(separator)[0].strip() != "X_Value":
            message = "the names of the columns are not separated as the file's header says. Correct them."
            raise source.refusal(message, line + len(above) - 1)
        following = _NEXT_HEADER.search(text, headings.end())
        end = following.start() + 1 if following else len(text)
        segments.append(_Segment(header, line + len(above), text[headings.end() + 1 : end]))
        line += len(above) + segments[-1].body.count(b"\n")
        notes += [row for row in above if row.strip()]
    if not (segments := [segment for segment in segments if segment.body.strip()]):
        raise source.refusal("it has no rows below a line that begins with X_Value. Check that LabVIEW wrote data.")
    groups = groupby(segments, lambda segment: (segment.header["X_Value"], segment.header.get("Y_Unit_Label")))
    sheet = stack_sheets([_read_segments(list(group), separator, source) for _, group in groups])
    if rest := text[end:].decode().strip():
        if re.search(r"^\t?[-\d]", rest, re.M):
            raise source.refusal("this is neither a row nor the header of a segment. Correct it.", line)
        sheet.remarks.append(f"The lines from {line} on are not data, and are kept as notes.")
    return replace(sheet, kind="LabVIEW measurement", notes=[*notes, *sheet.notes, *rest.splitlines()], breaks=[])


def _read_segments(segments: list[_Segment], separator: str, source: TableSource) -> Sheet:
    """Read segments that have the same channels as one sheet.

    They are read in one pass, with blank lines standing in for the headers between them.
    """
    first, parts, line = segments[0], [], segments[0].line
    for segment in segments:
        parts += [b"\n" * (segment.line - line), segment.body]
        line = segment.line + segment.body.count(b"\n")
    headings = [_unescaped(heading) for heading in first.header["X_Value"]]
    sample = [row.count(separator.encode()) + 1 for row in first.body[:50_000].split(b"\n") if row.strip()]
    width = max(set(sample), key=sample.count)
    names = distinct_names(headings + [""] * (width - len(headings)))
    units = {name: _unit(first, place, headings) for place, name in enumerate(names)}
    comments = {place for place, heading in enumerate(headings) if heading == "Comment"}
    comma = first.setting("Decimal_Separator", 1) == "," or (separator == "\t" and "," in first.setting("Delta_X", 1))
    mark = source.form.decimal or ("," if comma else ".")
    numeric = {place: mark for place, heading in enumerate(headings) if heading and place not in comments}
    layout = Layout(separator, first.line, width, headings, numeric=numeric, text=comments, quoting=False)
    sheet = read_rows(b"".join(parts), layout, units, source)
    for name in (names[place] for place in comments):
        if any(texts := sheet.columns.pop(name)):
            sheet.columns[name] = np.array([_unescaped(text) for text in texts], object)
    if np.isnan(sheet.numbers(0, gaps=True)).all():
        _add_implied_x(sheet, segments, names, mark)
    sheet.units = {name: sheet.units[name] for name in sheet.columns}
    return sheet


def _unescaped(text: str) -> str:
    """Restore the separators and line breaks in a text, which LabVIEW writes as a backslash and a hexadecimal code."""
    return re.sub(r"\\(09|0A|0D|2C|5C)", lambda code: chr(int(code[1], 16)), text)


def _unit(segment: _Segment, place: int, headings: list[str]) -> str:
    heading = "".join(headings[place : place + 1])
    if heading == "X_Value":
        usual = {"Time": "s", "": "s", "Frequency": "Hz"}.get(segment.setting("X_Dimension", place + 1), "")
        return segment.setting("X_Unit_Label", place + 1) or usual
    in_name = split_heading(heading)[1]
    return _unescaped(segment.setting("Y_Unit_Label", place)) or (in_name if in_name and is_unit(in_name) else "")


def _add_implied_x(sheet: Sheet, segments: list[_Segment], names: list[str], mark: str) -> None:
    """Replace an empty first column by the x axis that the headers of the segments imply.

    With `X_Columns No` the first cell of each row is empty, and row k of a segment lies at X0 + k Delta_X.
    """
    assert sheet.lines is not None
    owner = np.searchsorted([segment.line for segment in segments], sheet.lines, side="right") - 1
    steps = np.arange(sheet.rows) - np.searchsorted(owner, owner)
    del sheet.columns[names[0]]
    stem = "time" if sheet.units[names[0]] == "s" and "time" not in sheet.columns else names[0]
    axes: dict[str, np.ndarray] = {}
    for place, name in enumerate(names):
        if name not in sheet.columns or sheet.columns[name].dtype.kind == "O" or np.isnan(sheet.columns[name]).all():
            continue
        given = [[to_number(s.setting(key, place), mark) for key in ("X0", "Delta_X")] for s in segments]
        origin, step = np.array(given, float)[owner].T
        x = origin + steps * step
        if not np.isnan(x).any() and not any(np.array_equal(x, known) for known in axes.values()):
            axes[f"{stem} of {name}" if axes else stem] = x
    sheet.columns = axes | sheet.columns
    sheet.units |= dict.fromkeys(axes, sheet.units[names[0]])
