"""Levels to hold, as they are given and as they are shown."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from labrc.common.quantities import to_number
from labrc.common.text import format_quantity
from labrc.errors import Refused
from labrc.shot.limits import Limits
from labrc.shot.schedule import Levels
from labrc.shot.terminal import Terminal


def checked_levels(limits: Limits, given: Mapping[str, Any]) -> dict[str, float]:
    """Numbers, texts such as "300 mV" or Pint quantities as levels within the limits, or `Refused`. None is rest."""
    levels = {}
    for name, value in given.items():
        limits.span(name)
        terminal = limits.terminals[name]
        try:
            level = terminal.rest if value is None else to_number(value, terminal.level_unit)
        except (ValueError, TypeError) as error:
            raise Refused(
                f"Terminal {name!r} cannot be held at {value!r}: {error}. Give one level, in {terminal.level_unit}.",
                parameter="hold",
            ) from None
        levels[name] = limits.check_level(name, level)
    return levels


def in_words(terminals: Mapping[str, Terminal], levels: Levels) -> str:
    return ", ".join(f"{name} = {format_quantity(level, terminals[name].level_unit)}" for name, level in levels.items())
