"""Numbers with units, as people type them: `0.5`, `500 mV` or `10u`. Typed text is matched, and never evaluated."""

from __future__ import annotations

import re
import unicodedata
from contextlib import suppress
from typing import Any

NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_NAME = r"(?:[^\W\d_]|[°%]){1,20}"
UNIT = rf"{_NAME}(?:/{_NAME})?"
_PREFIXES = tuple("fpnuμmkMG")


class UnitError(ValueError):
    """A value that cannot be read in the unit that is wanted. The message says why, as a clause with no full stop."""


def tidied(text: str) -> str:
    """Text with one spelling for the micro sign, the minus sign and the space, whatever it was pasted from."""
    # Superscripts stay as they are, since 10³ must not become 103.
    letters = (unicodedata.normalize("NFKC", each) if each.isalpha() or each.isspace() else each for each in text)
    return "".join(letters).replace("\N{MINUS SIGN}", "-").strip()


def to_number(given: Any, unit: str | None) -> float:
    """A number, a text such as `500 mV`, or a Pint quantity, as a number of `unit`. A bare number is in that unit.

    It raises `UnitError` for a unit that does not fit, and `ValueError` or `TypeError` for what is no number at all.
    """
    if hasattr(given, "m_as"):
        return _converted(float(given.magnitude), str(given.units), unit or "")
    if not isinstance(given, str):
        return float(given)
    text, unit = tidied(given), tidied(unit or "")
    with suppress(ValueError):
        return float(text.removesuffix(unit))
    if re.match(r"[+-]?\d*,\d", text):
        raise UnitError("write a decimal point, not a comma")
    if not (match := re.fullmatch(rf"({NUMBER})(\s*)({UNIT})", text)):
        raise ValueError(f"{given!r} is not a number")
    digits, space, typed = match.groups()
    if not unit:
        raise UnitError("it takes no unit and no prefix")
    try:
        return _converted(float(digits), typed, unit)
    except UnitError:
        # `5 m` is five metres, and `80k` for a temperature is more likely kelvin than kilokelvin.
        if space or typed not in _PREFIXES or typed.casefold() == unit.casefold():
            raise
    return _converted(float(digits), typed + unit, unit)


def _converted(number: float, typed: str, unit: str) -> float:
    import pint

    units = pint.get_application_registry()
    try:
        # Root units tell rad/s and rpm from Hz, which Pint would convert with a factor of 2 pi.
        if units.get_root_units(typed)[1] == units.get_root_units(unit)[1]:
            # To 15 digits, so that 1100 mV is the same number as 1.1 V.
            return float(f"{units.Quantity(number, typed).m_as(unit):.15g}")
    except Exception as error:  # Pint has many ways to say that text is no unit
        raise UnitError(f"{typed!r} is not a known multiple of {unit or 1} (capitals matter)") from error
    raise UnitError(f"{typed!r} cannot be converted to {unit or 'a number with no unit'}")
