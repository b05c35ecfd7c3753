"""SCPI's grammar: messages, headers and the kinds of value. It knows no instrument."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

ERRORS = {
    -101: "Invalid character",
    -102: "Syntax error",
    -104: "Data type error",
    -108: "Parameter not allowed",
    -109: "Missing parameter",
    -113: "Undefined header",
    -114: "Header suffix out of range",
    -211: "Trigger ignored",
    -213: "Init ignored",
    -221: "Settings conflict",
    -222: "Data out of range",
    -223: "Too much data",
    -224: "Illegal parameter value",
    -350: "Queue overflow",
}
_UNIT = re.compile(r"(\*[A-Za-z]+|:?[A-Za-z]+\d*(?::[A-Za-z]+\d*)*)(\?)?(?:(?:\s+|(?=\())(.*))?", re.DOTALL)
_NUMBER = re.compile(r"([+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:E[+-]?\d+)?)\s*(?:([KMUNP]?)[VAS])?")
_PREFIXES = {"K": 1e3, "M": 1e-3, "U": 1e-6, "N": 1e-9, "P": 1e-12}


class ScpiError(Exception):
    """An entry for the error queue. Give `text` for a number that is the instrument's own."""

    def __init__(self, code: int, text: str = "") -> None:
        super().__init__(text or ERRORS[code])
        self.code = code


@dataclass(frozen=True)
class Unit:
    """One command of a message. `header` is in capitals and starts at the root, with `:` or `*`."""

    header: str
    is_query: bool
    arguments: list[str]


def parse(message: str) -> Iterator[Unit]:
    """The commands of one line. After `;` a header goes on from the last one's parent, unless it starts with `:`."""
    path = ""
    if not message.isascii():
        raise ScpiError(-101)
    for text in filter(None, _split(message, ";")):
        if not (match := _UNIT.fullmatch(text)):
            raise ScpiError(-102)
        header = match[1].upper()
        if header[0] != "*":
            header = header if header[0] == ":" else f"{path}:{header}"
            path = header.rpartition(":")[0]
        yield Unit(header, bool(match[2]), _split(match[3], ",") if match[3] else [])


def _split(text: str, mark: str) -> list[str]:
    """Split, except within quotes and brackets."""
    cuts = [found.start() for found in re.finditer(rf"\"[^\"]*\"|'[^']*'|\([^()]*\)|{mark}", text) if found[0] == mark]
    return [text[start + 1 : end].strip() for start, end in zip([-1, *cuts], [*cuts, len(text)], strict=True)]


def short(keyword: str) -> str:
    """The short form of a keyword, such as `VOLT` for `VOLTage`."""
    return re.sub("[a-z]", "", keyword)


def compile_header(pattern: str) -> re.Pattern[str]:
    """The regular expression for a header as manuals write it, such as `[:SOURce#]:VOLTage[:LEVel]`.

    A `#` marks where the channel's number may stand.
    """

    def translate(token: re.Match[str]) -> str:
        marks = {"[": "(?:", "]": ")?", "#": r"(?P<suffix>\d{1,9})?", "*": r"\*"}
        return marks.get(token[0]) or f"(?:{short(token[0])}|{token[0].upper()})"

    return re.compile(re.sub(r"[A-Za-z]+|[][#*]", translate, pattern))


def only(arguments: Sequence[str]) -> str:
    if len(arguments) != 1:
        raise ScpiError(-108 if arguments else -109)
    return arguments[0]


def number(text: str) -> float:
    if not (match := _NUMBER.fullmatch(text.upper())):
        raise ScpiError(-104)
    if not math.isfinite(value := float(match[1]) * _PREFIXES.get(match[2], 1)):
        raise ScpiError(-222)
    return value


def channel_list(text: str, channels: int) -> list[int]:
    """`(@2,1)` or `(@1:2)` as channel numbers in rising order."""
    if not re.fullmatch(r"\(\s*@\s*\d{1,4}(\s*[,:]\s*\d{1,4})*\s*\)", text):
        raise ScpiError(-104)
    spans = [[int(end) for end in re.findall(r"\d+", part)] for part in text.split(",")]
    chosen = sorted({channel for span in spans for channel in range(min(span), max(span) + 1)})
    if chosen[0] < 1 or chosen[-1] > channels:
        raise ScpiError(-222)
    return chosen


class Kind(Protocol):
    """A kind of setting. Its values are JSON values."""

    @property
    def default(self) -> Any: ...

    def parse(self, text: str) -> Any: ...


@dataclass(frozen=True)
class Number:
    """A number, or MIN, MAX or DEF. It is whole if its default is. Beyond its bounds it is refused, or else clamped."""

    default: float
    low: float
    high: float
    clamp: bool = False

    def parse(self, text: str) -> float:
        for keyword, named in (("MINimum", self.low), ("MAXimum", self.high), ("DEFault", self.default)):
            if text.upper() in (short(keyword), keyword.upper()):
                return type(self.default)(named)
        value = number(text)
        if not (self.clamp or self.low <= value <= self.high):
            raise ScpiError(-222)
        value = min(max(value, self.low), self.high)
        return round(value) if isinstance(self.default, int) else float(value)


@dataclass(frozen=True)
class Range:
    """A setting that selects a range: the least of the rising `steps` that holds the given value.

    Each step holds up to `reach` times itself.
    """

    default: float
    steps: Sequence[float]
    reach: float = 1.05

    def parse(self, text: str) -> float:
        top = self.steps[-1] * self.reach
        named = {"MIN": self.steps[0], "MINIMUM": self.steps[0]}
        return self.holding(named.get(text.upper()) or Number(self.default, -top, top).parse(text))

    def holding(self, value: float) -> float:
        return next((step for step in self.steps if abs(value) <= step * self.reach * (1 + 1e-12)), self.steps[-1])


@dataclass(frozen=True)
class Switch:
    """A setting that is on or off."""

    default: bool

    def parse(self, text: str) -> bool:
        return text.upper() == "ON" if text.upper() in ("ON", "OFF") else round(number(text)) != 0


class Choice:
    """One of some keywords, as in `Choice("FIXed", "LIST")`, kept in short form. The first is the default."""

    def __init__(self, *keywords: str) -> None:
        self.default = short(keywords[0])
        self._forms = {form: short(keyword) for keyword in keywords for form in (short(keyword), keyword.upper())}

    def parse(self, text: str) -> str:
        if text.upper() not in self._forms:
            raise ScpiError(-224)
        return self._forms[text.upper()]


@dataclass(frozen=True)
class Text:
    """A string in either kind of quotes."""

    default: str = ""

    def parse(self, text: str) -> str:
        if len(text) < 2 or text[0] not in "\"'" or text[-1] != text[0]:
            raise ScpiError(-104)
        return text[1:-1]
