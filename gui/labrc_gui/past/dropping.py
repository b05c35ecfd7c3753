"""Files that are dropped on the window."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from PyQt5.QtCore import QEvent, QObject, Qt
from PyQt5.QtGui import QDropEvent
from PyQt5.QtWidgets import QWidget


class FileDrops(QObject):
    """Gives the files and folders of a drop to `take`. A drop is always a copy, so that no file manager deletes one."""

    def __init__(self, window: QWidget, take: Callable[[list[Path]], object]) -> None:
        super().__init__(window)
        self._take = take
        window.setAcceptDrops(True)
        window.installEventFilter(self)

    def eventFilter(self, _watched: QObject, event: QEvent) -> bool:
        if not isinstance(event, QDropEvent):
            return False
        if not (paths := [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]):
            return False
        event.setDropAction(Qt.CopyAction)
        event.accept()
        if event.type() == QEvent.Drop:
            self._take(paths)
        return True
