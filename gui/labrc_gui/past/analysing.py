"""The dialog that does what `labrc analyse` does."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PyQt5.QtWidgets import QLineEdit, QWidget

from labrc.commands import ANALYSIS_SETTINGS
from labrc.common import format_count
from labrc.errors import Refused
from labrc.figures import spoken
from labrc.reporting import KINDS, analyse
from labrc_gui.past.task_dialog import TaskDialog
from labrc_gui.widgets import combo, tip
from labrc_gui.worker import Worker

_MEANINGS = {
    "switching": "Switching: SET and RESET voltages and resistances, from I-V loops",
    "endurance": "Endurance: cycles until the two states merge",
    "retention": "Retention: how a state drifts, and when it fails",
    "plasticity": "Plasticity: potentiation and depression by pulses",
    "ppf": "Paired-pulse facilitation",
    "stdp": "Spike-timing-dependent plasticity",
    "transfer": "Transfer curve: threshold, swing and mobility",
    "conduction": "Conduction: which law fits the dependence on temperature",
}


class AnalyseDialog(TaskDialog):
    """The analysis is kept as a run of its own in `folder`."""

    def __init__(self, parent: QWidget, worker: Worker, runs: Sequence[Mapping[str, Any]], folder: Path) -> None:
        super().__init__(parent, worker, f"Analyse {format_count(len(runs), 'run')}", "&Analyse")
        self._paths, self._folder = [run["path"] for run in runs], folder
        self.kind, self.by, self.columns = combo(), QLineEdit(), QLineEdit()
        self.settings: dict[str, QLineEdit] = {}
        for name in KINDS:
            self.kind.addItem(_MEANINGS.get(name, name), name)
        self.kind.setCurrentIndex(max(self.kind.findData(_likeliest(runs)), 0))
        self.by.setPlaceholderText("The sample and the device, or name a fact, parameter or column")
        self.columns.setPlaceholderText("Found by their names, or as in voltage=U1, current=I1")
        for label, widget in (("Analysis", self.kind), ("Devices differ by", self.by), ("Columns", self.columns)):
            self.form.addRow(label, widget)
        self._fixed_rows = self.form.rowCount()
        self.kind.currentIndexChanged.connect(self._offer_settings)
        self.setMinimumWidth(720)
        self.lay_out(self.form, None)
        self._offer_settings()

    def begin(self) -> None:
        kind, by, pairs = self.kind.currentData(), self.by.text().strip() or None, self.columns.text().split(",")
        settings: dict[str, Any] = {name: line.text().strip() or None for name, line in self.settings.items()}

        def task() -> str:
            parts = [pair.partition("=") for pair in pairs if pair.strip()]
            if not all(name.strip() for _, _, name in parts):
                raise Refused("Give the columns as KIND=NAME with commas between them, as in voltage=U1, current=I1.")
            columns = {role.strip(): name.strip() for role, _, name in parts}
            out = f"{self._folder}{os.sep}"
            return str(analyse(kind, self._paths, out=out, by=by, columns=columns, **settings).path)

        self.work(task, lambda path: self.complete(f"The analysis is saved as {path}", [], [path]))

    def _offer_settings(self) -> None:
        while self.form.rowCount() > self._fixed_rows:
            self.form.removeRow(self._fixed_rows)
        self.settings, before = {}, self.columns
        for name in KINDS[self.kind.currentData()].settings:
            about = ANALYSIS_SETTINGS[name.replace("_", "-")][1]
            line = self.settings[name] = QLineEdit()
            line.setPlaceholderText(about.split(": ", 1)[1] if about[0].islower() else about)
            line.setToolTip(tip(line.placeholderText()))
            self.form.addRow(spoken(name).capitalize(), line)
            QWidget.setTabOrder(before, before := line)
        self.remark.say("")


def _likeliest(runs: Sequence[Mapping[str, Any]]) -> str:
    """The analysis of the procedure's name; or conduction, for runs at several temperatures."""
    for name in KINDS:
        if name in runs[0]["procedure"]:
            return name
    means = [each["mean"] for run in runs for each in run["environment"].values() if each["unit"] == "K"]
    return "conduction" if len({round(mean) for mean in means if mean}) > 2 else "switching"
