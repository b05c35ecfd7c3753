"""What the window remembers from one day to the next, and across being killed."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from PyQt5.QtCore import QLockFile

from labrc.common import CrashSafeRecord, state_folder


class Preferences:
    """The window's remembered settings, as JSON values by key.

    Only the `first` window that is open stores them, so that a second window cannot run its queue again.
    """

    def __init__(self) -> None:
        self._record = CrashSafeRecord(state_folder() / "window")
        self._values = self._record.read()
        self._lock = QLockFile(str(state_folder() / "window.lock"))
        self._lock.setStaleLockTime(0)  # stale only once its process has gone
        self.first = self._lock.tryLock()

    def get(self, key: str, default: Any) -> Any:
        value = self._values.get(key)
        return value if isinstance(value, type(default)) else default

    def set(self, **values: Any) -> None:
        known, self._values = self._values, self._values | values
        if self.first and known != self._values:
            with suppress(OSError):  # a full disk must not get in the way of Stop
                self._record.write(self._values)

    @property
    def folder(self) -> Path:
        """Where runs go: the folder last chosen, else the one that the window was started in."""
        return Path(self.get("folder", "") or Path.cwd())

    def close(self) -> None:
        self.first = False
        self._lock.unlock()
