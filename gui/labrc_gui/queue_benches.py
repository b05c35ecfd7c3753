"""Reserving the queue's instruments between its runs, and checking that they are at rest. Nothing here opens one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from labrc.batch import RunStep
from labrc.bench import BenchFile
from labrc.errors import Refused
from labrc_gui.entry import Entry

if TYPE_CHECKING:
    from labrc.hardware import Ownership, Reservation


class QueueReservation:
    """Reserves the instruments of the queue's steps, so that no other program drives the sample during a wait.

    A failure to reserve them is ignored, since a run that cannot have its bench says so itself.
    """

    def __init__(self) -> None:
        self._reservation: Reservation | None = None

    def add(self, entries: Iterable[Entry]) -> None:
        for instruments in _instruments_of(entries):
            from labrc.hardware import Reservation

            self._reservation = self._reservation or Reservation("the queue of a labrc window")
            with suppress(Refused, OSError):
                self._reservation.add(instruments)

    def end(self) -> None:
        if self._reservation:
            self._reservation.end()


def refuse_unless_at_rest(entries: Iterable[Entry]) -> None:
    """Raise `Refused` if a program holds the instruments of these steps, or has failed to park them.

    This is checked before the operator is asked to touch the sample.
    """
    for instruments in _instruments_of(entries):
        for note in instruments.notes():
            if note.get("wiring"):
                raise Refused(
                    f"The outputs may be away from rest, so leave the sample alone. {note['owner']} took the "
                    f"instruments at {note['since']}, and has not brought them to rest. End that program if it is "
                    "still going, and then check the bench on the page Bench, which parks them."
                )


def _instruments_of(entries: Iterable[Entry]) -> Iterator[Ownership]:
    steps = [entry.step for entry in entries if entry.kind in ("hardware", "emulated")]
    for bench, emulate in {(step.bench, step.emulate) for step in steps if isinstance(step, RunStep) and step.bench}:
        from labrc_gui.checks import ownership_of

        with suppress(Refused, OSError):
            yield ownership_of(BenchFile.load(bench), emulate=emulate)
