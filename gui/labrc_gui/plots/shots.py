"""A shot as a picture: the levels against time, and under them what was read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from PyQt5.QtCore import Qt
from PyQt5.QtGui import QColor, QPen
from PyQt5.QtWidgets import QGraphicsRectItem

from labrc.common import format_count, format_quantity
from labrc.errors import Refused
from labrc.figures import CURVES, Arrays, lines_by_unit, reading_lines
from labrc.runfile import Line, Run, Shot
from labrc.shot import Limits, Response, Sampled, Schedule, Stimulus, Terminal
from labrc_gui.plots.board import Board
from labrc_gui.plots.lines import LinePanel

if TYPE_CHECKING:
    from labrc.bench import Bench
    from labrc.procedure import Band, Estimate

MOST_STEPS = 50_000  # the most steps or samples of a stimulus that are drawn
MOST_OVERLAID = 3


@dataclass(frozen=True)
class Traces:
    """The levels and the readings to draw, of a shot or of a planned run.

    `subject` tells one shot from another. While it stays the same, the readings only grow.
    """

    subject: object
    title: str
    levels: Arrays
    readings: Arrays | None = None
    bands: Sequence[Band] = ()
    caption: str = ""


def whole_run_traces(estimate: Estimate, bench: Bench) -> Traces | None:
    """The levels that a whole run is planned to apply, or None if nothing is driven.

    The caption says in which ways the picture simplifies the run.
    """
    from labrc.procedure import outline_of_run

    outline = outline_of_run(estimate, bench)
    if not (outline.levels and len(outline.time)):
        return None
    kinds = {band.is_open for band in outline.bands}
    remarks = {
        "It may end sooner.": estimate.search,
        "Shots are grouped by kind, not in their order.": len([part for part in estimate.parts if part.shots]) > 1,
        "Each kind is drawn from one example.": any(part.shots > 1 and not part.stepped for part in estimate.parts),
        "Light shading: any level within it may be applied.": True in kinds,
        "Dark shading: more shots like the one before it.": False in kinds,
        "Only the lowest and highest of neighbouring levels are drawn.": outline.is_thinned,
    }
    # With flags beside it, a column's NaN is a gap, and not a reading that was lost.
    flags = {f"{name}_flag": np.zeros(len(outline.time), np.int8) for name in outline.levels}
    levels = _table(outline.time, outline.levels | flags, {**outline.units, **dict.fromkeys(flags, "")})
    title = f"Levels of {'at most ' * estimate.search}{format_count(estimate.shots, 'shot')}"
    caption = " ".join(remark for remark, holds in remarks.items() if holds)
    return Traces(object(), title if estimate.shots else "Held levels", levels, None, outline.bands, caption)


def planned_traces(stimulus: Stimulus, bench: Bench) -> Traces | None:
    """The levels that a planned stimulus will apply, or None if no wiring of the bench can play it."""
    if isinstance(stimulus, Sampled):
        rows = slice(min(len(stimulus), MOST_STEPS))
        units = {name: terminal.level_unit for wiring in bench.wirings.values() for name, terminal in wiring.items()}
        levels = _sampled_levels(stimulus, rows, np.arange(rows.stop) / stimulus.rate, bench.baseline, units)
        return Traces(object(), f"First stimulus{_cut(stimulus)}", levels)
    for wiring in [bench.wiring, *bench.wirings]:
        try:
            schedule = bench.limits(wiring).schedule(_head(stimulus), bench.baseline)
        except Refused:  # the first part of the plan is for another wiring
            continue
        return Traces(object(), f"First stimulus{_cut(stimulus)}", _levels(stimulus, schedule))
    return None


def recorded_traces(run: Run, shot: Shot) -> Traces:
    """The levels and the readings of a shot that has been played, or is being played."""
    tables = run.facts.get("wirings", {}).get(shot.wiring, {})
    response, stimulus = shot.response, shot.stimulus
    if isinstance(stimulus, Sampled):
        return _recorded_samples(run, shot, stimulus)
    if response.ended == "condition":  # the steps after its last reading were not played
        stimulus = _head(stimulus, int(np.flatnonzero(stimulus.measured)[len(response) - 1]) + 1)
    try:
        terminals = {name: Terminal.parse(table, str(run.path)) for name, table in tables.items()}
        schedule = Limits(terminals).schedule(_head(stimulus), shot.baseline)
        levels = _levels(stimulus, schedule, response.time if shot.complete else None)
    except Refused:  # an imported run knows no limits, and so no edges
        ends = np.cumsum(stimulus.duration[:MOST_STEPS])
        steps = {name: np.repeat(values[:MOST_STEPS], 2) for name, values in stimulus.levels.items()}
        levels = _table(np.column_stack([ends - stimulus.duration[:MOST_STEPS], ends]).ravel(), steps, {})
    readings = _readings(response, run.table("readings").units)
    ending = ", which ended on its condition" if response.ended == "condition" else ""
    title = f"Levels of shot {shot.number}{ending}{_cut(stimulus)}"
    return Traces((run, shot.number, shot.complete), title, levels, readings)


def _recorded_samples(run: Run, shot: Shot, stimulus: Sampled) -> Traces:
    """The levels and the readings of a sampled shot. Only the latest samples are taken, as on an oscilloscope."""
    tables, count = run.facts["wirings"][shot.wiring], len(shot.response) or min(len(stimulus), MOST_STEPS)
    rows = slice(max(count - MOST_STEPS, 0), count)
    response = shot.response.rows(rows)
    time = response.time if len(response) else np.arange(count) / stimulus.rate
    units = {name: "A" if table.get("force") == "current" else "V" for name, table in tables.items()}
    levels = _sampled_levels(stimulus, rows, time, shot.baseline, units)
    part = f", samples {rows.start:,} to {count:,} of {len(stimulus):,}" if len(time) < len(stimulus) else ""
    units = {name: "V" if table.get("quantity") == "voltage" else "A" for name, table in tables.items()}
    return Traces(
        (run, shot.number, len(shot.response)),
        f"Levels of shot {shot.number}{part}",
        levels,
        _readings(response, units),
    )


def _sampled_levels(
    stimulus: Sampled, rows: slice, time: np.ndarray, held: Mapping[str, float], units: Mapping[str, str]
) -> Arrays:
    columns = {name: np.full(len(time), level) for name, level in held.items()}
    return _table(time, columns | {name: values[rows] for name, values in stimulus.levels.items()}, units)


def _readings(response: Response, units: Mapping[str, str]) -> Arrays:
    flags = {f"{name}_flag": flags for name, flags in response.flags.items()}
    flags |= {f"{name}.status": status for name, status in response.status.items()}
    return _table(response.time, {**response.raw, **flags}, dict.fromkeys(flags, "") | dict(units))


def _head(stimulus: Stimulus, steps: int = MOST_STEPS) -> Stimulus:
    if len(stimulus) <= steps:
        return stimulus
    levels = {name: values[:steps] for name, values in stimulus.levels.items()}
    duration, measured = stimulus.duration[:steps], stimulus.measured[:steps]
    return Stimulus(levels, duration, stimulus.read, measured, sense=stimulus.sense)


def _cut(stimulus: Stimulus) -> str:
    unit = "samples" if isinstance(stimulus, Sampled) else "steps"
    return f", the first {MOST_STEPS:,} of {len(stimulus):,} {unit}" if len(stimulus) > MOST_STEPS else ""


def _levels(stimulus: Stimulus, schedule: Schedule, read_at: np.ndarray | None = None) -> Arrays:
    """The levels against time, with every edge and plateau, and of held terminals too.

    `read_at` has the true times of the readings, which tell where an instrument took longer than planned.
    """
    time, path = schedule.path()
    if read_at is not None and len(planned := schedule.ends[schedule.measured]):
        time += np.interp(time, [0.0, *planned], [0.0, *(read_at[: len(planned)] - planned)])
    columns = {name: path[:, schedule.driven.index(name)] for name in {**stimulus.levels, **schedule.held}}
    return _table(time, columns, {name: schedule.terminals[name].level_unit for name in columns})


def _table(time: np.ndarray, columns: Mapping[str, np.ndarray], units: Mapping[str, str]) -> Arrays:
    return Arrays({"time": time, **columns}, {**dict.fromkeys(columns, "V"), **units, "time": "s"})


class LanePanel(LinePanel):
    """A plot with each terminal in a lane of its own, all to one scale.

    It is for more than a few terminals, which could not be read on top of each other.
    """

    def __init__(self, plot: Line) -> None:
        super().__init__(plot)
        self._names_up, self._span = plot.ys[::-1], (0.0, 0.0)
        self._levels, self._unit = Arrays({}, {}), "V"

    def add_tools(self) -> None:
        super().add_tools()
        self.log_y_tool.hide()

    def draw_levels(self, levels: Arrays, bands: Sequence[Band] = ()) -> None:
        known = np.concatenate([*map(levels.read, self._names_up), *([band.low, band.high] for band in bands)])
        self._levels, self._span = levels, (float(np.nanmin(known)), float(np.nanmax(known)))
        self._unit = levels.units[self._names_up[0]]
        lanes = {name: self.in_lane(name, levels.read(name)) for name in self._names_up}
        flags = {name: levels.read(name) for name, unit in levels.units.items() if not unit}
        self.draw({"": _table(levels.read("time"), lanes | flags, {})})

    def in_lane(self, name: str, levels: np.ndarray) -> np.ndarray:
        """Where these levels of a terminal are drawn."""
        scaled: np.ndarray = 0.8 * (levels - np.mean(self._span)) / (np.ptp(self._span) or 1.0)
        return scaled + self._names_up.index(name)

    def dress(self) -> None:
        for curve in self.item.curves:
            curve.colour = QColor(CURVES[0])

    def text_at(self, x: float, y: float) -> str:
        name = self.y_axis.text_at(y)
        volts = np.interp(x, self._levels.read("time"), self._levels.read(name))
        level = "within the shading" if np.isnan(volts) else f"= {format_quantity(float(volts), self._unit)}"
        return f"time = {self.x_axis.text_at(x)},  {name} {level}"

    def describe_axes(self) -> None:
        super().describe_axes()
        self.y_axis.describe(f"lanes of {self._span[0]:.3g} to {self._span[1]:.3g} {self._unit}", names=self._names_up)


class ShotBoard(Board):
    """The plots of one shot, one under another on a shared time axis: first the levels, and then the readings."""

    def __init__(self, empty: str) -> None:
        super().__init__(empty, interactive=True)
        self._lines: list[Line] = []
        self._subject: object = None
        self._shading: list[tuple[LinePanel, QGraphicsRectItem]] = []

    def show_traces(self, traces: Traces | None) -> None:
        """Draw these traces, or nothing for None. If the shot is the same as before, only new readings are added."""
        lines, sources = list[Line](), list[Arrays]()
        if traces:
            units = {name: unit for name, unit in list(traces.levels.units.items())[1:] if unit}
            lines = lines_by_unit("levels", "time", units)
            sources = [traces.levels] * len(lines)
        if traces and traces.readings:
            read = reading_lines(traces.readings.units)
            lines, sources = lines + read, sources + [traces.readings] * len(read)
        if not traces or traces.subject != self._subject:
            while self._shading:
                shaded, shading = self._shading.pop()
                shaded.box.removeItem(shading)
        if lines != self._lines or not lines:
            self._lines = lines
            self.set_panels([_panel(line) for line in lines], stacked=True)
        for line, panel, source in zip(lines, self.panels, sources, strict=True):
            assert traces
            if line.table == "levels":
                panel.title.setText(traces.title)
            if traces.subject != self._subject:
                panel.clear()
                if not traces.readings:  # an old zoom must hide nothing of a preview
                    panel.fit()
            elif line.table == "levels":
                continue
            bands = [band for band in traces.bands if band.terminal in line.ys]
            if isinstance(panel, LanePanel):
                panel.draw_levels(source, bands)
            else:
                panel.draw({"": source})
            assert isinstance(panel, LinePanel)
            self._shading += [(panel, _shade(panel, band)) for band in bands]
        self._subject = traces.subject if traces else None
        panels = [panel for panel in self.panels if isinstance(panel, LinePanel)]
        for panel in panels:  # one time axis for all
            panel.log_x_tool.hide()
        width = max((panel.legend.sizeHint().width() for panel in panels), default=0)
        for panel in panels:
            panel.legend.setMinimumWidth(width)
        for panel in panels[1:]:
            panel.share_x(panels[0])


def _shade(panel: LinePanel, band: Band) -> QGraphicsRectItem:
    low, high = ends = np.array([band.low, band.high])
    if isinstance(panel, LanePanel):
        low, high = panel.in_lane(band.terminal, ends)
    colour = QColor(panel.item.curves[panel.plot.ys.index(band.terminal)].colour)
    colour.setAlpha(40 if band.is_open else 130)
    shading = QGraphicsRectItem(band.start, low, band.stop - band.start, high - low)
    shading.setPen(QPen(Qt.NoPen))
    shading.setBrush(colour)
    shading.setZValue(-10)
    panel.box.addItem(shading)
    return shading


def _panel(line: Line) -> LinePanel:
    lanes = line.table == "levels" and len(line.ys) > MOST_OVERLAID
    return LanePanel(line) if lanes else LinePanel(line, "Readings", by_unit=True)
