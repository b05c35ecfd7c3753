"""How people and programs spell one number, or the lack of one."""

from __future__ import annotations

import re
from collections.abc import Iterable

# The later rows are Excel's errors, and NaN as old C libraries for Windows print it.
_MISSING = {"", "nan", "-nan", "+nan", "na", "n/a", "null", "none", "-", "--", "---", "–", "—"}
_MISSING |= {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#nv", "-nan(ind)", "1.#qnan", "1.#ind", "-1.#ind"}
_MISSING |= {"#name?", "#null!", "#ref", "#div/0", "#value", "#num"}  # Clarius leaves out the exclamation mark
_PLAIN = re.compile(r"[+-]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:[eEdD][+-]?\d+)?|inf|infinity)", re.I | re.A)
_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}(?P<group>[.,' \u00a0\u202f’])\d{3}(?:(?P=group)\d{3})*(?:(?!(?P=group))[.,]\d+)?", re.A
)
_DOUBTFUL = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}", re.A)
_SIGNS = str.maketrans({"−": "-", "∞": "inf"})
_TO_PYTHON = str.maketrans(",dD", ".ee")


def is_missing(cell: str, also: Iterable[str] = ()) -> bool:
    """Whether a cell stands for no value, as "", "nan" and "#N/A" do. `also` has further such words."""
    return cell.casefold() in _MISSING or cell in also


def is_number(cell: str) -> bool:
    """Whether a cell is a number, with a decimal point or a decimal comma."""
    cell = cell if cell.isascii() else cell.translate(_SIGNS)
    return bool(_PLAIN.fullmatch(cell) or _GROUPED.fullmatch(cell))


def is_doubtful(cell: str) -> bool:
    """Whether it is like 1,234, in which the mark may set off either decimals or thousands."""
    return bool(_DOUBTFUL.fullmatch(cell.translate(_SIGNS)))


def proven_mark(cell: str) -> str | None:
    """The decimal mark that this cell shows beyond doubt."""
    if is_doubtful(cell) or not is_number(cell):
        return None
    marks = [sign for sign in cell if sign in ".,"]
    return marks[-1] if marks and marks.count(marks[-1]) == 1 else None


def to_number(cell: str, mark: str, *, certain: bool = False) -> float | None:
    """The number in a cell whose decimal mark is `mark`, or None if it holds none.

    A cell such as 1,234 under the other mark is read as thousands only if `mark` is `certain`, and is otherwise None.
    """
    cell = cell.translate(_SIGNS)
    if is_doubtful(cell) and mark not in cell:
        return float(re.sub("[.,]", "", cell)) if certain else None
    if _PLAIN.fullmatch(cell):
        return float(cell.translate(_TO_PYTHON))
    if grouped := _GROUPED.fullmatch(cell):
        return float(cell.replace(grouped["group"], "").translate(_TO_PYTHON))
    return None
