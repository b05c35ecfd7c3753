"""What follows --vary: a name with a list or a range of values."""

from __future__ import annotations

import csv
import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from pymeasure.experiment import IntegerParameter, Parameter

from labrc.common.quantities import UNIT, UnitError, is_pint_quantity, normalised_text, to_number
from labrc.common.typed_values import parse_sim_value
from labrc.errors import Refused, unknown
from labrc.procedure.parameters import convert_parameter, unit_of
from labrc.procedure.typed_lists import parse_numbers, refuse_ambiguous

MAX_POINTS = 100_000
SEEDS = ("seed", "sim.seed")  # these repeat a setting; the means are taken over them
# What a job takes from among the parameters for itself, unless the procedure has a parameter of that name.
JOB_KEYS = ("hold", "device", "bench_device", "set", "when")
_NUMBER = r"[+-]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d+)?"
_RANGE = re.compile(rf"({_NUMBER}(?: ?{UNIT})?)\.\.({_NUMBER}(?: ?{UNIT})?)(?::(\d+)(:log)?)?")

Vary = str | Iterable[str] | Mapping[str, Any]


def named_values(vary: Vary) -> list[tuple[str, Any]]:
    """Each name with its values as they were given: as typed text, or from Python as a list."""
    texts = [vary] if isinstance(vary, str) else vary
    pairs = vary.items() if isinstance(vary, Mapping) else (str(text).partition("=")[::2] for text in texts)
    return [(name.strip().lstrip("-").replace("-", "_"), values) for name, values in pairs]


def axis_values(name: str, given: Any, declared: Mapping[str, Parameter], set_points: Mapping[str, str]) -> list[Any]:
    """The distinct values of one name. `set_points` has the unit of each name that is a quantity of the environment."""
    if name not in (*declared, *set_points, "seed", *JOB_KEYS) and not name.startswith("sim."):
        refusal = unknown("parameter to vary named", name, [*declared, *set_points, *SEEDS, "sim.NAME"])
        hint = f" A quantity such as the temperature needs an [environment.{name}] table in the bench file."
        raise Refused(str(refusal) + hint * ("Did you mean" not in str(refusal)))
    unit = set_points[name] if name in set_points else unit_of(declared.get(name))
    if name in set_points and isinstance(given, str):
        _refuse_decimal_comma(name, given)
    try:
        items = (
            _typed(name, given, unit, isinstance(declared.get(name), IntegerParameter))
            if isinstance(given, str)
            else _listed(name, given)
        )
        if name in set_points:
            values = [to_number(item, unit) for item in items]
        elif name in declared:
            values = [convert_parameter(name, declared[name], item) for item in items]
        else:
            values = [parse_sim_value(item) if isinstance(given, str) else item for item in items]
    except (ValueError, TypeError) as error:
        if isinstance(error, Refused):
            raise
        raise Refused(f"{name} cannot be varied over {given!r}: {error}.", parameter=name) from None
    if name == "seed" and not all(type(value) is int and 0 <= value < 2**53 for value in values):
        raise Refused(f"Seeds are whole numbers from 0 to 2**53 - 1, not {given!r}.")
    return list({json.dumps(normalised(value), default=str): value for value in values}.values())


def _refuse_decimal_comma(name: str, listed: str) -> None:
    """Refuse set points such as `4,2`, which is 4.2 to much of the world. `80,120` and `4, 2` are two values."""
    if match := re.fullmatch(r"([+-]?\d+),(\d)", normalised_text(listed)):
        raise Refused(
            f"{name}={match[0]} may be one set point with a decimal comma, or two. Write {match[1]}.{match[2]} for "
            f"one, or {match[1]}.0,{match[2]}.0 for two.",
            parameter=name,
        )


def _typed(name: str, listed: str, unit: str | None, whole: bool) -> list[Any]:
    line = " ".join(listed.strip().splitlines())
    words = [word.strip() for word in next(csv.reader([line], skipinitialspace=True), [])]
    if not (words and all(words)):
        text = f"{name}={listed}".removesuffix("=")
        raise Refused(f"--vary takes NAME=A,B,C, NAME=1..20 or NAME=0.5..2:7, not {text!r}.")
    if '"' not in listed:
        refuse_ambiguous(normalised_text(listed), unit)
    items: list[str] = []
    for word in words:
        items += _expand(word, unit, whole)
        check_count(len(items))
    return items


def _listed(name: str, given: Any) -> list[Any]:
    if isinstance(given, Mapping) or not hasattr(given, "__len__") or not len(given):
        raise Refused(f"vary gives {name} a list of values, as in vary={{{name!r}: [1, 2]}}, not {given!r}.")
    check_count(len(given))
    return [item.tolist() if hasattr(item, "tolist") and not is_pint_quantity(item) else item for item in given]


def _expand(word: str, unit: str | None, whole: bool) -> list[str]:
    """The values that a range stands for, as texts. A word that is no range is returned alone.

    `1..4` is the whole numbers from 1 to 4, and `0..1:5` is five numbers from 0 to 1.

    `1..100:3:log` is three numbers in equal ratios, which are rounded if they have to be `whole`.
    """
    if not (match := _RANGE.fullmatch(word)):
        return [word]
    first, last = parse_numbers(f"{match[1]}, {match[2]}", unit)
    if not (math.isfinite(first) and math.isfinite(last)):
        raise UnitError("its ends are not finite numbers")
    if not match[3] and not (first.is_integer() and last.is_integer()):
        raise Refused(f"{word} has no whole ends, so say how many values it has, as in {word}:5.")
    count = float(match[3] or abs(last - first) + 1)
    if count < 2 and first != last:
        raise Refused(f"{word} needs at least 2 values, as in {match[1]}..{match[2]}:5.")
    check_count(count)
    if match[4] and np.sign(first) * np.sign(last) <= 0:
        raise Refused(f"{word} is in equal ratios, so its ends need the same sign, and neither may be 0.")
    rounding = 0.0 if match[4] else 1e-12 * max(abs(first), abs(last))
    spaced = (np.geomspace if match[4] else np.linspace)(first, last, max(1, int(count)))
    values = (spaced.round() if whole and match[4] else spaced).tolist()
    texts = [f"{value:.{12 if match[3] else 17}g}" if abs(value) > rounding else "0" for value in values]
    typed = {getattr(end, "unit", "") for end in (first, last)} - {""}  # for a level that may be in V or in A
    if len(typed) > 1:
        raise UnitError("one end is in volts and the other in amperes")
    return [text + "".join(typed) for text in texts]


def check_count(points: float) -> None:
    if points > MAX_POINTS:
        raise Refused(f"A sweep has at most {MAX_POINTS:,} points, and this one has {points:.4g}. Vary fewer values.")


def normalised(value: Any) -> Any:
    """A value with its whole floats as integers, so that 1 and 1.0 are the same point."""
    if isinstance(value, Mapping):
        return {key: normalised(item) for key, item in value.items()}
    if isinstance(value, list):
        return [normalised(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
