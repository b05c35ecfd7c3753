"""The process that brings a hardware bench to rest when its owner dies, hangs, or ends without having managed to.

    python -m labrc.bench.guardian hardware|emulated OWNER_PID TOKEN RESOURCE...

It watches the owner's lock, which the system frees whatever killed the owner, and the owner's deadline. It imports
little until the owner has lived for a while, and then loads the drivers, so that they are ready when needed.
"""

from __future__ import annotations

import logging
import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from labrc.errors import Refused, explain
from labrc.hardware.awake import kept_awake
from labrc.hardware.deadline import Deadline
from labrc.hardware.ownership import Ownership, needs_rescue, rescued
from labrc.instrument.conversation import written_for_a_listener

WARM_UP_SECONDS = 5.0
LOOK_SECONDS = 0.1  # between looks at the deadline
# A vendor's driver takes a moment to free what a dead process had reserved, so the first attempts come quickly.
QUICK_RETRY_SECONDS, QUICK_FOR_SECONDS, SLOW_RETRY_SECONDS = 0.25, 10.0, 1.0
EMULATED_PATIENCE_SECONDS = 60.0  # with no sample to protect, it then gives up
_KILL = 9  # on Windows, any number but Ctrl-C's and Ctrl-Break's ends the process outright

log = logging.getLogger("labrc.bench.guardian")


class Guardian:
    """Watches over the program that owns a bench, and parks the outputs if that program dies or hangs.

    The owner is the program that signed its note with `token`.
    """

    def __init__(self, ownership: Ownership, owner_pid: int, token: str) -> None:
        self._ownership, self._owner_pid, self._token = ownership, owner_pid, token
        self._deadline = Deadline(ownership, token)
        self._fate = "died"

    def watch(self) -> None:
        """Wait until the owner lets go of its instruments, parking if it hangs meanwhile; then make sure of rest."""
        warm_up_at = time.monotonic() + WARM_UP_SECONDS
        while not self._ownership.wait_until_free(LOOK_SECONDS):
            if not (note := self._note()):
                break
            if self._deadline.is_missed():
                self._park_beside_the_owner(note)
            elif time.monotonic() > warm_up_at:
                warm_up_at = float("inf")
                with suppress(Exception):  # it is tried again, and reported, if it is ever needed
                    _load_drivers(note)
        self._park_until_rest_is_seen()

    def _note(self) -> dict[str, Any] | None:
        return next((note for note in self._ownership.notes() if note["token"] == self._token), None)

    def _park_beside_the_owner(self, note: Mapping[str, Any]) -> None:
        """Park the outputs of an owner that hangs, but is still alive.

        The owner is killed only if it stands in the way, as one that has reserved an NI module does.
        """
        log.warning("%s (process %s) hangs with an output away from rest. Parking.", note["owner"], self._owner_pid)
        try:
            with self._deadline.enforcing() as still_missed:
                if still_missed:
                    _rescue(note)
                    log.warning("At rest.")
        except Exception as error:
            if self._deadline.is_missed() and not self._ownership.wait_until_free(0):
                log.warning("Ending it, since the instruments cannot be reached beside it: %s", explain(error))
                self._fate = "hung and was ended"
                with suppress(OSError):
                    os.kill(self._owner_pid, _KILL)
                self._ownership.wait_until_free(QUICK_FOR_SECONDS)

    def _park_until_rest_is_seen(self) -> None:
        """Try to park again and again, until it works or a new owner has found the outputs at rest.

        It lets go of the locks between attempts.
        """
        start, failure = time.monotonic(), ""
        with kept_awake():
            while any(map(self._still_matters, self._ownership.notes())):
                with suppress(Refused), self._ownership:
                    if not ((note := self._note()) and needs_rescue(note)):
                        return
                    if not (failure := self._try_parking(note, failure)):
                        log.warning("At rest after %.2f s.", time.monotonic() - start)
                        return
                waited = time.monotonic() - start
                if self._ownership.emulated and waited > EMULATED_PATIENCE_SECONDS:
                    log.error("Giving up, since the bench is emulated.")
                    return
                time.sleep(QUICK_RETRY_SECONDS if waited < QUICK_FOR_SECONDS else SLOW_RETRY_SECONDS)

    def _still_matters(self, note: Mapping[str, Any]) -> bool:
        """Whether this note means that the guardian may still have to park.

        A new owner's note does so until it has reached its instruments, since it may give up and hand the task back.
        """
        return needs_rescue(note) if note["token"] == self._token else "serials" not in note

    def _try_parking(self, note: dict[str, Any], last_failure: str) -> str:
        """Try once to park, and return why that failed, or "". Each new reason is logged once."""
        if not last_failure:
            self._fate = "could not reach its instruments" if note.get("failure") else self._fate
            log.warning("%s (process %s) %s. Parking.", note["owner"], note["pid"], self._fate)
        self._leave(note | {"parking": True})
        try:
            _rescue(note)
        except Exception as error:
            if (failure := explain(error)) != last_failure:
                log.error("Parking failed, and is tried again until it works: %s", failure)
            self._leave(note | {"parking": True, "failure": failure})
            return failure
        story = {"rescued": time.strftime("%Y-%m-%d %H:%M:%S"), "fate": self._fate}
        self._leave(rescued(note) | story | {"failure": None, "parking": False})
        return ""

    def _leave(self, note: Mapping[str, Any]) -> None:
        with suppress(OSError):  # a full disk must not get in the way of parking
            self._ownership.leave(note)


def _load_drivers(note: Mapping[str, Any]) -> None:
    from labrc.bench.access import Access  # only now, so that the guardian starts at once
    from labrc.bench.rack import Rack

    Access(Rack.from_note(note))


def _rescue(note: Mapping[str, Any]) -> None:
    from labrc.bench.access import rescue

    rescue(note)


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s")
    _, kind, pid, own_token, *resources = sys.argv
    with written_for_a_listener("the guardian"):
        Guardian(Ownership(resources, emulated=kind == "emulated"), int(pid), own_token).watch()
