"""Reading a user's table in any format that labrc knows. Every table that users give to labrc comes through here."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from labrc.common.input_files import MAX_BYTES
from labrc.files.tables.contained import zip_members
from labrc.files.tables.conventions import take_stated_units
from labrc.files.tables.easyexpert import is_easyexpert, read_easyexpert, units_in_settings
from labrc.files.tables.form import TableFormat, TableSource
from labrc.files.tables.layout import SEPARATORS, find_layout, split
from labrc.files.tables.lvm import is_lvm, read_lvm
from labrc.files.tables.rows import name_columns, read_rows
from labrc.files.tables.scopes import read_scope, units_from_settings
from labrc.files.tables.sheet import Sheet
from labrc.files.tables.units import is_unit, split_heading
from labrc.files.tables.workbooks import ZIP_START, Workbook, is_workbook, only_sheet, open_workbook
from labrc.runfile.paths import HDF5_MAGIC

BRAINSPY = "brains-py samples"
_LONE_RETURN = re.compile(rb"\r(?!\n)")
_EASYEXPERT_SETTINGS = re.compile(rb'\s*"?Setup title\b.*\n(?:[^-+.\d\n].*\n|\n)+?(?=[-+.\d])')
_PIECE = 1 << 16  # bytes, to stay in the cache
_QCODES = re.compile(rb'^(#.*\n)("?#.*".*\n)# ?\d[\d\t ]*\r?\n', re.M)  # names, labels and shape
_NOT_TEXT = {
    (HDF5_MAGIC,): "it is an HDF5 file, not a table. If it is a run, `labrc show` and `labrc export` read it.",
    (b"\x1f\x8b",): "it is compressed. Unpack it first.",
    (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5"): "it is a Python pickle, which could run code. Save it as CSV.",
    (b"TDSh",): "it is only the index of a TDMS file. Give the .tdms file beside it.",
}


def read_table(data: bytes, name: str, *, parameter: str | None = None, form: TableFormat | None = None) -> Sheet:
    """Read a table of any kind that labrc knows, by its content. `name` and `parameter` are for the messages."""
    source = TableSource(str(name), form or TableFormat(), parameter)
    tables = tables_in(data, source)
    return tables[only_sheet(tables, source)]()


def tables_in(data: bytes, source: TableSource) -> dict[str, Callable[[], Sheet]]:
    """A function that reads each table of a file, by the name of its sheet.

    Any file but a workbook has one table, whose name is "".
    """
    if len(data) > MAX_BYTES:
        raise source.refusal(f"it is over the limit of {MAX_BYTES / 1e9:g} GB for a table. Split it.")
    if is_workbook(data, source):
        workbook = open_workbook(data, source)
        return {name: partial(_read_sheet, workbook, name, source) for name in workbook.tables}
    if source.form.sheet:
        raise source.refusal("it is no workbook, and so has no sheets. Leave out --sheet.")
    return {"": partial(_read_file, data, source)}


def _read_sheet(workbook: Workbook, name: str, source: TableSource) -> Sheet:
    text = workbook.tables[name]
    form = replace(
        source.form, encoding=TableFormat.encoding, separator="\t" if b"\t" in text else source.form.separator
    )
    sheet = _read_text(text, replace(source, name=f"{source.name}, sheet {name!r}", form=form))
    kind = "workbook" if sheet.kind.startswith("text") else f"workbook, {sheet.kind}"
    return replace(sheet, kind=kind, notes=sheet.notes + workbook.notes)


def _read_file(data: bytes, source: TableSource) -> Sheet:
    if data.startswith(b"TDSm"):
        from labrc.files.tables.tdms import read_tdms

        return read_tdms(data, source)
    if data.startswith(ZIP_START) and not any(name.endswith(".npy") for name in zip_members(data, source)):
        raise source.refusal("it is an archive, and neither a workbook nor an .npz file. Unpack it first.")
    is_old_mat = source.name.casefold().endswith(".mat") and data[2:4] == b"\0\0"  # version 4 has no mark of its own
    is_mat = is_old_mat or data[124:128] in (b"\0\1IM", b"\0\2IM", b"\1\0MI")
    if is_mat or data.startswith((ZIP_START, b"\x93NUMPY")):
        from labrc.files.tables.named_arrays import read_mat, read_numpy

        return (read_mat if is_mat else read_numpy)(data, source)
    for starts, message in _NOT_TEXT.items():
        if data.startswith(starts):
            raise source.refusal(message)
    return _read_text(data, source)


def _read_text(data: bytes, source: TableSource) -> Sheet:
    text, remarks = _as_lines(data, source)
    if special := read_lvm if is_lvm(text) else read_easyexpert if is_easyexpert(text) else None:
        sheet = special(text.replace(b"\r", b""), source)
    else:
        sheet = read_scope(text, source) or _read_delimited(text, source)
    sheet.remarks += remarks
    return sheet


def _as_lines(data: bytes, source: TableSource) -> tuple[bytes, list[str]]:
    """Convert a text file to UTF-8 with LF or CR LF after every line. Also return remarks on what was left out."""
    encoding, text, remarks = source.form.encoding, data, []
    if encoding == TableFormat.encoding:  # Excel's "Unicode text" is UTF-16
        encoding = json.detect_encoding(data)
    if not (encoding == "utf-8" and data.isascii()):  # which would come out as it went in
        try:
            text = data.decode(encoding, "replace").removeprefix("\ufeff").encode()
        except LookupError:
            raise source.refusal(f"there is no encoding {encoding!r}. Try cp1252 or utf-16.") from None
    if b"\0" in (text := text.rstrip(b"\0\x1a")):  # a power cut or DOS leaves these at the end
        line = text.count(b"\n", 0, text.index(b"\0")) + 1
        message = "it has a zero byte, so it is damaged or is not text. Save it as CSV UTF-8."
        raise source.refusal(message, line)
    if b"\r" in text and _has_lone_return(text):
        text = _LONE_RETURN.sub(b"\n", text)
    if not text.isascii() and (place := text.find("\ufffd".encode())) >= 0:
        line = text.count(b"\n", 0, place) + 1
        remarks.append(
            f"Line {line} has letters that are not {encoding.removesuffix('-sig')}, now shown as \ufffd. "
            "For a file from Windows, import with --encoding cp1252."
        )
    if source.form.last_line and text[(end := _offset(text, source.form.last_line + 1)) :].strip():
        remarks.append(f"All below line {source.form.last_line} is left out, as asked.")
        text = text[:end]
    if not text or text.isspace():
        raise source.refusal("it is empty. Check that the export worked.")
    return text if text.endswith(b"\n") else text + b"\n", remarks


def _has_lone_return(text: bytes) -> bool:
    """Whether the text has a CR with no LF after it. On CR LF files it is several times faster than `_LONE_RETURN`."""
    signs = np.frombuffer(text, np.uint8)
    pieces = (signs[start : start + _PIECE + 1] for start in range(0, len(signs), _PIECE))
    return text.endswith(b"\r") or any(((piece[:-1] == 13) & (piece[1:] != 10)).any() for piece in pieces)


def _offset(text: bytes, line: int) -> int:
    return sum(map(len, islice(io.BytesIO(text), line - 1)))


def _read_delimited(text: bytes, source: TableSource) -> Sheet:
    """Read an ordinary text table, with the conventions of PyMeasure, QCoDeS, brains-py and EasyEXPERT."""
    # EasyEXPERT's other export has an ordinary table, below so many settings that those might pass for the rows.
    easyexpert = _EASYEXPERT_SETTINGS.match(text[:100_000])
    if easyexpert and source.form.header_line is None:
        source = replace(source, form=replace(source.form, header_line=_names_line(easyexpert[0])))
    if qcodes := _QCODES.search(text[:20_000]) if source.form.header_line is None else None:
        source = replace(source, form=replace(source.form, header_line=text.count(b"\n", 0, qcodes.start()) + 1))
        text = b"".join((text[: qcodes.end(1)], b"\n\n", text[qcodes.end() :]))
    layout = find_layout(text, source)
    start = _offset(text, layout.first_line)
    above = [line.decode() for line in text[:start].splitlines() if line.strip()]
    units, kind = name_columns(layout), f"text, {SEPARATORS.get(layout.separator, layout.separator)}-separated"
    if "," in layout.numeric.values():
        kind += ", decimal comma"
    if above and above[0].startswith("#Procedure:"):
        kind = "PyMeasure results"
    elif easyexpert:
        known = units_in_settings([split(line, layout.separator) for line in above])
        units, kind = {name: unit or known.get(name, "") for name, unit in units.items()}, "Keysight EasyEXPERT"
    elif all(re.fullmatch(r"(In|Out)put \d+", name) for name in units) and above[-1].startswith("#"):
        # The file names no units. These are the convention of brains-py, which stores currents after the gain.
        units, kind = {name: "V" if name.startswith("In") else "nA" for name in units}, BRAINSPY
    units = units_from_settings(units, [split(line, layout.separator) for line in above if "unit" in line.casefold()])
    sheet = read_rows(memoryview(text)[start:], layout, units, source)
    take_stated_units(sheet)
    if qcodes:
        _take_labels(sheet, split(qcodes[2].decode().strip().lstrip("# "), layout.separator))
        sheet.notes[:0] = qcodes[0].decode().splitlines()[1:]
        kind = "QCoDeS"
    titles = len(above) - len(layout.header)
    remarks = [f"{titles:,} line{'s' * (titles > 1)} above the table kept as notes."] * (titles > 0)
    return replace(sheet, kind=kind, notes=above + sheet.notes, remarks=remarks + sheet.remarks)


def _names_line(above: bytes) -> int:
    """The number of the line of column names: the last above the rows, or the one before it if the last holds units."""
    lines = above.decode().rstrip().split("\n")
    return len(lines) - all(map(is_unit, re.findall(r'[^\s,;"]+', lines[-1]))) * ("." not in lines[-2])


def _take_labels(sheet: Sheet, labels: list[str]) -> None:
    """Make the labels that QCoDeS gives its columns aliases of them, and take the units that the labels state."""
    for name, (label, unit) in zip(sheet.names, map(split_heading, labels), strict=False):
        sheet.aliases[label], sheet.units[name] = name, sheet.units[name] or unit
