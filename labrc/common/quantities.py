"""Numbers with units, as people type them: `0.5`, `500 mV` or `10u`. Typed text is matched, and never evaluated."""

from __future__ import annotations

import math
import re
import unicodedata
from contextlib import suppress
from typing import Any

NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_NAME = r"(?:[^\W\d_]|[°%]){1,20}"
UNIT = rf"{_NAME}(?:/{_NAME})?"
_PREFIXES = tuple("fpnuμmkMG")
VOLTS_OR_AMPERES = "V or A"  # the unit of a level or a compliance, until it is known what its terminal forces


class Volts(float):
    """A number that was typed in volts, where amperes would have been taken too."""

    unit = "V"


class Amperes(float):
    """A number that was typed in amperes, where volts would have been taken too."""

    unit = "A"


class UnitError(ValueError):
    """A value that cannot be read in the unit that is wanted. The message says why, as a clause with no full stop."""


def normalised_text(text: str) -> str:
    """Text with one spelling for the micro sign, the minus sign and the space, whatever it was pasted from."""
    # Superscripts stay as they are, since 10³ must not become 103.
    letters = (unicodedata.normalize("NFKC", each) if each.isalpha() or each.isspace() else each for each in text)
    return "".join(letters).replace("\N{MINUS SIGN}", "-").strip()


def is_pint_quantity(value: Any) -> bool:
    """Whether `value` is a Pint quantity. It is recognised by its method `m_as`, since Pint is slow to import."""
    return hasattr(value, "m_as")


def to_number(given: Any, unit: str | None) -> float:
    """A number, a text such as `500 mV`, or a Pint quantity, as a number of `unit`. A bare number is in that unit.

    It raises `UnitError` for a unit that does not fit, and `ValueError` or `TypeError` for what is no number at all.
    """
    if unit == VOLTS_OR_AMPERES:
        return _volts_or_amperes(given)
    if is_pint_quantity(given):
        return _converted(float(given.magnitude), str(given.units), unit or "")
    if not isinstance(given, str):
        return float(given)
    text, unit = normalised_text(given), normalised_text(unit or "")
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


def to_difference(given: Any, unit: str | None) -> float:
    """As `to_number`, for a step or a tolerance: the text `5 °C` is then 5 K, and not 278.15 K."""
    number = to_number(given, unit)
    if not (isinstance(given, str) and math.isfinite(number)):
        return number
    zero = to_number(re.sub(NUMBER, "0", given, count=1), unit)
    return round(number - zero, 10) if zero else number


def _volts_or_amperes(given: Any) -> float:
    """The value as `Volts` or `Amperes` if its unit says which it is. `0.5` and `10u` give a plain number."""
    if isinstance(given, Volts | Amperes):
        return given
    number, unit = with_its_unit(given, "V", "A")
    return {"V": Volts, "A": Amperes, "": float}[unit](number)


def with_its_unit(given: Any, *units: str) -> tuple[Any, str]:
    """A text or a Pint scalar as a number of the one of `units` that fits, and that unit; or `ValueError`.

    A text that fits them all, as `0.5` and `10u` do, comes back with the unit "". So does anything else.
    """
    if not (isinstance(given, str) or is_pint_quantity(given)):
        return given, ""
    fitting, errors = list[tuple[float, str]](), []
    for unit in units:
        try:
            fitting.append((to_number(given, unit), unit))
        except UnitError as error:
            errors.append(error)
    if not fitting:
        raise errors[0]
    return fitting[0] if errors else (fitting[0][0], "")


def _converted(number: float, typed: str, unit: str) -> float:
    import pint

    units, typed = pint.get_application_registry(), typed.replace("Ohm", "ohm")
    try:
        # Root units tell rad/s and rpm from Hz, which Pint would convert with a factor of 2 pi.
        if units.get_root_units(typed)[1] == units.get_root_units(unit)[1]:
            # To 15 digits, so that 1100 mV is the same number as 1.1 V.
            return float(f"{units.Quantity(number, typed).m_as(unit):.15g}")
    except Exception as error:  # Pint has many ways to say that text is no unit
        raise UnitError(f"{typed!r} is not a known multiple of {unit or 1} (capitals matter)") from error
    raise UnitError(f"{typed!r} cannot be converted to {unit or 'a number with no unit'}")
