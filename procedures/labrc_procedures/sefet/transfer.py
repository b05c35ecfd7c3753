"""transfer"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from pymeasure.experiment import FloatParameter, IntegerParameter

import labrc
from labrc import Level, Line, NumbersParameter, Plan, Refused, Result, Stimulus, Table, WrongWiring
from labrc_procedures.sefet.curves import transfer_figures
from labrc_procedures.sefet.transistor import HEALTH, TransistorProcedure


class Transfer(TransistorProcedure):
    """Transfer and output curves of a transistor, there and back: threshold, transconductance, on/off and hysteresis.

    A reset comes before each curve and after the last. The results are those of the first transfer curve. An ionic
    device keeps charging while it is swept, so they hold for this sweep rate only.
    """

    start = FloatParameter("First gate voltage", units="V", default=-3.0)
    stop = FloatParameter("Gate voltage at the turn", units="V", default=4.0)
    points = IntegerParameter("Points one way", minimum=5, maximum=500_000, default=71)
    dwell = FloatParameter("Time at each point", units="s", minimum=0, default=0.1, description="0 is the least")
    drain_voltages = NumbersParameter("Drain voltage of each transfer curve", units="V", default="-1")
    gate_voltages = NumbersParameter(
        "Gate voltage of each output curve", units="V", default="0,2,3,4", description="Empty for none"
    )
    drain_stop = FloatParameter("Drain voltage at an output curve's turn", units="V", default=-1.0)

    auto_range = True
    quick = {"points": 13, "gate_voltages": "4"}
    transfer = Table(
        drain="V",
        gate="V",
        direction="",
        current="A",
        magnitude="A",
        leakage="A",
        in_compliance="",
        leakage_in_compliance="",
    )
    output = Table(
        gate="V", drain="V", direction="", current="A", leakage="A", in_compliance="", leakage_in_compliance=""
    )
    plots = (
        Line(
            transfer,
            x="gate",
            y="magnitude",
            by="drain",
            title="Transfer curves, there and back",
            log_y=True,
            marks="in_compliance",
        ),
        Line(output, x="drain", y="current", by="gate", title="Output curves, there and back", marks="in_compliance"),
        Line(transfer, x="gate", y="leakage", by="drain", title="Gate leakage", marks="leakage_in_compliance"),
    )
    results = (
        Result("threshold", "V", "Where the steepest tangent of the way out meets the off-current"),
        Result("transconductance", "S", "The slope of that tangent"),
        Result("on_off_ratio", about="The largest current of the loop over the smallest"),
        Result("hysteresis", "V", "Gate voltage on the way out less that on the way back, at half the current"),
        *HEALTH,
    )

    def plan(self) -> Plan:
        self.choose_terminals()
        if self.biased == self.gate:
            raise WrongWiring("A transfer curve needs a source on the gate and another on the drain. Try iv-sweep.")
        if self.start == self.stop:
            raise Refused("The gate's sweep starts where it turns. Give another stop.", parameter="stop")
        if not self.drain_voltages or 0 in self.drain_voltages:
            raise Refused("Give at least one drain voltage, and none of 0 V.", parameter="drain_voltages")
        spans = {self.drain: (min(self.drain_voltages), max(self.drain_voltages))}
        plan = Plan(self.transfer_sweep(self.drain_voltages[0]), len(self.drain_voltages), spans=spans)
        if self.gate_voltages:
            spans = {self.gate: (min(self.gate_voltages), max(self.gate_voltages))}
            plan += Plan(self.output_sweep(self.gate_voltages[0]), len(self.gate_voltages), spans=spans)
        return self.with_cable_check(plan + self.reset_plan(len(self.drain_voltages) + len(self.gate_voltages) + 1))

    def applied_levels(self) -> Iterator[Level]:
        yield from super().applied_levels()
        for name in ("start", "stop", "gate_voltages"):
            yield Level(self.gate, name, getattr(self, name))
        yield Level(self.drain, "drain_voltages", self.drain_voltages)
        yield Level(self.drain, "drain_stop", self.drain_stop, played=bool(self.gate_voltages))

    def transfer_sweep(self, drain: float) -> Stimulus:
        sweep = labrc.sweep(self.gate, self.start, self.stop, self.points, cycles=1, hold={self.drain: drain})
        return self.steps(sweep.levels, self.dwell)

    def output_sweep(self, gate: float) -> Stimulus:
        sweep = labrc.sweep(self.drain, 0.0, self.drain_stop, self.points, cycles=1, hold={self.gate: gate})
        return self.steps(sweep.levels, self.dwell)

    def execute(self) -> None:
        for number, drain in enumerate(self.drain_voltages):
            current = self.trace(sweep := self.transfer_sweep(drain), self.transfer)
            if number == 0:
                self.report(**transfer_figures(sweep[self.gate], current))
        for gate in self.gate_voltages:
            self.trace(self.output_sweep(gate), self.output)
        self.reset()

    def trace(self, sweep: Stimulus, table: Table) -> np.ndarray:
        direction = np.where(np.arange(len(sweep)) < self.points, "there", "back")
        return self.measure(sweep, table, gate=sweep[self.gate], drain=sweep[self.drain], direction=direction)[
            self.drain
        ]
