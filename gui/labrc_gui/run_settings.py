"""What a run is given beside its parameters: its labels and folder, the levels to hold, and how a simulation goes."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PyQt5.QtCore import pyqtSignal
from PyQt5.QtWidgets import QGridLayout, QLabel, QLineEdit, QWidget

from labrc.common import parse_sim_value
from labrc.errors import Refused
from labrc_gui.bench_choice import BenchChoice
from labrc_gui.preferences import Preferences
from labrc_gui.widgets import button, choose_file, combo, tip

PACES = {
    "Full speed": None,
    "1000 × real time": 1000.0,
    "100 × real time": 100.0,
    "10 × real time": 10.0,
    "Real time": 1.0,
    "10 × slower": 0.1,
}
_ANY_WIRING = "First that suits"


def _line(hint: str, about: str) -> QLineEdit:
    line = QLineEdit()
    line.setPlaceholderText(hint)
    line.setToolTip(tip(about))
    return line


class RunSettings(QWidget):
    edited = pyqtSignal()

    def __init__(self, preferences: Preferences, bench: BenchChoice) -> None:
        super().__init__()
        self._preferences, self._bench = preferences, bench
        self.sample = _line("", "The sample's name. It goes into the file's name too.")
        self.note = _line("", "A note to store with the run.")
        self.folder = _line(str(Path.cwd()), "Where run files go.")
        self.seed = _line("A new one", "Seeds the procedure and the simulated noise.")
        self.sim = _line(
            "noise=0.03 fault=open", "Settings of the simulated device, as NAME=VALUE with spaces between."
        )
        self.hold = _line(
            "gate=0.3, e5=-200 mV", "Levels to hold for the whole run, on terminals that it does not use."
        )
        self.set_points = _line("T=80", "Set points of the environment. The run begins once they are stable.")
        self.wiring, self.pace = combo([_ANY_WIRING]), combo(list(PACES))
        self.device = combo([])
        self.device.setToolTip("The device to work on. The others stay at rest.")
        self.pace.setToolTip("Slows a simulation down so that you can watch it. The readings are the same.")
        self._kept = {"sample": self.sample, "note": self.note, "folder": self.folder}
        for key, line in self._kept.items():
            line.setText(preferences.get(key, ""))
        self.pace.setCurrentText(preferences.get("pace", ""))
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 4, 0, 4)
        grid.setVerticalSpacing(4)
        grid.setColumnStretch(1, 3)
        grid.setColumnStretch(4, 2)
        places: list[tuple[str, QWidget, int, int, int]] = [
            ("Sa&mple", self.sample, 0, 0, 2),
            ("Seed", self.seed, 0, 3, 1),
            ("&Note", self.note, 1, 0, 4),
            ("&Folder", self.folder, 2, 0, 1),
            ("&Wiring", self.wiring, 2, 3, 1),
            ("S&imulation", self.sim, 3, 0, 2),
            ("Pac&e", self.pace, 3, 3, 1),
            ("&Hold", self.hold, 4, 0, 2),
            ("Set", self.set_points, 4, 3, 1),
            ("Device", self.device, 5, 0, 2),
        ]
        for text, widget, top, left, width in places:
            grid.addWidget(label := QLabel(text), top, left)
            grid.addWidget(widget, top, left + 1, 1, width)
            label.setBuddy(widget)
            if widget is self.device:
                self._device_label = label
            if widget is self.folder:
                grid.addWidget(button("…", self._browse, about="Choose a folder"), top, 2)
        for line in (*self._kept.values(), self.seed, self.sim, self.hold, self.set_points):
            line.textChanged.connect(self._edited)
        for box in (self.wiring, self.pace, self.device):
            box.currentTextChanged.connect(self._edited)
        bench.changed.connect(self._bench_changed)
        self._offer_devices([])

    def keys(self, *, pymeasure_hosted: bool = False) -> dict[str, Any]:
        """Those of a `RunStep`, or `Refused`. An ordinary PyMeasure procedure takes no bench."""
        labels = {"sample": self.sample.text().strip(), "note": self.note.text(), "out": str(self._preferences.folder)}
        if pymeasure_hosted:
            return labels
        seed = self.seed.text().strip()
        if seed and not seed.isdecimal():
            raise Refused(f"The seed cannot be {seed!r}. Give a whole number, or nothing for a new one.")
        pairs = [pair.partition("=") for pair in self.sim.text().split()] if self.sim.isEnabled() else []
        if not all(name and value for name, _, value in pairs):
            raise Refused("Give settings of the simulated device as NAME=VALUE with spaces between, as in noise=0.03.")
        return {
            **labels,
            **self._bench.settings,
            "seed": int(seed) if seed else None,
            "wiring": self.wiring.currentText() if self.wiring.currentIndex() > 0 else None,
            "sim": {name.replace("-", "_"): parse_sim_value(value) for name, _, value in pairs},
            "pace": PACES[self.pace.currentText()],
        }

    @property
    def held(self) -> dict[str, str]:
        """The fields Hold, Set and Device as parameters of a run, where they are filled in and can be used."""
        lines = {"hold": self.hold, "set": self.set_points}
        texts = {name: line.text().strip() for name, line in lines.items() if line.isEnabled()}
        return {name: text for name, text in (texts | {"bench_device": self.device.currentText()}).items() if text}

    def fill(self, facts: Mapping[str, Any]) -> None:
        """From a run, apart from its seed and its sample, which may no longer be the one that is mounted."""
        from labrc.procedure import value_as_text

        self.hold.setText(value_as_text(facts.get("hold") or {}))
        self.set_points.setText(value_as_text(facts.get("set") or {}))
        self.device.setCurrentText(facts.get("device") or "")
        values = facts.get("sim") or {}
        texts = [
            value if isinstance(value, str) else json.dumps(value, separators=(",", ":")) for value in values.values()
        ]
        self.sim.setText(" ".join(f"{name}={text}" for name, text in zip(values, texts, strict=True)))
        self.wiring.setCurrentIndex(max(self.wiring.findText(facts.get("wiring", "")), 0))

    def _edited(self) -> None:
        texts = {key: line.text().strip() for key, line in self._kept.items()}
        texts["folder"] = texts["folder"] and str(Path(texts["folder"]).expanduser().absolute())
        self._preferences.set(**texts, pace=self.pace.currentText())
        self.edited.emit()

    def _bench_changed(self) -> None:
        wirings = list(self._bench.file.wirings) if self._bench.file else []
        self.wiring.clear()
        self.wiring.addItems([_ANY_WIRING, *wirings])
        self.wiring.setEnabled(len(wirings) > 1)
        quantities = self._bench.file.environment.quantities.values() if self._bench.file else ()
        self.set_points.setEnabled(any(quantity.has_set_point for quantity in quantities))
        self._offer_devices(self._bench.file.devices if self._bench.file else [])
        self.pace.setEnabled(self._bench.kind == "simulated")
        self.sim.setEnabled(self._bench.kind in ("simulated", "emulated"))

    def _offer_devices(self, names: list[str]) -> None:
        self.device.clear()
        self.device.addItems(names if len(names) > 1 else [])
        for widget in (self.device, self._device_label):
            widget.setVisible(len(names) > 1)

    def _browse(self) -> None:
        choose_file(self, "Folder for runs", self._preferences.folder, lambda path: self.folder.setText(str(path)))
