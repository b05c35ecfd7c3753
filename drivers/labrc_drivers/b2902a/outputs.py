"""The channels of a B2900 that terminals are wired to: setting them up, loading lists, and bringing them to rest."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from labrc import InstrumentError, Schedule, Sense, Terminal
from labrc_drivers.b2902a.lists import SourceList, aperture_of
from labrc_drivers.b2902a.model import VOLTAGE_RANGES, Model, least_range

if TYPE_CHECKING:
    from labrc_drivers.b2902a.smu import KeysightB2900

LINE_POINTS = 250  # of a list in one line; Keysight does not say how long a line may be
_AUTO_RANGE_FLOOR = 1e-7  # A. The 10 nA range of some models is slow, so it is only used when it is asked for
_FILTER_SECONDS = 5e-6  # the shortest time constant of the source's filter, which is also its default
_REST_APERTURE = 0.002  # s, for measuring the voltage at rest
_REST_VOLTS, _REST_SHARE = 1e-3, 1e-3  # a measured voltage is at rest within so many V plus this share of its range
_REST_TRIES = 10  # measurements, for the output to settle


def channel_list(channels: Sequence[int]) -> str:
    return f"(@{','.join(map(str, channels))})"


def current_limit(terminal: Terminal, sense: Sense) -> float:
    """A trip is only seen a moment later, so the instrument itself holds the current down to it."""
    return min(sense.compliance or math.inf, terminal.trip_current or math.inf)


def current_range(model: Model, terminal: Terminal, sense: Sense) -> float:
    """The range for a shot; 0 is automatic."""
    limit = current_limit(terminal, sense)
    return 0.0 if sense.range == 0 else least_range(model.current_ranges, min(sense.range or limit, limit))


class Outputs:
    """It never sends *RST, which opens the output relays and leaves a gate floating. Each setting is stated instead."""

    def __init__(self, terminals: Mapping[str, Terminal], model: Model, low: str) -> None:
        self.model, self.low = model, low
        self.terminals = dict(sorted(terminals.items(), key=lambda entry: int(entry[1].drive)))
        self.numbers = {name: int(terminal.drive) for name, terminal in self.terminals.items()}
        self.channels = list(self.numbers.values())
        self.listed = channel_list(self.channels)
        self._sent: dict[tuple[str, int], list[str]] = {}

    def take_over(self, smu: KeysightB2900) -> None:
        """From whatever state the last user left, even in the middle of a list, to on and seen at rest."""
        smu.apply("*CLS", f":ABOR:ALL {self.listed}", ":FORM:SREG ASC")
        smu.apply(":FORM REAL,64;:FORM:BORD NORM;ELEM:SENS CURR,TIME,STAT", ":SYST:TIME:TIM:COUN:RES:AUTO ON")
        for name in self.numbers:
            self._set_up(smu, name)
        smu.apply(*(f":OUTP{c} ON" for c in self.channels))
        self.require_on(smu)
        self.see_rest(smu)
        for name, terminal in self.terminals.items():
            self._set_limit(smu, name, current_limit(terminal, terminal.sense))

    def abort(self, smu: KeysightB2900) -> None:
        """Stop the lists and ask for the rest levels. The readings so far can still be fetched."""
        levels = [f":SOUR{c}:VOLT {self.terminals[name].rest!r}" for name, c in self.numbers.items()]
        smu.apply("*CLS", f":ABOR:ALL {self.listed}", *levels)

    def see_rest(self, smu: KeysightB2900) -> None:
        """Drive the outputs to rest after an abort, and measure that they are there. It erases the readings.

        Keysight does not say where an abort leaves an output, or that a new level moves it then. A trigger does.
        """
        self.forget()
        if live := [c for c in self.channels if smu.channels[c].is_on]:
            smu.apply(
                *(f":SOUR{c}:VOLT:MODE FIX;:TRIG{c}:TRAN:COUN 1;:SENS{c}:CURR:APER {_REST_APERTURE}" for c in live),
                f":INIT:TRAN {channel_list(live)}",
            )
            smu.ask("*OPC?")
            smu.apply(*(f':SOUR{c}:VOLT:MODE LIST;:SENS{c}:FUNC "VOLT"' for c in live))
        found = {name: self._voltage_unless_at_rest(smu, name, c in live) for name, c in self.numbers.items()}
        smu.apply(*(f':SENS{c}:FUNC:OFF "VOLT"' for c in live))
        if away := {name: volts for name, volts in found.items() if volts is not None}:
            smu.apply(*(f":OUTP{self.numbers[name]} OFF" for name in away))
            where = " and ".join(f"{name!r} at {volts:.4g} V" for name, volts in away.items())
            raise InstrumentError(
                f"The B2900 found {where}, not at rest, so that output is now off. Check the instrument's display, and "
                "whether something else drives the sample."
            )

    def switch_off(self, smu: KeysightB2900) -> None:
        """In the off mode ZERO an output holds 0 V with its relay closed. One that rests elsewhere stays on."""
        smu.apply(*(f":OUTP{c} OFF" for name, c in self.numbers.items() if self.terminals[name].rest == 0))

    def require_on(self, smu: KeysightB2900) -> None:
        for name, c in self.numbers.items():
            if not smu.channels[c].is_on:
                raise InstrumentError(
                    f"The B2900's output for {name!r} has been switched off, by its protection, its interlock or its "
                    "front panel, and the terminal may be floating. Check the instrument's display and the sample."
                )

    def load(self, smu: KeysightB2900, schedule: Schedule, part: SourceList) -> None:
        """Send what differs from the last list, and read back whatever the instrument might have changed."""
        aperture = aperture_of(schedule)
        for name, c in self.numbers.items():
            channel, sense = smu.channels[c], schedule.sense[name]
            self._set_limit(smu, name, current_limit(self.terminals[name], sense))
            fixed = current_range(self.model, self.terminals[name], sense)
            if (
                self._update(smu, "range", c, f":SENS{c}:CURR:RANG" + (f" {fixed:g}" if fixed else ":AUTO ON"))
                and fixed
            ):
                _confirm(f"current range of {name!r}", channel.current_range, fixed)
            if self._update(smu, "aperture", c, f":SENS{c}:CURR:APER {aperture!r}"):
                _confirm("integration time", channel.aperture, aperture, 1e-3)
            timers = f":TRIG{c}:TRAN:TIM {part.timer!r};:TRIG{c}:ACQ:TIM {part.period!r};DEL {part.delay!r}"
            if self._update(smu, "timers", c, timers):
                _confirm("timer period", channel.timer, part.timer)
            self._update(smu, "counts", c, f":TRIG{c}:TRAN:COUN {len(part.levels)};:TRIG{c}:ACQ:COUN {part.count}")
            levels = list(map(repr, part.levels[:, schedule.driven.index(name)].tolist()))
            lines = [
                f":SOUR{c}:LIST:VOLT{':APP' if first else ''} {','.join(levels[first : first + LINE_POINTS])}"
                for first in range(0, len(levels), LINE_POINTS)
            ]
            if self._update(smu, "list", c, *lines):
                _confirm("length of the list", channel.list_points, len(levels))
                smu.apply(f":SOUR{c}:LIST:VOLT:STAR 1", unless_unknown=True)

    def forget(self) -> None:
        """After a failure, nothing is known of what the instrument holds."""
        self._sent.clear()

    def _set_up(self, smu: KeysightB2900, name: str) -> None:
        c, terminal = self.numbers[name], self.terminals[name]
        channel, limit = smu.channels[c], current_limit(terminal, terminal.sense)
        span, is_on = least_range(VOLTAGE_RANGES, max(map(abs, terminal.span))), channel.is_on
        # An output that may be away from rest keeps a lower compliance until it is back.
        self._set_limit(smu, name, min(limit, channel.compliance) if is_on else limit)
        # These are only changed with the output off: Keysight asks for that, and a change of range can overshoot.
        wanted: dict[str, float | str] = {
            "off_mode": "ZERO",
            "low": self.low,
            "source_mode": "VOLT",
            "voltage_range": span,
        }
        if not is_on or any(getattr(channel, key) != value for key, value in wanted.items()):
            smu.apply(f":SOUR{c}:VOLT 0", f":OUTP{c} OFF", f":OUTP{c}:OFF:MODE ZERO;:OUTP{c}:LOW {self.low}")
        smu.apply(
            f":SOUR{c}:FUNC:MODE VOLT;SHAP DC;TRIG:CONT OFF",
            f":SOUR{c}:VOLT:RANG {span:g};MODE LIST;TRIG {terminal.rest!r}",
            f":SOUR{c}:VOLT {terminal.rest!r}",
            f":SOUR{c}:SWE:RANG FIX;STA SING;DIR UP",
            f":SOUR{c}:WAIT OFF;:SENS{c}:WAIT OFF;REM OFF",
            f':SENS{c}:FUNC:OFF:ALL;:SENS{c}:FUNC "CURR";:SENS{c}:CURR:APER:AUTO OFF',
            f":OUTP{c}:OFF:AUTO OFF;:OUTP{c}:ON:AUTO OFF;:OUTP{c}:PROT OFF;HCAP OFF",
            f":OUTP{c}:FILT ON;:OUTP{c}:FILT:AUTO OFF;TCON {_FILTER_SECONDS}",
            f":ARM{c}:ALL:SOUR AINT;COUN 1;DEL 0;:TRIG{c}:ALL:SOUR TIM;DEL 0",
        )
        for key, value in wanted.items():
            _confirm(f"{key.replace('_', ' ')} of {name!r}", getattr(channel, key), value)
        _confirm(f"filter time of {name!r}", channel.filter_time, _FILTER_SECONDS, 0.05)

    def _voltage_unless_at_rest(self, smu: KeysightB2900, name: str, is_on: bool) -> float | None:
        c, terminal = self.numbers[name], self.terminals[name]
        if not is_on:
            return 0.0 if terminal.rest else None
        margin = _REST_VOLTS + _REST_SHARE * least_range(VOLTAGE_RANGES, max(map(abs, terminal.span)))
        for _ in range(_REST_TRIES):
            if abs(offset := smu.measure("VOLT", c) - terminal.rest) <= margin:
                return None
            # A charged sample, or one that conducts well, can hold the voltage off while the source pulls to rest.
            if smu.channels[c].in_compliance and offset * smu.measure("CURR", c) < 0:
                return None
        return terminal.rest + offset

    def _set_limit(self, smu: KeysightB2900, name: str, limit: float) -> None:
        """The lowest automatic range may at no moment lie above the compliance, so it is lowered first."""
        c, floor = self.numbers[name], least_range(self.model.current_ranges, min(limit, _AUTO_RANGE_FLOOR))
        lowest = f":SENS{c}:CURR:RANG:AUTO:LLIM"
        if self._update(smu, "limit", c, f"{lowest} MIN", f":SENS{c}:CURR:PROT {limit!r}", f"{lowest} {floor:g}"):
            self._sent.pop(("range", c), None)  # the compliance caps it
            _confirm(f"compliance of {name!r}", smu.channels[c].compliance, limit, 1e-3)

    def _update(self, smu: KeysightB2900, what: str, channel: int, *commands: str) -> bool:
        if self._sent.get((what, channel)) == list(commands):
            return False
        for command in commands:
            smu.apply(command)
        self._sent[what, channel] = list(commands)
        return True


def _confirm(what: str, found: Any, wanted: float | str, tolerance: float = 1e-7) -> None:
    are_numbers = isinstance(found, float) and not isinstance(wanted, str)
    if not (math.isclose(found, float(wanted), rel_tol=tolerance, abs_tol=1e-15) if are_numbers else found == wanted):
        raise InstrumentError(f"The B2900 made the {what} {found}, not {wanted}. Choose a value that its model has.")
