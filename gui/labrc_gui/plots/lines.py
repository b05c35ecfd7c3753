"""The panel of a `labrc.Line`."""

from __future__ import annotations

import html
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PyQt5.QtCore import Qt, QTimer
from PyQt5.QtGui import QColor
from PyQt5.QtWidgets import QLabel, QSizePolicy

from labrc.common import format_quantity
from labrc.runfile import Line
from labrc.shot import IN_COMPLIANCE
from labrc_gui import theme
from labrc_gui.plots.axes import short
from labrc_gui.plots.curves import Curve, Curves
from labrc_gui.plots.decimation import Column, Floats
from labrc_gui.plots.panel import Categories, Panel, Source, as_numbers, is_text, spoken

MOST_GROUPS = 400  # further values of `by` share the last curve
MOST_ELEMENTS = 8  # of a vector column
_BLOCK_ROWS = 1 << 19
_BUSY_SECONDS = 0.08  # in the window, a larger table is taken in by instalments, so that Stop is never kept waiting
_MEASURES = {"A": "current", "V": "voltage", "S": "conductance", "s": "time", "Hz": "frequency"}
_DASHES = (Qt.SolidLine, Qt.DashLine, Qt.DotLine, Qt.DashDotLine)


class LinePanel(Panel):
    """A log axis shows magnitudes. A click on a name in the legend hides its curve.

    With `by_unit`, the y axis is named for what it measures, and the legend names even a single column.
    """

    def __init__(self, plot: Line, title: str = "", *, by_unit: bool = False) -> None:
        ys = plot.y_name or ", ".join(map(spoken, plot.ys))
        super().__init__(title or plot.title or f"{short(ys, 60)} against {spoken(plot.x)}")
        self.plot, self.log_x, self.log_y, self._by_unit = plot, plot.log_x, plot.log_y, by_unit
        self._later: QTimer | None = None
        self.item = Curves(plot.style, arrows=plot.arrows)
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
        self._taken: dict[str, int] = {}
        self._groups = Categories()
        self._names = {"x": Categories(), "y": Categories()}
        self._whole = {"x": True, "y": True}
        self._negative = {"x": False, "y": False}
        self._xs: dict[tuple[str, int], Column] = {}
        self._curves: dict[tuple[str, int, str], Curve] = {}  # by source, group and column
        self._marked, self._ringed, self._shaded, self._heading = False, False, False, ""
        self.item.curves = []

    def add_tools(self) -> None:
        about = "Show magnitudes on a logarithmic axis"
        self.log_x_tool = self._tool("log x", about, lambda on: self.set_log(on, self.log_y), self.log_x)
        self.log_y_tool = self._tool("log y", about, lambda on: self.set_log(self.log_x, on), self.log_y)
        super().add_tools()
        self._later = QTimer(self)
        self._later.setSingleShot(True)
        self._later.timeout.connect(self._carry_on)

    def _carry_on(self) -> None:
        self.draw(self._sources)

    def set_log(self, x: bool, y: bool) -> None:
        if (x, y) != (self.log_x, self.log_y):
            self.log_x, self.log_y, sources = x, y, self._sources
            self.clear()
            self.draw(sources)
            self.fit()

    def draw(self, sources: Mapping[str, Source]) -> None:
        self._sources, known = sources, (len(self._curves), self._marked, self._ringed, self._shaded)
        began = time.monotonic()
        for label, source in sources.items():
            for start in range(self._taken.get(label, 0), source.rows, _BLOCK_ROWS):
                if self._later and time.monotonic() - began > _BUSY_SECONDS:
                    self._later.start(10)
                    break
                self._taken[label] = min(start + _BLOCK_ROWS, source.rows)
                self._take(label, source, start, self._taken[label])
        if known != (len(self._curves), self._marked, self._ringed, self._shaded) or not self._curves:
            self.item.curves = list(self._curves.values())
            self.dress()
            self._write_legend()
        self.describe_axes()
        self.item.margins = [0.4 if axis.names else 0.0 for axis in (self.x_axis, self.y_axis)]
        drawable = any(curve.y.bounds() for curve in self.item.curves)
        self.say("" if drawable or self._marked else "Nothing to draw" if self._curves else "No data")
        self.item.changed()

    def resizeEvent(self, _event: Any) -> None:
        self._write_legend()

    @property
    def _units(self) -> Mapping[str, str]:
        return {name: unit for source in self._sources.values() for name, unit in source.units.items()}

    def _take(self, label: str, source: Source, start: int, stop: int) -> None:
        x = source.read(self.plot.x, start, stop)
        x = self._positions(x if x.ndim == 1 else x[:, 0], "x")
        ys, ringed = {}, {}
        for name in self.plot.ys:
            values = source.read(name, start, stop)
            rings = self._rings(source, name, start, stop)
            # Beside a column of flags, NaN only means that the terminal was not read.
            flags = (source.read(f"{name}_flag", start, stop) > 0) & ~rings if f"{name}_flag" in source.units else None
            for key, column in _elements(name, values).items():
                marked = column != column if flags is None else flags
                ys[key] = np.where(marked, np.inf, self._positions(column, "y"))
                self._marked |= bool(marked.any())
                if rings.any():
                    ringed[key], self._ringed = np.where(rings, ys[key], np.nan), True
        has_gaps = self.plot.gaps in source.units
        after_gap = as_numbers(source.read(self.plot.gaps, start, stop)) > 0 if has_gaps else np.zeros(len(x), bool)
        for group, rows in self._split(source, start, stop):
            shared = self._xs.setdefault((label, group), Column())
            # An empty point before the first row after a gap breaks the curve.
            breaks = np.flatnonzero(after_gap[rows])
            empty = len(shared.values) + breaks + np.arange(len(breaks))
            shared.extend(np.insert(x[rows], breaks, x[rows][breaks]))
            gaps = [(shared.values[row - 1], shared.values[row]) for row in empty if row]
            self._shaded |= bool(gaps)
            for key, y in ys.items():
                curve = self._curves.setdefault((label, group, key), Curve(shared))
                if key in ringed:
                    curve.ringed = curve.ringed or Column()
                    curve.ringed.extend(np.full(len(curve.y.values) - len(curve.ringed.values), np.nan))
                    curve.ringed.extend(np.insert(ringed[key][rows], breaks, np.nan))
                curve.y.extend(np.insert(y[rows], breaks, np.nan))
                curve.gaps += gaps
        for curve in self._curves.values():  # a column that became a vector leaves its first curve behind
            for shorter in filter(None, (curve.y, curve.ringed)):
                if missing := len(curve.x.values) - len(shorter.values):
                    shorter.extend(np.full(missing, np.nan))

    def _rings(self, source: Source, name: str, start: int, stop: int) -> NDArray[np.bool_]:
        """The rows that the plot declares as marked. Among raw readings, those whose only flag is compliance."""
        if (marks := self.plot.marks_by_column.get(name, "")) in source.units:
            values = source.read(marks, start, stop)
            return values.astype(bool) if is_text(values) else as_numbers(values) > 0
        if f"{name}.status" in source.units:
            return np.asarray(source.read(f"{name}.status", start, stop) == IN_COMPLIANCE)
        return np.zeros(stop - start, bool)

    def _split(self, source: Source, start: int, stop: int) -> list[tuple[int, Any]]:
        if not self.plot.by:
            return [(0, slice(None))]
        codes = np.minimum(self._groups.encode(source.read(self.plot.by, start, stop)), MOST_GROUPS - 1)
        order = np.argsort(codes, kind="stable")
        return [(int(codes[rows[0]]), rows) for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)]

    def _positions(self, values: NDArray[Any], axis: str) -> Floats:
        if is_text(values):
            return self._names[axis].encode(values).astype(float)
        self._whole[axis] &= values.dtype.kind in "biu"
        numbers = as_numbers(values)
        if self.log_x if axis == "x" else self.log_y:
            self._negative[axis] |= bool((numbers < 0).any())
            with np.errstate(divide="ignore"):
                numbers = np.log10(np.abs(numbers))
        return np.where(np.isfinite(numbers), numbers, np.nan)

    def describe_axes(self) -> None:
        units = self._units
        y_units = list(dict.fromkeys(units.get(name, "") for name in self.plot.ys))
        y_title = (self._by_unit and _MEASURES.get(y_units[0])) or _shared_title(self.plot.ys, y_units)
        y_title = self.plot.y_name or y_title
        axes = (
            ("x", self.x_axis, spoken(self.plot.x), units.get(self.plot.x, ""), self.log_x),
            ("y", self.y_axis, y_title, ", ".join(filter(None, y_units)), self.log_y),
        )
        for key, axis, title, unit, log in axes:
            names = list(self._names[key].codes)
            title = title.removesuffix(f" ({unit})")  # as PyMeasure names its columns
            title = f"|{title}|" if self._negative[key] else title
            axis.describe(title, unit, log=log and not names, whole=self._whole[key] and not unit, names=names)

    def dress(self) -> None:
        """With few curves each has its colour. Else colours tell runs or groups apart, and dashes the columns."""
        values, unit = list(self._groups.codes), self._units.get(self.plot.by or "", "")
        sources, groups, columns = (list(dict.fromkeys(key[part] for key in self._curves)) for part in range(3))
        count, named = len(self._curves), len(columns) > 1 or self._by_unit
        few = count <= len(theme.CURVES) and (len(groups) in (1, count) or self.plot.style == "points")
        self._heading = spoken(self.plot.by or "") if few or len(sources) == 1 else ""
        for number, ((source, group, column), curve) in enumerate(self._curves.items()):
            value = (
                "the rest"
                if group == MOST_GROUPS - 1
                else format_quantity(values[group], unit)
                if self._heading
                else ""
            )
            parts = [source if len(sources) > 1 else "", value, spoken(column) if named else ""]
            curve.label = ", ".join(short(part, 40) for part in parts if part)
            if few or len(sources) == len(groups) == 1:
                curve.colour, curve.dashes = _colour(number, count), _DASHES[0]
            else:
                place = (sources.index(source), len(sources)) if len(sources) > 1 else (group, len(groups))
                curve.colour, curve.dashes = _colour(*place), _DASHES[columns.index(column) % len(_DASHES)]

    def _write_legend(self) -> None:
        curves = self.item.curves
        lines = [f"<span style='color:{theme.MUTED}'>{html.escape(self._heading)}</span>"] if self._heading else []
        signs = self._marked + self._ringed + self._shaded
        room = max(3, (self.height() - 50) // (self.legend.fontMetrics().height() + 1) - 2 - signs)
        named = list({curve.label: number for number, curve in enumerate(curves) if curve.label}.values())
        for number in _spread(named, room):
            curve = curves[number]
            sign = "●" if self.plot.style == "points" else ("━━", "╍╍", "┅┅", "━╍")[_DASHES.index(curve.dashes)]
            colour, ink = (theme.RULE, "#9aa7b4") if curve.hidden else (curve.colour.name(), theme.INK)
            lines.append(
                f"<a href='{number}' style='text-decoration:none; color:{ink}'>"
                f"<span style='color:{colour}'>{sign}</span>&nbsp;{html.escape(curve.label)}</a>"
            )
        if len(named) > room:
            lines.append(f"<span style='color:{theme.MUTED}'>{room} of {len(named)} named</span>")
        if self._ringed:
            lines.append(f"○&nbsp;{html.escape(self.plot.marks_mean)}")
        if self._shaded:
            lines.append(f"<span style='color:{theme.RULE}'>█</span>&nbsp;gap")
        if self._marked:
            lines.append(f"<span style='color:{theme.DANGER}'>✕</span>&nbsp;flagged")
        self.legend.setText("<br>".join(lines) if curves else "")

    def _toggle(self, number: str) -> None:
        clicked = self.item.curves[int(number)]
        for curve in [curve for curve in self.item.curves if curve.label == clicked.label]:
            curve.hidden = not curve.hidden
        self._write_legend()
        self.item.changed()


def _spread(items: list[int], most: int) -> list[int]:
    """At most so many of the items, evenly from the first to the last."""
    return [items[index] for index in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def _elements(name: str, values: NDArray[Any]) -> dict[str, NDArray[Any]]:
    if values.ndim == 1:
        return {name: values}
    return {f"{name}[{index}]": values[:, index] for index in _spread(list(range(values.shape[1])), MOST_ELEMENTS)}


def _colour(number: int, count: int) -> QColor:
    if count <= len(theme.CURVES):
        return QColor(theme.CURVES[number])
    return QColor(pg.colormap.get("turbo").map(0.04 + 0.92 * number / (count - 1), mode="qcolor")).darker(118)


def _shared_title(columns: tuple[str, ...], units: list[str]) -> str:
    """The words that the columns have in common, else what their unit measures, else all their names."""
    words = [spoken(column).split() for column in columns]
    common = " ".join(word for word in words[0] if all(word in other for other in words))
    return common or (len(units) == 1 and _MEASURES.get(units[0])) or short(", ".join(map(spoken, columns)), 24)
