"""One process owns an instrument at a time, and leaves a note of what it is doing with it.

A driver's `resources` name the physical things that it takes: an address, a module. Each has a lock, which the system
frees when its holder dies, and a note, which stays. A note with a `wiring` says that the outputs may be away from rest,
and one with `set_points` says so of a lamp, or whatever else of the environment has a `rest`.

All accounts of the PC share the locks and the notes. The bench file that goes with a note stays in its own account's
folder, because a bench file names drivers and libraries to load, and no account may choose those for another.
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

from filelock import BaseFileLock, FileLock, Timeout

from labrc.common.folders import shared_folder, state_folder
from labrc.common.record import CrashSafeRecord
from labrc.errors import Refused

GUARDIAN = "the guardian, which is bringing it to rest"
GLANCE_SECONDS = 0.3  # a program that is only looking holds a lock for less than this
_GUARDIAN_SECONDS = 30.0  # a guardian that cannot reach its instruments lets go between its attempts, within this time


def instruments_folder(emulated: bool) -> Path:
    """Where all accounts keep the locks and notes of instruments. Emulated ones have their own."""
    return shared_folder("emulated" if emulated else "hardware")


def own_instruments_folder(emulated: bool) -> Path:
    """Where this account keeps what it does not share: its bench files, its guardians' log and its emulators."""
    folder = state_folder().absolute() / ("emulated" if emulated else "hardware")
    folder.mkdir(exist_ok=True)
    return folder


def file_name(text: str) -> str:
    """Any text as a file name that is legal on every system, and the same whatever the letter case."""
    text = text.strip().casefold()
    return f"{re.sub(r'[^a-z0-9]+', '-', text)[:32].strip('-')}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def shared_lock(path: Path) -> BaseFileLock:
    """A lock that any account may take, and any thread release."""
    return FileLock(path, thread_local=False, mode=0o666)


def signature(owner: str) -> dict[str, Any]:
    """The beginning of a note: who wrote it and when, and a token that tells it from every other note."""
    since = time.strftime("%Y-%m-%d %H:%M:%S")
    return {"token": secrets.token_hex(8), "owner": owner, "pid": os.getpid(), "since": since}


def needs_rescue(note: Mapping[str, Any]) -> bool:
    """Whether something may still be away from rest, if the writer of this note has ended."""
    return bool(note.get("wiring") or note.get("set_points"))


def rescued(note: Mapping[str, Any]) -> dict[str, Any]:
    """The same note, once everything has been brought to rest."""
    return {**note, "wiring": None, "set_points": False}


def in_use(resource: str, note: Mapping[str, Any]) -> Refused:
    """The refusal of a resource whose lock is held by the writer of this note."""
    owner = GUARDIAN if note.get("parking") else note.get("owner") or "another program"
    details = f" (process {note['pid']}, since {note['since']})" if note and not note.get("parking") else ""
    return Refused(f"{resource} is in use by {owner}{details}. Wait for that to end, or stop it.")


class Ownership:
    """The right to use some instruments: a lock for each, and the note that says who uses it and how.

    As a context manager it holds all the locks, or raises `Refused`.
    """

    def __init__(self, resources: Iterable[str], *, emulated: bool) -> None:
        self.emulated = emulated
        self.folder, self.own_folder = instruments_folder(emulated), own_instruments_folder(emulated)
        self._resources = dict(sorted((file_name(resource), resource) for resource in resources))
        self._locks = {name: shared_lock(self.folder / f"{name}.lock") for name in self._resources}
        self._notes = {name: CrashSafeRecord(self.folder / f"{name}.note") for name in self._resources}
        self._benches = {name: CrashSafeRecord(self.own_folder / f"{name}.bench") for name in self._resources}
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
        """Wait up to `seconds` for the owner to let go, and return whether it has."""
        try:
            with next(iter(self._locks.values())).acquire(timeout=seconds, poll_interval=0.05):
                return True
        except Timeout:
            return False

    def notes(self) -> list[dict[str, Any]]:
        """What the last users of these resources left, each once. A note of this account comes with its `bench`."""
        found = {}
        for name, record in self._notes.items():
            if note := record.read():
                own = self._benches[name].read()
                note["bench"] = own.get("bench") if own.get("token") == note["token"] else None
                found[note["token"]] = note
        return list(found.values())

    def sign(self, owner: str, **facts: Any) -> None:
        """Start a new note that names `owner` as the user of these instruments."""
        self.note = signature(owner)
        self.update(resources=self.resources, **facts)

    def update(self, **changes: Any) -> None:
        """Change some entries of the note."""
        self.leave(self.note | changes)

    def leave(self, note: Mapping[str, Any]) -> None:
        """Write this note for each instrument. Its `bench` goes only into this account's own folder."""
        self.note = dict(note)
        shared = {key: value for key, value in note.items() if key != "bench"}
        own = {"token": note["token"], "bench": note.get("bench")}
        for name in self._resources:
            for record, values in ((self._benches[name], own), (self._notes[name], shared)):
                if record.read() != values:  # reading also takes in what another process has written since
                    record.write(values)

    def _acquire(self, name: str) -> None:
        start = time.monotonic()
        while True:
            try:
                self._locks[name].acquire(timeout=GLANCE_SECONDS)
                return
            except Timeout:
                note = self._notes[name].read()
            if not note.get("parking") or time.monotonic() - start > _GUARDIAN_SECONDS:
                raise in_use(self._resources[name], note)
