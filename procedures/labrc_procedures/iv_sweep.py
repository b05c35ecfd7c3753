"""The procedure `iv-sweep`: current against voltage, on any bench."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pymeasure.experiment import BooleanParameter, FloatParameter, IntegerParameter, Parameter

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
from labrc.figures import reading_name
from labrc_procedures.readings import ReadingColumns
from labrc_procedures.terminals import gentle_current, to_drive, to_read

_COMPLIANCES = ("compliance", "positive_compliance", "negative_compliance")


class IVSweep(labrc.Procedure):
    """Current against one terminal's voltage: one way, in cycles or in loops. A second terminal may be stepped.

    A sweep goes from `start` to `stop`, and with `cycles` also back. With `loops` it goes from rest to `high`, to `low`
    and back to rest, as a memristor needs. It is repeated at each of the `steps` of `step_terminal`. Terminals that are
    not named stay at rest.

    The table has each reading's `cycle`, counted from 1, its `direction`, 1 for rising and -1 for falling, and its
    `time` since that sweep began. A reading in compliance is kept, and marked in the column `in_compliance`. On a
    terminal that forces a current, give the levels in amperes, as in `10 uA`; the voltage is then measured.
    """

    terminal = Parameter("Swept terminal", default="", description="The bench's first source if empty")
    start = SourceParameter("First level", description="If not given, -1 V or up to -1 µA, within the range")
    stop = SourceParameter("Last level", description="If not given, +1 V or up to +1 µA, within the range")
    points = IntegerParameter(
        "Points one way", minimum=2, maximum=1_000_000, default=101, description="In a loop, from low to high"
    )
    cycles = IntegerParameter("Cycles there and back", minimum=0, default=0, description="0 sweeps one way")
    loops = IntegerParameter(
        "Loops around rest", minimum=0, default=0, description="Rest, high, rest, low, rest. In place of cycles"
    )
    high = SourceParameter("Highest level of a loop", description="If not given, +1 V or up to +1 µA, within the range")
    low = SourceParameter("Lowest level of a loop", description="If not given, -1 V or up to -1 µA, within the range")
    low_first = BooleanParameter("A loop goes to its lowest level first", default=False)
    dwell = FloatParameter(
        "Time at each point", units="s", minimum=0, default=0.0, description="0 is as fast as possible"
    )
    read = NamesParameter("Terminals to read", default="", description="The bench's outputs if empty")
    step_terminal = Parameter("Stepped terminal", default="", description="Held at each of the steps in turn")
    steps = NumbersParameter("Levels of the stepped terminal", units=VOLTS_OR_AMPERES, default="")
    hold = LevelsParameter("Other biases", units=VOLTS_OR_AMPERES, description="As in drain=-1,e5=0.2")
    integration = FloatParameter("Integration time", units="s", minimum=0, description="The bench's if not given")
    compliance = SourceParameter("Lower compliance", minimum=0, description="For the swept terminal")
    positive_compliance = SourceParameter("Compliance above rest", minimum=0, description="In place of compliance")
    negative_compliance = SourceParameter(
        "Compliance below rest", minimum=0, description="In place of compliance, with no sign"
    )
    current_range = FloatParameter(
        "Current range", units="A", minimum=0, description="0 is automatic. The bench's if not given"
    )

    default_bench = "sim-dnpu"
    rarely_set = ("loops", "high", "low", "low_first", "positive_compliance", "negative_compliance")
    optional = ("start", "stop", "high", "low", "integration", "current_range", *_COMPLIANCES)
    quick = {"points": 11, "step_terminal": "e1", "steps": "-0.6,-0.2,0.2,0.6"}
    curve = Table(step="V", voltage="V", current="A")
    plots: tuple[Line, ...] = (Line(curve, x="voltage", y="current", by="step"),)
    results: tuple[Result, ...] = (
        Result("peak_current", "A", "The largest magnitude among the readings that are not flagged"),
        Result("flagged", about="Readings that were clipped or in compliance"),
    )

    def plan(self) -> Plan:
        """Check the terminals and the levels, declare the table and the plots, and plan one sweep for each step."""
        self.swept = to_drive(self.bench, self.terminal)
        if bool(self.step_terminal) != bool(self.steps):
            missing = "step_terminal" if self.steps else "steps"
            raise Refused("Give step_terminal and steps together, as in e1 and -0.5,0,0.5.", parameter=missing)
        roles = [self.swept, self.step_terminal, *self.hold]
        if len(set(roles)) < len(roles):
            twice = "step_terminal" if self.step_terminal == self.swept else "hold"
            raise Refused("A terminal is swept, stepped or held, not two of these.", parameter=twice)
        self.check_units()
        self.check_shape()
        source = self.bench.terminals[self.swept]
        self.axis = source.force
        self.columns = ReadingColumns(self.bench, to_read(self.bench, self.read, self.swept), taken=[self.axis])
        if self.current_range is not None and "A" not in self.columns.units.values():
            raise Refused("No current is read, so there is no current range. Leave it out.", parameter="current_range")
        stepped = {"step": self.bench.terminals[self.step_terminal].level_unit} if self.steps else {}
        levels = stepped | {self.axis: source.level_unit}
        self.curve = Table(**levels, **self.columns.units, cycle="", direction="", time="s")
        self.plots = self.curves()
        peak, flagged = IVSweep.results
        self.peak = Result("peak_voltage", "V", peak.about) if source.force == "current" else peak
        self.results = (self.peak, flagged)
        if not self.steps:
            return Plan(self.sweep(None))
        return Plan(self.sweep(self.steps[0]), len(self.steps), stepped={self.step_terminal: self.steps})

    def curves(self) -> tuple[Line, ...]:
        """The plots of the readings against the swept level.

        A loop's currents are shown on a logarithmic axis too, since a memristor's two states lie decades apart.
        """
        title = f"{'Loops' if self.loops > 1 else 'Loop' if self.loops else 'Sweep'} of {self.swept}"
        title += f" at each level of {self.step_terminal}" if self.steps else ""
        cycles = self.loops or self.cycles
        by = "step" if self.steps else "cycle" if cycles > 1 else None
        names = {"x_name": reading_name([self.swept], self.curve.units[self.axis])}
        names |= {"by_name": reading_name([self.step_terminal], self.curve.units["step"])} if self.steps else {}
        lines = self.columns.lines(self.curve, self.axis, by, title, arrows=cycles > 0, **names)
        if self.loops and self.axis == "voltage" and self.curve.units[lines[0].ys[0]] == "A":
            lines.append(replace(lines[0], title=f"{title}, as magnitudes", log_y=True))
        return tuple(lines)

    def check_shape(self) -> None:
        """Refuse the levels of a loop in a plain sweep, and the reverse: a default would be applied in their place."""
        if not self.loops:
            for name in ("high", "low", "low_first"):
                if getattr(self, name) is not None and getattr(self, name) is not False:
                    raise Refused(f"{name} is for loops. Give loops too, or use start and stop.", parameter=name)
            return
        for name, value in (("start", self.start), ("stop", self.stop), ("cycles", self.cycles or None)):
            if value is not None:
                raise Refused(
                    f"Loops begin and end at rest, and take no {name}. Give high, low and the number of loops.",
                    parameter=name,
                )
        source, (low, high) = self.bench.terminals[self.swept], self.ends()
        if not low <= source.rest <= high or low == high:
            unit = source.level_unit
            raise Refused(
                f"A loop cannot go from {low:g} to {high:g} {unit}, since terminal {self.swept!r} rests at "
                f"{source.rest:g} {unit}. Give high above that and low below it. One of them may equal it.",
                parameter="low" if low > source.rest else "high",
            )

    def check_units(self) -> None:
        for name in ("start", "stop", "high", "low", *_COMPLIANCES):
            self.require_unit(name, self.swept, getattr(self, name), compliance=name in _COMPLIANCES)
        if self.steps:
            self.require_unit("steps", self.step_terminal, self.steps)
        for name, level in self.hold.items():
            self.require_unit("hold", name, level)

    def applied_levels(self) -> Iterator[Level]:
        for name, level in zip(("low", "high") if self.loops else ("start", "stop"), self.ends(), strict=True):
            yield Level(self.swept, name, level)

    def defaults_taken(self) -> dict[str, Any]:
        limit = self.bench.terminals[self.swept].compliance or "none"
        sides = dict.fromkeys(("positive_compliance", "negative_compliance"), self.compliance or limit)
        unused = (
            dict.fromkeys(("start", "stop"), "not in loops")
            if self.loops
            else dict.fromkeys(("high", "low"), "for loops")
        )
        return {"terminal": self.swept, "compliance": limit, **sides, **unused}

    def ends(self) -> tuple[float, float]:
        """The two ends of the sweep, with defaults filled in: start and stop, or a loop's low and high."""
        source, usual = self.bench.terminals[self.swept], np.array([-1.0, 1.0])
        if source.force == "current":
            usual = source.rest + usual * gentle_current(source)
        lowest, highest = np.clip(usual, *source.span).tolist()
        one, other = (self.low, self.high) if self.loops else (self.start, self.stop)
        return lowest if one is None else one, highest if other is None else other

    def sweep(self, step: float | None) -> Stimulus:
        """The stimulus of one sweep, with the stepped terminal at the level `step`, which is None if there is none."""
        sense = {
            name: Sense(self.current_range if terminal.unit == "A" else None, self.integration)
            for name, terminal in self.columns.terminals.items()
        }
        sense[self.swept] = replace(sense.get(self.swept, Sense(None, self.integration)), compliance=self.compliance)
        if self.loops:
            low, high = self.ends()
            limits, rest = (low, high) if self.low_first else (high, low), self.bench.terminals[self.swept].rest
            shape = partial(labrc.loops, self.swept, *limits, self.points, cycles=self.loops, rest=rest)
        else:
            shape = partial(labrc.sweep, self.swept, *self.ends(), self.points, cycles=self.cycles)
        return shape(
            hold=self.hold | ({} if step is None else {self.step_terminal: step}),
            dwell=self.dwell,
            read=self.columns.terminals,
            sense=sense,
            compliance=self.compliance_by_polarity(shape()[self.swept]),
        )

    def compliance_by_polarity(self, levels: np.ndarray) -> dict[str, np.ndarray]:
        """The compliance of each step, if a polarity has its own. A step at rest has the lower of the two."""
        given = self.positive_compliance, self.negative_compliance
        if given == (None, None):
            return {}
        source = self.bench.terminals[self.swept]
        usual = self.compliance or source.compliance or np.nan
        above, below = (usual if limit is None else limit for limit in given)
        sides = [levels > source.rest, levels < source.rest]
        return {self.swept: np.select(sides, [above, below], np.fmin(above, below))}

    def execute(self) -> None:
        peak, flagged = np.nan, 0
        for step in self.steps or [None]:
            sweep = self.sweep(step)
            response = self.bench.play(sweep, partial(self.record_piece, self.known_columns(sweep, step)))
            flagged += self.columns.flagged(response)
            for name, terminal in self.columns.terminals.items():
                if terminal.unit == self.peak.unit:
                    peak = np.fmax(peak, np.fmax.reduce(np.abs(response[name])))
            self.report(**{self.peak.name: peak}, flagged=flagged)

    def known_columns(self, sweep: Stimulus, step: float | None) -> dict[str, np.ndarray]:
        """The columns that are known before the sweep is played.

        A reading gets the cycle and the direction of the step that led to it. The first gets those of the second.
        """
        levels = sweep[self.swept]
        arrival = np.maximum(np.arange(len(levels)) - 1, 0)
        return ({} if step is None else {"step": np.full(len(levels), step)}) | {
            self.axis: levels,
            "cycle": arrival // (2 * (self.points - 1)) + 1,
            "direction": np.sign(np.diff(levels))[arrival].astype(int),
        }

    def record_piece(self, known: dict[str, np.ndarray], piece: Response, rows: slice) -> None:
        columns = {name: values[rows] for name, values in known.items()}
        self.record(self.curve, **columns, **self.columns.of(piece), time=piece.time)
