"""Queue: what is done, what is going and what is to come."""

from __future__ import annotations

from pathlib import Path

from PyQt5.QtCore import Qt, pyqtSignal
from PyQt5.QtGui import QKeySequence, QShowEvent
from PyQt5.QtWidgets import QDialog, QDoubleSpinBox, QLineEdit, QShortcut, QSpinBox, QWidget

from labrc.batch import Ask, Repeat, RunStep, Wait, write_queue
from labrc.commands import command_line
from labrc.common import format_count, format_duration
from labrc.errors import explain
from labrc_gui import step_checks
from labrc_gui.batch_panel import BatchPanel
from labrc_gui.dispatcher import Dispatcher
from labrc_gui.entry import Entry
from labrc_gui.states import state_of
from labrc_gui.step_list import StepList
from labrc_gui.widgets import (
    MUTED,
    Remark,
    button,
    card,
    choose_file,
    plain_label,
    restyle,
    row,
    split,
    squeezable,
    stack,
)
from labrc_gui.worker import Worker

_KINDS = "Queues (*.toml)"
_COLUMNS = {"Step": 135, "State": 165, "Settings": 215, "Bench": 165, "Sample": 62, "Bench time": 84}


class QueuePage(QWidget):
    """The page Queue: the list of steps, the buttons that change it, and the panel of a batch."""

    said = pyqtSignal(str)
    opened = pyqtSignal(Path)
    overlay_wanted = pyqtSignal(list)  # the run files to overlay
    batch_wanted = pyqtSignal()  # a batch is to be made of what is on the page Set up
    started = pyqtSignal()
    added = pyqtSignal()

    def __init__(self, dispatcher: Dispatcher, worker: Worker) -> None:
        super().__init__()
        self._dispatcher, self._worker = dispatcher, worker
        self.dialog: QDialog | None = None
        self.list, self.remark = StepList(_COLUMNS, self._cells), Remark()
        self.total = squeezable(plain_label("", MUTED))
        self.list.setAccessibleName("Queue")
        self.list.activated.connect(self._activate)
        self.list.dropped.connect(self._drop)
        self.batch = BatchPanel(dispatcher, worker)
        self.batch.opened.connect(self.opened)
        self.batch.overlay_wanted.connect(self.overlay_wanted)
        self.go = button("", lambda: dispatcher.set_going(not dispatcher.going))
        self.resume = button(
            "", self._resume, about="Carry on the step that was cut short. What it has measured is kept"
        )
        about = (
            "Measure what is on the page Set up on several devices, at several temperatures or with several settings"
        )
        self.add_batch = button("Add batc&h…", self.batch_wanted.emit, about=about)
        self.edit = button("Ed&it…", self._edit, about="Change the selected step (double click, or Enter)")
        self.overlay = button("Overlay", self._overlay, about="Draw the runs of the selected steps in one plot")
        self.up = button("&Up", lambda: self._move(-1), about="Move the selected steps up (Ctrl+Up), or drag them")
        self.down = button(
            "&Down", lambda: self._move(1), about="Move the selected steps down (Ctrl+Down), or drag them"
        )
        self.remove = button("&Remove", self._remove, about="Remove the selected steps (Delete)")
        self.seconds, self.times = QDoubleSpinBox(), QSpinBox()
        self.seconds.setRange(0, 1e7)
        self.seconds.setDecimals(1)
        self.seconds.setValue(60)
        self.seconds.setSuffix(" s")
        self.times.setRange(2, 5000)
        self.times.setSuffix(" times")
        self.wait = button("Add &wait", self._add_wait, about="At rest, after the selected step or at the end")
        self.repeat = button("R&epeat", self._add_repeat, about="The selected steps, or else all since the last repeat")
        self.request = QLineEdit()
        self.request.setPlaceholderText("What to ask of the operator, such as: Move the probes to device B2.")
        self.request.setAccessibleName("Request to the operator")
        self.ask = button("Add request", self._add_request, about="The queue waits at rest until it is answered")
        self.request.returnPressed.connect(self.ask.click)
        self.save = button("S&ave…", lambda: choose_file(self, "Save the queue", "queue", self.save_as, _KINDS, "toml"))
        load = button("&Open…", lambda: choose_file(self, "Add a saved queue", "", self.load, _KINDS))
        self.clear = button("&Clear done", dispatcher.clear_done)
        adding = row(self.add_batch, self.wait, self.seconds, self.repeat, self.times, self.ask, (self.request, 1))
        editing = row(self.edit, self.up, self.down, self.remove, None, self.overlay, self.clear)
        files = row((self.total, 1), load, self.save, self.resume, self.go)
        steps = split("queue", (card((self.list, 1), editing), 860), (self.batch, 480))
        self.setLayout(stack(adding, self.remark, (steps, 1), files))
        for keys, target in (("Ctrl+Up", self.up), ("Ctrl+Down", self.down), ("Delete", self.remove)):
            shortcut = QShortcut(QKeySequence(keys), self.list, target.click)
            shortcut.setContext(Qt.WidgetShortcut)
        dispatcher.changed.connect(self._fill)
        dispatcher.ticked.connect(self._tick)
        self.list.selectionModel().selectionChanged.connect(self._enable)
        self._fill()

    def vary(self, step: RunStep) -> None:
        """Open the dialog that makes a batch of this run."""
        self._open_dialog(Entry(step), is_new=True)

    def showEvent(self, _event: QShowEvent) -> None:
        self._enable()

    def load(self, path: Path) -> None:
        """Add a file's steps, once every run in it has passed its checks. The queue waits to be started."""

        def add(entries: list[Entry]) -> None:
            self.remark.say("")
            self._dispatcher.set_going(False)
            self._dispatcher.set_pending([*self._dispatcher.pending, *entries])

        self._worker.submit("queue", lambda: step_checks.entries_in(path), add, self.remark.say)

    def save_as(self, path: Path) -> None:
        try:
            write_queue(path, [entry.step for entry in self._dispatcher.pending])
        except (OSError, ValueError) as error:
            self.remark.say(explain(error))
        else:
            self.said.emit(f"Saved. To run it with no window: {command_line(['queue', str(path)])}")

    def _cells(self, entry: Entry) -> list[str]:
        step, state = entry.step, state_of(entry, self._dispatcher)
        is_known = entry.seconds and not (entry.is_batch and entry.status and entry is not self._dispatcher.current)
        seconds = format_duration(entry.seconds) if is_known else ""
        if not isinstance(step, RunStep):
            return [step.title, state, "", "", "", seconds]
        bench = f"HARDWARE: {entry.bench or 'its own'}" if entry.is_real else f"{entry.bench} ({entry.kind})"
        return [entry.title, state, "" if entry.is_by_hand else step.details, bench, step.sample, seconds]

    def _tick(self) -> None:
        if self.isVisible():
            self.list.update(self.list.rows.index(len(self._dispatcher.done), 1))
            self.batch.refresh()

    def _chosen(self) -> list[int]:
        """The places of the selected steps among those still to come."""
        chosen = set(self.list.chosen)
        return [place for place, entry in enumerate(self._dispatcher.pending) if entry in chosen]

    def _fill(self) -> None:
        dispatcher = self._dispatcher
        self.list.fill([*dispatcher.done, *filter(None, [dispatcher.current]), *dispatcher.pending])
        steps = format_count(len(dispatcher.pending), "step")
        coming = f"{steps} to come, up to {format_duration(dispatcher.seconds_queued)} of bench time"
        nothing = (
            "Nothing else is queued."
            if dispatcher.current
            else "Nothing is queued. Add runs on the page Set up, or add a batch."
        )
        self.total.setText(coming if dispatcher.pending else nothing)
        self._enable()

    def _enable(self) -> None:
        dispatcher, chosen = self._dispatcher, self._chosen()
        real = any(entry.is_real for entry in dispatcher.pending)
        holding = dispatcher.going and bool(dispatcher.pending)
        self.go.setText("Ho&ld queue" if holding else "S&tart queue" + " on hardware" * real)
        self.go.setToolTip("The present run goes on, and no other starts" if holding else "")
        restyle(self.go, look="" if holding else "danger" if real else "main")
        for each in (self.go, self.save, self.repeat):
            each.setEnabled(bool(dispatcher.pending))
        for each in (self.up, self.down, self.remove):
            each.setEnabled(bool(chosen))
        self.clear.setEnabled(bool(dispatcher.done))
        self.edit.setEnabled(self._editable() is not None)
        self.overlay.setEnabled(any(entry.status and entry.run_files for entry in self.list.chosen))
        self.resume.setVisible((stopped := self._resumable()) is not None)
        if stopped:
            real |= stopped.is_real
            self.resume.setText("Resu&me" + ", then the queue" * bool(dispatcher.pending) + " on hardware" * real)
            restyle(self.resume, look="danger" if real else "main")
        self.batch.show_entry(self._batch_to_show())

    def _batch_to_show(self) -> Entry | None:
        """The batch that is selected or going; else the next one to come, or else the last one that was done."""
        dispatcher = self._dispatcher
        entries = (*self.list.chosen, dispatcher.current, *dispatcher.pending, *reversed(dispatcher.done))
        return next((entry for entry in entries if entry and entry.is_batch), None)

    def _resumable(self) -> Entry | None:
        """The selected step, or else the last one, if it was cut short."""
        entries = () if self._dispatcher.current else (*self.list.chosen[:1], *self._dispatcher.done[-1:])
        return next((entry for entry in entries if entry.can_resume), None)

    def _resume(self) -> None:
        if entry := self._resumable():
            self._dispatcher.resume(entry)

    def _editable(self) -> Entry | None:
        """The selected step, if it is the only one and may be edited.

        A run that is to be resumed may not, since it keeps the settings that it began with.
        """
        entry, *others = self.list.chosen or [None]
        return entry if entry and not (others or entry.status or (entry.resumes and not entry.is_batch)) else None

    def _edit(self) -> None:
        if entry := self._editable():
            self._open_dialog(entry, is_new=False)

    def _open_dialog(self, entry: Entry, *, is_new: bool) -> None:
        from labrc_gui.step_dialog import StepDialog, plain_step_dialog  # only now, so that the window opens sooner

        def accepted(new: Entry, at_once: bool = False) -> None:
            if not is_new:
                dispatcher.swap(entry, new)
                self.list.choose([new])
            elif at_once and not dispatcher.current:
                self.list.clearSelection()
                dispatcher.start(new)
                self.started.emit()
            else:
                dispatcher.set_pending([*dispatcher.pending, new])
                self.list.choose([new])
                self.added.emit()

        def closed() -> None:
            self.dialog = None
            dispatcher.edit(None)

        dispatcher = self._dispatcher
        if self.dialog:
            self.dialog.reject()
        if isinstance(entry.step, RunStep):
            self.dialog = StepDialog(self.window(), entry, dispatcher, self._worker, accepted, is_new=is_new)
        else:
            self.dialog = plain_step_dialog(self.window(), entry.step, accepted)
        self.dialog.finished.connect(closed)
        dispatcher.edit(None if is_new else entry)
        self.dialog.show()

    def _overlay(self) -> None:
        self.overlay_wanted.emit([path for entry in self.list.chosen if entry.status for path in entry.run_files])

    def _drop(self, before: Entry | None) -> None:
        pending, moved = self._dispatcher.pending, set(self.list.chosen)
        place = pending.index(before) if before in pending else 0 if before else len(pending)
        above, below = ([entry for entry in part if entry not in moved] for part in (pending[:place], pending[place:]))
        self._dispatcher.rearrange([*above, *(entry for entry in pending if entry in moved), *below], moved)

    def _move(self, by: int) -> None:
        entries, chosen = list(self._dispatcher.pending), self._chosen()
        if chosen and chosen[0] + by >= 0 and chosen[-1] + by < len(entries):
            for place in chosen[::-by]:
                entries[place], entries[place + by] = entries[place + by], entries[place]
            self._dispatcher.rearrange(entries, set(self.list.chosen))

    def _remove(self) -> None:
        chosen = set(self.list.chosen)
        self._dispatcher.rearrange([entry for entry in self._dispatcher.pending if entry not in chosen])

    def _insert(self, step: Wait | Ask | Repeat) -> None:
        entries, chosen = list(self._dispatcher.pending), self._chosen()
        entries.insert(chosen[-1] + 1 if chosen else len(entries), step_checks.checked_entry(step))
        self._dispatcher.rearrange(entries)

    def _add_wait(self) -> None:
        self._insert(Wait(wait=self.seconds.value()))

    def _add_request(self) -> None:
        text = self.request.text().strip()
        self.remark.say("" if text else "Type what to ask of the operator first.")
        if text:
            self._insert(Ask(ask=text))

    def _add_repeat(self) -> None:
        pending, chosen = self._dispatcher.pending, self._chosen()
        end = chosen[-1] + 1 if chosen else len(pending)
        earliest = max((place + 1 for place in range(end) if isinstance(pending[place].step, Repeat)), default=0)
        first = chosen[0] if chosen else earliest
        if first < earliest or first == end:
            self.remark.say("A repeat cannot hold another. Select steps that have no repeat among them.")
        else:
            self.remark.say("")
            self._insert(Repeat(repeat=self.times.value(), steps=end - first))

    def _activate(self) -> None:
        for entry in self.list.chosen[:1]:
            if not entry.status:
                self._edit()
            elif entry.is_batch and entry.run_files:
                self.overlay_wanted.emit(entry.run_files)
            elif entry.path and not entry.is_batch:
                self.opened.emit(entry.path)
