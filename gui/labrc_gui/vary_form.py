"""What a batch varies: the devices, the set points and any parameters. The core reads what is typed."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PyQt5.QtCore import pyqtSignal
from PyQt5.QtWidgets import QCheckBox, QGridLayout, QLineEdit, QSpinBox, QWidget

from labrc.batch import RunStep, SweepStep, device_names
from labrc.bench import BenchFile
from labrc.errors import Refused
from labrc.procedure import value_as_text
from labrc_gui.form import Field
from labrc_gui.widgets import MUTED, button, choose_file, combo, plain_label, row, stack, tip

_LIST, _STEPS, _RATIOS = "List", "Range", "Log range"
_RANGE = re.compile(r"([^,]+)\.\.([^,:]+):(\d+)(:log)?")
_NOTHING = "Choose a setting…"
_TABLES = (".csv", ".tsv", ".txt")


@dataclass(frozen=True)
class Axis:
    """Something that can be varied. `name` is the core's, and `suggestion` fills its list at first."""

    name: str
    label: str
    is_number: bool = False
    hint: str = "Values with commas between them"
    suggestion: str = ""


def _line(name: str, hint: str = "") -> QLineEdit:
    line = QLineEdit()
    line.setAccessibleName(name)
    line.setPlaceholderText(hint)
    return line


def _as_typed(values: Any) -> str:
    if not isinstance(values, list):
        return values if isinstance(values, str) else value_as_text(values)
    return ", ".join(f'"{text}"' if "," in text else text for text in map(value_as_text, values))


class ValuesInput(QWidget):
    """The input for the values to vary over, as a list or a range. Its `text` is what follows NAME= in --vary."""

    edited = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self.way, self.listed = combo([_LIST, _STEPS, _RATIOS]), _line("Values")
        self.way.setAccessibleName("List or range")
        self.way.setMinimumContentsLength(7)
        self.first, self.last, self.count = _line("First value", "From"), _line("Last value", "To"), QSpinBox()
        self.count.setRange(2, 10_000)
        self.count.setValue(5)
        self.count.setSuffix(" values")
        self.setLayout(row((self.listed, 2), (self.first, 1), (self.last, 1), self.count, self.way))
        for line in (self.listed, self.first, self.last):
            line.textChanged.connect(self.edited)
        self.count.valueChanged.connect(self.edited)
        self.way.currentTextChanged.connect(self._show_way)
        self._show_way()

    def offer(self, axis: Axis) -> None:
        self.listed.setPlaceholderText(axis.hint)
        self.way.setEnabled(axis.is_number)
        self.text = axis.suggestion

    @property
    def text(self) -> str:
        if self.way.currentText() == _LIST:
            return str(self.listed.text().strip())
        first, last = self.first.text().strip(), self.last.text().strip()
        if not (first and last) or "," in first + last:
            raise Refused("Give the first and the last value of the range, each as one number, such as 0.5 or 20 mV.")
        return f"{first}..{last}:{self.count.value()}" + ":log" * (self.way.currentText() == _RATIOS)

    @text.setter
    def text(self, text: str) -> None:
        match = _RANGE.fullmatch(text)
        self.way.setCurrentText(_LIST if not match else _RATIOS if match[4] else _STEPS)
        self.listed.setText("" if match else text)
        self.first.setText(match[1] if match else "")
        self.last.setText(match[2] if match else "")
        self.count.setValue(int(match[3]) if match else 5)

    def _show_way(self) -> None:
        is_list = self.way.currentText() == _LIST
        self.listed.setVisible(is_list)
        for widget in (self.first, self.last, self.count):
            widget.setVisible(not is_list)
        self.edited.emit()


class SettingRow:
    """The row for one varied parameter. The form always ends in a row with no parameter chosen."""

    def __init__(self, axes: list[Axis]) -> None:
        self._axes = axes
        self.choice, self.values = combo([_NOTHING, *(axis.label for axis in axes)]), ValuesInput()
        self.choice.setAccessibleName("Setting to vary")
        self.choice.setMinimumContentsLength(15)
        self.choice.view().setMinimumWidth(300)
        self.choice.currentIndexChanged.connect(self._chosen)
        self._chosen()

    @property
    def axis(self) -> Axis | None:
        return self._axes[self.choice.currentIndex() - 1] if self.choice.currentIndex() else None

    def _chosen(self) -> None:
        self.choice.setItemText(0, "Do not vary this" if self.axis else _NOTHING)
        self.values.setEnabled(self.axis is not None)
        self.values.offer(self.axis or Axis("", "", hint=""))
        self.values.edited.emit()


class VaryForm(QWidget):
    """The form that says what a batch varies, what counts as a pass, and what happens at each device."""

    edited = pyqtSignal()

    def __init__(self, step: RunStep, procedure: type, fields: Mapping[str, Field], file: BenchFile | None) -> None:
        super().__init__()
        batch = step if isinstance(step, SweepStep) else SweepStep(run=step.run, always_ask=step.emulate)
        self._is_rehearsal = bool(file and (file.simulated or step.emulate))
        self._axes = _axes(fields, file, is_rehearsal=self._is_rehearsal)
        self._grid = QGridLayout()
        self._grid.setColumnStretch(1, 1)
        self.devices = _line("Devices", "Such as D1..D5, or A1, B2. Empty for just one")
        self.devices.setMaxLength(1_000_000)
        self.devices.setText(batch.devices if isinstance(batch.devices, str) else ", ".join(batch.devices))
        self.load = button("Chip list…", self._browse_devices, about="A CSV file with a row for each device")
        self._add("Devices", self.devices, self.load)
        self.set_points = self._add_set_points(step, batch, fields, file)
        self.rows: list[SettingRow] = []
        self._add_row()
        for name, values in batch.vary.items():
            if name not in self.set_points:
                self._vary(name, values)
        self.setLayout(layout := stack(self._grid, self._options(batch, procedure), None))
        layout.setContentsMargins(0, 8, 4, 0)
        self.devices.textChanged.connect(self._edited)
        self._edited()

    def applied_to(self, step: RunStep) -> RunStep:
        """A batch of this run, or the run itself if nothing is varied. It may raise `Refused`."""
        vary, fixed = {}, {}
        for name, values in self.set_points.items():
            if "," in values.text or ".." in values.text:
                vary[name] = values.text
            elif values.text:
                fixed[name.removeprefix("set.")] = values.text
        for axis, text in ((each.axis, each.values.text) for each in self.rows if each.axis):
            if axis.name in vary or not text:
                raise Refused(
                    f"{axis.label} is chosen twice. Put all its values in one row."
                    if text
                    else f"Give the values of {axis.label}."
                )
            vary[axis.name] = text
        keys: dict[str, Any] = step.model_dump(include=set(RunStep.model_fields)) | {"set": fixed}
        typed = self.devices.text().strip()
        if not (vary or typed):
            return RunStep(**keys)
        return SweepStep(
            **keys,
            vary=dict(vary),
            devices=typed
            if typed.lower().endswith(_TABLES) or re.match(r"/|[A-Z]:[\\/]", typed)
            else device_names(typed),
            passes=self.passes.text().strip(),
            check_contact=self.contact.isChecked(),
            prober=self.prober.text().strip(),
            always_ask=self._is_rehearsal and self.asks.isChecked(),
            revisit=self.order.currentIndex() == 1,
        )

    def _add(self, label: str | QWidget, *inputs: QWidget) -> None:
        line = self._grid.rowCount()
        self._grid.addWidget(plain_label(label) if isinstance(label, str) else label, line, 0)
        self._grid.addLayout(row((inputs[0], 1), *inputs[1:]), line, 1)

    def _add_set_points(
        self, step: RunStep, batch: SweepStep, fields: Mapping[str, Field], file: BenchFile | None
    ) -> dict[str, ValuesInput]:
        """Add a row for each set point of the bench, and return their inputs. A single value holds for every run."""
        inputs = {}
        for name, quantity in file.environment.quantities.items() if file else ():
            if quantity.has_set_point:
                key, values = f"set.{name}" if name in fields or f"set.{name}" in batch.vary else name, ValuesInput()
                is_temperature = quantity.unit in ("K", "°C")
                hint = "Such as 290, 250" if quantity.unit == "K" else "One value, or several"
                given = batch.vary.get(key, step.set.get(name))
                values.offer(
                    Axis(key, name, True, f"{hint}. Empty leaves it alone", "" if given is None else _as_typed(given))
                )
                values.edited.connect(self._edited)
                self._add(f"{'Temperature ' * is_temperature}{name} ({quantity.unit})", values)
                inputs[key] = values
        if not inputs:
            self._add("Temperature", plain_label("This bench has no set point. The page Bench can add one.", MUTED))
        return inputs

    def _add_row(self) -> None:
        self.rows.append(new := SettingRow(self._axes))
        self._add(new.choice, new.values)
        if len(self.rows) > 1:
            order = [self.rows[-2].values.way, new.choice, new.values.listed, new.values.first, new.values.last]
            for before, after in zip(order, [*order[1:], new.values.count], strict=True):
                QWidget.setTabOrder(before, after)
            QWidget.setTabOrder(new.values.count, new.values.way)
        new.choice.currentIndexChanged.connect(lambda: self._add_row() if self.rows[-1].axis else None)
        new.values.edited.connect(self._edited)

    def _vary(self, name: str, values: Any) -> None:
        last = self.rows[-1]
        if name not in (axis.name for axis in self._axes):  # a queue file may vary more than the list offers
            self._axes.append(Axis(name, name, is_number=True))
            for each in self.rows:
                each.choice.addItem(name)
        last.choice.setCurrentIndex(1 + [axis.name for axis in self._axes].index(name))
        last.values.text = _as_typed(values)

    def _options(self, batch: SweepStep, procedure: type) -> QGridLayout:
        results = {result.name: result for result in getattr(procedure, "results", ())}
        self.passes = _line("Passes if", "Optional: a result, < or >, and a value")
        self.passes.setText(batch.passes)
        self.passes.setToolTip(tip("Such as r_high > 100k and r_low < 10k. With none, whatever is measured passes."))
        self.results = combo(["Results…", *results])
        self.results.setAccessibleName("Add a result to the condition")
        self.results.setMinimumContentsLength(7)
        self.results.view().setMinimumWidth(220)
        self.results.activated.connect(self._name_result)
        self.contact = QCheckBox("Check the contact")
        self.contact.setToolTip(tip("With small levels, so that an open or a short shows before the measurement."))
        self.contact.setChecked(batch.check_contact)
        self.asks = QCheckBox("Ask for the probes")
        self.asks.setToolTip(tip("With the outputs at rest. On hardware it always asks, unless a prober moves them."))
        self.asks.setChecked(batch.always_ask or not self._is_rehearsal)
        self.order = combo(
            ["Each device once, through all the set points", "Each set point once, round all the devices"]
        )
        self.order.setAccessibleName("Order")
        self.order.setCurrentIndex(int(batch.revisit))
        self.prober = _line("Prober", "Optional: a Python file whose move(device) sets the probes")
        self.prober.setText(batch.prober)
        self._browse = button("…", lambda: choose_file(self, "Prober", "", self._set_prober, "Python files (*.py)"))
        grid = QGridLayout()
        grid.setColumnStretch(1, 1)
        grid.setColumnMinimumWidth(0, self.rows[0].choice.sizeHint().width())
        grid.setContentsMargins(0, 10, 0, 0)
        lines = {
            "Passes if": row((self.passes, 1), self.results),
            "At each device": row(self.contact, self.asks, None),
            "Order": row((self.order, 1)),
            "Prober": row((self.prober, 1), self._browse),
        }
        for number, (label, inputs) in enumerate(lines.items()):
            grid.addWidget(plain_label(label), number, 0)
            grid.addLayout(inputs, number, 1)
        for signal in (self.passes.textChanged, self.prober.textChanged, self.order.currentIndexChanged):
            signal.connect(self._edited)
        for box in (self.contact, self.asks):
            box.toggled.connect(self._edited)
        return grid

    def _edited(self) -> None:
        if not self.layout():  # it is still being filled in
            return
        is_chip, has_prober = bool(self.devices.text().strip()), bool(self.prober.text().strip())
        for widget in (self.contact, self.prober, self._browse):
            widget.setEnabled(is_chip)
        self.asks.setEnabled(is_chip and self._is_rehearsal and not has_prober)
        self.order.setEnabled(is_chip and bool(self.set_points) and not has_prober)
        self.edited.emit()

    def _name_result(self, index: int) -> None:
        if index:
            before = self.passes.text().strip()
            self.passes.setText(f"{before}{' and ' * bool(before)}{self.results.itemText(index)} > ")
            self.passes.setFocus()
        self.results.setCurrentIndex(0)

    def _set_prober(self, path: Path) -> None:
        self.prober.setText(str(path))

    def _browse_devices(self) -> None:
        kinds = f"Lists of devices ({' '.join(f'*{ending}' for ending in _TABLES)})"
        choose_file(self, "Open a chip's list", "", lambda path: self.devices.setText(str(path)), kinds)


def _axes(fields: Mapping[str, Field], file: BenchFile | None, *, is_rehearsal: bool) -> list[Axis]:
    from pymeasure.experiment import BooleanParameter

    axes = []
    for name, field in fields.items():
        label = field.parameter.name + (field.unit and f" ({field.unit})")
        choices = (
            [True, False]
            if isinstance(field.parameter, BooleanParameter)
            else getattr(field.parameter, "choices", None)
        )
        hint = (
            "Such as 0.1, 0.2, 0.5"
            if field.is_number
            else 'With commas between them. Put one that has commas in "quotes"'
        )
        axes.append(Axis(name, label, field.is_number, hint, _as_typed(list(choices or ()))))
    if file and len(file.devices) > 1:
        axes.append(Axis("bench_device", "Device of the bench", suggestion=_as_typed(list(file.devices))))
    if file and "hold" not in fields:
        axes.append(Axis("hold", "Held level", hint="Such as gate=0, gate=0.5"))
    if file and "seed" not in fields:
        axes.append(Axis("seed", "Repeat (seed)", suggestion="1..3"))
    return axes + [Axis("sim.seed", "Simulated device (seed)", suggestion="1..3")] * is_rehearsal
