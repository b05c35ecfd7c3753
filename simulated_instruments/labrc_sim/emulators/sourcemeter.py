"""What the emulated Keithley 2400 and 2450 share: one source with its meter on the circuit, and sweeps of its level."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from labrc.hardware import Emulation
from labrc_sim.emulators import has_bare_resistor
from labrc_sim.emulators.circuit import Apertures, Reading, circuit_of
from labrc_sim.emulators.scpi.grammar import Choice, Kind, Number, Range, ScpiError, Switch, Text, only
from labrc_sim.emulators.scpi.instrument import ScpiInstrument

NODES = {"VOLT": "VOLTage", "CURR": "CURRent"}
MOST = {"VOLT": 210.0, "CURR": 1.05}
RESET_COMPLIANCE = {"VOLT": 21.0, "CURR": 105e-6}
OFF_STATES = Choice("NORMal", "HIMPedance", "ZERO", "GUARd")
REACH = 1.05
_FUNCTIONS = Choice("CURRent", "VOLTage", "RESistance")
_RANGING_SECONDS = 0.04
_POINT_SECONDS = 0.001  # that each point of a sweep takes beside its delay and its conversions
_ENDLESS_POINTS = 5000  # that are played of a sweep with no end


class SourceMeter(ScpiInstrument):
    """The base of the emulated Keithley 2400 and 2450.

    A subclass declares its own commands in `declare`. The sample is on the panel that the bench file names.

    state:      its settings. "CURR.compliance" limits the current, and "CURR.range" is the one that measures it.
                "stands_at" is a level that a sweep has left, and that the setting of the level does not show.
    sweep_ends: the bench time at which the running sweep ends, or None.
    """

    ranges: ClassVar[Mapping[str, Range]]

    def __init__(self, emulation: Emulation, name: str) -> None:
        super().__init__(emulation.clock)
        settings = emulation.file.settings[name]
        self.circuit, self.memory, self.line = circuit_of(emulation), emulation.memory(name), (name, "")
        self.mains: float = getattr(settings, "line_frequency", 50.0)
        self.state, self.tripped = self.values[1], False
        self.sweep_ends: float | None = None
        self._panel = getattr(settings, "panel", "")[:4].upper()
        self._points = Apertures(self.line)
        self._sweep_keeps_level = emulation.assumes(
            "sweep_keeps_level",
            "A 2400 or 2450 stays at the last point of a sweep that has ended or was aborted, and the query for its "
            "level does not show that.",
        )
        self._function_switches_off = emulation.assumes(
            "function_switches_off", "A 2400 or 2450 switches its output off when it is made the other kind of source."
        )
        # Behind the generic driver, whose bench file has no key for this time, a change of range is taken to be quick.
        self._ranging_is_slow = hasattr(settings, "ranging") and emulation.assumes(
            "ranging_is_slow", "On a 2400 or 2450, a reading that changes its automatic range takes 40 ms longer."
        )
        self._runs_away = emulation.assumes(
            "open_sense_runs_away",
            "With four wires and an open sense lead, a 2400 or 2450 sees 0 V: a voltage source goes to the end of its "
            "range, and a current source has no voltage limit.",
        )
        self._emulation, self._sense_is_open = emulation, self._runs_away and has_bare_resistor(emulation, name)
        emulation.offer("open_sense")
        self.declare(emulation)
        self._declare_shared()
        self.state["stands_at"] = None
        self.state.update(self.memory.read())
        self._told = self._source  # what the circuit knows of the source
        self.circuit.attach(name, single_channel=True)

    def declare(self, emulation: Emulation) -> None:
        raise NotImplementedError

    @property
    def conversion_seconds(self) -> float:
        raise NotImplementedError

    @property
    def has_four_wires(self) -> bool:
        raise NotImplementedError

    @property
    def limited(self) -> str:
        """The quantity that is not forced."""
        return "CURR" if self.state["function"] == "VOLT" else "VOLT"

    @property
    def limit(self) -> float:
        return float(self.state[f"{self.limited}.compliance"])

    def changed(self) -> None:
        self.memory.try_write(self.state)
        if self.sweep_ends is None and self._told != self._source:
            self._told = level, limit, forces_current, on = self._source
            self.circuit.program(self.line, [level], compliance=limit, forces_current=forces_current, on=on)

    def catch_up(self) -> None:
        if self.sweep_ends is not None and self.sweep_ends <= self.clock.now():
            self.end_sweep()
        if self._emulation.strikes("open_sense") and self._runs_away:
            self._sense_is_open = True
            self.changed()

    def busy_until(self) -> float:
        return -math.inf if self.sweep_ends is None else self.sweep_ends

    def reset(self) -> None:
        self.end_sweep()
        super().reset()
        self.state["stands_at"] = None

    def rewiring(self, pattern: str, key: str, kind: Kind) -> None:
        """Declare a setting whose change switches the output off."""
        self.setting(pattern, key, kind, partial(self._off_if_new, key))

    def function_in(self, argument: str) -> str:
        return _FUNCTIONS.parse(Text().parse(argument).upper().removesuffix(":DC"))

    def measure(self, delay: float) -> Reading:
        """Take one reading, on the range that suits it if that is automatic."""
        self.clock.sleep(delay + self.conversion_seconds)
        reading, key = self._now(), self.limited
        if self.state[f"{key}.auto"]:
            size = max(abs(reading.amperes if key == "CURR" else reading.volts), self.state[f"{key}.floor"])
            if (suitable := self.ranges[key].holding(size)) != self.state[f"{key}.range"]:
                self.state[f"{key}.range"] = suitable
                self.clock.sleep(_RANGING_SECONDS * self._ranging_is_slow)
        self.tripped = bool(reading.in_compliance)
        return reading

    def start_sweep(self, levels: Sequence[float], passes: float, delay: float, *, ends_off: bool = False) -> None:
        """Play these levels in the background, with a reading at the end of each."""
        played = np.resize(levels, _ENDLESS_POINTS if passes == math.inf else len(levels) * int(passes)).tolist()
        step, (_, limit, forces_current, on) = delay + self.conversion_seconds + _POINT_SECONDS, self._source
        after = played[-1] if self._sweep_keeps_level or passes == math.inf else self._setting
        begins = self.circuit.program(
            self.line, [*played, after], [step] * len(played), compliance=limit, forces_current=forces_current, on=on
        )
        self._points = Apertures(self.line)
        self._points.expect(begins[1:] - self.conversion_seconds, begins[1:])
        self.circuit.listen(self.line, self._points)
        self.sweep_ends = math.inf if passes == math.inf else float(begins[-1])
        if ends_off:
            self.circuit.output(self.line).off_at = self.sweep_ends

    def end_sweep(self) -> None:
        if self.sweep_ends is None:
            return
        self.sweep_ends, was_on = None, self._source[3]
        self.circuit.hold(self.line)
        self.circuit.listen(self.line, None)
        output, level = self.circuit.output(self.line), self.circuit.level(self.line)
        output.off_at = math.inf
        self.state["on"] &= output.on or not was_on
        self.state["stands_at"] = level if self._sweep_keeps_level and output.on else None
        self._told = level, self.limit, output.forces_current, output.on
        self.changed()

    def swept(self) -> list[Reading]:
        """The readings of the latest sweep, so far."""
        columns = self._points.means(0, self._points.done(self.circuit.catch_up()))
        return [Reading(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]

    @property
    def _setting(self) -> float:
        return float(self.state[f"{self.state['function']}.level"])

    @property
    def _is_wired(self) -> bool:
        return self._panel in ("", self.state["terminals"])

    @property
    def _source(self) -> tuple[float, float, bool, bool]:
        level = self._setting if self.state["stands_at"] is None else self.state["stands_at"]
        limit, forces_current = self.limit, self.state["function"] == "CURR"
        if self._senses_open_lead and forces_current:
            limit = MOST["VOLT"]
        elif self._senses_open_lead:
            level = float(np.sign(level)) * REACH * self.state["VOLT.source_range"]
        return level, limit, forces_current, self.state["on"] and self._is_wired

    @property
    def _senses_open_lead(self) -> bool:
        return self._sense_is_open and self.has_four_wires

    def _now(self) -> Reading:
        if self._is_wired or not self.state["on"]:
            reading = self.circuit.measure([self.line])[0]
            return reading._replace(volts=0.0) if self._senses_open_lead else reading
        if self.state["function"] == "VOLT":  # nothing is connected to this panel
            return Reading(self._setting, 0.0, self._setting, False)
        return Reading(float(np.sign(self._setting)) * self.limit, 0.0, self._setting, self._setting != 0)

    def _declare_shared(self) -> None:
        for key, node in NODES.items():
            source, sense, ranges = f":SOURce:{node}", f"[:SENSe]:{node}[:DC]", self.ranges[key]
            level = Number(0.0, -MOST[key], MOST[key])
            self.setting(f"{source}[:LEVel][:IMMediate][:AMPLitude]", f"{key}.level", level, partial(self._move, key))
            self.setting(f"{source}:RANGe", f"{key}.source_range", ranges, partial(self._fix_source_range, key))
            self.setting(f"{source}:RANGe:AUTO", f"{key}.source_auto", Switch(True))
            self.setting(f"{sense}:RANGe:AUTO", f"{key}.auto", Switch(True))
            self.setting(f"{sense}:RANGe:AUTO:LLIMit", f"{key}.floor", Range(ranges.steps[0], ranges.steps))
        self.setting(":OUTPut[:STATe]", "on", Switch(False), self._switch)
        self.setting(":SOURce:FUNCtion[:MODE]", "function", Choice("VOLTage", "CURRent"), self._choose_source)
        self.rewiring(":ROUTe:TERMinals", "terminals", Choice("FRONt", "REAR"))
        self.command(":ABORt", lambda *_: self.end_sweep())
        self.command(":SYSTem:LFRequency", query=lambda *_: round(self.mains))
        self.command(":STATus:PRESet", lambda *_: None)

    def _move(self, key: str, _channel: int, level: float) -> None:
        if self.state[f"{key}.source_auto"]:
            self.state[f"{key}.source_range"] = self.ranges[key].holding(level)
        elif abs(level) > REACH * self.state[f"{key}.source_range"]:
            raise ScpiError(-222)
        if key == self.state["function"]:
            self.state["stands_at"] = None

    def _fix_source_range(self, key: str, _channel: int, full_scale: float) -> None:
        if abs(self.state[f"{key}.level"]) > REACH * full_scale:
            raise ScpiError(-221)
        self.state[f"{key}.source_auto"] = False

    def _switch(self, _channel: int, on: bool) -> None:
        if on != self.state["on"]:
            self.state["stands_at"] = None

    def _choose_source(self, _channel: int, function: str) -> None:
        if function != self.state["function"]:
            self.state.update(stands_at=None, on=self.state["on"] and not self._function_switches_off)

    def _off_if_new(self, key: str, _channel: int, value: Any) -> None:
        self.state["on"] &= value == self.state[key]


def numbers_in(arguments: list[str], key: str) -> list[float]:
    """Parse a command's arguments as a list of source levels of the quantity `key`."""
    return [Number(0.0, -MOST[key], MOST[key]).parse(text) for text in arguments or [only(arguments)]]
