"""By hand: levels that are held until told otherwise, large digits, and a sound when a probe lands."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from PyQt5.QtCore import Qt
from PyQt5.QtGui import QKeySequence, QShowEvent
from PyQt5.QtWidgets import QCheckBox, QLineEdit, QShortcut, QWidget

from labrc.common import format_quantity, to_number
from labrc.errors import Refused
from labrc.runfile import describe_levels, held_now
from labrc.shot import Terminal
from labrc_gui.bench_choice import BenchBox, BenchChoice
from labrc_gui.dispatcher import Dispatcher
from labrc_gui.hand import sound
from labrc_gui.hand.contact import CONTACT_OHMS, HYSTERESIS, landing_level
from labrc_gui.hand.display import Display
from labrc_gui.hand.levels import LevelLines
from labrc_gui.hand.steering import Steering
from labrc_gui.run_settings import RunSettings
from labrc_gui.widgets import (
    MUTED,
    Remark,
    button,
    card,
    combo,
    plain_label,
    restyle,
    row,
    scrolling,
    split,
    stack,
    swap,
    tip,
)

_INTERVALS = {"10 a second": 0.1, "1 a second": 1.0}


class ByHandPage(QWidget):
    """The page By hand. The first instruction starts a run, and all that follow go into that same run."""

    def __init__(self, dispatcher: Dispatcher, bench: BenchChoice, settings: RunSettings) -> None:
        super().__init__()
        self._dispatcher, self._bench, self._settings = dispatcher, bench, settings
        self.steering = Steering(dispatcher, self)
        self._built_for: object = None
        self._could_start = True
        self._mistake = ""  # why what was last typed was refused before it reached the run
        self.lines, self.display, self.refusal = LevelLines({}, {}), Display(), Remark()
        self.advice = plain_label("", MUTED, wrap=True)
        self._make_controls()
        left = card(
            row((self.bench_box, 2), (self.wiring, 1)),
            row((self.land, 1), (self.probe, 1)),
            self.advice,
            self.refusal,
            (scrolling(self.lines, None), 1),
            row(self.apply, self.rest, None, self.finish),
        )
        terminals = row(
            plain_label("Source"),
            (self.source, 1),
            plain_label("Meter"),
            (self.meter, 1),
            plain_label("Readings"),
            (self.rate, 1),
        )
        contact = row(plain_label("Contact below"), self.threshold, self.sound, None, self.log)
        self.setLayout(stack(split("by hand", (left, 450), (card((self.display, 1), terminals, contact), 890))))
        QShortcut(QKeySequence(Qt.Key_Escape), self, self._escape)
        for box in (self.source, self.meter, self.rate):
            box.activated.connect(lambda: self._send_choices())
        self.threshold.editingFinished.connect(self._send_choices)
        self.wiring.activated.connect(self._build)
        self.log.toggled.connect(self._show)
        self.sound.toggled.connect(lambda on: dispatcher.preferences.set(contact_sound=on))
        for signal in (bench.changed, dispatcher.changed):
            signal.connect(self._follow_bench)
        dispatcher.grown.connect(self._show)
        dispatcher.ticked.connect(self._notice_a_request)

    def showEvent(self, _event: QShowEvent) -> None:
        self._follow_bench()

    def _make_controls(self) -> None:
        preferences = self._dispatcher.preferences
        self.bench_box = BenchBox(self._bench)
        self.wiring, self.source, self.meter, self.rate = combo(), combo(), combo(), combo(list(_INTERVALS))
        self.threshold = QLineEdit(preferences.get("contact_below", format_quantity(CONTACT_OHMS, "ohm")))
        self.threshold.setFixedWidth(90)
        for widget, name, about in (
            (self.wiring, "Wiring", "The wiring that the cables are in"),
            (self.source, "Source", "The terminal whose level gives the resistance, and that is biased for landing"),
            (self.meter, "Meter", "The terminal whose reading is shown in large digits"),
            (self.rate, "Readings", "How often to read. For hours of holding, the slower rate keeps the file small"),
            (self.threshold, "Contact below", f"Contact is lost again at {HYSTERESIS:g} times this resistance"),
        ):
            widget.setAccessibleName(name)
            widget.setToolTip(tip(about))
        self.sound, self.log = QCheckBox("Sou&nd"), QCheckBox("Lo&g scale")
        self.sound.setChecked(preferences.get("contact_sound", True))
        about = "Hold a small level on the source, let the other terminals rest, and listen for contact"
        self.land = button("&Land a probe", self._land, "main", about)
        self.probe = button("", self._move_probe, about="Stands in for the manipulator. Only a simulation has it")
        self.apply = button("&Apply all", self._apply_all, about="Ramp every terminal to what is typed for it")
        self.rest = button("&Rest", self._rest, about="Let every terminal rest, and go on reading")
        about = "Go to rest, close the run file and free the instruments"
        self.finish = button("&Finish", lambda: self.steering.instruct(finish=True), about=about)

    def _follow_bench(self) -> None:
        """Rebuild the page if another bench has been chosen.

        A run that is going keeps its own bench on show, whichever is chosen meanwhile.
        """
        file = self._bench.file
        if self.isVisible() and not self.steering.is_going and file is not self._built_for:
            self._built_for, self.steering.run = file, None
            self.wiring.clear()
            self.wiring.addItems(list(file.wirings) if file else [])
            self._build()
        self._show()

    def _build(self) -> None:
        file, old = self._bench.file, self.lines
        terminals = file.wirings[self.wiring.currentText()] if file else {}
        self.lines, self._mistake = LevelLines(terminals, file.environment.quantities if file else {}), ""
        self.lines.entered.connect(self._entered)
        swap(old, self.lines, self.probe)
        self.wiring.setVisible(self.wiring.count() > 1)
        sources = [name for name, terminal in terminals.items() if terminal.is_driven]
        meters = [name for name, terminal in terminals.items() if terminal.is_read and terminal.width == 1]
        # The likeliest pair: an output, or else the terminal that may carry the most current and is no gate.
        meter = max(meters, key=lambda name: _rank_as_meter(terminals[name]), default="")
        for box, names in ((self.source, sources), (self.meter, meters)):
            box.clear()
            box.addItems(names)
            box.setCurrentText(meter)
        self._show()

    def _attempt(self, instruction: Callable[[], dict[str, Any]], *, may_start: bool = True) -> None:
        """Work out an instruction and send it to the run, or show why it is refused. The run checks it again.

        With `may_start`, a run is started first if the bench is free.
        """
        steering, bench = self.steering, self._bench
        try:
            words, self._mistake = instruction(), ""
            if may_start and steering.can_start and bench.file and bench.kind:
                words |= self._choices()
                keys = self._settings.keys()
                own = {"wiring": self.wiring.currentText(), "out": str(Path(keys["out"]) / "by-hand")}
                steering.start(bench.kind, bench.file.name, keys | own | {"seed": None, "pace": None})
            steering.instruct(**words)
        except Refused as refusal:
            self._mistake = str(refusal) + " The levels are as they were." * steering.is_going
        self._show()

    def _choices(self) -> dict[str, Any]:
        text = self.threshold.text()
        try:
            ohms = to_number(text, "ohm")
        except ValueError:
            ohms = math.nan
        restyle(self.threshold, refused=not 0 < ohms < math.inf)
        if not 0 < ohms < math.inf:
            raise Refused(f"The threshold of contact cannot be {text!r}. Give a resistance, such as 10 Mohm.")
        self._dispatcher.preferences.set(contact_below=text)
        terminals = {"source": self.source.currentText(), "meter": self.meter.currentText()}
        return {**terminals, "threshold": ohms, "interval": _INTERVALS[self.rate.currentText()]}

    def _send_choices(self) -> None:
        self._attempt(self._choices, may_start=False)

    def _entered(self, name: str) -> None:
        if name in self.lines.quantities:
            self._attempt(lambda: {"set": {name: self.lines.set_point(name)}})
        else:
            self._attempt(lambda: {"levels": {name: self.lines.level(name)}})

    @property
    def _sources(self) -> list[str]:
        return [name for name in self.lines.inputs if name in self.lines.terminals]

    def _apply_all(self) -> None:
        self._attempt(lambda: {"levels": {name: self.lines.level(name) for name in self._sources}})

    def _rest(self) -> None:
        self._attempt(lambda: {"levels": dict.fromkeys(self._sources)}, may_start=False)

    def _land(self) -> None:
        source = self.source.currentText()
        terminal, entry = self.lines.terminals[source], self.steering.entry
        kind = entry.kind if entry and self.steering.is_going else self._bench.kind

        def instruction() -> dict[str, Any]:
            if (level := landing_level(terminal)) == terminal.rest:
                raise Refused(f"The bench file lets no probing move {source}. Choose another source, or type a level.")
            for name in self._sources:
                self.lines.inputs[name].setText(format_quantity(level, terminal.level_unit) * (name == source))
            levels = dict.fromkeys(self._sources) | {source: level}
            return {"levels": levels} | self._choices() | ({} if kind == "hardware" else {"lifted": True})

        self.rate.setCurrentIndex(0)
        self._attempt(instruction)

    def _move_probe(self) -> None:
        self._attempt(lambda: {"lifted": not self.steering.state.get("lifted")}, may_start=False)

    def _escape(self) -> None:
        if self.steering.is_going:
            self._dispatcher.stop()

    def _notice_a_request(self) -> None:
        """Update the page if a run by hand has become possible or impossible.

        This is polled, since a batch's request to move the probes comes with no other signal.
        """
        if self.steering.can_start != self._could_start:
            self._could_start = self.steering.can_start
            self._show()

    def _show(self) -> None:
        """Bring the page up to date. While it is hidden it still follows the contact, so that the sound is heard."""
        steering, activity = self.steering, self._dispatcher.activity
        if not (self.isVisible() or steering.is_going):
            return
        going, state, before = steering.is_going, steering.state, self.display.contact
        steered = bool(going and activity and not (activity.paused or activity.stopping or activity.prompt))
        meter = self.lines.terminals.get(self.meter.currentText())
        quantity = meter.quantity if meter else "current"
        self.display.show_run(steering.run, quantity, is_live=steered, log=self.log.isChecked())
        now = self.display.contact
        if self.sound.isChecked() and now is not None and now != bool(before):
            sound.chirp(now)
        if not self.isVisible():
            return
        self.lines.show_run(steering.run if going else None, state.get("set", {}) if going else {})
        self.refusal.say(self._mistake or (state.get("refusal", "") if going else "") or self._bench.problem)
        self.advice.setText(self._advice())
        self._enable(steered)

    def _enable(self, steered: bool) -> None:
        steering = self.steering
        kind = steering.entry.kind if steering.entry and steering.is_going else self._bench.kind
        usable = steered or (steering.can_start and self._bench.file is not None)
        for widget in (self.lines, self.apply, self.source, self.meter, self.rate, self.threshold):
            widget.setEnabled(usable)
        self.land.setEnabled(usable and bool(self.source.count() and self.meter.count()))
        self.land.setText("&Land a probe" + " on hardware" * (kind == "hardware"))
        self.apply.setText("&Apply all" + " on hardware" * (kind == "hardware"))
        restyle(self.land, look="danger" if kind == "hardware" else "main")
        self.probe.setVisible(kind in ("simulated", "emulated"))
        self.probe.setText("Lo&wer the probe" if steered and steering.state.get("lifted") else "L&ift the probe")
        self.probe.setEnabled(steered and bool(steering.state))
        for widget in (self.rest, self.finish):
            widget.setEnabled(steered)
        for widget in (self.bench_box, self.wiring):
            widget.setEnabled(not steering.is_going)

    def _advice(self) -> str:
        steering, activity, run = self.steering, self._dispatcher.activity, self.steering.run
        source = self.lines.terminals.get(self.source.currentText())
        warning = ""
        if source and source.force == "current":
            volts = format_quantity(source.compliance, "V")
            warning = f" In the air, a current source rises to its compliance, so a probe lands with {volts} on it."
        if not steering.is_going:
            if not steering.can_start:
                return "The bench is busy. Wait for the run to end, or stop it."
            if steering.queue_is_asking:
                return f"You can land the probes here. After Finish, the queue asks again.{warning}"
            return f"Land a probe, or type a level and press Enter. It is held until you change it.{warning}"
        if activity and activity.paused:
            return "Paused. Continue brings the levels back."
        if not (run and steering.state):
            return "Opening the bench…"
        levels = describe_levels(run, held_now(run))
        doing = f"Holding {levels}." if levels else "At rest."
        doing += " Finish goes back to the queue's request." if steering.queue_waits else " Esc stops." * bool(levels)
        if steering.state["lifted"]:
            doing += " The simulated probe is in the air: lower it."
        return doing + warning


def _rank_as_meter(meter: Terminal) -> tuple[bool, bool, float]:
    is_output = not meter.is_driven and meter.quantity == "current"
    return is_output, not meter.insulated, (meter.compliance or 0.0) * (meter.force == "voltage")
