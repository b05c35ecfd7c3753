"""The dialog that does what `labrc import` does, with the file's first rows on show."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PyQt5.QtCore import Qt
from PyQt5.QtGui import QColor
from PyQt5.QtWidgets import QComboBox, QLineEdit, QSpinBox, QTableWidget, QTableWidgetItem, QWidget

from labrc.common import format_count, to_number
from labrc.errors import LabrcError, Refused, explain
from labrc.files import NO_TIMES, ImportPreview, TableFormat, import_files, preview_import
from labrc_gui import theme
from labrc_gui.past.task_dialog import TaskDialog
from labrc_gui.widgets import MUTED, combo, plain_label, row
from labrc_gui.worker import Worker

_ROLES = {"": "Just keep it", "time": "Time", "drive": "Level applied", "read": "Reading", "shot": "Sweep number"}
_SEPARATORS = {"any": None, "comma": ",", "semicolon": ";", "tab": "\t", "space": " ", "bar": "|"}
_DECIMALS = {"any": None, "point": ".", "comma": ","}
_SETTING_ROWS = ("It is", "Unit", "Terminal")
_SHOWN_ROWS, _SHOWN_COLUMNS = 50, 100
_ALL_SHEETS = "All sheets"
# What each flag of `labrc import` is called here.
_LABELS = {
    "separator": "Separator",
    "decimal": "Decimal mark",
    "header-line": "Names on line",
    "last-line": "Last line",
    "encoding": "Encoding",
    "missing": "Stands for no value",
    "text": "Columns of text",
    "period": "Time between rows",
    "hold": "Fixed bias",
    "sample": "Sample",
    "note": "Note",
    "unit": "Unit",
    "sheet": "Sheet",
    **{role: words for role, words in _ROLES.items() if role},
}


class ImportDialog(TaskDialog):
    """The dialog that imports data files.

    The first file is on show. The others are read in the same way, and each becomes a run in `folder`.
    """

    def __init__(self, parent: QWidget, worker: Worker, paths: Sequence[Path], folder: Path) -> None:
        more = f" and {format_count(len(paths) - 1, 'more file')}" * (len(paths) > 1)
        super().__init__(parent, worker, f"Import {paths[0].name}{more}", "&Import")
        self._paths, self._folder = list(paths), folder
        self.roles: dict[str, QComboBox] = {}
        self.units: dict[str, QLineEdit] = {}
        self.terminals: dict[str, QLineEdit] = {}
        self._units_read: dict[str, str] = {}
        self.about, self.table = plain_label("", MUTED, wrap=True), QTableWidget()
        self.table.setEditTriggers(QTableWidget.NoEditTriggers)
        self.table.setSelectionMode(QTableWidget.NoSelection)
        self.table.setTabKeyNavigation(False)
        self.table.horizontalHeader().setDefaultSectionSize(128)
        self.table.verticalHeader().setDefaultSectionSize(28)
        self.sheet, self.separator, self.decimal = combo([_ALL_SHEETS]), combo([*_SEPARATORS]), combo([*_DECIMALS])
        self.sheet.hide()
        self.header_line = _line_number(-1, "The line that has the names of the columns; 0 if there is none")
        self.last_line = _line_number(0, "The last line of the table, if something else follows it")
        self.encoding, self.sample, self.note, self.period, self.hold = (QLineEdit() for _ in range(5))
        self.missing, self.text = QLineEdit(), QLineEdit()
        self.missing.setPlaceholderText("as in overflow; error")
        self.text.setPlaceholderText("as in Remark; Operator")
        self.encoding.setPlaceholderText("UTF-8")
        self.period.setPlaceholderText("if no column has the time")
        self.hold.setPlaceholderText("as in drain=-0.6")
        rows = (
            {"separator": self.separator, "decimal": self.decimal, "header-line": self.header_line}
            | {"last-line": self.last_line},
            {"encoding": self.encoding, "missing": self.missing, "text": self.text},
            {"period": self.period, "hold": self.hold},
            {"sample": self.sample, "note": self.note},
        )
        first, *others = map(_labelled, rows)
        self.lay_out(self.about, (self.table, 1), row((self.sheet, 2), *first), *(row(*each) for each in others))
        self.resize(min(860, parent.window().width()), min(580, parent.window().height() - 40))
        for box in (self.sheet, self.separator, self.decimal):
            box.activated.connect(self._read)
        for number in (self.header_line, self.last_line):
            number.valueChanged.connect(self._read)
        for line in (self.encoding, self.missing, self.text):
            line.editingFinished.connect(self._read_if_changed)
        self._read()

    def _read_if_changed(self) -> None:
        if self._format() != self._shown_format:
            self._read()

    def begin(self) -> None:
        if self._format() != self._shown_format:
            self._read()
            return
        try:
            flags = self._meanings() | self._format() | {"sample": self.sample.text().strip(), "note": self.note.text()}
        except Refused as refusal:
            self.refuse(str(refusal))
            return
        self.work(lambda: _import_each(self._paths, self._folder, flags), self._imported)

    def _imported(self, outcome: tuple[list[str], list[str], dict[Path, str]]) -> None:
        runs, remarks, refused = outcome
        sentence = f"Imported {format_count(len(runs), 'run')} into {self._folder}"
        if not refused:
            self.complete(sentence, remarks, runs)
            return
        if runs:  # only what was refused is left to try again
            self.completed.emit(sentence, remarks, runs)
            self._paths = list(refused)
            self.setWindowTitle(f"Import {format_count(len(refused), 'file')} again")
            self._read()
        self.refuse(_without_flags("\n".join(refused.values())))

    def _format(self) -> dict[str, Any]:
        return {
            "separator": _SEPARATORS[self.separator.currentText()],
            "decimal": _DECIMALS[self.decimal.currentText()],
            "header_line": None if self.header_line.value() < 0 else self.header_line.value(),
            "last_line": self.last_line.value() or None,
            "missing": _listed(self.missing),
            "text": _listed(self.text),
            "encoding": self.encoding.text().strip() or TableFormat.encoding,
            "sheet": (self.sheet.currentText(),) if self.sheet.currentIndex() > 0 else (),
        }

    def _meanings(self) -> dict[str, Any]:
        """The flags of `labrc import` that say what the columns are."""
        named = {role: [name for name, box in self.roles.items() if box.currentData() == role] for role in _ROLES}
        flags: dict[str, Any] = {"hold": self.hold.text().replace(",", " ").split()}
        for role in ("time", "shot"):
            if len(named[role]) > 1:
                raise Refused(f"Only one column can be “{_ROLES[role]}”, not {' and '.join(named[role])}.")
            flags[role] = next(iter(named[role]), None)
        for role in ("drive", "read"):
            pairs = [(self.terminals[name].text().strip(), name) for name in named[role]]
            flags[role] = [f"{terminal}={name}" if terminal else name for terminal, name in pairs]
        typed = {name: line.text().strip() for name, line in self.units.items()}
        flags["unit"] = [f"{name}={unit}" for name, unit in typed.items() if unit != self._units_read[name]]
        try:
            flags["period"] = to_number(self.period.text(), "s") if self.period.text().strip() else None
        except ValueError as error:
            raise Refused(f"The time between rows cannot be {self.period.text()!r}: {error}.") from None
        if not flags["read"] and any(flags[key] for key in ("drive", "shot", "hold", "period")):
            raise Refused("Mark the column that was measured as “Reading”.")
        return flags

    def _read(self) -> None:
        self._shown_format = self._format()
        path, form = self._paths[0], TableFormat(**self._shown_format)
        self.go.setEnabled(False)
        self.remark.say("")
        self.about.setText(f"Reading {path.name}…")
        self.worker.submit(f"preview {id(self)}", lambda: preview_import(path, form), self._show, self._unreadable)

    def _unreadable(self, why: str) -> None:
        self.table.setColumnCount(0)
        self.table.setRowCount(0)
        self.about.setText(f"{self._paths[0].name} could not be read. You can say below how it is written.")
        self.remark.say(_without_flags(why))

    def _show(self, preview: ImportPreview) -> None:
        sheet, table = preview.sheet, self.table
        if self.sheet.count() == 1 and len(preview.sheets) > 1:
            self.sheet.addItems(preview.sheets)
            self.sheet.show()
        names, rows = sheet.names[:_SHOWN_COLUMNS], min(sheet.rows, _SHOWN_ROWS)
        size = f"{format_count(sheet.rows, 'row')} and {format_count(len(sheet.names), 'column')}"
        advice = "Say at the top of each column what it is. Every column is kept, whatever you choose."
        remarks = map(_without_flags, sheet.remarks)
        self.about.setText(" ".join([f"{self._paths[0].name}: {size}.", advice, *remarks])[:700])
        table.setColumnCount(0)
        table.setColumnCount(len(names))
        table.setRowCount(len(_SETTING_ROWS) + rows)
        table.setHorizontalHeaderLabels(names)
        table.setVerticalHeaderLabels([*_SETTING_ROWS, *map(str, range(1, rows + 1))])
        self.roles, self.units, self.terminals, self._units_read = {}, {}, {}, dict(sheet.units)
        for column, name in enumerate(names):
            for number, value in enumerate(sheet.columns[name][:rows].tolist(), len(_SETTING_ROWS)):
                text = "" if value != value else f"{value:.8g}" if isinstance(value, float) else str(value)[:200]
                table.setItem(number, column, QTableWidgetItem(text))
            self._add_settings(column, name, preview.roles.get(name, ""), preview.units[name])
        self.go.setEnabled(True)

    def _add_settings(self, column: int, name: str, role: str, its_unit: str) -> None:
        box, unit, terminal = combo(), QLineEdit(its_unit), QLineEdit()
        self.roles[name], self.units[name], self.terminals[name] = box, unit, terminal
        for key, words in _ROLES.items():
            box.addItem(words, key)
        for number, widget in enumerate((box, unit, terminal)):
            widget.setAccessibleName(f"{name}: {_SETTING_ROWS[number]}")
            self.table.setCellWidget(number, column, widget)

        def mark() -> None:
            terminal.setEnabled(box.currentData() in ("drive", "read"))
            terminal.setPlaceholderText(name * terminal.isEnabled())
            for number in range(len(_SETTING_ROWS), self.table.rowCount()):
                tint = QColor(theme.ACCENT_TINT) if box.currentData() else None
                self.table.item(number, column).setData(Qt.BackgroundRole, tint)

        box.setCurrentIndex(box.findData(role))
        box.currentIndexChanged.connect(mark)
        mark()


def _labelled(widgets: dict[str, QWidget]) -> list[Any]:
    for flag, widget in widgets.items():
        widget.setAccessibleName(_LABELS[flag])
    return [part for flag, widget in widgets.items() for part in (plain_label(_LABELS[flag]), (widget, 1))]


def _line_number(unset: int, about: str) -> QSpinBox:
    box = QSpinBox()
    box.setRange(unset, 99_999_999)
    box.setValue(unset)
    box.setSpecialValueText("any")
    box.setToolTip(about)
    box.setKeyboardTracking(False)
    return box


def _listed(line: QLineEdit) -> tuple[str, ...]:
    return tuple(filter(None, (part.strip() for part in line.text().split(";"))))


def _without_flags(message: str) -> str:
    """A message with each flag of `labrc import` replaced by the label of the input that stands for it."""
    return re.sub(rf"(?<!\S)--({'|'.join(_LABELS)})\b", lambda flag: f"“{_LABELS[flag[1]]}”", message)


def _import_each(
    paths: Sequence[Path], folder: Path, flags: dict[str, Any]
) -> tuple[list[str], list[str], dict[Path, str]]:
    """Import the files. Return the new runs, the remarks on how they were read, and why any file was refused."""
    runs, remarks, refused = [], dict[str, None](), {}
    for path in paths:
        try:
            for run in import_files(path, f"{folder}{os.sep}", **flags):
                runs.append(str(run.path))
                remarks |= dict.fromkeys(log["text"] if (log := run.table("log")).rows else ())
        except (LabrcError, OSError) as error:
            refused[path] = explain(error)
    remarks.pop(NO_TIMES, None)  # the window replays nothing
    return runs, list(map(_without_flags, remarks)), refused
