"""retention"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from pymeasure.experiment import FloatParameter, IntegerParameter

import labrc
from labrc import Level, Line, NumbersParameter, Plan, Refused, Result, Stimulus, Table
from labrc_procedures.sefet.curves import fit_decay
from labrc_procedures.sefet.transistor import HEALTH, TransistorProcedure, width_and_gap


class Retention(TransistorProcedure):
    """How fast the conductance decays after writing, at several read voltages.

    The defaults are those of Fig. 2D of Gaurav et al. (2022). The read voltage stays on during the decay, and changes
    its pace. Each decay is fitted by one exponential above a floor.
    """

    read_voltages = NumbersParameter("Read voltages", units="V", default="-1,-1.5,-0.5,0.5,1")
    amplitude = FloatParameter("Write pulse", units="V", default=4.0)
    count = IntegerParameter("Write pulses", minimum=1, default=5)
    frequency = FloatParameter("Frequency of the write pulses", units="Hz", minimum=1e-5, default=0.4)
    duty = FloatParameter("Share of a period that a pulse takes", minimum=0.01, maximum=0.99, default=0.6)
    duration = FloatParameter("Time for which each decay is followed", units="s", minimum=0, default=50.0)
    interval = FloatParameter("Time between its readings", units="s", minimum=1e-6, default=0.25)

    quick = {"read_voltages": "-1,1", "duration": 30.0, "interval": 0.5}
    decays = Table(read_voltage="V", time="s", current="A", conductance="S", leakage="A", in_compliance="")
    times = Table(read_voltage="V", decay_seconds="s", uncertainty="s")
    plots = (
        Line(
            decays,
            x="time",
            y="conductance",
            by="read_voltage",
            title="Decay after writing",
            log_y=True,
            marks="in_compliance",
        ),
        Line(times, x="read_voltage", y="decay_seconds", title="Decay time", style="points"),
    )
    results = (
        Result("decay_seconds", "s", "Time to 1/e at the first read voltage; NaN if no decay stands out of the noise"),
        Result("decay_seconds_uncertainty", "s", "Its standard error, from the scatter about the fit"),
        *HEALTH,
    )

    def plan(self) -> Plan:
        self.choose_terminals()
        if not self.read_voltages or 0 in self.read_voltages:
            raise Refused("Give at least one read voltage, and none of 0 V.", parameter="read_voltages")
        labrc.check_size(2 * self.count, parameter="count")
        labrc.check_size(2 * self.count + self.duration / self.interval, parameter="duration")
        self.points = round(self.duration / self.interval)
        if self.points < 5:
            raise Refused("A fit needs five readings. Give a duration of five intervals or more.", parameter="duration")
        spans, runs = {self.biased: (min(self.read_voltages), max(self.read_voltages))}, len(self.read_voltages)
        plan = Plan(self.write_and_watch(self.read_voltages[0]), runs, spans=spans) + self.reset_plan(runs + 1)
        return self.with_cable_check(plan)

    def applied_levels(self) -> Iterator[Level]:
        yield from super().applied_levels()
        yield Level(self.gate, "amplitude", self.amplitude)
        yield Level(self.biased, "read_voltages", self.read_voltages)

    def write_and_watch(self, read_voltage: float) -> Stimulus:
        width, gap = width_and_gap(self.frequency, self.duty, "frequency")
        slot = np.arange(self.count + self.points - 1)
        watching = slot >= self.count - 1  # the gap after the last pulse is the first interval
        widths, gaps = np.where(slot < self.count, width, 0.0), np.where(watching, self.interval, gap)
        return self.pulses(self.amplitude, widths, gaps, read_voltage, measured=watching)

    def execute(self) -> None:
        time = self.interval * np.arange(1, self.points + 1)
        for number, volts in enumerate(self.read_voltages):
            response = self.measure(self.write_and_watch(volts), self.decays, read_voltage=volts, time=time)
            tau, error = fit_decay(response.time - response.time[0], response[self.drain])
            self.record(self.times, read_voltage=volts, decay_seconds=tau, uncertainty=error)
            if number == 0:
                self.report(decay_seconds=tau, decay_seconds_uncertainty=error)
        self.reset()
