"""What all plots share: a title, two axes, a cursor read-out, and the tables that they draw."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PyQt5.QtCore import QEvent, QPointF, Qt, pyqtSignal
from PyQt5.QtGui import QKeyEvent
from PyQt5.QtWidgets import QHBoxLayout, QLabel, QSizePolicy, QToolButton, QVBoxLayout, QWidget

from labrc_gui import theme
from labrc_gui.plots.axes import Axis


class Source(Protocol):
    """A table that only grows, as `Run.table` gives it."""

    @property
    def rows(self) -> int: ...

    @property
    def units(self) -> Mapping[str, str]: ...

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> NDArray[Any]: ...


class Arrays:
    """A table in memory."""

    def __init__(self, columns: Mapping[str, NDArray[Any]], units: Mapping[str, str]) -> None:
        self._columns, self.units = columns, {name: units.get(name, "") for name in columns}
        self.rows = min(map(len, columns.values()), default=0)

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> NDArray[Any]:
        return self._columns[name][start:stop]


class Categories:
    """Numbers the distinct values of a column in the order in which they first appear."""

    def __init__(self) -> None:
        self.codes: dict[Any, int] = {}

    def encode(self, values: NDArray[Any]) -> NDArray[np.intp]:
        distinct, first, inverse = np.unique(
            values.astype(str) if is_text(values) else values, return_index=True, return_inverse=True
        )
        codes, order = np.empty(len(distinct), np.intp), np.argsort(first)
        keys = [np.nan if key != key else key for key in distinct[order].tolist()]  # one NaN, which a dict can find
        codes[order] = [self.codes.setdefault(key, len(self.codes)) for key in keys]
        return codes[inverse]


def is_text(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "OUS"


def as_numbers(values: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(np.abs(values) if values.dtype.kind == "c" else values, float)


def spoken(column: str) -> str:
    return column.replace("_", " ")


def plain_label(text: str = "", style: str = "", *, wrap: bool = False) -> QLabel:
    """A label that never takes its text for markup."""
    label = QLabel()
    label.setTextFormat(Qt.PlainText)
    label.setText(text)
    label.setWordWrap(wrap)
    label.setStyleSheet(style)
    return label


class _Tool(QToolButton):
    """It leaves every key but the space bar to its panel."""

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

    def draw(self, sources: Mapping[str, Source]) -> None:
        """Take in the rows that are new. Each source is one run's table, under its label."""
        raise NotImplementedError

    def clear(self) -> None:
        """Forget the rows, so that other tables can be drawn."""
        raise NotImplementedError

    def add_tools(self) -> None:
        """Buttons and keys, for a plot in the window."""
        self.setFocusPolicy(Qt.ClickFocus)
        about = "Show everything. Drag to pan and scroll to zoom, or use the arrow keys, + and -, and Home."
        self._tool("fit", about, lambda _: self.fit())
        self.enlarge = self._tool("large", "Show this plot alone", self.enlarged.emit, checked=False)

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
        """Words in the middle of the plot, for when there is nothing to draw."""
        if notice != self.notice:
            self.notice = notice
            self._notice.setText(notice)
            for axis in (self.x_axis, self.y_axis):
                axis.setStyle(showValues=not notice)

    def leaveEvent(self, _event: QEvent) -> None:
        self.pointed.emit("")

    def _point(self, position: QPointF) -> None:
        inside = self.box.sceneBoundingRect().contains(position) and not self.notice
        point = self.box.mapSceneToView(position)
        self.pointed.emit(self.text_at(point.x(), point.y()) if inside else "")
