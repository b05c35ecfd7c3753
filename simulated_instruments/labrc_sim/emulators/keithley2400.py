"""A Keithley 2400 that forces a voltage or a current, on the loopback SCPI server, under PyMeasure's own class for it.

It has the commands for sourcing one level and measuring, not the sweeps or the buffer. Of the trigger model it has the
counts and the sources, which :READ? obeys.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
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
_RANGES = {"VOLT": Range(20.0, _VOLTS), "CURR": Range(1e-4, _AMPERES)}
_RESET_COMPLIANCE = {"VOLT": 21.0, "CURR": 105e-6}
_COMPLIANCE, _RANGE_COMPLIANCE = 8, 1 << 16  # bits of the status element
_FUNCTIONS = Choice("CURRent", "VOLTage", "RESistance")


class Keithley2400(ScpiInstrument):
    identity = "KEITHLEY INSTRUMENTS INC.,MODEL 2400,EMULATED,C30"
    no_error = '0,"No error"'

    def __init__(self, emulation: Emulation, name: str) -> None:
        super().__init__(emulation.clock)
        self.circuit, self.memory = circuit_of(emulation), emulation.memory(name)
        self.line = (name, "")
        self.mains = getattr(emulation.file.settings[name], "line_frequency", 50.0)
        self.state, self._tripped = self.values[1], False
        self._measure_resets_range = emulation.assumes(
            "measure_resets_range", "A 2400's :MEASure? puts range and integration time back to automatic and 1 cycle."
        )
        self._declare("VOLT", "VOLTage", most=210.0, least_compliance=2e-4)
        self._declare("CURR", "CURRent", most=1.05, least_compliance=1e-9)
        self.setting(":OUTPut[:STATe]", "on", Switch(False))
        self.setting(":OUTPut:SMODe", "off_state", Choice("NORMal", "HIMPedance", "ZERO", "GUARd"))
        self.setting(":SOURce:FUNCtion[:MODE]", "function", Choice("VOLTage", "CURRent"))
        self.setting(":SOURce:DELay", "delay", Number(0.0, 0, 999.9999))
        self.setting(":SOURce:DELay:AUTO", "delay_auto", Switch(True))
        self.setting(":SYSTem:AZERo[:STATe]", "auto_zero", Switch(True))
        self.setting(":SYSTem:RSENse", "four_wire", Switch(False))
        self.setting(":ROUTe:TERMinals", "terminals", Choice("FRONt", "REAR"))
        self.setting(":DISPlay:ENABle", "display", Switch(True))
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
        self.command(":READ", query=self._read)
        self.command(":MEASure[:CURRent][:DC]", query=lambda *_: self._measure("CURR"))
        self.command(":MEASure:VOLTage[:DC]", query=lambda *_: self._measure("VOLT"))
        self.state.update(self.memory.read())
        self._told = self._source  # what the circuit knows of the source
        self.circuit.attach(name, single_channel=True)

    def changed(self) -> None:
        self.memory.try_write(self.state)
        if self._told != self._source:
            self._told = level, limit, forces_current, on = self._source
            self.circuit.program(self.line, [level], compliance=limit, forces_current=forces_current, on=on)

    @property
    def _source(self) -> tuple[float, float, bool, bool]:
        forced = self.state["function"]
        return self.state[f"{forced}.level"], self._limit, forced == "CURR", self.state["on"]

    @property
    def _limited(self) -> str:
        """The quantity that is not forced."""
        return "CURR" if self.state["function"] == "VOLT" else "VOLT"

    @property
    def _limit(self) -> float:
        """A fixed measuring range limits the source too, if it is below the compliance."""
        compliance, fixed, auto = (self.state[f"{self._limited}.{key}"] for key in ("compliance", "range", "auto"))
        return float(compliance if auto else min(compliance, 1.05 * fixed))

    def _declare(self, key: str, node: str, most: float, least_compliance: float) -> None:
        """The settings for forcing this quantity, and for measuring and limiting it."""
        source, sense, ranges = f":SOURce:{node}", f"[:SENSe]:{node}[:DC]", _RANGES[key]
        level, compliance = Number(0.0, -most, most), Number(_RESET_COMPLIANCE[key], least_compliance, most)
        self.setting(f"{source}[:LEVel][:IMMediate][:AMPLitude]", f"{key}.level", level, partial(self._fits, key))
        self.setting(f"{source}:RANGe", f"{key}.source_range", ranges, partial(self._fix_source_range, key))
        self.setting(f"{source}:RANGe:AUTO", f"{key}.source_auto", Switch(True))
        self.setting(f"{source}:MODE", f"{key}.mode", Choice("FIXed", "LIST", "SWEep"))
        self.setting(f"{sense}:PROTection[:LEVel]", f"{key}.compliance", compliance)
        self.setting(f"{sense}:RANGe[:UPPer]", f"{key}.range", ranges, partial(self._fix_sense_range, key))
        self.setting(f"{sense}:RANGe:AUTO", f"{key}.auto", Switch(True))
        self.setting(f"{sense}:NPLCycles", "nplc", Number(1.0, 0.01, 10))  # one value serves all the functions
        self.command(f"{sense}:PROTection:TRIPped", query=lambda *_: self._tripped and key == self._limited)

    def _fits(self, key: str, _channel: int, level: float) -> None:
        if not self.state[f"{key}.source_auto"] and abs(level) > 1.05 * self.state[f"{key}.source_range"]:
            raise ScpiError(-222)

    def _fix_source_range(self, key: str, _channel: int, full_scale: float) -> None:
        if abs(self.state[f"{key}.level"]) > 1.05 * full_scale:
            raise ScpiError(-221)
        self.state[f"{key}.source_auto"] = False

    def _fix_sense_range(self, key: str, _channel: int, full_scale: float) -> None:
        if full_scale > _RANGES[key].holding(self.state[f"{key}.compliance"]):
            raise ScpiError(824, "Cannot exceed compliance range")
        self.state[f"{key}.auto"] = False

    def _choose(self, _channel: int, arguments: list[str]) -> None:
        function = _FUNCTIONS.parse(Text().parse(only(arguments)).upper().removesuffix(":DC"))
        self.state["measured"] = sorted({function, *(self.state["measured"] if self.state["concurrent"] else ())})

    def _measure(self, function: str) -> list[float]:
        """Unlike :READ?, it resets the function's settings, the compliance among them, and switches the output on."""
        self.state.update(on=True, measured=[function], auto_zero=True, arm_count=1, trigger_count=1, trigger_delay=0.0)
        self.state.update(arm_source="IMM", trigger_source="IMM")
        self.state[f"{function}.compliance"] = _RESET_COMPLIANCE[function]
        if self._measure_resets_range:
            self.state.update({f"{function}.auto": True, "nplc": 1.0})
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
        (reading,) = self.circuit.measure([self.line])
        self._tripped = reading.in_compliance
        shown = {self._limited: _NOT_MEASURED, state["function"]: reading.level}
        shown |= {key: v for key, v in (("VOLT", reading.volts), ("CURR", reading.amperes)) if key in state["measured"]}
        bit = _COMPLIANCE if self._limit == state[f"{self._limited}.compliance"] else _RANGE_COMPLIANCE
        return [shown["VOLT"], shown["CURR"], _NOT_MEASURED, self.clock.now(), float(self._tripped * bit)]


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
            if drive not in (None, "source_voltage", "source_current") or read not in (None, "current", "voltage"):
                raise Refused(
                    f'Terminal {key!r}: the emulated 2400 drives "source_voltage" or "source_current", and reads '
                    '"current" or "voltage".'
                )
    with serve(Keithley2400(emulation, name), emulation) as address:
        # Asking for errors also keeps the emulated clock from running ahead of the server's thread.
        yield {"address": address, "backend": "@py", "options": {}, "check_errors": True}
