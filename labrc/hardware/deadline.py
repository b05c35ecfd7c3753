"""The time by which the outputs must be back at rest, or else the guardian process brings them there.

A deadline exists only while an output is away from rest. An owner that keeps playing keeps moving it, so only one that
hangs can miss it.
"""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from labrc.common.record import CrashSafeRecord
from labrc.errors import Overdue
from labrc.hardware.ownership import Ownership, file_name, shared_lock

MARGIN_SECONDS = 5.0  # how long after the expected end of a shot the deadline falls
SHORTEST_HANG_SECONDS = 1.5  # a shorter silence is a slow call to an instrument, even where max_away is close
_REWRITE_SECONDS = 0.2  # a deadline is written again once it has moved by this much
_GUARDIAN_DELAY_SECONDS = 0.05  # the guardian acts this much late, so the owner always knows if it may have acted


def system_seconds() -> float:
    """A clock that all processes share, and that runs on while the PC sleeps."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.monotonic()


class Deadline:
    """The deadline of one open bench, in files that its program (the owner) and the guardian both see.

    Each of the two makes one, from the same instruments and the token of the owner's note.
    """

    def __init__(self, instruments: Ownership, token: str) -> None:
        path = instruments.own_folder / file_name(instruments.resources[0])
        self._token = token
        self._announced, self._enforced = (
            CrashSafeRecord(path.with_suffix(".deadline")),
            CrashSafeRecord(path.with_suffix(".missed")),
        )
        self._lock = shared_lock(path.with_suffix(".parking"))
        self._due = self._end = self._away_limit = self._slack = math.inf
        self._last_sign = system_seconds()

    # The owner's side.

    def begin(self, seconds: float, max_away: float = math.inf, slack: float = math.inf) -> None:
        """Announce that the outputs leave rest now, and should be back in `seconds`.

        `max_away` is the shortest such limit of the terminals that move. `slack` is the least time that any of them
        has left under its limit, at the worst moment.
        """
        now = system_seconds()
        self._end, self._away_limit, self._slack = now + seconds, now + max_away, max(slack, SHORTEST_HANG_SECONDS)
        self._due = math.inf
        self._announce(self._due_after(now), now)

    def sign_of_life(self) -> None:
        """Move the deadline on, or raise `Overdue` if it has passed."""
        now = system_seconds()
        due = self._due_after(now)
        self._announce(due if due > self._due + _REWRITE_SECONDS else self._due, now)

    def end(self) -> None:
        """Announce that the outputs are at rest. Raises `Overdue` if the deadline had passed by then."""
        self._end = self._away_limit = math.inf
        self._announce(math.inf, system_seconds())

    @contextmanager
    def parking(self, seconds: float) -> Iterator[bool]:
        """Allow `seconds` for parking in the block. It yields whether the guardian has driven the instruments.

        If the guardian is at work, this waits until it has finished.
        """
        self.begin(seconds)
        try:
            with self._lock:
                self.begin(seconds)
            yield self._enforced.read().get("token") == self._token and self._forget_miss()
        finally:
            self._due = math.inf
            self._announced.try_write({})

    # The guardian's side.

    def is_missed(self) -> bool:
        """Whether the deadline has passed, and the guardian has not yet brought the outputs to rest."""
        announced = self._announced.read()
        late = announced.get("token") == self._token and system_seconds() > announced["due"] + _GUARDIAN_DELAY_SECONDS
        return late and self._enforced.read() != announced | {"at_rest": True}

    @contextmanager
    def enforcing(self) -> Iterator[bool]:
        """Keep an owner that wakes up away from the instruments during the block, and tell it afterwards.

        Gives False if the owner has woken up first, and is parking by itself.
        """
        with self._lock:
            announced = self._announced.read()
            if not self.is_missed():
                yield False
                return
            self._enforced.try_write(announced)
            yield True
            self._enforced.try_write(announced | {"at_rest": True})

    def _due_after(self, now: float) -> float:
        return min(max(self._end, now) + MARGIN_SECONDS, max(self._away_limit, now + self._slack))

    def _announce(self, due: float, now: float) -> None:
        earlier, silent_since = self._due, self._last_sign
        if now <= earlier and due != earlier:
            self._announced.try_write({"token": self._token, "due": due} if due < math.inf else {})
        # Looked at again after the write, since the program may have stood still just before it.
        if (after := system_seconds()) > earlier:
            raise Overdue(
                f"This program stood still for {after - silent_since:.1f} s while an output was away from rest, and so "
                "missed its deadline. Look for a callback that blocks, a debugger, or a PC that went to sleep."
            )
        self._due, self._last_sign = due, after

    def _forget_miss(self) -> bool:
        self._enforced.try_write({})
        return True
