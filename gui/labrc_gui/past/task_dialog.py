"""What the dialogs of the page Past runs share."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from PyQt5.QtCore import Qt, pyqtSignal
from PyQt5.QtWidgets import QDialog, QFormLayout, QWidget

from labrc_gui.widgets import MUTED, Part, Remark, button, plain_label, row, stack
from labrc_gui.worker import Worker

Answer = TypeVar("Answer")


class TaskDialog(QDialog):
    """A dialog that takes the settings for some slow work, and then has a worker do it.

    It is not modal, so Stop stays in reach, and it stays open if the work is refused.

    `completed` gives a sentence on what was done, remarks on it, and the paths of any new runs.
    """

    completed = pyqtSignal(str, list, list)

    def __init__(self, parent: QWidget, worker: Worker, title: str, verb: str) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.worker, self.form = worker, QFormLayout()
        self.remark, self.busy = Remark(), plain_label("", MUTED)
        self.go = button(verb, self.begin, "main")
        self.go.setDefault(True)
        self.setMinimumWidth(480)

    def lay_out(self, *parts: Part) -> None:
        self.setLayout(layout := stack(*parts, self.remark, row(self.busy, None, button("Close", self.close), self.go)))
        layout.setContentsMargins(12, 12, 12, 12)

    def begin(self) -> None:
        raise NotImplementedError

    def work(self, task: Callable[[], Answer], done: Callable[[Answer], object]) -> None:
        """Have the worker do `task`, and pass its answer to `done`.

        The work goes on to its end if the dialog is closed, and a refusal brings the dialog back.
        """

        def ended(then: Callable[[], object]) -> None:
            self.go.setEnabled(True)
            self.busy.setText("")
            then()

        self.go.setEnabled(False)
        self.remark.say("")
        self.busy.setText("Working…")
        self.worker.submit(
            f"task {id(self)}",
            task,
            lambda answer: ended(lambda: done(answer)),
            lambda why: ended(lambda: self.refuse(why)),
        )

    def refuse(self, why: str) -> None:
        self.remark.say(why)
        self.show()

    def complete(self, sentence: str, remarks: list[str], runs: list[str]) -> None:
        self.completed.emit(sentence, remarks, runs)
        self.setAttribute(Qt.WA_DeleteOnClose)
        self.close()
