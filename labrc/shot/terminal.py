"""One contact of the device: how it is wired, and what it may be given."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from labrc.common.settings import Settings
from labrc.shot.stimulus import Sense

Channel = bool | int | str
MOST_VOLTS, MOST_AMPERES = 1000.0, 10.0
# Terminals become columns of the run file, beside these and each other's flags.
RESERVED_NAMES = ("time", "shot", "shot_time", "setting", "duration", "measured", "split")


def is_terminal_name(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)) and not (name in RESERVED_NAMES or name.endswith("_flag"))


class Terminal(Settings):
    """A terminal in one wiring. A driver that needs more keys declares a subclass."""

    instrument: str = Field(description="The instrument that it is wired to. Optional if the bench has only one.")
    device: str | None = Field(
        None,
        description="The chip or device that it belongs to, on a bench with several. A run works on the one that "
        "--device names.",
    )
    electrode: str | None = Field(
        None,
        description="Which contact of the simulated model it is, if its name does not say so as `e3` or `b_e3` does. "
        "Hardware ignores it.",
    )
    drive: Channel = Field(False, description="The channel that drives it; `true` on a simulated bench.")
    read: Channel = Field(False, description="The channel that reads it; `true` on a simulated bench.")
    meter: str | None = Field(None, description="The instrument that reads it, if another one drives it.")
    route: NonNegativeInt | None = Field(
        None,
        description="The commutator code that connects it. Terminals with different routes cannot leave rest in the "
        "same step, and one reads NaN while another route is connected.",
    )
    force: Literal["voltage", "current"] = Field(
        "voltage",
        description="What its source sets. For a current, `range`, `rest`, `slew` and `probe` are in amperes, and "
        "`compliance` is in volts and required.",
    )
    quantity: Literal["current", "voltage"] = Field(
        "current", description="What a reading is. A terminal that forces a current reads its voltage."
    )
    width: PositiveInt = Field(1, description="Values in one reading; above 1 it is a vector.")

    range: tuple[float, float] | None = Field(None, description="Lowest and highest level, V. Required if driven.")
    rest: float = Field(0.0, description="The level before, between and after shots, V.")
    slew: float | Literal["step"] | None = Field(
        None, description='Fastest edge in V/s, or `"step"` for sharp edges. Required if driven.'
    )
    compliance: PositiveFloat | None = Field(None, description="Current limit of a source-measure unit, A.")
    max_away: PositiveFloat | None = Field(None, description="Longest unbroken time away from rest, s.")
    trip_current: PositiveFloat | None = Field(None, description="A larger current ends the run, A.")
    trip_clipping: bool = Field(False, description="Whether a clipped or in-compliance reading ends the run.")

    gain: float = Field(1.0, description="A or V at the device for each volt at the input, with its sign.")
    full_scale: PositiveFloat | None = Field(None, description="Where its amplifier saturates, A or V at the device.")
    sense_range: NonNegativeFloat | None = Field(None, description="Default measuring range, A or V; 0 is automatic.")
    integration: NonNegativeFloat = Field(0.0, description="Default time over which a reading is averaged, s.")
    settle: NonNegativeFloat = Field(0.0, description="Default wait between an edge and a reading, s.")

    probe: NonNegativeFloat | None = Field(
        None,
        description="How far from rest `labrc bench check` moves it, V; by default a tenth of the way to its limit.",
    )
    insulated: bool = Field(False, description="A gate: it carries no current, so `bench check` does not call it open.")

    @property
    def is_driven(self) -> bool:
        return self.drive is not False

    @property
    def is_read(self) -> bool:
        return self.read is not False

    @property
    def reader(self) -> str:
        """The instrument that reads it."""
        return self.meter or self.instrument

    @property
    def has_trip(self) -> bool:
        return bool(self.trip_current or self.trip_clipping)

    @property
    def unit(self) -> str:
        """The unit of a reading."""
        return "A" if self.quantity == "current" else "V"

    @property
    def level_unit(self) -> str:
        return "V" if self.force == "voltage" else "A"

    @property
    def compliance_unit(self) -> str:
        return "A" if self.force == "voltage" else "V"

    @property
    def reads_what_is_limited(self) -> bool:
        """Whether its readings are of the quantity that its compliance limits."""
        return self.is_driven and self.unit == self.compliance_unit

    @property
    def span(self) -> tuple[float, float]:
        """The levels that it may take."""
        return self.range if self.range and self.is_driven else (self.rest, self.rest)

    @property
    def rate(self) -> float:
        """The slew limit in V/s or A/s; infinite for sharp edges."""
        return self.slew if isinstance(self.slew, float) else math.inf

    @cached_property
    def sense(self) -> Sense:
        return Sense(self.sense_range, self.integration, self.settle, self.compliance)

    @classmethod
    def units_of_keys(cls, table: Mapping[str, Any]) -> Mapping[str, str]:
        level, limit = ("A", "V") if table.get("force") == "current" else ("V", "A")
        reading = "V" if table.get("quantity") == "voltage" or level == "A" else "A"
        return {
            **super().units_of_keys(table),
            **dict.fromkeys(("range", "rest", "probe"), level),
            **dict.fromkeys(("max_away", "integration", "settle"), "s"),
            **dict.fromkeys(("full_scale", "sense_range"), reading),
            "compliance": limit,
            "trip_current": "A",
            "slew": f"{level}/s",
            "gain": f"{reading}/V",
        }

    @model_validator(mode="before")
    @classmethod
    def _read_the_other_quantity(cls, table: Any) -> Any:
        forces_current = isinstance(table, Mapping) and table.get("force") == "current"
        return {"quantity": "voltage", **table} if forces_current else table

    @field_validator("device", mode="before")
    @classmethod
    def _check_device(cls, device: Any) -> Any:
        device = str(device) if type(device) is int else device
        if device is not None and not (isinstance(device, str) and re.fullmatch(r"\w([\w.+ -]*\w)?", device)):
            raise ValueError('give a name of letters, digits, _ and -, such as "chip2"')
        return device

    @field_validator("slew", mode="before")
    @classmethod
    def _check_slew(cls, slew: Any) -> Any:
        if slew not in ("step", None) and not (type(slew) in (int, float) and 0 < slew < math.inf):
            raise ValueError('give a positive rate in V/s, or "step"')
        return slew

    @model_validator(mode="after")
    def _check_limits(self) -> Self:
        if self.gain == 0:
            raise ValueError("gain cannot be 0")
        if self.trip_current and self.quantity != "current":
            raise ValueError("trip_current needs a terminal that reads a current")
        if self.trip_current and self.trip_current > (most := self.full_scale or self.compliance or 10.0) * 10:
            raise ValueError(
                f"trip_current = {self.trip_current:g} is far above the {most:g} A it can read. Give amperes"
            )
        if not self.is_driven:
            return self
        unit, most, word = ("V", MOST_VOLTS, "volts") if self.force == "voltage" else ("A", MOST_AMPERES, "amperes")
        if self.range is None or self.slew is None:
            raise ValueError(
                f'a driven terminal needs its limits: range = [low, high] in {unit}, and slew in {unit}/s or "step"'
            )
        if self.force == "current" and not (self.compliance and self.quantity == "voltage"):
            raise ValueError("a current source reads its voltage, and needs a compliance in volts")
        if not self.range[0] <= self.rest <= self.range[1]:
            raise ValueError(f"range = {list(self.range)} must rise and hold the rest level, {self.rest:g} {unit}")
        if max(map(abs, self.range)) > most:
            raise ValueError(f"range = {list(self.range)} is over {most:g} {unit}. Give {word}, not milli{word}")
        if self.probe and self.probe > max(self.range[1] - self.rest, self.rest - self.range[0]):
            raise ValueError(f"probe = {self.probe:g} reaches beyond its range. Give {word}, from the rest level")
        return self
