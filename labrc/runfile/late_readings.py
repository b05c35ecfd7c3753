"""Adding to a run that was cut short the readings that an instrument still held."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.runfile.blocks import Block
from labrc.runfile.contents import RunContents
from labrc.runfile.hdf5 import Hdf5Reader, Hdf5Writer
from labrc.runfile.lock import RunLock
from labrc.runfile.paths import draft_of, sidecar_path
from labrc.runfile.recorder import reading_columns, unit_of_rare_column
from labrc.runfile.run import open_run
from labrc.runfile.sample_datasets import STATUS
from labrc.runfile.sample_recorder import block_rows
from labrc.runfile.stored_shots import Shot
from labrc.runfile.values import to_json
from labrc.shot.long_response import sample_times
from labrc.shot.response import MISTIMED, Response

_BLOCK_VALUES = 1 << 20
_REPLACE_SECONDS = 5.0  # on Windows, a reader may have the file open for a moment

Rows = Mapping[str, NDArray[Any]]


def add_late_readings(shot_label: str, first: int, readings: Response) -> int:
    """Add to a run those of an instrument's left-over readings that it lacks, and return how many were added.

    `readings` begins with reading number `first` of the shot that `shot_label` names. Nothing is added unless that shot
    is the run's last, was cut short, and the readings follow on from its own.
    """
    path, run_id, number = json.loads(shot_label)
    run = open_run(path)
    if run.facts["id"] != run_id or run.status in ("running", "finished") or sidecar_path(run.path, "journal").exists():
        return 0
    shot = run.shot(-1)
    stored = len(shot.response)
    if shot.number != number or shot.complete or not first <= stored < first + len(readings):
        return 0
    new = readings.rows(slice(stored - first, shot.stimulus.reading_count - first))
    if not len(new):
        return 0
    # A terminal that another instrument was reading has no more readings.
    raw = {name: new.raw.get(name, np.full(len(new), np.nan)) for name in shot.response.raw}
    status = {name: new.status.get(name, np.full(len(new), MISTIMED, np.uint8)) for name in raw}
    late = Response(new.time, raw, status)
    if shot.response.rate:
        stretch, values = _as_samples(shot, late)
        rows, end = 0, float(stretch.table("blocks").read("end")[-1])
    else:
        columns = reading_columns(late, number, shot.response.start)
        stretch, values = _stretch("readings", columns, {n: unit_of_rare_column(n) for n in columns if "." in n}), {}
        rows, end = len(late), float(columns["time"][-1])
    event = {"shot": number, "kind": "late_readings", "json": to_json({"count": len(new)})}
    lock = RunLock(run.path)
    try:
        stretch.tables |= _stretch("events", {name: np.array([value]) for name, value in event.items()}).tables
        _rewrite(run.path, number, rows, end, stretch, values)
    finally:
        lock.release()
    return len(new)


def _as_samples(shot: Shot, late: Response) -> tuple[RunContents, Rows]:
    """The blocks that follow on from a sampled shot's own, and the values of each by its column."""
    stored, planned, rate = shot.response, len(shot.stimulus), shot.response.rate or 0.0
    lead_in = float(stored.time[0]) if len(stored) else max(float(late.time[0]) - 1 / rate, 0.0)
    late = replace(late, time=sample_times(len(stored), len(stored) + len(late), rate, lead_in), rate=rate)
    stretch = _stretch("blocks", block_rows(late, shot.number, len(stored), stored.start, planned))
    values = {f"{shot.number}/{name}": each for name, each in late.raw.items()}
    values |= {f"{shot.number}/{name}{STATUS}": each for name, each in late.status.items() if each.any()}
    for column, each in values.items():
        block = Block(column, len(stored), len(each), each.dtype.str, list(each.shape[1:]), planned, 0)
        block.attributes = {"rate": rate, "start": stored.start + lead_in}
        stretch.samples[column] = [block]
    return stretch, values


def _rewrite(path: Path, shot: int, added_rows: int, end: float, more: RunContents, values: Rows) -> None:
    """Write the run again with `more` added, whose samples are in `values`.

    The shot then has `added_rows` further rows in `readings`, and lasts until `end`. All goes into a new file that then
    takes the old one's place, so that being killed here is harmless.
    """
    old = Hdf5Reader(path)
    with draft_of(path) as draft:
        with closing(Hdf5Writer(draft)) as new:
            new.copy_samples(old)
            for name, table in old.tables.items():
                new.absorb(_stretch(name, {}, table.units))
                width = sum(table.read(column, slice(0, 1)).size for column in table.names)
                for start in range(0, table.rows, step := max(_BLOCK_VALUES // max(width, 1), 1)):
                    rows = {column: table.read(column, slice(start, start + step)) for column in table.names}
                    if name == "shots" and start <= shot < min(start + step, table.rows):  # a killed shot has no row
                        rows["readings"][-1] += added_rows
                        rows["end"][-1] = max(rows["end"][-1], end)
                    new.absorb(_stretch(name, rows))
            new.absorb(more, lambda block: values[block.column])
            new.finish({key: value for key, value in old.facts.items() if key != "json_attributes"})
        _replace(draft, path)


def _stretch(name: str, rows: Rows, units: Mapping[str, str] | None = None) -> RunContents:
    stretch = RunContents()
    stretch.table(name).units.update(units or {})
    if rows:
        records = np.empty(
            max(len(values) for values in rows.values() if values.ndim),
            [(column, values.dtype, values.shape[1:]) for column, values in rows.items()],
        )
        for column, values in rows.items():
            records[column] = values
        stretch.table(name).extend([records])
    return stretch


def _replace(draft: Path, path: Path) -> None:
    deadline = time.monotonic() + _REPLACE_SECONDS
    while True:
        try:
            draft.replace(path)
            return
        except PermissionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
