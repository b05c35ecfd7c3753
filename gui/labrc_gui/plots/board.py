"""The plots of a run side by side, or those of several runs on top of each other."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from PyQt5.QtCore import Qt, pyqtSignal
from PyQt5.QtWidgets import QGridLayout, QWidget

from labrc.runfile import Confusion, HeatMap, Line, Plot, Run
from labrc_gui import theme
from labrc_gui.plots.lines import LinePanel
from labrc_gui.plots.maps import ConfusionPanel, HeatMapPanel
from labrc_gui.plots.panel import Panel, Source, is_text, plain_label
from labrc_gui.plots.samples import SampleOverview

_MOST_GUESSED = 6


def plots_of(run: Run) -> list[Plot]:
    """The plots of what a run measured, and beside them one for each quantity of its environment."""
    logs = run.environment.items()
    return [*_measured_plots(run), *(Line(log.name, "time", "value", y_name=name) for name, log in logs)]


def _measured_plots(run: Run) -> list[Plot]:
    """Those that a run declares. With none, its own tables against their first column, or else its readings."""
    if run.plots:
        return run.plots
    guessed: list[Plot] = []
    for name in run.own_tables:
        table = run.table(name)
        numeric = [column for column in table if not is_text(table.read(column, 0, 1))]
        if len(numeric) > 1 and (table.rows or not _has_samples(run)):
            guessed += lines_by_unit(name, numeric[0], {column: table.units.get(column, "") for column in numeric[1:]})
    return guessed[:_MOST_GUESSED] or list(reading_plots(run))


def reading_plots(run: Run) -> list[Line]:
    lines = reading_lines(run.table("readings").units if "readings" in run.tables else {})
    if _has_samples(run):
        lines += reading_lines(run.table("samples").units, "samples")
    return lines


def _has_samples(run: Run) -> bool:
    return {"samples", "blocks"} <= set(run.tables) - set(run.own_tables)


def reading_lines(units: Mapping[str, str], table: str = "readings") -> list[Line]:
    """Of a table of readings, in which each terminal has a column of flags beside it."""
    return lines_by_unit(table, "time", {name: unit for name, unit in units.items() if f"{name}_flag" in units})


def lines_by_unit(table: str, x: str, units: Mapping[str, str]) -> list[Line]:
    """Columns share a plot if they share a unit. With no unit, nothing says that their scales agree."""
    groups: dict[tuple[str, str], list[str]] = {}
    for name, unit in units.items():
        groups.setdefault((unit, "" if unit else name), []).append(name)
    return [Line(table, x, tuple(names)) for names in groups.values()]


def source_for(plot: Plot, run: Run) -> Source | None:
    if plot.table_name not in run.tables:
        return None
    if plot.table_name == "samples" and _has_samples(run):
        overview = SampleOverview(run)
        return overview if all(column in overview.units for column in plot.columns) else None
    table = run.table(plot.table_name)
    # An older run of the same procedure may have no column of marks, and is still overlaid.
    marks = plot.marks_by_column.values() if isinstance(plot, Line) else ()
    return table if all(column in table or column in marks for column in plot.columns) else None


def panel_for(plot: Plot) -> Panel:
    if isinstance(plot, HeatMap):
        return HeatMapPanel(plot)
    if isinstance(plot, Confusion):
        return ConfusionPanel(plot)
    assert isinstance(plot, Line)
    return LinePanel(plot)


def columns_for(panels: int) -> int:
    return min(math.ceil(math.sqrt(panels)), 3) or 1


class Board(QWidget):
    """A grid of panels. `pointed` gives the values under the mouse as text."""

    pointed = pyqtSignal(str)

    def __init__(self, empty: str, *, interactive: bool = False) -> None:
        super().__init__()
        self.panels: list[Panel] = []
        self._interactive, self._columns = interactive, 1
        self._shown: tuple[Sequence[Plot], Sequence[object]] = ((), ())
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(4, 4, 4, 4)
        self.empty = plain_label(empty, f"color: {theme.MUTED}", wrap=True)
        self.empty.setAlignment(Qt.AlignCenter)
        self._grid.addWidget(self.empty, 0, 0)

    def show_runs(self, runs: Mapping[str, Run], plots: Sequence[Plot] | None = None) -> None:
        """Draw what is new of these runs, by label. The first one decides which plots there are."""
        if plots is None:
            plots = plots_of(next(iter(runs.values()))) if runs else []
        if len(runs) > 1:  # a title may describe the first run alone
            plots = [replace(plot, title="") if isinstance(plot, Line) else plot for plot in plots]
        if plots != self._shown[0]:
            self.set_panels([panel_for(plot) for plot in plots])
        elif list(runs.items()) != self._shown[1]:
            for panel in self.panels:
                panel.clear()
                panel.fit()
        self._shown = (plots, list(runs.items()))
        for plot, panel in zip(plots, self.panels, strict=True):
            sources = {label: source_for(plot, run) for label, run in runs.items()}
            panel.draw({label: source for label, source in sources.items() if source is not None})

    def set_panels(self, panels: Sequence[Panel], columns: int = 0) -> None:
        for old in self.panels:
            self._grid.removeWidget(old)
            old.hide()
            old.deleteLater()
        self.panels, self._shown, self._columns = list(panels), ((), ()), columns or columns_for(len(panels))
        self.empty.setVisible(not panels)
        for panel in panels:
            if self._interactive:
                panel.add_tools()
                panel.pointed.connect(self.pointed)
                panel.enlarged.connect(self._arrange)
        self._arrange()

    def _arrange(self) -> None:
        enlarged = [panel for panel in self.panels if self._interactive and panel.enlarge.isChecked()]
        panels, columns = (enlarged, 1) if enlarged else (self.panels, self._columns)
        for panel in self.panels:
            self._grid.removeWidget(panel)
        for number, panel in enumerate(panels):
            row, column = divmod(number, columns)
            self._grid.addWidget(panel, row, column, 1, columns - column if number == len(panels) - 1 else 1)
        for panel in self.panels:
            panel.setVisible(panel in panels)
            if self._interactive:
                panel.enlarge.setVisible(len(self.panels) > 1)
        rows = math.ceil(len(panels) / columns)
        for column in range(self._grid.columnCount()):
            self._grid.setColumnStretch(column, int(column < columns))
        for row in range(self._grid.rowCount()):
            self._grid.setRowStretch(row, int(row < rows))
