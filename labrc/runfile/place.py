"""Keeping a run's journal and lock in place while other programs delete, replace and move things around it."""

from __future__ import annotations

import logging
import os
import sys
from contextlib import suppress
from pathlib import Path

from labrc.common.folders import state_folder
from labrc.errors import Refused
from labrc.runfile.hdf5 import DamagedFile, Hdf5Reader
from labrc.runfile.journal import JournalLost, JournalWriter
from labrc.runfile.lock import RunLock, note_move
from labrc.runfile.paths import HDF5_MAGIC, is_blank, sidecar_path, starts_with, unused_path

log = logging.getLogger(__name__)


class RunLocation:
    """The path of a run that is being written.

    `path` changes if the run's folder is renamed, or if another run takes its name.
    """

    def __init__(self, path: Path, journal: JournalWriter, lock: RunLock) -> None:
        self.path, self._journal, self._lock = path, journal, lock
        self._watched = journal.is_at(journal.path)  # some network drives cannot tell one file from another
        self._earlier: list[Path] = []
        self._folder: int | None = None
        if sys.platform == "linux":
            self._folder = os.open(path.parent, os.O_PATH)

    def keep(self) -> None:
        """Put the journal and the lock back if they have gone. If that fails, the next record raises the reason."""
        if not self._watched:
            return
        with suppress(OSError):  # a network drive that does not answer just now
            if not self._journal.is_at(sidecar_path(self.path, "journal")):
                path = self._present_folder() / self.path.name
                self._move_to(unused_path(path) if self._journal.is_rival(sidecar_path(path, "journal")) else path)
            self._lock.renew(self.path)

    def give_way(self, run_id: str) -> None:
        """Move to another name if the file that now has this run's name is anything but a copy of this run."""
        try:
            ours = Hdf5Reader(self.path).facts.get("id") == run_id
        except DamagedFile:
            ours = not self.path.is_dir() and (is_blank(self.path) or starts_with(self.path, HDF5_MAGIC))
        except Refused:
            ours = False
        if not ours:
            self._move_to(unused_path(self.path))

    def release(self) -> None:
        self._lock.release()
        if self._folder is not None:
            os.close(self._folder)
            self._folder = None

    def _present_folder(self) -> Path:
        if self._folder is not None:
            with suppress(OSError):
                folder = Path(f"/proc/self/fd/{self._folder}").readlink()
                if folder.samefile(f"/proc/self/fd/{self._folder}") and folder != self.path.parent.resolve():
                    return folder
        return self.path.parent

    def _move_to(self, path: Path) -> None:
        try:
            self._journal.put_at(sidecar_path(path, "journal"))
        except OSError as error:
            try:
                path = unused_path(state_folder() / "rescued" / path.name)
                self._journal.put_at(sidecar_path(path, "journal"))
            except OSError:
                lost = f"The journal of {self.path} was removed, and cannot be put back ({error.strerror})."
                self._journal.fail(JournalLost(f"{lost} Record into a folder that no other program changes."))
                raise
        if path != self.path:
            log.warning("%s was moved, removed or replaced during the run, which is now kept as %s.", self.path, path)
            self._earlier.append(self.path)
            self.path = path
            for earlier in self._earlier:
                note_move(earlier, path)
        self._lock.renew(path)
