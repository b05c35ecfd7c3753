"""Opening a run whose writer has gone: choosing between its HDF5 file and its journal, and rebuilding the file.

A crash leaves a journal that is ahead of its file. A backup or sync program can leave any pair: an old journal beside a
finished file, half of either, or the journal of another run. So the two are compared, and the file is rebuilt only if
the journal holds all that it does.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from labrc.errors import Refused
from labrc.runfile.blocks import read_from, reader_of
from labrc.runfile.contents import RunContents
from labrc.runfile.hdf5 import DamagedFile, Hdf5Reader, Hdf5Writer, NotARun, looks_half_copied
from labrc.runfile.indexed import IndexedJournal
from labrc.runfile.journal import JournalReader
from labrc.runfile.lock import has_heartbeat, is_running
from labrc.runfile.paths import HDF5_MAGIC, draft_of, is_blank, sidecar_path, starts_with, unused_path

log = logging.getLogger(__name__)

INTERRUPTED = {"status": "interrupted", "cause": "The process died before the run ended.", "prompt": None}


def has_writer(run: Path) -> bool:
    """Whether a run is still going. Where its lock cannot be tried, the journal's time stamp decides."""
    if (running := is_running(run)) is not None:
        return running
    if not has_heartbeat(run):
        return False
    with suppress(Refused):  # a fresh copy of an old journal has a new time stamp too
        return "ended" not in Hdf5Reader(run).facts
    return True


def most_complete_source(run: Path, *, repair: bool) -> Hdf5Reader | IndexedJournal:
    """The file or the journal, whichever holds more. With `repair`, a file that is behind its journal is rebuilt."""
    before = _stamps(run)
    file: Hdf5Reader | Refused | None = None
    try:
        file = Hdf5Reader(run) if run.exists() and run.stat().st_size else None
    except Refused as refusal:
        file = refusal
    try:
        journal = IndexedJournal(run, check_samples=True)
        journal.facts.update(ending_of(journal.reader))
    except (Refused, PermissionError):
        if isinstance(file, Hdf5Reader):
            return file
        raise
    if isinstance(file, Hdf5Reader) and _file_is_better(file, journal):
        return file
    if "id" not in journal.facts:
        raise file if isinstance(file, Refused) else empty_run_refusal(run)
    if repair and _may_replace(run, file, journal):
        with suppress(OSError):  # a full disk or a read-only folder: the journal serves as well
            ours = is_blank(run) or (journal.reader.is_whole() and starts_with(run, HDF5_MAGIC))
            ours = ours or _holds_only_samples(run, file, journal)
            rebuild(run, before, keep_old_file=isinstance(file, Refused) and not ours)
            remove_sidecars(run)
            return Hdf5Reader(run)
    return journal


def empty_run_refusal(run: Path) -> Refused:
    """The refusal to open a run whose journal has no record yet."""
    return Refused(f"{run} holds nothing yet: the run has not got as far as its first record.")


def _extent(source: Hdf5Reader | IndexedJournal) -> Counter[str]:
    """Counts of how much of the run a source holds: the rows of each table, the results, and 1 for its ending."""
    rows = Counter({f"rows of {name}": table.rows for name, table in source.tables.items()})
    return rows + Counter(results=len(source.facts.get("results", ())), ending=int("ended" in source.facts))


def _file_is_better(file: Hdf5Reader, journal: IndexedJournal) -> bool:
    if file.facts.get("id") != journal.facts.get("id"):
        return True
    in_file, in_journal = _extent(file), _extent(journal)
    if in_file == in_journal:  # as when a rebuild was killed just before it removed the journal
        return file.facts["status"] != "running" and file.is_readable()
    return in_file.total() >= in_journal.total() and file.is_readable()


def _holds_only_samples(run: Path, file: Hdf5Reader | Refused | None, journal: IndexedJournal) -> bool:
    """Whether the file has the journal's samples but is not yet marked as a run.

    A recording that is killed in its first second leaves such a file.
    """
    is_unmarked = isinstance(file, NotARun) and not looks_half_copied(run)
    return is_unmarked and journal.reader.found_samples and not journal.reader.lacks_samples


def _may_replace(run: Path, file: Hdf5Reader | Refused | None, journal: IndexedJournal) -> bool:
    """Whether the file may be rebuilt from the journal without losing anything that it has, or is about to get."""
    reader = journal.reader
    if reader.lacks_records() and not reader.damaged:  # the rest of the journal may still be being copied
        return False
    if reader.lacks_samples and (reader.ending() or not run.exists()):  # likewise the file with the samples
        return False
    if not isinstance(file, Refused):
        return file is None or _extent(file) <= _extent(journal)
    if isinstance(file, DamagedFile) and (reader.is_whole() or not looks_half_copied(run)):
        return True
    if _holds_only_samples(run, file, journal):
        return True
    log.warning(
        "%s is only partly copied, or is another program's, so the run is read from its journal and both are left as "
        "they are. Copy the file again, or move it away to have it rebuilt from the journal.",
        run,
    )
    return False


def ending_of(journal: JournalReader) -> Mapping[str, Any]:
    """How a run that is no longer running ended. Call it once the journal has been read."""
    ending = journal.ending()
    if journal.lacks_samples:
        cause = "Some samples are missing from the .h5 file, which alone holds them. This is the part before those."
    elif journal.damaged:
        cause = "The journal is damaged, and this is the part of the run before the damage."
    elif journal.lacks_records():
        cause = "This is only the first part of the run, since the rest of its journal is missing. Copy it again."
    else:
        return ending or INTERRUPTED
    return INTERRUPTED | {"cause": f"{cause} {ending.get('cause', '')}".strip()}


def copy_new_records(journal: JournalReader, file: Hdf5Writer) -> None:
    """Copy into the HDF5 file all records that have not been read from the journal yet."""
    while journal.read_into(stretch := RunContents()):
        file.absorb(stretch, journal.values_of)


def _stamps(run: Path) -> list[tuple[int, int] | None]:
    states = [path.stat() if path.exists() else None for path in (run, sidecar_path(run, "journal"))]
    return [(state.st_size, state.st_mtime_ns) if state else None for state in states]


def rebuild(
    run: Path,
    before: list[tuple[int, int] | None] | None = None,
    *,
    keep_old_file: bool = False,
    old: BinaryIO | None = None,
) -> None:
    """Write the file anew from the journal, which may then be dropped. Being killed here is harmless.

    It raises OSError, and changes nothing, if the file or the journal is no longer as it was `before`. The samples
    of long shots come from the old file, or from `old` if that has been kept open. It is then closed.
    """
    journal = JournalReader(sidecar_path(run, "journal"), run_file=partial(read_from, old) if old else reader_of(run))
    with draft_of(run) as draft:
        file = Hdf5Writer(draft)
        try:
            copy_new_records(journal, file)
            file.finish(ending_of(journal))
        finally:
            file.close()
            if old:
                old.close()
        if before and _stamps(run) != before:
            raise OSError(f"Another program is changing {run}.")
        if keep_old_file or (journal.lacks_samples and run.exists()):
            keep_aside(run, run)
        draft.replace(run)
    if journal.damaged:
        keep_aside(journal.path, run)


def keep_aside(path: Path, run: Path) -> None:
    """Rename a file that cannot be read to RUN.h5.damaged, since something may yet be rescued from it by hand."""
    path.rename(unused_path(sidecar_path(run, "damaged")))


def remove_sidecars(run: Path) -> None:
    """Delete the journal, control file and lock beside a run file, as far as that is possible.

    A failure, as when a reader on Windows has one open, does no harm: a whole file is always preferred to a journal.
    """
    for kind in ("journal", "control", "lock"):
        with suppress(OSError):
            sidecar_path(run, kind).unlink()
