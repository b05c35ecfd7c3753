"""A Keithley 2450 in its SCPI command set, on the loopback SCPI server.

It has the commands for sourcing one level and measuring, linear sweeps, and `defbuffer1`. It has no other trigger
models, and measures no resistance. In its other two command sets it answers only the common commands.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from labrc.hardware import Emulation
from labrc_sim.emulators.circuit import Reading
from labrc_sim.emulators.scpi.grammar import Choice, Kind, Number, Range, ScpiError, Switch, Text, number, only
from labrc_sim.emulators.scpi.server import serve
from labrc_sim.emulators.sourcemeter import MOST, NODES, OFF_STATES, REACH, RESET_COMPLIANCE, SourceMeter, numbers_in

_OVERFLOW = 9.9e37
_READ_BACK, _LIMITED, _FOUR_WIRES, _OUTPUT_ON = 8, 32, 64, 128  # bits of the source's status
_LEAST_LIMITS = {"VOLT": 0.02, "CURR": 1e-9}
_ELEMENTS = Choice("READing", "SOURce", "SOURSTATus")
_LANGUAGES = Choice("SCPI", "TSP", "SCPI2400")
_PROTECTION = Choice("NONE", *(f"PROT{volts}" for volts in (2, 5, 10, 20, 40, 60, 80, 100, 120, 140, 160, 180)))
_AUTO_DELAY = 0.001  # s


class Keithley2450(SourceMeter):
    """An emulated Keithley 2450.

    language: the command set that it was started in. *LANG chooses the one for its next start.
    """

    identity = "KEITHLEY INSTRUMENTS,MODEL 2450,04000000,1.7.12b"
    no_error = '0,"No error;0;0 0"'
    ranges = {
        "VOLT": Range(0.02, (0.02, 0.2, 2.0, 20.0, 200.0)),
        "CURR": Range(1e-4, (1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0)),
    }

    def declare(self, emulation: Emulation) -> None:
        """Declare the commands and settings that the 2450 does not share with the 2400."""
        self.language = self.next_language = "SCPI"
        self.interlock_closed = False
        self._buffer: list[dict[str, Any]] = []
        self._sweep: tuple[list[float], float, float] | None = None  # its levels, its passes and its delay
        narrow = emulation.assumes(
            "limit_follows_range",
            "A 2450 takes no compliance under 10.6 % of a fixed measuring range, where its first manual says 0.1 %.",
        )
        self._least_share = 0.106 if narrow else 0.001
        self._sweep_ends_off = emulation.assumes("sweep_ends_off", "A 2450 switches its output off after a sweep.")
        self._sensing_switches_off = emulation.assumes(
            "sensing_switches_off",
            "A 2450 switches its output off on going between two and four wires, also by a change of function.",
        )
        self._emulation_hides_model = emulation.assumes(
            "emulation_hides_model", "A 2450 that emulates a 2400 answers *IDN? as a 2400."
        )
        for key, node in NODES.items():
            self._declare_source(key, node)
            self._declare_meter(key, node)
        self.setting("[:SENSe]:RESistance:RSENse", "RES.four_wire", Switch(False))
        self.setting("[:SENSe]:COUNt", "count", Number(1, 1, 300_000))
        self.setting(":SOURce:VOLTage:PROTection[:LEVel]", "protection", _PROTECTION)
        self.setting(":FORMat[:DATA]", "format", Choice("ASCii", "REAL", "SREal"))
        self.setting(":FORMat:ASCii:PRECision", "digits", Number(0, 0, 16))
        self.state["measured"] = "CURR"
        self.command("[:SENSe]:FUNCtion[:ON]", self._choose, lambda *_: self._function_text())
        self.command("[:SENSe]:AZERo:ONCE", lambda *_: self.clock.sleep(2 * self._aperture))
        self.command(":OUTPut:INTerlock:TRIPped", query=lambda *_: self.interlock_closed)
        self.command(":READ", query=self._read)
        self.command(":MEASure", query=self._read)
        self.command(":INITiate[:IMMediate]", lambda *_: self._initiate())
        self.command(":TRACe:DATA", query=self._stored)
        self.command(":TRACe:ACTual", query=lambda *_: len(self._buffer))
        self.command(":TRACe:CLEar", lambda *_: self._buffer.clear())
        self.command("*LANG", self._choose_language, lambda *_: self.language)

    def handle(self, message: str) -> bytes | None:
        if self.language == "SCPI2400" and self._emulation_hides_model and message.strip().upper() == "*IDN?":
            return self.identity.replace("2450", "2400").encode()
        if self.language != "SCPI" and not (message.startswith("*") and ";" not in message):
            self.note_error(ScpiError(-102))
            return None
        return super().handle(message)

    def setting(
        self,
        pattern: str,
        key: str,
        kind: Kind,
        before: Callable[[int, Any], object] | None = None,
        seconds: float | None = None,
    ) -> None:
        """Declare a setting as the base class does, but refuse to change it during a sweep."""

        def unless_sweeping(channel: int, value: Any) -> None:
            if self.sweep_ends is not None:
                raise ScpiError(-221)
            if before:
                before(channel, value)

        super().setting(pattern, key, kind, unless_sweeping, seconds)

    def reset(self) -> None:
        super().reset()
        self.state["measured"], self._sweep, self._buffer = "CURR", None, []

    def end_sweep(self) -> None:
        if self.sweep_ends is not None:
            self._buffer += map(self._entry, self.swept())
        super().end_sweep()

    @property
    def has_four_wires(self) -> bool:
        return bool(self.state[f"{self.state['measured']}.four_wire"])

    @property
    def conversion_seconds(self) -> float:
        """How long one reading takes. Auto-zero adds two conversions, and source read-back adds one, of the source."""
        state, key = self.state, self.state["measured"]
        averaged = state[f"{key}.filter_count"] if state.get(f"{key}.filter") else 1
        conversions = (3 if state.get(f"{key}.auto_zero") else 1) + state[f"{state['function']}.read_back"]
        return float(self._aperture * averaged * conversions)

    @property
    def _aperture(self) -> float:
        return float(self.state.get(f"{self.state['measured']}.nplc", 1.0) / self.mains)

    def _declare_source(self, key: str, node: str) -> None:
        root, other = f":SOURce:{node}", "CURR" if key == "VOLT" else "VOLT"
        limit = f"{root}:{'ILIMit' if key == 'VOLT' else 'VLIMit'}[:LEVel]"
        compliance = Number(RESET_COMPLIANCE[other], _LEAST_LIMITS[other], MOST[other])
        self.setting(limit, f"{other}.compliance", compliance, partial(self._check_limit, other))
        self.command(f"{limit}:TRIPped", query=lambda *_: self.tripped and key == self.state["function"])
        self.setting(f"{root}:DELay", f"{key}.delay", Number(0.0, 0, 1e4), partial(self._end_auto_delay, key))
        self.setting(f"{root}:DELay:AUTO", f"{key}.delay_auto", Switch(True))
        self.setting(f"{root}:READ:BACK", f"{key}.read_back", Switch(True))
        self.setting(f"{root}:HIGH:CAPacitance", f"{key}.high_capacitance", Switch(False))
        self.setting(f":OUTPut:{node}:SMODe", f"{key}.off_state", OFF_STATES)
        self.command(f":SOURce:SWEep:{node}:LINear", partial(self._build_sweep, key))

    def _declare_meter(self, key: str, node: str) -> None:
        root, unit = f"[:SENSe]:{node}[:DC]", "AMP" if key == "CURR" else "VOLT"
        self.setting(f"{root}:RANGe[:UPPer]", f"{key}.range", self.ranges[key], partial(self._fix_range, key))
        self.setting(f"{root}:NPLCycles", f"{key}.nplc", Number(1.0, 0.01, 10))
        self.setting(f"{root}:AZERo[:STATe]", f"{key}.auto_zero", Switch(True))
        self.setting(f"{root}:RSENse", f"{key}.four_wire", Switch(False), partial(self._choose_sensing, key))
        self.setting(f"{root}:UNIT", f"{key}.unit", Choice(unit, "OHM", "WATT"))
        self.setting(f"{root}:AVERage[:STATe]", f"{key}.filter", Switch(False))
        self.setting(f"{root}:AVERage:COUNt", f"{key}.filter_count", Number(10, 1, 100))
        self.setting(f"{root}:RELative", f"{key}.offset", Number(0.0, -MOST[key], MOST[key]))
        self.setting(f"{root}:RELative:STATe", f"{key}.relative", Switch(False))
        self.setting(f":CALCulate:{node}:MATH:STATe", f"{key}.percent", Switch(False))

    def _choose_language(self, _channel: int, arguments: list[str]) -> None:
        self.next_language = _LANGUAGES.parse(only(arguments))

    def _end_auto_delay(self, key: str, *_: object) -> None:
        self.state[f"{key}.delay_auto"] = False

    def _check_limit(self, key: str, _channel: int, limit: float) -> None:
        if not self.state[f"{key}.auto"] and limit < self._least_share * self.state[f"{key}.range"] * (1 - 1e-9):
            raise ScpiError(-221)

    def _fix_range(self, key: str, _channel: int, full_scale: float) -> None:
        """Switch automatic ranging off, because a measuring range has been chosen.

        A compliance that is too low for the new range is raised, with a warning that is no error.
        """
        self.state[f"{key}.compliance"] = max(self.state[f"{key}.compliance"], self._least_share * full_scale)
        self.state[f"{key}.auto"] = False

    def _choose_sensing(self, key: str, _channel: int, four_wire: bool) -> None:
        if self._sensing_switches_off and key == self.state["measured"]:
            self.state["on"] &= four_wire == self.state[f"{key}.four_wire"]

    def _choose(self, channel: int, arguments: list[str]) -> None:
        function = self.function_in(only(arguments))
        self._choose_sensing(self.state["measured"], channel, self.state[f"{function}.four_wire"])
        self.state["measured"] = function

    def _function_text(self) -> str:
        return '"RES"' if self.state["measured"] == "RES" else f'"{self.state["measured"]}:DC"'

    def _build_sweep(self, key: str, _channel: int, arguments: list[str]) -> None:
        if len(arguments) < 3:
            raise ScpiError(-109)
        (start, stop), points = numbers_in(arguments[:2], key), int(Number(2, 2, 10**6).parse(arguments[2]))
        delay, passes = ([*map(number, arguments[3:5]), 1.0] if arguments[3:] else [0.0, 1.0])[:2]
        self.state["function"] = key
        self._sweep = np.linspace(start, stop, points).tolist(), passes or math.inf, max(delay, 0.0)

    def _initiate(self) -> None:
        if self.sweep_ends is not None:
            raise ScpiError(-213)
        if self.state["measured"] == "RES":  # which is not modelled
            raise ScpiError(-221)
        if self._sweep:
            key, (levels, passes, delay) = self.state["function"], self._sweep
            widest = self.ranges[key].holding(max(map(abs, levels)))
            self.state.update({"on": True, f"{key}.source_range": max(widest, self.state[f"{key}.source_range"])})
            self._buffer.clear()
            self.start_sweep(levels, passes, delay, ends_off=self._sweep_ends_off)

    def _read(self, _channel: int, arguments: list[str]) -> str | bytes:
        if self.sweep_ends is not None or self.state["measured"] == "RES":
            raise ScpiError(-221)
        key = self.state["function"]
        delay = _AUTO_DELAY if self.state[f"{key}.delay_auto"] else self.state[f"{key}.delay"]
        taken = [self._entry(self.measure(delay)) for _ in range(self.state["count"])]
        self._buffer += taken
        del self._buffer[:-100_000]
        return self._table(taken[-1:], arguments)

    def _stored(self, _channel: int, arguments: list[str]) -> str | bytes:
        if len(arguments) < 2:
            raise ScpiError(-109)
        first, last = (int(Number(1, 1, len(self._buffer)).parse(text)) for text in arguments[:2])
        return self._table(self._buffer[first - 1 : last], arguments[2:])

    def _entry(self, reading: Reading) -> dict[str, Any]:
        state, key, forced = self.state, self.state["measured"], self.state["function"]
        both = {"VOLT": float(reading.volts), "CURR": float(reading.amperes)}
        derived = {"WATT": both["VOLT"] * both["CURR"], "OHM": both["VOLT"] / (both["CURR"] or 1 / _OVERFLOW)}
        value = derived.get(state[f"{key}.unit"], both[key]) - state[f"{key}.offset"] * state[f"{key}.relative"]
        value = 100 * (value - 1) if state[f"{key}.percent"] else value
        if key != forced and not state[f"{key}.auto"] and abs(both[key]) > REACH * state[f"{key}.range"]:
            value = math.copysign(_OVERFLOW, both[key])
        reads_back = state[f"{forced}.read_back"]
        status = _READ_BACK * reads_back + _LIMITED * bool(reading.in_compliance)
        status += (_OUTPUT_ON + _FOUR_WIRES * state[f"{key}.four_wire"]) * state["on"]
        setting = state[f"{forced}.level"] if self.sweep_ends is None else float(reading.level)
        return {"READ": value, "SOUR": both[forced] if reads_back else setting, "SOURSTAT": status}

    def _table(self, entries: list[dict[str, Any]], arguments: list[str]) -> str | bytes:
        """Format buffer entries as a reply. `arguments` are the buffer's name, and the elements that are wanted."""
        if arguments and Text().parse(arguments[0]) != "defbuffer1":
            raise ScpiError(-224)
        values = [entry[element] for entry in entries for element in [*map(_ELEMENTS.parse, arguments[1:])] or ["READ"]]
        if self.state["format"] != "ASC":
            return b"#0" + np.array(values, "<f8" if self.state["format"] == "REAL" else "<f4").tobytes()
        decimals = (self.state["digits"] or 7) - 1
        return ",".join(f"{value:.{decimals}E}" if isinstance(value, float) else str(value) for value in values)


@contextmanager
def emulate(emulation: Emulation, name: str, port: int = 0) -> Iterator[Mapping[str, Any]]:
    with serve(Keithley2450(emulation, name), emulation, port) as address:
        yield {"address": address, "backend": "@py"}
