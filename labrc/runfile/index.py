"""A summary of each run under a folder, kept in a cache so that a search need not open the files again.

The cache is one SQLite file for the whole account. It holds nothing that the run files do not, and may be deleted.
"""

from __future__ import annotations

import json
import math
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from labrc.common.folders import cache_folder
from labrc.errors import Refused, explain
from labrc.runfile.corrections import read_corrections

Entry = dict[str, Any]
Progress = Callable[[int, int], None]  # is told how many files have been read, of how many
_FILE = "run-index-1.sqlite"  # the number changes with what an entry holds
_SUFFIXES = (".h5", ".hdf5")
_LABELS = ("id", "started", "procedure", "sample", "status", "bench", "device", "note")
_MOST_ITEMS = 100  # a longer list among a run's parameters or results is left out
_COMMIT_SECONDS = 2.0
_SCHEMA = "CREATE TABLE IF NOT EXISTS runs (path BLOB PRIMARY KEY, stamp TEXT, inode TEXT, entry TEXT) WITHOUT ROWID"


@dataclass
class RunListing:
    """What `list_runs` has found under a folder.

    runs:    an entry for each run, with its `path`.
    skipped: for each file that could not be read as a run, why.
    remarks: what else the user should know.
    """

    runs: list[Entry] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    unread: int = 0  # files for which there was no time


def list_runs(folder: str | Path, progress: Progress | None = None, seconds: float = math.inf) -> RunListing:
    """Every run under a folder as it is now. Only new and changed files are opened, and those for at most `seconds`."""
    if not Path(folder).is_dir():
        raise Refused(f"{folder} is not a folder. Name the folder that holds your runs, or . for this one.")
    listing, root = RunListing(), str(Path(folder).resolve())
    corrections: list[str] = []
    stamps = dict(_run_files(root, listing, corrections))
    with closing(_connect()) as database:
        texts = _brought_up_to_date(database, root, stamps, progress, time.monotonic() + seconds)
    listing.unread, prefix = len(stamps) - len(texts), len(os.path.join(root, ""))  # noqa: PTH118
    shown = "" if Path(folder) == Path() else os.path.join(Path(folder), "")  # noqa: PTH118
    for path, entry in zip(texts, json.loads(f"[{','.join(texts.values())}]"), strict=True):
        if isinstance(entry, str):
            listing.skipped[shown + path[prefix:]] = entry
        else:
            listing.runs.append({"path": shown + path[prefix:], **entry})
    for file in corrections:
        about = read_corrections(Path(file))[0]
        for run in (run for run in listing.runs if run["id"] == about and not run["corrected"]):
            listing.remarks.append(f"{file} corrects the run {run['path']}. Move it to {run['path']}.corrections.")
    return listing


def _run_files(folder: str, listing: RunListing, stray_corrections: list[str]) -> Iterator[tuple[str, str]]:
    """Each run file, with a stamp that changes whenever it or a file beside it does. Hidden folders are left out."""
    try:
        with os.scandir(folder) as found:
            items = {item.name: item for item in found}
    except OSError as error:
        listing.skipped[folder] = error.strerror or str(error)
        return
    if "pyvenv.cfg" in items or "conda-meta" in items:  # a Python environment has very many files, and no runs
        return
    for name, item in items.items():
        with suppress(OSError):  # it has just been moved or deleted
            if item.is_dir(follow_symlinks=False):
                yield from () if name[0] == "." else _run_files(item.path, listing, stray_corrections)
            elif name.lower().endswith(_SUFFIXES):
                beside = (items.get(f"{name}.journal"), items.get(f"{name}.corrections"))
                stats = [each.stat() for each in (item, *beside) if each]
                yield item.path, " ".join([f"{stat.st_size}:{stat.st_mtime_ns}" for stat in stats])
            elif name.endswith(".corrections") and name.removesuffix(".corrections") not in items:
                stray_corrections.append(item.path)


def _brought_up_to_date(
    database: sqlite3.Connection, root: str, stamps: Mapping[str, str], progress: Progress | None, deadline: float
) -> dict[str, str]:
    """Bring the cache up to date, until the `deadline`, and return each file's entry as JSON, by its path.

    For a file that is not a run, the entry is a text that says why.
    """
    prefix, rows = os.fsencode(os.path.join(root, "")), []  # noqa: PTH118
    with suppress(sqlite3.Error):
        query = "SELECT path, stamp, inode, entry FROM runs WHERE path > ? AND path < ?"
        rows = database.execute(query, (prefix, prefix + b"\xff")).fetchall()
    texts, gone, moved = {}, [], {}
    for stored, stamp, inode, text in rows:
        if stamps.get(path := os.fsdecode(stored)) == stamp:
            texts[path] = text
        else:
            gone.append((stored,))
            moved[stamp, inode] = text
    _write(database, "DELETE FROM runs WHERE path = ?", gone)
    new, fresh, committed = sorted(stamps.keys() - texts.keys(), reverse=True), [], time.monotonic()
    for number, path in enumerate(new, 1):
        inode, lasting = path, True
        with suppress(OSError):
            inode = str(Path(path).stat().st_ino or path)
        if (stamps[path], inode) in moved:
            texts[path] = moved[stamps[path], inode]
        else:
            entry, lasting = _read(Path(path))
            texts[path] = json.dumps(entry)
        if lasting:
            fresh.append((os.fsencode(path), stamps[path], inode, texts[path]))
        now = time.monotonic()
        if number == len(new) or now > min(deadline, committed + _COMMIT_SECONDS):
            _write(database, "REPLACE INTO runs VALUES (?, ?, ?, ?)", fresh)
            fresh, committed = [], now
        if progress:
            progress(number, len(new))
        if now > deadline and lasting:
            break
    return texts


def _read(path: Path) -> tuple[Entry | str, bool]:
    """A run's entry or the reason why there is none, and whether that holds for as long as the file is unchanged."""
    from labrc.runfile.run import Run  # h5py and numpy are slow to import, and an indexed search needs neither

    try:
        run = Run(path, repair=False, follow=False)
        return entry_of(run), run.status != "running"
    except Exception as error:  # whatever is wrong with one file, the others are still wanted
        return explain(error), not isinstance(error, PermissionError) and os.access(path, os.R_OK)


def entry_of(run: Any) -> Entry:
    """What the index keeps of a run, without its path."""
    facts = run.facts
    units = {f"parameters.{name}": unit for name, unit in facts.get("parameter_units", {}).items() if unit}
    units |= {f"results.{result.name}": result.unit for result in run.declared_results if result.unit}
    entry = {
        **{key: str(facts.get(key) or "") for key in _LABELS},
        "simulated": run.simulated,
        "emulated": bool(facts.get("emulated")),
        "corrected": "as_recorded" in facts,
        "seed": facts.get("seed"),
        "parameters": run.parameters,
        "results": run.results,
        "meta": run.meta,
        "environment": {name: log.summary() for name, log in run.environment.items()},
        "units": units,
    } | ({"paused": True} if run.state == "paused" else {})
    plain: Entry = _plain(entry)
    return plain


def _plain(value: Any) -> Any:
    """The value as strict JSON can hold it: with None for NaN and infinity, and without its long lists."""
    if isinstance(value, dict):
        short = {key: v for key, v in value.items() if not (isinstance(v, list) and len(v) > _MOST_ITEMS)}
        return {key: _plain(part) for key, part in short.items()}
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _connect() -> sqlite3.Connection:
    """Open the cache. A damaged one is begun again, and where there can be none, the search goes on without."""
    file = cache_folder() / _FILE
    for _ in range(2):
        database = None
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            database = sqlite3.connect(file, timeout=2.0)
            database.execute(_SCHEMA)
            return database
        except (sqlite3.Error, OSError) as error:
            if database:
                database.close()
            if type(error) is not sqlite3.DatabaseError:
                break
            with suppress(OSError):
                file.unlink()
    return sqlite3.connect(":memory:")


def _write(database: sqlite3.Connection, statement: str, rows: list[Any]) -> None:
    if rows:
        with suppress(sqlite3.Error), database:  # another search has it, or the disk is full
            database.executemany(statement, rows)
