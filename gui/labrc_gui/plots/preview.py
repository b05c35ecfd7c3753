"""What a run will apply, before it does: the levels of the whole run, or of its first shot."""

from __future__ import annotations

from PyQt5.QtWidgets import QTabBar, QWidget

from labrc_gui.plots.panel import Panel
from labrc_gui.plots.shots import ShotBoard, Traces
from labrc_gui.widgets import MUTED, plain_label, squeezable, stack

_LEAST_HEIGHT = 170  # of a plot. On a small screen the page scrolls instead


class Preview(QWidget):
    """The plot of the levels that a run will apply. `caption` says how far the picture is to be trusted."""

    def __init__(self) -> None:
        super().__init__()
        self.board, self.views = ShotBoard(""), QTabBar()
        self.caption = squeezable(plain_label("", f"{MUTED}; font-size: 11px", wrap=True))
        self.pointed = self.board.pointed
        self._traces: tuple[Traces | None, Traces | None] = (None, None)
        for title in ("Whole run", "First shot"):
            self.views.addTab(title)
        self.views.setDrawBase(False)
        self.views.setExpanding(False)
        self.views.setStyleSheet("QTabBar::tab { padding: 2px 10px }")
        self.views.currentChanged.connect(self._draw)
        self.setLayout(stack(self.views, (self.board, 1), self.caption))
        self._draw()

    @property
    def panels(self) -> list[Panel]:
        return self.board.panels

    def show_plan(self, whole_run: Traces | None, first_shot: Traces | None, otherwise: str) -> None:
        """Draw the levels of a planned run. If there is nothing to draw, the text `otherwise` is shown."""
        self._traces = (whole_run, first_shot)
        self.board.empty.setText(otherwise)
        self._draw()

    def _draw(self) -> None:
        traces = self._traces[self.views.currentIndex()] or self._traces[0]
        self.views.setVisible(all(self._traces))
        self.board.show_traces(traces)
        self.board.setMinimumHeight(_LEAST_HEIGHT * len(self.panels))
        self.caption.setText(traces.caption if traces else "")
        self.caption.setVisible(bool(self.caption.text()))
