"""Painting any number of curves as one item, from what their decimation picks for the view."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyqtgraph as pg
from PyQt5.QtCore import QLineF, QPointF, QRectF, Qt
from PyQt5.QtGui import QColor, QPainter, QPen, QPolygonF, QTransform

from labrc_gui import theme
from labrc_gui.plots.decimation import Column, Floats, View, per_pixel, view_of

# Qt draws wide, smooth lines a hundred times slower than thin ones, so they are for plots with few points.
_MOST_SMOOTH_PIXELS = 40_000
_MOST_RINGS = 1000
_RING_PIXELS = 3.5  # the radius
_MOST_WITH_ARROWS = 3  # curves. Of more, only the first and the last get arrowheads
_SAMPLE_PIXELS = 12  # samples that are this far apart show as dots


@dataclass
class Curve:
    x: Column
    y: Column = field(default_factory=Column)
    label: str = ""
    colour: QColor = field(default_factory=QColor)
    dashes: Qt.PenStyle = Qt.SolidLine
    hidden: bool = False
    ringed: Column | None = None  # `y` at the points that get a ring, and NaN elsewhere
    gaps: list[tuple[float, float]] = field(default_factory=list)  # the stretches of x in which nothing was measured


class Curves(pg.GraphicsObject):
    """`style` is that of `labrc.Line`. Marked gaps get a cross at the top of the plot, and marked points a ring."""

    def __init__(self, style: str, *, arrows: bool = False) -> None:
        super().__init__()
        self.style, self.arrows = style, arrows
        self.curves: list[Curve] = []
        self.margins = [0.0, 0.0]  # beside the data in x and y, which gives the outermost names room

    def changed(self) -> None:
        self.informViewBoundsChanged()
        self.update()

    def dataBounds(self, axis: int, *_: Any, **__: Any) -> tuple[float, float] | tuple[None, None]:
        spans = [span for c in self.curves if not c.hidden and (span := (c.y if axis else c.x).bounds())]
        if not spans:
            return None, None
        low, high = min(span[0] for span in spans), max(span[1] for span in spans)
        margin = self.margins[axis] or (0.0 if high > low else 0.1 * abs(low) or 1.0)
        low, high = low - margin, high + margin
        # In small jumps, so that the axes of a live plot neither creep nor are laid out anew for every row.
        jump = math.ldexp(1.0, math.frexp(high - low)[1] - 7) if not margin and math.isfinite(high - low) else 0.0
        return (low - low % jump, high + -high % jump) if jump else (low, high)

    def boundingRect(self) -> QRectF:
        box = self.getViewBox()
        return box.viewRect() if isinstance(box, pg.ViewBox) else QRectF()

    def viewTransformChanged(self) -> None:
        super().viewTransformChanged()
        self.prepareGeometryChange()

    def visible(self) -> list[tuple[Curve, Floats, Floats]]:
        """Each curve with the samples that stand for it in the present view."""
        box = self.getViewBox()
        low, high = box.viewRange()[0]
        pixel = (high - low) / max(box.width(), 1.0)
        views: dict[Column, View] = {}
        shown = []
        for curve in self.curves:
            if curve.hidden:
                continue
            if len(curve.x.values) <= 500:
                shown.append((curve, curve.x.values, curve.y.values))
                continue
            if curve.x not in views:
                views[curve.x] = view_of(curve.x, low, high, pixel if self.style == "line" else 0.0)
            shown.append((curve, *views[curve.x].points(curve.y)))
        return shown

    def paint(self, painter: QPainter, *_: Any) -> None:
        to_pixels = painter.transform()
        frame = to_pixels.mapRect(self.boundingRect())
        painter.resetTransform()
        shown = [curve for curve in self.curves if not curve.hidden]
        for gap in {gap for curve in shown for gap in curve.gaps}:
            left, right = np.clip(np.multiply(gap, to_pixels.m11()) + to_pixels.dx(), frame.left() - 4, frame.right())
            if math.isfinite(right - left):
                painter.fillRect(QRectF(left, frame.top(), max(right - left, 2.0), frame.height()), _shade())
        lines, dots, marks = [], [], [np.empty(0)]
        for curve, x, y in self.visible():
            x, y = x * to_pixels.m11() + to_pixels.dx(), y * to_pixels.m22() + to_pixels.dy()
            marks.append(x[np.isinf(y)])
            whole = np.isfinite(x) & np.isfinite(y)
            inside = whole & (x >= frame.left() - 4) & (x <= frame.right() + 4)
            zoomed = np.count_nonzero(inside) < min(frame.width() / _SAMPLE_PIXELS, len(curve.x.values) / 2)
            if self.style == "line" and not zoomed:
                joined = np.pad(whole, 1)
                inside &= ~joined[:-2] & ~joined[2:]  # a line cannot show a sample that stands alone
            dots.append((curve, x[inside], y[inside]))
            if self.style != "points" and len(x):
                lines.append((curve, *per_pixel(x, y)))
        with np.errstate(invalid="ignore"):
            steps = [np.hypot(np.diff(x), np.diff(y)) for _, x, y in lines]
        smooth = sum(np.sum(step[np.isfinite(step)] + 4) for step in steps) < _MOST_SMOOTH_PIXELS
        painter.setRenderHint(QPainter.Antialiasing, bool(smooth))
        for curve, x, y in lines:
            painter.setPen(QPen(curve.colour, 1.6 if smooth else 0, curve.dashes, join=Qt.RoundJoin))
            painter.drawPath(pg.arrayToQPath(x, y, connect="finite"))
        total = sum(len(x) for _, x, _ in dots)
        few = total < 3000
        # A score and its control often coincide, so each dot leaves a rim of the one beneath it.
        rim = 5.0 if self.style == "points" and len(dots) <= 3 and total <= 100 else 0.0
        painter.setRenderHint(QPainter.Antialiasing, few)
        for number, (curve, x, y) in enumerate(dots, 1):
            cap = Qt.RoundCap if few else Qt.SquareCap
            painter.setPen(QPen(curve.colour, 5.5 + rim * (len(dots) - number) if few else 2, cap=cap))
            painter.drawPoints(_polygon(x, y))
        for dashes in dict.fromkeys(curve.dashes for curve in shown if self.arrows):
            alike = [curve for curve in shown if curve.dashes == dashes]  # those of one column
            for curve in alike if len(alike) <= _MOST_WITH_ARROWS else (alike[0], alike[-1]):
                _paint_arrows(painter, curve, to_pixels)
        _paint_marks(painter, np.concatenate(marks), frame)
        for curve, x, y in self.rings():
            pixels = np.column_stack([x * to_pixels.m11() + to_pixels.dx(), y * to_pixels.m22() + to_pixels.dy()])
            _paint_rings(painter, pixels, frame, curve.colour)

    def rings(self) -> list[tuple[Curve, Floats, Floats]]:
        """Each curve that has marked points, with those that stand for them in the present view."""
        box = self.getViewBox()
        low, high = box.viewRange()[0]
        found = []
        for curve in self.curves:
            if curve.ringed and curve.ringed.bounds() and not curve.hidden:
                x, y = view_of(curve.x, low, high, (high - low) / max(box.width(), 1.0)).points(curve.ringed)
                found.append((curve, x[whole := np.isfinite(x) & np.isfinite(y)], y[whole]))
        return found


def _polygon(x: Floats, y: Floats) -> QPolygonF:
    polygon: QPolygonF = pg.functions.create_qpolygonf(len(x))
    if len(x):
        pg.functions.ndarray_from_qpolygonf(polygon)[:] = np.column_stack([x, y])
    return polygon


def _shade() -> QColor:
    colour = QColor(theme.RULE)
    colour.setAlpha(150)
    return colour


def _paint_arrows(painter: QPainter, curve: Curve, to_pixels: QTransform) -> None:
    """One in each quarter of the rows, which in a loop is one on each branch."""
    x, y = curve.x.values, curve.y.values
    painter.setRenderHint(QPainter.Antialiasing)
    painter.setPen(QPen(QColor(theme.PAPER), 0.8))
    painter.setBrush(curve.colour)
    reach = min(max(len(x) // 60, 1), 3)  # rows to either side, so that noise does not turn the arrow
    for row in (np.array([0.16, 0.34, 0.66, 0.84]) * len(x)).astype(int):
        if reach <= row < len(x) - reach:
            rows = [row - reach, row, row + reach]
            points = x[rows] * to_pixels.m11() + to_pixels.dx() + 1j * (y[rows] * to_pixels.m22() + to_pixels.dy())
            if np.isfinite(points).all() and (way := points[2] - points[0]):
                corners = points[1] + way / abs(way) * np.array([7, -6 + 5.5j, -6 - 5.5j])
                painter.drawPolygon(_polygon(corners.real, corners.imag))


def _paint_marks(painter: QPainter, marks: Floats, frame: QRectF) -> None:
    painter.setRenderHint(QPainter.Antialiasing)
    painter.setPen(QPen(QColor(theme.DANGER), 1.4))
    marks, top = marks[(marks >= frame.left()) & (marks <= frame.right())], frame.top() + 2
    for x in marks[np.unique(marks // 4, return_index=True)[1]]:
        painter.drawLine(QLineF(x - 3, top, x + 3, top + 6))
        painter.drawLine(QLineF(x - 3, top + 6, x + 3, top))


def _paint_rings(painter: QPainter, pixels: Floats, frame: QRectF, colour: QColor) -> None:
    """Points whose rings would hide each other share one. A cloud of them is thinned further, to be drawn quickly."""
    pixels = pixels[((pixels >= (frame.left(), frame.top())) & (pixels <= (frame.right(), frame.bottom()))).all(axis=1)]
    painter.setRenderHint(QPainter.Antialiasing)
    painter.setPen(QPen(colour, 1.3))
    painter.setBrush(QColor(theme.PAPER))
    for spacing in (_RING_PIXELS, 3 * _RING_PIXELS):
        pixels = pixels[np.unique(pixels // spacing, axis=0, return_index=True)[1]]
        if len(pixels) <= _MOST_RINGS:
            break
    for x, y in pixels.tolist():
        painter.drawEllipse(QPointF(x, y), _RING_PIXELS, _RING_PIXELS)
