"""Telling a running run from a dead one, and rebuilding a dead one's file from its journal."""

from __future__ import annotations

import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from labrc.errors import Refused
from labrc.folders import state_folder
from labrc.runfile.contents import Contents
from labrc.runfile.hdf5 import Hdf5Reader, Hdf5Writer
from labrc.runfile.journal import JournalReader
from labrc.runfile.paths import sidecar

INTERRUPTED = {"status": "interrupted", "cause": "The process died before the run ended.", "prompt": None}
_HEARTBEAT_SECONDS = 5.0


def is_running(run: Path) -> bool:
    """Whether its writer is alive. The system frees a dead process's lock, whereas a process id can be reused."""
    if not sidecar(run, "lock").exists():
        return False
    try:
        # One reader at a time, or one would take the other's probe for the writer.
        with FileLock(state_folder() / "probe.lock"):
            probe = FileLock(sidecar(run, "lock"), timeout=0)
            probe.acquire()
            probe.release()
    except Timeout:
        return True
    except OSError:  # someone else's folder: go by the journal, which the writer touches every second
        return time.time() - sidecar(run, "journal").stat().st_mtime < _HEARTBEAT_SECONDS
    return False


def is_stale(run: Path) -> bool:
    """Whether the journal has nothing to add: the file is another run's, or the journal is empty."""
    JournalReader(sidecar(run, "journal")).read_into(start := Contents())
    if "id" not in start.facts:
        return True
    try:
        facts = Hdf5Reader(run).facts
    except Refused:
        return False
    return bool(facts.get("id") != start.facts["id"])


def ending_of(journal: JournalReader) -> Mapping[str, Any]:
    """How a run that is no longer running ended. Call it once the journal has been read."""
    if journal.damaged:
        return INTERRUPTED | {"cause": "The journal is damaged, and this is the part of the run before the damage."}
    return journal.ending() or INTERRUPTED


def copy_new_records(journal: JournalReader, file: Hdf5Writer) -> None:
    while journal.read_into(stretch := Contents()):
        file.absorb(stretch)


def rebuild(run: Path) -> None:
    """Write the file anew from the journal, and only then drop the journal. Being killed here is harmless."""
    journal = JournalReader(sidecar(run, "journal"))
    draft = run.with_name(f"{run.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        file = Hdf5Writer(draft)
        try:
            copy_new_records(journal, file)
            file.finish(ending_of(journal))
        finally:
            file.close()
        draft.replace(run)
    finally:
        draft.unlink(missing_ok=True)
    if journal.damaged:  # what follows the damage may yet be rescued by hand
        journal.path.replace(sidecar(run, "damaged"))
    remove_sidecars(run)


def remove_sidecars(run: Path) -> None:
    """Failing to, as when a reader on Windows has one open, only means that the next reader rebuilds the file."""
    for kind in ("journal", "control", "lock"):
        with suppress(OSError):
            sidecar(run, kind).unlink()
