"""Keeping instruments for a series of runs, such as a queue, also while it waits between them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Self

from filelock import BaseFileLock, Timeout

from labrc.common.record import CrashSafeRecord
from labrc.hardware.awake import kept_awake
from labrc.hardware.ownership import GLANCE_SECONDS, Ownership, file_name, in_use, shared_lock, signature

# The token of this process's reservation. It is in the environment, so that the runs that it starts are let in too.
_TOKEN = "LABRC_RESERVATION"


class Reservation:
    """Keeps instruments for a series of runs: only this process and those that it starts may use them."""

    def __init__(self, owner: str) -> None:
        self._note = signature(owner)
        self._outer_token = os.environ.get(_TOKEN)
        self._held = ExitStack()
        self._reserved: set[str] = set()

    def add(self, instruments: Ownership) -> None:
        """Reserve these too, or raise `Refused` if another series has.

        A series that is part of another, such as a sweep in a queue, shares that one's reservation.
        """
        for resource, lock, record in _reservations_of(instruments):
            if lock.lock_file in self._reserved or record.read().get("token", "") == self._outer_token:
                continue
            try:
                lock.acquire(timeout=GLANCE_SECONDS)
            except Timeout:
                raise in_use(resource, record.read()) from None
            self._held.callback(lock.release)
            if not self._reserved:
                os.environ[_TOKEN] = self._note["token"]
                self._held.callback(os.environ.pop, _TOKEN, None)
                self._held.enter_context(kept_awake())
            self._reserved.add(lock.lock_file)
            record.write(self._note)

    def end(self) -> None:
        self._reserved.clear()
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()


def refuse_if_reserved(instruments: Ownership) -> None:
    """Raise `Refused` if another program has reserved one of these instruments.

    Call it with their locks held, so that two programs never look at once.
    """
    for resource, lock, record in _reservations_of(instruments):
        try:
            with lock.acquire(timeout=0):
                pass
        except Timeout:
            if (note := record.read()).get("token", "") != os.environ.get(_TOKEN):
                raise in_use(resource, note) from None


def _reservations_of(instruments: Ownership) -> Iterable[tuple[str, BaseFileLock, CrashSafeRecord]]:
    for resource in instruments.resources:
        path = instruments.folder / f"{file_name(resource)}.reserved"
        yield resource, shared_lock(path.with_name(f"{path.name}.lock")), CrashSafeRecord(path)
