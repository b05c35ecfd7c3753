"""A file of another program, written as a run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.common.input_files import InputFiles, LoadedFile
from labrc.errors import explain
from labrc.files.importing.roles import ColumnFlags, ColumnRoles, assign_roles, time_columns
from labrc.files.tables.form import TableFormat
from labrc.files.tables.reader import read_table
from labrc.files.tables.sheet import Sheet
from labrc.files.tables.units import with_unit
from labrc.runfile.declarations import Line, Result
from labrc.runfile.paths import new_run_path
from labrc.runfile.recording import Recording
from labrc.runfile.run import Run, open_run
from labrc.runfile.values import printable_text
from labrc.runfile.writer import RunWriter

TABLE = "imported"
RESULTS = (Result("format"), Result("rows"), Result("columns"), Result("sha256"))
_MOST_PLOTS, _MOST_CURVES = 6, 16
_BLOCK_CHARACTERS = 4_000_000
_SIMULATED = {"facts: simulated\ttrue", "facts.simulated = 1"}  # in the notes of an exported workbook or .mat file


def import_file(
    path: str | Path,
    out: str | Path | None = None,
    asked: ColumnFlags | None = None,
    form: TableFormat | None = None,
    **labels: Any,
) -> Run:
    """Make a run file from another program's file that has one table. `labels` are its `sample`, `note` and `meta`."""
    new_run_path(out, "import")
    loaded = InputFiles().load(path)
    return write_run(read_table(loaded.data, str(path), form=form), loaded, out, asked or ColumnFlags(), form, labels)


def write_run(
    sheet: Sheet,
    loaded: LoadedFile,
    out: str | Path | None,
    asked: ColumnFlags,
    form: TableFormat | None,
    labels: Mapping[str, Any],
    sheet_name: str = "",
) -> Run:
    """Write one table of a file as a run. Everything is checked first. Remarks on how it was read are in its log."""
    form, name = form or TableFormat(), printable_text(Path(loaded.name).name)
    out = new_run_path(out, "import", labels.get("sample") or f"{Path(name).stem[:28]} {sheet_name}")
    roles = assign_roles(sheet, asked)
    shots = None
    if roles.read:
        from labrc.files.importing.shots import (
            ImportedShots,  # terminals bring pydantic, which a plain table can do without
        )

        shots = ImportedShots.of(sheet, roles)
    else:
        for column, values in sheet.columns.items():
            if values.dtype.kind == "f" and len(values) and np.isnan(values[0]) and np.isnan(values).all():
                sheet.remarks.append(f"{sheet.rows:,} of {sheet.rows:,} cells are empty in {column!r}.")
    terminals = shots.terminals if shots else {}
    settings = {key: value for key, value in (asdict(asked) | asdict(form)).items() if value not in (None, ())}
    facts = {
        "procedure": "import",
        "parameters": {"file": name, **settings, **({"sheet": sheet_name} if sheet_name else {})},
        **{"sample": "", "note": "", **labels},
        "bench": "",
        "simulated": not _SIMULATED.isdisjoint(sheet.notes),
        "imported_from": {"name": name, "sha256": loaded.sha256, "size": len(loaded.data), "format": sheet.kind},
        "column_roles": asdict(roles),
        "wiring": "default",
        "wirings": {"default": {name: terminal.model_dump() for name, terminal in terminals.items()}},
        "declared_results": [asdict(result) for result in RESULTS],
        "plots": [plot.to_json() for plot in _plots(sheet, roles)[:_MOST_PLOTS]],
    }
    writer = RunWriter(out, facts)
    try:
        recording = Recording(writer, {TABLE: sheet.units, "header": {"text": ""}}, RESULTS)
        recording.note_input(loaded)
        for table, columns in ((TABLE, sheet.columns), ("header", {"text": np.array(sheet.notes, object)})):
            for block in _blocks(columns):
                recording.record(table, block)
        for remark in sheet.remarks:
            recording.log("WARNING", remark)
        if shots:
            shots.record(recording.recorder)
        headings = [with_unit(name, unit) for name, unit in sheet.units.items()]
        recording.report({"format": sheet.kind, "rows": sheet.rows, "columns": headings, "sha256": loaded.sha256})
    except BaseException as error:
        writer.close("aborted" if isinstance(error, KeyboardInterrupt) else "failed", explain(error))
        raise
    writer.close("finished")
    return open_run(out)


def _blocks(columns: dict[str, NDArray[Any]]) -> Iterator[dict[str, NDArray[Any]]]:
    """Cut a table with text into blocks of rows, since the journal pads text to its longest cell."""
    rows = len(next(iter(columns.values())))
    longest = sum(max(map(len, values), default=0) for values in columns.values() if values.dtype.kind == "O")
    step = max(1, _BLOCK_CHARACTERS // longest if longest else rows)
    for start in range(0, rows, step):
        yield {name: values[start : start + step] for name, values in columns.items()}


def _plots(sheet: Sheet, roles: ColumnRoles) -> list[Line]:
    """The plots of an imported table: its readings against time, and against the one level that is swept.

    Columns of one unit share a plot.
    """
    numeric = [name for name, values in sheet.columns.items() if values.dtype.kind in "biuf"]
    varying = [name for name in numeric if _varies(sheet.columns[name])]
    time = roles.time or next(iter(time_columns(sheet)), None)
    drives = [name for name in roles.drive.values() if name in varying]
    reads = [name for name in roles.read.values() if name in varying]
    axes = [(time, [*reads, *drives] or varying)] if time and time in numeric else []
    if len(drives) == 1:
        axes.append((drives[0], reads))
    if not axes and varying and not roles.read:  # a swept column rises in equal steps
        swept = min(
            varying, key=lambda name: len(np.unique(np.abs(np.diff(_scaled(sheet.columns[name]))).round(3))) > 3
        )
        axes.append((swept, varying))
    plots = []
    for x, ys in axes:
        groups: dict[str, list[str]] = {}
        for y in ys:
            if y != x and not (x == time and sheet.units[y] and sheet.units[y] == sheet.units[x]):
                groups.setdefault(f"{sheet.units[y] or y} {y in drives}", []).append(y)
        plots += [Line(TABLE, x, tuple(group[:_MOST_CURVES])) for group in groups.values()]
    return plots


def _varies(values: NDArray[Any]) -> bool:
    return any(np.fmin.reduce(part) < np.fmax.reduce(part) for part in (values[:100], values))


def _scaled(values: NDArray[Any]) -> NDArray[np.float64]:
    """The first rows, in units of their span."""
    start = np.where(np.isinf(values[:200]), np.nan, values[:200])
    return start / (np.fmax.reduce(start) - np.fmin.reduce(start) or 1.0)
