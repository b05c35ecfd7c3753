"""Which columns of an instrument's table belong to one channel, and which of them marks readings in compliance."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.files.tables.sheet import Sheet
from labrc.files.tables.units import without_index

_YES, _NO = ("t", "true", "yes", "y"), ("f", "false", "no", "n", "")
_OF_A_CHANNEL = re.compile(r"(.+)[ ._](?:time|time ?stamps?|voltage|current|v|i)", re.I)
_COMPLIANCE = re.compile(r"(?:(?!in )(.+)[ ._])??(?:source[ _]?limit|(?:in[ _])?compliance)", re.I)


def channel_of(column: str) -> str:
    """The channel in a column's name, in lower case: smu-1 for `SMU-1 Current`, smu2 for `Smu2.I[1][1]`, or ""."""
    found = _OF_A_CHANNEL.fullmatch(without_index(column))
    return found[1].casefold() if found else ""


def compliance_column(sheet: Sheet, reading: str) -> str | None:
    """The column that says in which rows the source was at its limit. One that holds the limit itself does not."""
    for name in sheet.names:
        if (found := _COMPLIANCE.fullmatch(name)) and (found[1] or "").casefold() in ("", channel_of(reading)):
            values = sheet.columns[name]
            if values.dtype.kind == "O":
                if {word.casefold() for word in set(values)} <= {*_YES, *_NO}:
                    return name
            elif not sheet.units[name] and set(np.unique(values)) == {0, 1}:
                return name
    return None


def is_marked(marks: NDArray[Any]) -> NDArray[np.bool_]:
    """For each row of such a column, whether it says yes, as a word or as a number above 0."""
    return np.isin([mark.casefold() for mark in marks], _YES) if marks.dtype.kind == "O" else marks > 0
