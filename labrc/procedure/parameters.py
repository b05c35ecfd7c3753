"""A procedure's parameters: a few more kinds than PyMeasure has, and stricter conversion of what users type."""

from __future__ import annotations

import inspect
import math
import numbers
import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from pymeasure.experiment import FloatParameter, IntegerParameter, ListParameter, Parameter, VectorParameter

from labrc.common.quantities import VOLTS_OR_AMPERES, UnitError, is_pint_quantity, to_number
from labrc.errors import NotGiven, Refused, unknown
from labrc.procedure.typed_lists import (
    AmbiguousList,
    is_level,
    parse_levels,
    parse_numbers,
    refuse_ambiguous,
    split_items,
)

# No instrument sets or reads anything outside these magnitudes, and their squares and ratios still fit a float.
_SMALLEST, _LARGEST = 1e-30, 1e30
_BENCH_UNITS = ("V", "A", VOLTS_OR_AMPERES, "s", "Hz", "S", "ohm", "K", "m", "F/m²")


class SourceParameter(FloatParameter):
    """A level or a compliance, in volts or in amperes according to its terminal. See `Procedure.require_unit`."""

    def __init__(self, name: str, **kwargs: Any) -> None:
        super().__init__(name, units=VOLTS_OR_AMPERES, **kwargs)

    def convert(self, value: Any) -> float:
        number = to_number(value.removesuffix(self.units) if isinstance(value, str) else value, self.units)
        super().convert(number)  # for its bounds
        return number


class NumbersParameter(Parameter):
    """Any count of numbers, typed as `-0.5,0,0.5` or `-500 mV,0,500 mV`."""

    def __init__(self, name: str, units: str | None = None, default: Any = None, **kwargs: Any) -> None:
        self.units = units
        if isinstance(default, str):
            try:
                refuse_ambiguous(default, units)
            except AmbiguousList:  # a comma in source code is never a decimal one
                default = default.replace(",", ", ")
        super().__init__(name, default=default, **kwargs)

    def convert(self, value: Any) -> list[float]:
        return parse_numbers(value, self.units)


class LevelsParameter(Parameter):
    """A level for each of some names, typed as `drain=-1,e5=200 mV` or given as a dict. Its value is a dict."""

    def __init__(self, name: str, units: str | None = "V", default: Any = "", **kwargs: Any) -> None:
        self.units = units
        super().__init__(name, default=default, **kwargs)

    def convert(self, value: Any) -> dict[str, float]:
        return parse_levels(value, self.units)

    def __str__(self) -> str:
        return value_as_text(self._value)


class NamesParameter(Parameter):
    """Any count of names, such as terminals, typed as `e0,e6`."""

    def convert(self, value: Any) -> list[str]:
        return [str(item) for item in split_items(value)]


class PathParameter(Parameter):
    """The path of a file or folder, or "" for none."""

    def convert(self, value: Any) -> str:
        return str(os.fspath(value))


def parameters_of(procedure: type) -> dict[str, Parameter]:
    """The parameters of a procedure class, in the order in which they were written."""
    names = {name: None for base in reversed(procedure.__mro__) for name in vars(base)}
    members = {name: inspect.getattr_static(procedure, name) for name in names}
    return {name: member for name, member in members.items() if isinstance(member, Parameter)}


def rare_parameters(procedure: type) -> set[str]:
    """The names of the parameters that the class or any of its bases lists in `rarely_set`."""
    return {name for base in procedure.__mro__ for name in vars(base).get("rarely_set", ())}


def unit_of(parameter: Parameter | None) -> str | None:
    """The unit of a parameter, if it has one. PyMeasure gives only some kinds of parameter the attribute `units`."""
    return getattr(parameter, "units", None)


def without_hold(procedure: type, given: Mapping[str, Any], hold: Any = None) -> tuple[dict[str, Any], Any]:
    """Separate the procedure's own parameters from the levels that --hold keeps for the whole run.

    A procedure that has a parameter named `hold` gets that value itself.
    """
    own = dict(given)
    if "hold" in parameters_of(procedure):
        return own | ({"hold": hold} if hold else {}), None
    return own, own.pop("hold", hold)


def value_as_text(value: Any) -> str:
    """A value as it would be typed, with every digit."""
    if isinstance(value, Mapping):
        return ",".join(f"{name}={value_as_text(level)}" for name, level in value.items())
    if isinstance(value, list | tuple):
        text = ",".join(map(value_as_text, value))
        # Two whole numbers get a space, so that they cannot be read as one number with a decimal comma.
        return text.replace(",", ", ") if re.fullmatch(r"[+-]?\d+,\d+( ?[^\W\d]+)?", text) else text
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def describe_allowed(parameter: Parameter) -> str:
    """The values that a parameter takes, in words, as in "a number from 0 up to 2 V"."""
    unit = f" {parameter.units}" if unit_of(parameter) else ""
    if isinstance(parameter, ListParameter):
        return "one of " + ", ".join(map(str, parameter.choices)) + unit
    if isinstance(parameter, IntegerParameter | FloatParameter):
        kind = "a whole number" if isinstance(parameter, IntegerParameter) else "a number"
        # PyMeasure's own bounds of 1e9 either way stand for none.
        bounds = {"from": parameter.minimum, "up to": parameter.maximum}
        limits = "".join(f" {word} {bound:.12g}" for word, bound in bounds.items() if abs(bound) != 1e9)
        return kind + (limits + unit if limits else unit and f" in{unit}")
    if isinstance(parameter, NumbersParameter | VectorParameter):
        return "numbers with commas between them" + (unit and f", in{unit}")
    if isinstance(parameter, LevelsParameter):
        return "NAME=NUMBER pairs with commas between them" + (unit and f", in{unit}")
    kinds = {"BooleanParameter": "true or false", "NamesParameter": "names with commas between them"}
    return kinds.get(type(parameter).__name__, "a path" if isinstance(parameter, PathParameter) else "text")


def convert_parameter(name: str, parameter: Parameter, given: Any) -> Any:
    """Convert a typed or computed value to the parameter's type and unit, or refuse it and say what it takes."""
    value, unit = given, unit_of(parameter)
    try:
        if isinstance(parameter, IntegerParameter) and not isinstance(given, numbers.Integral):
            value = _whole(given, unit)
        elif isinstance(parameter, FloatParameter):
            value = _number(given, parameter)
        elif isinstance(parameter, VectorParameter) and not (isinstance(given, str) and "[" in given):
            value = parse_numbers(given.replace(",", ", ") if isinstance(given, str) else given, unit)
        elif isinstance(parameter, ListParameter) and (isinstance(given, str) or is_pint_quantity(given)):
            value = _choice(given, parameter.choices, unit)
        value = parameter.convert(value)
        if any(isinstance(item, float) and not math.isfinite(item) for item in split_items(value)):
            raise ValueError
    except (ValueError, TypeError, OverflowError) as error:
        why = f": {error}" if isinstance(error, UnitError) else ""
        remedy = "" if isinstance(error, AmbiguousList) else f" Give {describe_allowed(parameter)}."
        raise Refused(f"{name} cannot be {given!r}{why}.{remedy}", parameter=name) from None
    return value


def _number(given: Any, parameter: FloatParameter) -> Any:
    try:
        return to_number(given, parameter.units)
    except (ValueError, TypeError):
        if type(parameter).convert is FloatParameter.convert:
            raise
    return given  # a lab's own kind of parameter may know what to make of it


def _whole(given: Any, unit: str | None) -> int:
    """Convert a value to a whole number, or raise `ValueError`.

    `1e6` is a whole number. 2.7 is not, though PyMeasure would make it 2.
    """
    if isinstance(given, str) and re.fullmatch(r"[+-]?\d+", digits := given.strip().removesuffix(f" {unit}")):
        return int(digits)
    if not (number := to_number(given, unit)).is_integer():
        raise ValueError
    return int(number)


def _choice(given: Any, choices: Iterable[Any], unit: str | None) -> Any:
    """The one choice that a typed value stands for, in any case or unit. Failing that, the value as it was given."""
    matches = [choice for choice in choices if str(choice).casefold() == str(given).casefold()]
    with suppress(ValueError):  # 1e-6 and 1 uA are the choice that prints as 1e-06
        matches = matches or [choice for choice in choices if choice == to_number(given, unit)]
    return matches[0] if len(matches) == 1 else given


def sets_a_level(parameter: Parameter) -> bool:
    """Whether a parameter is in volts or amperes."""
    return is_level(unit_of(parameter))


def refuse_extremes(procedure: type, values: Mapping[str, Any]) -> None:
    """Refuse a voltage, current, time and so on that is so small or so large that arithmetic on it would overflow."""
    for name, parameter in parameters_of(procedure).items():
        if (unit := unit_of(parameter)) in _BENCH_UNITS:
            value = values[name]
            for number in split_items(value.values() if isinstance(value, Mapping) else value):
                if isinstance(number, float) and number and not _SMALLEST <= abs(number) <= _LARGEST:
                    raise Refused(
                        f"{name} cannot be {number!r} {unit}, which is far beyond any instrument. Check its exponent.",
                        parameter=name,
                    )


def resolve_parameters(procedure: type, given: Mapping[str, Any], optional: Collection[str]) -> dict[str, Any]:
    """The value of every parameter: as given, else its default. Only those in `optional` may be left as None."""
    declared = parameters_of(procedure)
    for name in given:
        if name not in declared:
            raise unknown("parameter", name, declared, parameter=name)
    values = {}
    for name, parameter in declared.items():
        value = given.get(name)
        if value is None:
            value = parameter.default
        if value is None and name not in optional:
            missing = [key for key, each in declared.items() if each.default is None and given.get(key) is None]
            raise NotGiven(
                f"{name} ({parameter.name}) has no default. Give {describe_allowed(parameter)}.",
                dict.fromkeys(key for key in missing if key not in optional),
            )
        values[name] = None if value is None else convert_parameter(name, parameter, value)
    return values
