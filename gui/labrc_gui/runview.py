"""Runs on show, going or over: their plots, their numbers, the raw shot, the log and the results."""

from __future__ import annotations

import time
from collections.abc import Mapping

from PyQt5.QtCore import Qt, QTimer, pyqtSignal
from PyQt5.QtGui import QFontDatabase, QShowEvent
from PyQt5.QtWidgets import QPlainTextEdit, QSpinBox, QTabWidget, QTextBrowser, QWidget

from labrc.runfile import Run
from labrc_gui import theme
from labrc_gui.plots.any_columns import AnyColumns
from labrc_gui.plots.board import Board
from labrc_gui.plots.numbers import Numbers
from labrc_gui.plots.picture import PictureButtons
from labrc_gui.plots.shots import ShotBoard, recorded_traces
from labrc_gui.run_summary import describe, verdict_of
from labrc_gui.widgets import Remark, card, plain_label, row, split, stack

_SUMMARY_SECONDS = 0.25  # between two layouts of a running run's figures, which nobody reads faster
MOST_LOG_LINES = 5000


class RunView(QWidget):
    """The tabs that show one or several runs. It draws only what can be seen.

    With several runs, the plots are overlaid, and the raw shot and the log are those of the first run.
    """

    pointed = pyqtSignal(str)
    said = pyqtSignal(str)

    def __init__(self, name: str, empty: str) -> None:
        super().__init__()
        self.runs: Mapping[str, Run] = {}
        self.board, self.shot = Board(empty, interactive=True), ShotBoard("No shot has been played.")
        self.number = QSpinBox()
        self.number.setAccessibleName("Shot")
        self.number.setRange(-1, -1)
        self.number.setSpecialValueText("latest shot")
        self.number.setPrefix("shot ")
        self.number.setWrapping(True)
        raw = QWidget()
        raw.setLayout(stack((self.shot, 1), row(None, self.number)))
        self.log = QPlainTextEdit()
        self.log.setReadOnly(True)
        self.log.setMaximumBlockCount(MOST_LOG_LINES)
        self.log.setFont(QFontDatabase.systemFont(QFontDatabase.FixedFont))
        self.log.setPlaceholderText("Nothing has been logged.")
        self.summary = QTextBrowser()
        self.summary.setOpenLinks(False)
        self.summary.setHorizontalScrollBarPolicy(Qt.ScrollBarAlwaysOff)
        self.columns, self.numbers = AnyColumns(), Numbers()
        self.verdict, self.remark = plain_label(wrap=True), Remark()
        self.verdict.setMinimumWidth(1)
        self.verdict.hide()
        self.picture = PictureButtons(self._on_show)
        self.tabs = QTabWidget()
        self.tabs.setCornerWidget(self.picture)
        self.tabs.addTab(self.board, "Pl&ots")
        self.tabs.addTab(self.columns, "Any &x, y")
        self.tabs.addTab(self.numbers, "&Table")
        self.tabs.addTab(raw, "Ra&w shot")
        self.tabs.addTab(self.log, "Lo&g")
        shown = card(self.verdict, self.remark, (self.tabs, 1))
        if name == "live":
            self.setLayout(stack(split(name, (shown, 1060), (card(self.summary), 280))))
        else:  # a list stands beside it
            self.tabs.insertTab(1, self.summary, "Res&ults")
            self.setLayout(stack(shown))
        self._logged, self._written, self._empty = 0, "", empty
        self._summarised: tuple[float, object] = (0.0, None)  # when, and which runs in which states
        self._summary_due = QTimer(self)
        self._summary_due.setSingleShot(True)
        self._summary_due.timeout.connect(self._summarise)
        self.numbers.said.connect(self.said)
        self.picture.said.connect(self.said)
        self.picture.refused.connect(self.remark.say)
        self.tabs.currentChanged.connect(self.redraw)
        self.number.valueChanged.connect(self.redraw)
        for board in (self.board, self.columns.board, self.shot):
            board.pointed.connect(self.pointed)

    def show_runs(self, runs: Mapping[str, Run], empty: str = "") -> None:
        if list(runs.values())[:1] != list(self.runs.values())[:1]:
            self._logged = 0
            self.log.clear()
            self.remark.say("")
            self.runs = {}
            self.number.setValue(-1)
        self.runs = runs
        self.board.empty.setText("This run holds nothing to plot." if runs else empty or self._empty)
        self.redraw()

    def showEvent(self, _event: QShowEvent) -> None:
        self.redraw()

    def redraw(self) -> None:
        """Bring the parts that can be seen up to date with the runs."""
        run = next(iter(self.runs.values()), None)
        for part in (self.board, self.columns, self.numbers):
            if part.isVisible():
                part.show_runs(self.runs)
        if self.shot.isVisible():
            self._draw_shot(run)
        if self.log.isVisible() and run and "log" in run.tables:
            table = run.table("log")
            start, self._logged = max(self._logged, table.rows - MOST_LOG_LINES), table.rows
            for seconds, level, text in zip(
                *(table.read(name, start) for name in ("time", "level", "text")), strict=True
            ):
                self.log.appendPlainText(f"{seconds:9.2f} s  {level:<7} {text}")
        self.picture.setVisible(self.tabs.currentWidget() not in (self.numbers, self.log, self.summary))
        self.picture.setEnabled(bool(self.runs and self._on_show()[0].panels))
        self._show_verdict()
        if self.summary.isVisible():
            self._summarise()

    def _on_show(self) -> tuple[Board, Mapping[str, Run]]:
        if self.shot.isVisible():
            return self.shot, dict(list(self.runs.items())[:1])
        return self.columns.board if self.columns.isVisible() else self.board, self.runs

    def _show_verdict(self) -> None:
        text, is_warning = verdict_of(self.runs)
        if text != self.verdict.text():
            ink, ground = (theme.CAUTION, theme.CAUTION_TINT) if is_warning else (theme.GOOD, theme.GROUND)
            edge = f"border-left: 4px solid {ink}; padding: 6px 8px"
            self.verdict.setStyleSheet(f"color: {ink}; background: {ground}; font-weight: 600; {edge}")
            self.verdict.setText(text)
            self.verdict.setVisible(bool(text))

    def _summarise(self) -> None:
        (then, known), states = self._summarised, [(run, run.state) for run in self.runs.values()]
        if states == known and (wait := then + _SUMMARY_SECONDS - time.monotonic()) > 0:
            self._summary_due.start(int(1000 * wait) + 1)
            return
        self._summarised = time.monotonic(), states
        if (text := "<hr>".join(map(describe, self.runs.values()))) != self._written:
            bar = self.summary.verticalScrollBar()
            self._written, scrolled = text, bar.value()
            self.summary.setHtml(text)
            bar.setValue(scrolled)

    def _draw_shot(self, run: Run | None) -> None:
        self.number.setMaximum(run.table("shots").rows - 1 if run and "shots" in run.tables else -1)
        shot = next(run.iter_shots(self.number.value()), None) if run else None
        self.shot.show_traces(recorded_traces(run, shot) if run and shot else None)
