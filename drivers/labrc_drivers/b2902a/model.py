"""What one model of the B2900 family can do, and the ranges that a terminal gets on it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from labrc import InstrumentError, Sense, Terminal

Quantity = Literal["VOLT", "CURR"]
VOLTAGE_RANGES = 0.2, 2.0, 20.0, 200.0
CURRENT_RANGES = 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 1.5, 3.0
REACH = 1.05  # a range serves up to so many times its name


@dataclass(frozen=True)
class Model:
    """The defaults are a B2902A's, and hold until the instrument has been asked for its own."""

    name: str = "B2902A"
    most_volts: float = 210.0
    most_amperes: float = 3.03
    lowest_range: float = 1e-7  # A
    shortest_timer: float = 20e-6  # s

    @property
    def current_ranges(self) -> tuple[float, ...]:
        return tuple(step for step in CURRENT_RANGES if self.lowest_range / REACH <= step <= self.most_amperes)

    def ranges(self, quantity: Quantity) -> tuple[float, ...]:
        return VOLTAGE_RANGES if quantity == "VOLT" else self.current_ranges

    def check(self, terminals: Mapping[str, Terminal]) -> None:
        for name, terminal in terminals.items():
            (volts, volts_key), (amperes, amperes_key) = extremes(terminal)
            if volts > self.most_volts:
                raise InstrumentError(
                    f"The {self.name} reaches {self.most_volts:g} V. Lower the {volts_key} of {name!r}."
                )
            if amperes > self.most_amperes:
                raise InstrumentError(
                    f"The {self.name} gives at most {self.most_amperes:g} A. Lower the {amperes_key} of {name!r}."
                )


@dataclass(frozen=True)
class Wire:
    """A terminal on its channel."""

    name: str
    terminal: Terminal
    model: Model

    @property
    def channel(self) -> int:
        return int(self.terminal.drive)

    @property
    def forced(self) -> Quantity:
        return "VOLT" if self.terminal.force == "voltage" else "CURR"

    @property
    def sensed(self) -> Quantity:
        """The quantity that the channel limits and measures."""
        return "CURR" if self.terminal.force == "voltage" else "VOLT"

    @property
    def compliance(self) -> float:
        return self.terminal.compliance or 0.0

    @property
    def source_range(self) -> float:
        return least_range(self.model.ranges(self.forced), max(map(abs, self.terminal.span)))

    def range_holding(self, value: float) -> float:
        return least_range(self.model.ranges(self.sensed), value)

    def sense_range(self, sense: Sense, limit: float) -> float:
        """The measuring range under this compliance; 0 is automatic. The range of a separate meter does not count."""
        asked = None if self.terminal.meter else sense.range
        return 0.0 if asked == 0 else self.range_holding(min(asked or limit, limit))

    def reads_slowly(self, sense: Sense) -> bool:
        """An automatic range, or one under the compliance, adds a time that Keysight does not specify."""
        limit = sense.compliance or self.compliance
        return self.sense_range(sense, limit) < self.range_holding(limit)


def extremes(terminal: Terminal) -> tuple[tuple[float, str], tuple[float, str]]:
    """The most volts and the most amperes that a terminal may get, each with its key in the bench file."""
    level, limit = (max(map(abs, terminal.span)), "range"), (terminal.compliance or 0.0, "compliance")
    return (level, limit) if terminal.force == "voltage" else (limit, level)


def channels_of_model(name: str) -> int:
    """0 if it is not of this family. The B2901, B2910 and B2911 have one channel, whatever letters follow."""
    number = re.fullmatch(r"B29(01|02|10|11|12)[A-Z]+", name)
    return 0 if not number else 2 if number[1].endswith("2") else 1


def least_range(ranges: tuple[float, ...], value: float) -> float:
    return next((step for step in ranges if value <= step * REACH), ranges[-1])
