"""PyMeasure parameters: a few more kinds, and stricter conversion than its own."""

from __future__ import annotations

import inspect
import math
import numbers
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from pymeasure.experiment import FloatParameter, IntegerParameter, ListParameter, Parameter, VectorParameter

from labrc.errors import Refused, unknown


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [item for item in re.split(r"[,\s]+", value.strip().strip("[]")) if item]
    return list(value) if isinstance(value, Iterable) else [value]


class NumbersParameter(Parameter):
    """Any count of numbers, typed as `-0.5,0,0.5`."""

    def __init__(self, name: str, units: str | None = None, **kwargs: Any) -> None:
        self.units = units
        super().__init__(name, **kwargs)

    def convert(self, value: Any) -> list[float]:
        return [float(item) for item in _items(value)]


class NamesParameter(Parameter):
    """Any count of names, such as terminals, typed as `e0,e6`."""

    def convert(self, value: Any) -> list[str]:
        return [str(item) for item in _items(value)]


class PathParameter(Parameter):
    """A file or folder; "" for none."""

    def convert(self, value: Any) -> str:
        return str(os.fspath(value))


def parameters_of(procedure: type) -> dict[str, Parameter]:
    """The parameters of a procedure class, in the order in which they were written."""
    names = {name: None for base in reversed(procedure.__mro__) for name in vars(base)}
    members = {name: inspect.getattr_static(procedure, name) for name in names}
    return {name: member for name, member in members.items() if isinstance(member, Parameter)}


def as_text(value: Any) -> str:
    """A value as it would be typed, with every digit."""
    if isinstance(value, list | tuple):
        return ",".join(map(as_text, value))
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def allowed(parameter: Parameter) -> str:
    """What may be given, in words."""
    unit = f" {parameter.units}" if getattr(parameter, "units", None) else ""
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
    kinds = {"BooleanParameter": "true or false", "NamesParameter": "names with commas between them"}
    return kinds.get(type(parameter).__name__, "a path" if isinstance(parameter, PathParameter) else "text")


def convert(name: str, parameter: Parameter, given: Any) -> Any:
    """A typed or computed value as the parameter's own, or a refusal that says what it takes."""
    value = given
    try:
        if isinstance(parameter, IntegerParameter) and not isinstance(given, numbers.Integral):
            value = _whole(given, parameter.units)
        elif isinstance(parameter, VectorParameter) and not (isinstance(given, str) and "[" in given):
            value = _items(given)
        elif isinstance(parameter, ListParameter) and isinstance(given, str):
            value = _choice(given, parameter.choices)
        value = parameter.convert(value)
        if any(isinstance(item, float) and not math.isfinite(item) for item in _items(value)):
            raise ValueError
    except (ValueError, TypeError, OverflowError):
        spelt_otherwise = isinstance(parameter, FloatParameter) and re.search(r"\d\s*[,a-df-zA-Zµ]", str(given))
        how = ", with a decimal point and no unit prefix, as in 0.5" if spelt_otherwise else ""
        raise Refused(f"{name} cannot be {given!r}. Give {allowed(parameter)}{how}.", parameter=name) from None
    return value


def _whole(given: Any, units: str | None) -> int:
    """`1e6` is a whole number. 2.7 is not, though PyMeasure would make it 2."""
    if isinstance(given, str):
        given = given.strip().removesuffix(f" {units}")
        if re.fullmatch(r"[+-]?\d+", given):
            return int(given)
    if not float(given).is_integer():
        raise ValueError
    return int(float(given))


def _choice(given: str, choices: Iterable[Any]) -> Any:
    matches = [choice for choice in choices if str(choice).casefold() == given.casefold()]
    with suppress(ValueError):  # 1e-6 is the choice that prints as 1e-06
        matches = matches or [choice for choice in choices if choice == float(given)]
    return matches[0] if len(matches) == 1 else given


def resolve(procedure: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """The value of every parameter: as given, else its default."""
    declared = parameters_of(procedure)
    for name in given:
        if name not in declared:
            raise unknown("parameter", name, declared, parameter=name)
    values = {}
    for name, parameter in declared.items():
        value = given.get(name)
        if value is None:
            value = parameter.default
        if value is None and name not in getattr(procedure, "optional", ()):
            raise Refused(f"{name} ({parameter.name}) has no default. Give {allowed(parameter)}.", parameter=name)
        values[name] = None if value is None else convert(name, parameter, value)
    return values
