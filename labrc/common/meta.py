"""The user's own facts about a run, such as the wafer or the channel length, as given with --meta."""

from __future__ import annotations

import math
import numbers
import os
import re
from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

import numpy as np

from labrc.common.quantities import NUMBER
from labrc.errors import Refused

MetaValue = str | int | float | bool | None
_EXACT_DIGITS = 15  # a longer row of digits is a serial number, which a table of floats would round


def meta_value(text: str) -> str | int | float:
    """Typed text as a number if it is written as one, and otherwise as text.

    `007` and a long serial number stay text. So does anything in double quotes, which are taken off.
    """
    text = text.strip()
    if len(text) > 1 and text[0] == text[-1] == '"':
        return text[1:-1]
    if not (text.isascii() and re.fullmatch(NUMBER, text)) or re.match(r"[+-]?0\d", text):
        return text
    if (digits := text.lstrip("+-")).isdigit():
        return int(text) if len(digits) <= _EXACT_DIGITS else text
    number, is_zero = float(text), not re.match(r"[+-]?[0.]*[1-9]", text)
    return number if math.isfinite(number) and (number or is_zero) else text


def checked_meta(given: Mapping[str, Any] | Iterable[str] | None) -> dict[str, MetaValue]:
    """Facts as they are stored, from a mapping or from typed `KEY=VALUE` texts. Text in a mapping stays text."""
    if given is None:
        return {}
    if isinstance(given, str) or not isinstance(given, Iterable):
        given = [given]
    pairs = given.items() if hasattr(given, "items") else map(_typed_pair, given)
    facts: dict[str, MetaValue] = {}
    for key, value in pairs:
        if not (isinstance(key, str) and key.strip() and key.isprintable()):
            raise Refused(f"{key!r} cannot be the name of a fact in meta. Give a name such as 'wafer'.")
        if key in facts:
            raise Refused(f"meta gives {key!r} twice. Give each fact once.")
        facts[key] = _plain(key, value)
    return facts


def _typed_pair(pair: Any) -> tuple[str, MetaValue]:
    key, equals, text = str(pair).partition("=")
    if not (isinstance(pair, str) and equals and key.strip()):
        raise Refused(f"--meta takes KEY=VALUE, as in --meta wafer=W12, not {pair!r}. From Python, give a dict.")
    return key.strip(), meta_value(text)


def _plain(key: str, value: Any) -> MetaValue:
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str):
        return value.encode("utf-8", "backslashreplace").decode()  # a shell may hand over bytes that are not text
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if value is None:
        return None
    raise Refused(f"meta cannot store a {type(value).__name__} as {key!r}. Give one number or one text for each fact.")
