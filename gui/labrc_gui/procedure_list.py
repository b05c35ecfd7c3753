"""The list of the procedures that fit the bench, each with its one-line summary."""

from __future__ import annotations

from pathlib import Path

from PyQt5.QtCore import QModelIndex, QRect, QSize, Qt, pyqtSignal
from PyQt5.QtGui import QColor, QFont, QFontMetrics, QPainter
from PyQt5.QtWidgets import QListWidget, QListWidgetItem, QStyle, QStyledItemDelegate, QStyleOptionViewItem

from labrc import registry
from labrc.batch import RunStep
from labrc_gui import checks, theme
from labrc_gui.bench_choice import MOST_RECENT, BenchChoice
from labrc_gui.checks import Fit, Offer
from labrc_gui.preferences import Preferences
from labrc_gui.worker import Worker

_NAME, _SUMMARY = Qt.UserRole, Qt.AccessibleDescriptionRole
_WRAPPED = int(Qt.TextWordWrap)
# What a new bench file opens with. Its device model only serves emulation, so the sample may be anything.
_FIRST_ON_A_BENCH_FILE = "iv-sweep"


def _is_general(name: str) -> bool:
    """Whether a procedure is installed and for any device. Those for one kind of device have their own package."""
    entry = registry.entries("procedures").get(name)
    return entry is not None and entry.module.count(".") < 2


def _rank(offer: tuple[str, str, int]) -> tuple[int, bool]:
    """The key that sorts the list, with the best fit first.

    Among the procedures that merely fit, a general one such as a sweep is likelier to be wanted than another device's
    task.
    """
    name, _, fit = offer
    return -fit, fit == Fit.YES and not _is_general(name)


class _TwoLines(QStyledItemDelegate):
    """Paints an item of the list: the procedure's name, and its summary in smaller letters below."""

    def __init__(self, view: QListWidget) -> None:
        super().__init__(view)
        self._view = view

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex) -> None:
        painter.save()
        selected = bool(option.state & QStyle.State_Selected)
        if selected:
            painter.setRenderHint(QPainter.Antialiasing)
            painter.setPen(QColor(theme.ACCENT if self._view.hasFocus() else theme.ACCENT_TINT))
            painter.setBrush(QColor(theme.ACCENT_TINT))
            painter.drawRoundedRect(option.rect.adjusted(1, 1, -1, -1), 5, 5)
        name, small = self._fonts()
        room = option.rect.adjusted(8, 5, -6, 0)
        painter.setFont(name)
        painter.setPen(QColor(theme.ACCENT if selected else theme.INK))
        painter.drawText(room, 0, index.data())
        painter.setFont(small)
        painter.setPen(QColor(theme.MUTED))
        painter.drawText(room.adjusted(0, QFontMetrics(name).height(), 0, 0), _WRAPPED, index.data(_SUMMARY))
        painter.restore()

    def sizeHint(self, _option: QStyleOptionViewItem, index: QModelIndex) -> QSize:
        name, small = map(QFontMetrics, self._fonts())
        summary = small.boundingRect(QRect(0, 0, self._view.width() - 26, 0), _WRAPPED, index.data(_SUMMARY))
        return QSize(1, name.height() + summary.height() + 11)

    def _fonts(self) -> tuple[QFont, QFont]:
        name, small = QFont(self._view.font()), QFont(self._view.font())
        name.setWeight(QFont.DemiBold)
        small.setPixelSize(11)
        return name, small


class ProcedureList(QListWidget):
    """The list from which a procedure is chosen.

    It starts from what fitted the bench last time, and checks each procedure again in the worker's spare moments.
    """

    chosen = pyqtSignal(str)

    def __init__(self, preferences: Preferences, worker: Worker, bench: BenchChoice) -> None:
        super().__init__()
        self._preferences, self._worker, self._bench = preferences, worker, bench
        self.files: list[str] = preferences.get("procedure_files", [])
        self.name = ""
        self._offers: dict[str, tuple[str, int]] = {}  # each one's line, and how it fits
        self._everything = False
        self._words: list[str] = []
        self.setAccessibleName("Procedures")
        self.setItemDelegate(_TwoLines(self))
        self.setResizeMode(QListWidget.Adjust)
        self.setVerticalScrollMode(QListWidget.ScrollPerPixel)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarAlwaysOff)
        self.currentItemChanged.connect(self._picked)

    @property
    def names(self) -> list[str]:
        """The names of all procedures: the files that were opened, and then the installed ones.

        Those for any bench come last, since the ones made for this bench are the likelier choice.
        """
        return [*self.files, *sorted(registry.entries("procedures"), key=_is_general)]

    def survey(self) -> None:
        """Find out which procedures fit a newly chosen bench, and choose the one that was last used on it."""
        self._offers = dict(self._preferences.get("offers", {}).get(self._bench.name, {}))
        last = self._preferences.get("procedures", {}).get(self._bench.name)
        self.name = ""
        self._fill()
        if last in self.names:
            self.choose(last)
        elif self._bench.name not in self._bench.installed:
            self.choose(_FIRST_ON_A_BENCH_FILE)
        self._try(self.names)

    def choose(self, name: str) -> None:
        self.name = name
        self._preferences.set(procedures=self._preferences.get("procedures", {}) | {self._bench.name: name})
        self._fill()
        self.chosen.emit(name)

    def add_file(self, path: Path | str) -> None:
        name = str(Path(path).absolute())
        self.files = [name, *(other for other in self.files if other != name)][:MOST_RECENT]
        self._preferences.set(procedure_files=self.files)
        self.choose(name)

    def show_everything(self, everything: bool) -> None:
        self._everything = everything
        self._fill()

    def look_for(self, text: str) -> None:
        """List only the procedures that have all these words in their name or their summary."""
        self._words = text.casefold().split()
        self._fill()

    def describe(self, name: str, summary: str) -> None:
        self._offers[name] = (summary, self._offer(name)[1])
        self._fill()

    def _offer(self, name: str) -> tuple[str, int]:
        summary, fit = self._offers.get(name, ("", Fit.MADE_FOR_IT if name in self.files else Fit.NO))
        return summary or f"In the folder {Path(name).parent.name}" * (name in self.files), fit

    def _try(self, names: list[str]) -> None:
        # A file is executed only when it is chosen: a script may well open its instruments as it loads.
        names = [name for name in names if name not in self.files]
        if not self._bench.file:
            return
        if not names:
            self._preferences.set(offers=self._preferences.get("offers", {}) | {self._bench.name: dict(self._offers)})
            if not self.name:
                self.choose(max(registry.entries("procedures"), key=lambda name: self._offer(name)[1]))
            return
        devices, model = self._bench.file.devices, self._bench.file.device.get("model", "")
        step = RunStep(run=names[0], parameters={"bench_device": devices[0]} if devices else {}, **self._bench.settings)

        def note(offer: Offer) -> None:
            self._offers[step.run] = (offer.summary, offer.fit)
            self._fill()
            if offer.fit == Fit.MADE_FOR_IT and not self.name:
                self.choose(step.run)
            self._try(names[1:])

        self._worker.submit("offer", lambda: checks.offer(step, model), note, lambda why: note(Offer(why, Fit.NO)))

    def _fill(self) -> None:
        offers = sorted(((name, *self._offer(name)) for name in self.names), key=_rank)
        shown = [(name, line) for name, line, fit in offers if fit or self._everything or name == self.name]
        shown = [pair for pair in shown if all(word in " ".join(pair).casefold() for word in self._words)]
        self.blockSignals(True)
        items = [self.item(row) for row in range(self.count())]
        if shown != [(item.data(_NAME), item.data(_SUMMARY)) for item in items]:
            self.clear()
            for name, line in shown:
                self.addItem(item := QListWidgetItem(Path(name).name))
                item.setData(_NAME, name)
                item.setData(_SUMMARY, line)
        self.setCurrentRow(next((row for row, (name, _) in enumerate(shown) if name == self.name), -1))
        self.blockSignals(False)

    def _picked(self, item: QListWidgetItem | None) -> None:
        if item and item.data(_NAME) != self.name:
            self.choose(item.data(_NAME))
