"""The settings that load a stretch into a channel of a B2900, each with the way to read it back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from labrc_drivers.b2902a.lists import Triggers
from labrc_drivers.b2902a.sources import LINE_POINTS, Source
from labrc_drivers.smu import Wire, confirm

if TYPE_CHECKING:
    from labrc_drivers.b2902a.smu import SourceMeasureChannel


@dataclass(frozen=True)
class Setting:
    """Commands that are only sent if they differ from the last ones for `what`.

    read_back: for one that the instrument may round: its name in a message, how to ask for it, and the value wanted.
    """

    what: str
    wire: Wire
    commands: list[str]
    read_back: tuple[str, Callable[[SourceMeasureChannel], float], float] | None = None
    tolerance: float = 1e-7
    margin: float = 1e-15

    def confirm(self, channel: SourceMeasureChannel) -> None:
        if self.read_back:
            name, ask, wanted = self.read_back
            confirm("B2900", name, ask(channel), wanted, self.tolerance, self.margin)


def fixed_level(wire: Wire, level: float) -> str:
    return f":SOUR{wire.channel}:{wire.forced} {level!r}"


def level_setting(wire: Wire, level: float) -> Setting:
    read_back = f"level of {wire.name!r}", lambda channel: channel.level(wire.forced), level
    return Setting("level", wire, [fixed_level(wire, level)], read_back, margin=1e-5 * wire.source_range)


def meter_settings(wire: Wire, fixed_range: float, aperture: float, readings: Triggers) -> list[Setting]:
    """The settings of a channel's range, integration time and reading timer. A `fixed_range` of 0 is automatic."""
    c, ranging = wire.channel, f":SENS{wire.channel}:{wire.sensed}:RANG"
    in_range = f"measuring range of {wire.name!r}", lambda channel: channel.sense_range(wire.sensed), fixed_range
    integrating = "integration time", lambda channel: channel.aperture, aperture
    return [
        Setting("range", wire, [f"{ranging} {fixed_range:g}"], in_range)
        if fixed_range
        else Setting("range", wire, [f"{ranging}:AUTO ON"]),
        Setting("aperture", wire, [f":SENS{c}:CURR:APER {aperture!r}"], integrating, 1e-3),
        Setting("reading period", wire, [f":TRIG{c}:ACQ:TIM {readings.period!r}"]),
        Setting("reading delay", wire, [f":TRIG{c}:ACQ:DEL {readings.delay!r}"]),
        Setting("reading count", wire, [f":TRIG{c}:ACQ:COUN {readings.count}"]),
    ]


def source_settings(wire: Wire, source: Source, delay: float) -> list[Setting]:
    c, root, values = wire.channel, f":SOUR{wire.channel}:LIST:{wire.forced}", list(map(repr, source.values))
    lines = [
        f"{root}{':APP' if first else ''} {','.join(values[first : first + LINE_POINTS])}"
        for first in range(0, len(values), LINE_POINTS)
    ]
    timing = "timer period", lambda channel: channel.timer, source.period
    pulsing = ("pulse width", lambda channel: channel.pulse_width, source.pulse[1]) if source.pulse else None
    return [
        Setting("period", wire, [f":TRIG{c}:TRAN:TIM {source.period!r}"], timing),
        Setting("delay", wire, [f":TRIG{c}:TRAN:DEL {delay!r}"]),
        Setting("count", wire, [f":TRIG{c}:TRAN:COUN {source.count}"]),
        Setting("shape", wire, [shape(wire, source.pulse)], pulsing),
        Setting("list", wire, lines, ("length of the list", lambda each: each.list_points(wire.forced), len(values))),
    ]


def shape(wire: Wire, pulse: tuple[float, float] | None) -> str:
    """The commands that choose steady levels, or pulses with this delay and width.

    In pulse mode the output must not stay at the last value, which is the top of a pulse.
    """
    root = f":SOUR{wire.channel}"
    if pulse is None:
        return f"{root}:FUNC:SHAP DC;TRIG:CONT ON"
    return f"{root}:FUNC:SHAP PULS;TRIG:CONT OFF;{root}:PULS:DEL {pulse[0]!r};WIDT {pulse[1]!r}"
