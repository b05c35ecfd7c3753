"""Painting any number of curves as one item, from what their decimation picks for the view."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, compress
from typing import Any

import numpy as np
import pyqtgraph as pg
from PyQt5.QtCore import QLineF, QPointF, QRectF, Qt
from PyQt5.QtGui import QColor, QPainter, QPen, QPolygonF, QTransform

from labrc.figures import GUIDE, Guide, Piece, Series, arrow_rows
from labrc_gui import theme
from labrc_gui.plots.bands import MOST_BANDS, is_trace, paint_bands
from labrc_gui.plots.decimation import Column, Floats, View, per_pixel, view_of

# Qt draws wide, smooth lines a hundred times slower than thin ones, so they are for plots with few points.
_MOST_SMOOTH_PIXELS = 40_000
_MOST_STROKED_PIXELS = 400_000  # beyond that, an image of the dense traces is quicker
_MOST_RINGS = 1000
_RING_PIXELS = 3.5  # the radius
_MOST_BARS = 2000  # of one curve
DASHES = (Qt.SolidLine, Qt.DashLine, Qt.DotLine, Qt.DashDotLine)
_SAMPLE_PIXELS = 12  # samples that are this far apart show as dots


@dataclass
class Curve:
    """The points of one curve, and how to draw and name it."""

    x: Column
    y: Column = field(default_factory=Column)
    source: str = ""  # the label of its run
    label: str = ""  # in the legend
    name: str = ""  # at the cursor
    colour: QColor = field(default_factory=QColor)
    dashes: Qt.PenStyle = Qt.SolidLine
    style: str = "line"
    arrows: bool = False
    hidden: bool = False
    bars: Floats = field(default_factory=lambda: np.empty((0, 3)))  # x, and the two ends of each error bar
    ringed: Column | None = None  # `y` at the points that get a ring, and NaN elsewhere
    gaps: list[tuple[float, float]] = field(default_factory=list)  # the stretches of x in which nothing was measured


class Curves(pg.GraphicsObject):
    """The graphics item that paints all the curves of a plot.

    Marked gaps get a cross at the top of the plot, and marked points a ring. With `outlined`, dots show on any
    background.
    """

    def __init__(self, *, outlined: bool = False) -> None:
        super().__init__()
        self._outlined = outlined
        self.margins = [0.0, 0.0]  # beside the data in x and y, which gives the outermost names room
        self.clear()

    def clear(self) -> None:
        self.curves: list[Curve] = []
        self.guides: list[Guide] = []
        self.named_points: Sequence[tuple[float, float, str]] = ()
        self._by_series: dict[Series, Curve] = {}
        self._xs: dict[Hashable, Column] = {}

    def add(self, pieces: Sequence[Piece], log_x: bool, log_y: bool) -> None:
        """Append new rows to their curves. For a log axis, the logarithm of each value is stored."""
        for piece in pieces:
            x = self._xs.setdefault(piece.track, Column())
            before = len(x.values)
            x.extend(_to_axis(piece.x, log_x))
            for series, y in piece.ys.items():
                if series not in self._by_series:
                    self.curves.append(
                        self._by_series.setdefault(series, Curve(x, source=series.source, style=series.style))
                    )
                curve = self._by_series[series]
                _fill(curve.y, before).extend(_to_axis(y, log_y))
                curve.gaps += [tuple(_to_axis(np.array(gap), log_x)) for gap in piece.gaps]
                if series in piece.ringed:
                    curve.ringed = _fill(curve.ringed or Column(), before)
                    curve.ringed.extend(_to_axis(piece.ringed[series], log_y))
                if series in piece.errors and len(curve.bars) < _MOST_BARS:
                    ends = np.array([y - piece.errors[series], y + piece.errors[series]])
                    ends = _to_axis(np.where(ends > 0, ends, y), True) if log_y else ends
                    bars = np.column_stack([x.values[before:], *ends])[:_MOST_BARS]
                    curve.bars = np.concatenate([curve.bars, bars[np.isfinite(bars).all(axis=1)]])
        for curve in self.curves:  # a column that became a vector leaves its first curve behind
            for shorter in filter(None, (curve.y, curve.ringed)):
                _fill(shorter, len(curve.x.values))

    def set_guides(self, guides: Sequence[Guide], log_x: bool, log_y: bool) -> None:
        self.guides = [
            replace(guide, positions=tuple(_to_axis(np.array(guide.positions), log_x if guide.upright else log_y)))
            for guide in guides
        ]

    def dress(self) -> None:
        """Copy the present label, colour and dashes of each series to its curve."""
        for series, curve in self._by_series.items():
            curve.label, curve.name, curve.colour = series.label, series.name, QColor(series.colour)
            curve.dashes, curve.arrows = DASHES[series.dashes], series.arrows

    def curves_of(self, series: Sequence[Series]) -> list[Curve]:
        return [self._by_series[each] for each in series if each in self._by_series]

    def changed(self) -> None:
        self.informViewBoundsChanged()
        self.update()

    def dataBounds(self, axis: int, *_: Any, **__: Any) -> tuple[float, float] | tuple[None, None]:
        spans = [span for c in self.curves if not c.hidden and (span := (c.y if axis else c.x).bounds())]
        if not spans:
            return None, None
        spans += [(min(each.positions), max(each.positions)) for each in self.guides if each.upright != bool(axis)]
        spans += [
            (c.bars[:, 1].min(), c.bars[:, 2].max()) for c in self.curves if axis and len(c.bars) and not c.hidden
        ]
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

    def views(self) -> Iterator[tuple[Curve, View | None]]:
        """Each curve that is not hidden, with the blocks that stand for it in the view. A short one has none."""
        box = self.getViewBox()
        low, high = box.viewRange()[0]
        pixel = (high - low) / max(box.width(), 1.0)
        views: dict[Column, View] = {}
        for curve in self.curves:
            if not curve.hidden:
                if curve.x not in views and len(curve.x.values) > 500:
                    views[curve.x] = view_of(curve.x, low, high, pixel if curve.style == "line" else 0.0)
                yield curve, views.get(curve.x)

    def visible(self) -> list[tuple[Curve, Floats, Floats]]:
        """Each curve with the samples that stand for it in the present view."""
        return [
            (curve, *(view.points(curve.y) if view else (curve.x.values, curve.y.values)))
            for curve, view in self.views()
        ]

    def paint(self, painter: QPainter, *_: Any) -> None:
        """Paint the curves in view with their guides, error bars and marks. With many points, lines are thinner."""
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
            with np.errstate(invalid="ignore"):  # of values that are infinite
                x, y = x * to_pixels.m11() + to_pixels.dx(), y * to_pixels.m22() + to_pixels.dy()
            marks.append(x[np.isinf(y)])
            whole = np.isfinite(x) & np.isfinite(y)
            inside = whole & (x >= frame.left() - 4) & (x <= frame.right() + 4)
            zoomed = np.count_nonzero(inside) < min(frame.width() / _SAMPLE_PIXELS, len(curve.x.values) / 2)
            if curve.style in ("fit", "threshold"):
                inside[:] = False
            elif curve.style == "line" and not zoomed:
                joined = np.pad(whole, 1)
                inside &= ~joined[:-2] & ~joined[2:]  # a line cannot show a sample that stands alone
            dots.append((curve, x[inside], y[inside]))
            if curve.style not in ("points", "goal") and len(x):
                lines.append((curve, *per_pixel(x, y)))
        with np.errstate(invalid="ignore"):
            steps = [np.hypot(np.diff(x), np.diff(y)) for _, x, y in lines]
        lengths = [np.sum(step[np.isfinite(step)] + 4) for step in steps]
        smooth = sum(lengths) < _MOST_SMOOTH_PIXELS
        if sum(lengths) > _MOST_STROKED_PIXELS and len(lines) <= MOST_BANDS:
            dense = [
                length > _MOST_SMOOTH_PIXELS and curve.dashes == Qt.SolidLine and is_trace(x)
                for length, (curve, x, _) in zip(lengths, lines, strict=True)
            ]
            paint_bands(painter, frame, [(curve.colour, x, y) for curve, x, y in compress(lines, dense)])
            lines = [line for line, is_dense in zip(lines, dense, strict=True) if not is_dense]
        painter.setRenderHint(QPainter.Antialiasing, bool(smooth))
        for curve, x, y in lines:
            width = 1.0 if curve.style in ("fit", "threshold") else 1.6
            painter.setPen(QPen(curve.colour, width if smooth else 0, curve.dashes, join=Qt.RoundJoin))
            painter.drawPath(pg.arrayToQPath(x, y, connect="finite"))
        _paint_guides_and_bars(painter, self.guides, shown, to_pixels, frame)
        dots = [each for each in dots if len(each[1])]
        total = sum(len(x) for _, x, _ in dots)
        few = total < 3000
        # A score and its control often coincide, so each dot leaves a rim of the one beneath it.
        rim = (
            5.0
            if len({curve.x for curve, _, _ in dots}) == 1
            and len(dots) <= 3
            and total <= 40
            and all(curve.style in ("points", "goal") for curve, _, _ in dots)
            and _coincide(dots)
            else 0.0
        )
        painter.setRenderHint(QPainter.Antialiasing, few)
        for number, (curve, x, y) in enumerate(dots, 1):
            cap = Qt.RoundCap if few and (curve.style == "goal" or curve.dashes != Qt.DashLine) else Qt.SquareCap
            if self._outlined and few:
                painter.setPen(QPen(QColor(theme.INK), 7.5 + rim * (len(dots) - number), cap=cap))
                painter.drawPoints(_polygon(x, y))
            painter.setPen(QPen(curve.colour, 5.5 + rim * (len(dots) - number) if few else 2, cap=cap))
            painter.drawPoints(_polygon(x, y))
        for curve in shown:
            if curve.arrows:
                _paint_arrows(painter, curve, to_pixels)
        painter.setPen(QColor(theme.INK))
        for *point, name in self.named_points:
            if np.isfinite(point).all():
                painter.drawText(to_pixels.map(QPointF(*point)) + QPointF(6, -4), name)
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


def _to_axis(values: Floats, log: bool) -> Floats:
    return np.log10(values) if log else values


def _fill(column: Column, rows: int) -> Column:
    """Pad a column with NaN until it has so many rows, and return it."""
    if missing := rows - len(column.values):
        column.extend(np.full(missing, np.nan))
    return column


def _paint_guides_and_bars(
    painter: QPainter, guides: Sequence[Guide], curves: Sequence[Curve], to_pixels: QTransform, frame: QRectF
) -> None:
    for guide in guides:
        painter.setPen(QPen(QColor(GUIDE), 1.0, DASHES[guide.dashes]))
        for position in guide.positions:
            at = to_pixels.map(QPointF(position, position))
            upright = QLineF(at.x(), frame.top(), at.x(), frame.bottom())
            painter.drawLine(upright if guide.upright else QLineF(frame.left(), at.y(), frame.right(), at.y()))
    for curve in curves:
        painter.setPen(QPen(curve.colour, 1.0))
        for x, low, high in curve.bars.tolist():
            painter.drawLine(to_pixels.map(QLineF(x, low, x, high)))


def _coincide(dots: Sequence[tuple[Curve, Floats, Floats]]) -> bool:
    """Whether a dot of one curve would hide one of another."""
    places = [x + 1j * y for _, x, y in dots]
    return any((np.abs(first[:, None] - second) < 4).any() for first, second in combinations(places, 2))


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
    x, y = curve.x.values, curve.y.values
    painter.setRenderHint(QPainter.Antialiasing)
    painter.setPen(QPen(QColor(theme.PAPER), 0.8))
    painter.setBrush(curve.colour)
    for rows in arrow_rows(len(x)):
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
