"""The panel of a `labrc.Line`."""

from __future__ import annotations

import html
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from PyQt5.QtCore import Qt, QTimer
from PyQt5.QtWidgets import QLabel, QSizePolicy

from labrc.figures import GUIDE, LineSeries, Palette, Source, spread, title_of_plot
from labrc.runfile import Line
from labrc_gui import theme
from labrc_gui.plots.curves import DASHES, Curves
from labrc_gui.plots.panel import Panel

_BUSY_SECONDS = 0.08  # in the window, a larger table is taken in by instalments, so that Stop is never kept waiting
_STROKES = ("━━", "╍╍", "┅┅", "━╍")
_SIGNS = {
    "ring": ("○", theme.INK),
    "gap": ("█", theme.RULE),
    "cross": ("✕", theme.DANGER),
    "bar": ("│", theme.INK),
    "fit": ("──", theme.INK),
}


class LinePanel(Panel):
    """A log axis shows magnitudes. A click on a name in the legend hides its curve.

    With `by_unit`, the y axis is named for what it measures, and the legend names even a single column.
    """

    def __init__(self, plot: Line, title: str = "", *, by_unit: bool = False, palette: Palette | None = None) -> None:
        super().__init__(title or title_of_plot(plot))
        self.plot, self.log_x, self.log_y, self._by_unit = plot, plot.log_x, plot.log_y, by_unit
        self._palette = palette or Palette()
        self._later: QTimer | None = None
        self.item = Curves()
        if plot.square:
            self.keep_square()
        self.canvas.addItem(self.item)
        for axis in (self.x_axis, self.y_axis):
            axis.setGrid(45)
            axis.setZValue(-1000)
        self.legend = QLabel()
        self.legend.setTextFormat(Qt.RichText)
        self.legend.setAlignment(Qt.AlignTop)
        self.legend.setSizePolicy(QSizePolicy.Fixed, QSizePolicy.Ignored)
        self.legend.linkActivated.connect(self._toggle)
        self.body.addWidget(self.legend)
        self.clear()

    def clear(self) -> None:
        self._sources: Mapping[str, Source] = {}
        self._over: Mapping[str, Source] | None = None
        plot = replace(self.plot, log_x=self.log_x, log_y=self.log_y)
        self._lines = LineSeries(plot, self._palette, by_unit=self._by_unit)
        self.item.clear()

    def add_tools(self) -> None:
        about = "Show magnitudes on a logarithmic axis"
        self.log_x_tool = self._tool("log x", about, lambda on: self.set_log(on, self.log_y), self.log_x)
        self.log_y_tool = self._tool("log y", about, lambda on: self.set_log(self.log_x, on), self.log_y)
        super().add_tools()
        self._later = QTimer(self)
        self._later.setSingleShot(True)
        self._later.timeout.connect(self._carry_on)

    def _carry_on(self) -> None:
        self.draw(self._sources, self._over)

    def set_log(self, x: bool, y: bool) -> None:
        if (x, y) != (self.log_x, self.log_y):
            self.log_x, self.log_y, sources = x, y, (self._sources, self._over)
            self.clear()
            self.draw(*sources)
            self.fit()

    def draw(self, sources: Mapping[str, Source], over: Mapping[str, Source] | None = None) -> None:
        self._sources, self._over, lines = sources, over, self._lines
        known, began = (len(self.item.curves), len(lines.signs), len(self.item.guides)), time.monotonic()
        for pieces in lines.take(sources, over):
            self.item.add(pieces, lines.is_log("x"), lines.is_log("y"))
            if self._later and time.monotonic() - began > _BUSY_SECONDS:
                self._later.start(10)
                break
        self.item.set_guides(lines.guides, lines.is_log("x"), lines.is_log("y"))
        if known != (len(self.item.curves), len(lines.signs), len(self.item.guides)) or not self.item.curves:
            self.dress()
            self._write_legend()
        self.item.named_points = () if self.log_x or self.log_y else lines.named_points
        self.describe_axes()
        self.item.margins = [0.4 if axis.names else 0.0 for axis in (self.x_axis, self.y_axis)]
        drawable = any(curve.y.bounds() for curve in self.item.curves) or "cross" in lines.signs
        self.say("" if drawable else "Nothing to draw" if self.item.curves else "No data")
        self.item.changed()

    def resizeEvent(self, _event: Any) -> None:
        self._write_legend()

    def describe_axes(self) -> None:
        self.x_axis.show_scale(self._lines.scale("x"))
        self.y_axis.show_scale(self._lines.scale("y"))

    def dress(self) -> None:
        self._lines.dress()
        self.item.dress()

    def _write_legend(self) -> None:
        curves, heading = self.item.curves, self._lines.heading
        lines = [f"<span style='color:{theme.MUTED}'>{html.escape(heading)}</span>"] if heading else []
        signs = [(_STROKES[guide.dashes], GUIDE, guide.label) for guide in self.item.guides]
        signs += [(*_SIGNS[sign], text) for sign, text in self._lines.signs.items()]
        room = max(3, (self.height() - 50) // (self.legend.fontMetrics().height() + 1) - 2 - len(signs))
        named = list({curve.label: number for number, curve in enumerate(curves) if curve.label}.values())
        for number in (named[place] for place in spread(len(named), room)):
            curve = curves[number]
            dot = "■" if (curve.style, curve.dashes) == ("points", Qt.DashLine) else "●"
            sign = dot if curve.style in ("points", "goal") else _STROKES[DASHES.index(curve.dashes)]
            colour, ink = (theme.RULE, "#9aa7b4") if curve.hidden else (curve.colour.name(), theme.INK)
            lines.append(
                f"<a href='{number}' style='text-decoration:none; color:{ink}'>"
                f"<span style='color:{colour}'>{sign}</span>&nbsp;{html.escape(curve.label)}</a>"
            )
        if len(named) > room:
            lines.append(f"<span style='color:{theme.MUTED}'>{room} of {len(named)} named</span>")
        lines += [
            f"<span style='color:{colour}'>{sign}</span>&nbsp;{html.escape(text)}" for sign, colour, text in signs
        ]
        self.legend.setText("<br>".join(lines) if curves else "")

    def _toggle(self, number: str) -> None:
        clicked = self.item.curves[int(number)]
        for curve in [curve for curve in self.item.curves if curve.label == clicked.label]:
            curve.hidden = not curve.hidden
        self._write_legend()
        self.item.changed()
