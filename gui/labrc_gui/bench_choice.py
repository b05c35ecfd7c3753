"""Which bench the window is set to, and the box that changes it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from PyQt5.QtCore import QObject, Qt, pyqtSignal
from PyQt5.QtGui import QWheelEvent
from PyQt5.QtWidgets import QComboBox

from labrc import registry
from labrc.bench import BenchFile
from labrc_gui.dispatcher import Entry, Kind
from labrc_gui.preferences import Preferences
from labrc_gui.widgets import choose_file, tip
from labrc_gui.worker import Worker

MOST_RECENT = 8


class BenchChoice(QObject):
    """`file` is None while the bench loads, and if it cannot, which `problem` then explains."""

    changed = pyqtSignal()

    def __init__(self, preferences: Preferences, worker: Worker, parent: QObject) -> None:
        super().__init__(parent)
        self._preferences, self._worker = preferences, worker
        self.installed = list(registry.entries("benches"))
        self.recent: list[str] = preferences.get("bench_files", [])
        self.name: str = preferences.get("bench", self.installed[0])
        self.emulate: bool = preferences.get("emulate", False)
        self.file: BenchFile | None = None
        self.problem = ""

    @property
    def kind(self) -> Kind | None:
        if self.file is None:
            return None
        return "simulated" if self.file.simulated else "emulated" if self.emulate else "hardware"

    @property
    def settings(self) -> dict[str, Any]:
        """Its keys of a `RunStep`."""
        return {"bench": self.name, "emulate": self.emulate and self.kind != "simulated"}

    def choose(self, bench: str | Path) -> None:
        """Also for the same bench again, once its file has been edited."""
        self.name = name = str(bench.absolute()) if isinstance(bench, Path) else bench
        if name not in self.installed:
            self.recent = [name, *(other for other in self.recent if other != name)][:MOST_RECENT]
        self._preferences.set(bench=name, bench_files=self.recent)
        self._loaded(None)
        self._worker.submit("bench", lambda: BenchFile.load(name), self._loaded, lambda why: self._loaded(None, why))

    def agrees(self, entry: Entry) -> bool:
        """False if the file has been edited into another kind of bench than the banner shows. It is then read again."""
        if entry.kind not in ("own", self.kind):
            self.choose(self.name)
            return False
        return True

    def set_emulate(self, emulate: bool) -> None:
        self.emulate = emulate
        self._preferences.set(emulate=emulate)
        self.changed.emit()

    def _loaded(self, file: BenchFile | None, problem: str = "") -> None:
        self.file, self.problem = file, problem
        self.changed.emit()


class BenchBox(QComboBox):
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
        """A stray scroll must not change the bench."""

    def _fill(self) -> None:
        self.clear()
        for name in (*self._choice.installed, *self._choice.recent):
            self.addItem(Path(name).name, name)
            self.setItemData(self.count() - 1, tip(name), Qt.ToolTipRole)
        self.addItem("Open a bench file…")
        self.setCurrentIndex(self.findData(self._choice.name))

    def _picked(self, index: int) -> None:
        if name := self.itemData(index):
            self._choice.choose(name)
        else:
            self._fill()
            choose_file(self, "Open a bench file", "", self._choice.choose, "Bench files (*.toml)")
