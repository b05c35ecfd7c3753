"""The operator's window: the header, the pages, and what passes between them."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import TracebackType

from PyQt5.QtCore import QByteArray, QSize, Qt
from PyQt5.QtGui import QCloseEvent, QKeySequence
from PyQt5.QtWidgets import QMainWindow, QMessageBox, QShortcut, QSplitter, QStackedWidget, QTabBar, QWidget

from labrc import registry
from labrc.batch import RunStep
from labrc.errors import LabrcError, Refused, explain
from labrc.runfile import Run
from labrc_gui.activity import Activity
from labrc_gui.bench_choice import BenchChoice
from labrc_gui.dispatcher import Dispatcher, Entry, kind_of
from labrc_gui.header import PAUSE_KEY, STOP_KEY, Banner, Controls, HeldByHand, Notice, Request
from labrc_gui.pages.bench import BenchPage
from labrc_gui.pages.by_hand import ByHandPage
from labrc_gui.pages.past import PastPage
from labrc_gui.pages.queue import QueuePage
from labrc_gui.pages.setup import SetupPage
from labrc_gui.past.dropping import FileDrops
from labrc_gui.preferences import Preferences
from labrc_gui.runview import RunView
from labrc_gui.widgets import plain_label, row, scrolling, stack
from labrc_gui.worker import Worker

_TITLES = ("&Bench", "&Set up", "&Queue", "Li&ve", "&Past runs", "By hand")
_FIRST_SIZE = QSize(1366, 768)
_FRAME = QSize(20, 50)  # room for the title bar and the borders, whose size is not known until the window is shown
_MESSAGE_MS = 10_000


class Window(QMainWindow):
    """The main window. It builds the header and the pages, and connects them to the dispatcher and to each other."""

    def __init__(self) -> None:
        super().__init__()
        self.preferences = Preferences()
        self.dispatcher = dispatcher = Dispatcher(self.preferences, self)
        self.checker, self.reader = Worker(self), Worker(self)
        self.choice = BenchChoice(self.preferences, self.checker, self)
        self.banner, self.controls = Banner(), Controls(dispatcher, self.stop)
        self.second_banner = Banner()  # for when a run is going on another bench than the chosen one
        self.notice, self.request = Notice(), Request(dispatcher)
        self.setup = SetupPage(dispatcher, self.checker, self.choice)
        self.bench = BenchPage(dispatcher, self.checker, self.choice, self.setup.settings, self.preferences)
        self.by_hand = ByHandPage(dispatcher, self.choice, self.setup.settings)
        self.held_by_hand = HeldByHand(lambda: self.by_hand.steering.instruct(finish=True))
        self.queue, self.past = QueuePage(dispatcher, self.checker), PastPage(dispatcher, self.reader)
        self.live = RunView("live", "Nothing has run yet. Set a run up, and it will show here.")
        self.cursor_text = plain_label()
        self.question: QMessageBox | None = None
        self._leaving = self._leave_once_stopped = False
        self._lay_out()
        self._connect()
        self._restore()

    def present(self) -> None:
        """Show the window. Until the operator has given it a size, it takes the whole of a small screen."""
        if self.size() != _FIRST_SIZE and not self.preferences.get("geometry", ""):
            self.showMaximized()
        else:
            self.show()

    def turn_to(self, page: QWidget) -> None:
        self.tabs.setCurrentIndex(self.pages.indexOf(page))

    def open(self, run: Run) -> None:
        """Follow a run that is going, if the window is free to; else show it among the past ones."""
        if run.status == "running":
            self.dispatcher.follow(run)
        if self.dispatcher.activity and self.dispatcher.activity.path == run.path:
            self.turn_to(self.live)
        else:
            self._show_past(run.path)

    def stop(self) -> None:
        """Stop the present step and hold the queue. Also drop any button press that is still waiting for its check."""
        self.dispatcher.stop()
        if (activity := self.dispatcher.activity) and activity.is_connection and not activity.stopping:
            self.notice.say(
                "Nothing was stopped: this bench was opened with labrc.connect, and obeys only that program. "
                "Interrupt it, or call bench.close() there, to bring the outputs to rest."
            )
        self.setup.cancel()
        self.bench.cancel()

    def say(self, text: str) -> None:
        self.statusBar().showMessage(text, _MESSAGE_MS)

    def report_error(self, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if not isinstance(error, LabrcError | OSError):
            traceback.print_exception(kind, error, trace)
        self.notice.say(explain(error))

    def closeEvent(self, event: QCloseEvent) -> None:
        """Store the window's layout and close it, unless a step is under way.

        A run by hand is stopped first. About any other step, the operator is asked.
        """
        if self.by_hand.steering.is_going and not self._leaving:  # levels set by hand never outlast the window
            event.ignore()
            self._leave_once_stopped = True
            self.stop()
            self.by_hand.steering.let_go()
            return
        if self.dispatcher.current and not self._leaving:
            event.ignore()
            self._ask_before_closing()
            return
        self.preferences.set(
            geometry=self.saveGeometry().data().hex(),
            page=self.tabs.currentIndex(),
            layout={each.objectName(): each.saveState().data().hex() for each in self.findChildren(QSplitter)},
        )
        painters = (self.live.picture.worker, self.past.view.picture.worker)
        for part in (self.dispatcher, self.checker, self.reader, self.past.tasks, *painters, self.preferences):
            part.close()

    def _lay_out(self) -> None:
        self.tabs, self.pages = QTabBar(), QStackedWidget()
        self.tabs.setObjectName("pages")
        self.tabs.setDrawBase(False)
        self.tabs.setUsesScrollButtons(False)
        in_order = (self.bench, self.setup, self.queue, self.live, self.past, self.by_hand)
        for title, page in zip(_TITLES, in_order, strict=True):
            self.tabs.addTab(title)
            self.pages.addWidget(page)
        pages = scrolling((self.pages, 1))  # or on a small screen they would push Stop off its edge
        strips = (self.request, self.notice, self.held_by_hand, self.second_banner)
        body = stack(row(self.tabs, (self.controls, 1)), *strips, (pages, 1))
        body.setContentsMargins(10, 0, 10, 0)
        self.setCentralWidget(centre := QWidget())
        centre.setLayout(stack(self.banner, body))
        self.statusBar().addPermanentWidget(self.cursor_text)

    def _connect(self) -> None:
        dispatcher = self.dispatcher
        self.tabs.currentChanged.connect(self.pages.setCurrentIndex)
        for signal in (self.tabs.currentChanged, self.choice.changed, self.setup.checked, dispatcher.changed):
            signal.connect(self._show_state)
        dispatcher.grown.connect(self._show_live)
        dispatcher.ended.connect(self._ended)
        self.setup.started.connect(self._started)
        FileDrops(self, self._take_files)
        self.choice.new_wanted.connect(lambda: self.turn_to(self.bench))
        self.bench.overview.land.clicked.connect(lambda: self.turn_to(self.by_hand))
        self.bench.overview.measure.clicked.connect(lambda: self.turn_to(self.setup))
        self.queue.opened.connect(self._show_past)
        self.setup.vary_wanted.connect(self.queue.vary)
        self.queue.batch_wanted.connect(self.setup.add_range.click)
        self.queue.started.connect(self._started)
        self.queue.added.connect(lambda: self.turn_to(self.queue))
        for overlay_wanted in (self.queue.overlay_wanted, self.controls.overlay_wanted):
            overlay_wanted.connect(self._overlay)
        self.past.settings_wanted.connect(self._load_settings)
        self.past.resume_wanted.connect(self._resume)
        self.past.follow_wanted.connect(self.open)
        for said in (self.setup.said, self.queue.said, self.past.said, self.past.view.said, self.live.said):
            said.connect(self.say)
        for pointed in (
            self.live.pointed,
            self.past.view.pointed,
            self.setup.preview.pointed,
        ):
            pointed.connect(self.cursor_text.setText)
        keys: dict[str, Callable[[], object]] = {
            STOP_KEY: self.stop,
            PAUSE_KEY: self.controls.pause.click,
            "F9": self.request.done.click,
            "F5": lambda: self.setup.press_run() if self.setup.isVisible() else None,
            "Ctrl+Q": self.close,
            **{f"Ctrl+{n + 1}": partial(self.tabs.setCurrentIndex, n) for n in range(len(_TITLES))},
        }
        for key, action in keys.items():
            shortcut = QShortcut(QKeySequence(key), self, action)
            shortcut.setAutoRepeat(False)
            shortcut.setContext(Qt.ApplicationShortcut)

    def _restore(self) -> None:
        self.resize((self.screen().availableSize() - _FRAME).boundedTo(_FIRST_SIZE))
        self.restoreGeometry(QByteArray.fromHex(self.preferences.get("geometry", "").encode()))
        for splitter in self.findChildren(QSplitter):
            state = self.preferences.get("layout", {}).get(splitter.objectName(), "")
            splitter.restoreState(QByteArray.fromHex(state.encode()))
        self.choice.load()
        self.dispatcher.restore()
        self.tabs.setCurrentIndex(self.preferences.get("page", 0))
        if self.dispatcher.current:
            self.turn_to(self.live)

    def _show_state(self) -> None:
        """Bring the banners, the window's title and the queue's tab up to date.

        The banner names the bench of the run that is going or about to go, and only otherwise the chosen bench.
        """
        dispatcher = self.dispatcher
        coming = [dispatcher.current, *(dispatcher.pending if dispatcher.going else ())]
        entry = next((entry for entry in coming if entry and isinstance(entry.step, RunStep)), None)
        page = self.pages.currentWidget()
        chosen = (self.choice.kind, self.choice.file.name if self.choice.file else "")
        if self.setup.pymeasure_hosted and page is self.setup:
            chosen = ("own", "")
        going = (entry.kind, entry.bench) if entry else chosen
        self.banner.show_bench(*going)
        self.second_banner.show_bench(*chosen, "This page is set up for")
        self.second_banner.setVisible(chosen != going and page in (self.setup, self.bench))
        self.held_by_hand.setVisible(self.by_hand.steering.is_going and page in (self.setup, self.queue))
        self.setWindowTitle(f"labrc: {self.banner.bench.text()} ({self.banner.word.text()})")
        self.tabs.setTabText(2, _TITLES[2] + (f" ({len(dispatcher.pending)})" if dispatcher.pending else ""))

    def _show_live(self) -> None:
        run = self.dispatcher.run
        self.live.show_runs({"": run} if run else {}, "Starting…" if self.dispatcher.activity else "")

    def _show_past(self, path: Path) -> None:
        self.turn_to(self.past)
        self.past.open(path)

    def _take_files(self, paths: list[Path]) -> None:
        self.turn_to(self.past)
        self.past.take_files(paths)

    def _started(self) -> None:
        self.notice.hide()
        self.statusBar().clearMessage()
        self.turn_to(self.queue if self.dispatcher.current and self.dispatcher.current.is_batch else self.live)

    def _overlay(self, paths: list[Path]) -> None:
        self.turn_to(self.past)
        self.past.overlay(paths)

    def _ended(self, entry: Entry, _activity: Activity | None) -> None:
        self._show_live()
        if entry.status not in ("finished", "aborted"):
            held = " The queue is waiting for you." if self.dispatcher.pending and not self.dispatcher.going else ""
            self.notice.say(f"{entry.title} {entry.status}. {entry.cause}{held}")
        if self._leave_once_stopped and entry.status in ("finished", "aborted"):
            self.close()
        self._leave_once_stopped = False

    def _procedure_of(self, run: Run) -> str:
        """The name or the file of the procedure that made a run.

        A file that the operator has not opened is refused, so that a run file never makes the window execute one.
        """
        origin = run.facts.get("origin") or {}
        if origin.get("installed") in registry.entries("procedures"):
            return str(origin["installed"])
        for name in self.setup.procedures.files:
            if str(Path(name).resolve()) == origin.get("file"):
                return name
        raise Refused(f"This run was made by {origin.get('file')}. Open that file on the page Set up, and try again.")

    def _load_settings(self, run: Run) -> None:
        try:
            self.setup.load_settings(run, self._procedure_of(run))
        except Refused as refusal:
            self.past.remark.say(str(refusal))
        else:
            self.turn_to(self.setup)

    def _resume(self, run: Run, insist: bool) -> None:
        """Resume a past run.

        Hardware is reached only through the bench that is chosen, never through the one that the file names.
        """
        words, kind = ["resume", str(run.path), *["--insist"] * insist], kind_of(run)
        try:
            if (procedure := self._procedure_of(run)) in self.setup.procedures.files:
                words += ["--procedure", procedure]
            if kind == "hardware" and self.choice.kind != "hardware":
                raise Refused(f"This run was on hardware. Choose its bench file first: {run.facts.get('bench_path')}")
        except Refused as refusal:
            self.past.remark.say(str(refusal))
            return
        words += ["--bench", self.choice.name] if kind == "hardware" else []
        step = RunStep(run=procedure, sample=run.facts.get("sample", ""), out=str(run.path.parent))
        self.dispatcher.start(Entry(step, kind, run.facts.get("bench", "")), words)
        self._started()

    def _ask_before_closing(self) -> None:
        """Ask whether to leave the run going or to stop it. The dialog is not modal, so that Stop stays in reach."""
        if self.question:
            self.question.raise_()
            return
        self.question = box = QMessageBox(QMessageBox.Warning, "Close labrc?", "A run is under way.", parent=self)
        queue = " The queue does not go on without the window." if self.dispatcher.pending else ""
        box.setInformativeText(f"It can go on by itself, and the window will find it again when you open it.{queue}")
        leave = box.addButton("&Leave it running", QMessageBox.AcceptRole)
        stop = box.addButton("&Stop it and close", QMessageBox.DestructiveRole)
        box.setDefaultButton(box.addButton(QMessageBox.Cancel))

        def answered() -> None:
            self.question, self._leaving = None, box.clickedButton() is leave
            self._leave_once_stopped = box.clickedButton() is stop
            box.deleteLater()
            if self._leave_once_stopped:
                self.stop()
            if self._leaving or (self._leave_once_stopped and not self.dispatcher.current):
                self.close()

        box.finished.connect(answered)
        box.setModal(False)
        box.show()
