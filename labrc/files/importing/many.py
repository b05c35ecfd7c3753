"""Importing many files, and the many sheets of a workbook, with one command."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from labrc.common.input_files import InputFiles
from labrc.common.meta import checked_meta
from labrc.errors import Refused, unknown
from labrc.files.importing.importer import write_run
from labrc.files.importing.roles import ColumnFlags
from labrc.files.tables.form import TableFormat, TableSource
from labrc.files.tables.reader import tables_in
from labrc.runfile.paths import new_run_path
from labrc.runfile.run import Run

_DATA_SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".lvm", ".tdms", ".mat", ".npz", ".npy"}
_DATA_SUFFIXES |= {".xls", ".xlsx", ".xlsm", ".xlsb", ".ods"}
_Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Outcome:
    """What became of one file or sheet: its run, or why it was refused. `is_alone` if there are no others."""

    name: str
    run: Run | Refused
    is_alone: bool


def import_files(
    files: _Path | Iterable[_Path],
    out: _Path | None = None,
    *,
    sample: str = "",
    note: str = "",
    meta: Mapping[str, Any] | None = None,
    **flags: Any,
) -> list[Run]:
    """Make a run of each file, and of each sheet of a workbook. It stops at the first that is refused.

    files: one or several files, folders or patterns such as "*.csv".
    out:   the run file, or for several runs their folder.
    flags: those of `labrc import`, as in `drive="gate=V_G", read=["drain=I_D"], header_line=3`.
    """
    defaults = {field.name: field.default for kind in (ColumnFlags, TableFormat) for field in fields(kind)}
    for name, value in flags.items():
        if name not in defaults:
            raise unknown("flag", name, defaults)
        if isinstance(defaults[name], tuple):
            flags[name] = tuple(map(str, [value] if isinstance(value, str | int) else value))
        elif name in ("time", "shot") and value is not None:
            flags[name] = str(value)
    form = TableFormat(**{field.name: flags.pop(field.name) for field in fields(TableFormat) if field.name in flags})
    paths = [files] if isinstance(files, str | os.PathLike) else list(files)
    labels, runs = {"sample": sample, "note": note, "meta": checked_meta(meta)}, []
    for outcome in import_each(paths, None if out is None else os.fspath(out), ColumnFlags(**flags), form, labels):
        if isinstance(outcome.run, Refused):
            raise outcome.run
        runs.append(outcome.run)
    return runs


def import_each(
    given: Iterable[_Path],
    out: str | None,
    asked: ColumnFlags,
    form: TableFormat,
    labels: Mapping[str, Any],
    input_files: InputFiles | None = None,
) -> Iterator[Outcome]:
    """Import one table after the other. One that is refused does not stop the rest."""
    words = [os.fspath(word) for word in given]
    paths = list(dict.fromkeys(path for word in words for path in _files_named(word)))
    input_files = input_files or InputFiles()
    if len(paths) > 1 or (paths != words and Path(out or "").suffix.casefold() != ".h5"):
        out = _folder(out, f"There are {len(paths):,} files, and each becomes a run.")
    new_run_path(out, "import")
    for path in paths:
        try:
            loaded = input_files.load(path)
            input_files.loaded.clear()  # so that only one file is in memory
            tables = tables_in(loaded.data, TableSource(path, form))
        except Refused as refusal:
            yield Outcome(path, refusal, len(paths) == 1)
            continue
        if len(tables) > 1:
            sheets = f"{path} has {len(tables):,} sheets with data ({', '.join(list(tables)[:10])})"
            out = _folder(out, f"{sheets}, and each becomes a run unless --sheet chooses one.")
        for sheet, read in tables.items():
            name, is_alone = f"{path}, sheet {sheet!r}" if sheet else path, len(paths) == len(tables) == 1
            run: Run | Refused
            try:
                run = write_run(read(), loaded, out, asked, form, labels, sheet)
            except Refused as refusal:
                run = refusal if is_alone or str(refusal).startswith(path) else Refused(f"{name}: {refusal}")
            yield Outcome(name, run, is_alone)


def _files_named(word: str) -> list[str]:
    """The files that one argument names: the file itself, a folder's data files, or the matches of a pattern.

    Patterns are matched here, since the shells of Windows leave them alone.
    """
    if Path(word).is_dir():
        found = [path for path in Path(word).iterdir() if path.suffix.casefold() in _DATA_SUFFIXES]
    elif not Path(word).is_file() and set(word) & set("*?"):
        found = [Path(name) for name in glob.glob(word.replace("[", "[[]"), recursive=True)]  # noqa: PTH207
    else:
        return [word]
    # Excel and macOS keep hidden files with nearly the same names beside the real ones.
    if not (files := sorted(str(path) for path in found if path.is_file() and not path.name.startswith((".", "~$")))):
        raise Refused(f"There is no data file in {word!r}. Check the folder or pattern, or name the files.")
    return files


def _folder(out: str | None, reason: str) -> str | None:
    if out is not None and not Path(out).is_dir() and (Path(out).suffix.casefold() == ".h5" or Path(out).exists()):
        raise Refused(f"{reason} Give --out a folder, not the file {out}.")
    return out and f"{out.rstrip('/')}/"
