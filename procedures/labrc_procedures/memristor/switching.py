"""The procedure `switching`: repeated I-V cycles of a memristor."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from pymeasure.experiment import FloatParameter, IntegerParameter, ListParameter

import labrc
from labrc import Plan, Refused, Response, Result, Stimulus, analysis
from labrc.reporting import SwitchingReport
from labrc_procedures.memristor.cell import CyclingProcedure, advice, check_read_voltage

_IN_SIMULATION = {
    "rram": {"set_voltage": 1.5, "reset_voltage": -1.5, "set_compliance": 300e-6, "reset_compliance": 1e-3},
    "pani": {"set_voltage": 0.7, "reset_voltage": -0.2, "set_compliance": 50e-6, "reset_compliance": 50e-6},
}
_MOST_READINGS = 20_000_000  # which the analysis holds in memory
_IDLE_CYCLES = 10  # the run ends if none of so many first cycles switches
_DEAD_CYCLES = 3  # the run ends if so many in a row find an open or a short


class Switching(SwitchingReport, CyclingProcedure):
    """I-V cycles of a memristor: its switching voltages and its two resistances, and their scatter.

    A cycle goes from rest to the SET voltage and back, and then to the RESET voltage and back, each under its own
    compliance. One RESET comes first and is not counted, since forming leaves a cell set. The run ends early if three
    cycles in a row find an open or a short, or if none of the first ten switches. A resumed run resets the cell, and
    repeats the cycle that was cut.
    """

    cycles = IntegerParameter("Cycles", minimum=1, default=100)
    step = FloatParameter(
        "Voltage step", units="V", minimum=1e-6, default=0.02, description="It is reduced to fit the voltages"
    )
    dwell = FloatParameter(
        "Time at each step", units="s", minimum=0, default=0.0, description="0 is as fast as possible"
    )
    read_voltage = FloatParameter(
        "Voltage at which the resistances are taken", units="V", description="If not given, 0.2 V or less"
    )
    set_method = ListParameter("How the SET voltage is found", analysis.SET_METHODS, default="auto")
    reset_method = ListParameter("How the RESET voltage is found", analysis.RESET_METHODS, default="auto")

    rarely_set = ("dwell", "read_voltage", "set_method", "reset_method")
    optional = (*CyclingProcedure.optional, "read_voltage")
    quick = {"cycles": 8, "step": 0.05}
    results = (*SwitchingReport.results, Result("advice"))

    def plan(self) -> Plan:
        """Check the voltages, build the stimulus of one cycle, and plan the cycles and the RESET before them."""
        self.choose_levels(_IN_SIMULATION)
        reach = max(abs(self.set_voltage), abs(self.reset_voltage))
        if self.read_voltage is not None and not 0 < abs(self.read_voltage) < reach:
            raise Refused(
                f"The cycles never pass {self.read_voltage:g} V. Give a small voltage, such as 0.2.",
                parameter="read_voltage",
            )
        if self.read_voltage is not None:
            check_read_voltage(self.read_voltage, self.source.rest, (self.set_voltage, self.reset_voltage))
        setting, resetting = self.excursion("set_voltage"), self.excursion("reset_voltage")
        if (readings := self.cycles * (len(setting) + len(resetting))) > _MOST_READINGS:
            raise Refused(
                f"That is {readings:,} readings, and one run takes at most {_MOST_READINGS:,}. Ask for fewer cycles or "
                "a larger step, or count many cycles with `endurance`.",
                parameter="cycles",
            )
        sense, sides = self.sense_within(self.dwell), np.repeat([False, True], [len(setting), len(resetting)])
        self.cycle: Stimulus = self.steps(np.r_[setting, resetting], self.dwell, sides, sense)
        self.first_reset: Stimulus = self.steps(resetting, self.dwell, True, sense)
        return Plan(self.cycle, self.cycles, search=True) + Plan(self.first_reset)

    def defaults_taken(self) -> dict[str, Any]:
        return super().defaults_taken() | {"read_voltage": "200 mV or less"}

    def excursion(self, parameter: str) -> np.ndarray:
        """The levels from rest to this parameter's voltage, and back to the last step before rest."""
        rest, level = self.source.rest, getattr(self, parameter)
        steps = math.ceil(abs(level - rest) / self.step - 1e-9)
        labrc.check_size(4 * steps, parameter="step")
        if steps < 5:
            raise Refused(
                f"A step of {self.step:g} V reaches {level:g} V in fewer than five. Give a smaller one, in volts.",
                parameter="step",
            )
        out = np.linspace(rest, level, steps + 1)
        return np.r_[out, out[-2:0:-1]]

    def execute(self) -> None:
        self.measured: list[tuple[np.ndarray, np.ndarray]] = []  # of each cycle: the currents, and which were limited
        try:
            fault, dead = self.play_cycles()
        except labrc.LabrcError:
            if self.measured:  # a run that is cut short has the results of its whole cycles
                self.report(**self.analyse().results)
            raise
        self.publish(findings := self.analyse())
        if remedy := advice(fault or findings.results["verdict"], findings.results.get("resistance", 0.0)):
            good = len(self.measured) - dead
            self.report(advice=(f"From cycle {good + 1} on: " if dead and good else "") + remedy)

    def play_cycles(self) -> tuple[str, int]:
        """Play the cycles. Gives "open" or "short" if the last ones found that, and how many did."""
        fault, dead = "", 0
        self.bench.play(self.first_reset)
        for number in range(1, self.cycles + 1):
            response = self.bench.play(self.cycle, partial(self.record_piece, number))
            self.measured.append((response.unclipped(self.top), response.in_compliance[self.top]))
            fault = analysis.contact_verdict(self.cycle[self.top], *self.measured[-1])
            dead = dead + 1 if fault else 0
            if dead == _DEAD_CYCLES or (number == _IDLE_CYCLES and self.analyse().results["verdict"] == "no switching"):
                break
        return fault, dead

    def analyse(self) -> analysis.Findings:
        volts, cycles = self.cycle[self.top], len(self.measured)
        amperes, limited = map(np.concatenate, zip(*self.measured, strict=True))
        return analysis.analyse_switching(
            np.tile(volts, cycles),
            amperes,
            np.arange(1, cycles + 1).repeat(len(volts)),
            limited,
            read_voltage=self.read_voltage,
            set_method=self.set_method,
            reset_method=self.reset_method,
        )

    def record_piece(self, cycle: int, piece: Response, rows: slice) -> None:
        self.record(
            self.loops,
            cycle=cycle,
            voltage=self.cycle[self.top][rows],
            current=piece.unclipped(self.top),
            in_compliance=piece.in_compliance[self.top],
        )

    def recover(self) -> None:
        """Reset the cell, since the cycle that was cut may have set it."""
        self.bench.play(self.first_reset)
