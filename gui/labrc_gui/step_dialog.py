"""The dialogs that make a batch of a run, and that edit a waiting step. None is modal, so Stop stays in reach."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from PyQt5.QtCore import QSize, Qt, QTimer
from PyQt5.QtWidgets import QDialog, QFormLayout, QInputDialog, QLineEdit, QPushButton, QTabWidget, QWidget

from labrc.batch import Ask, Repeat, RunStep, SweepStep, Wait
from labrc.bench import BenchFile
from labrc.common import format_count, format_duration
from labrc.errors import Refused
from labrc.procedure import value_as_text
from labrc_gui import checks, step_checks
from labrc_gui.checks import Accepted, Rejected
from labrc_gui.chip_map import ChipMap
from labrc_gui.dispatcher import Dispatcher
from labrc_gui.entry import Entry, Kind
from labrc_gui.form import Form
from labrc_gui.header import Banner
from labrc_gui.vary_form import VaryForm
from labrc_gui.widgets import Listing, Remark, button, plain_label, restyle, row, scrolling, squeezable, stack
from labrc_gui.worker import Worker

TYPING_MS = 250
_TASK = "step"
_LONG_SECONDS = 300  # a bench time above this would put somebody off a rehearsal


class StepDialog(QDialog):
    """The dialog that edits a run or a batch, and checks it as it is typed.

    When the operator confirms it, its entry is passed to `accept_entry(entry, at_once)`.

    checked: the entry for the inputs as they stand. None while that check is under way, and after a refusal.
    """

    def __init__(
        self,
        parent: QWidget,
        entry: Entry,
        dispatcher: Dispatcher,
        worker: Worker,
        accept_entry: Callable[[Entry, bool], Any],
        *,
        is_new: bool,
    ) -> None:
        super().__init__(parent)
        step = entry.step
        assert isinstance(step, RunStep)
        self._step, self._resumes = _with_set_points_apart(step), entry.resumes
        self._dispatcher, self._worker, self._accept_entry, self._is_new = dispatcher, worker, accept_entry, is_new
        self.setWindowTitle(f"A batch of {step.title}" if is_new else f"Edit: {entry.title}")
        self.setAttribute(Qt.WA_DeleteOnClose)
        self.checked: Entry | None = None
        self.form: Form | None = None
        self.vary: VaryForm | None = None
        self._pressed: QPushButton | None = None  # the button that was pressed, while it waits for the check
        self._is_shown_as_real = False
        self._labels: list[str] = []
        self.conditions: dict[str, QLineEdit] = {}
        self._typing = QTimer(self)
        self._typing.setSingleShot(True)
        self._typing.timeout.connect(self._check)
        self.banner, self.tabs, self.remark = Banner(), QTabWidget(), Remark()
        self.sample, self.note = QLineEdit(step.sample), QLineEdit(step.note)
        self.outlook, self.map = squeezable(plain_label("Checking…", "font-weight: 600", wrap=True)), ChipMap()
        self.runs = Listing({"Runs, in their order": 180}, self._label)
        self.add = button(
            "&Add to queue" if is_new else "&Save", lambda: self._press(self.add), "" if is_new else "main"
        )
        self.run = button("&Run now", lambda: self._press(self.run), "main")
        self.cancel = button("Cancel", self.reject)
        self._lay_out()
        for line in (self.sample, self.note):
            line.textChanged.connect(self._edited)
        dispatcher.changed.connect(self._enable)
        dispatcher.stopped.connect(self._forget_press)
        self._enable()
        worker.submit(_TASK, self._load, self._build, self.remark.say)

    def _forget_press(self) -> None:
        """Forget a button press that is still waiting for its check, so that it starts nothing after Stop."""
        self._pressed = None

    def done(self, result: int) -> None:
        self._typing.stop()
        self._worker.cancel(_TASK)
        super().done(result)

    def _lay_out(self) -> None:
        preview = QWidget()
        preview.setFixedWidth(210)
        preview.setLayout(stack(self.outlook, (self.map, 1), (self.runs, 2)))
        self.map.hide()
        self.banner.hide()
        self.sample.setAccessibleName("Sample")
        self.note.setAccessibleName("Note")
        labels = row(plain_label("Sample"), (self.sample, 1), plain_label("Note"), (self.note, 2))
        buttons = row(labels, self.cancel, self.add, *[self.run] * self._is_new)
        self.setLayout(layout := stack(self.banner, row((self.tabs, 1), preview), self.remark, buttons))
        layout.setContentsMargins(10, 10, 10, 10)
        layout.setStretch(1, 1)
        for each in (self.cancel, self.add, self.run):  # Enter in a field must not apply a voltage
            each.setAutoDefault(False)
        self.add.setDefault(True)
        self.resize(self.screen().availableSize().boundedTo(QSize(900, 460)))

    def _load(self) -> tuple[type, BenchFile | None]:
        return checks.procedure_named(self._step.run), BenchFile.load(self._step.bench) if self._step.bench else None

    def _build(self, loaded: tuple[type, BenchFile | None]) -> None:
        (procedure, file), step = loaded, self._step
        self.form = form = Form(procedure)
        form.offer(file, step.parameters.get("bench_device"))
        form.fill(step.parameters)
        self.vary = vary = VaryForm(step, procedure, form.fields, file)
        self.tabs.addTab(scrolling((vary, 1)), "What to &vary")
        self.tabs.addTab(
            scrolling(form, self._conditions_of(form, file), None), f"&Inputs of {step.title.replace('&', '&&')}"
        )
        if self._is_new or isinstance(step, SweepStep):
            vary.devices.setFocus()
        else:
            self.tabs.setCurrentIndex(1)
        if file:
            self._show_bench("simulated" if file.simulated else "emulated" if step.emulate else "hardware", file.name)
        form.edited.connect(self._edited)
        vary.edited.connect(self._edited)
        self._check()

    def _conditions_of(self, form: Form, file: BenchFile | None) -> QFormLayout:
        """Inputs for what every run takes from its bench, unless the procedure has its own of that name."""
        step, layout = self._step, QFormLayout()
        offered = {
            "hold": ("Hold", "Such as gate=0.3", file is not None),
            "bench_device": ("Device of the bench", "", bool(file and len(file.devices) > 1)),
            "when": ("Begin when", "Such as T<80", bool(file and file.environment.quantities)),
        }
        for name, (label, hint, applies) in offered.items():
            if applies and name not in form.fields:
                self.conditions[name] = line = QLineEdit(value_as_text((step.parameters | step.waits).get(name, "")))
                line.setPlaceholderText(hint)
                line.textChanged.connect(self._edited)
                layout.addRow(label, line)
        return layout

    def _typed_step(self) -> RunStep:
        assert self.form and self.vary
        shown = {*self.form.fields, *self.conditions}
        others = {name: value for name, value in self._step.parameters.items() if name not in shown}
        others |= {name: line.text().strip() for name, line in self.conditions.items() if line.text().strip()}
        # A level that the step states stays stated, since that is how a large default is accepted on hardware.
        stated = {
            name: field.text
            for name, field in self.form.fields.items()
            if field.is_level and field.text and name in self._step.parameters
        }
        when = others.pop("when", "") if "when" in self.conditions else self._step.when
        labels = {"sample": self.sample.text().strip(), "note": self.note.text(), "when": when}
        return self.vary.applied_to(
            self._step.model_copy(update={"parameters": others | stated | self.form.changes, **labels})
        )

    def _edited(self) -> None:
        """Check the inputs again once the typing pauses. A button press is dropped, as it was for other inputs."""
        self.checked = self._pressed = None
        if self.form:
            self._worker.cancel(_TASK)
        self._typing.start(TYPING_MS)

    def _press(self, pressed: QPushButton) -> None:
        self._pressed, self._is_shown_as_real = pressed, self.run.property("look") == "danger"
        self._check()

    def _check(self) -> None:
        self._typing.stop()
        if not self.form:
            return
        try:
            step, resumes = self._typed_step(), self._resumes
        except Refused as refusal:
            self._refuse(str(refusal))
        else:
            self._worker.submit(_TASK, lambda: _verdicts(step, resumes), lambda both: self._show(*both), self._refuse)

    def _refuse(self, reason: str) -> None:
        self._show(reason, Rejected(reason))

    def _show(self, verdict: Entry | str, of_inputs: Accepted | Rejected) -> None:
        assert self.form
        pressed, self._pressed = self._pressed, None
        marked = self.form.show_verdict(of_inputs)
        self.checked = entry = verdict if isinstance(verdict, Entry) else None
        where = " The inputs are marked on the second tab." * bool(marked)
        self.remark.say(self.form.worded(verdict) + where if isinstance(verdict, str) else "")
        outcomes = entry.outcomes if entry else None
        self.outlook.setText(_outlook(entry) if entry else "Nothing will be applied until this is put right.")
        self.map.setVisible(bool(outcomes and outcomes.cells))
        self.map.show_outcomes(outcomes)
        self._labels = [point.label for point in outcomes.points] if outcomes else []
        self.runs.fill(range(len(self._labels)))
        self.runs.resizeColumnToContents(0)
        self.sample.setPlaceholderText("Each device's name" if outcomes and outcomes.cells else "")
        if entry:
            self._show_bench(entry.kind, entry.bench)
        # Hardware starts only from a button that said so when it was pressed.
        if entry and pressed and not (pressed is self.run and entry.is_real and not self._is_shown_as_real):
            try:
                self._accept_entry(entry, pressed is self.run)
            except Refused as refusal:
                self.remark.say(str(refusal))
            else:
                self.accept()

    def _show_bench(self, kind: Kind, name: str) -> None:
        is_real = kind in ("hardware", "own")
        self.banner.show_bench(kind, name)
        self.banner.show()
        self.run.setText("&Run now" + " on hardware" * is_real)
        restyle(self.run, look="danger" if is_real else "main")

    def _label(self, number: int) -> list[str]:
        return self._labels[number : number + 1] or [""]

    def _enable(self) -> None:
        self.run.setEnabled(not self._dispatcher.current)


def _with_set_points_apart(step: RunStep) -> RunStep:
    """The step with its set points moved to its key `set`. A queue file may have them among the parameters."""
    if not isinstance(among := step.parameters.get("set"), dict):
        return step
    parameters = {name: value for name, value in step.parameters.items() if name != "set"}
    return step.model_copy(update={"parameters": parameters, "set": among | step.set})


def _verdicts(step: RunStep, resumes: Path | None) -> tuple[Entry | str, Accepted | Rejected]:
    """Check a step, and return its entry or its refusal, together with the check of a single run.

    That run has the same inputs, and the form takes its defaults from it.
    """
    one = checks.check(RunStep(**step.model_dump(include=set(RunStep.model_fields))))
    if not isinstance(step, SweepStep):
        return one.entry if isinstance(one, Accepted) else one.reason, one
    try:
        entry = step_checks.checked_entry(step, resumes)
    except Refused as refusal:
        return str(refusal).replace("--pass", "“Passes if”"), one
    return entry, replace(one, faults={}) if isinstance(one, Rejected) else one  # what is varied has cured those


def _outlook(entry: Entry) -> str:
    time = f"About {format_duration(entry.seconds)} of bench time." * bool(entry.seconds)
    if entry.seconds > _LONG_SECONDS and isinstance(entry.step, RunStep) and not (entry.is_real or entry.step.pace):
        time += " With no hardware, the waits are skipped."
    if not entry.outcomes:
        return f"One run, since nothing is varied. {time}"
    runs, devices = len(entry.outcomes.points), len(entry.outcomes.verdicts())
    each = f": {runs // devices:,} on each of {format_count(devices, 'device')}" if devices else ""
    return f"{format_count(runs, 'run')}{each}. {time}"


def plain_step_dialog(parent: QWidget, step: Wait | Ask | Repeat, accept_entry: Callable[[Entry], Any]) -> QDialog:
    """Make the dialog that edits a wait, a request or a repeat, each of which has only one value."""

    def accepted(value: Any) -> None:
        if value != "":
            accept_entry(checks.entry_for(step.model_copy(update={key: value})))

    dialog = QInputDialog(parent)
    dialog.setAttribute(Qt.WA_DeleteOnClose)
    dialog.setWindowTitle("Edit the step")
    if isinstance(step, Wait):
        key, label = "wait", "Seconds to wait at rest"
        dialog.setDoubleRange(0, 1e7)
        dialog.setDoubleValue(step.wait)
        dialog.doubleValueSelected.connect(accepted)
    elif isinstance(step, Repeat):
        key, label = "repeat", "How many times in all"
        dialog.setIntRange(1, 5000)
        dialog.setIntValue(step.repeat)
        dialog.intValueSelected.connect(accepted)
    else:
        key, label = "ask", "What to ask of the operator"
        dialog.setTextValue(step.ask)
        dialog.textValueSelected.connect(lambda text: accepted(text.strip()))
    dialog.setLabelText(label)
    return dialog
