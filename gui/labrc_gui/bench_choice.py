"""Which bench the window is set to, and the box that changes it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from PyQt5.QtCore import QObject, Qt, pyqtSignal
from PyQt5.QtGui import QWheelEvent
from PyQt5.QtWidgets import QCheckBox, QComboBox, QWidget

from labrc import registry
from labrc.bench import BenchFile
from labrc_gui.dispatcher import Entry, Kind
from labrc_gui.preferences import Preferences
from labrc_gui.widgets import choose_file, tip
from labrc_gui.worker import Worker

MOST_RECENT = 8
_NEW = "Set up a new bench…"


class BenchChoice(QObject):
    """The bench that the operator has chosen, and whether to emulate it.

    `file` is None while the bench loads, and also if it cannot be loaded, which `problem` then explains.
    """

    changed = pyqtSignal()
    chosen = pyqtSignal()
    new_wanted = pyqtSignal()

    def __init__(self, preferences: Preferences, worker: Worker, parent: QObject) -> None:
        super().__init__(parent)
        self._preferences, self._worker = preferences, worker
        self.installed = list(registry.entries("benches"))
        self.recent: list[str] = preferences.get("bench_files", [])
        self.name: str = preferences.get("bench", self.installed[0])
        self.emulate: bool = preferences.get("emulate", False)
        self.is_first_start = not preferences.get("bench", "")
        self.file: BenchFile | None = None
        self.problem = ""

    @property
    def kind(self) -> Kind | None:
        if self.file is None:
            return None
        return "simulated" if self.file.simulated else "emulated" if self.emulate else "hardware"

    @property
    def settings(self) -> dict[str, Any]:
        """The keys `bench` and `emulate` for a `RunStep` on this bench."""
        return {"bench": self.name, "emulate": self.emulate and self.kind != "simulated"}

    def choose(self, bench: str | Path) -> None:
        """Make this the chosen bench and load it. Choosing the same bench again reloads its file, as after an edit."""
        self.name = name = str(bench.absolute()) if isinstance(bench, Path) else bench
        if name not in self.installed:
            self.recent = [name, *(other for other in self.recent if other != name)][:MOST_RECENT]
        self._preferences.set(bench=name, bench_files=self.recent)
        self.chosen.emit()
        self.load()

    def load(self) -> None:
        name = self.name
        self._loaded(None)
        self._worker.submit("bench", lambda: BenchFile.load(name), self._loaded, lambda why: self._loaded(None, why))

    def agrees(self, entry: Entry) -> bool:
        """Whether a checked step is for the kind of bench that the banner shows.

        If it is not, the bench file has been edited into another kind of bench, and so it is read again.
        """
        if entry.kind not in ("own", self.kind):
            self.choose(self.name)
            return False
        return True

    def set_emulate(self, emulate: bool) -> None:
        if emulate != self.emulate:
            self.emulate = emulate
            self._preferences.set(emulate=emulate)
            self.changed.emit()

    def _loaded(self, file: BenchFile | None, problem: str = "") -> None:
        self.file, self.problem = file, problem
        self.changed.emit()


class BenchBox(QComboBox):
    """The drop-down list of installed benches and recent bench files, which also offers to make or open one."""

    def __init__(self, choice: BenchChoice) -> None:
        super().__init__()
        self._choice = choice
        self.setAccessibleName("Bench")
        self.setSizeAdjustPolicy(QComboBox.AdjustToMinimumContentsLengthWithIcon)
        self.setMinimumContentsLength(10)
        self.activated.connect(self._picked)
        choice.changed.connect(self._fill)
        self._fill()

    def wheelEvent(self, event: QWheelEvent) -> None:
        """Ignore the mouse wheel, since a stray scroll must not change the bench."""

    def _fill(self) -> None:
        self.clear()
        for name in (*self._choice.installed, *self._choice.recent):
            self.addItem(Path(name).name, name)
            self.setItemData(self.count() - 1, tip(name), Qt.ToolTipRole)
        self.addItems([_NEW, "Open a bench file…"])
        self.setCurrentIndex(self.findData(self._choice.name))

    def _picked(self, index: int) -> None:
        if name := self.itemData(index):
            self._choice.choose(name)
            return
        wants_new = self.itemText(index) == _NEW
        self._fill()
        if wants_new:
            self._choice.new_wanted.emit()
        else:
            open_bench_file(self, self._choice)


class EmulateBox(QCheckBox):
    """The tick box Emulate.

    It can be ticked at any time, so that a hardware bench file is emulated from the moment it is opened.
    """

    def __init__(self, choice: BenchChoice) -> None:
        super().__init__("&Emulate")
        self._choice = choice
        self.setToolTip("Put emulators in place of the instruments of a bench file. No instrument is touched.")
        self.setChecked(choice.emulate)
        self.toggled.connect(choice.set_emulate)
        choice.changed.connect(self._follow)

    def _follow(self) -> None:
        self.setChecked(self._choice.emulate)


def open_bench_file(parent: QWidget, choice: BenchChoice) -> None:
    choose_file(parent, "Open a bench file", "", choice.choose, "Bench files (*.toml)")
