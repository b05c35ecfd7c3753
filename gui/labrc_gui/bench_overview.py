"""The bench that is chosen: what is wired to what and within which limits, and the bench check."""

from __future__ import annotations

import html
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PyQt5.QtCore import QTimer
from PyQt5.QtGui import QHideEvent, QShowEvent
from PyQt5.QtWidgets import QLineEdit, QPushButton, QTextBrowser, QWidget

from labrc.batch import RunStep
from labrc.common import format_count
from labrc.errors import Refused
from labrc.runfile import held_now
from labrc_gui import checks
from labrc_gui.activity import Activity, BenchCheck, in_shot
from labrc_gui.bench_choice import BenchBox, BenchChoice, EmulateBox
from labrc_gui.dispatcher import Dispatcher, Entry, kind_of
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
    plain_label,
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
    from labrc.bench import BenchFile
    from labrc.hardware import Ownership

_ABOUT_ACCEPTANCE = "Before new instruments meet a sample, test them with a resistor in its place. It says where."


class BenchOverview(QWidget):
    """The usual view of the page Bench: the terminals and their levels on the left, the bench check on the right."""

    def __init__(self, dispatcher: Dispatcher, worker: Worker, bench: BenchChoice, settings: RunSettings) -> None:
        super().__init__()
        self._dispatcher, self._worker, self._bench, self._settings = dispatcher, worker, bench, settings
        self.check_once_loaded = False
        self._ownership: Ownership | None = None  # None for a simulated bench, which nothing else can be using
        self._watching, self.elsewhere = QTimer(self), Remark()
        self.about, self.problem, self.wiring = squeezable(plain_label("", MUTED, wrap=True)), Remark(), combo()
        self.wiring.setAccessibleName("Wiring")
        self.emulate, self.table, self.environment = EmulateBox(bench), Terminals({}), plain_label(wrap=True)
        self.new = button("&New bench…", bench.new_wanted.emit)
        self.edit = QPushButton("E&dit…")
        self._reload = button("Re&load", lambda: bench.choose(bench.name), about="Read the bench file again")
        about = "Identify the instruments, and probe the contacts gently"
        self.check = button("&Check bench", self._check, about=about)
        self.resistor = QLineEdit()
        self.resistor.setPlaceholderText("Resistance, such as 1k")
        self.resistor.setAccessibleName("Resistance")
        self.accept = button("&Test with a resistor", self._test_with_resistor)
        self.findings, self.refusal = QTextBrowser(), Remark()
        self.findings.setPlaceholderText("Not checked yet.")
        self.land, self.measure = QPushButton("Land the probes"), QPushButton("Set up a measurement")
        left = card(
            row((BenchBox(bench), 2), (self.wiring, 1), self.emulate),
            row(self.new, self.edit, self._reload, None),
            self.about,
            self.problem,
            self.elsewhere,
            (scrolling(self.table, self.environment, None), 1),
            row(plain_label("Next:", MUTED), self.land, self.measure, None),
        )
        right = card(
            row(heading("Bench check"), None, self.check),
            (self.findings, 1),
            self.refusal,
            squeezable(plain_label(_ABOUT_ACCEPTANCE, MUTED, wrap=True)),
            row((self.resistor, 1), self.accept),
        )
        self.setLayout(stack(split("bench", (left, 780), (right, 560))))
        self._watching.timeout.connect(self._show_run)
        self.wiring.activated.connect(self._build)
        bench.changed.connect(self._bench_changed)
        dispatcher.changed.connect(self._enable)
        dispatcher.grown.connect(self._show_run)
        dispatcher.ended.connect(self._ended)

    def showEvent(self, _event: QShowEvent) -> None:
        self._watching.start(500)
        self._show_run()

    def hideEvent(self, _event: QHideEvent) -> None:
        self._watching.stop()

    def _bench_changed(self) -> None:
        file = self._bench.file
        self.problem.say(self._bench.problem)
        self.about.setText(file.about if file else "")
        self.environment.setText(_environment_of(file) if file else "")
        self.edit.setText("E&dit a copy…" if self._bench.name in self._bench.installed else "E&dit…")
        self.wiring.clear()
        self.wiring.addItems(list(file.wirings) if file else [])
        self.wiring.setVisible(self.wiring.count() > 1)
        self.findings.clear()
        self.refusal.say("")
        self._ownership, emulate = None, self._bench.emulate
        self._worker.cancel("owner")
        if file and not file.simulated:
            self._worker.submit(
                "owner", lambda: checks.ownership_of(file, emulate=emulate), self._watch, self.problem.say
            )
        self._build()
        if self.check_once_loaded and (file or self._bench.problem):
            self.check_once_loaded = False
            self.check.click()

    def _watch(self, ownership: Ownership) -> None:
        self._ownership = ownership
        self._show_run()

    def _other_user_warning(self) -> str:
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
        self.elsewhere.say(other := self._other_user_warning())
        self.table.show_run(run, known=not other)

    def _enable(self) -> None:
        is_real = self._bench.kind == "hardware"
        self.check.setText("&Check bench" + " on hardware" * is_real)
        for each in (self.check, self.accept):
            restyle(each, look="danger" if is_real else "")
            each.setEnabled(self._bench.file is not None and self._dispatcher.current is None)

    def _test_with_resistor(self) -> None:
        if resistor := self.resistor.text().strip():
            name = f"{Path(self._bench.name).stem}-check-{time.strftime('%Y%m%d-%H%M%S')}.json"
            report = self._dispatcher.preferences.folder / name
            self._check("acceptance test", resistor=resistor, report_file=str(report))
        else:
            self.refusal.say("Give the resistance of the resistor first, such as 1k.")

    def _check(self, title: str = "bench check", **more: str) -> None:
        try:
            keys = {key: value for key, value in self._settings.keys().items() if key in ("bench", "emulate", "sim")}
        except Refused as refusal:
            self.refusal.say(str(refusal))
            return
        if (kind := self._bench.kind) and (file := self._bench.file):
            self.refusal.say("")
            self.findings.setPlainText("Checking…")
            entry = Entry(RunStep(run=title), kind, file.name)
            # The file's text goes along, so that the check is refused if the file is no longer the one on show.
            self._dispatcher.check_bench(entry, text=file.text, wiring=self.wiring.currentText(), **keys, **more)

    def _ended(self, _entry: Entry, activity: Activity | None) -> None:
        if isinstance(activity, BenchCheck):
            self.findings.setHtml(_as_html(activity.report) if "findings" in activity.report else "")
        self._show_run()


def _environment_of(file: BenchFile) -> str:
    lines = []
    for name, quantity in file.environment.quantities.items():
        spans = {"set from": quantity.has_set_point and quantity.range, "measuring only from": quantity.window}
        limits = [f"{what} {ends[0]:g} to {quantity.in_words(ends[1])}" for what, ends in spans.items() if ends]
        lines.append(", ".join([f"{name} is read by {quantity.instrument}", *limits]))
    return "\n".join(lines)


def _as_html(report: dict[str, Any]) -> str:
    """The report of a bench check as HTML: the verdict, and then the findings with the problems first."""
    findings = report["findings"]
    problems = sum(each["verdict"] == "problem" for each in findings)
    verdict = f"{format_count(problems, 'problem') if problems else 'No problem'} found."
    rows = [
        f"<tr><td style='color:{STATUS_COLOURS[each['verdict']]}'>{each['verdict']}</td>"
        f"<td><b>{html.escape(each['subject'])}</b></td><td>{html.escape(each['text'])}</td></tr>"
        for each in sorted(findings, key=lambda each: each["verdict"] != "problem")
    ]
    return f"<p><b>{verdict}</b> {html.escape(report['kept'])}</p><table cellpadding=3>{''.join(rows)}</table>"
