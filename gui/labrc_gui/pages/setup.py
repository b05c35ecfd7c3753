"""Set up: choose a procedure, fill in its inputs, and see what it will apply before anything is."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from PyQt5.QtCore import Qt, QTimer, pyqtSignal
from PyQt5.QtWidgets import QApplication, QCheckBox, QLineEdit, QShortcut, QWidget

from labrc.batch import RunStep
from labrc.commands import command_line, run_arguments
from labrc.common import format_count, format_duration, format_quantity
from labrc.errors import Refused
from labrc.runfile import Run
from labrc_gui import checks
from labrc_gui.bench_choice import BenchBox, BenchChoice
from labrc_gui.checks import Accepted, Rejected
from labrc_gui.dispatcher import Dispatcher, Entry
from labrc_gui.form import Form
from labrc_gui.plots.preview import Preview
from labrc_gui.procedure_help import ProcedureHelp
from labrc_gui.procedure_list import ProcedureList
from labrc_gui.run_settings import RunSettings
from labrc_gui.saved_settings import SavedSettings
from labrc_gui.widgets import (
    MUTED,
    Remark,
    button,
    card,
    choose_file,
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

TYPING_MS = 200
_MOST_NAMED = 6  # how many terminals the estimate lists by name


class SetupPage(QWidget):
    """The page Set up: the list of procedures, the inputs of the chosen one, and a preview of the run.

    `accepted` is the check of the inputs as they stand. It is None while that check is under way, and after a refusal.
    """

    said = pyqtSignal(str)
    checked = pyqtSignal()
    started = pyqtSignal()
    vary_wanted = pyqtSignal(object)

    def __init__(self, dispatcher: Dispatcher, worker: Worker, bench: BenchChoice) -> None:
        super().__init__()
        self._dispatcher, self._worker, self._bench = dispatcher, worker, bench
        self._preferences = dispatcher.preferences
        self.accepted: Accepted | None = None
        self.procedure: type | None = None
        self.pymeasure_hosted = False
        self._name = ""  # of the procedure that the form is for
        self._action_after_check: Callable[[Entry], Any] | None = None
        self._wanted: tuple[str, Mapping[str, Any]] | None = None  # a past run's settings, waiting for their form
        self._surveyed: object = None
        self.page_of_help: ProcedureHelp | None = None
        self._typing = QTimer(self)
        self._typing.setSingleShot(True)
        self._typing.timeout.connect(self._check)

        self.procedures = ProcedureList(self._preferences, worker, bench)
        everything = QCheckBox("Show all")
        everything.setToolTip("Also the procedures whose usual terminals this bench lacks")
        everything.toggled.connect(self.procedures.show_everything)
        self.bench_box = BenchBox(bench)
        self.browse = button("&Open file…", self._browse, about="A labrc or PyMeasure procedure in a Python file")
        self.find = QLineEdit()
        self.find.setPlaceholderText("Find a procedure")
        self.find.setAccessibleName("Find a procedure")
        self.find.setClearButtonEnabled(True)
        self.find.textChanged.connect(self.procedures.look_for)
        choice = card(self.bench_box, self.find, (self.procedures, 1), row(everything, None, self.browse))

        self.title, self.help, self.form = squeezable(heading()), plain_label("", MUTED, wrap=True), Form()
        self.help.setMinimumHeight(3 * self.help.fontMetrics().lineSpacing())
        self.settings = RunSettings(self._preferences, bench)
        self._inputs = scrolling(self.settings.surroundings, self.form, self.settings.rare, None)
        self._inputs.setMinimumWidth(210)
        self.reset = button("&Defaults", lambda: self._fill({}), about="Set the inputs back to their defaults")
        self.saved = SavedSettings(lambda: {"parameters": self.form.changes, **self.settings.reusable})
        self.about = button("?", self.show_help, about="What this procedure does, takes and reports (F1)")
        self.about.setAccessibleName("Help")
        keeping = row(self.saved, self.reset, None)
        inputs = card(row((self.title, 1), self.about), (self._inputs, 1), squeezable(self.help), keeping)

        self.preview, self.refusal, self.estimate = Preview(), Remark(), plain_label(wrap=True)
        self.run = button("&Run", lambda: self.once_checked(self._start), "main", "Start now (F5)")
        self.add = button("&Add to queue", lambda: self.once_checked(self._enqueue))
        self.add_range = button(
            "Vary device, &T…", self._vary, about="Measure several devices, temperatures or settings"
        )
        self.copy = button("&Copy as command", lambda: self.once_checked(self._copy))
        self.settings.last_row.addWidget(self.copy)
        actions = row(None, self.add_range, self.add, self.run)
        outlook = card(
            (scrolling((self.preview, 1), squeezable(self.estimate)), 1), self.refusal, self.settings, actions
        )
        self.setLayout(stack(split("setup", (choice, 260), (inputs, 470), (outlook, 610))))

        self.procedures.chosen.connect(self._load)
        self.settings.edited.connect(self._edited)
        self.settings.helped.connect(self.help.setText)
        self.saved.chosen.connect(self._fill)
        self.saved.said.connect(self.said)
        QShortcut(Qt.Key_F1, self, self.show_help)
        bench.changed.connect(self._bench_changed)
        dispatcher.changed.connect(self._enable)
        self._enable()

    def once_checked(self, action: Callable[[Entry], Any]) -> None:
        """Check what is in the inputs now, and act unless it is refused."""
        self._action_after_check = action
        self._check()

    def press_run(self) -> None:
        if self._dispatcher.current:
            self.said.emit("Another run is under way. Add this one to the queue, or stop that one first.")
        self.run.click()

    def cancel(self) -> None:
        self._action_after_check = None

    def show_help(self) -> None:
        if self.procedure:
            self.page_of_help = self.page_of_help or ProcedureHelp(self)
            self.page_of_help.show_page(self._name, self.procedure)
            self.page_of_help.show()
            self.page_of_help.raise_()

    def load_settings(self, run: Run, name: str) -> None:
        """Fill in the settings of a past run of the procedure `name`.

        This never changes to a hardware bench, nor away from one.
        """
        self._wanted = (name, run.facts)
        bench = run.facts.get("bench")
        if self._bench.kind == "simulated" and bench in self._bench.installed and bench != self._bench.name:
            self._bench.choose(bench)
        else:
            self.procedures.choose(name)

    def _fill(self, settings: Mapping[str, Any]) -> None:
        self.settings.fill(settings)
        self.form.fill(settings.get("parameters", {}))
        self._say_what_is_left_out(settings)

    def _say_what_is_left_out(self, settings: Mapping[str, Any]) -> None:
        if lacking := self.settings.lacks(settings):
            self.said.emit(f"Loaded without {' and '.join(lacking)}, which this bench has no use for.")

    def _order_tab_key(self) -> None:
        order = [self.about, *self.settings.tab_order, *self.form.tab_order, *self.settings.rare.tab_order]
        order += [self.saved, self.reset]
        for one, other in pairwise(order):
            QWidget.setTabOrder(one, other)

    def _bench_changed(self) -> None:
        self._edited()
        self._order_tab_key()
        if self._bench.file and self._bench.file is not self._surveyed:
            self._surveyed = self._bench.file
            self.procedures.survey()
            if self._wanted:
                self.procedures.choose(self._wanted[0])

    def _load(self, name: str) -> None:
        self._name = ""
        self._edited()
        self.title.setText(Path(name).name)

        def failed(reason: str) -> None:
            self._build("", None)
            self._show(Rejected(reason))

        self._worker.submit("form", lambda: checks.procedure_named(name), lambda kind: self._build(name, kind), failed)

    def _build(self, name: str, procedure: type | None) -> None:
        old, self.form = self.form, Form(procedure)
        swap(old, self.form, self.about)
        self._order_tab_key()
        self._inputs.verticalScrollBar().setValue(0)
        self._name, self.procedure = name, procedure
        self.pymeasure_hosted = procedure is not None and checks.is_pymeasure_hosted(procedure)
        self.settings.suit(procedure)
        self.saved.procedure = name
        self.help.clear()
        if procedure is None:
            return
        self.procedures.describe(name, summary := checks.summary(procedure))
        self.help.setText(summary)
        values = self._preferences.get("inputs", {}).get(name, {})
        if self._wanted and self._wanted[0] == name:
            values = self._wanted[1].get("parameters", {})
            self.settings.fill_from_run(self._wanted[1])
            self._say_what_is_left_out(self._wanted[1])
        self._wanted = None
        self.form.fill(values)
        self.form.edited.connect(self._edited)
        self.form.helped.connect(self.help.setText)
        if self.page_of_help and self.page_of_help.isVisible():
            self.page_of_help.show_page(name, procedure)
        self._check()

    def _edited(self) -> None:
        """Check the inputs again once the typing pauses. A button press is dropped, as it was for other inputs."""
        self.accepted, self._action_after_check = None, None
        self._worker.cancel("check")
        self._typing.start(TYPING_MS)
        self._enable()

    def _step(self) -> RunStep:
        """The run as it is typed, or `Refused`."""
        return self._step_with(self.settings.keys(pymeasure_hosted=self.pymeasure_hosted))

    def _step_with(self, keys: Mapping[str, Any]) -> RunStep:
        return RunStep(run=self._name, parameters=self.form.changes | self.settings.held, **self.settings.waits, **keys)

    def _check(self) -> None:
        self._typing.stop()
        if self._bench.problem and not self.pymeasure_hosted:
            return self._show(Rejected(self._bench.problem))
        if not self._name or not (self._bench.file or self.pymeasure_hosted):
            return None
        self._preferences.set(inputs=self._preferences.get("inputs", {}) | {self._name: self.form.changes})
        self.form.offer(None if self.pymeasure_hosted else self._bench.file, self.settings.device_name)
        keys, unreadable = self.settings.readable_keys(pymeasure_hosted=self.pymeasure_hosted)
        step = self._step_with(keys)
        return self._worker.submit(
            "check",
            lambda: _with_faults(checks.check(step), unreadable),
            self._show,
            lambda why: self._show(Rejected(why)),
        )

    def _show(self, verdict: Accepted | Rejected) -> None:
        action, self._action_after_check = self._action_after_check, None
        faults = verdict.faults if isinstance(verdict, Rejected) else {}
        marked = self.form.show_verdict(verdict)
        marked += self.settings.mark({name: self.form.worded(reason) for name, reason in faults.items()})
        if isinstance(verdict, Rejected):
            self.accepted = None
            labels = ", ".join(f"“{each.label.text()}”" for each in marked)
            self.refusal.say(f"Refused because of {labels}." if marked else self.form.worded(verdict.reason))
            self.preview.show_plan(None, None, "Nothing will be applied until this is put right.")
            self.estimate.clear()
            if marked and not (self.focusWidget() and self._inputs.isAncestorOf(self.focusWidget())):
                self._inputs.ensureWidgetVisible(marked[0].input, 0, 90)  # but never away from where the operator types
        else:
            self.accepted = verdict
            self.refusal.say("")
            why_not = "It has its own instruments, so there is no preview." if self.pymeasure_hosted else ""
            self.preview.show_plan(verdict.traces, verdict.first_shot, why_not or "It drives no terminal.")
            self.estimate.setText("" if self.pymeasure_hosted else _outlook(verdict))
        self._enable()
        self.checked.emit()
        if action and self.accepted:
            if self._bench.agrees(entry := self.accepted.entry):
                action(entry)
            else:
                self.said.emit("The bench file has changed, so nothing was done. Look at the banner.")

    def _enable(self) -> None:
        ready = bool(self._name) and (self._typing.isActive() or not self.refusal.text())
        is_real = self.pymeasure_hosted or self._bench.kind == "hardware"
        for each in (self.add, self.copy):
            each.setEnabled(ready)
        for each in (self.add_range, self.saved, self.reset, self.about):
            each.setEnabled(bool(self._name))
        self.run.setEnabled(ready and not self._dispatcher.current)
        self.run.setText("&Run on hardware" if is_real else "&Run")
        restyle(self.run, look="danger" if is_real else "main")

    def _start(self, entry: Entry) -> None:
        if not self._dispatcher.current:
            self._dispatcher.start(entry)
            self.started.emit()

    def _enqueue(self, entry: Entry) -> None:
        self._dispatcher.set_pending([*self._dispatcher.pending, entry])
        then = "goes on by itself" if self._dispatcher.going else "waits for “Start queue”"
        self.said.emit(f"Added 1 run to the queue, which {then}.")

    def _copy(self, entry: Entry) -> None:
        assert isinstance(entry.step, RunStep)
        line = command_line([*run_arguments(entry.step), "--out", f"{Path(entry.step.out).as_posix()}/"])
        QApplication.clipboard().setText(line)
        self.said.emit(f"Copied: {line}")

    def _vary(self) -> None:
        try:
            self.vary_wanted.emit(self._step())
        except Refused as refusal:
            self._show(Rejected(str(refusal)))

    def _browse(self) -> None:
        choose_file(self, "Open a procedure", "", self.procedures.add_file, "Python files (*.py)")


def _with_faults(verdict: Accepted | Rejected, more: Mapping[str, str]) -> Accepted | Rejected:
    """The verdict with `more` faults added: those of inputs that could not be read, and so were not checked."""
    if not more:
        return verdict
    faults = verdict.faults if isinstance(verdict, Rejected) else {}
    return Rejected(next(iter(more.values())), {**faults, **more}, verdict.defaults, verdict.units)


def _listed(terminals: Sequence[str]) -> str:
    if len(terminals) <= _MOST_NAMED:
        return ", ".join(terminals)
    return f"{', '.join(terminals[:2])} and {len(terminals) - 2} more"


def _outlook(verdict: Accepted) -> str:
    estimate, step = verdict.estimate, verdict.entry.step
    assert isinstance(step, RunStep)
    in_slow_motion = (
        f" ({format_duration(estimate.seconds / step.pace)} at this pace)" if step.pace and step.pace != 1 else ""
    )
    cost = [
        f"{'At most ' if estimate.search else ''}{format_duration(estimate.seconds)} of bench time{in_slow_motion}",
        format_count(estimate.shots, "shot"),
        format_count(estimate.readings, "reading"),
        format_quantity(float(estimate.file_bytes), "B", digits=3),
    ]
    spans: dict[str, list[str]] = {}
    for name, (low, high) in estimate.spans.items():
        ends = dict.fromkeys((low, high))
        if estimate.units[name] == "A":
            span = " to ".join(format_quantity(end, "A") for end in ends)
        else:
            span = " to ".join(f"{end:.4g}" for end in ends) + " V"
        spans.setdefault(span, []).append(name)
    levels = [f"{_listed(names)}: {span}" for span, names in spans.items()]
    remarks = [[f"{subject}: {remark}"] for subject, remark in estimate.remarks.items()]
    where = [f"wiring {verdict.wiring}"] if verdict.wiring else []
    return "\n".join(
        "  ·  ".join(parts)
        for parts in (cost, [*levels, f"reads {_listed(estimate.read) or 'no terminal'}", *where], *remarks)
    )
