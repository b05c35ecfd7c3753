"""The procedure `endurance`: cycling a memristor with pulses until it wears out."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pymeasure.experiment import BooleanParameter, FloatParameter, IntegerParameter

from labrc import LabrcError, Plan, Refused, Response, Result, Sense, Stimulus, Table, analysis
from labrc.reporting import EnduranceReport
from labrc_procedures.defaults import IN_SIMULATION
from labrc_procedures.memristor.cell import CyclingProcedure, advice, check_read_voltage
from labrc_procedures.memristor.contact import REASONS, ContactProbe
from labrc_procedures.memristor.verifying import Ladder
from labrc_procedures.series import GAP_RESULTS, Series, gap_results

_IN_SIMULATION = {
    "rram": {
        **{"set_voltage": 1.5, "reset_voltage": -1.5, "read_voltage": 0.2, "width": 1e-3},
        **{"set_compliance": 300e-6, "reset_compliance": 1e-3},
    },
    "pani": {
        **{"set_voltage": 0.6, "reset_voltage": -0.2, "read_voltage": 0.4, "width": 200.0},
        **{"set_compliance": 50e-6, "reset_compliance": 50e-6},
    },
}
_FIRST_BLOCK, _LARGEST_BLOCK = 10, 1000  # cycles in one shot
_LEAST_PATIENCE = 100
_PROBE_SPACING = 1.5  # the factor by which the count of cycles grows between checks for an open or a short
_INTEGRATION = 1e-3  # s


class Endurance(EnduranceReport, CyclingProcedure):
    """Cycle a memristor with pulses until it wears out, and read both resistances in every cycle.

    A cycle is a SET pulse, a read, a RESET pulse and a read. It fails if its high resistance is under `min_window`
    times its low one. Cells recover from failures, so the run ends early only after `patience` of them in a row, or if
    it finds an open or a short. A resumed run goes on from its last reading.

    With `verify`, each write is repeated at a rising voltage, up to the SET or RESET voltage, until the resistance
    meets its target. Unless both targets are given, ten plain cycles come first to choose them.
    """

    read_voltage = FloatParameter("Read voltage", units="V", description=f"With its sign. {IN_SIMULATION}")
    cycles = IntegerParameter("Most cycles", minimum=1, maximum=1_000_000, default=10_000)
    width = FloatParameter("Width of a pulse", units="s", minimum=1e-6, description="If not given, 1 ms")
    reset_width = FloatParameter(
        "Width of a RESET pulse", units="s", minimum=1e-6, description="If not given, the same as width"
    )
    min_window = FloatParameter("Least ratio of the two resistances", minimum=1.001, default=3.0)
    patience = IntegerParameter(
        "Failed cycles in a row that end the run",
        minimum=1,
        description="If not given, 100 or a tenth of the cycles before them, whichever is more",
    )
    verify = BooleanParameter("Write and verify", default=False, description="Giving a target implies it")
    target_low = FloatParameter("Resistance under which a SET is verified", units="ohm", minimum=1e-3, maximum=1e15)
    target_high = FloatParameter("Resistance over which a RESET is verified", units="ohm", minimum=1e-3, maximum=1e15)
    attempts = IntegerParameter(
        "Voltages of a verified write",
        minimum=1,
        maximum=1000,
        default=11,
        description="From half the SET or RESET voltage to all of it",
    )

    rarely_set = ("reset_width", "patience", "target_low", "target_high", "attempts")
    optional = (
        *CyclingProcedure.optional,
        *("read_voltage", "width", "reset_width", "patience", "target_low", "target_high"),
    )
    quick = {"cycles": 300}
    states = Table(**EnduranceReport.states.units, time="s", in_compliance="")
    results = (
        *EnduranceReport.results,
        Result("stopped", about="Why the run ended"),
        Result("flagged", about="Cycles with a read in compliance, whose resistance is then an upper bound"),
        Result("pulses_per_cycle", about="The mean, with write and verify"),
        Result("targets", "ohm", "The resistances that a SET and a RESET had to reach"),
        Result("missed_sets", about="Verified SETs that had not met their target at the full voltage"),
        Result("missed_resets", about="The same for the RESETs"),
        Result("advice"),
        *GAP_RESULTS,
    )
    series: Series | None = None
    pulse_count = 0

    def plan(self) -> Plan:
        """Check the voltages and the targets, and plan blocks of cycles, or single writes if they are verified."""
        self.choose_levels(_IN_SIMULATION)
        rest = self.source.rest
        if not self.read_voltage:
            raise Refused("No current flows at a read voltage of 0 V. Give a small one.", parameter="read_voltage")
        check_read_voltage(self.read_voltage, rest, (self.set_voltage, self.reset_voltage))
        if (self.target_low or 0) >= (self.target_high or math.inf):
            raise Refused("target_high must be above target_low. Give both in ohms.", parameter="target_high")
        self.reads_on_reset_side = self.is_bipolar and (self.read_voltage - rest) * (self.reset_voltage - rest) > 0
        self.verifies = bool(self.verify or self.target_low or self.target_high)
        self.plain_cycles = 0 if self.target_low and self.target_high else _FIRST_BLOCK
        limit = float(self.limits_at(self.reads_on_reset_side))
        self.probe = ContactProbe(self.bench, self.top, self.top, self.read_voltage, limit)
        probes = Plan(self.probe.stimulus, 1 + math.ceil(math.log(self.cycles, _PROBE_SPACING)))
        self.check_widths()
        one = self.bench.check(self.block(1))
        self.largest_block = int(np.clip((self.source.max_away or math.inf) / one, 1, _LARGEST_BLOCK))
        if not self.verifies:
            # Blocks grow with the count of cycles, but shrink to `patience` once cycles fail.
            size = min(self.cycles, self.largest_block, self.patience or _LEAST_PATIENCE)
            shots, block = math.ceil(self.cycles / size), self.block(size)
            seconds = self.bench.check(block) * self.cycles / size
            return Plan(block, shots, seconds=seconds, search=True) + Plan(self.block(1), _FIRST_BLOCK) + probes
        self.states = Table(**Endurance.states.units, set_pulses="", reset_pulses="", set_at="V", reset_at="V")
        most, plan = self.cycles * self.attempts, Plan(self.block(1), _FIRST_BLOCK, search=True) + probes
        return plan + Plan(self.write(self.set_voltage, False), most) + Plan(self.write(self.reset_voltage, True), most)

    def defaults_taken(self) -> dict[str, Any]:
        targets = dict.fromkeys(("target_low", "target_high"), "from the first cycles") if self.verifies else {}
        patience = f"{_LEAST_PATIENCE} or more"
        return super().defaults_taken() | {"reset_width": self.width, "patience": patience, **targets}

    def check_widths(self) -> None:
        """If the bench refuses a pulse as too short, add the flag that lengthens it to the message."""
        for volts, resetting in ((self.set_voltage, False), (self.reset_voltage, True)):
            try:
                self.bench.check(self.write(volts, resetting))
            except Refused as refusal:
                if "too short" not in str(refusal):
                    raise
                name = "reset_width" if resetting and self.reset_width else "width"
                message = f"{refusal} This step is a pulse, so give a longer --{name.replace('_', '-')}."
                raise Refused(message, parameter=name) from None

    def pulses(self, volts: NDArray[np.float64], resetting: NDArray[np.bool_]) -> Stimulus:
        """A stimulus of these pulses, each followed by a read.

        Every read has the compliance of the read voltage's polarity, so that both states are read on one range.
        """
        integration = min(self.source.integration, _INTEGRATION) if self.integration is None else self.integration
        sense = Sense(self.current_range, integration)
        if self.current_range is None:  # an automatic range would cost more time than all the rest
            sense = replace(sense, range=max(self.set_compliance, self.reset_compliance))

        def rows(pulse: object, read: object) -> NDArray[np.generic]:
            return np.column_stack([np.broadcast_to(np.asarray(each), len(volts)) for each in (pulse, read)]).ravel()

        widths = np.where(resetting, self.reset_width or self.width, self.width)
        sides = rows(resetting, self.reads_on_reset_side)
        return self.steps(rows(volts, self.read_voltage), rows(widths, 0.0), sides, sense, rows(False, True))

    def block(self, cycles: int) -> Stimulus:
        return self.pulses(np.tile([self.set_voltage, self.reset_voltage], cycles), np.tile([False, True], cycles))

    def write(self, volts: float, resetting: bool) -> Stimulus:
        return self.pulses(np.array([volts]), np.array([resetting]))

    def execute(self) -> None:
        """Cycle the cell until there is a reason to stop, and report the analysis of all the whole cycles."""
        self.ohms = np.full((self.cycles, 2), np.nan)  # low and high: 16 MB for a million cycles
        self.limited = np.zeros(self.cycles, bool)
        self.done = self.last_good = self.pulse_count = 0
        self.next_probe = _FIRST_BLOCK
        self.gaps: list[float] = []
        self.fault = ""
        self.ladders: list[Ladder] = []
        self.missed = {"set": 0, "reset": 0}
        try:
            while not (stopped := self.why_to_stop()):
                if self.verifies and self.done >= self.plain_cycles:
                    self.play_verified_cycle()
                else:
                    self.play_block()
                self.check_contact()
        except LabrcError:
            if self.done:  # a run that is cut short has the results of its whole cycles
                self.report(**self.analyse().results)
            raise
        self.publish(self.analyse())
        self.report(stopped=stopped, flagged=int(self.limited.sum()), **gap_results(self.gaps))
        if self.verifies:
            self.report(pulses_per_cycle=self.pulse_count / self.done)
        if self.fault:
            self.report(verdict=self.fault, reason=REASONS[self.fault])
        if self.fault or not self.last_good:
            self.report(advice=advice(self.fault or "no switching", self.ohms[: self.done, 0]))

    def analyse(self) -> analysis.Findings:
        r_low, r_high = self.ohms[: self.done].T
        found = analysis.analyse_endurance(r_low, r_high, None, self.limited[: self.done], min_window=self.min_window)
        if not self.ladders:
            return found
        sets, resets = self.missed.values()
        results = {**found.results, "missed_sets": sets, "missed_resets": resets}
        if sets or resets:
            results["reason"] = (
                f"{results['reason']} Of {self.done - self.plain_cycles:,} verified cycles, {sets:,} missed the "
                f"target of SET and {resets:,} that of RESET, even at the full voltage."
            ).strip()
        return replace(found, results=results)

    @property
    def give_up_at(self) -> int:
        """The cycle at which the run gives up, unless a cycle passes before then."""
        return self.last_good + (self.patience or max(_LEAST_PATIENCE, self.last_good // 10))

    def why_to_stop(self) -> str:
        if self.fault:
            return f"at cycle {self.done:,}: {self.fault}"
        if self.done >= self.give_up_at:
            return f"no window in the last {self.done - self.last_good:,} cycles"
        return "all cycles done" if self.done >= self.cycles else ""

    def play_block(self) -> None:
        size = min(max(self.done, _FIRST_BLOCK), self.largest_block, min(self.cycles, self.give_up_at) - self.done)
        if self.verifies:
            size = min(size, self.plain_cycles - self.done)
        self._waiting: list[Response] = []
        self.series = series = Series(self.bench, self.block(size), self.take_piece)
        series.play()
        self.series = None
        self.gaps += series.gaps

    def take_piece(self, piece: Response, _rows: slice, _gap: NDArray[np.float64]) -> None:
        """Record the whole cycles among the readings that have just arrived.

        A piece may end between the two reads of a cycle. The first is then kept until the second arrives.
        """
        readings = Response.join([*self._waiting, replace(piece, times={})], [self.top], piece.start)
        whole = len(readings) // 2 * 2
        self._waiting = [readings.rows(slice(whole, None))]
        if whole:
            more = {"set_pulses": 1, "reset_pulses": 1, "set_at": self.set_voltage, "reset_at": self.reset_voltage}
            self.take_cycles(readings.rows(slice(whole)), **(more if self.verifies else {}))
            self.pulse_count += whole

    def take_cycles(self, readings: Response, **more: float) -> None:
        """Record whole cycles, of two readings each."""
        ohms, limited = (
            self.resistances(readings).reshape(-1, 2),
            readings.in_compliance[self.top].reshape(-1, 2).any(1),
        )
        numbers = self.done + 1 + np.arange(len(ohms))
        self.ohms[numbers - 1], self.limited[numbers - 1] = ohms, limited
        r_low, r_high = ohms.T
        has_window = ~analysis.failed_cycles(r_low, r_high, self.min_window) & ~np.isnan(ohms).any(axis=1)
        self.last_good = int(numbers[has_window].max(initial=self.last_good))
        self.done = int(numbers[-1])
        time = readings.start + readings.time[1::2] + sum(self.gaps)
        columns = {"r_low": r_low, "r_high": r_high, "time": time, "in_compliance": limited}
        self.record(self.states, cycle=numbers, **columns, **more)

    def resistances(self, readings: Response) -> NDArray[np.float64]:
        """The resistance at each reading. It is infinite where the noise has given the current the wrong sign."""
        conductance = readings.unclipped(self.top) / self.read_voltage
        with np.errstate(divide="ignore"):
            return np.asarray(1 / np.abs(np.maximum(conductance, 0.0)))

    def check_contact(self) -> None:
        """Check for an open or a short if half of the last ten cycles failed, less often as the run goes on."""
        low, high = self.ohms[max(self.done - _FIRST_BLOCK, 0) : self.done].T
        is_due = self.done >= min(self.next_probe, self.give_up_at, self.cycles)
        if is_due and np.mean(analysis.failed_cycles(low, high, self.min_window) | np.isnan(low + high)) >= 0.5:
            self.next_probe, self.fault = math.ceil(_PROBE_SPACING * self.done), self.probe.fault()

    def play_verified_cycle(self) -> None:
        """Play and record one cycle, in which each write is repeated at rising voltages until it meets its target."""
        if not self.ladders:
            self.ladders = self.make_ladders()
        reads, more = [], dict[str, float]()
        for side, ladder in zip(("set", "reset"), self.ladders, strict=True):
            for count, volts in enumerate(ladder.climb(), 1):
                read = self.bench.play(self.write(volts, side == "reset"))
                more |= {f"{side}_pulses": count, f"{side}_at": volts}
                self.pulse_count += 1
                if ladder.is_met_by(self.resistances(read)[0]):
                    break
            reads.append(replace(read, time=read.start + read.time, times={}))
        self.take_cycles(Response.join(reads, [self.top]), **more)
        for side, ladder, ohms in zip(self.missed, self.ladders, self.ohms[self.done - 1], strict=True):
            self.missed[side] += not ladder.is_met_by(ohms)

    def make_ladders(self) -> list[Ladder]:
        """The voltages and targets of SET and RESET. Targets that were not given come from the plain cycles."""
        low, high = np.median(self.ohms[: self.done], axis=0) if self.done else (math.nan, math.nan)
        low = self.target_low or 1.25 * low
        high = self.target_high or max(min(2 * self.min_window * low, high), self.min_window * low)
        self.report(targets=[low, high])
        rest = self.source.rest
        return [
            Ladder(rest, self.set_voltage, self.attempts, (0.0, low)),
            Ladder(rest, self.reset_voltage, self.attempts, (high, math.inf)),
        ]

    def recover(self) -> None:
        """After a break, continue a block of cycles from its last reading.

        Any other shot is played again, and only the break is noted. A verified write may be repeated, since its read
        checks it.
        """
        if self.series and self.series.is_under_way(self.seam):
            self.series.carry_on_after(self.seam)
        elif self.pulse_count and self.seam.gap:
            self.gaps.append(self.seam.gap)
