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
    SourceParameter,
    Stimulus,
    Table,
)
from labrc.common import VOLTS_OR_AMPERES
from labrc_procedures.readings import ReadingColumns
from labrc_procedures.terminals import gentle_current, to_drive, to_read


class IVSweep(labrc.Procedure):
    """Current against one terminal's voltage, one way or in cycles, while a second terminal is stepped.

    Each step is one shot. Terminals that are not named stay at rest. On a terminal that forces a current, the levels
    are in amperes, as in `10 uA`, and the curve is the voltage against that current. A reading in compliance stays in
    the curve, and is marked in a column `in_compliance`.
    """

    terminal = Parameter("Swept terminal", default="", description="The bench's first source if empty")
    start = SourceParameter("First level", description="If not given, -1 V or the limit if nearer; -1 µA at most")
    stop = SourceParameter("Last level", description="If not given, +1 V or the limit if nearer; +1 µA at most")
    points = IntegerParameter("Points one way", minimum=2, maximum=1_000_000, default=101)
    cycles = IntegerParameter("Cycles there and back", minimum=0, default=0, description="0 sweeps one way")
    dwell = FloatParameter("Time at each point", units="s", minimum=0, default=0.0, description="0 is the least")
    read = NamesParameter("Terminals to read", default="", description="The bench's outputs if empty")
    step_terminal = Parameter("Stepped terminal", default="", description="Held at each of the steps in turn")
    steps = NumbersParameter("Levels of the stepped terminal", units=VOLTS_OR_AMPERES, default="")
    hold = LevelsParameter("Other biases", units=VOLTS_OR_AMPERES, description="As in drain=-1,e5=0.2")
    integration = FloatParameter("Integration time", units="s", minimum=0, description="The bench's if not given")
    compliance = SourceParameter("Lower compliance", minimum=0, description="For the swept terminal")

    default_bench = "sim-dnpu"
    optional = ("start", "stop", "integration", "compliance")
    quick = {"points": 11, "step_terminal": "e1", "steps": "-0.6,-0.2,0.2,0.6"}
    curve = Table(step="V", voltage="V", current="A")
    plots: tuple[Line, ...] = (Line(curve, x="voltage", y="current", by="step"),)
    results: tuple[Result, ...] = (
        Result("peak_current", "A", "The largest magnitude among the readings that are not flagged"),
        Result("flagged", about="Readings that were clipped or in compliance"),
    )

    def plan(self) -> Plan:
        self.swept = to_drive(self.bench, self.terminal)
        if bool(self.step_terminal) != bool(self.steps):
            raise Refused("Give step_terminal and steps together, as in e1 and -0.5,0,0.5.", parameter="steps")
        roles = [self.swept, self.step_terminal, *self.hold]
        if len(set(roles)) < len(roles):
            raise Refused("A terminal is swept, stepped or held, not two of these.", parameter="terminal")
        self.check_units()
        source = self.bench.terminals[self.swept]
        self.axis = source.force
        self.columns = ReadingColumns(self.bench, to_read(self.bench, self.read, self.swept), taken=[self.axis])
        stepped = {"step": self.bench.terminals[self.step_terminal].level_unit} if self.steps else {}
        self.curve = Table(**stepped, **{self.axis: source.level_unit}, **self.columns.units)
        title = f"Sweep of {self.swept}" + (f" at each level of {self.step_terminal}" if self.steps else "")
        self.plots = tuple(self.columns.lines(self.curve, self.axis, "step" if self.steps else None, title))
        peak, flagged = IVSweep.results
        self.peak = Result("peak_voltage", "V", peak.about) if source.force == "current" else peak
        self.results = (self.peak, flagged)
        if not self.steps:
            return Plan(self.sweep(None))
        spans = {self.step_terminal: (min(self.steps), max(self.steps))}
        return Plan(self.sweep(self.steps[0]), len(self.steps), spans=spans)

    def check_units(self) -> None:
        self.require_unit("start", self.swept, self.start)
        self.require_unit("stop", self.swept, self.stop)
        self.require_unit("compliance", self.swept, self.compliance, compliance=True)
        if self.steps:
            self.require_unit("steps", self.step_terminal, self.steps)
        for name, level in self.hold.items():
            self.require_unit("hold", name, level)

    def applied_levels(self) -> Iterator[Level]:
        start, stop = self.ends()
        yield Level(self.swept, "start", start)
        yield Level(self.swept, "stop", stop)

    def ends(self) -> tuple[float, float]:
        source, usual = self.bench.terminals[self.swept], np.array([-1.0, 1.0])
        if source.force == "current":
            usual = source.rest + usual * gentle_current(source)
        start, stop = np.clip(usual, *source.span).tolist()
        return start if self.start is None else self.start, stop if self.stop is None else self.stop

    def sweep(self, step: float | None) -> Stimulus:
        sense = {name: Sense(integration=self.integration) for name in self.columns.terminals}
        sense[self.swept] = Sense(integration=self.integration, compliance=self.compliance)
        return labrc.sweep(
            self.swept,
            *self.ends(),
            self.points,
            cycles=self.cycles,
            hold=self.hold | ({} if step is None else {self.step_terminal: step}),
            dwell=self.dwell,
            read=self.columns.terminals,
            sense=sense,
        )

    def execute(self) -> None:
        peak, flagged = np.nan, 0
        for step in self.steps or [None]:
            sweep = self.sweep(step)
            response = self.bench.play(sweep, partial(self.record_piece, sweep, step))
            flagged += self.columns.flagged(response)
            for name, terminal in self.columns.terminals.items():
                if terminal.unit == self.peak.unit:
                    peak = np.fmax(peak, np.fmax.reduce(np.abs(response[name])))
            self.report(**{self.peak.name: peak}, flagged=flagged)

    def record_piece(self, sweep: Stimulus, step: float | None, piece: Response, rows: slice) -> None:
        levels = ({} if step is None else {"step": step}) | {self.axis: sweep[self.swept][rows]}
        self.record(self.curve, **levels, **self.columns.of(piece))
