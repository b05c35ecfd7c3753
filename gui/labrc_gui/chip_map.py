"""The map of a chip, which fills in as its devices are measured."""

from __future__ import annotations

from collections import defaultdict

from PyQt5.QtCore import QEvent, QPoint, QRectF, Qt, pyqtSignal
from PyQt5.QtGui import QColor, QHelpEvent, QMouseEvent, QPainter, QPaintEvent, QPen
from PyQt5.QtWidgets import QToolTip, QWidget

from labrc.batch import VERDICT_COLOURS, PointOutcome, SweepOutcomes, worst_verdict
from labrc_gui import theme
from labrc_gui.widgets import tip

_WIDEST, _TALLEST = 110.0, 64.0  # the largest size of a cell, in pixels
_MOST_IN_TIP = 8  # how many of a device's points its tooltip lists


class ChipMap(QWidget):
    """A map of a chip, with a cell for each device. `picked` gives the device that was clicked.

    A cell fills from the left as its device's points end. Where there is room, it has the verdict in words too.
    """

    picked = pyqtSignal(str)

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Map of the chip")
        self.setMinimumSize(120, 60)
        self.present = ""
        self._cells: dict[str, tuple[int, int]] = {}
        self._points: dict[str, list[PointOutcome]] = {}

    def show_outcomes(self, outcomes: SweepOutcomes | None, present: str = "") -> None:
        """Draw these outcomes of a batch. `present` is the device that the probes are on."""
        self._cells, self._points, self.present = outcomes.cells if outcomes else {}, defaultdict(list), present
        for point in outcomes.points if outcomes else ():
            self._points[point.device].append(point)
        self.update()

    def verdict(self, device: str) -> str:
        """The worst verdict among the device's points that have ended, or "missing" if none has."""
        return worst_verdict(point.verdict for point in self._points[device] if point.verdict != "missing")

    def boxes(self) -> dict[str, QRectF]:
        if not self._cells:
            return {}
        columns, rows = (max(cell[part] for cell in self._cells.values()) + 1 for part in (0, 1))
        width, height = min((self.width() - 4) / columns, _WIDEST), min((self.height() - 4) / rows, _TALLEST)
        left, top = (self.width() - columns * width) / 2, (self.height() - rows * height) / 2
        gap = min(3.0, min(width, height) / 10)
        return {
            name: QRectF(left + column * width, top + row * height, width, height).adjusted(gap, gap, -gap, -gap)
            for name, (column, row) in self._cells.items()
        }

    def paintEvent(self, _event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            for name, box in self.boxes().items():
                self._paint_cell(painter, name, box)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if device := self._device_at(event.pos()):
            self.picked.emit(device)

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and event.type() == QEvent.ToolTip:
            points = self._points.get(self._device_at(event.pos()), [])[:_MOST_IN_TIP]
            lines = [f"{each.label}: {verdict_in_words(each.verdict)}. {each.cause or each.results}" for each in points]
            QToolTip.showText(event.globalPos(), tip("\n".join(lines)), self)
            return True
        return bool(super().event(event))

    def _device_at(self, place: QPoint) -> str:
        return next((name for name, box in self.boxes().items() if box.contains(place)), "")

    def _paint_cell(self, painter: QPainter, name: str, box: QRectF) -> None:
        points, verdict = self._points[name], self.verdict(name)
        ended = sum(point.verdict != "missing" for point in points)
        is_whole, colour = ended == len(points), QColor(VERDICT_COLOURS[verdict])
        painter.fillRect(box, QColor(theme.CAUTION_TINT if name == self.present else theme.GROUND))
        colour.setAlphaF(1.0 if is_whole else 0.45)
        painter.fillRect(QRectF(box.left(), box.top(), box.width() * ended / len(points), box.height()), colour)
        painter.setPen(QPen(QColor(theme.INK), 3) if name == self.present else QPen(QColor(theme.RULE), 1))
        if name == self.present or box.height() > 8:
            painter.drawRect(box)
        metrics = painter.fontMetrics()
        lines = [name, verdict if is_whole else f"{ended} of {len(points)}" if ended else ""]
        lines = [line for line in lines if line][: int(box.height() // metrics.height())]
        if lines and box.width() > 2 * metrics.averageCharWidth() + 6:
            painter.setPen(QColor(theme.PAPER if is_whole else theme.INK))
            shown = [metrics.elidedText(line, Qt.ElideLeft, int(box.width()) - 2) for line in lines]
            painter.drawText(box, Qt.AlignCenter, "\n".join(shown))


def verdict_in_words(verdict: str) -> str:
    return "to come" if verdict == "missing" else verdict
