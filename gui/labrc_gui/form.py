"""The inputs of a procedure, made from its parameters. What is typed stays text until the core converts it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from PyQt5.QtCore import QEvent, QObject, pyqtSignal
from PyQt5.QtWidgets import QCheckBox, QComboBox, QGridLayout, QLineEdit, QWidget

from labrc.errors import Refused
from labrc_gui.plots.panel import plain_label
from labrc_gui.widgets import MUTED, Remark, button, choose_file, combo, restyle, tip

if TYPE_CHECKING:
    from pymeasure.experiment import Parameter

_NO_BOUND = 1e9  # PyMeasure's stand-in for none


class Field:
    """One parameter: its label, input, unit and range, and the place for its refusal."""

    def __init__(self, name: str, parameter: Parameter) -> None:
        from pymeasure.experiment import BooleanParameter, FloatParameter, IntegerParameter, ListParameter

        from labrc.procedure import PathParameter, describe_allowed, sets_a_level, value_as_text

        self.name, self.parameter, self.default = name, parameter, value_as_text(parameter.default)
        self.is_number = isinstance(parameter, IntegerParameter | FloatParameter)
        self.is_whole = isinstance(parameter, IntegerParameter)
        self.is_level = sets_a_level(parameter)
        self.typed = False  # whether the operator has typed in it, rather than left it alone
        self.unit = getattr(parameter, "units", None) or ""
        description = (parameter.description or "").replace("`", "")
        about = f" {description.rstrip('.')}." if description else ""
        self.help = f"{parameter.name}: {describe_allowed(parameter)}.{about}" + (
            self.default and f" Default: {self.default}."
        )
        self.input: QCheckBox | QComboBox | QLineEdit
        if isinstance(parameter, BooleanParameter):
            self.input, self.default = QCheckBox(), value_as_text(bool(parameter.default))
            self.edited = self.input.toggled
        elif isinstance(parameter, ListParameter):
            self.input = combo(
                [""] * (not self.default) + [value_as_text(choice) for choice in parameter.choices or ()]
            )
            self.input.wheelEvent = QEvent.ignore
            self.edited = self.input.currentTextChanged
        else:
            self.input = QLineEdit()
            self.input.setMinimumWidth(56)
            self.input.setPlaceholderText((self.is_number and self.default) or description)
            self.input.textEdited.connect(lambda text: setattr(self, "typed", bool(text.strip())))
            self.edited = self.input.textChanged
        self.label, self.remark = plain_label(parameter.name, wrap=True), Remark()
        self.suffix: QWidget = plain_label(f"{self.unit}  {self._range()}".strip(), f"{MUTED}; font-size: 12px")
        if isinstance(parameter, PathParameter):
            self.suffix = button("…", self._browse, about="Choose a file")
            self.suffix.setMaximumWidth(40)
        for widget in (self.label, self.input):
            widget.setToolTip(tip(self.help))
        self.input.setAccessibleName(parameter.name)
        self.text = self.default

    @property
    def text(self) -> str:
        if isinstance(self.input, QCheckBox):
            return "true" if self.input.isChecked() else "false"
        if isinstance(self.input, QComboBox):
            return self.input.currentText()
        return self.input.text().strip() or (self.default if self.is_number else "")

    @text.setter
    def text(self, text: str) -> None:
        if isinstance(self.input, QCheckBox):
            self.input.setChecked(text == "true")
        elif isinstance(self.input, QComboBox):
            if self.input.findText(text) < 0:  # to be refused in the open, and not replaced in silence
                self.input.addItem(text)
            self.input.setCurrentText(text)
        else:
            self.input.setText(text)
            self.input.setCursorPosition(0)

    @property
    def is_chosen(self) -> bool:
        """Whether it differs from its default. A level that was typed counts even if it is the default, since that is
        how the operator accepts a large default on hardware."""
        return self.text != self.default or (self.is_level and self.typed)

    def _range(self) -> str:
        if not self.is_number:
            return ""
        low, high = (
            "" if abs(bound) == _NO_BOUND else f"{bound:g}".replace("e+0", "e").replace("e-0", "e-")
            for bound in (self.parameter.minimum, self.parameter.maximum)
        )
        return f"{low} to {high}" if low and high else f"≥ {low}" if low else high and f"≤ {high}"

    def _browse(self) -> None:
        choose_file(self.input, self.parameter.name, self.text, lambda path: setattr(self, "text", str(path)), "* (*)")


class Form(QWidget):
    """`helped` gives the help of the input that has the keyboard."""

    edited = pyqtSignal()
    helped = pyqtSignal(str)

    def __init__(self, procedure: type | None = None) -> None:
        super().__init__()
        self.fields: dict[str, Field] = {}
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 4, 0)
        grid.setVerticalSpacing(5)
        grid.setColumnStretch(0, 5)
        grid.setColumnStretch(1, 4)
        if procedure:
            from labrc.procedure import parameters_of

            # Its own inputs come before those that it inherits.
            declared = parameters_of(procedure)
            names = {name: None for owner in procedure.__mro__ for name in vars(owner) if name in declared}
            self.fields = {name: Field(name, declared[name]) for name in names}
        for number, field in enumerate(self.fields.values()):
            for column, widget in enumerate((field.label, field.input, field.suffix)):
                grid.addWidget(widget, 2 * number, column)
            grid.addWidget(field.remark, 2 * number + 1, 0, 1, 3)
            field.edited.connect(self._edited)
            field.input.installEventFilter(self)
        self._dress()

    @property
    def changes(self) -> dict[str, str]:
        """The inputs that the operator chose. Defaults are left out, so that the core can tell the two apart."""
        return {name: field.text for name, field in self.fields.items() if field.is_chosen}

    def fill(self, values: Mapping[str, Any]) -> None:
        """These values, and defaults for the rest."""
        from labrc.procedure import convert_parameter, value_as_text

        for name, field in self.fields.items():
            value = values.get(name)
            usual = value is None or (
                field.default and value == convert_parameter(name, field.parameter, field.default)
            )
            field.typed = isinstance(value, str) and bool(value)  # a past run has numbers, its defaults among them
            field.text = field.default if usual else value_as_text(value)
        self._edited()

    def refuse(self, name: str | None, reason: str) -> Field | None:
        """Show a refusal beside its input, and take any other away."""
        for field in self.fields.values():
            # The core knows an input by its name in the code, and the operator by its label.
            worded = reason.replace(f"{name} cannot be", f"{field.parameter.name} cannot be", 1)
            field.remark.say(worded if field.name == name else "")
            restyle(field.input, refused=field.name == name)
        return self.fields.get(name or "")

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.FocusIn:
            self.helped.emit(next((field.help for field in self.fields.values() if field.input is watched), ""))
        return False

    def _edited(self) -> None:
        self._dress()
        self.edited.emit()

    def _dress(self) -> None:
        for field in self.fields.values():
            field.label.setStyleSheet("font-weight: 600" if field.is_chosen else "")
            applies = all(self._holds(*condition) for condition in field.parameter.group_by.items())
            for widget in (field.label, field.input, field.suffix):
                widget.setEnabled(applies)

    def _holds(self, name: str, condition: Any) -> bool:
        """A condition of PyMeasure's `group_by`."""
        from labrc.procedure import convert_parameter

        try:
            value = convert_parameter(name, self.fields[name].parameter, self.fields[name].text)
        except (KeyError, Refused):
            return True
        return bool(condition(value) if callable(condition) else value == condition)
