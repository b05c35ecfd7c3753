"""The panel of a `labrc.Line`."""

from __future__ import annotations

import html
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from PyQt5.QtCore import QPointF, Qt, QTimer
from PyQt5.QtGui import QColor, QKeyEvent
from PyQt5.QtWidgets import QLabel, QSizePolicy

from labrc.figures import GUIDE, LineSeries, Palette, SampleOverview, Screen, Source, spread, title_of_plot
from labrc.runfile import Line, Plot
from labrc_gui import theme
from labrc_gui.plots.cursor import Cursor, Point, nearest_point
from labrc_gui.plots.curves import DASHES, Curve, Curves
from labrc_gui.plots.panel import Panel

_BUSY_SECONDS = 0.08  # in the window, a larger table is taken in by instalments, so that Stop is never kept waiting
_SETTLING_MS = 120  # the wait after a zoom, before single samples are fetched
MOST_CLOSE_VALUES = 8_000_000  # the most values of a long recording that a zoom shows one by one
_STROKES = ("━━", "╍╍", "┅┅", "━╍")
_SIGNS = {
    "ring": ("○", theme.INK),
    "gap": ("█", theme.RULE),
    "cross": ("✕", theme.DANGER),
    "bar": ("│", theme.INK),
    "fit": ("──", theme.INK),
}


class LinePanel(Panel):
    """A plot of curves, with a legend. A log axis shows magnitudes. A click on a name in the legend hides its curve.

    With `by_unit`, the y axis is named for what it measures, and the legend names even a single column.
    """

    def __init__(self, plot: Line, title: str = "", *, by_unit: bool = False, palette: Palette | None = None) -> None:
        super().__init__(title or title_of_plot(plot))
        self.plot, self.log_x, self.log_y, self._by_unit = plot, plot.log_x, plot.log_y, by_unit
        self._palette = palette or Palette()
        self._instalment_timer: QTimer | None = None
        self._cursor: Cursor | None = None
        self.point: Point | None = None  # the point that the cursor is on
        self._hidden: set[str] = set()  # the names of curves
        self._zoomed: tuple[float, float] | None = None  # the range of x, once a zoom has settled
        self._entries: list[list[Curve]] = []  # the curves that each line of the legend stands for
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
        self._close: Mapping[str, Source] = {}  # the single samples that stand in for a long recording's overview
        plot = replace(self.plot, log_x=self.log_x, log_y=self.log_y)
        self._lines = LineSeries(plot, self._palette, by_unit=self._by_unit)
        self.item.clear()
        self._show_point(None)

    def add_tools(self) -> None:
        about = "Show magnitudes on a logarithmic axis"
        self.log_x_tool = self._tool("log x", about, lambda on: self.set_log(on, self.log_y), self.log_x)
        self.log_y_tool = self._tool("log y", about, lambda on: self.set_log(self.log_x, on), self.log_y)
        super().add_tools()
        self._instalment_timer = QTimer(self)
        self._instalment_timer.setSingleShot(True)
        self._instalment_timer.timeout.connect(self._draw_more)
        self._cursor = Cursor(self.canvas)
        self._settling = QTimer(self)
        self._settling.setSingleShot(True)
        self._settling.timeout.connect(self._settle)
        self.box.sigStateChanged.connect(self._view_changed)
        self.box.sigTransformChanged.connect(self._place_cursor)

    def on_screen(self) -> tuple[Plot, Screen]:
        hidden = frozenset(curve.name for curve in self.item.curves if curve.hidden)
        sources, y_scale = {**self._sources, **self._close}, self.y_axis.shown_scale
        screen = Screen(
            sources, self._over or {}, self.zoom(0), self.zoom(1), hidden, y_scale, self._by_unit, self._palette
        )
        return self._lines.plot, screen

    def point_at(self, point: QPointF | None) -> None:
        self._show_point(None if point is None else nearest_point(self.item, point.x(), point.y()))
        if point is None or self.point is None:
            self.pointed.emit("")

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """With Shift, Left and Right move the cursor along its curve, a row at a time."""
        if event.modifiers() & Qt.ShiftModifier and event.key() in (Qt.Key_Left, Qt.Key_Right):
            if self.point is None:
                self.point_at(self.box.viewRect().center())
            else:
                self._show_point(self.point.neighbour(1 if event.key() == Qt.Key_Right else -1))
        else:
            super().keyPressEvent(event)

    def _show_point(self, point: Point | None) -> None:
        self.point = point
        self._place_cursor()
        if point:
            self.pointed.emit(": ".join(filter(None, (point.curve.name, self._text_of(point)))))

    def _place_cursor(self) -> None:
        if self._cursor and (point := self.point):
            at = self.box.mapViewToScene(QPointF(point.x, point.y))
            if self.box.sceneBoundingRect().contains(at):
                self._cursor.show(at, point.curve.name, point.curve.colour, self._text_of(point).split(",  "))
                return
        if self._cursor:
            self._cursor.hide()

    def _text_of(self, point: Point) -> str:
        source = {**self._sources, **self._close}.get(point.curve.source)
        is_extreme = isinstance(source, SampleOverview) and point.row >= source.detailed
        return self.text_at(point.x, point.y) + ",  (the extreme of a block: zoom in for its time)" * is_extreme

    def _view_changed(self) -> None:
        if self.zoom(0) != self._zoomed:
            self._settling.start(_SETTLING_MS)

    def _settle(self) -> None:
        self._zoomed = self.zoom(0)
        if self._close:
            self._start_again()
        else:
            self._draw_more()

    def _close_samples(self, sources: Mapping[str, Source]) -> dict[str, Source]:
        """For each long recording, the single samples within the zoomed view.

        A recording is left out if they are too many, or are drawn singly anyway.
        """
        found: dict[str, Source] = {}
        for label, source in sources.items():
            if self._zoomed and isinstance(source, SampleOverview):
                rows = source.between(*self._zoomed)
                values = rows.rows * len(self.plot.ys) * len(sources)
                if rows.first + rows.rows > source.detailed and values <= MOST_CLOSE_VALUES:
                    found[label] = rows
        return found

    def _start_again(self) -> None:
        sources = (self._sources, self._over)
        self.clear()
        self.draw(*sources)

    def _draw_more(self) -> None:
        self.draw(self._sources, self._over)

    def set_log(self, x: bool, y: bool) -> None:
        if (x, y) != (self.log_x, self.log_y):
            self.log_x, self.log_y, self._zoomed = x, y, None
            self._start_again()
            self.fit()

    def draw(self, sources: Mapping[str, Source], over: Mapping[str, Source] | None = None) -> None:
        if (close := self._close_samples(sources)).keys() != self._close.keys():
            self.clear()
        self._sources, self._over, self._close, lines = sources, over, close, self._lines
        known, began = (len(self.item.curves), len(lines.signs), len(self.item.guides)), time.monotonic()
        for pieces in lines.take({**sources, **close}, over):
            self.item.add(pieces, lines.is_log("x"), lines.is_log("y"))
            if self._instalment_timer and time.monotonic() - began > _BUSY_SECONDS:
                self._instalment_timer.start(10)
                break
        self.item.set_guides(lines.guides, lines.is_log("x"), lines.is_log("y"))
        if known != (len(self.item.curves), len(lines.signs), len(self.item.guides)) or not self.item.curves:
            self.dress()
            for curve in self.item.curves:
                curve.hidden = curve.name in self._hidden
            self._write_legend()
        self.item.named_points = () if self.log_x or self.log_y else lines.named_points
        self.describe_axes()
        self.item.margins = [0.4 if axis.names else 0.0 for axis in (self.x_axis, self.y_axis)]
        drawable = any(curve.y.bounds() for curve in self.item.curves) or "cross" in lines.signs
        self.say("" if drawable else "Nothing to draw" if self.item.curves else "No data")
        self.item.changed()
        self.box.prepareForPaint()  # or the new range would be found while painting, and all be painted twice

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
        named = self._legend_entries(room)
        letters, widest = self.legend.fontMetrics(), max(self.width() // 3, 110)
        self._entries = [members for _, members in named]
        for number in spread(len(named), room):
            curve, members = named[number]
            dot = "■" if (curve.style, curve.dashes) == ("points", Qt.DashLine) else "●"
            sign = dot if curve.style in ("points", "goal") else _STROKES[DASHES.index(curve.dashes)]
            colour, ink = (
                (theme.RULE, "#9aa7b4") if all(each.hidden for each in members) else (curve.colour.name(), theme.INK)
            )
            label = letters.elidedText(curve.label, Qt.ElideMiddle, widest)
            lines.append(
                f"<a href='{number}' style='text-decoration:none; color:{ink}'>"
                f"<span style='color:{colour}'>{sign}</span>&nbsp;{html.escape(label)}</a>"
            )
        if len(named) > room:
            lines.append(f"<span style='color:{theme.MUTED}'>{room} of {len(named)} named</span>")
        lines += [
            f"<span style='color:{colour}'>{sign}</span>&nbsp;{html.escape(text)}" for sign, colour, text in signs
        ]
        self.legend.setText("<br>".join(lines) if curves else "")

    def _legend_entries(self, room: int) -> list[tuple[Curve, list[Curve]]]:
        """For each line of the legend, a curve that has its look and its label, and the curves that it stands for."""
        keyed = []
        for key in self._lines.short_legend(room):
            if members := self.item.curves_of(key.series):
                look = replace(members[0], label=key.label, colour=QColor(key.colour), dashes=DASHES[key.dashes])
                keyed.append((look, members))
        listed = {id(curve) for _, members in keyed for curve in members}
        labelled: dict[str, list[Curve]] = {}
        for curve in self.item.curves:
            if curve.label and id(curve) not in listed:
                labelled.setdefault(curve.label, []).append(curve)
        return keyed + [(members[-1], members) for members in labelled.values()]

    def _toggle(self, number: str) -> None:
        names = {curve.name for curve in self._entries[int(number)]}
        self._hidden = self._hidden - names if names <= self._hidden else self._hidden | names
        for curve in self.item.curves:
            curve.hidden = curve.name in self._hidden
        self._write_legend()
        self.item.changed()
