"""The procedure `forming`: the first ramp on a new memristor, which creates its filament."""

from __future__ import annotations

import logging
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pymeasure.experiment import FloatParameter

import labrc
from labrc import Above, Below, Line, Plan, Refused, Response, Result, Sense, SourceParameter, Stimulus, Table
from labrc_procedures.defaults import IN_SIMULATION, fill_in_defaults
from labrc_procedures.memristor.cell import CellProcedure, check_current_range

_IN_SIMULATION = {"voltage": {"stop": 4.0, "compliance": 100e-6}, "current": {"stop": 100e-6, "compliance": 4.0}}
_STEPS = 200  # of a ramp whose step is not given
_DECADES = 6  # that such a ramp of current covers
_DWELLS = 0.02, 0.05, 0.1, 0.2, 0.5  # s, to try in turn
_FORMED_SHARE = 0.5  # of the compliance: the current that ends a voltage ramp, unless another is given
_COLLAPSE, _LEAST_PEAK = 0.6, 0.3  # a current ramp ends under this share of a peak of at least these volts
_RISE = 1.25  # the factor by which the voltage may rise within one shot of that ramp
_SHORT_OHMS, _PRISTINE_OHMS, _OPEN_OHMS = 50.0, 1e7, 1e11
_CHANGE = 3.0  # the factor by which forming lowers the resistance at least
_READS = 4
_ADVICE = {
    "open": "No current flows at all. Check the probes and the cables.",
    "short": "The cell is shorted, or the probes touch each other.",
    "resistor": "It conducts, and the ramp has not changed that. It is a resistor, or a cell that is formed already.",
    "not formed": "It leaks like a pristine cell, and has not formed. Try a larger --stop, or a longer --dwell.",
    "volatile": "It conducted on the ramp, and no longer does. Try a larger --compliance.",
}
_BELOW_THRESHOLD = (
    "It formed without reaching the threshold, so the ramp went on to its end, and v_form is where the current rose "
    "most. Give the next cell a lower --threshold."
)


class _FormedAlready(Exception):
    """Raised by `recover` so that the ramp that was cut is not played again, since the cell may have formed."""


class Forming(CellProcedure):
    """A ramp of voltage or current that stops as soon as a pristine cell forms.

    A voltage ramp ends at the first reading above the threshold, and the cell is read before and after it. On a
    terminal that forces a current, `stop` and `step` are in amperes and the compliance is in volts, and the ramp ends
    when the voltage collapses. The verdict is one of: formed, not formed, volatile, resistor, open, short. A resumed
    run never ramps a cell again that formed before the break.
    """

    stop = SourceParameter("End of the ramp", description=f"With its sign. {IN_SIMULATION}")
    compliance = SourceParameter("Compliance", description=IN_SIMULATION)
    step = SourceParameter("Step", description="If not given, 200 steps. A current's steps then grow over six decades")
    dwell = FloatParameter(
        "Time at each step",
        units="s",
        minimum=1e-6,
        description="If not given, 20 ms, or longer if the instrument needs that to stop within a step",
    )
    threshold = FloatParameter(
        "Current that ends a voltage ramp", units="A", description="If not given, half the compliance"
    )
    read_voltage = FloatParameter(
        "Read voltage", units="V", description="If not given, a tenth of the ramp and at most 0.2 V"
    )

    rarely_set = ("step", "dwell", "threshold")
    optional = (*CellProcedure.optional, "stop", "compliance", "step", "dwell", "threshold", "read_voltage")
    ramp = Table(voltage="V", current="A", in_compliance="")
    plots = (
        Line(
            ramp,
            "voltage",
            "current",
            title="Forming",
            log_y=True,
            style="both",
            marks="in_compliance",
            x_name="Cell voltage",
            y_name="Cell current",
            events={"formed": "v_form"},
        ),
    )
    results = (
        Result("verdict"),
        Result("formed"),
        Result("v_form", "V", "The step at which it formed; on a ramp of current, the voltage before the collapse"),
        Result("i_form", "A", "The current at the last step before it formed"),
        Result("r_before", "ohm", "V/I at the read voltage, or before the collapse. None if lost in the noise"),
        Result("r_after", "ohm", "The same after the ramp"),
        Result("overshoot_steps", about="Readings that the ramp took after the one that should have ended it"),
        Result("advice"),
    )
    _ramping = False

    def plan(self) -> Plan:
        """Check the levels and plan the ramp. A ramp of voltage also gets the reads before and after it."""
        self.choose_terminal()
        self.forces_current = self.source.force == "current"
        for name in ("stop", "step", "compliance"):
            self.require_unit(name, self.top, getattr(self, name), compliance=name == "compliance")
        fill_in_defaults(self, {"rram": _IN_SIMULATION[self.source.force]})
        self.check_compliance("compliance")
        self.levels = self.staircase()
        if self.forces_current:
            for name in ("threshold", "read_voltage"):
                if getattr(self, name) is not None:
                    raise Refused(f"A ramp of current takes no {name}. Leave it out.", parameter=name)
            ramp = self.timed_ramp(Below(self.top, _LEAST_PEAK, magnitude=True))
            one = self.ramp_from(len(self.levels) - 1, ())
            shots = 2 + math.ceil(math.log(max(self.compliance / _LEAST_PEAK, 1), _RISE))
            seconds = self.bench.check(ramp) + shots * self.bench.check(one)
            return Plan(ramp, shots, seconds=seconds, search=True)
        check_current_range(self.current_range, self.compliance)
        self.choose_reading()
        self.is_formed = Above(self.top, self.threshold, magnitude=True)
        self.half_way = (self.source.rest + self.stop) / 2  # where a cell that has not formed is told from an open
        reads = Plan(self.reads(self.read_voltage), 2) + Plan(self.reads(self.half_way, 2 * _READS))
        return Plan(self.timed_ramp(self.is_formed), search=True) + reads

    def defaults_taken(self) -> dict[str, Any]:
        step = "growing" if self.forces_current else abs(self.levels[-1] - self.levels[-2])
        return super().defaults_taken() | {"step": step}

    def staircase(self) -> NDArray[np.float64]:
        """The levels of the ramp."""
        rest, unit = self.source.rest, self.source.level_unit
        reach = self.stop - rest
        if not reach:
            raise Refused(f"The ramp would end at rest, {rest:g} {unit}. Give another level.", parameter="stop")
        if self.step is None and self.forces_current:
            return np.append(rest + reach * np.logspace(-_DECADES, 0, _STEPS)[:-1], self.stop)
        if self.step is not None and not 0 < abs(self.step) <= abs(reach) / 2:
            raise Refused(
                f"A ramp to {self.stop:g} {unit} cannot have steps of {self.step:g} {unit}. Give a step of at "
                "most half the way.",
                parameter="step",
            )
        labrc.check_size(steps := abs(reach / self.step) if self.step else _STEPS, parameter="step")
        return np.linspace(rest, self.stop, math.ceil(steps - 1e-9) + 1)[1:]

    def choose_reading(self) -> None:
        """Fill in and check the threshold and the read voltage of a voltage ramp."""
        rest = self.source.rest
        if self.threshold is None:
            self.threshold = _FORMED_SHARE * self.compliance
        if not 0 < self.threshold <= self.compliance:
            raise Refused(
                f"The ramp would never stop at {self.threshold:g} A. Give a threshold above 0, with no sign, and at "
                f"most the compliance of {self.compliance:g} A.",
                parameter="threshold",
            )
        if self.source.trip_clipping or (self.source.trip_current or math.inf) <= self.compliance:
            raise Refused(
                f"A cell jumps to its compliance as it forms, and that would trip terminal {self.top!r}. Take "
                "trip_clipping out of the bench file, and give a compliance below any trip_current.",
                parameter="compliance",
            )
        if self.read_voltage is None:
            self.read_voltage = rest + float(np.clip((self.stop - rest) / 10, -0.2, 0.2))
        if not (self.read_voltage and 0 < abs(self.read_voltage - rest) <= abs(self.stop - rest) / 2):
            raise Refused(
                f"The cell cannot be read at {self.read_voltage:g} V. Give a level away from rest, and at most half "
                "as far as the ramp goes.",
                parameter="read_voltage",
            )

    def timed_ramp(self, until: Above | Below) -> Stimulus:
        """The whole ramp, with the shortest dwell at which the instrument can stop within a step.

        A dwell that the user gave is kept, with a warning if it is shorter than that.
        """
        given, refusal = self.dwell, None
        for self.dwell in [given] if given else _DWELLS:
            try:
                ramp = self.ramp_from(0, (until,))
                if (late := self.bench.compile(ramp).overshoot_seconds) <= self.dwell:
                    return ramp
                refusal = None
            except Refused as error:
                refusal = error
        if refusal:
            self.dwell = given
            raise refusal
        logging.getLogger(__name__).warning(
            f"At {self.dwell:g} s a step, this instrument may go on for {math.ceil(late / self.dwell)} steps after the "
            "cell has formed, held back only by the compliance. Leave out --dwell to have it stop within one."
        )
        return ramp

    def ramp_from(self, first: int, until: tuple[Above | Below, ...]) -> Stimulus:
        sense = Sense(compliance=self.compliance).over(self.sense_within(self.dwell))
        return Stimulus({self.top: self.levels[first:]}, self.dwell, self.top, sense={self.top: sense}, until=until)

    def reads(self, volts: float, count: int = _READS) -> Stimulus:
        """A stimulus that reads at this level and at rest in turn.

        The range is automatic, since a new cell passes nanoamperes.
        """
        sense = {self.top: Sense(0.0, self.integration, compliance=self.compliance)}
        return Stimulus({self.top: [volts, self.source.rest] * count}, 0.0, self.top, sense=sense)

    def resistance(self, volts: float, count: int = _READS) -> float:
        """Measure the resistance: infinite if noise hides the current, and an upper bound in compliance."""
        response = self.bench.play(self.reads(volts, count))
        amperes = response.raw[self.top][::2] - response.raw[self.top][1::2]  # without the meter's offset
        conductance = amperes / (volts - self.source.rest)
        is_seen = conductance.mean() > 5 * conductance.std(ddof=1) / math.sqrt(count)
        return float(1 / conductance.mean()) if is_seen else math.inf

    def execute(self) -> None:
        verdict = self.ramp_the_current() if self.forces_current else self.ramp_the_voltage()
        self.report(verdict=verdict, formed=verdict == "formed")
        if verdict in _ADVICE:
            self.report(advice=_ADVICE[verdict])

    def ramp_the_voltage(self) -> str:
        """Read the cell, ramp it and read it again. Gives the verdict."""
        self.r_before = before = self.resistance(self.read_voltage)
        if before * self.threshold <= abs(self.read_voltage - self.source.rest):  # the ramp would end at once
            return "short" if self.is_shorted() else "resistor"
        self.report(r_before=before)
        response = self.play_ramp(0, (self.is_formed,))
        after = self.resistance(self.read_voltage)
        self.report(r_after=after)
        if len(met := np.flatnonzero(self.is_formed.met(response))):
            step = int(met[0])
            self.report(overshoot_steps=len(response) - 1 - step)
        elif self.formed_unseen:
            step = max(len(response) - 1, 0)
        elif after <= (before / _CHANGE if before < _OPEN_OHMS else _PRISTINE_OHMS):  # as behind a series resistor
            step = int(np.diff(np.abs(response.raw[self.top]), prepend=0.0).argmax())
            self.report(advice=_BELOW_THRESHOLD)
        elif before < _OPEN_OHMS and abs(self.stop) / before > self.threshold / 100:
            return "resistor"
        else:
            return "not formed" if self.resistance(self.half_way, 2 * _READS) < _OPEN_OHMS else "open"
        if after > before / _CHANGE or after == math.inf:
            return "resistor" if abs(self.levels[step]) / before > self.threshold / _CHANGE else "volatile"
        self.report(v_form=self.levels[step], i_form=response.raw[self.top][step - 1] if step else math.nan)
        if before < _PRISTINE_OHMS:
            self.report(advice="It conducted before the ramp. If it was formed already, v_form is its SET voltage.")
        return "formed"

    def is_shorted(self) -> bool:
        """Test whether the cell reaches the compliance at a voltage so small that even a set cell would not."""
        volts = math.copysign(min(_SHORT_OHMS * self.compliance, abs(self.read_voltage)), self.stop)
        return bool(self.bench.play(self.reads(self.source.rest + volts)).in_compliance[self.top][::2].all())

    def ramp_the_current(self) -> str:
        """Ramp until the voltage collapses from its peak so far. Gives the verdict.

        A shot's conditions have fixed thresholds, while the peak keeps rising. So a shot also ends once the voltage has
        risen by a quarter, and the next one goes on with higher thresholds.
        """
        volts = np.empty(0)
        while len(volts) < len(self.levels):
            peak = volts.max(initial=0.0)
            until: tuple[Above | Below, ...] = (Above(self.top, _LEAST_PEAK, magnitude=True),)
            if peak >= _LEAST_PEAK * 0.99:
                until = (Below(self.top, _COLLAPSE * peak, magnitude=True),)
                until += (Above(self.top, _RISE * peak, magnitude=True),) * bool(_RISE * peak < self.compliance)
            volts = np.append(volts, np.abs(self.play_ramp(len(volts), until).raw[self.top]))
            peaks = np.maximum.accumulate(volts)
            if len(fallen := np.flatnonzero((volts < _COLLAPSE * peaks) & (peaks >= _LEAST_PEAK * 0.99))):
                step, top = int(fallen[0]), int(volts[: fallen[0]].argmax())
                self.report(v_form=math.copysign(volts[top], self.stop), i_form=self.levels[top])
                self.report(r_before=volts[top] / abs(self.levels[top]), r_after=volts[step] / abs(self.levels[step]))
                self.report(overshoot_steps=len(volts) - 1 - step)
                return "formed"
        ohms, limited = volts / np.abs(self.levels), volts >= 0.95 * self.compliance
        if limited.all():
            return "open" if ohms[0] > _OPEN_OHMS / 10 else "not formed"
        self.report(r_after=(last := ohms[~limited][-1]))
        return "short" if last < _SHORT_OHMS else "resistor" if last < _PRISTINE_OHMS else "not formed"

    def play_ramp(self, first: int, until: tuple[Above | Below, ...]) -> Response:
        """Play and record the ramp from step `first` until a condition is met.

        If `recover` skips the shot, this returns the readings that were taken before the break.
        """

        def record(piece: Response, rows: slice) -> None:
            pair = self.levels[first:][rows], piece.unclipped(self.top)
            voltage, current = pair[::-1] if self.forces_current else pair
            self.record(self.ramp, voltage=voltage, current=current, in_compliance=piece.in_compliance[self.top])

        self._ramping, self.formed_unseen = True, False
        try:
            return self.bench.play(self.ramp_from(first, until), record)
        except _FormedAlready:
            assert self.seam.cut
            if len(response := self.seam.cut.response):
                record(response, slice(0, len(response)))
            return response
        finally:
            self._ramping = False

    def recover(self) -> None:
        """Skip the ramp if the cell formed before the break.

        Another ramp would stress it, and report its SET voltage as the forming voltage.
        """
        if not (self._ramping and (cut := self.seam.cut)):
            return
        if self.forces_current:
            if len(cut.response):  # the ramp goes on from its last reading, and so sees a collapse at once
                raise _FormedAlready
        elif len(cut.response) and self.is_formed.met(cut.response).any():
            raise _FormedAlready
        elif self.resistance(self.read_voltage) < min(self.r_before, _OPEN_OHMS) / _CHANGE**2:
            self.formed_unseen = True
            self.log("The cell formed after the last reading before the break, so v_form is a lower bound.")
            raise _FormedAlready
