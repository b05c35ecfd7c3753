"""The plots of a run side by side, or those of several runs on top of each other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from PyQt5.QtCore import Qt, pyqtSignal
from PyQt5.QtGui import QResizeEvent
from PyQt5.QtWidgets import QGridLayout, QTabBar, QVBoxLayout, QWidget

from labrc.figures import Palette, Rows, plots_of, shared_by, short, sources_for
from labrc.runfile import Confusion, HeatMap, Line, Plot, Run
from labrc_gui import theme
from labrc_gui.plots.lines import LinePanel
from labrc_gui.plots.maps import GridPanel
from labrc_gui.plots.panel import Panel
from labrc_gui.widgets import plain_label, tip


def panel_for(plot: Plot, palette: Palette | None = None) -> Panel:
    if isinstance(plot, HeatMap | Confusion):
        return GridPanel(plot, palette)
    assert isinstance(plot, Line)
    return LinePanel(plot, palette=palette)


def _without_guides(plot: Plot) -> Plot:
    return replace(plot, thresholds={}, events={}) if isinstance(plot, Line) else plot


def _subject(plot: Line) -> object:
    return plot.table_name, plot.x, plot.ys, plot.log_x, plot.log_y


def _pages(count: int, width: int, height: int) -> list[range]:
    """Share the panels out over pages, so that each is large enough to be read. The first page has the main one."""
    rows = 1 if height < 330 else 2 if height < 760 else 3
    first, later = (rows, rows) if width < 760 else ((1, 3, 6)[rows - 1], 2 * rows)
    rest = max(count - first, 0)
    pages = -(-rest // later)
    edges = [0, *(first + -(-rest * page // pages) for page in range(pages)), count]
    return [range(start, stop) for start, stop in pairwise(edges)]


def _equal_places(count: int) -> list[tuple[int, int, int, int]]:
    """The places, as in `_places`, for a page with no main panel: two in each row, or two above each other."""
    if count < 3:
        return [(row, 0, 1, 6) for row in range(count)]
    return [(n // 2, 3 * (n % 2), 1, 6 if n == count - 1 and count % 2 else 3) for n in range(count)]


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
    """A grid of panels, in pages if they are too many for its size. `pointed` gives the values at the cursor."""

    pointed = pyqtSignal(str)

    def __init__(self, empty: str, *, interactive: bool = False) -> None:
        super().__init__()
        self.panels: list[Panel] = []
        self._interactive, self.stacked, self._palette = interactive, False, Palette()
        self._shown: tuple[Sequence[Plot], Sequence[object]] = ((), ())
        self._grid, self.pager = QGridLayout(), QTabBar()
        self._pages: list[range] = []
        self._legend_room = 0  # pixels that the longer legends of an overlay take
        self._log_axes: dict[object, tuple[bool, bool]] = {}  # as chosen for a plot, and so for the next run's too
        self.pager.setAccessibleName("Page of plots")
        self.pager.setStyleSheet("QTabBar::tab { padding: 3px 10px; font-size: 11px }")
        self.pager.setDrawBase(False)
        self.pager.setExpanding(False)
        self.pager.hide()
        self.pager.currentChanged.connect(self._arrange)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(4, 4, 4, 4)
        layout.setSpacing(0)
        layout.addLayout(self._grid, 1)
        layout.addWidget(self.pager)
        self.empty = plain_label(empty, f"color: {theme.MUTED}", wrap=True)
        self.empty.setAlignment(Qt.AlignCenter)
        self._grid.addWidget(self.empty, 0, 0)

    def show_runs(self, runs: Mapping[str, Run], plots: Sequence[Plot] | None = None, most_rows: int = 0) -> None:
        """Draw what is new of these runs, by label. The first one decides which plots there are."""
        if plots is None:
            plots = plots_of(next(iter(runs.values())), overlaid=len(runs) > 1) if runs else []
        plots = [shared_by(plot, list(runs.values())) for plot in plots]
        same_runs = list(runs.items()) == self._shown[1]
        self._legend_room = 400 * (len(runs) > 1)
        if plots != self._shown[0]:
            self._palette = self._palette if same_runs else Palette()
            kept = list(zip(self._shown[0], self.panels, strict=True)) if same_runs and runs else []
            if not same_runs:
                self.pager.setCurrentIndex(0)
            self.set_panels([self._panel_among(kept, plot) for plot in plots])
        elif not same_runs:
            for panel in self.panels:
                panel.clear()
                panel.fit()
            self._paginate()
        self._shown = (plots, list(runs.items()))
        for plot, panel in zip(plots, self.panels, strict=True):
            sources = sources_for(plot, runs)
            sources |= {label: Rows(each, 0, most_rows) for label, each in sources.items() if 0 < most_rows < each.rows}
            panel.draw(sources, sources_for(plot.over, runs))

    def _panel_among(self, kept: list[tuple[Plot, Panel]], plot: Plot) -> Panel:
        """The panel for a plot: one taken out of `kept` if it shows the same, or else a new one.

        As a run goes, its plots change places and its results move their grey lines. Reusing a panel keeps its zoom
        through both.
        """
        for number, (earlier, panel) in enumerate(kept):
            if _without_guides(earlier) == _without_guides(plot):
                del kept[number]
                if earlier != plot and isinstance(panel, LinePanel) and isinstance(plot, Line):
                    panel.plot = plot
                    panel.clear()
                return panel
        panel = panel_for(plot, self._palette)
        if isinstance(panel, LinePanel):
            panel.set_log(*self._log_axes.get(_subject(panel.plot), (panel.log_x, panel.log_y)))
        return panel

    def set_panels(self, panels: Sequence[Panel], *, stacked: bool = False) -> None:
        """Show these panels in place of the present ones. With `stacked`, they stand one under another on one page."""
        new = [panel for panel in panels if panel not in self.panels]
        for old in (panel for panel in self.panels if panel not in panels):
            self._grid.removeWidget(old)
            if isinstance(old, LinePanel):
                self._log_axes[_subject(old.plot)] = old.log_x, old.log_y
            old.hide()
            old.deleteLater()
        self.panels, self._shown, self.stacked = list(panels), ((), ()), stacked
        self.empty.setVisible(not panels)
        for panel in new:
            if self._interactive:
                panel.add_tools()
                panel.pointed.connect(self.pointed)
                panel.enlarged.connect(self._arrange)
        self._pages = []
        self._paginate()

    def resizeEvent(self, _event: QResizeEvent) -> None:
        self._paginate()

    def _paginate(self) -> None:
        count, is_paged = len(self.panels), self._interactive and not self.stacked
        pages = _pages(count, self.width() - self._legend_room, self.height()) if is_paged else [range(count)]
        if pages != self._pages:
            self._pages, chosen = pages, self.pager.currentIndex()
            self.pager.blockSignals(True)
            while self.pager.count():
                self.pager.removeTab(0)
            for page in pages if len(pages) > 1 else ():
                titles = [self.panels[number].title.text() for number in page]
                more = f" and {len(titles) - 1} more" * (len(titles) > 1)
                tab = self.pager.addTab(short(titles[0], 36).replace("&", "&&") + more)
                self.pager.setTabToolTip(tab, tip("\n".join(titles)))
            self.pager.setCurrentIndex(chosen)
            self.pager.blockSignals(False)
            self._arrange()

    def _arrange(self) -> None:
        enlarged = [panel for panel in self.panels if self._interactive and panel.enlarge.isChecked()]
        page = max(self.pager.currentIndex(), 0)
        panels = enlarged or [self.panels[number] for number in self._pages[page]]
        self.pager.setVisible(len(self._pages) > 1 and not enlarged)
        for panel in self.panels:
            self._grid.removeWidget(panel)
        places = _equal_places(len(panels)) if page else _places(len(panels), self.stacked)
        for panel, place in zip(panels, places, strict=True):
            self._grid.addWidget(panel, *place)
        for panel in self.panels:
            panel.setVisible(panel in panels)
            if self._interactive:
                panel.enlarge.setVisible(len(self.panels) > 1)
        rows = max((row + span for row, _, span, _ in places), default=0)
        for column in range(self._grid.columnCount()):
            self._grid.setColumnStretch(column, 0 if not panels else 3 if column < 4 or page else 4)
        for row in range(self._grid.rowCount()):
            self._grid.setRowStretch(row, int(row < rows))
