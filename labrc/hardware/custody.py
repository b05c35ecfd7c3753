"""Taking charge of hardware: its locks, whatever its last user left undone, and a guardian."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from labrc.errors import Refused, explain
from labrc.hardware.guardian import guarding
from labrc.hardware.ownership import Ownership, file_name

log = logging.getLogger(__name__)
_here: list[bool] = []  # for each bench that this process holds, whether it is emulated


class Custody:
    """crashed: the last user did not leave the outputs at rest."""

    def __init__(self, ownership: Ownership) -> None:
        self._ownership = ownership
        self.crashed = False
        self._unsettled: Mapping[str, Any] | None = None  # a note whose outputs could not be parked

    @contextmanager
    def held(self, owner: str, bench: Mapping[str, Any], rescue: Callable[[Mapping[str, Any]], None]) -> Iterator[None]:
        """`bench` is what another process needs to rebuild the rack, and `rescue` parks the rack of such a note."""
        with self._ownership, _alone(bench["emulate"]):
            for note in self._ownership.notes():
                self._settle(note, rescue)
            self._ownership.sign(owner, bench=bench, wiring=None)
            try:
                with guarding(self._ownership) as guardian:
                    self._ownership.update(guardian=guardian)
                    yield
            finally:
                if self._unsettled:
                    self._ownership.leave(self._unsettled)

    def opening(self, wiring: str) -> None:
        """From now on the outputs may be away from rest."""
        self._ownership.update(wiring=wiring)

    def opened(self) -> None:
        self._unsettled = None

    def closed(self, failure: str | None) -> None:
        """`failure` is why the outputs did not reach rest, if they did not."""
        self._ownership.update(**({"failure": failure} if failure else {"wiring": None, "failure": None}))

    def _settle(self, note: Mapping[str, Any], rescue: Callable[[Mapping[str, Any]], None]) -> None:
        who = f"The last user of {', '.join(note['resources'])} ({note['owner']}, since {note['since']})"
        if note.get("rescued"):
            log.warning("%s died, and its guardian brought the outputs to rest at %s.", who, note["rescued"])
        if not note.get("wiring"):
            return
        self.crashed = True
        how = f"left the outputs unparked: {note['failure']}" if note.get("failure") else "died, and its guardian too."
        log.warning("%s %s The device may have been away from rest ever since. Parking it first.", who, how)
        held = set(map(file_name, self._ownership.resources))
        others = Ownership(self._ownership.folder, [name for name in note["resources"] if file_name(name) not in held])
        try:
            with others:
                rescue(note)
                others.leave({**note, "wiring": None})
        except Exception as error:
            # Not a refusal: its bench file may name an address that is gone for good, and this one parks as it opens.
            log.warning("Parking with its bench file failed: %s", explain(error))
            self._unsettled = note


@contextmanager
def _alone(emulated: bool) -> Iterator[None]:
    """A stand-in for a vendor's library serves the whole process, so it would answer for another bench too."""
    if _here and (emulated or any(_here)):
        raise Refused("An emulated bench cannot share a process with another hardware bench. Close the other first.")
    _here.append(emulated)
    try:
        yield
    finally:
        _here.remove(emulated)
