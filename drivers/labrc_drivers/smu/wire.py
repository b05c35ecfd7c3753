"""What one model can do, and the ranges that a terminal gets on it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from labrc import InstrumentError, Sense, Terminal

Quantity = Literal["VOLT", "CURR"]


@dataclass(frozen=True)
class Model:
    """The ranges and limits of one model of source-measure unit."""

    name: str
    most_volts: float
    most_amperes: float
    voltage_ranges: tuple[float, ...]
    current_ranges: tuple[float, ...]
    reach: float  # a range serves up to so many times its name

    def ranges_of(self, quantity: Quantity) -> tuple[float, ...]:
        return self.voltage_ranges if quantity == "VOLT" else self.current_ranges

    def range_holding(self, quantity: Quantity, value: float) -> float:
        ranges = self.ranges_of(quantity)
        return next((step for step in ranges if value <= step * self.reach * (1 + 1e-9)), ranges[-1])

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
        return self.model.range_holding(self.forced, max(map(abs, self.terminal.span)))

    @property
    def sense_ranges(self) -> tuple[float, ...]:
        return self.model.ranges_of(self.sensed)

    def range_holding(self, value: float) -> float:
        return self.model.range_holding(self.sensed, value)

    def sense_range(self, sense: Sense, limit: float) -> float:
        """The measuring range under this compliance; 0 is automatic. The range of a separate meter does not count."""
        asked = None if self.terminal.meter else sense.range
        return 0.0 if asked == 0 else self.range_holding(min(asked or limit, limit))

    def reads_slowly(self, sense: Sense) -> bool:
        """Whether readings with these settings need extra time for their range.

        An automatic range, or one under the compliance, adds a time that Keysight does not specify.
        """
        limit = sense.compliance or self.compliance
        return self.sense_range(sense, limit) < self.range_holding(limit)


def extremes(terminal: Terminal) -> tuple[tuple[float, str], tuple[float, str]]:
    """The most volts and the most amperes that a terminal may get, each with its key in the bench file."""
    level, limit = (max(map(abs, terminal.span)), "range"), (terminal.compliance or 0.0, "compliance")
    return (level, limit) if terminal.force == "voltage" else (limit, level)
