"""What one model of the B2900 family can do."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from labrc import InstrumentError, Terminal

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

    def check(self, terminals: Mapping[str, Terminal]) -> None:
        for name, terminal in terminals.items():
            if max(map(abs, terminal.span)) > self.most_volts:
                raise InstrumentError(f"The {self.name} reaches {self.most_volts:g} V. Narrow the range of {name!r}.")
            if (terminal.compliance or 0.0) > self.most_amperes:
                raise InstrumentError(
                    f"The {self.name} gives at most {self.most_amperes:g} A. Lower the compliance of {name!r}."
                )


def channels_of_model(name: str) -> int:
    """0 if it is not of this family. The B2901, B2910 and B2911 have one channel, whatever letters follow."""
    number = re.fullmatch(r"B29(01|02|10|11|12)[A-Z]+", name)
    return 0 if not number else 2 if number[1].endswith("2") else 1


def least_range(ranges: tuple[float, ...], value: float) -> float:
    return next((step for step in ranges if value <= step * REACH), ranges[-1])
