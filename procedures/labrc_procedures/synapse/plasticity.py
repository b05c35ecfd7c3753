"""The procedure `plasticity`: how trains of equal pulses raise and lower a device's conductance."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from pymeasure.experiment import FloatParameter, IntegerParameter

import labrc
from labrc import Plan, Refused, Response, Stimulus, analysis
from labrc.reporting import PlasticityReport
from labrc_procedures.defaults import IN_SIMULATION
from labrc_procedures.sefet.transistor import HEALTH
from labrc_procedures.synapse.device import SynapseProcedure

_IN_SIMULATION = {
    "sefet": {"potentiation": 4.0, "depression": -1.0, "width": 0.06, "gap": 0.06},
    "memristor": {"potentiation": 3.0, "depression": -0.8, "width": 0.06, "gap": 0.06},
    "pani": {"potentiation": 0.6, "depression": -0.2, "width": 10.0, "depression_width": 3.0, "gap": 0.1},
    "rram": {"potentiation": 0.8, "depression": -1.1, "width": 1e-3, "gap": 0.025},
}
_FIRST_READS = 8  # which give the read noise


class Plasticity(PlasticityReport, SynapseProcedure):
    """Raise and lower the conductance by trains of equal pulses: its nonlinearity, asymmetry and number of states.

    The device is reset once, and then read after every pulse. The nonlinearity is NeuroSim's label, which is 0 for a
    straight line. If the first pulses do the most, it is positive going up and negative going down. A resumed run
    resets the device, and repeats the train that was cut.
    """

    potentiation = FloatParameter("Pulse up", units="V", description=IN_SIMULATION)
    depression = FloatParameter("Pulse down", units="V", description=IN_SIMULATION)
    read_voltage = FloatParameter("Read voltage", units="V", description=IN_SIMULATION)
    steps_each_way = IntegerParameter("Pulses up, and then down", minimum=4, default=50)
    repeats = IntegerParameter("Times up and down", minimum=1, default=3)
    width = FloatParameter("Width of a pulse", units="s", minimum=1e-6, description="If not given, 60 ms")
    depression_width = FloatParameter(
        "Width of a pulse down", units="s", minimum=1e-6, description="If not given, the same as width"
    )
    gap = FloatParameter("Time from a pulse to its reading", units="s", minimum=1e-6, description="If not given, 60 ms")

    rarely_set = ("depression_width",)
    optional = (
        *SynapseProcedure.optional,
        *("potentiation", "depression", "read_voltage", "width", "depression_width", "gap"),
    )
    quick = {"steps_each_way": 20}
    results = (*PlasticityReport.results, *HEALTH)

    def plan(self) -> Plan:
        self.choose_levels(_IN_SIMULATION)
        if self.potentiation == self.depression:
            raise Refused("The pulses up and down are the same. Give each with its sign.", parameter="depression")
        labrc.check_size(4 * self.steps_each_way + _FIRST_READS, parameter="steps_each_way")
        if (pulses := 2 * self.steps_each_way * self.repeats) > 10_000_000:
            raise Refused(
                f"That is {pulses:,} pulses, and a run has at most ten million. Ask for fewer.", parameter="repeats"
            )
        self.direction = np.repeat([1, -1], self.steps_each_way)
        self.volts = np.where(self.direction > 0, self.potentiation, self.depression)
        plan = Plan(self.up_and_down(_FIRST_READS)) + Plan(self.up_and_down(0), self.repeats - 1)
        return self.finished_plan(plan + self.reset_plan(2), self.read_voltage)

    def not_needed(self) -> tuple[str, ...]:
        return tuple(name for name in super().not_needed() if name != "reset_compliance")

    def up_and_down(self, reads: int) -> Stimulus:
        """A stimulus of `reads` reads, and then the pulses up and the pulses down, each with its read."""
        widths = np.where(self.direction > 0, self.width, self.depression_width or self.width)
        train = self.train(self.volts, widths, self.gap, self.read_voltage, reads)
        if not self.is_two_terminal or self.compliance == self.reset_compliance:
            return train
        most = self.bench.terminals[self.gate].compliance or np.nan
        is_down = np.arange(len(train)) >= reads + 2 * self.steps_each_way
        return self.limited(train, np.where(is_down, self.reset_compliance or most, self.compliance or most))

    def defaults_taken(self) -> dict[str, Any]:
        return super().defaults_taken() | {"depression_width": self.width}

    def execute(self) -> None:
        """Reset the device, play the trains up and down, and analyse the conductance after every pulse."""
        conductances, directions = [], []
        self.reset()
        for repeat in range(self.repeats):
            reads = 0 if repeat else _FIRST_READS
            count = repeat * len(self.volts) + np.arange(1, len(self.volts) + 1)
            columns = {"pulse": count, "voltage": self.volts, "direction": self.direction}
            columns = {name: np.r_[np.zeros(reads, int), values] for name, values in columns.items()}
            response = self.bench.play(self.up_and_down(reads), partial(self.record_piece, columns))
            self.note_health(response)
            conductances.append(response[self.drain] / self.read_voltage)
            directions.append(columns["direction"])
        self.reset()
        findings = analysis.analyse_plasticity(np.concatenate(conductances), np.concatenate(directions))
        self.publish(self.conclude(findings))

    def record_piece(self, columns: dict[str, np.ndarray], piece: Response, rows: slice) -> None:
        known = {name: values[rows] for name, values in columns.items()}
        self.record_readings(self.plasticity, piece, self.read_voltage, **known)
