"""Splitting lines into cells and parsing cells as numbers. Arrow does the bulk, and Python only the unusual ones.

The text is cut into blocks, so that an odd line slows only its own block, and so that threads can share the work.
"""

from __future__ import annotations

import os
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv

from labrc.files.tables.arrays import is_filled, null_unless, parse_floats, to_arrow, to_cells
from labrc.files.tables.form import TableFormat, TableSource
from labrc.files.tables.layout import Layout, split
from labrc.files.tables.spelling import is_missing, to_number

SPELT_ROWS = 2000  # the rows whose spelling decides whether whole numbers are codes
_BLOCK_BYTES = 1 << 19
_SWAP_MARKS = bytes.maketrans(b".,", b",.")
_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
T = TypeVar("T")


@dataclass(frozen=True)
class CellGrid:
    """Every line as a row of text cells, null where empty."""

    columns: list[Any]  # Arrow arrays
    lines: NDArray[np.int64]
    odd: dict[int, list[str]]  # the cells of each row that has more or fewer cells than most, by its index
    line: Callable[[int], str] = str  # the text of a line, by its number
    # By its first row, each block that went straight to numbers. Its cells in `columns` only stand in for the text.
    numbers: dict[int, list[pa.Array]] = field(default_factory=dict)


def split_cells(body: memoryview, layout: Layout, source: TableSource, *, as_text: bool = False) -> CellGrid:
    """Split the lines of a table into cells.

    `body` is UTF-8 from `layout.first_line` on, and ends with a line break.

    Unless `as_text`, a block of nothing but plain numbers is parsed in one pass. The first rows are always text too,
    since their spelling decides the type of a column.
    """
    blocks = list(_blocks(body, layout))
    counts = [int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))) for block in blocks]
    source.check_size(sum(counts), max(layout.width, len(layout.headings)))
    if not blocks:
        raise source.refusal("it has no rows of data. Check that the export worked.")
    firsts = list(accumulate(counts, initial=layout.first_line))
    marks = {layout.numeric.get(place) for place in range(max(layout.width, len(layout.headings)))}
    mark = marks.pop() if len(marks) == 1 and not (as_text or source.form.missing) else None
    stand_in = to_arrow(np.zeros(max(counts), np.int8)).cast(pa.string())

    def read(index: int) -> CellGrid:
        block, lines = bytes(blocks[index]), range(firsts[index], firsts[index + 1])
        block = _single_spaces(block) if layout.separator == " " else block
        if mark and lines.start > layout.first_line + SPELT_ROWS and (plain := _plain_numbers(block, layout, mark)):
            return CellGrid(
                [stand_in[: len(lines)]] * layout.width, np.arange(lines.start, lines.stop), {}, str, {0: plain}
            )
        return _split_block(block, lines, layout, source)

    grids = _each(read, len(blocks))
    starts = list(accumulate((len(grid.lines) for grid in grids), initial=0))
    lines_of = lru_cache(2)(lambda index: bytes(blocks[index]).splitlines())

    def line(number: int) -> str:
        index = bisect_right(firsts, number) - 1
        return lines_of(index)[number - firsts[index]].decode()

    return CellGrid(
        [pa.chunked_array(chunks) for chunks in zip(*(grid.columns for grid in grids), strict=True)],
        np.concatenate([grid.lines for grid in grids]),
        {start + row: cells for start, grid in zip(starts, grids, strict=False) for row, cells in grid.odd.items()},
        line,
        {start: grid.numbers[0] for start, grid in zip(starts, grids, strict=False) if grid.numbers},
    )


def _each(work: Callable[[int], T], count: int) -> list[T]:
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        return list(pool.map(work, range(count)))


def _blocks(body: memoryview, layout: Layout) -> Iterator[memoryview]:
    """Cut the text into blocks of whole lines. No block ends within quotes."""
    start = stop = quotes = 0
    while stop < len(body):
        piece = bytes(body[stop : stop + _BLOCK_BYTES])
        size = piece.rfind(b"\n") + 1 or len(piece)
        stop += size
        quotes += piece.count(b'"', 0, size) if layout.quoting and b'"' in piece else 0
        if stop == len(body) or (quotes % 2 == 0 and body[stop - 1] == ord("\n")):
            yield body[start:stop]
            start = stop


def _plain_numbers(block: bytes, layout: Layout, mark: str) -> list[pa.Array]:
    """Parse a block straight into columns of numbers. The list is empty unless every line is a full row of numbers.

    Such a row may have empty cells.
    """
    types = {str(place): pa.float64() for place in range(layout.width)}
    reading = csv.ReadOptions(column_names=list(types), use_threads=False, block_size=len(block) + 1)
    parsing = csv.ParseOptions(delimiter=layout.separator, quote_char=False, ignore_empty_lines=False)
    converting = csv.ConvertOptions(column_types=types, null_values=[""], decimal_point=mark)
    try:
        table = csv.read_csv(pa.BufferReader(block), reading, parsing, converting, pa.system_memory_pool())
    except pa.ArrowInvalid:
        return []
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    return columns if any(column.null_count == 0 for column in columns) else []  # else a row may be blank


def _split_block(block: bytes, numbers: range, layout: Layout, source: TableSource) -> CellGrid:
    """Split a block of lines into cells of text. `numbers` are the numbers of its lines in the file."""
    quoted = layout.quoting and b'"' in block
    odd: dict[int, list[str]] = {}

    def keep(row: csv.InvalidRow) -> str:
        cells = split(row.text, layout.separator) if quoted else map(str.strip, row.text.split(layout.separator))
        odd[row.number - 1] = list(cells)
        return "skip"

    types = {str(place): pa.string() for place in range(layout.width)}
    # With its own threads, Arrow would not know the number of an odd row.
    reading = csv.ReadOptions(column_names=list(types), use_threads=False, block_size=len(block) + 1)
    parsing = csv.ParseOptions(
        delimiter=layout.separator,
        quote_char=quoted and '"',
        newlines_in_values=quoted,
        ignore_empty_lines=False,
        invalid_row_handler=keep,
    )
    converting = csv.ConvertOptions(check_utf8=False, column_types=types, null_values=[""], strings_can_be_null=True)
    table = csv.read_csv(pa.BufferReader(block), reading, parsing, converting, pa.system_memory_pool())
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    if layout.separator != " " and (b" " in block or (layout.separator != "\t" and b"\t" in block)):
        columns = [_trimmed(column, quoted) for column in columns]
    if odd:
        columns = _with_odd_rows(columns, odd)
    lines = np.arange(numbers.start, numbers.start + len(columns[0]))
    if quoted and len(lines) != len(numbers):
        cells = [[column[row].as_py() or "" for column in columns] for row in range(len(lines))]
        lines = _lines_past_quotes([odd.get(row, each) for row, each in enumerate(cells)], lines, layout, source)
    return CellGrid(columns, lines, odd)


def _single_spaces(block: bytes) -> bytes:
    """Rewrite lines of aligned columns so that exactly one space separates their cells."""
    signs = np.frombuffer(block.replace(b"\t", b" ").replace(b"\r", b""), np.uint8)
    spare = signs == ord(" ")
    spare[1:] &= signs[:-1] <= ord(" ")
    signs = signs[~spare] if spare.any() else signs
    last = np.append((signs[:-1] == ord(" ")) & (signs[1:] == ord("\n")), False)
    return (signs[~last] if last.any() else signs).tobytes()


def _trimmed(column: pa.Array, quoted: bool) -> pa.Array:
    if quoted:  # Arrow sees a quote only straight after the separator
        column = pc.replace_substring_regex(column, r'^\s+"(.*)"\s*$', r"\1")
    column = pc.ascii_trim_whitespace(column)
    return null_unless(column, pc.binary_length(column).cast(pa.bool_()))


def _with_odd_rows(columns: list[pa.Array], odd: dict[int, list[str]]) -> list[pa.Array]:
    """Put the rows that Arrow skipped back in their places, cut or filled to the common width."""
    regular = len(columns[0])
    is_odd = np.zeros(regular + len(odd), bool)
    is_odd[list(odd)] = True
    order = to_arrow(np.where(is_odd, regular + np.cumsum(is_odd), np.cumsum(~is_odd)) - 1)
    extras = ([cells[place] if place < len(cells) else "" for cells in odd.values()] for place in range(len(columns)))
    return [
        pa.concat_arrays([column, to_cells(extra)]).take(order) for column, extra in zip(columns, extras, strict=True)
    ]


def _lines_past_quotes(
    rows: Sequence[list[str]], lines: NDArray[np.int64], layout: Layout, source: TableSource
) -> NDArray[np.int64]:
    """The true line numbers where cells hold line breaks. A cell that has swallowed rows is refused."""
    breaks = np.array([sum(cell.count("\n") for cell in cells) for cells in rows])
    lines = lines + np.cumsum(breaks) - breaks
    for row in np.flatnonzero(breaks).tolist():
        later = [line for cell in rows[row] for line in cell.split("\n")[1:]]
        if any(line.count(layout.separator) >= layout.width - 1 and any(map(str.isdigit, line)) for line in later):
            raise source.refusal("a quote is not closed, and takes in the rows below. Close it.", int(lines[row]))
    return lines


def to_floats(
    column: pa.ChunkedArray, mark: str, form: TableFormat, known: Mapping[int, pa.Array] | None = None
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Parse a column of text. Return its numbers, NaN where there is none, and which cells are neither number nor gap.

    `known` has the numbers of some chunks, by their first rows.
    """
    values, bad = np.empty(len(column)), np.zeros(len(column), bool)
    chunks = list(filter(len, column.chunks))
    starts = list(accumulate(map(len, chunks), initial=0))

    def convert(index: int) -> None:
        rows = slice(starts[index], starts[index + 1])
        if known and rows.start in known:
            values[rows] = parse_floats(known[rows.start])
        else:
            _convert(chunks[index], mark, form, values[rows], bad[rows])

    if len(chunks) - len(known or ()) < 4:  # too little work to start threads for
        for index in range(len(chunks)):
            convert(index)
    else:
        _each(convert, len(chunks))
    return values, bad


def _convert(
    cells: pa.Array, mark: str, form: TableFormat, values: NDArray[np.float64], bad: NDArray[np.bool_]
) -> None:
    dotted = _swap_marks(cells) if mark == "," else cells
    if not form.missing:
        with suppress(pa.ArrowInvalid):
            values[:] = parse_floats(dotted)
            return
    plain = pc.and_not(pc.match_substring_regex(dotted, _PLAIN), pc.is_in(cells, to_cells(form.missing)))
    values[:] = parse_floats(null_unless(dotted, plain))
    others = np.flatnonzero(np.isnan(values) & is_filled(cells))
    spelt = cells.take(to_arrow(others)).dictionary_encode()
    which = spelt.indices.to_pylist()
    numbers = [
        np.nan if is_missing(word, form.missing) else to_number(word, mark, certain=bool(form.decimal))
        for word in map(str.strip, spelt.dictionary.to_pylist())
    ]
    values[others] = np.array(numbers, float)[which]
    bad[others] = np.array([number is None for number in numbers], bool)[which]


def _swap_marks(cells: pa.Array) -> pa.Array:
    validity, offsets, text = cells.buffers()
    swapped = pa.py_buffer(text.to_pybytes().translate(_SWAP_MARKS))
    return pa.Array.from_buffers(pa.string(), len(cells), [validity, offsets, swapped], offset=cells.offset)
