"""The channels of a 2600B that terminals are wired to: setting them up, sweeping, and bringing them to a level."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from labrc import InstrumentError, Schedule
from labrc.common import Clock
from labrc.shot import Levels
from labrc_drivers.keithley2600 import settings as tsp
from labrc_drivers.keithley2600.model import TspModel, TspWire
from labrc_drivers.keithley2600.settings import OFF, ON, Settings, level_name, limit_name, on_channel
from labrc_drivers.keithley2600.sweeps import MOST_READINGS, Sweep
from labrc_drivers.smu import Outputs, Readings, Stretch, Wire
from labrc_drivers.smu.arrival import astray_error, find_astray

if TYPE_CHECKING:
    from labrc_drivers.keithley2600.smu import Keithley2600B

_TIMER_OVERRUNS, _OWN_TIMERS = "status.operation.instrument.trigger_timer.trigger_overrun.condition", 0b1110
CONDITION, _MOST_POLLS = "status.operation.instrument.{}.condition", 50
SWEEPING, _OVERRUN = 1 << 3, 1 << 10  # bits of a channel's operation status
_TOO_HOT, _COMPLIANCE = 0x02, 0x40  # bits of a reading's status
OVERFLOW = 1e30  # it reads 9.91e37
# It keeps the reference readings of so many integration times. A shot begins with fresh ones if they are so old.
_REFERENCES, _REFERENCE_SECONDS = 10, 600.0
_LEVEL_CYCLES = 0.1  # for measuring where an output is


class TspOutputs(Outputs["Keithley2600B"]):
    """The commands that set up and drive the wired channels of a 2600B.

    It never sends `reset()`, which would switch a held output off. Each setting is stated and read back instead.

    An output stays at the last value of its sweep, and its level setting is then made the same.
    """

    wires: Sequence[TspWire]  # type: ignore[assignment]

    def __init__(self, wires: Iterable[TspWire], model: TspModel, hertz: float, clock: Clock) -> None:
        super().__init__(wires)
        self._model, self._hertz, self._clock = model, hertz, clock
        self._events: dict[str, float] = {}  # the numbers of the trigger objects' events, once they have been asked for
        self._sent: Settings = {}
        self._tables: dict[str, tuple[float, ...]] = {}
        self._zeroed: dict[float, float] = {}  # when the references were read, by the integration time
        self._track: Schedule | None = None  # that was loaded last
        self._count: int | None = None  # of the readings in every buffer, if `is_playing` has just asked

    def take_over(self, smu: Keithley2600B) -> None:
        self._stop(smu)
        for wire in self.wires:
            self._set_up(smu, wire)
        self.abort(smu, rest := self.levels_at({}))
        for wire in self.wires:
            settings = tsp.fixed_settings(wire) | {f"{wire.smu}.source.output": ON}
            self._set(smu, settings, before=[f"{wire.smu}.nvbuffer1.clear()"])
            if (capacity := smu.get(f"{wire.smu}.nvbuffer1.capacity")[0]) < MOST_READINGS:
                raise InstrumentError(f"The 2600B's buffer holds only {capacity:g} readings. Restart the instrument.")
        self.confirm_levels(smu, rest)

    def abort(self, smu: Keithley2600B, levels: Levels) -> None:
        """Stop every sweep, and take the outputs to these levels.

        Keithley does not say where an abort leaves an output, so a sweep of one point takes it to its level.
        """
        live = self._stop(smu)
        settings = {name: value for wire in live for name, value in on_channel(wire, tsp.ONE_POINT).items()}
        lists = (f"{w.smu}.trigger.source.list{w.forced_letter}({tsp.listed([levels[w.name]])})" for w in live)
        starts = (f"{wire.smu}.trigger.initiate()" for wire in live)
        self._set(smu, self._level_settings(levels) | settings, after=[*lists, *starts])
        # It is polled, since `waitcomplete()` would block the instrument for good if the sweep did not end.
        for wire in live:
            conditions = (int(smu.get(CONDITION.format(wire.smu))[0]) for _ in range(_MOST_POLLS))
            if all(condition & SWEEPING for condition in conditions):
                smu.apply(f"{wire.smu}.abort()")

    def confirm_levels(self, smu: Keithley2600B, levels: Levels) -> None:
        def measure(wire: Wire) -> tuple[float, float]:
            volts, amperes, limited = self._measure(smu, self._own(wire))
            return (volts, amperes * limited) if wire.forced == "VOLT" else (amperes, volts * limited)

        if astray := find_astray(self.wires, self._live(smu), levels, measure):
            self._set(smu, {f"{self._own(wire).smu}.source.output": OFF for wire, _ in astray})
            raise astray_error("2600B", astray, from_rest=levels == self.levels_at({}))
        self.levels = levels

    def follow(self, smu: Keithley2600B, levels: Levels) -> None:
        self._set(smu, self._level_settings(levels))

    def restore_limits(self, smu: Keithley2600B) -> None:
        if self.lowered and self.levels:
            limits = {limit_name(wire): wire.compliance for wire in self.wires}
            self._set(smu, self._level_settings(self.levels) | limits)
            self.lowered.clear()

    def switch_off(self, smu: Keithley2600B) -> None:
        """Switch off the outputs that rest at 0. One that rests elsewhere stays on.

        In the off mode ZERO either kind of source holds 0 V, with its relay closed.
        """
        self._set(smu, {f"{wire.smu}.source.output": OFF for wire in self.wires if wire.terminal.rest == 0})

    def forget(self) -> None:
        self._sent.clear()
        self._tables.clear()
        self._count = None

    def load(self, smu: Keithley2600B, track: Schedule, stretch: Stretch) -> None:
        """Send what differs from the last sweep, and read it back."""
        sweep: Sweep = stretch.details
        cycles = float(np.clip(tsp.integration_of(track, self._hertz) * self._hertz, *tsp.CYCLES))
        limits = dict(zip(track.driven, stretch.limits, strict=True))
        ranges = {wire.name: wire.sense_range(track.sense[wire.name], limits[wire.name]) for wire in self.wires}
        sweeping = tsp.sweep_settings(stretch, self._events, auto_range=not all(ranges.values()))
        settings = self._level_settings(dict(zip(track.driven, stretch.before.tolist(), strict=True)))
        tables, after = {"labrc_steps": sweep.steps, "labrc_intervals": sweep.intervals}, []
        for wire in self.wires:
            settings[limit_name(wire)] = limits[wire.name]
            settings |= self._meter_settings(wire, ranges[wire.name], cycles) | on_channel(wire, sweeping)
            tables[f"labrc_{wire.smu}"] = sweep.levels[track.driven.index(wire.name)]
            after.append(f"{wire.smu}.trigger.source.list{wire.forced_letter}(labrc_{wire.smu})")
            after.append(f"{wire.smu}.trigger.measure.{wire.sensed_letter}({wire.smu}.nvbuffer1)")
        # Each is given anew, which takes the timer back to the start of its list.
        after += [f"{tsp.STEPS}.delaylist = labrc_steps"] * bool(sweep.steps)
        after += [f"{tsp.NEXT_READS}.delaylist = labrc_intervals"] * bool(sweep.intervals)
        if track is not self._track:  # only between shots, where it can lengthen no step
            self._track, after = track, after + self._zeroing_statements(cycles)
        lowered = {wire.name for wire in self.wires if limits[wire.name] != wire.compliance}
        self.lowered |= lowered
        clears = [f"{wire.smu}.nvbuffer1.clear()" for wire in self.wires]
        self._set(smu, settings | tsp.timer_settings(stretch, self._events), clears, after, tables)
        self.lowered = lowered

    def start(self, smu: Keithley2600B) -> None:
        for wire in self.wires:  # a sweep may change these
            self._sent.pop(level_name(wire), None)
        self._count = None
        smu.apply_at_once(*(f"{wire.smu}.trigger.initiate()" for wire in self.wires), f"{tsp.START}.assert()")

    def is_playing(self, smu: Keithley2600B) -> bool:
        """Whether a channel is still sweeping. It raises as soon as anything has gone wrong.

        The count of readings is asked last, so after the end of the sweep it is the whole count.
        """
        names = CONDITION, "{}.source.output", "{}.nvbuffer1.n"
        errors, timers, *rest = smu.get(
            "errorqueue.count", _TIMER_OVERRUNS, *(name.format(wire.smu) for name in names for wire in self.wires)
        )
        conditions, are_on, counts = np.array(rest, int).reshape(len(names), -1)
        for wire, is_on in zip(self.wires, are_on, strict=True):
            if not is_on:
                raise InstrumentError(
                    f"The 2600B's output for {wire.name!r} has been switched off, by its protection, its interlock or "
                    "its front panel. Check the instrument's display and the sample."
                )
        if errors:
            raise InstrumentError(f"The 2600B reported {smu.take_errors()} during a sweep. Check its display.")
        if int(timers) & _OWN_TIMERS or (conditions & _OVERRUN).any():
            raise InstrumentError(
                "The 2600B could not keep up with its timers, so the shot is void. Lengthen the steps, or raise "
                "`spare` or `ranging` in the bench file."
            )
        self._count = int(counts.min())
        return bool((conditions & SWEEPING).any())

    def check(self, smu: Keithley2600B) -> None:
        """Do nothing, since `is_playing` has just looked for errors and for outputs that are off."""

    def readings(self, smu: Keithley2600B, first: int) -> Readings:
        count, self._count = self._count, None
        if count is None:
            count = int(min(smu.get(*(f"{wire.smu}.nvbuffer1.n" for wire in self.wires))))
        names = "readings", "statuses", "sourcevalues"
        columns = [f"{wire.smu}.nvbuffer1.{name}" for name in names for wire in self.wires]
        table = smu.read_buffers(first, count, [f"{self.wires[0].smu}.nvbuffer1.timestamps", *columns])
        values, statuses, levels = np.hsplit(table[:, 1:], len(names))
        bits, overflows = np.where(statuses < OVERFLOW, statuses, 0).astype(int), np.abs(values) > OVERFLOW
        values = np.where(overflows, np.where((values < 0) | (levels < 0), -np.inf, np.inf), values)
        hot = [repr(wire.name) for wire, own in zip(self.wires, bits.T, strict=True) if (own & _TOO_HOT).any()]
        fault = f"overheating on {' and '.join(hot)}" if hot else ""
        return Readings(table[:, 0], values, overflows | (bits & _TOO_HOT != 0), bits & _COMPLIANCE != 0, fault)

    def spot(self, smu: Keithley2600B, wire: Wire, level: float, limit: float, four_wire: bool) -> tuple[float, float]:
        own = self._own(wire)
        self.lowered.add(wire.name)
        self._set(smu, {level_name(own): 0.0, limit_name(own): limit, f"{own.smu}.sense": int(four_wire)})
        try:
            self._set(smu, {level_name(own): level})
            volts, amperes, _ = self._measure(smu, own)
            return volts, amperes
        finally:
            self._set(smu, {level_name(own): 0.0, f"{own.smu}.sense": OFF})

    def use_four_wires(self, smu: Keithley2600B, wire: Wire, on: bool) -> None:
        self._set(smu, {f"{self._own(wire).smu}.sense": int(on)})

    def _zeroing_statements(self, cycles: float) -> list[str]:
        """The statements that read the references for this integration time, or none if those are recent.

        Auto-zero is off, since it would delay some readings. So the references are read beforehand.
        """
        if self._clock.now() - self._zeroed.get(cycles, -math.inf) < _REFERENCE_SECONDS:
            return []
        if len(self._zeroed) >= _REFERENCES:
            self._zeroed.clear()
        self._zeroed[cycles] = self._clock.now()
        return [f"{wire.smu}.measure.autozero = {tsp.AUTOZERO_ONCE}" for wire in self.wires]

    def _stop(self, smu: Keithley2600B) -> list[TspWire]:
        """Stop every sweep and the timers, which an abort may leave running. Gives the wires whose output is on."""
        self.forget()
        self._zeroed.clear()  # a lost link may have swallowed the command that was to read them
        if not self._events:
            smu.silence()
            self._set(smu, tsp.FORMAT)
            objects = tsp.START, tsp.EDGES, tsp.READS, *tsp.TIMERS
            self._events = dict(zip(objects, smu.get(*(f"{each}.EVENT_ID" for each in objects)), strict=True))
        aborts = (f"smu{channel}.abort()" for channel in self._model.channels)
        smu.write(
            " ".join(
                [*aborts, *(f"{each}.reset()" for each in (*tsp.TIMERS, tsp.EDGES, tsp.READS)), "errorqueue.clear()"]
            )
        )
        return self._live(smu)

    def _live(self, smu: Keithley2600B) -> list[TspWire]:
        are_on = smu.get(*(f"{wire.smu}.source.output" for wire in self.wires))
        return [wire for wire, is_on in zip(self.wires, are_on, strict=True) if is_on]

    def _set_up(self, smu: Keithley2600B, wire: TspWire) -> None:
        """Give a channel its off mode, its kind of source, its source range and a safe compliance.

        What it sources, and on which range, only change with the output off, since a change can overshoot.
        """
        output, wanted = f"{wire.smu}.source.output", tsp.source_settings(wire)
        is_on, limit, *found = smu.get(output, limit_name(wire), *wanted)
        self._set(smu, on_channel(wire, {"source.offmode": tsp.OFF_MODE_ZERO}))
        if is_on and np.allclose(found, list(wanted.values()), rtol=1e-5, atol=0):
            # It may be away from rest, so it keeps a lower compliance until it is back.
            self.lowered.add(wire.name)
            self._set(smu, {limit_name(wire): wire.compliance} if limit > wire.compliance else {})
        else:
            zero = on_channel(wire, {"source.levelv": 0.0, "source.leveli": 0.0})
            self._set(smu, {output: OFF} | zero | {limit_name(wire): wire.compliance} | wanted)

    def _measure(self, smu: Keithley2600B, wire: TspWire) -> list[float]:
        """The volts and amperes that are really there, and 1 if the source is in compliance."""
        meters = [self._meter_settings(each, 0.0, _LEVEL_CYCLES) for each in self.wires]
        self._set(smu, dict(ChainMap(*meters)), after=self._zeroing_statements(_LEVEL_CYCLES))
        return smu.get(*(f"{wire.smu}.{name}" for name in ("measure.v()", "measure.i()", "source.compliance")))

    def _meter_settings(self, wire: TspWire, fixed_range: float, cycles: float) -> Settings:
        if not fixed_range:  # ranging will change it
            self._sent.pop(f"{wire.smu}.measure.range{wire.sensed_letter}", None)
        return tsp.meter_settings(wire, fixed_range, cycles)

    def _level_settings(self, levels: Levels) -> Settings:
        return {level_name(wire): levels[wire.name] for wire in self.wires}

    def _own(self, wire: Wire) -> TspWire:
        return next(own for own in self.wires if own.name == wire.name)

    def _set(
        self,
        smu: Keithley2600B,
        settings: Settings,
        before: Sequence[str] = (),
        after: Sequence[str] = (),
        tables: Mapping[str, tuple[float, ...]] = {},
    ) -> None:
        """Send the settings and tables that are new, between these statements, and read them back."""
        new = {name: value for name, value in settings.items() if self._sent.get(name) != value}
        loaded = {name: values for name, values in tables.items() if values and self._tables.get(name) != values}
        pieces = (piece for name, values in loaded.items() for piece in tsp.table_of(name, values))
        if statements := [*before, *(tsp.assignment(*entry) for entry in new.items()), *pieces, *after]:
            sent, self._sent = self._sent, {}  # if this fails, nothing is known
            smu.apply(*statements, expecting=new | {f"table.getn({n})": len(values) for n, values in loaded.items()})
            self._sent, self._tables = sent | new, self._tables | loaded
