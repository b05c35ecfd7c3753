"""What a bench file says of a CompactDAQ chassis and its terminals."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, NonNegativeFloat, field_validator, model_validator

import labrc
from labrc.stepping import channels_of
from labrc_drivers.restart import AfterRestart

FULL_SCALE = 10.0  # V, of outputs and inputs
_MODULE = r"^[^/,:]+$"


def _channel(value: Any, kind: str) -> str:
    text = f"{kind}{value}" if type(value) is int else str(value).strip().lower()
    if not (match := re.fullmatch(rf"{kind}(\d+)", text)):
        raise ValueError(f'give an {"output" if kind == "ao" else "input"} of the module, such as "{kind}3"')
    return f"{kind}{int(match[1])}"


class Settings(labrc.Settings):
    outputs: str = Field(pattern=_MODULE, description="The output module, as NI MAX names it: `cDAQ1Mod1`.")
    inputs: str = Field(pattern=_MODULE, description="The input module: `cDAQ1Mod2`.")
    rate: float = Field(10_000.0, ge=10, le=1e6, description="Samples a second. The module may raise it to one it has.")
    loopback: tuple[str, str] | None = Field(
        None,
        description='A wire from a spare output to a spare input, `["ao15", "ai15"]`, on which to measure the lag.',
    )
    lag: NonNegativeFloat | None = Field(
        None,
        le=0.1,
        description="From an output to an input, s. By default the filter delay that the module reports, or else the "
        "lag on the loop-back wire. With neither, it is required.",
    )
    overhead: NonNegativeFloat = Field(0.032, description="Time to start and stop a shot, s. Used only for estimates.")
    after_restart: AfterRestart = None

    @field_validator("loopback")
    @classmethod
    def _check_loopback(cls, wire: tuple[str, str] | None) -> tuple[str, str] | None:
        return wire and (_channel(wire[0], "ao"), _channel(wire[1], "ai"))


class Terminal(labrc.Terminal):
    readback: str | None = Field(
        None,
        description="An input wired straight to its output. It checks each shot, and finds the level after a crash.",
    )

    @field_validator("drive", "readback", mode="before")
    @classmethod
    def _check_channel(cls, value: Any, info: Any) -> Any:
        if value is False:
            return None if info.field_name == "readback" else False
        return _channel(value, "ao" if info.field_name == "drive" else "ai")

    @model_validator(mode="before")
    @classmethod
    def _check_input(cls, table: Any) -> Any:
        """The channel of another `meter` is in that instrument's own words."""
        own = isinstance(table, Mapping) and table.get("meter") in (None, table.get("instrument"))
        return (
            {**table, "read": _channel(table["read"], "ai")} if own and table.get("read", False) is not False else table
        )

    @model_validator(mode="after")
    def _check_abilities(self) -> Self:
        if self.force == "voltage" and max(map(abs, self.span)) > FULL_SCALE:
            raise ValueError(f"range = {list(self.span)} is beyond the outputs' ±{FULL_SCALE:g} V. Give it in volts")
        if self.compliance and self.force == "voltage":
            raise ValueError("these outputs cannot limit their current. Use trip_current in place of compliance")
        if self.is_driven and self.route is not None:
            raise ValueError("a cDAQ cannot wait for a commutator. Remove route")
        if self.is_read and self.reader == self.instrument:
            input_of(self)
        return self


def input_of(terminal: labrc.Terminal) -> str:
    """The input that reads a terminal, whichever instrument drives it. `ValueError` says why none can."""
    if terminal.width != 1 or terminal.route is not None:
        raise ValueError("width and route have no meaning on a cDAQ. Remove them")
    if terminal.full_scale is None:
        raise ValueError("give full_scale, the reading at which its amplifier saturates, so that this is flagged")
    if not 0.01 <= (volts := terminal.full_scale / abs(terminal.gain)) <= 100:
        raise ValueError(
            f"full_scale / gain puts saturation at {volts:.3g} V on the input. Give both in {terminal.unit}, as in "
            "gain = 100e-9 and full_scale = 400e-9 for a 10 MΩ converter"
        )
    return _channel(terminal.read, "ai")


def users_of(instrument: str, settings: Settings, terminals: Mapping[str, Any]) -> dict[str, str]:
    """Each of this instrument's channels that is in use, and what it is for."""
    uses = [(channel, "the loop-back wire") for channel in settings.loopback or ()]
    for name, terminal in terminals.items():
        drive, read = channels_of(instrument, terminal)
        if drive:
            uses.append((drive, f"terminal {name!r}"))
        if read:
            try:
                uses.append((input_of(terminal), f"terminal {name!r}"))
            except ValueError as error:
                raise labrc.Refused(f"Terminal {name!r} is read by {instrument!r}: {error}.") from None
        if drive and terminal.readback:
            uses.append((terminal.readback, f"the read-back of terminal {name!r}"))
    users: dict[str, str] = {}
    for channel, user in uses:
        if users.setdefault(channel, user) != user:
            raise labrc.Refused(f"{channel} is wired to both {users[channel]} and {user}. Give each its own channel.")
    return users
