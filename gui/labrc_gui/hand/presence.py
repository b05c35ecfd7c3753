"""How a run that is steered by hand knows that its window is still there. It needs no Qt.

The window locks a file, and the system frees that lock when the window dies. The window also touches the file as it
draws, and stops doing so if it freezes.
"""

from __future__ import annotations

import os
import time
import uuid
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from labrc.common import state_folder

FROZEN_SECONDS = 15.0


def _path(token: str) -> Path:
    return state_folder() / f"by-hand-{token}.lock"


class Presence:
    """The window's side: it holds the lock and touches the file. The run is given the `token`, which names the file."""

    def __init__(self) -> None:
        self.token = f"w{uuid.uuid4().hex[:12]}"
        self._lock = FileLock(_path(self.token))
        self._lock.acquire()

    def show_life(self) -> None:
        with suppress(OSError):
            os.utime(_path(self.token))

    def end(self) -> None:
        self._lock.release()
        with suppress(OSError):
            _path(self.token).unlink()


class Lookout:
    """The run's side: it watches the file, to tell whether the window has died or frozen."""

    def __init__(self, token: str) -> None:
        self._path, self._touched, self._seen = _path(token), 0, time.monotonic()

    def why_unseen(self) -> str:
        """Why nobody can see the levels any more; "" as long as the window is there."""
        with suppress(OSError):
            if (touched := self._path.stat().st_mtime_ns) != self._touched:
                self._touched, self._seen = touched, time.monotonic()
        try:
            with FileLock(self._path, timeout=0):
                pass
        except (Timeout, OSError):
            frozen = time.monotonic() - self._seen > FROZEN_SECONDS
            return f"Stopped because its window has not responded for {FROZEN_SECONDS:g} s." * frozen
        with suppress(OSError):
            self._path.unlink()
        return "Stopped because its window has gone."
