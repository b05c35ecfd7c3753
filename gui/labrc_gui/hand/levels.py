"""The lines of the page By hand on which levels and set points are typed."""

from __future__ import annotations

import math
from collections.abc import Mapping

from PyQt5.QtCore import pyqtSignal
from PyQt5.QtWidgets import QGridLayout, QLabel, QLineEdit, QWidget

from labrc.common import format_quantity, to_number
from labrc.errors import Refused
from labrc.instrument import Quantity
from labrc.runfile import Run, held_now
from labrc.shot import Limits, Terminal
from labrc_gui import theme
from labrc_gui.terminals import latest_readings, limits_of, role_of
from labrc_gui.widgets import MUTED, plain_label, restyle, squeezable, tip


class LevelLines(QWidget):
    """A line for each quantity of the environment, and then for each terminal.

    `entered` gives the name of the line in which Enter was pressed.
    """

    entered = pyqtSignal(str)

    def __init__(self, terminals: Mapping[str, Terminal], quantities: Mapping[str, Quantity]) -> None:
        super().__init__()
        self.terminals, self.quantities = terminals, quantities
        self.inputs: dict[str, QLineEdit] = {}
        self.held: dict[str, QLabel] = {}
        self.readings: dict[str, QLabel] = {}
        self._grid = grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 4, 0)
        grid.setVerticalSpacing(4)
        for column, title in enumerate(("", "Type, then Enter", "Now set to", "Reads")):
            grid.addWidget(plain_label(title, MUTED), 0, column)
        grid.setColumnStretch(2, 1)
        grid.setColumnStretch(3, 1)
        for name, quantity in quantities.items():
            low, high = quantity.range or (0.0, 0.0)
            span = f"{low:g} to {quantity.in_words(high)}" if quantity.has_set_point else ""
            self._add_line(name, span, f"Set point of {name}" * bool(span))
        for name, terminal in terminals.items():
            span = " to ".join(format_quantity(end, terminal.level_unit) for end in terminal.span)
            self._add_line(name, span * terminal.is_driven, f"{name}: {role_of(terminal)}. {limits_of(terminal)}")

    def level(self, name: str) -> float | None:
        """The level that is typed for a terminal, or None for rest. One that is not allowed is marked and `Refused`."""
        if self.inputs[name].text().strip().lower() in ("", "rest"):
            return None
        number = self._number(name, self.terminals[name].level_unit)
        try:
            return Limits(self.terminals).check_level(name, number)
        except Refused:
            restyle(self.inputs[name], refused=True)
            raise

    def set_point(self, name: str) -> float:
        return self._number(name, self.quantities[name].unit)

    def show_run(self, run: Run | None, set_points: Mapping[str, float]) -> None:
        """Show the held levels, the set points and the last readings. `run` is None unless a run is going."""
        held, readings = held_now(run) if run else {}, latest_readings(run)
        texts = {name: format_quantity(level, self.terminals[name].level_unit) for name, level in held.items()}
        texts |= {name: self.quantities[name].in_words(level) for name, level in set_points.items()}
        for name, log in run.environment.items() if run else ():
            value = float(log.read("value", -1)[0]) if log.rows else math.nan
            readings[name] = "unknown" if math.isnan(value) else f"{value:#.5g} {log.unit}"
        for name, label in self.held.items():
            label.setText(texts.get(name, "rest" if run and name in self.terminals and name in self.inputs else ""))
            style = f"color: {theme.ACCENT}; font-weight: 600" if name in texts else MUTED
            if style != label.styleSheet():
                label.setStyleSheet(style)
            self.readings[name].setText(readings.get(name, ""))

    def _number(self, name: str, unit: str) -> float:
        text = self.inputs[name].text().strip()
        try:
            if not math.isfinite(number := to_number(text, unit)):
                raise ValueError("that is not a number")
        except ValueError as error:
            restyle(self.inputs[name], refused=True)
            raise Refused(f"{name} cannot be {text!r}: {error}. Give one number, in {unit}.") from None
        return number

    def _add_line(self, name: str, span: str, about: str) -> None:
        grid, number = self._grid, self._grid.rowCount()
        grid.addWidget(label := plain_label(name, "font-weight: 600"), number, 0)
        label.setToolTip(tip(about))
        if span:
            grid.addWidget(line := self.inputs.setdefault(name, QLineEdit()), number, 1)
            line.setPlaceholderText(span)
            line.setToolTip(tip(about))
            line.setAccessibleName(f"Level of {name}")
            line.setFixedWidth(124)
            line.returnPressed.connect(lambda: self.entered.emit(name))
            line.textChanged.connect(lambda: restyle(line, refused=False))
        size = "font-size: 18px; " * (name in self.quantities)
        self.held[name], self.readings[name] = plain_label(), plain_label("", f"{size}font-weight: 600")
        grid.addWidget(squeezable(self.held[name]), number, 2)
        grid.addWidget(squeezable(self.readings[name]), number, 3)
        grid.setRowMinimumHeight(number, 24)
