"""Past runs: the runs under a folder, alone or overlaid, to look at, export, set up again or resume."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from PyQt5.QtCore import QTimer, pyqtSignal
from PyQt5.QtGui import QHideEvent, QShowEvent
from PyQt5.QtWidgets import QCheckBox, QLineEdit, QMenu, QPushButton, QWidget

from labrc.common import format_count
from labrc.errors import Refused
from labrc.figures import named_runs, plots_of, sources_for, title_of
from labrc.runfile import Run, RunListing, Search, list_runs, open_run, unused_path
from labrc_gui.dispatcher import Dispatcher, kind_of
from labrc_gui.plots.panel import plain_label
from labrc_gui.runview import RunView
from labrc_gui.widgets import (
    MUTED,
    Listing,
    Remark,
    button,
    card,
    choose_file,
    combo,
    row,
    split,
    squeezable,
    stack,
    tip,
)
from labrc_gui.worker import Worker

MOST_OVERLAID = 20
_READING_SECONDS = 0.5  # for which new files are read between two updates of the list
_CSV = ("Tables (*.csv)", "csv")
_ANY_SAMPLE = "All samples"
_COLUMNS = {"Started": 130, "Procedure": 110, "Sample": 70, "State": 82, "Bench": 160, "Note": 150, "File": 300}


def _cells(run: Mapping[str, Any], folder: Path) -> tuple[str, ...]:
    """A run's line in the list, from its entry in the index."""
    kind = "emulated" if run["emulated"] else "simulated"
    where = f"{kind}: {run['bench']}" if run["simulated"] else run["bench"]  # the kind first, as it may be cut off
    name = run["path"].removeprefix(str(folder)).lstrip("/\\")
    started, note = run["started"][:16].replace("T", " "), " ".join(run["note"].split())
    return started, run["procedure"], run["sample"], run["status"], where, note, name


def _search_for(typed: str) -> Search:
    """A word with <, > or = in it is a comparison, and any other has to occur in the run's labels."""
    words = re.sub(r"\s*([<>=!]+)\s*", r"\1", typed).split()
    where = [word for word in words if re.search("[<>=]", word)]
    return Search(where=where, text=" ".join(word for word in words if word not in where))


def left_out(runs: list[Run]) -> list[Run]:
    """Those that have nothing to add to the plots of the first."""
    return [run for run in runs[1:] if not any(sources_for(plot, {"": run}) for plot in plots_of(runs[0]))]


class PastPage(QWidget):
    said = pyqtSignal(str)
    settings_wanted = pyqtSignal(Run)
    resume_wanted = pyqtSignal(Run, bool)  # and whether the operator insists
    follow_wanted = pyqtSignal(Run)

    def __init__(self, dispatcher: Dispatcher, worker: Worker) -> None:
        super().__init__()
        self._dispatcher, self._worker = dispatcher, worker
        self._folder: Path | None = None  # None follows the folder that runs go to
        self._lines: dict[Path, dict[str, Any]] = {}
        self._wanted: list[Path] = []
        self._filling = False
        self.place, self.remark = squeezable(plain_label("", MUTED)), Remark()
        self.caption = squeezable(plain_label("", "font-weight: 600; padding-left: 4px"))
        self.sample, self.search = combo([_ANY_SAMPLE]), QLineEdit()
        self.sample.setAccessibleName("Sample")
        self.search.setPlaceholderText("Search: words, or T<100")
        self.list = Listing(_COLUMNS, self._cells)
        self.list.setAccessibleName("Runs")
        self.view = RunView("past", "Select a run, or several to overlay them.")
        browse = button("&Folder…", lambda: choose_file(self, "Folder of runs", self.folder, self.browse))
        self.settings = button("Load s&ettings", lambda: self.settings_wanted.emit(self._first))
        self.resume = button("&Resume", self._resume)
        self.insist = QCheckBox("I&nsist")
        self.insist.setToolTip("Resume even if the device has changed since the break")
        self.csv, self._tables = QPushButton("&CSV"), QMenu(self)
        self.csv.setMenu(self._tables)
        runs = card(row((self.place, 1), browse), row((self.sample, 1), (self.search, 1)), (self.list, 1))
        shown = QWidget()
        actions = row(self.settings, self.resume, self.insist, None, self.csv)
        shown.setLayout(stack(self.caption, self.remark, (self.view, 1), actions))
        self.setLayout(stack(split("past", (runs, 520), (shown, 820))))
        self._following = QTimer(self)
        self._following.timeout.connect(self._refresh)
        self.list.selectionModel().selectionChanged.connect(self._selected)
        self.sample.activated.connect(self._fill)
        self.search.textChanged.connect(self._fill)
        dispatcher.ended.connect(self._rescan)
        dispatcher.changed.connect(self._enable)
        self._enable()

    @property
    def folder(self) -> Path:
        return self._folder or self._dispatcher.preferences.folder

    def browse(self, folder: Path) -> None:
        self._folder = folder
        self._rescan()

    def open(self, path: Path) -> None:
        self.overlay([path])

    def overlay(self, paths: Sequence[Path]) -> None:
        self._wanted = [path.absolute() for path in paths]
        self.sample.setCurrentIndex(0)
        self.search.clear()
        self.browse(Path(os.path.commonpath([path.parent for path in self._wanted])))

    def showEvent(self, _event: QShowEvent) -> None:
        self._following.start(500)
        self._rescan()

    def hideEvent(self, _event: QHideEvent) -> None:
        self._following.stop()

    def save_table(self, table: str, path: Path) -> None:
        from labrc.files import write_csv

        source = self._first.path
        self._worker.submit(
            f"export {path}",
            lambda: write_csv(path, Run(source, repair=False, follow=False).table(table)),
            lambda _: self.said.emit(f"Table saved as {path}"),
            self.remark.say,
        )

    @property
    def _first(self) -> Run:
        return next(iter(self.view.runs.values()))

    def _name(self, table: str = "") -> Path:
        return self._first.path.with_name(self._first.path.stem + (table and f"_{table.replace('/', '-')}"))

    def _rescan(self) -> None:
        def listed(listing: RunListing) -> None:
            self._lines = {Path(run["path"]): run for run in listing.runs}
            self._fill()
            if listing.unread:
                self._rescan()

        if self.isVisible():
            folder = self.folder.absolute()
            self._worker.submit(
                "scan",
                lambda: list_runs(folder, seconds=_READING_SECONDS) if folder.is_dir() else RunListing(),
                listed,
                self.remark.say,
            )

    def _fill(self) -> None:
        samples = [_ANY_SAMPLE, *sorted({run["sample"] for run in self._lines.values()} - {""})]
        sample = self.sample.currentText() if self.sample.currentIndex() > 0 else None
        if samples != [self.sample.itemText(index) for index in range(self.sample.count())]:
            self.sample.clear()
            self.sample.addItems(samples)
            self.sample.setCurrentText(sample or _ANY_SAMPLE)
        runs = [run for run in self._lines.values() if self.sample.currentIndex() < 1 or run["sample"] == sample]
        try:
            runs, trouble = _search_for(self.search.text()).among(runs), ""
        except Refused as refusal:  # it may be only half typed
            runs, trouble = [], str(refusal)
        self._filling = True
        self.list.fill([Path(run["path"]) for run in reversed(runs)])
        if self._wanted and all(path in self._lines for path in self._wanted):
            self.list.choose(self._wanted)
            self._wanted = []
        self._filling = False
        self.place.setText(trouble or f"{format_count(len(runs), 'run')} in {self.folder.name or self.folder}")
        self.place.setToolTip(tip(trouble or str(self.folder)))
        self._selected()

    def _cells(self, path: Path) -> Sequence[str]:
        return _cells(self._lines[path], self.folder.absolute()) if path in self._lines else [""] * len(_COLUMNS)

    def _selected(self) -> None:
        paths, known = self.list.chosen[:MOST_OVERLAID], {run.path: run for run in self.view.runs.values()}
        if self._filling or set(paths) == set(known):
            return
        self._worker.submit(
            "open",
            lambda: [known.get(path) or open_run(path, repair=False) for path in paths],
            self._show,
            self.remark.say,
        )

    def _show(self, runs: list[Run]) -> None:
        remarks = [f"Only the first {MOST_OVERLAID} runs are drawn."] * (len(self.list.chosen) > MOST_OVERLAID)
        if others := ", ".join(dict.fromkeys(run.procedure for run in left_out(runs))):
            remarks.append(f"Not drawn: {others}. An overlay has the plots of its first run, {runs[0].procedure}.")
        self.remark.say(" ".join(remarks))
        self.view.show_runs(named_runs(runs))
        self.insist.setChecked(False)
        self._tables.clear()
        for table in runs[0].tables if runs else ():
            self._tables.addAction(table.replace("&", "&&"), lambda table=table: self._ask_for_table(table))
        self._enable()

    def _ask_for_table(self, table: str) -> None:
        start = unused_path(Path(f"{self._name(table)}.csv"))
        choose_file(self, "Save", start, lambda path: self.save_table(table, path), *_CSV, replace=False)

    def _refresh(self) -> None:
        try:
            changed = [run for run in self.view.runs.values() if run.refresh()]
        except Refused:  # its folder has just been moved or deleted, and its writer has yet to notice
            return
        if changed:
            self.view.redraw()
            self._enable()
            if self._first.status != "running":
                self._rescan()

    def _resume(self) -> None:
        if self._first.status == "running":
            self.follow_wanted.emit(self._first)
        else:
            self.resume_wanted.emit(self._first, self.insist.isChecked())

    def _enable(self) -> None:
        run = self._first if len(self.view.runs) == 1 else None
        self.caption.setText("  ·  ".join(dict.fromkeys(map(title_of, self.view.runs.values()))))
        self.csv.setEnabled(run is not None)
        self.settings.setEnabled(bool(run and run.facts.get("origin")))
        going, real = bool(run and run.status == "running"), bool(run and not run.simulated)
        cut = bool(run and run.status != "finished" and run.facts.get("bench_file") and run.facts.get("origin"))
        self.resume.setText("Fo&llow" if going else "&Resume" + " on hardware" * (real and cut))
        self.insist.setVisible(bool(run and cut and not going and kind_of(run) != "simulated"))
        self.resume.setEnabled((going or cut) and not self._dispatcher.current)
