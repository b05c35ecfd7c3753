"""Taking charge of hardware: its locks, whatever its last user left undone, and a guardian."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from labrc.errors import Refused, explain
from labrc.hardware.awake import kept_awake
from labrc.hardware.deadline import Deadline
from labrc.hardware.guarding import guarding
from labrc.hardware.ownership import Ownership, file_name, needs_rescue, rescued
from labrc.hardware.reservation import refuse_if_reserved
from labrc.hardware.serials import serials_in

log = logging.getLogger(__name__)
_held_in_this_process: list[bool] = []  # for each bench that this process holds, whether it is emulated


class Takeover:
    """Takes charge of a bench's instruments: locks them, parks what a crash left on, and starts the guardian.

    `crashed` says whether their last user failed to leave the outputs at rest.
    """

    deadline: Deadline

    def __init__(self, ownership: Ownership) -> None:
        self._ownership = ownership
        self.crashed = False
        self._claims, self._claimed = ExitStack(), set[str]()
        self._unsettled: Mapping[str, Any] | None = None  # a note whose outputs could not be parked

    @contextmanager
    def held(self, owner: str, bench: Mapping[str, Any], rescue: Callable[[Mapping[str, Any]], None]) -> Iterator[None]:
        """Hold the instruments during the `with` block.

        `bench` is what another process needs to rebuild the rack, and `rescue` parks the rack of such a note.
        """
        ownership = self._ownership
        with ownership, _alone(bench["emulate"]), self._claims:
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
                    with suppress(OSError):  # by now the environment is at rest, or its failure has been raised
                        ownership.update(set_points=False)
                    if left := self._unsettled:  # this guardian takes the task over, if it has the bench file for it
                        ownership.leave({**left, "token": token, "guardian": guardian} if left["bench"] else left)

    def claim(self, identity: Mapping[str, Any]) -> None:
        """Lock an instrument by its serial number too, since it may also be known by another address or link."""
        if self._ownership.emulated:  # emulators of one kind all have the same serial number
            return
        serials = {serial for serial in serials_in(identity).values() if serial.strip("0") not in ("", "None")}
        for serial in serials - self._claimed:
            instrument = self._claims.enter_context(Ownership([f"The instrument with serial {serial}"], emulated=False))
            instrument.sign(self._ownership.note["owner"])
            self._claimed.add(serial)

    def opening(self, wiring: str, *, set_points: bool) -> None:
        """Note that from now on the outputs may be away from rest.

        `set_points` says so of the environment too. That lasts for as long as the instruments are held, also while the
        outputs are closed.
        """
        self._ownership.update(wiring=wiring, set_points=set_points)

    def opened(self, serials: Mapping[str, Any]) -> None:
        """Note that the outputs have been seen at rest. `serials` tells a guardian which instruments it must find."""
        self._unsettled = None
        self._ownership.update(serials=dict(serials))

    def closed(self, failure: str | None) -> None:
        """Note that the bench is closed. `failure` is why the outputs did not reach rest, if they did not."""
        self._ownership.update(**({"failure": failure} if failure else {"wiring": None, "failure": None}))

    def _settle(self, note: Mapping[str, Any], rescue: Callable[[Mapping[str, Any]], None]) -> None:
        who = f"The last user of {', '.join(note['resources'])} ({note['owner']}, since {note['since']})"
        if note.get("rescued"):
            log.warning(
                "%s %s, and its guardian brought the outputs to rest at %s.",
                who,
                note["fate"],
                note["rescued"],
                extra={"expected_in_acceptance_test": True},
            )
        if not needs_rescue(note):
            return
        self.crashed = True
        how = f"left the outputs unparked: {note['failure']}" if note.get("failure") else "died, and its guardian too."
        what = "device" if note.get("wiring") else "environment"
        log.warning("%s %s The %s may have been away from rest ever since. Parking it first.", who, how, what)
        held = set(map(file_name, self._ownership.resources))
        others = [name for name in note["resources"] if file_name(name) not in held]
        try:
            if not note["bench"]:
                raise Refused("It belongs to another account, so only the outputs of this bench file are parked.")
            with Ownership(others, emulated=self._ownership.emulated) as rest_of_its_bench:
                rescue(note)
                rest_of_its_bench.leave(rescued(note))
        except Exception as error:
            # Not a refusal: its bench file may name an address that is gone for good, and this one parks as it opens.
            log.warning("Parking with its bench file failed: %s", explain(error))
            self._unsettled = note


@contextmanager
def _alone(emulated: bool) -> Iterator[None]:
    """Refuse an emulated bench beside another hardware bench in one process.

    A stand-in for a vendor's library serves the whole process, so it would answer for another bench too.
    """
    if _held_in_this_process and (emulated or any(_held_in_this_process)):
        raise Refused("An emulated bench cannot share a process with another hardware bench. Close the other first.")
    _held_in_this_process.append(emulated)
    try:
        yield
    finally:
        _held_in_this_process.remove(emulated)
