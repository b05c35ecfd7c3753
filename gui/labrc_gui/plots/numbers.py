"""The numbers of a run as a table. Only the rows on screen are read, so it is as quick for a billion as for ten."""

from __future__ import annotations

import csv
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PyQt5.QtCore import QAbstractTableModel, QItemSelectionModel, QModelIndex, Qt, pyqtSignal
from PyQt5.QtGui import QKeyEvent, QKeySequence
from PyQt5.QtWidgets import QApplication, QHeaderView, QLineEdit, QSpinBox, QTableView, QWidget

from labrc.common import format_count
from labrc.runfile import Columns, Run
from labrc_gui import theme
from labrc_gui.plots.choices import Choice, headings_of, tables_of
from labrc_gui.widgets import MUTED, button, plain_label, row, stack

PAGE_ROWS = 1_000_000  # Qt keeps some bytes for each row of a table, so a longer one is shown a page at a time
MOST_COPIED = 1_000_000  # values
_READ_ROWS = 256
_MOST_KEPT = 400  # how many stretches of _READ_ROWS rows of a column are cached
_MOST_ELEMENTS = 4  # how many elements of a vector its cell shows


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return ", ".join(map(_text, value.flat[:_MOST_ELEMENTS])) + ", …" * (value.size > _MOST_ELEMENTS)
    return f"{value:.9g}" if isinstance(value, float | np.inexact) else str(value)


class _Page(QAbstractTableModel):
    """The Qt model of one page of a table: up to `PAGE_ROWS` rows, from the row `first` on."""

    def __init__(self) -> None:
        super().__init__()
        self.table: Columns | None = None
        self.names: list[str] = []
        self.headings: list[str] = []
        self.first = self._rows = 0
        self._subject: object = None
        self._kept: dict[tuple[str, int], NDArray[Any]] = {}

    def show(self, table: Columns | None, subject: object, first: int) -> bool:
        """Show a table from the row `first` on, and return whether its columns differ from those shown before.

        `subject` identifies the table. While it stays the same, the table can only have grown, so rows are just added.
        """
        headings = headings_of(table) if table is not None else {}
        rows = min(table.rows - first, PAGE_ROWS) if table is not None else 0
        other = list(headings.values()) != self.headings
        if other or (subject, first) != (self._subject, self.first) or rows < self._rows:
            self.beginResetModel()
            self.table, self._subject, self.first, self._rows, self._kept = table, subject, first, rows, {}
            self.names, self.headings = list(headings), list(headings.values())
            self.endResetModel()
        elif rows > self._rows:
            self.beginInsertRows(QModelIndex(), self._rows, rows - 1)
            self.table, self._rows = table, rows
            self.endInsertRows()
        return other

    def rowCount(self, parent: QModelIndex = QModelIndex()) -> int:  # noqa: B008
        return 0 if parent.isValid() else self._rows

    def columnCount(self, _parent: QModelIndex = QModelIndex()) -> int:  # noqa: B008
        return len(self.names)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        if role != Qt.DisplayRole:
            return None
        return self.headings[section] if orientation == Qt.Horizontal else f"{self.first + section + 1:,}"

    def data(self, index: QModelIndex, role: int = 0) -> Any:
        if role == Qt.TextAlignmentRole:
            return int(Qt.AlignRight | Qt.AlignVCenter)
        if role != Qt.DisplayRole or self.table is None:
            return None
        name, number = self.names[index.column()], self.first + index.row()
        start = number - number % _READ_ROWS
        if len(self._kept.get((name, start), ())) <= number - start:
            self._kept = self._kept if len(self._kept) < _MOST_KEPT else {}
            self._kept[name, start] = self.table.read(name, start, start + _READ_ROWS)
        return _text(self._kept[name, start][number - start])


class _Grid(QTableView):
    copy_wanted = pyqtSignal()

    def __init__(self, page: _Page) -> None:
        super().__init__()
        self.setModel(page)
        self.setAccessibleName("Numbers")
        self.setStyleSheet(f"QTableView {{ border: none; gridline-color: {theme.GROUND} }}")
        self.horizontalHeader().setStyleSheet(f"background: {theme.PAPER}")
        self.verticalHeader().setStyleSheet(f"background: {theme.PAPER}")
        self.setWordWrap(False)
        self.setTabKeyNavigation(False)
        self.verticalHeader().setSectionResizeMode(QHeaderView.Fixed)
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 8)
        for header in (self.horizontalHeader(), self.verticalHeader()):
            # Without a selection of its own, a header asks every row whether it is selected each time it is painted.
            header.setSelectionModel(QItemSelectionModel(page, self))
            header.setDefaultAlignment(Qt.AlignRight | Qt.AlignVCenter)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.matches(QKeySequence.Copy):
            self.copy_wanted.emit()
        else:
            super().keyPressEvent(event)


class Numbers(QWidget):
    """The tab that shows any table of a run as numbers. Scrolled to its end, it follows a run that is going."""

    said = pyqtSignal(str)

    def __init__(self) -> None:
        super().__init__()
        self._runs: Mapping[str, Run] = {}
        self.run, self.table, self.page = Choice("Run"), Choice("Table"), _Page()
        self.grid, self.count = _Grid(self.page), plain_label("", MUTED)
        self.pages = QSpinBox()
        self.pages.setAccessibleName("Page")
        self.pages.setToolTip(f"Pages of {PAGE_ROWS:,} rows")
        self.pages.setPrefix("page ")
        self.pages.setRange(1, 1)
        self.go_to = QLineEdit()
        self.go_to.setPlaceholderText("Go to row")
        self.go_to.setAccessibleName("Go to row")
        self.go_to.setMaximumWidth(100)
        about = "Copy the selected cells, or else all, with their headings and every digit, for a spreadsheet (Ctrl+C)"
        self.copy = button("Cop&y", self.copy_selection, about=about)
        choices = row(self.run.caption, (self.run, 3), self.table.caption, (self.table, 3), self.count, None)
        for widget in (self.pages, self.go_to, self.copy):
            choices.addWidget(widget)
        choices.setContentsMargins(4, 6, 4, 0)
        self.setLayout(stack(choices, (self.grid, 1)))
        for signal in (self.run.activated, self.table.activated, self.pages.valueChanged):
            signal.connect(lambda: self.show_runs(self._runs))
        self.go_to.returnPressed.connect(self._go)
        self.grid.copy_wanted.connect(self.copy_selection)

    def show_runs(self, runs: Mapping[str, Run]) -> None:
        """Show the chosen table of the chosen one among these runs."""
        self._runs = runs
        self.run.offer({label: label for label in runs})
        for widget in (self.run, self.run.caption):
            widget.setVisible(len(runs) > 1)
        run = runs.get(self.run.chosen)
        self.table.offer(tables_of(run))
        table = run.table(self.table.chosen) if run and self.table.chosen else None
        rows = table.rows if table is not None else 0
        self.pages.setMaximum(max(rows - 1, 0) // PAGE_ROWS + 1)
        self.pages.setSuffix(f" of {self.pages.maximum()}")
        self.pages.setVisible(rows > PAGE_ROWS)
        bar = self.grid.verticalScrollBar()
        following = run is not None and run.status == "running" and 0 < bar.maximum() == bar.value()
        if self.page.show(table, (run, self.table.chosen), (self.pages.value() - 1) * PAGE_ROWS):
            letters = self.grid.fontMetrics()
            for column, heading in enumerate(self.page.headings):
                kind = table.read(self.page.names[column], 0, 1).dtype.kind if table is not None else "f"
                widest = (heading, "00000" if kind in "biu" else "-0.00000000e-00")
                self.grid.setColumnWidth(column, max(map(letters.horizontalAdvance, widest)) + 20)
        if following:
            self.grid.scrollToBottom()
        self.count.setText(format_count(rows, "row"))
        self.copy.setEnabled(rows > 0)

    def copy_selection(self) -> None:
        """Copy the columns and the rows that have a selected cell, or else the whole table, to the clipboard.

        A single cell comes without its heading.
        """
        page, table = self.page, self.page.table
        if table is None:
            return
        selection = self.grid.selectionModel().selection()
        ranges = [selection[number] for number in range(selection.count())]
        columns = sorted({n for each in ranges for n in range(each.left(), each.right() + 1)} or range(len(page.names)))
        spans = {(page.first + each.top(), page.first + each.bottom() + 1) for each in ranges} or {(0, table.rows)}
        stretches: list[tuple[int, int]] = []
        for start, stop in sorted(spans):
            if stop > (done := stretches[-1][1] if stretches else 0):
                stretches.append((max(start, done), stop))
        widths = [table.read(page.names[column], 0, 1).size for column in columns]
        rows = sum(stop - start for start, stop in stretches)
        if rows * sum(widths) > MOST_COPIED:
            remedy = "Select fewer, or export the run under Past runs."
            self.said.emit(f"Nothing was copied: that is over {MOST_COPIED:,} values. {remedy}")
            return
        writer = csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n")
        if rows * len(columns) > 1:
            writer.writerow(
                page.headings[column] + f" [{element}]" * (width > 1)
                for column, width in zip(columns, widths, strict=True)
                for element in range(width)
            )
        for start, stop in stretches:
            parts = [table.read(page.names[column], start, stop).reshape(stop - start, -1) for column in columns]
            writer.writerows(zip(*(each for part in parts for each in part.T.tolist()), strict=True))
        QApplication.clipboard().setText(text.getvalue())
        self.said.emit(f"Copied {format_count(rows, 'row')} of {format_count(sum(widths), 'column')}")

    def _go(self) -> None:
        rows = self.page.table.rows if self.page.table is not None else 0
        try:
            number = min(max(int(float(self.go_to.text().replace(",", ""))), 1), rows) - 1
        except (ValueError, OverflowError):
            self.said.emit(f"Type the number of a row, from 1 to {rows:,}.")
            return
        self.pages.setValue(number // PAGE_ROWS + 1)
        self.grid.setCurrentIndex(index := self.page.index(number % PAGE_ROWS, 0))
        self.grid.scrollTo(index, QTableView.PositionAtCenter)
        self.grid.setFocus()
