"""The plots of a run side by side, or those of several runs on top of each other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from PyQt5.QtCore import Qt, pyqtSignal
from PyQt5.QtWidgets import QGridLayout, QWidget

from labrc.figures import Palette, Rows, plots_of, shared_by, sources_for
from labrc.runfile import Confusion, HeatMap, Line, Plot, Run
from labrc_gui import theme
from labrc_gui.plots.lines import LinePanel
from labrc_gui.plots.maps import GridPanel
from labrc_gui.plots.panel import Panel, plain_label


def panel_for(plot: Plot, palette: Palette | None = None) -> Panel:
    if isinstance(plot, HeatMap | Confusion):
        return GridPanel(plot, palette)
    assert isinstance(plot, Line)
    return LinePanel(plot, palette=palette)


def _places(count: int, stacked: bool) -> list[tuple[int, int, int, int]]:
    """Each panel's row and column in a grid of six columns, and how many of each it spans. The first is largest."""
    if stacked or count < 2:
        return [(row, 0, 1, 6) for row in range(count)]
    if count == 2:  # side by side, their legends would leave them little room
        return [(0, 0, 3, 6), (3, 0, 2, 6)]
    beside = min(count - 1, 2)
    places = [(0, 0, beside, 4), *((row, 4, 1, 2) for row in range(beside))]
    for row, first in enumerate(range(3, count, 3), 2):
        in_row = min(count - first, 3)
        places += [(row, column * 6 // in_row, 1, 6 // in_row) for column in range(in_row)]
    return places


class Board(QWidget):
    """A grid of panels. `pointed` gives the values under the mouse as text."""

    pointed = pyqtSignal(str)

    def __init__(self, empty: str, *, interactive: bool = False) -> None:
        super().__init__()
        self.panels: list[Panel] = []
        self._interactive, self.stacked, self.colours = interactive, False, Palette()
        self._shown: tuple[Sequence[Plot], Sequence[object]] = ((), ())
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(4, 4, 4, 4)
        self.empty = plain_label(empty, f"color: {theme.MUTED}", wrap=True)
        self.empty.setAlignment(Qt.AlignCenter)
        self._grid.addWidget(self.empty, 0, 0)

    def show_runs(self, runs: Mapping[str, Run], plots: Sequence[Plot] | None = None, most_rows: int = 0) -> None:
        """Draw what is new of these runs, by label. The first one decides which plots there are."""
        if plots is None:
            plots = plots_of(next(iter(runs.values())), overlaid=len(runs) > 1) if runs else []
        plots = [shared_by(plot, list(runs.values())) for plot in plots]
        if plots != self._shown[0]:
            self.colours = Palette()
            self.set_panels([panel_for(plot, self.colours) for plot in plots])
        elif list(runs.items()) != self._shown[1]:
            for panel in self.panels:
                panel.clear()
                panel.fit()
        self._shown = (plots, list(runs.items()))
        for plot, panel in zip(plots, self.panels, strict=True):
            sources = sources_for(plot, runs)
            sources |= {label: Rows(each, 0, most_rows) for label, each in sources.items() if 0 < most_rows < each.rows}
            panel.draw(sources, sources_for(plot.over, runs))

    def set_panels(self, panels: Sequence[Panel], *, stacked: bool = False) -> None:
        for old in self.panels:
            self._grid.removeWidget(old)
            old.hide()
            old.deleteLater()
        self.panels, self._shown, self.stacked = list(panels), ((), ()), stacked
        self.empty.setVisible(not panels)
        for panel in panels:
            if self._interactive:
                panel.add_tools()
                panel.pointed.connect(self.pointed)
                panel.enlarged.connect(self._arrange)
        self._arrange()

    def _arrange(self) -> None:
        enlarged = [panel for panel in self.panels if self._interactive and panel.enlarge.isChecked()]
        panels = enlarged or self.panels
        for panel in self.panels:
            self._grid.removeWidget(panel)
        places = _places(len(panels), self.stacked)
        for panel, place in zip(panels, places, strict=True):
            self._grid.addWidget(panel, *place)
        for panel in self.panels:
            panel.setVisible(panel in panels)
            if self._interactive:
                panel.enlarge.setVisible(len(self.panels) > 1)
        rows = max((row + span for row, _, span, _ in places), default=0)
        for column in range(self._grid.columnCount()):
            self._grid.setColumnStretch(column, 0 if not panels else 3 if column < 4 else 4)
        for row in range(self._grid.rowCount()):
            self._grid.setRowStretch(row, int(row < rows))
