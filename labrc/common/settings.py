"""Tables of a bench file as validated objects, with errors that a physicist can act on."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from labrc.common.quantities import is_pint_quantity, to_difference, to_number
from labrc.errors import Refused, unknown


class Settings(BaseModel):
    """The base class for a table of a TOML file. It checks each value, converts units, and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    differences: ClassVar[tuple[str, ...]] = ()  # keys in which "0.5 °C" means 0.5 K, and not 273.65 K

    @classmethod
    def units_of_keys(cls, table: Mapping[str, Any]) -> Mapping[str, str]:
        """The unit of each key of this table that has one. Such a key also takes text such as "10 uA".

        By default it is the unit that ends a sentence of the key's description, as in "How long to wait, s."
        """
        return _described_units(cls)

    @model_validator(mode="before")
    @classmethod
    def _convert_units(cls, table: Any) -> Any:
        if not isinstance(table, Mapping):
            return table
        units = cls.units_of_keys(table)
        converted = {
            key: _in_unit(key, value, units[key], to_difference if key in cls.differences else to_number)
            for key, value in table.items()
            if key in units
        }
        return {**table, **converted}

    @classmethod
    def parse(cls, table: Mapping[str, Any], where: str) -> Self:
        """Check `table`, or raise `Refused`. `where` tells the user which table of which file it is."""
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            # A misspelt key also makes the right one missing, and the misspelling is the better message.
            first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        key = ".".join(map(str, first["loc"]))
        if first["type"] == "extra_forbidden":
            raise Refused(f"In {where}: {unknown('key', key, cls.model_fields)}")
        if first["type"] == "missing":
            raise Refused(f"In {where}: the key {key!r} is required. Add it.")
        reason = first["msg"].removeprefix("Value error, ")
        raise Refused(f"In {where}: {key} = {first['input']!r}: {reason}." if key else f"In {where}: {reason}.")


@cache
def _described_units(kind: type[Settings]) -> dict[str, str]:
    numbers = {key: field for key, field in kind.model_fields.items() if "float" in str(field.annotation)}
    found = {key: re.search(r", (V|A|s|S|Hz|ohm)[.,;]", field.description or "") for key, field in numbers.items()}
    return {key: match[1] for key, match in found.items() if match}


def _in_unit(key: str, value: Any, unit: str, convert: Callable[[Any, str], float]) -> Any:
    """The value of a key, with each quantity in it as a plain number. A word, such as "step", is left as it is."""
    if isinstance(value, list | tuple):
        return [_in_unit(key, each, unit, convert) for each in value]
    if not (is_pint_quantity(value) or (isinstance(value, str) and re.search(r"\d", value))):
        return value
    try:
        return convert(value, unit)
    except (ValueError, TypeError) as error:
        raise ValueError(f'{key} = {value!r}: {error}. Give a number in {unit}, or text such as "5 m{unit}"') from None
