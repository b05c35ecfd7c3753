"""A Keithley 2400 that sources voltage, on the loopback SCPI server, under PyMeasure's own class for it.

It has the commands for sourcing one level and measuring, not the sweeps, triggers or buffer.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from labrc.errors import Refused
from labrc.hardware.emulation import Emulation
from labrc.stepping.members import channels_of
from labrc_sim.emulators.circuit import circuit_of
from labrc_sim.emulators.scpi.grammar import Choice, Number, Range, ScpiError, Switch
from labrc_sim.emulators.scpi.instrument import ScpiInstrument
from labrc_sim.emulators.scpi.server import serve

_VOLTS = (0.2, 2.0, 20.0, 200.0)
_AMPERES = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0)
_NOT_MEASURED = 9.91e37


class Keithley2400(ScpiInstrument):
    identity = "KEITHLEY INSTRUMENTS INC.,MODEL 2400,EMULATED,C30"
    no_error = '0,"No error"'

    def __init__(self, emulation: Emulation, name: str) -> None:
        super().__init__(emulation.clock)
        self.circuit, self.memory = circuit_of(emulation), emulation.memory(name)
        self.source, self.meter = (name, "source_voltage"), (name, "current")
        self.mains = getattr(emulation.file.settings[name], "line_frequency", 50.0)
        self.state, self._tripped = self.values[1], False
        source, sense = ":SOURce:VOLTage", "[:SENSe]:CURRent[:DC]"
        self.setting(":OUTPut[:STATe]", "on", Switch(False))
        self.setting(":OUTPut:SMODe", "off_state", Choice("NORMal", "HIMPedance", "ZERO", "GUARd"))
        self.setting(":SOURce:FUNCtion[:MODE]", "function", Choice("VOLTage", "CURRent"))
        self.setting(f"{source}[:LEVel][:IMMediate][:AMPLitude]", "volts", Number(0.0, -210, 210), self._fits)
        self.setting(f"{source}:RANGe", "volts_range", Range(20.0, _VOLTS), self._fix_volts)
        self.setting(f"{source}:RANGe:AUTO", "volts_auto", Switch(True))
        self.setting(":SOURce:DELay", "delay", Number(0.0, 0, 999.9999))
        self.setting(":SOURce:DELay:AUTO", "delay_auto", Switch(True))
        self.setting(f"{sense}:PROTection[:LEVel]", "compliance", Number(105e-6, 1e-9, 1.05))
        self.setting(f"{sense}:RANGe[:UPPer]", "range", Range(1e-4, _AMPERES), self._fix_amperes)
        self.setting(f"{sense}:RANGe:AUTO", "auto", Switch(True))
        self.setting(f"{sense}:NPLCycles", "nplc", Number(1.0, 0.01, 10))
        self.setting(":SYSTem:AZERo[:STATe]", "auto_zero", Switch(True))
        self.setting(":SYSTem:RSENse", "four_wire", Switch(False))
        self.setting(":ROUTe:TERMinals", "terminals", Choice("FRONt", "REAR"))
        self.setting(":DISPlay:ENABle", "display", Switch(True))
        self.command(":FORMat:ELEMents[:SENSe]", lambda *_: None)  # PyMeasure asks for all five, which is the default
        self.command(f"{sense}:PROTection:TRIPped", query=lambda *_: self._tripped)
        self.command(":READ", query=self._read)
        for function in ("", ":CURRent[:DC]", ":VOLTage[:DC]"):
            self.command(f":MEASure{function}", query=self._measure)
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

    def _measure(self, *_: object) -> list[float]:
        """Unlike :READ?, it switches the output on by itself."""
        if not self.state["on"]:
            self.state["on"] = True
            self.changed()
        return self._read()

    def _read(self, *_: object) -> list[float]:
        state = self.state
        if not state["on"]:
            raise ScpiError(803, "Not permitted with OUTPUT off")
        # Auto-zero measures its zero and its reference beside each reading.
        self.clock.sleep(state["delay"] + state["nplc"] / self.mains * (3 if state["auto_zero"] else 1))
        (current,) = self.circuit.measure([self.meter])
        limit = state["compliance"] if state["auto"] else min(state["compliance"], 1.05 * state["range"])
        self._tripped = abs(current) >= limit
        current = min(max(current, -limit), limit)
        return [self.circuit.level(self.source), current, _NOT_MEASURED, self.clock.now(), 8.0 * self._tripped]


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
        options = {"read_termination": "\n", "write_termination": "\n"}
        yield {"address": address, "backend": "@py", "options": options, "check_errors": True}
