"""The dialog that does what `labrc analyse` does."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from PyQt5.QtWidgets import QComboBox, QLineEdit, QWidget

from labrc.analysis import NORMALISATIONS, RESET_RULES, SET_RULES
from labrc.commands import ANALYSIS_SETTINGS
from labrc.common import format_count
from labrc.errors import Refused
from labrc.figures import capitalised, spoken
from labrc.reporting import KINDS, analyse
from labrc_gui.past.task_dialog import TaskDialog
from labrc_gui.widgets import MUTED, combo, plain_label, stack
from labrc_gui.worker import Worker

_MOST_NAMED = 12  # runs, under the input for their temperatures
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
# The settings that are chosen from a list, each value with its words. The first is the default.
_CHOICES: dict[str, Mapping[str, str]] = {
    "set_method": {"": "the one that suits the cell", **SET_RULES},
    "reset_method": {"": "the one that suits the cell", **RESET_RULES},
    "resistance_method": {"": "chord: V / I at the read voltage", "slope": "slope: dV / dI within ± the read voltage"},
    "normalisation": {"": NORMALISATIONS["range"], "fitted": NORMALISATIONS["fitted"]},
}


class AnalyseDialog(TaskDialog):
    """The dialog that analyses the selected runs. The analysis is kept as a run of its own in `folder`.

    `runs` are in the order of the list, and so are the temperatures that are typed for them.
    """

    def __init__(self, parent: QWidget, worker: Worker, runs: Sequence[Mapping[str, Any]], folder: Path) -> None:
        super().__init__(parent, worker, f"Analyse {format_count(len(runs), 'run')}", "&Analyse")
        self._runs, self._folder = runs, folder
        self.kind, self.by, self.columns = combo(), QLineEdit(), QLineEdit()
        self.settings: dict[str, QLineEdit | QComboBox] = {}
        for name in KINDS:
            self.kind.addItem(_MEANINGS.get(name, name), name)
        self.kind.setCurrentIndex(max(self.kind.findData(_likeliest_analysis(runs)), 0))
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
        """Start the chosen analysis in the worker, with the settings as they are typed."""
        kind, by, pairs = self.kind.currentData(), self.by.text().strip() or None, self.columns.text().split(",")
        settings: dict[str, Any] = {
            name: (each.currentData() if isinstance(each, QComboBox) else each.text().strip()) or None
            for name, each in self.settings.items()
        }
        # With no temperatures to pair them with, the runs go oldest first, as their cycles followed one another.
        runs = self._runs if settings.get("temperature") else sorted(self._runs, key=lambda run: run["started"])
        paths = [run["path"] for run in runs]

        def task() -> str:
            parts = [pair.partition("=") for pair in pairs if pair.strip()]
            if not all(name.strip() for _, _, name in parts):
                raise Refused("Give the columns as KIND=NAME with commas between them, as in voltage=U1, current=I1.")
            columns = {role.strip(): name.strip() for role, _, name in parts}
            out = f"{self._folder}{os.sep}"
            return str(analyse(kind, paths, out=out, by=by, columns=columns, **settings).path)

        self.work(task, lambda path: self.complete(f"The analysis is saved as {path}", [], [path]))

    def _offer_settings(self) -> None:
        while self.form.rowCount() > self._fixed_rows:
            self.form.removeRow(self._fixed_rows)
        self.settings = {}
        for name in KINDS[self.kind.currentData()].settings:
            self.settings[name] = self._add_choice(name) if name in _CHOICES else self._add_line(name)
            self.settings[name].setAccessibleName(spoken(name))
        for before, after in pairwise([self.columns, *self.settings.values()]):
            QWidget.setTabOrder(before, after)
        self.remark.say("")

    def _add_choice(self, name: str) -> QComboBox:
        box = combo()
        for value, words in _CHOICES[name].items():
            box.addItem(words, value)
        self.form.addRow(capitalised(spoken(name)), box)
        return box

    def _add_line(self, name: str) -> QLineEdit:
        """Add a line of text for a setting.

        While it is empty it shows its default, and under it stands what `labrc analyse --help` says of the setting.
        """
        about, _, default = ANALYSIS_SETTINGS[name.replace("_", "-")][1].partition("  [default: ")
        about = capitalised(about.split(": ", 1)[1] if about[0].islower() else about)
        if names_runs := name == "temperature" and len(self._runs) > 1:
            about += f" In the order of the list: {_named(self._runs)}."
        line = QLineEdit()
        line.setPlaceholderText(default.removesuffix("]"))
        explained = stack(line, plain_label(about, f"{MUTED}; font-size: 11px", wrap=names_runs))
        explained.setSpacing(1)
        self.form.addRow(capitalised(spoken(name)), explained)
        return line


def _named(runs: Sequence[Mapping[str, Any]]) -> str:
    """The names of the runs' files. Of many, those in the middle are left out."""
    names = [Path(run["path"]).stem for run in runs]
    return ", ".join(names if len(names) <= _MOST_NAMED else [*names[: _MOST_NAMED - 1], "…", names[-1]])


def _likeliest_analysis(runs: Sequence[Mapping[str, Any]]) -> str:
    """The analysis to offer first.

    That is the one in the procedure's name, else conduction for runs at several temperatures, else switching.
    """
    for name in KINDS:
        if name in runs[0]["procedure"]:
            return name
    means = [each["mean"] for run in runs for each in run["environment"].values() if each["unit"] == "K"]
    return "conduction" if len({round(mean) for mean in means if mean}) > 2 else "switching"
