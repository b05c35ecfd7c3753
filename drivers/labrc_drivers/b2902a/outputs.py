"""The channels of a B2900 that terminals are wired to: setting them up, loading lists, and bringing them to rest."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from labrc import InstrumentError, Schedule, Sense, Terminal
from labrc_drivers.b2902a.lists import SourceList, aperture_of

if TYPE_CHECKING:
    from labrc_drivers.b2902a.smu import KeysightB2900

VOLTAGE_RANGES = 0.2, 2.0, 20.0, 200.0
CURRENT_RANGES = 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 1.5, 3.0
REACH = 1.05  # a range serves up to so many times its name
LINE_POINTS = 250  # of a list in one line; Keysight does not say how long a line may be


def channel_list(channels: Sequence[int]) -> str:
    return f"(@{','.join(map(str, channels))})"


def least_range(ranges: tuple[float, ...], value: float) -> float:
    return next((step for step in ranges if value <= step * REACH), ranges[-1])


def current_limit(terminal: Terminal, sense: Sense) -> float:
    """A trip is only seen a moment later, so the instrument itself holds the current down to it."""
    return min(sense.compliance or math.inf, terminal.trip_current or math.inf)


def current_range(terminal: Terminal, sense: Sense) -> float:
    """The range for a shot; 0 is automatic."""
    limit = current_limit(terminal, sense)
    return 0.0 if sense.range == 0 else least_range(CURRENT_RANGES, min(sense.range or limit, limit))


class Outputs:
    """It never sends *RST, which opens the output relays and leaves a gate floating. Each setting is stated instead."""

    def __init__(self, terminals: Mapping[str, Terminal]) -> None:
        self.terminals = dict(sorted(terminals.items(), key=lambda entry: int(entry[1].drive)))
        self.numbers = {name: int(terminal.drive) for name, terminal in self.terminals.items()}
        self.channels = list(self.numbers.values())
        self.listed = channel_list(self.channels)
        self._sent: dict[tuple[str, int], list[str]] = {}

    def take_over(self, smu: KeysightB2900) -> None:
        """From whatever state the last user left, even in the middle of a list, to on and at rest."""
        smu.apply("*CLS", f":ABOR:ALL {self.listed}", *(f":OUTP{c}:OFF:MODE ZERO" for c in self.channels))
        for name, c in self.numbers.items():
            terminal = self.terminals[name]
            self._set_limit(smu, name, terminal.sense)
            span = least_range(VOLTAGE_RANGES, max(map(abs, terminal.span)))
            smu.apply(
                f":SOUR{c}:VOLT {terminal.rest if smu.channels[c].is_on else 0.0!r}",
                f":SOUR{c}:FUNC:MODE VOLT;SHAP DC;TRIG:CONT OFF",
                f":SOUR{c}:VOLT:RANG {span:g};MODE LIST;TRIG {terminal.rest!r}",
                f":SOUR{c}:SWE:RANG FIX;STA SING;DIR UP",
                f":SOUR{c}:WAIT OFF;:SENS{c}:WAIT OFF;REM OFF",
                f':SENS{c}:FUNC:OFF:ALL;:SENS{c}:FUNC "CURR"',
                f":SENS{c}:CURR:APER:AUTO OFF;:SENS{c}:CURR:RANG:AUTO:LLIM {CURRENT_RANGES[0]:g}",
                f":OUTP{c}:OFF:AUTO OFF;:OUTP{c}:ON:AUTO OFF;:OUTP{c}:PROT OFF;HCAP OFF",
                f":ARM{c}:ALL:SOUR AINT;COUN 1;DEL 0;:TRIG{c}:ALL:SOUR TIM;DEL 0",
            )
        smu.apply(":FORM REAL,64;:FORM:BORD NORM;ELEM:SENS CURR,TIME,STAT", ":SYST:TIME:TIM:COUN:RES:AUTO ON")
        self.rest(smu)
        smu.apply(*(f":OUTP{c} ON" for c in self.channels))

    def rest(self, smu: KeysightB2900) -> None:
        """Keysight does not say at which level an abort leaves a list, so the rest level is set again."""
        levels = [f":SOUR{c}:VOLT {self.terminals[name].rest!r}" for name, c in self.numbers.items()]
        smu.apply("*CLS", f":ABOR:ALL {self.listed}", *levels)
        for name, c in self.numbers.items():
            _confirm(f"rest level of {name!r}", smu.channels[c].level, self.terminals[name].rest)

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
            self._set_limit(smu, name, sense)
            fixed = current_range(self.terminals[name], sense)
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

    def forget(self) -> None:
        """After a failure, nothing is known of what the instrument holds."""
        self._sent.clear()

    def _set_limit(self, smu: KeysightB2900, name: str, sense: Sense) -> None:
        c, limit = self.numbers[name], current_limit(self.terminals[name], sense)
        if self._update(smu, "limit", c, f":SENS{c}:CURR:PROT {limit!r}"):
            self._sent.pop(("range", c), None)  # the compliance caps it
            _confirm(f"compliance of {name!r}", smu.channels[c].compliance, limit, 1e-3)

    def _update(self, smu: KeysightB2900, what: str, channel: int, *commands: str) -> bool:
        if self._sent.get((what, channel)) == list(commands):
            return False
        for command in commands:
            smu.apply(command)
        self._sent[what, channel] = list(commands)
        return True


def _confirm(what: str, found: Any, wanted: float, tolerance: float = 1e-7) -> None:
    if not isinstance(found, float) or not math.isclose(found, wanted, rel_tol=tolerance, abs_tol=1e-15):
        raise InstrumentError(f"The B2900 made the {what} {found}, not {wanted:g}. Choose a value that its model has.")
