"""One batch beside the queue: how far it has come, the map of its chip, and a line for each of its runs."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from PyQt5.QtCore import pyqtSignal
from PyQt5.QtWidgets import QFrame

from labrc.batch import PointOutcome, SweepOutcomes, SweepStep
from labrc.common import format_count
from labrc_gui import step_checks
from labrc_gui.batch_activity import BatchActivity
from labrc_gui.chip_map import ChipMap, verdict_in_words
from labrc_gui.dispatcher import Dispatcher
from labrc_gui.entry import Entry
from labrc_gui.states import doing, state_of
from labrc_gui.widgets import MUTED, Listing, button, heading, plain_label, row, squeezable, stack
from labrc_gui.worker import Worker

_COLUMNS = {"Run": 130, "State": 80, "Result": 220}


class BatchPanel(QFrame):
    opened = pyqtSignal(Path)
    overlay_wanted = pyqtSignal(list)

    def __init__(self, dispatcher: Dispatcher, worker: Worker) -> None:
        super().__init__()
        self.setObjectName("card")
        self._dispatcher, self._worker = dispatcher, worker
        self.entry: Entry | None = None
        self._asked_for: Entry | None = None  # the last one whose points were to be read from its folder
        self._drawn: object = None
        self.title, self.state = squeezable(heading()), squeezable(plain_label(wrap=True))
        self.tally = squeezable(plain_label("", MUTED))
        self.map, self.runs = ChipMap(), Listing(_COLUMNS, self._cells)
        self.runs.setAccessibleName("Runs of the batch")
        self.runs.setMinimumHeight(60)
        self.overlay = button("", lambda: self.overlay_wanted.emit(self._files()), about="On the page Past runs")
        self.report = button(
            "Report", self._open_report, about="Its table and plots; for a chip, the yield and the maps"
        )
        self.again = button("", self._measure_again, about="The selected devices. Their earlier run files are kept")
        buttons = row(self.again, None, self.report, self.overlay)
        self.setLayout(layout := stack(self.title, self.state, (self.map, 2), self.tally, (self.runs, 3), buttons))
        layout.setContentsMargins(10, 9, 10, 9)
        self.map.picked.connect(self._pick)
        self.runs.activated.connect(self._open_run)
        self.runs.selectionModel().selectionChanged.connect(self._enable)
        self.hide()

    def show_entry(self, entry: Entry | None) -> None:
        if entry is not self.entry:
            self.runs.fill([])
        self.entry, self._drawn = entry, None
        self.setVisible(entry is not None)
        if entry and self.isVisible():
            if entry.outcomes is None and entry not in (self._asked_for, self._dispatcher.current):
                self._read_folder(entry)
            self.refresh()

    def refresh(self) -> None:
        """Bring the panel up to date. This is called at every tick, so it redraws only if the batch has news."""
        if not (entry := self.entry):
            return
        batch = self._running_batch()
        if batch or entry.outcomes:
            text = doing(self._dispatcher) if batch else state_of(entry, self._dispatcher)
            self.state.setText(text[:1].upper() + text[1:300])
        if self._drawn == (drawn := (batch and batch.revision, batch and batch.device)):
            return
        self._drawn = drawn
        self.title.setText(entry.title)
        self.map.setVisible(bool(entry.outcomes and entry.outcomes.cells))
        self.map.show_outcomes(entry.outcomes, batch.device if batch else "")
        self.tally.setText(_tally(entry.outcomes) if entry.outcomes else "")
        if len(self.runs.rows.items) != len(self._points):
            self.runs.fill(range(len(self._points)))
            self.runs.resizeColumnToContents(0)
            self.runs.setColumnWidth(0, min(self.runs.columnWidth(0) + 12, 260))
        self.runs.viewport().update()
        if batch and batch.point is not None and not self.runs.chosen:
            self.runs.scrollTo(self.runs.rows.index(batch.point, 0))
        self._enable()

    @property
    def _points(self) -> list[PointOutcome]:
        return self.entry.outcomes.points if self.entry and self.entry.outcomes else []

    def _running_batch(self) -> BatchActivity | None:
        activity = self._dispatcher.activity
        return activity if isinstance(activity, BatchActivity) and self.entry is self._dispatcher.current else None

    def _read_folder(self, entry: Entry) -> None:
        """Have the worker read a batch's outcomes from its folder, as for a batch that an earlier window has left."""

        def read(outcomes: SweepOutcomes) -> None:
            entry.outcomes = entry.outcomes or outcomes
            self._dispatcher.changed.emit()

        step, self._asked_for = entry.step, entry
        assert isinstance(step, SweepStep)
        self.state.setText(entry.cause or "Reading its folder…")
        folder = entry.path or entry.resumes
        self._worker.submit("batch", lambda: step_checks.outcomes_of(step, folder), read, self.state.setText)

    def _cells(self, number: int) -> list[str]:
        if number >= len(self._points):
            return [""] * len(_COLUMNS)
        point, batch = self._points[number], self._running_batch()
        if batch and batch.point == number and not batch.prompt:
            return [point.label, "paused" if batch.paused else "running", ""]
        assert self.entry and isinstance(self.entry.step, SweepStep)
        is_unjudged = point.verdict == "pass" and not (self.entry.step.passes or point.device)
        return [
            point.label,
            "finished" if is_unjudged else verdict_in_words(point.verdict),
            point.cause or point.results,
        ]

    def _selected(self) -> list[PointOutcome]:
        return [self._points[number] for number in self.runs.chosen if number < len(self._points)]

    def _files(self) -> list[Path]:
        """The files of the selected runs, or of all runs if none is selected."""
        return [Path(point.file) for point in self._selected() or self._points if point.file]

    def _devices(self) -> list[str]:
        return list(dict.fromkeys(point.device for point in self._selected() if point.device))

    def _enable(self) -> None:
        entry, count = self.entry, len(self._files())
        is_over = bool(entry and entry in self._dispatcher.done)
        self.overlay.setText(f"Overlay {format_count(count, 'run')}" if count else "Overlay")
        self.overlay.setEnabled(bool(count))
        self.report.setEnabled(bool(is_over and entry and entry.path and (entry.path / "sweep.h5").exists()))
        self.again.setText("Measure again" + " on hardware" * bool(entry and entry.is_real))
        self.again.setVisible(is_over and bool(self._devices()))
        self.again.setEnabled(not self._dispatcher.current)

    def _pick(self, device: str) -> None:
        self.runs.choose([number for number, point in enumerate(self._points) if point.device == device])

    def _open_run(self) -> None:
        for point in self._selected()[:1]:
            if point.file:
                self.opened.emit(Path(point.file))

    def _open_report(self) -> None:
        if self.entry and self.entry.path:
            self.opened.emit(self.entry.path / "sweep.h5")

    def _measure_again(self) -> None:
        if self.entry:
            self._dispatcher.measure_again(self.entry, self._devices())


def _tally(outcomes: SweepOutcomes) -> str:
    counts = Counter(outcomes.verdicts().values())
    devices = ", ".join(f"{count:,} {verdict_in_words(verdict)}" for verdict, count in counts.items())
    measured = sum(bool(point.file) for point in outcomes.points)
    runs = f"{measured:,} of {format_count(len(outcomes.points), 'run')} measured"
    return f"Devices: {devices}  ·  {runs}" if devices else runs
