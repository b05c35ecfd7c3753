"""retention"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from pymeasure.experiment import FloatParameter, IntegerParameter

import labrc
from labrc import Level, Line, NumbersParameter, Plan, Refused, Response, Result, Stimulus, Table
from labrc_procedures.sefet.curves import fit_decay
from labrc_procedures.sefet.transistor import HEALTH, TransistorProcedure, width_and_gap
from labrc_procedures.series import GAP_RESULTS, Series, count_readings, gap_results


class Retention(TransistorProcedure):
    """How fast the conductance decays after writing, at several read voltages.

    The defaults are those of Fig. 2D of Gaurav et al. (2022). The read voltage stays on during the decay, and changes
    its pace. Each decay is fitted by one exponential above a floor. A resumed run goes on with the decay that was
    cut, without a reset, and its times include the break.
    """

    read_voltages = NumbersParameter("Read voltages", units="V", default="-1,-1.5,-0.5,0.5,1")
    amplitude = FloatParameter("Write pulse", units="V", default=4.0)
    count = IntegerParameter("Write pulses", minimum=1, default=5)
    frequency = FloatParameter("Frequency of the write pulses", units="Hz", minimum=1e-5, default=0.4)
    duty = FloatParameter("Share of a period that a pulse takes", minimum=0.01, maximum=0.99, default=0.6)
    duration = FloatParameter("Time for which each decay is followed", units="s", minimum=0, default=50.0)
    interval = FloatParameter("Time between its readings", units="s", minimum=1e-6, default=0.25)

    quick = {"read_voltages": "-1,1", "duration": 30.0, "interval": 0.5}
    decays = Table(read_voltage="V", time="s", current="A", conductance="S", leakage="A", in_compliance="", gap="s")
    times = Table(read_voltage="V", decay_seconds="s", uncertainty="s", gap_seconds="s")
    plots = (
        Line(
            decays,
            x="time",
            y="conductance",
            by="read_voltage",
            title="Decay after writing",
            log_y=True,
            marks="in_compliance",
            gaps="gap",
        ),
        Line(
            times,
            x="read_voltage",
            y="decay_seconds",
            title="Decay time",
            style="points",
            marks="gap_seconds",
            marks_mean="fitted across a gap",
        ),
    )
    results = (
        Result("decay_seconds", "s", "Time to 1/e at the first read voltage; NaN if no decay stands out of the noise"),
        Result("decay_seconds_uncertainty", "s", "Its standard error, from the scatter about the fit"),
        *HEALTH,
        *GAP_RESULTS,
    )
    series: Series | None = None

    def plan(self) -> Plan:
        self.choose_terminals()
        if not self.read_voltages or 0 in self.read_voltages:
            raise Refused("Give at least one read voltage, and none of 0 V.", parameter="read_voltages")
        labrc.check_size(2 * self.count, parameter="count")
        self.points = count_readings(self.duration, self.interval, other_steps=2 * self.count - 1)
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
        gaps: list[float] = []
        for number, volts in enumerate(self.read_voltages):
            self.reset()
            self.series = Series(self.bench, self.write_and_watch(volts), partial(self.record_piece, volts))
            response = self.series.play()
            for part in self.series.parts:
                self.note_health(part)
            tau, error = fit_decay(response.time - response.time[0], response[self.drain])
            unbiased = float(sum(self.series.gaps))
            self.record(self.times, read_voltage=volts, decay_seconds=tau, uncertainty=error, gap_seconds=unbiased)
            if number == 0:
                self.report(decay_seconds=tau, decay_seconds_uncertainty=error)
            gaps += self.series.gaps
            self.report(**gap_results(gaps))
        self.reset()

    def recover(self) -> None:
        """A decay with readings goes on. One with none may have had only some of its pulses, so it begins again."""
        if self.series and self.series.is_under_way(self.seam):
            self.refuse_crossed_cables()
            self.series.carry_on_after(self.seam)
        else:
            super().recover()

    def record_piece(self, volts: float, piece: Response, rows: slice, gap: np.ndarray) -> None:
        """Time counts from the end of the last pulse, which is one interval before the first reading."""
        if rows.start == 0:
            self.pulses_ended = piece.time[0] - self.interval
        on_schedule = self.interval * np.arange(rows.start + 1, rows.stop + 1)
        time = piece.time - self.pulses_ended if self.series and self.series.gaps else on_schedule
        self.record_readings(self.decays, piece, volts, read_voltage=volts, time=time, gap=gap)
