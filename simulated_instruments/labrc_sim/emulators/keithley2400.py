"""A Keithley 2400 on the loopback SCPI server, for labrc's own driver and for PyMeasure's class.

It has the commands for sourcing one level and measuring, and for linear and list sweeps, but not the buffer or the
measuring of resistance. Of the trigger model it has the counts and the sources, which :READ? obeys.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from labrc.errors import Refused
from labrc.hardware import Emulation
from labrc.stepping import channels_of
from labrc_sim.emulators.circuit import Reading
from labrc_sim.emulators.scpi.grammar import Choice, Number, Range, ScpiError, Switch, only
from labrc_sim.emulators.scpi.server import serve
from labrc_sim.emulators.sourcemeter import MOST, NODES, OFF_STATES, REACH, RESET_COMPLIANCE, SourceMeter, numbers_in

_NOT_MEASURED = 9.91e37
_LEAST_LIMITS = {"VOLT": 2e-4, "CURR": 1e-9}
_COMPLIANCE, _RANGE_COMPLIANCE, _FOUR_WIRES = 8, 1 << 16, 1 << 22  # bits of the status element
_ELEMENTS = Choice("VOLTage", "CURRent", "RESistance", "TIME", "STATus")
_ALL_ELEMENTS = ["VOLT", "CURR", "RES", "TIME", "STAT"]
_MOST_POINTS = 2500
_HEARD_IN_A_SWEEP = re.compile(r"\s*(:?ABORT?|:?\*RST)\b", re.IGNORECASE)


class Keithley2400(SourceMeter):
    """An emulated Keithley 2400."""

    identity = "KEITHLEY INSTRUMENTS INC.,MODEL 2400,EMULATED,C30"
    no_error = '0,"No error"'
    ranges = {
        "VOLT": Range(20.0, (0.2, 2.0, 20.0, 200.0)),
        "CURR": Range(1e-4, (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0)),
    }

    def declare(self, emulation: Emulation) -> None:
        """Declare the commands and settings that the 2400 does not share with the 2450."""
        self._measure_resets_range = emulation.assumes(
            "measure_resets_range", "A 2400's :MEASure? puts range and integration time back to automatic and 1 cycle."
        )
        self._limit_needs_range = emulation.assumes(
            "limit_needs_range",
            "A 2400 takes no compliance under 0.1 % of the measuring range that it is on, even if that is automatic.",
        )
        reads_high = emulation.assumes("ranges_read_high", "Asked for a range, a 2400 gives 105 % of its name.")
        self._range_scale = REACH if reads_high else 1.0
        self._waiting: list[str] = []  # the messages that have come during a sweep with no end
        self._latest: list[Reading] | None = []  # the readings that :FETCh? gives; None for those of the sweep
        for key, node in NODES.items():
            self._declare(key, node)
        self.command(":SYSTem:AZERo[:STATe]", self._auto_zero)
        self.command(":ARM:COUNt", self._arm_count, lambda *_: self.state["arm_count"] or 9.9e37)
        self.rewiring(":SYSTem:RSENse", "four_wire", Switch(False))
        self.rewiring(":SYSTem:GUARd", "guard", Choice("CABLe", "OHMS"))
        self.setting(":OUTPut:SMODe", "off_state", OFF_STATES)
        self.setting(":SOURce:DELay", "delay", Number(0.0, 0, 999.9999))
        self.setting(":SOURce:DELay:AUTO", "delay_auto", Switch(True))
        self.setting(":SOURce:SWEep:POINts", "points", Number(_MOST_POINTS, 2, _MOST_POINTS))
        self.setting(":SOURce:CLEar:AUTO", "auto_off", Switch(False))
        self.setting(":SYSTem:AZERo[:STATe]", "auto_zero", Switch(True))
        self.setting(":DISPlay:ENABle", "display", Switch(True))
        self.setting(":FORMat[:DATA]", "format", Choice("ASCii", "SREal"))
        self.setting(":TRACe:FEED:CONTrol", "storing", Choice("NEVer", "NEXT"))
        self.setting("[:SENSe]:RESistance:MODE", "ohms", Choice("MANual", "AUTO"))
        self.setting("[:SENSe]:FUNCtion:CONCurrent", "concurrent", Switch(True), self._measure_one)
        self.setting("[:SENSe]:AVERage[:STATe]", "filter", Switch(False))
        self.setting("[:SENSe]:AVERage:COUNt", "filter_count", Number(10, 1, 100))
        self.setting(":TRIGger:DELay", "trigger_delay", Number(0.0, 0, 999.9999))
        for layer, root in (("arm", ":ARM"), ("trigger", ":TRIGger")):
            self.setting(f"{root}:COUNt", f"{layer}_count", Number(1, 1, _MOST_POINTS))
            self.setting(f"{root}:SOURce", f"{layer}_source", Choice("IMMediate", "TLINk", "BUS", "MANual"))
        self._reset_lists()
        self.command("[:SENSe]:FUNCtion[:ON]", self._choose, lambda *_: [f'"{f}:DC"' for f in self.state["measured"]])
        self.command(":FORMat:ELEMents[:SENSe]", self._choose_elements, lambda *_: self.state["elements"])
        self.command(":SOURce:VOLTage:PROTection[:LEVel]", query=lambda *_: MOST["VOLT"])
        self.command(":INITiate[:IMMediate]", lambda *_: self._initiate())
        self.command(":FETCh", query=lambda *_: self._fetch())
        self.command(":READ", query=self._read)
        self.command(":MEASure[:CURRent][:DC]", query=lambda *_: self._configure_and_read("CURR"))
        self.command(":MEASure:VOLTage[:DC]", query=lambda *_: self._configure_and_read("VOLT"))

    def handle(self, message: str) -> bytes | None:
        """Carry out one line. During a sweep, any line but an abort or a reset waits for the sweep's end."""
        if self.sweep_ends is not None and not _HEARD_IN_A_SWEEP.match(message):
            if self.sweep_ends == math.inf:
                self._waiting.append(message)
                return None
            super().handle("*WAI")
        waiting, self._waiting = self._waiting, []
        answers = [answer for answer in map(super().handle, [message, *waiting]) if answer is not None]
        return b"\n".join(answers) if answers else None

    def reset(self) -> None:
        super().reset()
        self._reset_lists()

    @property
    def has_four_wires(self) -> bool:
        return bool(self.state["four_wire"])

    @property
    def conversion_seconds(self) -> float:
        """How long one reading takes. Auto-zero triples that, as it also measures its zero and its reference."""
        state = self.state
        conversions = (3 if state["auto_zero"] else 1) * (state["filter_count"] if state["filter"] else 1)
        return float(conversions * state["nplc"] / self.mains)

    @property
    def limit(self) -> float:
        """The compliance that is in force. A fixed measuring range limits the source too, if it is the lower one."""
        compliance, fixed, auto = (self.state[f"{self.limited}.{key}"] for key in ("compliance", "range", "auto"))
        return float(compliance if auto else min(compliance, REACH * fixed))

    def _declare(self, key: str, node: str) -> None:
        """Declare the settings for sweeping this quantity, and for measuring and limiting it."""
        source, sense, level = f":SOURce:{node}", f"[:SENSe]:{node}[:DC]", Number(0.0, -MOST[key], MOST[key])
        compliance = Number(RESET_COMPLIANCE[key], _LEAST_LIMITS[key], MOST[key])
        for header, name in ((f"{source}:RANGe", f"{key}.source_range"), (f"{sense}:RANGe[:UPPer]", f"{key}.range")):
            self.command(header, query=partial(self._range_text, name))
        self.setting(f"{source}:MODE", f"{key}.mode", Choice("FIXed", "LIST", "SWEep"))
        self.setting(f"{source}:STARt", f"{key}.start", level)
        self.setting(f"{source}:STOP", f"{key}.stop", level)
        self.command(
            f":SOURce:LIST:{node}", lambda _, given: self.state.update({f"{key}.list": numbers_in(given, key)})
        )
        self.setting(f"{sense}:PROTection[:LEVel]", f"{key}.compliance", compliance, partial(self._fit_range, key))
        self.setting(f"{sense}:RANGe[:UPPer]", f"{key}.range", self.ranges[key], partial(self._fix_range, key))
        self.setting(f"{sense}:NPLCycles", "nplc", Number(1.0, 0.01, 10))  # one value serves all the functions
        self.command(f"{sense}:PROTection:TRIPped", query=lambda *_: self.tripped and key == self.limited)

    def _reset_lists(self) -> None:
        self.state.update({"measured": ["CURR"], "elements": _ALL_ELEMENTS, "VOLT.list": [0.0], "CURR.list": [0.0]})

    def _range_text(self, name: str, *_: object) -> float:
        return float(self._range_scale * self.state[name])

    def _fit_range(self, key: str, _channel: int, limit: float) -> None:
        present = self.state[f"{key}.range"]
        if limit < 1e-3 * present * (1 - 1e-9) and (self._limit_needs_range or not self.state[f"{key}.auto"]):
            raise ScpiError(822, "Too small for sense range")
        self.state[f"{key}.range"] = min(present, self.ranges[key].holding(limit))

    def _fix_range(self, key: str, _channel: int, full_scale: float) -> None:
        if full_scale > self.ranges[key].holding(self.state[f"{key}.compliance"]):
            raise ScpiError(824, "Cannot exceed compliance range")
        self.state[f"{key}.auto"] = False

    def _auto_zero(self, _channel: int, arguments: list[str]) -> None:
        if only(arguments).upper() == "ONCE":
            self.clock.sleep(2 * self.state["nplc"] / self.mains)
        else:
            self.state["auto_zero"] = Switch(True).parse(arguments[0])

    def _arm_count(self, _channel: int, arguments: list[str]) -> None:
        """Carry out :ARM:COUNt. An infinite count is stored as 0."""
        endless = only(arguments).upper() in ("INF", "INFINITE")
        self.state["arm_count"] = 0 if endless else Number(1, 1, _MOST_POINTS).parse(arguments[0])

    def _measure_one(self, _channel: int, concurrent: bool) -> None:
        if self.state["concurrent"] and not concurrent:
            self.state["measured"] = ["VOLT"]

    def _choose(self, _channel: int, arguments: list[str]) -> None:
        function = self.function_in(only(arguments))
        self.state["measured"] = sorted({function, *(self.state["measured"] if self.state["concurrent"] else ())})

    def _choose_elements(self, _channel: int, arguments: list[str]) -> None:
        chosen = set(map(_ELEMENTS.parse, arguments or [only(arguments)]))
        self.state["elements"] = [element for element in _ALL_ELEMENTS if element in chosen]

    def _configure_and_read(self, function: str) -> list[float] | bytes:
        """Answer :MEASure? for this function.

        Unlike :READ?, it resets the function's settings, the compliance among them, and switches the output on.
        """
        self.state.update(on=True, measured=[function], auto_zero=True, arm_count=1, trigger_count=1, trigger_delay=0.0)
        self.state.update(arm_source="IMM", trigger_source="IMM")
        self.state[f"{function}.compliance"] = RESET_COMPLIANCE[function]
        if self._measure_resets_range:
            self.state.update({f"{function}.auto": True, "nplc": 1.0})
        self.changed()
        return self._read()

    def _read(self, *_: object) -> list[float] | bytes:
        if self.state["on"] and {self.state["arm_source"], self.state["trigger_source"]} != {"IMM"}:
            raise ScpiError(-214, "Trigger deadlock")
        if not self.state["arm_count"]:
            raise ScpiError(830, "Invalid with INF ARM:COUNT")
        self._initiate()
        self.wait(self.busy_until)
        return self._fetch()

    def _initiate(self) -> None:
        """Take the readings at a fixed level, or start a sweep.

        Each point begins by setting its level, also where that is the fixed one.
        """
        state, key = self.state, self.state["function"]
        if not state["on"]:
            raise ScpiError(803, "Not permitted with OUTPUT off")
        delay = state["trigger_delay"] + state["delay"]
        if state[f"{key}.mode"] == "FIX" and state["arm_count"]:
            if state["stands_at"] is not None:
                state["stands_at"] = None
                self.changed()
            self._latest = [self.measure(delay) for _ in range(state["arm_count"] * state["trigger_count"])]
            if state["auto_off"]:
                state["on"] = False
                self.changed()
            return
        linear = np.linspace(state[f"{key}.start"], state[f"{key}.stop"], state["points"])
        levels = {"FIX": [state[f"{key}.level"]], "LIST": state[f"{key}.list"], "SWE": linear}[state[f"{key}.mode"]]
        one_pass, self._latest = np.resize(levels, state["trigger_count"]).tolist(), None
        self.start_sweep(one_pass, state["arm_count"] or math.inf, delay, ends_off=state["auto_off"])

    def _fetch(self) -> list[float] | bytes:
        if not (readings := self.swept() if self._latest is None else self._latest):
            raise ScpiError(-230, "Data corrupt or stale")
        numbers = [row[element] for row in map(self._elements, readings) for element in self.state["elements"]]
        return numbers if self.state["format"] == "ASC" else b"#0" + np.array(numbers, ">f4").tobytes()

    def _elements(self, reading: Reading) -> dict[str, float]:
        state = self.state
        shown = {self.limited: _NOT_MEASURED, state["function"]: reading.level}
        shown |= {key: v for key, v in (("VOLT", reading.volts), ("CURR", reading.amperes)) if key in state["measured"]}
        is_real = math.isclose(self.limit, state[f"{self.limited}.compliance"])
        status = bool(reading.in_compliance) * (_COMPLIANCE if is_real else _RANGE_COMPLIANCE)
        status += _FOUR_WIRES * state["four_wire"]
        return shown | {"RES": _NOT_MEASURED, "TIME": self.clock.now(), "STAT": float(status)}


@contextmanager
def emulate(emulation: Emulation, name: str, port: int = 0) -> Iterator[Mapping[str, Any]]:
    with serve(Keithley2400(emulation, name), emulation, port) as address:
        yield {"address": address, "backend": "@py"}


@contextmanager
def emulate_for_pymeasure(emulation: Emulation, name: str) -> Iterator[Mapping[str, Any]]:
    """Emulate a 2400 behind PyMeasure's `Keithley2400` class, and refuse any other class.

    A run file may be what names the class, so no other class is ever imported, and its `options` are dropped.
    """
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
    with emulate(emulation, name) as replaced:
        # Asking for errors also keeps the emulated clock from running ahead of the server's thread.
        yield {**replaced, "options": {}, "check_errors": True}
