"""Past runs: the runs in a tree of folders, to search, overlay, analyse, export, set up again or resume."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from PyQt5.QtCore import QTimer, pyqtSignal
from PyQt5.QtGui import QHideEvent, QShowEvent
from PyQt5.QtWidgets import QCheckBox, QPushButton, QWidget

from labrc.common import format_count
from labrc.errors import Refused
from labrc.figures import heading_of, named_runs, plots_of, sources_for
from labrc.runfile import EARLIER_SUMMARIES, Run, RunListing, list_runs, open_run, warnings_of
from labrc_gui.dispatcher import Dispatcher, kind_of
from labrc_gui.past.filters import Filters, Found
from labrc_gui.past.run_list import RunList
from labrc_gui.runview import RunView
from labrc_gui.widgets import MUTED, Remark, button, card, choose_file, plain_label, row, split, squeezable, stack, tip
from labrc_gui.worker import Worker

if TYPE_CHECKING:
    from labrc_gui.past.task_dialog import TaskDialog

MOST_OVERLAID = 20
_READING_SECONDS = 0.5  # for which new files are read between two updates of the list
_DATA_FILES = "Data (*.csv *.tsv *.txt *.dat *.xls* *.ods *.mat *.npz *.npy *.lvm *.tdms);;All files (*)"


def left_out(runs: list[Run]) -> list[Run]:
    """The runs that have nothing to add to the plots of the first run, and so are missing from an overlay."""
    plots = plots_of(runs[0]) if runs else []
    return [run for run in runs[1:] if not any("it" in sources_for(plot, {"": runs[0], "it": run}) for plot in plots)]


def _is_superseded(run: Mapping[str, Any]) -> bool:
    """Whether a run is a batch's earlier summary.

    A batch that goes on after a break writes a new summary, and sets the old one aside.
    """
    return run["procedure"] == "sweep" and Path(run["path"]).parent.name == EARLIER_SUMMARIES


class PastPage(QWidget):
    """The page Past runs: a list of the runs under a folder, and a view of the selected ones.

    `worker` reads runs. Analyses, exports and imports may take long, so they have their own worker, `tasks`.
    """

    said = pyqtSignal(str)
    settings_wanted = pyqtSignal(Run)
    resume_wanted = pyqtSignal(Run, bool)  # the run, and whether the operator insists
    follow_wanted = pyqtSignal(Run)

    def __init__(self, dispatcher: Dispatcher, worker: Worker) -> None:
        super().__init__()
        self._dispatcher, self._worker, self.tasks = dispatcher, worker, Worker(self)
        self._folder: Path | None = None  # None follows the folder that runs go to
        self._listing = RunListing()
        self._wanted: set[str] = set()  # the paths of runs to select as soon as they are listed
        self._task_remarks: list[str] = []  # remarks of an analysis or import, to be shown with those runs
        self.dialog: TaskDialog | None = None
        self.place, self.remark = squeezable(plain_label("", MUTED)), Remark()
        self.caption = squeezable(plain_label("", "font-weight: 600; padding-left: 4px"))
        self.filters, self.list = Filters(), RunList(dispatcher.preferences)
        self.view = RunView("past", "Select a run, or several to overlay them. Drop a data file here to import it.")
        self._lay_out()
        self._following = QTimer(self)
        self._following.timeout.connect(self._refresh)
        self.list.picked.connect(self._picked)
        self.filters.changed.connect(self._search)
        dispatcher.ended.connect(self._rescan)
        dispatcher.changed.connect(self._enable)
        self._enable()

    @property
    def folder(self) -> Path:
        return (self._folder or self._dispatcher.preferences.folder).absolute()

    def browse(self, folder: Path) -> None:
        self._folder = folder
        self._rescan()

    def open(self, path: Path) -> None:
        self.overlay([path])

    def overlay(self, paths: Sequence[Path]) -> None:
        """Select exactly these runs. The folder changes only if they lie outside it."""
        whole = [path.absolute() for path in paths]
        if not whole:
            return
        self._wanted = set(map(str, whole))
        if not all(path.is_relative_to(self.folder) for path in whole):
            shared = (folder for folder in whole[0].parents if all(path.is_relative_to(folder) for path in whole))
            self._folder = next(shared, whole[0].parent)
        self.filters.clear()
        self._open(whole)  # at once, since a large tree may take a while to list
        self._rescan()

    def take_files(self, paths: Sequence[Path]) -> None:
        """Handle dropped files: runs are shown, a folder is listed, and any other file is offered for import."""
        runs = [path for path in paths if path.suffix.lower() in (".h5", ".hdf5")]
        folders = [path for path in paths if path.is_dir()]
        if folders:
            self.browse(folders[0])
        self.overlay(runs)
        if files := [path for path in paths if path not in runs and path not in folders]:
            folder = self.folder / "imported"
            self._open_dialog("importing", lambda module: module.ImportDialog(self, self.tasks, files, folder))

    def showEvent(self, _event: QShowEvent) -> None:
        self._following.start(500)
        self._rescan()

    def hideEvent(self, _event: QHideEvent) -> None:
        self._following.stop()

    def _lay_out(self) -> None:
        browse = button("&Folder…", lambda: choose_file(self, "Folder of runs", self.folder, self.browse))
        up = button("Up", lambda: self.browse(self.folder.parent), about="Search the folder above this one")
        self.columns, self.wide = QPushButton("&Columns"), QCheckBox("Wide list")
        self.columns.setMenu(self.list.menu)
        self.import_file = button("I&mport…", self._ask_for_import, about="Make a run of another program's file")
        self.analyse = button("&Analyse…", self._analyse, about="Figures of merit of the selected runs")
        self.export = button("Export…", self._export, about="Write the selected runs as CSV, .xlsx or .mat")
        self.settings = button("Load s&ettings", lambda: self.settings_wanted.emit(self._first))
        self.resume = button("&Resume", self._resume)
        self.insist = QCheckBox("I&nsist")
        self.insist.setToolTip("Resume even if the device has changed since the break")
        actions = row(self.analyse, self.export, self.import_file, None, self.wide)
        runs = card(row((self.place, 1), up, browse, self.columns), self.filters, (self.list, 1), actions)
        shown = QWidget()
        shown.setLayout(stack(self.caption, (self.view, 1), row(self.settings, self.resume, self.insist, None)))
        self.wide.toggled.connect(shown.setHidden)
        self.setLayout(stack(self.remark, (split("past", (runs, 620), (shown, 720)), 1)))

    @property
    def _first(self) -> Run:
        return next(iter(self.view.runs.values()))

    def _open_dialog(self, module: str, build: Callable[[ModuleType], TaskDialog]) -> None:
        """Import a module of `labrc_gui.past`, and show the dialog that `build` makes from it.

        A dialog's libraries are slow to load, so that is done only now, and away from the thread that answers Stop.
        """

        def show(loaded: ModuleType) -> None:
            self.dialog = build(loaded)
            self.dialog.completed.connect(self._completed)
            self.dialog.show()

        self._worker.submit("dialog", lambda: import_module(f"labrc_gui.past.{module}"), show, self.remark.say)

    def _ask_for_import(self) -> None:
        choose_file(self, "Import a file", self.folder, lambda path: self.take_files([path]), _DATA_FILES)

    def _analyse(self) -> None:
        if runs := self.list.chosen:
            folder = self.folder / "analyses"
            self._open_dialog("analysing", lambda module: module.AnalyseDialog(self, self.tasks, runs, folder))

    def _export(self) -> None:
        if paths := [Path(run["path"]) for run in self.list.chosen]:
            tables = self._first.tables
            self._open_dialog("exporting", lambda module: module.ExportDialog(self, self.tasks, paths, tables))

    def _completed(self, sentence: str, remarks: list[str], runs: list[str]) -> None:
        self.said.emit(sentence)
        self.remark.say(" ".join(remarks))
        if runs:
            self._task_remarks = remarks
            self.wide.setChecked(False)
            self.overlay([Path(path) for path in runs])

    def _rescan(self) -> None:
        def listed(listing: RunListing) -> None:
            self._listing = replace(listing, runs=[run for run in listing.runs if not _is_superseded(run)])
            self.filters.offer(listing.runs)
            self._search()
            if listing.unread:
                self._rescan()

        if self.isVisible():
            folder = self.folder
            self._worker.submit(
                "scan",
                lambda: list_runs(folder, seconds=_READING_SECONDS) if folder.is_dir() else RunListing(),
                listed,
                self.remark.say,
            )

    def _search(self) -> None:
        query, runs = self.filters.query, self._listing.runs
        self._worker.submit("search", lambda: query.among(runs), self._fill, self.remark.say)

    def _fill(self, found: Found) -> None:
        listing, folder, (runs, asked, trouble) = self._listing, self.folder, found
        self.list.fill(runs, str(folder), asked)
        if self._wanted:
            self.list.choose(self._wanted)
            if len(self.list.chosen) == len(self._wanted):
                self._wanted = set()
        else:
            self._open_chosen()
        count = f"{len(runs):,} of " * (len(runs) < len(listing.runs)) + format_count(len(listing.runs), "run")
        more = f", reading {listing.unread:,} more…" if listing.unread else ""
        more += f"; {format_count(len(listing.skipped), 'file')} unreadable" if listing.skipped else ""
        self.place.setText(f"{count} under {folder.name or folder}{more}")
        self.place.setToolTip(tip("\n".join([str(folder), *warnings_of(listing)])))
        self.filters.trouble.say(trouble)
        self._enable()

    def _picked(self) -> None:
        self._wanted, self._task_remarks = set(), []
        self._open_chosen()

    def _open_chosen(self) -> None:
        self._open([Path(run["path"]) for run in self.list.chosen[: MOST_OVERLAID + 1]])

    def _open(self, paths: list[Path]) -> None:
        is_cut, paths = len(paths) > MOST_OVERLAID, paths[:MOST_OVERLAID]
        known = {run.path: run for run in self.view.runs.values()}
        if set(paths) == set(known) and not is_cut:
            self._worker.cancel("open")
            return
        self._worker.submit(
            "open",
            lambda: [known.get(path) or open_run(path, repair=False) for path in paths],
            lambda runs: self._show(runs, is_cut),
            self.remark.say,
        )

    def _show(self, runs: list[Run], is_cut: bool) -> None:
        remarks = self._task_remarks + [f"Only the first {MOST_OVERLAID} runs are drawn."] * is_cut
        if others := ", ".join(dict.fromkeys(run.procedure for run in left_out(runs))):
            remarks.append(f"Not drawn: {others}. An overlay has the plots of its first run, {runs[0].procedure}.")
        self.remark.say(" ".join(remarks))
        self.view.show_runs(named_runs(runs))
        self.insist.setChecked(False)
        self._enable()

    def _refresh(self) -> None:
        states = [run.state for run in self.view.runs.values()]
        try:
            changed = [run for run in self.view.runs.values() if run.refresh()]
        except Refused:  # its folder has just been moved or deleted, and its writer has yet to notice
            return
        if changed:
            self.view.redraw()
            self._enable()
            if states != [run.state for run in self.view.runs.values()]:
                self._rescan()

    def _resume(self) -> None:
        if self._first.status == "running":
            self.follow_wanted.emit(self._first)
        else:
            self.resume_wanted.emit(self._first, self.insist.isChecked())

    def _enable(self) -> None:
        run = self._first if len(self.view.runs) == 1 else None
        runs = list(self.view.runs.values())
        heading, count = heading_of(runs)[0] if runs else "", f"{len(runs)} runs"
        self.caption.setText(f"{count}: {heading}" if len(runs) > 1 and count not in heading else heading)
        for action in (self.analyse, self.export):
            action.setEnabled(bool(self.view.runs) and self.list.selectionModel().hasSelection())
        can_repeat = bool(run and run.facts.get("origin") and run.procedure != "ByHand")
        self.settings.setEnabled(can_repeat)
        going, real = bool(run and run.status == "running"), bool(run and not run.simulated)
        cut = bool(run and run.status != "finished" and run.facts.get("bench_file") and can_repeat)
        self.resume.setText("Fo&llow" if going else "&Resume" + " on hardware" * (real and cut))
        self.insist.setVisible(bool(run and cut and not going and kind_of(run) != "simulated"))
        self.resume.setEnabled((going or cut) and not self._dispatcher.current)
