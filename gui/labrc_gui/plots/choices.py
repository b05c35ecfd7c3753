"""Lists to choose a run, a table or a column from, which keep the choice while a run grows."""

from __future__ import annotations

from collections.abc import Mapping

from PyQt5.QtWidgets import QBoxLayout, QComboBox, QLabel

from labrc.runfile import Columns, Run
from labrc_gui.widgets import row

_BOOKKEEPING_TABLES = ("blocks", "steps", "shots", "events", "log", "header")  # tables that hold no measurements


class Choice(QComboBox):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._offered: list[tuple[str, str]] = []
        self.setAccessibleName(name)
        self.setSizeAdjustPolicy(QComboBox.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(2)
        self.setMaxVisibleItems(20)
        self.caption = QLabel(name)

    @property
    def chosen(self) -> str:
        return str(self.currentData() or "")

    def offer(self, texts: Mapping[str, str], usual: str = "") -> None:
        """`texts` has what is shown for each name. If the chosen one is no longer among them, `usual` is taken."""
        if list(texts.items()) != self._offered:
            chosen = self.chosen if self.count() and self.chosen in texts else usual
            self._offered = list(texts.items())
            self.clear()
            for name, text in self._offered:
                self.addItem(text, name)
            self.view().setMinimumWidth(min(self.view().sizeHintForColumn(0) + 30, 500))
            self.choose(chosen)

    def choose(self, name: str) -> None:
        self.setCurrentIndex(max(self.findData(name), 0))

    def with_caption(self) -> QBoxLayout:
        return row(self.caption, (self, 1))


def tables_of(run: Run | None) -> dict[str, str]:
    """The tables that have rows, with the measurements first."""
    names = [name for name in run.tables if run.table(name).rows] if run else []
    return {name: name for name in sorted(names, key=lambda name: name in _BOOKKEEPING_TABLES)}


def headings_of(table: Columns) -> dict[str, str]:
    return {name: f"{name} ({unit})" if (unit := table.units.get(name)) else name for name in table}
