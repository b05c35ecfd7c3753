"""monitor"""

from __future__ import annotations

import numpy as np
from pymeasure.experiment import FloatParameter

import labrc
from labrc import (
    LevelsParameter,
    Line,
    NamesParameter,
    Plan,
    Refused,
    Response,
    Result,
    Sense,
    Stimulus,
    Table,
    plateaus,
)
from labrc_procedures.terminals import by_unit, reading_columns, to_drive, to_read


class Monitor(labrc.Procedure):
    """Hold a bias and follow the current against time, with its noise and drift.

    It is one shot, so the bias is never interrupted.
    """

    hold = LevelsParameter("Bias", description="As in e0=0.5,e6=-0.2. If empty, the first source at 0.1 V from rest")
    duration = FloatParameter("Duration", units="s", minimum=0, default=10.0)
    interval = FloatParameter("Time between readings", units="s", minimum=1e-6, default=0.1)
    read = NamesParameter("Terminals to read", default="", description="The bench's outputs if empty")
    integration = FloatParameter("Integration time", units="s", minimum=0, description="The bench's if not given")

    default_bench = "sim-dnpu"
    optional = ("integration",)
    quick = {"duration": 2.0}
    trace = Table(time="s", current="A")
    plots: tuple[Line, ...] = (Line(trace, x="time", y="current"),)
    results: tuple[Result, ...] = (
        Result("mean", "A"),
        Result("noise", "A", "Standard deviation of one reading about the straight line"),
        Result("drift", "A/s", "Slope of that line"),
        Result("flagged", about="Readings that were clipped or in compliance, and are left out of these"),
    )

    def plan(self) -> Plan:
        self.levels = self.hold or self.gentle_bias()
        self.columns = reading_columns(self.bench, to_read(self.bench, self.read, next(iter(self.levels))))
        units = {column: self.bench.terminals[name].unit for name, column in self.columns.items()}
        self.trace = Table(time="s", **units)
        title = "Held at " + ", ".join(f"{name} = {level:g} V" for name, level in self.levels.items())
        self.plots = tuple(Line(self.trace, "time", ys, title=title) for ys in by_unit(self.bench, self.columns))
        unit = " or ".join(dict.fromkeys(units.values()))
        self.results = tuple(Result(r.name, r.unit.replace("A", unit), r.about) for r in Monitor.results)
        return Plan(self.stimulus())

    def gentle_bias(self) -> dict[str, float]:
        terminal = self.bench.terminals[name := to_drive(self.bench, "")]
        return {name: min(terminal.rest + 0.1, terminal.span[1])}

    def stimulus(self) -> Stimulus:
        count = round(self.duration / self.interval)
        labrc.check_size(count, parameter="duration")
        if count < 3:
            raise Refused("Noise needs three readings. Lengthen duration or shorten interval.", parameter="duration")
        sense = {name: Sense(integration=self.integration) for name in self.columns}
        return plateaus(self.levels, np.full(count, self.interval), self.columns, sense=sense)

    def execute(self) -> None:
        response = self.bench.play(self.stimulus(), self.record_piece)
        figures = {name: _statistics(response.time, response[name]) for name in self.columns}
        for number, result in enumerate(("mean", "noise", "drift")):
            values = {name: each[number] for name, each in figures.items()}
            self.report(**{result: values if len(values) > 1 else values.popitem()[1]})
        self.report(flagged=sum(np.count_nonzero(response.flags[name]) for name in self.columns))

    def record_piece(self, piece: Response, _rows: slice) -> None:
        self.record(self.trace, time=piece.time, **{column: piece[name] for name, column in self.columns.items()})


def _statistics(time: np.ndarray, values: np.ndarray) -> tuple[float, float, float]:
    good = np.isfinite(values)
    if np.count_nonzero(good) < 3:
        return np.nan, np.nan, np.nan
    line = np.polyfit(time[good], values[good], 1)
    return values[good].mean(), np.std(values[good] - np.polyval(line, time[good]), ddof=2), line[0]
