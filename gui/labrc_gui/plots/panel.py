"""What all plots share: a title, two axes, a cursor read-out, and the tables that they draw."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import pyqtgraph as pg
from PyQt5.QtCore import QEvent, QPointF, Qt, pyqtSignal
from PyQt5.QtGui import QKeyEvent
from PyQt5.QtWidgets import QHBoxLayout, QSizePolicy, QToolButton, QVBoxLayout, QWidget

from labrc.figures import Screen, Source
from labrc.runfile import Plot
from labrc_gui import theme
from labrc_gui.plots.axes import Axis
from labrc_gui.widgets import plain_label


class _Tool(QToolButton):
    """A small button above a plot. It leaves every key but the space bar to its panel."""

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key_Space:
            super().keyPressEvent(event)
        else:
            event.ignore()


class Panel(QWidget):
    """One plot. `pointed` gives the values under the mouse as text."""

    pointed = pyqtSignal(str)
    enlarged = pyqtSignal(bool)

    def __init__(self, title: str) -> None:
        super().__init__()
        self.title = plain_label(title, f"font-weight: 600; color: {theme.INK}; padding-left: 4px", wrap=True)
        self.title.setSizePolicy(QSizePolicy.Ignored, QSizePolicy.Preferred)
        self.x_axis, self.y_axis = Axis("bottom"), Axis("left")
        self.canvas = pg.PlotWidget(
            background=theme.PAPER, axisItems={"bottom": self.x_axis, "left": self.y_axis}, enableMenu=False
        )
        self.canvas.hideButtons()
        self.canvas.setFocusPolicy(Qt.NoFocus)
        self.canvas.setSizePolicy(QSizePolicy.Ignored, QSizePolicy.Ignored)
        self.canvas.getPlotItem().layout.setContentsMargins(2, 8, 16, 2)
        self.box: pg.ViewBox = self.canvas.getViewBox()
        self._notice = pg.LabelItem(color=theme.MUTED, parent=self.box)
        self._notice.anchor((0.5, 0.5), (0.5, 0.5))
        self.notice = ""
        self.body = QHBoxLayout()
        self.body.addWidget(self.canvas, 1)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(4, 4, 4, 0)
        layout.setSpacing(0)
        self._header = QHBoxLayout()
        self._header.addWidget(self.title, 1)
        layout.addLayout(self._header)
        layout.addLayout(self.body, 1)
        self.canvas.scene().sigMouseMoved.connect(self._point)

    def draw(self, sources: Mapping[str, Source], over: Mapping[str, Source] | None = None) -> None:
        """Draw the rows that are new.

        Each source is one run's table, under the run's label. `over` has the tables of the plot that lies on top.
        """
        raise NotImplementedError

    def clear(self) -> None:
        """Forget the rows, so that other tables can be drawn."""
        raise NotImplementedError

    def on_screen(self) -> tuple[Plot, Screen]:
        """The plot and what the panel shows of it now, from which a picture can be made."""
        raise NotImplementedError

    def zoom(self, axis: int) -> tuple[float, float] | None:
        """The values at the ends of the x axis (0) or the y axis (1), or None while that axis scales itself."""
        if (self.box.linkedView(axis) or self.box).autoRangeEnabled()[axis]:
            return None
        low, high = self.box.viewRange()[axis]
        is_log = (self.x_axis, self.y_axis)[axis].log
        return (10.0 ** min(low, 300), 10.0 ** min(high, 300)) if is_log else (low, high)

    def add_tools(self) -> None:
        """Add the buttons and the keys that a plot has in the window."""
        self.setFocusPolicy(Qt.ClickFocus)
        about = "Show everything. Drag to pan and scroll to zoom, or use the arrow keys, + and -, and Home."
        self._tool("fit", about, lambda _: self.fit())
        self.enlarge = self._tool("large", "Show this plot alone", self.enlarged.emit, checked=False)

    def keep_square(self) -> None:
        """Keep the plot square, by giving the spare room to the margins."""
        self.box.sigResized.connect(self._square, Qt.QueuedConnection)

    def _square(self) -> None:
        layout = self.canvas.getPlotItem().layout
        _, top, right, bottom = layout.getContentsMargins()
        spare = (self.box.width() + right - 16) - (self.box.height() + bottom - 2)
        wanted = 16 + max(spare, 0), 2 + max(-spare, 0)
        if max(abs(wanted[0] - right), abs(wanted[1] - bottom)) > 3:
            layout.setContentsMargins(2, top, *wanted)

    def share_x(self, other: Panel) -> None:
        """Pan and zoom with a panel above this one."""
        if self.box.linkedView(0) is None:
            self.box.setXLink(other.box)
            self.fit()
            for panel in (self, other):
                panel.y_axis.setWidth(70)

    def fit(self) -> None:
        """Show everything, now and as it grows. A shared x axis fits the upper panel."""
        leader = self.box.linkedView(0)
        self.box.enableAutoRange(x=leader is None, y=True)
        if leader is not None:
            leader.enableAutoRange(x=True)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        (left, right), key = self.box.viewRange()[0], event.key()
        if key in (Qt.Key_Left, Qt.Key_Right):
            self.box.translateBy(x=(right - left) * (0.2 if key == Qt.Key_Right else -0.2))
        elif key in (Qt.Key_Plus, Qt.Key_Equal, Qt.Key_Minus):
            self.box.scaleBy(x=2.0 if key == Qt.Key_Minus else 0.5)
        elif key in (Qt.Key_Up, Qt.Key_Down):
            self.box.scaleBy(y=2.0 if key == Qt.Key_Down else 0.5)
        elif key == Qt.Key_Home:
            self.fit()
        else:
            event.ignore()

    def _tool(self, text: str, about: str, action: Callable[[bool], Any], checked: bool | None = None) -> QToolButton:
        tool = _Tool()
        tool.setText(text)
        tool.setToolTip(about)
        tool.setCheckable(checked is not None)
        tool.setChecked(bool(checked))
        tool.clicked.connect(action)
        self._header.addWidget(tool)
        return tool

    def text_at(self, x: float, y: float) -> str:
        return f"{self.x_axis.title} = {self.x_axis.text_at(x)},  {self.y_axis.title} = {self.y_axis.text_at(y)}"

    def say(self, notice: str) -> None:
        """Write a notice in the middle of the plot, for when there is nothing to draw. "" removes it."""
        if notice != self.notice:
            self.notice = notice
            self._notice.setText(notice)
            for axis in (self.x_axis, self.y_axis):
                axis.setStyle(showValues=not notice)

    def leaveEvent(self, _event: QEvent) -> None:
        self.point_at(None)

    def hideEvent(self, _event: QEvent) -> None:
        self.point_at(None)

    def point_at(self, point: QPointF | None) -> None:
        """Report the values at the mouse. `point` is in the plot's coordinates, or None if the mouse has left."""
        self.pointed.emit("" if point is None else self.text_at(point.x(), point.y()))

    def _point(self, position: QPointF) -> None:
        inside = self.box.sceneBoundingRect().contains(position) and not self.notice
        self.point_at(self.box.mapSceneToView(position) if inside else None)
