"""The channels of a B2900 that terminals are wired to: setting them up, loading lists, and bringing them to a level."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from labrc import InstrumentError, Schedule
from labrc.common import Clock
from labrc.shot import Levels
from labrc_drivers.b2902a.lists import APERTURES, Lists, aperture_of
from labrc_drivers.b2902a.polarity import Sides, has_sides, set_sides, suits
from labrc_drivers.b2902a.settings import Setting, fixed_level, level_setting, meter_settings, shape, source_settings
from labrc_drivers.b2902a.smu import KeysightB2900, channel_list
from labrc_drivers.smu import Outputs, Readings, Stretch, Wire, confirm
from labrc_drivers.smu.arrival import astray_error, find_astray
from labrc_drivers.smu.stretch import Floats

# The 10 nA range of some models is slow, so it is only used when it is asked for.
_AUTO_RANGE_FLOOR = {"CURR": 1e-7, "VOLT": 0.2}
_FILTER_SECONDS = 5e-6  # the shortest time constant of the source's filter, which is also its default
_LEVEL_APERTURE = 0.002  # s, for measuring where an output is
_SPOT_APERTURE = 0.02  # s, for testing the sense leads
_TRIAL_READINGS, _TRIAL_SECONDS = 10, 0.2  # for finding out whether it answers in the middle of a list
COLUMNS, TIME, _STATUS = {"VOLT": 0, "CURR": 1}, 2, 3
# Bits of the status element. Healthy readings have others set.
_COMPLIANCE, _OVERFLOW, _FAULTS = 6, 8192, {8: "over-voltage", 16: "over-current", 32: "overheating"}
_confirm = partial(confirm, "B2900")


class B2900Outputs(Outputs[KeysightB2900]):
    """The commands that set up and drive the wired channels of a B2900.

    It never sends *RST, which opens the output relays and leaves a gate floating. Each setting is stated instead.

    An output stays at the last value of its list, and its fixed level is then set to the same.
    """

    def __init__(self, wires: Iterable[Wire], low: str) -> None:
        super().__init__(wires)
        self.low = low
        self.channels = [wire.channel for wire in self.wires]
        self.listed = channel_list(self.channels)
        self._sent: dict[tuple[str, int], list[str]] = {}
        self._unconfirmed: list[Setting] = []  # those of a restart, which `check` reads back
        self._is_busy = False  # when it was last asked
        self._first_stamps = np.zeros(len(self.wires))  # of the readings of the last stretch

    def take_over(self, smu: KeysightB2900) -> None:
        smu.apply("*CLS", f":ABOR:ALL {self.listed}", ":FORM:SREG ASC")
        smu.apply(":FORM REAL,64;:FORM:BORD NORM;ELEM:SENS VOLT,CURR,TIME,STAT", ":SYST:TIME:TIM:COUN:RES:AUTO ON")
        self.forget()
        for wire in self.wires:
            self._set_up(smu, wire)
        smu.apply(*(f":OUTP{c} ON" for c in self.channels))
        self.require_on(smu)
        self.confirm_levels(smu, self.levels_at({}))

    def abort(self, smu: KeysightB2900, levels: Levels) -> None:
        self.levels, self._is_busy = None, False
        smu.apply("*CLS", f":ABOR:ALL {self.listed}", *(fixed_level(wire, levels[wire.name]) for wire in self.wires))

    def confirm_levels(self, smu: KeysightB2900, levels: Levels) -> None:
        """Drive the outputs to the levels that were asked for, and measure that they are there. It erases the readings.

        Keysight does not say where an abort leaves an output, or that a new level moves it then. A trigger does.
        """
        self.forget()
        if live := [wire for wire in self.wires if smu.channels[wire.channel].is_on]:
            one_trigger = (
                f"{shape(w, None)};:SOUR{w.channel}:{w.forced}:MODE FIX;TRIG {levels[w.name]!r};"
                f":TRIG{w.channel}:TRAN:COUN 1;DEL 0"
                for w in live
            )
            smu.apply(*one_trigger, f":INIT:TRAN {channel_list([wire.channel for wire in live])}")
            smu.ask("*OPC?")
            for wire in live:
                c, forced = wire.channel, wire.forced
                smu.apply(f':SOUR{c}:{forced}:MODE LIST;:SENS{c}:FUNC "{forced}";:SENS{c}:CURR:APER {_LEVEL_APERTURE}')
        astray = find_astray(self.wires, live, levels, lambda wire: _measure(smu, wire))
        smu.apply(*(f':SENS{wire.channel}:FUNC:OFF "{wire.forced}"' for wire in live))
        if astray:
            smu.apply(*(f":OUTP{wire.channel} OFF" for wire, _ in astray))
            raise astray_error("B2900", astray, from_rest=levels == self.levels_at({}))
        self._sent |= {("level", wire.channel): [fixed_level(wire, levels[wire.name])] for wire in self.wires}
        self._sent |= {("shape", wire.channel): [shape(wire, None)] for wire in live}
        self.levels = levels

    def follow(self, smu: KeysightB2900, levels: Levels) -> None:
        """Set the fixed levels to where a list has left the outputs, since the next start may pass through them."""
        for wire in self.wires:
            if self._sent.get(("level", wire.channel)) != (new := level_setting(wire, levels[wire.name])).commands:
                smu.apply(*new.commands)
                self._read_back(smu, [new])

    def restore_limits(self, smu: KeysightB2900) -> None:
        for wire in self.wires:
            if wire.name in self.lowered:
                self._set_limit(smu, wire, wire.compliance)

    def switch_off(self, smu: KeysightB2900) -> None:
        """Switch off the outputs that rest at 0. One that rests elsewhere stays on.

        In the off mode ZERO either kind of source holds 0 V, with its relay closed.
        """
        smu.apply(*(f":OUTP{wire.channel} OFF" for wire in self.wires if wire.terminal.rest == 0))

    def require_on(self, smu: KeysightB2900) -> None:
        for wire in self.wires:
            if not smu.channels[wire.channel].is_on:
                raise InstrumentError(
                    f"The B2900's output for {wire.name!r} has been switched off, by its protection, its interlock or "
                    "its front panel, and the terminal may be floating. Check the instrument's display and the sample."
                )

    def load(self, smu: KeysightB2900, track: Schedule, stretch: Stretch) -> None:
        """Send what differs from the last list in one go, and read back whatever the instrument might have changed."""
        for wire in self.wires:
            self._set_limit(smu, wire, stretch.limits[track.driven.index(wire.name)], stretch.details.sides)
        if new := self._unsent(track, stretch):
            smu.apply(*(command for each in new for command in each.commands))
            self._read_back(smu, new)
        if starts := [f":SOUR{s.wire.channel}:LIST:{s.wire.forced}:STAR 1" for s in new if s.what == "list"]:
            smu.apply(*starts, unless_unknown=True)

    def restart(self, smu: KeysightB2900, track: Schedule, stretch: Stretch, first: int) -> Readings:
        """Abort, send the new settings, fetch the readings and start this stretch, all in one message.

        The compliances stay as they are, and so does the list's first value, which `load` has set.
        """
        new = self._unsent(track, stretch)
        commands = [f":ABOR:ALL {self.listed}", *(command for each in new for command in each.commands)]
        table = smu.fetch_and_start(self.channels, commands)
        self._unconfirmed = new
        return self._readings_in(table[first:], first)

    def seconds_playing(self, smu: KeysightB2900) -> float:
        return float(smu.seconds_since_start)

    def start(self, smu: KeysightB2900) -> None:
        smu.apply(f":INIT:ALL {self.listed}")

    def is_playing(self, smu: KeysightB2900) -> bool:
        self._is_busy = not smu.is_idle(self.channels)
        return self._is_busy

    def in_compliance(self, smu: KeysightB2900, wire: Wire) -> bool:
        return bool(smu.channels[wire.channel].in_compliance(wire.sensed))

    def readings(self, smu: KeysightB2900, first: int) -> Readings:
        table = smu.fetch_from(self.channels, first) if first or self._is_busy else smu.fetch(self.channels)
        return self._readings_in(table, first)

    def _readings_in(self, table: Floats, first: int) -> Readings:
        """Turn a fetched table, which begins with the reading number `first`, into `Readings`.

        The instrument says itself whether a reading is clipped or in compliance.
        """
        if len(table) and not first:
            self._first_stamps = table[0, :, TIME]
        stamps, apart = (
            table[:, 0, TIME] - self._first_stamps[0],
            np.ptp(table[:, :, TIME] - self._first_stamps, axis=1),
        )
        values = np.column_stack([table[:, place, COLUMNS[wire.sensed]] for place, wire in enumerate(self.wires)])
        bits = np.nan_to_num(table[:, :, _STATUS]).astype(np.int64)
        faults = [
            f"{fault} on {wire.name!r}"
            for place, wire in enumerate(self.wires)
            for bit, fault in _FAULTS.items()
            if (bits[:, place] & bit).any()
        ]
        if len(stamps) > 1 and apart.max() > np.diff(stamps).min() / 2:
            faults.append("readings on its two channels that were out of step")
        clipped, limited = bits & (_OVERFLOW | sum(_FAULTS)) != 0, bits & _COMPLIANCE != 0
        return Readings(stamps, values, clipped, limited, " and ".join(faults))

    def answers_mid_list(self, smu: KeysightB2900, clock: Clock) -> bool:
        """Find out whether the instrument gives its readings while it is busy. That erases the earlier readings.

        It is tried with the meters alone, so that the outputs stay where they are.

        An instrument that holds its answer back gives it when these few readings are over, well within the time-out.
        """
        count, period = _TRIAL_READINGS, min(_TRIAL_SECONDS, smu.adapter.connection.timeout / 2000) / _TRIAL_READINGS
        self._sent = {key: sent for key, sent in self._sent.items() if key[0] in ("level", "shape")}
        meters = (
            f":SENS{c}:CURR:APER {APERTURES[0]};:TRIG{c}:ACQ:TIM {period!r};DEL 0;COUN {count}" for c in self.channels
        )
        smu.apply(*meters, f":INIT:ACQ {self.listed}")
        try:
            clock.wait_until(clock.now() + 1.5 * period)
            return smu.gives_readings_while_busy(self.channels)
        finally:
            smu.apply("*CLS", f":ABOR:ACQ {self.listed}")

    def limits_each_polarity(self, smu: KeysightB2900) -> bool:
        """Find out whether it has a compliance for each polarity.

        That is tried at rest, and only if the wiring has a use for it.
        """
        if not suits([wire.terminal for wire in self.wires]):
            return False
        (wire,) = self.wires
        self.lowered.add(wire.name)
        self._sent.pop(("limit", wire.channel), None)
        found = has_sides(smu, wire)
        self.restore_limits(smu)
        return found

    def check(self, smu: KeysightB2900) -> None:
        smu.apply()
        self.require_on(smu)
        new, self._unconfirmed = self._unconfirmed, []
        self._read_back(smu, new)

    def spot(self, smu: KeysightB2900, wire: Wire, level: float, limit: float, four_wire: bool) -> tuple[float, float]:
        c = wire.channel
        self.forget()
        self._set_limit(smu, wire, limit)
        smu.apply(f':SENS{c}:FUNC "{wire.forced}";:SENS{c}:{wire.sensed}:RANG:AUTO ON')
        smu.apply(f":SENS{c}:CURR:APER {_SPOT_APERTURE}")
        try:
            if four_wire:
                self.use_four_wires(smu, wire, True)
            smu.apply(fixed_level(wire, level))
            return smu.measure("VOLT", c), smu.measure("CURR", c)
        finally:
            smu.apply(fixed_level(wire, 0.0), f':SENS{c}:FUNC:OFF "{wire.forced}"')
            if four_wire:
                self.use_four_wires(smu, wire, False)

    def use_four_wires(self, smu: KeysightB2900, wire: Wire, on: bool) -> None:
        """Switch the sense leads in or out.

        The output is off meanwhile, since the loop that holds the level is open for a moment.
        """
        c = wire.channel
        was_on = smu.channels[c].is_on
        smu.apply(f":OUTP{c} OFF", f":SENS{c}:REM {'ON' if on else 'OFF'}")
        _confirm(f"four-wire sensing of {wire.name!r}", smu.channels[c].senses_remotely, on)
        smu.apply(f":OUTP{c} {'ON' if was_on else 'OFF'}")

    def forget(self) -> None:
        self._sent.clear()
        self._unconfirmed = []

    def _unsent(self, track: Schedule, stretch: Stretch) -> list[Setting]:
        """The settings that this stretch needs and that differ from those last sent.

        The fixed level follows where the last list has left the output, since a start may pass through it.
        """
        lists: Lists = stretch.details
        settings: list[Setting] = []
        for wire in self.wires:
            column = track.driven.index(wire.name)
            fixed = wire.sense_range(track.sense[wire.name], stretch.limits[column])
            settings.append(level_setting(wire, float(stretch.before[column])))
            settings += meter_settings(wire, fixed, aperture_of(track), lists.readings)
            settings += source_settings(wire, lists.sources[column], lists.delay)
        return [each for each in settings if self._sent.get((each.what, each.wire.channel)) != each.commands]

    def _read_back(self, smu: KeysightB2900, sent: list[Setting]) -> None:
        for each in sent:
            each.confirm(smu.channels[each.wire.channel])
            self._sent[each.what, each.wire.channel] = each.commands

    def _set_up(self, smu: KeysightB2900, wire: Wire) -> None:
        c, forced, rest = wire.channel, wire.forced, wire.terminal.rest
        channel = smu.channels[c]
        is_on = channel.is_on
        # An output that may be away from rest keeps a lower compliance until it is back.
        self._set_limit(smu, wire, min(wire.compliance, channel.compliance(wire.sensed) if is_on else math.inf))
        # These are only changed with the output off: Keysight asks for that, and a change of range can overshoot.
        wanted = {"off mode": "ZERO", "low": self.low, "source mode": forced, "source range": wire.source_range}

        def found() -> dict[str, Any]:
            values = channel.off_mode, channel.low, channel.source_mode, channel.source_range(forced)
            return dict(zip(wanted, values, strict=True))

        if not is_on or found() != wanted or channel.senses_remotely:
            zero = f":SOUR{c}:VOLT 0;:SOUR{c}:CURR 0"
            smu.apply(zero, f":OUTP{c} OFF", f":OUTP{c}:OFF:MODE ZERO;:OUTP{c}:LOW {self.low}")
        smu.apply(
            f":SOUR{c}:FUNC:MODE {forced};SHAP DC;TRIG:CONT ON",
            f":SOUR{c}:{forced}:RANG {wire.source_range:g};MODE LIST;TRIG {rest!r}",
            fixed_level(wire, rest),
            f":SOUR{c}:SWE:RANG FIX;STA SING;DIR UP",
            f":SOUR{c}:WAIT OFF;:SENS{c}:WAIT OFF;REM OFF",
            f':SENS{c}:FUNC:OFF:ALL;:SENS{c}:FUNC "{wire.sensed}";:SENS{c}:CURR:APER:AUTO OFF',
            f":OUTP{c}:OFF:AUTO OFF;:OUTP{c}:ON:AUTO OFF;:OUTP{c}:PROT OFF;HCAP OFF",
            f":OUTP{c}:FILT ON;:OUTP{c}:FILT:AUTO OFF;TCON {_FILTER_SECONDS}",
            f":ARM{c}:ALL:SOUR AINT;COUN 1;DEL 0;:TRIG{c}:ALL:SOUR TIM;DEL 0",
        )
        for key, value in found().items():
            _confirm(f"{key} of {wire.name!r}", value, wanted[key])
        _confirm(f"holding of the last level of {wire.name!r}", channel.holds_last, True)
        _confirm(f"filter time of {wire.name!r}", channel.filter_time, _FILTER_SECONDS, 0.05)

    def _set_limit(self, smu: KeysightB2900, wire: Wire, limit: float, sides: Sides | None = None) -> None:
        """Set a channel's compliance, or with `sides` one for each polarity, and read it back.

        The lowest automatic range may at no moment lie above the compliance, so it is lowered first.
        """
        self.lowered.add(wire.name)
        c, root, limit = wire.channel, f":SENS{wire.channel}:{wire.sensed}", min(sides or [limit])
        floor = f"{root}:RANG:AUTO:LLIM {wire.range_holding(min(limit, _AUTO_RANGE_FLOOR[wire.sensed])):g}"
        if (old := self._sent.get(("limit", c), [])) != (new := [f"{root}:PROT {limit!r}", floor, str(sides)]):
            smu.apply(*(new[:1] if floor in old else [f"{root}:RANG:AUTO:LLIM MIN", *new[:2]]))
            self._sent["limit", c] = new
            self._sent.pop(("range", c), None)  # the compliance caps it
            _confirm(f"compliance of {wire.name!r}", smu.channels[c].compliance(wire.sensed), limit, 1e-3)
            if sides:
                set_sides(smu, wire, sides)
        if limit == wire.compliance:
            self.lowered.remove(wire.name)


def _measure(smu: KeysightB2900, wire: Wire) -> tuple[float, float]:
    forced, is_limited = smu.measure(wire.forced, wire.channel), smu.channels[wire.channel].in_compliance(wire.sensed)
    return forced, smu.measure(wire.sensed, wire.channel) if is_limited else 0.0
