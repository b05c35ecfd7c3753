"""Lines into cells and cells into numbers, at the speed of Arrow. Only what is out of the ordinary meets Python."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from labrc.tables.form import MAX_LINE_BYTES, Form, Source
from labrc.tables.layout import Layout, split
from labrc.tables.spelling import is_missing, to_number

_SWAP_MARKS = bytes.maketrans(b".,", b",.")
_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


@dataclass(frozen=True)
class Grid:
    """Every line as a row of text cells, null where empty."""

    columns: list[pa.ChunkedArray]
    lines: NDArray[np.int64]
    odd: dict[int, list[str]]  # by row, the cells of those that have more or fewer than most


def split_cells(body: bytes, layout: Layout, source: Source) -> Grid:
    """`body` is UTF-8 from `layout.first_line` on, with \\n after every line."""
    count = int(np.count_nonzero(np.frombuffer(body, np.uint8) == ord("\n")))
    source.check_size(count, max(layout.width, len(layout.headings)))
    if layout.separator == " ":
        body = _single_spaces(body)
    quoted = layout.quoting and b'"' in body
    odd: dict[int, list[str]] = {}

    def keep(row: csv.InvalidRow) -> str:
        cells = split(row.text, layout.separator) if quoted else map(str.strip, row.text.split(layout.separator))
        odd[row.number - 1] = list(cells)
        return "skip"

    types = {str(place): pa.string() for place in range(layout.width)}
    # With threads, Arrow does not know the number of an odd row.
    reading = csv.ReadOptions(column_names=list(types), use_threads=False, block_size=MAX_LINE_BYTES)
    parsing = csv.ParseOptions(
        delimiter=layout.separator,
        quote_char=quoted and '"',
        newlines_in_values=quoted,
        ignore_empty_lines=False,
        invalid_row_handler=keep,
    )
    converting = csv.ConvertOptions(check_utf8=False, column_types=types, null_values=[""], strings_can_be_null=True)
    try:
        table = csv.read_csv(pa.BufferReader(body), reading, parsing, converting)
    except pa.ArrowInvalid as error:
        message = f"a line is over {MAX_LINE_BYTES:,} bytes long, or a quote is never closed. Correct it."
        raise source.refusal(message) from error
    columns = table.columns
    if layout.separator != " " and (b" " in body or (layout.separator != "\t" and b"\t" in body)):
        columns = [_trimmed(column, quoted) for column in columns]
    if odd:
        columns = _with_odd_rows(columns, odd, source)
    lines = np.arange(layout.first_line, layout.first_line + len(columns[0]))
    if quoted and (len(lines) != count or body.count(b'"') % 2):
        lines = _lines_past_quotes(columns, lines, layout, source)
    return Grid(columns, lines, odd)


def _single_spaces(body: bytes) -> bytes:
    """Aligned columns as cells with one space between them."""
    signs = np.frombuffer(body.replace(b"\t", b" "), np.uint8)
    spare = signs == ord(" ")
    spare[1:] &= signs[:-1] <= ord(" ")
    return (signs[~spare] if spare.any() else signs).tobytes().replace(b" \n", b"\n")


def _trimmed(column: pa.ChunkedArray, quoted: bool) -> pa.ChunkedArray:
    if quoted:  # Arrow sees a quote only straight after the separator
        column = pc.replace_substring_regex(column, r'^\s+"(.*)"\s*$', r"\1")
    column = pc.ascii_trim_whitespace(column)
    lengths = pc.binary_length(column)
    return pc.if_else(lengths.cast(pa.bool_()), column, None) if pc.min(lengths).as_py() == 0 else column


def _with_odd_rows(columns: list[pa.ChunkedArray], odd: dict[int, list[str]], source: Source) -> list[pa.ChunkedArray]:
    """Put the rows that Arrow skipped back in their places, cut or filled to the common width."""
    regular, total = len(columns[0]), len(columns[0]) + len(odd)
    source.check_size(total, len(columns))
    is_odd = np.zeros(total, bool)
    is_odd[list(odd)] = True
    order = np.where(is_odd, regular + np.cumsum(is_odd), np.cumsum(~is_odd)) - 1
    blocks = [pa.array(order[start : start + 50_000]) for start in range(0, total, 50_000)]
    merged = []
    for place, column in enumerate(columns):
        extra = pa.array([cells[place] or None if place < len(cells) else None for cells in odd.values()], pa.string())
        both = pa.concat_arrays([*column.chunks, extra])
        merged.append(pa.chunked_array([both.take(block) for block in blocks]))
    return merged


def _lines_past_quotes(
    columns: list[pa.ChunkedArray], lines: NDArray[np.int64], layout: Layout, source: Source
) -> NDArray[np.int64]:
    """The true line numbers where cells hold line breaks. A cell that has swallowed rows is refused."""
    breaks = sum(pc.count_substring(column, "\n").fill_null(0).to_numpy() for column in columns)
    lines = lines + np.cumsum(breaks) - breaks
    for row in np.flatnonzero(breaks):
        later = [line for column in columns for line in (column[row].as_py() or "").split("\n")[1:]]
        if any(line.count(layout.separator) >= layout.width - 1 and any(map(str.isdigit, line)) for line in later):
            raise source.refusal("a quote is not closed, and takes in the rows below. Close it.", int(lines[row]))
    return lines


def to_floats(column: pa.ChunkedArray, mark: str, form: Form) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """The numbers, NaN where there is none, and which cells hold something else than a number or a gap."""
    values, bad = np.empty(len(column)), np.zeros(len(column), bool)
    start = 0
    for chunk in filter(len, column.chunks):
        rows = slice(start, start := start + len(chunk))
        dotted = _swap_marks(chunk) if mark == "," else chunk
        if not form.missing:
            with suppress(pa.ArrowInvalid):
                values[rows] = _as_numpy(dotted.cast(pa.float64()))
                continue
        plain = pc.and_not(
            pc.match_substring_regex(dotted, _PLAIN), pc.is_in(chunk, pa.array(form.missing, pa.string()))
        )
        values[rows] = _as_numpy(pc.if_else(plain, dotted, None).cast(pa.float64()))
        others = np.flatnonzero(~plain.fill_null(True).to_numpy(zero_copy_only=False))
        spelt = chunk.take(others).dictionary_encode()
        words = [word.strip() for word in spelt.dictionary.to_pylist()]
        numbers = [
            np.nan if is_missing(w, form.missing) else to_number(w, mark, certain=bool(form.decimal)) for w in words
        ]
        values[rows][others] = np.array(numbers, float)[spelt.indices]
        bad[rows][others] = np.array([number is None for number in numbers], bool)[spelt.indices]
    return values, bad


def _swap_marks(chunk: pa.Array) -> pa.Array:
    validity, offsets, text = chunk.buffers()
    swapped = pa.py_buffer(text.to_pybytes().translate(_SWAP_MARKS))
    return pa.Array.from_buffers(pa.string(), len(chunk), [validity, offsets, swapped], offset=chunk.offset)


def _as_numpy(numbers: pa.Array) -> NDArray[Any]:
    """Arrow's `to_numpy` imports pandas, which takes as long as reading a million rows."""
    return numbers.to_numpy(zero_copy_only=False) if numbers.null_count else np.from_dlpack(numbers)
