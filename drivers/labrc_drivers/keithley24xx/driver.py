"""A Keithley 2400 or 2450 as a member of the stepper: its tables in a bench file, its timing and its link."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field, PositiveInt, model_validator

import labrc
from labrc import Abilities, InstrumentError, Refused, Sense, Setup
from labrc.instrument import Experiments, Finding, Resistor
from labrc.stepping import LONGEST_READING, Reading
from labrc_drivers.keithley24xx.dialects import (
    MOST_AMPERES,
    MOST_VOLTS,
    QUICK_RANGE,
    REACH,
    Dialect,
    Dialect2400,
    Dialect2450,
)
from labrc_drivers.smu.findings import hum_findings
from labrc_drivers.smu.sense_leads import check_testable
from labrc_drivers.smu.wire import Wire, extremes
from labrc_drivers.visa import Link, connection_options, parse_identity

if TYPE_CHECKING:
    from labrc_drivers.keithley24xx.connection import Connection
    from labrc_drivers.keithley24xx.output import Output

_CORNER_VOLTS, _CORNER_AMPERES = 21.0, 0.105  # it may exceed one of these, but not both
_SHORTEST_INTEGRATION, _LONGEST_INTEGRATION = 0.0002, 0.2  # s: 0.01 and 10 cycles of 50 Hz mains
_LATENCY, _SERIAL_LATENCY = 0.008, 0.1  # s
_SLOW_RANGE_SETTLE = 0.05  # s, on the 10 nA and 100 nA ranges
_TERMINATORS = {"CR": "\r", "LF": "\n", "CR+LF": "\r\n"}
_TIMED_CALLS = 5


class SourceMeter:
    """What the two drivers share, which is all but their `dialect`."""

    dialect: ClassVar[Dialect]
    abilities = Abilities(forces_current=True, diagnoses=True, experiments=True)

    class Settings(labrc.Settings):
        address: str = Field(min_length=1, description="Its VISA address, such as GPIB0::24::INSTR.")
        backend: str = Field("", description='The VISA library; "@py" is pyvisa-py, which is also the fallback.')
        timeout: float = Field(3.0, ge=0.1, le=60, description="How long a reply may take, s.")
        panel: Literal["front", "rear"] = Field("front", description="The sockets that the sample is wired to.")
        auto_zero: bool = Field(
            False, description="Measure its references with every reading, against drift. That triples the time."
        )
        latency: float | None = Field(
            None,
            gt=0,
            le=1,
            description="What one setting or reading costs beside its integration, s. By default 0.008, or 0.1 over "
            "RS-232. `labrc bench check` measures it.",
        )
        ranging: float = Field(0.04, ge=0, le=0.3, description="What an automatic range adds to a reading, s.")

    class Terminal(labrc.Terminal):
        remote_sense: bool = Field(
            False, description="Take the voltage at the SENSE sockets, whose leads are tested before the first shot."
        )

        @model_validator(mode="after")
        def _check_channel(self) -> Self:
            is_own_reading = self.reader == self.instrument
            if self.drive != 1 or (is_own_reading and self.read not in (False, 1)):
                raise ValueError("a 2400 or 2450 has one channel: give drive = 1, and read = 1 if it is read")
            if not self.compliance:
                raise ValueError("give a compliance in amperes, at most 1.05, as in compliance = 100e-6")
            (volts, volts_key), (amperes, amperes_key) = extremes(self)
            if volts > MOST_VOLTS:
                raise ValueError(f"a 2400 or 2450 reaches 210 V: give the {volts_key} in volts")
            if amperes > MOST_AMPERES:
                raise ValueError(f"a 2400 or 2450 gives at most 1.05 A: give the {amperes_key} in amperes")
            if volts > _CORNER_VOLTS and amperes > _CORNER_AMPERES:
                raise ValueError("above 21 V a 2400 or 2450 gives at most 0.105 A: lower the range or the compliance")
            if is_own_reading and (not self.reads_what_is_limited or self.gain != 1 or self.width != 1):
                raise ValueError("it reads the quantity that it does not force: remove quantity, gain and width")
            if self.remote_sense:
                check_testable(self)
            return self

    def __init__(self, setup: Setup) -> None:
        self.name, self._setup = setup.name, setup
        self.settings: SourceMeter.Settings = setup.settings
        self.link = Link(f"the Keithley {self.name!r}", setup, self._opener, self._identify)
        self.resources = (self.link.resource,)
        self._is_serial = self.link.resource.startswith("ASRL")
        self.latency = self.settings.latency or (_SERIAL_LATENCY if self._is_serial else _LATENCY)
        least = self.dialect.least_limits
        self.abilities = replace(self.abilities, least_compliance={"A": least["CURR"], "V": least["VOLT"]})
        self._output: Output | None = None
        self._level = 0.0  # where the stepper takes the output to be

    def check(self, terminals: Mapping[str, labrc.Terminal]) -> None:
        for name, terminal in terminals.items():
            if terminal.instrument != self.name:
                raise Refused(
                    f"Terminal {name!r}: {self.name!r} reads only what it drives, so it cannot be the meter. Drive "
                    'the terminal with it, or give it driver = "pymeasure".'
                )
        if len(terminals) > 1:
            raise Refused(
                f"{self.name!r} has one channel, and the terminals {' and '.join(map(repr, terminals))} are wired to "
                "it. Give each an instrument of its own."
            )

    def check_installed(self) -> None:
        self.link.check_installed()

    def reading_time(self, senses: Sequence[Sense]) -> float:
        (sense,), settings = senses, self.settings
        conversions = 3 if settings.auto_zero else 1
        overhead = self.latency + settings.ranging * (sense.range == 0)
        longest = min(_LONGEST_INTEGRATION, (LONGEST_READING - min(overhead, LONGEST_READING / 2)) / conversions)
        if (integration := max(sense.integration or 0.0, _SHORTEST_INTEGRATION)) > longest:
            raise Refused(
                f"{self.name!r} integrates for at most {longest:.3g} s, not {integration:g} s. Shorten the integration "
                "time, and average several readings."
            )
        return overhead + conversions * integration

    def open(self, terminals: Mapping[str, labrc.Terminal]) -> Mapping[str, Any]:
        self._output = None
        with self.link.talking() as smu:
            for name, terminal in terminals.items():
                self._setup.record.try_write({"in_use": True})
                self._level = self._take_over(smu, name, terminal)
        return self.link.identity | {"address": self.link.address}

    def level(self, name: str) -> float:
        return self._level

    def configure(self, name: str, sense: Sense) -> None:
        with self._talking() as output:
            output.configure(sense)

    def set(self, name: str, level: float) -> None:
        with self._talking() as output:
            output.set(level)
        self._level = level

    def read(self, names: Sequence[str]) -> list[Reading]:
        with self._talking() as output:
            return [output.read()]

    def use_sense_leads(self, on: bool) -> None:
        if self._output and self._output.terminal.remote_sense and self._output.is_sensing != on:
            with self._talking() as output:
                output.use_sense_leads(on)

    def close(self) -> None:
        output, self._output = self._output, None
        try:
            if self.link.instrument is not None:
                with self.link.talking() as smu:
                    if output and output.smu is smu:
                        output.release()
                self._setup.record.try_write({})
        finally:
            self.link.close()

    def diagnose(self, terminals: Mapping[str, Any]) -> Iterator[Finding]:
        """Report the compliance and the wiring, time a call against `latency`, and check the reading settings."""
        for name, terminal in terminals.items():
            self.use_sense_leads(True)
            with self._talking() as output:
                hertz = output.hertz
                output.configure(Sense(None, 0.0, compliance=terminal.compliance))
                took = max(self._time(lambda: output.set(self._level)), self._time(output.read))
                output.configure(terminal.sense)
            wires, panel = 4 if terminal.remote_sense else 2, self.settings.panel
            text = (
                f"It took a compliance of {terminal.compliance:g} {terminal.compliance_unit}, with {wires} wires on "
                f"the {panel} panel, and holds 0 V when it is off."
            )
            yield Finding(name, "ok", text, {"compliance": terminal.compliance, "wires": wires, "panel": panel})
            is_slow = took > self.latency
            text = f"A call takes {1000 * took:.2g} ms, and steps are planned for {1000 * self.latency:.3g} ms."
            remedy = f" They would run late, so give latency = {1.25 * took:.2g}." * is_slow
            yield Finding(self.name, "problem" if is_slow else "ok", text + remedy, {"latency": took})
            if terminal.is_read and not terminal.meter:
                yield from self._reading_findings(name, terminal, hertz)

    def experiments(self, resistor: Resistor) -> Experiments:
        """The acceptance test's experiments for this model."""
        from labrc_drivers.keithley24xx.experiments import EXPERIMENTS, SourceMeterChannel
        from labrc_drivers.smu.experiments import experiments_on_resistor

        @contextmanager
        def lend_channel() -> Iterator[SourceMeterChannel]:
            """Lend the output to an experiment.

            That may change any setting, so the output is then taken over anew, and brought to rest.
            """
            try:
                with self._talking() as output:
                    yield SourceMeterChannel(output, resistor)
            finally:
                if self._output:
                    with self.link.talking() as smu:
                        self._recover(smu, self._output.name, self._output.terminal)

        return experiments_on_resistor(EXPERIMENTS[self.dialect.model.name], self.name, resistor, lend_channel)

    def _reading_findings(self, name: str, terminal: labrc.Terminal, hertz: float) -> Iterator[Finding]:
        yield from hum_findings(name, terminal, hertz)
        limit = terminal.compliance or 0.0
        fixed = Wire(name, terminal, self.dialect.model).range_holding(min(terminal.sense_range or limit, limit))
        if self.dialect.model.name == "2400" and REACH * fixed < 0.999 * limit:
            reach = f"{REACH * fixed:.3g} {terminal.unit}"
            text = f"Its sense_range limits the source to {reach}, under its compliance. Remove the key to lift that."
            yield Finding(name, "note", text, {"range_compliance": REACH * fixed})
        if fixed < QUICK_RANGE and terminal.settle < _SLOW_RANGE_SETTLE:
            text = f"The {1e9 * fixed:.0f} nA range settles slowly. Give settle = {_SLOW_RANGE_SETTLE}, or more."
            yield Finding(name, "problem", text, {"range": fixed})

    def _time(self, call: Callable[[], object]) -> float:
        clock, seconds = self._setup.clock, []
        for _ in range(_TIMED_CALLS):
            began = clock.now()
            call()
            seconds.append(clock.now() - began)
        return statistics.median(seconds)

    @contextmanager
    def _talking(self) -> Iterator[Output]:
        """Give the output, on a working connection.

        After a failure the instrument may have been restarted or used, so it is taken over anew.
        """
        if not (output := self._output):
            raise InstrumentError(f"The Keithley {self.name!r} is not open, or has no terminal in this wiring.")
        with self.link.talking() as smu:
            if output.smu is not smu or output.level is None:
                self._recover(smu, output.name, output.terminal)
            assert self._output
            yield self._output

    def _recover(self, smu: Connection, name: str, terminal: labrc.Terminal) -> None:
        """Take the output over anew.

        If it is not where the stepper takes it to be, it goes to rest. An error then tells the stepper so, unless that
        took it to be at rest.
        """
        found = self._take_over(smu, name, terminal)
        if abs(found - self._level) <= 1e-4 * max(map(abs, terminal.span)):
            return
        output = self._output
        assert output
        output.ramp_to(terminal.rest)
        if self._level != terminal.rest:
            raise InstrumentError(f"The Keithley {self.name!r} had left the level of {name!r}, and is now at rest.")

    def _take_over(self, smu: Connection, name: str, terminal: labrc.Terminal) -> float:
        from labrc_drivers.keithley24xx.output import Output

        self._output = output = Output(smu, self.dialect, self._setup, name, terminal)
        output.take_over()
        assert output.level is not None
        return output.level

    def _opener(self) -> Callable[[str], Connection]:
        from labrc_drivers.keithley24xx.connection import Connection

        address, label = self.settings.address, f"The Keithley {self.name!r}"

        def connect(library: str) -> Connection:
            options = connection_options(address, library, self.settings.timeout) | self._link_options()
            return Connection(address, label, **options)

        return connect

    def _link_options(self) -> dict[str, Any]:
        return {}

    def _identify(self, smu: Connection) -> dict[str, str]:
        """Ask for the identity, and refuse another model. Only on a first contact may that interrupt a sweep.

        labrc starts no sweep, so one at the address of an instrument that it is using is someone else's.
        """
        is_known = bool(self.link.identity or self._setup.record.read().get("in_use"))
        found = parse_identity(smu.identify(may_interrupt=not is_known))
        found["model"] = found["model"].upper().removeprefix("MODEL").strip()
        self.dialect.check_model(smu, found["model"])
        return found


class Keithley2400(SourceMeter):
    """A Keithley 2400 or 2401, over GPIB or RS-232. The PC times its steps, so a dead PC leaves the level on."""

    dialect = Dialect2400()

    class Settings(SourceMeter.Settings):
        baud_rate: PositiveInt = Field(9600, description="For RS-232, as set on its front panel.")
        terminator: Literal["CR", "LF", "CR+LF"] = Field("CR", description="For RS-232, as set on its front panel.")

    def _link_options(self) -> dict[str, Any]:
        settings: Keithley2400.Settings = self._setup.settings
        serial = {"baud_rate": settings.baud_rate, "read_termination": _TERMINATORS[settings.terminator]}
        return serial | {"write_termination": "\r"} if self._is_serial else {}


class Keithley2450(SourceMeter):
    """A Keithley 2450 in its SCPI command set. The PC times its steps, so a dead PC leaves the level on."""

    dialect = Dialect2450()
