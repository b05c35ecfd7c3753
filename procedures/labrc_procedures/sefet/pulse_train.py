"""The procedure `pulse-train`: how trains of pulses raise and lower a conductance."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from pymeasure.experiment import FloatParameter, IntegerParameter

import labrc
from labrc import Level, Line, NumbersParameter, Plan, Refused, Result, Stimulus, Table
from labrc_procedures.sefet.transistor import CONDUCTANCE, HEALTH, TransistorProcedure, width_and_gap


class PulseTrain(TransistorProcedure):
    """Potentiation and depression by short pulses, a mixed train, and the growth per pulse against frequency.

    These are Figs. 2A, 2B and 2C of Gaurav et al. (2022). Each train starts from a reset and a reading at rest, which
    is pulse 0.
    """

    steps_each_way = IntegerParameter("Pulses up, and then down", minimum=0, default=100, description="0 for none")
    potentiation = FloatParameter("Pulse up", units="V", default=1.0)
    depression = FloatParameter("Pulse down", units="V", default=-1.0)
    width = FloatParameter("Width of those pulses", units="s", minimum=1e-6, default=0.06)
    gap = FloatParameter("Time from such a pulse to its reading", units="s", minimum=1e-6, default=0.06)
    mixed = NumbersParameter(
        "Pulses of the mixed train",
        units="V",
        default="3,3,3,0,0,3,3,0.8,0.8,3,0,3,0,0,0",
        description="Empty for none",
    )
    mixed_frequency = FloatParameter("Frequency of the mixed train", units="Hz", minimum=1e-5, default=0.4)
    frequencies = NumbersParameter("Frequencies", units="Hz", default="0.1,0.2,0.4,1", description="Empty for none")
    count = IntegerParameter("Pulses at each frequency", minimum=1, default=50)
    amplitude = FloatParameter("Pulse at each frequency", units="V", default=4.0)
    duty = FloatParameter("Share of a period that a pulse takes", minimum=0.01, maximum=0.99, default=0.6)
    read_voltage = FloatParameter("Read voltage", units="V", default=-1.0)

    rarely_set = ("gap", "mixed_frequency", "duty")
    quick = {"steps_each_way": 10, "frequencies": "0.5,1", "count": 5}
    plasticity = Table(pulse="", voltage="V", conductance="S", leakage="A", in_compliance="")
    stream = Table(time="s", voltage="V", conductance="S", leakage="A", in_compliance="")
    trains = Table(frequency="Hz", pulse="", conductance="S", leakage="A", in_compliance="")
    growth = Table(frequency="Hz", growth="")
    plots = (
        Line(
            plasticity,
            "pulse",
            "conductance",
            "voltage",
            "Potentiation and depression",
            style="points",
            marks="in_compliance",
            x_name="Pulse number",
            y_name=CONDUCTANCE,
            by_name="Pulse",
        ),
        Line(
            stream,
            "time",
            "conductance",
            "voltage",
            "Mixed train",
            style="points",
            marks="in_compliance",
            y_name=CONDUCTANCE,
            by_name="Pulse",
        ),
        Line(
            trains,
            "pulse",
            "conductance",
            "frequency",
            "Trains at each frequency",
            marks="in_compliance",
            x_name="Pulse number",
            y_name=CONDUCTANCE,
        ),
        Line(
            growth,
            "frequency",
            "growth",
            title="Mean growth per pulse",
            style="both",
            x_name="Pulse frequency",
            y_name="Mean of G(n) / G(n−1) − 1",
        ),
    )
    results = (
        Result("potentiation_ratio", about="Conductance after the last pulse up, over that at rest"),
        Result("depression_ratio", about="Conductance after the last pulse down, over that at rest"),
        Result("growth_per_pulse", about="By frequency: mean of G(n) / G(n-1) - 1, which the first pulse dominates"),
        *HEALTH,
    )

    def plan(self) -> Plan:
        self.choose_terminals()
        labrc.check_size(4 * self.steps_each_way + 1, parameter="steps_each_way")
        labrc.check_size(2 * self.count + 1, parameter="count")
        trains = [self.at_frequency(frequency) for frequency in self.frequencies]
        trains = (
            [self.up_and_down()] * bool(self.steps_each_way) + ([self.mixed_train()] if self.mixed else []) + trains
        )
        if not trains:
            raise Refused(
                "There is nothing to play. Give steps_each_way, mixed or frequencies.", parameter="frequencies"
            )
        return self.with_cable_check(sum(map(Plan, trains[1:]), Plan(trains[0])) + self.reset_plan(len(trains) + 1))

    def applied_levels(self) -> Iterator[Level]:
        yield from super().applied_levels()
        for name in ("potentiation", "depression"):
            yield Level(self.gate, name, getattr(self, name), played=bool(self.steps_each_way))
        yield Level(self.gate, "mixed", self.mixed)
        yield Level(self.gate, "amplitude", self.amplitude, played=bool(self.frequencies))
        yield Level(self.biased, "read_voltage", self.read_voltage)

    def up_and_down(self) -> Stimulus:
        volts = np.repeat([self.potentiation, self.depression], self.steps_each_way)
        return self.train(volts, self.width, self.gap, self.read_voltage)

    def mixed_train(self) -> Stimulus:
        width, gap = width_and_gap(self.mixed_frequency, self.duty, "mixed_frequency")
        return self.train(self.mixed, width, gap, self.read_voltage)

    def at_frequency(self, frequency: float) -> Stimulus:
        width, gap = width_and_gap(frequency, self.duty, "frequencies")
        return self.train(np.full(self.count, self.amplitude), width, gap, self.read_voltage)

    def execute(self) -> None:
        """Play the pulses up and down, the mixed train and the train at each frequency, each after a reset."""
        if steps := self.steps_each_way:
            volts = np.r_[0.0, np.repeat([self.potentiation, self.depression], steps)]
            response = self.measure(self.up_and_down(), self.plasticity, pulse=np.arange(len(volts)), voltage=volts)
            rest, up, down = response[self.drain][::steps]
            self.report(potentiation_ratio=up / (rest or np.nan), depression_ratio=down / (rest or np.nan))
        if self.mixed:
            time = np.arange(len(self.mixed) + 1) / self.mixed_frequency
            self.measure(self.mixed_train(), self.stream, time=time, voltage=[0.0, *self.mixed])
        growth, pulse = {}, np.arange(self.count + 1)
        for frequency in self.frequencies:
            response = self.measure(self.at_frequency(frequency), self.trains, frequency=frequency, pulse=pulse)
            conductance = response[self.drain] / self.read_voltage
            usable = (conductance > 0).all()  # noise about zero, or a flagged reading, has no ratio
            growth[f"{frequency:g} Hz"] = mean = np.mean(conductance[1:] / conductance[:-1]) - 1 if usable else np.nan
            self.record(self.growth, frequency=frequency, growth=mean)
            self.report(growth_per_pulse=growth)
        self.reset()
