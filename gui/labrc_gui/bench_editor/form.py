"""The form of one table of a bench file: a row for each key, with its meaning and what is wrong with it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from PyQt5.QtCore import QEvent, QObject, Qt, pyqtSignal
from PyQt5.QtWidgets import QGridLayout, QLineEdit, QMenu, QPushButton, QWidget

from labrc_gui.bench_editor.discovery import FINDERS
from labrc_gui.bench_editor.review import WHOLE
from labrc_gui.bench_editor.schema import Key, Section, is_placeholder, text_of
from labrc_gui.widgets import MUTED, Remark, button, combo, plain_label, restyle, row, stack

# The keys that are in view even while the file does not give them. The others fold away until it does.
_WIRING = ("instrument", "drive", "read")
_LIMITS = ("range", "slew", "compliance", "trip_current")
_USUAL = {
    "": ("about",),
    "defaults": _LIMITS,
    "terminals": (*_WIRING, *_LIMITS),
    "wirings": _WIRING,
    "environment": ("window", "set", "range", "ramp", "tolerance", "stable"),
    "device": ("model",),
}
_TITLES = {"drive": "Driven by channel", "read": "Read by channel", "set": "Set by loop", "slew": "Slew rate"}


class Entry(QObject):
    """The input of one key. `edited` gives its value, or None once it is empty."""

    edited = pyqtSignal(object)

    def __init__(self, key: Key, parent: QWidget) -> None:
        super().__init__(parent)
        self.key, self._placeholder = key, None
        self.label, self.remark = plain_label(wrap=True), Remark()
        self.about = plain_label(key.about, MUTED, wrap=True)
        self.box = combo() if key.choices is not None else None
        self.lines = [] if self.box is not None else [QLineEdit() for _ in range(2 if tuple in key.types else 1)]
        self.inputs: list[QWidget] = [*self.lines] if self.box is None else [self.box]
        self.label.setBuddy(self.inputs[0])
        for line in self.lines:
            line.textEdited.connect(self._typed)
        if self.box is not None:
            self.box.setFocusPolicy(Qt.StrongFocus)
            self.box.installEventFilter(self)
            self.box.activated.connect(self._picked)

    def eventFilter(self, _watched: QObject, event: QEvent) -> bool:
        """Keep the mouse wheel from the drop-down list, since scrolling the form must not change a value."""
        if event.type() == QEvent.Wheel:
            event.ignore()
            return True
        return False

    def show_value(self, value: Any) -> None:
        self._placeholder = value if is_placeholder(value) else None
        if self.box is not None:
            choices = self.key.choices or ()
            self._offered = [None, *choices, *([] if value is None or value in choices else [value])]
            self.box.clear()
            self.box.addItems([text_of(each) for each in self._offered])
            self.box.setCurrentIndex(self._offered.index(value))
        for line, each in zip(self.lines, self._parts(None if self._placeholder else value), strict=True):
            line.setText(each)
            line.setCursorPosition(0)

    def describe(self, key: Key, inherited: Any, problem: str) -> None:
        """Show the key's label, its default and its problem. `inherited` is what holds while the input is empty."""
        self.key = key
        title = _TITLES.get(key.name, key.name.replace("_", " ").capitalize()) + f" ({key.unit})" * bool(key.unit)
        self.label.setText(title)
        self.remark.say(problem)
        if self.box is not None:
            self.box.setItemText(0, "" if inherited is None else f"{text_of(inherited)} (by default)")
        hints = ["Needed for hardware only"] if self._placeholder else self._parts(inherited)
        for line, hint in zip(self.lines, hints, strict=False):
            line.setPlaceholderText(hint)
        for widget in self.inputs:
            widget.setAccessibleName(title)
            restyle(widget, refused=bool(problem))

    def fill_in(self, text: str) -> None:
        self.lines[0].setText(text)
        self._typed()

    def _parts(self, value: Any) -> list[str]:
        if len(self.lines) == 2 and isinstance(value, list | tuple) and len(value) == 2:
            return [text_of(each) for each in value]
        return [text_of(value), ""][: len(self.lines)]

    def _picked(self, index: int) -> None:
        self.edited.emit(self._offered[index])

    def _typed(self) -> None:
        values = [self.key.value_of(line.text()) if line.text().strip() else "" for line in self.lines]
        self.edited.emit(self._placeholder if set(map(str, values)) == {""} else values if values[1:] else values[0])


class TableForm(QWidget):
    """An `Entry` for each key of one table. The rare keys that the file does not give fold away."""

    edited = pyqtSignal(str, object)  # a key, and its value or None
    search_wanted = pyqtSignal(str)  # a key that says where an instrument is

    def __init__(self, section: Section, *, unfolded: bool = False) -> None:
        super().__init__()
        self.place, self.shape = section.place, shape_of(section)
        self.group = section.place[0] if section.place else ""
        keys, usual = section.keys(), _USUAL.get(self.group, ())
        given = section.own if self.group == "wirings" else section.values
        self._in_view = {name for name, key in keys.items() if key.required or name in usual or name in given}
        self.entries = {name: Entry(key, self) for name, key in keys.items()}
        self.search: dict[str, QPushButton] = {}
        self.remark, self.more = Remark(), button("More settings", self._fold)
        self.more.setCheckable(True)
        self.more.setChecked(unfolded)
        self._rare = QWidget()
        upper, lower = QGridLayout(), QGridLayout(self._rare)
        rare = [name for name in keys if name not in self._in_view]
        self.setLayout(stack(self.remark, upper, row(self.more, None), self._rare, None))
        self._fill(upper, [name for name in keys if name in self._in_view], section)
        self._fill(lower, rare, section)
        self.more.setVisible(bool(rare))
        self._fold()

    def tab_stops(self) -> list[QWidget]:
        stops = {name: [*e.inputs, *filter(None, [self.search.get(name)])] for name, e in self.entries.items()}
        upper = [widget for name in stops if name in self._in_view for widget in stops[name]]
        return [*upper, self.more, *(widget for name in stops if name not in self._in_view for widget in stops[name])]

    def describe(self, section: Section, problems: Mapping[str, str]) -> None:
        """Bring the units, the defaults and the marks up to date. What is typed stays as it is."""
        inherited = section.inherited
        for name, key in section.keys().items():
            if name in self.entries:
                self.entries[name].describe(key, inherited.get(name, key.default), problems.get(name, ""))
        self.remark.say(" ".join(why for key, why in problems.items() if key == WHOLE or key not in self.entries))
        if (problems.keys() & self.entries.keys()) - self._in_view:
            self.more.setChecked(True)
            self._fold()

    def offer(self, key: str, found: Mapping[str, str]) -> None:
        """Let the operator pick among the instruments that were found."""
        self.search[key].setEnabled(True)
        self.entries[key].remark.say("" if found else "None was found. Check power and cable, or type it in.")
        if found:
            menu = QMenu(self)
            menu.setAttribute(Qt.WA_DeleteOnClose)
            for address, about in found.items():
                title = f"{address}   {about}".strip().replace("&", "&&")
                menu.addAction(title, partial(self.entries[key].fill_in, address))
            line = self.entries[key].lines[0]
            menu.popup(line.mapToGlobal(line.rect().bottomLeft()))

    def _fill(self, grid: QGridLayout, names: list[str], section: Section) -> None:
        grid.setContentsMargins(0, 0, 6, 0)
        grid.setHorizontalSpacing(10)
        grid.setVerticalSpacing(3)
        grid.setColumnStretch(1, 2)
        grid.setColumnStretch(2, 3)
        for number, name in enumerate(names):
            entry = self.entries[name]
            entry.label.setFixedWidth(130)
            entry.about.setMinimumWidth(120)
            entry.show_value(section.own.get(name))
            entry.edited.connect(partial(self.edited.emit, name))
            inputs = [entry.inputs[0], plain_label("to"), entry.inputs[1]] if entry.inputs[1:] else entry.inputs
            cell = stack(row(*inputs))
            if self.group == "instruments" and name in FINDERS and entry.lines:
                about = "List what is connected to this PC. Nothing is looked for until you press this."
                self.search[name] = button("Look for instruments", partial(self.search_wanted.emit, name), about=about)
                cell.addLayout(row(self.search[name], None))
            grid.addWidget(entry.label, 2 * number, 0)
            grid.addLayout(cell, 2 * number, 1)
            grid.addWidget(entry.about, 2 * number, 2)
            grid.addWidget(entry.remark, 2 * number + 1, 1, 1, 2)

    def _fold(self) -> None:
        self._rare.setVisible(self.more.isChecked())
        self.more.setText("Fewer settings" if self.more.isChecked() else "More settings")


def shape_of(section: Section) -> tuple[Any, ...]:
    """The parts of a section that decide which rows its form has. While they stay the same, the form is kept."""
    return section.place, section.kinds, section.choices
