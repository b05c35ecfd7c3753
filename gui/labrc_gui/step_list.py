"""The list of the queue's steps, in which those that are waiting can be dragged."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from PyQt5.QtCore import QPoint, Qt, pyqtSignal
from PyQt5.QtGui import QColor, QKeyEvent, QMouseEvent, QPainter, QPaintEvent
from PyQt5.QtWidgets import QApplication

from labrc_gui import theme
from labrc_gui.entry import Entry
from labrc_gui.widgets import Listing


class StepList(Listing):
    """The table of the queue's steps, in which the waiting ones can be dragged to another place.

    `dropped` gives the step before which the selected ones were let go, or None for the end.
    """

    dropped = pyqtSignal(object)

    def __init__(self, widths: dict[str, int], cells: Callable[[Entry], Sequence[str]]) -> None:
        super().__init__(widths, cells)
        # A press on a waiting step, which is kept back until it is clear that it is a click and not a drag.
        self._pressed: QMouseEvent | None = None
        self._gap: int | None = None  # during a drag, the row above which the steps would land

    def mousePressEvent(self, event: QMouseEvent) -> None:
        index = self.indexAt(event.pos())
        is_plain = event.button() == Qt.LeftButton and event.modifiers() == Qt.NoModifier
        can_drag = is_plain and index.isValid() and not self.rows.items[index.row()].status
        self._pressed = QMouseEvent(event) if can_drag else None
        if not (can_drag and self.selectionModel().isSelected(index)):  # or several could not be dragged together
            super().mousePressEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._pressed is None:
            super().mouseMoveEvent(event)
        elif (
            self._gap is not None
            or (event.pos() - self._pressed.pos()).manhattanLength() >= QApplication.startDragDistance()
        ):
            bar, y = self.verticalScrollBar(), event.pos().y()
            bar.setValue(bar.value() + (y > self.viewport().height()) - (y < 0))
            self._show_gap(self._gap_at(y))

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        pressed, self._pressed, gap = self._pressed, None, self._gap
        self._show_gap(None)
        if gap is not None:
            self.dropped.emit(self.rows.items[gap] if gap < len(self.rows.items) else None)
            return
        if pressed:
            super().mousePressEvent(pressed)
        super().mouseReleaseEvent(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key_Escape and self._gap is not None:
            self._pressed = None
            self._show_gap(None)
        else:
            super().keyPressEvent(event)

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if self._gap is not None and self.rows.items:
            last = len(self.rows.items) - 1
            box = self.visualRect(self.rows.index(min(self._gap, last), 0))
            y = box.bottom() if self._gap > last else box.top()
            with QPainter(self.viewport()) as painter:
                painter.fillRect(0, max(y - 1, 0), self.viewport().width(), 2, QColor(theme.ACCENT))

    def _gap_at(self, y: int) -> int:
        index = self.indexAt(QPoint(0, min(max(y, 0), self.viewport().height() - 1)))
        gap = index.row() + (y > self.visualRect(index).center().y()) if index.isValid() else len(self.rows.items)
        return int(max(gap, sum(bool(entry.status) for entry in self.rows.items)))

    def _show_gap(self, gap: int | None) -> None:
        self._gap = gap
        self.viewport().setCursor(Qt.ArrowCursor if gap is None else Qt.ClosedHandCursor)
        self.viewport().update()
