"""The limits of the models of the B2900 family."""

from __future__ import annotations

import re
from dataclasses import dataclass

from labrc_drivers.smu import Model

_VOLTAGE_RANGES = 0.2, 2.0, 20.0, 200.0
_CURRENT_RANGES = 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 1.5, 3.0
_REACH = 1.05


@dataclass(frozen=True)
class B2900Model(Model):
    """The ranges and the shortest times of one model."""

    shortest_timer: float  # s


def model_with(
    name: str = "B2902A",
    most_volts: float = 210.0,
    most_amperes: float = 3.03,
    lowest_range: float = 1e-7,
    shortest_timer: float = 20e-6,
) -> B2900Model:
    """A model with these limits.

    The defaults are a B2902A's, and hold until the instrument has been asked for its own.
    """
    ranges = tuple(step for step in _CURRENT_RANGES if lowest_range / _REACH <= step <= most_amperes)
    return B2900Model(name, most_volts, most_amperes, _VOLTAGE_RANGES, ranges, _REACH, shortest_timer)


def channels_of_model(name: str) -> int:
    """How many channels this model has, or 0 if it is not of this family.

    The B2901, B2910 and B2911 have one channel, whatever letters follow.
    """
    number = re.fullmatch(r"B29(01|02|10|11|12)[A-Z]+", name)
    return 0 if not number else 2 if number[1].endswith("2") else 1
