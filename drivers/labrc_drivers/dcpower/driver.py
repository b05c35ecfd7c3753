"""An NI source-measure unit as a member of the stepper: which of its channels serves each terminal."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import labrc
from labrc import Abilities, Refused, Sense, Setup
from labrc.instrument import Experiments, Finding, Resistor
from labrc.stepping import LONGEST_READING, Reading, channels_of
from labrc_drivers.dcpower import settings
from labrc_drivers.dcpower.channel import Channel, Sensing
from labrc_drivers.dcpower.errors import explained
from labrc_drivers.dcpower.last_levels import LastLevels
from labrc_drivers.dcpower.models import LEVEL_DELAY_OF_4130, aperture_for, check_wiring, limit_of

_LONGEST_SEQUENCE = 50_000  # steps


class SourceMeasureUnit:
    """A PXI source-measure unit. A terminal's `drive` and `read` are its channel number.

    It forces a voltage or a current. A terminal that it only reads is held at its rest level, as by an ammeter.
    A channel with a slew rate is timed by the PC: nobody could tell how far a sequence had got after a crash, and
    so where the ramp to rest must begin.
    """

    Settings = settings.Settings
    Terminal = labrc.Terminal
    # It has no sequences until `check` has seen the terminals.
    abilities = Abilities(forces_current=True, diagnoses=True, experiments=True)

    def __init__(self, setup: Setup) -> None:
        self._setup, self.name = setup, setup.name
        self.settings: settings.Settings = setup.settings
        self.resources = (self.settings.resource,)
        self.latency = self.settings.latency + LEVEL_DELAY_OF_4130 * self.settings.is_4130
        self._terminals: Mapping[str, labrc.Terminal] = {}
        self._channels: dict[str, Channel] = {}  # by number, while it is open

    def check(self, terminals: Mapping[str, labrc.Terminal]) -> None:
        check_wiring(self.name, self.settings.model, terminals)
        slews = any(channels_of(self.name, t)[0] and t.rate < math.inf for t in terminals.values())
        longest = 0 if self.settings.is_4130 or slews else _LONGEST_SEQUENCE
        self.abilities = replace(self.abilities, longest_sequence=longest)

    def check_installed(self) -> None:
        from nidcpower import _library_singleton

        with explained(f"{self.settings.resource} (instrument {self.name!r})"):
            _library_singleton.get()

    def reading_time(self, senses: Sequence[Sense]) -> float:
        if (seconds := sum(map(self.shortest_step, senses))) > LONGEST_READING:
            raise Refused(
                f"Outside a sequence {self.name!r} reads for at most {LONGEST_READING:g} s. Shorten integration."
            )
        return seconds + 2 * self.settings.latency * len(senses)

    def shortest_step(self, sense: Sense | None) -> float:
        return aperture_for(self.settings.model, sense)

    def open(self, terminals: Mapping[str, labrc.Terminal]) -> Mapping[str, Any]:
        self._terminals, last = terminals, LastLevels(self._setup)
        identity: dict[str, Any] = {"resource": self.settings.resource}
        for number in dict.fromkeys(map(self._number, terminals.values())):
            own = [terminal for terminal in terminals.values() if self._number(terminal) == number]
            channel = self._channels[number] = Channel(self._setup, number, own, last)
            with channel.explained():
                identity |= channel.open()
        return identity

    def level(self, name: str) -> float:
        return self._channel(name).level

    def configure(self, name: str, sense: Sense) -> None:
        # The range of the limit is also the measuring range, so a narrower range is a lower limit.
        terminal, channel = self._terminals[name], self._channel(name)
        narrower = sense.range if terminal.reader == self.name and terminal.reads_what_is_limited else None
        limit = min(sense.compliance or limit_of(self.name, terminal), narrower or math.inf)
        if (sensing := Sensing(limit, self.shortest_step(sense))) != channel.sensing or not channel.running:
            with channel.explained():
                channel.hold(sensing)

    def set(self, name: str, level: float) -> None:
        with (channel := self._channel(name)).explained():
            channel.set(level)

    def read(self, names: Sequence[str]) -> list[Reading]:
        readings = []
        for name in names:
            with (channel := self._channel(name)).explained():
                value = channel.measure(self._terminals[name].quantity)  # which does not tell of the compliance
                readings.append((self._terminals[name].gain * value, channel.session.query_in_compliance()))
        return readings

    def start(self, name: str, levels: Sequence[float], seconds: Sequence[float], read: bool) -> None:
        with (channel := self._channel(name)).explained():
            channel.start_sequence(levels, seconds, read)

    def fetch(self, name: str) -> list[Reading]:
        with (channel := self._channel(name)).explained():
            points = channel.fetch_sequence()
        terminal = self._terminals[name]
        return [(terminal.gain * getattr(point, terminal.quantity), point.in_compliance) for point in points]

    def finish(self, name: str) -> float:
        with (channel := self._channel(name)).explained():
            channel.finish_sequence()
        return channel.level

    def close(self) -> None:
        channels, self._channels = self._channels, {}
        for channel in channels.values():
            with channel.explained():
                channel.close()

    def diagnose(self, terminals: Mapping[str, labrc.Terminal]) -> Iterator[Finding]:
        if not any(channels_of(self.name, terminal)[0] for terminal in terminals.values()):
            return
        if self.abilities.longest_sequence:
            yield Finding(
                self.name, "ok", "Its pulses are sequences that end by themselves, even if the program hangs."
            )
        else:
            is_4130 = self.settings.is_4130
            why = "A PXI-4130 has no sequences" if is_4130 else "With a slew rate, the PC times its pulses"
            yield Finding(self.name, "note", f"{why}: if the program hangs, only the guardian parks it.")

    def experiments(self, resistor: Resistor) -> Experiments:
        from labrc_drivers.dcpower.experiments import ChannelExperiments

        drives_it = bool(channels_of(self.name, source := resistor.terminals[resistor.source])[0])
        own = [terminal for terminal in resistor.terminals.values() if any(channels_of(self.name, terminal))]
        if not own:
            return {}
        number = self._number(source if drives_it else own[-1])
        return ChannelExperiments(self._setup, lambda: self._channels[number], resistor if drives_it else None).all()

    def _channel(self, name: str) -> Channel:
        return self._channels[self._number(self._terminals[name])]

    def _number(self, terminal: labrc.Terminal) -> str:
        drive, read = channels_of(self.name, terminal)
        return str(drive or read)
