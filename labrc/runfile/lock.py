"""Telling a running run from a dead one. The system frees a dead process's lock, whereas a process id can be reused.

A writer holds two locks. The one beside the run is seen by other accounts and computers. The one in labrc's own folder
is out of reach of backup and sync programs, and of whoever tidies the folder of the run.
"""

from __future__ import annotations

import hashlib
import os
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from labrc.common.folders import state_folder
from labrc.runfile.paths import sidecar_path

_HEARTBEAT_SECONDS = 5.0


def _private_lock(run: Path) -> Path:
    return state_folder() / f"run-{hashlib.sha256(os.fsencode(run.resolve())).hexdigest()[:32]}.lock"


def note_move(run: Path, new: Path) -> None:
    """Leave the new path of a run for those who were following or steering it."""
    with suppress(OSError):
        _private_lock(run).with_suffix(".moved").write_bytes(os.fsencode(new))


def moved_to(run: Path) -> Path | None:
    """The new path of a run that was moved from this one while it was being written, or None."""
    with suppress(OSError):
        return Path(os.fsdecode(_private_lock(run).with_suffix(".moved").read_bytes()))
    return None


class _HeldLock:
    def __init__(self, path: Path) -> None:
        self._lock = FileLock(path, timeout=0, thread_local=False)
        self._lock.acquire()
        self.path, self._identity = path, path.stat()

    def is_at(self, path: Path) -> bool:
        return path.exists() and os.path.samestat(self._identity, path.stat())

    def release(self) -> None:
        self._lock.release()
        with suppress(OSError):
            if self.is_at(self.path):
                self.path.unlink()


class RunLock:
    """The locks that show that a run is being written. It raises `filelock.Timeout` if another writer holds them."""

    def __init__(self, run: Path) -> None:
        self._beside = _HeldLock(sidecar_path(run, "lock"))
        self._private: _HeldLock | None = None
        self.renew(run)
        with suppress(OSError):
            _private_lock(run).with_suffix(".moved").unlink()

    def renew(self, run: Path) -> None:
        """Hold the locks of this path, after the run has moved there or a lock file was deleted or replaced."""
        with suppress(OSError):  # a reader may be probing it, and the next call tries again
            if self._beside.is_at(path := sidecar_path(run, "lock")):
                self._beside.path = path
            else:
                old, self._beside = self._beside, _HeldLock(path)
                old.release()
        with suppress(OSError):
            if not (self._private and self._private.is_at(_private_lock(run))):
                previous, self._private = self._private, _HeldLock(_private_lock(run))
                if previous:
                    previous.release()

    def release(self) -> None:
        self._beside.release()
        if self._private:
            self._private.release()


def is_running(run: Path) -> bool | None:
    """Whether the writer of a run is alive. None if the lock cannot be tried, as in a folder that is read-only."""
    with suppress(OSError):
        if _is_held(_private_lock(run), tidy=True):
            return True
    try:
        return _is_held(sidecar_path(run, "lock"))
    except OSError:
        return None


def wait_for_journal(run: Path) -> bool:
    """Wait for the writer of a run, if there is one, to put back a journal that was just deleted. True if it does."""
    deadline = time.monotonic() + _HEARTBEAT_SECONDS
    while is_running(run) and time.monotonic() < deadline:
        if sidecar_path(run, "journal").is_file():
            return True
        time.sleep(0.05)
    return False


def has_heartbeat(run: Path) -> bool:
    """Whether the journal was touched just now, as its writer does every second."""
    return abs(time.time() - sidecar_path(run, "journal").stat().st_mtime) < _HEARTBEAT_SECONDS


def _is_held(lock: Path, *, tidy: bool = False) -> bool:
    """Whether a process holds this lock. With `tidy`, a lock file that a killed writer has left is removed."""
    if not lock.exists():
        return False
    try:
        # One reader at a time, or one would take the other's probe for the writer.
        with FileLock(state_folder() / "probe.lock"):
            with FileLock(lock, timeout=0):
                pass
            if tidy:
                lock.unlink(missing_ok=True)
    except Timeout:
        return True
    return False
