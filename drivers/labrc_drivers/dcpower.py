"""NI's PXI-4130, PXIe-4138 and PXIe-4139 source-measure units, on `nidcpower`.

The output stays on through `abort` and `close`, which is what rest needs. It is never reset or disabled: that gives
0 V, which erases a polyaniline memristor.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat

import labrc
from labrc import InstrumentError, Refused, Sense, Setup
from labrc.hardware.findings import Finding
from labrc.stepping.members import LONGEST_READING, Reading, channels_of, level_when_off

_LONGEST_DELAY = 160.0  # s; the driver's limit is 167
_LEAST_APERTURE = 1e-4  # s
_SAMPLE_RATE, _MOST_SAMPLES = 3000.0, 511  # of the 4130, which averages samples and has no aperture
_RATINGS = {"PXI-4130": (20.0, 2.0), "PXIe-4138": (60.0, 3.0), "PXIe-4139": (60.0, 3.0)}  # V and A
_MEANINGS = {
    (-1074097793, -1074118656): "NI-DCPower knows no such module, so put its name from NI MAX in the bench file",
    (-1074135008,): "the module has no such channel, so correct `drive` and `read` in the bench file",
}


@dataclass
class _Channel:
    session: Any
    level: float
    slews: bool
    setting: tuple[float, float] | None = None  # the current limit and the aperture
    levels: list[float] = field(default_factory=list)  # of the points of the sequence, if one is playing
    ends_step: list[bool] = field(default_factory=list)
    fetched: int = 0


class SourceMeasureUnit:
    """A PXI source-measure unit. A terminal's `drive` and `read` are its channel number.

    A terminal that it only reads is held at its rest level, as by an ammeter.
    """

    class Settings(labrc.Settings):
        resource: str = Field(description="The module's name in NI MAX, such as PXI1Slot2.")
        model: Literal["PXI-4130", "PXIe-4138", "PXIe-4139"] = Field(
            description="The 4130 has no sequences, so the PC times its pulses."
        )
        latency: NonNegativeFloat = Field(0.001, description="What one call to the module is taken to cost, s.")

    Terminal = labrc.Terminal

    def __init__(self, setup: Setup) -> None:
        self.name, self.clock, self.record = setup.name, setup.clock, setup.record
        self.settings: SourceMeasureUnit.Settings = setup.settings
        self.resources, self.latency = (self.settings.resource,), self.settings.latency
        self.longest_sequence = 0 if self.settings.model == "PXI-4130" else 50_000
        self._terminals: Mapping[str, labrc.Terminal] = {}
        self._channels: dict[str, _Channel] = {}
        self._known: dict[str, Any] = {}

    def check(self, terminals: Mapping[str, labrc.Terminal]) -> None:
        model = self.settings.model
        numbers = ("0", "1") if model == "PXI-4130" else ("0",)
        volts, amperes = _RATINGS[model]
        for name, terminal in terminals.items():
            drive, read = channels_of(self.name, terminal)
            if {drive, read} - {None, *numbers} or (drive and read and drive != read):
                problem = f"needs one channel of the {model}, {' or '.join(numbers)}, as its `drive` and `read`"
            elif terminal.compliance is None:
                problem = "needs a `compliance`, the current limit in A"
            elif terminal.compliance > amperes:
                problem = f"has a `compliance` above the {amperes:g} A of a {model}. Give amperes, as in 100e-6"
            elif drive and max(map(abs, terminal.span)) > volts:
                problem = f"has a `range` beyond the {volts:g} V of a {model}. Give volts, not millivolts"
            elif terminal.quantity == "voltage" and read and not drive:
                problem = "reads a voltage, which a source-measure unit does here only on a terminal that it drives"
            elif model == "PXI-4130" and drive == "0" and terminal.span[0] < 0:
                problem = "has a range below 0 V, and channel 0 of a PXI-4130 is a positive supply. Use channel 1"
            else:
                continue
            raise Refused(f"Terminal {name!r} on {self.name!r} {problem}.")

    def reading_time(self, senses: Sequence[Sense]) -> float:
        if sum(map(self._aperture, senses)) > LONGEST_READING:
            raise Refused(
                f"Outside a sequence {self.name!r} reads for at most {LONGEST_READING:g} s. Shorten integration."
            )
        return sum(self._aperture(sense) + 2 * self.latency for sense in senses)

    def shortest_step(self, sense: Sense | None) -> float:
        return self._aperture(sense)

    def open(self, terminals: Mapping[str, labrc.Terminal]) -> Mapping[str, Any]:
        self._terminals, self._known = terminals, self.record.read()
        identity: dict[str, Any] = {"resource": self.settings.resource}
        for number in dict.fromkeys(map(self._number, terminals)):
            with self._explained(number):
                identity |= self._open_channel(number, [n for n in terminals if self._number(n) == number])
        return identity

    def level(self, name: str) -> float:
        return self._channels[self._number(name)].level

    def configure(self, name: str, sense: Sense) -> None:
        # The range of the current limit is also the measuring range, so a narrower range is a lower limit.
        narrower = sense.range if self._terminals[name].quantity == "current" else None
        setting = min(sense.compliance or math.inf, narrower or math.inf), self._aperture(sense)
        with self._explained(number := self._number(name)):
            if (channel := self._channels[number]).setting != setting:
                channel.session.abort()
                self._hold(channel, setting)

    def set(self, name: str, volts: float) -> None:
        with self._explained(number := self._number(name)):
            self._remember(number, [volts], [0.0])
            self._channels[number].session.voltage_level = self._channels[number].level = volts

    def read(self, names: Sequence[str]) -> list[Reading]:
        readings = []
        for name in names:
            with self._explained(number := self._number(name)):
                session = self._channels[number].session
                (point,) = session.measure_multiple()  # its own `in_compliance` is always None
                readings.append((getattr(point, self._terminals[name].quantity), session.query_in_compliance()))
        return readings

    def start(self, name: str, levels: Sequence[float], seconds: Sequence[float], read: bool) -> None:
        from nidcpower import MeasureWhen, SourceMode

        channel = self._channels[number := self._number(name)]
        aperture = channel.setting[1] if read and channel.setting else _LEAST_APERTURE
        channel.levels, channel.ends_step, channel.fetched, delays = [], [], 0, []
        for level, length in zip(levels, seconds, strict=True):
            parts = math.ceil(length / _LONGEST_DELAY)
            channel.levels += [level] * parts
            channel.ends_step += [False] * (parts - 1) + [True]
            delays += [max(length / parts - aperture, 0.0)] * parts
        with self._explained(number):
            session = channel.session
            session.abort()
            session.source_mode = SourceMode.SEQUENCE
            session.measure_when = MeasureWhen.AUTOMATICALLY_AFTER_SOURCE_COMPLETE
            session.aperture_time = aperture
            session.set_sequence(channel.levels, delays)
            session.commit()
            self._remember(number, levels, seconds)
            session.initiate()

    def fetch(self, name: str) -> list[Reading]:
        with self._explained(number := self._number(name)):
            channel, quantity = self._channels[number], self._terminals[name].quantity
            count = channel.session.fetch_backlog
            points = channel.session.fetch_multiple(count) if count else []
        ends, channel.fetched = channel.ends_step[channel.fetched : channel.fetched + count], channel.fetched + count
        return [(getattr(point, quantity), point.in_compliance) for point, end in zip(points, ends, strict=True) if end]

    def finish(self, name: str) -> float:
        with self._explained(number := self._number(name)):
            channel, terminal = self._channels[number], self._terminals[name]
            if channel.slews:
                reached = channel.fetched + channel.session.fetch_backlog
                channel.level = channel.levels[min(reached, len(channel.levels) - 1)]
            else:
                channel.level = terminal.rest
            channel.session.abort()
            self._remember(number, [channel.level], [0.0])
            self._hold(channel, channel.setting or (0.0, 0.0))
        return channel.level

    def close(self) -> None:
        channels, self._channels = self._channels, {}
        for number, channel in channels.items():
            with self._explained(number):
                channel.session.close()

    def diagnose(self, terminals: Mapping[str, labrc.Terminal]) -> Iterator[Finding]:
        if not any(channels_of(self.name, terminal)[0] for terminal in terminals.values()):
            return
        if self.longest_sequence:
            yield Finding(self.name, "ok", "Its pulses are sequences that end at rest, even if the PC freezes.")
        else:
            yield Finding(self.name, "note", "A PXI-4130 has no sequences: after a crash, only the guardian parks it.")

    def _open_channel(self, number: str, names: list[str]) -> dict[str, Any]:
        import nidcpower

        terminals = [self._terminals[name] for name in names]
        driven = [terminal for terminal in terminals if channels_of(self.name, terminal)[0]]
        slowest = min(driven, key=lambda terminal: terminal.rate, default=None)
        if slowest is None:  # in the return lead of a terminal that another instrument drives, it holds 0 V
            level = 0.0 if terminals[0].is_driven else terminals[0].rest
        else:
            level = self._best_known(number, slowest)
        session = nidcpower.Session(f"{self.settings.resource}/{number}", reset=False)
        channel = self._channels[number] = _Channel(session, level, bool(slowest and slowest.rate < math.inf))
        found = session.instrument_model
        if self.settings.model[-4:] not in found:
            raise InstrumentError(
                f"{self.settings.resource} is a {found}, and [instruments.{self.name}] says {self.settings.model}. "
                "Correct `resource` or `model`."
            )
        session.output_function = nidcpower.OutputFunction.DC_VOLTAGE
        # A little over, since 0.6 V lies on the edge of a range.
        session.voltage_level_range = 1.01 * max(abs(level), 0.01, *(abs(v) for t in driven for v in t.span))
        if self.longest_sequence:
            session.aperture_time_units = nidcpower.ApertureTimeUnits.SECONDS
            session.source_delay = 0.0
            session.output_connected = True
        session.output_enabled = True
        self._hold(channel, (min(t.compliance or math.inf for t in terminals), self._aperture(terminals[0].sense)))
        ranges = {"volts": session.voltage_level_range, "amperes": session.current_limit_range}
        return {"model": found, "serial": session.serial_number, f"ranges of channel {number}": ranges}

    def _hold(self, channel: _Channel, setting: tuple[float, float]) -> None:
        """Source the channel's level, one point at a time."""
        from nidcpower import MeasureWhen, SourceMode

        session, (limit, aperture), channel.setting = channel.session, setting, None
        if self.longest_sequence:
            session.source_mode, session.measure_when = SourceMode.SINGLE_POINT, MeasureWhen.ON_DEMAND
            session.aperture_time = aperture
        else:
            session.samples_to_average = round(aperture * _SAMPLE_RATE)
        session.current_limit_range = session.current_limit = limit
        session.voltage_level = channel.level
        session.initiate()
        channel.setting = setting

    def _remember(self, number: str, levels: Sequence[float], seconds: Sequence[float]) -> None:
        """A new session cannot ask where the output is. That only matters where it must be ramped from there."""
        if self._channels[number].slews:
            self._known[number] = [list(levels), list(accumulate(seconds, initial=self.clock.now()))[1:]]
            self.record.try_write(self._known)

    def _best_known(self, number: str, terminal: labrc.Terminal) -> float:
        if terminal.slew == "step" or number not in self._known:
            return level_when_off(terminal)
        levels, ends = self._known[number]
        return float(levels[min(bisect_right(ends, self.clock.now()), len(levels) - 1)])

    def _aperture(self, sense: Sense | None) -> float:
        seconds = max((sense and sense.integration) or 0.0, _LEAST_APERTURE)
        if self.longest_sequence:
            return seconds
        if (samples := max(round(seconds * _SAMPLE_RATE), 1)) > _MOST_SAMPLES:
            raise Refused(f"A PXI-4130 averages for at most {_MOST_SAMPLES / _SAMPLE_RATE:.2f} s. Shorten integration.")
        return samples / _SAMPLE_RATE

    def _number(self, name: str) -> str:
        drive, read = channels_of(self.name, self._terminals[name])
        return str(drive or read)

    @contextmanager
    def _explained(self, number: str) -> Iterator[None]:
        from nidcpower import errors

        try:
            yield
        except errors.Error as error:
            what = f"Cannot use {self.settings.resource}/{number} (instrument {self.name!r})"
            if isinstance(error, errors.DriverError):
                vendor = " ".join(error.description.split()).rstrip(".")
                meaning = next((text for codes, text in _MEANINGS.items() if error.code in codes), vendor)
                raise InstrumentError(f"{what}: {meaning} (NI-DCPower error {error.code}).") from error
            raise InstrumentError(
                f"{what}: NI-DCPower is missing or too old, so install version 20.6 or later from ni.com, or add "
                "--emulate to rehearse without it."
            ) from error
