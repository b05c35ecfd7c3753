"""The panels of a `labrc.HeatMap` and a `labrc.Confusion`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyqtgraph as pg
from PyQt5.QtCore import QRectF, Qt
from PyQt5.QtGui import QColor, QPainter

from labrc.common import format_quantity
from labrc.figures import Grid, LineSeries, Palette, Screen, Source, title_of_plot
from labrc.runfile import Confusion, HeatMap, Plot
from labrc_gui import theme
from labrc_gui.plots.axes import Axis
from labrc_gui.plots.curves import Curves
from labrc_gui.plots.panel import Panel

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


class GridPanel(Panel):
    """A plot of coloured cells over the distinct values of two columns. Of several sources it draws only the first."""

    def __init__(self, plot: HeatMap | Confusion, palette: Palette | None = None) -> None:
        super().__init__(title_of_plot(plot))
        self.plot, self._palette = plot, palette or Palette()
        self.cells = _Cells(axisOrder="col-major")
        self.canvas.addItem(self.cells)
        self.examples = Curves(outlined=True)
        self.canvas.addItem(self.examples, ignoreBounds=True)
        self.box.setDefaultPadding(0.03 if plot.over else 0.0)
        self.z_axis = Axis("right")
        bar = pg.ViewBox(enableMouse=False, enableMenu=False, defaultPadding=0.0)
        bar.setFixedWidth(14)
        self._ramp = pg.ImageItem(np.linspace(0, 1, 256)[None], axisOrder="col-major")
        bar.addItem(self._ramp)
        layout = self.canvas.getPlotItem().layout
        layout.setColumnFixedWidth(3, 12)
        layout.addItem(bar, 2, 4)
        layout.addItem(self.z_axis, 2, 5)
        self.clear()
        self.box.invertY(self._grid.y_down)
        self.cells.written = self._grid.counts
        if plot.square or self._grid.counts:
            self.keep_square()

    def clear(self) -> None:
        self._drawn = Screen({}, {})
        self._grid = Grid(self.plot, self._palette)
        self._over = self.plot.over and LineSeries(self.plot.over, self._palette)
        for axis, scale in zip((self.x_axis, self.y_axis, self.z_axis), self._grid.scales, strict=True):
            axis.show_scale(scale)
        self.cells.clear()
        self.examples.clear()
        self.say(self._grid.notice)

    def on_screen(self) -> tuple[Plot, Screen]:
        return self.plot, replace(self._drawn, x=self.zoom(0), y=self.zoom(1), palette=self._palette)

    def text_at(self, x: float, y: float) -> str:
        cell = self.cells.mapFromView(pg.Point(x, y))
        image, column, row = self.cells.image, int(cell.x() // 1), int(cell.y() // 1)
        if image is None or not (0 <= column < image.shape[0] and 0 <= row < image.shape[1]):
            return ""
        centre = self.cells.mapToView(pg.Point(column + 0.5, row + 0.5))
        value = format_quantity(float(image[column, row]), self.z_axis.unit, digits=6)
        return f"{super().text_at(centre.x(), centre.y())},  {self.z_axis.title} = {value}"

    def draw(self, sources: Mapping[str, Source], over: Mapping[str, Source] | None = None) -> None:
        first = dict(list(sources.items())[:1])
        self._drawn = Screen(first, {label: source for label, source in (over or {}).items() if label in first})
        self.title.setText(
            title_of_plot(self.plot) + "".join(f", of {label} only" for label in first if len(sources) > 1)
        )
        if sources and self._grid.take(next(iter(sources.values()))):
            self.say(self._grid.notice)
            if self._grid.notice:
                self.cells.clear()
                return
            cells = self._grid.cells()
            for image in (self.cells, self._ramp):
                image.setColorMap(pg.ColorMap(None, [QColor(name) for name in cells.colours]))
            for axis, scale in ((self.x_axis, cells.x), (self.y_axis, cells.y), (self.z_axis, cells.z)):
                axis.show_scale(scale)
            self.cells.setImage(cells.values, levels=cells.levels)
            self.cells.setRect(QRectF(*cells.rectangle))
            self.z_axis.setRange(*cells.levels)
        if self._over and over:
            for pieces in self._over.take(self._drawn.over):
                self.examples.add(pieces, False, False)
            self._over.dress()
            self.examples.dress()
            self.examples.changed()
