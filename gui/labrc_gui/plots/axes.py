"""Axes with SI prefixes, decades or names for ticks."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence
from typing import Any

import pyqtgraph as pg
from PyQt5.QtCore import QRectF, Qt
from PyQt5.QtGui import QFontMetrics

from labrc.figures import Scale, prefixed, short, typeset, with_prefix
from labrc_gui import theme

Ticks = list[tuple[float, list[float]]]


class Axis(pg.AxisItem):
    """An axis of a plot, with its title and unit.

    `names` label the positions 0, 1, 2 and so on. On a `log` axis, a position is the logarithm of the value.
    """

    def __init__(self, orientation: str) -> None:
        self.title, self.unit, self.log, self.whole = "", "", False, False
        self.names: Sequence[str] = ()
        self._factor, self._label = 1.0, ""
        super().__init__(orientation, pen=theme.RULE, textPen=theme.MUTED, tickPen="#9aa7b4", maxTickLength=4)
        self.enableAutoSIPrefix(False)
        self.setStyle(maxTextLevel=0)

    def describe(
        self, title: str, unit: str = "", *, log: bool = False, whole: bool = False, names: Sequence[str] = ()
    ) -> None:
        if (state := (title, unit, log, whole, names)) != (self.title, self.unit, self.log, self.whole, self.names):
            self.title, self.unit, self.log, self.whole, self.names = state
            self._relabel()
            self.picture = None
            self.update()

    def show_scale(self, scale: Scale) -> None:
        self.describe(scale.title, scale.unit, log=scale.log, whole=scale.whole, names=scale.names)

    @property
    def shown_scale(self) -> Scale:
        return Scale(self.title, self.unit, self.log, self.whole, self.names)

    def text_at(self, position: float) -> str:
        """The value at a position, for the cursor."""
        if self.names:
            return self.names[min(max(round(position), 0), len(self.names) - 1)]
        if self.log:
            return with_prefix(10.0 ** min(position, 300), self.unit, digits=5)
        if self.whole:
            return with_prefix(round(position), self.unit)
        zoom = abs(position) / (abs(self.range[1] - self.range[0]) or 1.0)
        return with_prefix(float(position), self.unit, digits=5 + int(math.log10(max(zoom, 1.0))))

    def boundingRect(self) -> QRectF:
        """The axis's rectangle, with room for the labels of the outermost ticks.

        Without that room, pyqtgraph would drop them.
        """
        room = (-60, 0, 16, 0) if self.orientation == "bottom" else (0, -8, 0, 8)
        return super().boundingRect().adjusted(*room)

    def setRange(self, low: float, high: float) -> None:
        super().setRange(low, high)
        self._relabel()

    def tickValues(self, low: float, high: float, size: float) -> Ticks:
        """Choose round positions for the ticks, far enough apart for their labels to fit in `size` pixels."""
        low, high = sorted((low, high))
        if not 0 < high - low < math.inf or size <= 0 or not self.style["showValues"]:
            return []
        room = 40.0
        if self.orientation == "bottom":
            reach = max(abs(low), abs(high))
            digits = math.log10(reach / (high - low) + 1)  # that a deep zoom adds
            room = 9.0 * digits + (85 if self.log or reach * self._factor >= 1e5 else 58)
        if self.names:
            room = 10 + 7.5 * max(len(short(name)) for name in self.names[:200]) if self.orientation == "bottom" else 15
        least = (high - low) / max(size / room, 2.5)
        if self.log and high - low < 0.8 and abs(high) < 300:
            step = _round_step((10**high - 10**low) * least / (high - low))
            return [(step, [math.log10(value) for value in _multiples(step, 10**low, 10**high)])]
        if self.log and least < 0.3:
            ticks = [decade + math.log10(m) for decade in _multiples(1, low - 1, high) for m in (1, 2, 5)]
            return [(1.0, [tick for tick in ticks if low <= tick <= high])]
        finest = 1.0 if self.log or self.whole or self.names else 0.0
        step = _round_step(max(least, finest))
        if len(_multiples(step, low, high)) < 2:  # one tick gives no scale
            step = _round_step(max(0.4 * step, finest))
        return [(step, _multiples(step, low, high))]

    def tickStrings(self, values: Sequence[float], _scale: float, spacing: float) -> list[str]:
        if self.names:
            return [short(self.names[round(v)]) if 0 <= v < len(self.names) else "" for v in values]
        if self.log:
            powers = [10.0 ** min(value, 300) for value in values]  # in hours or days, they would not be round
            return [f"{p:.4g} s" if self.unit == "s" and p >= 1 else with_prefix(p, self.unit) for p in powers]
        places = max(0, -math.floor(math.log10(spacing * self._factor) + 1e-9))
        scaled = [value * self._factor + 0.0 for value in values]
        plain = places <= 9 and all(abs(value) < 1e9 for value in scaled) and max(map(abs, scaled), default=1) >= 1e-4
        return [f"{value:,.{places}f}" if plain else f"{value:.10g}" for value in scaled]

    def resizeEvent(self, event: Any = None) -> None:
        super().resizeEvent(event)
        if hasattr(self, "range"):  # pyqtgraph 0.13 resizes an axis while it is still building it
            self._relabel()

    def _relabel(self) -> None:
        """Write the title with the unit, whose prefix suits the present range.

        A label that is too long for an upright axis takes two lines. Beyond that it is cut, but keeps its unit.
        """
        self._factor, unit = prefixed(max(map(abs, self.range)), self.unit)
        unit = f" ({typeset(unit)})" if unit and not (self.log or self.names) else ""
        is_horizontal = self.orientation == "bottom"
        room = int(self.size().width() if is_horizontal else self.size().height()) + 10
        lines = _fitted(self.title, unit, room if room > 30 else 10_000, QFontMetrics(self.label.font()), is_horizontal)
        if (label := "<br>".join(map(html.escape, lines))) != self._label:
            self._label = label
            self.setLabel(label, color=theme.INK)

    def _updateWidth(self) -> None:
        """Widen the axis for a label of two lines.

        pyqtgraph allows for four fifths of the label's height, so a second line would touch the numbers.
        """
        super()._updateWidth()
        if "<br>" in self._label and self.fixedWidth is None:
            self.setMaximumWidth(width := self.maximumWidth() + 8)
            self.setMinimumWidth(width)


def _fitted(title: str, unit: str, room: int, letters: QFontMetrics, one_line: bool) -> list[str]:
    lines, width = [title], letters.horizontalAdvance
    if width(title + unit) > room and not one_line:
        words = title.split(" ")
        halves = [[" ".join(words[:n]), " ".join(words[n:])] for n in range(1, len(words) + 1)]
        lines = min(halves, key=lambda pair: max(width(pair[0]), width(pair[1] + unit)))
    return [
        (letters.elidedText(line, Qt.ElideRight, room - width(end) + 1) + end).strip()
        for line, end in zip(lines, ["", unit][-len(lines) :], strict=True)
    ]


def _round_step(least: float) -> float:
    decade = 10.0 ** math.floor(math.log10(least))
    return next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= least * (1 - 1e-9))


def _multiples(step: float, low: float, high: float) -> list[float]:
    return [step * number for number in range(math.ceil(low / step), math.floor(high / step) + 1)]
