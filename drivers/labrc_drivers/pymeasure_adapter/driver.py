"""Any PyMeasure instrument as a source or a meter, by the names of its class and properties."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import Field, NonNegativeFloat, PositiveFloat

import labrc
from labrc import Abilities, InstrumentError, Refused, Sense, Setup
from labrc.shot import AT_LIMIT
from labrc.stepping import Reading, channels_of
from labrc_drivers.pymeasure_adapter.connection import Connection
from labrc_drivers.pymeasure_adapter.properties import Test, Value, near, range_for
from labrc_drivers.pymeasure_adapter.source import OTHER, Source, forced_in
from labrc_drivers.restart import AfterRestart

OVERFLOW = 9.9e37  # SCPI's reading beyond the range
_UNITS = {"voltage": "volts", "current": "amperes"}


class PyMeasureInstrument:
    """An instrument that PyMeasure has a class for. A terminal's `drive` and `read` are names of its properties.

    A name may lead through a channel, as in "ChA.source_voltage". Its `shutdown` and `reset` are never called.
    """

    abilities = Abilities(forces_current=True)

    class Settings(labrc.Settings):
        class_name: str = Field(
            pattern=r"^[A-Za-z_]\w*(\.[A-Za-z_]\w*)+$", description="As in pymeasure.instruments.keithley.Keithley2400."
        )
        address: str = Field(description="Its VISA address, such as GPIB0::24::INSTR.")
        backend: str = Field("", description='The VISA library: "@py" for pyvisa-py, or "" for whichever is installed.')
        options: dict[str, Value] = Field({}, description="Keywords for the class, such as baud_rate.")
        setup: dict[str, Value] = Field({}, description="Properties to set before the first shot, in this order.")
        check_errors: bool = Field(True, description="Ask a SCPI instrument for its errors after every setting.")
        line_frequency: PositiveFloat = Field(50.0, description="Of the mains, Hz, for `nplc_property`.")
        latency: NonNegativeFloat = Field(0.005, description="What one setting or reading is taken to cost, s.")
        timeout: PositiveFloat = Field(2.0, description="How long to wait for an answer, s.")
        after_restart: AfterRestart = None

    class Terminal(labrc.Terminal):
        enable_property: str = Field("", description="The property, or method, that switches the output on.")
        enable_value: Value = Field(True, description='What that property is set to, such as "ON".')
        compliance_property: str = Field("", description="The one that takes the compliance. Required with that.")
        range_property: str = Field("", description="The one that takes the measuring range.")
        auto_range_property: str = Field("", description="The one that switches auto-ranging on.")
        nplc_property: str = Field("", description="The one that takes the integration time in mains cycles.")
        starts_at_rest: bool = Field(
            False, description="Your word that a source which cannot be asked for its level is on and at rest."
        )

    def __init__(self, setup: Setup) -> None:
        self.name, self.record, self._setup = setup.name, setup.record, setup
        self.settings: PyMeasureInstrument.Settings = setup.settings
        self.connection = Connection(setup)
        self.resources, self.latency = (self.connection.link.resource,), self.settings.latency
        self._terminals: Mapping[str, labrc.Terminal] = {}
        self._sources: dict[str, Source] = {}

    def check(self, terminals: Mapping[str, labrc.Terminal]) -> None:
        for name, terminal in terminals.items():
            drive, read = channels_of(self.name, terminal)
            for given in filter(None, (drive, read)):
                if given == "True" or not all(part.isidentifier() for part in given.split(".")):
                    raise Refused(f'Terminal {name!r}: give a property of {self.name!r}, such as "source_voltage".')
            self._check_quantities(name, terminal)
            if drive and terminal.compliance and not self._key(terminal, "compliance"):
                raise Refused(
                    f"Terminal {name!r} has a compliance, and nothing would set it. Name the instrument's property "
                    "for it as `compliance_property`."
                )

    def check_installed(self) -> None:
        self.connection.link.check_installed()

    def reading_time(self, senses: Sequence[Sense]) -> float:
        return sum((sense.integration or 0.0) + self.latency for sense in senses)

    def open(self, terminals: Mapping[str, labrc.Terminal]) -> Mapping[str, Any]:
        """Connect, check that the properties named exist, and take each source over as it is found."""
        connection, self._terminals = self.connection, terminals
        driven = {name: terminal for name, terminal in terminals.items() if channels_of(self.name, terminal)[0]}
        self._sources = {name: Source(name, terminal, connection, self._setup) for name, terminal in driven.items()}
        connection.forget()
        with connection.talking():
            for terminal in terminals.values():
                keys = [self._key(terminal, key) for key in ("compliance", "range", "auto_range", "nplc")]
                for path in filter(None, [*channels_of(self.name, terminal), *keys, *self.settings.setup]):
                    connection.find(path)
            for source in self._sources.values():
                source.check()
            states = {source: source.is_on() for source in self._sources.values()}
            if all(is_on is False for is_on in states.values()):
                connection.set_up()
            else:
                self._check_mode()
            for source, is_on in states.items():
                source.take_over(is_on)
        return {"class": self.settings.class_name, "address": self.settings.address, **connection.link.identity}

    def level(self, name: str) -> float:
        return float(self._sources[name].present)

    def configure(self, name: str, sense: Sense) -> None:
        with self.connection.talking():
            if self.connection.senses.get(name) != sense:
                self._configure(name, sense)

    def set(self, name: str, level: float) -> None:
        with self.connection.talking():
            self._sources[name].set(level)

    def read(self, names: Sequence[str]) -> list[Reading]:
        readings: list[Reading] = []
        for name in names:
            terminal, sense = self._terminals[name], self.connection.senses[name]
            with self.connection.talking():
                if source := self._sources.get(name):
                    source.check_rounding(source.present)
                value, limited = self.connection.meter.read(self.connection.find(str(terminal.read)))
            limit = AT_LIMIT * (sense.compliance or math.inf) if terminal.reads_what_is_limited else math.inf
            flagged = not abs(value) < OVERFLOW or abs(terminal.gain * value) >= min(limit, sense.range or math.inf)
            readings.append((terminal.gain * value, flagged or limited))
        return readings

    def close(self) -> None:
        sources, self._sources = self._sources, {}
        try:
            if self.connection.link.instrument is not None:
                with self.connection.talking():
                    for source in sources.values():
                        source.release()
        finally:
            self.connection.link.close()

    def _configure(self, name: str, sense: Sense) -> None:
        connection, terminal = self.connection, self._terminals[name]
        before = connection.senses.pop(name, Sense())
        fixed = _fixed_range(terminal, sense)
        cycles = (sense.integration or 0.0) * self.settings.line_frequency
        # Auto-ranging comes first, since a fixed range and a compliance can each rule the other out.
        wanted: dict[str, tuple[Any, Test | None]] = {
            "auto_range": (sense.range is not None or bool(before.range), None),
            "compliance": (sense.compliance, near(sense.compliance or 0.0)),
            "range": (fixed, range_for(fixed or 0.0, sense.range and sense.range / abs(terminal.gain))),
            "nplc": (cycles, near(cycles, 0.02, 0.005)),
        }
        settings = {
            key: (path, *asked) for key, asked in wanted.items() if asked[0] and (path := self._key(terminal, key))
        }
        # Within a shot only the compliance changes, and that must be quick.
        if is_known := before == replace(sense, compliance=before.compliance) and before.compliance:
            kept = ["compliance", "range"] if fixed != _fixed_range(terminal, before) else ["compliance"]
            order = kept if (sense.compliance or 0.0) > (before.compliance or 0.0) else kept[::-1]
            settings = {key: settings[key] for key in order if key in settings}
        if not connection.is_set_up:
            connection.set_up()
        if read := channels_of(self.name, terminal)[1]:
            connection.meter.select(connection.find(read))
        for setting in settings.values():
            connection.put(*setting)
        if "range" in settings:  # which has ended auto-ranging
            settings.pop("auto_range", None)
        # Some classes undo settings as they read, and that must show while the device rests.
        if read and settings and not (is_known and connection.meter.keeps_settings(connection.find(read))):
            connection.meter.read(connection.find(read))
        for path, value, accepts in settings.values():
            connection.find(path).confirm(value, accepts)
        connection.senses[name] = sense

    def _check_quantities(self, name: str, terminal: labrc.Terminal) -> None:
        """Refuse a terminal whose properties mix up voltage and current, to judge by their names.

        A property's name is all that PyMeasure tells of its unit.
        """
        drive, read = ((path or "").rpartition(".")[2].casefold() for path in channels_of(self.name, terminal))
        force, other = terminal.force, OTHER[terminal.force]
        keys = ["compliance", *(["range", "auto_range"] if force == "current" else [])]
        crossed = [key for key in keys if force in self._key(terminal, key).rpartition(".")[2].casefold()]
        if other in drive:
            problem = (
                f"drives {terminal.drive}, which would take its {_UNITS[force]} for {_UNITS[other]}. Name the "
                f'{force}\'s property, or give force = "{other}"'
            )
        elif drive and forced_in(self.settings.setup.get(mode := _mode_path(terminal), force)) != force:
            problem = f'sets a {force}, and `setup` makes {self.name!r} a {other} source. Set {mode} = "{force}"'
        elif drive and crossed:
            problem = (
                f"forces a {force}, so its `{crossed[0]}_property` must be that of the {other}, not "
                f"{self._key(terminal, crossed[0])}. Correct it"
            )
        elif terminal.gain == 1 and OTHER[terminal.quantity] in read:
            problem = (
                f"reads {terminal.read}, which would be stored as a {terminal.quantity}. Correct `read` or `quantity`, "
                "or give the `gain` that converts it"
            )
        else:
            return
        raise Refused(f"Terminal {name!r} {problem}.")

    def _check_mode(self) -> None:
        if not any(source.switch for source in self._sources.values()):
            return
        for path, wanted in self.settings.setup.items():
            setting = self.connection.find(path)
            if isinstance(wanted, str) and setting.is_readable and not setting.means(found := setting.get(), wanted):
                raise InstrumentError(
                    f"The output of {self.name!r} is on, with {path} = {found!r}. Changing that to {wanted!r} "
                    "could make a step, so switch the output off first."
                )

    def _key(self, terminal: labrc.Terminal, key: str) -> str:
        """The property that the terminal's `KEY_property` names, or "" if that is not for this instrument.

        These keys are about the terminal's own instrument, not about a separate `meter`.
        """
        return getattr(terminal, f"{key}_property", "") if terminal.instrument == self.name else ""


def _fixed_range(terminal: labrc.Terminal, sense: Sense) -> float | None:
    """The measuring range in the instrument's own unit, which the compliance caps; 0 or None if it is not fixed."""
    limit = sense.compliance if terminal.reads_what_is_limited else None
    return sense.range and min(sense.range, limit or math.inf) / abs(terminal.gain)


def _mode_path(terminal: labrc.Terminal) -> str:
    """The path of the `source_mode` that PyMeasure's source-measure units have beside their level."""
    return ".".join([*str(terminal.drive).split(".")[:-1], "source_mode"])
