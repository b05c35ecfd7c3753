"""Checks of the values that TSP commands are given, which fail as the instrument does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from labrc_sim.emulators.keithley2600.lua import RunTimeError, number
from labrc_sim.emulators.scpi.grammar import ScpiError

Check = Callable[[Any], Any]  # gives the value to keep, or raises


def between(low: float, high: float) -> Check:
    def check(value: Any) -> float:
        if not (value := number(value)) >= low:
            raise ScpiError(1102, "Parameter too small")
        if value > high:
            raise ScpiError(1101, "Parameter too big")
        return value

    return check


def one_of(*choices: int) -> Check:
    def check(value: Any) -> int:
        if number(value) not in choices:
            raise ScpiError(-224)
        return int(value)

    return check


def truth(value: Any) -> bool:
    if not isinstance(value, bool):
        raise RunTimeError("true or false was expected")
    return value
