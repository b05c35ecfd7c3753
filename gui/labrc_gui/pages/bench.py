"""Bench: what is wired to what and within which limits, the bench check, and setting levels by hand."""

from __future__ import annotations

import html
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PyQt5.QtCore import QTimer
from PyQt5.QtGui import QHideEvent, QShowEvent
from PyQt5.QtWidgets import QCheckBox, QDoubleSpinBox, QTextBrowser, QWidget

from labrc.batch import RunStep
from labrc.common import to_number
from labrc.errors import Refused
from labrc.figures import reading_plots
from labrc.runfile import held_now
from labrc_gui import checks
from labrc_gui.activity import Activity, BenchCheck, in_shot
from labrc_gui.bench_choice import BenchBox, BenchChoice
from labrc_gui.dispatcher import BY_HAND, Dispatcher, Entry, kind_of
from labrc_gui.plots.board import Board
from labrc_gui.plots.panel import plain_label
from labrc_gui.run_settings import RunSettings
from labrc_gui.terminals import Terminals
from labrc_gui.widgets import (
    MUTED,
    STATUS_COLOURS,
    Remark,
    button,
    card,
    combo,
    heading,
    restyle,
    row,
    scrolling,
    split,
    squeezable,
    stack,
    swap,
)
from labrc_gui.worker import Worker

if TYPE_CHECKING:
    from labrc.hardware import Ownership


class BenchPage(QWidget):
    def __init__(self, dispatcher: Dispatcher, worker: Worker, bench: BenchChoice, settings: RunSettings) -> None:
        super().__init__()
        self._dispatcher, self._worker, self._bench, self._settings = dispatcher, worker, bench, settings
        self._by_hand: Entry | None = None
        self._next: Entry | None = None  # new levels, waiting for the old ones to be taken off
        self._ownership: Ownership | None = None  # None for a simulated bench, which nothing else can be using
        self._watching, self.elsewhere = QTimer(self), Remark()
        self.about, self.problem, self.wiring = squeezable(plain_label("", MUTED, wrap=True)), Remark(), combo()
        self.wiring.setAccessibleName("Wiring")
        self.emulate = QCheckBox("&Emulate")
        self.emulate.setToolTip("Rehearse a hardware bench file on emulators")
        self.emulate.setChecked(bench.emulate)
        self.table = Terminals({})
        self._area = scrolling(self.table, None)
        self.seconds, self.refusal = QDoubleSpinBox(), Remark()
        self.seconds.setRange(0.1, 3600)
        self.seconds.setDecimals(1)
        self.seconds.setValue(10)
        self.seconds.setPrefix("for ")
        self.seconds.setSuffix(" s")
        about = "Apply these levels in short shots and read, until the time is up or Stop. Press again to change them."
        self.hold = button("Set and &read", self._hold, "main", about)
        self._reload = button("Re&load", lambda: bench.choose(bench.name), about="Read the bench file again")
        self.check = button(
            "&Check bench", self._check, about="Identify the instruments, and probe the contacts gently"
        )
        self.findings = QTextBrowser()
        self.findings.setPlaceholderText("Not checked yet.")
        self.board = Board("Set levels and press “Set and read” to find contact.", interactive=True)
        top = row((BenchBox(bench), 2), (self.wiring, 1), self.emulate, self._reload)
        bottom = row(None, self.hold, self.seconds)
        left = card(top, self.about, self.problem, self.elsewhere, (self._area, 1), self.refusal, bottom)
        right = QWidget()
        checking = card(row(heading("Bench check"), None, self.check), (self.findings, 1))
        right.setLayout(stack((card(self.board), 1), (checking, 1)))
        self.setLayout(stack(split("bench", (left, 780), (right, 560))))
        self.emulate.toggled.connect(bench.set_emulate)
        self._watching.timeout.connect(self._show_run)
        self.wiring.activated.connect(self._build)
        bench.changed.connect(self._bench_changed)
        dispatcher.changed.connect(self._enable)
        dispatcher.grown.connect(self._show_run)
        dispatcher.ended.connect(self._ended)

    def cancel(self) -> None:
        self._next = None
        self._worker.cancel("by hand")

    def showEvent(self, _event: QShowEvent) -> None:
        self._watching.start(500)
        self._show_run()

    def hideEvent(self, _event: QHideEvent) -> None:
        self._watching.stop()

    def _bench_changed(self) -> None:
        file = self._bench.file
        self.cancel()
        self.problem.say(self._bench.problem)
        self.about.setText(file.about if file else "")
        self.emulate.setVisible(self._bench.kind in ("hardware", "emulated"))
        self.wiring.clear()
        self.wiring.addItems(list(file.wirings) if file else [])
        self.wiring.setVisible(self.wiring.count() > 1)
        self.findings.clear()
        self.refusal.say("")
        self.board.show_runs({})
        self._ownership, emulate = None, self._bench.emulate
        self._worker.cancel("owner")
        if file and not file.simulated:
            self._worker.submit(
                "owner", lambda: checks.ownership_of(file, emulate=emulate), self._watch, self.problem.say
            )
        self._build()

    def _watch(self, ownership: Ownership) -> None:
        self._ownership = ownership
        self._show_run()

    def _other_user(self) -> str:
        """Why the outputs may be away from rest, apart from what this window has under way."""
        entry, file = self._dispatcher.current, self._bench.file
        if not (self._ownership and file) or (entry and (entry.kind, entry.bench) == (self._bench.kind, file.name)):
            return ""
        for note in self._ownership.notes():
            if note.get("wiring"):
                why = f"It could not park them: {note['failure']}" if note.get("failure") else "It has not let go."
                return f"The outputs may be away from rest. Taken at {note['since']} by {note['owner']}. {why}"
        return ""

    def _build(self) -> None:
        file, old = self._bench.file, self.table
        self.table = Terminals(file.wirings[self.wiring.currentText()] if file else {})
        swap(old, self.table, self._reload)
        for line in self.table.inputs.values():
            line.returnPressed.connect(self.hold.click)
        self._enable()
        self._show_run()

    def _show_run(self) -> None:
        run, file = self._dispatcher.run, self._bench.file
        if not self.isVisible():
            return
        run = run if run and file and (kind_of(run), run.facts.get("bench")) == (self._bench.kind, file.name) else None
        wiring = self.wiring.currentText()
        if run and (in_shot(run) or held_now(run)):
            wiring = run.shot(-1).wiring if run.table("steps").rows else run.facts["wiring"]
        if wiring != self.wiring.currentText() and self.wiring.findText(wiring) >= 0:
            self.wiring.setCurrentText(wiring)
            self._build()
        self.elsewhere.say(other := self._other_user())
        self.table.show_run(run, known=not other)
        if run and self._by_hand and run.path == self._by_hand.path:
            self.board.show_runs({"": run}, reading_plots(run))

    def _enable(self) -> None:
        free, loaded = self._dispatcher.current is None, self._bench.file is not None
        self.check.setEnabled(loaded and free)
        real = self._bench.kind == "hardware"
        self.hold.setText("Set and &read" + " on hardware" * real)
        restyle(self.hold, look="danger" if real else "main")
        self.hold.setEnabled(loaded and (free or self._dispatcher.current is self._by_hand))

    def _keys(self) -> dict[str, Any] | None:
        try:
            return self._settings.keys() | {"wiring": self.wiring.currentText(), "seed": None, "pace": 1.0}
        except Refused as refusal:
            self.refusal.say(str(refusal))
            return None

    def _hold(self) -> None:
        table, keys = self.table, self._keys()
        levels = {name: line.text().strip() for name, line in table.inputs.items() if line.text().strip()}
        if not keys:
            return
        for name, text in levels.items():
            unit = table.terminals[name].level_unit
            try:
                to_number(text, unit)
            except ValueError:
                example = "volts, such as 0.5" if unit == "V" else "amperes, such as 10 uA"
                self.refusal.say(f"The level of {name} cannot be {text!r}. Give one number of {example}.")
                return
        read = [name for name, box in table.reads.items() if box.isChecked()]
        parameters = {
            "terminals": [*levels],
            "levels": [*levels.values()],
            "read": read,
            "duration": self.seconds.value(),
        }
        keys["out"] = str(Path(keys["out"]) / "by-hand")
        step = RunStep(run=BY_HAND, parameters=parameters, **keys)
        self._worker.submit("by hand", lambda: checks.check(step), self._apply, self.refusal.say)

    def _apply(self, verdict: checks.Accepted | checks.Rejected) -> None:
        self.refusal.say(verdict.reason if isinstance(verdict, checks.Rejected) else "")
        if isinstance(verdict, checks.Rejected) or not self._bench.agrees(verdict.entry):
            return
        if self._dispatcher.current is None:
            self._by_hand = verdict.entry
            self._dispatcher.start(verdict.entry, alone=True)
        elif self._dispatcher.current is self._by_hand:
            self._next = verdict.entry
            self._dispatcher.stop()

    def _check(self) -> None:
        if (keys := self._keys()) and (kind := self._bench.kind) and self._bench.file:
            self.findings.clear()
            entry = Entry(RunStep(run="bench check"), kind, self._bench.file.name)
            text = self._bench.file.text  # so that it checks the bench that is on show, or none
            self._dispatcher.check_bench(
                entry, text=text, **{key: keys[key] for key in ("bench", "emulate", "sim", "wiring")}
            )

    def _ended(self, entry: Entry, activity: Activity | None) -> None:
        if isinstance(activity, BenchCheck):
            self.findings.setHtml(_findings(activity.report.get("findings", [])))
        if self._next and entry is self._by_hand and entry.status in ("aborted", "finished"):
            self._by_hand = self._next
            self._dispatcher.start(self._next, alone=True)
        self._next = None
        self._show_run()


def _findings(findings: list[dict[str, str]]) -> str:
    rows = [
        f"<tr><td style='color:{STATUS_COLOURS[each['verdict']]}'>{each['verdict']}</td>"
        f"<td><b>{html.escape(each['subject'])}</b></td><td>{html.escape(each['text'])}</td></tr>"
        for each in sorted(findings, key=lambda each: each["verdict"] != "problem")
    ]
    return f"<table cellpadding=3>{''.join(rows)}</table>"
