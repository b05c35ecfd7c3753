"""Any PyMeasure instrument as a source or a meter, by the names of its class and properties.

The class is imported in `open` and nowhere else: run files store bench files, and reading one must import nothing.
"""

from __future__ import annotations

import importlib
import inspect
import math
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from pydantic import Field, NonNegativeFloat, PositiveFloat

import labrc
from labrc import InstrumentError, LabrcError, Refused, Sense, Setup
from labrc.errors import explain, unknown
from labrc.stepping.members import Reading, channels_of, level_when_off

Value = bool | int | float | str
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

    def __init__(self, setup: Setup) -> None:
        self.name, self.record = setup.name, setup.record
        self.settings: PyMeasureInstrument.Settings = setup.settings
        self.resources, self.latency = (self.settings.address,), self.settings.latency
        self._instrument: Any = None
        self._terminals: Mapping[str, labrc.Terminal] = {}
        self._levels: dict[str, float] = {}  # by property
        self._senses: dict[str, Sense] = {}
        self._is_set_up = False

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
        self._terminals, self._senses, self._is_set_up = terminals, {}, False
        self._levels = self.record.read()
        with self._talking():
            for terminal in terminals.values():
                keys = [self._key(terminal, key) for key in ("compliance", "range", "auto_range", "nplc")]
                for path in filter(None, [*channels_of(self.name, terminal), *keys, *self.settings.setup]):
                    self._find(path)
            sources = [terminal for terminal in terminals.values() if channels_of(self.name, terminal)[0]]
            for terminal in sources:
                self._require_voltage_mode(terminal)
            live = [terminal for terminal in sources if self._is_on(terminal)]
            if live:
                self._check_mode()
            else:
                self._set_up()
            for terminal in sources:
                self._take_over(terminal, terminal in live)
        return {"class": self.settings.class_name, "address": self.settings.address, "model": self._identity}

    def level(self, name: str) -> float:
        return self._levels[str(self._terminals[name].drive)]

    def configure(self, name: str, sense: Sense) -> None:
        if self._senses.get(name) == sense:
            return
        terminal = self._terminals[name]
        limit = sense.compliance if terminal.quantity == "current" else None
        with self._talking():
            if not self._is_set_up:
                self._set_up()
            # Auto-ranging comes first, since a fixed range and a compliance can each rule the other out.
            wanted = {
                "auto_range": True if sense.range is not None or self._senses.pop(name, Sense()).range else None,
                "compliance": sense.compliance,
                "range": sense.range and min(sense.range, limit or math.inf),
                "nplc": sense.integration and sense.integration * self.settings.line_frequency,
            }
            for key, value in wanted.items():
                if value and (path := self._key(terminal, key)):
                    self._put(path, value)
        self._senses[name] = sense

    def set(self, name: str, volts: float) -> None:
        path = str(self._terminals[name].drive)
        self._levels[path] = volts
        if self._terminals[name].slew != "step":  # for an instrument that cannot say where its output is
            self.record.try_write(self._levels)
        with self._talking():
            self._put(path, volts)

    def read(self, names: Sequence[str]) -> list[Reading]:
        readings = []
        for name in names:
            terminal, sense = self._terminals[name], self._senses[name]
            with self._talking():
                value = float(getattr(*self._find(str(terminal.read))))
            limit = _AT_LIMIT * (sense.compliance or math.inf) if terminal.quantity == "current" else math.inf
            flagged = not abs(value) < _OVERFLOW or abs(terminal.gain * value) >= min(limit, sense.range or math.inf)
            readings.append((terminal.gain * value, flagged))
        return readings

    def close(self) -> None:
        instrument, self._instrument = self._instrument, None
        if instrument is not None:
            with suppress(Exception):  # a link that has broken is closed already
                instrument.adapter.close()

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

    def _require_voltage_mode(self, terminal: labrc.Terminal) -> None:
        """Switched on as its last user's current source, it would obey neither the range nor the compliance."""
        if (mode := _mode_path(terminal)) in self.settings.setup:
            return
        with suppress(LookupError):
            if _is_current_mode(getattr(self._find(str(terminal.drive))[0], "source_mode", None)):
                raise InstrumentError(
                    f'{self.name!r} was left as a current source. Add "{mode}" = "voltage" to its `setup`.'
                )

    def _connect(self) -> None:
        from pymeasure.instruments import Instrument

        settings = self.settings
        module, _, class_name = settings.class_name.rpartition(".")
        try:
            kind = getattr(importlib.import_module(module), class_name, None)
        except ImportError:
            kind = None
        if not (isinstance(kind, type) and issubclass(kind, Instrument)):
            raise Refused(f"[instruments.{self.name}]: {settings.class_name} is no PyMeasure instrument. Correct it.")
        options = {"visa_library": settings.backend, "timeout": round(1000 * settings.timeout), **settings.options}
        self._instrument = instrument = kind(settings.address, **options)
        _send_at_once(instrument)
        self._identity = instrument.name
        self._has_errors = settings.check_errors and bool(instrument.SCPI or _is_scpi(instrument))
        if self._has_errors:
            instrument.write("*IDN?")
            # An answer that came too late for an earlier question must not be taken for the next one's.
            self._identity = next(filter(_is_identity, (instrument.read().strip() for _ in range(3))), "")
            instrument.check_errors()

    def _is_on(self, terminal: labrc.Terminal) -> bool:
        """An output that cannot say is taken to be on."""
        if not (path := self._key(terminal, "enable")):
            return True
        with suppress(LookupError):
            state = getattr(*self._find(path, methods=True))
            return bool(callable(state) or state == getattr(terminal, "enable_value", True))
        return True

    def _check_mode(self) -> None:
        for path, wanted in self.settings.setup.items():
            with suppress(LookupError):
                if isinstance(wanted, str) and (found := getattr(*self._find(path))) != wanted and self._has_switch:
                    raise InstrumentError(
                        f"The output of {self.name!r} is on, with {path} = {found!r}. Changing that to {wanted!r} "
                        "could make a step, so switch the output off first."
                    )

    @property
    def _has_switch(self) -> bool:
        return any(self._key(terminal, "enable") for terminal in self._terminals.values())

    def _take_over(self, terminal: labrc.Terminal, is_on: bool) -> None:
        path, enable = str(terminal.drive), self._key(terminal, "enable")
        if terminal.compliance:
            if auto := self._key(terminal, "auto_range"):
                self._put(auto, True)
            self._put(self._key(terminal, "compliance"), terminal.compliance)
        owner, attribute = self._find(enable, methods=True) if enable else (None, "")
        is_method = bool(enable) and not isinstance(inspect.getattr_static(owner, attribute), property)
        if is_on and not is_method:
            try:
                self._levels[path] = float(getattr(*self._find(path)))
                return
            except LookupError:  # PyMeasure's word for a property that can only be set
                pass
        level = self._levels.get(path) if is_on and terminal.slew != "step" else None
        self._levels[path] = level_when_off(terminal) if level is None else level
        self._put(path, self._levels[path])
        if is_method:
            getattr(owner, attribute)()
        elif enable:
            self._put(enable, getattr(terminal, "enable_value", True))

    def _set_up(self) -> None:
        for path, value in self.settings.setup.items():
            self._put(path, value)
        self._is_set_up = True

    def _put(self, path: str, value: Value) -> None:
        """Asking for errors also waits until the instrument has carried the setting out."""
        try:
            setattr(*self._find(path), value)
            errors = self._instrument.check_errors() if self._has_errors else []
        except ValueError as error:
            errors = [[error]]
        if errors:
            said = "; ".join(
                " ".join(f"{part:g}" if isinstance(part, float) else str(part) for part in e) for e in errors
            )
            raise InstrumentError(
                f"{self.name!r} refused {path} = {value!r}: {said}. Correct the bench file or the run."
            )

    def _find(self, path: str, *, methods: bool = False) -> tuple[Any, str]:
        """The instrument or channel that has this property, and its name there. It reaches nothing else."""
        from pymeasure.instruments.common_base import CommonBase

        owner, (*channels, attribute) = self._instrument, path.split(".")
        for channel in channels:
            parent, owner = owner, getattr(owner, channel, None)
            # Older classes, such as the Keithley 2600's, have channels of their own making that point back to them.
            if not (isinstance(owner, CommonBase) or getattr(owner, "instrument", None) is parent):
                raise Refused(f"{self.name!r} has no channel {channel!r}. Correct {path!r} in the bench file.")
        found = inspect.getattr_static(owner, attribute, None)
        if attribute.startswith("_") or not (isinstance(found, property) or (methods and inspect.isfunction(found))):
            known = [name for name, member in inspect.getmembers_static(owner) if isinstance(member, property)]
            raise unknown(f"property of {self.name!r} named", attribute, known)
        return owner, attribute

    def _key(self, terminal: labrc.Terminal, key: str) -> str:
        """These keys are about the terminal's own instrument, not about a separate `meter`."""
        return getattr(terminal, f"{key}_property", "") if terminal.instrument == self.name else ""

    @contextmanager
    def _talking(self) -> Iterator[None]:
        """After a failure the link is dropped, and the next use makes a new one."""
        try:
            if self._instrument is None:
                self._connect()
            yield
        except LabrcError:
            raise
        except Exception as error:
            self.close()
            raise InstrumentError(
                f"Cannot talk to {self.name!r} at {self.settings.address} ({explain(error).rstrip('.')}). Check its "
                "power, its cable, its address and the terminations in `options`."
            ) from error


def _mode_path(terminal: labrc.Terminal) -> str:
    """PyMeasure's source-measure units have a `source_mode` beside their level."""
    return ".".join([*str(terminal.drive).split(".")[:-1], "source_mode"])


def _is_current_mode(mode: object) -> bool:
    return str(mode).casefold().startswith("curr")


def _send_at_once(instrument: Any) -> None:
    """On a raw socket pyvisa-py leaves Nagle's algorithm on, which holds a query after a setting back by 40 ms or more.

    Its attribute for that cannot be set (0.8), so this goes to the socket.
    """
    with suppress(AttributeError, KeyError):
        connection = instrument.adapter.connection
        if isinstance(link := connection.visalib.sessions[connection.session].interface, socket.socket):
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _is_scpi(instrument: Any) -> bool:
    from pymeasure.instruments import SCPIMixin

    return isinstance(instrument, SCPIMixin)


def _is_identity(answer: str) -> bool:
    return answer[:1].isalpha() and "," in answer
