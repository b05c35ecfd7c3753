"""The one output of a 2400 or 2450: taking it over as it is found, and its level, compliance, range and readings."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from labrc import InstrumentError, Refused, Sense, Setup
from labrc.instrument import ramp
from labrc.shot import CLIPPED, IN_COMPLIANCE
from labrc.stepping import Reading, level_when_off
from labrc_drivers.keithley24xx.connection import Range, Rounded, Value, command_for
from labrc_drivers.keithley24xx.dialects import OTHER, QUICK_RANGE, REACH, Dialect
from labrc_drivers.smu.sense_leads import try_sense_leads
from labrc_drivers.smu.wire import Quantity, Wire, extremes

if TYPE_CHECKING:
    from labrc_drivers.keithley24xx.connection import Connection

_FEWEST_CYCLES, _MOST_CYCLES = 0.01, 10.0
_LEVEL_SHARE = 1e-4  # of the source's range, by which the instrument may round a level


class Output:
    """The source and the meter of one connected instrument.

    It lasts as long as its connection, and never sends *RST, which would drop a live output at once.

    level:      where the output was found, or last set. None unless it is known to be on and set up.
    is_sensing: it uses four wires, which it only does once they have been tested.
    """

    def __init__(self, smu: Connection, dialect: Dialect, setup: Setup, name: str, terminal: Any) -> None:
        self.smu, self.dialect, self.name, self.terminal = smu, dialect, name, terminal
        self.settings, self.clock = setup.settings, setup.clock
        self.wire = wire = Wire(name, terminal, dialect.model)
        self.forced, self.sensed, self.source_range = wire.forced, wire.sensed, wire.source_range
        self.level: float | None = None
        self.hertz, self.is_sensing = 0.0, False
        self._limit = self._range = self._cycles = math.nan  # as they were last read back. A range of 0 is automatic

    def take_over(self) -> None:
        """Set the output up from whatever state it is found in, and leave it on, within the bench file's compliance.

        One that is on and set up just as labrc would set it stays at its level, for the stepper to ramp. Any other is
        brought to 0 and switched off, since a change of function, range, sensing or panel may make a step.
        """
        smu, terminal, forced = self.smu, self.terminal, self.forced
        smu.send(":ABOR", "*CLS")
        self.hertz = smu.number(":SYST:LFR")
        if smu.number(":OUTP"):
            found: Quantity = "CURR" if smu.has({":SOUR:FUNC": "CURR"}) else "VOLT"
            level = self._live_level(found)
            if smu.has(self._setup()) and smu.number(self.dialect.limit_header(forced)) <= 1.001 * terminal.compliance:
                self.set(level)
                return
            self._ramp_to_zero(found, level)
            self.switch_off(found)
        self._check_voltage()
        smu.put_each(self.dialect.plain_readings(forced))
        smu.put_each({":SOUR:FUNC": forced, f":SOUR:{forced}": 0.0, f":SOUR:{forced}:RANG:AUTO": True})
        smu.put({f":SENS:{self.sensed}:RANG:AUTO:LLIM": Range(self.wire.sense_ranges[0])})
        self.configure(terminal.sense)
        smu.put_each(self._setup())
        smu.put({f":SOUR:{forced}": level_when_off(terminal)})
        smu.put({":OUTP": True})
        self.level = level_when_off(terminal)

    def release(self) -> None:
        """Switch off an output that rests at 0. It then holds 0 V, where 0 A could let an offset charge the sample."""
        if self.level == self.terminal.rest == 0:
            self.level = None
            self.switch_off(self.forced)

    def set(self, level: float) -> None:
        smu, header, self.level = self.smu, f":SOUR:{self.forced}", None
        smu.write(command := command_for(header, level))
        is_on, found = smu.ask(f":OUTP?;{header}?").split(";")
        if not abs(float(found) - level) <= _LEVEL_SHARE * self.source_range:
            smu.require_no_error(smu.ask(":SYST:ERR?"), command)
            raise InstrumentError(f"{smu.name} answers {found.strip()} after {command}. Check its display.")
        self._require_on(is_on)
        self.level = level

    def ramp_to(self, level: float) -> None:
        assert self.level is not None
        self._ramp(self.level, level, lambda levels: self.set(levels[0]))

    def configure(self, sense: Sense) -> None:
        """Set the compliance, the measuring range and the integration time, where they differ from the last ones."""
        limit, own = sense.compliance or self.terminal.compliance, not self.terminal.meter
        fixed = self._fixed_range(sense.range if own else None, limit)
        if (limit, fixed) != (self._limit, self._range):
            known, self._limit, self._range = self._range, math.nan, math.nan
            self.set_limit(self.forced, limit, fixed, known)
            self._limit, self._range = limit, fixed
        cycles = round(max((sense.integration or 0.0) * self.hertz * own, _FEWEST_CYCLES), 2)
        if cycles > _MOST_CYCLES:
            raise Refused(
                f"{self.smu.name} integrates for at most {_MOST_CYCLES / self.hertz:.4g} s on {self.hertz:g} Hz mains. "
                "Shorten the integration time."
            )
        if cycles != self._cycles:
            self.smu.put({f":SENS:{self.sensed}:NPLC": Rounded(cycles)})
            self.smu.send(self.dialect.zero_once)  # the references hold for one integration time
            self.smu.put({self.dialect.auto_zero_header(self.forced): self.settings.auto_zero})
            self._cycles = cycles

    def read(self) -> Reading:
        """Take one reading, with its flags. A reading beyond its range is given the range's end."""
        is_on, _, answer = self.smu.ask(f":OUTP?;{self.dialect.read_query}").partition(";")
        self._require_on(is_on)
        value, status = self.dialect.parse(answer, self.forced)
        if status.fault:
            raise InstrumentError(f"{self.smu.name} {status.fault}, so {self.name!r} missed its level. Check it.")
        if status.over_range:
            value = math.copysign(min(abs(value), REACH * (self._range or self._limit)), value)
        return value, np.uint8(CLIPPED * status.over_range + IN_COMPLIANCE * status.in_compliance)

    def use_sense_leads(self, on: bool) -> None:
        """Test the sense leads and switch them in, or switch them out.

        It is called with the output at 0, and leaves that with the bench file's compliance.
        """
        try:
            if on:
                try_sense_leads(self.name, self.terminal, self._spot)
        finally:
            if self.level is not None:
                self.configure(self.terminal.sense)
        self._choose_wires(four=on)

    def _spot(self, level: float, limit: float, four_wire: bool) -> tuple[float, float]:
        """The volts and amperes at this level and compliance. It goes back to 0, and to two wires."""
        limit = max(float(f"{limit:.3g}"), self.dialect.least_limits[self.sensed])
        self.configure(Sense(0.0, 1 / self.hertz, compliance=limit))
        self._choose_wires(four=four_wire)
        self.ramp_to(level)
        self.clock.wait_until(self.clock.now() + self.terminal.settle)
        self.level = None
        found = self.dialect.read_both(self.smu, self.forced)
        self._ramp(level, 0.0, lambda levels: self.set(levels[0]))
        self._choose_wires(four=False)
        return found

    def _choose_wires(self, *, four: bool) -> None:
        """Change to four wires or to two.

        The output is off meanwhile, since the loop that holds the level is open for a moment.
        """
        if four != self.is_sensing:
            level, self.level = self.level, None
            self.switch_off(self.forced)
            self.smu.put_each(self.dialect.sensing(self.forced, four))
            self.smu.put({":OUTP": True})
            self.level, self.is_sensing = level, four

    def _setup(self) -> dict[str, Value]:
        """The settings that no shot changes."""
        forced, dialect = self.forced, self.dialect
        quick = QUICK_RANGE if self.sensed == "CURR" else 0.0
        return {
            ":SOUR:FUNC": forced,
            **dialect.plain_readings(forced),
            **dialect.sensing(forced, False),
            ":ROUT:TERM": self.settings.panel[:4].upper(),
            f":SOUR:{forced}:RANG": Range(self.source_range),
            f":SOUR:{forced}:RANG:AUTO": False,  # a change of range makes a glitch
            f":SENS:{self.sensed}:RANG:AUTO:LLIM": Range(self.wire.range_holding(min(quick, self.terminal.compliance))),
            dialect.off_state_header(forced): "NORM",
        }

    def _live_level(self, found: Quantity) -> float:
        """The level to ramp from, for an output that was found on.

        A terminal with sharp edges may go straight to rest, so its level need not be known.
        """
        if self.terminal.slew == "step":
            return float(self.terminal.rest)
        if (level := self.dialect.live_level(self.smu, found)) is None:
            raise InstrumentError(
                f"{self.smu.name} is on after a sweep, and cannot say where that has left its output, so "
                f"{self.name!r} might jump despite its `slew`. Bring the output to 0 on the front panel and switch it "
                'off. Or give slew = "step", if the sample can take a jump.'
            )
        return level

    def _ramp_to_zero(self, found: Quantity, level: float) -> None:
        """Ramp an output that was found on from `level` to 0, unless the terminal can take a jump.

        A source of the other kind is ramped by its compliance, which is the quantity that this terminal slews.
        """
        smu, dialect = self.smu, self.dialect
        if self.terminal.slew == "step":
            return
        if found == self.forced:
            self._ramp(level, 0.0, lambda levels: smu.send(command_for(f":SOUR:{found}", levels[0])))
            return
        dialect.prepare_live_reading(smu, found)
        limit, least = smu.number(dialect.limit_header(found)), dialect.least_limits[self.forced]
        present = min(abs(dialect.parse(smu.ask(dialect.read_query), found)[0]), limit)
        self._ramp(max(present, least), least, lambda limits: self.set_limit(found, float(f"{limits[0]:.4g}"), 0.0))

    def _ramp(self, origin: float, target: float, set_levels: Any) -> None:
        ramp([self.terminal], [origin], [target], self.clock, set_levels)

    def switch_off(self, forced: Quantity) -> None:
        self.smu.put({self.dialect.off_state_header(forced): "NORM"})  # it holds 0 V, so the sample does not float
        self.smu.put({":OUTP": False})

    def _fixed_range(self, asked: float | None, limit: float) -> float:
        """The measuring range, or 0 for automatic. By default it is the one that holds the compliance."""
        highest = self.dialect.range_for_limit(self.sensed, limit)
        if asked == 0 and (self.sensed == "VOLT" or highest > QUICK_RANGE):
            return 0.0
        return min(self.wire.range_holding(asked or math.inf), highest)

    def set_limit(self, forced: Quantity, limit: float, fixed: float, present: float = 0.0) -> None:
        """Set the compliance and the measuring range. A `fixed` range of 0 is automatic.

        Neither instrument takes a compliance far below its `present` measuring range, so that comes down first.
        """
        dialect, header = self.dialect, f":SENS:{OTHER[forced]}:RANG"
        present = present if present > 0 else self.smu.number(header)
        lower = fixed or dialect.range_for_limit(OTHER[forced], limit)
        settings: dict[str, Value] = {dialect.limit_header(forced): limit}
        if lower < present / 2 and not fixed:
            self.smu.write(command_for(header, lower))
        elif lower < present / 2:
            settings = {header: Range(fixed)} | settings
        self.smu.put(settings | ({header: Range(fixed)} if fixed else {f"{header}:AUTO": True}))

    def _check_voltage(self) -> None:
        terminal = self.terminal
        needed, key = extremes(terminal)[0]
        most, remedy = self.dialect.most_volts(self.smu)
        if needed > most:
            raise InstrumentError(
                f"{self.smu.name} stops at {most:g} V, and {self.name!r} may need {needed:g} V. {remedy}, or lower "
                f"the terminal's {key}."
            )

    def _require_on(self, answer: str) -> None:
        if not float(answer):
            self.level = None
            raise InstrumentError(
                f"{self.smu.name} has had its output switched off, by its front panel, its interlock or a restart. "
                "Check its display and the sample."
            )
