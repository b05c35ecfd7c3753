"""The table of runs, with a column for any parameter or result. Only the cells on screen are ever worked out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from PyQt5.QtCore import QAbstractTableModel, QItemSelection, QItemSelectionModel, QModelIndex, Qt, pyqtSignal
from PyQt5.QtGui import QColor, QKeyEvent, QKeySequence
from PyQt5.QtWidgets import QApplication, QMenu, QTreeView

from labrc.common import format_quantity
from labrc.runfile import columns_of, value_of
from labrc_gui import theme
from labrc_gui.preferences import Preferences
from labrc_gui.widgets import STATUS_COLOURS, tip

Entry = dict[str, Any]  # what the index keeps of a run
_VERDICT = "beats_control"
_VERDICT_WORDS = {True: "beaten", False: "NOT beaten"}
_VERDICT_COLOURS = {True: theme.GOOD, False: theme.DANGER}
# The labels with their headings and widths. What was measured comes first, so that a narrow list still shows it.
_FIRST = {"started": ("Started", 134), "procedure": ("Procedure", 104), "sample": ("Sample", 64)}
_OUTCOME = {"status": ("State", 72), _VERDICT: ("Control", 94), "bench": ("Bench", 92)}
_LAST = {"note": ("Note", 150), "path": ("File", 300)}
_LABELS = _FIRST | _OUTCOME | _LAST
_LOOKED_AT, _MOST_SUGGESTED, _MOST_OFFERED = 300, 14, 150
_LONGEST_TEXT = 24  # a longer text gets a column only if the operator asks for it


def _survey(runs: Sequence[Entry]) -> tuple[list[str], list[str]]:
    """The names of the values that these runs have, and the names among them that are worth a column.

    Those are the results, the environment, and whatever differs between runs of one procedure. Of many runs, only a
    sample is looked at.
    """
    counts, firsts = Counter[str](), dict[tuple[str, str], Any]()
    ranks: dict[str, int] = {}
    for run in runs[:: len(runs) // _LOOKED_AT + 1]:
        for name, value, _ in columns_of(run):
            name = "device" if name == "meta.device" else name
            if name in _LABELS or value in (None, ""):
                continue
            counts[name] += 1
            differs = firsts.setdefault((run["procedure"], name), value) != value
            is_long = isinstance(value, list) or (isinstance(value, str) and len(value) > _LONGEST_TEXT)
            if is_long or name in ("seed", "simulated", "reason") or "." in name or run["procedure"] == "ByHand":
                continue
            if name in run["results"]:
                ranks.setdefault(name, 3)
            elif name == "device" or name in run["meta"] or name in run["environment"]:
                ranks.setdefault(name, 1 if name in run["environment"] else 0)
            elif differs:
                ranks.setdefault(name, 2)
    commonest = sorted(ranks, key=lambda name: (ranks[name] > 1, -counts[name], ranks[name]))[:_MOST_SUGGESTED]
    return [name for name, _ in counts.most_common(_MOST_OFFERED)], sorted(commonest, key=ranks.__getitem__)


def _value(run: Entry, name: str) -> tuple[Any, str]:
    if name == "device":  # on a chip it is one of the user's facts
        return run["device"] or run["meta"].get("device"), ""
    if name == _VERDICT:
        return beats if isinstance(beats := run["results"].get(name), bool) else None, ""
    return value_of(run, name)


class _Runs(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.runs: list[Entry] = []
        self.names = list(_LABELS)
        self.folder = ""

    def text(self, run: Entry, name: str) -> str:
        value, unit = _value(run, name)
        if name == "started":
            return str(value[:16].replace("T", " "))
        if name == "status" and run.get("paused"):
            return "paused"
        if name == "bench" and run["simulated"]:  # the kind first, as it may be cut off
            return f"{'emulated' if run['emulated'] else 'simulated'}: {value}"
        if name == _VERDICT:
            return _VERDICT_WORDS.get(value, "")
        if name == "path":
            return str(value.removeprefix(self.folder).lstrip("/\\"))
        return "" if value is None else " ".join(format_quantity(value, unit)[:400].split())

    def rowCount(self, parent: QModelIndex = QModelIndex()) -> int:  # noqa: B008
        return 0 if parent.isValid() else len(self.runs)

    def columnCount(self, _parent: QModelIndex = QModelIndex()) -> int:  # noqa: B008
        return len(self.names)

    def headerData(self, section: int, _orientation: Qt.Orientation, role: int = 0) -> Any:
        name = self.names[section]
        return _LABELS.get(name, (name,))[0] if role == Qt.DisplayRole else None

    def data(self, index: QModelIndex, role: int = 0) -> Any:
        if role not in (Qt.DisplayRole, Qt.ToolTipRole, Qt.ForegroundRole):
            return None
        text = self.text(run := self.runs[index.row()], name := self.names[index.column()])
        if role == Qt.ForegroundRole and name == _VERDICT:
            return QColor(_VERDICT_COLOURS.get(_value(run, name)[0], theme.INK))
        if role == Qt.ForegroundRole:
            return QColor(STATUS_COLOURS.get(text, theme.INK) if name == "status" else theme.INK)
        return tip(text) if role == Qt.ToolTipRole else text


class RunList(QTreeView):
    """The table of past runs. A click on a heading sorts by that column.

    `menu` chooses the columns, and `picked` is sent when the operator selects runs.
    """

    picked = pyqtSignal()

    def __init__(self, preferences: Preferences) -> None:
        super().__init__()
        self.rows, self._preferences = _Runs(), preferences
        self._found: list[Entry] = []  # the newest first
        self._asked: Sequence[str] = ()
        self._offered: list[str] = []
        self._order, self._widths, self._filling = ("started", True), dict[str, int](), False
        self.setModel(self.rows)
        self.setAccessibleName("Runs")
        self.setRootIsDecorated(False)
        self.setItemsExpandable(False)
        self.setUniformRowHeights(True)
        self.setAllColumnsShowFocus(True)
        self.setSelectionMode(QTreeView.ExtendedSelection)
        self.setHorizontalScrollMode(QTreeView.ScrollPerPixel)
        self.header().setSectionsClickable(True)
        self.header().setSectionsMovable(False)
        self.header().setSortIndicatorShown(True)
        self.header().sectionClicked.connect(self._sort_by)
        self.selectionModel().selectionChanged.connect(lambda: self._filling or self.picked.emit())
        self.menu = QMenu(self)
        self.menu.setStyleSheet("menu-scrollable: 1")
        self.menu.aboutToShow.connect(self._offer_columns)
        self._size_columns()

    @property
    def chosen(self) -> list[Entry]:
        """The selected runs, from the top down."""
        spans = {row for span in self.selectionModel().selection() for row in range(span.top(), span.bottom() + 1)}
        return [self.rows.runs[row] for row in sorted(spans)]

    def fill(self, runs: list[Entry], folder: str, asked: Sequence[str] = ()) -> None:
        """Show these runs, keeping those selected that were. The names that a search has `asked` about get columns."""
        if (runs, folder, asked) != (self._found, self.rows.folder, self._asked):
            self._found, self.rows.folder, self._asked = runs, folder, asked
            self._arrange()

    def choose(self, paths: Collection[str], *, scroll: bool = True) -> None:
        selection, rows = QItemSelection(), [n for n, run in enumerate(self.rows.runs) if run["path"] in paths]
        among, last = set(rows), len(self.rows.names) - 1
        starts, ends = ([row for row in rows if row + step not in among] for step in (-1, 1))
        for start, end in zip(starts, ends, strict=True):
            selection.select(self.rows.index(start, 0), self.rows.index(end, last))
        self._filling = True
        self.selectionModel().select(selection, QItemSelectionModel.ClearAndSelect)
        self._filling = False
        if rows and scroll:
            self.selectionModel().setCurrentIndex(self.rows.index(rows[0], 0), QItemSelectionModel.NoUpdate)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.matches(QKeySequence.Copy):
            QApplication.clipboard().setText(self._as_text())
        else:
            super().keyPressEvent(event)

    def _as_text(self) -> str:
        """The selected rows for a spreadsheet: numbers with every digit, and their units in the headings."""
        runs, columns = self.chosen, []
        for name in self.rows.names:
            values = [_value(run, name) for run in runs]
            units = {unit for value, unit in values if value is not None}
            cells = [f"{name} ({unit})" if len(units) == 1 and (unit := min(units)) else name]
            for run, (value, _) in zip(runs, values, strict=True):
                if type(value) in (int, float) and len(units) == 1:
                    cells.append(repr(value))
                else:  # no text may pass for a formula
                    cells.append("'" * (text := self.rows.text(run, name)).startswith(("=", "+", "-", "@")) + text)
            columns.append(cells)
        return "".join("\t".join(cells) + "\n" for cells in zip(*columns, strict=True))

    def _arrange(self) -> None:
        rows, chosen = self.rows, {run["path"] for run in self.chosen}
        self._offered, suggested = _survey(self._found)
        wishes = self._preferences.get("run_columns", {})
        added = [name for name, wanted in wishes.items() if wanted and name in self._offered]
        values = [*self._asked, *added, *(name for name in suggested if wishes.get(name, True))]
        self._widths |= {name: self.columnWidth(number) for number, name in enumerate(rows.names[:-1])}
        scrolled = [(bar, bar.value()) for bar in (self.horizontalScrollBar(), self.verticalScrollBar())]
        logged = {"device", *(name for run in self._found for name in run["environment"])}
        circumstances = [name for name in values if name in logged]
        has_verdicts = any(_VERDICT in run["results"] for run in self._found)
        outcome = [name for name in _OUTCOME if name != _VERDICT or has_verdicts]
        values = [name for name in values if name not in _LABELS]
        rows.beginResetModel()
        rows.names = list(dict.fromkeys([*_FIRST, *circumstances, *outcome, *values, *_LAST]))
        rows.runs = self._sorted(*self._order_in_use)
        rows.endResetModel()
        self._size_columns()
        self.choose(chosen, scroll=False)
        self.doItemsLayout()
        for bar, position in scrolled:
            bar.setValue(position)

    @property
    def _order_in_use(self) -> tuple[str, bool]:
        """The column to sort by, and whether in descending order.

        The newest run comes first for as long as the column that was clicked is not there.
        """
        return self._order if self._order[0] in self.rows.names else ("started", True)

    def _sorted(self, name: str, descending: bool) -> list[Entry]:
        """The runs sorted by a column: numbers by size, then texts. Runs that lack the value come last, either way."""
        if name == "started":
            return self._found if descending else self._found[::-1]
        values = [(_value(run, name)[0], run) for run in self._found]
        keyed = [
            ((0, value) if isinstance(value, int | float) else (1, str(value).casefold()), run)
            for value, run in values
            if value not in (None, "")
        ]
        keyed.sort(key=lambda each: each[0], reverse=descending)
        return [run for _, run in keyed] + [run for value, run in values if value in (None, "")]

    def _size_columns(self) -> None:
        for number, name in enumerate(self.rows.names):
            least = 76 if number > self.rows.names.index("status") else 56  # a result has more digits than a device
            usual = _LABELS[name][1] if name in _LABELS else max(self.fontMetrics().width(name) + 20, least)
            self.setColumnWidth(number, self._widths.get(name, usual))
        name, descending = self._order_in_use
        self.header().setSortIndicator(self.rows.names.index(name), Qt.SortOrder(descending))

    def _sort_by(self, column: int) -> None:
        name = self.rows.names[column]
        self._order = (name, self._order == (name, False))
        self._arrange()

    def _offer_columns(self) -> None:
        self.menu.clear()
        self.menu.addAction("Choose them for me", lambda: self._set_column_choices({}))
        self.menu.addSeparator()
        wishes = self._preferences.get("run_columns", {})
        for name in sorted(self._offered, key=str.casefold):
            action = self.menu.addAction(name.replace("&", "&&"))
            action.setCheckable(True)
            action.setChecked(name in self.rows.names)
            action.triggered.connect(lambda wanted, name=name: self._set_column_choices(wishes | {name: wanted}))

    def _set_column_choices(self, wishes: dict[str, bool]) -> None:
        self._preferences.set(run_columns=wishes)
        self._arrange()
