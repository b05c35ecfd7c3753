"""The dialog that queues a run for each of a range of values."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from PyQt5.QtCore import Qt
from PyQt5.QtWidgets import QCheckBox, QDialog, QFormLayout, QLineEdit, QSpinBox, QWidget

from labrc.common import VOLTS_OR_AMPERES, format_quantity, to_number
from labrc.errors import Refused
from labrc_gui.form import Field
from labrc_gui.plots.panel import plain_label
from labrc_gui.widgets import MUTED, Remark, button, combo, row


def spaced(first: str, last: str, count: int, *, log: bool, whole: bool, unit: str = "") -> list[float]:
    """Values from `first` to `last`, without the stray digits of binary fractions."""
    try:
        typed = [to_number(first, unit), to_number(last, unit)]
    except ValueError:
        typed = [np.nan]
    ends = np.array(typed)
    kinds = {type(end) for end in typed} - {float}  # of a level that may be in V or in A, so that its unit is checked
    if len(kinds) > 1:
        raise Refused("Give the first and the last value both in volts, or both in amperes.")
    kind = next(iter(kinds), float)
    if not np.isfinite(ends).all():
        raise Refused("Give the first and the last value as numbers, such as 0.5 or 2e-3.")
    if log and np.sign(ends).prod() <= 0:
        raise Refused("Equal ratios need two values of the same sign, and neither may be 0.")
    values = np.geomspace(ends[0], ends[1], count) if log else np.linspace(ends[0], ends[1], count)
    values[~np.array(log) & (np.abs(values) < 1e-12 * np.abs(ends).max())] = 0.0
    return list(dict.fromkeys(round(value) if whole else kind(f"{value:.12g}") for value in values.tolist()))


class RangeDialog(QDialog):
    """`add(name, values)` gets the range. It closes the dialog, or shows a refusal in `remark`."""

    def __init__(self, parent: QWidget, fields: Sequence[Field], add: Callable[[str, list[float]], None]) -> None:
        super().__init__(parent)
        self.setWindowTitle("Queue a range")
        self.setAttribute(Qt.WA_DeleteOnClose)
        self._fields, self._add = fields, add
        self.parameter = combo([field.parameter.name + (field.unit and f" ({field.unit})") for field in fields])
        self.first, self.last, self.count, self.log = QLineEdit(), QLineEdit(), QSpinBox(), QCheckBox("Equal ratios")
        self.count.setRange(2, 1000)
        self.count.setValue(5)
        self.values, self.remark = plain_label("", MUTED, wrap=True), Remark()
        self.add = button("Add to queue", self._accept, "main")
        self.add.setDefault(True)
        form = QFormLayout(self)
        form.addRow("&Parameter", self.parameter)
        form.addRow("&First", self.first)
        form.addRow("&Last", self.last)
        form.addRow("&Runs", self.count)
        form.addRow("", self.log)
        form.addRow(self.values)
        form.addRow(self.remark)
        form.addRow(row(None, button("Cancel", self.reject), self.add))
        self.parameter.currentIndexChanged.connect(self._begin)
        for signal in (self.first.textChanged, self.last.textChanged, self.count.valueChanged, self.log.toggled):
            signal.connect(self._preview)
        self._begin()
        self.setMinimumWidth(400)

    def _begin(self) -> None:
        self.first.setText(self._fields[self.parameter.currentIndex()].text)
        self.last.clear()

    def _range(self) -> list[float]:
        field, ends = self._fields[self.parameter.currentIndex()], (self.first.text(), self.last.text())
        return spaced(*ends, self.count.value(), log=self.log.isChecked(), whole=field.is_whole, unit=field.unit)

    def _preview(self) -> None:
        self.remark.say("")
        try:
            values, unit = self._range(), self._fields[self.parameter.currentIndex()].unit
            unit = getattr(values[0], "unit", "") if unit == VOLTS_OR_AMPERES else unit
            self.values.setText(format_quantity(values, unit)[1:-1])
        except Refused:
            self.values.clear()

    def _accept(self) -> None:
        try:
            self._add(self._fields[self.parameter.currentIndex()].name, self._range())
        except Refused as refusal:
            self.remark.say(str(refusal))
