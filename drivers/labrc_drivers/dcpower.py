"""NI's PXI-4130, PXIe-4138 and PXIe-4139 source-measure units, on `nidcpower`.

The output stays on through `abort` and `close`, which is what rest needs. It is never reset or disabled: that gives
0 V, which erases a polyaniline memristor.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat

import labrc
from labrc import Abilities, InstrumentError, Refused, Sense, Setup
from labrc.instrument import Finding
from labrc.stepping import LONGEST_READING, Reading, channels_of
from labrc_drivers.dcpower_levels import LastLevels
from labrc_drivers.dcpower_models import RATINGS, SUPPLY_VOLTS, check_wiring, limit_of
from labrc_drivers.restart import AfterRestart

_LONGEST_DELAY = 160.0  # s; the driver's limit is 167
_LEAST_APERTURE = 1e-4  # s
_SAMPLE_RATE, _MOST_SAMPLES = 3000.0, 511  # of the 4130, which averages samples and has no aperture
_LEAST_VOLTS, _LEAST_AMPERES = 0.01, 1e-9  # to ask for as a range
_LEVEL_ARRIVES = 0.001  # s after the call, on the 4130: three of its updates
_LONGEST_SEQUENCE = 50_000  # steps
_ABILITIES = Abilities(forces_current=True, diagnoses=True)
_MEANINGS = {
    (-1074097793, -1074118656): "NI-DCPower knows no such module, so put its name from NI MAX in the bench file",
    (-1074135008,): "the module has no such channel, so correct `drive` and `read` in the bench file",
}


@dataclass
class _Channel:
    session: Any
    force: str  # "voltage" or "current". The session's properties for the level begin with this word
    level: float
    slews: bool
    setting: tuple[float, float]  # the limit and the aperture that the module last accepted
    reach: float = 0.0  # the largest level that its range must hold
    running: bool = False  # whether it has its setting, and follows each new level
    levels: list[float] = field(default_factory=list)  # of the points of the sequence, if one is playing
    ends_step: list[bool] = field(default_factory=list)
    fetched: int = 0

    @property
    def limited(self) -> str:
        return "current" if self.force == "voltage" else "voltage"


class SourceMeasureUnit:
    """A PXI source-measure unit. A terminal's `drive` and `read` are its channel number.

    It forces a voltage or a current. A terminal that it only reads is held at its rest level, as by an ammeter.
    A channel with a slew rate is timed by the PC: nobody could tell how far a sequence had got after a crash, and
    so where the ramp to rest must begin.
    """

    class Settings(labrc.Settings):
        resource: str = Field(description="The module's name in NI MAX, such as PXI1Slot2.")
        model: Literal["PXI-4130", "PXIe-4138", "PXIe-4139"] = Field(
            description="The 4130 has no sequences, so the PC times its pulses."
        )
        latency: NonNegativeFloat = Field(0.001, description="What one call to the module is taken to cost, s.")
        after_restart: AfterRestart = None

    Terminal = labrc.Terminal
    abilities = _ABILITIES

    def __init__(self, setup: Setup) -> None:
        self._setup, self.name, self.clock, self.record = setup, setup.name, setup.clock, setup.record
        self.settings: SourceMeasureUnit.Settings = setup.settings
        self._is_4130 = self.settings.model == "PXI-4130"
        self.resources = (self.settings.resource,)
        self.latency = self.settings.latency + _LEVEL_ARRIVES * self._is_4130
        self.abilities = _ABILITIES  # with no sequences, until `check` has seen the terminals
        self._terminals: Mapping[str, labrc.Terminal] = {}
        self._channels: dict[str, _Channel] = {}
        self._last: LastLevels

    def check(self, terminals: Mapping[str, labrc.Terminal]) -> None:
        check_wiring(self.name, self.settings.model, terminals)
        slews = any(channels_of(self.name, t)[0] and t.rate < math.inf for t in terminals.values())
        self.abilities = replace(_ABILITIES, longest_sequence=0 if self._is_4130 or slews else _LONGEST_SEQUENCE)

    def check_installed(self) -> None:
        from nidcpower import _library_singleton

        with self._explained("0"):
            _library_singleton.get()

    def reading_time(self, senses: Sequence[Sense]) -> float:
        if sum(map(self._aperture, senses)) > LONGEST_READING:
            raise Refused(
                f"Outside a sequence {self.name!r} reads for at most {LONGEST_READING:g} s. Shorten integration."
            )
        return sum(self._aperture(sense) + 2 * self.settings.latency for sense in senses)

    def shortest_step(self, sense: Sense | None) -> float:
        return self._aperture(sense)

    def open(self, terminals: Mapping[str, labrc.Terminal]) -> Mapping[str, Any]:
        self._terminals, self._last = terminals, LastLevels(self._setup)
        identity: dict[str, Any] = {"resource": self.settings.resource}
        for number in dict.fromkeys(map(self._number, terminals)):
            with self._explained(number):
                identity |= self._open_channel(number, [n for n in terminals if self._number(n) == number])
        return identity

    def level(self, name: str) -> float:
        return self._channels[self._number(name)].level

    def configure(self, name: str, sense: Sense) -> None:
        # The range of the limit is also the measuring range, so a narrower range is a lower limit.
        terminal = self._terminals[name]
        narrower = sense.range if terminal.unit == terminal.compliance_unit else None
        setting = min(sense.compliance or limit_of(self.name, terminal), narrower or math.inf), self._aperture(sense)
        with self._explained(number := self._number(name)):
            if (channel := self._channels[number]).setting != setting or not channel.running:
                self._hold(number, setting)

    def set(self, name: str, level: float) -> None:
        with self._explained(number := self._number(name)):
            if not (channel := self._channels[number]).running:  # it would ignore the level, with no error
                self._hold(number, channel.setting)
            if channel.slews:
                self._last.note(number, level, channel.force)
            setattr(channel.session, f"{channel.force}_level", level)
            channel.level = level
            self._await_level()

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
        aperture = channel.setting[1] if read else _LEAST_APERTURE
        channel.levels, channel.ends_step, channel.fetched, delays = [], [], 0, []
        for level, length in zip(levels, seconds, strict=True):
            parts = math.ceil(length / _LONGEST_DELAY)
            channel.levels += [level] * parts
            channel.ends_step += [False] * (parts - 1) + [True]
            delays += [max(length / parts - aperture, 0.0)] * parts
        with self._explained(number):
            session, channel.running = channel.session, False
            session.abort()
            session.source_mode = SourceMode.SEQUENCE
            session.measure_when = MeasureWhen.AUTOMATICALLY_AFTER_SOURCE_COMPLETE
            session.aperture_time = aperture
            session.set_sequence(channel.levels, delays)
            session.commit()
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
            channel = self._channels[number]
            channel.level = channel.levels[-1]  # the baseline. Only a channel with sharp edges plays sequences
            self._hold(number, channel.setting)
        return channel.level

    def close(self) -> None:
        channels, self._channels = self._channels, {}
        for number, channel in channels.items():
            if channel.running:
                self._last.note(number, channel.level, channel.force, closed=True)
            with self._explained(number):
                channel.session.close()

    def diagnose(self, terminals: Mapping[str, labrc.Terminal]) -> Iterator[Finding]:
        if not any(channels_of(self.name, terminal)[0] for terminal in terminals.values()):
            return
        if self.abilities.longest_sequence:
            yield Finding(
                self.name, "ok", "Its pulses are sequences that end by themselves, even if the program hangs."
            )
        else:
            why = "A PXI-4130 has no sequences" if self._is_4130 else "With a slew rate, the PC times its pulses"
            yield Finding(self.name, "note", f"{why}: if the program hangs, only the guardian parks it.")

    def _open_channel(self, number: str, names: list[str]) -> dict[str, Any]:
        import nidcpower

        terminals = [self._terminals[name] for name in names]
        driven = [terminal for terminal in terminals if channels_of(self.name, terminal)[0]]
        force = driven[0].force if driven else "voltage"
        if slews := any(terminal.rate < math.inf for terminal in driven):
            level = self._last.recorded(number, force)
        elif driven:
            level = driven[0].rest
        else:  # in the return lead of a terminal that another instrument drives, it holds 0 V
            level = 0.0 if terminals[0].is_driven else terminals[0].rest
        setting = min(limit_of(self.name, t) for t in terminals), self._aperture(terminals[0].sense)
        session = nidcpower.Session(f"{self.settings.resource}/{number}", reset=False)
        channel = self._channels[number] = _Channel(session, force, level, slews, setting)
        identity = {"model": (found := session.instrument_model), "serial": session.serial_number}
        if self.settings.model[-4:] not in found:
            raise InstrumentError(
                f"{self.settings.resource} is a {found}, and [instruments.{self.name}] says {self.settings.model}. "
                "Correct `resource` or `model`."
            )
        self._setup.confirm_identity(identity)
        session.output_function = nidcpower.OutputFunction[f"DC_{force.upper()}"]
        session.source_delay = 0.0
        if not self._is_4130:
            session.aperture_time_units = nidcpower.ApertureTimeUnits.SECONDS
            session.output_connected = True
        session.output_enabled = True
        spans = [end for terminal in driven for end in terminal.span]
        self._set_level_range(number, [level, *spans])
        if slews:
            measured = self._measured_level(number)
            channel.level = self._last.best(number, driven) if measured is None else measured
            self._set_level_range(number, [level, channel.level, *spans])
        self._last.note(number, channel.level, channel.force)
        self._hold(number, setting)
        found = {
            force: getattr(session, f"{force}_level_range"),
            channel.limited: getattr(session, f"{channel.limited}_limit_range"),
        }
        ranges = {"volts": found["voltage"], "amperes": found["current"]}
        return identity | {f"ranges of channel {number}": ranges}

    def _measured_level(self, number: str) -> float | None:
        """Where the output is, if the module measures before its session runs. Nothing has been applied to it yet."""
        from nidcpower import errors

        channel = self._channels[number]
        self._apply(number, channel.setting)  # so that a module that starts in order to measure applies nothing worse
        with suppress(errors.DriverError):
            level = float(getattr(channel.session.measure_multiple()[0], channel.force))
            if math.isfinite(level):
                return max(level, 0.0) if self._is_4130 and number == "0" else level
        return None

    def _set_level_range(self, number: str, levels: Sequence[float]) -> None:
        channel = self._channels[number]
        if channel.force == "current":
            channel.reach = max(_LEAST_AMPERES, *map(abs, levels))
            channel.session.current_level_range = min(channel.reach, RATINGS[self.settings.model]["A"])
            return
        top = SUPPLY_VOLTS if self._is_4130 and number == "0" else RATINGS[self.settings.model]["V"]
        channel.reach = max(_LEAST_VOLTS, *map(abs, levels))
        # A little over, since 0.6 V lies on the edge of a range.
        channel.session.voltage_level_range = min(1.01 * channel.reach, top)

    def _hold(self, number: str, setting: tuple[float, float]) -> None:
        """Source the channel's level, one point at a time, with this limit and aperture."""
        channel = self._channels[number]
        channel.running = False
        channel.session.abort()
        self._apply(number, setting)
        channel.session.initiate()
        channel.setting, channel.running = setting, True
        self._await_level()

    def _apply(self, number: str, setting: tuple[float, float]) -> None:
        """Give the settings to a session that is not running, and read the limit and the ranges back."""
        from nidcpower import MeasureWhen, SourceMode

        channel, (limit, aperture) = self._channels[number], setting
        session = channel.session
        session.source_mode, session.measure_when = SourceMode.SINGLE_POINT, MeasureWhen.ON_DEMAND
        if self._is_4130:
            session.samples_to_average = round(aperture * _SAMPLE_RATE)
        else:
            session.aperture_time = aperture
        force, limited = channel.force, channel.limited
        setattr(session, f"{limited}_limit_range", limit)
        setattr(session, f"{limited}_limit", limit)
        setattr(session, f"{force}_level", channel.level)
        # Only now: reading any property verifies all the settings together, and would fail between two of them.
        for what, found, least, most, keys in (
            (f"{limited} limit", getattr(session, f"{limited}_limit"), limit, limit, "`compliance` and `sense_range`"),
            (f"{limited} range", getattr(session, f"{limited}_limit_range"), limit, math.inf, "`compliance`"),
            (f"{force} range", getattr(session, f"{force}_level_range"), channel.reach, math.inf, "`range`"),
        ):
            if not least * (1 - 1e-6) <= found <= most * (1 + 1e-3):
                raise InstrumentError(
                    f"{self.settings.resource}/{number} (instrument {self.name!r}) made its {what} {found:g}, where "
                    f"{least:g} was asked for. Keep {keys} within what this module has."
                )

    def _await_level(self) -> None:
        if self._is_4130:
            self.clock.wait_until(self.clock.now() + _LEVEL_ARRIVES)

    def _aperture(self, sense: Sense | None) -> float:
        seconds = max((sense and sense.integration) or 0.0, _LEAST_APERTURE)
        if not self._is_4130:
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
