"""The inputs of a procedure, made from its parameters. What is typed stays text until the core converts it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from PyQt5.QtWidgets import QCheckBox, QComboBox, QLabel, QLineEdit

from labrc.common import format_quantity
from labrc.errors import Refused
from labrc_gui.checks import Accepted, Rejected
from labrc_gui.inputs import Picker, Row, Rows
from labrc_gui.widgets import button, choose_file, combo, tip

if TYPE_CHECKING:
    from pymeasure.experiment import Parameter

    from labrc.bench import BenchFile

_MOST_LISTED = 3  # a default with more numbers than this is shown as their count and range
_SAYS_WHAT_IS_CHOSEN = re.compile(r"if (not given|empty)|has a default", re.I)


class Field(Row):
    """The input for one parameter. While it is empty, it shows in grey what the run takes in its place."""

    def __init__(self, name: str, parameter: Parameter, *, required: bool = False) -> None:
        from pymeasure.experiment import BooleanParameter, FloatParameter, IntegerParameter, ListParameter

        from labrc import LevelsParameter, NamesParameter
        from labrc.procedure import PathParameter, describe_allowed, sets_a_level, value_as_text

        self.name, self.parameter, self.default = name, parameter, _tidy(value_as_text(parameter.default))
        self.is_number = isinstance(parameter, IntegerParameter | FloatParameter)
        self.is_whole = isinstance(parameter, IntegerParameter)
        self.is_level = sets_a_level(parameter)
        self.typed = False  # whether the operator has typed in it, rather than left it alone
        self.unit = getattr(parameter, "units", None) or ""
        description = (parameter.description or "").replace("`", "")
        chosen = "automatic" if _SAYS_WHAT_IS_CHOSEN.search(description) else "not set" if self.is_number else "none"
        self._if_empty = "needed" if required else (self.is_number and self.default) or chosen
        widget: QCheckBox | QComboBox | QLineEdit
        if isinstance(parameter, BooleanParameter):
            widget, self.default = QCheckBox(), value_as_text(bool(parameter.default))
        elif isinstance(parameter, ListParameter):
            self.default = value_as_text(parameter.default)
            widget = combo([""] * (not self.default) + [value_as_text(choice) for choice in parameter.choices or ()])
        else:
            widget = QLineEdit()
            if isinstance(parameter, LevelsParameter | NamesParameter):
                widget = Picker("levels" if isinstance(parameter, LevelsParameter) else "several")
            elif not (self.is_number or self.unit):
                widget, self.default = Picker(), value_as_text(parameter.default)
            widget.textEdited.connect(lambda text: setattr(self, "typed", bool(text.strip())))
        about = f" {description.rstrip('.')}." if description else ""
        usual = self.default and f" Default: {self.default}."
        super().__init__(parameter.name, widget, f"{parameter.name}: {describe_allowed(parameter)}.{about}{usual}")
        if isinstance(parameter, PathParameter):
            self.suffix = button("…", self._browse, about="Choose a file")
            self.suffix.setStyleSheet("padding: 3px 0")
        self.text = self.default
        self.show_default(None, self.unit)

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
            if self.input.findText(text) < 0:  # an unknown choice is kept, so that it is refused and not replaced
                self.input.addItem(text)
            self.input.setCurrentText(text)
        else:
            self.input.setText(text)
            self.input.setCursorPosition(0)

    @property
    def is_chosen(self) -> bool:
        """Whether the input differs from its default.

        A level that was typed counts even if it is the default, since that is how the operator accepts a large default
        on hardware.
        """
        return self.text != self.default or (self.is_level and self.typed)

    def show_default(self, value: Any, unit: str) -> None:
        """Show the `value` that the run takes while this input is empty, and its `unit` on this bench.

        `value` is None if it is not known.
        """
        if isinstance(self.suffix, QLabel):
            self.suffix.setText(unit)
        if isinstance(self.input, QLineEdit):
            is_taken = value is not None and not self.text
            words = _in_words(value, "" if " or " in unit else unit) if is_taken else self._if_empty
            self.input.setPlaceholderText(words)
            self.input.setToolTip(tip(self.help + f" Here: {words}." * is_taken))

    def _browse(self) -> None:
        choose_file(self.input, self.parameter.name, self.text, lambda path: setattr(self, "text", str(path)), "* (*)")


def _tidy(numbers: str) -> str:
    """Shorten the text of a number: `-3.0` becomes `-3`, and `1e-07` becomes `1e-7`."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", re.sub(r"^(-?[\d.]+e-)0", r"\1", numbers))


def _in_words(value: Any, unit: str) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name}={_in_words(each, unit)}" for name, each in value.items())
    if not isinstance(value, list | tuple):
        return format_quantity(value, unit)
    if len(value) > _MOST_LISTED and not isinstance(value[0], str):
        return f"{len(value)} from {_in_words(min(value), unit)} to {_in_words(max(value), unit)}"
    return ", ".join(_in_words(each, unit) for each in value)


class Form(Rows):
    """A `Field` for each parameter of a procedure. The rare ones fold away under "More settings"."""

    def __init__(self, procedure: type | None = None) -> None:
        self.fields: dict[str, Field] = {}
        rare = set[str]()
        if procedure:
            from labrc.procedure import parameters_of, rare_parameters

            # Its own inputs come before those that it inherits.
            declared, optional = parameters_of(procedure), getattr(procedure, "optional", ())
            for name in {name: None for owner in procedure.__mro__ for name in vars(owner) if name in declared}:
                required = declared[name].default is None and name not in optional
                self.fields[name] = Field(name, declared[name], required=required)
            rare = rare_parameters(procedure)
        usual = [field for name, field in self.fields.items() if name not in rare]
        super().__init__(usual, [field for name, field in self.fields.items() if name in rare], "More settings")

    @property
    def changes(self) -> dict[str, str]:
        """The inputs that the operator chose. Defaults are left out, so that the core can tell the two apart."""
        return {name: field.text for name, field in self.fields.items() if field.is_chosen}

    def fill(self, values: Mapping[str, Any]) -> None:
        """Put these values into their inputs, and set the other inputs to their defaults."""
        from labrc.procedure import convert_parameter, value_as_text

        for name, field in self.fields.items():
            value = values.get(name)
            usual = value is None or (
                field.default and value == convert_parameter(name, field.parameter, field.default)
            )
            field.typed = isinstance(value, str) and bool(value)  # a past run has numbers, its defaults among them
            field.text = field.default if usual else value_as_text(value)
        self._edited()

    def offer(self, file: BenchFile | None, device: str | None = None) -> None:
        """List this bench's terminals under the inputs that take them."""
        for name, field in self.fields.items():
            if isinstance(field.input, Picker):
                from labrc.procedure import names_on_bench

                field.input.offer(names_on_bench(name, field.parameter, file, device) if file else {})

    def show_verdict(self, verdict: Accepted | Rejected) -> list[Row]:
        """Show the true defaults and units, mark the inputs that are at fault, and return those inputs."""
        faults = verdict.faults if isinstance(verdict, Rejected) else {}
        for name, field in self.fields.items():
            if verdict.defaults is not None or name in faults:
                default = "needed" if name in faults else (verdict.defaults or {}).get(name)
                field.show_default(default, verdict.units.get(name, field.unit))
        return self.mark({self.fields[name]: self.worded(why) for name, why in faults.items() if name in self.fields})

    def worded(self, reason: str) -> str:
        """Reword a refusal so that it calls each input by its label.

        The core knows an input by its flag or its name in the code, but the operator knows it by its label.
        """
        for name, field in self.fields.items():
            label = field.parameter.name
            flag = rf"--{name.replace('_', '-')}(?![\w-])( \({re.escape(label)}\))?"
            in_code = rf"|(?<![\w'/\\]){name}(?![\w'])" if "_" in name else ""
            reason = re.sub(rf"^{name} (\({re.escape(label)}\) )?(?=cannot|is|has|must)", lambda _: f"{label} ", reason)  # noqa: B023
            reason = re.sub(flag + in_code, f"“{label}”".replace("\\", r"\\"), reason)
        return reason

    def dress(self) -> None:
        super().dress()
        for field in self.fields.values():
            applies = all(self._holds(*condition) for condition in field.parameter.group_by.items())
            for widget in (field.label, field.input, field.suffix):
                widget.setEnabled(applies)

    def _holds(self, name: str, condition: Any) -> bool:
        """Whether the input `name` meets a condition of PyMeasure's `group_by`. True if the input cannot be read."""
        from labrc.procedure import convert_parameter

        try:
            value = convert_parameter(name, self.fields[name].parameter, self.fields[name].text)
        except (KeyError, Refused):
            return True
        return bool(condition(value) if callable(condition) else value == condition)
