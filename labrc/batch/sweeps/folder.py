"""The folder of a sweep: which files belong to a point, and so what has been done."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from labrc.batch.sweeps.grid import SweepPoint
from labrc.errors import LabrcError, Refused
from labrc.runfile.paths import draft_of, sidecar_path
from labrc.runfile.run import Run, open_run


class SweepFolder:
    """The folder of a sweep, which keeps its runs in three subfolders.

    points:   the run files of the points. Each try at a point has its own, since no run is overwritten.
    contacts: on a chip, the run files of the contact checks, and a note on each point.
    pauses:   the logs of the environment between two points of a series.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.points, self.contacts, self.pauses = (self.path / name for name in ("points", "contacts", "pauses"))
        if self.path.exists() and not self.path.is_dir():
            raise Refused(f"{self.path} is a file, and a sweep needs a folder. Give another --out.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder, and keep other sweeps out of it during the block."""
        from filelock import FileLock, Timeout

        try:
            self.points.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.points / ".lock", timeout=0).acquire()
        except Timeout:
            raise Refused(f"Another sweep is working in {self.path}. Wait for it, or give another --out.") from None
        except OSError as error:
            raise Refused(f"Cannot write in {self.path}: {error.strerror}. Give another --out.") from error
        with lock:
            yield

    def repair(self) -> None:
        """Make whole run files of the tries that a crash has left with their journals."""
        for journal in self.path.glob("*/*.h5.journal"):
            with suppress(LabrcError, OSError):
                open_run(journal.with_suffix(""))

    def tries(self, point: SweepPoint, within: Path | None = None) -> list[Path]:
        """The run files of a point, from the first try to the last, in `points` or another part of the folder."""
        return list(itertools.takewhile(_is_taken, self._names(point, within)))

    def new_path(self, point: SweepPoint, within: Path | None = None) -> Path:
        return next(itertools.filterfalse(_is_taken, self._names(point, within)))

    def latest_run(self, point: SweepPoint) -> Run | None:
        """The run that finished this point, else the last try that can be read.

        Tries that were set aside are ignored.
        """
        run = None
        for path in self.tries(point)[self.note(point).get("set_aside", 0) :]:
            if (run := readable_run(path) or run) and run.status == "finished":
                break
        return run

    def is_done(self, point: SweepPoint) -> bool:
        """Whether it has been measured, or its device has been given up."""
        return bool(self.note(point).get("left") or ((run := self.latest_run(point)) and run.status == "finished"))

    def note(self, point: SweepPoint) -> dict[str, Any]:
        """What is known of a point on a chip, beside its runs.

        contact, finding: of the latest contact check.
        left, cause:      the verdict with which it was given up, and why.
        set_aside:        how many of its first tries no longer count.
        """
        if point.device:
            with suppress(FileNotFoundError, ValueError):  # a power cut may have left it empty
                return dict(json.loads((self.contacts / f"{point.name}.json").read_bytes()))
        return {}

    def add_to_note(self, point: SweepPoint, **facts: Any) -> None:
        self.contacts.mkdir(exist_ok=True)
        with draft_of(path := self.contacts / f"{point.name}.json") as draft:
            draft.write_text(json.dumps(self.note(point) | facts), encoding="utf-8")
            draft.replace(path)

    def _names(self, point: SweepPoint, within: Path | None) -> Iterator[Path]:
        """The paths for a point's first try, its second, and so on without end.

        A contact check has a name of its own, since it need not be taken at the point's temperature.
        """
        folder, name = within or self.points, "contact-before_" * (within == self.contacts) + point.name
        return (folder / f"{name}{f'-{number}' if number > 1 else ''}.h5" for number in itertools.count(1))


def readable_run(path: Path) -> Run | None:
    """The run at this path, or None if none can be read, as when its process was killed before it wrote anything."""
    with suppress(LabrcError, OSError):
        return open_run(path, repair=False)
    return None


def _is_taken(path: Path) -> bool:
    return path.exists() or sidecar_path(path, "journal").exists()
