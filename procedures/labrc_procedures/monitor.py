"""The procedure `monitor`: the current against time at a constant bias."""

from __future__ import annotations

from typing import Any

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
from labrc.common import VOLTS_OR_AMPERES, format_quantity
from labrc_procedures.readings import ReadingColumns
from labrc_procedures.series import GAP_RESULTS, Series, count_readings, gap_results
from labrc_procedures.terminals import gentle_bias, to_drive, to_read


class Monitor(labrc.Procedure):
    """Hold a bias and follow the current against time, with its noise and drift.

    The bias stays on throughout, for up to a million readings. A terminal that forces a current is held at a current,
    as in `top=10uA`, and its voltage is followed. A reading in compliance is kept and marked. A resumed run takes only
    the missing readings, and its times include the break.
    """

    hold = LevelsParameter(
        "Bias",
        units=VOLTS_OR_AMPERES,
        description="As in e0=0.5,e6=-0.2. If empty, the first source at 0.1 V, or 1 µA at most, from rest",
    )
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
        Result("noise", "A", "Standard deviation of the readings about a fitted straight line"),
        Result("drift", "A/s", "Slope of that line"),
        Result("flagged", about="Readings that were clipped or in compliance, and are left out of the other results"),
        *GAP_RESULTS,
    )

    def plan(self) -> Plan:
        self.levels = self.hold or self.default_hold()
        for name, level in self.levels.items():
            self.require_unit("hold", name, level)
        terminals = self.bench.terminals
        self.columns = ReadingColumns(self.bench, to_read(self.bench, self.read, next(iter(self.levels))))
        self.trace = Table(time="s", **self.columns.units, gap="s")
        held = [f"{name} = {format_quantity(level, terminals[name].level_unit)}" for name, level in self.levels.items()]
        self.plots = tuple(self.columns.lines(self.trace, "time", title=f"Held at {', '.join(held)}", gaps="gap"))
        unit = " or ".join(dict.fromkeys(terminal.unit for terminal in self.columns.terminals.values()))
        self.results = tuple(Result(r.name, r.unit.replace("A", unit), r.about) for r in Monitor.results)
        return Plan(self.stimulus())

    def defaults_taken(self) -> dict[str, Any]:
        return {"hold": self.levels}

    def default_hold(self) -> dict[str, float]:
        name = to_drive(self.bench, "")
        return {name: gentle_bias(self.bench.terminals[name])}

    def stimulus(self) -> Stimulus:
        count = count_readings(self.duration, self.interval)
        if count < 3:
            raise Refused("Noise needs three readings. Lengthen duration or shorten interval.", parameter="duration")
        sense = {name: Sense(integration=self.integration) for name in self.columns.terminals}
        return plateaus(self.levels, np.full(count, self.interval), self.columns.terminals, sense=sense)

    def execute(self) -> None:
        self.series = Series(self.bench, self.stimulus(), self.record_piece)
        response = self.series.play()
        figures = {name: _statistics(response.time, response[name]) for name in self.columns.terminals}
        for number, result in enumerate(("mean", "noise", "drift")):
            values = {name: each[number] for name, each in figures.items()}
            self.report(**{result: values if len(values) > 1 else values.popitem()[1]})
        self.report(flagged=self.columns.flagged(response), **gap_results(self.series.gaps))

    def recover(self) -> None:
        if self.series.is_under_way(self.seam):
            self.series.carry_on_after(self.seam)

    def record_piece(self, piece: Response, _rows: slice, gap: np.ndarray) -> None:
        self.record(self.trace, time=piece.time, **self.columns.of(piece), gap=gap)


def _statistics(time: np.ndarray, values: np.ndarray) -> tuple[float, float, float]:
    """The mean, the standard deviation about a straight line, and that line's slope."""
    good = np.isfinite(values)
    if np.count_nonzero(good) < 3:
        return np.nan, np.nan, np.nan
    line = np.polyfit(time[good], values[good], 1)
    return values[good].mean(), np.std(values[good] - np.polyval(line, time[good]), ddof=2), line[0]
