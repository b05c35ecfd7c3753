"""A recorded run as a sequence: its shots, and between them all else that came from outside."""

from __future__ import annotations

import hashlib
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from labrc.common.input_files import DataFile, InputFiles
from labrc.errors import LabrcError, Refused
from labrc.runfile.run import Run
from labrc.runfile.stored_shots import Event, Shot


class Diverged(LabrcError):
    """The procedure no longer does what the recording shows."""


def open_recording(path: str | Path) -> Run:
    """Open a run to replay or resume it: its files are left as they are, and read a few megabytes at a time."""
    return Run(path, repair=False, follow=False)


class Tape:
    """A recorded run's shots and events, read one by one in their order. `next` is None at the end."""

    def __init__(self, run: Run) -> None:
        self.run = run
        events = [event for event in run.iter_events() if event.kind not in ("notes", "load", "rest", "late_readings")]
        marks = [event for event in events if event.kind in ("seam", "recovered")]
        # A seam whose `recover` was refused or cut short: the procedure never went on from it.
        self._abandoned = [
            seam for seam, after in zip(marks, [*marks[1:], None], strict=False)
            if seam.kind == "seam" and not (after and after.kind == "recovered")
        ]  # fmt: skip
        self._unsound = [event for event in events if event.kind == "unsound"]
        self._entries = _in_order(run.iter_shots(), deque(events))
        self.next: Shot | Event | None = next(self._entries, None)

    def advance(self) -> None:
        self.next = next(self._entries, None)

    def at(self, kind: str) -> Event | None:
        """The next entry if it is an event of this kind, and otherwise None."""
        return self.next if isinstance(self.next, Event) and self.next.kind == kind else None

    def unsound_until(self) -> Event | None:
        """The "unsound" event up to which the recording cannot be trusted, or None if the next entry can be.

        Such an event says that the device had changed since it was last found sound. If the next shot came after that
        time, this is the last such event that covers it.
        """
        if not isinstance(shot := self.next, Shot):
            return self.at("unsound")
        start = shot.response.start + 1e-9
        return next((e for e in reversed(self._unsound) if shot.number < e.shot and start >= e.details["since"]), None)

    def is_abandoned(self, seam: Event) -> bool:
        """Whether the procedure never went on from this seam, because its `recover` was refused or cut short."""
        return any(seam is other for other in self._abandoned)


def is_cut(entry: Shot | Event | None) -> bool:
    """Whether an entry is a shot, a hold or a wait that did not reach its end."""
    return not entry.complete if isinstance(entry, Shot) else bool(entry and "cut_by" in entry.details)


def _in_order(shots: Iterator[Shot], events: deque[Event]) -> Iterator[Shot | Event]:
    for shot in shots:
        while events and events[0].shot <= shot.number:
            yield events.popleft()
        yield shot
    yield from events


class RecordedInputFiles(InputFiles):
    """Files as the recorded run saw them: from the run file, or from disk if their checksum still holds."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run
        self._checksums = {e.details["name"]: e.details["sha256"] for e in run.iter_events() if e.kind == "load"}

    def _read(self, name: str, source: str | Path | DataFile, given: str) -> bytes:
        checksum = self._checksums.get(name)
        newly_given = given and given not in self._run.parameters.values()
        if checksum and not newly_given and (stored := self._run.stored_file(checksum)) is not None:
            return stored
        data = super()._read(name, source, given)
        if checksum and hashlib.sha256(data).hexdigest() != checksum:
            raise Refused(f"{name} is not the file that the run used, whose SHA-256 was {checksum}. Give that one.")
        return data
