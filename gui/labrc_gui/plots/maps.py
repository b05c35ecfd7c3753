"""The panels of a `labrc.HeatMap` and a `labrc.Confusion`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PyQt5.QtCore import QRectF, Qt
from PyQt5.QtGui import QColor, QPainter

from labrc.common import format_quantity
from labrc.runfile import Confusion, HeatMap
from labrc_gui import theme
from labrc_gui.plots.axes import Axis
from labrc_gui.plots.panel import Categories, Panel, Source, as_numbers, is_text, spoken

MOST_CELLS = 16_000_000
_MOST_WRITTEN = 900


class _Cells(pg.ImageItem):
    """An image that can write each cell's value into it, where there is room."""

    written = False

    def paint(self, painter: QPainter, *rest: Any) -> None:
        super().paint(painter, *rest)
        if not self.written or self.image is None or self.image.size > _MOST_WRITTEN:
            return
        to_pixels = painter.transform()
        painter.resetTransform()
        for (column, row), value in np.ndenumerate(self.image):
            cell, text = to_pixels.mapRect(QRectF(column, row, 1, 1)), f"{value:.6g}"
            if value and painter.fontMetrics().horizontalAdvance(text) < cell.width() and cell.height() >= 11:
                painter.setPen(QColor(theme.PAPER if value > 0.55 * self.levels[1] else theme.INK))
                painter.drawText(cell, Qt.AlignCenter, text)


class _GridPanel(Panel):
    """Colour over two columns' distinct values. Of several sources it draws the first."""

    def __init__(self, title: str, colours: pg.ColorMap, y_down: bool) -> None:
        super().__init__(title)
        self.cells = _Cells(axisOrder="col-major")
        self.cells.setColorMap(colours)
        self.canvas.addItem(self.cells)
        self.box.invertY(y_down)
        self.box.setDefaultPadding(0.0)
        self.z_axis = Axis("right")
        bar = pg.ViewBox(enableMouse=False, enableMenu=False, defaultPadding=0.0)
        bar.setFixedWidth(14)
        ramp = pg.ImageItem(np.linspace(0, 1, 256)[None], axisOrder="col-major")
        ramp.setColorMap(colours)
        bar.addItem(ramp)
        layout = self.canvas.getPlotItem().layout
        layout.setColumnFixedWidth(3, 12)
        layout.addItem(bar, 2, 4)
        layout.addItem(self.z_axis, 2, 5)
        self.clear()

    def clear(self) -> None:
        self._taken, self._xs, self._ys = 0, Categories(), Categories()
        self._grid = np.empty((0, 0))
        self.cells.clear()
        self.say("No data")

    def text_at(self, x: float, y: float) -> str:
        cell = self.cells.mapFromView(pg.Point(x, y))
        image, column, row = self.cells.image, int(cell.x() // 1), int(cell.y() // 1)
        if image is None or not (0 <= column < image.shape[0] and 0 <= row < image.shape[1]):
            return ""
        centre = self.cells.mapToView(pg.Point(column + 0.5, row + 0.5))
        value = format_quantity(float(image[column, row]), self.z_axis.unit, digits=6)
        return f"{super().text_at(centre.x(), centre.y())},  {self.z_axis.title} = {value}"

    def _grow(self, blank: float) -> bool:
        """Make room for the values seen so far, unless they are too many."""
        shape = (len(self._xs.codes), len(self._ys.codes))
        if shape[0] * shape[1] > MOST_CELLS:
            self.cells.clear()
            self.say(f"Too many cells to draw: {shape[0]:,} × {shape[1]:,}")
            return False
        if shape != self._grid.shape:
            more = [(0, new - old) for new, old in zip(shape, self._grid.shape, strict=True)]
            self._grid = np.pad(self._grid, more, constant_values=blank)
        return True

    def _show(self, image: NDArray[np.float64], rectangle: QRectF) -> None:
        finite = image[np.isfinite(image)]
        low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 1.0)
        low = 0.0 if self.cells.written else low
        high = high if high > low else low + (abs(low) or 1.0)
        self.cells.setImage(image, levels=(low, high))
        self.cells.setRect(rectangle)
        self.z_axis.setRange(low, high)
        self.say("")


class HeatMapPanel(_GridPanel):
    def __init__(self, plot: HeatMap) -> None:
        title = plot.title or f"{spoken(plot.z)} over {spoken(plot.x)} and {spoken(plot.y)}"
        super().__init__(title, pg.colormap.get("viridis"), plot.y_down)
        self.plot = plot
        for axis, column in zip((self.x_axis, self.y_axis, self.z_axis), plot.columns, strict=True):
            axis.describe(spoken(column))

    def draw(self, sources: Mapping[str, Source]) -> None:
        source = next(iter(sources.values()), None)
        if source is None or source.rows == self._taken:
            return
        x, y, z = (source.read(name, self._taken, source.rows) for name in self.plot.columns)
        self._taken = source.rows
        if is_text(z) or max(x.ndim, y.ndim, z.ndim) > 1:
            self.say("A heat map needs one number in each row")
            return
        placed = (x == x) & (y == y)
        columns, rows = self._xs.encode(x[placed]), self._ys.encode(y[placed])
        if not self._xs.codes:
            self.say("Nothing to draw")
        elif self._grow(np.nan):
            self._grid[columns, rows] = as_numbers(z)[placed]
            across, left, width = _lay_out(self.x_axis, self._xs, source.units[self.plot.x])
            up, bottom, height = _lay_out(self.y_axis, self._ys, source.units[self.plot.y])
            self.z_axis.describe(self.z_axis.title, source.units[self.plot.z])
            self._show(self._grid[np.ix_(across, up)], QRectF(left, bottom, width, height))


def _lay_out(axis: Axis, categories: Categories, unit: str) -> tuple[NDArray[np.intp], float, float]:
    """The order of an axis's cells, where they start and how far they reach. Even steps get a true scale."""
    values = np.array(list(categories.codes))
    order = np.arange(len(values)) if is_text(values) else np.argsort(values)
    if values.dtype.kind in "iuf" and len(values) > 1:
        steps = np.diff(values[order])
        if np.allclose(steps, step := float(steps.mean()), rtol=1e-3, atol=0):
            axis.describe(axis.title, unit, whole=values.dtype.kind != "f" and not unit)
            return order, float(values.min()) - step / 2, step * len(values)
    axis.describe(axis.title, names=[format_quantity(value, unit) for value in values[order].tolist()])
    return order, -0.5, len(values)


class ConfusionPanel(_GridPanel):
    def __init__(self, plot: Confusion) -> None:
        colours = pg.ColorMap([0, 0.5, 1], [QColor(name) for name in ("#f6f9fd", "#7db3e0", "#0b3f80")])
        super().__init__(plot.title or "Confusion matrix", colours, y_down=True)
        self.plot, self.cells.written = plot, True
        self.x_axis.describe(spoken(plot.predicted))
        self.y_axis.describe(spoken(plot.true))
        self.z_axis.describe(spoken(plot.count or "count"))

    def clear(self) -> None:
        super().clear()
        self._ys = self._xs

    def draw(self, sources: Mapping[str, Source]) -> None:
        source = next(iter(sources.values()), None)
        if source is None or source.rows == self._taken:
            return
        true, predicted, *counts = (source.read(name, self._taken, source.rows) for name in self.plot.columns)
        self._taken = source.rows
        rows, columns = self._xs.encode(true), self._xs.encode(predicted)
        if self._grow(0.0):
            np.add.at(self._grid, (columns, rows), np.nan_to_num(as_numbers(counts[0])) if counts else 1)
            classes = sorted(self._xs.codes, key=lambda value: (isinstance(value, str), value != value, value))
            order, names = [self._xs.codes[value] for value in classes], [format_quantity(value) for value in classes]
            for axis in (self.x_axis, self.y_axis):
                axis.describe(axis.title, names=names)
            self.z_axis.describe(self.z_axis.title, whole=bool(np.all(self._grid % 1 == 0)))
            self._show(self._grid[np.ix_(order, order)], QRectF(-0.5, -0.5, len(order), len(order)))
