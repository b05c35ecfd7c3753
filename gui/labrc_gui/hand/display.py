"""What can be read from across the room: large digits, the contact lamp, and the running trace."""

from __future__ import annotations

import math
from bisect import bisect_left
from typing import Any

import numpy as np
import pyqtgraph as pg
from PyQt5.QtCore import Qt
from PyQt5.QtGui import QResizeEvent, QShowEvent
from PyQt5.QtWidgets import QWidget

from labrc.common import format_quantity
from labrc.runfile import Run
from labrc_gui import theme
from labrc_gui.plots.axes import Axis
from labrc_gui.widgets import MUTED, plain_label, row, squeezable, stack

NO_VALUE = "\N{EN DASH}"
_FIRST_SECONDS, _TRACE_SECONDS, _MOST_POINTS = 15.0, 60.0, 2000
_LAMPS = {
    True: ("CONTACT", f"background: {theme.GOOD}; color: white"),
    False: ("OPEN", f"background: {theme.CAUTION_TINT}; color: {theme.CAUTION}"),
    None: (NO_VALUE, f"background: {theme.GROUND}; color: {theme.MUTED}"),
}


def in_digits(value: float, unit: str) -> str:
    """A value and its unit as text. It always has four digits, so that it does not jump about as the last changes."""
    if not math.isfinite(value):
        return NO_VALUE
    number, _, prefixed = format_quantity(value, unit).partition(" ")
    return f"{float(number):#.4g}".rstrip(".") + f" {prefixed}"


class Digits(QWidget):
    """One number under its name. The digits grow with the room that they have."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name, self.value = squeezable(plain_label(name, MUTED)), squeezable(plain_label(NO_VALUE))
        self.setLayout(stack(self.name, self.value))

    def resizeEvent(self, _event: QResizeEvent) -> None:
        self.value.setStyleSheet(f"font-size: {min(max(self.width() // 7, 20), 72)}px; font-weight: 600")


class Display(QWidget):
    """The reading and the resistance in large digits, the contact lamp, and the trace of the last minute.

    `contact` is None while it is not known.
    """

    def __init__(self) -> None:
        super().__init__()
        self.reading, self.resistance, self.lamp = Digits("Current"), Digits("Resistance"), plain_label()
        self.lamp.setAlignment(Qt.AlignCenter)
        self.lamp.setFixedWidth(130)
        self.lamp.setAccessibleName("Contact")
        self.contact: bool | None = None
        self.curve: Any = None
        self._layout = stack(row((self.reading, 1), (self.resistance, 1), self.lamp))
        self.setLayout(self._layout)
        self._update_lamp()

    def showEvent(self, _event: QShowEvent) -> None:
        """Make the plot when it is first shown. It is not made before, so that the window opens sooner."""
        if self.curve is None:
            self._axis, time = Axis("left"), Axis("bottom")
            time.describe("Time", "s")
            self._axis.describe("Current", "A")
            self._axis.setWidth(64)
            self._plot = pg.PlotWidget(background=theme.PAPER, axisItems={"left": self._axis, "bottom": time})
            self._plot.getPlotItem().setMenuEnabled(False)
            self._plot.getPlotItem().layout.setContentsMargins(2, 10, 16, 2)
            self._plot.setMouseEnabled(x=False, y=False)
            self._plot.hideButtons()
            self._plot.setFocusPolicy(Qt.NoFocus)
            self.curve = self._plot.plot(pen=pg.mkPen(theme.ACCENT), connect="finite")
            self._layout.addWidget(self._plot, 1)

    def show_run(self, run: Run | None, quantity: str, *, is_live: bool, log: bool) -> None:
        """Show the latest readings of a run by hand. `quantity` is what the meter reads.

        Digits are shown only while they are live, so that none is stale.
        """
        trace = run.table("trace") if run and "trace" in run.tables else None
        last = {name: float(trace.read(name, -1)[0]) for name in trace} if is_live and trace and trace.rows else {}
        unit, contact = "A" if quantity == "current" else "V", last.get("contact", math.nan)
        flag = ", in compliance" if last.get("limited") else ", over range" if last.get("clipped") else ""
        self.reading.name.setText(quantity.capitalize() + flag)
        self.reading.value.setText(in_digits(last.get(quantity, math.nan), unit))
        resistance = in_digits(last.get("resistance", math.nan), "Ω")
        if last.get("limited") and last["current"] and math.isfinite(ohms := last["voltage"] / last["current"]):
            resistance = f"{'<' if quantity == 'current' else '>'} {in_digits(abs(ohms), 'Ω')}"
        self.resistance.value.setText(NO_VALUE if last.get("in_noise") else resistance)
        self.resistance.name.setText("Resistance" + ": the current is only noise" * bool(last.get("in_noise")))
        self.reading.name.setStyleSheet(f"color: {theme.DANGER}; font-weight: 600" if flag else MUTED)
        if (closed := None if math.isnan(contact) else bool(contact)) != self.contact:
            self.contact = closed
            self._update_lamp()
        if self.isVisible():
            columns = [trace.read(name, -_MOST_POINTS) if trace else np.empty(0) for name in ("time", quantity)]
            self._axis.describe(quantity.capitalize(), unit, log=log)
            self._draw(columns[0], columns[1], log)

    def _draw(self, time: np.ndarray, values: np.ndarray, log: bool) -> None:
        end = max(float(time[-1]) if len(time) else 0.0, _FIRST_SECONDS)
        recent = slice(bisect_left(time, end - _TRACE_SECONDS), None)
        values = np.log10(np.where(values == 0, np.nan, np.abs(values))) if log else values
        if not np.isfinite(values[recent]).any():
            recent = slice(0)
        self.curve.setData(time[recent], values[recent])
        self._plot.setXRange(max(end - _TRACE_SECONDS, 0.0), end, padding=0)

    def _update_lamp(self) -> None:
        word, colours = _LAMPS[self.contact]
        self.lamp.setText(word)
        self.lamp.setStyleSheet(f"{colours}; border-radius: 8px; font-size: 21px; font-weight: 700")
