"""Taking charge of hardware: its locks, whatever its last user left undone, and a guardian."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from labrc.errors import Refused, explain
from labrc.hardware.awake import kept_awake
from labrc.hardware.deadline import Deadline
from labrc.hardware.guarding import guarding
from labrc.hardware.ownership import Ownership, file_name
from labrc.hardware.reservation import refuse_if_reserved

log = logging.getLogger(__name__)
_here: list[bool] = []  # for each bench that this process holds, whether it is emulated


class Takeover:
    """crashed: the last user did not leave the outputs at rest."""

    deadline: Deadline

    def __init__(self, ownership: Ownership) -> None:
        self._ownership = ownership
        self.crashed = False
        self._unsettled: Mapping[str, Any] | None = None  # a note whose outputs could not be parked

    @contextmanager
    def held(self, owner: str, bench: Mapping[str, Any], rescue: Callable[[Mapping[str, Any]], None]) -> Iterator[None]:
        """`bench` is what another process needs to rebuild the rack, and `rescue` parks the rack of such a note."""
        ownership = self._ownership
        with ownership, _alone(bench["emulate"]):
            refuse_if_reserved(ownership)
            for note in ownership.notes():
                self._settle(note, rescue)
            ownership.sign(owner, bench=bench, wiring=None)
            token = ownership.note["token"]
            self.deadline = Deadline(ownership, token)
            with kept_awake(), guarding(ownership) as guardian:
                try:
                    ownership.update(guardian=guardian)
                    yield
                finally:
                    if left := self._unsettled:  # this guardian takes the task over, if it has the bench file for it
                        ownership.leave({**left, "token": token, "guardian": guardian} if left["bench"] else left)

    def opening(self, wiring: str) -> None:
        """From now on the outputs may be away from rest."""
        self._ownership.update(wiring=wiring)

    def opened(self, serials: Mapping[str, Any]) -> None:
        """The outputs have been seen at rest. `serials` tells a guardian which instruments it must find."""
        self._unsettled = None
        self._ownership.update(serials=serials)

    def closed(self, failure: str | None) -> None:
        """`failure` is why the outputs did not reach rest, if they did not."""
        self._ownership.update(**({"failure": failure} if failure else {"wiring": None, "failure": None}))

    def _settle(self, note: Mapping[str, Any], rescue: Callable[[Mapping[str, Any]], None]) -> None:
        who = f"The last user of {', '.join(note['resources'])} ({note['owner']}, since {note['since']})"
        if note.get("rescued"):
            log.warning(
                "%s %s, and its guardian brought the outputs to rest at %s.", who, note["fate"], note["rescued"]
            )
        if not note.get("wiring"):
            return
        self.crashed = True
        how = f"left the outputs unparked: {note['failure']}" if note.get("failure") else "died, and its guardian too."
        log.warning("%s %s The device may have been away from rest ever since. Parking it first.", who, how)
        held = set(map(file_name, self._ownership.resources))
        others = [name for name in note["resources"] if file_name(name) not in held]
        try:
            if not note["bench"]:
                raise Refused("It belongs to another account, so only the outputs of this bench file are parked.")
            with Ownership(others, emulated=self._ownership.emulated) as rest_of_its_bench:
                rescue(note)
                rest_of_its_bench.leave({**note, "wiring": None})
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
