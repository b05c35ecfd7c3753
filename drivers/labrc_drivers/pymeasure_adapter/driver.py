"""Any PyMeasure instrument as a source or a meter, by the names of its class and properties.

The class is imported in `open` and nowhere else: run files store bench files, and reading one must import nothing.
"""

from __future__ import annotations

import importlib
import math
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from pydantic import Field, NonNegativeFloat, PositiveFloat

import labrc
from labrc import InstrumentError, Refused, Sense, Setup
from labrc.stepping.members import Reading, channels_of, level_when_off
from labrc_drivers.pymeasure_adapter.keithley import Meter
from labrc_drivers.pymeasure_adapter.properties import Property, Test, Value, near, range_for
from labrc_drivers.visa import Link, parse_identity

_OVERFLOW = 9.9e37  # SCPI's reading beyond the range
_AT_LIMIT = 0.99  # a source in compliance holds its current within a percent of the limit


class PyMeasureInstrument:
    """An instrument that PyMeasure has a class for. A terminal's `drive` and `read` are names of its properties.

    A name may lead through a channel, as in "ChA.source_voltage". Its `shutdown` and `reset` are never called.
    """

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
        self.name, self.record = setup.name, setup.record
        self.settings: PyMeasureInstrument.Settings = setup.settings
        settings, self.latency = self.settings, self.settings.latency
        self.link: Link[Any] = Link(
            repr(self.name), settings.address, settings.backend, settings.timeout, self._opener, self._identify
        )
        self.resources = (self.link.resource,)
        self._terminals: Mapping[str, Any] = {}
        self._levels: dict[str, float] = {}  # by property
        self._senses: dict[str, Sense] = {}
        self._switch_at_rest: dict[str, str] = {}  # for a level's property, the switch to close once it is at rest
        self._is_set_up = self._has_errors = False
        self._meter = Meter(self.link.label, None, {}, False)
        # The instruments behind one serial device server share a lock and a record, and differ in their port.
        port = re.search(r"(\d+)::SOCKET", settings.address, re.IGNORECASE)
        self._record_prefix = f"{port[1]}:" if port and "127.0.0.1" not in self.link.resource else ""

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

    def reading_time(self, senses: Sequence[Sense]) -> float:
        return sum((sense.integration or 0.0) + self.latency for sense in senses)

    def open(self, terminals: Mapping[str, labrc.Terminal]) -> Mapping[str, Any]:
        self._terminals, self._senses, self._switch_at_rest, self._is_set_up = terminals, {}, {}, False
        prefix, recorded = self._record_prefix, self.record.read()
        self._levels |= {key.removeprefix(prefix): volts for key, volts in recorded.items() if key.startswith(prefix)}
        with self._talking():
            for terminal in terminals.values():
                keys = [self._key(terminal, key) for key in ("compliance", "range", "auto_range", "nplc")]
                for path in filter(None, [*channels_of(self.name, terminal), *keys, *self.settings.setup]):
                    self._find(path)
            sources = {name: terminal for name, terminal in terminals.items() if channels_of(self.name, terminal)[0]}
            for terminal in sources.values():
                self._check_source(terminal)
            states = {name: self._is_on(terminal) for name, terminal in sources.items()}
            if all(state is False for state in states.values()):
                self._set_up()
            else:
                self._check_mode()
            for name, state in states.items():
                self._take_over(name, state)
        return {"class": self.settings.class_name, "address": self.settings.address, **self.link.identity}

    def level(self, name: str) -> float:
        return self._levels[str(self._terminals[name].drive)]

    def configure(self, name: str, sense: Sense) -> None:
        if self._senses.get(name) == sense and self._meter.instrument is self.link.instrument:
            return
        terminal, before = self._terminals[name], self._senses.pop(name, Sense())
        limit = sense.compliance if terminal.quantity == "current" else None
        fixed = sense.range and min(sense.range, limit or math.inf)
        cycles = (sense.integration or 0.0) * self.settings.line_frequency
        # Auto-ranging comes first, since a fixed range and a compliance can each rule the other out.
        wanted: dict[str, tuple[Any, Test | None]] = {
            "auto_range": (sense.range is not None or bool(before.range), None),
            "compliance": (sense.compliance, near(sense.compliance or 0.0)),
            "range": (fixed, range_for(fixed or 0.0, sense.range)),
            "nplc": (cycles, near(cycles, 0.02, 0.005)),
        }
        settings = {
            key: (path, *asked) for key, asked in wanted.items() if asked[0] and (path := self._key(terminal, key))
        }
        with self._talking():
            if not self._is_set_up:
                self._set_up()
            if read := channels_of(self.name, terminal)[1]:
                self._meter.select(self._find(read))
            for setting in settings.values():
                self._put(*setting)
            if "range" in settings:  # which has ended auto-ranging
                settings.pop("auto_range", None)
            if read and settings:  # some classes undo settings as they read, and that must show while the device rests
                self._meter.read(self._find(read))
            for path, value, will_do in settings.values():
                self._find(path).confirm(value, will_do)
        self._senses[name] = sense

    def set(self, name: str, volts: float) -> None:
        """The rest level is read back, so parking succeeds only if the instrument says that it is there."""
        terminal = self._terminals[name]
        with self._talking():
            level = self._find(str(terminal.drive))
            if terminal.slew == "step":  # the stairs of a ramp may be rounded, so its end is checked when it is read
                _check_level(level, volts)
            self._remember(level, volts)
            level.put(volts, self._has_errors)
            if level.is_readable and (volts == terminal.rest or (terminal.slew == "step" and not self._has_errors)):
                self._await_level(level, volts, terminal)
            if volts == terminal.rest and level.path in self._switch_at_rest:
                self._switch_on(terminal)

    def read(self, names: Sequence[str]) -> list[Reading]:
        readings = []
        for name in names:
            terminal, sense = self._terminals[name], self._senses[name]
            with self._talking():
                if terminal.slew != "step" and (drive := channels_of(self.name, terminal)[0]):
                    _check_level(self._find(drive), self._levels[drive])
                value, limited = self._meter.read(self._find(str(terminal.read)))
            limit = _AT_LIMIT * (sense.compliance or math.inf) if terminal.quantity == "current" else math.inf
            flagged = not abs(value) < _OVERFLOW or abs(terminal.gain * value) >= min(limit, sense.range or math.inf)
            readings.append((terminal.gain * value, flagged or limited))
        return readings

    def close(self) -> None:
        self.link.close()

    def _check_quantities(self, name: str, terminal: labrc.Terminal) -> None:
        """A property's name is all that PyMeasure tells of its unit."""
        drive, read = ((path or "").rpartition(".")[2].casefold() for path in channels_of(self.name, terminal))
        if "current" in drive:
            problem = f"drives {terminal.drive}, which would take its volts for amperes. Name the voltage's property"
        elif drive and _is_current_mode(self.settings.setup.get(mode := _mode_path(terminal))):
            problem = f'sets a voltage, and `setup` makes {self.name!r} a current source. Set {mode} = "voltage"'
        elif terminal.gain == 1 and {"current": "voltage", "voltage": "current"}[terminal.quantity] in read:
            problem = (
                f"reads {terminal.read}, which would be stored as a {terminal.quantity}. Correct `read` or `quantity`, "
                "or give the `gain` that converts it"
            )
        else:
            return
        raise Refused(f"Terminal {name!r} {problem}.")

    def _opener(self) -> Callable[[str], Any]:
        from pymeasure.instruments import Instrument

        settings = self.settings
        module, _, class_name = settings.class_name.rpartition(".")
        try:
            kind = getattr(importlib.import_module(module), class_name, None)
        except ImportError:
            kind = None
        if not (isinstance(kind, type) and issubclass(kind, Instrument)):
            raise Refused(f"[instruments.{self.name}]: {settings.class_name} is no PyMeasure instrument. Correct it.")
        options = {"timeout": round(1000 * settings.timeout), **settings.options}
        return lambda library: kind(settings.address, **{"visa_library": library, **options})

    def _identify(self, instrument: Any) -> dict[str, str]:
        from pymeasure.instruments import SCPIMixin

        asks = self.settings.check_errors
        self._has_errors = asks and bool(instrument.SCPI or isinstance(instrument, SCPIMixin))
        if not (self._has_errors or (asks and Property(self.link.label, instrument, "id").query == "*IDN?")):
            return {"model": instrument.name}
        instrument.write("*IDN?")
        # An answer that came too late for an earlier question must not be taken for the next one's.
        answer = next(filter(_is_identity, (instrument.read().strip() for _ in range(3))), "")
        if self._has_errors:
            instrument.check_errors()
        serial = parse_identity(answer).get("serial", "")
        return {"model": answer} | ({"serial": serial} if serial.strip("0") else {})  # 0 stands for none

    def _check_source(self, terminal: Any) -> None:
        """Refuse what would be unsafe or wrong, before anything has been set."""
        level = self._find(str(terminal.drive))
        for volts in (*terminal.span, terminal.rest):
            level.check(volts, near(volts, margin=1e-6))
        if terminal.compliance:
            self._find(self._key(terminal, "compliance")).check(terminal.compliance)
        if (switch := self._switch(terminal)) and not (switch.is_method or switch.is_settable):
            raise Refused(
                f"{switch.path} of {self.name!r} can be read but not set. As `enable_property`, name the method that "
                'switches the output on, such as "enable_source".'
            )
        # Switched on as its last user's current source, it would obey neither the range nor the compliance.
        mode = level.beside("source_mode")
        if mode and mode.path not in self.settings.setup and _is_current_mode(mode.get()):
            raise InstrumentError(
                f'{self.name!r} was left as a current source. Add "{mode.path}" = "voltage" to its `setup`.'
            )

    def _is_on(self, terminal: Any) -> bool | None:
        """None if it has a switch and cannot say how that stands."""
        if not (switch := self._switch(terminal)):
            return True
        if switch.is_readable:
            return switch.means(switch.get(), terminal.enable_value)
        state = switch.beside("source_enabled") if switch.attribute == "enable_source" else None
        return state.means(state.get(), True) if state else None

    def _check_mode(self) -> None:
        if not any(self._switch(terminal) for terminal in self._terminals.values()):
            return
        for path, wanted in self.settings.setup.items():
            setting = self._find(path)
            if isinstance(wanted, str) and setting.is_readable and not setting.means(found := setting.get(), wanted):
                raise InstrumentError(
                    f"The output of {self.name!r} is on, with {path} = {found!r}. Changing that to {wanted!r} "
                    "could make a step, so switch the output off first."
                )

    def _take_over(self, name: str, is_on: bool | None) -> None:
        """Leave a source within its compliance. One that may be live stays where it is, for the stepper to ramp."""
        terminal = self._terminals[name]
        level = self._find(str(terminal.drive))
        found = None if is_on is False else self._live_level(name, level, is_on)
        if terminal.compliance:
            self._limit(terminal, is_away=found not in (None, terminal.rest))
        if found is None:
            self._remember(level, level_when_off(terminal))
            level.put(self._levels[level.path], self._has_errors)
            if level.is_readable:
                self._await_level(level, self._levels[level.path], terminal)
        else:
            self._remember(level, found)
        if not is_on and found in (None, terminal.rest):
            self._switch_on(terminal)
        elif not is_on:  # if it is off, switching it on now would apply the level that was found
            self._switch_at_rest[level.path] = name

    def _live_level(self, name: str, level: Property, is_on: bool | None) -> float | None:
        """Where a source that may be on is. None if that is not known, and it may step to rest."""
        terminal = self._terminals[name]
        recorded = self._levels.get(level.path)
        if terminal.slew == "step":
            return float(level.get()) if level.is_readable and is_on else None
        if is_on is None and terminal.rest and recorded is None and not terminal.starts_at_rest:
            doubt = "whether its output is on"
        elif level.is_readable:
            return float(level.get())
        elif recorded is not None or terminal.starts_at_rest:
            return terminal.rest if recorded is None else recorded
        else:
            doubt = "where its output is"
        raise Refused(
            f"{self.name!r} cannot say {doubt}, so terminal {name!r} might jump despite its `slew`. Bring it to "
            f"{terminal.rest:g} V by hand, with the output on, and add starts_at_rest = true to that terminal. Or "
            'give slew = "step", if the sample can take a jump.'
        )

    def _limit(self, terminal: Any, is_away: bool) -> None:
        compliance = self._find(self._key(terminal, "compliance"))
        if is_away and compliance.is_readable and 0 < float(compliance.get()) <= terminal.compliance:
            return  # a shot that was cut may have had a lower one, and it stays until the next shot
        if auto := self._key(terminal, "auto_range"):
            self._put(auto, True)
        self._put(compliance.path, terminal.compliance)
        compliance.confirm(terminal.compliance)

    def _switch_on(self, terminal: Any) -> None:
        if switch := self._switch(terminal):
            switch.put(terminal.enable_value, self._has_errors)
            if self._is_on(terminal) is False:
                raise InstrumentError(f"The output of {self.name!r} stays off. Check its interlock and its display.")
        self._switch_at_rest.pop(str(terminal.drive), None)

    def _await_level(self, level: Property, volts: float, terminal: Any) -> None:
        """Some supplies answer with a measured level, which takes a moment to arrive."""
        widest, deadline = max(map(abs, terminal.span)), time.monotonic() + self.settings.timeout
        will_do = near(volts, margin=min(0.005, 0.05 * widest) + 5e-4 * widest)  # for the resolution of the source
        while not level.means(level.get(), volts, will_do):
            if time.monotonic() > deadline:
                return level.confirm(volts, will_do)
            time.sleep(self.latency)
        return None

    def _remember(self, level: Property, volts: float) -> None:
        """The record is for parking, after a crash, a source that cannot say where it is or whether it is on."""
        is_new, self._levels[level.path] = level.path not in self._levels, volts
        if is_new or not level.is_readable:
            self.record.try_write(self.record.read() | {self._record_prefix + level.path: volts})

    def _set_up(self) -> None:
        self._meter.prepare()
        for path, value in self.settings.setup.items():
            self._put(path, value)
        for path, value in self.settings.setup.items():  # only now, since one setting may undo another
            self._find(path).confirm(value)
        self._is_set_up = True

    def _put(self, path: str, value: Value, will_do: Test | None = None) -> None:
        setting = self._find(path)
        setting.check(value, will_do)
        setting.put(value, self._has_errors)

    def _find(self, path: str, *, methods: bool = False) -> Property:
        return Property(self.link.label, self.link.instrument, path, methods=methods)

    def _switch(self, terminal: Any) -> Property | None:
        """A 2400 measures only with its output on, so its switch need not be named."""
        usual = "source_enabled" if self._meter.is_2400 and channels_of(self.name, terminal)[0] else ""
        path = self._key(terminal, "enable") or usual
        return self._find(path, methods=True) if path else None

    @contextmanager
    def _talking(self) -> Iterator[None]:
        """While a connection was lost the instrument may have been restarted, so a new one is set up afresh."""
        with self.link.talking() as instrument:
            if self._meter.instrument is not instrument:
                self._meter = Meter(self.link.label, instrument, self.settings.setup, self._has_errors)
                self._senses, self._is_set_up = {}, False
            yield

    def _key(self, terminal: labrc.Terminal, key: str) -> str:
        """These keys are about the terminal's own instrument, not about a separate `meter`."""
        return getattr(terminal, f"{key}_property", "") if terminal.instrument == self.name else ""


def _check_level(level: Property, volts: float) -> None:
    """A level may be rounded by a percent, or by a microvolt."""
    level.check(volts, near(volts, 0.01, 1e-6))


def _mode_path(terminal: labrc.Terminal) -> str:
    """PyMeasure's source-measure units have a `source_mode` beside their level."""
    return ".".join([*str(terminal.drive).split(".")[:-1], "source_mode"])


def _is_current_mode(mode: object) -> bool:
    return str(mode).casefold().startswith("curr")


def _is_identity(answer: str) -> bool:
    return answer[:1].isalpha() and "," in answer
