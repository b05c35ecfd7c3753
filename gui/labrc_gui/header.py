"""What stands above every page: the banner, the state of the run with Stop, and anything that needs the operator."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PyQt5.QtCore import Qt, pyqtSignal
from PyQt5.QtWidgets import QApplication, QFrame, QLineEdit, QProgressBar, QWidget

from labrc.batch import RunStep
from labrc.common import format_count
from labrc_gui import theme
from labrc_gui.dispatcher import Dispatcher, Kind
from labrc_gui.states import doing, ending_of
from labrc_gui.widgets import MUTED, button, plain_label, row, squeezable, stack, tip

STOP_KEY, PAUSE_KEY = "F12", "F8"
# What a batch may offer at a probe station. The first that it offers is the usual answer.
_CHOICES = {
    "": "The probes are down",
    "retry": "Try again",
    "measure": "Measure anyway",
    "skip": "Skip this device",
    "quit": "Take a break",
}

# Hardware differs in its words, its colour and its stripes, so that no one of them has to be noticed.
_STRIPES = ", ".join(f"stop:{at} {colour}" for at, colour in ((0, "#b71c1c"), (0.5, "#b71c1c"), (0.501, "#d32f2f")))
_HAZARD = f"qlineargradient(spread:repeat, x1:0, y1:0, x2:0.03, y2:0, {_STRIPES})"
_BANNERS: dict[Kind | None, tuple[str, str, str, str]] = {
    "simulated": ("SIMULATED", "No instrument is touched", "#dcecfb", "#124a85"),
    "emulated": ("EMULATED", "The real drivers on emulators. No instrument is touched", "#e9e2f8", "#4a2f8a"),
    "hardware": ("HARDWARE", "Voltages reach the sample", _HAZARD, "white"),
    "own": ("HARDWARE", "This procedure opens its own instruments. No limit of labrc holds for it", _HAZARD, "white"),
    None: ("NO BENCH", "", theme.RULE, theme.MUTED),
}


class Banner(QFrame):
    """The coloured bar that names a bench, and says whether it is simulated, emulated or hardware."""

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("banner")
        self.word = plain_label("", "font-weight: 700; font-size: 15px")
        self.bench, self.meaning = plain_label("", "font-weight: 600"), squeezable(plain_label())
        self.setLayout(layout := row(self.word, self.bench, (self.meaning, 1)))
        layout.setContentsMargins(14, 5, 14, 5)
        layout.setSpacing(16)
        self._shown: object = ()

    def show_bench(self, kind: Kind | None, name: str, lead: str = "") -> None:
        if (kind, name) != self._shown:
            self._shown, (word, meaning, ground, ink) = (kind, name), _BANNERS[kind]
            self.word.setText(f"{lead} {word}".strip())
            self.bench.setText(name[:40])
            self.meaning.setText(meaning)
            self.setStyleSheet(f"#banner {{ background: {ground} }} QLabel {{ color: {ink} }}")


class Controls(QWidget):
    """The state and progress of the present step, with the buttons Pause and Stop.

    Stop is never disabled. After a batch, a further button offers to overlay its runs.
    """

    overlay_wanted = pyqtSignal(list)

    def __init__(self, dispatcher: Dispatcher, stop: Callable[[], None]) -> None:
        super().__init__()
        self._dispatcher = dispatcher
        self.state, self.bar = squeezable(plain_label("", MUTED)), QProgressBar()
        self.state.setAlignment(Qt.AlignRight)
        self.bar.setTextVisible(False)
        self.bar.setRange(0, 1000)
        self.pause = button("", self._pause, about="Hold at rest once this shot has ended")
        self.stop = button(f"Stop  {STOP_KEY}", stop, "danger", "Bring the outputs to rest, and hold the queue")
        self.stop.setStyleSheet("font-size: 15px; min-width: 90px; min-height: 20px")
        self.overlay = button("", lambda: self.overlay_wanted.emit(self._batch_files()), "main")
        for each in (self.overlay, self.pause):  # on a small screen they give way to Stop
            each.setMinimumWidth(1)
        progress = QWidget()
        progress.setLayout(stack(None, self.state, self.bar, None))
        self.setLayout(layout := row((progress, 1), self.overlay, self.pause, self.stop))
        layout.setSpacing(10)
        dispatcher.changed.connect(self._show)
        dispatcher.changed.connect(self._offer_overlay)
        dispatcher.ticked.connect(self._show)
        self._show()
        self.overlay.hide()

    def _batch_files(self) -> list[Path]:
        """The run files of the last thing that was measured, if that was a batch and nothing is under way."""
        measured = (entry for entry in reversed(self._dispatcher.done) if isinstance(entry.step, RunStep))
        last = None if self._dispatcher.current else next(measured, None)
        return last.run_files if last and last.is_batch else []

    def _offer_overlay(self) -> None:
        count = len(self._batch_files())
        self.overlay.setText(f"Overlay the {format_count(count, 'run')}")
        self.overlay.setVisible(count > 1)

    def _pause(self) -> None:
        if activity := self._dispatcher.activity:
            activity.send("continue" if activity.paused else "pause")

    def _show(self) -> None:
        entry, activity = self._dispatcher.current, self._dispatcher.activity
        self.state.setText(state := self._state())
        self.state.setToolTip(tip(state))
        is_going = bool(activity and activity.run and activity.run.status == "running")
        self.bar.setVisible(bool(entry and (entry.is_batch or (is_going and not entry.is_by_hand))))
        self.bar.setValue(round(1000 * activity.progress) if activity else 0)
        self.pause.setEnabled(bool(activity and activity.can_pause))
        self.pause.setText(f"{'Continue' if activity and activity.paused else 'Pause'}  {PAUSE_KEY}")

    def _state(self) -> str:
        dispatcher = self._dispatcher
        if entry := dispatcher.current:
            return f"{entry.title}: {doing(dispatcher)}" if dispatcher.activity else f"Queue: {doing(dispatcher)}"
        if dispatcher.going and dispatcher.editing:
            return "The queue waits until its next step has been edited"
        last = [f"{entry.title}: {ending_of(entry)}" for entry in dispatcher.done[-1:]]
        held = f"the queue is waiting, with {format_count(len(dispatcher.pending), 'step')}"
        return "  ·  ".join([*last, held] if dispatcher.pending else last)


class _Strip(QFrame):
    def __init__(self, ink: str, tint: str) -> None:
        super().__init__()
        self.setObjectName("strip")
        self.setStyleSheet(
            f"#strip {{ background: {tint}; border-radius: 6px; padding: 6px }} QLabel {{ color: {ink} }}"
        )
        self.text = squeezable(plain_label(wrap=True))
        self.text.setTextInteractionFlags(Qt.TextSelectableByMouse)
        self.hide()


class Notice(_Strip):
    """A strip that says what went wrong. It stays until it is dismissed, since nobody may have been there to see it."""

    def __init__(self) -> None:
        super().__init__(theme.DANGER, theme.DANGER_TINT)
        self.setLayout(row((self.text, 1), button("Dismiss", self.hide)))

    def say(self, text: str) -> None:
        self.text.setText(text[:900])
        self.show()


class HeldByHand(_Strip):
    """A strip that says that nothing can start while the page By hand has the bench.

    It is shown on the pages from which runs are started.
    """

    def __init__(self, finish: Callable[[], None]) -> None:
        super().__init__(theme.INK, theme.CAUTION_TINT)
        self.text.setText("The page By hand has the bench. No other run can start until that has finished.")
        self.finish = button("Go to rest and finish", finish, "main")
        self.setLayout(row((self.text, 1), self.finish))


class Request(_Strip):
    """A strip that shows what the run or the queue asks of the operator, and takes the answer.

    It never takes the keyboard, so no stray Enter answers it.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__(theme.INK, theme.CAUTION_TINT)
        self._dispatcher = dispatcher
        self.answer = QLineEdit()
        self.answer.setPlaceholderText("Answer, if one is asked for")
        self.answer.setFixedWidth(200)
        self.done = button("Done  F9", self._answer, "main")
        self.answer.returnPressed.connect(self.done.click)
        self.others = {
            name: button(_CHOICES[name], partial(self._choose, name)) for name in ("measure", "skip", "quit")
        }
        self.setLayout(row((self.text, 1), self.answer, *self.others.values(), self.done))
        dispatcher.changed.connect(self._show)
        dispatcher.ticked.connect(self._show)

    def _show(self) -> None:
        prompt = self._dispatcher.prompt
        if prompt:
            elsewhere = bool(prompt.get("at_terminal"))
            self.text.setText(str(prompt["text"])[:2000] + "\nAnswer in the terminal that started the run." * elsewhere)
            choices = prompt.get("choices", [])
            self.answer.setVisible(not (elsewhere or choices or prompt.get("from_queue")))
            for name, choice in self.others.items():
                choice.setVisible(name in choices)
            self.done.setText(f"{_CHOICES[choices[0]] if choices else 'Done'}  F9")
            self.done.setVisible(not elsewhere)
            if self.isHidden():
                QApplication.alert(self.window())
        self.setVisible(bool(prompt))

    def _answer(self) -> None:
        self._choose("" if self.answer.isHidden() else self.answer.text())

    def _choose(self, answer: str) -> None:
        if self._dispatcher.prompt:
            self._dispatcher.answer(answer)
            self.answer.clear()
            self._show()
