"""Queue: what is done, what is going and what is to come."""

from __future__ import annotations

from pathlib import Path

from PyQt5.QtCore import Qt, pyqtSignal
from PyQt5.QtGui import QKeySequence
from PyQt5.QtWidgets import QDoubleSpinBox, QLineEdit, QShortcut, QSpinBox, QWidget

from labrc.batch import Ask, Repeat, RunStep, Wait, write_queue
from labrc.commands import command_line
from labrc.common import format_count, format_duration
from labrc.errors import explain
from labrc_gui import checks
from labrc_gui.dispatcher import Dispatcher, Entry
from labrc_gui.plots.panel import plain_label
from labrc_gui.widgets import MUTED, Listing, Remark, button, card, choose_file, restyle, row, squeezable, stack
from labrc_gui.worker import Worker

_KINDS = "Queues (*.toml)"
_COLUMNS = {"Step": 240, "Settings": 330, "Bench": 220, "Sample": 110, "Bench time": 100, "State": 100}


def _cells(entry: Entry) -> list[str]:
    step, seconds = entry.step, format_duration(entry.seconds) if entry.seconds else ""
    state = (entry.status or "waiting") + (f": {entry.cause}" if entry.cause else "")
    if not isinstance(step, RunStep):
        return [step.title, "", "", "", seconds, "" if isinstance(step, Repeat) else state]
    bench = f"HARDWARE: {entry.bench or 'its own'}" if entry.is_real else f"{entry.bench} ({entry.kind})"
    return [entry.title, step.details, bench, step.sample, seconds, state]


class QueuePage(QWidget):
    said = pyqtSignal(str)
    opened = pyqtSignal(Path)

    def __init__(self, dispatcher: Dispatcher, worker: Worker) -> None:
        super().__init__()
        self._dispatcher, self._worker = dispatcher, worker
        self.list, self.remark, self.total = Listing(_COLUMNS, _cells), Remark(), squeezable(plain_label("", MUTED))
        self.list.setAccessibleName("Queue")
        self.list.activated.connect(self._open)
        self.go = button("", lambda: dispatcher.set_going(not dispatcher.going))
        self.up = button("&Up", lambda: self._move(-1), about="Move the selected steps up (Ctrl+Up)")
        self.down = button("&Down", lambda: self._move(1), about="Move the selected steps down (Ctrl+Down)")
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
        editing = row(self.up, self.down, self.remove, None, self.wait, self.seconds, None, self.repeat, self.times)
        files = row((self.total, 1), self.clear, load, self.save, self.go)
        self.setLayout(stack(card(editing, row(self.ask, (self.request, 1)), self.remark, (self.list, 1), files)))
        for keys, target in (("Ctrl+Up", self.up), ("Ctrl+Down", self.down), ("Delete", self.remove)):
            shortcut = QShortcut(QKeySequence(keys), self.list, target.click)
            shortcut.setContext(Qt.WidgetShortcut)
        dispatcher.changed.connect(self._fill)
        self.list.selectionModel().selectionChanged.connect(self._enable)
        self._fill()

    def load(self, path: Path) -> None:
        """Add a file's steps, once every run in it has passed its checks. The queue waits to be started."""

        def add(entries: list[Entry]) -> None:
            self.remark.say("")
            self._dispatcher.set_going(False)
            self._dispatcher.set_pending([*self._dispatcher.pending, *entries])

        self._worker.submit("queue", lambda: checks.entries_in(path), add, self.remark.say)

    def save_as(self, path: Path) -> None:
        try:
            write_queue(path, [entry.step for entry in self._dispatcher.pending])
        except (OSError, ValueError) as error:
            self.remark.say(explain(error))
        else:
            self.said.emit(f"Saved. To run it with no window: {command_line(['queue', str(path)])}")

    def _chosen(self) -> list[int]:
        """The places of the selected steps among those still to come."""
        chosen = set(self.list.chosen)
        return [place for place, entry in enumerate(self._dispatcher.pending) if entry in chosen]

    def _fill(self) -> None:
        dispatcher = self._dispatcher
        self.list.fill([*dispatcher.done, *filter(None, [dispatcher.current]), *dispatcher.pending])
        steps = format_count(len(dispatcher.pending), "step")
        coming = f"{steps} to come, up to {format_duration(dispatcher.seconds_queued)} of bench time"
        self.total.setText(coming if dispatcher.pending else "Nothing is queued. Add runs on the page Set up.")
        self._enable()

    def _enable(self) -> None:
        dispatcher, chosen = self._dispatcher, self._chosen()
        real = any(entry.is_real for entry in dispatcher.pending)
        holding = dispatcher.going and bool(dispatcher.pending)
        self.go.setText("&Hold queue" if holding else "S&tart queue" + " on hardware" * real)
        self.go.setToolTip("The present run goes on, and no other starts" if holding else "")
        restyle(self.go, look="" if holding else "danger" if real else "main")
        for each in (self.go, self.save, self.repeat):
            each.setEnabled(bool(dispatcher.pending))
        for each in (self.up, self.down, self.remove):
            each.setEnabled(bool(chosen))
        self.clear.setEnabled(bool(dispatcher.done))

    def _move(self, by: int) -> None:
        entries, chosen = list(self._dispatcher.pending), self._chosen()
        if chosen and chosen[0] + by >= 0 and chosen[-1] + by < len(entries):
            for place in chosen[::-by]:
                entries[place], entries[place + by] = entries[place + by], entries[place]
            self._dispatcher.set_pending(entries)

    def _remove(self) -> None:
        chosen = set(self.list.chosen)
        self._dispatcher.set_pending([entry for entry in self._dispatcher.pending if entry not in chosen])

    def _insert(self, step: Wait | Ask | Repeat) -> None:
        entries, chosen = list(self._dispatcher.pending), self._chosen()
        entries.insert(chosen[-1] + 1 if chosen else len(entries), checks.entry_for(step))
        self._dispatcher.set_pending(entries)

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

    def _open(self) -> None:
        for entry in self.list.chosen[:1]:
            if entry.path:
                self.opened.emit(entry.path)
