"""One process owns an instrument at a time, and leaves a note of what it is doing with it.

A driver's `resources` name the physical things that it takes: an address, a module. Each has a lock, which the system
frees when its holder dies, and a note, which stays. A note with a `wiring` says that the outputs may be away from rest.
"""

from __future__ import annotations

import hashlib
import os
import re
import secrets
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from labrc.errors import Refused
from labrc.folders import state_folder
from labrc.hardware.record import Record

GUARDIAN = "the guardian, which is parking it after a crash"
_GLANCE_SECONDS = 0.3  # a guardian that is only looking holds a lock for less than this
_GUARDIAN_SECONDS = 15.0


def instruments_folder(emulated: bool) -> Path:
    folder = state_folder().absolute() / ("emulated" if emulated else "hardware")
    folder.mkdir(exist_ok=True)
    return folder


def file_name(text: str) -> str:
    """A name that is legal on every system, and the same whatever the letter case."""
    text = text.strip().casefold()
    return f"{re.sub(r'[^a-z0-9]+', '-', text)[:32].strip('-')}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


class Ownership:
    """The locks and notes of some resources. As a context manager it holds all the locks, or is refused."""

    def __init__(self, folder: Path, resources: Iterable[str]) -> None:
        self.folder = folder
        self._resources = dict(sorted((file_name(resource), resource) for resource in resources))
        self._locks = {name: FileLock(folder / f"{name}.lock", thread_local=False) for name in self._resources}
        self._notes = {name: Record(folder / f"{name}.note") for name in self._resources}
        self._held = ExitStack()
        self.note: dict[str, Any] = {}

    @property
    def resources(self) -> list[str]:
        return list(self._resources.values())

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for name, lock in self._locks.items():
                self._acquire(name)
                stack.callback(lock.release)
            self._held = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def wait_until_free(self, seconds: float) -> bool:
        try:
            with next(iter(self._locks.values())).acquire(timeout=seconds, poll_interval=0.05):
                return True
        except Timeout:
            return False

    def notes(self) -> list[dict[str, Any]]:
        """What the last users of these resources left, each once."""
        found = [record.read() for record in self._notes.values()]
        return list({note["token"]: note for note in found if note}.values())

    def sign(self, owner: str, **facts: Any) -> None:
        """Start a new note."""
        since = time.strftime("%Y-%m-%d %H:%M:%S")
        self.note = {"token": secrets.token_hex(8), "owner": owner, "pid": os.getpid(), "since": since}
        self.update(resources=self.resources, **facts)

    def update(self, **changes: Any) -> None:
        self.leave(self.note | changes)

    def leave(self, note: Mapping[str, Any]) -> None:
        self.note = dict(note)
        for record in self._notes.values():
            record.read()  # another process may have written since
            record.write(note)

    def _acquire(self, name: str) -> None:
        start = time.monotonic()
        while True:
            try:
                self._locks[name].acquire(timeout=_GLANCE_SECONDS)
                return
            except Timeout:
                note = self._notes[name].read()
            if not note.get("parking") or time.monotonic() - start > _GUARDIAN_SECONDS:
                break
        owner = GUARDIAN if note.get("parking") else note.get("owner") or "another program"
        details = f" (process {note['pid']}, since {note['since']})" if note and not note.get("parking") else ""
        raise Refused(f"{self._resources[name]} is in use by {owner}{details}. Wait for that to end, or stop it.")
