"""What a bench file says of a chassis or a card, and of its terminals."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, field_validator, model_validator

import labrc
from labrc_drivers.restart import AfterRestart

FULL_SCALE = 10.0  # V, the most that any of these outputs gives
INTERNAL = "internal"  # as a `readback`: the card's own connection from an output to its converter
_DEVICE = r"[^/,:\s](?:[^/,:]*[^/,:\s])?"

InputMode = Annotated[Literal["RSE", "NRSE", "DIFF"], BeforeValidator(lambda mode: str(mode).upper())]


def _channel(value: Any, kind: str) -> str:
    """A channel of the kind "ao" or "ai" in its standard spelling, as in "ao3" or "cDAQ1Mod3/ao3"."""
    text = f"{kind}{value}" if type(value) is int else str(value).strip()
    if not (match := re.fullmatch(rf"(?:/?({_DEVICE}/))?{kind}([0-9]{{1,4}})", text, re.IGNORECASE)):
        what = "output" if kind == "ao" else "input"
        raise ValueError(f'give one {what}, such as "{kind}3", or with its module "cDAQ1Mod3/{kind}3"')
    return f"{match[1] or ''}{kind}{int(match[2])}"


class Settings(labrc.Settings):
    """The keys of the instrument's table."""

    device: str | None = Field(
        None, pattern=f"^{_DEVICE}$", description="The card of the channels that name none, as NI MAX names it: `Dev1`."
    )
    outputs: str | None = Field(
        None, pattern=f"^{_DEVICE}$", description="In a chassis, the module of the outputs that name none: `cDAQ1Mod1`."
    )
    inputs: str | None = Field(
        None, pattern=f"^{_DEVICE}$", description="And the module of the inputs that name none: `cDAQ1Mod2`."
    )
    model: str | dict[str, str] = Field(
        {},
        description='The card\'s model, `"PCIe-6363"`, or that of each module, `{ cDAQ1Mod1 = "NI-9264" }`. It tells a '
        "dry run and `--emulate` what to expect. A connected device is asked.",
    )
    rate: float = Field(
        10_000.0,
        ge=10,
        le=1e7,
        description="Samples a second on each channel, in shots of steps. The device may raise it to one it has.",
    )
    input_mode: InputMode | None = Field(
        None,
        description="How the inputs are wired: `DIFF` across two pins, `RSE` against AI GND, or `NRSE` against AI "
        "SENSE. Required for multiplexed inputs.",
    )
    loopback: tuple[str, str] | None = Field(
        None,
        description='A wire from a spare output to a spare input, `["ao15", "ai15"]`, on which to measure the lag.',
    )
    lag: NonNegativeFloat | None = Field(
        None,
        le=0.1,
        description="From an output to an input at `rate`, s. By default the filter delay that the module reports, or "
        "else the lag on the loop-back wire. With neither, a delta-sigma module requires it.",
    )
    overhead: NonNegativeFloat = Field(0.032, description="Time to start and stop a shot, s. Used only for estimates.")
    after_restart: AfterRestart = None

    @field_validator("model", mode="before")
    @classmethod
    def _take_bare_numbers(cls, model: Any) -> Any:
        return {name: str(own) for name, own in model.items()} if isinstance(model, Mapping) else str(model)

    @field_validator("loopback")
    @classmethod
    def _check_loopback(cls, wire: tuple[str, str] | None) -> tuple[str, str] | None:
        return wire and (_channel(wire[0], "ao"), _channel(wire[1], "ai"))


class Terminal(labrc.Terminal):
    """The keys of one terminal's table."""

    readback: str | None = Field(
        None,
        description='An input wired straight to its output, or `"internal"` on an M or X Series card, which needs no '
        "wire. It checks each shot, and finds the level after a crash.",
    )
    input_mode: InputMode | None = Field(None, description="That of its own inputs, in place of the instrument's.")
    source_resistance: NonNegativeFloat | None = Field(
        None,
        description="What its input sees, ohm. A multiplexed input must have time to settle through it, so a rate that "
        "would show part of the input before is refused.",
    )

    @field_validator("drive", "readback", mode="before")
    @classmethod
    def _check_channel(cls, value: Any, info: Any) -> Any:
        if value is False:
            return None if info.field_name == "readback" else False
        own_names = "true", INTERNAL, f"_{str(info.data.get('drive')).rpartition('/')[2]}_vs_aognd"
        if info.field_name == "readback" and str(value).strip().lower().rpartition("/")[2] in own_names:
            return INTERNAL
        return _channel(value, "ao" if info.field_name == "drive" else "ai")

    @model_validator(mode="before")
    @classmethod
    def _check_input(cls, table: Any) -> Any:
        """Check and respell `read`, unless it is the channel of another `meter`, which has its own words for it."""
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
            raise ValueError("a sample clock cannot wait for a commutator. Remove route")
        if self.is_read and self.reader == self.instrument:
            input_of(self)
        return self


def input_of(terminal: labrc.Terminal) -> str:
    """The input that reads a terminal, whichever instrument drives it. `ValueError` says why none can."""
    if terminal.width != 1 or terminal.route is not None:
        raise ValueError("width and route have no meaning on a DAQ input. Remove them")
    if terminal.full_scale is None:
        raise ValueError("give full_scale, the reading at which its amplifier saturates, so that this is flagged")
    if not 0.01 <= (volts := terminal.full_scale / abs(terminal.gain)) <= 100:
        raise ValueError(
            f"full_scale / gain puts saturation at {volts:.3g} V on the input. Give both in {terminal.unit}, as in "
            "gain = 100e-9 and full_scale = 400e-9 for a 10 MΩ converter"
        )
    return _channel(terminal.read, "ai")
