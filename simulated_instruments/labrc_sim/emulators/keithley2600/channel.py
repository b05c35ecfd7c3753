"""One channel: the levels that its source will play, and the readings that go into its buffers."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from labrc_sim.emulators.circuit import Apertures, Line, Output, Reading
from labrc_sim.emulators.keithley2600.assumptions import RANGING_SECONDS, Model
from labrc_sim.emulators.keithley2600.buffers import NO_READING, Buffer, packed, unpacked
from labrc_sim.emulators.keithley2600.events import ARMED, SWEEPING, Events, Floats
from labrc_sim.emulators.keithley2600.sweep import SOURCE_SECONDS, Detector, read_alongside, run_passes
from labrc_sim.emulators.scpi.grammar import ScpiError

SOURCE_REACH, METER_REACH = 1.01, 1.02  # a range serves up to so many times its name
MAINS_HERTZ = 50.0
ASYNC, AUTOZERO_AUTO, SOURCE_HOLD = 2, 2, 1
_TURNAROUND = 50e-6  # s, after a reading
_AUTOMATIC_DELAY = 0.005  # s. It depends on the range
_AUTO_RANGED, _FOUR_WIRE, _COMPLIANCE = 0x04, 0x10, 0x40  # bits of a reading's status


class Channel:
    """One emulated channel of a 2600B.

    `levels[i]` is the set value from `times[i]` on, and `plans` counts how often they were worked out.

    end:     when its sweep ends.
    held:    whether an abort has left it at a level that a new setting does not change.
    targets: where its readings go, as the letter of each quantity and the name of its buffer.
    """

    def __init__(self, line: Line, values: dict[str, Any], model: Model, assumed: Collection[str]) -> None:
        self.line, self.name, self._values, self._model, self._assumed = line, f"smu{line[1]}", values, model, assumed
        self.times, self.levels, self.plans = np.zeros(1), np.zeros(1), 0
        self.buffers = {name: Buffer(name, values) for name in (f"{self.name}.nvbuffer{n}" for n in (1, 2))}
        self.meter, self.stored, self.targets = Apertures(line), 0, list[tuple[str, str]]()
        self.end, self.overrun_at, self.is_sweeping, self.held = -math.inf, math.inf, False, False
        self._began: float | None = None  # of a sweep that further events can still act on
        self._is_armed = self.has_open_sense = False

    def __getitem__(self, key: str) -> Any:
        return self._values[f"{self.name}.{key}"]

    def __setitem__(self, key: str, value: Any) -> None:
        self._values[f"{self.name}.{key}"] = value

    @property
    def forced(self) -> str:
        return "v" if self["source.func"] else "i"

    @property
    def limited(self) -> str:
        return "i" if self["source.func"] else "v"

    @property
    def base(self) -> float:
        return float(self[f"source.level{self.forced}"])

    @property
    def is_blind(self) -> bool:
        """Whether it senses its voltage through a lead that is open."""
        return bool(self["sense"] and self.has_open_sense)

    def range_for(self, quantity: str, value: float) -> float:
        steps = self._model.ranges[quantity]
        if abs(value) > steps[-1] * SOURCE_REACH:
            raise ScpiError(1101, "Parameter too big")
        return next((step for step in steps if abs(value) <= step * (1 + 1e-9)), steps[-1])

    def output(self) -> Output:
        """All that this channel's source will do if no further command comes."""
        limit = self[f"source.limit{self.limited}"]
        if self.is_sweeping:
            limit = self[f"trigger.source.limit{self.limited}"] or limit
        output = Output(self.times, self.levels, float(limit), self.forced == "i", bool(self["source.output"]))
        if self.is_blind and self.forced == "v":
            output.levels = np.sign(self.levels) * SOURCE_REACH * self["source.rangev"]
        elif self.is_blind:
            output.compliance = SOURCE_REACH * self._model.ranges["v"][-1]
        return output

    def stand_at(self, now: float, level: float | None = None) -> None:
        """Go to this level, or stay at the present one."""
        level = float(self.levels[self.times[1:].searchsorted(now, "right")]) if level is None else level
        if len(self.levels) > 1 or self.levels[0] != level:
            self.times, self.levels, self.plans = np.array([now]), np.array([level]), self.plans + 1

    def check_level(self, peak: float) -> None:
        forced = self.forced
        if not self[f"source.autorange{forced}"] and peak > self[f"source.range{forced}"] * SOURCE_REACH:
            raise ScpiError(5005, "Value too big for range")

    def check_power(self) -> None:
        sizes = {self.forced: self[f"source.range{self.forced}"], self.limited: self[f"source.limit{self.limited}"]}
        volts, amperes = self._model.corner
        if not self[f"source.autorange{self.forced}"] and sizes["v"] > volts and sizes["i"] > amperes:
            raise ScpiError(5007, "Operation would exceed safe operating area of the instrument")

    def reading_times(self, quantities: Collection[str]) -> tuple[float, float, float]:
        """How long after its trigger a reading begins, how long it integrates, and how long the whole action takes."""
        aperture, delay = self["measure.nplc"] / MAINS_HERTZ, self["measure.delay"]
        wait = _AUTOMATIC_DELAY if delay < 0 else delay
        wait += 2 * aperture * (self["measure.autozero"] == AUTOZERO_AUTO)
        wait += RANGING_SECONDS * (self._ranges_itself(quantities) and "ranging_delays_readings" in self._assumed)
        aperture *= self["measure.filter.count"] if self["measure.filter.enable"] else 1
        return wait, aperture, wait + aperture + _TURNAROUND

    def expect(self, targets: list[tuple[str, str]], buffers: Mapping[str, Buffer]) -> None:
        """Begin a new series of readings."""
        self.meter, self.stored, self.targets, self.plans = Apertures(self.line), 0, targets, self.plans + 1
        for _, name in targets:
            if name and not buffers[name].setting("appendmode"):
                buffers[name].clear(keeps_cache=True)

    def initiate(self, now: float, events: Events, buffers: Mapping[str, Buffer]) -> None:
        """Check the settings of the sweep, and start it. It then waits in the arm layer."""
        quantity, levels = self["trigger.source.list"]
        targets = [(letter, name) for letter, name in self["trigger.measure.targets"]]
        action, measured = self["trigger.measure.action"], [letter for letter, _ in targets]
        if self["trigger.source.action"]:
            if quantity != self.forced:
                raise ScpiError(5059, "Source action is enabled, but no sweep of the source function is configured")
            self.check_level(max(map(abs, levels)))
        if action and not targets:
            raise ScpiError(5060, "Measure action is enabled, but no measurement is configured")
        if action == ASYNC and (self._ranges_itself(measured) or self["measure.autozero"] == AUTOZERO_AUTO):
            raise ScpiError(-221, "Asynchronous measurements need autorange and autozero off")
        if action and self["measure.count"] != 1:
            raise ScpiError(-221, "The emulator takes one reading for each measure action")
        self.expect(targets if action else [], buffers)
        self.stand_at(now, self.base)
        self._began, self._is_armed, self.is_sweeping, self.held = now, False, True, False
        self.end = self.overrun_at = math.inf
        events.emit(SWEEPING[self.line[1]], np.array([now]))

    def arm(self, events: Events) -> bool:
        """Leave the arm layer if its event has come or is planned. True only if this call made it leave."""
        if self._began is None or self._is_armed:
            return False
        stimulus = self["trigger.arm.stimulus"]
        times = events.times(stimulus, self._began)[:1] if stimulus else np.array([self._began])
        if len(times):
            self._is_armed = True
            events.emit(ARMED[self.line[1]], times)
        return self._is_armed

    def plan(self, now: float, events: Events) -> None:
        """Work the sweep out anew from its start, with all the events that are known by now."""
        if (began := self._began) is None or not self._is_armed:
            return
        armed, action = float(events.times(ARMED[self.line[1]], began)[0]), self["trigger.measure.action"]
        source, measure, endpulse = (
            events.times(stimulus, began) if (stimulus := self[f"trigger.{name}.stimulus"]) else None
            for name in ("source", "measure", "endpulse")
        )
        wait, aperture, whole = self.reading_times([letter for letter, _ in self.targets])
        source = None if source is None else np.maximum(source, armed)
        detectors = [Detector(source), Detector(None if action == ASYNC else measure), Detector(endpulse)]
        seconds = [SOURCE_SECONDS + max(self["source.delay"], 0.0), whole * (action == 1), 0.0]
        passes = run_passes(armed, int(self["trigger.count"]), detectors, seconds)
        if action == ASYNC:
            read_alongside(passes, armed, measure, whole)
        if action:
            self.meter.expect(passes.readings + wait, passes.readings + wait + aperture)
        self.end, self.overrun_at = passes.end, passes.overrun_at
        if self["trigger.source.action"]:
            self._plan_levels(now, passes.sources, passes.pulse_ends)

    def abort(self, now: float) -> None:
        if self.is_sweeping:
            self.held = "abort_holds_sweep_level" in self._assumed
            self.stand_at(now, None if self.held else self.base)
            done = self.meter.done(now)
            self.meter.expect(self.meter.starts[:done], self.meter.ends[:done])
            self.end, self.is_sweeping, self._began, self.plans = now, False, None, self.plans + 1
            if self.overrun_at > now:
                self.overrun_at = math.inf

    def catch_up(self, now: float, buffers: Mapping[str, Buffer]) -> bool:
        """Store the readings that are complete, and end a sweep that is over. True if there was any of that."""
        first, self.stored = self.stored, self.meter.done(now)
        if self.stored > first:
            for letter, name in self.targets:
                if name:
                    buffers[name].add(self.rows(letter, first, self.stored))
        if ends := self.is_sweeping and self.end <= now:
            self.is_sweeping, self._began = False, None
            if "sweep_level_is_no_setting" not in self._assumed:
                self[f"source.level{self.forced}"] = float(self.levels[-1])
        return ends or self.stored > first

    def rows(self, quantity: str, first: int, last: int) -> Floats:
        """These readings of "v", "i" or "r", as a buffer holds them."""
        true = self.meter.means(first, last)
        if self.is_blind:
            true = true._replace(volts=0 * true.volts, in_compliance=true.in_compliance & (self.forced == "v"))
        values = self._digitised(quantity, true)
        status = _COMPLIANCE * true.in_compliance + _FOUR_WIRE * (self["sense"] == 1)
        status = status + _AUTO_RANGED * self._ranges_itself(quantity)
        return np.column_stack([values, self.meter.starts[first:last], status, true.level])

    def sweep_as_table(self) -> dict[str, Any]:
        """The times and the targets of the readings as JSON values, to be stored on disk. `restore` reads them back."""
        return {"starts": packed(self.meter.starts), "ends": packed(self.meter.ends), "targets": self.targets}

    def as_table(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("end", "overrun_at", "is_sweeping", "held", "stored")}

    def restore(self, state: Mapping[str, Any], sweep: Mapping[str, Any], left: Output) -> None:
        vars(self).update(state)
        self.times, self.levels = left.times, left.levels
        if sweep:
            self.meter.expect(unpacked(sweep["starts"]), unpacked(sweep["ends"]))
            self.targets = [(letter, name) for letter, name in sweep["targets"]]

    def _plan_levels(self, now: float, times: Floats, pulse_ends: Floats) -> None:
        levels = np.resize(np.array(self["trigger.source.list"][1], float), len(times))  # a short list starts over
        if self["trigger.endpulse.action"] != SOURCE_HOLD:
            order = np.argsort(np.append(2 * np.arange(len(times)), 2 * np.arange(len(pulse_ends)) + 1))
            times, levels = np.append(times, pulse_ends)[order], np.append(levels, [self.base] * len(pulse_ends))[order]
        if self["trigger.endsweep.action"] != SOURCE_HOLD and self.end < math.inf:
            times, levels = np.append(times, self.end), np.append(levels, self.base)
        self.stand_at(now)
        times, levels = np.append(now, times[times >= now]), np.append(self.levels, levels[times >= now])
        is_new = np.append(True, levels[1:] != levels[:-1])
        self.times, self.levels, self.plans = times[is_new], levels[is_new], self.plans + 1

    def _ranges_itself(self, quantities: Collection[str]) -> bool:
        return bool(self[f"measure.autorange{self.limited}"]) and any(each != self.forced for each in quantities)

    def _digitised(self, quantity: str, true: Reading) -> Floats:
        """The readings of a quantity, rounded to a millionth of the range.

        The quantity that it sources is measured on the source's range.
        """
        if quantity == "r":
            volts, amperes = self._digitised("v", true), self._digitised("i", true)
            is_known = (amperes != 0) & (np.maximum(np.abs(volts), np.abs(amperes)) < NO_READING)
            return np.where(is_known, volts / np.where(is_known, amperes, 1.0), NO_READING)
        values, steps = true.volts if quantity == "v" else true.amperes, np.array(self._model.ranges[quantity])
        side = "source" if quantity == self.forced else "measure"
        if self[f"{side}.autorange{quantity}"]:
            wanted = np.maximum(np.abs(values), self[f"{side}.lowrange{quantity}"])
            full = steps[np.minimum(np.searchsorted(steps * METER_REACH, wanted), len(steps) - 1)]
        else:
            full = self[f"{side}.range{quantity}"]
        overflow = NO_READING if "overflow_has_no_sign" in self._assumed else np.copysign(NO_READING, values)
        return np.where(np.abs(values) <= full * METER_REACH, np.rint(values / full * 1e6) * full / 1e6, overflow)
