"""Finding the table in delimited text, from its first lines: separator, header, units and kinds of column."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from labrc.files.tables.form import MAX_LINE_BYTES, TableSource
from labrc.files.tables.spelling import is_missing, is_number, proven_mark
from labrc.files.tables.units import is_unit, without_brackets

SEPARATORS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma", " ": "space"}
_HEAD_ROWS, _HEAD_BYTES = (10, 200), 20_000  # how much is looked at
_COMMENT = re.compile(r"\s*(#+|%+|//+|!)")
_RULE = re.compile(r"[\s|;,:+]*[-=_*~]{3}[-=_*~\s|;,:+]*|\s*```.*")


@dataclass(frozen=True)
class Layout:
    """How the table is laid out in a text file: its separator, where its rows begin, and what its columns hold."""

    separator: str
    first_line: int  # the rows begin here
    width: int  # the cells in most rows
    headings: list[str]  # none if there is no header
    units: list[str] = field(default_factory=list)  # from a row of their own
    numeric: dict[int, str] = field(default_factory=dict)  # the decimal mark of each column known to hold numbers
    text: set[int] = field(default_factory=set)  # the columns known to hold text
    header: list[str] = field(default_factory=list)  # the header's lines as written, to recognise a repeat
    quoting: bool = True


def split(line: str, separator: str) -> list[str]:
    """The cells of one line, without quotes or the spaces around them."""
    if '"' not in line:
        return line.split() if separator == " " else [cell.strip() for cell in line.split(separator)]
    if separator == " ":
        line = " ".join(line.split())
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:  # a cell past the module's limit on length
        return [line]


def is_comment(line: str) -> bool:
    """Whether a line is a comment or a ruled line. A row that begins with Excel's #N/A is neither."""
    first = re.split(r"[\t;|, ]", line.strip(), maxsplit=1)[0]
    return bool(_RULE.fullmatch(line) or (_COMMENT.match(line) and not is_missing(first)))


@dataclass(frozen=True)
class _Line:
    number: int
    text: str
    separator: str

    @cached_property
    def cells(self) -> list[str]:
        return split(self.text, self.separator)

    @cached_property
    def numbers(self) -> list[str]:
        return list(filter(is_number, self.cells))

    @cached_property
    def filled(self) -> int:
        """The number of its cells, without the empty ones at its end."""
        return max((place for place, cell in enumerate(self.cells, 1) if cell), default=0)

    @cached_property
    def labelled(self) -> bool:
        """Whether it begins with text, as a setting above the table does."""
        first = next((cell for cell in self.cells if not is_missing(cell)), "0")
        return not is_number(first)

    @property
    def weight(self) -> float:
        """How much it looks like a row of data."""
        return len(self.numbers) * (0.1 if self.labelled or self.filled == 1 else 1.0) + 0.001 * (self.filled > 1)


def find_layout(data: bytes, source: TableSource) -> Layout:
    """Work out the layout of a table from its first lines, or refuse one that can be read in two ways."""
    head = dict(_head(data, source))
    declared = re.fullmatch(r'"?sep=(.)"?[\t;,]*', head.get(1, ""), re.I)  # Excel's way to name the separator
    given = source.form.separator or (declared and declared[1] in SEPARATORS and declared[1])
    if declared:
        del head[1]
    header_line = source.form.header_line or 0
    if header_line and header_line not in head:
        raise source.refusal("--header-line names a line that is empty or past the end. Count from 1.", header_line)
    below = {number: text for number, text in head.items() if number > header_line and not is_comment(text)}
    separator = given or _vote(below)
    lines = [_Line(number, text, separator) for number, text in head.items()]
    candidates = [line for line in lines if line.number in below and line.filled]
    rows = _typical(candidates) or (candidates if header_line else [])
    if not rows:
        raise source.refusal("it has no rows of data. Check that the export worked.")
    source.check_size(1, len(rows[0].cells))
    if separator == "," and not given and all(_commas_may_be_decimal(row.text) for row in rows):
        above = [line for line in lines if line.number < rows[0].number and not line.numbers]
        if source.form.decimal == "," or (above and source.form.decimal is None and "," not in above[-1].text):
            return find_layout(data, replace(source, form=replace(source.form, separator=" ")))
        if not above and source.form.decimal is None:
            message = f"{rows[0].text.strip()!r} may have a decimal comma or be two cells. Add a line of column names."
            raise source.refusal(message, rows[0].number, flag="--decimal comma or --separator comma")
    return _with_header(lines, rows, source)


def _head(data: bytes, source: TableSource) -> Iterator[tuple[int, str]]:
    """The first lines that are not blank, with their numbers. Those that may be comments or settings count little."""
    count = size = 0.0
    for number, line in enumerate(io.BytesIO(data), 1):
        if len(line) > MAX_LINE_BYTES:
            raise source.refusal(f"a line holds at most {MAX_LINE_BYTES:,} bytes. Is this a table?", number)
        if number < (source.form.header_line or 0) or line.isspace():
            continue
        yield number, line.decode().rstrip("\r\n")
        share = 0.0 if line.startswith(b"#") else 1.0 if re.match(rb'[\s"]*[-+.\d]', line) else 0.1
        count, size = count + max(share, 0.002), size + share * len(line)
        if count >= _HEAD_ROWS[1] or (count >= _HEAD_ROWS[0] and size >= _HEAD_BYTES):
            return


def _commas_may_be_decimal(text: str) -> bool:
    return all(re.fullmatch(r"[+-]?\d+,\d+([eE][+-]?\d+)?", word) for word in text.split() if "," in word)


def _vote(lines: dict[int, str]) -> str:
    """Choose the separator by a vote, in which each line favours the one that leaves most of it in numbers."""
    votes: dict[str, float] = dict.fromkeys(" ", 0.0)
    for number, text in lines.items():
        unquoted = re.sub(r'"[^"]*"', "", text)
        options = [_Line(number, text, separator) for separator in "\t;|," if separator in unquoted]
        spaced = _Line(number, text, " ")
        decimal = len(spaced.numbers) > 1 and _commas_may_be_decimal(text)
        only_numbers = len(spaced.numbers) == len(spaced.cells) > 1 and ", " not in text  # `0, 3` is a list
        if not options or only_numbers or (decimal and options[0].separator == ","):
            options = [*(option for option in options if option.separator != ","), spaced]
        best = max(options, key=lambda option: sum(map(len, option.numbers)))
        if best.numbers or best.separator != " ":
            votes[best.separator] = votes.get(best.separator, 0.0) + best.weight
    return max(votes, key=votes.__getitem__)


def _typical(lines: Sequence[_Line]) -> list[_Line]:
    """The lines that are most surely rows: those of the shape that holds most numbers."""
    weights: dict[tuple[bool, int], float] = {}
    for line in lines:
        weights[line.labelled, line.filled] = weights.get((line.labelled, line.filled), 0.0) + line.weight
    labelled, filled = max(weights, key=weights.__getitem__, default=(False, 0))
    alike = [line for line in lines if line.labelled == labelled and line.filled == filled]
    if not any(line.numbers for line in alike):
        return alike[1:]  # a table of text, whose first line is its header
    width = Counter(len(line.cells) for line in alike).most_common(1)[0][0]
    shaped = [line for line in lines if line.filled == filled or (len(line.cells) == width and line.filled > 1)]
    return [line for line in shaped if line.numbers and line.labelled == labelled]


def _with_header(lines: list[_Line], rows: list[_Line], source: TableSource) -> Layout:
    """Find the header above the typical `rows` and the line at which the data begin, and so complete the layout."""
    separator, form = rows[0].separator, source.form
    numeric, text = _kinds(rows, source)
    filled = Counter(row.filled for row in rows).most_common(1)[0][0]
    # Settings above a table look like its rows if those begin with text too, so the search starts further down.
    anchor = rows[len(rows) // 2] if rows[0].labelled and numeric else rows[0]
    above = [line for line in lines if line.number < anchor.number and line.filled and not _RULE.fullmatch(line.text)]
    header: list[_Line] = []
    if form.header_line:
        header = [lines[0], *(line for line in above[1:2] if _is_units(line))]
    elif form.header_line is None:
        header = _find_header(above, filled, numeric, source) if numeric else above[-1:]
        header = _with_names_above(header, above, filled)
    if header:
        first_line = header[-1].number + 1
    else:  # the rows begin with the first line that has nothing but numbers where numbers belong
        fitting = (line for line in above if not is_comment(line.text) and not _has_words(line, numeric))
        first_line = next((line for line in fitting if line.numbers or line.filled >= filled), anchor).number
    cut = [_headings(line, filled) or line.cells for line in header] + [[], []]
    if header and any(row.number < first_line for row in rows):
        rows = [row for row in rows if row.number >= first_line]
        numeric, text = _kinds(rows, source)
    width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    written = [line.text.strip() for line in header]
    return Layout(separator, first_line, width, cut[0], list(map(without_brackets, cut[1])), numeric, text, written)


def _kinds(rows: Sequence[_Line], source: TableSource) -> tuple[dict[int, str], set[int]]:
    """The columns of numbers, each with its decimal mark, and the columns of text."""
    marks: dict[int, set[str | None]] = {}
    text = set()
    for place in range(max(row.filled for row in rows)):
        cells = [row.cells[place] for row in rows if place < row.filled]
        cells = [cell for cell in cells if not is_missing(cell, source.form.missing)]
        numbers = list(filter(is_number, cells))
        if 2 * len(numbers) < len(cells):
            text.add(place)
        elif numbers:
            marks[place] = {proven_mark(cell) for cell in numbers} - {None}
    anywhere = set().union(*marks.values())
    dots = any("." in cell for row in rows for cell in row.numbers)
    usual = "," if anywhere == {","} or (rows[0].separator == ";" and not dots) else "."
    own = {place: str(*found) if len(found) == 1 else usual for place, found in marks.items()}
    return {place: source.form.decimal or mark for place, mark in own.items()}, text


def _has_words(line: _Line, numeric: dict[int, str]) -> bool:
    cells = [cell for place, cell in enumerate(line.cells) if place in numeric]
    return any(re.match(r"\W*[^\W\d]", cell) and not is_number(cell) and not is_missing(cell) for cell in cells)


def _is_units(line: _Line) -> bool:
    cells = [cell for cell in split(_COMMENT.sub("", line.text, count=1), line.separator) if cell]
    return set(line.numbers) <= {"1"} < {"1", *cells} and 2 * sum(map(is_unit, cells)) > len(cells) > len(line.numbers)


def _headings(line: _Line, filled: int) -> list[str] | None:
    """The line as one heading for each column, if it can be cut so. It need not share the separator of the rows."""
    comment = _COMMENT.match(line.text)
    text = line.text[comment.end() :] if comment else line.text
    words = re.findall(r"[^\s(\[]+(?:\s*(?:\([^)]*\)|\[[^\]]*\]))?\S*|\S+", text)
    own = words if line.separator == " " and '"' not in text else split(text, line.separator)
    others = [*(split(text, other) for other in "\t;,"), re.split(r"\s{2,}", text.strip())]
    if line.separator == " " and filled == 1:
        return split(text, "\n")
    listed = line.separator == " " and ", " in text  # as numpy.savetxt is often given its header
    for cells in (*others[: 3 * listed], own, line.cells, *others):
        named = max((place for place, cell in enumerate(cells, 1) if cell), default=0)
        spare = line.separator != " " and not comment and cells is own  # names of columns that stay empty, or no names
        if named == filled or (spare and len(cells) >= filled and (sum(map(bool, cells)) > 1 or _is_units(line))):
            return cells
    return None


def _with_names_above(header: list[_Line], above: list[_Line], filled: int) -> list[_Line]:
    """The header, extended upwards by a line of names and a line of units if it is only Origin's line of comments.

    Origin writes names, units and then comments. The comments are nearest the rows, and would pass for names.
    """
    if len(header) == 1 and len(earlier := [line for line in above if 0 < header[0].number - line.number < 3]) == 2:
        names, units = earlier
        setting = units.cells[0] and not is_unit(units.cells[0])  # as an oscilloscope's `Vertical Units,V,V`
        if _is_units(units) and not setting and not names.numbers and all(_headings(line, filled) for line in earlier):
            return [names, units, *header]
    return header


def _find_header(above: list[_Line], filled: int, numeric: dict[int, str], source: TableSource) -> list[_Line]:
    """The line of names nearest above the rows, and the line of units if one follows it."""
    units: list[_Line] = []
    lesser: list[_Line] = []  # a comment, or names of which some are numbers
    for line in reversed(above):
        comment, headings = is_comment(line.text), _headings(line, filled)
        cells = [cell for cell in headings or line.cells if cell]
        worded = not any(is_number(cell) for place, cell in enumerate(headings or line.cells) if place in numeric)
        if headings and not units and _is_units(line) and line is not above[0]:
            units = [line]
        elif all(is_missing(cell, source.form.missing) for cell in cells):
            continue
        elif comment or not worded:
            setting = re.search("[:=]", line.text) or (comment and not worded)
            if headings and not setting and len(cells) >= filled and (comment or _has_words(line, numeric)):
                lesser.append(line)
        elif not comment and not _has_words(line, numeric) and min(numeric) > 0:
            continue  # a row with a label and no values
        elif headings and (len(cells) >= filled or not lesser):
            return [line, *units]
        elif lesser:
            break
        elif len(cells) > 1 and line.separator != " " and not units:
            message = (
                f"the header has {len(cells)} names, and the rows below it have {filled} cells. Name every column, "
                "and put quotes round numbers that hold the separator."
            )
            raise source.refusal(message, line.number, flag="--header-line N (0 for none) or --separator")
    return [*lesser[:1], *(line for line in units if not lesser or line.number > lesser[0].number)]
