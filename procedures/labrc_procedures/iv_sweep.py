"""iv-sweep"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from pymeasure.experiment import FloatParameter, IntegerParameter, Parameter

import labrc
from labrc import (
    Level,
    LevelsParameter,
    Line,
    NamesParameter,
    NumbersParameter,
    Plan,
    Refused,
    Response,
    Result,
    Sense,
    Stimulus,
    Table,
)
from labrc_procedures.terminals import by_unit, reading_columns, to_drive, to_read


class IVSweep(labrc.Procedure):
    """Current against one terminal's voltage, one way or in cycles, while a second terminal is stepped.

    Each step is one shot. Terminals that are not named stay at rest.
    """

    terminal = Parameter("Swept terminal", default="", description="The bench's first source if empty")
    start = FloatParameter("First voltage", units="V", description="If not given, -1 V or the limit if nearer")
    stop = FloatParameter("Last voltage", units="V", description="If not given, +1 V or the limit if nearer")
    points = IntegerParameter("Points one way", minimum=2, maximum=1_000_000, default=101)
    cycles = IntegerParameter("Cycles there and back", minimum=0, default=0, description="0 sweeps one way")
    dwell = FloatParameter("Time at each point", units="s", minimum=0, default=0.0, description="0 is the least")
    read = NamesParameter("Terminals to read", default="", description="The bench's outputs if empty")
    step_terminal = Parameter("Stepped terminal", default="", description="Held at each of the steps in turn")
    steps = NumbersParameter("Voltages of the stepped terminal", units="V", default="")
    hold = LevelsParameter("Other biases", description="As in drain=-1,e5=0.2")
    integration = FloatParameter("Integration time", units="s", minimum=0, description="The bench's if not given")
    compliance = FloatParameter("Lower compliance", units="A", minimum=0, description="For the swept terminal")

    default_bench = "sim-dnpu"
    optional = ("start", "stop", "integration", "compliance")
    quick = {"points": 11, "step_terminal": "e1", "steps": "-0.6,-0.2,0.2,0.6"}
    curve = Table(step="V", voltage="V", current="A")
    plots: tuple[Line, ...] = (Line(curve, x="voltage", y="current", by="step"),)
    results = (
        Result("peak_current", "A", "The largest magnitude among the readings that are not flagged"),
        Result("flagged", about="Readings that were clipped or in compliance"),
    )

    def plan(self) -> Plan:
        self.swept = to_drive(self.bench, self.terminal)
        self.columns = reading_columns(self.bench, to_read(self.bench, self.read, self.swept))
        if bool(self.step_terminal) != bool(self.steps):
            raise Refused("Give step_terminal and steps together, as in e1 and -0.5,0,0.5.", parameter="steps")
        roles = [self.swept, self.step_terminal, *self.hold]
        if len(set(roles)) < len(roles):
            raise Refused("A terminal is swept, stepped or held, not two of these.", parameter="terminal")
        stepped = {"step": "V"} if self.steps else {}
        units = {column: self.bench.terminals[name].unit for name, column in self.columns.items()}
        self.curve = Table(**stepped, voltage="V", **units)
        title = f"Sweep of {self.swept}" + (f" at each level of {self.step_terminal}" if self.steps else "")
        by = "step" if self.steps else None
        self.plots = tuple(Line(self.curve, "voltage", ys, by, title) for ys in by_unit(self.bench, self.columns))
        if not self.steps:
            return Plan(self.sweep(None))
        spans = {self.step_terminal: (min(self.steps), max(self.steps))}
        return Plan(self.sweep(self.steps[0]), len(self.steps), spans=spans)

    def applied_levels(self) -> Iterator[Level]:
        start, stop = self.ends()
        yield Level(self.swept, "start", start)
        yield Level(self.swept, "stop", stop)

    def ends(self) -> tuple[float, float]:
        start, stop = np.clip([-1.0, 1.0], *self.bench.limits().span(self.swept)).tolist()
        return start if self.start is None else self.start, stop if self.stop is None else self.stop

    def sweep(self, step: float | None) -> Stimulus:
        sense = {name: Sense(integration=self.integration) for name in self.columns}
        sense[self.swept] = Sense(integration=self.integration, compliance=self.compliance)
        return labrc.sweep(
            self.swept,
            *self.ends(),
            self.points,
            cycles=self.cycles,
            hold=self.hold | ({} if step is None else {self.step_terminal: step}),
            dwell=self.dwell,
            read=self.columns,
            sense=sense,
        )

    def execute(self) -> None:
        peak, flagged = np.nan, 0
        for step in self.steps or [None]:
            sweep = self.sweep(step)
            response = self.bench.play(sweep, partial(self.record_piece, sweep, step))
            for name in self.columns:
                flagged += int(response.flags[name].sum())
                if self.bench.terminals[name].unit == "A":
                    peak = np.fmax(peak, np.fmax.reduce(np.abs(response[name])))
            self.report(peak_current=peak, flagged=flagged)

    def record_piece(self, sweep: Stimulus, step: float | None, piece: Response, rows: slice) -> None:
        readings = {column: piece[name] for name, column in self.columns.items()}
        self.record(self.curve, **({} if step is None else {"step": step}), voltage=sweep[self.swept][rows], **readings)
