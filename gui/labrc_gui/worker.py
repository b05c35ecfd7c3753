"""Slow work, kept away from the thread that has to answer the Stop button."""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from PyQt5.QtCore import QObject, Qt, pyqtSignal

from labrc.errors import explain

Answer = TypeVar("Answer")
_Task = tuple[Callable[[], Any], Callable[[Any], Any], Callable[[str], Any]]


class Worker(QObject):
    """Does slow tasks in a background thread, one at a time.

    A task replaces any earlier one with the same key, whose answer is then dropped.
    """

    _returned = pyqtSignal(str, object, object)
    _busy = 0  # how many workers have a thread going

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._tasks: dict[str, _Task] = {}
        self._thread: threading.Thread | None = None
        self._returned.connect(self._deliver, Qt.QueuedConnection)

    @property
    def idle(self) -> bool:
        return not self._tasks and self._thread is None

    def submit(
        self, key: str, work: Callable[[], Answer], done: Callable[[Answer], Any], failed: Callable[[str], Any]
    ) -> None:
        """Call `work` in the background, and then in the window's thread `done(answer)`, or `failed(reason)`."""
        self._tasks[key] = (work, done, failed)
        self._start()

    def cancel(self, key: str) -> None:
        self._tasks.pop(key, None)

    def close(self) -> None:
        self._tasks.clear()
        self._join(seconds=5.0)

    def _start(self) -> None:
        if self._tasks and self._thread is None:
            # No garbage is collected meanwhile: that might happen in the worker's thread, and Qt crashes if a widget
            # is destroyed there.
            Worker._busy += 1
            gc.disable()
            self._thread = threading.Thread(target=self._work, args=next(iter(self._tasks.items())), daemon=True)
            self._thread.start()

    def _work(self, key: str, task: _Task) -> None:
        try:
            outcome = (task[1], task[0]())
        except BaseException as error:  # a user's procedure file may even call sys.exit
            outcome = (task[2], explain(error))
        self._returned.emit(key, task, outcome)

    def _join(self, seconds: float | None = None) -> None:
        if self._thread:
            self._thread.join(seconds)
            self._thread = None
            Worker._busy -= 1
            if not Worker._busy:
                gc.enable()

    def _deliver(self, key: str, task: _Task, outcome: tuple[Callable[[Any], Any], Any]) -> None:
        self._join()
        try:
            if self._tasks.get(key) == task:
                del self._tasks[key]
                outcome[0](outcome[1])
        finally:
            self._start()
