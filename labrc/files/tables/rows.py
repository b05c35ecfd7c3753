"""Turning the lines below a header into columns. Each line becomes a row, or is kept as a note, or is refused."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from labrc.errors import unknown
from labrc.files.tables.arrays import is_filled, to_arrow, to_cells
from labrc.files.tables.cells import SPELT_ROWS, split_cells, to_floats
from labrc.files.tables.form import TableSource
from labrc.files.tables.layout import Layout, is_comment
from labrc.files.tables.sheet import Sheet, distinct_names
from labrc.files.tables.spelling import is_doubtful, is_missing, is_number
from labrc.files.tables.units import split_heading, unit_symbol

_WORD = re.compile(r"[^\W\d]{2}|^\W*[^\W\d]")


def name_columns(layout: Layout) -> dict[str, str]:
    """Each name with its unit. Headings that differ only in their brackets, as I (up) and I (down), stay whole."""
    pairs = [split_heading(heading) for heading in layout.headings]
    uses = Counter(name for name, _ in set(pairs))
    names = [name if uses[name] == 1 else heading for heading, (name, _) in zip(layout.headings, pairs, strict=True)]
    units = dict(enumerate(unit for _, unit in pairs))
    for place, unit in enumerate(layout.units[: len(names)]):
        if unit and unit != "-":
            names[place], units[place] = (names if units[place] == unit else layout.headings)[place], unit_symbol(unit)
    names = distinct_names(names + [""] * (layout.width - len(names)))
    return {name: units.get(place, "") for place, name in enumerate(names)}


def read_rows(body: bytes | memoryview, layout: Layout, units: dict[str, str], source: TableSource) -> Sheet:
    """Read the lines below the header as a sheet. `units` names every column, also those that most rows lack."""
    names, kept_as_text = list(units), set()
    for given in source.form.text:
        if (name := given if given in units else split_heading(given)[0]) not in units:
            raise source.refusal(str(unknown("column", given, names)))
        kept_as_text.add(names.index(name))
    numeric = {place: mark for place, mark in layout.numeric.items() if place not in kept_as_text}
    return _Rows(
        memoryview(body), replace(layout, numeric=numeric, text=layout.text | kept_as_text), units, source
    ).sheet()


class _Rows:
    """The lines below a header, split into cells, while they are sorted into rows of data and notes."""

    def __init__(self, body: memoryview, layout: Layout, units: dict[str, str], source: TableSource) -> None:
        self.body, self.layout, self.units, self.source = body, layout, dict(units), source
        self.grid = split_cells(body, layout, source)
        self.columns = list(self.grid.columns)
        # Without a header, the longest row says how many columns there are.
        longest = max((len(cells) for cells in self.grid.odd.values() if all(map(is_number, cells))), default=0)
        if not layout.headings and layout.separator != " " and longest > len(units):
            self.units = dict.fromkeys(distinct_names([""] * longest), "")
        self.names = list(self.units)
        source.check_size(len(self.grid.lines), len(self.names))
        self.columns += [self._from_long_rows(place) for place in range(layout.width, len(self.names))]
        self.floats = {
            place: to_floats(self.columns[place], mark, source.form, self._known(place))
            for place, mark in layout.numeric.items()
        }
        self.keep = self._filled()
        self.aside: list[int] = []
        self.short: list[int] = []
        self.repeats: list[int] = []

    def sheet(self) -> Sheet:
        """Sort the lines into rows and notes, and build the sheet with remarks on what was unusual."""
        self._sort_suspects()
        if not self.keep.any():
            raise self.source.refusal("it has no rows of data. Check that the export worked.")
        rows = slice(None) if self.keep.all() else self.keep
        columns = {}
        for place, name in enumerate(self.names):
            values = self._values(place, rows)
            named = any(self.layout.headings[place : place + 1])
            if named or values.dtype.kind != "f" or not np.isnan(values).all() or self._is_inner_gap(place):
                columns[name] = values
        lines = self.grid.lines[rows]
        remarks = [
            self._remark(self.aside, "not data, and kept as a note"),
            self._remark(self.short, "shorter than the other rows, and filled with empty cells"),
            *(
                f"The column {name!r} is kept as text, such as {values[0][:40]!r}."
                for name, values in columns.items()
                if values.dtype.kind == "O" and re.match(r"[-+(]?\d", values[0]) and name not in self.source.form.text
            ),
        ]
        return Sheet(
            self.source,
            columns,
            {name: self.units[name] for name in columns},
            lines,
            has_header=bool(self.layout.headings),
            notes=[self._line(row) for row in self.aside],
            remarks=[remark for remark in remarks if remark],
            breaks=sorted(set(np.searchsorted(lines, self.grid.lines[self.repeats]).tolist()) - {0, len(lines)}),
        )

    def _known(self, place: int) -> dict[int, pa.Array]:
        return {row: columns[place] for row, columns in self.grid.numbers.items() if place < len(columns)}

    def _spelt(self, place: int, rows: slice | NDArray[np.bool_]) -> pa.ChunkedArray:
        """The cells of a column as written, which takes a second pass if some went straight to numbers."""
        if self._known(place):
            self.grid = split_cells(self.body, self.layout, self.source, as_text=True)
            self.columns[: self.layout.width] = self.grid.columns
        return self.columns[place] if isinstance(rows, slice) else self.columns[place].filter(to_arrow(rows))

    def _from_long_rows(self, place: int) -> pa.ChunkedArray:
        cells = {row: odd[place] for row, odd in self.grid.odd.items() if place < len(odd)}
        rows = len(self.grid.lines)
        return pa.chunked_array(
            [to_cells([cells.get(row, "") for row in range(rows)]) if cells else pa.nulls(rows, pa.string())]
        )

    def _is_inner_gap(self, place: int) -> bool:
        """Whether an empty column lies before filled ones in a table with no header.

        There the columns are known by their places, so such a column has to stay.
        """
        later = self.columns[place:]
        return not self.layout.headings and any(column.null_count < len(column) for column in later)

    def _filled(self) -> NDArray[np.bool_]:
        if any(column.null_count == 0 for column in self.columns):
            return np.ones(len(self.grid.lines), bool)
        filled = reduce(np.logical_or, map(is_filled, self.columns))
        filled[list(self.grid.odd)] = [any(cells) for cells in self.grid.odd.values()]
        return filled

    def _line(self, row: int) -> str:
        return self.grid.line(int(self.grid.lines[row]))

    def _cells(self, row: int) -> list[str]:
        return self.grid.odd.get(row) or [column[row].as_py() or "" for column in self.grid.columns]

    def _sort_suspects(self) -> None:
        """Decide on each line that is not plainly a row."""
        suspect = reduce(np.logical_or, (bad for _, bad in self.floats.values()), np.zeros(len(self.keep), bool))
        suspect[list(self.grid.odd)] = True
        if self.floats and 0 not in self.floats:  # a comment would pass for a label with no values
            suspect |= reduce(np.logical_and, (np.isnan(values) for values, _ in self.floats.values()))
        last = len(self.keep) - 1 - int(np.argmax((self.keep & ~suspect)[::-1]))  # of the plain rows
        for row in np.flatnonzero(suspect & self.keep).tolist():
            line, cells = self._line(row), self._cells(row)
            if line.strip() in self.layout.header:
                self.repeats.append(row)
            elif not is_comment(line) and not self._is_note(row, cells, in_footer=row > last):
                self._check_row(row, cells)
                continue
            self.keep[row] = False
            self.aside.append(row)

    def _is_note(self, row: int, cells: list[str], *, in_footer: bool) -> bool:
        """Whether a line is a note and no row of data: a footer, or a subtitle or a setting between rows."""
        filled = [cell for cell in cells if not is_missing(cell, self.source.form.missing)]
        words = [cell for cell in filled if _WORD.search(cell) and not is_number(cell)]
        odd, wrong = row in self.grid.odd, any(bad[row] for _, bad in self.floats.values())
        if not words or not (odd or wrong):
            return False
        if words[0] != filled[0]:  # it begins like a row, as `12 rows exported` does
            return in_footer and odd and wrong and self.layout.separator == " " and 2 * len(words) > len(filled)
        labelled = 0 in self.layout.text
        if labelled and not wrong:
            return len(filled) == 1 and (in_footer or not re.search(r"\d", filled[0]))
        if labelled and not odd and len(filled) > 1 and not filled[0].endswith((":", "=")):
            return False
        setting = any(cell.endswith((":", "=")) for cell in filled[:3])
        subtitle = len(self.names) > 1 and (len(filled) == 1 or (odd and self.layout.separator == " "))
        return in_footer or setting or subtitle

    def _check_row(self, row: int, cells: list[str]) -> None:
        """Refuse a row whose cells do not fit the columns, or with text where a number belongs. Note a short row."""
        line, width, refusal = int(self.grid.lines[row]), self.layout.width, self.source.refusal
        spaced = self.layout.separator == " "
        if any(cells[len(self.names) :]) or (spaced and len(cells) != width):
            hint = (
                "Write nan in an empty cell"
                if len(cells) < width
                else "Put quotes round a cell that holds the separator"
            )
            message = f"it has {len(cells)} cells, and the table has {len(self.names)} columns. {hint}, or correct it."
            raise refusal(message, line, flag=f"--last-line {line - 1} if the table ends before it")
        for place, (_, bad) in self.floats.items():
            if not bad[row]:
                continue
            cell, name = cells[place], self.names[place]
            if is_doubtful(cell):
                message = f"the mark in {cell!r} may set off decimals or thousands. Write every number in one way."
                raise refusal(message, line, name, "--decimal comma or --decimal point")
            if len(cells) > 1 and all(_WORD.search(c) and not is_number(c) and not is_missing(c) for c in cells if c):
                text = self._line(row).strip()[:60]
                message = f"{text!r} stands among the rows. If a second table begins there, split the file."
                raise refusal(message, line, flag=f"--last-line {line - 1} or --header-line {line}")
            flags = f"--missing {cell[:40]!r} to leave such cells empty, or --text {name!r} to keep the column as text"
            raise refusal(f"{cell[:40]!r} is not a number. Correct it.", line, name, flags)
        if len(cells) <= max(self.floats, default=0) and self.layout.quoting:
            self.short.append(row)

    def _values(self, place: int, rows: slice | NDArray[np.bool_]) -> NDArray[Any]:
        """The values of one column in the chosen rows, as floats, whole numbers or text."""
        if place in self.floats:
            values = self.floats[place][0][rows]
            if (values[:20] != np.rint(values[:20])).any():  # plainly neither whole numbers nor codes
                return values
        cells = self.columns[place] if isinstance(rows, slice) else self.columns[place].filter(to_arrow(rows))
        if place not in self.floats and place not in self.layout.text:  # it was empty in the first lines
            values, bad = to_floats(cells, next(iter(self.layout.numeric.values()), "."), self.source.form)
        if place in self.layout.text or (place not in self.floats and bad.any()):
            return _as_text(cells)
        if not all(re.fullmatch(r"[+-]?\d+", cell or "") for cell in cells[:20].to_pylist()):
            return values
        # Leading zeros mark a code, such as a word of bits, whose length matters.
        if (values == np.rint(values)).all() and np.abs(values).max() < 2**63:
            if pc.any(pc.match_substring_regex(cells[:SPELT_ROWS], r"^0\d+$")).as_py():
                return _as_text(self._spelt(place, rows))
            if np.abs(values).max() < 2**53:
                return values.astype(np.int64)
            if pc.all(pc.match_substring_regex(cells := self._spelt(place, rows), r"^-?\d+$")).as_py():
                return cells.cast(pa.int64()).to_numpy()
        return values

    def _remark(self, rows: list[int], what: str) -> str:
        if not rows:
            return ""
        numbers = ", ".join(str(self.grid.lines[row]) for row in rows[:6])
        more = f" and {len(rows) - 6:,} more" if len(rows) > 6 else ""
        subject = f"Lines {numbers}{more} are" if len(rows) > 1 else f"Line {numbers} is"
        return f"{subject} {what}: {' '.join(self._line(rows[0]).split())[:60]!r}{' and so on' * (len(rows) > 1)}."


def _as_text(cells: pa.ChunkedArray) -> NDArray[Any]:
    return np.array([cell or "" for cell in cells.to_pylist()], object)
