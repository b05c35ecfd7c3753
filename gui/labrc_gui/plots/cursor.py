"""The cursor of a plot: a ring on the data point nearest to the mouse, with a tag that says what it is."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyqtgraph as pg
from PyQt5.QtCore import QPointF, Qt
from PyQt5.QtGui import QColor, QPen
from PyQt5.QtWidgets import QGraphicsEllipseItem, QLabel

from labrc_gui import theme
from labrc_gui.plots.curves import Curve, Curves

_RADIUS = 5.0
_MOST_SKIPPED = 100_000  # rows with no value, in one step of the cursor
_CLEARANCE = 12  # pixels between the ring's centre and the tag


class Point(NamedTuple):
    """One row of a curve. `x` and `y` are its position in the view, which on a log axis is the logarithm."""

    curve: Curve
    row: int

    @property
    def x(self) -> float:
        return float(self.curve.x.values[self.row])

    @property
    def y(self) -> float:
        return float(self.curve.y.values[self.row])

    def neighbour(self, step: int) -> Point:
        """The next row that is drawn (1), or the one before (-1). At an end it stays."""
        x, y = (column.values[self.row :: step][1:_MOST_SKIPPED] for column in (self.curve.x, self.curve.y))
        drawn = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
        return Point(self.curve, self.row + step * (int(drawn[0]) + 1)) if len(drawn) else self


def nearest_point(item: Curves, x: float, y: float) -> Point | None:
    """Of the points in view, the one that is fewest pixels away. Where data and a fit coincide, it is the data's."""
    box = item.getViewBox()
    (left, right), (bottom, top) = box.viewRange()
    best, found = np.inf, None
    for curve, view in item.views():
        rows = view.rows(curve.y) if view else np.arange(len(curve.x.values))
        xs, ys = curve.x.values, curve.y.values
        rows = rows[(xs[rows] >= left) & (xs[rows] <= right) & (ys[rows] >= bottom) & (ys[rows] <= top)]
        if len(rows):
            away = np.hypot(
                (xs[rows] - x) / (right - left) * box.width(), (ys[rows] - y) / (top - bottom) * box.height()
            )
            away += curve.style in ("fit", "threshold", "goal")
            if away[closest := away.argmin()] <= best:
                best, found = away[closest], Point(curve, int(rows[closest]))
    return found


class Cursor:
    """The ring and the tag that mark a point. They are no part of the plot's data, so they never change its range."""

    def __init__(self, canvas: pg.PlotWidget) -> None:
        self._canvas = canvas
        self.ring = QGraphicsEllipseItem(-_RADIUS, -_RADIUS, 2 * _RADIUS, 2 * _RADIUS)
        self.ring.setPen(QPen(QColor(theme.INK), 1.6))
        self.ring.setZValue(1e6)
        canvas.scene().addItem(self.ring)
        self.tag = QLabel(canvas)
        self.tag.setTextFormat(Qt.RichText)
        self.tag.setAttribute(Qt.WA_TransparentForMouseEvents)
        self.tag.setStyleSheet(f"background: {theme.PAPER}; border: 1px solid {theme.RULE}; padding: 2px 4px")
        self.hide()

    def show(self, at: QPointF, name: str, colour: QColor, values: Sequence[str]) -> None:
        """Put the ring at the position `at` in the scene, and the tag on the side of it that has room."""
        self.ring.setPos(at)
        self.ring.setBrush(colour)
        lines = [f"<b>{html.escape(name)}</b>"] * bool(name) + [html.escape(value) for value in values]
        self.tag.setText("<br>".join(lines))
        self.tag.adjustSize()
        point, width, height = self._canvas.mapFromScene(at), self.tag.width(), self.tag.height()
        fits_right = point.x() + _CLEARANCE + width <= self._canvas.width()
        left = point.x() + _CLEARANCE if fits_right else max(point.x() - _CLEARANCE - width, 0)
        top = point.y() - _CLEARANCE - height
        self.tag.move(left, top if top >= 0 else point.y() + _CLEARANCE)
        self.ring.show()
        self.tag.show()

    def hide(self) -> None:
        self.ring.hide()
        self.tag.hide()
