"""A Keithley 2400 that sources voltage, on the loopback SCPI server, under PyMeasure's own class for it.

It has the commands for sourcing one level and measuring, not the sweeps or the buffer. Of the trigger model it has the
counts and the sources, which :READ? obeys.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from labrc.errors import Refused
from labrc.hardware import Emulation
from labrc.stepping import channels_of
from labrc_sim.emulators.circuit import circuit_of
from labrc_sim.emulators.scpi.grammar import Choice, Number, Range, ScpiError, Switch, Text, only
from labrc_sim.emulators.scpi.instrument import ScpiInstrument
from labrc_sim.emulators.scpi.server import serve

_VOLTS = (0.2, 2.0, 20.0, 200.0)
_AMPERES = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0)
_NOT_MEASURED = 9.91e37
_RESET_COMPLIANCE = 105e-6
_COMPLIANCE, _RANGE_COMPLIANCE = 8, 1 << 16  # bits of the status element
_FUNCTIONS = Choice("CURRent", "VOLTage", "RESistance")


class Keithley2400(ScpiInstrument):
    identity = "KEITHLEY INSTRUMENTS INC.,MODEL 2400,EMULATED,C30"
    no_error = '0,"No error"'

    def __init__(self, emulation: Emulation, name: str) -> None:
        super().__init__(emulation.clock)
        self.circuit, self.memory = circuit_of(emulation), emulation.memory(name)
        self.source, self.meter = (name, "source_voltage"), (name, "current")
        self.mains = getattr(emulation.file.settings[name], "line_frequency", 50.0)
        self.state, self._tripped = self.values[1], False
        self._measure_resets_range = emulation.assumes(
            "measure_resets_range", "A 2400's :MEASure? puts range and integration time back to automatic and 1 cycle."
        )
        source, sense = ":SOURce:VOLTage", "[:SENSe]:CURRent[:DC]"
        self.setting(":OUTPut[:STATe]", "on", Switch(False))
        self.setting(":OUTPut:SMODe", "off_state", Choice("NORMal", "HIMPedance", "ZERO", "GUARd"))
        self.setting(":SOURce:FUNCtion[:MODE]", "function", Choice("VOLTage", "CURRent"))
        self.setting(f"{source}[:LEVel][:IMMediate][:AMPLitude]", "volts", Number(0.0, -210, 210), self._fits)
        self.setting(f"{source}:RANGe", "volts_range", Range(20.0, _VOLTS), self._fix_volts)
        self.setting(f"{source}:RANGe:AUTO", "volts_auto", Switch(True))
        self.setting(":SOURce:DELay", "delay", Number(0.0, 0, 999.9999))
        self.setting(":SOURce:DELay:AUTO", "delay_auto", Switch(True))
        self.setting(f"{sense}:PROTection[:LEVel]", "compliance", Number(_RESET_COMPLIANCE, 1e-9, 1.05))
        self.setting(f"{sense}:RANGe[:UPPer]", "range", Range(1e-4, _AMPERES), self._fix_amperes)
        self.setting(f"{sense}:RANGe:AUTO", "auto", Switch(True))
        self.setting(f"{sense}:NPLCycles", "nplc", Number(1.0, 0.01, 10))
        self.setting(":SYSTem:AZERo[:STATe]", "auto_zero", Switch(True))
        self.setting(":SYSTem:RSENse", "four_wire", Switch(False))
        self.setting(":ROUTe:TERMinals", "terminals", Choice("FRONt", "REAR"))
        self.setting(":DISPlay:ENABle", "display", Switch(True))
        self.setting(f"{source}:MODE", "volts_mode", Choice("FIXed", "LIST", "SWEep"))
        self.setting(":SOURce:CLEar:AUTO", "auto_off", Switch(False))
        self.setting(":FORMat[:DATA]", "format", Choice("ASCii", "SREal"))
        self.setting("[:SENSe]:RESistance:MODE", "ohms", Choice("MANual", "AUTO"))
        self.setting("[:SENSe]:FUNCtion:CONCurrent", "concurrent", Switch(True))
        self.setting(":TRIGger:DELay", "trigger_delay", Number(0.0, 0, 999.9999))
        for layer, root in (("arm", ":ARM"), ("trigger", ":TRIGger")):
            self.setting(f"{root}:COUNt", f"{layer}_count", Number(1, 1, 2500))
            self.setting(f"{root}:SOURce", f"{layer}_source", Choice("IMMediate", "TLINk", "BUS", "MANual"))
        self.state["measured"] = ["CURR"]
        self.command("[:SENSe]:FUNCtion[:ON]", self._choose, lambda *_: [f'"{f}:DC"' for f in self.state["measured"]])
        self.command(":FORMat:ELEMents[:SENSe]", lambda *_: None)  # PyMeasure asks for all five, which is the default
        self.command(f"{sense}:PROTection:TRIPped", query=lambda *_: self._tripped)
        self.command(":READ", query=self._read)
        self.command(":MEASure[:CURRent][:DC]", query=lambda *_: self._measure("CURR"))
        self.command(":MEASure:VOLTage[:DC]", query=lambda *_: self._measure("VOLT"))
        self.state.update(self.memory.read())
        self.circuit.attach(name)

    def changed(self) -> None:
        self.memory.try_write(self.state)
        level = self.state["volts"] if self.state["on"] and self.state["function"] == "VOLT" else 0.0
        if level != self.circuit.level(self.source):
            self.circuit.program(self.source, [level])

    def _fits(self, _channel: int, volts: float) -> None:
        if not self.state["volts_auto"] and abs(volts) > 1.05 * self.state["volts_range"]:
            raise ScpiError(-222)

    def _fix_volts(self, _channel: int, volts: float) -> None:
        if abs(self.state["volts"]) > 1.05 * volts:
            raise ScpiError(-221)
        self.state["volts_auto"] = False

    def _fix_amperes(self, _channel: int, amperes: float) -> None:
        if amperes > Range(1e-4, _AMPERES).holding(self.state["compliance"]):
            raise ScpiError(824, "Cannot exceed compliance range")
        self.state["auto"] = False

    def _choose(self, _channel: int, arguments: list[str]) -> None:
        function = _FUNCTIONS.parse(Text().parse(only(arguments)).upper().removesuffix(":DC"))
        self.state["measured"] = sorted({function, *(self.state["measured"] if self.state["concurrent"] else ())})

    def _measure(self, function: str) -> list[float]:
        """Unlike :READ?, it resets the function's settings, the compliance among them, and switches the output on."""
        self.state.update(on=True, measured=[function], auto_zero=True, arm_count=1, trigger_count=1, trigger_delay=0.0)
        self.state.update(arm_source="IMM", trigger_source="IMM")
        if function == "CURR":
            self.state["compliance"] = _RESET_COMPLIANCE
            if self._measure_resets_range:
                self.state.update(auto=True, nplc=1.0)
        self.changed()
        return self._read()

    def _read(self, *_: object) -> list[float]:
        state = self.state
        if not state["on"]:
            raise ScpiError(803, "Not permitted with OUTPUT off")
        if {state["arm_source"], state["trigger_source"]} != {"IMM"}:
            raise ScpiError(-214, "Trigger deadlock")
        numbers = [number for _ in range(state["arm_count"] * state["trigger_count"]) for number in self._reading()]
        if state["auto_off"]:
            state["on"] = False
            self.changed()
        return numbers

    def _reading(self) -> list[float]:
        state = self.state
        # Auto-zero measures its zero and its reference beside each reading.
        conversion = state["nplc"] / self.mains * (3 if state["auto_zero"] else 1)
        self.clock.sleep(state["trigger_delay"] + state["delay"] + conversion)
        (current,) = self.circuit.measure([self.meter])
        limit = state["compliance"] if state["auto"] else min(state["compliance"], 1.05 * state["range"])
        self._tripped = abs(current) >= limit
        current = min(max(current, -limit), limit) if "CURR" in state["measured"] else _NOT_MEASURED
        status = self._tripped * (_COMPLIANCE if limit == state["compliance"] else _RANGE_COMPLIANCE)
        return [self.circuit.level(self.source), current, _NOT_MEASURED, self.clock.now(), float(status)]


@contextmanager
def emulate(emulation: Emulation, name: str) -> Iterator[Mapping[str, Any]]:
    """A run file may be what names the class, so nothing but this one is ever imported, and none of its `options`."""
    settings: Any = emulation.file.settings[name]
    if not re.fullmatch(r"pymeasure\.instruments\.keithley(\.keithley2400)?\.Keithley2400", settings.class_name):
        raise Refused(
            f"Instrument {name!r} is a {settings.class_name}, and of PyMeasure's instruments only the Keithley2400 has "
            "an emulator. Drop --emulate to use it."
        )
    for terminals in emulation.file.wirings.values():
        for key, terminal in terminals.items():
            drive, read = channels_of(name, terminal)
            if drive not in (None, "source_voltage") or read not in (None, "current"):
                raise Refused(f'Terminal {key!r}: the emulated 2400 drives "source_voltage" and reads "current".')
    with serve(Keithley2400(emulation, name), emulation) as address:
        # Asking for errors also keeps the emulated clock from running ahead of the server's thread.
        yield {"address": address, "backend": "@py", "options": {}, "check_errors": True}
