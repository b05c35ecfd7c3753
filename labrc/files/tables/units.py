"""Units as people write them in the headings of tables."""

from __future__ import annotations

import re

from labrc.common.si_units import PREFIXED_SYMBOLS
from labrc.common.si_units import si_scale as si_scale

_OTHERS = {"K", "C", "°C", "degC", "%", "-", "1", "a.u.", "m", "mm", "um", "μm", "nm", "dB", "Pa", "mbar", "T", "N"}
_LONGEST_HEADING = 500  # the patterns take too long on a text that is no heading
_INDEX = re.compile(r"(?: ?(?:\(\d{1,9}\)|\[\d{1,9}\])){1,4}$")


def unit_symbol(unit: str, wanted: str = "") -> str:
    """The symbol of a unit: V for Volts, s for second, and s for S where that is `wanted`. Others stay as written."""
    base, multiplier, divisor = si_scale(unit, wanted) or ("", 0.0, 1.0)
    return base if multiplier == divisor and base in ("V", "A", "s") else unit


def without_index(name: str) -> str:
    """A column's name without the indices at its end: DrainI for `DrainI(2)`, and Smu1.I for `Smu1.I[1][1]`."""
    return _INDEX.sub("", name)


def without_brackets(cell: str) -> str:
    """A cell of a row of units, without its brackets."""
    return cell[1:-1].strip() if cell[:1] + cell[-1:] in ("()", "[]") else cell


def is_unit(cell: str) -> bool:
    """Whether a cell looks like a unit: a known one, or anything in brackets."""
    return without_brackets(cell) != cell or all(part in _OTHERS or si_scale(part) for part in cell.split("/"))


def with_unit(name: str, unit: str) -> str:
    """A heading, as in `current (A)`."""
    return f"{name} ({unit})" if unit and not name.endswith((f"({unit})", f"[{unit}]")) else name


def split_heading(heading: str) -> tuple[str, str]:
    """The name and unit in `I (mA)`, `I[mA]`, `I / mA`, `I in mA` or `I_mA`. The last keeps its whole name.

    A whole number in brackets is an index, and part of the name. Only in `gain (1)` is it the unit of a pure number.
    """
    text = heading.translate(str.maketrans("（）［］", "()[]"))
    if len(text) > _LONGEST_HEADING:
        return heading, ""
    if (stem := without_index(text)) != text and (text[len(stem) :] not in (" (1)", " [1]") or unit_by_name(stem)):
        return heading, split_heading(stem)[1]
    if match := re.fullmatch(r"CH\d([VA])", text):  # as a Rigol oscilloscope has it
        return heading, match[1]
    if match := re.fullmatch(r"(.+?)\s*(?:\(((?:[^()]|\([^()]*\))*)\)|\[([^\[\]]*)\])", text):
        return match[1], (match[2] or match[3] or "").strip()
    if (match := re.fullmatch(r"(.+?)\s*(?:/|,| in )\s*(\S+)", text)) and _suits(*match.groups()):
        return match[1], match[2]
    if (match := re.fullmatch(r"(.+)[_ ](\S+)", text)) and _suits(*match.groups()):
        return heading, match[2]
    return heading, ""


def _suits(name: str, ending: str) -> bool:
    """Whether the ending is a unit, and not a subscript as in V_s, V_A or sample_A."""
    expected = unit_by_name(name)
    found = si_scale(ending.replace("\ufffd", "u"), expected)  # a unit with a lost prefix must not pass for none
    if found is None or (expected and found[0] != expected):
        return False
    return bool(expected) or ending == "V" or (len(ending) > 1 and (ending in PREFIXED_SYMBOLS or len(ending) > 2))


def unit_by_name(name: str) -> str:
    """The SI unit that a name such as Vg, I_DS, DrainI or `gate voltage` suggests, or ""."""
    words = {"s": "time|duration|dwell", "V": "volt|bias", "A": "curr"}
    short = "[abcdegs]{0,2}|in|out"
    electrical = f"{short}|(meas|force)(ch)?|read|set|src|source|drain|gate|leak|top|bot|dut|on|off"
    symbols = {"s": f"t({short})", "V": f"[uv]({electrical})", "A": f"i({electrical})"}
    by_word = [unit for unit, word in words.items() if re.search(word, name, re.I)]
    by_symbol = [unit for unit, s in symbols.items() if re.match(rf"{s}($|[\W\d_])", name, re.I)]
    by_ending = [{"V": "V", "I": "A"}[letter] for letter in re.findall(r"[a-z\d._ ]([VI])$", without_index(name))]
    return (by_word or by_symbol or by_ending or [""])[0]
