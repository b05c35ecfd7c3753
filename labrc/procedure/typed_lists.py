"""Lists of numbers and NAME=LEVEL pairs, as people type them or pass them from Python."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from labrc.common.quantities import NUMBER, UNIT, UnitError, normalised_text, to_number

_BEFORE_A_NUMBER = r"\s+(?=[-+.\d])"  # a space before anything else is the one in `500 mV`
_BEFORE_A_PAIR = r"\s+(?=[A-Za-z]\w*\s*=)"


class AmbiguousList(UnitError):
    """A list that can be read in two ways. The message shows how to write each."""


def is_level(unit: str | None) -> bool:
    """Whether a number in this unit is a voltage or a current."""
    return bool(
        re.fullmatch(r"V or A|[pnuμmk]?[VA]|(milli|micro)?([vV]olt|[aA]mp(ere)?)s?", normalised_text(unit or ""))
    )


def split_items(given: Any, separator: str = r"[,\s]+") -> list[Any]:
    """The items of a text, of a collection, or a single value."""
    if isinstance(given, str):
        return [item for part in re.split(separator, given.strip().strip("[]")) if (item := part.strip())]
    return list(given) if isinstance(given, Iterable) and getattr(given, "ndim", None) != 0 else [given]


def parse_numbers(given: Any, unit: str | None) -> list[float]:
    """`-0.5,0,500 mV`, or a collection of numbers and quantities, as numbers of `unit`. It raises `ValueError`."""
    if isinstance(given, str):
        refuse_ambiguous(given := normalised_text(given), unit)
    return [to_number(item, unit) for item in split_items(given, f",|{_BEFORE_A_NUMBER}")]


def parse_levels(given: Any, unit: str | Callable[[str], str] | None = "V") -> dict[str, float]:
    """NAME=LEVEL pairs as a dict, from `drain=-1,e5=200 mV`, from a list of such pairs, or from a mapping.

    `unit` is that of all the levels, or a function that gives the unit for a name. It raises `ValueError`, whose
    message is a clause that says what is wrong.
    """
    pairs = given.items() if isinstance(given, Mapping) else map(_pair, split_items(given, f",|{_BEFORE_A_PAIR}"))
    levels: dict[str, float] = {}
    for name, level in pairs:
        if name in levels:
            raise UnitError(f"it names {name} twice")
        try:
            levels[str(name)] = number = to_number(level, unit(name) if callable(unit) else unit)
        except TypeError:
            number = math.nan
        if not math.isfinite(number):
            raise UnitError(f"{level!r} is not a finite number")
    return levels


def _pair(item: Any) -> tuple[str, str]:
    name, equals, level = (part.strip() for part in str(item).partition("="))
    if not (name and equals):
        hint = ", so if it follows a decimal comma, write a decimal point" if name[:1].isdigit() else ""
        raise UnitError(f"{item!r} is not NAME=NUMBER{hint}")
    return name, level


def refuse_ambiguous(text: str, unit: str | None) -> None:
    """Raise `AmbiguousList` for a typed list that may well mean something smaller than it says."""
    if is_level(unit):
        for piece in re.split(f",?{_BEFORE_A_NUMBER}", text.strip(" ").rstrip(",")):
            _refuse_decimal_comma(piece, unit)
    _refuse_shared_unit(split_items(text, f",|{_BEFORE_A_NUMBER}"), unit)


def _refuse_decimal_comma(piece: str, unit: str | None) -> None:
    """Raise `AmbiguousList` if a comma may be a decimal one, and reading it as a list gives a larger level.

    `0,5` is one half to much of the world. As a list it would apply 5 V.
    """
    if not (match := re.fullmatch(rf"([+-]?)(\d*),(\d+)(\s*{UNIT})?", piece)):
        return
    sign, whole, fraction, typed_unit = match.groups("")
    first = sign + (whole or "0")
    decimal = f"{first}.{fraction}{typed_unit}"
    if max(abs(float(first)), abs(to_number(fraction + typed_unit, unit))) > abs(to_number(decimal, unit)):
        two = f"{first}.0{typed_unit},{float(fraction)}{typed_unit}"
        raise AmbiguousList(f"{piece} may be one level with a decimal comma, or two. Write {decimal} or {two}")


def _refuse_shared_unit(items: list[str], unit: str | None) -> None:
    """Raise `AmbiguousList` if only the last number has a unit, and that seems to be meant for all of them.

    In `100,200 mV` the unit is meant for both, but a bare 100 is 100 V. In `0.1,200 mV` it is not.
    """
    if len(items) < 2 or not all(re.fullmatch(NUMBER, item) for item in items[:-1]):
        return
    if not (last := re.fullmatch(rf"({NUMBER})(\s*{UNIT})", items[-1])):
        return
    bare, as_typed = max(abs(float(item)) for item in items[:-1]), abs(float(last[1]))
    scale = to_number(f"1{last[2]}", unit)
    # Refused if the bare numbers are nearer in size to the last one as typed than to the last one as converted.
    if bare and scale != 1 and (not as_typed or (bare > as_typed * math.sqrt(abs(scale))) == (scale < 1)):
        each = ",".join([*(item + last[2] for item in items[:-1]), items[-1]])
        other = ",".join([*(f"{item} {getattr(scale, 'unit', unit)}" for item in items[:-1]), items[-1]])
        raise AmbiguousList(f"only its last number has a unit. Write {each} or {other}")
