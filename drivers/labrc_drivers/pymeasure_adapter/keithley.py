"""Readings from Keithley's instruments, whose PyMeasure properties do not measure just what their names say.

A 2400's `current` sends :MEAS, which puts the compliance back to 105 uA and switches the output on. On a 2450, 2000 or
6517B, `current` answers in whichever function is active. So the function is chosen and read back, and :READ? is sent.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from labrc import InstrumentError, Refused
from labrc_drivers.pymeasure_adapter.properties import Property, Value

_FUNCTIONS = {"voltage": "VOLT", "current": "CURR", "resistance": "RES"}
_ONE_AT_ONCE = (":TRIG:SOUR IMM", ":TRIG:COUN 1")
_NUMBER = re.compile(r"\s*[+-]?[\d.]+(?:E[+-]?\d+)?", re.IGNORECASE)  # a 6517B adds a status and a unit
_LIMITED = 1 | 8 | 1 << 16  # a 2400's status: beyond the range, in compliance, and limited by a fixed range


@dataclass(frozen=True)
class ModelCommands:
    """What one model needs for :READ? to give one reading of the right quantity.

    prepare:   undoes what its last user may have left.
    select:    chooses a function.
    functions: SCPI's name for what each property measures.
    four_wire: the queries that answer 1 if it senses its voltage through separate leads.
    """

    prepare: tuple[str, ...] = ()
    select: tuple[str, ...] = (':SENS:FUNC "{}"',)
    functions: Mapping[str, str] = field(default_factory=lambda: _FUNCTIONS)
    four_wire: tuple[str, ...] = ()


_MODELS = {
    "Keithley2400": ModelCommands(
        prepare=(
            *(":FORM:DATA ASC", ":SOUR:VOLT:MODE FIX", ":SOUR:CURR:MODE FIX", ":SOUR:CLE:AUTO OFF"),
            *(":SENS:RES:MODE MAN", ":ARM:SOUR IMM", ":ARM:COUN 1", *_ONE_AT_ONCE, ":TRIG:DEL 0"),
            ":SENS:AVER:STAT OFF",
        ),
        select=(":SENS:FUNC:CONC OFF", ':SENS:FUNC "{}"'),
        four_wire=(":SYST:RSEN?",),
    ),
    "Keithley2450": ModelCommands(
        prepare=(":SENS:CURR:AVER OFF", ":SENS:VOLT:AVER OFF"), four_wire=(":SENS:CURR:RSEN?", ":SENS:VOLT:RSEN?")
    ),
    "Keithley2000": ModelCommands(
        prepare=(":INIT:CONT OFF", *_ONE_AT_ONCE, ":SAMP:COUN 1"),
        functions=_FUNCTIONS | {"frequency": "FREQ", "period": "PER", "temperature": "TEMP"},
    ),
    # Zero check shorts the input. It protects the amplifier while the function changes, and must be off for a reading.
    "Keithley6517B": ModelCommands(
        prepare=(":INIT:CONT OFF", *_ONE_AT_ONCE), select=(":SYST:ZCH ON", ':SENS:FUNC "{}"', ":SYST:ZCH OFF")
    ),
}


class Meter:
    """Takes the readings of one connection. Those of any other class, or of a lab's own property, pass through."""

    def __init__(self, label: str, instrument: Any, setup: Mapping[str, Value], check_errors: bool) -> None:
        self.label, self.instrument, self._setup, self._check_errors = label, instrument, setup, check_errors
        known = (kind for kind in type(instrument).__mro__ if kind.__module__.startswith("pymeasure.instruments."))
        self._kind = next((kind for kind in known if kind.__name__ in _MODELS), None)
        self._model = self._kind.__name__ if self._kind else ""
        self._commands = _MODELS.get(self._model, ModelCommands())
        self._selected = ""
        self.is_2400 = self._model == "Keithley2400"

    def prepare(self) -> None:
        self._selected = ""
        self._send(self._commands.prepare)
        if "wires" not in self._setup and any(float(self.instrument.ask(query)) for query in self._commands.four_wire):
            raise InstrumentError(
                f"{self.label} was left on four wires, and with no sense leads its output would run away. Choose two "
                "wires on its front panel. If the sense leads are connected, put wires = 4 in its `setup`."
            )

    def choose_off_state(self) -> None:
        """Have a 2400 that is off hold 0 V, so that the sample does not float, unless `setup` says otherwise."""
        if self.is_2400 and "output_off_state" not in self._setup:
            self._send((":OUTP:SMOD NORM",))
            if not (found := self.instrument.ask(":OUTP:SMOD?").strip()).startswith("NORM"):
                raise InstrumentError(f"{self.label} has the off state {found}, where NORM was set. Check its display.")

    def keeps_settings(self, reading: Property) -> bool:
        """Whether this reading is known to leave the instrument's settings alone."""
        return bool(self._function(reading))

    def select(self, reading: Property) -> None:
        if not (function := self._function(reading)) or function == self._selected:
            return
        if self.is_2400 and not self.instrument.source_enabled:
            raise InstrumentError(
                f"{self.label} measures only with its output on. Set what it sources in its `setup`, and then "
                "source_enabled = true."
            )
        self._send(tuple(command.format(function) for command in self._commands.select))
        if (found := self.instrument.ask(":SENS:FUNC?").strip().strip("\"'")).removesuffix(":DC") != function:
            raise InstrumentError(f"{self.label} measures {found}, where {function} was chosen. Check its display.")
        self._selected = function

    def read(self, reading: Property) -> tuple[float, bool]:
        """The value, and whether the instrument itself says that it was limited."""
        if not self._function(reading):
            return float(reading.get()), False
        self.select(reading)
        fields = self.instrument.ask(":READ?").split(",")
        if self.is_2400:  # PyMeasure has asked for voltage, current, resistance, time and status
            return float(fields[list(_FUNCTIONS).index(reading.attribute)]), bool(int(float(fields[4])) & _LIMITED)
        if not (number := _NUMBER.match(fields[0])):
            raise ValueError(f"its reading was {fields[0]!r}")
        return float(number[0]), False

    def _function(self, reading: Property) -> str:
        if reading.definition is not getattr(self._kind, reading.attribute, None):
            return ""
        function = self._commands.functions.get(reading.attribute, "")
        if function and self._model == "Keithley2000" and (mode := str(self._setup.get("mode", ""))):
            if not mode.startswith(reading.attribute):
                raise Refused(
                    f"{self.label} is read as {reading.path}, and its `setup` has mode = {mode!r}. Correct one."
                )
            return str(self.instrument.MODES[mode]).removesuffix(":DC")  # such as "voltage ac"
        return function

    def _send(self, commands: tuple[str, ...]) -> None:
        for command in commands:
            self.instrument.write(command)
        if commands and self._check_errors and (errors := self.instrument.check_errors()):
            raise InstrumentError(
                f"{self.label} reported {errors} after {'; '.join(commands)}. Check its `class_name`."
            )
