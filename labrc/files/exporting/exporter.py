"""Handing a run over: one table or all of it, as CSV, a folder, a workbook or a MAT file."""

from __future__ import annotations

import json
import logging
import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

from labrc.errors import Refused
from labrc.files.exporting.contents import ExportContents, facts_of, file_name, input_files_of, source_of, unique_names
from labrc.files.tables.csv_writer import write_csv
from labrc.runfile.paths import check_data_path
from labrc.runfile.run import Run
from labrc.runfile.values import to_json

log = logging.getLogger(__name__)
_ONE_FILE = (".xlsx", ".mat")
_OTHER_FILES = (".csv", ".tsv", ".txt", ".dat", ".xls", ".ods", ".h5", ".hdf5", ".zip", ".json", ".npz", ".pdf")


def export(
    run: Run | str | os.PathLike[str],
    out: str | os.PathLike[str],
    table: str | None = None,
    *,
    all: bool = False,
    decimal_comma: bool = False,
) -> Path:
    """Write a table of a run, or all of the run, for other programs. It gives the path, and replaces no file.

    out:           a .csv, .tsv, .xlsx or .mat file. With `all`, a new folder, or an .xlsx or .mat file.
    table:         which one; by default the first that has rows, and of an imported run its data.
    all:           every table, the facts, the bench file, the procedure's source and the figures.
    decimal_comma: write 0,5;1,5 in CSV files.

    What a format could not hold as it was is said through `logging`.
    """
    run = run if isinstance(run, Run) else Run(Path(run), follow=False)
    for remark in write_export(run, Path(out), table, everything=all, decimal_comma=decimal_comma):
        log.warning("%s: %s", out, remark)
    return Path(out)


def main_table(run: Run) -> str:
    """The table that is meant when none is named."""
    if not run.tables:
        raise Refused(f"{run.path} holds no table. `labrc show` says how the run ended.")
    if "imported_from" in run.facts and "imported" in run.tables:
        return "imported"
    return next((name for name in run.tables if run.table(name).rows), run.tables[0])


def write_export(run: Run, out: Path, table: str | None, *, everything: bool, decimal_comma: bool) -> list[str]:
    """Do the work of `export`, and return the remarks for the user in place of logging them."""
    suffix = out.suffix.casefold()
    if everything and table:
        raise Refused("Choose one table with --table, or the whole run with --all, and not both.")
    if everything and suffix not in _ONE_FILE:
        with _new_folder(out):
            return _write_folder(run, out, decimal_comma)
    tables = {name: run.table(name) for name in (run.tables if everything else [table or main_table(run)])}
    if suffix not in _ONE_FILE:
        write_csv(out, next(iter(tables.values())), decimal_comma=decimal_comma)
        return []
    contents, remarks = ExportContents(tables, facts_of(run), everything), []
    with _new_file(out) as draft:
        if everything:
            source, bench = source_of(run), run.facts.get("bench_file")
            texts = {"bench file": bench, "source": source and source[1].decode(errors="replace")}
            contents.texts = {name: text for name, text in texts.items() if text}
            remarks = _missing_source(run) + _draw(run, draft.parent, (".png",))
            contents.figures = {picture.stem: picture for picture in sorted(draft.parent.glob("*.png"))}
        if suffix == ".xlsx":
            from labrc.files.exporting.xlsx import write_xlsx

            return remarks + write_xlsx(draft, contents, draft.parent)
        from labrc.files.exporting.mat import write_mat

        return remarks + write_mat(draft, contents)


@contextmanager
def _new_file(out: Path) -> Iterator[Path]:
    """A path in a scratch folder beside `out`. The file gets its name only once it is whole."""
    check_data_path(out)
    try:
        scratch = tempfile.TemporaryDirectory(".tmp", "labrc-", out.parent, ignore_cleanup_errors=True)
    except OSError as error:
        raise Refused(f"Cannot write {out}: {error.strerror}. Choose another folder.") from error
    with scratch as folder:
        yield (draft := Path(folder) / "draft")
        draft.rename(check_data_path(out))


@contextmanager
def _new_folder(out: Path) -> Iterator[None]:
    """Make the folder, and take away what was written if that fails: half an export would pass for a whole one."""
    existed = out.is_dir()
    if not existed and out.suffix.casefold() in _OTHER_FILES:
        raise Refused(f"A whole run does not fit in {out.name}. Name a folder, an .xlsx file or a .mat file.")
    if os.path.lexists(out) and (not existed or any(out.iterdir())):
        raise Refused(f"{out} already exists, and nothing in it is replaced. Name a new or empty folder.")
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Refused(f"Cannot make the folder {out}: {error.strerror}. Choose another place.") from error
    try:
        yield
    except BaseException:
        shutil.rmtree(out, ignore_errors=True)
        if existed:
            out.mkdir(exist_ok=True)
        raise


def _write_folder(run: Run, folder: Path, decimal_comma: bool) -> list[str]:
    """Write a whole run into a folder: tables, facts, bench file, source, inputs and figure. Return the remarks."""
    remarks = _missing_source(run)
    for name, stem in zip(run.tables, unique_names(map(file_name, run.tables), 100), strict=True):
        write_csv(folder / f"{stem}.csv", run.table(name), decimal_comma=decimal_comma)
    facts = json.dumps(_strict(json.loads(to_json(facts_of(run)))), indent=2, ensure_ascii=False)
    (folder / "facts.json").write_text(facts + "\n", encoding="utf-8", errors="backslashreplace")
    if bench := run.facts.get("bench_file"):
        (folder / "bench.toml").write_bytes(bench.encode())
    if source := source_of(run):
        (folder / file_name(source[0])).write_bytes(source[1])
    inputs = input_files_of(run)
    names = unique_names((file_name(PureWindowsPath(name).name) for name in inputs), 110)
    for name, data in zip(names, inputs.values(), strict=True):
        if data is None:
            remarks.append(f"The input {name} was too large to be stored in the run. events.csv has its checksum.")
        else:
            (folder / "inputs").mkdir(exist_ok=True)
            (folder / "inputs" / name).write_bytes(data)
    return remarks + _draw(run, folder, (".pdf", ".png"))


def _strict(value: Any) -> Any:
    """A JSON value with None for each NaN and a text for each infinity.

    JSON has no NaN and no infinity, and most programs refuse a file with them.
    """
    if isinstance(value, dict):
        return {key: _strict(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_strict, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def _missing_source(run: Run) -> list[str]:
    is_missing = run.facts.get("origin") and not source_of(run)
    return ["The run does not hold its procedure's source, as when that was typed into a notebook."] * bool(is_missing)


def _draw(run: Run, folder: Path, suffixes: tuple[str, ...]) -> list[str]:
    """Write the run's figure in these formats. The data are handed over even if it cannot be drawn."""
    from labrc.figures.api import plot

    try:
        for suffix in suffixes:
            plot(run, folder / f"figure{suffix}", width="double", dpi=200)
    except Refused as refusal:
        return [f"The figure is left out. {refusal}"]
    return []
