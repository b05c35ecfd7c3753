"""Conditions on named values, as people type them: `on_off_ratio>1e3`. The text is parsed, and never evaluated."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any

from labrc.common.quantities import NUMBER, UnitError, normalised_text, to_number
from labrc.common.text import format_quantity
from labrc.errors import Refused, unknown

MOST_LETTERS = 1000
_TESTS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "!=": operator.ne,
}
_SPELLINGS = {"==": "=", "≤": "<=", "≥": ">=", "≠": "!=", "=<": "<=", "=>": ">="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_TRUTHS = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}
_NAME = re.compile(r"[^\W\d][\w. -]*")
_QUANTITY = re.compile(rf"({NUMBER}) ?((?![eE][+-]?\d)[^\W\d]\S*)")
_TOKEN = re.compile(r"""("[^"]*"|'[^']*'|[<>=!≤≥≠]+|&+|\|+|(?<!\S)(?i:and|or)(?!\S))""")


@dataclass(frozen=True)
class Comparison:
    """A comparison of one named value with a limit, such as `T<78`.

    The limit, `typed`, stays text until the name's unit is known.
    """

    name: str
    sign: str
    typed: str

    def __str__(self) -> str:
        return f"{self.name}{self.sign}{self.typed}"

    def limit(self, unit: str = "") -> float:
        """The typed limit as a number of `unit`. It raises `Refused` if the text is no such number."""
        try:
            return _TRUTHS[self.typed.casefold()] if self.typed.casefold() in _TRUTHS else to_number(self.typed, unit)
        except ValueError as error:
            reason = f"{self.typed!r} does not fit, since {error}" if isinstance(error, UnitError) else error
            wanted = f"a number in {unit}" if unit else "a plain number, such as 1e3"
            raise Refused(f"In the condition {str(self)!r}: {reason}. Give {wanted}.") from None

    def holds(self, value: Any, unit: str = "") -> bool:
        """Whether `value`, which is in `unit`, meets this comparison.

        A value that is missing or NaN meets no condition. Text such as "10 nm" is compared as a quantity, and other
        text can only be equal or unequal.
        """
        value = value.item() if getattr(value, "shape", None) == () else value
        if isinstance(value, str):
            if (quantity := _QUANTITY.fullmatch(value)) and _QUANTITY.fullmatch(self.typed):
                with suppress(Refused):  # another kind of quantity, or a name such as 2B
                    number, limit = float(quantity[1]), self.limit(quantity[2])
                    return self.compare(limit if math.isclose(number, limit) else number, limit)
            elif quantity and self.sign in _MIRRORED:
                raise Refused(f"In the condition {str(self)!r}: {self.name} has a unit, as in {value!r}. Give one too.")
            return self.sign in ("=", "!=") and bool(_TESTS[self.sign](value, self.typed))
        if not isinstance(value, Real) or math.isnan(value):
            return False
        if self.sign in ("=", "!=") and not (re.match(NUMBER, self.typed) or self.typed.casefold() in _TRUTHS):
            return self.sign == "!="  # a number against a word
        return self.compare(value, self.limit(unit))

    def compare(self, value: Any, limit: float) -> bool:
        return bool(_TESTS[self.sign](value, limit))


class Criterion:
    """Comparisons that must all hold, from one text or several: `T<78`, `0.5<v_set<=1.5V`, `gate=XOR and runs>3`.

    With no text, it holds for everything. `flag` is what the user typed it after, for the messages.
    """

    def __init__(self, texts: str | Iterable[str], flag: str = "A condition") -> None:
        texts = [texts] if isinstance(texts, str) else texts
        self.comparisons = [comparison for text in texts for comparison in _parse(text, flag)]

    def __bool__(self) -> bool:
        return bool(self.comparisons)

    def __str__(self) -> str:
        return " and ".join(map(str, self.comparisons))

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(comparison.name for comparison in self.comparisons))

    def check(self, units: Mapping[str, str], kind: str = "name") -> None:
        """Refuse a name that is not a key of `units`, as an unknown `kind`, and a value in the wrong unit."""
        for comparison in self.comparisons:
            if comparison.name not in units:
                raise unknown(kind, comparison.name, units)
            if comparison.sign in _MIRRORED or units[comparison.name]:
                comparison.limit(units[comparison.name])

    def holds(self, values: Mapping[str, Any], units: Mapping[str, str] | None = None) -> bool:
        return not self.unmet(values, units)

    def unmet(self, values: Mapping[str, Any], units: Mapping[str, str] | None = None) -> list[str]:
        """Each comparison that does not hold, in words, as in "on_off_ratio is 310, not > 1e3"."""
        clauses = []
        for each in self.comparisons:
            value, unit = values.get(each.name), (units or {}).get(each.name, "")
            if not each.holds(value, unit):
                found = "missing" if value is None or value != value else format_quantity(value, unit)
                clauses.append(f"{each.name} is {found}, not {each.sign} {each.typed}")
        return clauses


def _parse(text: str, flag: str) -> list[Comparison]:
    """The comparisons in one typed text, or `Refused`. `flag` names the option, for the messages."""
    if not isinstance(text, str) or len(text) > MOST_LETTERS:
        raise Refused(f"{flag} is a text of at most {MOST_LETTERS:,} letters, such as 'NAME>1e3'.")
    whole = normalised_text(text)
    if re.fullmatch(r"'[^']*'", whole):  # the Windows command prompt leaves single quotes in place
        whole = whole[1:-1]
    chains: list[list[str]] = [[]]
    for token in filter(None, map(str.strip, _TOKEN.split(whole))):
        if token.casefold() in ("or", "|", "||"):
            raise Refused(f"{flag} cannot have alternatives, as {text!r} has. Join comparisons only with `and`.")
        if token.casefold() in ("and", "&", "&&"):
            chains.append([])
        else:
            chains[-1].append(_SPELLINGS.get(token, token))
    comparisons = [_comparisons(chain) for chain in chains]
    if not all(comparisons):
        raise Refused(
            f'{flag} compares a name with a value, as in "NAME>1e3" or "0.5<NAME<=2", not {text!r}. Put it in '
            "quotes, since a shell takes < and > for itself."
        )
    return [each for chain in comparisons for each in chain]


def _comparisons(chain: list[str]) -> list[Comparison]:
    """The comparisons that tokens of the form `NAME<1`, `1>NAME` or `0<NAME<1` stand for; none for any other form."""
    match chain:
        case [low, first, name, second, high] if first in _MIRRORED and second in _MIRRORED:
            both = _comparisons([name, _MIRRORED[first], low]) + _comparisons([name, second, high])
            return both if len(both) == 2 and first[0] == second[0] else []
        case [left, sign, right] if sign in _TESTS and right not in _TESTS:
            if re.match(NUMBER, left):
                left, sign, right = right, _MIRRORED.get(sign, sign), left
            if (_NAME.fullmatch(left) or _unquoted(left) != left) and (
                sign not in _MIRRORED or re.match(NUMBER, right)
            ):
                return [Comparison(_unquoted(left), sign, _unquoted(right))]
    return []


def _unquoted(text: str) -> str:
    return text[1:-1] if re.fullmatch(r"\"[^\"]*\"|'[^']*'", text) else text
