"""The procedure `transfer`: the transfer and output curves of a transistor."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from pymeasure.experiment import FloatParameter, IntegerParameter

import labrc
from labrc import Level, Line, NumbersParameter, Plan, Refused, Response, Stimulus, Table, WrongWiring
from labrc.analysis import analyse_transfer, check_geometry
from labrc.reporting import TransferReport
from labrc_procedures.sefet.transistor import HEALTH, TransistorProcedure

_GEOMETRY = ("channel_width", "channel_length", "gate_capacitance", "channel_thickness")


class Transfer(TransferReport, TransistorProcedure):
    """Transfer and output curves of a transistor, there and back: threshold, on/off, hysteresis, swing and mobility.

    A reset comes before each curve and after the last. The results are those of the first transfer curve. An ionic
    device keeps charging while it is swept, so they hold for this sweep rate only. The mobility needs the channel's
    width and length, and the gate capacitance.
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
    channel_width = FloatParameter("Width of the channel", units="m", minimum=0, description="For the mobility")
    channel_length = FloatParameter("Length of the channel", units="m", minimum=0, description="For the mobility")
    gate_capacitance = FloatParameter(
        "Gate capacitance for a unit of area", units="F/m²", minimum=0, description="1 µF/cm² is 0.01 F/m²"
    )
    channel_thickness = FloatParameter(
        "Thickness of the channel", units="m", minimum=0, description="For µC* of an electrochemical transistor"
    )

    rarely_set = _GEOMETRY
    optional = (*TransistorProcedure.optional, *_GEOMETRY)
    auto_range = True
    quick = {"points": 13, "gate_voltages": "4"}
    output = Table(
        gate="V", drain="V", direction="", current="A", leakage="A", in_compliance="", leakage_in_compliance=""
    )
    plots = (
        TransferReport.plots[0],
        Line(
            output,
            "drain",
            "current",
            "gate",
            "Output curves",
            marks="in_compliance",
            arrows=True,
            x_name="Drain voltage",
            y_name="Drain current",
            by_name="Gate voltage",
        ),
        *TransferReport.plots[1:],
    )
    results = (*TransferReport.results, *HEALTH)

    @property
    def geometry(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in _GEOMETRY}

    def plan(self) -> Plan:
        self.choose_terminals()
        check_geometry(**self.geometry)
        if self.biased == self.gate:
            raise WrongWiring("A transfer curve needs a source on the gate and another on the drain. Try iv-sweep.")
        if self.start == self.stop:
            raise Refused("The gate's sweep starts where it turns. Give another stop.", parameter="stop")
        if not self.drain_voltages or 0 in self.drain_voltages:
            raise Refused("Give at least one drain voltage, and none of 0 V.", parameter="drain_voltages")
        stepped = {self.drain: self.drain_voltages}
        plan = Plan(self.transfer_sweep(self.drain_voltages[0]), len(self.drain_voltages), stepped=stepped)
        if self.gate_voltages:
            stepped = {self.gate: self.gate_voltages}
            plan += Plan(self.output_sweep(self.gate_voltages[0]), len(self.gate_voltages), stepped=stepped)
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
            response = self.trace(sweep := self.transfer_sweep(drain), self.transfer)
            if number == 0:
                leakage = response.unclipped(self.gate) if self.has_leakage else None
                gate, current = sweep[self.gate], response[self.drain]
                self.publish(analyse_transfer(gate, current, leakage, drain_voltage=drain, **self.geometry))
        for gate in self.gate_voltages:
            self.trace(self.output_sweep(gate), self.output)
        self.reset()

    def trace(self, sweep: Stimulus, table: Table) -> Response:
        direction = np.where(np.arange(len(sweep)) < self.points, "there", "back")
        return self.measure(sweep, table, gate=sweep[self.gate], drain=sweep[self.drain], direction=direction)
